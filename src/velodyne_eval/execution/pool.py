"""The one interface to whatever plays a run's episodes: processes, a cluster, Gazebos or the nodes of a launch."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Generator, Mapping, Sequence

from velodyne_eval.config.spec import RunSpec
from velodyne_eval.execution.admission import AdmittedPolicy
from velodyne_eval.execution.readiness import Readiness
from velodyne_eval.rollout.chunks import PlayedChunk
from velodyne_eval.rollout.stop import Stop


@dataclass(frozen=True, eq=False)
class Assignment:
    """What a pool is asked to play: the rest of a run, with its admitted policy."""

    spec: RunSpec
    policy: AdmittedPolicy
    finished: Mapping[str, int]  # By outcome, the episodes that the run's folder already holds.

    @property
    def episodes(self) -> range:
        """The episodes that are left."""
        return range(sum(self.finished.values()), self.spec.plan.episodes)


class Pool(ABC):
    """Plays one run after another. It writes no file, and starts no clock."""

    def expect(self, assignments: Sequence[Assignment]) -> None:  # noqa: B027 - Most pools have no use for this.
        """Take note of the runs that will be asked for, in this order, so as to get ahead with them."""

    @abstractmethod
    def prepare(self, assignment: Assignment, stop: Stop) -> Readiness:
        """Start or find the simulator, and say whether it is fit for the run."""

    @abstractmethod
    def play(self, assignment: Assignment, stop: Stop) -> Generator[PlayedChunk, None, None]:
        """Yield the episodes of the prepared run in order, or raise the `EvalError` that ends it early.

        A chunk is on disk by the time that the next is asked for. If the generator is closed early, `stop` says why.
        """

    @abstractmethod
    def close(self) -> None:
        """End whatever the pool has started."""
