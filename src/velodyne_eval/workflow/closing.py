"""End a run: its status, its gates and its exit code. Every way of running ends here."""

from __future__ import annotations

import os
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Iterator

from velodyne_eval.errors import EvalError, ExitCode, InputError
from velodyne_eval.results.episodes import Episodes
from velodyne_eval.results.junit import write_junit, write_unfinished
from velodyne_eval.results.run_folder import EPISODES, HEADER, REPORT, TRACES, WORLD, Status
from velodyne_eval.workflow import diagnosis, gates
from velodyne_eval.workflow.plan import Plan
from velodyne_eval.workflow.recording import Recording

_HURRIED_EPISODES = 50_000  # A stopped run has only seconds left, and reading back more than this would use them up.


def check_gates_can_run(plan: Plan) -> None:
    """Raise `InputError` before the run for a gate that could not be judged after it."""
    if plan.settings.junit:
        _claim_junit(Path(plan.settings.junit), Path(plan.settings.output) if plan.settings.output else None)
    if plan.settings.baseline:
        gates.check_baseline(plan)


def conclude(recording: Recording, error: EvalError | None) -> dict[str, Any]:
    """Store the verdict and return the header. `error` is whatever ended the run early.

    JUnit and the page come after the verdict is stored. If either fails, the returned notices say so.
    """
    writer, settings = recording.writer, recording.plan.settings
    timing = recording.timing()
    status, reason, code = _ending(recording, error)
    judged = gates.judge(recording, status)
    if status is Status.COMPLETE and not all(gate["passed"] for gate in judged):
        # A baseline that turns out to be unusable is the input's fault, not the policy's.
        code = ExitCode.THRESHOLD_MISSED if all(gate["judged"] for gate in judged) else ExitCode.BAD_INPUT
    troubles: list[str] = []
    hints: dict[str, str | None] = {}
    for hint in (diagnosis.constant_output, *[diagnosis.opposite_steering] * (error is None)):
        with _optional(f"The check for {hint.__name__.replace('_', ' ')}", troubles):
            hints[hint.__name__] = hint(recording)
    found = {name: text for name, text in hints.items() if text}
    stale = writer.header.get("hints", {}).values()  # A resumed run brings those of its last sitting.
    notices = [notice for notice in writer.header["notices"] if notice not in stale] + list(found.values())
    writer.finish(status, reason, code, timing=timing, gates=judged, hints=found, notices=notices)

    if settings.junit:
        with _optional("Writing the JUnit file", troubles):
            write_junit(Path(settings.junit), writer.header, writer.folder)
    if not settings.no_report and error and writer.tally.finished > _HURRIED_EPISODES:
        troubles.append(f"To end promptly, no {REPORT} was written. `velodyne-eval report` makes it.")
    elif not settings.no_report:
        with _optional(f"Writing {REPORT}", troubles):
            _write_page(writer.folder, hurried=error is not None)
    return {**writer.header, "notices": notices + troubles}


@contextmanager
def _optional(what: str, troubles: list[str]) -> Iterator[None]:
    """Whatever goes wrong with an extra, the verdict stands."""
    try:
        yield
    except Exception as error:
        troubles.append(f"{what} failed, which does not change the verdict. {type(error).__name__}: {error}")


def _write_page(folder: Path, hurried: bool) -> None:
    from velodyne_eval.results.exports import export
    from velodyne_eval.results.report import run_report

    export(run_report(Episodes(folder), hurried=hurried), folder, Path(REPORT).stem, ["html"])


def _claim_junit(path: Path, output: Path | None) -> None:
    """Nothing new is made yet, because the file may be meant for the run folder, which must start empty."""
    own = output and path in (output, *output.parents, *(output / n for n in (HEADER, EPISODES, TRACES, WORLD, REPORT)))
    if own or path.is_dir():
        raise InputError(f"junit is {path}, a folder or a file of the run itself. Give the name of a new XML file.")
    nearest = next(each for each in (path, *path.parents) if os.path.exists(each))
    if not os.access(nearest, os.W_OK) or (nearest != path and not nearest.is_dir()):
        raise InputError(f"Cannot write the JUnit file {path}: {nearest} is not a writable place. Choose another.")
    if path.is_file():
        write_unfinished(path)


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
