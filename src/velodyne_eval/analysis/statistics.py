"""Intervals and tests. scipy.stats takes over a second to import, so only the functions that need it do."""

from __future__ import annotations

import math
from statistics import NormalDist
from typing import Sequence

import numpy as np

Z = 1.959963984540054  # Within so many standard deviations lie 95% of a normal distribution.
ALPHA = 0.05
POWER = 0.8
_BOOTSTRAP_SEED = 0


def wilson_interval(successes: float, trials: float) -> tuple[float, float]:
    """The same as scipy.stats.binomtest's, which every run would wait over a second to import."""
    centre = (successes + Z * Z / 2) / (trials + Z * Z)
    half = Z * math.sqrt(successes * (trials - successes) / trials + Z * Z / 4) / (trials + Z * Z)
    return centre - half if successes else 0.0, centre + half if successes < trials else 1.0


def effective_count(units: np.ndarray) -> float:
    """How many independent trials some episodes are worth, if repeats of one scenario tell nothing new.

    This is Kish's effective sample size. With equal repeats it is the number of scenarios.
    """
    return len(units) ** 2 / float(np.square(np.bincount(units)).sum())


def rate_interval(count: int, units: np.ndarray) -> tuple[float, float]:
    """Wilson's interval for so many of these episodes, with the scenario as the unit."""
    trials = effective_count(units)
    return wilson_interval(trials if count == len(units) else count * (trials / len(units)), trials)


def bootstrap_interval(values: np.ndarray, units: np.ndarray | None = None) -> tuple[float, float] | None:
    """The seeded percentile interval of the mean, drawing whole scenarios; None for fewer than two.

    It is scipy.stats.bootstrap's, whose import would take longer than a thousand episodes.
    """
    counts = np.ones(len(values)) if units is None else np.bincount(units)
    sums = values if units is None else np.bincount(units, values)[counts > 0]
    counts, size = counts[counts > 0], len(sums)
    if size < 2:
        return None
    rng, resamples, batch = (
        np.random.default_rng(_BOOTSTRAP_SEED),
        2000 if size <= 10_000 else 1000,
        1 + 200_000 // size,
    )
    means = []
    for done in range(0, resamples, batch):
        drawn = rng.integers(0, size, (min(batch, resamples - done), size))
        means.append(sums[drawn].sum(axis=1) / (counts[drawn].sum(axis=1) if size < len(values) else size))
    low, high = np.quantile(np.concatenate(means), [ALPHA / 2, 1 - ALPHA / 2])
    return float(low), float(high)


def paired_p(gains: np.ndarray) -> float:
    """The exact two-sided sign-flip test, from how many more goals one side reached in each scenario.

    Without repeats every gain is -1, 0 or 1, and this is McNemar's exact test.
    """
    from scipy.stats import binom

    sizes, counts = np.unique(np.abs(gains[gains != 0]), return_counts=True)
    lesser = int(min(gains[gains > 0].sum(), -gains[gains < 0].sum()))
    chances = np.ones(1)  # Of each sum of the gains that go to one side, up to the lesser side's.
    for size, count in zip(sizes.tolist(), counts.tolist()):
        spread = np.zeros(lesser + 1)
        spread[::size] = binom.pmf(np.arange(lesser // size + 1), count, 0.5)
        chances = np.convolve(chances, spread)[: lesser + 1]
    return min(1.0, 2 * float(chances.sum()))


def paired_moments(gains: np.ndarray, repeats: np.ndarray) -> tuple[float, float, float]:
    """The mean and the mean square of the scenarios' differences in success, and what the scenarios are worth."""
    trials = float(repeats.sum()) ** 2 / float(np.square(repeats).sum())
    return float(gains.sum() / repeats.sum()), float(np.square(gains).sum() / np.square(repeats).sum()), trials


def paired_interval(difference: float, mean_square: float, trials: float) -> tuple[float, float]:
    """Bonett and Price's interval for a difference in success: Wald's, after one win and one loss are added."""
    centre, mean_square = difference * trials / (trials + 2), (mean_square * trials + 2) / (trials + 2)
    half = Z * math.sqrt(max(mean_square - centre**2, 0) / (trials + 2))
    return max(centre - half, -1.0), min(centre + half, 1.0)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjustment: the chance of any false verdict among all the tests stays within `ALPHA`."""
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return list(np.minimum(adjusted, 1.0).tolist())


def pairs_to_tell(difference: float, mean_square: float, tests: int = 1) -> int | None:
    """About how many scenarios would show the observed difference, were it the true one. None if there is none.

    This is the normal approximation's sample size at `POWER`, with a continuity correction for the exact test,
    rounded up to two figures.
    """
    difference, disagreement = abs(difference), max(mean_square, difference**2)
    if not difference:
        return None
    spread = NormalDist().inv_cdf(1 - ALPHA / tests / 2) * math.sqrt(disagreement)
    spread += NormalDist().inv_cdf(POWER) * math.sqrt(disagreement - difference**2)
    needed = ((spread + math.sqrt(spread**2 + 4 * difference)) / (2 * difference)) ** 2
    unit = 10 ** max(int(math.log10(needed)) - 1, 0)
    return int(math.ceil(needed / unit) * unit)
