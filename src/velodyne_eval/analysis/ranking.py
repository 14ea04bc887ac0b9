"""Put checkpoints in order of merit, and name the winner once it has been tested."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Sequence

from velodyne_eval.analysis.comparison import corrected, pair_up
from velodyne_eval.analysis.measures import Rate, success_of
from velodyne_eval.analysis.unfinished import UnfinishedRun, cause_of, open_run
from velodyne_eval.errors import EvalError, ExitCode
from velodyne_eval.store.reader import Run
from velodyne_eval.store.record import RunRecord, Status

NOT_EVALUATED = "not evaluated"
_STILL_GOING = "It has not finished: it is still going, or it was killed."


@dataclass(frozen=True)
class Candidate:
    """One checkpoint file, and its run if it had one."""

    name: str
    path: Path
    status: str  # The value of a run's `Status`, or `NOT_EVALUATED`.
    reason: str = ""
    record: RunRecord | None = None
    folder: Path | None = None
    run: Run | None = None  # Only a complete run is given, and only that has a score.

    @cached_property
    def success(self) -> Rate | None:
        return success_of(self.run) if self.run else None

    @property
    def mean_return(self) -> float | None:
        if self.run and self.run.record.summary:
            return self.run.record.summary.mean_return
        return None

    @property
    def sha256(self) -> str | None:
        if self.record and self.record.checkpoint:
            return self.record.checkpoint.sha256
        return None

    @property
    def hints(self) -> dict[str, str]:
        return self.record.hints if self.record else {}


@dataclass(frozen=True)
class Standing:
    """A scored candidate's place, and how it fares against the leader."""

    rank: int  # From 1, which is the leader's.
    candidate: Candidate
    success: Rate
    record: RunRecord
    worse: bool = False  # Whether it is shown to be worse than the leader. If not, they are too close to call.
    adjusted_p: float | None = None  # None for the leader itself.


@dataclass(frozen=True)
class RankingResult:
    """The standings of a ranking. It is complete only once the leader has been tested."""

    candidates: Sequence[Candidate]  # In the order in which they were entered.
    standings: Sequence[Standing]
    test: Candidate | None  # The leader's complete run on the test scenarios.
    status: Status
    reason: str
    exit_code: ExitCode
    unfinished: UnfinishedRun | None = None  # The run that kept it from completing, if one did.

    @property
    def leader(self) -> Candidate | None:
        """The first in the standings, tested or not."""
        return self.standings[0].candidate if self.standings else None

    @property
    def winner(self) -> Candidate | None:
        """The leader of a complete ranking."""
        return self.leader if self.status is Status.COMPLETE else None

    @property
    def not_ranked(self) -> list[Candidate]:
        return [candidate for candidate in self.candidates if not candidate.run]

    @property
    def too_close_to_call(self) -> int:
        """How many of the others are not shown to be worse than the leader."""
        return sum(not standing.worse for standing in self.standings[1:])


def order_candidates(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Return the scored candidates, the best first: by goals, then by mean return, and among equals the earlier."""
    scored = [candidate for candidate in candidates if candidate.run]
    return sorted(scored, key=_merit, reverse=True)


def summarise_ranking(
    candidates: Sequence[Candidate], test: Candidate | None, error: EvalError | None
) -> RankingResult:
    """Decide a ranking's standings, status and exit code.

    `test` is the leader's run on the test scenarios, complete or not, and `error` is whatever ended the ranking
    early. With neither, the ranking is still going.
    """
    standings = _standings(order_candidates(candidates))
    if error is None and test and test.run:
        return RankingResult(tuple(candidates), standings, test, Status.COMPLETE, "", ExitCode.OK)
    if error is None:
        return RankingResult(tuple(candidates), standings, None, Status.INCOMPLETE, _STILL_GOING, ExitCode.INCOMPLETE)
    return RankingResult(
        candidates=tuple(candidates),
        standings=standings,
        test=None,
        status=Status.of(error.exit_code),
        reason=str(error),
        exit_code=error.exit_code,
        unfinished=_obstacle(candidates, test, has_leader=bool(standings)),
    )


def _merit(candidate: Candidate) -> tuple[int, float]:
    goals = candidate.success.count if candidate.success else 0
    return goals, candidate.mean_return or 0.0


def _standings(ordered: Sequence[Candidate]) -> list[Standing]:
    runs = [candidate.run for candidate in ordered if candidate.run]
    if not runs:
        return []
    leading_run = runs[0]
    pairs = corrected([pair_up("best", "other", leading_run, run) for run in runs[1:]], len(runs))
    standings = [Standing(1, ordered[0], success_of(leading_run), leading_run.record)]
    for candidate, run, pair in zip(ordered[1:], runs[1:], pairs):
        rank = len(standings) + 1
        standings.append(Standing(rank, candidate, success_of(run), run.record, pair.differs, pair.adjusted_p))
    return standings


def _obstacle(candidates: Sequence[Candidate], test: Candidate | None, has_leader: bool) -> UnfinishedRun | None:
    """Find the run that kept the ranking from naming a winner."""
    if test:
        return _unfinished_run(test)
    for candidate in candidates:
        if candidate.status in (Status.INCOMPLETE, Status.BLOCKED) and candidate.folder and candidate.record:
            return UnfinishedRun(candidate.folder, cause_of(candidate.record), candidate.record)
    # Invalid episodes only take a candidate out of the standings, so they are in the way only if no other has a score.
    invalid = [candidate for candidate in candidates if candidate.status == Status.INVALID]
    if invalid and not has_leader:
        return _unfinished_run(invalid[0])
    return None


def _unfinished_run(candidate: Candidate) -> UnfinishedRun | None:
    if candidate.folder is None:
        return None
    run = open_run(candidate.folder)
    return run if isinstance(run, UnfinishedRun) else None
