"""The built-in robot: Gazebo's wheel ramp, tyres that slip, and a body that obstacles stop.

A step is several ticks. In each, the wheels ramp towards the command, the body follows the wheels as far as the tyres
grip, and then it moves. To measure the gap to the obstacles is costly, so a robot remembers its *room*: the last gap,
less how far it has moved since. Only when that is used up is the gap measured again.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from velodyne_eval.kernels import Array, inline, inner_kernel, kernel
from velodyne_eval.sim.clearance import Body, clearance_m, make_body
from velodyne_eval.task import movers
from velodyne_eval.task.task import Task

TICK_S = 0.02  # The drive's update period.

# The columns of a robot's row.
X, Y, YAW = range(3)
SPEED, YAW_RATE = range(3, 5)  # The body's.
LEFT, RIGHT = range(5, 7)  # The wheels' speeds.
LEFT_SETPOINT, RIGHT_SETPOINT = range(7, 9)  # Where the wheels' ramp has got to.
LEFT_TARGET, RIGHT_TARGET = range(9, 11)  # The wheels' speeds that the command asks for.
ROOM = 11  # How far it can surely move without touching an obstacle.
TIME = 12
MOVER_ROOM = 13  # The gap to the nearest mover, at the least.
MOVER_SPEED = 14  # The speed of the fastest mover.
CONTACT = 15  # Whether it has touched anything.
CONTACT_X, CONTACT_Y, CONTACT_YAW, CONTACT_TIME = range(16, 20)  # The pose and time at which it first did.
COLUMNS = 20

_SNAP_M_S = 0.01  # Gazebo's drive plugin ends the ramp this near to a wheel's target.
# These three are fitted to Gazebo's odometry. The body's two greatest accelerations share one budget of grip.
_GRIP_M_S2 = 6.0
_GRIP_RAD_S2 = 16.0
_YAW_RESPONSE = 0.8  # The share of a change in yaw rate that the body follows in one tick.


class _Wheels(NamedTuple):
    tick_s: float
    steering_m: float  # Half the track, with the profile's steering sign.
    track_m: float
    acceleration_m_s2: float  # Zero means that there is no ramp.


class Drive:
    """Moves any number of a task's robots, each of which is a row of `COLUMNS` numbers."""

    def __init__(self, task: Task) -> None:
        profile = task.profile
        self.ticks_per_step = max(1, round(profile.step_s / TICK_S))
        self.tick_s = profile.step_s / self.ticks_per_step
        self._wheels = _Wheels(
            tick_s=self.tick_s,
            steering_m=profile.steering_sign * profile.track_m / 2,
            track_m=profile.track_m,
            acceleration_m_s2=profile.wheel_acceleration_m_s2,
        )
        self._body = make_body(task)

    def advance(
        self, robots: Array, rows: Array, commands: Array, box_poses: Array, ticks: int, tracks: Array | None = None
    ) -> Array:
        """Move `robots[rows]` in place and return their poses.

        A command takes hold after one tick. In Gazebo that is the age of the scan that led to it, plus the wait
        for the drive's next update.
        """
        if tracks is None:
            tracks = np.zeros((len(robots), 0, 0))
        return _advance(robots, rows, commands, box_poses, tracks, ticks, self._wheels, self._body)


@kernel
def _advance(
    robots: Array,
    rows: Array,
    commands: Array,
    box_poses: Array,
    tracks: Array,
    ticks: int,
    wheels: _Wheels,
    body: Body,
) -> Array:
    tick_s = wheels.tick_s
    lever_m = np.abs(body.centres_m).max()  # A turn of one radian moves no disc further than this.
    poses = np.empty((len(rows), 3))
    near_blocks = np.empty(len(body.fixed_index.bounds), np.int64)
    for i in range(len(rows)):
        row = rows[i]
        robot = robots[row]
        for _ in range(ticks):
            _ramp_wheels(robot, wheels.acceleration_m_s2 * tick_s)
            robot[LEFT_TARGET] = commands[i, 0] - commands[i, 1] * wheels.steering_m
            robot[RIGHT_TARGET] = commands[i, 0] + commands[i, 1] * wheels.steering_m
            _follow_wheels(robot, wheels.track_m, tick_s)

            ahead_m = robot[SPEED] * tick_s
            turn_rad = robot[YAW_RATE] * tick_s
            heading_rad = robot[YAW] + turn_rad / 2
            dx = ahead_m * math.cos(heading_rad)
            dy = ahead_m * math.sin(heading_rad)
            travel_m = abs(ahead_m) + abs(turn_rad) * lever_m
            robot[ROOM] -= travel_m
            robot[TIME] += tick_s
            if robot[ROOM] <= 0:
                pieces = 1 + int(travel_m / body.radius_m)  # A small, fast robot must not jump a thin wall.
                for _ in range(pieces):
                    _move_with_care(
                        robot, dx / pieces, dy / pieces, turn_rad / pieces, box_poses[row], body, near_blocks
                    )
            else:
                robot[X] += dx
                robot[Y] += dy
                robot[YAW] += turn_rad

            robot[MOVER_ROOM] -= travel_m + robot[MOVER_SPEED] * tick_s
            if tracks.size and robot[MOVER_ROOM] <= 0 and not robot[CONTACT]:
                _meet_movers(robot, tracks[row], body.centres_m, body.radius_m)
        robot[YAW] -= 2 * math.pi * np.rint(robot[YAW] / (2 * math.pi))
        poses[i, X] = robot[X]
        poses[i, Y] = robot[Y]
        poses[i, YAW] = robot[YAW]
    return poses


@inline
def _ramp_wheels(robot: Array, most_change_m_s: float) -> None:
    """Move the wheels' speeds towards their targets, as Gazebo's drive plugin does.

    When either wheel is near its target both jump there, and the next ramp starts from the stale setpoints.
    """
    left_error = robot[LEFT_TARGET] - robot[LEFT]
    right_error = robot[RIGHT_TARGET] - robot[RIGHT]
    if most_change_m_s == 0 or min(abs(left_error), abs(right_error)) < _SNAP_M_S:
        robot[LEFT] = robot[LEFT_TARGET]
        robot[RIGHT] = robot[RIGHT_TARGET]
    else:
        robot[LEFT_SETPOINT] += min(max(left_error, -most_change_m_s), most_change_m_s)
        robot[RIGHT_SETPOINT] += min(max(right_error, -most_change_m_s), most_change_m_s)
        robot[LEFT] = robot[LEFT_SETPOINT]
        robot[RIGHT] = robot[RIGHT_SETPOINT]


@inline
def _follow_wheels(robot: Array, track_m: float, tick_s: float) -> None:
    """Move the body's speed and yaw rate towards those of the wheels, as far as the tyres grip."""
    speed_change = (robot[LEFT] + robot[RIGHT]) / 2 - robot[SPEED]
    yaw_rate_change = ((robot[RIGHT] - robot[LEFT]) / track_m - robot[YAW_RATE]) * _YAW_RESPONSE
    grip_needed = (abs(speed_change) / _GRIP_M_S2 + abs(yaw_rate_change) / _GRIP_RAD_S2) / tick_s
    followed = 1 / max(1.0, grip_needed)
    robot[SPEED] += speed_change * followed
    robot[YAW_RATE] += yaw_rate_change * followed


@inline
def _note_contact(robot: Array, x: float, y: float, yaw: float) -> None:
    """Remember the pose and time of a contact, if it is the first."""
    if not robot[CONTACT]:
        robot[CONTACT] = 1.0
        robot[CONTACT_X] = x
        robot[CONTACT_Y] = y
        robot[CONTACT_YAW] = yaw
        robot[CONTACT_TIME] = robot[TIME]


@inner_kernel
def _meet_movers(robot: Array, tracks: Array, centres_m: Array, radius_m: float) -> None:
    """Measure the gap to the movers. To touch one is a contact, but it neither stops the robot nor pushes it."""
    cos = math.cos(robot[YAW])
    sin = math.sin(robot[YAW])
    room_m = np.inf
    for mover in range(len(tracks)):
        track = tracks[mover]
        if track[movers.RADIUS]:
            x, y = movers.place_at(track, robot[TIME])
            robot[MOVER_SPEED] = max(robot[MOVER_SPEED], track[movers.SPEED])
            for ahead_m in centres_m:
                apart_m = math.sqrt((robot[X] + ahead_m * cos - x) ** 2 + (robot[Y] + ahead_m * sin - y) ** 2)
                room_m = min(room_m, apart_m - track[movers.RADIUS] - radius_m)
    robot[MOVER_ROOM] = room_m
    if room_m < 0:
        _note_contact(robot, robot[X], robot[Y], robot[YAW])


@inner_kernel
def _move_with_care(
    robot: Array, dx: float, dy: float, turn_rad: float, box_poses: Array, body: Body, near_blocks: Array
) -> None:
    """Make the whole move, or only its advance, or only its turn: the first that goes no deeper into anything."""
    least_room_m = 0.0
    for advances, turns in ((1.0, 1.0), (1.0, 0.0), (0.0, 1.0)):
        x = robot[X] + dx * advances
        y = robot[Y] + dy * advances
        yaw = robot[YAW] + turn_rad * turns
        room_m = clearance_m(x, y, yaw, box_poses, body, near_blocks)
        if room_m < 0 and advances and turns:
            _note_contact(robot, x, y, yaw)
            # A robot that already overlaps something may stay as deep in it.
            least_room_m = min(0.0, clearance_m(robot[X], robot[Y], robot[YAW], box_poses, body, near_blocks))
        if room_m >= least_room_m:
            robot[X] = x
            robot[Y] = y
            robot[YAW] = yaw
            robot[ROOM] = room_m
            robot[SPEED] *= advances
            robot[YAW_RATE] *= turns
            return
    robot[SPEED] = 0.0
    robot[YAW_RATE] = 0.0
