"""End a run: its status, its gates and its exit code. Every way of running ends here."""

from __future__ import annotations

import logging
import os
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator

from velodyne_eval.analysis.measures import summarise
from velodyne_eval.errors import EvalError, ExitCode, InputError
from velodyne_eval.recording.hints import constant_output, opposite_steering
from velodyne_eval.recording.opening import Recording
from velodyne_eval.recording.thresholds import judge_gates
from velodyne_eval.report.exports import export
from velodyne_eval.report.junit import write_junit, write_unfinished
from velodyne_eval.report.run_report import run_report
from velodyne_eval.store.reader import EPISODES, RECORD, REPORT, TRACES, WORLD, Run
from velodyne_eval.store.record import RunRecord, Status

_HURRIED_EPISODES = 50_000  # A stopped run has only seconds left, and reading back more than this would use them up.
_log = logging.getLogger(__name__)


def conclude(recording: Recording, error: EvalError | None) -> RunRecord:
    """Store the verdict and return the record. `error` is whatever ended the run early.

    JUnit and the page come after the verdict is stored. If either fails, the returned notices say so.
    """
    record, settings = recording.record, recording.plan.settings
    if error:
        _log.debug("The run ended early.", exc_info=error)
    record.timing = recording.timing()
    record.status, record.reason, record.exit_code = _ending(recording, error)
    if record.status not in (Status.BLOCKED, Status.REJECTED):
        record.summary = summarise(recording.tally)
    record.gates = judge_gates(recording)
    if record.status is Status.COMPLETE and not all(gate.passed for gate in record.gates):
        # A baseline that turns out to be unusable is the input's fault, not the policy's.
        record.exit_code = ExitCode.THRESHOLD_MISSED if all(g.judged for g in record.gates) else ExitCode.BAD_INPUT
    troubles: list[str] = []
    record.notices = [each for each in record.notices if each not in record.hints.values()]  # From the last sitting.
    record.hints = {}
    for find in (constant_output,) if error else (constant_output, opposite_steering):
        with _optional(f"The check for {find.__name__.replace('_', ' ')}", troubles):
            if hint := find(recording):
                record.hints[find.__name__] = hint
    record.notices += record.hints.values()
    recording.writer.finish()

    if settings.junit:
        with _optional("Writing the JUnit file", troubles):
            write_junit(Path(settings.junit), record, recording.folder)
    if not settings.no_report and error and recording.tally.finished > _HURRIED_EPISODES:
        troubles.append(f"To end promptly, no {REPORT} was written. `velodyne-eval report` makes it.")
    elif not settings.no_report:
        with _optional(f"Writing {REPORT}", troubles):
            _write_page(recording.folder, hurried=error is not None)
    record.notices += troubles
    return record


@contextmanager
def _optional(what: str, troubles: list[str]) -> Iterator[None]:
    """Whatever goes wrong with an extra, the verdict stands."""
    try:
        yield
    except Exception as error:
        _log.debug("%s failed.", what, exc_info=True)
        troubles.append(f"{what} failed, which does not change the verdict. {type(error).__name__}: {error}")


def _write_page(folder: Path, hurried: bool) -> None:
    export(run_report(Run(folder), hurried=hurried), folder, Path(REPORT).stem, ["html"])


def claim_junit(path: Path, output: Path | None) -> None:
    """Nothing new is made yet, because the file may be meant for the run folder, which must start empty."""
    own = output and path in (output, *output.parents, *(output / n for n in (RECORD, EPISODES, TRACES, WORLD, REPORT)))
    if own or path.is_dir():
        raise InputError(f"junit is {path}, a folder or a file of the run itself. Give the name of a new XML file.")
    nearest = next(each for each in (path, *path.parents) if os.path.exists(each))
    if not os.access(nearest, os.W_OK) or (nearest != path and not nearest.is_dir()):
        raise InputError(f"Cannot write the JUnit file {path}: {nearest} is not a writable place. Choose another.")
    if path.is_file():
        write_unfinished(path)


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
