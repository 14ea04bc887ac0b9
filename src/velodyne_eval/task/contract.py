"""The rules: bins, reward and endings. Arrays hold one row per episode."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import Protocol, Sequence, TypedDict

import numpy as np

from velodyne_eval.task.movers import Mover, MoverEntry
from velodyne_eval.task.parts import BIN_PARTS
from velodyne_eval.task.profile import Profile, Rules, Sensor
from velodyne_eval.task.randomness import noise_keys

EDGE_MARGIN_RAD = 0.03  # The reference project widens its two outer bins by this.
_ON_THE_EDGE_RAD = 2e-6  # More than the error of an angle that a LaserScan holds as a float32.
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


class ScenarioEntry(TypedDict, total=False):
    """A scenario as a scenario file and a run's episodes have it. The last two keys are left out if unused."""

    start: tuple[float, float, float]
    goal: tuple[float, float]
    boxes: tuple[tuple[float, float], ...]
    movers: list[MoverEntry]
    reference_time_s: float


@dataclass(frozen=True)
class Scenario:
    """Where one episode puts the robot (x, y and yaw), the goal, the boxes and the movers."""

    start: tuple[float, float, float]
    goal: tuple[float, float]
    boxes: tuple[tuple[float, float], ...] = ()
    shortest_path_m: float | None = None  # To the edge of the goal circle; filled in by the task.
    repeat: int = 0  # How many earlier episodes had the same `identity`. Each repeat has its own noise.
    movers: tuple[Mover, ...] = ()
    reference_time_s: float | None = None  # What the time score is measured against.

    @property
    def identity(self) -> tuple[object, ...]:
        """What repeats of one scenario have in common.

        Stored runs hold a digest of its repr, so it is made of plain tuples, and has no place for absent movers.
        """
        if self.movers:
            return self.start, self.goal, self.boxes, tuple(mover.identity for mover in self.movers)
        return self.start, self.goal, self.boxes

    def entry(self) -> ScenarioEntry:
        """Return the scenario as it is stored."""
        entry: ScenarioEntry = {"start": self.start, "goal": self.goal, "boxes": self.boxes}
        if self.movers:
            entry["movers"] = [mover.entry() for mover in self.movers]
        if self.reference_time_s:
            entry["reference_time_s"] = self.reference_time_s
        return entry


def scenario_keys(seed: int, scenarios: Sequence[Scenario]) -> np.ndarray:
    """Return the key from which each scenario's noise is drawn."""
    starts = np.array([scenario.start for scenario in scenarios], np.float64)
    repeats = np.array([scenario.repeat for scenario in scenarios])
    return noise_keys(seed, starts, repeats)


@dataclass(frozen=True)
class Reading:
    """What a simulator senses."""

    bins_m: np.ndarray  # (n, bins): the least range in each.
    pose: np.ndarray  # (n, 3): x, y, yaw
    time_s: np.ndarray  # (n,): simulated time since the episode's first reading
    scan_age_s: float = 0.0  # How old the scan was when the simulator paused.
    speeds: np.ndarray | None = None  # (n, 2): forward, and anticlockwise. Needed only if the state has them.
    medians_m: np.ndarray | None = None  # (n, bins), with `bin_reduction: median`. The rules never read these.

    @property
    def state_bins_m(self) -> np.ndarray:
        """The bins that the policy is given."""
        return self.bins_m if self.medians_m is None else self.medians_m


class Backend(Protocol):
    """A simulator. It only senses, so no two simulators can differ on the rules."""

    def reset(self, slots: np.ndarray, scenarios: Sequence[Scenario]) -> Reading:
        """Start one scenario in each of these slots, at rest, and leave the other slots as they are."""

    def step(self, slots: np.ndarray, commands: np.ndarray) -> Reading:
        """Drive the robots of these slots for one step."""

    def first_contacts(self, slots: np.ndarray) -> np.ndarray:
        """Return for each slot the pose and time at which the body first touched something; NaN if it has not."""


@dataclass(frozen=True)
class Transition:
    """What a step earned, and whether it ended its episode."""

    reward: np.ndarray
    goal: np.ndarray
    collision: np.ndarray
    least_bin_m: np.ndarray


def bin_of(sensor: Sensor, azimuth_rad: np.ndarray) -> np.ndarray:
    """Return the bin of each azimuth, or -1. Lower edges are inclusive, and the two outer edges are widened."""
    if sensor.fan_turn_rad:
        azimuth_rad = wrap_angle(azimuth_rad - sensor.fan_turn_rad)
    sector = sector_of(sensor, azimuth_rad)
    if not sensor.bin_shift:
        return sector
    return np.where(sector < 0, -1, (sector - sensor.bin_shift) % sensor.bins)


def sector_of(sensor: Sensor, azimuth_rad: np.ndarray) -> np.ndarray:
    """Return the sector of each azimuth, or -1. Azimuths are from the fan's middle; sectors count from its right."""
    edges = np.linspace(-sensor.field_of_view_rad / 2, sensor.field_of_view_rad / 2, sensor.bins + 1)
    edges[np.abs(edges) < 1e-12] = 0.0  # Straight ahead must not fall to the wrong side by rounding.
    edges[0] -= EDGE_MARGIN_RAD
    edges[-1] += EDGE_MARGIN_RAD
    index = np.searchsorted(edges, azimuth_rad, side="right") - 1
    return np.where(index < sensor.bins, index, -1)


def reduce_rays(sensor: Sensor, azimuth_rad: np.ndarray, range_m: np.ndarray) -> np.ndarray:
    """Return the least range in each bin."""
    return least_by_bin(sensor, bin_of(sensor, azimuth_rad), range_m)


def least_by_bin(sensor: Sensor, bin_of_ray: np.ndarray, range_m: np.ndarray) -> np.ndarray:
    """Return the least range in each bin, given each ray's bin or -1."""
    bins = np.full(sensor.bins + 1, sensor.max_range_m)  # The spare, at -1, takes what is out of view.
    np.minimum.at(bins, bin_of_ray, within_range(sensor, range_m, np.inf))
    return bins[:-1]


def within_range(sensor: Sensor, range_m: np.ndarray, no_return_m: float) -> np.ndarray:
    """Return the ranges, with `no_return_m` in place of those beyond `lidar_range_m`."""
    if sensor.lidar_range_m is None:
        return range_m
    return np.where(range_m > sensor.lidar_range_m, no_return_m, range_m).astype(range_m.dtype)


def usable_points(points: np.ndarray) -> np.ndarray:
    """Say which of the (n, 3) points are finite and have an azimuth."""
    x, y, z = points.T
    return np.isfinite(x) & np.isfinite(y) & np.isfinite(z) & ((x != 0) | (y != 0))


def counted_rays(sensor: Sensor, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the azimuth and the range of each usable point that passes the height filter."""
    points = np.asarray(points, dtype=np.float64)
    x, y, z = points[usable_points(points) & (points[:, 2] > sensor.min_height_m)].T
    return np.arctan2(y, x), np.sqrt(x * x + y * y + z * z)


def reduce_points(sensor: Sensor, points: np.ndarray) -> np.ndarray:
    """Return the least range in each bin, for a cloud in the lidar's frame."""
    return reduce_rays(sensor, *counted_rays(sensor, points))


def scan_azimuths(angle_min_rad: float, increment_rad: float, beams: int) -> np.ndarray:
    """Return the azimuths of a LaserScan's beams. One on a bin's lower edge must not fall below it by rounding."""
    return wrap_angle(angle_min_rad + increment_rad * np.arange(beams) + _ON_THE_EDGE_RAD)


def wrap_angle(angle_rad: np.ndarray) -> np.ndarray:
    """Return the same angles, in [-pi, pi]."""
    return angle_rad - 2 * np.pi * np.rint(angle_rad / (2 * np.pi))


def judge(
    rules: Rules,
    bins_m: np.ndarray,
    distance_m: np.ndarray,
    sent: np.ndarray,
    gained_m: np.ndarray | float = 0.0,
    touched: np.ndarray | bool = False,
) -> Transition:
    """Work out the reward and ending of a step. Both thresholds are strict, and the goal wins over a collision.

    `sent` are the step's commands, and `gained_m` is how much nearer it came to the goal. The caller gives `touched`
    only where contact counts.
    """
    least_m = np.ascontiguousarray(bins_m.T).min(axis=0).astype(np.float64)  # Far faster than min(axis=1).
    goal = distance_m < rules.goal_distance_m
    collision = touched & ~goal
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
    """Say what is wrong with one state, if anything."""
    if state.shape != (profile.state_size,):
        bins = profile.bins * sum(part in BIN_PARTS for part in profile.parts)
        stacked = f", {profile.history} times over" if profile.history > 1 else ""
        expected = f"{bins} bins and {profile.frame_size - bins} robot values{stacked}"
        return f"the state has shape {state.shape}, expected {expected}"
    finite = np.isfinite(state)
    if finite.all():
        return None
    index = finite.argmin()
    return f"state value {index} is {state[index]}, expected a finite number"
