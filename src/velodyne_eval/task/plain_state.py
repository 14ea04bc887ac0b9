"""States that can be taken apart again, for the planners and the checks that work in metres and radians."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from velodyne_eval.errors import InputError
from velodyne_eval.task.actions import command_bounds, to_commands
from velodyne_eval.task.key_groups import MAX_SPEED
from velodyne_eval.task.profile import REFERENCE, Profile, State

_ACTION_KEYS = "action", "action_table", "action_outputs", "wheel_range_m_s", "output"
_LEAST_RANGE = 0.01  # A policy may never move or never turn, but a planner's range cannot be empty.


class PlainState(NamedTuple):
    """What a state says, without its scales. Each array has a row for each episode."""

    bins_m: np.ndarray
    distance_m: np.ndarray
    bearing_rad: np.ndarray
    commands: np.ndarray  # Those just sent.


def read_states(profile: Profile, states: np.ndarray) -> PlainState:
    """Take the latest frame of each state apart, or raise `InputError` if it lacks a part or has transformed it."""
    frames = states[:, -profile.frame_size :]
    parts = {part: frames[:, place].astype(np.float64) for part, place in profile.plain_columns.items()}
    if "mirrored_bins" in parts:
        parts.setdefault("bins", parts["mirrored_bins"][:, ::-1])
    if "cos_bearing" in parts and "sin_bearing" in parts:
        parts.setdefault("bearing", np.arctan2(parts["sin_bearing"], parts["cos_bearing"]) * profile.bearing_scale)
    if "last_action" in parts and "last_command" not in parts:
        parts["last_command"] = to_commands(profile, parts["last_action"])
    missing = [part for part in ("bins", "distance", "bearing", "last_command") if part not in parts]
    if missing:
        raise InputError(
            f"The profile's state lacks {' and '.join(missing)}, which is needed here, and without a transform."
        )
    return PlainState(
        bins_m=parts["bins"] / profile.bin_scale,
        distance_m=parts["distance"][:, 0] / profile.distance_scale,
        bearing_rad=parts["bearing"][:, 0] / profile.bearing_scale,
        commands=parts["last_command"],
    )


def for_planner(profile: Profile) -> Profile:
    """Return the profile under which a planner or a controller drives the same robot, with the same lidar.

    What describes only a trained policy's state and action is replaced, where a planner could not work with it. The
    planner gets the range of commands that the policy has. Where the action is replaced, that is widened to zero.
    """
    keys: dict[str, object] = {}
    try:
        read_states(profile, np.zeros((1, profile.state_size)))
    except InputError:
        keys.update({key: getattr(REFERENCE, key) for key in State.model_fields})
    if profile.bin_reduction != "min":
        keys["bin_reduction"] = "min"
    (slowest_m_s, least_turn_rad_s), (fastest_m_s, most_turn_rad_s) = np.array(command_bounds(profile)).tolist()
    if profile.action != "normalised" or "sigmoid" in profile.output_functions or slowest_m_s == fastest_m_s:
        keys.update({key: getattr(REFERENCE, key) for key in (*_ACTION_KEYS, *State.model_fields)})
        keys["linear_range_m_s"] = _planner_range(slowest_m_s, fastest_m_s)
        keys["angular_range_rad_s"] = _planner_range(least_turn_rad_s, most_turn_rad_s)
    return profile.changed(**keys) if keys else profile


def _planner_range(lowest: float, highest: float) -> tuple[float, float]:
    return max(min(lowest, 0), -MAX_SPEED), min(max(highest, _LEAST_RANGE), MAX_SPEED)
