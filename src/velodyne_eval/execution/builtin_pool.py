"""The built-in simulator as a pool: in this process, in forked workers or on a Dask cluster."""

from __future__ import annotations

from collections import deque
from typing import Generator, Sequence

from velodyne_eval.execution.pool import Assignment, Pool
from velodyne_eval.execution.readiness import Readiness
from velodyne_eval.rollout.chunks import PlayedChunk, Workload
from velodyne_eval.rollout.job import Job
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.rollout.workers import Dealer, play_all, worker_count


class BuiltinPool(Pool):
    """Plays runs on the built-in simulator. Its workers begin the next expected run while the last is finished."""

    def __init__(self) -> None:
        self._expected: deque[Assignment] = deque()
        self._dealer: Dealer | None = None  # Of the expected runs.
        self._next_job = 0  # The dealer's number for the first of them.

    def expect(self, assignments: Sequence[Assignment]) -> None:
        self.close()
        self._expected = deque(filter(_has_workers, assignments))

    def prepare(self, assignment: Assignment, stop: Stop) -> Readiness:
        return Readiness(simulator="builtin")

    def play(self, assignment: Assignment, stop: Stop) -> Generator[PlayedChunk, None, None]:
        if assignment in self._expected:
            return self._play_expected(assignment, stop)
        settings = assignment.spec.settings
        return play_all(_job(assignment), assignment.episodes, stop, settings.workers, settings.scheduler)

    def close(self) -> None:
        if self._dealer:
            self._dealer.close()
            self._dealer = None

    def _play_expected(self, assignment: Assignment, stop: Stop) -> Generator[PlayedChunk, None, None]:
        while self._expected[0] is not assignment:  # The executor has passed that one over.
            self._expected.popleft()
            self.close()
        if self._dealer is None:
            settings = assignment.spec.settings
            jobs = [_job(expected) for expected in self._expected]
            workload = Workload(jobs, [expected.episodes for expected in self._expected], many_runs=True)
            self._dealer = Dealer(workload, settings.workers, settings.scheduler)
            self._next_job = 0
        self._expected.popleft()
        job = self._next_job
        self._next_job += 1
        try:
            yield from self._dealer.chunks_of(job, stop)
        except BaseException:
            self.close()  # A worker may be stuck in this run's policy. The next run starts new ones.
            raise


def _job(assignment: Assignment) -> Job:
    return assignment.policy.builtin_job(assignment.spec.plan)


def _has_workers(assignment: Assignment) -> bool:
    settings = assignment.spec.settings
    return bool(settings.scheduler) or worker_count(settings.workers) > 1
