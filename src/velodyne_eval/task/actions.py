"""What a policy's action is, and the command that it stands for. Arrays hold one row per episode."""

from __future__ import annotations

import numpy as np

from velodyne_eval.task.profile import Profile

LARGEST_FLOAT32 = float(np.finfo(np.float32).max)  # As a bound, it admits every finite output.


def action_bounds(profile: Profile) -> tuple[np.ndarray, np.ndarray]:
    """Return the lowest and the highest that each value of a valid action can be."""
    if profile.action == "discrete":
        return np.zeros(1), np.array([len(profile.action_table) - 1.0])
    if profile.action == "command":
        return np.full(2, -LARGEST_FLOAT32), np.full(2, LARGEST_FLOAT32)
    lowest = [0.0 if function == "sigmoid" else -1.0 for function in profile.output_functions]
    return np.array(lowest), np.ones(2)


def useful_bounds(profile: Profile) -> tuple[np.ndarray, np.ndarray]:
    """Return the bounds beyond which an action is invalid, or gives no other command."""
    return command_bounds(profile) if profile.action == "command" else action_bounds(profile)


def command_bounds(profile: Profile) -> tuple[np.ndarray, np.ndarray]:
    """Return the lowest and the highest linear and angular command that any action gives."""
    if profile.action == "discrete":
        return np.min(profile.action_table, axis=0), np.max(profile.action_table, axis=0)
    if profile.action == "wheels":
        slowest_m_s, fastest_m_s = profile.wheel_range_m_s
        turn_rad_s = (fastest_m_s - slowest_m_s) / profile.track_m
        return np.array([slowest_m_s, -turn_rad_s]), np.array([fastest_m_s, turn_rad_s])
    lowest, highest = np.transpose([profile.linear_range_m_s, profile.angular_range_rad_s])
    return lowest, highest


def to_commands(profile: Profile, actions: np.ndarray) -> np.ndarray:
    """Return the linear and angular commands for valid actions."""
    if profile.action == "discrete":
        return np.asarray(np.array(profile.action_table)[actions[:, 0].astype(np.int64)])
    if profile.action == "command":
        return np.asarray(np.clip(actions, *command_bounds(profile)), np.float64)
    if profile.action == "normalised":
        return _onto_ranges(profile, actions, profile.linear_range_m_s, profile.angular_range_rad_s)
    left_m_s, right_m_s = _onto_ranges(profile, actions, profile.wheel_range_m_s, profile.wheel_range_m_s).T
    return np.column_stack([(left_m_s + right_m_s) / 2, (right_m_s - left_m_s) / profile.track_m])


def _onto_ranges(profile: Profile, actions: np.ndarray, *ranges: tuple[float, float]) -> np.ndarray:
    mapped = np.empty((len(actions), 2))
    for axis, ((low, high), function) in enumerate(zip(ranges, profile.output_functions)):
        values = actions[:, axis].astype(np.float64)
        if function == "sigmoid":
            mapped[:, axis] = values * (high - low) + low
        else:
            mapped[:, axis] = values * ((high - low) / 2) + (high + low) / 2
    return mapped


def to_actions(profile: Profile, commands: np.ndarray) -> np.ndarray:
    """Return the actions in [-1, 1] that come nearest to these commands, under a profile from `for_planner`."""
    low, high = command_bounds(profile)
    return np.asarray(np.clip((2 * commands - high - low) / (high - low), -1, 1))


def chosen_rows(scores: np.ndarray) -> np.ndarray:
    """Return the discrete actions for a score of each row of the table. Scores that are not finite choose none."""
    rows = np.where(np.isfinite(scores).all(axis=1), scores.argmax(axis=1), np.nan)
    return rows[:, None].astype(np.float32)


class ActionCheck:
    """Tells the actions that a profile allows from those that violate the contract."""

    def __init__(self, profile: Profile) -> None:
        self._kind = profile.action
        self._lowest, self._highest = action_bounds(profile)
        self._is_symmetric = (self._lowest == -self._highest).all()

    def all_valid(self, actions: np.ndarray) -> bool:
        """Say whether every row is a valid action. The caller has checked the shape."""
        if self._is_symmetric:  # The usual case, which is checked at every step, and is quicker so.
            return bool((np.abs(actions) <= self._highest[0]).all())
        within = (self._lowest <= actions) & (actions <= self._highest)
        if self._kind == "discrete":
            within &= actions == np.rint(actions)
        return bool(within.all())

    def violation(self, action: np.ndarray) -> str | None:
        """Say what is wrong with one action, if anything."""
        if action.shape != self._lowest.shape:
            return f"the action has shape {action.shape}, expected {self.expected}"
        if self.all_valid(action[None]):
            return None
        return f"the action is {action.tolist()}, expected {self.expected}"

    @property
    def expected(self) -> str:
        """A valid action, in words."""
        if self._kind == "discrete":
            return f"the number of a row of action_table, from 0 to {self._highest[0]:g}"
        if self._kind == "command":
            return "2 finite values"
        spans = dict.fromkeys(f"[{lowest:g}, 1]" for lowest in self._lowest)
        return f"2 values in {' and '.join(spans)}"


def action_text(profile: Profile) -> str:
    """Say how an action becomes a command, with its units."""
    if profile.action == "discrete":
        return f"a choice among the {len(profile.action_table)} commands of action_table"
    linear = "{:g} to {:g} m/s".format(*profile.linear_range_m_s)
    angular = "{:g} to {:g} rad/s".format(*profile.angular_range_rad_s)
    if profile.action == "command":
        return f"the command itself, clipped to {linear} and {angular}"
    values = ActionCheck(profile).expected
    if profile.action == "wheels":
        return "{}, mapped onto wheel speeds of {:g} to {:g} m/s".format(values, *profile.wheel_range_m_s)
    return f"{values}, mapped onto {linear} and {angular}"
