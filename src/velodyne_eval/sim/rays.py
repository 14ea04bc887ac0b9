"""Ray casting: walk the scene's tree from near to far, and cast only the azimuths that can meet each shape.

For bins, all rings share one row of ranges. Whatever lies behind what is already there is then skipped.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from velodyne_eval.kernels import Array, Numbers, inline, inner_kernel, kernel, lanes
from velodyne_eval.kernels.lanes import WIDTH
from velodyne_eval.sim import hits
from velodyne_eval.sim.hits import turn
from velodyne_eval.sim.scene import (
    BOX,
    COS,
    FIRST,
    GROUP,
    HALF_X,
    HALF_Y,
    KIND,
    LAST,
    LAST_FAR,
    LEAST,
    OWNER,
    SIN,
    TRIANGLE,
    Scene,
    X,
    Y,
)
from velodyne_eval.task.profile import MAX_MOVERS

# A view has an entry's X, Y, COS and SIN in the lidar's frame, and then these.
_EYE_X, _EYE_Y, _NEAR, _FAR, _FIRST_BEAM, _LAST_BEAM, _SEEN, _VIEW_ROWS = range(4, 12)
NOISE_BANDS, NOISE_SAMPLES = 32, 2048
_ANGLE_SLACK, _ROUNDING_M = 0.015, 1e-3


class Binning(NamedTuple):
    starts: Array  # Each bin's first beam.
    bins: Array  # Each beam's bin.
    beyond: Array  # For each bin, a row to add to the ranges from there: zero within the bin, then infinite.
    noise: Array
    spread_m: float  # Of the noise. A beam that is so much longer than another cannot be its bin's least.
    empty_m: float  # What a beam reads if it meets no shape.
    most_m: float


class _Work(NamedTuple):
    top: Array  # The frames of the top level, with the boxes where they now are.
    sight: Array  # The view.
    waiting: Array  # Groups, the nearest last: the distance, the entry, the first and the last beam.
    horizon: Array  # For each bin, the distance beyond which nothing can change it any more.


@kernel
def cast_scan(pose: Array, box_poses: Array, discs: Array, scene: Scene, binning: Binning, ranges: Array) -> None:
    """Lower `ranges`, a row for each ring, to what the lidar meets."""
    _cast(pose, box_poses, discs, scene, binning, _work(scene, binning), ranges, np.bool_(False))


@kernel
def cast_bins(
    episodes: Array, poses: Array, box_poses: Array, discs: Array, keys: Array, scene: Scene, binning: Binning
) -> Array:
    """The bins at each pose, without making the cloud. Row i uses the boxes of `episodes[i]`."""
    bins, work = np.empty((len(episodes), len(binning.starts)), np.float32), _work(scene, binning)
    memory = np.empty(scene.fan.shape[1] + binning.beyond.shape[1] + WIDTH, np.float32)
    memory[:] = np.inf
    ranges = memory[(64 - np.int64(memory.ctypes.data) % 64) % 64 // 4 :]
    for row in range(len(episodes)):
        for beam in range(0, scene.fan.shape[1], WIDTH):
            lanes.store(ranges, beam, lanes.count_from(0) * 0.0 + binning.empty_m)
        _cast(poses[row], box_poses[episodes[row]], discs[row], scene, binning, work, ranges, np.bool_(True))
        _reduce(ranges, binning, keys[row], bins[row])
    return bins


@kernel
def _work(scene: Scene, binning: Binning) -> _Work:
    size = scene.top + WIDTH
    view, waiting = np.empty((_VIEW_ROWS, size + WIDTH), np.float32), np.empty((size + len(scene.entries) // 8, 4))
    return _Work(scene.frames[:, :size].copy(), view, waiting, np.empty(len(binning.starts), np.float32))


@inline
def _least_in_bin(ranges: Array, binning: Binning, index: int) -> Any:
    start, width = binning.starts[index], binning.beyond.shape[1]
    least = lanes.load(ranges, start) + lanes.load(binning.beyond, index * width)
    for i in range(WIDTH, width, WIDTH):
        least = lanes.lesser(least, lanes.load(ranges, start + i) + lanes.load(binning.beyond, index * width + i))
    return lanes.least(least)


@inner_kernel
def _reduce(ranges: Array, binning: Binning, key: Any, bins: Array) -> None:
    starts, beyond, noise, width = binning.starts, binning.beyond, binning.noise, binning.beyond.shape[1]
    for index in range(len(bins)):
        bins[index] = min(np.sqrt(_least_in_bin(ranges, binning, index)) * np.float32(10), np.float32(NOISE_BANDS - 1))
    for index in range(len(bins)):
        key = key * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        at = int(bins[index]) * noise.shape[1] + np.int64(key >> np.uint64(40) & np.uint64(NOISE_SAMPLES - 1))
        least = lanes.count_from(0) * 0.0 + binning.most_m
        for i in range(0, width, WIDTH):
            noisy = lanes.load(ranges, starts[index] + i) + lanes.load(noise, at + i)
            least = lanes.lesser(least, noisy + lanes.load(beyond, index * width + i))
        bins[index] = max(lanes.least(least), np.float32(0))


@inner_kernel
def _draw_in(ranges: Array, binning: Binning, horizon: Array, first_bin: int, last_bin: int) -> None:
    """Renew the horizon of these bins, and cut their beams back to it."""
    starts, width = binning.starts, binning.beyond.shape[1]
    for index in range(first_bin, last_bin):
        limit_m = _least_in_bin(ranges, binning, index) + np.float32(binning.spread_m + _ROUNDING_M)
        if limit_m < horizon[index]:
            horizon[index] = limit_m
            for i in range(0, width, WIDTH):
                limits = lanes.load(binning.beyond, index * width + i) + limit_m
                lanes.store(ranges, starts[index] + i, lanes.lesser(lanes.load(ranges, starts[index] + i), limits))


@inline
def _bins_of(binning: Binning, first_beam: float, last_beam: float) -> tuple[int, int]:
    last = len(binning.bins) - 1
    return binning.bins[min(int(first_beam), last)], binning.bins[min(int(last_beam), last)] + 1


@inner_kernel
def _cast(
    pose: Array, boxes: Array, discs: Array, scene: Scene, binning: Binning, work: _Work, ranges: Array, one_row: bool
) -> None:
    entries, (top, view, waiting, horizon) = scene.entries, work
    first = np.int64(MAX_MOVERS)
    for disc in range(len(discs)):
        if discs[disc, 2]:
            first -= 1
            top[X, first], top[Y, first] = discs[disc, 0], discs[disc, 1]
            top[HALF_X, first] = top[HALF_Y, first] = discs[disc, 2]
    for i in range(MAX_MOVERS, scene.top):
        box = entries[i, OWNER]
        if box < 0:
            break
        cos, sin = (math.cos(boxes[box, 2]), math.sin(boxes[box, 2])) if boxes[box, 2] else (1.0, 0.0)
        x, y = turn(scene.frames[X, i], scene.frames[Y, i], cos, sin)
        top[X, i], top[Y, i] = x + boxes[box, 0], y + boxes[box, 1]
        top[COS, i], top[SIN, i] = turn(scene.frames[COS, i], scene.frames[SIN, i], cos, sin)
    cos, sin = math.cos(pose[2]), math.sin(pose[2])
    x, y = pose[0] + scene.forward_m * cos, pose[1] + scene.forward_m * sin
    if scene.turn_rad:
        cos, sin = math.cos(pose[2] + scene.turn_rad), math.sin(pose[2] + scene.turn_rad)
    for index in range(len(horizon)):
        horizon[index] = scene.range_m
    seen = _look((x, y, cos, sin), top, first, scene.top, scene, view)
    count = _visit((x, y, cos, sin), top, first, seen, scene, work, np.int64(0), ranges, one_row)
    while count:
        count -= 1
        near, group = waiting[count, 0], int(waiting[count, 1])
        first_bin, last_bin = _bins_of(binning, waiting[count, 2], waiting[count, 3])
        while first_bin < last_bin and horizon[first_bin] < near:
            first_bin += 1
        if first_bin == last_bin:
            continue
        eye, box, start = (x, y, cos, sin), entries[group, OWNER], entries[group, FIRST]
        if box >= 0:
            along, aside = math.cos(boxes[box, 2]), -math.sin(boxes[box, 2])
            eye = turn(x - boxes[box, 0], y - boxes[box, 1], along, aside) + turn(cos, sin, along, aside)
        _look(eye, scene.frames, start, entries[group, LAST], scene, view)
        seen = _unhidden(view, scene.frames, start, binning.starts, horizon, first_bin, last_bin)
        count = _visit(eye, scene.frames, start, seen, scene, work, count, ranges, one_row)
        if one_row and seen and entries[start, KIND] != GROUP:
            _draw_in(ranges, binning, horizon, first_bin, last_bin)


@inline
def _unhidden(
    view: Array, frames: Array, start: int, starts: Array, horizon: Array, first_bin: int, last_bin: int
) -> int:
    """List anew those of a group's entries that are within the horizon of some bin, with the beams of such bins."""
    width = view.shape[1]
    near = lanes.greater(lanes.load(view, _NEAR * width), lanes.load(frames, LEAST * frames.shape[1] + start))
    first, last = lanes.load(view, _FIRST_BEAM * width), lanes.load(view, _LAST_BEAM * width)
    new_first, new_last = lanes.count_from(np.inf), lanes.count_from(-np.inf)
    for index in range(first_bin, last_bin):
        stop = starts[index + 1] if index + 1 < len(starts) else np.inf
        shows = (near <= horizon[index]) & (first <= stop) & lanes.exceeds(last, starts[index])
        new_first = lanes.where(shows, lanes.lesser(new_first, lanes.greater(first, starts[index])), new_first)
        new_last = lanes.where(shows, lanes.lesser(last, stop), new_last)
    lanes.store(view, _FIRST_BEAM * width, new_first)
    lanes.store(view, _LAST_BEAM * width, new_last)
    return int(lanes.store_chosen(view, _SEEN * width, lanes.count_from(0), new_first <= new_last))


@inner_kernel
def _visit(
    eye: Numbers,
    frames: Array,
    start: int,
    seen: int,
    scene: Scene,
    work: _Work,
    count: int,
    ranges: Array,
    one_row: bool,
) -> int:
    """Cast at the shapes that the view lists, and let its groups wait. Return how many are now waiting."""
    entries, spans, fan, view, waiting = scene.entries, scene.spans, scene.fan, work.sight, work.waiting
    for listed in range(seen):
        j = np.uint64(np.int32(view[_SEEN, listed]))  # Such an index needs no test for counting from the end.
        i = j + np.uint64(start)
        kind, first, last = entries[i, KIND], view[_FIRST_BEAM, j], view[_LAST_BEAM, j]
        near = max(view[_NEAR, j], frames[LEAST, i])
        if kind == GROUP:
            place = count
            while place and waiting[place - 1, 0] < near:
                for column in range(4):
                    waiting[place, column] = waiting[place - 1, column]
                place -= 1
            waiting[place, 0], waiting[place, 1], waiting[place, 2], waiting[place, 3] = near, i, first, last
            count += 1
        elif kind == TRIANGLE:
            corners = scene.triangles[entries[i, FIRST]]
            hits.cast_triangle(corners, eye, (near, first, last), spans[: scene.rings], fan, ranges, one_row)
        else:
            frame = view[_EYE_X, j], view[_EYE_Y, j], view[COS, j], view[SIN, j], frames[HALF_X, i], frames[HALF_Y, i]
            first_span = np.uint64(entries[i, FIRST])
            last_span = np.uint64(entries[i, LAST_FAR] if view[_NEAR, j] >= scene.blind_m else entries[i, LAST])
            while last_span > first_span and not hits.can_meet(spans, last_span - np.uint64(1), near, view[_FAR, j]):
                last_span -= np.uint64(1)
            if last_span == first_span:
                continue
            flattest = hits.span_of(spans, first_span)  # Most shapes need no other.
            for beam in range(int(first) & -WIDTH, int(last), WIDTH):
                ray_x, ray_y = lanes.load(fan, beam), lanes.load(fan, fan.shape[1] + beam)
                if kind == BOX:
                    inward, outward = hits.box_crossing(ray_x, ray_y, frame)
                else:
                    inward, outward = hits.circle_crossing(ray_x, ray_y, view[X, j], view[Y, j], frame[4])
                hits.keep_upright(ranges, beam, flattest, inward, outward)
                for span in range(first_span + np.uint64(1), last_span):
                    hits.keep_upright(ranges, beam, hits.span_of(spans, span), inward, outward)
    return count


@inner_kernel
def _look(eye: Numbers, frames: Array, start: int, stop: int, scene: Scene, view: Array) -> int:
    """Fill the view, sixteen entries at a time, and return how many are in sight."""
    lidar_x, lidar_y, ahead_x, ahead_y = eye
    size, width, seen = frames.shape[1], view.shape[1], 0
    for i in range(start, stop, WIDTH):
        x, y = lanes.load(frames, X * size + i) - lidar_x, lanes.load(frames, Y * size + i) - lidar_y
        x, y = turn(x, y, ahead_x, -ahead_y)
        cos, sin = turn(lanes.load(frames, COS * size + i), lanes.load(frames, SIN * size + i), ahead_x, -ahead_y)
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
        right_x, right_y = turn((face * side_x - side_y) * half_x, (face * side_y + side_x) * half_y, cos, sin)
        left_x, left_y = turn((face * side_x + side_y) * half_x, (face * side_y - side_x) * half_y, cos, sin)
        right, left = _angles(y + right_y, x + right_x) - _ANGLE_SLACK, _angles(y + left_y, x + left_x) + _ANGLE_SLACK
        left = lanes.where(near <= 0, right + 4 * math.pi, lanes.where(left <= right, left + 2 * math.pi, left))
        lap = lanes.where(right <= -math.pi, 2 * math.pi, 0.0)
        right, left = right + lap + scene.half_fan_rad, left + lap + scene.half_fan_rad
        # An outline that passes behind the lidar comes into the fan again at its right edge.
        first = lanes.where(left <= 2 * math.pi, lanes.greater(right, 0) * scene.beams_per_rad, 0.0)
        last = lanes.where(right <= 2 * scene.half_fan_rad, left, left - 2 * math.pi) * scene.beams_per_rad + 1
        last = lanes.lesser(last, scene.fan.shape[1])
        far = lanes.sqrt(across_x * across_x + across_y * across_y)
        index = lanes.count_from(i - start)
        reached = (near <= scene.range_m) & (lanes.load(frames, LEAST * size + i) <= far + _ROUNDING_M)
        shown = reached & (first <= last) & (index <= stop - start - 1)
        rows = x, y, cos, sin, eye_x, eye_y, near, far, first, lanes.where(shown, last, -1.0)
        for row in range(_SEEN):
            lanes.store(view, row * width + i - start, rows[row])
        seen += lanes.store_chosen(view, _SEEN * width + seen, index, shown)
    return seen


@inline
def _angles(y: Any, x: Any) -> Any:
    """atan2 to within 0.007 rad, which `_ANGLE_SLACK` allows for."""
    size = lanes.magnitude(y) / (lanes.magnitude(x) + lanes.magnitude(y) + 1e-30)
    quarter = size * (size * (2.16239 - size * 1.44159) + 0.85)
    half = lanes.where(x <= 0, math.pi - quarter, quarter)
    return lanes.where(y <= 0, 0.0 - half, half)
