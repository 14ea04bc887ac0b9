"""The dynamic window approach of Fox, Burgard and Thrun (1997), on the policy's own bins.

The window is the speeds that the wheels can reach from the last command. Each pair in it drives an arc, and is
admissible if the robot could brake along that arc before anything that it sees. The best weighted sum of heading,
free distance and speed wins. With nowhere to go, the robot turns on the spot. It has no map.
"""

from __future__ import annotations

import math

import numpy as np

from velodyne_eval.kernels import Array, Numbers, inline, kernel
from velodyne_eval.policy.base import Policy
from velodyne_eval.policy.reactive import planned_actions, planning_rows
from velodyne_eval.task.profile import Profile
from velodyne_eval.task.state import read_states

_SPEEDS, _TURNS, _ARC_POINTS = 5, 13, 10
_WINDOW_S = 0.2  # The window is what the wheels reach in this time, or in one step if that is longer.
_QUICKEST_M_S2 = 2.5  # Tyres hold no more, even if the wheels have no ramp.
_MARGIN_M = 0.08  # Kept beyond the collision distance.
_LOOK_AHEAD_M, _MOST_TURN_RAD = 1.5, 1.6  # How far an arc is followed.
_AIM_S = 1.0  # The heading is judged where the arc has led after this time.
_CREEP_SHARE = 0.05  # Of the top speed. Slower is no way forward.
_HEADING, _FREE, _SPEED = 1.0, 1.0, 0.3  # The weights of three terms that each run from 0 to 1.


class DynamicWindow(Policy):
    def __init__(self, profile: Profile) -> None:
        self.state_size, self._profile = profile.state_size, profile
        # A bin does not say where in it the obstacle is, so both its edges count.
        edges = profile.begin_rad + np.arange(profile.bins + 1) * profile.bin_rad
        self._edges = np.array([np.cos(edges), np.sin(edges)])
        acceleration = min(profile.wheel_acceleration_m_s2 or math.inf, _QUICKEST_M_S2)
        change_m_s = acceleration * max(_WINDOW_S, profile.step_s)
        turns = sorted(profile.steering_sign * end for end in profile.angular_range_rad_s)
        self._window = change_m_s, 2 * change_m_s / profile.track_m, profile.linear_range_m_s[1], *turns
        radius_m = max(profile.collision_distance_m, profile.robot_radius_m) + _MARGIN_M
        reach = profile.goal_distance_m, 0.999 * profile.max_range_m
        self._robot = radius_m, profile.lidar_forward_m, acceleration, 2 * profile.step_s, *reach

    def act(self, states: Array) -> Array:
        rows = planning_rows(self._profile, read_states(self._profile, states))
        return planned_actions(self._profile, _plan(rows, self._edges, self._window, self._robot))


@kernel
def _plan(rows: Array, edges: Array, window: Numbers, robot: Numbers) -> Array:
    commands, points = np.zeros((len(rows), 2)), np.empty((3, edges.shape[1]))
    speed_change, turn_change, top_speed, least_turn, most_turn = window
    radius_m, lidar_m, braking, reaction_s, goal_m, empty_m = robot
    for row in range(len(rows)):
        distance_m, bearing, speed, turning = rows[row, -4], rows[row, -3], rows[row, -2], rows[row, -1]
        goal_x, goal_y = distance_m * math.cos(bearing), distance_m * math.sin(bearing)
        seen = points[:, : _obstacles(rows[row, :-4], edges, radius_m, lidar_m, empty_m, points)]
        slowest, fastest = max(speed - speed_change, _CREEP_SHARE * top_speed), min(speed + speed_change, top_speed)
        rightmost, leftmost = max(turning - turn_change, least_turn), min(turning + turn_change, most_turn)
        needed_m, best = min(_LOOK_AHEAD_M, max(distance_m - goal_m / 2, 0.05)), -math.inf
        # If nothing is admissible: stop, and go on turning the same way.
        way = turning if abs(turning) > 0.1 * most_turn else bearing
        commands[row, 1] = most_turn if way > 0 else least_turn
        for i in range(_SPEEDS):
            v = slowest + (fastest - slowest) * i / (_SPEEDS - 1)
            for j in range(_TURNS):
                w = rightmost + (leftmost - rightmost) * j / (_TURNS - 1)
                free_m = _free_distance(seen, w / v, needed_m, lidar_m)
                if free_m < needed_m and free_m <= v * reaction_s + v * v / (2 * braking):
                    continue
                aim_s = min(_AIM_S, distance_m / (2 * v))
                x, y = _along(w / v, v * aim_s)
                error = math.atan2(goal_y - y, goal_x - x) - w * aim_s
                heading = 1 - abs((error + math.pi) % (2 * math.pi) - math.pi) / math.pi
                score = _HEADING * heading + _FREE * free_m / needed_m + _SPEED * v / top_speed
                if score > best:
                    best, commands[row, 0], commands[row, 1] = score, v, w
    return commands


@inline
def _obstacles(bins_m: Array, edges: Array, radius_m: float, lidar_m: float, empty_m: float, points: Array) -> int:
    """List x, y and the square of the distance to keep. The robot may leave what it is already too near to."""
    count = 0
    for i in range(edges.shape[1]):
        range_m = min(bins_m[max(i - 1, 0)], bins_m[min(i, len(bins_m) - 1)])
        if range_m < min(empty_m, _LOOK_AHEAD_M + radius_m + 2 * abs(lidar_m)):
            points[0, count], points[1, count] = lidar_m + range_m * edges[0, i], range_m * edges[1, i]
            points[2, count] = min(radius_m, range_m - 0.005) ** 2
            count += 1
    return count


@inline
def _along(curvature: float, length_m: float) -> tuple[float, float]:
    if abs(curvature) < 1e-6:
        return length_m, 0.0
    return math.sin(curvature * length_m) / curvature, (1 - math.cos(curvature * length_m)) / curvature


@inline
def _free_distance(points: Array, curvature: float, needed_m: float, lidar_m: float) -> float:
    """How far the robot can follow an arc. A tight one leads nowhere, so it counts only as far as it is followed."""
    piece_m = min(needed_m, _MOST_TURN_RAD / abs(curvature)) / _ARC_POINTS
    turn, chord = complex(math.cos(curvature * piece_m), math.sin(curvature * piece_m)), _along(curvature, piece_m)
    base, facing = 0j, 1 + 0j
    for piece in range(_ARC_POINTS):
        base, facing = base + facing * complex(chord[0], chord[1]), facing * turn
        lidar = base + facing * lidar_m
        for i in range(points.shape[1]):
            if (points[0, i] - lidar.real) ** 2 + (points[1, i] - lidar.imag) ** 2 < points[2, i]:
                return piece * piece_m
    return needed_m
