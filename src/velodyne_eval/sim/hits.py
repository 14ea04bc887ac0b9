"""Where rays meet one shape, sixteen azimuths at a time. Distances are horizontal until a hit is stored."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from velodyne_eval.kernels import Array, Numbers, inline, lanes
from velodyne_eval.kernels.lanes import WIDTH
from velodyne_eval.sim.scene import BLIND, ENTERS, LEAVES, OFFSET, REACH, SECANT, TANGENT


@inline
def turn(x: Any, y: Any, cos: Any, sin: Any) -> tuple[Any, Any]:
    return x * cos - y * sin, x * sin + y * cos


@inline
def box_crossing(ray_x: Any, ray_y: Any, frame: Numbers) -> tuple[Any, Any]:
    """Where each azimuth enters a rectangle and leaves it. The lidar's place is given in the rectangle's frame."""
    eye_x, eye_y, cos, sin, half_x, half_y = frame
    per_x, per_y = 1.0 / (ray_x * cos + ray_y * sin), 1.0 / (ray_y * cos - ray_x * sin)
    x0, x1 = per_x * (-half_x - eye_x), per_x * (half_x - eye_x)
    y0, y1 = per_y * (-half_y - eye_y), per_y * (half_y - eye_y)
    inward = lanes.greater(lanes.lesser(x0, x1), lanes.lesser(y0, y1))
    return inward, lanes.lesser(lanes.greater(x0, x1), lanes.greater(y0, y1))


@inline
def circle_crossing(ray_x: Any, ray_y: Any, x: float, y: float, radius_m: float) -> tuple[Any, Any]:
    closest, aside = ray_x * x + ray_y * y, ray_x * y - ray_y * x
    beyond = aside * aside - radius_m * radius_m
    half_chord = lanes.where(beyond <= 0, lanes.sqrt(lanes.magnitude(beyond)), -1.0)
    return closest - half_chord, closest + half_chord


@inline
def span_of(spans: Array, span: Any) -> tuple[Any, ...]:
    row = spans[span]
    return row[ENTERS], row[LEAVES], row[BLIND], row[REACH], row[SECANT], row[TANGENT], int(row[OFFSET])


@inline
def can_meet(spans: Array, span: Any, near: float, far: float) -> bool:
    return bool(spans[span, ENTERS] <= far and near * 0.9999 <= min(spans[span, LEAVES], spans[span, REACH]))


@inline
def keep_upright(ranges: Array, beam: int, span: tuple[Any, ...], inward: Any, outward: Any) -> None:
    """A hit is where an azimuth is within the outline and the ring within the heights."""
    inward, outward = lanes.greater(inward, span[ENTERS]), lanes.lesser(outward, span[LEAVES])
    # As in Gazebo, a ray that starts inside a shape reports where it comes out.
    _keep(ranges, beam, span, lanes.where(span[BLIND] <= inward, inward, outward), inward <= outward)


@inline
def _keep(ranges: Array, beam: int, span: tuple[Any, ...], hit: Any, met: Any) -> None:
    found, at = (
        lanes.where(met & (span[BLIND] <= hit) & (hit <= span[REACH]), hit * span[SECANT], np.inf),
        span[OFFSET] + beam,
    )
    lanes.store(ranges, at, lanes.lesser(found, lanes.load(ranges, at)))


@inline
def cast_triangle(
    corners: Array, eye: Numbers, seen: Numbers, rings: Array, fan: Array, ranges: Array, one_row: bool
) -> None:
    """`seen` holds its least distance, and its first and last beam."""
    near, first, last = seen
    ax, ay = turn(corners[0, 0] - eye[0], corners[0, 1] - eye[1], eye[2], -eye[3])
    bx, by = turn(corners[1, 0] - eye[0], corners[1, 1] - eye[1], eye[2], -eye[3])
    cx, cy = turn(corners[2, 0] - eye[0], corners[2, 1] - eye[1], eye[2], -eye[3])
    az, bz, cz = corners[0, 2], corners[1, 2], corners[2, 2]
    volume = ax * (by * cz - bz * cy) + ay * (bz * cx - bx * cz) + az * (bx * cy - by * cx)
    sign = math.copysign(1.0, volume)
    # The normals of the planes through the lidar and each side. A ray that hits is on the inner side of all three.
    side_a = _normal(bx, by, bz, cx, cy, cz, sign)
    side_b = _normal(cx, cy, cz, ax, ay, az, sign)
    side_c = _normal(ax, ay, az, bx, by, bz, sign)
    lean, size = side_a[2] + side_b[2] + side_c[2], np.float32(abs(volume))
    steepest = abs(rings[len(rings) - 1, TANGENT])
    for beam in range(int(first) & -WIDTH, int(last), WIDTH):
        ray_x, ray_y = lanes.load(fan, beam), lanes.load(fan, fan.shape[1] + beam)
        u, v = ray_x * side_a[0] + ray_y * side_a[1], ray_x * side_b[0] + ray_y * side_b[1]
        w = ray_x * side_c[0] + ray_y * side_c[1]
        level = u + v + w
        most = level + abs(lean) * steepest
        # In each azimuth the triangle covers one range of slopes. Rounding must not let a ray slip between two.
        seam, low, high = most * 1e-4, ray_x * 0.0 - steepest, ray_x * 0.0 + steepest
        low, high = _narrowed(low, high, u + seam, side_a[3])
        low, high = _narrowed(low, high, v + seam, side_b[3])
        low, high = _narrowed(low, high, w + seam, side_c[3])
        # No ring meets it any nearer than `least`, and none that is steeper than `widest` meets it at all.
        covered = (low <= high) & lanes.exceeds(most, 0.0)
        least, widest = lanes.greater(size / most, near), lanes.where(covered, lanes.greater(high, 0.0 - low), -1.0)
        for ring in range(len(rings)):
            slope, open_ = rings[ring, TANGENT], abs(rings[ring, TANGENT]) <= widest
            if one_row:
                open_ = open_ & (least * rings[ring, SECANT] <= lanes.load(ranges, beam))
            if not lanes.any_of(open_):
                break
            met = open_ & (low <= slope) & (slope <= high)
            _keep(ranges, beam, span_of(rings, ring), size / (level + slope * lean), met)


@inline
def _normal(ax: float, ay: float, az: float, bx: float, by: float, bz: float, sign: float) -> tuple[Any, ...]:
    """x, y and z of the cross product, and 1 / z."""
    x, y, z = (ay * bz - az * by) * sign, (az * bx - ax * bz) * sign, np.float32((ax * by - ay * bx) * sign)
    return np.float32(x), np.float32(y), z, np.float32(1) / (z if abs(z) > 1e-20 else np.float32(1e-20))


@inline
def _narrowed(low: Any, high: Any, level: Any, per_z: float) -> tuple[Any, Any]:
    """To the slopes at which level + slope * z is not negative."""
    limit, rises = level * -per_z, level * 0.0 <= per_z
    return lanes.where(rises, lanes.greater(low, limit), low), lanes.where(rises, high, lanes.lesser(high, limit))
