<launch>
  <arg name="model_dir" default="" doc="The checkpoint's folder"/>
  <arg name="model_name" default="" doc="The actor is NAME_actor.pth (default: TD3_velodyne)"/>
  <arg name="load_path" default="" doc="A state dict of any name, a Stable-Baselines3 zip or ONNX"/>
  <arg name="vec_normalize" default="" doc="That zip's or graph's VecNormalize file, or none"/>
  <arg name="policy" default="" doc="reactive, dwa, or your own FILE.py:NAME"/>
  <arg name="profile" default="" doc="The policy's profile and your robot's, with a comma between them"/>
  <arg name="world" default="" doc="Only for a state with local_goal: the world, in odometry's frame"/>
  <arg name="stale_timeout" default="" doc="Wall-clock seconds that a sensor may be late (default: 0.5)"/>
  <arg name="open_floor" default="" doc="Drive on when the lidar has no return at all (default: false)"/>

  <node pkg="velodyne_eval" type="drive" name="drive" output="screen" required="true">
    <env name="VELODYNE_EVAL_ARG_model_dir" value="$(arg model_dir)"/>
    <env name="VELODYNE_EVAL_ARG_model_name" value="$(arg model_name)"/>
    <env name="VELODYNE_EVAL_ARG_load_path" value="$(arg load_path)"/>
    <env name="VELODYNE_EVAL_ARG_vec_normalize" value="$(arg vec_normalize)"/>
    <env name="VELODYNE_EVAL_ARG_policy" value="$(arg policy)"/>
    <env name="VELODYNE_EVAL_ARG_profile" value="$(arg profile)"/>
    <env name="VELODYNE_EVAL_ARG_world" value="$(arg world)"/>
    <env name="VELODYNE_EVAL_ARG_stale_timeout" value="$(arg stale_timeout)"/>
    <env name="VELODYNE_EVAL_ARG_open_floor" value="$(arg open_floor)"/>
  </node>
</launch>
