"""Chunks: the ranges of episodes into which a run is cut, each of which one worker plays as a batch."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Iterator, Mapping, NamedTuple, Sequence

from velodyne_eval.errors import Interrupted
from velodyne_eval.rollout.episode import Episode
from velodyne_eval.rollout.job import Job
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.task.contract import Outcome

_SMALL_CHUNK = 256  # Episodes. Fewer would not fill the kernels.
_SHORT_RUN = 2 * _SMALL_CHUNK  # Episodes. A stop in a longer uncut run would lose too many.
_LARGEST_CHUNK = 8192
_GROWTH = 8  # How much larger a worker's next chunk is.
_MOST_STEPS = 4_100_000  # Episodes times the step cap: this bounds a chunk's memory.


class Chunk(NamedTuple):
    """The episodes from `start` up to `end` of one job of a `Workload`. Chunks sort in the order of their use."""

    job: int
    start: int
    end: int


@dataclass(frozen=True)
class PlayedChunk:
    """Consecutive episodes, with what was learned while they were played."""

    episodes: Sequence[Episode]
    policy_files: Mapping[str, str] = field(default_factory=dict)  # The SHA-256 of the user's files in use so far.
    incidents: Sequence[str] = ()  # What went wrong and was made good, such as a lost simulator.

    @property
    def interruption(self) -> Interrupted | None:
        """The error that cut these episodes short, if one did."""
        if self.episodes and self.episodes[-1].outcome is Outcome.INTERRUPTED:
            return Interrupted(self.episodes[-1].note)
        return None


@dataclass(frozen=True)
class Workload:
    """The jobs that every worker holds, so that a chunk only has to name one. It pickles for Dask.

    A single job is cut up among the workers. With `many_runs`, each job is cut as little as memory allows, and a
    chunk is played as a lone process would play it, by a fresh policy. So each run of a study equals a run of its
    own, even if the policy keeps something between calls.
    """

    jobs: Sequence[Job]
    episodes: Sequence[range]  # Those that are wanted of each job.
    many_runs: bool = False

    def chunks(self, workers: int) -> Iterator[Chunk]:
        """Cut all the jobs up for this many workers."""
        for number, (job, episodes) in enumerate(zip(self.jobs, self.episodes)):
            parts = _equal_parts(job, episodes) if self.many_runs else _growing_parts(job, episodes, workers)
            yield from (Chunk(number, part.start, part.stop) for part in parts)

    def play(self, chunk: Chunk, stop: Stop | None = None) -> PlayedChunk:
        """Play one chunk in this process."""
        job = self.jobs[chunk.job]
        episodes = range(chunk.start, chunk.end)
        if not self.many_runs:
            return PlayedChunk(job.play(episodes, stop), job.policy.own_files())
        job = replace(job, policy=job.policy.fresh())
        played: list[Episode] = []
        for part in _growing_parts(job, episodes, workers=1):
            played += job.play(part, stop)
            if played[-1].outcome is Outcome.INTERRUPTED:
                break
        return PlayedChunk(played, job.policy.own_files())


def _largest_chunk(job: Job) -> int:
    return max(1, min(_LARGEST_CHUNK, _MOST_STEPS // job.max_steps))


def _equal_parts(job: Job, episodes: range) -> Iterator[range]:
    size = _largest_chunk(job)
    return (episodes[start : start + size] for start in range(0, len(episodes), size))


def _growing_parts(job: Job, episodes: range, workers: int) -> Iterator[range]:
    """Cut a run so that most of it is in large chunks, which are the most efficient.

    The first are small so that a run that is stopped early has something to show, and the last so that the workers
    finish together. Each chunk ends with many steps in which only a few long episodes are left, and those steps are
    costly. So a lone worker does not cut a short run, if its policy can drive all the episodes at once.
    """
    largest = _largest_chunk(job)
    is_whole = workers == 1 and len(episodes) <= _SHORT_RUN and not job.policy.most_at_once
    start = 0
    parts = 0
    size_in_this_round = _SHORT_RUN if is_whole else _SMALL_CHUNK
    while start < len(episodes):
        size = min(size_in_this_round, largest)
        if workers > 1:
            smallest = min(_SMALL_CHUNK, math.ceil(len(episodes) / workers))
            size = min(size, max(smallest, (len(episodes) - start) // (2 * workers)))
        yield episodes[start : start + size]
        start += size
        parts += 1
        if parts % workers == 0:
            size_in_this_round = min(size_in_this_round * _GROWTH, largest)
