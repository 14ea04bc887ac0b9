"""Share a job out among local processes or a Dask cluster, and hand its records back in order."""

from __future__ import annotations

import multiprocessing
import os
import pickle
import signal
import threading
import time
from collections import deque
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, wait
from contextlib import closing
from typing import Any, Generator, Iterator, Protocol

from velodyne_eval import __version__
from velodyne_eval.errors import Blocked, InputError, Interrupted
from velodyne_eval.rollout.job import Job
from velodyne_eval.rollout.records import Record
from velodyne_eval.rollout.stop import Stop

MAX_LOSSES = 3  # In a row, with no share finished between them.
CONNECT_WALL_S = 15.0
_POLL_WALL_S = 0.05
_SHARE_STEPS = 2_000_000  # Episodes times the step cap: this bounds a share's memory.


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def play_all(
    job: Job, episodes: range, stop: Stop, workers: int = 1, scheduler: str | None = None
) -> Generator[list[Record], None, None]:
    """Yield consecutive shares of records. They are the same however the work is divided.

    Raises `Interrupted` if `stop` ends the run early, and `Blocked` if the cluster cannot be used.
    """
    most = max(1, min(4096, _SHARE_STEPS // job.max_steps))
    if scheduler is None and workers == 1:
        for share in _shares(episodes, 1, most):
            records = job.play(share, stop)
            yield records
            if records[-1].outcome == "interrupted":
                stop.check()
        return
    pool: _Pool = _Cluster(job, scheduler) if scheduler else _Processes(job, workers)
    with closing(pool):
        yield from _in_order(pool, deque(_shares(episodes, pool.size(), most)), stop)


def _shares(episodes: range, workers: int, most: int) -> Iterator[range]:
    """Large shares are the most efficient. The first are small so that a run that is stopped early has something
    to show, and the last so that the workers finish together."""
    start, count = 0, 0
    while start < len(episodes):
        size = min(most, 256 << min(2 * (count // workers), 8))
        if workers > 1:
            size = min(size, max(min(256, -(-len(episodes) // workers)), (len(episodes) - start) // (2 * workers)))
        yield episodes[start : start + size]
        start, count = start + size, count + 1


class _Pool(Protocol):
    def size(self) -> int: ...
    def submit(self, share: range) -> Any: ...
    def collect(self, future: Any) -> list[Record] | None:
        """The records, or None if they take longer than a moment. Raises `BrokenExecutor` if they are lost."""

    def recover(self) -> None: ...
    def close(self) -> None: ...


def _in_order(pool: _Pool, waiting: deque[range], stop: Stop) -> Iterator[list[Record]]:
    sent: deque[tuple[range, Any]] = deque()
    losses = 0
    while waiting or sent:
        stop.check()
        try:
            while waiting and len(sent) < 2 * pool.size() + 1:
                sent.append((waiting[0], pool.submit(waiting[0])))
                waiting.popleft()
            records = pool.collect(sent[0][1])
        except BrokenExecutor as error:
            losses += 1
            if losses > MAX_LOSSES:
                raise Interrupted(f"Workers were lost {losses} times in a row: {error}") from error
            waiting.extendleft(share for share, _ in reversed(sent))
            sent.clear()
            pool.recover()
            continue
        if records is not None:
            sent.popleft()
            losses = 0
            yield records


_worker_job: Job


def _start_worker(job: Job, parent: int) -> None:
    global _worker_job
    _worker_job = job
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the parent decides.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def die_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=die_with_parent, daemon=True).start()


def _play_in_worker(share: range) -> list[tuple[Any, ...]]:
    return [tuple(record) for record in _worker_job.play(share)]  # Plain tuples pickle several times faster.


class _Processes:
    def __init__(self, job: Job, workers: int) -> None:
        job.play(range(1))  # Load the kernels once, before the workers are forked, not once in each.
        self._job, self._workers = job, workers
        self._executor = self._start()

    def _start(self) -> ProcessPoolExecutor:
        context = multiprocessing.get_context("fork" if hasattr(os, "fork") else "spawn")
        return ProcessPoolExecutor(self._workers, context, _start_worker, (self._job, os.getpid()))

    def size(self) -> int:
        return self._workers

    def submit(self, share: range) -> Any:
        return self._executor.submit(_play_in_worker, share)

    def collect(self, future: Any) -> list[Record] | None:
        return list(map(Record._make, future.result())) if wait([future], _POLL_WALL_S).done else None

    def recover(self) -> None:
        self.close()
        self._executor = self._start()

    def close(self) -> None:
        for process in list((self._executor._processes or {}).values()):
            process.kill()  # Shutting down would wait for the shares in hand.
        self._executor.shutdown(wait=False)


def _unpack_job(packed: bytes, version: str) -> Job:
    if version != __version__:
        raise Blocked(f"A Dask worker has velodyne_eval {__version__}, expected {version}. Install the same on all.")
    job: Job = pickle.loads(packed)
    return job


class _Cluster:
    """Dask itself plays a lost worker's share again."""

    def __init__(self, job: Job, address: str) -> None:
        try:
            import distributed
        except ImportError as error:
            raise InputError('--scheduler needs Dask. In a clone, run: pip install ".[dask]"') from error
        try:
            self._client = distributed.Client(address, timeout=CONNECT_WALL_S, set_as_default=False)
        except (OSError, ValueError) as error:
            raise Blocked(f"No Dask scheduler answers at {address}: {error}") from error
        self._job = self._client.submit(_unpack_job, pickle.dumps(job), __version__, pure=False)
        self._threads, self._counted_at = 1, -1.0

    def size(self) -> int:
        if time.monotonic() - self._counted_at > 2:  # Workers come and go, as a batch system grants them.
            self._threads = max(1, sum(self._ask(self._client.nthreads).values()))
            self._counted_at = time.monotonic()
        return self._threads

    def submit(self, share: range) -> Any:
        return self._ask(self._client.submit, Job.play, self._job, share, pure=False)

    def collect(self, future: Any) -> list[Record] | None:
        if future.done():
            return list(self._ask(future.result))
        time.sleep(_POLL_WALL_S / 5)
        return None

    def _ask(self, call: Any, *arguments: Any, **options: Any) -> Any:
        try:
            return call(*arguments, **options)
        except (Blocked, InputError):
            raise
        except BaseException as error:  # A cancelled future's error is not an Exception on every Python.
            raise BrokenExecutor(f"{type(error).__name__}: {error}") from error

    def recover(self) -> None:
        """There is nothing to restart from here."""

    def close(self) -> None:
        self._client.close(timeout=5)
