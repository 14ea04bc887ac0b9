"""The Gymnasium spaces of a profile's states and actions."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import ArrayLike

from velodyne_eval.errors import InputError
from velodyne_eval.task.actions import LARGEST_FLOAT32, ActionCheck, action_bounds, command_bounds, useful_bounds
from velodyne_eval.task.parts import Part, as_transformed
from velodyne_eval.task.profile import Profile
from velodyne_eval.task.scenario_file import MAX_COORDINATE
from velodyne_eval.task.transform import Transform, key_scale

_FARTHEST_START_M = 3 * MAX_COORDINATE  # More than the diagonal of the square that holds every start and goal.


class _Bounds(NamedTuple):
    low: ArrayLike
    high: ArrayLike


def observation_space(profile: Profile, max_steps: int) -> Box:
    """Return a box that holds every state of an episode with at most this many steps."""
    bounds_by_part = _part_bounds(profile, max_steps)
    ends = np.empty((2, profile.frame_size), np.float32)
    may_divide_by_zero = np.zeros(profile.frame_size, bool)
    for entry in map(as_transformed, profile.state):
        columns = profile.state_columns[entry.part]
        for end, bound in zip(ends, bounds_by_part[entry.part]):
            end[columns] = np.multiply(bound, key_scale(profile, entry.part))
        may_divide_by_zero[columns] = entry.reciprocal & (ends[0, columns] < 0)
    ends[0, may_divide_by_zero] = -0.0  # Their reciprocals are the two infinities.
    ends[1, may_divide_by_zero] = 0.0
    with np.errstate(over="ignore"):
        Transform(profile).apply(ends)
    low, high = np.tile(np.sort(ends.clip(-LARGEST_FLOAT32, LARGEST_FLOAT32), axis=0), profile.history)
    if profile.history_fill == "zeros":
        earlier = slice(0, profile.state_size - profile.frame_size)
        low[earlier] = np.minimum(low[earlier], 0)
        high[earlier] = np.maximum(high[earlier], 0)
    return Box(low.astype(np.float32), high.astype(np.float32))


def _part_bounds(profile: Profile, max_steps: int) -> dict[Part, _Bounds]:
    """Bound each part's values, before any scale or transform."""
    lowest_command, highest_command = command_bounds(profile)
    top_speed_m_s = max(abs(lowest_command[0]), abs(highest_command[0]))
    farthest_m = _FARTHEST_START_M + top_speed_m_s * profile.step_s * max_steps
    bins = _Bounds(0, profile.max_range_m)
    angle = _Bounds(-np.pi, np.pi)
    place = _Bounds(-farthest_m, farthest_m)
    unbounded = _Bounds(-np.inf, np.inf)
    return {
        "bins": bins,
        "mirrored_bins": bins,
        "distance": _Bounds(0, farthest_m),
        "bearing": angle,
        "cos_bearing": _Bounds(-1, 1),
        "sin_bearing": _Bounds(-1, 1),
        "last_command": _Bounds(np.minimum(lowest_command, 0), np.maximum(highest_command, 0)),  # Zero after a reset.
        "last_action": _Bounds(*action_bounds(profile)),
        "linear_speed": unbounded,  # Wheels that slip can pass any command.
        "angular_speed": unbounded,
        "position": place,
        "yaw": angle,
        "goal_position": place,
        "local_goal": _Bounds([0, -np.pi], [farthest_m, np.pi]),
    }


def action_space(profile: Profile) -> Box | Discrete:
    """Return the space of one action."""
    if profile.action == "discrete":
        return Discrete(len(profile.action_table))
    low, high = useful_bounds(profile)
    return Box(low.astype(np.float32), high.astype(np.float32))


def checked_actions(profile: Profile, actions: ArrayLike, batch_shape: tuple[int, ...]) -> np.ndarray:
    """Return the actions with a row for each, or raise `InputError` unless they are a batch of this shape."""
    array = np.asarray(actions, np.float64)
    shape = batch_shape if profile.action == "discrete" else (*batch_shape, profile.action_size)
    if array.shape != shape:
        raise InputError(f"The action has shape {array.shape}, expected {shape}: {ActionCheck(profile).expected}.")
    return array.reshape(-1, profile.action_size)
