"""Success over several training seeds, with intervals that cover both the seeds and the scenarios.

The aggregates are those of Agarwal and others (2021), as their library rliable defines them. Its intervals resample
only the seeds, and cover too little when there are few.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Callable, NamedTuple, Sequence

import numpy as np

from velodyne_eval.analysis.statistics import (
    ALPHA,
    Z,
    effective_count,
    paired_interval,
    paired_moments,
    wilson_interval,
)

ENOUGH_SEEDS = 5
_WIDEST_LOGITS = 2.0  # Without this bound, a single lost episode among perfect seeds would allow any rate at all.
_DRAWS = 2000
_TIE_DECIMALS = 9  # Drawn scores are rounded to this, so that rounding errors break no tie.


class Estimate(NamedTuple):
    """A value and its 95% interval."""

    value: float
    interval: tuple[float, float]


@dataclass(frozen=True)
class Goals:
    """Which episodes each training seed of one method won, in one world under one condition."""

    reached: np.ndarray  # (training seed, episode)
    scenario_ids: np.ndarray  # For each episode, a number that only repeats of its scenario share.

    @cached_property
    def rates(self) -> np.ndarray:
        """Each training seed's success."""
        return np.asarray(self.reached.mean(axis=1))

    @cached_property
    def by_episode(self) -> np.ndarray:
        """For each episode, the share of the training seeds that won it."""
        return np.asarray(self.reached.mean(axis=0))

    def deviations(self, scenario_ids: np.ndarray) -> np.ndarray:
        """Return how far each scenario moves each rate, as (scenario, training seed)."""
        return np.column_stack([np.bincount(scenario_ids, row - row.mean()) for row in self.reached]) / len(
            scenario_ids
        )


def mean_success(goals: Goals) -> Estimate:
    """Estimate a method's success as the mean over its training seeds.

    The interval joins one over the seeds to Wilson's over the scenarios. Each also holds the noise of single episodes,
    so the sum errs on the wide side. For one seed it is Wilson's.
    """
    seeds = len(goals.rates)
    mean = float(goals.rates.mean())
    scenarios = effective_count(goals.scenario_ids)
    variance = float(np.square(goals.deviations(goals.scenario_ids).mean(axis=1)).sum())
    trials = np.clip(mean * (1 - mean) / variance, scenarios, seeds * scenarios) if variance else scenarios
    low, high = _joined(mean, wilson_interval(mean * trials, trials), _skewed_interval(goals.rates))
    return Estimate(mean, (max(low, 0.0), min(high, 1.0)))


def change_in_success(after: Goals, before: Goals) -> Estimate:
    """Estimate how much more success the same training seeds have under one condition than under another.

    The interval joins Student's over each seed's own change to Bonett and Price's over the scenarios.
    """
    changes = after.rates - before.rates
    change = float(changes.mean())
    # A condition can change the scenarios, and thereby which episodes are repeats. Fewer trials are the safer count.
    scenario_ids = min(after.scenario_ids, before.scenario_ids, key=effective_count)
    gains = np.bincount(scenario_ids, after.by_episode - before.by_episode)
    over_scenarios = paired_interval(*paired_moments(gains, np.bincount(scenario_ids)))
    low, high = _joined(change, over_scenarios, _students_interval(changes))
    return Estimate(change, (max(low, -1.0), min(high, 1.0)))


def _joined(value: float, one: tuple[float, float], other: tuple[float, float]) -> tuple[float, float]:
    """Join the intervals of two independent sources of error, by adding their distances from the value as squares."""
    return value - math.hypot(value - one[0], value - other[0]), value + math.hypot(one[1] - value, other[1] - value)


def _students_interval(values: np.ndarray) -> tuple[float, float]:
    """Return Student's interval of the mean of one value from each seed. For one seed it has no width."""
    seeds = len(values)
    mean = float(values.mean())
    half_width = _student(seeds) * float(values.std(ddof=1)) / math.sqrt(seeds) if seeds > 1 else 0.0
    return mean - half_width, mean + half_width


def _skewed_interval(rates: np.ndarray) -> tuple[float, float]:
    """Return an interval of the seeds' mean rate that allows for a long tail of seeds on the side of 50%.

    Near 100%, a seed can be much worse than the rest but not much better. A few seeds often miss that tail, and
    Student's interval is then too high and too short. So it is widened to hold the same interval on the logit scale.
    """
    low, high = _students_interval(rates)
    if low == high:
        return low, high
    from scipy.special import expit, logit

    mean = float(rates.mean())
    half_width = min((high - mean) / (mean * (1 - mean)), _WIDEST_LOGITS)
    return min(low, float(expit(logit(mean) - half_width))), max(high, float(expit(logit(mean) + half_width)))


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """Return the mean of (..., seed, task) scores without their lowest and their highest quarter."""
    ordered = np.sort(scores.reshape(*scores.shape[:-2], -1))
    count = ordered.shape[-1]
    quarter = count // 4
    return np.asarray(ordered[..., quarter : count - quarter].mean(axis=-1))


def probability_of_improvement(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Return how often a seed of ours beats one of theirs on a task, from (..., seed, task) scores. A tie is half."""
    leads = [np.sign(ours[..., [seed], :] - theirs).mean(axis=(-2, -1)) for seed in range(ours.shape[-2])]
    return np.asarray((1 + np.mean(leads, axis=0)) / 2)


def aggregate(
    statistic: Callable[..., np.ndarray], methods: Sequence[Sequence[Goals]], worlds: Sequence[str]
) -> Estimate:
    """Estimate a statistic that takes the (seed, task) scores of each method, of which there are one or two.

    A task is a world under a condition. `worlds` names each task's world; the tasks of a world share its scenarios.
    """
    rng = np.random.default_rng(0)
    scores = [np.column_stack([task.rates for task in tasks]) for tasks in methods]
    value = float(statistic(*scores))
    squared_half_width = Z**2 * statistic(*_with_other_scenarios(methods, worlds, scores, rng)).var()
    for method, method_scores in enumerate(scores):
        seeds = len(method_scores)
        if seeds > 1:
            variance = statistic(*_with_other_seeds(scores, method, rng)).var()
            squared_half_width += _student(seeds) ** 2 * variance * seeds / (seeds - 1)
    low = max(value - math.sqrt(squared_half_width), 0.0)
    high = min(value + math.sqrt(squared_half_width), 1.0)
    # Where every seed wins, or every episode, resampling shows no spread at all. So Wilson's interval is the least.
    trials = _independent_trials(methods, worlds)
    if len(methods) == 1 or trials > 2:
        wilson_low, wilson_high = wilson_interval(value * trials, trials)
        low = min(low, wilson_low)
        high = max(high, wilson_high)
    return Estimate(value, (low, high))


def _student(seeds: int) -> float:
    """Student's factor for a 95% interval."""
    from scipy.special import stdtrit

    return float(stdtrit(seeds - 1, 1 - ALPHA / 2))


def _independent_trials(methods: Sequence[Sequence[Goals]], worlds: Sequence[str]) -> float:
    """Count the independent trials: one method's scenarios in all the worlds, or the seeds of two."""
    if len(methods) > 1:
        return sum(len(tasks[0].reached) for tasks in methods)
    one_task_by_world = dict(zip(worlds, methods[0]))
    return sum(effective_count(task.scenario_ids) for task in one_task_by_world.values())


def _with_other_seeds(scores: Sequence[np.ndarray], method: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Each method's scores, with one's seeds resampled. A seed is one policy in every task, so it is drawn whole."""
    drawn = [np.broadcast_to(method_scores, (_DRAWS, *method_scores.shape)) for method_scores in scores]
    seeds = len(scores[method])
    drawn[method] = scores[method][rng.integers(seeds, size=(_DRAWS, seeds))]
    return drawn


def _with_other_scenarios(
    methods: Sequence[Sequence[Goals]], worlds: Sequence[str], scores: Sequence[np.ndarray], rng: np.random.Generator
) -> list[np.ndarray]:
    """Each method's scores as other scenarios might give them, by the normal approximation to the bootstrap."""
    drawn = [np.repeat(method_scores[None], _DRAWS, axis=0) for method_scores in scores]
    for world in dict.fromkeys(worlds):
        tasks = [task for task, name in enumerate(worlds) if name == world]
        cells = list(product(range(len(methods)), tasks))
        scenario_ids = methods[0][tasks[0]].scenario_ids
        deviations = np.hstack([methods[method][task].deviations(scenario_ids) for method, task in cells])
        factor = np.linalg.qr(deviations, mode="r")
        errors = rng.standard_normal((_DRAWS, len(factor))) @ factor  # A column for each seed of each cell.
        first = 0
        for method, task in cells:
            seeds = len(scores[method])
            drawn[method][..., task] += errors[:, first : first + seeds]
            first += seeds
    return [method_scores.round(_TIE_DECIMALS).clip(0, 1) for method_scores in drawn]
