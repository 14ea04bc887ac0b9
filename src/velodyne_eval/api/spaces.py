"""The Gymnasium spaces of a profile's states and actions."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike

from velodyne_eval.errors import InputError
from velodyne_eval.policy.base import ACTION_SIZE
from velodyne_eval.task.profile import Profile
from velodyne_eval.task.scenario_file import MAX_COORDINATE

_FARTHEST_START_M = 3 * MAX_COORDINATE  # More than the diagonal of the square that holds every start and goal.


class _Bounds(NamedTuple):
    low: ArrayLike
    high: ArrayLike


_NORMALISED = _Bounds(-1, 1)


def observation_space(profile: Profile, max_steps: int) -> Box:
    """Return a box that holds every state of an episode with at most this many steps."""
    commands = np.array([profile.linear_range_m_s, profile.angular_range_rad_s])
    top_speed_m_s = np.abs(commands[0]).max()
    farthest_m = _FARTHEST_START_M + top_speed_m_s * profile.step_s * max_steps
    bins = _Bounds(0, profile.max_range_m * profile.bin_scale)
    bounds_by_part = {
        "bins": bins,
        "mirrored_bins": bins,
        "distance": _Bounds(0, farthest_m * profile.distance_scale),
        "bearing": _Bounds(-np.pi * profile.bearing_scale, np.pi * profile.bearing_scale),
        "last_command": _Bounds(np.minimum(commands[:, 0], 0), np.maximum(commands[:, 1], 0)),  # Zero after a reset.
    }
    low = np.empty(profile.state_size, np.float32)
    high = np.empty(profile.state_size, np.float32)
    for part, columns in profile.state_columns.items():
        low[columns], high[columns] = bounds_by_part.get(part, _NORMALISED)
    return Box(low, high)


def action_space() -> Box:
    """Return the space of one normalised action."""
    return Box(-1, 1, (ACTION_SIZE,), np.float32)


def checked_actions(actions: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    """Return the actions with a row for each, or raise `InputError` if they do not have this shape."""
    array = np.asarray(actions, np.float64)
    if array.shape != shape:
        raise InputError(f"The action has shape {array.shape}, expected {shape}: linear and angular, each in [-1, 1].")
    return array.reshape(-1, ACTION_SIZE)
