<launch>
  <!-- The built-in simulator alone, under Gazebo's topic and service names. -->
  <arg name="real_time_factor" default="1" doc="Simulated seconds per wall-clock second; 0 is lockstep"/>
  <arg name="world" default="" doc="A Gazebo world, a map, or a world of the suite; else the reference"/>
  <arg name="profile" default="" doc="A task profile, or several of which the later wins; else the reference"/>
  <arg name="seed" default="" doc="Decides the scenarios and the built-in lidar's noise (default: 0)"/>
  <arg name="accept_unmodelled" default="" doc="Run although parts of the world are not modelled (default: false)"/>

  <!-- A node reads this once, as it starts, and roslaunch sets parameters first. -->
  <param name="/use_sim_time" type="bool" value="true"/>

  <node pkg="velodyne_eval" type="simulator" name="simulator" output="screen" required="true">
    <env name="VELODYNE_EVAL_ARG_real_time_factor" value="$(arg real_time_factor)"/>
    <env name="VELODYNE_EVAL_ARG_world" value="$(arg world)"/>
    <env name="VELODYNE_EVAL_ARG_profile" value="$(arg profile)"/>
    <env name="VELODYNE_EVAL_ARG_seed" value="$(arg seed)"/>
    <env name="VELODYNE_EVAL_ARG_accept_unmodelled" value="$(arg accept_unmodelled)"/>
  </node>
</launch>
