"""The geometry of a map's cells: as boxes for the lidar, and as outlines for the body and for paths.

Cells are solid within a border that is added round the image, so nothing leaves it. Places in *cell units* are a column
and a row, measured from the corner of the image at its origin.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import shapely
from shapely import Geometry

from velodyne_eval.world.geometry import Box, Grid

MOST_EXACT_CORNERS = 20_000  # Growing a more ragged outline corner by corner takes minutes.
_BORDER_M = 0.5
_MOST_BORDER_CELLS = 50
# Cells overlap by this length, and this share of their distance from the world's origin. So rounding to 32 bits lets
# no ray slip between two, and cells that meet at a corner are joined.
_SEAM_M = 2e-5
_SEAM_SHARE = 2e-7
_LONGEST_RUN = 128  # In cells. A longer box would be in the way of many others in the lidar's tree.
_SMOOTHING_CELLS = 0.5  # How far the grown outline of a very ragged map may be from the true one.


class Rectangles(NamedTuple):
    """Rectangles that are turned as their grid is, one to a row."""

    centres: np.ndarray  # (n, 2)
    sizes: np.ndarray  # (n, 2)


@lru_cache(maxsize=4)
def rectangles(grid: Grid) -> Rectangles:
    """Cover the solid cells with rectangles: each is a run of cells in a row, and the equal runs in the next rows."""
    border = _border_cells(grid)
    solid = np.pad(grid.solid, border, constant_values=True)
    strips = []
    for left in range(0, solid.shape[1], _LONGEST_RUN):
        strips.append(_merged_runs(solid[:, left : left + _LONGEST_RUN]) + np.array([left, 0, left, 0]))
    corners = np.vstack(strips) - border
    low = corners[:, :2]
    high = corners[:, 2:]
    return Rectangles(_in_world(grid, (low + high) / 2), (high - low) * grid.resolution_m + 2 * _seam_m(grid))


def _merged_runs(solid: np.ndarray) -> np.ndarray:
    """Return the least column and row of each rectangle, then those just past it."""
    rows, columns = np.nonzero(np.diff(solid, axis=1, prepend=False, append=False))
    runs = np.column_stack([columns[::2], columns[1::2], rows[::2]])
    runs = runs[np.lexsort(runs.T[::-1])]
    goes_on = (np.diff(runs, axis=0) == (0, 0, 1)).all(axis=1)
    first = runs[np.append(True, ~goes_on)]
    last = runs[np.append(~goes_on, True)]
    return np.column_stack([first[:, 0], first[:, 2], last[:, 1], last[:, 2] + 1])


def boxes(grid: Grid) -> list[Box]:
    """Return the upright boxes that fill the solid cells."""
    centres, sizes = rectangles(grid)
    return [
        Box(grid.model, (x, y, grid.height / 2), (length_m, width_m, grid.height), grid.origin[2])
        for (x, y), (length_m, width_m) in zip(centres.tolist(), sizes.tolist())
    ]


def rectangle_outlines(grid: Grid) -> np.ndarray:
    """Return `rectangles` as polygons."""
    centres, sizes = rectangles(grid)
    offsets = sizes[:, None] / 2 * np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
    return np.asarray(shapely.polygons(centres[:, None] + offsets @ _turn(grid)))


def image_outline(grid: Grid) -> Geometry:
    """Return the outline of the whole image."""
    rows, columns = grid.solid.shape
    return shapely.Polygon(_in_world(grid, np.array([(0, 0), (columns, 0), (columns, rows), (0, rows)])))


@lru_cache(maxsize=4)
def outline(grid: Grid) -> Geometry:
    """Return the exact outline of the solid cells."""
    border = _border_cells(grid)
    solid = np.pad(np.pad(grid.solid, border, constant_values=True), 1)
    # A contour through the cells' centres crosses the middle of each side between a solid cell and a free one.
    # Where it goes from an upright side to a level one, it has cut off a corner.
    points, ring_of_point, polygon_of_ring = _contours(solid, 0.5 - _seam_m(grid) / grid.resolution_m, 2)
    on_upright_side = np.abs(points[:, 0] - points[:, 0].round()) > 0.25
    turns = np.flatnonzero((on_upright_side[:-1] != on_upright_side[1:]) & (np.diff(ring_of_point) == 0))
    upright = points[np.where(on_upright_side[turns], turns, turns + 1)]
    level = points[np.where(on_upright_side[turns], turns + 1, turns)]
    corners = np.column_stack([upright[:, 0], level[:, 1]]) - border - 0.5
    return _polygons(_in_world(grid, corners), ring_of_point[turns], polygon_of_ring)


@lru_cache(maxsize=8)
def grown(grid: Grid, radius_m: float) -> Geometry:
    """Return all that is within `radius_m` of a solid cell. For a very ragged map, it is right to about half a cell."""
    if shapely.get_num_coordinates(outline(grid)) <= MOST_EXACT_CORNERS:
        return outline(grid).buffer(radius_m, quad_segs=4)
    radius = radius_m / grid.resolution_m
    distances = _corner_distances(grid.solid, math.ceil(radius) + 2)
    points, ring_of_point, polygon_of_ring = _contours(distances, -1, radius)
    # The contour runs along the image's edge too. Moved out, that side leaves room for the others to be smoothed.
    far_edges = np.array(grid.solid.shape[::-1])
    points += _border_cells(grid) * ((points >= far_edges).astype(int) - (points <= 0))
    exact = _polygons(_in_world(grid, points), ring_of_point, polygon_of_ring)
    smoothing_m = min(_SMOOTHING_CELLS * grid.resolution_m, radius_m / 4)
    return shapely.simplify(exact, smoothing_m, preserve_topology=False)


def _corner_distances(solid: np.ndarray, most: int) -> np.ndarray:
    """Return how many cells each corner of a cell is from the nearest solid one, up to `most`.

    scipy's distance transform has no such limit, and takes several times the memory.
    """
    cells = np.pad(solid, 1, constant_values=True)
    is_free = ~(cells[1:, 1:] | cells[1:, :-1] | cells[:-1, 1:] | cells[:-1, :-1])
    squares = is_free.astype(np.min_scalar_type(2 * most**2))
    squares *= most**2
    for lines in (squares, squares.T):
        before = lines.copy(order="K")
        for step in range(1, min(most, len(lines))):
            np.minimum(lines[step:], before[:-step] + step**2, out=lines[step:])
            np.minimum(lines[:-step], before[step:] + step**2, out=lines[:-step])
    return np.asarray(np.sqrt(squares, dtype=np.float64))


def _contours(values: np.ndarray, least: float, most: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Outline the values between two levels. Return the points, the ring of each, and the polygon of each ring."""
    import contourpy  # It comes with matplotlib.

    generator = contourpy.contour_generator(z=values, fill_type="ChunkCombinedOffsetOffset")
    points, ring_starts, polygon_starts = (np.asarray(chunks[0]) for chunks in generator.filled(least, most))
    return points, _owners(ring_starts), _owners(polygon_starts)


def _owners(starts: np.ndarray) -> np.ndarray:
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts).astype(int))


def _polygons(points: np.ndarray, ring_of_point: np.ndarray, polygon_of_ring: np.ndarray) -> Geometry:
    rings = shapely.linearrings(points, indices=ring_of_point)
    return shapely.multipolygons(shapely.polygons(rings, indices=polygon_of_ring))


def _border_cells(grid: Grid) -> int:
    return min(math.ceil(_BORDER_M / grid.resolution_m), _MOST_BORDER_CELLS)


def _seam_m(grid: Grid) -> float:
    return _SEAM_M + _SEAM_SHARE * float(np.abs(image_outline(grid).bounds).max())


def _turn(grid: Grid) -> np.ndarray:
    _, _, yaw = grid.origin
    return np.array([[math.cos(yaw), math.sin(yaw)], [-math.sin(yaw), math.cos(yaw)]])


def _in_world(grid: Grid, places: np.ndarray) -> np.ndarray:
    """Return places that are given in cell units, in the world's frame."""
    return np.asarray(places * grid.resolution_m @ _turn(grid) + grid.origin[:2])
