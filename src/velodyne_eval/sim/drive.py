"""The built-in robot: one of the two drives, and a body that obstacles stop.

A step is several ticks. In each, the drive says how far the robot advances and turns, and then it moves. To measure
the gap to the obstacles is costly, so a robot remembers its *room*: the last gap, less how far it has moved since.
Only when that is used up is the gap measured again.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from velodyne_eval.kernels import Array, inline, inner_kernel, kernel
from velodyne_eval.sim.clearance import Body, clearance_m, gap_to_point_m, make_body
from velodyne_eval.sim.limited_drive import LimitedDrive, delayed_columns, limited_drive, limited_tick
from velodyne_eval.sim.plugin_drive import PluginDrive, plugin_tick
from velodyne_eval.sim.robot_row import (
    CONTACT,
    CONTACT_TIME,
    CONTACT_X,
    CONTACT_Y,
    CONTACT_YAW,
    DELAYED,
    MOVER_ROOM,
    MOVER_SPEED,
    ROOM,
    SPEED,
    TIME,
    YAW,
    YAW_RATE,
    X,
    Y,
)
from velodyne_eval.task import movers
from velodyne_eval.task.task import Task

TICK_S = 0.02  # The drive's update period.


class _Model(NamedTuple):
    """Both drives, and which of them the robot has."""

    tick_s: float
    steering_sign: float
    is_limited: bool
    limited: LimitedDrive
    plugin: PluginDrive


class Drive:
    """Moves any number of a task's robots, each of which is a row of numbers as `robot_row` describes."""

    def __init__(self, task: Task) -> None:
        profile = task.profile
        self.ticks_per_step = max(1, round(profile.step_s / TICK_S))
        self.tick_s = profile.step_s / self.ticks_per_step
        self._model = _Model(
            tick_s=self.tick_s,
            steering_sign=float(profile.steering_sign),
            is_limited=profile.drive == "limited",
            limited=limited_drive(profile),
            plugin=PluginDrive(profile.track_m, profile.wheel_acceleration_m_s2),
        )
        self._body = make_body(task)

    def robots_at_rest(self, count: int) -> Array:
        """Return the rows of this many robots, which stand at the origin."""
        extra = delayed_columns(self._model.limited, self.tick_s) if self._model.is_limited else 0
        return np.zeros((count, DELAYED + extra))

    def advance(
        self, robots: Array, rows: Array, commands: Array, box_poses: Array, ticks: int, tracks: Array | None = None
    ) -> Array:
        """Move `robots[rows]` in place and return their poses."""
        if tracks is None:
            tracks = np.zeros((len(robots), 0, 0))
        return _advance(robots, rows, commands, box_poses, tracks, ticks, self._model, self._body)


@kernel
def _advance(
    robots: Array,
    rows: Array,
    commands: Array,
    box_poses: Array,
    tracks: Array,
    ticks: int,
    model: _Model,
    body: Body,
) -> Array:
    tick_s = model.tick_s
    poses = np.empty((len(rows), 3))
    near_blocks = np.empty(len(body.fixed_index.bounds), np.int64)
    for i in range(len(rows)):
        row = rows[i]
        robot = robots[row]
        speed = commands[i, 0]
        turn_rate = commands[i, 1] * model.steering_sign
        for _ in range(ticks):
            if model.is_limited:
                ahead_m, turn_rad = limited_tick(robot, speed, turn_rate, model.limited, tick_s)
            else:
                ahead_m, turn_rad = plugin_tick(robot, speed, turn_rate, model.plugin, tick_s)

            heading_rad = robot[YAW] + turn_rad / 2
            dx = ahead_m * math.cos(heading_rad)
            dy = ahead_m * math.sin(heading_rad)
            travel_m = abs(ahead_m) + abs(turn_rad) * body.lever_m
            robot[ROOM] -= travel_m
            robot[TIME] += tick_s
            if robot[ROOM] <= 0:
                pieces = 1 + int(travel_m / body.stride_m)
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
                _meet_movers(robot, tracks[row], body)
        robot[YAW] -= 2 * math.pi * np.rint(robot[YAW] / (2 * math.pi))
        poses[i, X] = robot[X]
        poses[i, Y] = robot[Y]
        poses[i, YAW] = robot[YAW]
    return poses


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
def _meet_movers(robot: Array, tracks: Array, body: Body) -> None:
    """Measure the gap to the movers. To touch one is a contact, but it neither stops the robot nor pushes it."""
    cos = math.cos(robot[YAW])
    sin = math.sin(robot[YAW])
    room_m = np.inf
    for mover in range(len(tracks)):
        track = tracks[mover]
        if track[movers.RADIUS]:
            x, y = movers.place_at(track, robot[TIME])
            robot[MOVER_SPEED] = max(robot[MOVER_SPEED], track[movers.SPEED])
            gap_m = gap_to_point_m(robot[X], robot[Y], cos, sin, x, y, body)
            room_m = min(room_m, gap_m - track[movers.RADIUS] - body.radius_m)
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
