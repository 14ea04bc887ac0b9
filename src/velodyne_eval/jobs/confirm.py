"""Estimate a built-in run's success on Gazebo, or the difference between two runs there, from a few real episodes."""

from __future__ import annotations

import logging
import math
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, Mapping, Sequence

import numpy as np

from velodyne_eval.analysis.conditions import require_comparable
from velodyne_eval.analysis.confirmation import design_confirmation, pending_confirmation, summarise_confirmation
from velodyne_eval.config.plan import Plan
from velodyne_eval.config.settings import EXTERNAL, POLICY_SETTINGS, parse_settings
from velodyne_eval.errors import EvalError, ExitCode, InputError, error_for
from velodyne_eval.execution.start import require_same_checkpoint
from velodyne_eval.jobs.gazebo_pool import Instances
from velodyne_eval.jobs.run import continued, is_finished, run_with
from velodyne_eval.report.confirmation_report import confirmation_report, cost_text, forecast_report
from velodyne_eval.report.document import Document
from velodyne_eval.report.exports import TEXT_FORMATS, export, replacing
from velodyne_eval.rollout.job import Job
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.rollout.workers import play_all
from velodyne_eval.store.reader import Run
from velodyne_eval.store.record import Status
from velodyne_eval.store.writer import require_unused
from velodyne_eval.task.contract import Scenario
from velodyne_eval.task.randomness import uniform
from velodyne_eval.task.scenario_file import MAX_SCENARIOS, ScenarioSource, scenario_text

STEM = "confirmation"
_REPLAYS, _LEAST_REPLAYS, _MOST_IN_ALL = 24, 3, 120_000  # A long run gets fewer of each, to stay within minutes.
_JITTER = np.array([0.005, 0.005, 0.02])  # Of a start, in m and rad: about what two resets of Gazebo differ by.
_NOT_A_RATE = (
    "`confirm` chose these scenarios, with more of the hard ones. So the rate here is NOT the policy's success: "
    f"quote the estimate in {STEM}.html, one folder up."
)
_OF_THE_SAMPLE = "episodes", "seed", "output"
_log = logging.getLogger(__name__)


def confirm(
    folders: Sequence[Path], given: dict[str, Any], precision: float | None, dry_run: bool, stop: Stop
) -> tuple[ExitCode, Document]:
    """The design follows from the runs and the seed alone, so the same command resumes."""
    runs, asked = [Run(folder) for folder in folders], parse_settings({k: given.pop(k) for k in _OF_THE_SAMPLE})
    plans = [_plan(run, given) for run in runs]
    if len(runs) > 1:
        require_comparable(str(folders[0]), str(folders[1]), runs[0].record, runs[0].places, runs[1])
    chances = np.array([replay_chances(_job(run, plan), stop) for run, plan in zip(runs, plans)])
    design = design_confirmation(runs, chances, asked.episodes, precision, asked.seed)
    chosen = design.chosen
    count = len(chosen)
    name = "-".join(["confirm", *(folder.resolve().name for folder in folders[1:]), str(count)])
    folder = Path(asked.output or folders[0].absolute() / name)
    if dry_run:
        return ExitCode.OK, forecast_report(design)
    if not (folder / f"{STEM}.json").is_file():
        require_unused(folder)
    scenarios = ScenarioSource(runs[0].record.seed, tuple(_scenario(runs[0], index) for index in chosen))
    file, names = folder / "scenarios.json", ["gazebo"] if len(runs) == 1 else ["gazebo_first", "gazebo_second"]
    plans = [replace(plan, scenarios=scenarios, episodes=count, notices=(_NOT_A_RATE,)) for plan in plans]
    plans = [continued(plan.into(folder / name, scenarios=str(file))) for plan, name in zip(plans, names)]
    export(confirmation_report(pending_confirmation(design), folder), folder, STEM, TEXT_FORMATS)
    with replacing(file) as target:
        target.write(scenario_text(scenarios.listed, "").encode())
    _log.info(cost_text(design))
    error = None
    try:
        _play(plans, stop)
    except EvalError as failure:
        error = failure
    result = summarise_confirmation(design, [folder / name for name in names], error)
    document = confirmation_report(result, folder)
    export(document, folder, STEM)
    return result.exit_code, document


def _plan(run: Run, given: Mapping[str, Any]) -> Plan:
    """The run's own policy and task. The world and the profile are those that it stored."""
    record = run.record
    if record.status is not Status.COMPLETE or record.simulator != "builtin" or record.policy in (EXTERNAL, "object"):
        raise InputError(
            f"{run.folder} cannot be confirmed. That takes a complete run on the built-in simulator, of a policy "
            f"from a file or a baseline; it is {record.status.value}, on {record.simulator}, of {record.policy}."
        )
    if len(run) > MAX_SCENARIOS:
        raise InputError(f"{run.folder} has {len(run):,} episodes; at most {MAX_SCENARIOS:,} can be confirmed.")
    kept = *POLICY_SETTINGS, "label", "world", "profile", "config_dir", "accept_unmodelled", "max_steps", "seed"
    stored = {name: record.settings.get(name) for name in kept}
    code = parse_settings({"policy": stored["policy"]}).code
    if code:
        named = [parse_settings({"policy": each}).code for each in given.get("policy") or ()]
        if code not in named and len(named) != 1:
            raise InputError(
                f"{run.folder} was driven by {code}. Code runs only when you name it: give it as --policy."
            )
        stored["policy"] = code if code in named else named[0]
    simulator = given.get("simulator") or ("auto" if given.get("scenario_launch") else "gazebo")
    settings = parse_settings({**given, **stored, "simulator": simulator})
    plan = Plan(settings, run.task, ScenarioSource(record.seed), len(run), record.bounds.max_steps)
    require_same_checkpoint(record, plan.admit_checkpoint(), "confirm")
    return plan


def _scenario(run: Run, index: int) -> Scenario:
    return replace(run.scenario(index), shortest_path_m=run.metrics["shortest_path_m"][index])


def _job(run: Run, plan: Plan) -> Job:
    scenarios = ScenarioSource(run.record.seed, tuple(_scenario(run, index) for index in range(len(run))))
    return Job(plan.task, scenarios, plan.make_policy(plan.admit_checkpoint()), plan.max_steps)


def replay_chances(job: Job, stop: Stop) -> np.ndarray:
    """For each listed scenario, the share of its replays from slightly other starts that reach the goal."""
    listed, jittered = job.scenarios.listed, []
    replays = int(np.clip(_MOST_IN_ALL // len(listed), _LEAST_REPLAYS, _REPLAYS))
    _log.info("Replaying each of %s scenarios %d times on the built-in simulator.", f"{len(listed):,}", replays)
    offsets = _JITTER * (2 * uniform(*np.ogrid[: len(listed), :replays, :3]) - 1)
    for scenario, own in zip(listed, offsets):
        jittered += [replace(scenario, start=(x, y, yaw)) for x, y, yaw in (scenario.start + own).tolist()]
    job = replace(job, scenarios=ScenarioSource(job.scenarios.seed, tuple(jittered)))
    reached = [record.outcome == "goal" for share in play_all(job, range(len(jittered)), stop, 0) for record in share]
    return np.asarray(np.reshape(reached, (len(listed), replays)).mean(axis=1))


def _play(plans: Sequence[Plan], stop: Stop) -> None:
    with closing(Instances()) as instances:
        for plan in plans:
            finished = plan.resumed if is_finished(plan) else None
            record = finished.record if finished else run_with(instances.drive, plan, stop, live=True)[0]
            stop.start_clock(math.inf)  # The deadline was that run's alone.
            if record.status is not Status.COMPLETE:
                state = f"The run in {plan.settings.output} is {record.status.value}"
                raise error_for(record.exit_code, f"{state}. {record.reason}")
