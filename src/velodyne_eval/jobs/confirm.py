"""Estimate a built-in run's success on Gazebo, or the difference between two runs there, from a few real episodes."""

from __future__ import annotations

import logging
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Sequence

import numpy as np

from velodyne_eval.analysis.comparability import Setup, require_comparable
from velodyne_eval.analysis.confirmation import (
    ConfirmationDesign,
    design_confirmation,
    pending_confirmation,
    summarise_confirmation,
)
from velodyne_eval.config.merge import Layer, merge_settings, stored_layer
from velodyne_eval.config.plan import Plan
from velodyne_eval.config.settings import EXTERNAL, POLICY_SETTINGS, Settings, names_code
from velodyne_eval.config.spec import Reuse, RunSpec
from velodyne_eval.errors import EvalError, ExitCode, InputError
from velodyne_eval.execution.admission import AdmittedPolicy
from velodyne_eval.execution.executor import Executor, PendingRun
from velodyne_eval.execution.notices import UNKNOWN_FILES
from velodyne_eval.execution.resuming import changes_of_policy, has_unknown_files, refuse_changes
from velodyne_eval.jobs.folder import JobResult, claim_folder, play_until_one_fails
from velodyne_eval.report.confirmation_report import confirmation_report, cost_text, forecast_report
from velodyne_eval.report.exports import TEXT_FORMATS, export, replacing
from velodyne_eval.rollout.job import Job
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.rollout.workers import play_all
from velodyne_eval.store.reader import Run
from velodyne_eval.store.record import Status
from velodyne_eval.task.contract import Outcome, Scenario
from velodyne_eval.task.randomness import uniform
from velodyne_eval.task.scenario_file import MAX_SCENARIOS, ScenarioSource, scenario_text

STEM = "confirmation"
_SCENARIO_FILE = "scenarios.json"
_REPLAYS = 24
_LEAST_REPLAYS = 3
_MOST_REPLAYS_IN_ALL = 120_000  # A long run gets fewer of each scenario, to stay within minutes.
_JITTER = np.array([0.005, 0.005, 0.02])  # Of a start, in m and rad: about what two resets of Gazebo differ by.
_KEPT_SETTINGS = *POLICY_SETTINGS, "label", "world", "profile", "accept_unmodelled", "max_steps", "seed"
_NOT_A_RATE = (
    "`confirm` chose these scenarios, with more of the hard ones. So the rate here is NOT the policy's success: "
    f"quote the estimate in {STEM}.html, one folder up."
)
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ConfirmationRequest:
    """What `confirm` is asked for. The same request draws the same scenarios, and so resumes."""

    folders: Sequence[Path]  # One built-in run, or two whose difference is wanted.
    sample: Settings  # Of these, `episodes`, `seed` and `output` count.
    precision: float | None  # In place of `episodes`.
    code: Sequence[str]  # The user's own policies, each as FILE.py:NAME.
    flags: Layer  # The settings of the live runs.
    dry_run: bool


class _Subject(NamedTuple):
    """A built-in run that is to be confirmed."""

    run: Run
    spec: RunSpec  # Of a live run of all its scenarios.
    policy: AdmittedPolicy


def confirm(request: ConfirmationRequest, stop: Stop) -> JobResult:
    """Choose scenarios, play them on the live simulator, and estimate what all of them would give there."""
    runs = [Run(folder) for folder in request.folders]
    with closing(Executor(stop)) as executor:
        subjects = [_subject(run, request, executor) for run in runs]
        if len(runs) > 1:
            require_comparable(str(runs[0].folder), str(runs[1].folder), Setup.of(runs[0]), Setup.of(runs[1]))
        chances = np.array([_replay(subject, stop) for subject in subjects])
        design = design_confirmation(runs, chances, request.sample.episodes, request.precision, request.sample.seed)
        if request.dry_run:
            return JobResult(ExitCode.OK, forecast_report(design), None)
        folder = _output_folder(request, design)
        with claim_folder(folder, f"{STEM}.json"):
            return _play_design(design, subjects, folder, executor)


def replay_chances(job: Job, stop: Stop) -> np.ndarray:
    """Return, for each listed scenario, the share of its replays from slightly other starts that reach the goal."""
    listed = job.scenarios.listed
    replays = int(np.clip(_MOST_REPLAYS_IN_ALL // len(listed), _LEAST_REPLAYS, _REPLAYS))
    _log.info("Replaying each of %s scenarios %d times on the built-in simulator.", f"{len(listed):,}", replays)
    offsets = _JITTER * (2 * uniform(*np.ogrid[: len(listed), :replays, :3]) - 1)
    jittered = []
    for scenario, its_offsets in zip(listed, offsets):
        jittered += [replace(scenario, start=(x, y, yaw)) for x, y, yaw in (scenario.start + its_offsets).tolist()]
    job = replace(job, scenarios=ScenarioSource(job.scenarios.seed, tuple(jittered)))
    chunks = play_all(job, range(len(jittered)), stop, workers=0)
    reached = [episode.outcome is Outcome.GOAL for chunk in chunks for episode in chunk.episodes]
    return np.asarray(np.reshape(reached, (len(listed), replays)).mean(axis=1))


def _subject(run: Run, request: ConfirmationRequest, executor: Executor) -> _Subject:
    """Take a run's own policy and task again. The world and the profile are those that its folder holds."""
    record = run.record
    if record.status is not Status.COMPLETE or record.simulator != "builtin" or record.policy in (EXTERNAL, "object"):
        raise InputError(
            f"{run.folder} cannot be confirmed. That takes a complete run on the built-in simulator, of a built-in "
            f"policy or one from a file; it is {record.status.value}, on {record.simulator}, of {record.policy}."
        )
    if len(run) > MAX_SCENARIOS:
        raise InputError(f"{run.folder} has {len(run):,} episodes; at most {MAX_SCENARIOS:,} can be confirmed.")
    kept = {name: record.settings.get(name) for name in _KEPT_SETTINGS}
    named = {"policy": _named_code(kept["policy"], request.code)}
    earlier = stored_layer(kept, named, str(run.folder))
    settings = merge_settings(earlier, named, request.flags, usual_simulator="gazebo")
    scenarios = ScenarioSource(record.seed, tuple(_scenario(run, episode) for episode in range(len(run))))
    plan = Plan(run.task, scenarios, len(run), record.bounds.max_steps)
    spec = RunSpec(settings, plan, over_ros=True, reuse=Reuse.REFUSE_IF_CHANGED, notices=(_NOT_A_RATE,))
    policy = executor.share_policy(spec)
    if isinstance(policy, EvalError):
        raise policy
    refuse_changes(changes_of_policy(record, policy), verb="confirm")
    if has_unknown_files(record, policy):
        spec = replace(spec, notices=(*spec.notices, UNKNOWN_FILES))
    return _Subject(run, spec, policy)


def _named_code(stored_policy: object, code: Sequence[str]) -> str | None:
    """Choose among the user's `--policy` flags the one for a run: its own path, or the only one if it has moved."""
    if not names_code(stored_policy):
        return None
    named = [merge_settings({"policy": typed}).code for typed in code]
    if stored_policy in named:
        return str(stored_policy)
    return named[0] if len(named) == 1 else None


def _scenario(run: Run, episode: int) -> Scenario:
    return replace(run.scenario(episode), shortest_path_m=run.metrics["shortest_path_m"][episode])


def _replay(subject: _Subject, stop: Stop) -> np.ndarray:
    job = subject.policy.builtin_job(subject.spec.plan)
    return replay_chances(job, stop.with_deadline(subject.spec.deadline_wall_s))


def _output_folder(request: ConfirmationRequest, design: ConfirmationDesign) -> Path:
    first, *others = request.folders
    name = "-".join(["confirm", *(other.resolve().name for other in others), str(len(design.chosen))])
    return Path(request.sample.output or first.absolute() / name)


def _play_design(
    design: ConfirmationDesign, subjects: Sequence[_Subject], folder: Path, executor: Executor
) -> JobResult:
    """Play the chosen scenarios with each policy, or go on with them, and write the result."""
    all_scenarios = subjects[0].spec.plan.scenarios
    chosen = ScenarioSource(all_scenarios.seed, tuple(all_scenarios.listed[episode] for episode in design.chosen))
    names = ["gazebo_first", "gazebo_second"] if design.paired else ["gazebo"]
    live_folders = [folder / name for name in names]
    runs = [executor.check(_live_spec(subject.spec, chosen, output)) for subject, output in zip(subjects, live_folders)]
    export(confirmation_report(pending_confirmation(design), folder), folder, STEM, TEXT_FORMATS)
    with replacing(folder / _SCENARIO_FILE) as file:
        file.write(scenario_text(chosen.listed, "").encode())
    _log.info(cost_text(design))
    results = executor.execute_all([run for run in runs if isinstance(run, PendingRun)])
    result = summarise_confirmation(design, live_folders, play_until_one_fails(results))
    document = confirmation_report(result, folder)
    export(document, folder, STEM)
    return JobResult(result.exit_code, document, folder)


def _live_spec(whole: RunSpec, chosen: ScenarioSource, output: Path) -> RunSpec:
    count = len(chosen.listed)
    of_the_sample = {"scenarios": output.with_name(_SCENARIO_FILE), "episodes": count, "output": output}
    plan = replace(whole.plan, scenarios=chosen, episodes=count)
    return replace(whole, settings=merge_settings(whole.settings, of_the_sample), plan=plan)
