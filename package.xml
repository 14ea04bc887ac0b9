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

  <exec_depend>gazebo_msgs</exec_depend>
  <exec_depend>geometry_msgs</exec_depend>
  <exec_depend>message_runtime</exec_depend>
  <exec_depend>nav_msgs</exec_depend>
  <exec_depend>rosgraph</exec_depend>
  <exec_depend>rosgraph_msgs</exec_depend>
  <exec_depend>roslaunch</exec_depend>
  <exec_depend>rospack</exec_depend>
  <exec_depend>rospy</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_msgs</exec_depend>
  <exec_depend>std_srvs</exec_depend>
  <exec_depend>tf2_msgs</exec_depend>
  <exec_depend>visualization_msgs</exec_depend>

  <!-- rosdep knows no versions. src/velodyne_eval/requirements.py has the bounds, and `doctor` checks them.
       On Noetic's Ubuntu 20.04 the keys with the condition != resolve to nothing, which would stop rosdep. -->
  <exec_depend condition="$ROS_DISTRO != noetic">python3-gymnasium-pip</exec_depend>
  <exec_depend>python3-jinja2</exec_depend>
  <exec_depend>python3-junitparser</exec_depend>
  <exec_depend>python3-lxml</exec_depend>
  <exec_depend>python3-matplotlib</exec_depend>
  <exec_depend>python3-numba</exec_depend>
  <exec_depend>python3-numpy</exec_depend>
  <exec_depend>python3-pil</exec_depend>
  <exec_depend>python3-pydantic</exec_depend>
  <exec_depend>python3-rich</exec_depend>
  <exec_depend>python3-rospkg</exec_depend>
  <exec_depend>python3-scipy</exec_depend>
  <exec_depend>python3-shapely</exec_depend>
  <exec_depend>python3-squaternion-pip</exec_depend>
  <exec_depend condition="$ROS_DISTRO != noetic">python3-torch</exec_depend>
  <exec_depend condition="$ROS_DISTRO == noetic">python3-pytorch-pip</exec_depend>
  <exec_depend>python3-trimesh-pip</exec_depend>
  <exec_depend>python3-yaml</exec_depend>

  <test_depend>python3-hypothesis</test_depend>
  <test_depend>python3-mypy</test_depend>
  <test_depend>python3-onnxruntime-pip</test_depend>
  <test_depend>python3-psutil</test_depend>
  <test_depend>python3-pytest</test_depend>
  <test_depend>python3-pytest-xdist</test_depend>
  <test_depend>python3-rosbags-pip</test_depend>
  <test_depend>python3-ruff-pip</test_depend>
  <test_depend>python3-selenium</test_depend>
  <test_depend>python3-stable-baselines3-pip</test_depend>
  <test_depend>rosbag</test_depend>
  <test_depend>rosservice</test_depend>
  <test_depend>rostest</test_depend>
</package>
