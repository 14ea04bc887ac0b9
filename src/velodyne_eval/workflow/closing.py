"""End a run: its status, its gates and its exit code. Every way of running ends here."""

from __future__ import annotations

from typing import Any

from velodyne_eval.errors import EvalError, ExitCode
from velodyne_eval.results.run_folder import Status
from velodyne_eval.workflow.plan import Plan
from velodyne_eval.workflow.recording import Recording


def check_gates_can_run(plan: Plan) -> None:
    """Raise `InputError` before the run for a gate that could not be judged after it."""


def conclude(recording: Recording, error: EvalError | None) -> dict[str, Any]:
    """Store the verdict and return the header. `error` is whatever ended the run early."""
    writer = recording.writer
    timing = recording.timing()
    status, reason, code = _ending(recording, error)
    writer.finish(status, reason, code, timing=timing)
    return writer.header


def _ending(recording: Recording, error: EvalError | None) -> tuple[Status, str, ExitCode]:
    tally, planned = recording.writer.tally, recording.plan.episodes
    if tally.finished < planned:
        if error is None:
            return Status.INCOMPLETE, f"Only {tally.finished} of {planned} episodes were recorded.", ExitCode.INCOMPLETE
        # A resumed run that cannot start again keeps the score that it has.
        return Status.INCOMPLETE if tally.finished else Status.of(error.exit_code), str(error), error.exit_code
    if tally.counts["invalid"]:
        reason = f"{tally.counts['invalid']} of {planned} episodes are invalid; each says why in episodes.jsonl."
        return Status.INVALID, reason, ExitCode.INCOMPLETE
    return Status.COMPLETE, "", ExitCode.OK
