"""From episodes to what is stored: a line of JSON with the metrics, and the trace's bytes."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, Sequence

import numpy as np
from pydantic_core import to_json

from velodyne_eval.kernels import kernel
from velodyne_eval.rollout.failures import label
from velodyne_eval.rollout.loop import ANGULAR, LEAST_BIN, LINEAR, SCAN_AGE, TIME, Episode, X, Y
from velodyne_eval.task.contract import SCORED, Outcome
from velodyne_eval.task.task import Task

NEAR_MARGIN_M = 0.25  # A least bin within this of the collision distance is "near an obstacle".


class Record(NamedTuple):
    """One episode, ready to write. The numbers that a summary needs stand beside the line, to save parsing it."""

    episode: int
    outcome: str
    steps: int
    total_return: float
    line: bytes
    trace: bytes


def make_records(task: Task, episodes: Sequence[Episode]) -> list[Record]:
    return [_record(task, episode) for episode in episodes]


def _record(task: Task, episode: Episode) -> Record:
    scenario, outcome, steps = episode.scenario, episode.outcome.value, episode.steps
    total_return = round(episode.total_return, 6)
    fields: dict[str, Any] = {
        "episode": episode.index,
        "outcome": outcome,
        "steps": steps,
        "return": total_return,
        "start": scenario.start,
        "goal": scenario.goal,
        "boxes": scenario.boxes,
    }
    if episode.outcome in SCORED:
        fields.update(_metrics(task, episode))
    if episode.note:
        fields["note"] = episode.note
    if episode.retries:
        fields["retries"] = episode.retries
    return Record(episode.index, outcome, steps, total_return, to_json(fields) + b"\n", episode.trace.tobytes())


def _metrics(task: Task, episode: Episode) -> dict[str, Any]:
    scenario, reached = episode.scenario, episode.outcome is Outcome.GOAL
    assert scenario.shortest_path_m is not None, "Scenarios come from the task, which measures them."
    straight_m = math.hypot(scenario.goal[0] - scenario.start[0], scenario.goal[1] - scenario.start[1])
    near_m = task.profile.collision_distance_m + NEAR_MARGIN_M
    values = _measure(episode.trace, straight_m, scenario.shortest_path_m, near_m).tolist()
    metrics = {
        "failure": None if reached else label(task, episode),
        "goal_distance_m": values[0],
        "time_to_goal_s": values[1] if reached else None,
        "path_length_m": values[2],
        "shortest_path_m": values[3],
        "spl": values[4] if reached else 0.0,
        "min_clearance_m": values[5],
        "near_obstacle_share": values[6],
        "linear_change_m_s": values[7],
        "angular_change_rad_s": values[8],
    }
    if episode.trace.shape[1] > SCAN_AGE:
        metrics["step_time_s"] = round(values[1] / episode.steps, 4)
        metrics["scan_age_s"] = round(float(np.median(episode.trace[:, SCAN_AGE])), 4)
    return metrics


@kernel
def _measure(trace: np.ndarray, straight_m: float, shortest_m: float, near_m: float) -> np.ndarray:
    steps = len(trace) - 1
    path_m = near = linear = angular = 0.0
    least_m = np.inf
    for i in range(1, len(trace)):
        path_m += math.sqrt((trace[i, X] - trace[i - 1, X]) ** 2 + (trace[i, Y] - trace[i - 1, Y]) ** 2)
        least_m = min(least_m, trace[i, LEAST_BIN])
        near += trace[i, LEAST_BIN] < near_m
        linear += abs(trace[i, LINEAR] - trace[i - 1, LINEAR])
        angular += abs(trace[i, ANGULAR] - trace[i - 1, ANGULAR])
    spl = shortest_m / path_m if 0 < shortest_m < path_m else 1.0
    time_s = np.float64(trace[steps, TIME])
    values = np.array(
        [straight_m, time_s, path_m, shortest_m, spl, least_m, near / steps, linear / steps, angular / steps]
    )
    return np.rint(values * 1e4) / 1e4
