"""Evaluate each version of the checkpoints that a trainer keeps overwriting, and keep the best."""

from __future__ import annotations

import hashlib
import logging
import math
import queue
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Callable

from velodyne_eval.analysis.ranking import NOT_EVALUATED, Candidate, order_candidates
from velodyne_eval.errors import CheckpointRejected, EvalError, InputError, Interrupted
from velodyne_eval.jobs.rank import Ranking, checkpoint_files
from velodyne_eval.policy.loader import ACTOR_SUFFIX, DEFAULT_NAME, MAX_BYTES
from velodyne_eval.report.document import Document
from velodyne_eval.report.exports import replacing
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.store.record import Status
from velodyne_eval.text import printable
from velodyne_eval.user_files import read_bytes

BEST = Path("best", DEFAULT_NAME + ACTOR_SUFFIX)
_MOMENT_S = 0.1  # Shorter than any two presses of Ctrl-C.
_log = logging.getLogger(__name__)


class WatchStop(Stop):
    """The first signal ends the watching and lets the evaluations finish. The second stops those too."""

    def __init__(self) -> None:
        super().__init__()
        self.watching = True
        self._first_at = -math.inf

    def request(self, reason: str) -> None:
        now = time.monotonic()
        if now >= self._ends_at or (not self.watching and now - self._first_at >= _MOMENT_S):
            super().request(reason)
        if self.watching:
            self._first_at = now  # `timeout` sends one signal twice: to the process, then to its group.
        self.watching = False


class Snapshots:
    """Copies each finished version aside: one that stood still between two looks, and whose copy passes the gate."""

    def __init__(self, source: Path, folder: Path, admit: Callable[[Path], Any]) -> None:
        self._source, self._folder, self._admit = source, folder, admit
        self._last_seen: dict[Path, tuple[int, ...]] = {}
        self._dealt_with: dict[Path, tuple[int, ...]] = {}
        self.hashes: set[bytes] = set()
        self.refused: dict[Path, str] = {}  # Files whose latest version does not pass the gate, and why.
        self.changed_at = time.monotonic()

    def look(self) -> list[Path]:
        """The snapshots that this look has made."""
        made = []
        for path in checkpoint_files(self._source, recursive=False) if self._source.is_dir() else ():
            state, before = _state(path), self._last_seen.get(path)
            self._last_seen[path] = state
            if state != before:
                self.changed_at = time.monotonic()
            elif state and state != self._dealt_with.get(path):
                self._dealt_with[path] = state
                self.refused.pop(path, None)
                try:
                    made += self._copy(path, state)
                except CheckpointRejected as error:
                    self.refused[path] = str(error)
                    _log.warning(printable(f"{path.name} is not a whole actor, or not yet: {error}"))
        return made

    def _copy(self, path: Path, state: tuple[int, ...]) -> list[Path]:
        try:
            data = read_bytes(path, MAX_BYTES)
        except InputError as error:
            raise CheckpointRejected(str(error)) from error
        digest = hashlib.sha256(data).digest()
        if _state(path) != state or digest in self.hashes:
            return []
        unchecked = self._folder / f".unchecked{path.suffix}"
        with replacing(unchecked) as file:
            file.write(data)
        try:
            self._admit(unchecked)
        except CheckpointRejected as error:
            unchecked.unlink()
            raise CheckpointRejected(str(error).replace(f"{unchecked}: ", "")) from error
        self.hashes.add(digest)
        snapshot = self._folder / f"{len(self.hashes):04}_{path.name}"
        unchecked.replace(snapshot)
        return [snapshot]


def watch(
    source: Path, ranking: Ranking, stop: WatchStop, poll_s: float, idle_s: float | None, versions: int | None
) -> Document:
    """A thread takes the snapshots, so that a slow evaluation loses no version."""
    snapshots = Snapshots(source, ranking.folder / "snapshots", ranking.admit)
    waiting: queue.SimpleQueue[Path | EvalError | None] = queue.SimpleQueue()

    def look() -> bool:
        """Whether more versions are wanted."""
        for snapshot in snapshots.look():
            waiting.put(snapshot)
        return len(snapshots.hashes) < (versions or math.inf)

    def take_snapshots() -> None:
        try:
            while look():
                wakes_at = time.monotonic() + poll_s
                while stop.watching and time.monotonic() < wakes_at:
                    time.sleep(min(poll_s, _MOMENT_S))
                if not stop.watching or time.monotonic() - snapshots.changed_at > (idle_s or math.inf):
                    look()  # Twice more, for a version that was finished just before the end.
                    time.sleep(_MOMENT_S)
                    look()
                    break
        except Exception as error:
            waiting.put(Interrupted(f"Watching {source} failed: {error}"))
        stop.watching = False
        waiting.put(None)

    thread = threading.Thread(target=take_snapshots, daemon=True)
    thread.start()
    failure = None
    try:
        for item in iter(waiting.get, None):
            if isinstance(item, EvalError):
                raise item
            ranking.enter(item.name, item)
            _keep_best(ranking)
    except EvalError as error:
        failure = error
    stop.watching = False
    thread.join()
    entered = {entry.path for entry in ranking.candidates}
    with suppress(OSError):
        left = [path for path in sorted((ranking.folder / "snapshots").iterdir()) if path not in entered]
        ranking.candidates += [Candidate(path.name, path, NOT_EVALUATED) for path in left]
    ranking.candidates += [Candidate(p.name, p, Status.REJECTED.value, why) for p, why in snapshots.refused.items()]
    return ranking.finish(failure)


def _keep_best(ranking: Ranking) -> None:
    ranked = order_candidates(ranking.candidates)
    if ranked and ranked[0] is ranking.candidates[-1]:
        suffix = BEST.suffix if ranked[0].path.suffix == ".pt" else ranked[0].path.suffix
        with replacing(ranking.folder / BEST.with_suffix(suffix)) as file:
            file.write(ranked[0].path.read_bytes())
    ranking.save(["json", "html"])


def _state(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
