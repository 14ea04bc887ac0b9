"""Triangles for simple solids, centred on the origin. Seen from outside, each triangle's corners run anticlockwise."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np
import shapely
from shapely import Geometry

from velodyne_eval.world.floor_plan import edges, triangles_of

_CURVE_ERROR_M = 0.004  # How far a flat face may lie inside a curved surface.
_LEAST_QUARTER_SIDES = 3
_MOST_QUARTER_SIDES = 64
_LEAST_DIVISIONS = 2
_MOST_DIVISIONS = 4
# Twice divided, an icosahedron's faces lie up to 1.8% inside its sphere. Each division quarters that.
_UNDIVIDED_ERROR = 0.29


def cuboid(size: np.ndarray) -> np.ndarray:
    """Return the triangles of a box with sides of these three lengths."""
    return np.asarray(_UNIT_CUBE * size)


def cylinder(radius_m: float, length_m: float) -> np.ndarray:
    """Return the triangles of a cylinder along the z axis."""
    quarter_sides = math.ceil(math.pi / 4 * math.sqrt(radius_m / 2 / _CURVE_ERROR_M))
    quarter_sides = min(max(quarter_sides, _LEAST_QUARTER_SIDES), _MOST_QUARTER_SIDES)
    return np.asarray(_unit_cylinder(quarter_sides) * (radius_m, radius_m, length_m))


@lru_cache(maxsize=None)
def _unit_cylinder(quarter_sides: int) -> np.ndarray:
    return prism(shapely.Point(0, 0).buffer(1, quad_segs=quarter_sides), -0.5, 0.5)


def sphere(radius_m: float) -> np.ndarray:
    """Return the triangles of a sphere."""
    from trimesh.creation import icosphere

    divisions = _LEAST_DIVISIONS
    while divisions < _MOST_DIVISIONS and radius_m * _UNDIVIDED_ERROR / 4**divisions > _CURVE_ERROR_M:
        divisions += 1
    return np.array(icosphere(divisions).triangles) * radius_m


def prism(outline: Geometry, low_m: float, high_m: float) -> np.ndarray:
    """Return the triangles of an outline, which may have holes, drawn up from one height to another."""
    walls = edges(outline).reshape(-1, 2, 2)
    cap = triangles_of(outline)
    return np.vstack(
        [
            _at_heights(walls[:, [0, 1, 1]], (low_m, low_m, high_m)),
            _at_heights(walls[:, [0, 1, 0]], (low_m, high_m, high_m)),
            _at_heights(cap, (high_m, high_m, high_m)),
            _at_heights(cap[:, ::-1], (low_m, low_m, low_m)),
        ]
    )


def _at_heights(flat: np.ndarray, heights_m: tuple[float, float, float]) -> np.ndarray:
    """Give the three corners of every flat triangle these three heights."""
    return np.dstack([flat, np.broadcast_to(heights_m, flat.shape[:2])])


_UNIT_CUBE = prism(shapely.box(-0.5, -0.5, 0.5, 0.5), -0.5, 0.5)
