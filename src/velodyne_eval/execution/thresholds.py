"""The thresholds that a CI job sets. Only a complete run can meet one."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from velodyne_eval.analysis.comparison import pair_up
from velodyne_eval.analysis.conditions import require_comparable
from velodyne_eval.config.plan import Plan
from velodyne_eval.errors import InputError
from velodyne_eval.execution.start import Recording, planned_record
from velodyne_eval.report.wording import SIMULATOR_LABELS, differences_text, pair_evidence
from velodyne_eval.store.reader import Run, places_of
from velodyne_eval.store.record import Gate, RunRecord, Status, Summary

_GATES = ("min_success", "reward_threshold", "baseline")
_CHECKED_BEFORE = 1000  # Scenarios that are held against the baseline's before the run. Afterwards all are.


def check_baseline(plan: Plan) -> None:
    """Raise `InputError` now for a baseline that the finished run could not be compared with."""
    scenarios = plan.scenarios.take(plan.task, range(min(plan.episodes, _CHECKED_BEFORE)))
    places = places_of([each.entry() for each in scenarios], len(plan.task.profile.box_models))
    simulator = "gazebo" if plan.settings.scenario_launch else plan.settings.simulator
    _baseline(str(plan.settings.baseline), planned_record(plan), places, simulator)


def judge_gates(recording: Recording) -> list[Gate]:
    """One for each gate that was asked for."""
    gates, record = [], recording.record
    for name in _GATES:
        wanted = getattr(recording.plan.settings, name)
        if wanted is None:
            continue
        passed, detail = None, f"the run is {record.status.value}, and only a complete run can pass."
        if record.status is Status.COMPLETE and record.summary:
            try:
                if name == "baseline":
                    passed, detail = _no_regression(recording, wanted)
                else:
                    passed, detail = _enough(record.summary, name, wanted)
            except InputError as error:
                detail = str(error)
        gates.append(Gate(name=name, passed=bool(passed), judged=passed is not None, detail=detail))
    return gates


def _no_regression(recording: Recording, folder: str) -> tuple[bool, str]:
    run = Run(recording.folder)
    baseline = _baseline(folder, run.record, run.places, str(run.record.simulator))
    pair = pair_up("this run", "the baseline", run, baseline)
    regressed = bool(pair.better) and pair.difference < 0
    detail = f"{'a' if regressed else 'no'} regression is shown against {folder}: {pair_evidence(pair)}."
    if differences := differences_text(run.record, baseline.record):
        detail += f" The two differ in {differences}."
    return not regressed, detail


def _enough(summary: Summary, name: str, wanted: float) -> tuple[bool, str]:
    found, what = summary.mean_return or 0.0, "the mean return"
    if name == "min_success":
        found, what = summary.goal / summary.scored, f"success, {summary.goal:,} of {summary.scored:,},"
    # As many figures as it takes for the text to agree with the verdict.
    texts = (f"{found:.{figures}g}" for figures in range(4, 18))
    shown = next(text for text in texts if (float(text) >= wanted) == (found >= wanted))
    return found >= wanted, f"{what} is {shown}; at least {wanted:.15g} is required."


def _baseline(folder: str, ours: RunRecord, places: np.ndarray, simulator: str) -> Run:
    baseline = Run(Path(folder))
    status, theirs = baseline.record.status.value, baseline.record.simulator
    if status != Status.COMPLETE:
        raise InputError(f"The baseline {folder} is {status}, expected a complete run. Finish it, or choose another.")
    require_comparable("this run", f"the baseline {folder}", ours, places, baseline)
    if simulator not in ("auto", theirs):
        raise InputError(
            f"The simulator of the baseline {folder} is {SIMULATOR_LABELS[theirs]}, but this run's is "
            f"{SIMULATOR_LABELS[simulator]}. Make the baseline on the same simulator."
        )
    return baseline
