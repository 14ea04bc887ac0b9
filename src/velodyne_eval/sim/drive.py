"""The built-in robot: Gazebo's wheel ramp, tyres that slip, and a body that obstacles stop."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from velodyne_eval.kernels import Array, Numbers, inline, inner_kernel, kernel, lanes
from velodyne_eval.kernels.lanes import WIDTH
from velodyne_eval.task import movers
from velodyne_eval.task.body import disc_centres_m
from velodyne_eval.task.task import Task
from velodyne_eval.world.floor_plan import edges
from velodyne_eval.world.index import Index, blocks_near

TICK_S = 0.02  # The drive's update period.
# Columns of a robot's row. SPEED and YAW_RATE are the body's. ROOM is how far it can surely move without touching.
X, Y, YAW, SPEED, YAW_RATE, LEFT, RIGHT, LEFT_SETPOINT, RIGHT_SETPOINT, LEFT_TARGET, RIGHT_TARGET, ROOM = range(12)
TIME, MOVER_ROOM, MOVER_SPEED = 12, 13, 14  # The gap to the nearest mover, at the least; and the fastest one's speed.
CONTACT, COLUMNS = 15, 20  # Whether it has touched anything, and then the pose and time at which it first did.
_FAR_M = 1.0  # Looking further costs more than looking again after driving so far.
_SNAP_M_S = 0.01  # That of Gazebo's drive plugin.
# Fitted to Gazebo's odometry: the body's greatest accelerations, which share one budget of grip, and the share of
# a change in yaw rate that it follows in one tick.
_GRIP_M_S2, _GRIP_RAD_S2, _YAW_RESPONSE = 6.0, 16.0, 0.8


class _Body(NamedTuple):
    """A row of discs as wide as the robot, and the outlines that stop it."""

    centres_m: Array
    radius_m: float
    segments: Array  # Rows of x, y, dx and dy. Each outline's segments are repeated to fill whole blocks of lanes.
    starts: Array  # Of the fixed outline, and of each box's in its own frame.
    fixed: Index


class Drive:
    def __init__(self, task: Task) -> None:
        profile = task.profile
        self.ticks_per_step = max(1, round(profile.step_s / TICK_S))
        self.tick_s = profile.step_s / self.ticks_per_step
        steering_m = profile.steering_sign * profile.track_m / 2
        self._wheels = self.tick_s, steering_m, profile.track_m, profile.wheel_acceleration_m_s2
        walls = [task.fixed_edges.rows, *map(edges, task.box_outlines)]
        walls = [np.resize(part, (len(part) + -len(part) % WIDTH, 4)) for part in walls]
        x, y, end_x, end_y = np.vstack(walls).T
        segments = np.array([x, y, end_x - x, end_y - y], np.float32, order="C")
        starts = np.cumsum([0, *map(len, walls)])
        self._body = _Body(disc_centres_m(profile), profile.robot_radius_m, segments, starts, task.fixed_edges)

    def advance(
        self, robots: Array, rows: Array, commands: Array, box_poses: Array, ticks: int, tracks: Array | None = None
    ) -> Array:
        """Move `robots[rows]` in place and return their poses.

        A command takes hold after one tick. In Gazebo that is the age of the scan that led to it, plus the wait
        for the drive's next update.
        """
        tracks = np.zeros((len(robots), 0, 0)) if tracks is None else tracks
        return np.asarray(_advance(robots, rows, commands, box_poses, tracks, ticks, self._wheels, self._body))


@kernel
def _advance(
    robots: Array, rows: Array, commands: Array, boxes: Array, tracks: Array, ticks: int, wheels: Numbers, body: _Body
) -> Array:
    tick_s, steering_m, track_m, acceleration = wheels
    lever_m = np.abs(body.centres_m).max()
    poses, found = np.empty((len(rows), 3)), np.empty(len(body.fixed.bounds), np.int64)
    for i in range(len(rows)):
        robot = robots[rows[i]]
        for _ in range(ticks):
            _ramp(robot, acceleration * tick_s)
            robot[LEFT_TARGET] = commands[i, 0] - commands[i, 1] * steering_m
            robot[RIGHT_TARGET] = commands[i, 0] + commands[i, 1] * steering_m
            faster = (robot[LEFT] + robot[RIGHT]) / 2 - robot[SPEED]
            sharper = ((robot[RIGHT] - robot[LEFT]) / track_m - robot[YAW_RATE]) * _YAW_RESPONSE
            grip = 1 / max(1.0, (abs(faster) / _GRIP_M_S2 + abs(sharper) / _GRIP_RAD_S2) / tick_s)
            robot[SPEED] += faster * grip
            robot[YAW_RATE] += sharper * grip
            ahead, turn = robot[SPEED] * tick_s, robot[YAW_RATE] * tick_s
            heading = robot[YAW] + turn / 2
            dx, dy = ahead * math.cos(heading), ahead * math.sin(heading)
            travel_m = abs(ahead) + abs(turn) * lever_m
            robot[ROOM] -= travel_m
            robot[TIME] += tick_s
            if robot[ROOM] <= 0:
                pieces = 1 + int(travel_m / body.radius_m)  # A small, fast robot must not jump a thin wall.
                for _ in range(pieces):
                    _move_with_care(robot, dx / pieces, dy / pieces, turn / pieces, boxes[rows[i]], body, found)
            else:
                robot[X], robot[Y], robot[YAW] = robot[X] + dx, robot[Y] + dy, robot[YAW] + turn
            robot[MOVER_ROOM] -= travel_m + robot[MOVER_SPEED] * tick_s
            if tracks.size and robot[MOVER_ROOM] <= 0 and not robot[CONTACT]:
                _meet_movers(robot, tracks[rows[i]], body)
        robot[YAW] -= 2 * math.pi * np.rint(robot[YAW] / (2 * math.pi))
        poses[i, 0], poses[i, 1], poses[i, 2] = robot[X], robot[Y], robot[YAW]
    return poses


@inline
def _ramp(robot: Array, most: float) -> None:
    """When either wheel is near its target both jump there, and the next ramp starts from the stale setpoints."""
    left, right = robot[LEFT_TARGET] - robot[LEFT], robot[RIGHT_TARGET] - robot[RIGHT]
    if most == 0 or min(abs(left), abs(right)) < _SNAP_M_S:
        robot[LEFT], robot[RIGHT] = robot[LEFT_TARGET], robot[RIGHT_TARGET]
    else:
        robot[LEFT_SETPOINT] += min(max(left, -most), most)
        robot[RIGHT_SETPOINT] += min(max(right, -most), most)
        robot[LEFT], robot[RIGHT] = robot[LEFT_SETPOINT], robot[RIGHT_SETPOINT]


@inline
def _note_contact(robot: Array, x: float, y: float, yaw: float) -> None:
    if not robot[CONTACT]:
        robot[CONTACT], robot[CONTACT + 1], robot[CONTACT + 2], robot[CONTACT + 3] = 1.0, x, y, yaw
        robot[CONTACT + 4] = robot[TIME]


@inner_kernel
def _meet_movers(robot: Array, tracks: Array, body: _Body) -> None:
    """A mover is a contact, but neither stops the robot nor pushes it."""
    cos, sin, room = math.cos(robot[YAW]), math.sin(robot[YAW]), np.inf
    for number in range(len(tracks)):
        track = tracks[number]
        if track[movers.RADIUS]:
            x, y = movers.place_at(track, robot[TIME])
            robot[MOVER_SPEED] = max(robot[MOVER_SPEED], track[movers.SPEED])
            for ahead in body.centres_m:
                apart = math.sqrt((robot[X] + ahead * cos - x) ** 2 + (robot[Y] + ahead * sin - y) ** 2)
                room = min(room, apart - track[movers.RADIUS] - body.radius_m)
    robot[MOVER_ROOM] = room
    if room < 0:
        _note_contact(robot, robot[X], robot[Y], robot[YAW])


@inner_kernel
def _move_with_care(robot: Array, dx: float, dy: float, turn: float, boxes: Array, body: _Body, found: Array) -> None:
    """Make the whole move, or only its advance, or only its turn: the first that goes no deeper into anything."""
    allowed = 0.0
    for advances, turns in ((1.0, 1.0), (1.0, 0.0), (0.0, 1.0)):
        x, y, yaw = robot[X] + dx * advances, robot[Y] + dy * advances, robot[YAW] + turn * turns
        room = _room(x, y, yaw, boxes, body, found)
        if room < 0 and advances and turns:
            _note_contact(robot, x, y, yaw)
            allowed = min(0.0, _room(robot[X], robot[Y], robot[YAW], boxes, body, found))
        if room >= allowed:
            robot[X], robot[Y], robot[YAW], robot[ROOM] = x, y, yaw, room
            robot[SPEED] *= advances
            robot[YAW_RATE] *= turns
            return
    robot[SPEED] = robot[YAW_RATE] = 0.0


@inner_kernel
def _room(x: float, y: float, yaw: float, boxes: Array, body: _Body, found: Array) -> float:
    """The gap between the body and the nearest outline, or `_FAR_M` if that is less."""
    centres, radius_m, segments, starts, fixed = body
    near_blocks = blocks_near(fixed, x, y, x, y, _FAR_M + radius_m + max(abs(centres[0]), abs(centres[-1])), found)
    cos, sin = math.cos(yaw), math.sin(yaw)
    nearest, size = lanes.count_from(np.inf), segments.shape[1]
    for owner in range(len(starts) - 1):
        base_x, base_y, ahead_x, ahead_y = x, y, cos, sin
        if owner:
            base_x, base_y, turn = x - boxes[owner - 1, 0], y - boxes[owner - 1, 1], boxes[owner - 1, 2]
            if turn != 0:
                along, aside = math.cos(turn), math.sin(turn)
                base_x, base_y = along * base_x + aside * base_y, along * base_y - aside * base_x
                ahead_x, ahead_y = math.cos(yaw - turn), math.sin(yaw - turn)
        for block in range((starts[owner + 1] - starts[owner]) // WIDTH if owner else near_blocks):
            i = starts[owner] + block * WIDTH if owner else found[block]
            dx, dy = lanes.load(segments, 2 * size + i), lanes.load(segments, 3 * size + i)
            per_square = 1.0 / (dx * dx + dy * dy + 1e-30)
            for disc in range(len(centres)):
                to_x = base_x + centres[disc] * ahead_x - lanes.load(segments, i)
                to_y = base_y + centres[disc] * ahead_y - lanes.load(segments, size + i)
                share = lanes.lesser(lanes.greater((to_x * dx + to_y * dy) * per_square, 0.0), 1.0)
                to_x, to_y = to_x - share * dx, to_y - share * dy
                nearest = lanes.lesser(nearest, to_x * to_x + to_y * to_y)
    return min(math.sqrt(lanes.least(nearest)) - radius_m, _FAR_M)
