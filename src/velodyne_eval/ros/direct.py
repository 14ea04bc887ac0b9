"""`velodyne-eval run` on a live simulator: the nodes' checks and loop, in one process."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

import rosgraph
import rospkg
import rospy

from velodyne_eval.errors import Blocked
from velodyne_eval.policy.gate import Checkpoint
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.ros import graph
from velodyne_eval.ros.live import play_live, serve_abort
from velodyne_eval.ros.readiness import Inspection, launch_asset_check
from velodyne_eval.ros.scenario_launch import ScenarioLaunch, find_launch_file
from velodyne_eval.workflow.plan import Plan
from velodyne_eval.workflow.progress import Progress
from velodyne_eval.workflow.recording import Recording


def gazebo_is_up(plan: Plan) -> bool:
    profile = plan.task.profile
    return graph.master_is_up() and bool(graph.simulator_node(profile)) and graph.identify(profile) == "gazebo"


def drive(recording: Recording, checkpoint: Checkpoint | None, stop: Stop) -> None:
    """Fill the recording, or raise whatever ends it early."""
    plan, writer = recording.plan, recording.writer
    described = checkpoint.record() if checkpoint else None
    recording.identify(described, None)
    if rosgraph.get_master_uri().startswith(("http://localhost:", "http://127.")) and "ROS_HOSTNAME" not in os.environ:
        os.environ.setdefault("ROS_IP", "127.0.0.1")
    with ExitStack() as stack:
        launch = _join(plan, stop, stack)
        inspection = Inspection(plan, stop, launch.failure if launch else lambda: None)
        try:
            simulator = inspection.run()
        finally:
            writer.header["readiness"] = [check.record() for check in inspection.checks]
            recording.identify(described, inspection.simulator)
        policy = plan.make_policy(checkpoint, in_torch=True)
        recording.identify(described, simulator)
        progress = stack.enter_context(closing(Progress(plan.episodes, writer.tally.finished)))
        episodes = play_live(plan, policy, recording.remaining, simulator, stop, recording.keeps_scans)
        for _, record in stack.enter_context(closing(episodes)):
            writer.append([record])
            progress.show(writer.tally.finished, writer.tally.counts)


def _join(plan: Plan, stop: Stop, stack: ExitStack) -> ScenarioLaunch | None:
    """Become the master's one evaluation, and start what the settings ask for."""
    asset = launch_asset_check(plan)
    if not asset.passed:
        raise Blocked(asset.complaint())
    path, launch, claim = find_launch_file(plan.settings), None, None
    if graph.master_is_up():
        claim = stack.enter_context(graph.claim_master())
    if path and not (claim and graph.simulator_node(plan.task.profile)):
        launch = stack.enter_context(closing(ScenarioLaunch(path)))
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
    return launch


def _open_rviz(stack: ExitStack) -> None:
    try:
        layout = Path(rospkg.RosPack().get_path("velodyne_eval")) / "config" / "evaluate.rviz"
        stack.callback(subprocess.Popen(["rviz", "-d", str(layout)], stdout=subprocess.DEVNULL).terminate)
    except (OSError, rospkg.ResourceNotFound) as error:
        print(f"Going on without RViz, which needs rviz and the sourced workspace: {error}", file=sys.stderr)
