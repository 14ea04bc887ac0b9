"""The state that a policy is given: the values of the profile's parts, transformed, and stacked with earlier ones."""

from __future__ import annotations

from typing import Callable, NamedTuple

import numpy as np

from velodyne_eval.errors import InputError
from velodyne_eval.task.contract import Reading, wrap_angle
from velodyne_eval.task.parts import Part
from velodyne_eval.task.profile import Profile
from velodyne_eval.task.transform import Transform, key_scale


class Situation(NamedTuple):
    """All that a state can be made from, in metres, radians and seconds. Each array has a row for each episode."""

    reading: Reading
    goals: np.ndarray
    distance_m: np.ndarray
    bearing_rad: np.ndarray
    commands: np.ndarray  # Those just sent, and the actions that they came from. Both are zeros after a reset.
    actions: np.ndarray
    local_goals: np.ndarray | None  # As points. Needed only if the state has them.


def situation(
    reading: Reading,
    goals: np.ndarray,
    commands: np.ndarray,
    actions: np.ndarray,
    local_goals: np.ndarray | None = None,
) -> Situation:
    """Work out each goal's distance and bearing from a reading."""
    return Situation(reading, goals, *distance_and_bearing(reading.pose, goals), commands, actions, local_goals)


def distance_and_bearing(poses: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return how far each point is from its robot, and how far anticlockwise from straight ahead."""
    east = points[:, 0] - poses[:, 0]
    north = points[:, 1] - poses[:, 1]
    return np.sqrt(east * east + north * north), wrap_angle(np.arctan2(north, east) - poses[:, 2])


def _speeds(seen: Situation) -> np.ndarray:
    if seen.reading.speeds is None:
        raise InputError("The profile's state has a measured speed, which this simulator does not give.")
    return seen.reading.speeds


def _local_goal(seen: Situation) -> np.ndarray:
    if seen.local_goals is None:
        raise InputError("The profile's state has local_goal, which needs a world to find the path in.")
    return np.column_stack(distance_and_bearing(seen.reading.pose, seen.local_goals))


# Each part's values, before any scale or transform, with a row for each episode.
PART_VALUES: dict[Part, Callable[[Situation], np.ndarray]] = {
    "bins": lambda seen: seen.reading.state_bins_m,
    "mirrored_bins": lambda seen: seen.reading.state_bins_m[:, ::-1],
    "distance": lambda seen: seen.distance_m[:, None],
    "bearing": lambda seen: seen.bearing_rad[:, None],
    "cos_bearing": lambda seen: np.cos(seen.bearing_rad[:, None]),
    "sin_bearing": lambda seen: np.sin(seen.bearing_rad[:, None]),
    "last_command": lambda seen: seen.commands,
    "last_action": lambda seen: seen.actions,
    "linear_speed": lambda seen: _speeds(seen)[:, :1],
    "angular_speed": lambda seen: _speeds(seen)[:, 1:],
    "position": lambda seen: seen.reading.pose[:, :2],
    "yaw": lambda seen: seen.reading.pose[:, 2:],
    "goal_position": lambda seen: seen.goals,
    "local_goal": _local_goal,
}


class StateMaker:
    """Makes the float32 states of a batch of episodes, each in a slot that remembers its earlier frames."""

    def __init__(self, profile: Profile, slots: int) -> None:
        self._history = profile.history
        self._repeats_first = profile.history_fill == "first"
        self._frame_size = profile.frame_size
        self._parts = [
            (PART_VALUES[part], key_scale(profile, part), place) for part, place in profile.state_columns.items()
        ]
        self._transform = Transform(profile)
        self._latest = np.zeros((slots if profile.history > 1 else 0, profile.state_size), np.float32)

    def first_states(self, slots: np.ndarray, seen: Situation) -> np.ndarray:
        """Return the states with which these slots' episodes begin."""
        frames = self.frames(seen)
        if self._history > 1:
            self._latest[slots] = np.tile(frames, self._history) if self._repeats_first else 0
        return self._stacked(slots, frames)

    def next_states(self, slots: np.ndarray, seen: Situation) -> np.ndarray:
        """Return the states after a step of these slots."""
        return self._stacked(slots, self.frames(seen))

    def frames(self, seen: Situation) -> np.ndarray:
        """Return the values that one step adds to each state."""
        frames = np.empty((len(seen.goals), self._frame_size), np.float32)
        for values_of, scale, place in self._parts:
            frames[:, place] = values_of(seen) if scale == 1 else values_of(seen) * scale
        self._transform.apply(frames)
        return frames

    def _stacked(self, slots: np.ndarray, frames: np.ndarray) -> np.ndarray:
        if self._history == 1:
            return frames
        earlier = self._latest.take(slots, axis=0)[:, self._frame_size :]
        states = np.concatenate([earlier, frames], axis=1)
        self._latest[slots] = states
        return states
