"""Share a job out among local processes or a Dask cluster, and hand its records back in order."""

from __future__ import annotations

import json
import logging
import multiprocessing
import os
import pickle
import signal
import threading
import time
import warnings
from collections import deque
from concurrent.futures import BrokenExecutor, Future, wait
from contextlib import closing
from functools import partial
from multiprocessing import connection
from typing import Any, Callable, Generator, Iterable, Iterator, Protocol

from velodyne_eval import __version__
from velodyne_eval.errors import Blocked, EvalError, InputError, Interrupted
from velodyne_eval.interpreter import keep_torch_to_one_thread, signal_when_parent_ends
from velodyne_eval.rollout.episode import Episode
from velodyne_eval.rollout.job import Job
from velodyne_eval.rollout.stop import Stop

_log = logging.getLogger(__name__)
MAX_LOSSES = 3  # In a row, with no share finished between them.
CONNECT_WALL_S = 15.0
_POLL_WALL_S = 0.05
_INSTALL = "Install the same version of velodyne_eval on the scheduler and on every worker."
_SHARE_STEPS = 4_100_000  # Episodes times the step cap: this bounds a share's memory.


class Work(Protocol):
    """A job, or several. It must pickle for Dask, and a share must be hashable."""

    def play(self, share: Any, stop: Stop | None = None, /) -> list[Episode]: ...


def play_all(
    job: Job, episodes: range, stop: Stop, workers: int = 1, scheduler: str | None = None
) -> Generator[list[Episode], None, None]:
    """Yield consecutive shares of records. They are the same however many `workers`; 0 is one for each core.

    Raises `Interrupted` if `stop` or the policy ends the run early, and `Blocked` if the cluster cannot be used.
    """
    cut = partial(_shares, episodes, most=share_size(job))
    with closing(play_shares(job, range(1), cut, stop, workers, scheduler)) as shares:
        for records in shares:
            yield records
            if error := interruption_of(records):
                raise error


def interruption_of(records: list[Episode]) -> Interrupted | None:
    return Interrupted(json.loads(records[-1].line)["note"]) if records[-1].outcome == "interrupted" else None


def share_size(job: Job) -> int:
    return max(1, min(8192, _SHARE_STEPS // job.max_steps))


def play_shares(
    work: Work, trial: Any, cut: Callable[[int], Iterable[Any]], stop: Stop, workers: int, scheduler: str | None
) -> Generator[list[Episode], None, None]:
    """The records of each share in turn. `cut` gives the shares for so many workers; `trial` is a tiny one."""
    workers = workers or len(os.sched_getaffinity(0))
    if scheduler is None and workers == 1:
        yield from (work.play(share, stop) for share in cut(1))
        return
    if scheduler is None:
        work.play(trial, stop)  # Load the kernels once, before the workers are forked, not once in each.
    pool = _Cluster(work, scheduler) if scheduler else _Processes(work, workers)
    with closing(pool):
        yield from _in_order(pool, deque(cut(pool.size())), stop)


def _shares(episodes: range, workers: int, most: int) -> Iterator[range]:
    """Large shares are the most efficient. The first are small so that a run that is stopped early has something
    to show, and the last so that the workers finish together."""
    start, count = 0, 0
    while start < len(episodes):
        size = min(most, 256 << min(3 * (count // workers), 8))
        if workers > 1:
            size = min(size, max(min(256, -(-len(episodes) // workers)), (len(episodes) - start) // (2 * workers)))
        yield episodes[start : start + size]
        start, count = start + size, count + 1


def _in_order(pool: _Processes | _Cluster, waiting: deque[range], stop: Stop) -> Iterator[list[Episode]]:
    """A pool's `collect` gives None if the records take longer than a moment, and raises if they are lost."""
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
            _log.debug("Playing %d shares again, because %s", len(sent), error)
            waiting.extendleft(share for share, _ in reversed(sent))
            sent.clear()
            pool.recover()
            continue
        if records is not None:
            sent.popleft()
            losses = 0
            yield records


def _work(job: Work, pipe: Any, parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the parent decides.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal_when_parent_ends(signal.SIGKILL)
    keep_torch_to_one_thread()
    while os.getppid() == parent:
        share = pipe.recv()
        try:
            pipe.send([tuple(record) for record in job.play(share)])  # Plain tuples pickle several times faster.
        except EvalError as error:
            pipe.send(error)


class _Processes:
    """Each worker has a pipe of its own. The standard pools and loky share one, and hang if a worker dies while
    writing. loky's workers would also each import and load the kernels anew, where these are forked."""

    def __init__(self, job: Work, workers: int) -> None:
        self._job, self._count = job, workers
        self._workers: dict[Any, Any] = {}
        self.recover()

    def recover(self) -> None:
        self.close()
        self._queued: deque[range] = deque()
        self._busy: dict[Any, range] = {}
        self._done: dict[range, Any] = {}
        context = multiprocessing.get_context("fork")
        for _ in range(self._count):
            ours, theirs = context.Pipe()
            self._workers[ours] = context.Process(target=_work, args=(self._job, theirs, os.getpid()), daemon=True)
            self._workers[ours].start()
            theirs.close()

    def size(self) -> int:
        return self._count

    def submit(self, share: range) -> Any:
        self._queued.append(share)
        return share

    def collect(self, future: Any) -> list[Episode] | None:
        try:
            self._hand_out()
            ready: list[Any] = connection.wait(list(self._busy), 0 if future in self._done else _POLL_WALL_S)
            for pipe in ready:
                self._done[self._busy.pop(pipe)] = pipe.recv()
            self._hand_out()
        except (EOFError, OSError) as error:
            raise BrokenExecutor("a worker process ended.") from error
        answer = self._done.pop(future, None)
        if isinstance(answer, EvalError):
            raise answer
        return answer and list(map(Episode._make, answer))

    def _hand_out(self) -> None:
        for pipe in self._workers:
            if self._queued and pipe not in self._busy:
                self._busy[pipe] = self._queued.popleft()
                pipe.send(self._busy[pipe])

    def close(self) -> None:
        while self._workers:
            pipe, process = self._workers.popitem()
            process.kill()
            process.join()
            pipe.close()


def _prove_importable() -> None:
    """Unpickling this function imports its module, and with it all that a job needs."""


def _unpack_job(packed: bytes, version: str) -> Work:
    if version != __version__:
        raise Blocked(f"A Dask worker has velodyne_eval {__version__}, expected {version}. {_INSTALL}")
    job: Work = pickle.loads(packed)
    return job


def _play(job: Work, share: Any) -> list[Episode]:
    return job.play(share)


def _fetch(source: Any, target: Future[Any]) -> None:
    try:
        target.set_result(source.result())
    except BaseException as error:
        target.set_exception(error)


class _Cluster:
    """Dask itself plays a lost worker's share again."""

    def __init__(self, job: Work, address: str) -> None:
        try:
            import distributed
        except ImportError as error:
            raise InputError('--scheduler needs Dask. In a clone, run: pip install ".[dask]"') from error
        try:
            self._client = distributed.Client(address, timeout=CONNECT_WALL_S, set_as_default=False)
        except (OSError, ValueError) as error:
            raise Blocked(f"No Dask scheduler answers at {address}: {error}") from error
        try:  # The scheduler unpickles every task, and its own complaint would read as a lost worker.
            self._client.run_on_scheduler(_prove_importable)
        except Exception as error:
            self.close()
            raise Blocked(f"The Dask scheduler at {address} cannot load the job ({error}). {_INSTALL}") from error
        with warnings.catch_warnings():  # Dask would have it scattered, but scattered data dies with its worker.
            warnings.filterwarnings("ignore", "Large object")
            self._job = self._client.submit(_unpack_job, pickle.dumps(job), __version__, pure=False)
        self._threads, self._counted_at = 1, -1.0
        self._fetching: Future[Any] | None = None

    def size(self) -> int:
        if time.monotonic() - self._counted_at > 2:  # Workers come and go, as a batch system grants them.
            self._threads = max(1, sum(self._ask(self._client.nthreads).values()))
            self._counted_at = time.monotonic()
        return self._threads

    def submit(self, share: range) -> Any:
        return self._ask(self._client.submit, _play, self._job, share, pure=False)

    def collect(self, future: Any) -> list[Episode] | None:
        # Fetching blocks for as long as no worker is left to play a lost share, so it has a thread of its own.
        if self._fetching is None:
            self._fetching = Future()
            threading.Thread(target=_fetch, args=(future, self._fetching), daemon=True).start()
        if not wait([self._fetching], _POLL_WALL_S).done:
            return None
        fetched, self._fetching = self._fetching, None
        return list(self._ask(fetched.result))

    def _ask(self, call: Any, *arguments: Any, **options: Any) -> Any:
        try:
            return call(*arguments, **options)
        except (Blocked, InputError, KeyboardInterrupt):
            raise
        except ImportError as error:
            raise Blocked(f"A Dask worker cannot load the job ({error}). {_INSTALL}") from error
        except BaseException as error:  # A cancelled future's error is not an Exception on every Python.
            raise BrokenExecutor(f"{type(error).__name__}: {error}") from error

    def recover(self) -> None:
        self._fetching = None

    def close(self) -> None:
        self._client.close(timeout=5)
