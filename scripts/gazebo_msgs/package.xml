<?xml version="1.0"?>
<package format="3">
  <name>gazebo_msgs</name>
  <version>0.0.1</version>
  <description>
    The three wire types that velodyne_eval needs, for systems that have no gazebo_msgs, such as Debian.
    catkin does not look inside another package, so this is built only where set-up links it into a workspace.
  </description>
  <maintainer email="maintainers@velodyne-eval.invalid">The velodyne_eval maintainers</maintainer>
  <license>MIT</license>
  <buildtool_depend>catkin</buildtool_depend>
  <build_depend>message_generation</build_depend>
  <depend>geometry_msgs</depend>
  <exec_depend>message_runtime</exec_depend>
</package>
