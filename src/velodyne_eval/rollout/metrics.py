"""The metrics of an episode. To add one, give it an entry in `METRICS`; runs stored before then lack it."""

from __future__ import annotations

import math
from typing import Callable, Iterator, NamedTuple, Sequence

import numpy as np

from velodyne_eval.rollout.trace import ANGULAR, LEAST_BIN, LINEAR, TIME, PlayedEpisode, X, Y
from velodyne_eval.task.contract import Outcome
from velodyne_eval.task.profile import Rules

NEAR_MARGIN_M = 0.25  # A least bin within this of the collision distance is "near an obstacle".
_STORED_DECIMALS = 4
# BARN's clock starts once the robot has moved this far, and counts as at least 2 and at most 8 reference times.
_UNDER_WAY_M = 0.1
_COUNTED_TIMES = (2, 8)


class Traces:
    """Scored episodes with their traces end to end, so that a metric is measured for all of them at once.

    `rows` has a row for each reset and each step. Every other array has one value for each episode.
    """

    def __init__(self, episodes: Sequence[PlayedEpisode], rules: Rules) -> None:
        scenarios = [episode.scenario for episode in episodes]
        self.rules = rules
        self.rows = np.concatenate([episode.trace for episode in episodes])
        self.steps = np.array([episode.steps for episode in episodes])
        self.last_rows = np.cumsum(self.steps + 1) - 1  # Indices into `rows`, as is the next.
        self.reset_rows = self.last_rows - self.steps
        self.time_s = self.rows[self.last_rows, TIME].astype(np.float64)
        self.reached = np.array([episode.outcome is Outcome.GOAL for episode in episodes])
        self.straight_m = np.array([math.dist(scenario.start[:2], scenario.goal) for scenario in scenarios])
        self.shortest_m = np.array([scenario.shortest_path_m for scenario in scenarios], np.float64)
        self.reference_time_s = np.array([scenario.reference_time_s for scenario in scenarios], np.float64)
        self.path_m = self.over_steps(np.add, np.sqrt(self.change(X) ** 2 + self.change(Y) ** 2))

    def change(self, column: int) -> np.ndarray:
        """Return, for each row, the size of this column's change from the row before."""
        return np.abs(np.diff(self.rows[:, column], prepend=np.float32(0)))

    def over_steps(self, combine: np.ufunc, values: np.ndarray) -> np.ndarray:
        """Combine one value for each row into one for each episode. The values of the resets are left out."""
        # These edges cut the rows into an episode's steps, the next episode's reset, its steps, and so on.
        edges = np.column_stack([self.reset_rows + 1, self.last_rows + 1]).ravel()[:-1]
        return np.asarray(combine.reduceat(values.astype(np.float64), edges)[::2])

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Return each episode's mean over its steps, given one value for each row."""
        return np.asarray(self.over_steps(np.add, values) / self.steps)


class Metric(NamedTuple):
    """How one metric is measured and shown."""

    measure: Callable[[Traces], np.ndarray]  # Gives a value for each episode. NaN is stored as null.
    title: str = ""  # A metric without a title is stored, but is not in a report's table.
    decimals: int = 3  # How many are worth showing.
    meaning: str = ""  # For a reader who does not know the title.
    is_rare: bool = False  # Only some scenarios have it. The others' lines and tables leave it out.


def _spl(traces: Traces) -> np.ndarray:
    detour = (traces.shortest_m > 0) & (traces.shortest_m < traces.path_m)
    efficiency = np.divide(traces.shortest_m, traces.path_m, out=np.ones(len(detour)), where=detour)
    return np.where(traces.reached, efficiency, 0.0)


def _near_obstacle_share(traces: Traces) -> np.ndarray:
    near_m = traces.rules.collision_distance_m + NEAR_MARGIN_M
    return traces.mean(traces.rows[:, LEAST_BIN].astype(np.float64) < near_m)


def _time_score(traces: Traces) -> np.ndarray:
    scores = traces.reference_time_s * 0  # Zero for a failure, and NaN without a reference time.
    for episode in np.flatnonzero(traces.reached & np.isfinite(scores)):
        trace = traces.rows[traces.reset_rows[episode] : traces.last_rows[episode] + 1].astype(np.float64)
        furthest_m = np.maximum.accumulate(np.hypot(trace[:, X] - trace[0, X], trace[:, Y] - trace[0, Y]))
        time_s = trace[-1, TIME] - np.interp(_UNDER_WAY_M, furthest_m, trace[:, TIME])
        scores[episode] = 1 / np.clip(time_s / traces.reference_time_s[episode], *_COUNTED_TIMES)
    return scores


# By their keys in `episodes.jsonl`, and in their order there.
METRICS = {
    "goal_distance_m": Metric(lambda traces: traces.straight_m),
    "time_to_goal_s": Metric(
        lambda traces: np.where(traces.reached, traces.time_s, np.nan),
        title="Time to goal (s)",
        decimals=1,
    ),
    "path_length_m": Metric(
        lambda traces: traces.path_m,
        title="Path length (m)",
        decimals=2,
    ),
    "shortest_path_m": Metric(lambda traces: traces.shortest_m),
    "spl": Metric(
        _spl,
        title="SPL",
        meaning="Success weighted by path length: the shortest path over the one driven; 0 for a failure.",
    ),
    "min_clearance_m": Metric(
        lambda traces: traces.over_steps(np.minimum, traces.rows[:, LEAST_BIN]),
        title="Least clearance (m)",
        decimals=2,
        meaning="Measured from the lidar.",
    ),
    "near_obstacle_share": Metric(
        _near_obstacle_share,
        title="Share of time near obstacles",
        meaning=f"Within {NEAR_MARGIN_M} m of the collision distance.",
    ),
    "linear_change_m_s": Metric(
        lambda traces: traces.mean(traces.change(LINEAR)),
        title="Linear change per step (m/s)",
        meaning="Lower is smoother driving.",
    ),
    "angular_change_rad_s": Metric(
        lambda traces: traces.mean(traces.change(ANGULAR)),
        title="Angular change per step (rad/s)",
        meaning="Lower is smoother steering.",
    ),
    "time_score": Metric(
        _time_score,
        title="Time score",
        decimals=4,
        meaning="BARN's: the reference time over the time taken, from 0.125 to 0.5; 0 for a failure.",
        is_rare=True,
    ),
}


def measure_all(episodes: Sequence[PlayedEpisode], rules: Rules) -> Iterator[dict[str, float | None]]:
    """Yield every metric of each of these scored episodes, rounded as it is stored, with None for NaN."""
    if not episodes:
        return
    traces = Traces(episodes, rules)
    values = np.column_stack([metric.measure(traces) for metric in METRICS.values()]).round(_STORED_DECIMALS)
    rare = [name for name, metric in METRICS.items() if metric.is_rare]
    for row in np.where(np.isnan(values), np.array(None), values).tolist():
        measured = dict(zip(METRICS, row))
        for name in rare:
            if measured[name] is None:
                del measured[name]
        yield measured
