"""Deal a workload out to local processes or a Dask cluster, and hand its chunks back in order."""

from __future__ import annotations

import logging
import os
from collections import deque
from concurrent.futures import BrokenExecutor
from contextlib import closing
from dataclasses import replace
from typing import Generator, Iterator, Protocol

from velodyne_eval.errors import Interrupted
from velodyne_eval.policy.builtin import RandomPolicy
from velodyne_eval.policy.user_code import Predictor
from velodyne_eval.rollout.chunks import Chunk, PlayedChunk, Workload
from velodyne_eval.rollout.cluster import Cluster
from velodyne_eval.rollout.job import Job
from velodyne_eval.rollout.processes import Processes
from velodyne_eval.rollout.stop import Stop

MAX_LOSSES = 3  # In a row, with nothing finished between them.
_POLL_WALL_S = 0.05
_LEAST_EPISODES_AHEAD = 64  # So many are submitted, however small the chunks, lest one long episode idle the rest.
_log = logging.getLogger(__name__)


class Workers(Protocol):
    """Whatever plays chunks outside this process."""

    def size(self) -> int:
        """Return how many chunks can be played at once."""

    def submit(self, chunk: Chunk, /) -> None:
        """Have a chunk played when a worker is free."""

    def collect(self, chunk: Chunk, wait_wall_s: float, /) -> PlayedChunk | None:
        """Return a submitted chunk, or None if it is not done in time. Raises `BrokenExecutor` if it was lost."""

    def close(self) -> None:
        """Give up whatever is still being played."""


def worker_count(asked: int) -> int:
    """Return the number of workers that a setting asks for, where 0 is one for each core."""
    return asked or len(os.sched_getaffinity(0))


def play_all(
    job: Job, episodes: range, stop: Stop, workers: int = 1, scheduler: str | None = None
) -> Generator[PlayedChunk, None, None]:
    """Yield a job's episodes in consecutive chunks. The episodes are the same however many workers play them.

    Raises `Interrupted` if `stop` or the policy ends them early, and `Blocked` if the cluster cannot be used.
    """
    with closing(Dealer(Workload([job], [episodes]), workers, scheduler)) as dealer:
        yield from dealer.chunks_of(0, stop)


class Dealer:
    """Keeps the workers busy with a workload's chunks, across the ends of its jobs. One worker is this process."""

    def __init__(self, workload: Workload, workers: int, scheduler: str | None) -> None:
        self._workload = workload
        self._count = worker_count(workers)
        self._scheduler = scheduler
        self._workers: Workers | None = None
        self._started = False
        self._chunks: deque[Chunk] = deque()  # Those that have not been handed back.
        self._submitted: set[Chunk] = set()

    def chunks_of(self, job: int, stop: Stop) -> Iterator[PlayedChunk]:
        """Yield the chunks of the next job, which must follow one that was played to its end."""
        if not self._started:
            self._start(stop)
        while self._chunks and self._chunks[0].job == job:
            chunk = self._chunks[0]
            played = self._await(self._workers, chunk, stop) if self._workers else self._workload.play(chunk, stop)
            self._chunks.popleft()
            yield played
            if played.interruption:
                raise played.interruption

    def close(self) -> None:
        if self._workers:
            self._workers.close()

    def _start(self, stop: Stop) -> None:
        self._started = True
        if self._scheduler:
            self._workers = Cluster(self._workload, self._scheduler)
        elif self._count > 1:
            _load_kernels(self._workload.jobs[0], stop)
            self._workers = Processes(self._workload.play, self._count)
        try:
            self._chunks.extend(self._workload.chunks(self._workers.size() if self._workers else 1))
        except BrokenExecutor as error:
            raise Interrupted(f"The workers were lost: {error}") from error

    def _await(self, workers: Workers, chunk: Chunk, stop: Stop) -> PlayedChunk:
        """Wait for one chunk, and have it played again if it is lost."""
        losses = 0
        while True:
            stop.check()
            try:
                self._submit_ahead(workers)
                played = workers.collect(chunk, _POLL_WALL_S)
            except BrokenExecutor as error:
                losses += 1
                if losses > MAX_LOSSES:
                    raise Interrupted(f"Workers were lost {losses} times in a row: {error}") from error
                _log.debug("Playing %s again, because %s", chunk, error)
                self._submitted.discard(chunk)
                continue
            if played:
                self._submitted.discard(chunk)
                return played

    def _submit_ahead(self, workers: Workers) -> None:
        """Submit enough chunks that no worker waits, and few enough that their answers fit in memory."""
        episodes = 0
        for place, chunk in enumerate(self._chunks):
            if place > 2 * workers.size() and episodes >= _LEAST_EPISODES_AHEAD:
                break
            episodes += chunk.end - chunk.start
            if chunk not in self._submitted:
                workers.submit(chunk)
                self._submitted.add(chunk)


def _load_kernels(job: Job, stop: Stop) -> None:
    """Play one episode, so that the kernels are loaded before the workers are forked, and not once in each."""
    if isinstance(job.policy, Predictor):  # The user's own object might remember the episode.
        job = replace(job, policy=RandomPolicy(job.task.profile, seed=0))
    job.play(range(1), stop)
