"""Load and check the policy that a run names, and make it ready to drive."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from velodyne_eval.config.plan import Plan
from velodyne_eval.config.settings import EXTERNAL
from velodyne_eval.config.spec import PolicySpec
from velodyne_eval.errors import CheckpointRejected, InputError
from velodyne_eval.policy.actor import CompiledActor, TorchActor
from velodyne_eval.policy.base import Policy
from velodyne_eval.policy.builtin import make_builtin_policy
from velodyne_eval.policy.checkpoint import Checkpoint, policy_changes
from velodyne_eval.policy.loader import DEMO_PATH, admit, admit_code, find_actor
from velodyne_eval.policy.logged.verification import Verification
from velodyne_eval.policy.logged.verify import verify
from velodyne_eval.policy.user_code import Predictor
from velodyne_eval.rollout.job import Job
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.rollout.watchdog import abandoning_stuck_calls
from velodyne_eval.task.profile import Profile


@dataclass(frozen=True)
class AdmittedPolicy:
    """A policy whose files have been read and found sound. Only a policy from a file has a checkpoint."""

    spec: PolicySpec
    checkpoint: Checkpoint | None
    shared: bool = False  # Whether it serves several runs, each of which then gets a new object of the user's code.
    verification: Verification | None = None

    @property
    def kind(self) -> str:
        """What `run.json` calls the policy. A copy of the demo actor is still the demo."""
        return "demo" if self.checkpoint and self.checkpoint.demo else self.spec.kind

    @property
    def stored_checkpoint(self) -> Checkpoint | None:
        """The checkpoint as a run stores it, without what was loaded."""
        return self.checkpoint.model_copy(update={"network": None, "policy": None}) if self.checkpoint else None

    def for_sharing(self) -> AdmittedPolicy:
        """Return the same policy for several runs, or for another process. The object that was loaded is let go."""
        checkpoint = self.checkpoint
        if checkpoint and checkpoint.policy:
            checkpoint = checkpoint.model_copy(update={"policy": checkpoint.policy.fresh()})
        return replace(self, checkpoint=checkpoint, shared=True)

    def builtin_job(self, plan: Plan) -> Job:
        """Make the `Job` in which this policy plays a plan's episodes on the built-in simulator."""
        policy: Policy
        if self.checkpoint and self.checkpoint.network and self.spec.device == "cpu":
            policy = self._compiled_actor
        else:
            policy = self._uncompiled(plan.task.profile, plan.episodes)
        return Job(plan.task, plan.scenarios, policy, plan.max_steps)

    def for_one_robot(self, profile: Profile) -> Policy | None:
        """Make the policy that drives a live robot, which need not wait for a kernel. A controller needs none."""
        return None if self.spec.kind == EXTERNAL else self._uncompiled(profile, episodes=1)

    def require_same_as(self, checked: Checkpoint | None) -> None:
        """Raise `CheckpointRejected` if another process has found other files than this one did."""
        if self.checkpoint and checked and policy_changes(checked, self.checkpoint):
            raise CheckpointRejected(f"{checked.path} changed after it was checked. Evaluate a copy of it.")

    @cached_property
    def _compiled_actor(self) -> CompiledActor:
        assert self.checkpoint and self.checkpoint.network
        return CompiledActor(self.checkpoint.network)

    def _uncompiled(self, profile: Profile, episodes: int) -> Policy:
        checkpoint = self.checkpoint
        policy: Policy
        if checkpoint and checkpoint.network:
            return TorchActor(checkpoint.network, self.spec.device)
        if checkpoint and checkpoint.policy:
            policy = checkpoint.policy.fresh() if self.shared else checkpoint.policy
        elif isinstance(self.spec.model, Policy):
            policy = self.spec.model
        elif self.spec.model is not None:
            policy = Predictor.of(self.spec.model, profile)
        else:
            policy = make_builtin_policy(self.spec.kind, profile, self.spec.seed)
        return policy.with_rows(episodes) if isinstance(policy, Predictor) else policy


def admit_policy(spec: PolicySpec, profile: Profile, stop: Stop) -> AdmittedPolicy:
    """Read the policy's files and hold them to the profile. Raises `CheckpointRejected` if they do not fit."""
    if not spec.has_file:
        if spec.steps:
            raise InputError("steps needs a policy from a file. Give your object as FILE.py:NAME.")
        return AdmittedPolicy(spec, None)
    verification = None
    with abandoning_stuck_calls(stop):
        if spec.steps:
            verification = verify(Path(spec.steps), profile, partial(_load, spec))
        checkpoint = _load(spec, profile)  # After the check, so that the run gets an object that has seen nothing.
    if checkpoint.policy and spec.device != "cpu":
        raise InputError(f"{checkpoint.path} is an ONNX graph, which runs on the CPU. Leave out device.")
    return AdmittedPolicy(spec, checkpoint, verification=verification)


def _load(spec: PolicySpec, profile: Profile) -> Checkpoint:
    path = Path(spec.load_path) if spec.load_path else None
    if spec.model_dir:
        path = find_actor(Path(spec.model_dir), spec.model_name)
    if spec.code:
        return admit_code(spec.code, profile, path)
    return admit(path or DEMO_PATH, profile, require_critic=spec.require_critic, vec_normalize=spec.vec_normalize)
