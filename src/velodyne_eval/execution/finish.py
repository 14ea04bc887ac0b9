"""End a run: its status, its gates and its exit code. Every way of running ends here."""

from __future__ import annotations

import logging
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator

from velodyne_eval.analysis.measures import summarise
from velodyne_eval.errors import EvalError, ExitCode
from velodyne_eval.execution import notices
from velodyne_eval.execution.hints import constant_output, other_conventions
from velodyne_eval.execution.start import Recording
from velodyne_eval.execution.thresholds import judge_gates
from velodyne_eval.report.junit import write_junit
from velodyne_eval.store.files import REPORT
from velodyne_eval.store.reader import Run
from velodyne_eval.store.record import RunRecord, Status

_HURRIED_EPISODES = 50_000  # A stopped run has only seconds left, and reading back more than this would use them up.
_log = logging.getLogger(__name__)


def conclude(recording: Recording, error: EvalError | None, probe: bool = True) -> RunRecord:
    """Store the verdict and return the record. `error` is whatever ended the run early.

    Hints and the page come after the verdict is stored. If one of them fails, the returned notices say so.
    Without `probe`, no hint is sought that takes more episodes.
    """
    record, settings = recording.record, recording.plan.settings
    if error:
        _log.debug("The run ended early.", exc_info=error)
    record.timing = recording.timing()
    record.status, record.reason, record.exit_code = _ending(recording, error)
    if record.status not in (Status.BLOCKED, Status.REJECTED):
        record.summary = summarise(recording.tally, recording.plan.scenarios.units)
    record.gates = judge_gates(recording)
    if record.status is Status.COMPLETE and not all(gate.passed for gate in record.gates):
        # A baseline that turns out to be unusable is the input's fault, not the policy's.
        record.exit_code = ExitCode.THRESHOLD_MISSED if all(g.judged for g in record.gates) else ExitCode.BAD_INPUT
    troubles: list[str] = []
    with _optional("Looking for misleading results", troubles):
        recording.add_notices(notices.about_episodes(recording.plan.task, Run(recording.folder, notices.SAMPLE)))
    recording.writer.finish()
    _write_junit(recording, troubles)

    with _optional("Looking for a hint", troubles):
        if hint := constant_output(recording):
            record.hints["constant_output"] = hint
        elif probe and not error:
            record.hints.update(other_conventions(recording))
    if record.hints:
        recording.add_notices(record.hints.values())
        with _optional("Storing the hints", troubles):
            recording.writer.save()
        _write_junit(recording, troubles)
    recording.writer.close()
    if not settings.no_report and error and recording.tally.finished > _HURRIED_EPISODES:
        troubles.append(f"To end promptly, no {REPORT} was written. `velodyne-eval report` makes it.")
    elif not settings.no_report:
        with _optional(f"Writing {REPORT}", troubles):
            _write_page(recording.folder, hurried=error is not None)
    recording.add_notices(troubles)
    return record


def _write_junit(recording: Recording, troubles: list[str]) -> None:
    if recording.plan.settings.junit:
        with _optional("Writing the JUnit file", troubles):
            write_junit(Path(recording.plan.settings.junit), recording.record, recording.folder)


@contextmanager
def _optional(what: str, troubles: list[str]) -> Iterator[None]:
    """Whatever goes wrong with an extra, the verdict stands."""
    try:
        yield
    except Exception as error:
        _log.debug("%s failed.", what, exc_info=True)
        troubles.append(f"{what} failed, which does not change the verdict. {type(error).__name__}: {error}")


def _write_page(folder: Path, hurried: bool) -> None:
    from velodyne_eval.report.exports import export
    from velodyne_eval.report.run_report import run_report

    export(run_report(Run(folder), hurried=hurried), folder, Path(REPORT).stem, ["html"])


def _ending(recording: Recording, error: EvalError | None) -> tuple[Status, str, ExitCode]:
    tally, planned = recording.tally, recording.plan.episodes
    if tally.finished < planned:
        if error is None:
            return Status.INCOMPLETE, f"Only {tally.finished} of {planned} episodes were recorded.", ExitCode.INCOMPLETE
        # A resumed run that cannot start again keeps the score that it has.
        return Status.INCOMPLETE if tally.finished else Status.of(error.exit_code), str(error), error.exit_code
    if tally.counts["invalid"]:
        reason = f"{tally.counts['invalid']} of {planned} episodes are invalid; each says why in episodes.jsonl."
        return Status.INVALID, reason, ExitCode.INCOMPLETE
    return Status.COMPLETE, "", ExitCode.OK
