"""Make a process that roslaunch did not start into the evaluation on a master, and start what that needs."""

from __future__ import annotations

import logging
import os
import subprocess
import time
from contextlib import ExitStack, closing
from pathlib import Path

import rosgraph
import rospkg
import rospy

from velodyne_eval.config.settings import LIST_SEPARATOR, Settings
from velodyne_eval.config.spec import RunSpec
from velodyne_eval.errors import Blocked
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.ros.live.inspection import LaunchFailure, launch_asset_check
from velodyne_eval.ros.live.scenario_launch import ScenarioLaunch, find_launch_file
from velodyne_eval.ros.live.sequence import serve_abort
from velodyne_eval.ros.transport import graph
from velodyne_eval.task.profile import Profile

_MASTER_POLL_WALL_S = 0.2


def gazebo_is_up(profile: Profile) -> bool:
    """Say whether a simulator other than the built-in one serves the profile's names on the caller's master."""
    return graph.master_is_up() and bool(graph.simulator_node(profile)) and graph.identify(profile) == "gazebo"


def join_master(spec: RunSpec, stop: Stop, cleanup: ExitStack) -> LaunchFailure:
    """Become the master's one evaluation, and start the simulator that the settings ask for. Raises `Blocked`.

    `cleanup` ends all that this starts.
    """
    settings = spec.settings
    if rosgraph.get_master_uri().startswith(("http://localhost:", "http://127.")) and "ROS_HOSTNAME" not in os.environ:
        os.environ.setdefault("ROS_IP", "127.0.0.1")
    asset = launch_asset_check(settings)
    if not asset.passed:
        raise Blocked(asset.complaint())
    master_was_up = graph.master_is_up()
    if master_was_up:
        cleanup.enter_context(graph.claim_master())
    launch = None
    launch_words = _simulator_launch(settings)
    if launch_words and not (master_was_up and graph.simulator_node(spec.profile)):
        launch = cleanup.enter_context(closing(ScenarioLaunch(*launch_words)))
        _await_master(launch, settings, stop)
    if not master_was_up:
        cleanup.enter_context(graph.claim_master())
    rospy.init_node("velodyne_eval", argv=[], anonymous=True, disable_signals=True, disable_rostime=True)
    cleanup.callback(rospy.signal_shutdown, "The run has ended.")
    serve_abort(stop)
    if settings.rviz:
        _open_rviz(cleanup)
    return launch.failure if launch else lambda: None


def _simulator_launch(settings: Settings) -> list[str]:
    """Return what roslaunch is to start: the user's Gazebo, the built-in simulator's node, or nothing."""
    if settings.simulator != "builtin":
        return [str(find_launch_file(settings))] if settings.scenario_launch else []
    given = settings.model_dump(include={"world", "profile", "seed", "accept_unmodelled"}, exclude_none=True)
    if isinstance(settings.profile, tuple):
        given["profile"] = LIST_SEPARATOR.join(settings.profile)
    arguments = [f"{name}:={value}" for name, value in given.items()]
    return ["velodyne_eval", "simulator.launch", "real_time_factor:=0", *arguments]


def _await_master(launch: ScenarioLaunch, settings: Settings, stop: Stop) -> None:
    """Wait for the master that roslaunch starts if there is none."""
    ends_at = time.monotonic() + settings.ready_timeout
    while not graph.master_is_up() and time.monotonic() < ends_at:
        stop.check()
        if launch.failure():
            raise Blocked(launch_asset_check(settings, launch.failure()).complaint())
        time.sleep(_MASTER_POLL_WALL_S)


def _open_rviz(cleanup: ExitStack) -> None:
    try:
        layout = Path(rospkg.RosPack().get_path("velodyne_eval")) / "config" / "evaluate.rviz"
        rviz = subprocess.Popen(["rviz", "-d", str(layout)], stdout=subprocess.DEVNULL)
        cleanup.callback(rviz.terminate)
    except (OSError, rospkg.ResourceNotFound) as error:
        logging.getLogger(__name__).warning("Going on without RViz, which needs rviz and the workspace: %s", error)
