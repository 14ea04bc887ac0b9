"""Intervals and tests. They do without scipy.stats, which takes over a second to import."""

from __future__ import annotations

import math
from statistics import NormalDist
from typing import NamedTuple, Sequence

import numpy as np

Z = 1.959963984540054  # Within this many standard deviations lie 95% of a normal distribution.
ALPHA = 0.05
POWER = 0.8
_BOOTSTRAP_SEED = 0
_RESAMPLES = 2000
_MANY_SCENARIOS = 10_000  # Above this, half as many resamples are drawn.
_VALUES_AT_ONCE = 200_000  # This bounds the bootstrap's memory.


class PairedMoments(NamedTuple):
    """The scenarios' differences in success between two runs, in three numbers."""

    difference: float  # Their mean.
    mean_square: float
    trials: float  # How many independent trials the scenarios are worth.


def wilson_interval(successes: float, trials: float) -> tuple[float, float]:
    """Return Wilson's 95% score interval of a rate.

    It equals that of scipy.stats.binomtest, which every run would wait over a second to import.
    """
    centre = (successes + Z * Z / 2) / (trials + Z * Z)
    half_width = Z * math.sqrt(successes * (trials - successes) / trials + Z * Z / 4) / (trials + Z * Z)
    low = centre - half_width if successes else 0.0
    high = centre + half_width if successes < trials else 1.0
    return low, high


def effective_count(scenario_ids: np.ndarray) -> float:
    """How many independent trials some episodes are worth, if repeats of one scenario tell nothing new.

    This is Kish's effective sample size. With equal repeats it is the number of scenarios.
    """
    return len(scenario_ids) ** 2 / float(np.square(np.bincount(scenario_ids)).sum())


def rate_interval(count: int, scenario_ids: np.ndarray) -> tuple[float, float]:
    """Return Wilson's interval for `count` among some episodes. Each is given by its scenario's id."""
    trials = effective_count(scenario_ids)
    successes = trials if count == len(scenario_ids) else count * (trials / len(scenario_ids))
    return wilson_interval(successes, trials)


def bootstrap_interval(values: np.ndarray, scenario_ids: np.ndarray | None = None) -> tuple[float, float] | None:
    """Return the seeded percentile interval of the mean, drawing whole scenarios; None for fewer than two.

    The method is that of scipy.stats.bootstrap, whose import would take longer than a thousand episodes.
    """
    if scenario_ids is None:
        scenario_ids = np.arange(len(values))
    all_counts = np.bincount(scenario_ids)
    counts = all_counts[all_counts > 0]
    sums = np.bincount(scenario_ids, values)[all_counts > 0]
    scenarios = len(sums)
    if scenarios < 2:
        return None
    has_repeats = scenarios < len(values)
    rng = np.random.default_rng(_BOOTSTRAP_SEED)
    resamples = _RESAMPLES if scenarios <= _MANY_SCENARIOS else _RESAMPLES // 2
    batch = 1 + _VALUES_AT_ONCE // scenarios
    means = []
    for done in range(0, resamples, batch):
        drawn = rng.integers(0, scenarios, (min(batch, resamples - done), scenarios))
        episodes = counts[drawn].sum(axis=1) if has_repeats else scenarios
        means.append(sums[drawn].sum(axis=1) / episodes)
    low, high = np.quantile(np.concatenate(means), [ALPHA / 2, 1 - ALPHA / 2])
    return float(low), float(high)


def paired_p(gains: np.ndarray) -> float:
    """Return the p of the exact two-sided sign-flip test, from how many more goals one side had in each scenario.

    Without repeats every gain is -1, 0 or 1, and this is McNemar's exact test.
    """
    sizes, counts = np.unique(np.abs(gains[gains != 0]), return_counts=True)
    lesser = int(min(gains[gains > 0].sum(), -gains[gains < 0].sum()))
    chances = np.ones(1)  # Of each sum of the gains that go to one side, up to the lesser side's.
    for size, count in zip(sizes.tolist(), counts.tolist()):
        chances_of_size = np.zeros(lesser + 1)
        chances_of_size[::size] = _chances_of_heads(np.arange(lesser // size + 1), count)
        chances = np.convolve(chances, chances_of_size)[: lesser + 1]
    return min(1.0, 2 * float(chances.sum()))


def _chances_of_heads(heads: np.ndarray, tosses: int) -> np.ndarray:
    """Return the chance of each of these counts of heads, in so many tosses of a fair coin."""
    from scipy.special import gammaln

    log_ways = gammaln(tosses + 1) - gammaln(heads + 1) - gammaln(tosses - heads + 1)
    return np.asarray(np.exp(log_ways - tosses * math.log(2)))


def unpaired_p(count: int, of: int, other_count: int, other_of: int) -> float:
    """Return the two-sided p of Fisher's exact test that two rates are equal, as twice that of the nearer tail.

    scipy.stats has this test, but takes longer to import than a command takes to do all its statistics.
    """
    from scipy.special import gammaln

    successes = count + other_count
    ours = np.arange(max(0, successes - other_of), min(of, successes) + 1)  # The counts that ours could have had.
    theirs = successes - ours
    logs = -(gammaln(ours + 1) + gammaln(of - ours + 1) + gammaln(theirs + 1) + gammaln(other_of - theirs + 1))
    chances = np.exp(logs - logs.max())
    return min(1.0, 2 * float(min(chances[ours <= count].sum(), chances[ours >= count].sum()) / chances.sum()))


def at_most_p(count: int, of: int, chance: float) -> float:
    """Return the chance of so few successes or fewer, if each trial has this chance."""
    from scipy.special import bdtr

    return float(bdtr(count, of, chance)) if of else 1.0


def paired_moments(gains: np.ndarray, repeats: np.ndarray) -> PairedMoments:
    """Sum up how many more goals one side had in each scenario. `repeats` has each scenario's count of episodes."""
    episodes = float(repeats.sum())
    squared_repeats = float(np.square(repeats).sum())
    return PairedMoments(
        difference=float(gains.sum()) / episodes,
        mean_square=float(np.square(gains).sum()) / squared_repeats,
        trials=episodes**2 / squared_repeats,
    )


def paired_interval(difference: float, mean_square: float, trials: float) -> tuple[float, float]:
    """Return Bonett and Price's interval of a difference in success: Wald's, after one win and one loss are added."""
    centre = difference * trials / (trials + 2)
    adjusted_square = (mean_square * trials + 2) / (trials + 2)
    half_width = Z * math.sqrt(max(adjusted_square - centre**2, 0) / (trials + 2))
    return max(centre - half_width, -1.0), min(centre + half_width, 1.0)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p values by Holm's method, so that the chance of any false verdict stays within `ALPHA`."""
    order = np.argsort(p_values, kind="stable")
    tests_left = np.arange(len(order), 0, -1)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * tests_left)
    return list(np.minimum(adjusted, 1.0).tolist())


def pairs_to_tell(difference: float, mean_square: float, tests: int = 1) -> int | None:
    """Return about how many scenarios would show the observed difference, were it the true one. None if it is zero.

    This is the normal approximation's sample size at `POWER`, with a continuity correction for the exact test,
    rounded up to two figures.
    """
    size = abs(difference)
    if not size:
        return None
    disagreement = max(mean_square, size**2)
    spread = NormalDist().inv_cdf(1 - ALPHA / tests / 2) * math.sqrt(disagreement)
    spread += NormalDist().inv_cdf(POWER) * math.sqrt(disagreement - size**2)
    needed = ((spread + math.sqrt(spread**2 + 4 * size)) / (2 * size)) ** 2
    second_figure = 10 ** max(int(math.log10(needed)) - 1, 0)
    return int(math.ceil(needed / second_figure) * second_figure)
