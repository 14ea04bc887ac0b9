"""What the lidar can meet, laid out for ray casting: a tree of boxes, cylinders and triangles.

Heights are from the lidar. A ring is a cone, so it lies within an upright shape's heights over one span of distance.
"""

from __future__ import annotations

import math
from typing import NamedTuple, Sequence, Tuple

import numpy as np

from velodyne_eval.kernels import Array
from velodyne_eval.kernels.lanes import WIDTH
from velodyne_eval.task.movers import ABOVE_LIDAR_M
from velodyne_eval.task.profile import MAX_MOVERS
from velodyne_eval.task.task import Task
from velodyne_eval.world.facets import upright_rectangles
from velodyne_eval.world.geometry import Box, Cylinder, Mesh, Shape, heights
from velodyne_eval.world.index import grouped, tree_order

# Rows of `Scene.frames`, one column per entry: the centre, turn and half sizes of the rectangle around it, and the
# least distance at which a ring comes to its heights.
X, Y, COS, SIN, HALF_X, HALF_Y, LEAST = range(7)
# Columns of `Scene.entries`. An entry's frame is given in that of box OWNER, or of the world for -1. From FIRST to
# LAST are a group's entries, or an upright shape's spans; a triangle's FIRST is its number.
KIND, OWNER, FIRST, LAST, LAST_FAR = range(5)
BOX, CYLINDER, TRIANGLE, GROUP = range(4)
# Columns of `Scene.spans`. Hits count from the distance BLIND to REACH, and go to the row of ranges at OFFSET.
ENTERS, LEAVES, BLIND, REACH, SECANT, TANGENT, OFFSET = range(7)
_MOST_AT_TOP = 4 * WIDTH  # So few entries are quicker looked at than grouped.
Span = Tuple[float, float, float, float, float, float, int]


class Scene(NamedTuple):
    frames: Array
    entries: Array
    top: int  # So many come first, and are in no group. There is a place for every mover, and then come the boxes.
    spans: Array  # First every ring, flattest first. Beyond `blind_m`, a shape's spans up to LAST_FAR suffice.
    rings: int
    triangles: Array
    fan: Array  # The azimuths' cosines, then their sines.
    forward_m: float
    turn_rad: float
    blind_m: float
    range_m: float
    half_fan_rad: float
    beams_per_rad: float


class _Level(NamedTuple):
    """Entries, with a row each."""

    frames: Array
    entries: Array


class SceneBuilder:
    def __init__(self, task: Task, elevations_rad: Array, range_m: float, floor_m: float, row_size: int) -> None:
        """With a `row_size` of 0 all rings share one row of ranges, and most need not be cast at all."""
        self._task, self._range_m, self._floor_m, self._row_size = task, range_m, floor_m, row_size
        self._elevations_rad, self._slope = elevations_rad, math.tan(elevations_rad.max()) + 1e-9
        self._spans = self._spans_between(-math.inf, math.inf, every=True)[0]
        self._rings = len(self._spans)
        self._span_ranges: dict[tuple[float, float], list[int]] = {}  # By heights, which many shapes share.
        self._triangles: list[Array] = [np.empty((0, 3, 3))]
        self._beneath: list[_Level] = []

    def build(self, fan_rad: Array) -> Scene:
        profile = self._task.profile
        boxes = [self._tree(shapes, owner, 1) for owner, shapes in enumerate(self._task.box_shapes)]
        tall_m = profile.lidar_height_m + ABOVE_LIDAR_M
        mover = self._upright(Cylinder("", (0, 0, tall_m / 2), 0, tall_m), -1)
        top = _joined([*[mover] * MAX_MOVERS, *boxes, self._tree(self._task.fixed_shapes, -1, _MOST_AT_TOP)])
        frames, entries = _joined([top, *self._beneath])
        entries[entries[:, KIND] == GROUP, FIRST : LAST + 1] += len(top.entries)
        azimuths = np.pad(fan_rad, (0, -len(fan_rad) % WIDTH), mode="edge")
        return Scene(
            np.pad(frames, ((0, WIDTH), (0, 0))).T.astype(np.float32, order="C"),
            entries,
            len(top.entries),
            np.array(self._spans, np.float32).reshape(-1, 7),
            self._rings,
            np.concatenate(self._triangles),
            np.array([np.cos(azimuths), np.sin(azimuths)], np.float32),
            float(profile.lidar_forward_m),
            float(profile.fan_turn_rad),
            float(profile.lidar_blind_m),
            float(self._range_m),
            float(azimuths[-1]),
            float(1 / (azimuths[1] - azimuths[0])),
        )

    def _tree(self, shapes: Sequence[Shape], owner: int, most: int) -> _Level:
        """The top level, of at most so many entries. The others go to `_beneath`."""
        meshes = [shape.triangles for shape in shapes if isinstance(shape, Mesh)]
        walls, triangles = upright_rectangles(np.concatenate([np.empty((0, 3, 3)), *meshes]))
        uprights = [self._upright(shape, owner) for shape in (*shapes, *walls) if not isinstance(shape, Mesh)]
        level = _joined([*uprights, self._facets(triangles, owner)])
        level = _Level(*(part[level.frames[:, LEAST] <= self._range_m] for part in level))
        if len(level.entries) > most:
            order = tree_order(_bounds(level.frames))
            level = _Level(level.frames[order], level.entries[order])
        # A box's triangles stay in its own frame, so they need a group that moves in their stead.
        while len(level.entries) > most or (owner >= 0 and TRIANGLE in level.entries[:, KIND]):
            level = self._group(level, owner)
        return level

    def _group(self, level: _Level, owner: int) -> _Level:
        first = sum(len(each.entries) for each in self._beneath)
        self._beneath.append(level)
        x0, y0, least, x1, y1, _ = grouped(_bounds(level.frames)).T
        starts = first + WIDTH * np.arange(len(least))
        stops = np.minimum(starts + WIDTH, first + len(level.entries))
        frames = _columns((x0 + x1) / 2, (y0 + y1) / 2, 1, 0, (x1 - x0) / 2 + 1e-3, (y1 - y0) / 2 + 1e-3, least)
        return _Level(frames, _columns(GROUP, owner, starts, stops, 0))

    def _upright(self, shape: Box | Cylinder, owner: int) -> _Level:
        low_m, high_m = (height - self._task.profile.lidar_height_m for height in heights(shape))
        if (low_m, high_m) not in self._span_ranges:
            needed, spare = self._spans_between(low_m, high_m, every=bool(self._row_size))
            first = len(self._spans)
            self._spans += needed + spare
            self._span_ranges[low_m, high_m] = [first, len(self._spans), first + len(needed)]
        if isinstance(shape, Box):
            kind, form = BOX, (math.cos(shape.yaw), math.sin(shape.yaw), shape.size[0] / 2, shape.size[1] / 2)
        else:
            kind, form = CYLINDER, (1, 0, shape.radius, shape.radius)
        frame = *shape.centre[:2], *form, self._least_m(low_m, high_m)
        return _Level(np.array([frame]), np.array([[kind, owner, *self._span_ranges[low_m, high_m]]]))

    def _facets(self, triangles: Array, owner: int) -> _Level:
        """Each triangle's rectangle lies along its longest side, which makes that of a wall thin."""
        triangles = triangles - (0, 0, self._task.profile.lidar_height_m)
        numbers = sum(map(len, self._triangles)) + np.arange(len(triangles))
        self._triangles.append(triangles)
        corners = triangles[..., 0] + 1j * triangles[..., 1]
        sides = corners - np.roll(corners, 1, axis=1)
        turn = np.exp(1j * np.angle(sides[np.arange(len(sides)), np.abs(sides).argmax(axis=1)]))
        local = corners / turn[:, None]
        low, high = (ends(local.real, axis=1) + 1j * ends(local.imag, axis=1) for ends in (np.min, np.max))
        centre, half = (low + high) / 2 * turn, (high - low) / 2 + 1e-4 * (1 + 1j)
        least_m = self._least_m(triangles[..., 2].min(axis=1), triangles[..., 2].max(axis=1))
        frames = _columns(centre.real, centre.imag, turn.real, turn.imag, half.real, half.imag, least_m)
        return _Level(frames, _columns(TRIANGLE, owner, numbers, 0, 0))

    def _least_m(self, low_m: Array | float, high_m: Array | float) -> Array:
        """Infinite for what the height filter drops."""
        least_m = np.maximum(np.maximum(low_m, np.negative(high_m)), 0) / self._slope
        return np.where(np.less(high_m, self._floor_m), np.inf, least_m)

    def _spans_between(self, low_m: float, high_m: float, every: bool) -> tuple[list[Span], list[Span]]:
        """The rings that pass between two heights, flattest first. Unless `every` is wanted, the second list holds
        those that can be the nearest only within the blind range, because a flatter ring covers all that they do."""
        needed: list[Span] = []
        spare: list[Span] = []
        for row in np.argsort(np.abs(self._elevations_rad).round(6), kind="stable"):
            elevation = self._elevations_rad[row]
            slope, cos = math.tan(elevation) or 1e-12, math.cos(elevation)
            enters, leaves = sorted((low_m / slope, high_m / slope))
            # The height filter cuts a falling ring off.
            reach = min(self._range_m * cos, self._floor_m / slope if slope < 0 else math.inf)
            blind = self._task.profile.lidar_blind_m * cos
            if max(enters, blind) <= min(leaves, reach):
                covered = any(
                    other[0] <= max(enters, 0) and min(leaves, reach) <= min(other[1], other[3]) for other in needed
                )
                span = enters, leaves, blind, reach, 1 / cos, slope, row * self._row_size
                (spare if covered and not every else needed).append(span)
        return needed, spare


def _columns(*values: Array | float) -> Array:
    return np.column_stack(np.broadcast_arrays(*values))


def _joined(levels: Sequence[_Level]) -> _Level:
    return _Level(*map(np.vstack, zip(*levels)))


def _bounds(frames: Array) -> Array:
    """The least x, y and distance of each entry, then the greatest."""
    x, y, cos, sin, half_x, half_y, least = frames.T
    reach_x, reach_y = np.abs(cos) * half_x + np.abs(sin) * half_y, np.abs(sin) * half_x + np.abs(cos) * half_y
    return np.column_stack([x - reach_x, y - reach_y, least, x + reach_x, y + reach_y, least])
