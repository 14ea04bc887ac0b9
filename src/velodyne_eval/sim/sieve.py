"""Which of a group's entries are worth casting at, in a scene of many small triangles. `scene` explains the words.

A scanned mesh has far more triangles than rays meet it, so most of its groups lie between two rings or between two
beams. Of the rest, most are behind what has been hit already, or are met only by steeper rings, whose rays are longer.
So the sieve takes the place of `view.look` for a group, and asks two things of its sixteen entries at once:

1. Which is the flattest ring that comes to the entry's heights over its distances? That gives its least range.
2. Which of the group's beams cross the entry's frame, and read no less than that so far? Such a beam is *open*.

The answers err only towards too many entries and beams, so they never change a range.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from velodyne_eval.kernels import CACHE_LINE_BYTES, Array, aligned, inline, lanes
from velodyne_eval.kernels.lanes import WIDTH, Lanes
from velodyne_eval.sim.scene import BLIND, FIRST, GROUP, HIGH, KIND, LAST, LOW, SECANT, TANGENT, TRIANGLE, Scene
from velodyne_eval.sim.view import (
    ANGLE_ERROR_RAD,
    FIRST_BEAM,
    IN_SIGHT,
    LAST_BEAM,
    LEAST_RANGE,
    ROUNDING_M,
    Eye,
    Sight,
    beams_of,
    sight_of,
    store_sight,
)

LEAST_TRIANGLES = 5000  # With fewer, the sieve does not repay the time that it takes to compile.
_MARGIN_SHARE = 1e-3  # Of an entry's size. It is more than `hits` widens a triangle.
_TRIANGLE = HIGH + 1  # A block has the rows of `Scene.frames`, and then each entry's triangle or -1.
OPEN_BEAM_ROWS = 2
BEAM, LIMIT = range(OPEN_BEAM_ROWS)  # Each open beam's number, and its range so far.


class Sieve(NamedTuple):
    """A scene's groups, laid out so that each is read from one place in memory."""

    blocks: Array  # (block, row, entry of the group)
    block_of_entry: Array  # For an entry that is a group.
    slopes: Array  # Of the rings, without their signs, steepest first.
    secants: Array
    blind_m: float  # No ring sees anything at a shorter distance.


def make_sieve(scene: Scene) -> Sieve | None:
    """Return the sieve of a scene, or None if it has few triangles."""
    if len(scene.triangles) < LEAST_TRIANGLES or not scene.ring_count:
        return None
    is_group = scene.entries[:, KIND] == GROUP
    members = scene.entries[is_group, FIRST, None] + np.arange(WIDTH)
    is_used = members < scene.entries[is_group, LAST, None]
    frames = scene.frames[:, members]
    frames[LOW, ~is_used] = np.inf  # No ring comes to an unused place.
    triangles = np.where(scene.entries[:, KIND] == TRIANGLE, scene.entries[:, FIRST], -1)
    rings = scene.spans[: scene.ring_count]
    slopes, ring_of_slope = np.unique(np.abs(rings[:, TANGENT]), return_index=True)
    return Sieve(
        blocks=aligned(np.stack([*frames, triangles.take(members, mode="clip").astype(np.float32)], axis=1)),
        block_of_entry=np.cumsum(is_group, dtype=np.int32) - 1,
        slopes=slopes[::-1].copy(),
        secants=rings[ring_of_slope[::-1], SECANT],
        blind_m=float(rings[:, BLIND].min()),
    )


@inline
def list_open_beams(
    ranges: Array, one_row: bool, beams: range, least_range_m: float, scene: Scene, open_beams: Array
) -> int:
    """List those of a group's beams that a hit at its least range could still lower, and return their count.

    If each ring has its own row of ranges, all are listed.
    """
    count = 0
    for beam in range(beams.start, beams.stop, WIDTH):
        numbers = lanes.count_from(beam)
        limits_m = lanes.lesser(lanes.load(ranges, beam), scene.range_m) if one_row else lanes.full(scene.range_m)
        is_open = (lanes.full(least_range_m) <= limits_m) & (numbers <= beams.stop - 1)
        lanes.store_chosen(open_beams, LIMIT * open_beams.shape[1] + count, limits_m, is_open)
        count += lanes.store_chosen(open_beams, BEAM * open_beams.shape[1] + count, numbers, is_open)
    return count


@inline
def sift(eye: Eye, group: int, open_beams: Array, open_count: int, scene: Scene, sieve: Sieve, view: Array) -> int:
    """Fill the view for a group's entries, and return how many are in sight of its open beams."""
    blocks = sieve.blocks
    block = sieve.block_of_entry[group]
    start = block * blocks.shape[1] * WIDTH
    sight = sight_of(eye, blocks, start, WIDTH)
    low_m = lanes.load(blocks, start + LOW * WIDTH)
    high_m = lanes.load(blocks, start + HIGH * WIDTH)
    margin_m = (sight.half_x + sight.half_y + high_m) * _MARGIN_SHARE + ROUNDING_M
    ranges_m = _least_ranges(sight, low_m - margin_m, high_m + margin_m, sieve)
    ranges_m = lanes.where(sight.far_m + margin_m <= sieve.blind_m, np.inf, ranges_m)
    first_beam, last_beam = beams_of(sight, margin_m / (sight.near_m + margin_m) + ANGLE_ERROR_RAD, scene)

    new_first = lanes.full(np.inf)
    new_last = lanes.full(-np.inf)
    final_beam = last_beam - 1
    for index in range(open_count):
        beam = lanes.full(open_beams[BEAM, index])
        beams_aside = lanes.greater(first_beam - beam, beam - final_beam)
        shows = lanes.greater(beams_aside, ranges_m - open_beams[LIMIT, index]) <= 0  # One test is quicker than three.
        new_first = lanes.lesser(new_first, lanes.where(shows, beam, np.inf))
        new_last = lanes.where(shows, beam, new_last)

    stride = view.shape[1]
    store_sight(sight, view, 0)
    lanes.store(view, LEAST_RANGE * stride, ranges_m)
    lanes.store(view, FIRST_BEAM * stride, new_first)
    lanes.store(view, LAST_BEAM * stride, new_last + 1)
    in_sight = lanes.store_chosen(view, IN_SIGHT * stride, lanes.count_from(0), new_first <= new_last)

    # A mesh is too large for the cache, so ask for all that will be read at once, and not for one after the other.
    first_entry = scene.entries[group, FIRST]
    for position in range(in_sight):
        column = int(view[IN_SIGHT, position])
        _prefetch(scene.entries, first_entry + column)
        triangle = int(blocks[block, _TRIANGLE, column])
        if triangle >= 0:
            _prefetch(scene.triangles, triangle)
    return in_sight


@inline
def prefetch_group(group: int, sieve: Sieve) -> None:
    """Begin to read a group's block, which `sift` will need soon."""
    _prefetch(sieve.blocks, sieve.block_of_entry[group])


@inline
def _prefetch(array: Array, row: int) -> None:
    address = np.int64(array.ctypes.data) + row * array.strides[0]
    for line in range(address & -CACHE_LINE_BYTES, address + array.strides[0], CACHE_LINE_BYTES):
        lanes.prefetch(line)


@inline
def _least_ranges(sight: Sight, low_m: Lanes, high_m: Lanes, sieve: Sieve) -> Lanes:
    """Return a range within which no ray meets each entry. It is infinite for one that lies between the rings."""
    ranges_m = lanes.full(np.inf)
    for ring in range(len(sieve.slopes)):
        slope = sieve.slopes[ring]
        meets = lanes.greater(low_m, sight.near_m * slope) <= lanes.lesser(high_m, sight.far_m * slope)
        ranges_m = lanes.where(meets, sight.least_m * sieve.secants[ring], ranges_m)
    return ranges_m - ROUNDING_M
