"""Whether a run may start: what a look at the policy and at the simulator has found."""

from __future__ import annotations

from dataclasses import dataclass

from velodyne_eval.checks import Check
from velodyne_eval.errors import EvalError
from velodyne_eval.policy.checkpoint import Checkpoint
from velodyne_eval.store.record import Simulator
from velodyne_eval.task.task import Task

BLIND_SCAN = "range_min"  # This check is there only if the scan cannot show a collision. It blocks nothing.
_POLICY_CHECK = "artifact"
_EXPECTED_POLICY = "an actor that loads and fits the profile"
_POLICY_REMEDY = "Choose another checkpoint; `velodyne-eval check` tests one."


@dataclass(frozen=True)
class Readiness:
    """The result of the checks before a run. The run may start if there is no `error`."""

    simulator: Simulator | None = None  # Known once one has answered.
    checks: tuple[Check, ...] = ()
    error: EvalError | None = None

    @property
    def blind_scan(self) -> Check | None:
        """The check that found the scan unable to show a collision, if it is."""
        return next((check for check in self.checks if check.name == BLIND_SCAN), None)

    def task_in_force(self, task: Task) -> Task:
        """Return the task to play, in which contact counts as a collision if the scan cannot show one."""
        if self.blind_scan and task.profile.rule_in_force == "sensed":
            return task.driven_as(collision_rule="either")
        return task


def admitted_check(checkpoint: Checkpoint | None) -> Check:
    """Return the first check of a live run whose policy was admitted."""
    observed = f"{checkpoint.path}, SHA-256 {checkpoint.sha256}" if checkpoint else "this policy needs none"
    return Check(_POLICY_CHECK, True, observed, _EXPECTED_POLICY, _POLICY_REMEDY)


def rejected_readiness(error: EvalError) -> Readiness:
    """Return the readiness of a live run whose policy was not admitted."""
    return Readiness(checks=(Check(_POLICY_CHECK, False, str(error), _EXPECTED_POLICY, _POLICY_REMEDY),), error=error)
