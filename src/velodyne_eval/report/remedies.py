"""What a page says of a run that did not complete: the cause, and what would help."""

from __future__ import annotations

from velodyne_eval.analysis.unfinished import Cause, UnfinishedRun

RESUMES = "The same command resumes."


def cause_text(run: UnfinishedRun) -> str:
    """Say what became of a run, and why."""
    if run.record is None:
        return f"{run.folder.name} was not played."
    return f"{run.folder.name} is {run.record.status.value}. {run.record.reason} {invalid_text(run)}".strip()


def invalid_text(run: UnfinishedRun) -> str:
    """Quote the note of the run's first invalid episode. Empty if it has none."""
    if run.first_invalid is None:
        return ""
    return f"Episode {run.first_invalid.episode} is the first invalid one: {run.first_invalid.note.rstrip('.')}."


def remedy_text(run: UnfinishedRun, again: str, after_mending: str) -> str:
    """Say what would complete a run.

    `again` names the command that goes on with the job, such as "the same command". `after_mending` says what to
    do with a mended policy, which not every job can take in the old one's place.
    """
    if run.was_only_stopped:
        return f"{again.capitalize()} resumes."
    if run.cause is Cause.DEADLINE:
        return (
            f"If the policy hangs, mend it and {after_mending}. If it is only slow, give {again} a longer --deadline."
        )
    if run.cause is Cause.POLICY_FAILED:
        return f"Mend the policy and {after_mending}."
    if run.cause is Cause.REJECTED:
        return f"Mend the checkpoint or the profile that describes it, and {after_mending}."
    if run.cause is Cause.INVALID_EPISODES:
        remedy = f"Resuming cannot help, because it keeps invalid episodes. Mend their cause and {after_mending}."
        if run.record and run.record.through == "ros":
            remedy += f" If the simulator spoiled them, delete {run.folder}, and {again} plays it afresh."
        return remedy
    return f"Once that is mended, {again} can finish."
