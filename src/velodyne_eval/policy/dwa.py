"""The dynamic window approach of Fox, Burgard and Thrun (1997), on the policy's own bins.

The window is the speeds that the drive can reach from the last command. Each pair in it drives an arc, and is
admissible if the robot could brake along that arc before anything that it sees. The best weighted sum of heading,
free distance and speed wins. With nowhere to go, the robot turns on the spot. It has no map.

A robot that steers by its body's outline would nose into every nook. So its heading is judged against the open
direction that is nearest the goal, and not against the goal itself.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from velodyne_eval.kernels import Array, inline, kernel
from velodyne_eval.policy.base import Policy
from velodyne_eval.policy.dwa_clearance import (
    LOOK_AHEAD_M,
    OBSTACLE_ROWS,
    KeepClear,
    body_is_near,
    can_spin,
    end_of_arc,
    free_distance_m,
    list_obstacles,
    open_heading_rad,
    what_to_keep_clear,
)
from velodyne_eval.policy.planner_io import (
    END_OF_BINS,
    GOAL_BEARING,
    GOAL_DISTANCE,
    LEAST_NEEDED_M,
    SPEED,
    TURN_RATE,
    TURNING_SHARE,
    planned_actions,
    planner_rows,
    speed_bounds,
)
from velodyne_eval.task.beams import lidar_period_s
from velodyne_eval.task.profile import Profile

_SPEED_SAMPLES = 5
_TURN_SAMPLES = 13
_WINDOW_S = 0.2  # The window is what the drive reaches in one step or, for the Gazebo plugin, in at least this time.
_MOST_ACCELERATION_M_S2 = 2.5  # Tyres hold no more, even if the drive has no limit.
_REACTION_STEPS = 2  # The robot drives on for this many steps before it brakes.
_AIM_S = 1.0  # The heading is judged where the arc has led after this time.
_CREEP_SHARE = 0.05  # The least speed that is tried, as a share of the top speed. Slower is no way forward.
_BACKING_SHARE = 0.2  # The speed at which it backs out of a place where it cannot turn, likewise.
_SPIN_SHARES = (1.0, 0.25, -1.0, -0.25)  # Turns on the spot, in the order in which they are tried.
# The weights of three terms that each run from 0 to 1.
_HEADING_WEIGHT = 1.0
_FREE_DISTANCE_WEIGHT = 1.0
_SPEED_WEIGHT = 0.3
_ARC_ROWS = 5
_ARC_SPEED, _ARC_TURN_RATE, _ARC_ALIGNMENT, _ARC_SCORE, _ARC_IS_FOLLOWED = range(_ARC_ROWS)  # The rows of `arcs`.


class _Window(NamedTuple):
    """How much a command can differ from the last, and its limits. Turn rates are anticlockwise."""

    speed_change_m_s: float
    turn_change_rad_s: float
    least_speed_m_s: float
    top_speed_m_s: float
    least_turn_rad_s: float
    most_turn_rad_s: float
    bounds_braking: bool  # Whether even a stop keeps within the window, so that the last command tells the speed.


class _Robot(NamedTuple):
    braking_m_s2: float
    braking_rad_s2: float
    reaction_s: float
    goal_radius_m: float


class DynamicWindow(Policy):
    """The built-in policy `dwa`."""

    def __init__(self, profile: Profile) -> None:
        self.state_size = profile.state_size
        self._profile = profile
        # A bin does not say where in it the obstacle is, so both its edges count.
        edges_rad = profile.begin_rad + np.arange(profile.bins + 1) * profile.bin_rad
        self._edge_directions = np.array([np.cos(edges_rad), np.sin(edges_rad)])
        self._keep_clear = what_to_keep_clear(profile)
        acceleration_m_s2, acceleration_rad_s2 = _accelerations(profile)
        is_limited = profile.drive == "limited"
        window_s = profile.step_s if is_limited else max(_WINDOW_S, profile.step_s)
        (least_speed_m_s, least_turn_rad_s), (top_speed_m_s, most_turn_rad_s) = speed_bounds(profile)
        self._window = _Window(
            speed_change_m_s=acceleration_m_s2 * window_s,
            turn_change_rad_s=acceleration_rad_s2 * window_s,
            least_speed_m_s=least_speed_m_s,
            top_speed_m_s=top_speed_m_s,
            least_turn_rad_s=least_turn_rad_s,
            most_turn_rad_s=most_turn_rad_s,
            bounds_braking=is_limited,
        )
        self._robot = _Robot(acceleration_m_s2, acceleration_rad_s2, _reaction_s(profile), profile.goal_distance_m)

    def act(self, states: Array) -> Array:
        rows = planner_rows(self._profile, states)
        commands = _plan(rows, self._edge_directions, self._window, self._robot, self._keep_clear)
        return planned_actions(self._profile, commands)


def _accelerations(profile: Profile) -> tuple[float, float]:
    """Return the linear and the angular acceleration that the planner counts on."""
    if profile.drive == "gazebo_plugin":
        wheel_m_s2 = min(profile.wheel_acceleration_m_s2 or math.inf, _MOST_ACCELERATION_M_S2)
        return wheel_m_s2, 2 * wheel_m_s2 / profile.track_m
    linear_m_s2 = min(profile.linear_acceleration_m_s2 or math.inf, _MOST_ACCELERATION_M_S2)
    angular_rad_s2 = min(profile.angular_acceleration_rad_s2 or math.inf, 2 * _MOST_ACCELERATION_M_S2 / profile.track_m)
    return linear_m_s2, angular_rad_s2


def _reaction_s(profile: Profile) -> float:
    """Return how long the robot drives on, from when an obstacle could be seen until it brakes."""
    stale_s = max(lidar_period_s(profile) - profile.step_s, 0.0)
    return _REACTION_STEPS * profile.step_s + profile.drive_delay_s + profile.drive_lag_s + stale_s


@kernel
def _plan(rows: Array, edge_directions: Array, window: _Window, robot: _Robot, keep: KeepClear) -> Array:
    """Return a speed and an anticlockwise turn rate for each of a planner's rows."""
    commands = np.zeros((len(rows), 2))
    obstacle_memory = np.empty((OBSTACLE_ROWS, edge_directions.shape[1]))
    arcs = np.empty((_ARC_ROWS, _SPEED_SAMPLES * _TURN_SAMPLES))
    for row in range(len(rows)):
        distance_m = rows[row, GOAL_DISTANCE]
        bearing_rad = rows[row, GOAL_BEARING]
        needed_m = min(LOOK_AHEAD_M, max(distance_m - robot.goal_radius_m / 2, LEAST_NEEDED_M))
        obstacle_count = list_obstacles(rows[row, :END_OF_BINS], edge_directions, keep, obstacle_memory)
        obstacles = obstacle_memory[:, :obstacle_count]
        if len(keep.sides):
            bearing_rad = open_heading_rad(obstacles, bearing_rad, needed_m, keep)

        last_speed = rows[row, SPEED]
        last_turn_rate = rows[row, TURN_RATE]
        _list_arcs(last_speed, last_turn_rate, distance_m, bearing_rad, window, arcs)
        best = _best_arc(arcs, obstacles, needed_m, window, robot, keep)
        if best >= 0:
            commands[row, 0] = arcs[_ARC_SPEED, best]
            commands[row, 1] = arcs[_ARC_TURN_RATE, best]
        elif window.bounds_braking and last_speed > window.speed_change_m_s:  # Brake along the present arc.
            commands[row, 0] = last_speed - window.speed_change_m_s
            commands[row, 1] = last_turn_rate * commands[row, 0] / last_speed
        else:  # Turn the same way as now, or else towards the goal.
            is_turning = abs(last_turn_rate) > TURNING_SHARE * window.most_turn_rad_s
            direction = last_turn_rate if is_turning else bearing_rad
            commands[row, 0], commands[row, 1] = _way_out(obstacles, direction, window, robot, keep)
    return commands


@inline
def _list_arcs(
    last_speed: float, last_turn_rate: float, distance_m: float, bearing_rad: float, window: _Window, arcs: Array
) -> None:
    """Fill `arcs` with the window's commands, and give each the score that it would have on an empty floor."""
    goal_x = distance_m * math.cos(bearing_rad)
    goal_y = distance_m * math.sin(bearing_rad)
    # For a drive that starts very gently, the creeping speed lies above the window. The drive then limits the command.
    slowest = max(last_speed - window.speed_change_m_s, _CREEP_SHARE * window.top_speed_m_s)
    fastest = min(max(last_speed, 0.0) + window.speed_change_m_s, window.top_speed_m_s)
    rightmost = max(last_turn_rate - window.turn_change_rad_s, window.least_turn_rad_s)
    leftmost = min(last_turn_rate + window.turn_change_rad_s, window.most_turn_rad_s)
    for i in range(_SPEED_SAMPLES):
        speed = slowest + (fastest - slowest) * i / (_SPEED_SAMPLES - 1)
        aim_s = min(_AIM_S, distance_m / (2 * speed))
        for j in range(_TURN_SAMPLES):
            turn_rate = rightmost + (leftmost - rightmost) * j / (_TURN_SAMPLES - 1)
            x, y = end_of_arc(turn_rate / speed, speed * aim_s)
            error_rad = math.atan2(goal_y - y, goal_x - x) - turn_rate * aim_s
            alignment = 1 - abs((error_rad + math.pi) % (2 * math.pi) - math.pi) / math.pi
            arc = i * _TURN_SAMPLES + j
            arcs[_ARC_SPEED, arc] = speed
            arcs[_ARC_TURN_RATE, arc] = turn_rate
            arcs[_ARC_ALIGNMENT, arc] = alignment
            arcs[_ARC_SCORE, arc] = _score(alignment, 1.0, speed, window)
            arcs[_ARC_IS_FOLLOWED, arc] = False


@inline
def _best_arc(arcs: Array, obstacles: Array, needed_m: float, window: _Window, robot: _Robot, keep: KeepClear) -> int:
    """Return the admissible arc with the highest score, or -1 if none is admissible.

    Obstacles can only lower a score. So only the leading arc is checked against them, which may cost it the lead. Once
    the leader is an arc that has been checked, no other can beat it.
    """
    while True:
        best = 0
        best_score = -math.inf
        for arc in range(arcs.shape[1]):
            if arcs[_ARC_SCORE, arc] > best_score:
                best = arc
                best_score = arcs[_ARC_SCORE, arc]
        if best_score == -math.inf:
            return -1
        if arcs[_ARC_IS_FOLLOWED, best]:
            return best
        speed = arcs[_ARC_SPEED, best]
        free_m = free_distance_m(obstacles, arcs[_ARC_TURN_RATE, best] / speed, needed_m, keep)
        stopping_m = speed * robot.reaction_s + speed * speed / (2 * robot.braking_m_s2)
        is_admissible = free_m >= needed_m or free_m > stopping_m
        score = _score(arcs[_ARC_ALIGNMENT, best], free_m / needed_m, speed, window)
        arcs[_ARC_SCORE, best] = score if is_admissible else -math.inf
        arcs[_ARC_IS_FOLLOWED, best] = True


@inline
def _score(alignment: float, free_share: float, speed: float, window: _Window) -> float:
    return (
        _HEADING_WEIGHT * alignment + _FREE_DISTANCE_WEIGHT * free_share + _SPEED_WEIGHT * speed / window.top_speed_m_s
    )


@inline
def _way_out(
    obstacles: Array, direction: float, window: _Window, robot: _Robot, keep: KeepClear
) -> tuple[float, float]:
    """Return the command of a robot that cannot go forward: a turn on the spot if it has room, or else backing out."""
    for share in _SPIN_SHARES:
        turn_rate = abs(share) * (window.most_turn_rad_s if (direction > 0) == (share > 0) else window.least_turn_rad_s)
        stopping_rad = turn_rate * (robot.reaction_s + abs(turn_rate) / (2 * robot.braking_rad_s2))
        if can_spin(obstacles, stopping_rad, keep):
            return 0.0, turn_rate
    speed = max(window.least_speed_m_s, -_BACKING_SHARE * window.top_speed_m_s)
    if body_is_near(obstacles, complex(speed * robot.reaction_s, 0), 1 + 0j, keep):
        return 0.0, 0.0
    return min(speed, 0.0), 0.0
