"""An evaluation in one process: the fast path on the built-in simulator, and the frame that a live run shares."""

from __future__ import annotations

import shutil
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Callable, Generator

from velodyne_eval.config.plan import Plan
from velodyne_eval.errors import EvalError
from velodyne_eval.execution.finish import conclude
from velodyne_eval.execution.junit_file import claim_junit
from velodyne_eval.execution.start import Recording, require_resumable
from velodyne_eval.execution.thresholds import check_baseline
from velodyne_eval.policy.actor import require_device
from velodyne_eval.policy.loader import Checkpoint
from velodyne_eval.report.progress import Progress
from velodyne_eval.rollout.episode import Episode
from velodyne_eval.rollout.job import Job
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.rollout.workers import play_all
from velodyne_eval.store.digests import damaged
from velodyne_eval.store.files import EPISODES, RECORD
from velodyne_eval.store.reader import Run
from velodyne_eval.store.record import RunRecord, Status
from velodyne_eval.store.writer import require_unused


def preflight(plan: Plan) -> None:
    """Whatever can refuse a run before its folder is made or changed."""
    settings = plan.settings
    if settings.output and not settings.resume:
        require_unused(Path(settings.output))
    if settings.junit:
        claim_junit(Path(settings.junit), Path(settings.output) if settings.output else None)
    if settings.baseline:
        check_baseline(plan)
    require_device(settings.device)
    if plan.resumed:
        require_resumable(plan, plan.resumed.record)


def run_builtin(plan: Plan, stop: Stop | None = None, quiet: bool = False) -> tuple[RunRecord, Path]:
    """Evaluate, and return the final record and the run folder. Only bad input raises."""
    plan.task.require_modelled(plan.settings.accept_unmodelled)
    return run_with(partial(_play, quiet=quiet), plan, stop or Stop(), live=False)


def run_with(drive: Callable[[Recording, Stop], None], plan: Plan, stop: Stop, live: bool) -> tuple[RunRecord, Path]:
    """Likewise for any way of filling the recording."""
    preflight(plan)
    recording = Recording(plan, live)
    try:
        drive(recording, stop)
    except EvalError as error:
        return conclude(recording, error), recording.folder
    return conclude(recording, None), recording.folder


def continued(plan: Plan, checkpoint: Checkpoint | None = None) -> Plan:
    """The plan that goes on with the run in its folder, if one got as far as its first episode there."""
    folder = Path(str(plan.settings.output))
    run = Run(folder) if (folder / RECORD).exists() else None
    if run and len(run):
        require_resumable(plan, run.record, checkpoint)
        return replace(plan.into(folder, resume=True), resumed=run)
    if (folder / EPISODES).exists() and (folder / EPISODES).stat().st_size and run is None:
        raise damaged(folder / RECORD, "it is missing")
    shutil.rmtree(folder, ignore_errors=True)
    return plan


def is_finished(plan: Plan) -> bool:
    return plan.resumed is not None and plan.resumed.record.status in (Status.COMPLETE, Status.INVALID)


def record_all(recording: Recording, shares: Generator[list[Episode], None, None], quiet: bool = False) -> None:
    tally = recording.tally
    with closing(shares), closing(Progress(recording.plan.episodes, tally.finished)) as progress:
        for records in shares:
            recording.writer.append(records)
            if not quiet:
                progress.show(tally.finished, tally.counts["goal"])


def _play(recording: Recording, stop: Stop, quiet: bool) -> None:
    plan, checkpoint = recording.plan, recording.plan.admit_checkpoint()
    job = Job(plan.task, plan.scenarios, plan.make_policy(checkpoint), plan.max_steps)
    recording.identify(checkpoint, "builtin")
    stop.start_clock(plan.deadline_wall_s)
    shares = play_all(job, recording.remaining, stop, plan.settings.workers, plan.settings.scheduler)
    record_all(recording, shares, quiet)
