"""An evaluation in one process: the fast path on the built-in simulator, and the frame that a live run shares."""

from __future__ import annotations

from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, Callable

from velodyne_eval.errors import EvalError
from velodyne_eval.policy.actor import require_device
from velodyne_eval.policy.gate import Checkpoint
from velodyne_eval.results.writer import require_unused
from velodyne_eval.rollout.job import Job
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.rollout.workers import core_count, play_all
from velodyne_eval.workflow.closing import check_gates_can_run, conclude
from velodyne_eval.workflow.plan import Plan
from velodyne_eval.workflow.progress import Progress
from velodyne_eval.workflow.recording import Recording, require_same_policy


def preflight(plan: Plan) -> None:
    """Whatever can refuse a run before its folder is made or changed."""
    if plan.settings.output and not plan.settings.resume:
        require_unused(Path(plan.settings.output))
    check_gates_can_run(plan)
    require_device(plan.settings.device)
    if plan.settings.resume:
        checkpoint = plan.admit_checkpoint()
        require_same_policy(plan, checkpoint.record() if checkpoint else None)


def run_builtin(plan: Plan, stop: Stop | None = None, quiet: bool = False) -> tuple[dict[str, Any], Path]:
    """Evaluate, and return the final header and the run folder. Only bad input raises."""
    plan.task.require_modelled(plan.settings.accept_unmodelled)
    return run_with(partial(_play, quiet=quiet), plan, stop or Stop(), live=False)


def run_with(
    drive: Callable[[Recording, Checkpoint | None, Stop], None], plan: Plan, stop: Stop, live: bool
) -> tuple[dict[str, Any], Path]:
    """Likewise for any way of filling the recording. `drive` is called only once the checkpoint has passed."""
    preflight(plan)
    recording = Recording(plan, live)
    failure = None
    try:
        drive(recording, plan.admit_checkpoint(), stop)
    except EvalError as error:
        failure = error
    return conclude(recording, failure), recording.writer.folder


def _play(recording: Recording, checkpoint: Checkpoint | None, stop: Stop, quiet: bool) -> None:
    plan, writer = recording.plan, recording.writer
    job = Job(plan.task, plan.scenarios, plan.make_policy(checkpoint), plan.max_steps, recording.keeps_scans)
    recording.identify(checkpoint.record() if checkpoint else None, "builtin")
    stop.start_clock(plan.deadline_wall_s)
    shares = play_all(job, recording.remaining, stop, plan.settings.workers or core_count(), plan.settings.scheduler)
    with closing(shares), closing(Progress(plan.episodes, writer.tally.finished)) as progress:
        for records in shares:
            writer.append(records)
            if not quiet:
                progress.show(writer.tally.finished, writer.tally.counts)
