"""Ray casting, sixteen azimuths at a time, at only the azimuths and rings that can meet each shape.

Distances are horizontal until a hit is stored. A ring is a cone, so it lies within an upright shape's heights
over one interval of distance, and an azimuth lies within its outline over another; a hit is where they overlap.
"""

from __future__ import annotations

import math

import numpy as np

from velodyne_eval.kernels import inline, kernel, lanes
from velodyne_eval.kernels.lanes import WIDTH

# Columns of `solids`. X, Y, COS and SIN are in the frame of box OWNER, or of the world for -1. A cylinder's
# radius is HALF_X. A mesh is its bounding cylinder, and the triangles from FIRST to LAST.
KIND, OWNER, X, Y, COS, SIN, HALF_X, HALF_Y, LOW, HIGH, FIRST, LAST = range(12)
BOX, CYLINDER, MESH = range(3)
# Columns of `rings`, flattest ring first. Hits count from the distance BLIND to REACH, and go to the row at OFFSET.
# UNFILTERED is 1 if REACH is the lidar's whole range, and 0 if the ring passes below the height filter before that.
TANGENT, COTANGENT, SECANT, BLIND, REACH, OFFSET, UNFILTERED = range(7)
NOISE_BANDS, NOISE_SAMPLES = 32, 2048


@kernel
def cast(
    pose: np.ndarray,
    box_poses: np.ndarray,
    solids: np.ndarray,
    triangles: np.ndarray,
    rings: np.ndarray,
    fan: np.ndarray,
    geometry: tuple[float, float, float],
    nearest_only: bool,
    ranges: np.ndarray,
    spans: np.ndarray,
) -> None:
    """Lower `ranges` to what the lidar meets. `fan` holds the azimuths' cosines, then their sines.

    With `nearest_only`, a ring is skipped wherever a flatter one is sure to give a shorter range.
    """
    forward_m, half_fan_rad, beams_per_rad = geometry
    cos, sin = math.cos(pose[2]), math.sin(pose[2])
    lidar_x, lidar_y = pose[0] + forward_m * cos, pose[1] + forward_m * sin
    padded = fan.shape[1]
    for i in range(len(solids)):
        x, y, along_x, along_y = solids[i, X], solids[i, Y], solids[i, COS], solids[i, SIN]
        if solids[i, OWNER] >= 0:
            box = int(solids[i, OWNER])
            if box_poses[box, 2] != 0:
                turn_x, turn_y = math.cos(box_poses[box, 2]), math.sin(box_poses[box, 2])
                x, y = _turn(x, y, turn_x, turn_y)
                along_x, along_y = _turn(along_x, along_y, turn_x, turn_y)
            x, y = x + box_poses[box, 0], y + box_poses[box, 1]
        x, y = _turn(x - lidar_x, y - lidar_y, cos, -sin)
        along_x, along_y = _turn(along_x, along_y, cos, -sin)
        kind, half_x, half_y = solids[i, KIND], solids[i, HALF_X], solids[i, HALF_Y]
        if half_fan_rad <= math.pi / 2 and x + abs(along_x) * half_x + abs(along_y) * half_y < 0:  # Behind.
            continue
        eye_x, eye_y = _turn(-x, -y, along_x, -along_y)
        if kind == BOX:
            near, far, right, left = _box_in_view(x, y, along_x, along_y, eye_x, eye_y, half_x, half_y)
        else:
            near, far, right, left = _circle_in_view(x, y, half_x)

        count = 0
        for ring in range(len(rings)):
            low, high = solids[i, LOW] * rings[ring, COTANGENT], solids[i, HIGH] * rings[ring, COTANGENT]
            enters, leaves, last = min(low, high), max(low, high), min(far, rings[ring, REACH])
            if enters <= last and near <= min(leaves, last):
                spans[count, 0], spans[count, 1], spans[count, 2] = enters, leaves, ring
                count += 1
                covers = enters <= near and last <= leaves and (last == far or rings[ring, UNFILTERED] > 0)
                if nearest_only and kind != MESH and covers and near >= rings[ring, BLIND]:
                    break
        if count == 0:
            continue
        if kind == MESH:
            for index in range(int(solids[i, FIRST]), int(solids[i, LAST])):
                _cast_triangle(
                    triangles, index, (x, y, along_x, along_y), near, far, rings, spans, count, fan, geometry, ranges
                )
            continue

        for lap in range(2):
            first, last_beam = _beams(right, left, lap, half_fan_rad, beams_per_rad, padded)
            for beam in range(first, last_beam, WIDTH):
                ray_x, ray_y = lanes.load(fan, beam), lanes.load(fan, padded + beam)
                if kind == BOX:
                    per_x = 1.0 / (ray_x * along_x + ray_y * along_y)
                    per_y = 1.0 / (ray_y * along_x - ray_x * along_y)
                    x0, x1 = per_x * (-half_x - eye_x), per_x * (half_x - eye_x)
                    y0, y1 = per_y * (-half_y - eye_y), per_y * (half_y - eye_y)
                    inward = lanes.greater(lanes.lesser(x0, x1), lanes.lesser(y0, y1))
                    outward = lanes.lesser(lanes.greater(x0, x1), lanes.greater(y0, y1))
                else:
                    closest, aside = ray_x * x + ray_y * y, ray_x * y - ray_y * x
                    spare = half_x * half_x - aside * aside
                    half_chord = lanes.where(0.0 <= spare, lanes.sqrt(lanes.greater(spare, 0.0)), -1.0)  # noqa: SIM300
                    inward, outward = closest - half_chord, closest + half_chord
                for span in range(count):
                    entry, leaving = lanes.greater(inward, spans[span, 0]), lanes.lesser(outward, spans[span, 1])
                    ring = int(spans[span, 2])
                    # As in Gazebo, a ray that starts inside a shape reports where it comes out.
                    hit = lanes.where(rings[ring, BLIND] <= entry, entry, leaving)
                    _keep(ranges, beam, rings, ring, hit, entry <= leaving)


@inline
def _keep(ranges: np.ndarray, beam: int, rings: np.ndarray, ring: int, hit: np.ndarray, met: np.ndarray) -> None:
    at = int(rings[ring, OFFSET]) + beam
    counts = met & (rings[ring, BLIND] <= hit) & (hit <= rings[ring, REACH])
    lanes.store(
        ranges, at, lanes.lesser(lanes.where(counts, hit * rings[ring, SECANT], np.inf), lanes.load(ranges, at))
    )


@inline
def _cast_triangle(
    triangles: np.ndarray,
    index: int,
    frame: tuple[float, float, float, float],
    near: float,
    far: float,
    rings: np.ndarray,
    spans: np.ndarray,
    count: int,
    fan: np.ndarray,
    geometry: tuple[float, float, float],
    ranges: np.ndarray,
) -> None:
    az, bz, cz = triangles[index, 0, 2], triangles[index, 1, 2], triangles[index, 2, 2]
    for span in range(count):
        ring = int(spans[span, 2])
        slope = rings[ring, TANGENT]
        if max(az, bz, cz) < min(slope * near, slope * far) or min(az, bz, cz) > max(slope * near, slope * far):
            continue
        ax, ay = _corner(triangles, index, 0, frame)
        bx, by = _corner(triangles, index, 1, frame)
        cx, cy = _corner(triangles, index, 2, frame)
        # The normals of the planes through the lidar and each side. A ray that hits is on the same side of all three.
        ux, uy, uz = by * cz - bz * cy, bz * cx - bx * cz, bx * cy - by * cx
        vx, vy, vz = cy * az - cz * ay, cz * ax - cx * az, cx * ay - cy * ax
        wx, wy, wz = ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx
        volume = ax * ux + ay * uy + az * uz
        sign = 1.0 if volume > 0 else -1.0
        to_a = _angle(ay, ax)
        to_b, to_c = _angle(wz, ax * bx + ay * by), _angle(-vz, ax * cx + ay * cy)
        right, left = to_a + min(0.0, to_b, to_c), to_a + max(0.0, to_b, to_c)
        if left - right > 3.1:
            right, left = -math.pi, math.pi
        elif right < -math.pi:
            right, left = right + 2 * math.pi, left + 2 * math.pi
        for lap in range(2):
            first, last = _beams(right, left, lap, geometry[1], geometry[2], fan.shape[1])
            for beam in range(first, last, WIDTH):
                ray_x, ray_y = lanes.load(fan, beam), lanes.load(fan, fan.shape[1] + beam)
                u = (ray_x * ux + ray_y * uy + slope * uz) * sign
                v = (ray_x * vx + ray_y * vy + slope * vz) * sign
                w = (ray_x * wx + ray_y * wy + slope * wz) * sign
                seam = (u + v + w) * -1e-4  # Rounding must not let a ray slip between two triangles.
                _keep(ranges, beam, rings, ring, abs(volume) / (u + v + w), seam <= lanes.lesser(u, lanes.lesser(v, w)))


@inline
def _corner(triangles: np.ndarray, index: int, corner: int, frame: tuple[float, ...]) -> tuple[float, float]:
    x, y = _turn(triangles[index, corner, 0], triangles[index, corner, 1], frame[2], frame[3])
    return x + frame[0], y + frame[1]


@inline
def _turn(x: float, y: float, cos: float, sin: float) -> tuple[float, float]:
    return cos * x - sin * y, sin * x + cos * y


@inline
def _angle(y: float, x: float) -> float:
    """atan2 to within 0.01 rad, which `_beams` allows for."""
    ratio = y / (abs(x) + abs(y) + 1e-30)
    size = abs(ratio)
    quarter = size * (0.85 + size * (2.16239 - size * 1.44159))
    return math.copysign(quarter if x >= 0 else math.pi - quarter, ratio)


@inline
def _beams(right: float, left: float, lap: int, half_fan: float, per_rad: float, padded: int) -> tuple[int, int]:
    """The blocks of beams from azimuth `right` to `left`. The second lap is the part that wraps past pi."""
    shift = half_fan - 2 * math.pi * lap
    first, last = (right + shift - 0.015) * per_rad, (left + shift + 0.015) * per_rad + 1
    return int(max(first, 0.0)) & -WIDTH, int(min(last, padded))


@inline
def _box_in_view(
    x: float, y: float, along_x: float, along_y: float, eye_x: float, eye_y: float, half_x: float, half_y: float
) -> tuple[float, float, float, float]:
    """The least and greatest distance, and the azimuths of the right and left outline corners."""
    gap_x, gap_y = max(abs(eye_x) - half_x, 0.0), max(abs(eye_y) - half_y, 0.0)
    near = math.sqrt(gap_x * gap_x + gap_y * gap_y)
    far = math.sqrt((abs(eye_x) + half_x) ** 2 + (abs(eye_y) + half_y) ** 2)
    if near == 0:
        return near, far, -math.pi, math.pi
    side_x, side_y = math.copysign(gap_x > 0, eye_x), math.copysign(gap_y > 0, eye_y)
    face = 1.0 - abs(side_x * side_y)
    right_x, right_y = _turn((face * side_x - side_y) * half_x, (face * side_y + side_x) * half_y, along_x, along_y)
    left_x, left_y = _turn((face * side_x + side_y) * half_x, (face * side_y - side_x) * half_y, along_x, along_y)
    right, left = _angle(y + right_y, x + right_x), _angle(y + left_y, x + left_x)
    return near, far, right, left + 2 * math.pi * (left < right)


@inline
def _circle_in_view(x: float, y: float, radius: float) -> tuple[float, float, float, float]:
    distance = math.sqrt(x * x + y * y)
    if distance <= radius:
        return 0.0, distance + radius, -math.pi, math.pi
    tangent = math.sqrt(distance * distance - radius * radius)
    right = _angle(y * tangent - x * radius, x * tangent + y * radius)
    left = _angle(y * tangent + x * radius, x * tangent - y * radius)
    return distance - radius, distance + radius, right, left + 2 * math.pi * (left < right)


@kernel
def cast_bins(
    episodes: np.ndarray,
    poses: np.ndarray,
    box_poses: np.ndarray,
    noise_keys: np.ndarray,
    scene: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, tuple[float, float, float]],
    bin_starts: np.ndarray,
    noise: np.ndarray,
    empty_m: float,
    max_range_m: float,
) -> np.ndarray:
    """The bins at each pose, without making the cloud. Row i uses the boxes of `episodes[i]`."""
    solids, triangles, rings, fan, geometry = scene
    bins = np.empty((len(episodes), len(bin_starts) - 1), np.float32)
    ranges = np.empty(fan.shape[1] + WIDTH, np.float32)
    spans = np.empty((len(rings), 3))
    for row in range(len(episodes)):
        ranges[:] = empty_m
        cast(poses[row], box_poses[episodes[row]], solids, triangles, rings, fan, geometry, True, ranges, spans)
        key = noise_keys[row]
        for index in range(bins.shape[1]):
            first, last = bin_starts[index], bin_starts[index + 1]
            least = lanes.count_from(np.inf)
            for beam in range(first, last, WIDTH):
                inside = lanes.count_from(beam) <= last - 1
                least = lanes.lesser(least, lanes.where(inside, lanes.load(ranges, beam), np.inf))
            band = int(min(math.sqrt(lanes.least(least)) * 10, NOISE_BANDS - 1))
            key = key * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            at = band * noise.shape[1] + np.int64(key >> np.uint64(40)) % NOISE_SAMPLES - first
            least = lanes.count_from(np.inf)
            for beam in range(first, last, WIDTH):
                inside = lanes.count_from(beam) <= last - 1
                noisy = lanes.load(ranges, beam) + lanes.load(noise, at + beam)
                least = lanes.lesser(least, lanes.where(inside, noisy, np.inf))
            bins[row, index] = min(max(lanes.least(least), 0.0), max_range_m)
    return bins
