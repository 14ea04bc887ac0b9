"""Draw scenarios as the reference project does. Scenario i depends only on the task, the seed and i."""

from __future__ import annotations

from typing import Any, Callable, Sequence

import numpy as np
import shapely

from velodyne_eval.errors import InputError
from velodyne_eval.task.body import CONTACT_GAP_M, nearest_obstacle
from velodyne_eval.task.contract import Scenario
from velodyne_eval.task.movers import Mover, under_movers
from velodyne_eval.task.randomness import scramble, uniform
from velodyne_eval.task.task import Task

MAX_POINT_TRIES = 2000
MAX_SCENARIO_TRIES, MAX_MOVER_TRIES = 50, 2000
_HOPELESS = 100  # If not one of so many draws worked, more tries would only delay the message.
_POINTS_AT_ONCE = 512
_DECIMALS = 4  # So that a scenario, written to a file and read again, is the same scenario.
_YAW, _START, _GOAL, _FIRST_BOX = range(4)
_MOVERS = 1000  # Their draws are apart from the others, so that they change no start, goal or box.
_MOVER_ROOM_M = 3.0  # A mover begins within this of the rectangle round start and goal, so that it matters,
_MOVER_PATH_M = 1.0, 5.0  # and goes at least so far, but no further on either axis.
_Filter = Callable[[np.ndarray, np.ndarray], np.ndarray]  # Which points are good enough for their rows.


def sample_scenarios(task: Task, seed: int, indices: Sequence[int]) -> list[Scenario]:
    """A draw whose boxes cut the goal off, or that finds no room for them, is made again."""
    found: dict[int, Scenario] = {}
    pending = np.array(indices, dtype=np.int64)
    for attempt in range(MAX_SCENARIO_TRIES):
        keys = scramble(seed, pending, attempt)
        starts, goals, boxes = _draw(task, keys)
        drawn = _sound(task, starts, goals, boxes)
        lengths = np.full(len(pending), np.inf)
        lengths[drawn] = task.shortest_paths(starts[drawn], goals[drawn], boxes[drawn])
        good = np.isfinite(lengths)
        movers = _movers(task, scramble(keys[good], _MOVERS), starts[good], goals[good], boxes[good])
        columns = (column[good].tolist() for column in (pending, starts, goals, boxes[..., :2], lengths))
        for index, start, goal, placed, length, moving in zip(*columns, movers):
            found[index] = Scenario(tuple(start), tuple(goal), tuple(map(tuple, placed)), length, 0, moving)
        pending = pending[~good]
        if not len(pending):
            return [found[index] for index in indices]
        if not found and len(pending) >= _HOPELESS:
            break
    profile = task.profile
    wanted = f"{len(task.box_models)} boxes {profile.box_clearance_m} m from start and goal"
    remedy = "lower box_clearance_m or shorten box_models"
    if profile.min_goal_distance_m:
        wanted += f", and a goal {profile.min_goal_distance_m} m from the start"
        remedy = f"lower min_goal_distance_m, {remedy}"
    if profile.sampling_region_m:
        remedy = f"widen sampling_region_m, {remedy}"
    raise InputError(
        f"No reachable scenario was found in {task.world.name} with {wanted}. In the profile, {remedy}; "
        "or give a scenario file."
    )


def sample_starts(task: Task, keys: np.ndarray, goals: np.ndarray, boxes: np.ndarray, discs: np.ndarray) -> np.ndarray:
    """For each key, a start on the free floor from which its goal can be reached past its boxes; NaN if none is."""
    profile, starts = task.profile, np.full((len(keys), 3), np.nan)
    least_m = max(profile.min_goal_distance_m, profile.goal_distance_m)
    pending = np.arange(len(keys))

    def is_clear(rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        far = np.hypot(*(points - goals[pending[rows]]).T) >= least_m
        far &= ~under_movers(points, discs[pending[rows]], profile.margin_m)
        return np.asarray(far & ~task.buried(points, boxes[pending[rows]], profile.margin_m, fixed=False))

    for attempt in range(MAX_SCENARIO_TRIES):
        tried = scramble(keys[pending], attempt)
        places = _points(task, scramble(tried, _START), *_bounds(task, len(pending)), is_clear)
        drawn = np.column_stack([places, _yaws(tried)])
        good = np.isfinite(places[:, 0])
        good[good] = np.isfinite(task.shortest_paths(drawn[good], goals[pending[good]], boxes[pending[good]]))
        good[good] = ~_touching(task, drawn[good], boxes[pending[good]])
        starts[pending[good]], pending = drawn[good], pending[~good]
        if not len(pending) or (not good.any() and len(pending) >= _HOPELESS):
            break
    return starts


def _movers(task: Task, keys: np.ndarray, starts: np.ndarray, goals: np.ndarray, boxes: np.ndarray) -> list[Any]:
    """Each goes along a straight line that keeps off every obstacle, and far enough from the start to be safe."""
    profile, count = task.profile, task.mover_count
    if not count:
        return [()] * len(keys)
    owners, keys = np.repeat(np.arange(len(keys)), count), scramble(keys[:, None], np.arange(count)).ravel()
    starts, goals, boxes = starts[owners, :2], goals[owners], boxes[owners]
    low, high = _bounds(task, len(keys))
    paths, pending = np.full((len(keys), 2, 2), np.nan), np.arange(len(keys))
    for attempt in range(MAX_MOVER_TRIES):
        tried, room_m = scramble(keys[pending], attempt), _MOVER_ROOM_M * (1 + attempt // 20)
        ends = starts[pending], goals[pending]
        near = (
            np.maximum(low[pending], np.minimum(*ends) - room_m),
            np.minimum(high[pending], np.maximum(*ends) + room_m),
        )
        first = _points(task, scramble(tried, _START), *near)
        second = np.round(first + (2 * uniform(tried[:, None], np.arange(2)) - 1) * _MOVER_PATH_M[1], _DECIMALS)
        along, to_start = second - first, ends[0] - first
        share = np.clip((along * to_start).sum(axis=1) / np.square(along).sum(axis=1), 0, 1)
        good = np.hypot(*(to_start - share[:, None] * along).T) >= profile.margin_m + profile.mover_radius_m
        good &= np.hypot(*along.T) >= _MOVER_PATH_M[0]
        good[good] = shapely.contains_xy(task.sampling_area, *second[good].T)
        good[good] = task.clear_for_movers(first[good], second[good], boxes[pending[good]])
        good[good] = ~task.buried(first[good], boxes[pending[good]], profile.mover_radius_m)
        paths[pending[good]], pending = np.stack([first, second], axis=1)[good], pending[~good]
        if not len(pending):
            slowest, fastest = profile.mover_speed_range_m_s
            speeds = np.round(slowest + uniform(keys, _MOVERS) * (fastest - slowest), _DECIMALS).tolist()
            movers = [
                Mover((tuple(a), tuple(b)), v, profile.mover_radius_m) for (a, b), v in zip(paths.tolist(), speeds)
            ]
            return [tuple(movers[i : i + count]) for i in range(0, len(movers), count)]
    raise InputError(
        f"{task.world.name} has no room for a mover of radius {profile.mover_radius_m} m to go {_MOVER_PATH_M[0]:g} m "
        "clear of the start. Lower mover_radius_m, or list the movers in a scenario file."
    )


def _touching(task: Task, starts: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """The reference project's area lets the body start against the bookshelf. That must not count as a collision."""
    touching = np.zeros(len(starts), bool)
    if task.world.sampling_rectangles and task.profile.rule_in_force != "sensed":
        for i in np.flatnonzero(task.buried(starts, boxes, task.profile.margin_m)):
            touching[i] = nearest_obstacle(task, starts[i], boxes[i])[0] <= CONTACT_GAP_M
    return touching


def _bounds(task: Task, count: int) -> tuple[np.ndarray, np.ndarray]:
    bounds = np.tile(task.sampling_area.bounds, (count, 1))
    return bounds[:, :2], bounds[:, 2:]


def _yaws(keys: np.ndarray) -> np.ndarray:
    return np.round((2 * uniform(keys, _YAW) - 1) * np.pi, _DECIMALS).clip(-3.1415, 3.1415)


def _sound(task: Task, starts: np.ndarray, goals: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Which draws are whole, with no box that crowds an end or, outside the reference world, narrows every way."""
    good = np.isfinite(goals.sum(axis=1) + boxes.sum(axis=(1, 2)))
    room_m = task.profile.margin_m
    if task.profile.box_clearance_m < task.box_reach_m + room_m:
        crowded = [task.buried(ends[good], boxes[good], room_m, fixed=False) for ends in (starts, goals)]
        good[good] = ~np.any(crowded, axis=0)
    if task.box_models and not task.world.sampling_rectangles:
        good[good] = task.passable(starts[good], goals[good], boxes[good])
    good[good] = ~_touching(task, starts[good], boxes[good])
    return np.asarray(good)


def _draw(task: Task, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    profile = task.profile
    low, high = _bounds(task, len(keys))
    starts = _points(task, scramble(keys, _START), low, high)
    reach = np.maximum(low, starts - profile.goal_offset_m), np.minimum(high, starts + profile.goal_offset_m)

    def is_far(rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        return np.hypot(*(points - starts[rows]).T) >= profile.min_goal_distance_m

    goals = _points(task, scramble(keys, _GOAL), *reach, is_far)

    def is_clear(rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        nearer = np.minimum(np.hypot(*(points - starts[rows]).T), np.hypot(*(points - goals[rows]).T))
        return nearer >= profile.box_clearance_m

    boxes = np.zeros((len(keys), len(task.box_models), 3))
    for box in range(boxes.shape[1]):
        low[np.isnan(boxes[:, box - 1, 0] if box else goals[:, 0])] = np.nan  # These draws have already failed.
        boxes[:, box, :2] = _points(task, scramble(keys, _FIRST_BOX + box), low, high, is_clear)
    return np.column_stack([starts, _yaws(keys)]), goals, boxes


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
