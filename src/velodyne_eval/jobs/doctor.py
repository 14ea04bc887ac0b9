"""What `doctor` can learn of this machine without ROS running."""

import os
import shutil
import subprocess
from contextlib import suppress
from importlib import import_module, metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Iterator

from velodyne_eval.checks import Check
from velodyne_eval.libraries import LIBRARIES, pip_install

_SET_UP = "In a clone, scripts/shell installs ROS, builds the workspace and enters it."
_SOURCE = "Source your DRL-robot-navigation workspace: source catkin_ws/devel_isolated/setup.bash."


def builtin_checks() -> Iterator[Check]:
    for module, library in LIBRARIES.items():
        try:
            import_module(module)
        except Exception as error:  # One that was built for another numpy can raise anything.
            if isinstance(error, ModuleNotFoundError) and error.name == module:
                yield Check(library, False, "not installed", "installed", pip_install(library))
            else:
                yield Check(library, False, f"cannot be imported: {error}", "installed", pip_install("-U", library))
            continue
        version = "installed"
        with suppress(metadata.PackageNotFoundError):
            version = metadata.version(library)
        yield Check(library, True, version, "installed", pip_install(library))


def ros_checks() -> Iterator[Check]:
    yield _command("roslaunch", _SET_UP)
    for module in ("rospy", "sensor_msgs", "nav_msgs", "gazebo_msgs", "tf2_msgs", "visualization_msgs"):
        found = find_spec(module) is not None
        yield Check(module, found, "importable" if found else "not importable by this Python", "importable", _SET_UP)
    built = find_spec("velodyne_eval.msg") is not None
    observed = "built and sourced" if built else "velodyne_eval's messages are not built, or not sourced"
    yield Check(
        "workspace", built, observed, "a sourced workspace", f"{_SET_UP} In your own: catkin_make, then source."
    )


def gazebo_checks() -> Iterator[Check]:
    yield _command("gzserver", "Install Gazebo 11: sudo apt install ros-noetic-gazebo-ros-pkgs.")
    for package, remedy in (
        ("gazebo_ros", "sudo apt install ros-noetic-gazebo-ros-pkgs, then source your workspace."),
        ("multi_robot_scenario", _SOURCE),
        ("velodyne_description", _SOURCE),
    ):
        path = ""
        with suppress(OSError, subprocess.SubprocessError):
            path = subprocess.run(
                ["rospack", "find", package], capture_output=True, text=True, timeout=30
            ).stdout.strip()
        yield Check(package, bool(path), path or "rospack does not find it", "a package in the workspace", remedy)
    folders = [Path(folder) for folder in os.environ.get("GAZEBO_RESOURCE_PATH", "").split(":") if folder]
    worlds = [str(world) for folder in folders for world in sorted(folder.glob("*.world"))]
    remedy = "export GAZEBO_RESOURCE_PATH=YOUR_CLONE/catkin_ws/src/multi_robot_scenario/launch"
    observed = f"finds {worlds[0]}" if worlds else "names no folder with a .world file"
    yield Check("GAZEBO_RESOURCE_PATH", bool(worlds), observed, "the folder of your world", remedy)


def _command(name: str, remedy: str) -> Check:
    path = shutil.which(name)
    return Check(name, bool(path), path or "not on PATH", "on PATH", remedy)
