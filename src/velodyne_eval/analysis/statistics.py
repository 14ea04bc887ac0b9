"""Intervals and tests. scipy.stats takes over a second to import, so only the functions that need it do."""

from __future__ import annotations

import math
from typing import Sequence

import numpy as np

CONFIDENCE = 0.95
ALPHA = 0.05
POWER = 0.8
_BOOTSTRAP_SEED = 0


def _normal_quantile(share: float) -> float:
    from scipy.special import ndtri

    return float(ndtri(share))


def wilson_interval(successes: int, trials: int, confidence: float = CONFIDENCE) -> tuple[float, float]:
    """The same as scipy.stats.binomtest's, which every run would wait over a second to import."""
    z = _normal_quantile((1 + confidence) / 2)
    centre = (successes + z * z / 2) / (trials + z * z)
    half = z * math.sqrt(successes * (trials - successes) / trials + z * z / 4) / (trials + z * z)
    return centre - half if successes else 0.0, centre + half if successes < trials else 1.0


def bootstrap_interval(values: np.ndarray) -> tuple[float, float] | None:
    """The seeded percentile interval of the mean; None for fewer than two values."""
    from scipy.stats import bootstrap

    if len(values) < 2:
        return None
    sizes = {"n_resamples": 2000 if len(values) <= 10_000 else 1000, "batch": max(1, 200_000 // len(values))}
    rng = np.random.default_rng(_BOOTSTRAP_SEED)
    low, high = bootstrap((values,), np.mean, method="percentile", random_state=rng, **sizes).confidence_interval
    return float(low), float(high)


def mcnemar_p(only_first: int, only_second: int) -> float:
    """McNemar's exact two-sided test, from the pairs in which only one side succeeded."""
    from scipy.stats import binomtest

    return float(binomtest(only_first, only_first + only_second).pvalue) if only_first + only_second else 1.0


def paired_interval(only_first: int, only_second: int, pairs: int) -> tuple[float, float]:
    """Bonett and Price's interval for the first success rate less the second."""
    first, second = (only_first + 1) / (pairs + 2), (only_second + 1) / (pairs + 2)
    half = _normal_quantile((1 + CONFIDENCE) / 2) * math.sqrt((first + second - (first - second) ** 2) / (pairs + 2))
    return max(first - second - half, -1.0), min(first - second + half, 1.0)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjustment: the chance of any false verdict among all the tests stays within `ALPHA`."""
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return list(np.minimum(adjusted, 1.0).tolist())


def pairs_to_tell(only_first: int, only_second: int, pairs: int, tests: int = 1) -> int | None:
    """About how many pairs would show the observed difference, were it the true one. None if there is none.

    This is the normal approximation's sample size at `POWER`, with a continuity correction for the exact test,
    rounded up to two figures.
    """
    difference, disagreement = abs(only_first - only_second) / pairs, (only_first + only_second) / pairs
    if not difference:
        return None
    spread = _normal_quantile(1 - ALPHA / tests / 2) * math.sqrt(disagreement)
    spread += _normal_quantile(POWER) * math.sqrt(disagreement - difference**2)
    needed = ((spread + math.sqrt(spread**2 + 4 * difference)) / (2 * difference)) ** 2
    unit = 10 ** max(int(math.log10(needed)) - 1, 0)
    return int(math.ceil(needed / unit) * unit)
