"""Compare runs scenario by scenario."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Mapping, Sequence

import numpy as np

from velodyne_eval.analysis import statistics
from velodyne_eval.analysis.conditions import require_comparable
from velodyne_eval.errors import InputError
from velodyne_eval.store.reader import Run
from velodyne_eval.store.record import Status


@dataclass(frozen=True)
class Pair:
    """Two runs over the episodes that both scored. Differences are the first less the second."""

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
    def better(self) -> str | None:
        if self.adjusted_p >= statistics.ALPHA:
            return None
        return self.first if self.difference > 0 else self.second

    @property
    def episodes_to_tell(self) -> int | None:
        if self.better or self.scenarios == 1 < self.episodes:
            return None
        scenarios = statistics.pairs_to_tell(self.difference, self.mean_square, self.tests)
        return scenarios and round(scenarios * self.episodes / self.scenarios)


def pair_up(first: str, second: str, ours: Run, theirs: Run) -> Pair:
    scored = ours.scored & theirs.scored
    total = int(scored.sum())
    if not total:
        raise InputError(f"No episode was scored in both {first} and {second}, so there is nothing to compare.")
    gains = (ours.reached.astype(int) - theirs.reached) * scored
    won, lost = np.flatnonzero(gains > 0).tolist(), np.flatnonzero(gains < 0).tolist()
    repeats, gains = (np.bincount(ours.units, values).astype(int) for values in (scored, gains))
    difference, mean_square, trials = statistics.paired_moments(gains, repeats)
    p, interval = statistics.paired_p(gains), statistics.paired_interval(difference, mean_square, trials)
    sizes = total, int(np.count_nonzero(repeats)), len(ours) - total
    return Pair(first, second, *sizes, won, lost, difference, mean_square, interval, p, p)


def corrected(pairs: Sequence[Pair], runs: int) -> list[Pair]:
    """Adjust for every pair of so many runs, even if only some were tested: those were picked by their results."""
    tests = runs * (runs - 1) // 2
    adjusted = statistics.holm([pair.p for pair in pairs] + [1.0] * (tests - len(pairs)))
    return [replace(pair, adjusted_p=p, tests=tests) for pair, p in zip(pairs, adjusted)]


def compare(runs: Mapping[str, Run]) -> list[Pair]:
    """Every pair of the named runs. Raises `InputError` unless they can be compared."""
    for name, run in runs.items():
        if run.record.status not in (Status.COMPLETE, Status.INVALID):
            raise InputError(
                f"Cannot compare {name}: it is {run.record.status.value}. Only finished runs are compared."
            )
    (first_name, first), *others = runs.items()
    for name, run in others:
        require_comparable(first_name, name, first.record, first.places, run)
    pairs = [pair_up(a, b, runs[a], runs[b]) for a, b in combinations(runs, 2)]
    return corrected(pairs, len(runs))
