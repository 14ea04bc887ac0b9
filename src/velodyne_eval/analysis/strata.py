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
_SURPRISE_IF_GOAL, _SURPRISE_IF_FAILURE = 0.025, 0.07
_LEAST_DRAWN = 2


class Stratum(NamedTuple):
    name: str
    episodes: np.ndarray
    mean: float  # What Gazebo is expected to give there,
    variance: float  # and how much one episode is expected to vary.


def stratify(chances: np.ndarray) -> list[Stratum]:
    """`chances` has a row for one run, or for each of two: the share of each episode's replays that reach the goal."""
    sure, expected = np.isin(chances, (0, 1)).all(axis=0), chances.clip(_SURPRISE_IF_FAILURE, 1 - _SURPRISE_IF_GOAL)
    if len(chances) == 1:
        kinds = {"Sure of a goal": sure & (chances[0] == 1), "Sure of a failure": sure & (chances[0] == 0)}
    else:
        lead = chances[0] - chances[1]
        kinds = {"Sure of the same outcome": lead == 0, "Sure that only the first wins": lead > 0}
        kinds = {name: sure & kind for name, kind in {**kinds, "Sure that only the second wins": lead < 0}.items()}
    means, variances = np.array([1, -1])[: len(chances)] @ expected, (expected * (1 - expected)).sum(axis=0)
    return [
        Stratum(name, np.flatnonzero(kind), means[kind].mean(), variances[kind].mean() + means[kind].var())
        for name, kind in {**kinds, "Split": ~sure}.items()
        if kind.any()
    ]


def least_sample(strata: Sequence[Stratum]) -> int:
    return sum(min(len(each.episodes), _LEAST_DRAWN) for each in strata)


def allocate(strata: Sequence[Stratum], count: int) -> np.ndarray:
    """Neyman's allocation of so many episodes: each goes where it cuts the expected variance most."""
    sizes = np.array([len(each.episodes) for each in strata])
    owners = np.repeat(np.arange(len(strata)), sizes.clip(max=count))
    held = np.concatenate([np.arange(size) for size in sizes.clip(max=count)])  # Before it is given this one.
    weights = sizes**2 * np.array([each.variance for each in strata])
    gains = np.where(held < _LEAST_DRAWN, np.inf, weights[owners] / np.maximum(held * (held + 1), 1))
    return np.bincount(owners[np.argsort(-gains, kind="stable")[:count]], minlength=len(strata))


def draw(strata: Sequence[Stratum], count: int, rng: np.random.Generator) -> list[np.ndarray]:
    return [rng.choice(each.episodes, size, replace=False) for each, size in zip(strata, allocate(strata, count))]


def estimate(strata: Sequence[Stratum], samples: Sequence[np.ndarray], paired: bool) -> Estimate:
    """`samples` holds each stratum's results: 1 for a goal and 0 for none or, if `paired`, the difference of two."""
    return _combined(strata, [(each.mean(), np.square(each).mean(), len(each)) for each in samples], paired)


def expected_half_width(strata: Sequence[Stratum], count: int, paired: bool) -> float:
    moments = [(each.mean, each.variance + each.mean**2, size) for each, size in zip(strata, allocate(strata, count))]
    low, high = _combined(strata, moments, paired).interval
    return (high - low) / 2


def _combined(strata: Sequence[Stratum], moments: Sequence[tuple[float, float, int]], paired: bool) -> Estimate:
    """Zou and Donner's method: each stratum's own interval, with the weighted distances added as squares.

    Unlike a normal interval, it does not take a stratum that has shown no surprise to hold none.
    """
    weights = np.array([len(each.episodes) for each in strata]) / sum(len(each.episodes) for each in strata)
    means = np.array([mean for mean, _, _ in moments])
    ends = np.array(
        [paired_interval(*each) if paired else wilson_interval(each[0] * each[2], each[2]) for each in moments]
    )
    below, above = (
        math.hypot(*(weights * distances.clip(0))) for distances in (means - ends[:, 0], ends[:, 1] - means)
    )
    value = float(weights @ means)
    return Estimate(value, (max(value - below, -1.0 if paired else 0.0), min(value + above, 1.0)))


def sample_for(strata: Sequence[Stratum], half_width: float, paired: bool) -> int | None:
    """The fewest episodes that are expected to give this precision. None if all of them would not."""
    low, high = least_sample(strata), sum(len(each.episodes) for each in strata)
    if expected_half_width(strata, high, paired) > half_width:
        return None
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if expected_half_width(strata, middle, paired) <= half_width else (middle + 1, high)
    return low
