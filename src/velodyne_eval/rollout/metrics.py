"""Each metric of an episode, by name. A new one is an entry of `METRICS`."""

from __future__ import annotations

import math
from typing import Any, Callable, Iterator, NamedTuple, Sequence

import numpy as np

from velodyne_eval.rollout.trace import ANGULAR, LEAST_BIN, LINEAR, TIME, PlayedEpisode, X, Y
from velodyne_eval.task.contract import Outcome
from velodyne_eval.task.profile import Rules

NEAR_MARGIN_M = 0.25  # A least bin within this of the collision distance is "near an obstacle".


class Traces:
    """Scored episodes, with their traces end to end. A method gives one value for each episode."""

    def __init__(self, episodes: Sequence[PlayedEpisode], rules: Rules) -> None:
        self.rules = rules
        self.rows = np.concatenate([each.trace for each in episodes])
        self.steps = np.array([each.steps for each in episodes])
        self._last = np.cumsum(self.steps + 1) - 1
        self._first = self._last - self.steps
        self.time_s = self.rows[self._last, TIME].astype(np.float64)
        self.reached = np.array([each.outcome is Outcome.GOAL for each in episodes])
        self.straight_m = np.array([math.dist(each.scenario.start[:2], each.scenario.goal) for each in episodes])
        self.shortest_m = np.array([each.scenario.shortest_path_m for each in episodes], np.float64)
        self.path_m = self.over_steps(np.add, np.sqrt(self.change(X) ** 2 + self.change(Y) ** 2))

    def change(self, column: int) -> np.ndarray:
        """For each row, how far this column is from that of the row before."""
        return np.abs(np.diff(self.rows[:, column], prepend=np.float32(0)))

    def over_steps(self, combine: np.ufunc, values: np.ndarray) -> np.ndarray:
        """`values` has an entry for each row. Those of the resets are left out."""
        edges = np.column_stack([self._first + 1, self._last + 1]).ravel()[:-1]
        return np.asarray(combine.reduceat(values.astype(np.float64), edges)[::2])

    def mean(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(self.over_steps(np.add, values) / self.steps)


def _spl(traces: Traces) -> np.ndarray:
    detour = (traces.shortest_m > 0) & (traces.shortest_m < traces.path_m)
    share = np.divide(traces.shortest_m, traces.path_m, out=np.ones(len(detour)), where=detour)
    return np.where(traces.reached, share, 0.0)


def _near_share(traces: Traces) -> np.ndarray:
    near_m = traces.rules.collision_distance_m + NEAR_MARGIN_M
    return traces.mean(traces.rows[:, LEAST_BIN].astype(np.float64) < near_m)


class Metric(NamedTuple):
    measure: Callable[[Traces], np.ndarray]  # NaN is stored as null.
    title: str = ""  # One without a title is stored, but is not in a report's table.
    decimals: int = 3  # Those worth showing.
    meaning: str = ""  # For a reader who does not know the title.


METRICS = {
    "goal_distance_m": Metric(lambda t: t.straight_m),
    "time_to_goal_s": Metric(lambda t: np.where(t.reached, t.time_s, np.nan), "Time to goal (s)", 1),
    "path_length_m": Metric(lambda t: t.path_m, "Path length (m)", 2),
    "shortest_path_m": Metric(lambda t: t.shortest_m),
    "spl": Metric(
        _spl, "SPL", meaning="Success weighted by path length: the shortest path over the one driven; 0 for a failure."
    ),
    "min_clearance_m": Metric(
        lambda t: t.over_steps(np.minimum, t.rows[:, LEAST_BIN]), "Least clearance (m)", 2, "Measured from the lidar."
    ),
    "near_obstacle_share": Metric(
        _near_share, "Share of time near obstacles", meaning=f"Within {NEAR_MARGIN_M} m of the collision distance."
    ),
    "linear_change_m_s": Metric(
        lambda t: t.mean(t.change(LINEAR)), "Linear change per step (m/s)", meaning="Lower is smoother driving."
    ),
    "angular_change_rad_s": Metric(
        lambda t: t.mean(t.change(ANGULAR)), "Angular change per step (rad/s)", meaning="Lower is smoother steering."
    ),
}


def measure_all(episodes: Sequence[PlayedEpisode], rules: Rules) -> Iterator[dict[str, Any]]:
    """Every metric of each scored episode, to four decimals."""
    traces = Traces(episodes, rules)
    values = np.column_stack([metric.measure(traces) for metric in METRICS.values()]).round(4)
    for row in np.where(np.isnan(values), np.array(None), values).tolist():
        yield dict(zip(METRICS, row))
