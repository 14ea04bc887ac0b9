"""Estimate what another simulator would give on all of a run's episodes, from a stratified random sample of them.

The built-in simulator only sorts the episodes into strata, before any is drawn. So the estimate is unbiased however
wrong it is: a poor sorting costs precision alone.
"""

from __future__ import annotations

import math
from typing import NamedTuple, Sequence

import numpy as np

from velodyne_eval.analysis.seeds import Estimate
from velodyne_eval.analysis.statistics import paired_interval, wilson_interval

# How often Gazebo is expected to contradict replays that all agree. In 380 recorded scenarios it was 1 in 293 for a
# goal and 2 in 30 for a failure. Other worlds agree less, and a sample that is too thin there costs the most.
_SURPRISE_IF_GOAL = 0.025
_SURPRISE_IF_FAILURE = 0.07
_LEAST_DRAWN = 2  # From each stratum.


class Stratum(NamedTuple):
    """Episodes whose replays ended alike."""

    name: str
    episodes: np.ndarray
    mean: float  # What Gazebo is expected to give there.
    variance: float  # How much one episode is expected to vary.


class _Sample(NamedTuple):
    """The results of the episodes that are drawn from one stratum."""

    mean: float
    mean_square: float
    size: int


def stratify(chances: np.ndarray) -> list[Stratum]:
    """Sort the episodes into strata, of which none is empty.

    `chances` has a row for one run, or for each of two: the share of each episode's replays that reach the goal.
    """
    sure = np.isin(chances, (0, 1)).all(axis=0)
    expected = chances.clip(_SURPRISE_IF_FAILURE, 1 - _SURPRISE_IF_GOAL)
    variances = (expected * (1 - expected)).sum(axis=0)
    if len(chances) == 1:
        means = expected[0]
        members = {"Sure of a goal": chances[0] == 1, "Sure of a failure": chances[0] == 0}
    else:
        means = expected[0] - expected[1]
        lead = chances[0] - chances[1]
        members = {
            "Sure of the same outcome": sure & (lead == 0),
            "Sure that only the first wins": sure & (lead > 0),
            "Sure that only the second wins": sure & (lead < 0),
        }
    members["Split"] = ~sure
    return [
        Stratum(name, np.flatnonzero(inside), means[inside].mean(), variances[inside].mean() + means[inside].var())
        for name, inside in members.items()
        if inside.any()
    ]


def least_sample(strata: Sequence[Stratum]) -> int:
    """Return the fewest episodes with which every stratum is drawn from."""
    return sum(min(len(stratum.episodes), _LEAST_DRAWN) for stratum in strata)


def allocate(strata: Sequence[Stratum], count: int) -> np.ndarray:
    """Share `count` episodes among the strata by Neyman's rule: each goes where it cuts the expected variance most."""
    sizes = _sizes(strata)
    weights = sizes**2 * np.array([stratum.variance for stratum in strata])
    # These have an entry for every episode that might be drawn.
    owners = np.repeat(np.arange(len(strata)), sizes.clip(max=count))
    drawn_before = np.concatenate([np.arange(size) for size in sizes.clip(max=count)])
    gains = weights[owners] / np.maximum(drawn_before * (drawn_before + 1), 1)
    gains[drawn_before < _LEAST_DRAWN] = np.inf
    best = np.argsort(-gains, kind="stable")[:count]
    return np.bincount(owners[best], minlength=len(strata))


def draw(strata: Sequence[Stratum], count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Draw `count` episodes in all, and return those of each stratum."""
    sizes = allocate(strata, count)
    return [rng.choice(stratum.episodes, size, replace=False) for stratum, size in zip(strata, sizes)]


def estimate(strata: Sequence[Stratum], samples: Sequence[np.ndarray], paired: bool) -> Estimate:
    """Estimate the mean result of all the episodes from the results of those that were drawn from each stratum.

    A result is 1 for a goal and 0 for none or, if `paired`, the difference of two such.
    """
    observed = [_Sample(results.mean(), np.square(results).mean(), len(results)) for results in samples]
    return _combined(strata, observed, paired)


def expected_half_width(strata: Sequence[Stratum], count: int, paired: bool) -> float:
    """Return half the width that the interval is expected to have with `count` episodes."""
    expected = [
        _Sample(stratum.mean, stratum.variance + stratum.mean**2, size)
        for stratum, size in zip(strata, allocate(strata, count))
    ]
    low, high = _combined(strata, expected, paired).interval
    return (high - low) / 2


def sample_for(strata: Sequence[Stratum], half_width: float, paired: bool) -> int | None:
    """Return the fewest episodes that are expected to give this precision. None if all of them would not."""
    least = least_sample(strata)
    enough = int(_sizes(strata).sum())
    if expected_half_width(strata, enough, paired) > half_width:
        return None
    while least < enough:
        middle = (least + enough) // 2
        if expected_half_width(strata, middle, paired) <= half_width:
            enough = middle
        else:
            least = middle + 1
    return enough


def _sizes(strata: Sequence[Stratum]) -> np.ndarray:
    return np.array([len(stratum.episodes) for stratum in strata])


def _combined(strata: Sequence[Stratum], samples: Sequence[_Sample], paired: bool) -> Estimate:
    """Zou and Donner's method: each stratum's own interval, with the weighted distances added as squares.

    Unlike a normal interval, it does not take a stratum that has shown no surprise to hold none.
    """
    sizes = _sizes(strata)
    weights = sizes / sizes.sum()
    means = np.array([sample.mean for sample in samples])
    lows, highs = np.array([_interval(sample, paired) for sample in samples]).T
    value = float(weights @ means)
    low = value - math.hypot(*(weights * (means - lows).clip(0)))
    high = value + math.hypot(*(weights * (highs - means).clip(0)))
    return Estimate(value, (max(low, -1.0 if paired else 0.0), min(high, 1.0)))


def _interval(sample: _Sample, paired: bool) -> tuple[float, float]:
    if paired:
        return paired_interval(sample.mean, sample.mean_square, sample.size)
    return wilson_interval(sample.mean * sample.size, sample.size)
