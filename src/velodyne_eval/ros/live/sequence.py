"""What is done on a live simulator: it is inspected, and then episodes are played on it.

In a launch the readiness checker does the first and the evaluator the second. A pool's process does both.
"""

from __future__ import annotations

from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Generator, Iterable

import rospy
from std_srvs.srv import Trigger, TriggerRequest, TriggerResponse

from velodyne_eval.config.plan import Plan
from velodyne_eval.config.spec import RunSpec
from velodyne_eval.errors import Blocked, EvalError, SimulatorFault
from velodyne_eval.execution.readiness import Readiness, admitted_check
from velodyne_eval.policy.base import Policy
from velodyne_eval.policy.checkpoint import Checkpoint
from velodyne_eval.rollout.chunks import PlayedChunk
from velodyne_eval.rollout.episode import make_episodes
from velodyne_eval.rollout.runner import Runner
from velodyne_eval.rollout.stop import ABORTED, Stop
from velodyne_eval.rollout.watchdog import abandoning_stuck_calls
from velodyne_eval.ros.live.backend import LiveBackend
from velodyne_eval.ros.live.external import ControlledBackend
from velodyne_eval.ros.live.inspection import Inspection, LaunchFailure
from velodyne_eval.ros.live.markers import Markers
from velodyne_eval.ros.transport import graph
from velodyne_eval.ros.transport.connection import Connection
from velodyne_eval.task.contract import Scenario

_SCENARIOS_AT_ONCE = 64  # Drawing them has a fixed cost.


def inspect(spec: RunSpec, checkpoint: Checkpoint | None, launch_failure: LaunchFailure, stop: Stop) -> Readiness:
    """Wait for the simulator, and say whether it is fit for a run whose policy has been admitted."""
    inspection = Inspection(spec.settings, spec.plan, stop, launch_failure)
    error = None
    try:
        inspection.run()
    except EvalError as failure:
        error = failure
    return Readiness(inspection.simulator, (admitted_check(checkpoint), *inspection.checks), error)


def serve_abort(stop: Stop) -> None:
    """Serve /eval/abort. The answer never waits for the simulator: it only sets the flag that every wait looks at."""

    def abort(_: TriggerRequest) -> TriggerResponse:
        stop.request(ABORTED)
        return TriggerResponse(True, "Stopping the robot; the run ends as incomplete.")

    rospy.Service(graph.ABORT_SERVICE, Trigger, abort)


def play(
    spec: RunSpec, policy: Policy | None, readiness: Readiness, episodes: Iterable[int], stop: Stop
) -> Generator[PlayedChunk, None, None]:
    """Yield each episode as it ends. Without a policy, a ROS controller drives. Every way out brakes the robot."""
    task = readiness.task_in_force(spec.plan.task)
    connection = Connection(task.profile, spec.settings.stall_timeout, stop)
    backend: LiveBackend
    if policy is None:
        backend = ControlledBackend(task, connection)
        policy = backend
    else:
        backend = LiveBackend(task, connection)
    with closing(backend), abandoning_stuck_calls(stop):
        try:
            backend.connect(spec.settings.stall_timeout)
            if graph.identify(task.profile) != readiness.simulator:
                raise SimulatorFault(f"The simulator that was found ready, {readiness.simulator}, has been replaced.")
        except SimulatorFault as error:
            raise Blocked(str(error)) from error
        runner = Runner(
            task,
            backend,
            policy,
            spec.plan.max_steps,
            stop,
            keep_scans=True,
            watch=Markers(connection).show,
            seed=spec.settings.seed,
        )
        scenarios = _Scenarios(replace(spec.plan, task=task), stop)
        for number in episodes:
            for played in runner.play(number, [scenarios.get(number)], opens_run=number == 0):
                answered = replace(played, answers=backend.answers())
                yield PlayedChunk(make_episodes(task, [answered]), policy.own_files())


class _Scenarios:
    """A plan's scenarios, drawn a block at a time as they are asked for."""

    def __init__(self, plan: Plan, stop: Stop) -> None:
        self._plan = plan
        self._stop = stop
        self._drawn: dict[int, Scenario] = {}

    def get(self, episode: int) -> Scenario:
        if episode not in self._drawn:
            block = range(episode, min(episode + _SCENARIOS_AT_ONCE, self._plan.episodes))
            draw = partial(self._plan.scenarios.take, self._plan.task, block)
            self._drawn = dict(zip(block, self._stop.await_work("Drawing scenarios", draw)))
        return self._drawn[episode]
