"""Finish a run: its status, its gates and its exit code, and then its hints, its near misses and its page."""

from __future__ import annotations

import logging
from contextlib import contextmanager
from pathlib import Path
from typing import Callable, Iterator, NamedTuple

from velodyne_eval.analysis.measures import summarise
from velodyne_eval.errors import EvalError, ExitCode
from velodyne_eval.execution import notices
from velodyne_eval.execution.gates import judge_gates
from velodyne_eval.execution.start import OpenRun
from velodyne_eval.report.junit import write_junit
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.store.files import REPORT
from velodyne_eval.store.reader import Run
from velodyne_eval.store.record import NearMisses, Status
from velodyne_eval.store.tally import Tally

_HURRIED_EPISODES = 50_000  # A stopped run has only seconds left, and reading back more than this would use them up.
_log = logging.getLogger(__name__)


class _Ending(NamedTuple):
    status: Status
    reason: str
    exit_code: ExitCode


def finish(
    run: OpenRun,
    error: EvalError | None,
    find_hints: Callable[[], dict[str, str]],
    find_near_misses: Callable[[], NearMisses | None],
    stop: Stop,
) -> None:
    """Store how the run ended. `error` is whatever ended it early.

    The hints, the near misses and the page come after the status and the score are on disk, so that nothing can cost
    the run those. If one of them fails, the notices of `run.record` say so.
    """
    if error:
        _log.debug("The run ended early.", exc_info=error)
    troubles: list[str] = []
    _judge(run, error)
    with _optional("Looking for misleading results", troubles):
        run.add_notices(notices.about_episodes(run.spec.plan.task, Run(run.folder, notices.SAMPLE)))
    run.writer.finish()
    _write_junit(run, troubles)
    with _optional("Looking for a hint", troubles):
        run.record.hints.update(find_hints())
    if run.record.hints:
        run.add_notices(run.record.hints.values())
        with _optional("Storing the hints", troubles):
            run.writer.save()
        _write_junit(run, troubles)
    if run.spec.replays_collisions and not run.spec.settings.no_report:
        with _optional("Replaying the collisions", troubles):
            run.record.near_misses = find_near_misses()
            if run.record.near_misses:
                run.writer.save()
    run.writer.close()
    if not run.spec.settings.no_report:
        _write_page(run, troubles, hurried=bool(error or stop.reason))
    run.add_notices(troubles)


def _judge(run: OpenRun, error: EvalError | None) -> None:
    """Fill in the timing, the status, the summary, the gates and the exit code."""
    record = run.record
    record.timing = run.timing()
    record.status, record.reason, record.exit_code = _ending(run.tally, run.spec.plan.episodes, error)
    if record.status not in (Status.BLOCKED, Status.REJECTED):
        record.summary = summarise(run.tally, run.spec.plan.scenarios.units)
    record.gates = judge_gates(run.spec.settings, record, run.folder)
    if record.status is Status.COMPLETE and not all(gate.passed for gate in record.gates):
        # A baseline that turns out to be unusable is the input's fault, not the policy's.
        all_judged = all(gate.judged for gate in record.gates)
        record.exit_code = ExitCode.THRESHOLD_MISSED if all_judged else ExitCode.BAD_INPUT


def _ending(tally: Tally, planned: int, error: EvalError | None) -> _Ending:
    if tally.finished < planned and error:
        # A resumed run that cannot start again keeps the score that it has.
        status = Status.INCOMPLETE if tally.finished else Status.of(error.exit_code)
        return _Ending(status, str(error), error.exit_code)
    if tally.finished < planned:
        reason = f"Only {tally.finished} of {planned} episodes were recorded."
        return _Ending(Status.INCOMPLETE, reason, ExitCode.INCOMPLETE)
    if tally.counts["invalid"]:
        reason = f"{tally.counts['invalid']} of {planned} episodes are invalid; each says why in episodes.jsonl."
        return _Ending(Status.INVALID, reason, ExitCode.INCOMPLETE)
    return _Ending(Status.COMPLETE, "", ExitCode.OK)


def _write_junit(run: OpenRun, troubles: list[str]) -> None:
    if run.spec.settings.junit:
        with _optional("Writing the JUnit file", troubles):
            write_junit(Path(run.spec.settings.junit), run.record, run.folder)


def _write_page(run: OpenRun, troubles: list[str], hurried: bool) -> None:
    if hurried and run.tally.finished > _HURRIED_EPISODES:
        troubles.append(f"To end promptly, no {REPORT} was written. `velodyne-eval report` makes it.")
        return
    with _optional(f"Writing {REPORT}", troubles):
        from velodyne_eval.report.exports import export
        from velodyne_eval.report.run_report import run_report

        stored = Run(run.folder)
        if stored.record.profile == run.spec.profile:  # A resumed run keeps its own.
            stored.task = run.spec.plan.task  # This spares working the world out again from the folder's copy.
        export(run_report(stored, hurried=hurried), run.folder, Path(REPORT).stem, ["html"])


@contextmanager
def _optional(what: str, troubles: list[str]) -> Iterator[None]:
    """Catch a failure to write an optional output, so that it cannot change the exit code."""
    try:
        yield
    except Exception as error:
        _log.debug("%s failed.", what, exc_info=True)
        troubles.append(f"{what} failed, which does not change the result. {type(error).__name__}: {error}")
