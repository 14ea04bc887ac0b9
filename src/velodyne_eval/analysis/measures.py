"""The numbers of a run's summary and of its report. Only scored episodes are in a rate or a mean."""

from __future__ import annotations

import math
from collections import Counter
from typing import Dict, List, NamedTuple, Optional, Tuple

import numpy as np
from pydantic import BaseModel, Field

from velodyne_eval.analysis.statistics import bootstrap_interval, effective_count, rate_interval
from velodyne_eval.rollout.failures import Failure
from velodyne_eval.rollout.metrics import METRICS
from velodyne_eval.store.reader import NUMBERS, Run
from velodyne_eval.store.record import Summary
from velodyne_eval.store.tally import Tally
from velodyne_eval.task.contract import SCORED, Outcome

_WITH_INTERVAL = ("return", "steps", "spl", "time_score")
# As many as one figure shows well.
_MOST_BANDS = 8
_MOST_WORST = 6
_BAND_WIDTHS_M = [factor * 10**power for power in range(6) for factor in (1, 2, 5)]
_DETOUR_EDGES = 0.0, 0.01, 0.1, 0.3, math.inf  # The first band is that of the direct routes.
_LEAST_DIFFERENCE = 0.05  # A smaller one explains no score, however sure it is.
_LEAST_TO_TEST = 10  # Scenarios on each side. With fewer, Newcombe's interval is too bold.


class Rate(BaseModel):
    """A count among some episodes, with its 95% interval. Among no episodes, there is neither rate nor interval."""

    count: int
    of: int
    rate: Optional[float]
    interval: Optional[Tuple[float, float]]


class Band(Rate):
    """The success of the episodes whose goal lay within these distances."""

    from_m: int
    to_m: int


class DetourBand(Rate):
    """The success of the episodes whose shortest path was longer than the straight line by a share in this range."""

    from_share: float
    to_share: Optional[float]  # None for the last band.


class DetourEffect(BaseModel):
    """The success on direct routes and on all others."""

    direct: Rate
    others: Rate
    differ: bool  # Whether a test shows it, and by enough to matter.


class Spread(BaseModel):
    """A metric over the scored episodes that have it. If none has, it is missing: every value is None."""

    episodes: int
    mean: Optional[float] = None
    sd: Optional[float] = None
    median: Optional[float] = None
    interval: Optional[Tuple[float, float]] = None


class Hit(BaseModel):
    """How often the robot met one of the world's models."""

    model: str
    collisions: int
    other_contacts: int

    @property
    def episodes(self) -> int:
        return self.collisions + self.other_contacts


class Counts(BaseModel):
    """How many episodes had each outcome, and how many of other kinds there were."""

    goal: int
    collision: int
    time_limit: int
    invalid: int
    interrupted: int
    scored: int
    planned: int
    scenarios: int  # How many different ones were scored.
    contacts: int
    goals_with_contact: int
    contact_unknown: int

    @property
    def failed(self) -> int:
        """How many scored episodes missed the goal."""
        return self.scored - self.goal


class WorstEpisode(BaseModel):
    """A failed episode that a report singles out."""

    episode: int
    outcome: str
    failure: Optional[str]
    steps: int
    total_return: float = Field(serialization_alias="return")


class FailureCause(NamedTuple):
    """How many of a run's failures have one label, and what share of them that is."""

    label: str | None  # None for the failures that have no label.
    failures: int
    share: float


class Measures(BaseModel):
    """All the numbers of a run's report. Dumped by alias, they are the keys that `report.json` adds to `run.json`."""

    counts: Counts
    rates: Dict[str, Rate]  # By outcome.
    metrics: Dict[str, Spread]
    failures: Dict[str, int]  # By label.
    hits: List[Hit]  # The model that was hit most often comes first.
    success_by_distance: List[Band]  # Empty if the run lacks its goal distances.
    success_by_detour: List[DetourBand]  # Empty if the run lacks its shortest paths.
    detour_effect: DetourEffect
    collisions_without_contact: Optional[int]  # None unless contact was judged in every collision.
    worst_episodes: List[WorstEpisode]

    @property
    def causes(self) -> list[FailureCause]:
        """The causes of the run's failures, the most frequent first."""
        failed = self.counts.failed
        by_label: list[tuple[str | None, int]] = [*self.failures.items()]
        by_label.append((None, failed - sum(self.failures.values())))
        causes = [FailureCause(label, count, count / failed) for label, count in by_label if count]
        return sorted(causes, key=lambda cause: -cause.failures)


def summarise(tally: Tally, scenario_ids: np.ndarray | None = None) -> Summary:
    """Make the summary that `run.json` stores.

    `scenario_ids` gives each planned episode the number of its scenario, if there are repeats.
    """
    if scenario_ids is None:
        scenario_ids = np.arange(tally.finished)
    scored_units = np.delete(scenario_ids[: tally.finished], tally.invalid)
    success = rate(tally.counts["goal"], scored_units)
    summary = Summary.model_validate({"episodes": tally.finished, "scored": success.of, **tally.counts})
    summary.scenarios = int(np.count_nonzero(np.bincount(scored_units)))
    summary.contacts = sum(tally.contacts.values())
    summary.goals_with_contact = tally.contacts["goal"]
    if summary.scored:
        summary.success_rate = success.rate
        summary.success_interval = success.interval
        summary.mean_return = float(np.mean(tally.returns))
        summary.std_return = float(np.std(tally.returns))
        summary.mean_length = float(np.mean(tally.lengths))
        summary.std_length = float(np.std(tally.lengths))
    return summary


def measure(run: Run, bootstrap: bool = True) -> Measures:
    """Compute the numbers of a run's report. Without `bootstrap`, which takes seconds, means have no interval."""
    scenario_ids = run.scenario_ids[run.scored]
    labels = run.failures[run.scored & ~run.reached]
    detours = _detours(run)
    collision_contacts = run.contacts[run.outcomes == Outcome.COLLISION.value]
    return Measures(
        counts=_counts(run),
        rates={outcome.value: rate(run.counts[outcome.value], scenario_ids) for outcome in SCORED},
        metrics=_metrics(run, bootstrap),
        failures={failure.value: int((labels == failure.value).sum()) for failure in Failure},
        hits=_hits(run),
        success_by_distance=_success_by_distance(run),
        success_by_detour=_success_by_detour(run, detours),
        detour_effect=_detour_effect(run, detours),
        collisions_without_contact=None if np.isnan(collision_contacts).any() else int((collision_contacts == 0).sum()),
        worst_episodes=[_worst_episode(run, index) for index in _worst_indices(run)],
    )


def rate(count: int, scenario_ids: np.ndarray) -> Rate:
    """Return the rate of `count` among some episodes. Each is given by its scenario's id."""
    if not len(scenario_ids):
        return Rate(count=count, of=0, rate=None, interval=None)
    return Rate(
        count=count, of=len(scenario_ids), rate=count / len(scenario_ids), interval=rate_interval(count, scenario_ids)
    )


def success_of(run: Run) -> Rate:
    """Return the rate of goals among a run's scored episodes."""
    return rate(run.counts["goal"], run.scenario_ids[run.scored])


def _counts(run: Run) -> Counts:
    scenario_ids = run.scenario_ids[run.scored]
    touched = run.contacts == 1
    return Counts(
        **run.counts,
        scored=len(scenario_ids),
        planned=run.record.bounds.episodes,
        scenarios=len(np.unique(scenario_ids)),
        contacts=int(touched.sum()),
        goals_with_contact=int((touched & run.reached).sum()),
        contact_unknown=int(np.isnan(run.contacts[run.scored]).sum()),
    )


def _metrics(run: Run, bootstrap: bool) -> dict[str, Spread]:
    keys = [key for key in NUMBERS if key not in METRICS or METRICS[key].title]
    keys += run.rare_metrics
    if np.isfinite(run.latencies_s).any():
        keys.append("latency_s")
    scenario_ids = run.scenario_ids[run.scored]
    return {
        key: _spread(run.column(key)[run.scored], scenario_ids, bootstrap and key in _WITH_INTERVAL) for key in keys
    }


def _spread(column: np.ndarray, scenario_ids: np.ndarray, with_interval: bool) -> Spread:
    known = np.isfinite(column)
    values = column[known]
    if not len(values):
        return Spread(episodes=0)
    return Spread(
        episodes=len(values),
        mean=values.mean(),
        sd=values.std(),
        median=np.median(values),
        interval=bootstrap_interval(values, scenario_ids[known]) if with_interval else None,
    )


def _hits(run: Run) -> list[Hit]:
    named = run.hits != ""
    collisions = Counter(run.hits[named & (run.outcomes == Outcome.COLLISION.value)])
    return [
        Hit(model=model, collisions=collisions[model], other_contacts=count - collisions[model])
        for model, count in Counter(run.hits[named]).most_common()
    ]


def _success_by_distance(run: Run) -> list[Band]:
    all_distances_m = run.metrics["goal_distance_m"]
    counted = run.scored & np.isfinite(all_distances_m)
    distances_m = all_distances_m[counted]
    reached = run.reached[counted]
    scenario_ids = run.scenario_ids[counted]
    width_m = next(width_m for width_m in _BAND_WIDTHS_M if (distances_m < width_m * _MOST_BANDS).all())
    band_numbers = (distances_m // width_m).astype(int)
    bands = []
    for number in np.unique(band_numbers).tolist():
        inside = band_numbers == number
        success = rate(int(reached[inside].sum()), scenario_ids[inside])
        bands.append(Band(from_m=number * width_m, to_m=(number + 1) * width_m, **success.model_dump()))
    return bands


def _detours(run: Run) -> np.ndarray:
    """Return by what share each shortest path is longer than the straight line; NaN if unknown, or not scored."""
    shortest_m = run.metrics["shortest_path_m"]
    to_centre_m = shortest_m + run.record.profile.goal_distance_m  # The stored path ends at the goal circle's edge.
    with np.errstate(divide="ignore", invalid="ignore"):
        shares = np.maximum(to_centre_m / run.metrics["goal_distance_m"] - 1, 0)
    shares[shortest_m == 0] = 0  # It began within the circle.
    return np.where(run.scored & np.isfinite(shares), shares, np.nan)


def _success_among(run: Run, chosen: np.ndarray) -> Rate:
    return rate(int(run.reached[chosen].sum()), run.scenario_ids[chosen])


def _success_by_detour(run: Run, detours: np.ndarray) -> list[DetourBand]:
    bands = []
    for low, high in zip(_DETOUR_EDGES, _DETOUR_EDGES[1:]):
        success = _success_among(run, (low <= detours) & (detours < high))
        if success.of:
            bands.append(DetourBand(from_share=low, to_share=high if high < math.inf else None, **success.model_dump()))
    return bands


def _detour_effect(run: Run, detours: np.ndarray) -> DetourEffect:
    sides = detours < _DETOUR_EDGES[1], detours >= _DETOUR_EDGES[1]
    direct, others = (_success_among(run, side) for side in sides)
    testable = all(side.any() and effective_count(run.scenario_ids[side]) >= _LEAST_TO_TEST for side in sides)
    differ = testable and (_is_higher(direct, others) or _is_higher(others, direct))
    return DetourEffect(direct=direct, others=others, differ=differ)


def _is_higher(one: Rate, other: Rate) -> bool:
    """Say whether Newcombe's 95% interval of the difference between two independent rates lies above zero.

    A difference that is too small to matter does not count.
    """
    assert one.rate is not None and other.rate is not None and one.interval and other.interval
    doubt = math.hypot(one.rate - one.interval[0], other.interval[1] - other.rate)
    return one.rate - other.rate > max(doubt, _LEAST_DIFFERENCE)


def _worst_indices(run: Run) -> list[int]:
    """The failure of lowest return under each label, then the next lowest under each, so that no kind hides another.

    Those that are chosen come in order of return.
    """
    failed = np.flatnonzero(run.scored & ~run.reached)
    failed = failed[np.argsort(run.returns[failed], kind="stable")]
    labels = run.failures[failed]
    place_under_label = {}
    for label in set(labels):
        for place, index in enumerate(failed[labels == label][:_MOST_WORST].tolist()):
            place_under_label[index] = place
    in_turn = sorted(place_under_label, key=lambda index: (place_under_label[index], run.returns[index], index))
    return sorted(in_turn[:_MOST_WORST], key=lambda index: run.returns[index])


def _worst_episode(run: Run, index: int) -> WorstEpisode:
    return WorstEpisode(
        episode=index,
        outcome=run.outcomes[index],
        failure=run.failures[index] or None,
        steps=int(run.steps[index]),
        total_return=float(run.returns[index]),
    )
