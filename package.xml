<?xml version="1.0"?>
<package format="3">
  <name>velodyne_eval</name>
  <version>0.1.0</version>
  <description>Bounded, repeatable evaluation of TD3 lidar-navigation policies, on Gazebo or a built-in simulator.</description>
  <maintainer email="maintainers@velodyne-eval.invalid">The velodyne_eval maintainers</maintainer>
  <license>MIT</license>

  <buildtool_depend>catkin</buildtool_depend>
  <buildtool_depend>python3-catkin-pkg</buildtool_depend>
  <buildtool_depend>python3-setuptools</buildtool_depend>
  <build_depend>message_generation</build_depend>

  <!-- The Python libraries (torch, numpy, squaternion, ...) are listed in setup.py. -->
  <exec_depend>gazebo_msgs</exec_depend>
  <exec_depend>geometry_msgs</exec_depend>
  <exec_depend>message_runtime</exec_depend>
  <exec_depend>nav_msgs</exec_depend>
  <exec_depend>rosgraph_msgs</exec_depend>
  <exec_depend>roslaunch</exec_depend>
  <exec_depend>rospy</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_srvs</exec_depend>
  <exec_depend>tf2_msgs</exec_depend>
  <exec_depend>visualization_msgs</exec_depend>

  <test_depend>rosbag</test_depend>
  <test_depend>rosservice</test_depend>
  <test_depend>rostest</test_depend>
</package>
