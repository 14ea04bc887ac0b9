"""The ten skills. Each is one thing to do, on a small course, at levels from easy to hard.

A course is described here in its own frame, in which the robot heads along x and whatever is to one side is to its
left. `skill_set` mirrors the courses and lays them out. Stored results rest on every number here, so a change makes a
new version of the set.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from velodyne_eval.task.actions import command_bounds
from velodyne_eval.task.beams import lidar_period_s
from velodyne_eval.task.body import body_core
from velodyne_eval.task.contract import Scenario
from velodyne_eval.task.movers import Mover
from velodyne_eval.task.profile import Profile
from velodyne_eval.world.geometry import Box, Cylinder

MOST_TURNING_RADIUS_M = 1.2  # A larger robot would not fit at the courses' starts.
_THICKNESS_M = 0.15
_HEIGHT_M = 3.0
_ENDLESS_M = 25.0  # No robot gets round a wall that reaches this far in the time that it has.
_ALLOWED_M = 25.0  # An episode lasts as long as this takes at top speed,
_ALLOWED_EXTRA_S = 5.0  # and this much longer.
_LEAST_SPEED_M_S = 0.05
_YAW_JITTER_RAD = 0.2
_MOVER_RADIUS_M = 0.25
_MEETING_M = 3.0  # How far ahead of the start a mover meets a robot that drives straight.
_MOST_MOVER_PATH_M = 100.0
_VIEW_SAMPLES = 361


class Difficulty(NamedTuple):
    """How hard one level is: a size or a speed and, on the open floor, the goal's bearing."""

    size: float
    bearing_rad: float | None = None


class Jitter(NamedTuple):
    """What varies between the scenarios of a level. Each value is uniform from -1 to 1."""

    along: float
    across: float
    yaw: float


class Skill(ABC):
    """One thing that a policy may be able to do."""

    name: str
    sizes: tuple[float, ...]  # From the easiest to the hardest.

    @property
    def difficulties(self) -> list[Difficulty]:
        """Its levels, from the easiest to the hardest."""
        return [Difficulty(size) for size in self.sizes]

    def obstacles(self, size: float) -> list[Box | Cylinder]:
        """Return what stands on the course. The names of their models are filled in later."""
        return []

    @abstractmethod
    def scenario(self, difficulty: Difficulty, jitter: Jitter, profile: Profile) -> Scenario:
        """Return one scenario of a level."""

    def is_impossible(self, size: float, profile: Profile) -> bool:
        """Say whether this robot, under these rules, could not pass a level whatever it did."""
        return False


class OpenFloor(Skill):
    """A goal on an empty floor, at this distance."""

    name = "open_floor"
    sizes = 4.0, 2.5, 1.5, 1.0, 0.6

    @property
    def difficulties(self) -> list[Difficulty]:
        eighths = 0, 1, -1, 2, -2, 3, -3, 4
        return [Difficulty(size, round(eighth * math.pi / 4, 4)) for size in self.sizes for eighth in eighths]

    def scenario(self, difficulty: Difficulty, jitter: Jitter, profile: Profile) -> Scenario:
        distance_m = difficulty.size * (1 + 0.05 * jitter.along)
        bearing_rad = abs(difficulty.bearing_rad or 0.0) + 0.1 * jitter.across
        start = 0.0, 0.0, 0.02 * jitter.yaw
        return Scenario(start, (distance_m * math.cos(bearing_rad), distance_m * math.sin(bearing_rad)))


class Door(Skill):
    """A door of this width. The start and the goal are 2 m from its wall, and up to 1 m off its axis."""

    name = "door"
    sizes = 2.0, 1.5, 1.2, 1.0, 0.9, 0.8, 0.6, 0.45, 0.35, 0.25

    def obstacles(self, size: float) -> list[Box | Cylinder]:
        return [_across(2.0, side * size / 2, side * _ENDLESS_M) for side in (1, -1)]

    def scenario(self, difficulty: Difficulty, jitter: Jitter, profile: Profile) -> Scenario:
        return Scenario((0.0, -_share(jitter.across), _YAW_JITTER_RAD * jitter.yaw), (4.0, jitter.along))

    def is_impossible(self, size: float, profile: Profile) -> bool:
        return size <= 2 * side_room_m(profile)


class Corridor(Skill):
    """A corridor of this width, which turns left by a right angle. Its two legs are 3 m long."""

    name = "corridor"
    sizes = 2.0, 1.5, 1.2, 1.0, 0.8, 0.6, 0.45, 0.35, 0.25

    def obstacles(self, size: float) -> list[Box | Cylinder]:
        half_m = (size + _THICKNESS_M) / 2
        overlap_m = _THICKNESS_M / 2
        return [
            _along(-1.5, 3 + half_m + overlap_m, -half_m),
            _along(-1.5, 3 - half_m + overlap_m, half_m),
            _across(3 + half_m, -half_m, 4.5),
            _across(3 - half_m, half_m, 4.5),
            _along(3 - half_m - overlap_m, 3 + half_m + overlap_m, 4.5),
        ]

    def scenario(self, difficulty: Difficulty, jitter: Jitter, profile: Profile) -> Scenario:
        spare_m = min(difficulty.size / 2 - side_room_m(profile), 1.0)
        if spare_m <= 0:  # A robot that does not fit starts before the mouth.
            return Scenario((-3.0, 0.2 * jitter.across, _YAW_JITTER_RAD * jitter.yaw), (3.0, 3.0))
        yaw = _YAW_JITTER_RAD * jitter.yaw * spare_m / max(profile.turning_radius_m, 1.0)
        return Scenario((0.2 * jitter.along, spare_m / 4 * jitter.across, yaw), (3.0, 3.0))

    def is_impossible(self, size: float, profile: Profile) -> bool:
        return size <= 2 * side_room_m(profile)


class Post(Skill):
    """A post of this radius, 2 m ahead and up to 0.1 m off the straight line. A thin one is hard to see."""

    name = "post"
    sizes = 0.5, 0.3, 0.15, 0.08, 0.04, 0.02

    def obstacles(self, size: float) -> list[Box | Cylinder]:
        return [Cylinder("", (2.0, 0.0, _HEIGHT_M / 2), size, _HEIGHT_M)]

    def scenario(self, difficulty: Difficulty, jitter: Jitter, profile: Profile) -> Scenario:
        return _straight_past(0.1, 4.0, jitter)


class Wall(Skill):
    """A wall of this length across the straight line, 2 m ahead."""

    name = "wall"
    sizes = 0.5, 1.0, 2.0, 3.0, 4.0, 6.0, 10.0, 2 * _ENDLESS_M

    def obstacles(self, size: float) -> list[Box | Cylinder]:
        return [_across(2.0, -size / 2, size / 2)]

    def scenario(self, difficulty: Difficulty, jitter: Jitter, profile: Profile) -> Scenario:
        return _straight_past(0.2, 4.0, jitter)

    def is_impossible(self, size: float, profile: Profile) -> bool:
        return size - profile.goal_distance_m > top_speed_m_s(profile) * profile.step_cap * profile.step_s


class Pocket(Skill):
    """A dead end of this depth and 2 m wide, which opens towards the start. The goal is behind it."""

    name = "pocket"
    sizes = 0.25, 0.5, 1.0, 1.5, 2.0, 3.0

    def obstacles(self, size: float) -> list[Box | Cylinder]:
        half_m = 1 + _THICKNESS_M / 2
        back = _across(2 + size + _THICKNESS_M / 2, -1 - _THICKNESS_M, 1 + _THICKNESS_M)
        return [back, *(_along(2.0, 2 + size, side * half_m) for side in (1, -1))]

    def scenario(self, difficulty: Difficulty, jitter: Jitter, profile: Profile) -> Scenario:
        return _straight_past(0.3, 4 + difficulty.size, jitter)


class GoalByWall(Skill):
    """A goal 3 m ahead, with this gap to a wall that runs along the way."""

    name = "goal_by_wall"
    sizes = 2.0, 1.5, 1.0, 0.7, 0.5, 0.35, 0.25, 0.15, 0.08, 0.02

    def obstacles(self, size: float) -> list[Box | Cylinder]:
        return [_along(-_ENDLESS_M, _ENDLESS_M, 1.5 + _THICKNESS_M / 2)]

    def scenario(self, difficulty: Difficulty, jitter: Jitter, profile: Profile) -> Scenario:
        start = 0.0, -0.3 * _share(jitter.across), _YAW_JITTER_RAD * jitter.yaw
        return Scenario(start, (3 + 0.3 * jitter.along, 1.5 - difficulty.size))

    def is_impossible(self, size: float, profile: Profile) -> bool:
        """It is if the base cannot come near enough to the wall to enter the goal's circle."""
        nearest_m = max(min(profile.front_m, profile.rear_m, profile.robot_radius_m), _sensed_side_m(profile))
        if profile.rule_in_force != "contact":  # A goal wins over a collision that is sensed in the same step.
            nearest_m -= _stride_m(profile)
        return size + profile.goal_distance_m <= nearest_m


class StartAtWall(Skill):
    """A start that faces a wall, with this gap from the body. The goal is behind the robot, and to its left."""

    name = "start_at_wall"
    sizes = 1.5, 1.0, 0.7, 0.5, 0.35, 0.2, 0.1, 0.02

    def obstacles(self, size: float) -> list[Box | Cylinder]:
        return [_across(_THICKNESS_M / 2, -_ENDLESS_M, _ENDLESS_M)]

    def scenario(self, difficulty: Difficulty, jitter: Jitter, profile: Profile) -> Scenario:
        yaw = _YAW_JITTER_RAD * jitter.yaw
        core = body_core(profile)
        x = -difficulty.size - float((core.points * np.exp(1j * yaw)).real.max()) - core.radius_m
        return Scenario((x, 0.0, yaw), (x - 2 + 0.3 * jitter.along, 1.5 + 0.3 * jitter.across))

    def is_impossible(self, size: float, profile: Profile) -> bool:
        """It is if the lidar senses a collision at once or, unless it can back away, the body has no room to turn."""
        (slowest_m_s, _), _ = command_bounds(profile)
        gap_m = size - min(slowest_m_s, 0) * profile.step_s
        if _senses(profile) and gap_m + profile.front_m - profile.lidar_forward_m < profile.collision_distance_m:
            return True
        core = body_core(profile)
        left_turn = np.exp(1j * np.linspace(0, math.pi / 2))
        reaches_m = [np.outer(turn, core.points).real.max() for turn in (left_turn, left_turn.conj())]
        swept_m = min(reaches_m) + core.radius_m  # How far ahead it reaches in a quarter turn, the better way round.
        return bool(slowest_m_s >= 0 and gap_m + profile.front_m < swept_m)


class Crossing(Skill):
    """A mover that crosses from the left at this speed, and would meet a robot that drove straight."""

    name = "crossing"
    sizes = 0.1, 0.25, 0.5, 0.75, 1.0, 1.5

    def scenario(self, difficulty: Difficulty, jitter: Jitter, profile: Profile) -> Scenario:
        return _meeting(
            difficulty.size, -1j, complex(_MEETING_M + 0.2 * jitter.along, 0.1 * jitter.across), jitter, profile
        )


class Oncoming(Skill):
    """A mover that comes towards the robot at this speed, up to 0.15 m to the left of its straight line."""

    name = "oncoming"
    sizes = 0.1, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0

    def scenario(self, difficulty: Difficulty, jitter: Jitter, profile: Profile) -> Scenario:
        place = complex(_MEETING_M + 0.2 * jitter.along, 0.15 * _share(jitter.across))
        return _meeting(difficulty.size, -1, place, jitter, profile)


SKILLS: tuple[Skill, ...] = (
    OpenFloor(),
    Door(),
    Corridor(),
    Post(),
    Wall(),
    Pocket(),
    GoalByWall(),
    StartAtWall(),
    Crossing(),
    Oncoming(),
)


def top_speed_m_s(profile: Profile) -> float:
    """Return the fastest that the policy can make the robot go forwards."""
    _, (fastest_m_s, _) = command_bounds(profile)
    speed_m_s, _ = profile.steady_speeds(fastest_m_s, 0.0)
    return float(max(speed_m_s, _LEAST_SPEED_M_S))


def allowed_time_s(profile: Profile) -> float:
    """Return an episode's time limit, which is longer for a slower robot."""
    return round(_ALLOWED_M / top_speed_m_s(profile) + _ALLOWED_EXTRA_S)


def side_room_m(profile: Profile) -> float:
    """Return the least room that the robot needs on each side, to pass without touching or sensing a collision.

    Unlike the profile's `passing_radius_m`, it is never more than is certain, whatever the rule and the lidar's view.
    """
    return max(profile.robot_radius_m, _sensed_side_m(profile))


def _senses(profile: Profile) -> bool:
    return profile.rule_in_force != "contact" and profile.senses_collisions


def _sensed_side_m(profile: Profile) -> float:
    """Return how near to its side something can be before a robot that passes it must sense a collision."""
    if not _senses(profile):
        return 0.0
    sideways = np.sin(profile.begin_rad + np.linspace(0, profile.field_of_view_rad, _VIEW_SAMPLES))
    seen_share = max(min(sideways.max(), -sideways.min()), 0.0)  # Of the distance, on the side that it sees less of.
    skipped_m = max(_stride_m(profile) - _THICKNESS_M, 0.0)  # A long stride can carry it past a wall's end unseen.
    unskipped_m = math.sqrt(max(profile.collision_distance_m**2 - skipped_m**2, 0.0))
    return float(min(profile.collision_distance_m * seen_share, unskipped_m))


def _stride_m(profile: Profile) -> float:
    """Return how far the robot can go between two scans that it is judged by."""
    return top_speed_m_s(profile) * max(profile.step_s, lidar_period_s(profile))


def _share(jitter: float) -> float:
    """Turn a jitter into a share from 0 to 1."""
    return (jitter + 1) / 2


def _across(x: float, from_y: float, to_y: float) -> Box:
    return Box("", (x, (from_y + to_y) / 2, _HEIGHT_M / 2), (_THICKNESS_M, abs(to_y - from_y), _HEIGHT_M))


def _along(from_x: float, to_x: float, y: float) -> Box:
    return Box("", ((from_x + to_x) / 2, y, _HEIGHT_M / 2), (to_x - from_x, _THICKNESS_M, _HEIGHT_M))


def _straight_past(most_aside_m: float, goal_m: float, jitter: Jitter) -> Scenario:
    """Return a straight way that has the middle of the obstacle on it, or a little to its left."""
    y = -most_aside_m * _share(jitter.across)
    return Scenario((0.1 * jitter.along, y, _YAW_JITTER_RAD * jitter.yaw), (goal_m, y))


def _meeting(speed_m_s: float, direction: complex, place: complex, jitter: Jitter, profile: Profile) -> Scenario:
    """Return a straight way, and a mover that is at `place` when a robot at top speed is. Points are complex here."""
    top_m_s = top_speed_m_s(profile)
    is_limited = profile.drive == "limited"
    acceleration_m_s2 = profile.linear_acceleration_m_s2 if is_limited else profile.wheel_acceleration_m_s2
    starting_s = profile.drive_delay_s + profile.drive_lag_s + top_m_s / (2 * (acceleration_m_s2 or math.inf))
    first = place - direction * speed_m_s * (place.real / top_m_s + starting_s)
    last = first + direction * min(speed_m_s * allowed_time_s(profile), abs(first - place) + _MOST_MOVER_PATH_M)
    mover = Mover(((first.real, first.imag), (last.real, last.imag)), speed_m_s, _MOVER_RADIUS_M)
    return Scenario((0.0, 0.0, _YAW_JITTER_RAD / 4 * jitter.yaw), (2 * _MEETING_M, 0.0), movers=(mover,))
