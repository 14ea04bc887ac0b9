"""Which of the scene's entries the lidar can see, how far away they are, and which beams can meet them.

Sixteen frames are judged at once. The beams that can meet a frame lie between the azimuths of two of its corners.
The answers err only towards too many beams, so they never change a range. `scene` explains the words.
"""

from __future__ import annotations

import math
from typing import NamedTuple, TypeVar

import numpy as np

from velodyne_eval.kernels import Array, inline, inner_kernel, lanes
from velodyne_eval.kernels.lanes import WIDTH, Lanes
from velodyne_eval.sim.scene import COS, HALF_X, HALF_Y, LEAST, SIN, Scene, X, Y

# A view is an array with a column for each entry that was looked at. Its first rows are the frame's X, Y, COS and SIN
# in the lidar's frame. Then come the lidar's place in the entry's frame, the frame's least and greatest distance, the
# least distance and range at which a ring can meet the entry, and the beams that can. The row IN_SIGHT is different: it
# lists the columns that are worth casting at.
EYE_X, EYE_Y, NEAR, FAR, LEAST_DISTANCE, LEAST_RANGE, FIRST_BEAM, LAST_BEAM, IN_SIGHT, VIEW_ROWS = range(4, 14)

ROUNDING_M = 1e-3  # More than float32's rounding can change a distance.
ANGLE_ERROR_RAD = 2e-4  # More than that of `_rough_atan2`.
_ANGLE_SLACK_RAD = 0.008  # More than rounding can turn the corner of a frame that is near.

Coordinate = TypeVar("Coordinate", float, Lanes)


class Eye(NamedTuple):
    """The lidar's place, and the cosine and sine of the direction of the middle of its fan."""

    x: float
    y: float
    cos: float
    sin: float


class Sight(NamedTuple):
    """Sixteen frames, as the lidar sees them."""

    x: Lanes  # The centre and the turn, in the lidar's frame.
    y: Lanes
    cos: Lanes
    sin: Lanes
    eye_x: Lanes  # The lidar's place in the entry's frame.
    eye_y: Lanes
    half_x: Lanes
    half_y: Lanes
    near_m: Lanes  # The distance to the frame's nearest point,
    far_m: Lanes  # and to its furthest corner.
    least_m: Lanes  # No ring meets the entry any nearer.


@inline
def rotate(x: Coordinate, y: Coordinate, cos: Coordinate | float, sin: Coordinate | float) -> tuple[Coordinate, ...]:
    """Turn a point, or sixteen, anticlockwise about the origin."""
    return x * cos - y * sin, x * sin + y * cos


@inline
def sight_of(eye: Eye, frames: Array, start: int, stride: int) -> Sight:
    """Return how the lidar sees sixteen frames, from the flat index `start` on. Their rows are `stride` apart."""
    # Put the frames in the lidar's frame, and the lidar in theirs.
    x = lanes.load(frames, X * stride + start) - eye.x
    y = lanes.load(frames, Y * stride + start) - eye.y
    x, y = rotate(x, y, eye.cos, -eye.sin)
    cos = lanes.load(frames, COS * stride + start)
    sin = lanes.load(frames, SIN * stride + start)
    cos, sin = rotate(cos, sin, eye.cos, -eye.sin)
    eye_x = 0.0 - x * cos - y * sin
    eye_y = x * sin - y * cos

    # Measure to the nearest point and to the furthest corner.
    half_x = lanes.load(frames, HALF_X * stride + start)
    half_y = lanes.load(frames, HALF_Y * stride + start)
    near_x = lanes.greater(lanes.magnitude(eye_x) - half_x, 0)
    near_y = lanes.greater(lanes.magnitude(eye_y) - half_y, 0)
    far_x = lanes.magnitude(eye_x) + half_x
    far_y = lanes.magnitude(eye_y) + half_y
    near_m = lanes.sqrt(near_x * near_x + near_y * near_y)
    far_m = lanes.sqrt(far_x * far_x + far_y * far_y)
    least_m = lanes.greater(near_m, lanes.load(frames, LEAST * stride + start))
    return Sight(x, y, cos, sin, eye_x, eye_y, half_x, half_y, near_m, far_m, least_m)


@inline
def store_sight(sight: Sight, view: Array, column: int) -> None:
    """Write the rows of a view that say where sixteen entries are."""
    stride = view.shape[1]
    lanes.store(view, X * stride + column, sight.x)
    lanes.store(view, Y * stride + column, sight.y)
    lanes.store(view, COS * stride + column, sight.cos)
    lanes.store(view, SIN * stride + column, sight.sin)
    lanes.store(view, EYE_X * stride + column, sight.eye_x)
    lanes.store(view, EYE_Y * stride + column, sight.eye_y)
    lanes.store(view, NEAR * stride + column, sight.near_m)
    lanes.store(view, FAR * stride + column, sight.far_m)
    lanes.store(view, LEAST_DISTANCE * stride + column, sight.least_m)


@inline
def beams_of(sight: Sight, slack_rad: Lanes, scene: Scene) -> tuple[Lanes, Lanes]:
    """Return the first beam that comes within `slack_rad` of each frame, and the last plus one, both unrounded."""
    x, y, cos, sin, eye_x, eye_y, half_x, half_y, near_m, _, _ = sight

    # Which side the lidar is on, -1, 0 or 1 along each axis, decides which two corners are the outline's ends.
    side_x = lanes.where(lanes.magnitude(eye_x) <= half_x, 0.0, lanes.where(eye_x <= 0, -1.0, 1.0))
    side_y = lanes.where(lanes.magnitude(eye_y) <= half_y, 0.0, lanes.where(eye_y <= 0, -1.0, 1.0))
    one_face = 1.0 - lanes.magnitude(side_x * side_y)  # 1 if the lidar sees only one face, and 0 if it sees two.
    face_x = one_face * side_x
    face_y = one_face * side_y
    right_x, right_y = rotate((face_x - side_y) * half_x, (face_y + side_x) * half_y, cos, sin)
    left_x, left_y = rotate((face_x + side_y) * half_x, (face_y - side_x) * half_y, cos, sin)
    right_rad = _rough_atan2(y + right_y, x + right_x) - slack_rad
    left_rad = _rough_atan2(y + left_y, x + left_x) + slack_rad
    left_rad = lanes.where(left_rad <= right_rad, left_rad + 2 * math.pi, left_rad)
    left_rad = lanes.where(near_m <= 0, right_rad + 4 * math.pi, left_rad)  # From inside, every beam meets it.

    # Count both ends from the fan's right edge. An outline that passes behind the lidar comes in again there.
    lap_rad = lanes.where(right_rad <= -math.pi, 2 * math.pi, 0.0)
    right_rad = right_rad + lap_rad + scene.half_fan_rad
    left_rad = left_rad + lap_rad + scene.half_fan_rad
    first_beam = lanes.where(left_rad <= 2 * math.pi, lanes.greater(right_rad, 0) * scene.beams_per_rad, 0.0)
    last_rad = lanes.where(right_rad <= 2 * scene.half_fan_rad, left_rad, left_rad - 2 * math.pi)
    last_beam = lanes.lesser(last_rad * scene.beams_per_rad + 1, scene.fan.shape[1])
    return first_beam, last_beam


@inner_kernel
def look(eye: Eye, frames: Array, start: int, stop: int, scene: Scene, view: Array) -> int:
    """Fill the view for the entries from `start` to just before `stop`, and return how many are in sight."""
    view_stride = view.shape[1]
    in_sight = 0
    for entry in range(start, stop, WIDTH):
        sight = sight_of(eye, frames, entry, frames.shape[1])
        first_beam, last_beam = beams_of(sight, lanes.full(_ANGLE_SLACK_RAD), scene)
        column = entry - start
        columns = lanes.count_from(column)
        is_reached = (sight.near_m <= scene.range_m) & (sight.least_m <= sight.far_m + ROUNDING_M)
        is_in_sight = is_reached & (first_beam <= last_beam) & (columns <= stop - start - 1)
        store_sight(sight, view, column)
        lanes.store(view, LEAST_RANGE * view_stride + column, sight.least_m - ROUNDING_M)
        lanes.store(view, FIRST_BEAM * view_stride + column, first_beam)
        lanes.store(view, LAST_BEAM * view_stride + column, lanes.where(is_in_sight, last_beam, -1.0))
        in_sight += lanes.store_chosen(view, IN_SIGHT * view_stride + in_sight, columns, is_in_sight)
    return in_sight


@inline
def _rough_atan2(y: Lanes, x: Lanes) -> Lanes:
    """Return atan2 to within 0.0001 rad, from a polynomial that is fitted to the first quadrant."""
    tangent = (lanes.magnitude(y) - lanes.magnitude(x)) / (lanes.magnitude(x) + lanes.magnitude(y) + 1e-30)
    square = tangent * tangent  # The tangent is that of the angle from the quadrant's middle.
    from_middle = tangent * (0.9992138 - square * (0.321175 - square * (0.1462644 - square * 0.0389865)))
    in_first_quadrant = from_middle + math.pi / 4
    in_upper_half = lanes.where(x <= 0, math.pi - in_first_quadrant, in_first_quadrant)
    return lanes.where(y <= 0, 0.0 - in_upper_half, in_upper_half)


@inline
def drop_hidden(view: Array, bin_starts: Array, horizons_m: Array, first_bin: int, stop_bin: int) -> int:
    """Keep in sight only those of a group's entries that are within some bin's horizon, and return their count.

    Each one's beams are narrowed to those of such bins.
    """
    stride = view.shape[1]
    near_m = lanes.load(view, LEAST_DISTANCE * stride)
    first_beam = lanes.load(view, FIRST_BEAM * stride)
    last_beam = lanes.load(view, LAST_BEAM * stride)
    new_first = lanes.full(np.inf)
    new_last = lanes.full(-np.inf)
    for index in range(first_bin, stop_bin):
        bin_start = bin_starts[index]
        bin_stop = bin_starts[index + 1] if index + 1 < len(bin_starts) else np.inf
        shows = (near_m <= horizons_m[index]) & (first_beam <= bin_stop) & lanes.exceeds(last_beam, bin_start)
        new_first = lanes.where(shows, lanes.lesser(new_first, lanes.greater(first_beam, bin_start)), new_first)
        new_last = lanes.where(shows, lanes.lesser(last_beam, bin_stop), new_last)
    lanes.store(view, FIRST_BEAM * stride, new_first)
    lanes.store(view, LAST_BEAM * stride, new_last)
    return lanes.store_chosen(view, IN_SIGHT * stride, lanes.count_from(0), new_first <= new_last)
