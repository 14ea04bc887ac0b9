"""Which plugins of a world or model are known to move nothing. Those of sensors, visuals and the GUI never do."""

from __future__ import annotations

from velodyne_eval.task.sdf.markup import Node

_HARMLESS = {
    "AttachLightPlugin",
    "ContainPlugin",
    "FlashLightPlugin",
    "LedPlugin",
    "LinearBatteryConsumerPlugin",
    "LinearBatteryPlugin",
    "TouchPlugin",
    "collision_map_creator",
    "gazebo_2Dmap_plugin",
    "gazebo_ros_api_plugin",
    "gazebo_ros_factory",
    "gazebo_ros_ft_sensor",
    "gazebo_ros_imu",
    "gazebo_ros_init",
    "gazebo_ros_joint_state_publisher",
    "gazebo_ros_p3d",
    "gazebo_ros_paths_plugin",
    "gazebo_ros_properties",
    "gazebo_ros_state",
    "hector_gazebo_ros_gps",
    "hector_gazebo_ros_imu",
    "hector_gazebo_ros_magnetic",
}


def require_harmless(plugin: Node) -> None:
    library = plugin.get("filename").rpartition("/")[2]
    if library not in (f"lib{name}.so" for name in _HARMLESS):
        raise plugin.fault(f"the plugin {library or plugin.name} may move things, and is not run")
