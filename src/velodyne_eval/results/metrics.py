"""The numbers of a report, as plain data. Only scored episodes are in a rate or a mean."""

from __future__ import annotations

from typing import Any

import numpy as np

from velodyne_eval.results.episodes import METRICS, Episodes
from velodyne_eval.results.statistics import bootstrap_interval, wilson_interval
from velodyne_eval.rollout.failures import Failure
from velodyne_eval.task.contract import SCORED

_WITH_INTERVAL = ("return", "steps", "spl")
_MOST_BANDS = 8
_WORST = 6


def measure(episodes: Episodes, bootstrap: bool = True) -> dict[str, Any]:
    scored = int(episodes.scored.sum())
    resampled = _WITH_INTERVAL if bootstrap else ()
    labels = episodes.failures[episodes.scored & ~episodes.reached]
    return {
        "counts": {**episodes.counts, "scored": scored, "planned": episodes.header["bounds"]["episodes"]},
        "rates": {outcome.value: rate(episodes.counts[outcome.value], scored) for outcome in SCORED},
        "metrics": {key: _spread(episodes.numbers[key][episodes.scored], key in resampled) for key in METRICS},
        "failures": {failure.value: int((labels == failure.value).sum()) for failure in Failure},
        "success_by_distance": _by_distance(episodes),
        "worst_episodes": [_describe(episodes, index) for index in _worst(episodes)],
    }


def rate(count: int, total: int) -> dict[str, Any]:
    interval = list(wilson_interval(count, total)) if total else None
    return {"count": count, "of": total, "rate": count / total if total else None, "interval": interval}


def _spread(column: np.ndarray, with_interval: bool) -> dict[str, Any]:
    values = column[np.isfinite(column)]
    measures: dict[str, Any] = {"mean": np.mean, "sd": np.std, "median": np.median}
    return {
        "episodes": len(values),
        **{name: float(function(values)) if len(values) else None for name, function in measures.items()},
        "interval": bootstrap_interval(values) if with_interval else None,
    }


def _by_distance(episodes: Episodes) -> list[dict[str, Any]]:
    distances_m, reached = episodes.numbers["goal_distance_m"][episodes.scored], episodes.reached[episodes.scored]
    widths_m = (factor * 10**power for power in range(6) for factor in (1, 2, 5))
    width_m = next(width for width in widths_m if not (distances_m >= width * _MOST_BANDS).any())
    bands = distances_m // width_m
    return [
        {"from_m": band * width_m, "to_m": (band + 1) * width_m, **rate(int(inside.sum()), len(inside))}
        for band in range(_MOST_BANDS)
        if len(inside := reached[bands == band])
    ]


def _worst(episodes: Episodes) -> list[int]:
    """The failure of lowest return under each label, then the next lowest under each, so that no kind hides another."""
    failed = np.flatnonzero(episodes.scored & ~episodes.reached)
    returns = episodes.numbers["return"]
    failed = failed[np.argsort(returns[failed], kind="stable")]
    labels = episodes.failures[failed]
    turns = [(turn, returns[i], i) for label in set(labels) for turn, i in enumerate(failed[labels == label][:_WORST])]
    return sorted((int(i) for _, _, i in sorted(turns)[:_WORST]), key=returns.__getitem__)


def _describe(episodes: Episodes, index: int) -> dict[str, Any]:
    return {
        "episode": index,
        "outcome": episodes.outcomes[index],
        "failure": episodes.failures[index] or None,
        "steps": int(episodes.numbers["steps"][index]),
        "return": float(episodes.numbers["return"][index]),
    }
