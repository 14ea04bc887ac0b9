"""Shortest paths for a disc among the fixed obstacles and the boxes, by way of the corners of their grown outlines."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Sequence

import numpy as np
import shapely
from shapely import Geometry

from velodyne_eval.world import cells
from velodyne_eval.world.floor_plan import edges, grown_by_parts, placed, rings
from velodyne_eval.world.geometry import Grid
from velodyne_eval.world.path_search import CORNER_SIZE, find_paths, make_map

_SLACK_M = 1e-4  # Outlines block a little inside their corners, so that a path may run along them.
_ON_FLOOR_M = 2 * _SLACK_M
_HASTE = 4.0  # The weight of the distance that remains, where any path will do.


class PathFinder:
    """Measures paths for a disc of one radius.

    Lengths are exact but for the arcs around corners, each quarter of which is four chords (0.7% short). With
    `any_path` the search heads for the goal, which is far quicker, and a length says only that there is a way.
    What is `fixed` is an outline, or the cells of a map.
    """

    def __init__(
        self, fixed: Geometry | Grid, boxes: Sequence[Geometry], radius_m: float, any_path: bool = False
    ) -> None:
        self._is_fixed_map = isinstance(fixed, Grid) and not boxes
        self._grown_fixed = (
            cells.grown(fixed, radius_m) if isinstance(fixed, Grid) else grown_by_parts(fixed, radius_m, quad_segs=4)
        )
        self._grown_boxes = [box.buffer(radius_m, quad_segs=4) for box in boxes]
        self._map = make_map(
            corners=_outer_corners(self._grown_fixed),
            walls=_walls(self._grown_fixed),
            box_corners=[_outer_corners(box) for box in self._grown_boxes],
            box_walls=[_walls(box) for box in self._grown_boxes],
            haste=_HASTE if any_path else 1.0,
        )

    def __getstate__(self) -> dict[str, object]:
        """Leave the unused rows of `in_sight` out of a pickle. They are most of its size, but take no memory here."""
        used_rows = self._map.in_sight[self._map.in_sight_counts > 0]
        return {**vars(self), "_map": self._map._replace(in_sight=used_rows)}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        used_rows = self._map.in_sight
        in_sight = np.zeros((len(self._map.in_sight_counts), used_rows.shape[1]), used_rows.dtype)
        in_sight[self._map.in_sight_counts > 0] = used_rows
        self._map = self._map._replace(in_sight=in_sight)

    def lengths(self, starts: np.ndarray, goals: np.ndarray, box_poses: np.ndarray, within_m: float) -> np.ndarray:
        """Return how far each start is from a point `within_m` short of its goal; infinite where there is no way."""
        ends = np.hstack([starts[:, :2], goals])
        lengths_m, _ = self._search(ends, box_poses, 0.0)
        for row in np.flatnonzero(np.isinf(lengths_m)):
            lengths_m[row] = self._length_from_tight_spot(ends[row], box_poses[row], within_m)
        return np.maximum(lengths_m - within_m, 0.0)

    def straight(self, starts: np.ndarray, goals: np.ndarray, box_poses: np.ndarray) -> np.ndarray:
        """Return whether the straight line from each start to its goal crosses no outline."""
        lengths_m, _ = find_paths(np.hstack([starts, goals]), box_poses, self._map, False, 0.0)
        return np.asarray(np.isfinite(lengths_m))

    def points_ahead(self, ends: np.ndarray, box_poses: np.ndarray, ahead_m: float) -> np.ndarray:
        """Return the point so far along the path for each row of x0, y0, x1 and y1; NaN where there is no path."""
        _, points = self._search(ends, box_poses, ahead_m)
        return points

    def free_ends(self, ends: np.ndarray, box_poses: np.ndarray) -> np.ndarray:
        """Move a start and its goal to the nearest points that the disc can reach on the start's floor."""
        start, goal = shapely.points(ends.reshape(2, 2))
        if self._is_fixed_map:
            floor = self._map_floors.geometries[self._map_floors.nearest(start)]
        else:
            boxes = [placed(box, x, y, yaw) for box, (x, y, yaw) in zip(self._grown_boxes, box_poses)]
            solid = shapely.union_all([self._grown_fixed, *boxes])
            everywhere = shapely.union_all([solid, start, goal]).envelope.buffer(1)
            floor = min(shapely.get_parts(everywhere.difference(solid)), key=start.distance)
        nearest = [end if floor.contains(end) else shapely.shortest_line(floor, end) for end in (start, goal)]
        return np.hstack([place.coords[0] for place in nearest])

    @cached_property
    def _map_floors(self) -> shapely.STRtree:
        """The floors of a map without boxes, which never change and are slow to find."""
        floors = shapely.get_parts(self._grown_fixed.envelope.buffer(1).difference(self._grown_fixed))
        return shapely.STRtree(floors)

    def _search(self, ends: np.ndarray, box_poses: np.ndarray, ahead_m: float) -> tuple[np.ndarray, np.ndarray]:
        """Call `find_paths`, but not for ends on two floors of a map: it would try every corner before it gave up."""
        if not self._is_fixed_map:
            return find_paths(ends, box_poses, self._map, True, ahead_m)
        starts = shapely.points(ends[:, :2])
        goals = shapely.points(ends[:, 2:])
        rows, numbers = self._map_floors.query(
            shapely.box(*(ends[:, :2] - _ON_FLOOR_M).T, *(ends[:, :2] + _ON_FLOOR_M).T)
        )
        floors = self._map_floors.geometries[numbers]
        shapely.prepare(floors)
        holds_both = shapely.dwithin(floors, starts[rows], _ON_FLOOR_M) & shapely.dwithin(
            floors, goals[rows], _ON_FLOOR_M
        )
        joined = np.unique(rows[holds_both])
        lengths_m = np.full(len(ends), np.inf)
        points = np.full((len(ends), 2), np.nan)
        lengths_m[joined], points[joined] = find_paths(ends[joined], box_poses[joined], self._map, True, ahead_m)
        return lengths_m, points

    def _length_from_tight_spot(self, ends: np.ndarray, box_poses: np.ndarray, within_m: float) -> float:
        """Measure a path with an end nearer to an obstacle than the disc can come, by the nearest point that it can."""
        free_ends = self.free_ends(ends, box_poses)
        start_moved_m, goal_moved_m = np.hypot(*(free_ends - ends).reshape(2, 2).T)
        if goal_moved_m >= within_m:
            return math.inf
        lengths_m, _ = find_paths(free_ends[None], box_poses[None], self._map, True, 0.0)
        return float(lengths_m[0] + start_moved_m + goal_moved_m)


def _walls(outline: Geometry) -> np.ndarray:
    return edges(outline.buffer(-_SLACK_M, join_style="mitre"))


def _outer_corners(outline: Geometry) -> np.ndarray:
    """Return the corners that a taut path can wrap: x, y, and the vectors of the sides that arrive and leave."""
    corners = [np.empty((0, CORNER_SIZE))]
    for ring in rings(outline):
        arrives = ring - np.roll(ring, 1, axis=0)
        leaves = np.roll(ring, -1, axis=0) - ring
        turns_left = arrives[:, 0] * leaves[:, 1] > arrives[:, 1] * leaves[:, 0]
        corners.append(np.hstack([ring, arrives, leaves])[turns_left])
    return np.vstack(corners)
