"""Why a run of a job is not complete. The cause decides whether repeating the command can help."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

import numpy as np

from velodyne_eval.store.files import RECORD
from velodyne_eval.store.reader import Run
from velodyne_eval.store.record import RunRecord, Status
from velodyne_eval.task.contract import Outcome


class Cause(Enum):
    """What kept a run from completing."""

    NOT_PLAYED = auto()
    INTERRUPTED = auto()  # By a signal, or by a kill.
    DEADLINE = auto()
    POLICY_FAILED = auto()
    INVALID_EPISODES = auto()
    REJECTED = auto()
    OTHER = auto()  # Such as a simulator that is not ready, or is lost. The run's reason says which.


# A stored run gives its cause only in words. These are the beginnings of its reason.
_CAUSES_BY_REASON = {
    "Interrupted by": Cause.INTERRUPTED,
    "The run has not finished": Cause.INTERRUPTED,
    "The deadline of": Cause.DEADLINE,
    "The policy": Cause.POLICY_FAILED,
    "predict gave": Cause.POLICY_FAILED,
    "The ONNX graph failed": Cause.POLICY_FAILED,
    "The controller": Cause.POLICY_FAILED,
}


class InvalidEpisode(NamedTuple):
    """An episode that has no score, and the note that says why."""

    episode: int
    note: str


@dataclass(frozen=True)
class UnfinishedRun:
    """A run that gives no result, and why."""

    folder: Path
    cause: Cause
    record: RunRecord | None = None  # None if it was not played.
    first_invalid: InvalidEpisode | None = None

    @property
    def was_only_stopped(self) -> bool:
        """Whether nothing is wrong with it, so that resuming is all that it needs."""
        return self.cause in (Cause.NOT_PLAYED, Cause.INTERRUPTED)


def open_run(folder: Path) -> Run | UnfinishedRun:
    """Return the run in `folder` if it is complete, and otherwise why it is not."""
    if not (folder / RECORD).is_file():
        return UnfinishedRun(folder, Cause.NOT_PLAYED)
    run = Run(folder)
    if run.record.status is Status.COMPLETE:
        return run
    first_invalid = _first_invalid(run)
    # Resuming keeps an invalid episode, so it is the cause even of a run that was also cut short.
    cause = Cause.INVALID_EPISODES if first_invalid else cause_of(run.record)
    return UnfinishedRun(folder, cause, run.record, first_invalid)


def cause_of(record: RunRecord) -> Cause:
    """Return what cut a run short."""
    if record.status is Status.REJECTED:
        return Cause.REJECTED
    for beginning, cause in _CAUSES_BY_REASON.items():
        if record.reason.startswith(beginning):
            return cause
    return Cause.OTHER


def _first_invalid(run: Run) -> InvalidEpisode | None:
    invalid = np.flatnonzero(run.outcomes == Outcome.INVALID.value)
    if not len(invalid):
        return None
    episode = int(invalid[0])
    return InvalidEpisode(episode, run.episode(episode).note)
