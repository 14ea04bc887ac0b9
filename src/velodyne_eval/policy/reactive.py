"""A classical planner with no map and no memory, in the manner of the vector field histogram.

Of the headings along which the robot has room, it takes the one nearest the goal's bearing. It slows for turns and
for what is ahead, and turns on the spot if there is no room anywhere.
"""

import math

import numpy as np

from velodyne_eval.kernels import Array, Numbers, inline, kernel
from velodyne_eval.policy.base import Policy
from velodyne_eval.task.contract import to_actions
from velodyne_eval.task.profile import Profile
from velodyne_eval.task.state import Situation, read_states

_HEADINGS = 41
_MARGIN_M = 0.12  # Kept beyond the collision distance.
_LOOK_AHEAD_M = 0.8
_PERSISTENCE = 0.6  # The pull of the turn in progress, against 1 for the goal's. It stops dithering between two gaps.
_TURN_S = 0.4  # A heading error is turned away in this time,
_BRAKING_S = 0.7  # and the room ahead is never covered in less than this.
_SHARP_RAD = 0.9  # A turn this large is made on the spot.


class ReactivePlanner(Policy):
    def __init__(self, profile: Profile) -> None:
        self.state_size, self._profile = profile.state_size, profile
        azimuths = (np.arange(profile.bins) + 0.5) * profile.bin_rad + profile.begin_rad
        self._rays = np.array([np.cos(azimuths), np.sin(azimuths)])
        self._headings = np.linspace(-0.5, 0.5, _HEADINGS) * min(profile.field_of_view_rad, math.pi)

    def act(self, states: Array) -> Array:
        profile, seen = self._profile, read_states(self._profile, states)
        radius_m = max(profile.collision_distance_m, profile.robot_radius_m) + _MARGIN_M
        sizes = radius_m, profile.goal_distance_m, 0.999 * profile.max_range_m
        top_turn, caution = max(map(abs, profile.angular_range_rad_s)), max(1.0, 4 * profile.step_s / _TURN_S)
        limits = profile.linear_range_m_s[1], top_turn, caution
        commands = _plan(planning_rows(profile, seen), self._rays, self._headings, sizes, limits)
        return planned_actions(profile, commands)


def planning_rows(profile: Profile, seen: Situation) -> Array:
    """The bins, distance, bearing, speed and anticlockwise turn rate."""
    commands = seen.commands * (1, profile.steering_sign)
    return np.column_stack([seen.bins_m, seen.distance_m, seen.bearing_rad, commands])


def planned_actions(profile: Profile, commands: Array) -> Array:
    return to_actions(profile, commands * (1, profile.steering_sign)).astype(np.float32)


@kernel
def _plan(states: Array, rays: Array, headings: Array, sizes: Numbers, limits: Numbers) -> Array:
    """Speeds and anticlockwise turn rates, for states in metres, radians and anticlockwise turn rates."""
    (radius_m, goal_m, empty_m), (top_speed, top_turn, caution) = sizes, limits
    commands = np.zeros((len(states), 2))
    for row in range(len(states)):
        bins_m, distance_m, bearing, turning = states[row, :-4], states[row, -4], states[row, -3], states[row, -1]
        needed_m = min(_LOOK_AHEAD_M, max(distance_m - goal_m, 0.05))
        chosen, least_cost = math.copysign(math.pi, turning if abs(turning) > 0.1 * top_turn else bearing), math.inf
        for heading in headings:
            cost = abs(heading - bearing) + _PERSISTENCE * abs(heading - turning / top_turn)
            if cost < least_cost and _room(bins_m, rays, heading, radius_m, empty_m) >= needed_m:
                chosen, least_cost = heading, cost
        ahead_m = min(_room(bins_m, rays, 0.0, radius_m - _MARGIN_M / 2, empty_m), distance_m + goal_m)
        commands[row, 0] = min(top_speed, ahead_m / (_BRAKING_S * caution)) * max(0.0, 1 - abs(chosen) / _SHARP_RAD)
        commands[row, 1] = chosen / (_TURN_S * caution)
    return commands


@inline
def _room(bins_m: Array, rays: Array, heading: float, radius_m: float, empty_m: float) -> float:
    """How far a disc around the lidar can go along a heading. It may leave what it already overlaps."""
    cos, sin, room_m = math.cos(heading), math.sin(heading), math.inf
    for i in range(len(bins_m)):
        along_m = bins_m[i] * (rays[0, i] * cos + rays[1, i] * sin)
        across_m = bins_m[i] * (rays[1, i] * cos - rays[0, i] * sin)
        if bins_m[i] < empty_m and along_m > 0.3 * bins_m[i] and abs(across_m) < radius_m:
            room_m = min(room_m, max(0.0, along_m - math.sqrt(radius_m**2 - across_m**2)))
    return room_m
