"""Evaluate each version of the checkpoints that a trainer keeps overwriting, and keep the best."""

from __future__ import annotations

import logging
import math
import time
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from velodyne_eval.analysis.ranking import Candidate
from velodyne_eval.config.merge import Layer
from velodyne_eval.config.ranking_plans import CandidateFile
from velodyne_eval.errors import EvalError, Interrupted
from velodyne_eval.execution.admission import admit_policy
from velodyne_eval.jobs.folder import JobResult
from velodyne_eval.jobs.rank import Ranking, checkpoint_files, open_ranking
from velodyne_eval.jobs.snapshots import Snapshots, write_copy
from velodyne_eval.policy.loader import ACTOR_SUFFIX, DEFAULT_NAME
from velodyne_eval.rollout.stop import Stop, start_thread
from velodyne_eval.store.record import Status
from velodyne_eval.text import printable

BEST = Path("best", DEFAULT_NAME + ACTOR_SUFFIX)
_MOMENT_S = 0.1  # Shorter than any two presses of Ctrl-C.


class WatchStop(Stop):
    """The first signal ends the watching and lets the evaluations finish. The second stops those too."""

    def __init__(self) -> None:
        super().__init__()
        self.watching = True
        self._first_at = -math.inf

    def request(self, reason: str) -> None:
        now = time.monotonic()
        if self.watching:
            self.watching = False
            self._first_at = now
        elif now - self._first_at >= _MOMENT_S:  # `timeout` sends one signal twice: to the process, then to its group.
            super().request(reason)


@dataclass(frozen=True)
class WatchLimits:
    """How often to look, and when to end without a signal."""

    poll_s: float
    idle_s: float = math.inf  # For which no file has changed.
    versions: float = math.inf


def watch(source: Path, flags: Layer, test_flags: Layer, limits: WatchLimits, stop: WatchStop) -> JobResult:
    """Rank each new version of the actors in a folder until the watching ends, and then test the best."""
    actors_now = len(checkpoint_files(source, recursive=False))
    with open_ranking(source, flags, test_flags, stop) as ranking:
        opening = f"Watching {source} (actors there now: {actors_now}). Results go to {ranking.folder}."
        logging.getLogger(__name__).info(printable(f"{opening} Ctrl-C ends it."))
        snapshots = Snapshots(
            source,
            ranking.folder / "snapshots",
            partial(_require_loadable, ranking, stop),
            ranking.plan.validation.settings.vec_normalize,
        )
        snapshots.restore()
        restored = len(snapshots.taken)
        watching: Future[None] = Future()  # It has a thread, so that a slow evaluation loses no version.
        thread = start_thread(partial(_take_snapshots, snapshots, limits, stop), watching)
        error = None
        try:
            _enter_snapshots(ranking, snapshots, restored, watching, stop)
        except EvalError as failure:
            error = failure
        stop.watching = False
        while thread.is_alive() and not stop.reason:
            thread.join(_MOMENT_S)
        ranking.leave_out(snapshots.taken[len(ranking.candidates) :])
        for path, reason in list(snapshots.refused.items()):
            ranking.candidates.append(Candidate(path.name, path, Status.REJECTED.value, reason))
        return ranking.finish(error)


def _require_loadable(ranking: Ranking, stop: Stop, snapshot: CandidateFile) -> None:
    """Raise `CheckpointRejected` unless a snapshot loads. The user's code may hang, and is then left behind."""
    spec = ranking.plan.validation.spec(snapshot, ranking.folder)
    loading = stop.with_deadline(spec.deadline_wall_s)
    loading.await_work("Loading a snapshot", partial(admit_policy, spec.policy, spec.profile, loading))


def _take_snapshots(snapshots: Snapshots, limits: WatchLimits, stop: WatchStop) -> None:
    try:
        snapshots.look()
        while len(snapshots.taken) < limits.versions:
            wakes_at = time.monotonic() + limits.poll_s
            while stop.watching and time.monotonic() < wakes_at:
                time.sleep(min(limits.poll_s, _MOMENT_S))
            is_last = not stop.watching or time.monotonic() - snapshots.changed_at > limits.idle_s
            snapshots.look()
            if is_last:
                time.sleep(_MOMENT_S)
                snapshots.look()  # Once more, for a version that was finished just before the end.
                return
    finally:
        stop.watching = False


def _enter_snapshots(ranking: Ranking, snapshots: Snapshots, restored: int, watching: Future[None], stop: Stop) -> None:
    """Evaluate each snapshot as it comes, until the watching has ended and none is left."""
    while not watching.done() or len(ranking.candidates) < len(snapshots.taken):
        stop.check()
        if len(ranking.candidates) == len(snapshots.taken):
            time.sleep(_MOMENT_S / 5)
            continue
        ranking.enter(snapshots.taken[len(ranking.candidates)])
        if len(ranking.candidates) >= restored:  # Until then, the folder shows a later state than this.
            if ranking.leader:
                _keep_as_best(ranking.leader, ranking.folder)
            ranking.save(["json", "html"])
    if watching.exception():
        raise Interrupted(f"Watching failed: {watching.exception()}")


def _keep_as_best(snapshot: CandidateFile, folder: Path) -> None:
    suffix = BEST.suffix if snapshot.path.suffix == ".pt" else snapshot.path.suffix
    statistics = snapshot.vec_normalize.read_bytes() if snapshot.vec_normalize else None
    write_copy(folder / BEST.with_suffix(suffix), snapshot.path.read_bytes(), statistics)
