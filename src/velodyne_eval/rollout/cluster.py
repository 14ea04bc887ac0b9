"""Workers on a Dask cluster. Dask itself plays a lost worker's chunk again."""

from __future__ import annotations

import math
import pickle
import time
import warnings
from concurrent.futures import BrokenExecutor, Future, wait
from contextlib import contextmanager
from typing import TYPE_CHECKING, Iterator

from velodyne_eval import __version__
from velodyne_eval.errors import Blocked, InputError
from velodyne_eval.rollout.chunks import Chunk, PlayedChunk, Workload
from velodyne_eval.rollout.stop import start_thread

if TYPE_CHECKING:
    import distributed

_CONNECT_WALL_S = 15.0
_CLOSE_WALL_S = 5.0
_COUNT_EVERY_WALL_S = 2.0  # Workers come and go, as a batch system grants them.
_INSTALL = "Install the same version of velodyne_eval on the scheduler and on every worker."


class Cluster:
    """The workers of the scheduler at an address. They need this package, but no shared disk."""

    def __init__(self, workload: Workload, address: str) -> None:
        self._client = _connect(address)
        with warnings.catch_warnings():  # Dask would have it scattered, but scattered data dies with its worker.
            warnings.filterwarnings("ignore", "Large object")
            self._workload = self._client.submit(_unpack, pickle.dumps(workload), __version__, pure=False)
        self._threads = 1
        self._counted_at = -math.inf
        self._tasks: dict[Chunk, distributed.Future] = {}
        self._fetches: dict[Chunk, Future[PlayedChunk]] = {}

    def size(self) -> int:
        if time.monotonic() - self._counted_at > _COUNT_EVERY_WALL_S:
            with _explaining_dask():
                self._threads = max(1, sum(self._client.nthreads().values()))
            self._counted_at = time.monotonic()
        return self._threads

    def submit(self, chunk: Chunk) -> None:
        with _explaining_dask():
            self._tasks[chunk] = self._client.submit(_play, self._workload, *chunk, pure=False)

    def collect(self, chunk: Chunk, wait_wall_s: float) -> PlayedChunk | None:
        # Fetching blocks for as long as no worker is left to play a lost chunk, so it has a thread of its own.
        if chunk not in self._fetches:
            self._fetches[chunk] = Future()
            start_thread(self._tasks.pop(chunk).result, self._fetches[chunk])
        if not wait([self._fetches[chunk]], wait_wall_s).done:
            return None
        with _explaining_dask():
            return self._fetches.pop(chunk).result()

    def close(self) -> None:
        self._client.close(timeout=_CLOSE_WALL_S)


def _connect(address: str) -> distributed.Client:
    try:
        import distributed
    except ImportError as error:
        raise InputError('--scheduler needs Dask. In a clone, run: pip install ".[dask]"') from error
    try:
        client = distributed.Client(address, timeout=_CONNECT_WALL_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Blocked(f"No Dask scheduler answers at {address}: {error}") from error
    try:  # The scheduler unpickles every task, and its own complaint would read as a lost worker.
        client.run_on_scheduler(_prove_importable)
    except Exception as error:
        client.close(timeout=_CLOSE_WALL_S)
        raise Blocked(f"The Dask scheduler at {address} cannot load the job ({error}). {_INSTALL}") from error
    return client


@contextmanager
def _explaining_dask() -> Iterator[None]:
    """Turn whatever Dask raises into `Blocked` if trying again cannot help, and otherwise into `BrokenExecutor`."""
    try:
        yield
    except (Blocked, InputError, KeyboardInterrupt):
        raise
    except ImportError as error:
        raise Blocked(f"A Dask worker cannot load the job ({error}). {_INSTALL}") from error
    except BaseException as error:  # A cancelled future's error is not an Exception on every Python.
        raise BrokenExecutor(f"{type(error).__name__}: {error}") from error


def _prove_importable() -> None:
    """Do nothing. Unpickling this function imports its module, and with it all that a job needs."""


def _unpack(packed: bytes, version: str) -> Workload:
    if version != __version__:
        raise Blocked(f"A Dask worker has velodyne_eval {__version__}, expected {version}. {_INSTALL}")
    workload: Workload = pickle.loads(packed)
    return workload


def _play(workload: Workload, job: int, start: int, end: int) -> PlayedChunk:
    return workload.play(Chunk(job, start, end))
