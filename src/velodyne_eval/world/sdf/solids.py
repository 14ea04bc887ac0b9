"""Triangles for simple solids. Seen from outside, each triangle's corners run anticlockwise."""

from __future__ import annotations

import math

import numpy as np
import shapely

from velodyne_eval.world.floor_plan import Geometry, edges, triangles_of

_CURVE_ERROR_M = 0.004


def fans(corners: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The triangles of convex faces that have `counts` corners each, listed one face after another."""
    if counts.sum() != len(corners) or (counts < 0).any():
        raise ValueError("its faces do not match its list of corners")
    first = np.repeat(np.cumsum(counts) - counts, counts)
    last = np.flatnonzero(np.arange(len(corners)) >= first + 2)
    return corners[np.column_stack([first[last], last - 1, last])]


def cuboid(size: np.ndarray) -> np.ndarray:
    return np.asarray(_UNIT_CUBE * size)


def cylinder(radius_m: float, length_m: float) -> np.ndarray:
    quarter = min(max(math.ceil(math.pi / 4 * math.sqrt(radius_m / 2 / _CURVE_ERROR_M)), 3), 64)
    disc = shapely.Point(0, 0).buffer(1, quad_segs=quarter)
    return np.asarray(prism(disc, -0.5, 0.5) * (radius_m, radius_m, length_m))


def sphere(radius_m: float) -> np.ndarray:
    from trimesh.creation import icosphere

    # Twice divided, the faces lie up to 1.8% inside the sphere, and each further division quarters that.
    divisions = next((count for count in (2, 3) if radius_m * 0.29 / 4**count <= _CURVE_ERROR_M), 4)
    return np.array(icosphere(divisions).triangles) * radius_m


def prism(outline: Geometry, low_m: float, high_m: float) -> np.ndarray:
    """An outline, which may have holes, drawn up from one height to another."""
    walls = edges(outline).reshape(-1, 2, 2)
    cap = triangles_of(outline)
    parts = (
        (walls[:, [0, 1, 1]], (low_m, low_m, high_m)),
        (walls[:, [0, 1, 0]], (low_m, high_m, high_m)),
        (cap, (high_m,) * 3),
        (cap[:, ::-1], (low_m,) * 3),
    )
    return np.vstack([np.dstack([flat, np.broadcast_to(z, flat.shape[:2])]) for flat, z in parts])


_UNIT_CUBE = prism(shapely.box(-0.5, -0.5, 0.5, 0.5), -0.5, 0.5)
