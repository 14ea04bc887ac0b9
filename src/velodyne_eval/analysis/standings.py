"""Which method is best in each world and condition of a study, and which others are surely worse."""

from __future__ import annotations

import math
from enum import Enum
from itertools import combinations
from typing import Mapping, NamedTuple, Tuple

import numpy as np

from velodyne_eval.analysis.seeds import Goals
from velodyne_eval.analysis.statistics import ALPHA, holm, paired_p

Column = Tuple[str, str]  # A world and a condition. All the methods in a column played the same scenarios.
_LEAST_P = 1e-30  # The search for p stops here.


class Standing(str, Enum):
    """A method's verdict among those that played the same scenarios."""

    BEST = "best"  # It has the highest mean. That alone does not show that it is better than any other.
    TOO_CLOSE = "too_close"
    WORSE = "worse"  # Some other method is surely better, so this one is not the best.


class Verdict(NamedTuple):
    """How one method stands against those ahead of it."""

    standing: Standing
    behind: float  # The best method's success less its own.
    adjusted_p: float | None  # The least against any method ahead of it. None for the best itself.


class _SeedError(NamedTuple):
    """How uncertain its few training seeds leave a method's mean success."""

    variance: float
    freedom: int  # Its degrees of freedom.


def judge(columns: Mapping[Column, Mapping[str, Goals]]) -> dict[Column, dict[str, Verdict]]:
    """Give a verdict on each method in each column of a study.

    Any method could have come out best, so every pair in every column is tested. Holm's adjustment over them all keeps
    the chance of any false "worse" in the whole study within `ALPHA`. A method may lose to any other, and not only to
    the best, whose own few seeds may be too uncertain to show even a large lead.
    """
    pairs = [(column, one, other) for column, goals in columns.items() for one, other in combinations(goals, 2)]
    p_values = holm([lead_p(columns[column][one], columns[column][other]) for column, one, other in pairs])
    adjusted = {(column, frozenset((one, other))): p for (column, one, other), p in zip(pairs, p_values)}
    verdicts: dict[Column, dict[str, Verdict]] = {}
    for column, goals in columns.items():
        means = {method: float(each.reached.mean()) for method, each in goals.items()}
        ranked = sorted(means, key=means.__getitem__, reverse=True)
        verdicts[column] = {}
        for method, mean in means.items():
            ahead = ranked[: ranked.index(method)]
            p = min((adjusted[column, frozenset((other, method))] for other in ahead), default=None)
            verdicts[column][method] = Verdict(_standing(p), means[ranked[0]] - mean, p)
    return verdicts


def _standing(adjusted_p: float | None) -> Standing:
    if adjusted_p is None:
        return Standing.BEST
    return Standing.WORSE if adjusted_p < ALPHA else Standing.TOO_CLOSE


def lead_p(one: Goals, other: Goals) -> float:
    """Return the two-sided p of the test that two methods have the same success, paired by scenario.

    A lead must exceed a margin with two parts, which are added as squares. One is Welch's, for the spread of the
    training seeds. The other is McNemar's, for the scenarios on which the methods differ. Each also holds the noise of
    single episodes, so the test errs towards no verdict. Two single policies have no seeds to allow for, and get the
    exact test that `compare` makes.
    """
    gains = np.bincount(one.scenario_ids, one.by_episode - other.by_episode)
    errors = [_seed_error(goals) for goals in (one, other) if len(goals.rates) > 1]
    if not errors:
        return paired_p(gains.astype(int))
    episodes = len(one.scenario_ids)
    continuity = float(np.abs(gains).max())  # Few scenarios make coarse steps, so one of them is not counted.
    lead = max(abs(float(gains.sum())) - continuity, 0.0) / episodes
    seed_variance = sum(error.variance for error in errors)
    scenario_variance = float(np.square(gains).sum()) / episodes**2
    return _level_of_margin(lead, seed_variance, _freedom(errors), scenario_variance)


def _seed_error(goals: Goals) -> _SeedError:
    seeds = len(goals.rates)
    return _SeedError(float(goals.rates.var(ddof=1)) / seeds, seeds - 1)


def _freedom(errors: list[_SeedError]) -> float:
    """Return Welch and Satterthwaite's degrees of freedom, but no more than if each method had the fewest seeds.

    Without that bound, two seeds that agree by chance would borrow the certainty of another method's many.
    """
    most = len(errors) * min(error.freedom for error in errors)
    spread = sum(error.variance**2 / error.freedom for error in errors)
    return min(sum(error.variance for error in errors) ** 2 / spread, most) if spread else most


def _level_of_margin(lead: float, seed_variance: float, freedom: float, scenario_variance: float) -> float:
    """Return the two-sided level of significance at which the margin of error equals the lead."""
    from scipy.optimize import brentq
    from scipy.special import ndtri, stdtrit

    def excess(log_level: float) -> float:
        tail = math.exp(log_level) / 2
        return float(stdtrit(freedom, tail) ** 2 * seed_variance + ndtri(tail) ** 2 * scenario_variance - lead**2)

    if excess(0.0) >= 0:
        return 1.0
    if excess(math.log(_LEAST_P)) <= 0:
        return _LEAST_P
    return math.exp(brentq(excess, math.log(_LEAST_P), 0.0, xtol=1e-6))
