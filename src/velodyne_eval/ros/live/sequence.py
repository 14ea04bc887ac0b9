"""The one sequence of a live run: `inspect`, `accept`, `play`. Each node takes a part, and the command line all."""

from __future__ import annotations

import logging
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Callable, Generator, cast

import rospy
from std_srvs.srv import Trigger, TriggerResponse

from velodyne_eval.checks import Check
from velodyne_eval.errors import Blocked, CheckpointRejected, EvalError, SimulatorFault
from velodyne_eval.planning.plan import Plan
from velodyne_eval.planning.settings import EXTERNAL
from velodyne_eval.policy.base import Policy
from velodyne_eval.policy.gate import Checkpoint
from velodyne_eval.recording import notices
from velodyne_eval.recording.opening import Recording
from velodyne_eval.report.wording import SIMULATOR_LABELS, policy_label
from velodyne_eval.rollout.records import Record, make_records
from velodyne_eval.rollout.runner import Runner
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.ros.live.backend import LiveBackend
from velodyne_eval.ros.live.external import ControlledBackend
from velodyne_eval.ros.live.markers import Markers
from velodyne_eval.ros.live.readiness import BLIND_SCAN, Inspection
from velodyne_eval.ros.transport import graph
from velodyne_eval.ros.transport.connection import Connection
from velodyne_eval.store.record import Simulator
from velodyne_eval.task.task import Task
from velodyne_eval.text import printable

_ARTIFACT = "an actor that passes the gate", "Choose another checkpoint; `velodyne-eval check` tests one."
_SCENARIOS_AT_ONCE = 64  # Drawing them has a fixed cost.


@dataclass
class Verdict:
    """Whether the run may start. It may if there is no `error`."""

    checkpoint: Checkpoint | None = None
    simulator: Simulator | None = None
    checks: list[Check] = field(default_factory=list)
    error: EvalError | None = None

    @property
    def blind_scan(self) -> Check | None:
        return next((check for check in self.checks if check.name == BLIND_SCAN), None)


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


def accept(recording: Recording, verdict: Verdict) -> None:
    recording.record.readiness = verdict.checks
    if not verdict.error:
        recording.settle_rule(_task_in_force(recording.plan.task, verdict).profile.rule_in_force)
        if verdict.blind_scan:
            recording.add_notices([notices.cannot_sense(verdict.blind_scan.observed, verdict.blind_scan.remedy)])
    if not isinstance(verdict.error, CheckpointRejected):
        recording.identify(verdict.checkpoint, verdict.simulator)
    if not verdict.error:
        simulator, policy = SIMULATOR_LABELS[verdict.simulator], policy_label(recording.record)
        logging.getLogger(__name__).info(printable(f"Ready. Simulator: {simulator}. Policy: {policy}."))


def _task_in_force(task: Task, verdict: Verdict) -> Task:
    if verdict.blind_scan and task.profile.rule_in_force == "sensed":
        return Task(task.profile.model_copy(update={"collision_rule": "either"}), task.world)
    return task


def serve_abort(stop: Stop) -> Any:
    """The answer never waits for the simulator: it only sets the flag that every wait looks at."""

    def abort(_: Any) -> TriggerResponse:
        stop.request("Aborted through /eval/abort.")
        return TriggerResponse(True, "Stopping the robot; the run ends as incomplete.")

    return rospy.Service(graph.ABORT_SERVICE, Trigger, abort)


def play(plan: Plan, verdict: Verdict, first: int, stop: Stop) -> Generator[list[Record], None, None]:
    """Yield each episode from `first` on as it ends. However this ends or is closed, the robot is braked."""
    task, stall_wall_s = _task_in_force(plan.task, verdict), plan.settings.stall_timeout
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
        runner = Runner(
            task.profile, backend, policy or cast(Policy, backend), plan.max_steps, stop, True, Markers(connection).show
        )
        for start in range(first, plan.episodes, _SCENARIOS_AT_ONCE):
            block = range(start, min(start + _SCENARIOS_AT_ONCE, plan.episodes))
            scenarios = stop.await_work("Drawing scenarios", partial(plan.scenarios.take, task, block))
            for index, scenario in zip(block, scenarios):
                for episode in runner.play(index, [scenario], opens_run=index == 0):
                    yield make_records(task, [replace(episode, answers=backend.answers())])
