"""Compare runs scenario by scenario."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import combinations, zip_longest
from typing import Mapping, Sequence

import numpy as np

from velodyne_eval.analysis import statistics
from velodyne_eval.analysis.comparability import Setup, require_comparable
from velodyne_eval.analysis.measures import Rate, rate, success_of
from velodyne_eval.analysis.simulators import SIMULATOR_LABELS
from velodyne_eval.errors import InputError
from velodyne_eval.store.reader import Run
from velodyne_eval.store.record import RunRecord, Status


@dataclass(frozen=True)
class Pair:
    """The success of two runs over the episodes that both scored. Differences are the first less the second."""

    first: str
    second: str
    episodes: int
    scenarios: int  # How many different ones those are.
    left_out: int
    only_first: list[int]  # The episodes in which only the first reached the goal.
    only_second: list[int]
    difference: float
    mean_square: float  # Of the scenarios' differences.
    interval: tuple[float, float]
    p: float
    adjusted_p: float
    tests: int = 1

    @property
    def differs(self) -> bool:
        """Whether the difference in success is too large to be chance."""
        return self.adjusted_p < statistics.ALPHA

    @property
    def better(self) -> str | None:
        """The name of the run with more success, or None if they are too close to call."""
        if not self.differs:
            return None
        return self.first if self.difference > 0 else self.second

    @property
    def repeats_one_scenario(self) -> bool:
        """Whether all the episodes are repeats of a single scenario, which allows no verdict."""
        return self.scenarios == 1 and self.episodes > 1

    @property
    def episodes_to_tell(self) -> int | None:
        """About how many episodes would show the difference, were it the true one. None if that does not apply."""
        if self.differs or self.repeats_one_scenario:
            return None
        scenarios = statistics.pairs_to_tell(self.difference, self.mean_square, self.tests)
        if scenarios is None:
            return None
        return round(scenarios * self.episodes / self.scenarios)


@dataclass(frozen=True)
class ComparedPair:
    """All that a comparison says of two of its runs."""

    success: Pair
    first: RunRecord
    second: RunRecord
    same_outcome: Rate
    return_difference: float
    return_interval: tuple[float, float] | None

    @property
    def across_simulators(self) -> bool:
        return self.first.simulator != self.second.simulator

    @property
    def same_policy(self) -> bool:
        first = self.first.checkpoint
        second = self.second.checkpoint
        if first and second:
            return first.identity == second.identity
        return not first and not second and self.first.policy == self.second.policy

    @property
    def better(self) -> str | None:
        """The verdict: the better run's name. A difference between simulators is no verdict on a policy."""
        return None if self.across_simulators else self.success.better


@dataclass(frozen=True)
class ComparisonResult:
    """Every pair of two or more runs that met the same scenarios."""

    runs: Mapping[str, Run]  # By name.
    successes: Mapping[str, Rate]
    pairs: Sequence[ComparedPair]
    invalid: Sequence[str]  # The names of the runs that have invalid episodes.
    scored_by_all: np.ndarray  # The numbers of those episodes.
    disputed: Sequence[int]  # Those among them in which only one of some pair reached the goal, each side's in turn.


def compare(runs: Mapping[str, Run], across_simulators: bool = False) -> ComparisonResult:
    """Compare every pair of the named runs. Raises `InputError` unless they can be compared."""
    _require_finished(runs)
    first_name, *other_names = runs
    first = runs[first_name]
    for name in other_names:
        require_comparable(first_name, name, Setup.of(first), Setup.of(runs[name]))
    if not across_simulators:
        _require_one_simulator(runs)
    pairs = [pair_up(one, other, runs[one], runs[other]) for one, other in combinations(runs, 2)]
    pairs = corrected(pairs, len(runs))
    scored_by_all = np.logical_and.reduce([run.scored for run in runs.values()])
    return ComparisonResult(
        runs=runs,
        successes={name: success_of(run) for name, run in runs.items()},
        pairs=[_in_full(pair, runs[pair.first], runs[pair.second]) for pair in pairs],
        invalid=[name for name, run in runs.items() if run.record.status is Status.INVALID],
        scored_by_all=np.flatnonzero(scored_by_all),
        disputed=[episode for episode in _disputed(pairs) if scored_by_all[episode]],
    )


def pair_up(first: str, second: str, ours: Run, theirs: Run) -> Pair:
    """Test the difference in success between two runs, which `first` and `second` name."""
    scored = ours.scored & theirs.scored
    episodes = int(scored.sum())
    if not episodes:
        raise InputError(f"No episode was scored in both {first} and {second}, so there is nothing to compare.")
    episode_gains = (ours.reached.astype(int) - theirs.reached) * scored
    scenario_gains = np.bincount(ours.scenario_ids, episode_gains).astype(int)
    repeats = np.bincount(ours.scenario_ids, scored).astype(int)
    difference, mean_square, trials = statistics.paired_moments(scenario_gains, repeats)
    p = statistics.paired_p(scenario_gains)
    return Pair(
        first=first,
        second=second,
        episodes=episodes,
        scenarios=int(np.count_nonzero(repeats)),
        left_out=len(ours) - episodes,
        only_first=np.flatnonzero(episode_gains > 0).tolist(),
        only_second=np.flatnonzero(episode_gains < 0).tolist(),
        difference=difference,
        mean_square=mean_square,
        interval=statistics.paired_interval(difference, mean_square, trials),
        p=p,
        adjusted_p=p,
    )


def corrected(pairs: Sequence[Pair], runs: int) -> list[Pair]:
    """Adjust each pair's p for all the pairs among `runs` runs.

    Untested pairs count too, because the tested ones were picked by their results.
    """
    tests = runs * (runs - 1) // 2
    untested = [1.0] * (tests - len(pairs))
    adjusted = statistics.holm([pair.p for pair in pairs] + untested)
    return [replace(pair, adjusted_p=p, tests=tests) for pair, p in zip(pairs, adjusted)]


def _require_finished(runs: Mapping[str, Run]) -> None:
    for name, run in runs.items():
        status = run.record.status
        if status not in (Status.COMPLETE, Status.INVALID):
            raise InputError(f"Cannot compare {name}: it is {status.value}. Only finished runs are compared.")


def _require_one_simulator(runs: Mapping[str, Run]) -> None:
    simulators = dict.fromkeys(SIMULATOR_LABELS[run.record.simulator] for run in runs.values())
    if len(simulators) > 1:
        raise InputError(
            f"Cannot compare {' with '.join(runs)}: they differ in the simulator, {' and '.join(simulators)}. "
            "To see how two simulators agree, give --across-simulators."
        )


def _in_full(pair: Pair, ours: Run, theirs: Run) -> ComparedPair:
    scored = ours.scored & theirs.scored
    scenario_ids = ours.scenario_ids[scored]
    same_outcomes = int((ours.outcomes == theirs.outcomes)[scored].sum())
    return_gains = (ours.returns - theirs.returns)[scored]
    return ComparedPair(
        success=pair,
        first=ours.record,
        second=theirs.record,
        same_outcome=rate(same_outcomes, scenario_ids),
        return_difference=float(np.mean(return_gains)),
        return_interval=statistics.bootstrap_interval(return_gains, scenario_ids),
    )


def _disputed(pairs: Sequence[Pair]) -> list[int]:
    wins_by_side = []
    for pair in pairs:
        wins_by_side += [pair.only_first, pair.only_second]
    in_turn = [episode for turn in zip_longest(*wins_by_side) for episode in turn if episode is not None]
    return list(dict.fromkeys(in_turn))
