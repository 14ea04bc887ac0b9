"""The dynamic window approach of Fox, Burgard and Thrun (1997), on the policy's own bins.

The window is the speeds that the wheels can reach from the last command. Each pair in it drives an arc, and is
admissible if the robot could brake along that arc before anything that it sees. The best weighted sum of heading,
free distance and speed wins. With nowhere to go, the robot turns on the spot. It has no map.
"""

from __future__ import annotations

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
    SPEED,
    TURN_RATE,
    TURNING_SHARE,
    empty_bin_m,
    planned_actions,
    planner_rows,
)
from velodyne_eval.task.profile import Profile

_SPEED_SAMPLES = 5
_TURN_SAMPLES = 13
_ARC_PIECES = 10
_WINDOW_S = 0.2  # The window is what the wheels reach in this time, or in one step if that is longer.
_MOST_ACCELERATION_M_S2 = 2.5  # Tyres hold no more, even if the wheels have no ramp.
_REACTION_STEPS = 2  # The robot drives on for this many steps before it brakes.
_MARGIN_M = 0.08  # Kept beyond the collision distance.
_ESCAPE_M = 0.005  # The robot may come this much nearer to what it is already too near to, so that it can leave.
_LOOK_AHEAD_M = 1.5  # An arc is followed for at most this length,
_MOST_TURN_RAD = 1.6  # and through at most this angle.
_STRAIGHT_PER_M = 1e-6  # An arc of less curvature is a straight line.
_AIM_S = 1.0  # The heading is judged where the arc has led after this time.
_CREEP_SHARE = 0.05  # The least speed that is tried, as a share of the top speed. Slower is no way forward.
# The weights of three terms that each run from 0 to 1.
_HEADING_WEIGHT = 1.0
_FREE_DISTANCE_WEIGHT = 1.0
_SPEED_WEIGHT = 0.3
# The rows of a list of obstacles: each one's place in the robot's frame, and the square of the distance to keep.
_X, _Y, _KEEP_SQUARED = range(3)


class _Window(NamedTuple):
    """How much a command can differ from the last, and its limits. Turn rates are anticlockwise."""

    speed_change_m_s: float
    turn_change_rad_s: float
    top_speed_m_s: float
    least_turn_rad_s: float
    most_turn_rad_s: float


class _Robot(NamedTuple):
    radius_m: float  # With the margin.
    lidar_forward_m: float
    braking_m_s2: float
    reaction_s: float
    goal_radius_m: float
    empty_bin_m: float


class DynamicWindow(Policy):
    """The built-in policy `dwa`."""

    def __init__(self, profile: Profile) -> None:
        self.state_size = profile.state_size
        self._profile = profile
        # A bin does not say where in it the obstacle is, so both its edges count.
        edges_rad = profile.begin_rad + np.arange(profile.bins + 1) * profile.bin_rad
        self._edge_directions = np.array([np.cos(edges_rad), np.sin(edges_rad)])
        acceleration_m_s2 = min(profile.wheel_acceleration_m_s2 or math.inf, _MOST_ACCELERATION_M_S2)
        speed_change_m_s = acceleration_m_s2 * max(_WINDOW_S, profile.step_s)
        turn_limits_rad_s = [profile.steering_sign * limit for limit in profile.angular_range_rad_s]
        self._window = _Window(
            speed_change_m_s=speed_change_m_s,
            turn_change_rad_s=2 * speed_change_m_s / profile.track_m,
            top_speed_m_s=profile.linear_range_m_s[1],
            least_turn_rad_s=min(turn_limits_rad_s),
            most_turn_rad_s=max(turn_limits_rad_s),
        )
        self._robot = _Robot(
            radius_m=max(profile.collision_distance_m, profile.robot_radius_m) + _MARGIN_M,
            lidar_forward_m=profile.lidar_forward_m,
            braking_m_s2=acceleration_m_s2,
            reaction_s=_REACTION_STEPS * profile.step_s,
            goal_radius_m=profile.goal_distance_m,
            empty_bin_m=empty_bin_m(profile),
        )

    def act(self, states: Array) -> Array:
        commands = _plan(planner_rows(self._profile, states), self._edge_directions, self._window, self._robot)
        return planned_actions(self._profile, commands)


@kernel
def _plan(rows: Array, edge_directions: Array, window: _Window, robot: _Robot) -> Array:
    """Return a speed and an anticlockwise turn rate for each of a planner's rows."""
    commands = np.zeros((len(rows), 2))
    obstacle_memory = np.empty((3, edge_directions.shape[1]))
    for row in range(len(rows)):
        distance_m = rows[row, GOAL_DISTANCE]
        bearing_rad = rows[row, GOAL_BEARING]
        goal_x = distance_m * math.cos(bearing_rad)
        goal_y = distance_m * math.sin(bearing_rad)
        needed_m = min(_LOOK_AHEAD_M, max(distance_m - robot.goal_radius_m / 2, LEAST_NEEDED_M))
        obstacle_count = _list_obstacles(rows[row, :END_OF_BINS], edge_directions, robot, obstacle_memory)
        obstacles = obstacle_memory[:, :obstacle_count]

        last_speed = rows[row, SPEED]
        last_turn_rate = rows[row, TURN_RATE]
        slowest = max(last_speed - window.speed_change_m_s, _CREEP_SHARE * window.top_speed_m_s)
        fastest = min(last_speed + window.speed_change_m_s, window.top_speed_m_s)
        rightmost = max(last_turn_rate - window.turn_change_rad_s, window.least_turn_rad_s)
        leftmost = min(last_turn_rate + window.turn_change_rad_s, window.most_turn_rad_s)

        # If nothing is admissible, stop and turn: the same way as now, or else towards the goal.
        is_turning = abs(last_turn_rate) > TURNING_SHARE * window.most_turn_rad_s
        direction = last_turn_rate if is_turning else bearing_rad
        commands[row, 1] = window.most_turn_rad_s if direction > 0 else window.least_turn_rad_s

        best_score = -math.inf
        for i in range(_SPEED_SAMPLES):
            speed = slowest + (fastest - slowest) * i / (_SPEED_SAMPLES - 1)
            stopping_m = speed * robot.reaction_s + speed * speed / (2 * robot.braking_m_s2)
            for j in range(_TURN_SAMPLES):
                turn_rate = rightmost + (leftmost - rightmost) * j / (_TURN_SAMPLES - 1)
                curvature = turn_rate / speed
                free_m = _free_distance_m(obstacles, curvature, needed_m, robot.lidar_forward_m)
                if free_m < needed_m and free_m <= stopping_m:
                    continue
                aim_s = min(_AIM_S, distance_m / (2 * speed))
                x, y = _end_of_arc(curvature, speed * aim_s)
                error_rad = math.atan2(goal_y - y, goal_x - x) - turn_rate * aim_s
                alignment = 1 - abs((error_rad + math.pi) % (2 * math.pi) - math.pi) / math.pi
                score = (
                    _HEADING_WEIGHT * alignment
                    + _FREE_DISTANCE_WEIGHT * free_m / needed_m
                    + _SPEED_WEIGHT * speed / window.top_speed_m_s
                )
                if score > best_score:
                    best_score = score
                    commands[row, 0] = speed
                    commands[row, 1] = turn_rate
    return commands


@inline
def _list_obstacles(bins_m: Array, edge_directions: Array, robot: _Robot, obstacles: Array) -> int:
    """List a point on each edge of a bin, at the nearer range of its two sides, if an arc can reach it.

    Return how many were listed.
    """
    reach_m = min(robot.empty_bin_m, _LOOK_AHEAD_M + robot.radius_m + 2 * abs(robot.lidar_forward_m))
    count = 0
    for edge in range(edge_directions.shape[1]):
        range_m = min(bins_m[max(edge - 1, 0)], bins_m[min(edge, len(bins_m) - 1)])
        if range_m < reach_m:
            obstacles[_X, count] = robot.lidar_forward_m + range_m * edge_directions[0, edge]
            obstacles[_Y, count] = range_m * edge_directions[1, edge]
            obstacles[_KEEP_SQUARED, count] = min(robot.radius_m, range_m - _ESCAPE_M) ** 2
            count += 1
    return count


@inline
def _end_of_arc(curvature: float, length_m: float) -> tuple[float, float]:
    """Return the x and y to which an arc leads, in the frame of its start."""
    if abs(curvature) < _STRAIGHT_PER_M:
        return length_m, 0.0
    return math.sin(curvature * length_m) / curvature, (1 - math.cos(curvature * length_m)) / curvature


@inline
def _free_distance_m(obstacles: Array, curvature: float, needed_m: float, lidar_forward_m: float) -> float:
    """Return how far the robot can follow an arc, or `needed_m` if it meets nothing.

    A tight arc leads nowhere, so it counts only as far as it is followed. Places and turns are complex numbers here.
    """
    piece_m = min(needed_m, _MOST_TURN_RAD / abs(curvature)) / _ARC_PIECES
    piece_turn = complex(math.cos(curvature * piece_m), math.sin(curvature * piece_m))
    chord_x, chord_y = _end_of_arc(curvature, piece_m)
    position = 0j
    facing = 1 + 0j
    for piece in range(_ARC_PIECES):
        position = position + facing * complex(chord_x, chord_y)
        facing = facing * piece_turn
        lidar = position + facing * lidar_forward_m
        for i in range(obstacles.shape[1]):
            distance_squared = (obstacles[_X, i] - lidar.real) ** 2 + (obstacles[_Y, i] - lidar.imag) ** 2
            if distance_squared < obstacles[_KEEP_SQUARED, i]:
                return piece * piece_m
    return needed_m
