"""Where rays meet one shape, sixteen beams at a time. `scene` explains the words.

A box or a cylinder is upright, so its rays are cast in the plane, once for all rings. Each beam crosses the outline
over one interval of distance, and each ring lies within the heights over its span. A ray hits where the two overlap.

A ray hits a triangle if it lies inside the three planes that pass through the lidar and one side each.

`ray_x` and `ray_y` are the beams' directions in the lidar's frame. Distances are horizontal until a hit is stored in
`ranges`, which only ever lowers what is there.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from velodyne_eval.kernels import Array, inline, lanes
from velodyne_eval.kernels.lanes import WIDTH, Lanes, Mask
from velodyne_eval.sim.scene import BLIND, ENTERS, LEAVES, OFFSET, REACH, SECANT, TANGENT, Span
from velodyne_eval.sim.view import Eye, rotate

_NEARER_BY_ROUNDING = 0.9999  # Rounding can make a hit this much nearer than its shape's least distance.
_SEAM_OVERLAP = 1e-4  # Triangles are widened by this share, so that rounding lets no ray slip between two.
_TINY = 1e-20  # It stands in for zero as a divisor.


class Rectangle(NamedTuple):
    """A box's outline, as the lidar sees it."""

    eye_x: float  # The lidar's place in the rectangle's frame.
    eye_y: float
    cos: float  # The rectangle's turn in the lidar's frame.
    sin: float
    half_x: float
    half_y: float


class _Point(NamedTuple):
    x: float
    y: float
    z: float


class _Plane(NamedTuple):
    """The normal of a plane through the lidar and one side of a triangle. It points to the triangle's inside."""

    x: np.float32
    y: np.float32
    z: np.float32
    inverse_z: np.float32


@inline
def box_crossing(ray_x: Lanes, ray_y: Lanes, box: Rectangle) -> tuple[Lanes, Lanes]:
    """Return the distances at which each beam enters a rectangle and leaves it. For a miss the first is the greater.

    This is the slab method: the beam is inside while it is between both pairs of opposite sides.
    """
    inverse_x = 1.0 / (ray_x * box.cos + ray_y * box.sin)
    inverse_y = 1.0 / (ray_y * box.cos - ray_x * box.sin)
    to_low_x = inverse_x * (-box.half_x - box.eye_x)
    to_high_x = inverse_x * (box.half_x - box.eye_x)
    to_low_y = inverse_y * (-box.half_y - box.eye_y)
    to_high_y = inverse_y * (box.half_y - box.eye_y)
    enters_m = lanes.greater(lanes.lesser(to_low_x, to_high_x), lanes.lesser(to_low_y, to_high_y))
    leaves_m = lanes.lesser(lanes.greater(to_low_x, to_high_x), lanes.greater(to_low_y, to_high_y))
    return enters_m, leaves_m


@inline
def circle_crossing(ray_x: Lanes, ray_y: Lanes, x: float, y: float, radius_m: float) -> tuple[Lanes, Lanes]:
    """Return the distances at which each beam enters a circle and leaves it. For a miss the first is the greater."""
    along_m = ray_x * x + ray_y * y
    aside_m = ray_x * y - ray_y * x
    excess = aside_m * aside_m - radius_m * radius_m
    half_chord_m = lanes.where(excess <= 0, lanes.sqrt(lanes.magnitude(excess)), -1.0)
    return along_m - half_chord_m, along_m + half_chord_m


@inline
def span_at(spans: Array, index: int | np.uint64) -> Span:
    """Read one row of the table of spans."""
    row = spans[index]
    return Span(row[ENTERS], row[LEAVES], row[BLIND], row[REACH], row[SECANT], row[TANGENT], int(row[OFFSET]))


@inline
def can_meet(spans: Array, index: np.uint64, near_m: float, far_m: float) -> bool:
    """Return whether a span overlaps the distances from `near_m` to `far_m`."""
    if spans[index, ENTERS] <= far_m:
        return near_m * _NEARER_BY_ROUNDING <= min(spans[index, LEAVES], spans[index, REACH])
    return False


@inline
def store_upright_hits(ranges: Array, beam: int, span: Span, enters_m: Lanes, leaves_m: Lanes) -> None:
    """Store one ring's hits on an upright shape, given where the beams from `beam` on cross its outline."""
    enters_m = lanes.greater(enters_m, span.enters_m)
    leaves_m = lanes.lesser(leaves_m, span.leaves_m)
    # As in Gazebo, a ray that starts inside a shape reports where it comes out.
    hit_m = lanes.where(span.blind_m <= enters_m, enters_m, leaves_m)
    _store_hits(ranges, beam, span, hit_m, enters_m <= leaves_m)


@inline
def _store_hits(ranges: Array, beam: int, span: Span, hit_m: Lanes, is_hit: Mask) -> None:
    counts = is_hit & (span.blind_m <= hit_m) & (hit_m <= span.reach_m)
    range_m = lanes.where(counts, hit_m * span.secant, np.inf)
    index = span.offset + beam
    lanes.store(ranges, index, lanes.lesser(range_m, lanes.load(ranges, index)))


@inline
def cast_triangle(
    corners: Array,
    eye: Eye,
    near_m: float,
    first_beam: float,
    last_beam: float,
    rings: Array,
    fan: Array,
    ranges: Array,
    one_row: bool,
) -> None:
    """Store every ring's hits on a triangle that is at least `near_m` away. `rings` holds the whole rings' spans.

    A ray has the direction (ray_x, ray_y, slope). Its product with a normal is a *level* part, which all rings share,
    plus slope times the normal's z.
    """
    a = _seen_from(eye, corners[0])
    b = _seen_from(eye, corners[1])
    c = _seen_from(eye, corners[2])
    signed_volume = a.x * (b.y * c.z - b.z * c.y) + a.y * (b.z * c.x - b.x * c.z) + a.z * (b.x * c.y - b.y * c.x)
    sign = math.copysign(1.0, signed_volume)
    plane_a = _plane_through(b, c, sign)
    plane_b = _plane_through(c, a, sign)
    plane_c = _plane_through(a, b, sign)
    # The three normals add up to the triangle's own. A hit's distance is the volume over the ray's product with that.
    volume = np.float32(abs(signed_volume))
    normal_z = plane_a.z + plane_b.z + plane_c.z
    steepest = abs(rings[len(rings) - 1, TANGENT])
    for beam in range(int(first_beam) & -WIDTH, int(last_beam), WIDTH):
        ray_x = lanes.load(fan, beam)
        ray_y = lanes.load(fan, fan.shape[1] + beam)
        level_a = ray_x * plane_a.x + ray_y * plane_a.y
        level_b = ray_x * plane_b.x + ray_y * plane_b.y
        level_c = ray_x * plane_c.x + ray_y * plane_c.y
        level = level_a + level_b + level_c
        largest_product = level + abs(normal_z) * steepest

        # In each beam the triangle covers one interval of slopes.
        overlap = largest_product * _SEAM_OVERLAP
        low = lanes.full(-steepest)
        high = lanes.full(steepest)
        low, high = _slopes_inside(low, high, level_a + overlap, plane_a.inverse_z)
        low, high = _slopes_inside(low, high, level_b + overlap, plane_b.inverse_z)
        low, high = _slopes_inside(low, high, level_c + overlap, plane_c.inverse_z)
        is_covered = (low <= high) & lanes.exceeds(largest_product, 0.0)

        # No ring meets it any nearer than `nearest_m`, and none that is steeper than `widest` meets it at all.
        nearest_m = lanes.greater(volume / largest_product, near_m)
        widest = lanes.where(is_covered, lanes.greater(high, 0.0 - low), -1.0)
        for ring in range(len(rings)):
            slope = rings[ring, TANGENT]
            may_count = abs(slope) <= widest
            if one_row:
                may_count = may_count & (nearest_m * rings[ring, SECANT] <= lanes.load(ranges, beam))
            if not lanes.any_of(may_count):
                break
            is_hit = may_count & (low <= slope) & (slope <= high)
            if lanes.any_of(is_hit):  # Most rings pass below a small triangle, or above it.
                _store_hits(ranges, beam, span_at(rings, ring), volume / (level + slope * normal_z), is_hit)


@inline
def _seen_from(eye: Eye, corner: Array) -> _Point:
    """Return a corner in the lidar's frame."""
    x, y = rotate(corner[0] - eye.x, corner[1] - eye.y, eye.cos, -eye.sin)
    return _Point(x, y, corner[2])


@inline
def _plane_through(a: _Point, b: _Point, sign: float) -> _Plane:
    x = np.float32((a.y * b.z - a.z * b.y) * sign)
    y = np.float32((a.z * b.x - a.x * b.z) * sign)
    z = np.float32((a.x * b.y - a.y * b.x) * sign)
    divisor = z if abs(z) > _TINY else np.float32(_TINY)
    return _Plane(x, y, z, np.float32(1) / divisor)


@inline
def _slopes_inside(low: Lanes, high: Lanes, level: Lanes, inverse_z: np.float32) -> tuple[Lanes, Lanes]:
    """Narrow the slopes from `low` to `high` to those at which level + slope * z is not negative."""
    limit = level * -inverse_z
    is_lower_limit = level * 0.0 <= inverse_z  # The same in every lane. As a mask it needs no branch.
    low = lanes.where(is_lower_limit, lanes.greater(low, limit), low)
    high = lanes.where(is_lower_limit, high, lanes.lesser(high, limit))
    return low, high
