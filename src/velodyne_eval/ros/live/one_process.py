"""`velodyne-eval run` on a live simulator: the nodes' sequence, in one process."""

from __future__ import annotations

import logging
import os
import subprocess
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Callable

import rosgraph
import rospkg
import rospy

from velodyne_eval.config.plan import Plan
from velodyne_eval.config.settings import Settings
from velodyne_eval.errors import Blocked
from velodyne_eval.execution.readiness import accept
from velodyne_eval.execution.start import Recording
from velodyne_eval.jobs.run import record_all
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.ros.live import sequence
from velodyne_eval.ros.live.readiness import launch_asset_check
from velodyne_eval.ros.live.scenario_launch import ScenarioLaunch, find_launch_file
from velodyne_eval.ros.live.sequence import serve_abort
from velodyne_eval.ros.transport import graph


def gazebo_is_up(plan: Plan) -> bool:
    profile = plan.task.profile
    return graph.master_is_up() and bool(graph.simulator_node(profile)) and graph.identify(profile) == "gazebo"


def drive(recording: Recording, stop: Stop) -> None:
    """Fill the recording, or raise whatever ends it early."""
    plan = recording.plan
    with ExitStack() as stack:
        verdict = sequence.inspect(plan, stop, lambda _: join(plan, stop, stack))
        accept(recording, verdict)
        if verdict.error:
            raise verdict.error
        record_all(recording, sequence.play(plan, verdict, recording.remaining, stop))


def join(plan: Plan, stop: Stop, stack: ExitStack) -> Callable[[], str | None]:
    """Become the master's one evaluation, and start what the settings ask for."""
    if rosgraph.get_master_uri().startswith(("http://localhost:", "http://127.")) and "ROS_HOSTNAME" not in os.environ:
        os.environ.setdefault("ROS_IP", "127.0.0.1")
    asset = launch_asset_check(plan)
    if not asset.passed:
        raise Blocked(asset.complaint())
    words, launch, claim = _simulator_launch(plan.settings), None, None
    if graph.master_is_up():
        claim = stack.enter_context(graph.claim_master())
    if words and not (claim and graph.simulator_node(plan.task.profile)):
        launch = stack.enter_context(closing(ScenarioLaunch(*words)))
    ends_at = time.monotonic() + plan.settings.ready_timeout
    while launch and not graph.master_is_up() and time.monotonic() < ends_at:  # The launch starts one.
        stop.check()
        if launch.failure():
            raise Blocked(launch_asset_check(plan, launch.failure()).complaint())
        time.sleep(0.2)
    if claim is None:
        stack.enter_context(graph.claim_master())
    rospy.init_node("velodyne_eval", argv=[], anonymous=True, disable_signals=True, disable_rostime=True)
    stack.callback(rospy.signal_shutdown, "The run has ended.")
    serve_abort(stop)
    if plan.settings.rviz:
        _open_rviz(stack)
    return launch.failure if launch else lambda: None


def _simulator_launch(settings: Settings) -> list[str]:
    """What roslaunch is to start: the user's Gazebo, or the built-in simulator for a run that began on its node."""
    if settings.simulator != "builtin":
        return [str(find_launch_file(settings))] if settings.scenario_launch else []
    given = settings.model_dump(include={"world", "profile", "seed", "accept_unmodelled"}, exclude_none=True)
    return ["velodyne_eval", "simulator.launch", "real_time_factor:=0", *(f"{k}:={v}" for k, v in given.items())]


def _open_rviz(stack: ExitStack) -> None:
    try:
        layout = Path(rospkg.RosPack().get_path("velodyne_eval")) / "config" / "evaluate.rviz"
        stack.callback(subprocess.Popen(["rviz", "-d", str(layout)], stdout=subprocess.DEVNULL).terminate)
    except (OSError, rospkg.ResourceNotFound) as error:
        logging.getLogger(__name__).warning("Going on without RViz, which needs rviz and the workspace: %s", error)
