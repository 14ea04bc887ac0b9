"""Ray casting, sixteen azimuths at a time, at only the azimuths and rings that can meet each shape.

Distances are horizontal until a hit is stored. A ring is a cone, so it lies within an upright shape's heights
over one span of distance, and an azimuth lies within its outline over another; a hit is where the two overlap.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from velodyne_eval.kernels import Array, inline, inner_kernel, kernel, lanes
from velodyne_eval.kernels.lanes import WIDTH

# Rows of `Scene.frames`, one column per shape: the centre, turn and half sizes of the rectangle around it.
X, Y, COS, SIN, HALF_X, HALF_Y = range(6)
# A view has the first four of those in the lidar's frame, and then these.
_EYE_X, _EYE_Y, _NEAR, _FAR, _FIRST_BEAM, _LAST_BEAM, _SEEN, _VIEW_ROWS = range(4, 12)
# Columns of `Scene.shapes`. A shape's frame is given in that of box OWNER, or of the world for -1.
KIND, OWNER, FIRST_TRIANGLE, LAST_TRIANGLE, FIRST_SPAN, LAST_FAR_SPAN, LAST_SPAN = range(7)
BOX, CYLINDER, MESH = range(3)
# Columns of `Scene.spans`. Hits count from the distance BLIND to REACH, and go to the row of ranges at OFFSET.
ENTERS, LEAVES, BLIND, REACH, SECANT, TANGENT, OFFSET = range(7)
NOISE_BANDS, NOISE_SAMPLES = 32, 2048
_ANGLE_SLACK = 0.015


class Scene(NamedTuple):
    frames: Array
    shapes: Array  # Those of the boxes come first.
    spans: Array  # The rings that can meet each shape. Beyond `blind_m`, those up to LAST_FAR_SPAN suffice.
    triangles: Array
    fan: Array  # The azimuths' cosines, then their sines.
    forward_m: float
    turn_rad: float
    blind_m: float
    half_fan_rad: float
    beams_per_rad: float


class Binning(NamedTuple):
    starts: Array  # Each bin's first beam.
    beyond: Array  # For each bin, a row to add to the ranges from there: zero within the bin, then infinite.
    noise: Array
    empty_m: float  # What a beam reads if it meets no shape.
    most_m: float


@kernel
def cast_scan(pose: Array, box_poses: Array, scene: Scene, ranges: Array) -> None:
    """Lower `ranges` to what the lidar meets."""
    view = np.empty((_VIEW_ROWS, scene.frames.shape[1]), np.float32)
    _cast(pose, box_poses, scene, scene.frames.copy(), view, ranges)


@kernel
def cast_bins(episodes: Array, poses: Array, box_poses: Array, keys: Array, scene: Scene, binning: Binning) -> Array:
    """The bins at each pose, without making the cloud. Row i uses the boxes of `episodes[i]`."""
    bins = np.empty((len(episodes), len(binning.starts)), np.float32)
    memory = np.empty(scene.fan.shape[1] + binning.beyond.shape[1] + WIDTH, np.float32)
    memory[:] = np.inf
    ranges = memory[(64 - np.int64(memory.ctypes.data) % 64) % 64 // 4 :]
    frames, view = scene.frames.copy(), np.empty((_VIEW_ROWS, scene.frames.shape[1]), np.float32)
    for row in range(len(episodes)):
        for beam in range(0, scene.fan.shape[1], WIDTH):
            lanes.store(ranges, beam, lanes.count_from(0) * 0.0 + binning.empty_m)
        _cast(poses[row], box_poses[episodes[row]], scene, frames, view, ranges)
        _reduce(ranges, binning, keys[row], bins[row])
    return bins


@inner_kernel
def _reduce(ranges: Array, binning: Binning, key: Any, bins: Array) -> None:
    starts, beyond, noise, _, most_m = binning
    width = beyond.shape[1]
    for index in range(len(bins)):
        least = lanes.load(ranges, starts[index]) + lanes.load(beyond, index * width)
        for i in range(WIDTH, width, WIDTH):
            least = lanes.lesser(least, lanes.load(ranges, starts[index] + i) + lanes.load(beyond, index * width + i))
        bins[index] = min(np.sqrt(lanes.least(least)) * np.float32(10), np.float32(NOISE_BANDS - 1))
    for index in range(len(bins)):
        key = key * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        at = int(bins[index]) * noise.shape[1] + np.int64(key >> np.uint64(40) & np.uint64(NOISE_SAMPLES - 1))
        least = lanes.count_from(0) * 0.0 + most_m
        for i in range(0, width, WIDTH):
            noisy = lanes.load(ranges, starts[index] + i) + lanes.load(noise, at + i)
            least = lanes.lesser(least, noisy + lanes.load(beyond, index * width + i))
        bins[index] = max(lanes.least(least), np.float32(0))


@inner_kernel
def _cast(pose: Array, boxes: Array, scene: Scene, frames: Array, view: Array, ranges: Array) -> None:
    shapes, spans, fan = scene.shapes, scene.spans, scene.fan
    for i in range(len(shapes)):
        box = shapes[i, OWNER]
        if box < 0:
            break
        cos, sin = (math.cos(boxes[box, 2]), math.sin(boxes[box, 2])) if boxes[box, 2] else (1.0, 0.0)
        x, y = _turn(scene.frames[X, i], scene.frames[Y, i], cos, sin)
        frames[X, i], frames[Y, i] = x + boxes[box, 0], y + boxes[box, 1]
        frames[COS, i], frames[SIN, i] = _turn(scene.frames[COS, i], scene.frames[SIN, i], cos, sin)

    for seen in range(_look(pose, scene, frames, view)):
        i = _unsigned(view[_SEEN, seen])
        near, far = view[_NEAR, i], view[_FAR, i]
        first, last = int(view[_FIRST_BEAM, i]) & -WIDTH, int(view[_LAST_BEAM, i])
        last_span = shapes[i, LAST_FAR_SPAN] if near >= scene.blind_m else shapes[i, LAST_SPAN]
        for span in range(np.uint64(shapes[i, FIRST_SPAN]), np.uint64(last_span)):
            enters, leaves = spans[span, ENTERS], spans[span, LEAVES]
            if enters > far or near > min(leaves, spans[span, REACH]):
                continue
            if shapes[i, KIND] == MESH:
                _cast_mesh(scene, view, i, span, ranges)
                continue
            x, y, cos, sin = view[X, i], view[Y, i], view[COS, i], view[SIN, i]
            half_x, half_y, eye_x, eye_y = frames[HALF_X, i], frames[HALF_Y, i], view[_EYE_X, i], view[_EYE_Y, i]
            limits = spans[span, BLIND], spans[span, REACH], spans[span, SECANT], int(spans[span, OFFSET])
            is_box = shapes[i, KIND] == BOX
            for beam in range(first, last, WIDTH):
                ray_x, ray_y = lanes.load(fan, beam), lanes.load(fan, fan.shape[1] + beam)
                if is_box:
                    per_x, per_y = 1.0 / (ray_x * cos + ray_y * sin), 1.0 / (ray_y * cos - ray_x * sin)
                    x0, x1 = per_x * (-half_x - eye_x), per_x * (half_x - eye_x)
                    y0, y1 = per_y * (-half_y - eye_y), per_y * (half_y - eye_y)
                    inward = lanes.greater(lanes.lesser(x0, x1), lanes.lesser(y0, y1))
                    outward = lanes.lesser(lanes.greater(x0, x1), lanes.greater(y0, y1))
                else:
                    closest, aside = ray_x * x + ray_y * y, ray_x * y - ray_y * x
                    beyond = aside * aside - half_x * half_x
                    half_chord = lanes.where(beyond <= 0, lanes.sqrt(lanes.magnitude(beyond)), -1.0)
                    inward, outward = closest - half_chord, closest + half_chord
                inward, outward = lanes.greater(inward, enters), lanes.lesser(outward, leaves)
                # As in Gazebo, a ray that starts inside a shape reports where it comes out.
                _keep(ranges, beam, limits, lanes.where(limits[0] <= inward, inward, outward), inward <= outward)


@inline
def _unsigned(index: float) -> Any:
    """Such an index needs no test for counting from the end."""
    return np.uint64(np.int32(index))


@inline
def _keep(ranges: Array, beam: int, limits: tuple[float, float, float, int], hit: Any, met: Any) -> None:
    blind, reach, secant, offset = limits
    found = lanes.where(met & (blind <= hit) & (hit <= reach), hit * secant, np.inf)
    lanes.store(ranges, offset + beam, lanes.lesser(found, lanes.load(ranges, offset + beam)))


@inner_kernel
def _look(pose: Array, scene: Scene, frames: Array, view: Array) -> int:
    """Fill the view, sixteen shapes at a time, and return how many are in sight."""
    ahead_x, ahead_y = math.cos(pose[2]), math.sin(pose[2])
    lidar_x, lidar_y = pose[0] + scene.forward_m * ahead_x, pose[1] + scene.forward_m * ahead_y
    if scene.turn_rad:
        ahead_x, ahead_y = math.cos(pose[2] + scene.turn_rad), math.sin(pose[2] + scene.turn_rad)
    size, seen = frames.shape[1], 0
    for i in range(0, size, WIDTH):
        x, y = lanes.load(frames, X * size + i) - lidar_x, lanes.load(frames, Y * size + i) - lidar_y
        x, y = _turn(x, y, ahead_x, -ahead_y)
        cos, sin = _turn(lanes.load(frames, COS * size + i), lanes.load(frames, SIN * size + i), ahead_x, -ahead_y)
        half_x, half_y = lanes.load(frames, HALF_X * size + i), lanes.load(frames, HALF_Y * size + i)
        eye_x, eye_y = 0.0 - x * cos - y * sin, x * sin - y * cos  # The lidar in the rectangle's frame.
        gap_x, gap_y = (
            lanes.greater(lanes.magnitude(eye_x) - half_x, 0),
            lanes.greater(lanes.magnitude(eye_y) - half_y, 0),
        )
        across_x, across_y = lanes.magnitude(eye_x) + half_x, lanes.magnitude(eye_y) + half_y
        near = lanes.sqrt(gap_x * gap_x + gap_y * gap_y)

        # Which side the lidar is on decides which two corners are the outline's ends.
        side_x = lanes.where(gap_x <= 0, 0.0, lanes.where(eye_x <= 0, -1.0, 1.0))
        side_y = lanes.where(gap_y <= 0, 0.0, lanes.where(eye_y <= 0, -1.0, 1.0))
        face = 1.0 - lanes.magnitude(side_x * side_y)
        right_x, right_y = _turn((face * side_x - side_y) * half_x, (face * side_y + side_x) * half_y, cos, sin)
        left_x, left_y = _turn((face * side_x + side_y) * half_x, (face * side_y - side_x) * half_y, cos, sin)
        right, left = _angles(y + right_y, x + right_x) - _ANGLE_SLACK, _angles(y + left_y, x + left_x) + _ANGLE_SLACK
        left = lanes.where(near <= 0, right + 4 * math.pi, lanes.where(left <= right, left + 2 * math.pi, left))
        lap = lanes.where(right <= -math.pi, 2 * math.pi, 0.0)
        right, left = right + lap + scene.half_fan_rad, left + lap + scene.half_fan_rad
        # An outline that passes behind the lidar comes into the fan again at its right edge.
        first = lanes.where(left <= 2 * math.pi, lanes.greater(right, 0) * scene.beams_per_rad, 0.0)
        last = lanes.where(right <= 2 * scene.half_fan_rad, left, left - 2 * math.pi) * scene.beams_per_rad + 1
        last = lanes.lesser(last, scene.fan.shape[1])

        far = lanes.sqrt(across_x * across_x + across_y * across_y)
        rows = x, y, cos, sin, eye_x, eye_y, near, far, first, last
        for row in range(_SEEN):
            lanes.store(view, row * size + i, rows[row])
        index = lanes.count_from(i)
        seen += lanes.store_chosen(view, _SEEN * size + seen, index, (first <= last) & (index <= len(scene.shapes) - 1))
    return seen


@inline
def _turn(x: Any, y: Any, cos: Any, sin: Any) -> tuple[Any, Any]:
    return x * cos - y * sin, x * sin + y * cos


@inline
def _angles(y: Any, x: Any) -> Any:
    """atan2 to within 0.007 rad, which `_ANGLE_SLACK` allows for."""
    size = lanes.magnitude(y) / (lanes.magnitude(x) + lanes.magnitude(y) + 1e-30)
    quarter = size * (size * (2.16239 - size * 1.44159) + 0.85)
    half = lanes.where(x <= 0, math.pi - quarter, quarter)
    return lanes.where(y <= 0, 0.0 - half, half)


@inner_kernel
def _cast_mesh(scene: Scene, view: Array, i: int, span: int, ranges: Array) -> None:
    spans, triangles, fan = scene.spans, scene.triangles, scene.fan
    limits = spans[span, BLIND], spans[span, REACH], spans[span, SECANT], int(spans[span, OFFSET])
    slope, x, y, cos, sin = spans[span, TANGENT], view[X, i], view[Y, i], view[COS, i], view[SIN, i]
    near_z, far_z = slope * view[_NEAR, i], slope * view[_FAR, i]
    for index in range(scene.shapes[i, FIRST_TRIANGLE], scene.shapes[i, LAST_TRIANGLE]):
        az, bz, cz = triangles[index, 0, 2], triangles[index, 1, 2], triangles[index, 2, 2]
        if max(az, bz, cz) < min(near_z, far_z) or min(az, bz, cz) > max(near_z, far_z):
            continue
        ax, ay = _turn(triangles[index, 0, 0], triangles[index, 0, 1], cos, sin)
        bx, by = _turn(triangles[index, 1, 0], triangles[index, 1, 1], cos, sin)
        cx, cy = _turn(triangles[index, 2, 0], triangles[index, 2, 1], cos, sin)
        ax, ay, bx, by, cx, cy = ax + x, ay + y, bx + x, by + y, cx + x, cy + y
        # The normals of the planes through the lidar and each side. A ray that hits is on one side of all three.
        ux, uy, uz = by * cz - bz * cy, bz * cx - bx * cz, bx * cy - by * cx
        vx, vy, vz = cy * az - cz * ay, cz * ax - cx * az, cx * ay - cy * ax
        wx, wy, wz = ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx
        volume = ax * ux + ay * uy + az * uz
        sign = 1.0 if volume > 0 else -1.0
        first, last = int(view[_FIRST_BEAM, i]) & -WIDTH, int(view[_LAST_BEAM, i])
        if last - first > 3 * WIDTH:
            to_a, to_b, to_c = math.atan2(ay, ax), math.atan2(by, bx), math.atan2(cy, cx)
            right, left = min(to_a, to_b, to_c) + scene.half_fan_rad, max(to_a, to_b, to_c) + scene.half_fan_rad
            if left - right < 3.1:  # Otherwise it passes behind, over or under the lidar.
                first = max(first, int(max(right, 0.0) * scene.beams_per_rad) & -WIDTH)
                last = min(last, int(left * scene.beams_per_rad + 2))
        for beam in range(first, last, WIDTH):
            ray_x, ray_y = lanes.load(fan, beam), lanes.load(fan, fan.shape[1] + beam)
            u = (ray_x * ux + ray_y * uy + slope * uz) * sign
            v = (ray_x * vx + ray_y * vy + slope * vz) * sign
            w = (ray_x * wx + ray_y * wy + slope * wz) * sign
            seam = (u + v + w) * -1e-4  # Rounding must not let a ray slip between two triangles.
            _keep(ranges, beam, limits, abs(volume) / (u + v + w), seam <= lanes.lesser(u, lanes.lesser(v, w)))
