"""What `doctor` can learn of this machine without ROS running."""

import os
import shutil
import subprocess
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Iterator

from velodyne_eval.checks import Check
from velodyne_eval.libraries import installed_versions, pip_install
from velodyne_eval.requirements import LIBRARIES, Library

_SET_UP = "In a clone, scripts/shell installs ROS, builds the workspace and enters it."
_SOURCE = "Source your DRL-robot-navigation workspace: source catkin_ws/devel_isolated/setup.bash."
_ROS_MODULES = ("rospy", "sensor_msgs", "nav_msgs", "gazebo_msgs", "tf2_msgs", "visualization_msgs")
_ROSPACK_WALL_S = 30


def builtin_checks() -> Iterator[Check]:
    """Check that each library can be imported, and has a version that serves."""
    versions = installed_versions()
    for library in LIBRARIES:
        yield _library_check(library, versions.get(library.name, ""))


def ros_checks() -> Iterator[Check]:
    """Check that ROS is installed, and that this package's workspace is built and sourced."""
    yield _command_check("roslaunch", _SET_UP)
    for module in _ROS_MODULES:
        importable = find_spec(module) is not None
        observed = "importable" if importable else "not importable by this Python"
        yield Check(module, importable, observed, "importable", _SET_UP)
    built = find_spec("velodyne_eval.msg") is not None
    observed = "built and sourced" if built else "velodyne_eval's messages are not built, or not sourced"
    remedy = f"{_SET_UP} In your own: catkin_make, then source."
    yield Check("workspace", built, observed, "a sourced workspace", remedy)


def gazebo_checks() -> Iterator[Check]:
    """Check that the reference project's Gazebo could be started here."""
    yield _command_check("gzserver", "Install Gazebo 11: sudo apt install ros-noetic-gazebo-ros-pkgs.")
    yield _package_check("gazebo_ros", "sudo apt install ros-noetic-gazebo-ros-pkgs, then source your workspace.")
    yield _package_check("multi_robot_scenario", _SOURCE)
    yield _package_check("velodyne_description", _SOURCE)
    folders = [Path(folder) for folder in os.environ.get("GAZEBO_RESOURCE_PATH", "").split(":") if folder]
    worlds = [str(world) for folder in folders for world in sorted(folder.glob("*.world"))]
    remedy = "export GAZEBO_RESOURCE_PATH=YOUR_CLONE/catkin_ws/src/multi_robot_scenario/launch"
    observed = f"finds {worlds[0]}" if worlds else "names no folder with a .world file"
    yield Check("GAZEBO_RESOURCE_PATH", bool(worlds), observed, "the folder of your world", remedy)


def _library_check(library: Library, installed_version: str) -> Check:
    try:
        module = import_module(library.module)
    except Exception as error:  # One that was built for another numpy can raise anything.
        if isinstance(error, ModuleNotFoundError) and error.name == library.module:
            return Check(library.name, False, "not installed", library.needed, pip_install(library.name))
        if library.accepts(installed_version):
            observed = f"cannot be imported: {error}"
            return Check(library.name, False, observed, library.needed, pip_install("-U", library.name))
        module = None
    remedy = pip_install(library.requirement)
    imported_version = str(getattr(module, "__version__", ""))  # It differs if a stray copy hides the installed one.
    for version in (imported_version, installed_version):
        if not library.accepts(version):
            return Check(library.name, False, f"{version}, but {library.needed} is needed", library.needed, remedy)
    return Check(library.name, True, installed_version or imported_version or "installed", library.needed, remedy)


def _package_check(package: str, remedy: str) -> Check:
    try:
        answer = subprocess.run(["rospack", "find", package], capture_output=True, text=True, timeout=_ROSPACK_WALL_S)
        path = answer.stdout.strip()
    except (OSError, subprocess.SubprocessError):
        path = ""
    return Check(package, bool(path), path or "rospack does not find it", "a package in the workspace", remedy)


def _command_check(name: str, remedy: str) -> Check:
    path = shutil.which(name)
    return Check(name, bool(path), path or "not on PATH", "on PATH", remedy)
