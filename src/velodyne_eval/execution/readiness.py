"""What a look at the checkpoint and at a live simulator found, and how a recording takes it in."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field

from velodyne_eval.checks import Check
from velodyne_eval.errors import CheckpointRejected, EvalError
from velodyne_eval.execution import notices
from velodyne_eval.execution.start import Recording
from velodyne_eval.policy.loader import Checkpoint
from velodyne_eval.report.wording import SIMULATOR_LABELS, policy_label
from velodyne_eval.store.record import Simulator
from velodyne_eval.task.task import Task
from velodyne_eval.text import printable

BLIND_SCAN = "range_min"  # This check is there only if the scan cannot show a collision. It blocks nothing.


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

    def task_in_force(self, task: Task) -> Task:
        blind = self.blind_scan and task.profile.rule_in_force == "sensed"
        return task.driven_as(collision_rule="either") if blind else task


def accept(recording: Recording, verdict: Verdict) -> None:
    recording.record.readiness = verdict.checks
    if not verdict.error:
        recording.settle_rule(verdict.task_in_force(recording.plan.task).profile.rule_in_force)
        if verdict.blind_scan:
            recording.add_notices([notices.cannot_sense(verdict.blind_scan.observed, verdict.blind_scan.remedy)])
    if not isinstance(verdict.error, CheckpointRejected):
        recording.identify(verdict.checkpoint, verdict.simulator)
    if not verdict.error:
        simulator, policy = SIMULATOR_LABELS[verdict.simulator], policy_label(recording.record)
        logging.getLogger(__name__).info(printable(f"Ready. Simulator: {simulator}. Policy: {policy}."))
