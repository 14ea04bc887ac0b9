"""Fewer triangles for the same surface: a flat face that is cut into many is cut anew into few."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import shapely

from velodyne_eval.world.floor_plan import triangles_of
from velodyne_eval.world.geometry import Box, Mesh, Shape

_LEAST_MESH, _LEAST_FACE = 256, 16  # Triangles. Fewer cost the lidar less than merging them would.
_FLAT_RAD, _FLAT_M = 2e-3, 1e-4  # Above the rounding of a file's float32 corners, and far below a lidar's noise.


def with_merged_faces(shape: Shape) -> Shape:
    if not isinstance(shape, Mesh) or len(shape.triangles) < _LEAST_MESH:
        return shape
    import trimesh

    mesh = trimesh.Trimesh(**trimesh.triangles.to_kwargs(shape.triangles), validate=False)
    kept, merged = np.ones(len(shape.triangles), bool), []
    flat = mesh.face_adjacency[mesh.face_adjacency_angles < _FLAT_RAD]
    for face in trimesh.graph.connected_components(flat, min_len=_LEAST_FACE):
        triangles = _merge(np.asarray(mesh.vertices), np.asarray(mesh.faces)[face])
        if triangles is not None and 2 * len(triangles) <= len(face):
            kept[face] = False
            merged.append(triangles)
    return replace(shape, triangles=np.vstack([shape.triangles[kept], *merged]))


def _merge(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray | None:
    """None unless the triangles lie side by side in one plane."""
    corners = vertices[faces]
    areas = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]) / 2
    origin, normal = corners.mean(axis=(0, 1)), areas.sum(axis=0) / (np.linalg.norm(areas.sum(axis=0)) or 1)
    if not normal.any() or np.abs((corners - origin) @ normal).max() > _FLAT_M:
        return None
    along = np.cross(np.eye(3)[np.abs(normal).argmin()], normal)
    axes = np.array([along, np.cross(normal, along)]) / np.linalg.norm(along)
    sides = np.sort(faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2), axis=1)
    _, first, uses = np.unique(sides[:, 0] * len(vertices) + sides[:, 1], return_index=True, return_counts=True)
    rim = shapely.multilinestrings(shapely.linestrings((vertices[sides[first[uses == 1]]] - origin) @ axes.T))
    # Before GEOS 3.12, a ring keeps its first point, so that must be a corner.
    outline = shapely.build_area(rim).normalize().simplify(_FLAT_M / 10)
    if not (outline.is_valid and np.isclose(outline.area, np.linalg.norm(areas, axis=1).sum(), rtol=1e-4)):
        return None
    return np.asarray(origin + triangles_of(outline) @ axes)


def upright_rectangles(triangles: np.ndarray) -> tuple[list[Box], np.ndarray]:
    """Each two triangles that make an upright rectangle, as a box without thickness; and the other triangles."""
    corners = triangles.round(4)
    places, z = corners[..., 0] + 1j * corners[..., 1], corners[..., 2]
    # Half a rectangle has one corner apart, level with one of the two that are above each other.
    apart = np.roll(places, 1, axis=1) == np.roll(places, -1, axis=1)
    rows, tip = np.arange(len(z)), apart.argmax(axis=1)
    tip_at, tip_z, edge_at = places[rows, tip], z[rows, tip], places[rows, tip - 1]
    ends, low, high = np.sort([tip_at, edge_at], axis=0), z.min(axis=1), z.max(axis=1)
    is_half = (apart.sum(axis=1) == 1) & (np.abs(z[rows, tip - 1] - z[rows, tip - 2]) == high - low) & (low < high)
    halves = np.flatnonzero(is_half & ((tip_z == low) | (tip_z == high)))
    keys = np.column_stack([*ends.real, *ends.imag, low, high])[halves]
    keys, which = np.unique(keys + 0.0, axis=0, return_inverse=True)
    tips = np.zeros((len(keys), 2, 2), bool)  # The corners of each rectangle at which a half has its tip.
    tips[which.ravel(), 1 * (tip_at == ends[0])[halves], 1 * (tip_z == low)[halves]] = True
    whole = np.asarray((tips & tips[:, ::-1, ::-1]).any(axis=(1, 2)))
    boxes = [
        Box(
            "",
            ((x0 + x1) / 2, (y0 + y1) / 2, (z0 + z1) / 2),
            (math.hypot(x1 - x0, y1 - y0) + _FLAT_M, 0, z1 - z0),
            math.atan2(y1 - y0, x1 - x0),
        )
        for x0, x1, y0, y1, z0, z1 in keys[whole].tolist()
    ]
    return boxes, np.delete(triangles, halves[whole[which.ravel()]], axis=0)
