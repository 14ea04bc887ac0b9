"""The state that a policy is given: made from a reading, and taken apart again by those that plan in metres."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from velodyne_eval.errors import InputError
from velodyne_eval.task.contract import Reading, to_commands, wrap_angle
from velodyne_eval.task.profile import Profile


class Situation(NamedTuple):
    """What a state says, without its scales. Each array has a row for each episode."""

    bins_m: np.ndarray
    distance_m: np.ndarray
    bearing_rad: np.ndarray
    commands: np.ndarray  # Those just sent.


def situation(reading: Reading, goals: np.ndarray, sent: np.ndarray) -> Situation:
    """Work out each goal's distance and bearing from a reading. `sent` are the commands just sent."""
    east = goals[:, 0] - reading.pose[:, 0]
    north = goals[:, 1] - reading.pose[:, 1]
    bearing_rad = wrap_angle(np.arctan2(north, east) - reading.pose[:, 2])
    return Situation(reading.bins_m, np.sqrt(east * east + north * north), bearing_rad, sent)


def make_states(profile: Profile, seen: Situation, actions: np.ndarray) -> np.ndarray:
    """Build the float32 states that the profile describes. `actions` are the policy's last, zeros after a reset."""
    columns = profile.state_columns
    bins = seen.bins_m if profile.bin_scale == 1 else seen.bins_m * profile.bin_scale
    parts = {  # Only those that the profile names are worked out.
        "bins": lambda: bins,
        "mirrored_bins": lambda: bins[:, ::-1],
        "distance": lambda: seen.distance_m[:, None] * profile.distance_scale,
        "bearing": lambda: seen.bearing_rad[:, None] * profile.bearing_scale,
        "cos_bearing": lambda: np.cos(seen.bearing_rad[:, None]),
        "sin_bearing": lambda: np.sin(seen.bearing_rad[:, None]),
        "last_command": lambda: seen.commands,
        "last_action": lambda: actions,
    }
    states = np.empty((len(bins), columns[profile.state[-1]].stop), np.float32)
    for part, place in columns.items():
        states[:, place] = parts[part]()
    return states


def read_states(profile: Profile, states: np.ndarray) -> Situation:
    """Undo `make_states`, or raise `InputError` if the profile's state leaves something out."""
    parts = {part: states[:, place].astype(np.float64) for part, place in profile.state_columns.items()}
    if "mirrored_bins" in parts:
        parts.setdefault("bins", parts["mirrored_bins"][:, ::-1])
    if "cos_bearing" in parts and "sin_bearing" in parts:
        parts.setdefault("bearing", np.arctan2(parts["sin_bearing"], parts["cos_bearing"]) * profile.bearing_scale)
    if "last_action" in parts:
        parts.setdefault("last_command", to_commands(profile, parts["last_action"]))
    missing = [part for part in ("bins", "distance", "bearing", "last_command") if part not in parts]
    if missing:
        raise InputError(f"The profile's state lacks {' and '.join(missing)}, which is needed here. Add it to `state`.")
    return Situation(
        bins_m=parts["bins"] / profile.bin_scale,
        distance_m=parts["distance"][:, 0] / profile.distance_scale,
        bearing_rad=parts["bearing"][:, 0] / profile.bearing_scale,
        commands=parts["last_command"],
    )
