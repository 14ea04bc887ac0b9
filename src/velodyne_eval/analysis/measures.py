"""The numbers of a summary and of a report. Only scored episodes are in a rate or a mean."""

from __future__ import annotations

from typing import Any, Dict, List, Optional, Tuple

import numpy as np
from pydantic import BaseModel

from velodyne_eval.analysis.statistics import bootstrap_interval, wilson_interval
from velodyne_eval.rollout.failures import Failure
from velodyne_eval.rollout.metrics import METRICS
from velodyne_eval.store.reader import NUMBERS, Run
from velodyne_eval.store.record import Summary
from velodyne_eval.store.tally import Tally
from velodyne_eval.task.contract import SCORED

_WITH_INTERVAL = ("return", "steps", "spl")
_MOST_BANDS, _WORST = 8, 6  # As many as one figure shows well.


class Rate(BaseModel):
    count: int
    of: int
    rate: Optional[float]
    interval: Optional[Tuple[float, float]]


class Band(Rate):
    from_m: int
    to_m: int


class Spread(BaseModel):
    episodes: int
    mean: Optional[float] = None
    sd: Optional[float] = None
    median: Optional[float] = None
    interval: Optional[Tuple[float, float]] = None


class Measures(BaseModel):
    counts: Dict[str, int]
    rates: Dict[str, Rate]
    metrics: Dict[str, Spread]
    failures: Dict[str, int]
    success_by_distance: List[Band]
    worst_episodes: List[Dict[str, Any]]


def summarise(tally: Tally) -> Summary:
    success = rate(tally.counts["goal"], len(tally.lengths))
    summary = Summary(episodes=tally.finished, scored=success.of, **tally.counts)  # type: ignore[arg-type]
    if summary.scored:
        summary.success_rate, summary.success_interval = success.rate, success.interval
        summary.mean_return, summary.std_return = float(np.mean(tally.returns)), float(np.std(tally.returns))
        summary.mean_length, summary.std_length = float(np.mean(tally.lengths)), float(np.std(tally.lengths))
    return summary


def measure(run: Run, bootstrap: bool = True) -> Measures:
    scored, labels = int(run.scored.sum()), run.failures[run.scored & ~run.reached]
    shown = [key for key in NUMBERS if key not in METRICS or METRICS[key].title]
    return Measures(
        counts={**run.counts, "scored": scored, "planned": run.record.bounds.episodes},
        rates={outcome.value: rate(run.counts[outcome.value], scored) for outcome in SCORED},
        metrics={key: _spread(run.numbers[key][run.scored], bootstrap and key in _WITH_INTERVAL) for key in shown},
        failures={failure.value: int((labels == failure.value).sum()) for failure in Failure},
        success_by_distance=_by_distance(run),
        worst_episodes=[_describe(run, index) for index in _worst(run)],
    )


def rate(count: int, total: int) -> Rate:
    interval = wilson_interval(count, total) if total else None
    return Rate(count=count, of=total, rate=count / total if total else None, interval=interval)


def success_of(run: Run) -> Rate:
    return rate(run.counts["goal"], int(run.scored.sum()))


def _spread(column: np.ndarray, with_interval: bool) -> Spread:
    values = column[np.isfinite(column)]
    if not len(values):
        return Spread(episodes=0)
    interval = bootstrap_interval(values) if with_interval else None
    return Spread(
        episodes=len(values), mean=values.mean(), sd=values.std(), median=np.median(values), interval=interval
    )


def _by_distance(run: Run) -> list[Band]:
    distances_m, reached = run.numbers["goal_distance_m"][run.scored], run.reached[run.scored]
    widths_m = (factor * 10**power for power in range(6) for factor in (1, 2, 5))
    width_m = next(width for width in widths_m if not (distances_m >= width * _MOST_BANDS).any())
    bands = distances_m // width_m
    return [
        Band(from_m=band * width_m, to_m=(band + 1) * width_m, **vars(rate(int(inside.sum()), len(inside))))
        for band in range(_MOST_BANDS)
        if len(inside := reached[bands == band])
    ]


def _worst(run: Run) -> list[int]:
    """The failure of lowest return under each label, then the next lowest under each, so that no kind hides another."""
    failed, returns = np.flatnonzero(run.scored & ~run.reached), run.numbers["return"]
    failed = failed[np.argsort(returns[failed], kind="stable")]
    labels = run.failures[failed]
    turns = [(turn, returns[i], i) for label in set(labels) for turn, i in enumerate(failed[labels == label][:_WORST])]
    return sorted((int(i) for _, _, i in sorted(turns)[:_WORST]), key=returns.__getitem__)


def _describe(run: Run, index: int) -> dict[str, Any]:
    totals = {"steps": int(run.numbers["steps"][index]), "return": float(run.numbers["return"][index])}
    return {"episode": index, "outcome": run.outcomes[index], "failure": run.failures[index] or None, **totals}
