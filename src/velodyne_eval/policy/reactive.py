"""A classical planner with no map and no memory, in the manner of the vector field histogram.

Of the headings along which the robot has room, it takes the one nearest the goal's bearing. It slows for turns and
for what is ahead, and turns on the spot if there is no room anywhere.
"""

import math
from typing import NamedTuple

import numpy as np

from velodyne_eval.kernels import Array, inline, kernel
from velodyne_eval.policy.base import Policy
from velodyne_eval.policy.planner_io import (
    END_OF_BINS,
    GOAL_BEARING,
    GOAL_DISTANCE,
    LEAST_NEEDED_M,
    TURN_RATE,
    TURNING_SHARE,
    empty_bin_m,
    planned_actions,
    planner_rows,
    speed_bounds,
)
from velodyne_eval.task.profile import Profile

_HEADINGS = 41
_MARGIN_M = 0.12  # Kept beyond the collision distance.
_LOOK_AHEAD_M = 0.8
_PERSISTENCE = 0.6  # The pull of the turn in progress, against 1 for the goal's. It stops dithering between two gaps.
_TURN_S = 0.4  # The time in which a heading error is turned away.
_LEAST_TURN_STEPS = 4  # With long steps, turning and braking are slowed until a turn takes this many.
_BRAKING_S = 0.7  # The room ahead is never covered in less than this time.
_SHARP_RAD = 0.9  # A turn this large is made on the spot.
_IN_THE_WAY_COS = 0.3  # An obstacle is in the way only if the cosine of its angle from the heading is above this.


class _Robot(NamedTuple):
    radius_m: float  # With the margin.
    goal_radius_m: float
    empty_bin_m: float
    top_speed_m_s: float
    top_turn_rad_s: float
    caution: float  # The factor on `_TURN_S` and `_BRAKING_S`.


class ReactivePlanner(Policy):
    """The built-in policy `reactive`."""

    def __init__(self, profile: Profile) -> None:
        self.state_size = profile.state_size
        self._profile = profile
        azimuths_rad = (np.arange(profile.bins) + 0.5) * profile.bin_rad + profile.begin_rad
        self._bin_directions = np.array([np.cos(azimuths_rad), np.sin(azimuths_rad)])
        self._headings_rad = np.linspace(-0.5, 0.5, _HEADINGS) * min(profile.field_of_view_rad, math.pi)
        lowest, highest = speed_bounds(profile).tolist()
        sensed_m = 0.0 if profile.rule_in_force == "contact" else profile.collision_distance_m
        self._robot = _Robot(
            radius_m=max(sensed_m, profile.robot_radius_m) + _MARGIN_M,
            goal_radius_m=profile.goal_distance_m,
            empty_bin_m=empty_bin_m(profile),
            top_speed_m_s=highest[0],
            top_turn_rad_s=max(-lowest[1], highest[1]),
            caution=max(1.0, _LEAST_TURN_STEPS * profile.step_s / _TURN_S),
        )

    def act(self, states: Array) -> Array:
        commands = _plan(planner_rows(self._profile, states), self._bin_directions, self._headings_rad, self._robot)
        return planned_actions(self._profile, commands)


@kernel
def _plan(rows: Array, bin_directions: Array, headings_rad: Array, robot: _Robot) -> Array:
    """Return a speed and an anticlockwise turn rate for each of a planner's rows."""
    commands = np.zeros((len(rows), 2))
    for row in range(len(rows)):
        bins_m = rows[row, :END_OF_BINS]
        distance_m = rows[row, GOAL_DISTANCE]
        bearing_rad = rows[row, GOAL_BEARING]
        turn_rad_s = rows[row, TURN_RATE]
        needed_m = min(_LOOK_AHEAD_M, max(distance_m - robot.goal_radius_m, LEAST_NEEDED_M))

        # If no heading has room, turn round: the same way as now, or else towards the goal.
        is_turning = abs(turn_rad_s) > TURNING_SHARE * robot.top_turn_rad_s
        chosen_rad = math.copysign(math.pi, turn_rad_s if is_turning else bearing_rad)
        least_cost = math.inf
        for heading in headings_rad:
            cost = abs(heading - bearing_rad) + _PERSISTENCE * abs(heading - turn_rad_s / robot.top_turn_rad_s)
            if cost < least_cost:
                room_m = _room_m(bins_m, bin_directions, heading, robot.radius_m, robot.empty_bin_m)
                if room_m >= needed_m:
                    chosen_rad = heading
                    least_cost = cost

        ahead_m = _room_m(bins_m, bin_directions, 0.0, robot.radius_m - _MARGIN_M / 2, robot.empty_bin_m)
        ahead_m = min(ahead_m, distance_m + robot.goal_radius_m)
        safe_speed_m_s = min(robot.top_speed_m_s, ahead_m / (_BRAKING_S * robot.caution))
        commands[row, 0] = safe_speed_m_s * max(0.0, 1 - abs(chosen_rad) / _SHARP_RAD)
        commands[row, 1] = chosen_rad / (_TURN_S * robot.caution)
    return commands


@inline
def _room_m(bins_m: Array, bin_directions: Array, heading_rad: float, radius_m: float, empty_m: float) -> float:
    """Return how far a disc around the lidar can go along a heading. It may leave what it already overlaps."""
    cos = math.cos(heading_rad)
    sin = math.sin(heading_rad)
    room_m = math.inf
    for i in range(len(bins_m)):
        along_m = bins_m[i] * (bin_directions[0, i] * cos + bin_directions[1, i] * sin)
        across_m = bins_m[i] * (bin_directions[1, i] * cos - bin_directions[0, i] * sin)
        if bins_m[i] < empty_m and along_m > _IN_THE_WAY_COS * bins_m[i] and abs(across_m) < radius_m:
            room_m = min(room_m, max(0.0, along_m - math.sqrt(radius_m**2 - across_m**2)))
    return room_m
