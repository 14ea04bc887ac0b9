"""Draw scenarios as the reference project does. Scenario i depends only on the task, the seed and i."""

from __future__ import annotations

from typing import Callable, Sequence

import numpy as np
import shapely

from velodyne_eval.errors import InputError
from velodyne_eval.task.contract import Scenario
from velodyne_eval.task.randomness import scramble, uniform
from velodyne_eval.task.task import Task

MAX_POINT_TRIES = 2000
MAX_SCENARIO_TRIES = 50
_POINTS_AT_ONCE = 512
_DECIMALS = 4  # So that a scenario, written to a file and read again, is the same scenario.
_YAW, _START, _GOAL, _FIRST_BOX = range(4)
_Filter = Callable[[np.ndarray, np.ndarray], np.ndarray]  # Which points are good enough for their rows.


def sample_scenarios(task: Task, seed: int, indices: Sequence[int]) -> list[Scenario]:
    """A draw whose boxes cut the goal off, or that finds no room for them, is made again."""
    found: dict[int, Scenario] = {}
    pending = np.array(indices, dtype=np.int64)
    for attempt in range(MAX_SCENARIO_TRIES):
        starts, goals, boxes = _draw(task, scramble(seed, pending, attempt))
        drawn = _sound(task, starts, goals, boxes)
        lengths = np.full(len(pending), np.inf)
        lengths[drawn] = task.shortest_paths(starts[drawn], goals[drawn], boxes[drawn])
        good = np.isfinite(lengths)
        columns = (column[good].tolist() for column in (pending, starts, goals, boxes[..., :2], lengths))
        for index, start, goal, placed, length in zip(*columns):
            found[index] = Scenario(tuple(start), tuple(goal), tuple(map(tuple, placed)), length)
        pending = pending[~good]
        if not len(pending):
            return [found[index] for index in indices]
        if not found and len(pending) >= 100:
            break  # Not one in a hundred worked, and more tries would only delay the message.
    raise InputError(
        f"No reachable scenario was found in {task.world.name} with {len(task.box_models)} boxes "
        f"{task.profile.box_clearance_m} m from start and goal. In the profile, lower box_clearance_m or shorten "
        "box_models; or give a scenario file."
    )


def _sound(task: Task, starts: np.ndarray, goals: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Which draws are whole, with no box that crowds an end or, outside the reference world, narrows every way."""
    good = np.isfinite(goals.sum(axis=1) + boxes.sum(axis=(1, 2)))
    room_m = task.profile.margin_m
    if task.profile.box_clearance_m < task.box_reach_m + room_m:
        crowded = [task.buried(ends[good], boxes[good], room_m, fixed=False) for ends in (starts, goals)]
        good[good] = ~np.any(crowded, axis=0)
    if task.box_models and not task.world.sampling_rectangles:
        good[good] = task.passable(starts[good], goals[good], boxes[good])
    return np.asarray(good)


def _draw(task: Task, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    profile = task.profile
    low, high = (np.tile(corner, (len(keys), 1)) for corner in np.reshape(task.sampling_area.bounds, (2, 2)))
    starts = _points(task, scramble(keys, _START), low, high)
    reach = profile.goal_offset_m
    goals = _points(task, scramble(keys, _GOAL), np.maximum(low, starts - reach), np.minimum(high, starts + reach))

    def is_clear(rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        nearer = np.minimum(np.hypot(*(points - starts[rows]).T), np.hypot(*(points - goals[rows]).T))
        return nearer >= profile.box_clearance_m

    boxes = np.zeros((len(keys), len(task.box_models), 3))
    for box in range(boxes.shape[1]):
        low[np.isnan(boxes[:, box - 1, 0] if box else goals[:, 0])] = np.nan  # These draws have already failed.
        boxes[:, box, :2] = _points(task, scramble(keys, _FIRST_BOX + box), low, high, is_clear)
    yaws = np.round((2 * uniform(keys, _YAW) - 1) * np.pi, _DECIMALS).clip(-3.1415, 3.1415)
    return np.column_stack([starts, yaws]), goals, boxes


def _points(
    task: Task, keys: np.ndarray, low: np.ndarray, high: np.ndarray, accept: _Filter | None = None
) -> np.ndarray:
    """For each key, a point uniform in the sampling area between its corners; NaN if none turns up."""
    points = np.full((len(keys), 2), np.nan)
    rows = np.flatnonzero(np.isfinite(low[:, 0]))
    done = 0
    while len(rows) and done < MAX_POINT_TRIES:
        # The last few rows make many tries at once. The first good try counts, so this changes no result.
        tries = min(max(_POINTS_AT_ONCE // len(rows), 1), done + 4, MAX_POINT_TRIES - done)
        shares = uniform(keys[rows, None], np.arange(2 * done, 2 * (done + tries))).reshape(-1, 2)
        each = np.repeat(rows, tries)
        tried = np.round(low[each] + shares * (high[each] - low[each]), _DECIMALS)
        good = np.ones(len(each), bool) if accept is None else accept(each, tried)
        good[good] = shapely.contains_xy(task.sampling_area, *tried[good].T)
        first = good.reshape(-1, tries).argmax(axis=1) + np.arange(len(rows)) * tries
        found = good[first]
        points[rows[found]] = tried[first[found]]
        rows, done = rows[~found], done + tries
    return points
