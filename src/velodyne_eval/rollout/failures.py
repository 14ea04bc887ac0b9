"""Why an episode failed. The rules read only the trace and the map, so they serve every simulator alike."""

from __future__ import annotations

import cmath
import math
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import shapely

from velodyne_eval.kernels import Array, Numbers, inline, kernel
from velodyne_eval.kernels.lanes import WIDTH
from velodyne_eval.rollout.trace import ANGULAR, LINEAR, TIME, YAW, PlayedEpisode, X, Y
from velodyne_eval.task.body import nearest_obstacle
from velodyne_eval.task.contract import EDGE_MARGIN_RAD, Outcome
from velodyne_eval.task.movers import Mover, discs_of, mover_name
from velodyne_eval.task.task import Task
from velodyne_eval.world.floor_plan import edges
from velodyne_eval.world.index import Index, blocks_near


class Failure(str, Enum):
    HIT_WALL = "hit_wall"
    HIT_BOX = "hit_box"
    HIT_MOVER = "hit_mover"
    STRUCK_BY_MOVER = "struck_by_mover"
    HIT_UNMAPPED = "hit_unmapped"
    STUCK = "stuck"
    DITHERING = "dithering"
    CIRCLING = "circling"
    STANDING_STILL = "standing_still"
    STILL_DRIVING = "still_driving"


MAP_SLACK_M = 0.25  # How far beyond the collision distance a mapped obstacle may be and still take the blame.
SHORTEST_S = 2.0  # Any sooner, and the wheels have hardly finished their first ramp.
RECENT_S, CIRCLING_S = 10.0, 30.0  # Long enough to tell a habit from a manoeuvre, and for a slow full turn.
DRIVING_M_S, TURNING_RAD_S = 0.05, 0.1  # Smaller commands are an actor's way of saying zero.
STUCK_SHARE = 0.25  # Of the commanded speed. A free robot reaches far more, even while it ramps.
DITHER_REVERSALS, DITHER_M_S = 3, 0.1  # One swerve takes two reversals, and still gains ground.
PUSHING_M_S = 0.2  # Below this, a command that keeps reversing can stall the wheels' ramp on open floor.
CLOSING_M_S = 0.1  # A robot that came towards a mover any slower did not run into it.
STANDING_M_S = 0.02  # Above the jitter of a robot that rests in Gazebo.


class Blame(NamedTuple):
    failure: Failure | None  # None for a goal.
    hit: str | None  # The model of the collision or, failing that, of the first contact.
    struck: bool | None = None  # If that is a mover: whether it ran into the robot, and not the robot into it.


def blame(task: Task, episode: PlayedEpisode) -> Blame:
    """For a scored episode."""
    scenario, touched, contact = episode.scenario, None, episode.contact
    if contact:
        discs = discs_of(scenario.movers, [contact[3]])[0]
        touched = nearest_obstacle(task, contact[:3], task.box_poses([scenario])[0], discs)[1]
    failure = _why_it_took_so_long(episode.trace) if episode.outcome is Outcome.TIME_LIMIT else None
    hit = touched
    if episode.outcome is Outcome.COLLISION:
        met = touched if touched and task.profile.rule_in_force != "sensed" else _nearest_in_view(task, episode)
        hit, failure = met or touched, Failure.HIT_BOX if met in task.box_models else Failure.HIT_WALL
        if met is None:
            failure = Failure.HIT_UNMAPPED
    movers = {mover_name(number): mover for number, mover in enumerate(scenario.movers)}
    if hit not in movers:
        return Blame(failure, hit)
    struck = _was_struck(episode.trace, movers[hit], contact[3] if contact and hit == touched else math.inf)
    if failure is Failure.HIT_WALL:
        failure = Failure.STRUCK_BY_MOVER if struck else Failure.HIT_MOVER
    return Blame(failure, hit, struck)


def _was_struck(trace: Array, mover: Mover, time_s: float) -> bool:
    """By how fast the robot came towards the mover, in the step before that of the meeting: contact may slow it."""
    last = max(min(int(np.searchsorted(trace[:, TIME], time_s)) - 1, len(trace) - 1), 1)
    (before_s, *before), (now_s, *now) = trace[last - 1 : last + 1, TIME:YAW].tolist()
    centre = discs_of([mover], [now_s])[0, 0, :2].tolist()
    return math.dist(before, centre) - math.dist(now, centre) < CLOSING_M_S * (now_s - before_s)


def _nearest_in_view(task: Task, episode: PlayedEpisode) -> str | None:
    """The model that the lidar was too near to, if the map has one there."""
    profile, row, movers = task.profile, episode.trace[-1], episode.scenario.movers
    view = profile.lidar_forward_m, profile.field_of_view_rad / 2 + EDGE_MARGIN_RAD, profile.fan_turn_rad
    reach_m, boxes = profile.collision_distance_m + MAP_SLACK_M, task.box_poses([episode.scenario])[0]
    distance_m, group, point = _nearest(row, boxes, task.fixed_edges, _box_edges(task), view, reach_m)
    if movers:
        time_s, x, y, yaw = row[TIME:LINEAR].tolist()
        lidar, gaps = complex(x, y) + cmath.rect(profile.lidar_forward_m, yaw), []
        for number, (disc_x, disc_y, radius_m) in enumerate(discs_of(movers, [time_s])[0].tolist()):
            apart_m, bearing = cmath.polar((complex(disc_x, disc_y) - lidar) * cmath.rect(1, -yaw - view[2]))
            if apart_m <= radius_m or abs(bearing) <= view[1] + math.asin(radius_m / apart_m):
                gaps.append((apart_m - radius_m, number))
        if gaps and min(gaps)[0] < min(distance_m, reach_m):
            return mover_name(min(gaps)[1])
    if distance_m > reach_m:
        return None
    return task.box_models[group - 1] if group else task.nearest_fixed(shapely.points(point.real, point.imag))[1]


def _why_it_took_so_long(trace: Array) -> Failure:
    if trace[-1, TIME] < SHORTEST_S:
        return Failure.STILL_DRIVING
    asked_m_s, asked_rad_s, path_m_s, net_m_s, net_rad_s, reversals, long_turn_rad = _motion(trace)
    wavers = reversals >= DITHER_REVERSALS
    cannot_drive = asked_m_s >= (PUSHING_M_S if wavers else DRIVING_M_S) and path_m_s < STUCK_SHARE * asked_m_s
    cannot_turn = asked_rad_s >= TURNING_RAD_S and net_rad_s < STUCK_SHARE * asked_rad_s and path_m_s < STANDING_M_S
    if cannot_drive or (cannot_turn and not reversals):
        return Failure.STUCK
    if long_turn_rad >= 2 * math.pi and asked_rad_s >= TURNING_RAD_S:
        return Failure.CIRCLING
    if wavers and net_m_s < DITHER_M_S:
        return Failure.DITHERING
    return Failure.STANDING_STILL if path_m_s < STANDING_M_S else Failure.STILL_DRIVING


@lru_cache(maxsize=4)
def _box_edges(task: Task) -> tuple[Array, Array]:
    """The segments of each box in its own frame, and where each box's start."""
    groups = [edges(outline) for outline in task.box_outlines]
    return np.vstack([np.empty((0, 4)), *groups]), np.cumsum([0, *map(len, groups)])


@kernel
def _motion(trace: Array) -> tuple[float, float, float, float, float, int, float]:
    """Mean rates and reversals over the last `RECENT_S`, and the net turn over the last `CIRCLING_S`."""
    first = last = len(trace) - 1
    asked_m = asked_rad = path_m = turn_rad = long_turn_rad = turning = driving = 0.0
    reversals = 0
    for i in range(last, 0, -1):
        ago_s, step_s = trace[last, TIME] - trace[i, TIME], trace[i, TIME] - trace[i - 1, TIME]
        if ago_s >= CIRCLING_S:
            break
        turned_rad = (trace[i, YAW] - trace[i - 1, YAW] + math.pi) % (2 * math.pi) - math.pi
        long_turn_rad += turned_rad
        if ago_s >= RECENT_S:
            continue
        first = i - 1
        turn_rad += turned_rad
        asked_m += trace[i, LINEAR] * step_s
        asked_rad += trace[i, ANGULAR] * step_s
        path_m += math.sqrt((trace[i, X] - trace[first, X]) ** 2 + (trace[i, Y] - trace[first, Y]) ** 2)
        if abs(trace[i, ANGULAR]) >= TURNING_RAD_S:
            reversals += trace[i, ANGULAR] * turning < 0
            turning = trace[i, ANGULAR]
        if abs(trace[i, LINEAR]) >= DRIVING_M_S:
            reversals += trace[i, LINEAR] * driving < 0
            driving = trace[i, LINEAR]
    net_m = math.hypot(trace[last, X] - trace[first, X], trace[last, Y] - trace[first, Y])
    span_s = trace[last, TIME] - trace[first, TIME]
    asked_m_s, asked_rad_s = abs(asked_m) / span_s, abs(asked_rad) / span_s
    net_rad_s = abs(turn_rad) / span_s
    return asked_m_s, asked_rad_s, path_m / span_s, net_m / span_s, net_rad_s, reversals, abs(long_turn_rad)


@kernel
def _nearest(
    row: Array, box_poses: Array, fixed: Index, boxes: tuple[Array, Array], view: Numbers, reach_m: float
) -> tuple[float, int, complex]:
    """The outline's nearest point within the lidar's field of view: its distance, its group and its place."""
    (box_edges, starts), (lidar_forward_m, half_view_rad, turn_rad) = boxes, view
    facing = complex(math.cos(row[YAW]), math.sin(row[YAW]))
    lidar = complex(row[X], row[Y]) + lidar_forward_m * facing
    facing *= complex(math.cos(turn_rad), math.sin(turn_rad))
    edge = complex(math.cos(min(half_view_rad, math.pi)), math.sin(min(half_view_rad, math.pi)))
    nearest, nearest_group = complex(np.inf, 0), 0
    found = np.empty(len(fixed.bounds), np.int64)
    blocks = blocks_near(fixed, lidar.real, lidar.imag, lidar.real, lidar.imag, reach_m, found)
    for part in range(blocks + len(box_poses)):
        turn, shift, group = facing.conjugate(), -lidar * facing.conjugate(), max(part - blocks + 1, 0)
        if group:
            x, y, yaw = box_poses[group - 1]
            turn, shift = turn * complex(math.cos(yaw), math.sin(yaw)), shift + complex(x, y) * turn
        segments = box_edges[starts[group - 1] : starts[group]] if group else fixed.rows[found[part] :][:WIDTH]
        for i in range(len(segments)):
            start = complex(segments[i, 0], segments[i, 1]) * turn + shift
            end = complex(segments[i, 2], segments[i, 3]) * turn + shift
            point = _nearer_in_view(start, end - start, edge, nearest)
            if point != nearest:
                nearest, nearest_group = point, group
    return abs(nearest), nearest_group, lidar + nearest * facing


@inline
def _nearer_in_view(start: complex, along: complex, edge: complex, best: complex) -> complex:
    """A segment's nearest visible point is its nearest point, or else where it crosses an edge of the view."""
    share = -(start * along.conjugate()).real / (along * along.conjugate()).real
    point = start + along * min(max(share, 0.0), 1.0)
    distance_m, best_m = math.sqrt(point.real**2 + point.imag**2), math.sqrt(best.real**2 + best.imag**2)
    if distance_m >= best_m:
        return best
    if point.real >= edge.real * distance_m:
        return point
    for turn in (edge, edge.conjugate()):
        share = -(start * turn).imag / (along * turn).imag
        crossing_m = (start * turn).real + share * (along * turn).real
        if 0 <= share <= 1 and 0 <= crossing_m < best_m:
            best, best_m = start + along * share, crossing_m
    return best
