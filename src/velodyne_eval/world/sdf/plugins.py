"""Which plugins of a world or model are known to move nothing. Those of sensors, visuals and the GUI never do."""

import re

from velodyne_eval.world.sdf.markup import Node

_HARMLESS = (
    r"__default__",  # What the newer Gazebo saves in place of a file name, where a model has no plugin.
    r"lib(AttachLight|Contain|FlashLight|Led|LinearBatteryConsumer|LinearBattery|Touch)Plugin\.so",
    r"lib(collision_map_creator|gazebo_2Dmap_plugin|hector_gazebo_ros_(gps|imu|magnetic))\.so",
    r"libgazebo_ros_(api_plugin|paths_plugin|factory|init|properties|state|ft_sensor|imu|joint_state_publisher|p3d)\.so",
    # The newer Gazebo's stock systems, under each of its names, that only simulate, sense or publish.
    r"(lib)?(gz-sim|ignition-gazebo)\d*-(physics|sensors|scene-broadcaster|user-commands|contact|imu|altimeter"
    r"|air-pressure|air-speed|magnetometer|navsat|forcetorque|label|(pose|joint-state|odometry)-publisher)-system(\.so)?",
)


def require_harmless(plugin: Node) -> None:
    """Raise a fault unless the plugin is one of those that are known to move nothing."""
    library = plugin.get("filename").rpartition("/")[2]
    if not any(re.fullmatch(pattern, library) for pattern in _HARMLESS):
        raise plugin.fault(f"the plugin {library or plugin.name} may move things, and is not run")
