"""The rules: bins, state, command, reward and endings. Arrays hold one row per episode."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import Any, Protocol, Sequence

import numpy as np

from velodyne_eval.task.movers import Mover
from velodyne_eval.task.profile import Profile, Robot, Rules, Sensor
from velodyne_eval.task.randomness import noise_keys

EDGE_MARGIN_RAD = 0.03  # The reference project widens its two outer bins by this.
ONLY_SLOT = np.zeros(1, np.int64)  # The slots of a batch of one.


class Outcome(str, Enum):
    """How an episode ended."""

    GOAL = "goal"
    COLLISION = "collision"
    TIME_LIMIT = "time_limit"
    INVALID = "invalid"
    INTERRUPTED = "interrupted"

    def __str__(self) -> str:
        """Print as the stored word, on every version of Python."""
        return self.value


SCORED = (Outcome.GOAL, Outcome.COLLISION, Outcome.TIME_LIMIT)


@dataclass(frozen=True)
class Scenario:
    start: tuple[float, float, float]
    goal: tuple[float, float]
    boxes: tuple[tuple[float, float], ...] = ()
    shortest_path_m: float | None = None  # To the edge of the goal circle; filled in by the task.
    repeat: int = 0  # How many earlier episodes had the same `identity`. Each repeat has its own noise.
    movers: tuple[Mover, ...] = ()

    @property
    def identity(self) -> tuple[Any, ...]:
        """Stored runs hold a digest of this, so it has no place for movers if there are none."""
        places = self.start, self.goal, self.boxes
        return (*places, tuple(map(tuple, self.movers))) if self.movers else places

    def entry(self) -> dict[str, Any]:
        """As a scenario file and a run's episodes have it."""
        entry: dict[str, Any] = {"start": self.start, "goal": self.goal, "boxes": self.boxes}
        if self.movers:
            entry["movers"] = [{"path": path, "speed_m_s": v, "radius_m": r} for path, v, r in self.movers]
        return entry


def scenario_keys(seed: int, scenarios: Sequence[Scenario]) -> np.ndarray:
    starts = np.array([each.start for each in scenarios], np.float64)
    return noise_keys(seed, starts, np.array([each.repeat for each in scenarios]))


@dataclass(frozen=True)
class Reading:
    """What a simulator senses."""

    bins_m: np.ndarray  # (n, bins)
    pose: np.ndarray  # (n, 3): x, y, yaw
    time_s: np.ndarray  # (n,): simulated time since the episode's first reading
    scan_age_s: float = 0.0  # How old the scan was when the simulator paused.


class Backend(Protocol):
    """A simulator. It only senses, so no two simulators can differ on the rules."""

    def reset(self, slots: np.ndarray, scenarios: Sequence[Scenario]) -> Reading:
        """Start one scenario in each of these slots, at rest, and leave the other slots as they are."""

    def step(self, slots: np.ndarray, commands: np.ndarray) -> Reading:
        """Drive the robots of these slots for one step."""

    def first_contacts(self, slots: np.ndarray) -> np.ndarray:
        """For each slot, the pose and time at which the body first touched something; NaN if it has not."""


@dataclass(frozen=True)
class Transition:
    reward: np.ndarray
    goal: np.ndarray
    collision: np.ndarray
    least_bin_m: np.ndarray


def bin_of(sensor: Sensor, azimuth_rad: np.ndarray) -> np.ndarray:
    """The bin of each azimuth, or -1. Lower edges are inclusive, and the two outer edges are widened."""
    if sensor.fan_turn_rad:
        azimuth_rad = wrap_angle(azimuth_rad - sensor.fan_turn_rad)
    index = sector_of(sensor, azimuth_rad)
    return np.where(index < 0, -1, (index - sensor.bin_shift) % sensor.bins) if sensor.bin_shift else index


def sector_of(sensor: Sensor, azimuth_rad: np.ndarray) -> np.ndarray:
    """Likewise, but with azimuths from the middle of the fan, and counted from its right-hand edge."""
    edges = np.linspace(-sensor.field_of_view_rad / 2, sensor.field_of_view_rad / 2, sensor.bins + 1)
    edges[np.abs(edges) < 1e-12] = 0.0  # Straight ahead must not fall to the wrong side by rounding.
    edges[[0, -1]] += -EDGE_MARGIN_RAD, EDGE_MARGIN_RAD
    index = np.searchsorted(edges, azimuth_rad, side="right") - 1
    return np.where(index < sensor.bins, index, -1)


def reduce_rays(sensor: Sensor, azimuth_rad: np.ndarray, range_m: np.ndarray) -> np.ndarray:
    """The least range in each bin."""
    bins = np.full(sensor.bins + 1, sensor.max_range_m)  # The spare, at -1, takes what is out of view.
    np.minimum.at(bins, bin_of(sensor, azimuth_rad), range_m)
    return bins[:-1]


def usable_points(points: np.ndarray) -> np.ndarray:
    """Which of the (n, 3) points are finite and have an azimuth."""
    x, y, z = points.T
    return np.isfinite(x) & np.isfinite(y) & np.isfinite(z) & ((x != 0) | (y != 0))


def reduce_points(sensor: Sensor, points: np.ndarray) -> np.ndarray:
    """The bins of a cloud in the lidar's frame. Points that are not usable are left out."""
    points = np.asarray(points, dtype=np.float64)
    x, y, z = points[usable_points(points) & (points[:, 2] > sensor.min_height_m)].T
    return reduce_rays(sensor, np.arctan2(y, x), np.sqrt(x * x + y * y + z * z))


def wrap_angle(angle_rad: np.ndarray) -> np.ndarray:
    """The same angles, in [-pi, pi]."""
    return angle_rad - 2 * np.pi * np.rint(angle_rad / (2 * np.pi))


def to_commands(robot: Robot, actions: np.ndarray) -> np.ndarray:
    """Linear and angular commands for normalised actions."""
    commands = np.empty((len(actions), 2))
    for axis, (low, high) in enumerate((robot.linear_range_m_s, robot.angular_range_rad_s)):
        commands[:, axis] = actions[:, axis].astype(np.float64) * ((high - low) / 2) + (high + low) / 2
    return commands


def to_actions(robot: Robot, commands: np.ndarray) -> np.ndarray:
    """The normalised actions that come nearest to these commands."""
    low, high = np.transpose([robot.linear_range_m_s, robot.angular_range_rad_s])
    return np.asarray(np.clip((2 * commands - high - low) / (high - low), -1, 1))


def judge(
    rules: Rules,
    bins_m: np.ndarray,
    distance_m: np.ndarray,
    sent: np.ndarray,
    gained_m: np.ndarray | float = 0.0,
    touched: np.ndarray | bool = False,
) -> Transition:
    """The reward and ending of a step. Both thresholds are strict, and the goal wins over a collision."""
    least_m = np.ascontiguousarray(bins_m.T).min(axis=0).astype(np.float64)  # Far faster than min(axis=1).
    goal = distance_m < rules.goal_distance_m
    collision = touched & ~goal  # The caller gives `touched` only where contact counts.
    if rules.collision_rule != "contact":
        collision |= (least_m < rules.collision_distance_m) & ~goal
    reward = (
        rules.linear_reward * sent[:, 0]
        + rules.angular_reward * np.abs(sent[:, 1])
        + rules.proximity_reward * np.maximum(0.0, rules.proximity_m - least_m)
        + (rules.progress_reward * gained_m + rules.step_reward)
    )
    reward[collision] = rules.collision_reward
    reward[goal] = rules.goal_reward
    return Transition(reward, goal, collision, least_m)


def state_violation(profile: Profile, state: np.ndarray) -> str | None:
    """What is wrong with one state, if anything."""
    if state.shape != (profile.state_size,):
        others = profile.state_size - profile.bins
        return f"the state has shape {state.shape}, expected {profile.bins} bins and {others} robot values"
    bad = np.flatnonzero(~np.isfinite(state))
    return f"state value {bad[0]} is {state[bad[0]]}, expected a finite number" if len(bad) else None


def action_violation(action: np.ndarray) -> str | None:
    """What is wrong with one normalised action, if anything."""
    if action.shape != (2,):
        return f"the action has shape {action.shape}, expected 2 values"
    return None if (np.abs(action) <= 1).all() else f"the action is {action.tolist()}, expected 2 values in [-1, 1]"
