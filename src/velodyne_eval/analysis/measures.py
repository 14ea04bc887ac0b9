"""The numbers of a summary and of a report. Only scored episodes are in a rate or a mean."""

from __future__ import annotations

from collections import Counter
from typing import Any, Dict, List, Optional, Tuple

import numpy as np
from pydantic import BaseModel

from velodyne_eval.analysis.statistics import bootstrap_interval, rate_interval
from velodyne_eval.rollout.failures import Failure
from velodyne_eval.rollout.metrics import METRICS
from velodyne_eval.store.reader import NUMBERS, Run
from velodyne_eval.store.record import Summary
from velodyne_eval.store.tally import Tally
from velodyne_eval.task.contract import SCORED, Outcome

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


class Hit(BaseModel):
    model: str
    collisions: int
    other_contacts: int


class Measures(BaseModel):
    counts: Dict[str, int]
    rates: Dict[str, Rate]
    metrics: Dict[str, Spread]
    failures: Dict[str, int]
    hits: List[Hit]
    success_by_distance: List[Band]
    worst_episodes: List[Dict[str, Any]]


def summarise(tally: Tally, units: np.ndarray | None = None) -> Summary:
    """`units` gives each planned episode the number of its scenario, if there are repeats."""
    units = np.arange(len(tally.lengths)) if units is None else np.delete(units[: tally.finished], tally.invalid)
    success = rate(tally.counts["goal"], units)
    summary = Summary.model_validate({"episodes": tally.finished, "scored": success.of, **tally.counts})
    summary.scenarios = int(np.count_nonzero(np.bincount(units)))
    summary.contacts, summary.goals_with_contact = sum(tally.contacts.values()), tally.contacts["goal"]
    if summary.scored:
        summary.success_rate, summary.success_interval = success.rate, success.interval
        summary.mean_return, summary.std_return = float(np.mean(tally.returns)), float(np.std(tally.returns))
        summary.mean_length, summary.std_length = float(np.mean(tally.lengths)), float(np.std(tally.lengths))
    return summary


def measure(run: Run, bootstrap: bool = True) -> Measures:
    units, touched = run.units[run.scored], run.contacts == 1
    counts = {"scored": len(units), "planned": run.record.bounds.episodes, "scenarios": len(np.unique(units))}
    counts.update(contacts=int(touched.sum()), goals_with_contact=int((touched & run.reached).sum()))
    counts["contact_unknown"] = int(np.isnan(run.contacts[run.scored]).sum())
    labels = run.failures[run.scored & ~run.reached]
    shown = [key for key in NUMBERS if key not in METRICS or METRICS[key].title]
    if np.isfinite(run.latencies_s).any():
        shown.append("latency_s")
    return Measures(
        counts={**run.counts, **counts},
        rates={outcome.value: rate(run.counts[outcome.value], units) for outcome in SCORED},
        metrics={
            key: _spread(run.numbers[key][run.scored], units, bootstrap and key in _WITH_INTERVAL) for key in shown
        },
        failures={failure.value: int((labels == failure.value).sum()) for failure in Failure},
        hits=_hits(run),
        success_by_distance=_by_distance(run),
        worst_episodes=[_describe(run, index) for index in _worst(run)],
    )


def rate(count: int, units: np.ndarray) -> Rate:
    """So many of some episodes, each given by the number of its scenario."""
    if not len(units):
        return Rate(count=count, of=0, rate=None, interval=None)
    return Rate(count=count, of=len(units), rate=count / len(units), interval=rate_interval(count, units))


def success_of(run: Run) -> Rate:
    return rate(run.counts["goal"], run.units[run.scored])


def _spread(column: np.ndarray, units: np.ndarray, with_interval: bool) -> Spread:
    known = np.isfinite(column)
    values = column[known]
    if not len(values):
        return Spread(episodes=0)
    interval = bootstrap_interval(values, units[known]) if with_interval else None
    return Spread(
        episodes=len(values), mean=values.mean(), sd=values.std(), median=np.median(values), interval=interval
    )


def _hits(run: Run) -> list[Hit]:
    """The models that were hit, the most often first."""
    named = run.hits != ""
    collisions = Counter(run.hits[named & (run.outcomes == Outcome.COLLISION.value)])
    return [
        Hit(model=model, collisions=collisions[model], other_contacts=count - collisions[model])
        for model, count in Counter(run.hits[named]).most_common()
    ]


def _by_distance(run: Run) -> list[Band]:
    distances_m, reached = run.metrics["goal_distance_m"][run.scored], run.reached[run.scored]
    widths_m = (factor * 10**power for power in range(6) for factor in (1, 2, 5))
    width_m = next(width for width in widths_m if not (distances_m >= width * _MOST_BANDS).any())
    found, units = [], run.units[run.scored]
    for band in np.unique(distances_m // width_m).astype(int).tolist():
        inside = distances_m // width_m == band
        success = rate(int(reached[inside].sum()), units[inside])
        found.append(Band(from_m=band * width_m, to_m=(band + 1) * width_m, **vars(success)))
    return found


def _worst(run: Run) -> list[int]:
    """The failure of lowest return under each label, then the next lowest under each, so that no kind hides another."""
    failed, returns = np.flatnonzero(run.scored & ~run.reached), run.returns
    failed = failed[np.argsort(returns[failed], kind="stable")]
    labels = run.failures[failed]
    turns = [(turn, returns[i], i) for label in set(labels) for turn, i in enumerate(failed[labels == label][:_WORST])]
    return sorted((int(i) for _, _, i in sorted(turns)[:_WORST]), key=returns.__getitem__)


def _describe(run: Run, index: int) -> dict[str, Any]:
    totals = {"steps": int(run.steps[index]), "return": float(run.returns[index])}
    return {"episode": index, "outcome": run.outcomes[index], "failure": run.failures[index] or None, **totals}
