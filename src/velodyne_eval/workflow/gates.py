"""The thresholds that a CI job sets. Only a complete run can meet one."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Mapping

from velodyne_eval.errors import InputError
from velodyne_eval.results.comparison import Conditions, pair_up, require_same_conditions
from velodyne_eval.results.episodes import Episodes, places_of
from velodyne_eval.results.run_folder import Status
from velodyne_eval.results.table import SIMULATOR_LABELS
from velodyne_eval.workflow.plan import Plan
from velodyne_eval.workflow.recording import Recording

_GATES = ("min_success", "reward_threshold", "baseline")
_CHECKED_BEFORE = 1000  # Scenarios that are held against the baseline's before the run. Afterwards all are.


def check_baseline(plan: Plan) -> None:
    """Raise `InputError` now for a baseline that the finished run could not be compared with."""
    settings, task = plan.settings, plan.task
    scenarios = plan.scenarios.take(task, range(min(plan.episodes, _CHECKED_BEFORE)))
    places = places_of([vars(each) for each in scenarios], len(task.profile.box_models))
    setting = task.profile.model_dump(mode="json"), task.world.name, task.world.digest(), plan.episodes, plan.max_steps
    planned = Conditions(*setting, settings.seed, settings.scenarios, places)
    simulator = "gazebo" if settings.scenario_launch else settings.simulator
    _baseline(str(settings.baseline), planned, simulator)


def judge(recording: Recording, status: Status) -> list[dict[str, Any]]:
    """One entry for each gate that was asked for: `name`, `passed`, `judged` and `detail`."""
    gates = []
    for name in _GATES:
        if getattr(recording.plan.settings, name) is None:
            continue
        passed, detail = None, f"the run is {status.value}, and only a complete run can pass."
        if status is Status.COMPLETE:
            try:
                passed, detail = _judge(name, recording, recording.writer.tally.summary())
            except InputError as error:
                detail = str(error)
        gates.append({"name": name, "passed": bool(passed), "judged": passed is not None, "detail": detail})
    return gates


def _judge(name: str, recording: Recording, summary: Mapping[str, Any]) -> tuple[bool, str]:
    wanted = getattr(recording.plan.settings, name)
    if name == "baseline":
        run = Episodes(recording.writer.folder)
        baseline = _baseline(wanted, Conditions.of(run), run.header["simulator"])
        pair = pair_up("this run", "the baseline", run.reached, baseline.reached)
        regressed = bool(pair.better) and pair.difference < 0
        return not regressed, f"{'a' if regressed else 'no'} regression is shown against {wanted}: {pair.evidence}."
    found, what = summary["mean_return"], "the mean return"
    if name == "min_success":
        found, what = summary["success_rate"], f"success, {summary['goal']:,} of {summary['scored']:,},"
    # As many figures as it takes for the text to agree with the verdict.
    texts = (f"{found:.{figures}g}" for figures in range(4, 18))
    shown = next(text for text in texts if (float(text) >= wanted) == (found >= wanted))
    return found >= wanted, f"{what} is {shown}; at least {wanted:.15g} is required."


def _baseline(folder: str, ours: Conditions, simulator: str) -> Episodes:
    baseline = Episodes(Path(folder))
    status, theirs = baseline.header["status"], baseline.header["simulator"]
    if status != Status.COMPLETE:
        raise InputError(f"The baseline {folder} is {status}, expected a complete run. Finish it, or choose another.")
    require_same_conditions("this run", f"the baseline {folder}", ours, Conditions.of(baseline))
    if simulator not in ("auto", theirs):
        raise InputError(
            f"The simulator of the baseline {folder} is {SIMULATOR_LABELS[theirs]}, but this run's is "
            f"{SIMULATOR_LABELS[simulator]}. Make the baseline on the same simulator."
        )
    return baseline
