"""Play every run of a study that its folder does not yet hold."""

from __future__ import annotations

import itertools
import logging
import math
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Mapping

from velodyne_eval.analysis.study import StudyEntry, StudyResult, summarise_study
from velodyne_eval.config.study_plan import StudyRun, plan_study, profile_text
from velodyne_eval.errors import EvalError, ExitCode, error_for
from velodyne_eval.execution.finish import conclude
from velodyne_eval.execution.start import Recording
from velodyne_eval.jobs.gazebo_pool import Instances
from velodyne_eval.jobs.run import continued, is_finished, run_with
from velodyne_eval.policy.user_code import ROWS
from velodyne_eval.report.document import Document
from velodyne_eval.report.exports import TEXT_FORMATS, export, replacing
from velodyne_eval.report.progress import Progress
from velodyne_eval.report.study_report import study_report, unfinished_study
from velodyne_eval.rollout.episode import Episode
from velodyne_eval.rollout.job import Job
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.rollout.workers import interruption_of, play_shares, share_size
from velodyne_eval.store.writer import require_unused

STEM = "study"


@dataclass(frozen=True)
class _Jobs:
    """A share is a job's number and a range of its episodes."""

    jobs: list[Job]

    def play(self, share: tuple[int, range], stop: Stop | None = None) -> list[Episode]:
        return self.jobs[share[0]].play(share[1], stop)


def study(path: Path, folder: Path, given: Mapping[str, Any], stop: Stop) -> tuple[StudyResult, Document]:
    """Only bad input raises, and it does so before anything is played."""
    if not (folder / f"{STEM}.json").is_file():
        require_unused(folder)
    plan = stop.await_work("Checking the study's files", lambda: plan_study(path, folder, given))
    unique = {run.plan.settings.output: run for run in plan.runs}.values()  # Two conditions may be the same.
    firsts = {(run.method, run.world, run.condition): _folder(run) for run in reversed(plan.runs)}
    linked = set(firsts.values())  # The study's page leads to each cell's first run, so only those get a page.
    runs = [run for run in (_continued(each, _folder(each) in linked) for each in unique) if run]
    export(unfinished_study(), folder, STEM, TEXT_FORMATS)
    for name, profile in {run.plan.settings.profile: run.plan.task.profile for run in plan.runs}.items():
        if name:
            with replacing(Path(name)) as file:
                file.write(profile_text(profile).encode())
    logging.getLogger(__name__).info("%d of the study's %d runs are to be played.", len(runs), len(unique))
    error = None
    try:
        _play_builtin([run for run in runs if run.plan.settings.simulator == "builtin"], stop)
        _play_live([run for run in runs if run.plan.settings.simulator != "builtin"], stop)
    except EvalError as failure:
        error = failure
    entries = [StudyEntry(run.method, run.world, run.condition, run.training_seed, _folder(run)) for run in plan.runs]
    result = summarise_study(entries, plan.conditions, error)
    document = study_report(result, folder)
    export(document, folder, STEM)
    return result, document


def _folder(run: StudyRun) -> Path:
    return Path(str(run.plan.settings.output))


def _continued(run: StudyRun, with_page: bool) -> StudyRun | None:
    """None if it has finished."""
    plan = continued(run.plan.into(_folder(run), no_report=not with_page), run.checkpoint)
    return None if is_finished(plan) else replace(run, plan=plan)


def _play_builtin(runs: list[StudyRun], stop: Stop) -> None:
    """The workers go on from one run to the next without a pause. This process writes the runs, in order."""
    if not runs:
        return
    policies: dict[Any, Any] = {}
    jobs: list[Job] = []
    shares = []
    for run in runs:
        plan, resumed = run.plan, run.plan.resumed
        same = (id(run.checkpoint), min(plan.episodes, ROWS)) if run.checkpoint else len(jobs)
        if same not in policies:
            policies[same] = plan.make_policy(run.checkpoint)
        jobs.append(Job(plan.task, plan.scenarios, policies[same], plan.max_steps))
        left, size = (
            range(len(resumed) - resumed.counts["interrupted"] if resumed else 0, plan.episodes),
            share_size(jobs[-1]),
        )
        shares.append([(len(jobs) - 1, left[start : start + size]) for start in range(0, len(left), size)])
    settings, every = runs[0].plan.settings, [share for own in shares for share in own]
    played = play_shares(_Jobs(jobs), (0, range(1)), lambda _: every, stop, settings.workers, settings.scheduler)
    done = goals = 0
    with closing(played), closing(Progress(sum(len(episodes) for _, episodes in every))) as progress:
        for run, own in zip(runs, shares):
            recording, error = Recording(run.plan, live=False), None
            try:
                recording.identify(run.checkpoint, "builtin")
                for records in itertools.islice(played, len(own)):
                    if not error:
                        recording.writer.append(records)
                        error = interruption_of(records)
                    done, goals = done + len(records), goals + sum(record.outcome == "goal" for record in records)
                    progress.show(done, goals)
            except EvalError as failure:
                conclude(recording, failure, probe=False)
                raise
            conclude(recording, error, probe=False)  # A policy that fails costs only its own cell.
            stop.check()


def _play_live(runs: list[StudyRun], stop: Stop) -> None:
    with closing(Instances()) as instances:
        for run in runs:
            record, _ = run_with(instances.drive, run.plan, stop, live=True)
            stop.start_clock(math.inf)  # The deadline was that run's alone.
            stop.check()
            if record.exit_code == ExitCode.BLOCKED:
                raise error_for(record.exit_code, record.reason)
