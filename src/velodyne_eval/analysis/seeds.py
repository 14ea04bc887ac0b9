"""Success over several training seeds, with intervals that cover both the seeds and the scenarios.

The aggregates are those of Agarwal and others (2021), as their library rliable defines them. Its intervals resample
only the seeds, and cover too little when there are few.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Callable, NamedTuple, Sequence

import numpy as np

from velodyne_eval.analysis.statistics import ALPHA, Z, effective_count, wilson_interval

ENOUGH_SEEDS = 5
_DRAWS = 2000


class Estimate(NamedTuple):
    value: float
    interval: tuple[float, float]


@dataclass(frozen=True)
class Goals:
    """One method in one world under one condition."""

    reached: np.ndarray  # (training seed, episode)
    units: np.ndarray  # For each episode, a number that only repeats of its scenario share.

    @property
    def rates(self) -> np.ndarray:
        return np.asarray(self.reached.mean(axis=1))

    def deviations(self, units: np.ndarray) -> np.ndarray:
        """(scenario, training seed): how far each scenario moves each rate."""
        return np.column_stack([np.bincount(units, row - row.mean()) for row in self.reached]) / len(units)


def _student(seeds: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(seeds - 1, 1 - ALPHA / 2))


def mean_success(goals: Goals) -> Estimate:
    """Student's interval over the seeds and Wilson's over the scenarios, with their distances added as squares.

    Each also holds the noise of single episodes, so the sum errs on the wide side. For one seed it is Wilson's.
    """
    rates, scenarios = goals.rates, effective_count(goals.units)
    seeds, mean = len(rates), float(rates.mean())
    variance = float(np.square(goals.deviations(goals.units).mean(axis=1)).sum())
    trials = np.clip(mean * (1 - mean) / variance, scenarios, seeds * scenarios) if variance else scenarios
    low, high = wilson_interval(mean * trials, trials)
    over_seeds = _student(seeds) * rates.std(ddof=1) / math.sqrt(seeds) if seeds > 1 else 0.0
    ends = mean - math.hypot(mean - low, over_seeds), mean + math.hypot(high - mean, over_seeds)
    return Estimate(mean, (max(ends[0], 0.0), min(ends[1], 1.0)))


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """Of (..., seed, task): the mean without the lowest and the highest quarter."""
    ordered = np.sort(scores.reshape(*scores.shape[:-2], -1))
    cut = ordered.shape[-1] // 4
    return np.asarray(ordered[..., cut : ordered.shape[-1] - cut].mean(axis=-1))


def probability_of_improvement(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Of (..., seed, task): how often a seed of ours beats one of theirs on a task. A tie is half."""
    wins = [np.sign(ours[..., [seed], :] - theirs).mean(axis=(-2, -1)) for seed in range(ours.shape[-2])]
    return np.asarray((1 + np.mean(wins, axis=0)) / 2)


def aggregate(
    statistic: Callable[..., np.ndarray], methods: Sequence[Sequence[Goals]], worlds: Sequence[str]
) -> Estimate:
    """A statistic of each method's (seed, task) scores. `worlds` names each task's, whose scenarios they all share."""
    rng = np.random.default_rng(0)
    scores = [np.column_stack([task.rates for task in tasks]) for tasks in methods]
    value = float(statistic(*scores))
    variance = Z**2 * statistic(*_with_other_scenarios(methods, worlds, scores, rng)).var()
    for i, own in enumerate(scores):
        seeds = len(own)
        if seeds > 1:  # A seed is one policy in every task, so it is drawn whole.
            drawn = [np.broadcast_to(each, (_DRAWS, *each.shape)) for each in scores]
            drawn[i] = own[rng.integers(seeds, size=(_DRAWS, seeds))]
            variance += _student(seeds) ** 2 * statistic(*drawn).var() * seeds / (seeds - 1)
    low, high = max(value - math.sqrt(variance), 0.0), min(value + math.sqrt(variance), 1.0)
    # Where every seed wins, or every episode, resampling shows no spread at all.
    scenarios = sum(effective_count(task.units) for task in dict(zip(worlds, methods[0])).values())
    trials = sum(map(len, scores)) if len(scores) > 1 else scenarios
    if len(scores) == 1 or trials > 2:
        least = wilson_interval(value * trials, trials)
        low, high = min(low, least[0]), max(high, least[1])
    return Estimate(value, (low, high))


def _with_other_scenarios(
    methods: Sequence[Sequence[Goals]], worlds: Sequence[str], scores: list[np.ndarray], rng: np.random.Generator
) -> list[np.ndarray]:
    """Each method's scores as other scenarios might give them, by the normal approximation to the bootstrap."""
    drawn = [np.repeat(each[None], _DRAWS, axis=0) for each in scores]
    for world in dict.fromkeys(worlds):
        cells = [(i, task) for i in range(len(methods)) for task, name in enumerate(worlds) if name == world]
        units = methods[0][cells[0][1]].units
        factor = np.linalg.qr(np.hstack([methods[i][task].deviations(units) for i, task in cells]), mode="r")
        errors = iter((rng.standard_normal((_DRAWS, len(factor))) @ factor).T)
        for i, task in cells:
            drawn[i][..., task] += np.column_stack([next(errors) for _ in scores[i]])
    return [each.round(9).clip(0, 1) for each in drawn]
