"""The one way to run. Whatever is true of a run here is true of it in every job."""

from __future__ import annotations

import logging
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Iterator, NamedTuple, Sequence

from velodyne_eval.config.spec import PolicySpec, Reuse, RunSpec
from velodyne_eval.errors import EvalError, InputError
from velodyne_eval.execution.admission import AdmittedPolicy, admit_policy
from velodyne_eval.execution.builtin_pool import BuiltinPool
from velodyne_eval.execution.finish import finish
from velodyne_eval.execution.gates import check_baseline
from velodyne_eval.execution.gazebo_pool import GazeboPool
from velodyne_eval.execution.hints import HintFinder
from velodyne_eval.execution.junit_file import claim_junit
from velodyne_eval.execution.near_misses import find_near_misses
from velodyne_eval.execution.pool import Assignment, Pool
from velodyne_eval.execution.readiness import rejected_readiness
from velodyne_eval.execution.resuming import (
    changes_of_noise,
    changes_of_policy,
    find_stored_run,
    has_unknown_files,
    refuse_changes,
    require_same_object,
    set_aside,
)
from velodyne_eval.execution.start import OpenRun
from velodyne_eval.policy.actor import require_device
from velodyne_eval.report.progress import Progress
from velodyne_eval.rollout.stop import ABORTED, Stop
from velodyne_eval.store.reader import Run
from velodyne_eval.store.record import RunRecord, Status
from velodyne_eval.store.writer import require_unused
from velodyne_eval.task.contract import Outcome
from velodyne_eval.task.profile import Action, Actor, Profile, State
from velodyne_eval.text import printable

# The keys of a profile that a policy's files are held to. Runs that agree in these can share what was loaded.
_LOADER_KEYS = {*Actor.model_fields, *Action.model_fields, *State.model_fields, "bins", "max_range_m"}


class RunResult(NamedTuple):
    """How a run ended, and where it is."""

    record: RunRecord
    folder: Path


@dataclass(frozen=True)
class PendingRun:
    """A run that nothing refuses, and whose folder has not been touched yet."""

    spec: RunSpec
    stored: Run | None  # The run to go on with.
    assignment: Assignment | None = None  # What is left to play, if the policy was admitted.
    rejection: EvalError | None = None  # Why it was not. The run then only records this.


class Executor:
    """Executes the runs of one job, and keeps their pools until it is closed.

    `stop` ends the job. A `quiet` executor shows no progress on the built-in simulator.
    """

    def __init__(
        self, stop: Stop, live_pool: Pool | None = None, builtin_pool: Pool | None = None, quiet: bool = False
    ) -> None:
        self._stop = stop
        self._builtin_pool = builtin_pool or BuiltinPool()
        self._live_pool = live_pool or GazeboPool()
        self._quiet = quiet
        self._hints = HintFinder(stop)
        self._shared_policies: dict[tuple[PolicySpec, str], AdmittedPolicy | EvalError] = {}

    def close(self) -> None:
        self._builtin_pool.close()
        self._live_pool.close()

    def execute(self, spec: RunSpec) -> RunResult:
        """Execute one run. Only bad input raises; any other trouble is the run's status."""
        checked = self.check(spec)
        if isinstance(checked, RunResult):
            return checked
        (result,) = self.execute_all([checked])
        return result

    def share_policy(self, spec: RunSpec) -> AdmittedPolicy | EvalError:
        """Admit a policy once for all the runs of the job that have it, and return it or why it cannot drive."""
        key = _sharing_key(spec.policy, spec.profile)
        if key not in self._shared_policies:
            policy = self._admit(spec)
            self._shared_policies[key] = policy if isinstance(policy, EvalError) else policy.for_sharing()
        return self._shared_policies[key]

    def check(self, spec: RunSpec) -> PendingRun | RunResult:
        """Admit a run's policy, and hold both to what its folder has. Raises for whatever refuses the run.

        If the folder holds the finished run, and the job wants such a run kept, this returns its result.
        """
        stored = preflight(spec)
        policy = self._shared_policies.get(_sharing_key(spec.policy, spec.profile)) or self._admit(spec)
        if isinstance(policy, EvalError):
            if stored is not None and (stored.finished or stored.record.checkpoint):
                raise policy  # To record the rejection would spoil a run that had a sound policy.
            return PendingRun(spec, stored, rejection=policy)
        if stored is None or not self._may_keep(stored, spec, policy):
            return PendingRun(spec, None, Assignment(spec, policy, finished={}))
        if spec.reuse is not Reuse.NEVER and stored.record.status in (Status.COMPLETE, Status.INVALID):
            return RunResult(stored.record, stored.folder)
        finished = {name: count for name, count in stored.counts.items() if name != Outcome.INTERRUPTED}
        return PendingRun(spec, stored, Assignment(spec, policy, finished))

    def execute_all(self, runs: Sequence[PendingRun]) -> Iterator[RunResult]:
        """Execute runs in turn, as their results are asked for. After a stop, the next raises `Interrupted`.

        All their folders are cleared at once, so that a job which is cut short has no stale run left to read.
        """
        for run in runs:
            if run.spec.output and run.spec.reuse is not Reuse.NEVER and run.stored is None:
                set_aside(run.spec.output)
        return self._results(runs)

    def _results(self, runs: Sequence[PendingRun]) -> Iterator[RunResult]:
        assignments = [run.assignment for run in runs if run.assignment]
        if any(assignment.policy.shared for assignment in assignments):
            self._builtin_pool.expect([assignment for assignment in assignments if not assignment.spec.over_ros])
        with closing(self._progress(assignments)) as progress:
            for number, run in enumerate(runs):
                if number:
                    self._stop.check()
                yield self._run(run, progress)

    def _run(self, pending: PendingRun, progress: Progress) -> RunResult:
        """Take a run through its whole life: start, play, record and finish."""
        spec = pending.spec
        run = OpenRun(spec, pending.stored)
        error = pending.rejection
        loaded = None  # What a hint may play more episodes with.
        if error and spec.over_ros:
            run.record.readiness = list(rejected_readiness(error).checks)
        if pending.assignment:
            try:
                self._play(run, pending.assignment, progress)
                loaded = pending.assignment.policy.checkpoint
            except EvalError as ending:
                error = ending
        if str(error) == ABORTED:  # Only the process that drove the robot has heard it, but it is meant for the job.
            self._stop.request(ABORTED)
        hints = partial(self._hints.find, spec.plan, run.record, run.folder, loaded)
        near_misses = partial(find_near_misses, pending.assignment, run.record, run.folder, self._stop)
        finish(run, error, hints, near_misses, self._stop)
        return RunResult(run.record, run.folder)

    def _play(self, run: OpenRun, assignment: Assignment, progress: Progress) -> None:
        """Fill the run with its episodes, or raise whatever ends it early."""
        spec = assignment.spec
        pool = self._live_pool if spec.over_ros else self._builtin_pool
        run.note_policy(assignment.policy)
        readiness = pool.prepare(assignment, self._stop)
        run.note_readiness(readiness)
        if readiness.error:
            raise readiness.error
        clock = self._stop.with_deadline(spec.deadline_wall_s)
        progress.start()
        with closing(pool.play(assignment, clock)) as chunks:
            for chunk in chunks:
                try:
                    run.append(chunk)
                except EvalError as error:
                    clock.request(str(error))
                    raise
                progress.add(chunk.episodes)

    def _admit(self, spec: RunSpec) -> AdmittedPolicy | EvalError:
        """Admit a run's policy, or return the error that its folder is to record. Bad input raises."""
        try:
            return admit_policy(spec.policy, spec.profile, self._stop.with_deadline(spec.deadline_wall_s))
        except InputError:
            raise
        except EvalError as error:
            return error

    def _may_keep(self, stored: Run, spec: RunSpec, policy: AdmittedPolicy) -> bool:
        """Say whether the stored episodes are this policy's. If not, and they may not be replaced, raise."""
        changes = changes_of_policy(stored.record, policy) + changes_of_noise(stored.record, spec)
        if spec.reuse is not Reuse.REPLAY_IF_CHANGED:
            refuse_changes(changes)
        if spec.reuse is not Reuse.NEVER and has_unknown_files(stored.record, policy):
            changes.append("it is too old to have the digests of the files that the policy imports")
        if changes:
            logging.getLogger(__name__).info(printable(f"{stored.folder} is played again: {'; '.join(changes)}."))
            return False
        if spec.model is not None:
            require_same_object(spec, policy, stored, self._stop.with_deadline(spec.deadline_wall_s))
        return True

    def _progress(self, assignments: Sequence[Assignment]) -> Progress:
        specs = [assignment.spec for assignment in assignments]
        return Progress(
            total=sum(spec.plan.episodes for spec in specs),
            done=sum(assignment.episodes.start for assignment in assignments),
            goals=sum(assignment.finished.get(Outcome.GOAL.value, 0) for assignment in assignments),
            hidden=self._quiet and not any(spec.over_ros for spec in specs),
            as_lines=any(spec.launched_from for spec in specs),
        )


def preflight(spec: RunSpec) -> Run | None:
    """Raise `InputError` for whatever refuses a run without a look at its policy. Return the run to go on with."""
    settings = spec.settings
    if not spec.over_ros:
        spec.plan.task.require_modelled(settings.accept_unmodelled)
    if spec.output and not settings.resume and spec.reuse is Reuse.NEVER:
        require_unused(spec.output)
    if settings.junit:
        claim_junit(Path(settings.junit), spec.output)
    if settings.baseline:
        check_baseline(spec, settings.baseline)
    require_device(settings.device)
    return find_stored_run(spec)


def _sharing_key(policy: PolicySpec, profile: Profile) -> tuple[PolicySpec, str]:
    return policy, profile.model_dump_json(include=_LOADER_KEYS)
