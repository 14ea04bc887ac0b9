"""Find the obstacle behind a sensed collision: the nearest one on the map within the lidar's field of view.

Points and turns are complex numbers here. The lidar's frame has its x axis along the middle of the view.
"""

from __future__ import annotations

import cmath
import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import shapely

from velodyne_eval.kernels import Array, inline, kernel
from velodyne_eval.kernels.lanes import WIDTH
from velodyne_eval.rollout.trace import LINEAR, TIME, YAW, PlayedEpisode, X, Y
from velodyne_eval.task.contract import EDGE_MARGIN_RAD
from velodyne_eval.task.movers import discs_of, mover_name
from velodyne_eval.task.profile import Profile
from velodyne_eval.task.task import Task
from velodyne_eval.world.floor_plan import edges
from velodyne_eval.world.index import Index, blocks_near

MAP_SLACK_M = 0.25  # How far beyond the collision distance a mapped obstacle may be and still take the blame.
_NO_BOX = -1


class _BoxEdges(NamedTuple):
    segments: Array  # Those of every box, each in its box's own frame.
    starts: Array  # The first segment of each box, and lastly their number.


def nearest_in_view(task: Task, episode: PlayedEpisode) -> str | None:
    """Return the model that the lidar was too near to at the end of an episode, or None if the map has none there."""
    profile = task.profile
    reach_m = profile.collision_distance_m + MAP_SLACK_M
    box_edges = _box_edges(task)
    distance_m, box, point = _nearest_outline(
        episode.trace[-1],
        task.fixed_edges,
        task.box_poses([episode.scenario])[0],
        box_edges.segments,
        box_edges.starts,
        profile.lidar_place_m,
        _half_view_rad(profile),
        profile.fan_turn_rad,
        reach_m,
    )
    mover = _nearest_mover(profile, episode, min(distance_m, reach_m))
    if mover is not None:
        return mover
    if distance_m > reach_m:
        return None
    if box != _NO_BOX:
        return str(task.box_models[box])
    _, model = task.nearest_fixed(shapely.points(point.real, point.imag))
    return model


def _half_view_rad(profile: Profile) -> float:
    return profile.field_of_view_rad / 2 + EDGE_MARGIN_RAD


def _nearest_mover(profile: Profile, episode: PlayedEpisode, within_m: float) -> str | None:
    """Return the name of the nearest mover in view, if its surface is nearer to the lidar than `within_m`."""
    movers = episode.scenario.movers
    if not movers:
        return None
    time_s, x, y, yaw = episode.trace[-1, TIME:LINEAR].tolist()
    lidar = complex(x, y) + profile.lidar_place_m * cmath.rect(1, yaw)
    into_view = cmath.rect(1, -yaw - profile.fan_turn_rad)
    nearest = None
    nearest_m = within_m
    for number, (disc_x, disc_y, radius_m) in enumerate(discs_of(movers, [time_s])[0].tolist()):
        apart_m, bearing_rad = cmath.polar((complex(disc_x, disc_y) - lidar) * into_view)
        in_view = apart_m <= radius_m or abs(bearing_rad) <= _half_view_rad(profile) + math.asin(radius_m / apart_m)
        if in_view and apart_m - radius_m < nearest_m:
            nearest = mover_name(number)
            nearest_m = apart_m - radius_m
    return nearest


@lru_cache(maxsize=4)
def _box_edges(task: Task) -> _BoxEdges:
    by_box = [edges(outline) for outline in task.box_outlines]
    return _BoxEdges(np.vstack([np.empty((0, 4)), *by_box]), np.cumsum([0, *map(len, by_box)]))


@kernel
def _nearest_outline(
    row: Array,
    fixed: Index,
    box_poses: Array,
    box_segments: Array,
    box_starts: Array,
    lidar_place_m: complex,
    half_view_rad: float,
    fan_turn_rad: float,
    reach_m: float,
) -> tuple[float, int, complex]:
    """Find the nearest point in view of a fixed obstacle or a box, from the pose in a row of a trace.

    Return its distance, the number of its box or `_NO_BOX`, and its place in the world.
    """
    heading = complex(math.cos(row[YAW]), math.sin(row[YAW]))
    lidar = complex(row[X], row[Y]) + lidar_place_m * heading
    facing = heading * complex(math.cos(fan_turn_rad), math.sin(fan_turn_rad))
    edge_rad = min(half_view_rad, math.pi)
    view_edge = complex(math.cos(edge_rad), math.sin(edge_rad))
    # A point of the world is `point * turn + shift` in the lidar's frame.
    turn = facing.conjugate()
    shift = -lidar * turn

    nearest = complex(np.inf, 0)
    first_rows = np.empty(len(fixed.bounds), np.int64)
    for block in range(blocks_near(fixed, lidar.real, lidar.imag, lidar.real, lidar.imag, reach_m, first_rows)):
        segments = fixed.rows[first_rows[block] : first_rows[block] + WIDTH]
        nearest = _nearest_of_segments(segments, turn, shift, view_edge, nearest)

    nearest_box = _NO_BOX
    for box in range(len(box_poses)):
        x, y, yaw = box_poses[box]
        box_turn = turn * complex(math.cos(yaw), math.sin(yaw))
        box_shift = shift + complex(x, y) * turn
        segments = box_segments[box_starts[box] : box_starts[box + 1]]
        point = _nearest_of_segments(segments, box_turn, box_shift, view_edge, nearest)
        if point != nearest:
            nearest = point
            nearest_box = box
    return abs(nearest), nearest_box, lidar + nearest * facing


@inline
def _nearest_of_segments(segments: Array, turn: complex, shift: complex, view_edge: complex, best: complex) -> complex:
    """Return the nearest point in view of these segments, in the lidar's frame, or `best` if that is nearer."""
    for i in range(len(segments)):
        start = complex(segments[i, 0], segments[i, 1]) * turn + shift
        end = complex(segments[i, 2], segments[i, 3]) * turn + shift
        best = _nearest_of_segment(start, end - start, view_edge, best)
    return best


@inline
def _nearest_of_segment(start: complex, along: complex, view_edge: complex, best: complex) -> complex:
    """Return one segment's nearest point in view, or `best` if that is nearer.

    That point is the segment's nearest of all, or else one where it crosses an edge of the view.
    """
    fraction = -(start * along.conjugate()).real / (along * along.conjugate()).real
    point = start + along * min(max(fraction, 0.0), 1.0)
    distance_m = math.sqrt(point.real**2 + point.imag**2)
    best_m = math.sqrt(best.real**2 + best.imag**2)
    if distance_m >= best_m:
        return best
    if point.real >= view_edge.real * distance_m:  # It is in view.
        return point
    for turn in (view_edge, view_edge.conjugate()):  # Each lays one edge of the view along the x axis.
        fraction = -(start * turn).imag / (along * turn).imag
        crossing_m = (start * turn).real + fraction * (along * turn).real
        if 0 <= fraction <= 1 and 0 <= crossing_m < best_m:
            best = start + along * fraction
            best_m = crossing_m
    return best
