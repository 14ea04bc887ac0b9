"""Build the `Scene` of a task. `scene` explains the words.

Each shape becomes an entry. The entries are sorted so that neighbours follow each other, and then grouped in sixteens,
level upon level, until few enough are left for the top.
"""

from __future__ import annotations

import math
from typing import NamedTuple, Sequence

import numpy as np

from velodyne_eval.kernels import Array
from velodyne_eval.kernels.lanes import WIDTH
from velodyne_eval.sim.scene import (
    BOX,
    CYLINDER,
    FIRST,
    FIXED,
    GROUP,
    HIGH,
    KIND,
    LAST,
    LEAST,
    LOW,
    TRIANGLE,
    Scene,
    Span,
)
from velodyne_eval.task.beams import Fan
from velodyne_eval.task.movers import ABOVE_LIDAR_M
from velodyne_eval.task.profile import MAX_MOVERS
from velodyne_eval.task.task import Task
from velodyne_eval.world.cells import rectangles
from velodyne_eval.world.facets import upright_rectangles
from velodyne_eval.world.geometry import Box, Cylinder, Grid, Mesh, Shape, heights
from velodyne_eval.world.index import grouped, tree_order

_MOST_AT_TOP = 4 * WIDTH  # Up to this many entries are quicker to look at than to group.
# Frames are grown by these, so that rounding leaves nothing outside them.
_GROUP_MARGIN_M = 1e-3
_TRIANGLE_MARGIN_M = 1e-4


class _Level(NamedTuple):
    """Entries of the tree. Both arrays have a row for each."""

    frames: Array
    entries: Array

    def select(self, rows: Array) -> _Level:
        return _Level(self.frames[rows], self.entries[rows])


class _SpanRange(NamedTuple):
    """The rows of `Scene.spans` that belong to an upright shape, as its entry holds them."""

    first: int
    last: int
    last_far: int


class SceneBuilder:
    """Builds one scene, without what lies beyond `range_m` or below the height `floor_m`.

    The rings' rows of ranges are `row_size` apart. With 0 they all share one row, and most need not be cast at all.
    """

    def __init__(self, task: Task, elevations_rad: Array, range_m: float, floor_m: float, row_size: int) -> None:
        self._task = task
        self._elevations_rad = elevations_rad
        self._range_m = range_m
        self._floor_m = floor_m
        self._row_size = row_size
        self._steepest_slope = math.tan(elevations_rad.max()) + 1e-9  # Never zero, because it divides.
        self._spans = self._spans_between(-math.inf, math.inf)
        self._ring_count = len(self._spans)
        self._span_ranges: dict[tuple[float, float], _SpanRange] = {}  # By heights, which many shapes share.
        self._triangles: list[Array] = [np.empty((0, 3, 3))]
        self._lower_levels: list[_Level] = []

    def build(self, fan: Fan) -> Scene:
        """Return the scene for these beams."""
        profile = self._task.profile
        boxes = [self._tree(shapes, owner, most_at_top=1) for owner, shapes in enumerate(self._task.box_shapes)]
        mover_height_m = profile.lidar_height_m + ABOVE_LIDAR_M
        mover = self._upright_entry(Cylinder("", (0, 0, mover_height_m / 2), 0, mover_height_m), FIXED)
        fixed = self._tree(self._task.fixed_shapes, FIXED, _MOST_AT_TOP)
        top = _joined([mover] * MAX_MOVERS + boxes + [fixed])
        frames, entries = _joined([top, *self._lower_levels])
        entries[entries[:, KIND] == GROUP, FIRST : LAST + 1] += len(top.entries)  # The lower levels follow the top.
        azimuths_rad = np.pad(fan.offsets_rad, (0, -len(fan.offsets_rad) % WIDTH), mode="edge")
        return Scene(
            frames=np.pad(frames, ((0, WIDTH), (0, 0))).T.astype(np.float32, order="C"),
            entries=entries,
            top_count=len(top.entries),
            spans=np.array(self._spans, np.float32).reshape(-1, len(Span._fields)),
            ring_count=self._ring_count,
            triangles=np.concatenate(self._triangles),
            fan=np.array([np.cos(azimuths_rad), np.sin(azimuths_rad)], np.float32),
            forward_m=float(profile.lidar_forward_m),
            left_m=float(profile.lidar_left_m),
            turn_rad=float(fan.middle_rad),
            blind_m=float(profile.lidar_blind_m),
            range_m=float(self._range_m),
            half_fan_rad=float(azimuths_rad[-1]),
            beams_per_rad=float(1 / (azimuths_rad[1] - azimuths_rad[0])),
        )

    def _tree(self, shapes: Sequence[Shape], owner: int, most_at_top: int) -> _Level:
        """Return the top level of a tree of these shapes, and keep its other levels in `_lower_levels`."""
        meshes = [shape.triangles for shape in shapes if isinstance(shape, Mesh)]
        walls, triangles = upright_rectangles(np.concatenate([np.empty((0, 3, 3)), *meshes]))
        uprights = [
            self._upright_entry(shape, owner) for shape in (*shapes, *walls) if isinstance(shape, (Box, Cylinder))
        ]
        uprights += [self._cell_entries(shape) for shape in shapes if isinstance(shape, Grid)]
        level = _joined([*uprights, self._triangle_entries(triangles, owner)])
        level = level.select(level.frames[:, LEAST] <= self._range_m)
        if len(level.entries) > most_at_top:
            level = level.select(tree_order(_bounds(level.frames)))
        # A box's triangles stay in its own frame, so they need a group that moves in their stead.
        while len(level.entries) > most_at_top or (owner != FIXED and TRIANGLE in level.entries[:, KIND]):
            level = self._group(level, owner)
        return level

    def _group(self, level: _Level, owner: int) -> _Level:
        """Keep a level in `_lower_levels`, and return the level above it: a group for each sixteen entries."""
        first = sum(len(lower.entries) for lower in self._lower_levels)
        self._lower_levels.append(level)
        low_x, low_y, least_m, high_x, high_y, _ = grouped(_bounds(level.frames)).T
        starts = first + WIDTH * np.arange(len(least_m))
        stops = np.minimum(starts + WIDTH, first + len(level.entries))
        half_x = (high_x - low_x) / 2 + _GROUP_MARGIN_M
        half_y = (high_y - low_y) / 2 + _GROUP_MARGIN_M
        low_m, high_m = grouped(level.frames[:, LOW : HIGH + 1]).T
        frames = _columns((low_x + high_x) / 2, (low_y + high_y) / 2, 1, 0, half_x, half_y, least_m, low_m, high_m)
        return _Level(frames, _columns(GROUP, owner, starts, stops, 0))

    def _upright_entry(self, shape: Box | Cylinder, owner: int) -> _Level:
        bottom_m, top_m = heights(shape)
        low_m = bottom_m - self._task.profile.lidar_height_m
        high_m = top_m - self._task.profile.lidar_height_m
        x, y, _ = shape.centre
        if isinstance(shape, Box):
            kind = BOX
            frame = [x, y, math.cos(shape.yaw), math.sin(shape.yaw), shape.size[0] / 2, shape.size[1] / 2]
        else:
            kind = CYLINDER
            frame = [x, y, 1, 0, shape.radius, shape.radius]
        frames = np.array([[*frame, *self._height_columns(low_m, high_m)]])
        spans = self._span_range(low_m, high_m)
        return _Level(frames, np.array([[kind, owner, spans.first, spans.last, spans.last_far]]))

    def _cell_entries(self, grid: Grid) -> _Level:
        """Make an entry for each rectangle of a map's solid cells."""
        low_m = -self._task.profile.lidar_height_m
        high_m = low_m + grid.height
        centres, sizes = rectangles(grid)
        _, _, yaw = grid.origin
        frames = _columns(*centres.T, math.cos(yaw), math.sin(yaw), *sizes.T / 2, *self._height_columns(low_m, high_m))
        return _Level(frames, np.tile([BOX, FIXED, *self._span_range(low_m, high_m)], (len(frames), 1)))

    def _triangle_entries(self, triangles: Array, owner: int) -> _Level:
        """Make an entry for each triangle. Its frame lies along its longest side, which makes that of a wall thin."""
        triangles = triangles - (0, 0, self._task.profile.lidar_height_m)
        indices = sum(len(earlier) for earlier in self._triangles) + np.arange(len(triangles))
        self._triangles.append(triangles)
        # Points and turns in the plane are complex numbers here.
        corners = triangles[..., 0] + 1j * triangles[..., 1]
        sides = corners - np.roll(corners, 1, axis=1)
        longest_sides = sides[np.arange(len(sides)), np.abs(sides).argmax(axis=1)]
        turn = np.exp(1j * np.angle(longest_sides))
        local = corners / turn[:, None]
        low = local.real.min(axis=1) + 1j * local.imag.min(axis=1)
        high = local.real.max(axis=1) + 1j * local.imag.max(axis=1)
        centre = (low + high) / 2 * turn
        half = (high - low) / 2 + _TRIANGLE_MARGIN_M * (1 + 1j)
        by_height = self._height_columns(triangles[..., 2].min(axis=1), triangles[..., 2].max(axis=1))
        frames = _columns(centre.real, centre.imag, turn.real, turn.imag, half.real, half.imag, *by_height)
        return _Level(frames, _columns(TRIANGLE, owner, indices, 0, 0))

    def _height_columns(self, low_m: Array | float, high_m: Array | float) -> tuple[Array, Array, Array]:
        """Return LEAST, LOW and HIGH for entries between these heights. LEAST is infinite if the filter drops them."""
        from_level_m = np.maximum(np.maximum(low_m, np.negative(high_m)), 0)
        least_m = np.where(np.less(high_m, self._floor_m), np.inf, from_level_m / self._steepest_slope)
        return least_m, from_level_m, np.maximum(np.negative(low_m), high_m)

    def _span_range(self, low_m: float, high_m: float) -> _SpanRange:
        """Return the rows of the spans between two heights, and add them if they are new.

        If the rings share one row, a ring that a flatter one covers can be the nearest only within the blind range.
        Such spans go last, so that a far shape can leave them out.
        """
        if (low_m, high_m) not in self._span_ranges:
            needed: list[Span] = []
            covered: list[Span] = []
            for span in self._spans_between(low_m, high_m):
                if self._row_size == 0 and any(_covers(flatter, span) for flatter in needed):
                    covered.append(span)
                else:
                    needed.append(span)
            first = len(self._spans)
            self._spans += needed + covered
            self._span_ranges[low_m, high_m] = _SpanRange(first, len(self._spans), first + len(needed))
        return self._span_ranges[low_m, high_m]

    def _spans_between(self, low_m: float, high_m: float) -> list[Span]:
        """Return a span for each ring that can report a hit between two heights, flattest first."""
        spans = []
        for ring in np.argsort(np.abs(self._elevations_rad).round(6), kind="stable"):
            elevation_rad = self._elevations_rad[ring]
            slope = math.tan(elevation_rad) or 1e-12  # Never zero, because it divides.
            cos = math.cos(elevation_rad)
            enters_m, leaves_m = sorted((low_m / slope, high_m / slope))
            filtered_m = self._floor_m / slope if slope < 0 else math.inf  # The height filter cuts a falling ring off.
            reach_m = min(self._range_m * cos, filtered_m)
            blind_m = self._task.profile.lidar_blind_m * cos
            if max(enters_m, blind_m) <= min(leaves_m, reach_m):
                spans.append(Span(enters_m, leaves_m, blind_m, reach_m, 1 / cos, slope, ring * self._row_size))
        return spans


def _covers(flatter: Span, steeper: Span) -> bool:
    """Return whether one span holds every distance at which the other can report a hit."""
    starts_as_near = flatter.enters_m <= max(steeper.enters_m, 0)
    return starts_as_near and min(steeper.leaves_m, steeper.reach_m) <= min(flatter.leaves_m, flatter.reach_m)


def _columns(*values: Array | float) -> Array:
    """Stack columns side by side. A plain number fills a whole column."""
    return np.column_stack(np.broadcast_arrays(*values))


def _joined(levels: Sequence[_Level]) -> _Level:
    return _Level(np.vstack([level.frames for level in levels]), np.vstack([level.entries for level in levels]))


def _bounds(frames: Array) -> Array:
    """Return the least x, y and distance of each entry, then the greatest."""
    x, y, cos, sin, half_x, half_y, least_m, _, _ = frames.T
    reach_x = np.abs(cos) * half_x + np.abs(sin) * half_y
    reach_y = np.abs(sin) * half_x + np.abs(cos) * half_y
    return np.column_stack([x - reach_x, y - reach_y, least_m, x + reach_x, y + reach_y, least_m])
