"""The one sequence of a live run: `inspect`, `accept`, `play`. Each node takes a part, and the command line all."""

from __future__ import annotations

from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, Callable, Generator, Iterable, cast

import rospy
from std_srvs.srv import Trigger, TriggerResponse

from velodyne_eval.checks import Check
from velodyne_eval.config.plan import Plan
from velodyne_eval.config.settings import EXTERNAL
from velodyne_eval.errors import Blocked, CheckpointRejected, EvalError, SimulatorFault
from velodyne_eval.execution.readiness import Verdict
from velodyne_eval.policy.base import Policy
from velodyne_eval.rollout.episode import Episode, make_episodes
from velodyne_eval.rollout.runner import Runner
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.ros.live.backend import LiveBackend
from velodyne_eval.ros.live.external import ControlledBackend
from velodyne_eval.ros.live.markers import Markers
from velodyne_eval.ros.live.readiness import Inspection
from velodyne_eval.ros.transport import graph
from velodyne_eval.ros.transport.connection import Connection
from velodyne_eval.task.contract import Scenario

_ARTIFACT = "an actor that passes the gate", "Choose another checkpoint; `velodyne-eval check` tests one."
_SCENARIOS_AT_ONCE = 64  # Drawing them has a fixed cost.


def inspect(plan: Plan, stop: Stop, join: Callable[[Verdict], Callable[[], str | None]]) -> Verdict:
    """The checkpoint first, then the simulator.

    `join` is called between the two, to start a simulator. It returns a way to ask why that has failed.
    """
    verdict = Verdict()
    try:
        verdict.checkpoint = checkpoint = plan.admit_checkpoint()
        found = f"{checkpoint.path}, SHA-256 {checkpoint.sha256}" if checkpoint else "this policy needs none"
        verdict.checks.append(Check("artifact", True, found, *_ARTIFACT))
        inspection = Inspection(plan, stop, join(verdict))
        try:
            inspection.run()
        finally:
            verdict.simulator = inspection.simulator
            verdict.checks += inspection.checks
    except EvalError as error:
        verdict.error = error
        if isinstance(error, CheckpointRejected):
            verdict.checks = [Check("artifact", False, str(error), *_ARTIFACT)]
    return verdict


def serve_abort(stop: Stop) -> Any:
    """The answer never waits for the simulator: it only sets the flag that every wait looks at."""

    def abort(_: Any) -> TriggerResponse:
        stop.request("Aborted through /eval/abort.")
        return TriggerResponse(True, "Stopping the robot; the run ends as incomplete.")

    return rospy.Service(graph.ABORT_SERVICE, Trigger, abort)


def play(plan: Plan, verdict: Verdict, episodes: Iterable[int], stop: Stop) -> Generator[list[Episode], None, None]:
    """Yield each episode as it ends. However this ends or is closed, the robot is braked."""
    task, stall_wall_s = verdict.task_in_force(plan.task), plan.settings.stall_timeout
    checkpoint = plan.admit_checkpoint()
    if checkpoint and verdict.checkpoint and checkpoint.identity != verdict.checkpoint.identity:
        raise CheckpointRejected(f"{checkpoint.path} changed after it was checked. Evaluate a copy of it.")
    policy = None if plan.settings.policy == EXTERNAL else plan.make_policy(checkpoint, live=True)
    stop.start_clock(plan.deadline_wall_s)
    connection = Connection(task.profile, stall_wall_s, stop)
    backend = LiveBackend(task, connection) if policy else ControlledBackend(task, connection)
    with closing(backend):
        try:
            backend.connect(stall_wall_s)
            if graph.identify(task.profile) != verdict.simulator:
                raise SimulatorFault(f"The simulator that was found ready, {verdict.simulator}, has been replaced.")
        except SimulatorFault as error:
            raise Blocked(str(error)) from error
        driver, markers = policy or cast(Policy, backend), Markers(connection)
        runner = Runner(task.profile, backend, driver, plan.max_steps, stop, True, markers.show, plan.settings.seed)
        drawn: dict[int, Scenario] = {}
        for index in episodes:
            if index not in drawn:
                block = range(index, min(index + _SCENARIOS_AT_ONCE, plan.episodes))
                drawn = dict(
                    zip(block, stop.await_work("Drawing scenarios", partial(plan.scenarios.take, task, block)))
                )
            for episode in runner.play(index, [drawn[index]], opens_run=index == 0):
                yield make_episodes(task, [replace(episode, answers=backend.answers())])
