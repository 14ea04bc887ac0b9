"""Play a plan's episodes on a live simulator, for the evaluator node and for the command line."""

from __future__ import annotations

from contextlib import closing
from typing import Any, Generator

import rospy
from std_srvs.srv import Trigger, TriggerResponse

from velodyne_eval.errors import Blocked, SimulatorFault
from velodyne_eval.policy.base import Policy
from velodyne_eval.rollout.loop import Episode, Loop
from velodyne_eval.rollout.records import Record, make_records
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.ros import graph
from velodyne_eval.ros.backend import LiveBackend
from velodyne_eval.ros.link import Link
from velodyne_eval.ros.markers import Markers
from velodyne_eval.workflow.plan import Plan


def serve_abort(stop: Stop) -> Any:
    """The answer never waits for the simulator: it only sets the flag that every wait looks at."""

    def abort(_: Any) -> TriggerResponse:
        stop.request("Aborted through /eval/abort.")
        return TriggerResponse(True, "Stopping the robot; the run ends as incomplete.")

    return rospy.Service(graph.ABORT_SERVICE, Trigger, abort)


def play_live(
    plan: Plan, policy: Policy, episodes: range, simulator: str, stop: Stop, keep_scans: bool
) -> Generator[tuple[Episode, Record], None, None]:
    """Yield each episode as it ends. However this ends or is closed, the robot is braked."""
    task, stall_wall_s = plan.task, plan.settings.stall_timeout
    stop.start_clock(plan.deadline_wall_s)
    link = Link(task.profile, stall_wall_s, stop)
    with closing(LiveBackend(task, link)) as backend:
        try:
            backend.connect(stall_wall_s)
            if graph.identify(task.profile) != simulator:
                raise SimulatorFault(f"The simulator that was found ready, {simulator}, has been replaced.")
        except SimulatorFault as error:
            raise Blocked(str(error)) from error
        loop = Loop(task.profile, backend, policy, plan.max_steps, stop, keep_scans, Markers(link).show)
        for first in episodes[::64]:
            block = range(first, min(first + 64, episodes.stop))
            for index, scenario in zip(block, plan.scenarios.take(task, block)):
                for episode in loop.play(index, [scenario], opens_run=index == 0):
                    yield episode, make_records(task, [episode])[0]
