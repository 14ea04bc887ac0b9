"""Draw scenarios as the reference project does. Scenario i depends only on the task, the seed and i.

Many scenarios are drawn at once, one to a row. `good[good] = test(rows[good])` puts a slow test only to the rows that
have passed the tests before it.
"""

from __future__ import annotations

from typing import Callable, NamedTuple, Sequence

import numpy as np
import shapely

from velodyne_eval.errors import InputError
from velodyne_eval.task.body import are_touching
from velodyne_eval.task.contract import Scenario
from velodyne_eval.task.movers import Mover, under_movers
from velodyne_eval.task.randomness import scramble, uniform
from velodyne_eval.task.task import Task

MAX_POINT_TRIES = 2000
MAX_SCENARIO_TRIES = 50
MAX_MOVER_TRIES = 2000
_HOPELESS = 100  # If not one of so many draws worked, more tries would only delay the message.
_POINTS_AT_ONCE = 512
_FIRST_TRIES = 4  # Most points are found within so many tries.
_DECIMALS = 4  # So that a scenario, written to a file and read again, is the same scenario.
_LARGEST_YAW = 3.1415  # Rounded to the nearest, pi would be more than half a turn.

# Each part of a scenario has its own stream of random numbers.
_YAW = 0
_START = 1
_GOAL = 2
_FIRST_BOX = 3
_MOVERS = 1000  # Apart from the others, so that movers change no start, goal or box.

_MOVER_ROOM_M = 3.0  # A mover begins within this of the rectangle round start and goal, so that it matters.
_TRIES_PER_ROOM = 20  # After so many tries, that room grows by as much again.
_LEAST_MOVER_PATH_M = 1.0
_MOVER_OFFSET_M = 5.0  # A mover goes no further than this on either axis.

_Filter = Callable[[np.ndarray, np.ndarray], np.ndarray]  # Given rows and a point for each, says which will do.


class _Draws(NamedTuple):
    """Scenarios without their movers, one to a row. A point that could not be drawn is NaN."""

    starts: np.ndarray  # (n, 3): x, y, yaw
    goals: np.ndarray  # (n, 2)
    boxes: np.ndarray  # (n, box, 3): x, y, yaw

    def rows(self, chosen: np.ndarray) -> _Draws:
        return _Draws(self.starts[chosen], self.goals[chosen], self.boxes[chosen])


def sample_scenarios(task: Task, seed: int, indices: Sequence[int]) -> list[Scenario]:
    """Draw the scenarios with these indices. A draw whose boxes cut the goal off, or do not fit, is made again."""
    scenarios: dict[int, Scenario] = {}
    pending = np.array(indices, dtype=np.int64)
    for attempt in range(MAX_SCENARIO_TRIES):
        keys = scramble(seed, pending, attempt)
        draws = _draw(task, keys)
        sound = _are_sound(task, draws)
        lengths_m = np.full(len(pending), np.inf)
        lengths_m[sound] = task.shortest_paths(draws.starts[sound], draws.goals[sound], draws.boxes[sound])
        good = np.isfinite(lengths_m)

        accepted = draws.rows(good)
        movers = _draw_movers(task, scramble(keys[good], _MOVERS), accepted)
        scenarios.update(zip(pending[good].tolist(), _as_scenarios(accepted, lengths_m[good], movers)))
        pending = pending[~good]
        if not len(pending):
            return [scenarios[index] for index in indices]
        if not scenarios and len(pending) >= _HOPELESS:
            break
    raise _no_scenario(task)


def _as_scenarios(draws: _Draws, lengths_m: np.ndarray, movers: list[tuple[Mover, ...]]) -> list[Scenario]:
    starts = draws.starts.tolist()
    goals = draws.goals.tolist()
    boxes = draws.boxes[..., :2].tolist()
    return [
        Scenario(
            start=tuple(starts[row]),
            goal=tuple(goals[row]),
            boxes=tuple(map(tuple, boxes[row])),
            shortest_path_m=length_m,
            movers=movers[row],
        )
        for row, length_m in enumerate(lengths_m.tolist())
    ]


def _no_scenario(task: Task) -> InputError:
    profile = task.profile
    wanted = f"{len(task.box_models)} boxes {profile.box_clearance_m} m from start and goal"
    remedy = "lower box_clearance_m or shorten box_models"
    if profile.min_goal_distance_m:
        wanted += f", and a goal {profile.min_goal_distance_m} m from the start"
        remedy = f"lower min_goal_distance_m, {remedy}"
    if profile.sampling_region_m:
        remedy = f"widen sampling_region_m, {remedy}"
    return InputError(
        f"No reachable scenario was found in {task.world.name} with {wanted}. In the profile, {remedy}; "
        "or give a scenario file."
    )


def _draw(task: Task, keys: np.ndarray) -> _Draws:
    """Draw a start, a goal near it, and boxes that keep away from both, for each key."""
    profile = task.profile
    low, high = _area_corners(task, len(keys))
    starts = _draw_points(task, scramble(keys, _START), low, high)

    def is_far_from_start(rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        return _lengths(points - starts[rows]) >= profile.min_goal_distance_m

    goal_low = np.maximum(low, starts - profile.goal_offset_m)
    goal_high = np.minimum(high, starts + profile.goal_offset_m)
    goals = _draw_points(task, scramble(keys, _GOAL), goal_low, goal_high, is_far_from_start)

    def is_far_from_both(rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        nearer_m = np.minimum(_lengths(points - starts[rows]), _lengths(points - goals[rows]))
        return nearer_m >= profile.box_clearance_m

    boxes = np.zeros((len(keys), len(task.box_models), 3))
    latest = goals
    for box in range(len(task.box_models)):
        low[np.isnan(latest[:, 0])] = np.nan  # These draws have already failed.
        latest = _draw_points(task, scramble(keys, _FIRST_BOX + box), low, high, is_far_from_both)
        boxes[:, box, :2] = latest
    return _Draws(np.column_stack([starts, _draw_yaws(keys)]), goals, boxes)


def _are_sound(task: Task, draws: _Draws) -> np.ndarray:
    """Say which draws are whole, with no box that crowds an end or, outside the reference world, narrows every way."""
    starts, goals, boxes = draws
    good = np.isfinite(goals.sum(axis=1) + boxes.sum(axis=(1, 2)))
    room_m = task.profile.margin_m
    if task.profile.box_clearance_m < task.box_reach_m + room_m:
        crowded_start = task.buried(starts[good], boxes[good], room_m, fixed=False)
        crowded_goal = task.buried(goals[good], boxes[good], room_m, fixed=False)
        good[good] = ~(crowded_start | crowded_goal)
    if task.box_models and not task.world.sampling_rectangles:
        good[good] = task.passable(starts[good], goals[good], boxes[good])
    good[good] = ~_are_touching(task, starts[good], boxes[good])
    return np.asarray(good)


def _are_touching(task: Task, starts: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Say which starts would count as a collision. The reference project's area lets the body touch the bookshelf."""
    profile = task.profile
    if task.world.sampling_rectangles and (profile.rule_in_force != "sensed" or profile.footprint):
        return are_touching(task, starts, boxes)
    return np.zeros(len(starts), bool)


def sample_starts(task: Task, keys: np.ndarray, goals: np.ndarray, boxes: np.ndarray, discs: np.ndarray) -> np.ndarray:
    """Draw for each key a start on the free floor from which its goal can be reached past its boxes; NaN if none is.

    `discs` are each row's movers at the beginning, which the start keeps clear of.
    """
    profile = task.profile
    least_m = max(profile.min_goal_distance_m, profile.goal_distance_m)
    starts = np.full((len(keys), 3), np.nan)
    pending = np.arange(len(keys))

    def is_clear(pending_rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        rows = pending[pending_rows]
        far_from_goal = _lengths(points - goals[rows]) >= least_m
        near_mover = under_movers(points, discs[rows], profile.margin_m)
        near_box = task.buried(points, boxes[rows], profile.margin_m, fixed=False)
        return np.asarray(far_from_goal & ~near_mover & ~near_box)

    for attempt in range(MAX_SCENARIO_TRIES):
        attempt_keys = scramble(keys[pending], attempt)
        low, high = _area_corners(task, len(pending))
        places = _draw_points(task, scramble(attempt_keys, _START), low, high, is_clear)
        poses = np.column_stack([places, _draw_yaws(attempt_keys)])
        good = np.isfinite(places[:, 0])
        good[good] = np.isfinite(task.shortest_paths(poses[good], goals[pending[good]], boxes[pending[good]]))
        good[good] = ~_are_touching(task, poses[good], boxes[pending[good]])
        starts[pending[good]] = poses[good]
        pending = pending[~good]
        if not len(pending) or (not good.any() and len(pending) >= _HOPELESS):
            break
    return starts


def _draw_movers(task: Task, keys: np.ndarray, draws: _Draws) -> list[tuple[Mover, ...]]:
    """Draw the movers of each scenario."""
    count = task.mover_count
    if not count:
        return [()] * len(keys)
    mover_keys = scramble(keys[:, None], np.arange(count)).ravel()
    scenario_of_mover = np.repeat(np.arange(len(keys)), count)
    paths = _draw_mover_paths(task, mover_keys, draws.rows(scenario_of_mover))
    slowest, fastest = task.profile.mover_speed_range_m_s
    speeds = np.round(slowest + uniform(mover_keys, _MOVERS) * (fastest - slowest), _DECIMALS)
    movers = [
        Mover((tuple(first), tuple(second)), speed_m_s, task.profile.mover_radius_m)
        for (first, second), speed_m_s in zip(paths.tolist(), speeds.tolist())
    ]
    return [tuple(movers[start : start + count]) for start in range(0, len(movers), count)]


def _draw_mover_paths(task: Task, keys: np.ndarray, draws: _Draws) -> np.ndarray:
    """Draw for each row the ends of a straight line that keeps off every obstacle, and safely far from the start."""
    profile = task.profile
    low, high = _area_corners(task, len(keys))
    paths = np.full((len(keys), 2, 2), np.nan)
    pending = np.arange(len(keys))
    for attempt in range(MAX_MOVER_TRIES):
        attempt_keys = scramble(keys[pending], attempt)
        starts = draws.starts[pending, :2]
        goals = draws.goals[pending]
        room_m = _MOVER_ROOM_M * (1 + attempt // _TRIES_PER_ROOM)
        near_low = np.maximum(low[pending], np.minimum(starts, goals) - room_m)
        near_high = np.minimum(high[pending], np.maximum(starts, goals) + room_m)
        first = _draw_points(task, scramble(attempt_keys, _START), near_low, near_high)
        offsets = (2 * uniform(attempt_keys[:, None], np.arange(2)) - 1) * _MOVER_OFFSET_M
        second = np.round(first + offsets, _DECIMALS)

        good = _distances_to_segments(starts, first, second) >= profile.margin_m + profile.mover_radius_m
        good &= _lengths(second - first) >= _LEAST_MOVER_PATH_M
        good[good] = _are_in_area(task, second[good])
        good[good] = task.clear_for_movers(first[good], second[good], draws.boxes[pending[good]])
        good[good] = ~task.buried(first[good], draws.boxes[pending[good]], profile.mover_radius_m)
        paths[pending[good]] = np.stack([first, second], axis=1)[good]
        pending = pending[~good]
        if not len(pending):
            return paths
    raise InputError(
        f"{task.world.name} has no room for a mover of radius {profile.mover_radius_m} m to go "
        f"{_LEAST_MOVER_PATH_M:g} m clear of the start. Lower mover_radius_m, or list the movers in a scenario file."
    )


def _draw_yaws(keys: np.ndarray) -> np.ndarray:
    return np.round((2 * uniform(keys, _YAW) - 1) * np.pi, _DECIMALS).clip(-_LARGEST_YAW, _LARGEST_YAW)


def _draw_points(
    task: Task, keys: np.ndarray, low: np.ndarray, high: np.ndarray, accept: _Filter | None = None
) -> np.ndarray:
    """Draw for each key a point that is uniform in the sampling area between its two corners; NaN if none turns up."""
    points = np.full((len(keys), 2), np.nan)
    pending = np.flatnonzero(np.isfinite(low[:, 0]))
    tries_done = 0
    while len(pending) and tries_done < MAX_POINT_TRIES:
        # The last few rows make many tries at once. The first good try counts, so this changes no result.
        tries = min(max(_POINTS_AT_ONCE // len(pending), 1), tries_done + _FIRST_TRIES, MAX_POINT_TRIES - tries_done)
        shares = uniform(keys[pending, None], np.arange(2 * tries_done, 2 * (tries_done + tries))).reshape(-1, 2)
        rows = np.repeat(pending, tries)
        candidates = np.round(low[rows] + shares * (high[rows] - low[rows]), _DECIMALS)
        good = np.ones(len(rows), bool) if accept is None else accept(rows, candidates)
        good[good] = _are_in_area(task, candidates[good])

        first_good = good.reshape(-1, tries).argmax(axis=1) + np.arange(len(pending)) * tries
        succeeded = good[first_good]
        points[pending[succeeded]] = candidates[first_good[succeeded]]
        pending = pending[~succeeded]
        tries_done += tries
    return points


def _area_corners(task: Task, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `count` rows of the sampling area's least x and y, and as many of its greatest."""
    bounds = np.tile(task.sampling_area.bounds, (count, 1))
    return bounds[:, :2], bounds[:, 2:]


def _are_in_area(task: Task, points: np.ndarray) -> np.ndarray:
    return np.asarray(shapely.contains_xy(task.sampling_area, points[:, 0], points[:, 1]))


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(np.hypot(vectors[:, 0], vectors[:, 1]))


def _distances_to_segments(points: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    along = second - first
    to_point = points - first
    share = np.clip((along * to_point).sum(axis=1) / np.square(along).sum(axis=1), 0, 1)
    return _lengths(to_point - share[:, None] * along)
