"""Where scenarios are drawn in a map: its largest floor that the robot can get about in."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

import numpy as np
import shapely
from shapely import Geometry

from velodyne_eval.world import cells
from velodyne_eval.world.floor_plan import LEAST_ROOM_M2, Arena
from velodyne_eval.world.geometry import Grid

_OUTDOOR_SHARE = 0.25  # Of the image's edge. A floor that runs along more of it may be the blank round a drawing.


def off_limits(grid: Grid, radius_m: float) -> Geometry:
    """Return all that is within `radius_m` of a cell that is solid, or free only by a mistaken threshold."""
    return cells.grown(_explored(grid), radius_m)


@lru_cache(maxsize=4)
def _explored(grid: Grid) -> Grid:
    if grid.unexplored is None:
        return grid
    return replace(grid, solid=grid.solid | grid.unexplored, unexplored=None)


def map_arena(grid: Grid, passing_radius_m: float, region: Geometry | None) -> Arena:
    """Choose the floor with the most area, or with the most in a region. A map's origin says nothing of its floor."""
    floors = shapely.get_parts(cells.image_outline(grid).difference(off_limits(grid, passing_radius_m)))
    if not len(floors):
        return Arena(shapely.Polygon(), enclosed=True)
    if region is not None:
        return Arena(floors[shapely.area(shapely.intersection(floors, region)).argmax()], enclosed=True)
    floors = _indoors(grid, floors, passing_radius_m)
    areas_m2 = shapely.area(floors)
    is_left_out = (areas_m2 > LEAST_ROOM_M2) & (np.arange(len(floors)) != areas_m2.argmax())
    return Arena(floors[areas_m2.argmax()], enclosed=True, left_out=tuple(floors[is_left_out]))


def _indoors(grid: Grid, floors: np.ndarray, passing_radius_m: float) -> np.ndarray:
    """Leave out the blank space round a building, if the map is a drawing of one on a white ground."""
    solid = _explored(grid).solid
    rim = np.concatenate([solid[0], solid[-1], solid[:, 0], solid[:, -1]])
    if 1 - rim.mean() < _OUTDOOR_SHARE or not solid.any():
        return floors
    near_edge = cells.image_outline(grid).buffer(-passing_radius_m - grid.resolution_m / 2).boundary
    shapely.prepare(near_edge)
    walled = floors[~shapely.intersects(near_edge, floors)]
    rows = np.flatnonzero(solid.any(axis=1))
    columns = np.flatnonzero(solid.any(axis=0))
    built_m2 = np.ptp(rows) * np.ptp(columns) * grid.resolution_m**2
    areas_m2 = shapely.area(walled)
    is_building = areas_m2.max(initial=0) > LEAST_ROOM_M2 and areas_m2.sum() > built_m2 / 4
    return np.asarray(walled if is_building else floors)
