<launch>
  <!-- Every argument is optional; empty means its default. The nodes check them all and print those in force. -->
  <arg name="episodes" default="" doc="How many: 10, or all of a scenario file"/>
  <arg name="max_steps" default="" doc="Step cap, from 1 to the profile's: 500"/>
  <arg name="seed" default="" doc="Decides the scenarios and the built-in lidar's noise (default: 0)"/>
  <arg name="model_dir" default="" doc="The checkpoint's folder; without one, the demo actor"/>
  <arg name="model_name" default="" doc="The actor is NAME_actor.pth (default: TD3_velodyne)"/>
  <arg name="load_path" default="" doc="A state dict of any name, a Stable-Baselines3 zip or ONNX"/>
  <arg name="vec_normalize" default="" doc="That zip's or graph's VecNormalize file, or none"/>
  <arg name="policy" default="" doc="untrained, random, reactive, dwa, external, or your own FILE.py:NAME"/>
  <arg name="label" default="" doc="The policy's name in tables and figures"/>
  <arg name="device" default="" doc="Where the actor runs (default: cpu)"/>
  <arg name="simulator" default="" doc="auto is Gazebo if it is up or to be launched; by default, roslaunch takes auto and run takes builtin unless it is given a launch file"/>
  <arg name="scenario_launch" default="" doc="Your Gazebo launch file, started with the run"/>
  <arg name="assets_dir" default="" doc="Where a bare scenario_launch name is looked up"/>
  <arg name="scenarios" default="" doc="A scenario file, in place of sampling"/>
  <arg name="world" default="" doc="A Gazebo world, a map, or a world of the suite; else the reference"/>
  <arg name="profile" default="" doc="A task profile, or several of which the later wins; else the reference"/>
  <arg name="steps" default="" doc="Steps logged from your own code, to verify the profile"/>
  <arg name="config_dir" default="" doc="A folder with profile.yaml, scenarios.yaml, map.yaml or a .world"/>
  <arg name="accept_unmodelled" default="" doc="Run although parts of the world are not modelled (default: false)"/>
  <arg name="require_critic" default="" doc="Reject a checkpoint without a compatible critic (default: false)"/>
  <arg name="min_success" default="" doc="Gate: the fraction of goals to reach"/>
  <arg name="reward_threshold" default="" doc="Gate: the mean return to reach"/>
  <arg name="baseline" default="" doc="Gate: a run folder not to fall behind"/>
  <arg name="junit" default="" doc="Write the status and the gates to this JUnit XML file"/>
  <arg name="deadline" default="" doc="Wall-clock seconds for a run: 60 + episodes x max_steps"/>
  <arg name="ready_timeout" default="" doc="Wall-clock seconds for the simulator to be ready (default: 120)"/>
  <arg name="stall_timeout" default="" doc="Wall-clock seconds for any one answer from it (default: 15)"/>
  <arg name="output" default="" doc="The run folder; else a new dated one under runs/"/>
  <arg name="resume" default="" doc="Continue the run in the output folder (default: false)"/>
  <arg name="no_report" default="" doc="Write the run folder without its page (default: false)"/>
  <arg name="rviz" default="" doc="Show cloud, goal, path and commands (default: false)"/>
  <arg name="verbose" default="" doc="Show the log, and the traceback of an error (default: false)"/>

  <!-- A node reads this once, as it starts, and roslaunch sets parameters first. -->
  <param name="/use_sim_time" type="bool" value="true"/>

  <group>
    <env name="VELODYNE_EVAL_RUN" value="$(anon run)"/>
    <env name="VELODYNE_EVAL_ARG_episodes" value="$(arg episodes)"/>
    <env name="VELODYNE_EVAL_ARG_max_steps" value="$(arg max_steps)"/>
    <env name="VELODYNE_EVAL_ARG_seed" value="$(arg seed)"/>
    <env name="VELODYNE_EVAL_ARG_model_dir" value="$(arg model_dir)"/>
    <env name="VELODYNE_EVAL_ARG_model_name" value="$(arg model_name)"/>
    <env name="VELODYNE_EVAL_ARG_load_path" value="$(arg load_path)"/>
    <env name="VELODYNE_EVAL_ARG_vec_normalize" value="$(arg vec_normalize)"/>
    <env name="VELODYNE_EVAL_ARG_policy" value="$(arg policy)"/>
    <env name="VELODYNE_EVAL_ARG_label" value="$(arg label)"/>
    <env name="VELODYNE_EVAL_ARG_device" value="$(arg device)"/>
    <env name="VELODYNE_EVAL_ARG_simulator" value="$(arg simulator)"/>
    <env name="VELODYNE_EVAL_ARG_scenario_launch" value="$(arg scenario_launch)"/>
    <env name="VELODYNE_EVAL_ARG_assets_dir" value="$(arg assets_dir)"/>
    <env name="VELODYNE_EVAL_ARG_scenarios" value="$(arg scenarios)"/>
    <env name="VELODYNE_EVAL_ARG_world" value="$(arg world)"/>
    <env name="VELODYNE_EVAL_ARG_profile" value="$(arg profile)"/>
    <env name="VELODYNE_EVAL_ARG_steps" value="$(arg steps)"/>
    <env name="VELODYNE_EVAL_ARG_config_dir" value="$(arg config_dir)"/>
    <env name="VELODYNE_EVAL_ARG_accept_unmodelled" value="$(arg accept_unmodelled)"/>
    <env name="VELODYNE_EVAL_ARG_require_critic" value="$(arg require_critic)"/>
    <env name="VELODYNE_EVAL_ARG_min_success" value="$(arg min_success)"/>
    <env name="VELODYNE_EVAL_ARG_reward_threshold" value="$(arg reward_threshold)"/>
    <env name="VELODYNE_EVAL_ARG_baseline" value="$(arg baseline)"/>
    <env name="VELODYNE_EVAL_ARG_junit" value="$(arg junit)"/>
    <env name="VELODYNE_EVAL_ARG_deadline" value="$(arg deadline)"/>
    <env name="VELODYNE_EVAL_ARG_ready_timeout" value="$(arg ready_timeout)"/>
    <env name="VELODYNE_EVAL_ARG_stall_timeout" value="$(arg stall_timeout)"/>
    <env name="VELODYNE_EVAL_ARG_output" value="$(arg output)"/>
    <env name="VELODYNE_EVAL_ARG_resume" value="$(arg resume)"/>
    <env name="VELODYNE_EVAL_ARG_no_report" value="$(arg no_report)"/>
    <env name="VELODYNE_EVAL_ARG_rviz" value="$(arg rviz)"/>
    <env name="VELODYNE_EVAL_ARG_verbose" value="$(arg verbose)"/>

    <!-- Only the recorder is required: it outlives the others' failures to record them, then ends the launch. -->
    <node pkg="velodyne_eval" type="recorder" name="recorder" output="screen" required="true"/>
    <node pkg="velodyne_eval" type="readiness_checker" name="readiness_checker" output="screen"/>
    <node pkg="velodyne_eval" type="evaluator" name="evaluator" output="screen"/>
    <node pkg="velodyne_eval" type="simulator" name="simulator" output="screen"/>
  </group>

  <node if="$(eval str(rviz).lower() in ('true', '1', 'yes', 'on'))" pkg="rviz" type="rviz" name="$(anon rviz)"
        args="-d '$(find velodyne_eval)/config/evaluate.rviz'"/>
</launch>
