"""Choose which of a built-in run's scenarios to play on Gazebo, and estimate from those what all would give there."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Sequence

import numpy as np

from velodyne_eval.analysis import strata
from velodyne_eval.analysis.statistics import Z
from velodyne_eval.analysis.strata import Stratum
from velodyne_eval.analysis.unfinished import UnfinishedRun, open_run
from velodyne_eval.errors import EvalError, ExitCode, InputError
from velodyne_eval.store.reader import Run
from velodyne_eval.store.record import Status

DEFAULT_EPISODES = 60
_PRECISIONS = 0.1, 0.075, 0.05, 0.03, 0.02, 0.01
_USUAL_STEPS_PER_S = 5.0  # Of one Gazebo with the reference's lidar, until a live run has measured it.
_RESET_STEPS = 8  # A reset takes as long as this many steps.
_LEAST_VARIANCE = 0.01  # A run without any failure does not show that Gazebo would have none.
_STILL_GOING = "It is still going, or it was killed."


class Cost(NamedTuple):
    """What it takes to reach one precision."""

    precision: float  # Half the width of the 95% interval.
    episodes: int
    plain_episodes: int  # What a plain random sample would take, by the normal approximation.
    minutes: float


class Disagreement(NamedTuple):
    """An episode that ended otherwise on the live simulator than on the built-in one."""

    run: int  # Which of the design's runs it belongs to.
    episode: int  # Its number in the built-in run.
    played_as: int  # Its number in the live run.
    builtin: str  # The outcome on the built-in simulator.
    live: str


@dataclass(frozen=True)
class ConfirmationDesign:
    """Which scenarios a confirmation plays, and what that is expected to give and to cost."""

    runs: Sequence[Run]  # One built-in run, or two to be compared.
    chances: np.ndarray  # (run, episode): the share of the replays that reached the goal.
    strata: Sequence[Stratum]
    samples: Sequence[np.ndarray]  # The episodes drawn from each stratum.
    chosen: np.ndarray  # All of those, in the order in which they are played.

    @property
    def paired(self) -> bool:
        """Whether the difference between two runs is estimated, and not the success of one."""
        return len(self.runs) > 1

    @property
    def scenarios(self) -> int:
        """How many there are to choose from."""
        return len(self.runs[0])

    @property
    def builtin_value(self) -> float:
        """What the built-in simulator gave for the quantity that is estimated."""
        return float(_scores(self.runs).mean())

    @property
    def expected_half_width(self) -> float:
        return strata.expected_half_width(self.strata, len(self.chosen), self.paired)

    @property
    def expected_minutes(self) -> float:
        return self._minutes(len(self.chosen), _USUAL_STEPS_PER_S)

    def costs(self, steps_per_s: float = _USUAL_STEPS_PER_S) -> list[Cost]:
        """Return the cost of each usual precision that the run has enough scenarios for. There may be none."""
        variance = max(float(_scores(self.runs).var()) or self._variance_of_replays(), _LEAST_VARIANCE)
        costs = []
        for precision in _PRECISIONS:
            episodes = strata.sample_for(self.strata, precision, self.paired)
            if episodes:
                plain_episodes = round(variance * (Z / precision) ** 2)
                costs.append(Cost(precision, episodes, plain_episodes, self._minutes(episodes, steps_per_s)))
        return costs

    def _variance_of_replays(self) -> float:
        """Exported failures all end alike in their own run, but their replays show that Gazebo's need not."""
        means = self.chances.mean(axis=1)
        if self.paired:
            return float((self.chances * (1 - self.chances)).sum(axis=0).mean() + np.diff(self.chances, axis=0).var())
        return float(means[0] * (1 - means[0]))

    def _minutes(self, episodes: int, steps_per_s: float) -> float:
        """Split episodes are the long ones, so the steps are counted by stratum."""
        steps = np.sum([run.steps + _RESET_STEPS for run in self.runs], axis=0)
        sizes = strata.allocate(self.strata, episodes)
        expected_steps = sum(size * steps[stratum.episodes].mean() for size, stratum in zip(sizes, self.strata))
        return float(expected_steps / steps_per_s / 60)


@dataclass(frozen=True)
class ConfirmationResult:
    """What a confirmation found. Only a complete one has an estimate, and the fields that follow it."""

    design: ConfirmationDesign
    status: Status
    reason: str
    exit_code: ExitCode
    unfinished: UnfinishedRun | None = None  # The live run that kept it from completing, if one did.
    estimate: float | None = None  # Of success or, for two runs, of the first's minus the second's.
    interval: tuple[float, float] | None = None
    better: int | None = None  # Which of two runs is shown to be better on the live simulator: 0, 1 or neither.
    played: Sequence[Run] = ()  # For each of the design's runs, its live run of the chosen episodes.
    stratum_means: Sequence[float] = ()
    disagreements: Sequence[Disagreement] = ()
    costs: Sequence[Cost] = ()


def design_confirmation(
    runs: Sequence[Run], chances: np.ndarray, episodes: int | None, precision: float | None, seed: int
) -> ConfirmationDesign:
    """Draw `episodes` scenarios, or enough for `precision`. Raises `InputError` if the runs cannot give that.

    `chances` has a row for each run, with the share of each episode's replays that reached the goal.
    """
    all_strata = strata.stratify(chances)
    count = _sample_size(all_strata, len(runs[0]), episodes, precision, paired=len(runs) > 1)
    samples = strata.draw(all_strata, count, np.random.default_rng(seed))
    return ConfirmationDesign(runs, chances, all_strata, samples, np.sort(np.concatenate(samples)))


def pending_confirmation(design: ConfirmationDesign) -> ConfirmationResult:
    """Return the result that stands in while the live runs are played."""
    return ConfirmationResult(design, Status.INCOMPLETE, _STILL_GOING, ExitCode.INCOMPLETE)


def summarise_confirmation(
    design: ConfirmationDesign, live_folders: Sequence[Path], error: EvalError | None
) -> ConfirmationResult:
    """Read the live runs, one for each of the design's runs, and decide the result.

    `error` is whatever ended the confirmation early. There is no estimate unless every live run is complete.
    """
    played = []
    for folder in live_folders:
        run = open_run(folder)
        if isinstance(run, UnfinishedRun):
            return _without_estimate(design, error or _error_of(run), run)
        played.append(run)
    if error:
        return _without_estimate(design, error, None)
    return _with_estimate(design, played)


def _sample_size(
    all_strata: Sequence[Stratum], total: int, episodes: int | None, precision: float | None, paired: bool
) -> int:
    if precision:
        needed = strata.sample_for(all_strata, precision, paired)
        if needed is None:
            best = strata.expected_half_width(all_strata, total, paired)
            raise InputError(
                f"All {total:,} episodes would give only a precision of {best:.3f}. Make a longer run to confirm."
            )
        return needed
    count = episodes or min(DEFAULT_EPISODES, total)
    least = strata.least_sample(all_strata)
    if not least <= count <= total:
        raise InputError(f"episodes is {count:,}, expected {least} to {total:,}, the run's own.")
    return count


def _error_of(run: UnfinishedRun) -> EvalError:
    if run.record is None:
        return EvalError(f"The run in {run.folder} was not played.")
    error = EvalError(f"The run in {run.folder} is {run.record.status.value}. {run.record.reason}")
    error.exit_code = ExitCode(run.record.exit_code)
    return error


def _without_estimate(design: ConfirmationDesign, error: EvalError, run: UnfinishedRun | None) -> ConfirmationResult:
    return ConfirmationResult(design, Status.of(error.exit_code), str(error), error.exit_code, unfinished=run)


def _with_estimate(design: ConfirmationDesign, played: Sequence[Run]) -> ConfirmationResult:
    live_scores = _scores(played)
    scores_by_stratum = [live_scores[np.searchsorted(design.chosen, sample)] for sample in design.samples]
    estimate = strata.estimate(design.strata, scores_by_stratum, design.paired)
    return ConfirmationResult(
        design=design,
        status=Status.COMPLETE,
        reason="",
        exit_code=ExitCode.OK,
        estimate=estimate.value,
        interval=estimate.interval,
        better=_better_run(estimate.interval) if design.paired else None,
        played=played,
        stratum_means=[float(scores.mean()) for scores in scores_by_stratum],
        disagreements=_disagreements(design, played),
        costs=design.costs(played[0].record.timing.steps_per_s or _USUAL_STEPS_PER_S),
    )


def _better_run(difference_interval: tuple[float, float]) -> int | None:
    low, high = difference_interval
    if low > 0:
        return 0
    if high < 0:
        return 1
    return None


def _disagreements(design: ConfirmationDesign, played: Sequence[Run]) -> list[Disagreement]:
    disagreements = []
    for number, (builtin_run, live_run) in enumerate(zip(design.runs, played)):
        for played_as, episode in enumerate(design.chosen.tolist()):
            builtin_outcome = builtin_run.outcomes[episode]
            live_outcome = live_run.outcomes[played_as]
            if builtin_outcome != live_outcome:
                disagreements.append(Disagreement(number, episode, played_as, builtin_outcome, live_outcome))
    return disagreements


def _scores(runs: Sequence[Run]) -> np.ndarray:
    """For each episode, 1 for a goal and 0 for none. Of two runs, the first's minus the second's."""
    scores = runs[0].reached.astype(float)
    if len(runs) > 1:
        scores -= runs[1].reached
    return np.asarray(scores)
