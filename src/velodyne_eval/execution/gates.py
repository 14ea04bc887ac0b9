"""The gates that a CI job sets: thresholds and a baseline. Only a complete run can meet one."""

from __future__ import annotations

from pathlib import Path

from velodyne_eval.analysis.comparability import Setup, require_comparable
from velodyne_eval.analysis.comparison import pair_up
from velodyne_eval.config.settings import Settings
from velodyne_eval.config.spec import RunSpec
from velodyne_eval.errors import InputError
from velodyne_eval.report.wording import SIMULATOR_LABELS, differences_text, pair_evidence
from velodyne_eval.store.reader import Run
from velodyne_eval.store.record import Gate, RunRecord, Simulator, Status

_CHECKED_BEFORE = 1000  # Scenarios that are held against the baseline's before the run. Afterwards all are.


def check_baseline(spec: RunSpec, baseline: str) -> None:
    """Raise `InputError` now for a baseline that the finished run could not be compared with."""
    settings = spec.settings
    simulator: Simulator | None = None
    if settings.scenario_launch:
        simulator = "gazebo"
    elif settings.simulator != "auto":
        simulator = settings.simulator
    _read_baseline(baseline, spec.plan.setup(settings.scenarios, _CHECKED_BEFORE), simulator)


def judge_gates(settings: Settings, record: RunRecord, folder: Path) -> list[Gate]:
    """Judge each gate that the settings ask for, on a run whose episodes are all in its folder."""
    asked = [name for name in ("min_success", "reward_threshold", "baseline") if getattr(settings, name) is not None]
    summary = record.summary
    if record.status is not Status.COMPLETE or summary is None:
        detail = f"the run is {record.status.value}, and only a complete run can pass."
        return [Gate(name=name, passed=False, judged=False, detail=detail) for name in asked]
    gates = []
    if settings.min_success is not None:
        what = f"success, {summary.goal:,} of {summary.scored:,},"
        gates.append(_threshold("min_success", what, summary.goal / summary.scored, settings.min_success))
    if settings.reward_threshold is not None:
        mean_return = summary.mean_return or 0.0
        gates.append(_threshold("reward_threshold", "the mean return", mean_return, settings.reward_threshold))
    if settings.baseline is not None:
        gates.append(_no_regression(Run(folder), settings.baseline))
    return gates


def _threshold(name: str, what: str, value: float, least: float) -> Gate:
    passed = value >= least
    # The value is shown with as many figures as it takes for the text to agree with the decision.
    texts = (f"{value:.{figures}g}" for figures in range(4, 18))
    shown = next(text for text in texts if (float(text) >= least) == passed)
    return Gate(name=name, passed=passed, judged=True, detail=f"{what} is {shown}; at least {least:.15g} is required.")


def _no_regression(run: Run, folder: str) -> Gate:
    try:
        baseline = _read_baseline(folder, Setup.of(run), run.record.simulator)
        pair = pair_up("this run", "the baseline", run, baseline)
    except InputError as error:
        return Gate(name="baseline", passed=False, judged=False, detail=str(error))
    regressed = bool(pair.better) and pair.difference < 0
    detail = f"{'a' if regressed else 'no'} regression is shown against {folder}: {pair_evidence(pair)}."
    differences = differences_text(run.record, baseline.record)
    if differences:
        detail += f" The two differ in {differences}."
    return Gate(name="baseline", passed=not regressed, judged=True, detail=detail)


def _read_baseline(folder: str, ours: Setup, our_simulator: Simulator | None) -> Run:
    """Read a baseline, or raise `InputError` if it cannot serve. Our simulator is None while it is not known."""
    baseline = Run(Path(folder))
    record = baseline.record
    if record.status is not Status.COMPLETE:
        raise InputError(
            f"The baseline {folder} is {record.status.value}, expected a complete run. Finish it, or choose another."
        )
    require_comparable("this run", f"the baseline {folder}", ours, Setup.of(baseline))
    if our_simulator not in (None, record.simulator):
        raise InputError(
            f"The simulator of the baseline {folder} is {SIMULATOR_LABELS[record.simulator]}, but this run's is "
            f"{SIMULATOR_LABELS[our_simulator]}. Make the baseline on the same simulator."
        )
    return baseline
