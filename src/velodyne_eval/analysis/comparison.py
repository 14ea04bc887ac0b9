"""Compare runs episode by episode."""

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
    left_out: int
    only_first: list[int]  # The episodes in which only the first reached the goal.
    only_second: list[int]
    difference: float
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
        counts = len(self.only_first), len(self.only_second), self.episodes
        return None if self.better else statistics.pairs_to_tell(*counts, self.tests)


def pair_up(first: str, second: str, ours: np.ndarray, theirs: np.ndarray, scored: np.ndarray | None = None) -> Pair:
    """`ours` and `theirs` say which episodes reached the goal."""
    scored = np.ones(len(ours), bool) if scored is None else scored
    total = int(scored.sum())
    if not total:
        raise InputError(f"No episode was scored in both {first} and {second}, so there is nothing to compare.")
    won, lost = (np.flatnonzero(scored & a & ~b).tolist() for a, b in ((ours, theirs), (theirs, ours)))
    p, interval = statistics.mcnemar_p(len(won), len(lost)), statistics.paired_interval(len(won), len(lost), total)
    return Pair(first, second, total, len(ours) - total, won, lost, (len(won) - len(lost)) / total, interval, p, p)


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
    pairs = [
        pair_up(a, b, runs[a].reached, runs[b].reached, runs[a].scored & runs[b].scored)
        for a, b in combinations(runs, 2)
    ]
    return corrected(pairs, len(runs))
