"""Find the run that a folder already holds, and make sure that it is the one which is asked for."""

from __future__ import annotations

import os
import shutil
from contextlib import closing
from pathlib import Path
from typing import Iterable

from velodyne_eval.analysis.comparability import Difference, Setup, profile_differences, task_differences, value_text
from velodyne_eval.config.spec import KINDS_WITH_A_FILE, Reuse, RunSpec
from velodyne_eval.errors import InputError
from velodyne_eval.execution.admission import AdmittedPolicy
from velodyne_eval.policy.builtin import PLANNER_REVISION, PLANNERS
from velodyne_eval.policy.checkpoint import policy_changes
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.rollout.workers import play_all
from velodyne_eval.store.digests import damaged
from velodyne_eval.store.files import EPISODES, RECORD
from velodyne_eval.store.reader import Run
from velodyne_eval.store.record import RunRecord, Status
from velodyne_eval.task.profile import REFERENCE, Body

_REPLACED = ".replaced"
_PLANNED_FOR = {*Body.model_fields, "collision_distance_m", "lidar_forward_m", "lidar_blind_m", "min_height_m"}


def find_stored_run(spec: RunSpec) -> Run | None:
    """Return the run to go on with or to keep, if there is one. Raises `InputError` if its task is another."""
    folder = spec.output
    if folder is None or (spec.reuse is Reuse.NEVER and not spec.settings.resume):
        return None
    if spec.reuse is not Reuse.NEVER and not (folder / RECORD).exists():
        if (folder / EPISODES).exists() and (folder / EPISODES).stat().st_size:
            raise damaged(folder / RECORD, "it is missing")
        return None
    stored = Run(folder)
    if spec.reuse is not Reuse.NEVER and not len(stored):
        return None
    refuse_changes(map(change_text, _task_changes(spec, stored)))
    return stored


def set_aside(folder: Path) -> None:
    """Move a run that a job cannot keep to `.replaced` beside it, or raise `InputError`."""
    if not os.path.lexists(folder):
        return
    target = folder.parent / _REPLACED / folder.name
    try:
        target.parent.mkdir(exist_ok=True)
        shutil.rmtree(target, ignore_errors=True)  # Only the latest is kept.
        folder.rename(target)
    except OSError as error:
        raise InputError(
            f"The run in {folder} must be played again, but cannot be moved away: {error.strerror}. Remove it."
        ) from error


def changes_of_policy(stored: RunRecord, policy: AdmittedPolicy) -> list[str]:
    """List the ways in which a stored run's policy is not this one."""
    if stored.checkpoint and policy.checkpoint:
        return policy_changes(stored.checkpoint, policy.checkpoint)
    if stored.policy == policy.kind and _has_older_planner(stored):
        return [f"{stored.policy} now drives this robot otherwise than in the release that made the run"]
    never_admitted = stored.checkpoint is None and stored.policy in KINDS_WITH_A_FILE
    if never_admitted or stored.policy == policy.kind:
        return []
    return [change_text(Difference("policy", stored.policy, policy.kind))]


def _has_older_planner(stored: RunRecord) -> bool:
    """Say whether a planner drove the run, in a revision that took its robot or its rule for the reference's."""
    if stored.policy not in PLANNERS or stored.planner_revision >= PLANNER_REVISION:
        return False
    if stored.profile.rule_in_force == "contact":
        return True
    return stored.policy == "dwa" and not _PLANNED_FOR.isdisjoint(stored.profile.differences(REFERENCE))


def changes_of_noise(stored: RunRecord, spec: RunSpec) -> list[str]:
    """List the lidar's noise as a change if it is now drawn otherwise, and the run would have to be played on.

    A finished run that a job only reads is still a fair sample. A policy object is known only by driving again.
    """
    is_finished = stored.status in (Status.COMPLETE, Status.INVALID)
    is_only_read = is_finished and spec.reuse is not Reuse.NEVER and spec.model is None
    if stored.has_older_noise and not is_only_read:
        return ["with min_height_m above 0, the lidar's noise is now drawn otherwise than in the release that made it"]
    return []


def has_unknown_files(stored: RunRecord, policy: AdmittedPolicy) -> bool:
    """Say whether the user's code has files of its own, of which the stored run is too old to have the digests."""
    if not (stored.checkpoint and policy.checkpoint):
        return False
    return stored.checkpoint.own_files is None and bool(policy.checkpoint.own_files)


def require_same_object(spec: RunSpec, policy: AdmittedPolicy, stored: Run, stop: Stop) -> None:
    """Raise `InputError` unless a policy object drives every stored episode again, byte for byte.

    An object has no file whose digest could be compared, so only this can show that the episodes are its own.
    """
    job = policy.builtin_job(spec.plan)
    with closing(play_all(job, range(stored.finished), stop, spec.settings.workers, spec.settings.scheduler)) as chunks:
        for episode in (episode for chunk in chunks for episode in chunk.episodes):
            stop.check()
            if episode.trace != stored.trace(episode.episode).tobytes():
                refuse_changes([f"the policy object drives episode {episode.episode} otherwise than the run's did"])


def change_text(difference: Difference) -> str:
    """Word a difference between a stored run, which is ours, and what is asked for now."""
    return f"{difference.name} was {value_text(difference.ours)}, now {value_text(difference.theirs)}"


def refuse_changes(changes: Iterable[str], verb: str = "resume") -> None:
    """Raise `InputError` if there is any change."""
    listed = "; ".join(changes)
    if listed:
        raise InputError(f"Cannot {verb}, because the run has changed: {listed}. Start a new run.")


def _task_changes(spec: RunSpec, stored: Run) -> list[Difference]:
    """List all but the policy in which a stored run is not the specified one, so that its episodes would differ."""
    record = stored.record
    changes = task_differences(Setup.of(stored), spec.plan.setup(spec.settings.scenarios, most_scenarios=0))
    if record.through == "ros" and record.format > 1:  # The simulator has a say in the rule, and is asked later.
        changes = [change for change in changes if change.name != "the collision rule"]
    changed_keys = record.profile.differences(spec.profile)
    changes += [each for each in profile_differences(record.profile, spec.profile, changed_keys) if each not in changes]
    others = [
        Difference("scenarios (SHA-256)", record.scenarios.sha256, spec.plan.scenarios.digest()),
        Difference("seed", record.seed, spec.settings.seed),
        Difference("device", record.device, spec.settings.device),
        Difference("the path", record.through, "ros" if spec.over_ros else "in_process"),
    ]
    if stored.finished and spec.settings.simulator != "auto":  # Which one `auto` finds is looked at later.
        others.append(Difference("simulator", record.simulator, spec.settings.simulator))
    return changes + [other for other in others if other.ours != other.theirs]
