"""Fewer pieces for the same surface, so that the lidar has less to test."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import shapely

from velodyne_eval.world.floor_plan import triangles_of
from velodyne_eval.world.geometry import Box, Mesh, Shape

# A mesh or a face of fewer triangles costs the lidar less than merging them would.
_LEAST_MESH = 256
_LEAST_FACE = 16

# What counts as flat: above the rounding of a file's float32 corners, and far below a lidar's noise.
_FLAT_RAD = 2e-3
_FLAT_M = 1e-4
_DECIMALS = 4  # Corners that are equal to so many decimals are one corner.


def with_merged_faces(shape: Shape) -> Shape:
    """Return the same surface, with each flat face that is cut into many triangles cut anew into few."""
    if not isinstance(shape, Mesh) or len(shape.triangles) < _LEAST_MESH:
        return shape
    import trimesh

    mesh = trimesh.Trimesh(**trimesh.triangles.to_kwargs(shape.triangles), validate=False)
    flat_neighbours = mesh.face_adjacency[mesh.face_adjacency_angles < _FLAT_RAD]
    kept = np.ones(len(shape.triangles), bool)
    merged = []
    for face in trimesh.graph.connected_components(flat_neighbours, min_len=_LEAST_FACE):
        triangles = _cut_anew(np.asarray(mesh.vertices), np.asarray(mesh.faces)[face])
        if triangles is not None and 2 * len(triangles) <= len(face):
            kept[face] = False
            merged.append(triangles)
    return replace(shape, triangles=np.vstack([shape.triangles[kept], *merged]))


def _cut_anew(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray | None:
    """Return new triangles that cover the same as `faces`, or None unless those lie side by side in one plane."""
    corners = vertices[faces]
    area_vectors = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]) / 2
    total_vector = area_vectors.sum(axis=0)
    normal = total_vector / (np.linalg.norm(total_vector) or 1)
    origin = corners.mean(axis=(0, 1))
    if not normal.any() or np.abs((corners - origin) @ normal).max() > _FLAT_M:
        return None

    along = np.cross(np.eye(3)[np.abs(normal).argmin()], normal)
    axes = np.array([along, np.cross(normal, along)]) / np.linalg.norm(along)
    rim_in_plane = (vertices[_rim(faces, len(vertices))] - origin) @ axes.T
    rim = shapely.multilinestrings(shapely.linestrings(rim_in_plane))
    # Before GEOS 3.12, a ring keeps its first point, so that must be a corner.
    outline = shapely.build_area(rim).normalize().simplify(_FLAT_M / 10)
    area_m2 = np.linalg.norm(area_vectors, axis=1).sum()
    if not (outline.is_valid and np.isclose(outline.area, area_m2, rtol=1e-4)):
        return None
    return np.asarray(origin + triangles_of(outline) @ axes)


def _rim(faces: np.ndarray, vertex_count: int) -> np.ndarray:
    """Return the two vertices of each side that belongs to only one triangle."""
    sides = np.sort(faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2), axis=1)
    side_numbers = sides[:, 0] * vertex_count + sides[:, 1]
    _, first_use, uses = np.unique(side_numbers, return_index=True, return_counts=True)
    return np.asarray(sides[first_use[uses == 1]])


def upright_rectangles(triangles: np.ndarray) -> tuple[list[Box], np.ndarray]:
    """Return each two triangles that make an upright rectangle as a box without thickness, and the other triangles.

    Half a rectangle has an upright edge, of two corners above each other, and a tip that is level with one of them.
    """
    corners = triangles.round(_DECIMALS)
    places = corners[..., 0] + 1j * corners[..., 1]  # As complex numbers, places can be compared and sorted.
    z = corners[..., 2]
    low = z.min(axis=1)
    high = z.max(axis=1)

    faces_upright_edge = np.roll(places, 1, axis=1) == np.roll(places, -1, axis=1)
    rows = np.arange(len(triangles))
    tip = faces_upright_edge.argmax(axis=1)
    tip_place = places[rows, tip]
    tip_z = z[rows, tip]
    edge_place = places[rows, tip - 1]
    edge_height = np.abs(z[rows, tip - 1] - z[rows, tip - 2])
    has_one_full_edge = (faces_upright_edge.sum(axis=1) == 1) & (edge_height == high - low) & (low < high)
    halves = np.flatnonzero(has_one_full_edge & ((tip_z == low) | (tip_z == high)))

    first_end, second_end = np.sort([tip_place, edge_place], axis=0)
    extents = np.column_stack([first_end.real, second_end.real, first_end.imag, second_end.imag, low, high])[halves]
    rectangles, inverse = np.unique(extents + 0.0, axis=0, return_inverse=True)  # Adding zero turns -0.0 into 0.0.
    rectangle_of_half = inverse.ravel()

    # A rectangle is whole if two of its halves have their tips at opposite corners.
    tip_end = (tip_place == first_end)[halves].astype(int)
    tip_level = (tip_z == low)[halves].astype(int)
    has_tip = np.zeros((len(rectangles), 2, 2), bool)
    has_tip[rectangle_of_half, tip_end, tip_level] = True
    is_whole = np.asarray((has_tip & has_tip[:, ::-1, ::-1]).any(axis=(1, 2)))

    boxes = [_flat_box(extent) for extent in rectangles[is_whole].tolist()]
    return boxes, np.delete(triangles, halves[is_whole[rectangle_of_half]], axis=0)


def _flat_box(extent: list[float]) -> Box:
    x0, x1, y0, y1, z0, z1 = extent
    return Box(
        model="",
        centre=((x0 + x1) / 2, (y0 + y1) / 2, (z0 + z1) / 2),
        size=(math.hypot(x1 - x0, y1 - y0) + _FLAT_M, 0, z1 - z0),
        yaw=math.atan2(y1 - y0, x1 - x0),
    )
