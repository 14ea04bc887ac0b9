"""Ray casting: walk the scene's tree from near to far, and cast only the beams that can meet each shape.

The walk looks at the top level first (`view`). It casts at each shape in sight at once (`hits`), and puts each group in
a queue. It then opens the nearest group in the same way, until the queue is empty. `scene` explains the words.

For a scan, each ring has its own row of ranges. For bins, all rings share one row, and whatever lies beyond the
horizons of its bins is skipped (`binning`).

Two cases have code of their own: groups of many small triangles (`sieve`), and bins whose height filter is above the
lidar (`height_filter`). Otherwise their argument is None, and numba then compiles none of that code.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from velodyne_eval.kernels import Array, first_aligned_index, inline, inner_kernel, kernel, lanes
from velodyne_eval.kernels.lanes import WIDTH
from velodyne_eval.sim import hits
from velodyne_eval.sim.binning import Binning, choose_samples, cut_to_noise, reduce_to_bins, update_horizons
from velodyne_eval.sim.height_filter import HeightFilter, filter_to_bins, settle_horizons
from velodyne_eval.sim.scene import (
    BOX,
    COS,
    FIRST,
    FIXED,
    GROUP,
    HALF_X,
    HALF_Y,
    KIND,
    LAST,
    LAST_FAR,
    OWNER,
    SIN,
    TRIANGLE,
    Scene,
    X,
    Y,
)
from velodyne_eval.sim.sieve import BEAM, OPEN_BEAM_ROWS, Sieve, list_open_beams, prefetch_group, sift
from velodyne_eval.sim.view import (
    EYE_X,
    EYE_Y,
    FAR,
    FIRST_BEAM,
    IN_SIGHT,
    LAST_BEAM,
    LEAST_DISTANCE,
    LEAST_RANGE,
    NEAR,
    VIEW_ROWS,
    Eye,
    drop_hidden,
    look,
    rotate,
)
from velodyne_eval.task.profile import MAX_MOVERS

_YAW = 2  # A pose is X, Y and this.
_RADIUS = 2  # A mover's disc is X, Y and this. An unused disc has no radius.
# What is kept of a group that waits: its entry, its least range, and the beams that can meet it.
_QUEUED_ENTRY, _QUEUED_RANGE, _QUEUED_FIRST_BEAM, _QUEUED_LAST_BEAM, _QUEUE_COLUMNS = range(5)


class _Workspace(NamedTuple):
    """The arrays that a walk writes, made once for many poses."""

    top_frames: Array  # The frames of the top level, with the movers and the boxes where they now are.
    entry_view: Array  # The view of the entries that were looked at last.
    queue_m: Array  # Sixteen infinities, and then the least distances of the groups that wait, the nearest last.
    queue_rows: Array  # The row of `waiting` for each place of the queue. Those beyond its end are free.
    waiting: Array
    horizons_m: Array
    open_beams: Array  # For the sieve, as is the next.
    first_samples: Array


@kernel
def cast_scan(
    pose: Array, box_poses: Array, discs: Array, scene: Scene, sieve: Sieve | None, binning: Binning, ranges: Array
) -> None:
    """Lower `ranges`, a row for each ring, to what the lidar meets."""
    one_row = False
    workspace = _make_workspace(scene, len(binning.starts))
    _walk(pose, box_poses, discs, scene, sieve, binning, None, workspace, ranges, one_row)


@kernel
def cast_bins(
    episodes: Array,
    poses: Array,
    box_poses: Array,
    discs: Array,
    keys: Array,
    scene: Scene,
    sieve: Sieve | None,
    binning: Binning,
) -> Array:
    """Return the bins at each pose, without making the cloud. Row i uses the boxes of `episodes[i]`."""
    one_row = True
    beam_count = scene.fan.shape[1]
    bins_m = np.empty((len(episodes), len(binning.starts)), np.float32)
    workspace = _make_workspace(scene, len(binning.starts))
    memory = np.empty(beam_count + binning.outside.shape[1] + WIDTH, np.float32)
    memory[:] = np.inf
    ranges = memory[first_aligned_index(memory) :]
    for row in range(len(episodes)):
        for beam in range(0, beam_count, WIDTH):
            lanes.store(ranges, beam, binning.empty_m)
        if sieve is not None:
            choose_samples(keys[row], workspace.first_samples)
        _walk(poses[row], box_poses[episodes[row]], discs[row], scene, sieve, binning, None, workspace, ranges, one_row)
        reduce_to_bins(ranges, binning, keys[row], bins_m[row])
    return bins_m


@kernel
def cast_filtered_bins(
    episodes: Array,
    poses: Array,
    box_poses: Array,
    discs: Array,
    keys: Array,
    scene: Scene,
    sieve: Sieve | None,
    binning: Binning,
    height_filter: HeightFilter,
) -> Array:
    """Return the bins at each pose, as `cast_bins` does, for a height filter that is above the lidar."""
    one_row = False
    ray_count = len(height_filter.least_ranges_m) * height_filter.row_size
    bins_m = np.empty((len(episodes), len(binning.starts)), np.float32)
    workspace = _make_workspace(scene, len(binning.starts))
    memory = np.empty(ray_count + binning.outside.shape[1] + WIDTH, np.float32)
    memory[:] = np.inf
    ranges = memory[first_aligned_index(memory) :]
    for row in range(len(episodes)):
        for ray in range(0, ray_count, WIDTH):
            lanes.store(ranges, ray, np.inf)
        boxes = box_poses[episodes[row]]
        _walk(poses[row], boxes, discs[row], scene, sieve, binning, height_filter, workspace, ranges, one_row)
        filter_to_bins(ranges, height_filter, binning, keys[row], bins_m[row])
    return bins_m


@kernel
def _make_workspace(scene: Scene, bin_count: int) -> _Workspace:
    padded_top = scene.top_count + WIDTH
    most_groups = len(scene.entries) // (WIDTH // 2)  # Twice as many as if every group were full.
    queue_m = np.empty(WIDTH + padded_top + most_groups, np.float32)
    queue_rows = np.empty(len(queue_m), np.float32)
    for place in range(len(queue_m)):
        queue_m[place] = np.inf
        queue_rows[place] = place
    return _Workspace(
        top_frames=scene.frames[:, :padded_top].copy(),
        entry_view=np.empty((VIEW_ROWS, padded_top + WIDTH), np.float32),
        queue_m=queue_m,
        queue_rows=queue_rows,
        waiting=np.empty((len(queue_m), _QUEUE_COLUMNS)),
        horizons_m=np.empty(bin_count, np.float32),
        open_beams=np.empty((OPEN_BEAM_ROWS, scene.fan.shape[1] + WIDTH), np.float32),
        first_samples=np.empty(bin_count, np.int64),
    )


@inner_kernel
def _walk(
    pose: Array,
    box_poses: Array,
    discs: Array,
    scene: Scene,
    sieve: Sieve | None,
    binning: Binning,
    height_filter: HeightFilter | None,
    workspace: _Workspace,
    ranges: Array,
    one_row: bool,
) -> None:
    """Lower `ranges` to what the lidar meets from one pose."""
    top_frames = workspace.top_frames
    view = workspace.entry_view
    waiting = workspace.waiting
    open_beams = workspace.open_beams
    horizons_m = workspace.horizons_m
    for index in range(len(horizons_m)):
        horizons_m[index] = scene.range_m
    eye = _eye_at(pose, scene.forward_m, scene.left_m, scene.turn_rad)

    first_entry = _place_movers(discs, top_frames)
    _place_boxes(box_poses, scene.entries, scene.frames, scene.top_count, top_frames)
    in_sight = look(eye, top_frames, first_entry, scene.top_count, scene, view)
    queued = _visit(eye, top_frames, first_entry, in_sight, scene, workspace, 0, ranges, one_row)

    final_beam = len(binning.bin_of_beam) - 1
    while queued:
        queued -= 1
        near_m = workspace.queue_m[WIDTH + queued]
        row = int(workspace.queue_rows[WIDTH + queued])
        group = int(waiting[row, _QUEUED_ENTRY])
        first_beam = int(waiting[row, _QUEUED_FIRST_BEAM])
        stop_beam = min(int(waiting[row, _QUEUED_LAST_BEAM]), final_beam + 1)
        if sieve is not None:
            if queued:
                prefetch_group(int(waiting[int(workspace.queue_rows[WIDTH + queued - 1]), _QUEUED_ENTRY]), sieve)
            beams = range(first_beam, stop_beam)
            open_count = list_open_beams(ranges, one_row, beams, waiting[row, _QUEUED_RANGE], scene, open_beams)
            if not open_count:
                continue
            first_beam = int(open_beams[BEAM, 0])
            stop_beam = int(open_beams[BEAM, open_count - 1]) + 1
        if first_beam >= stop_beam:
            continue
        first_bin = binning.bin_of_beam[first_beam]
        stop_bin = binning.bin_of_beam[stop_beam - 1] + 1
        if height_filter is not None:
            settle_horizons(ranges, height_filter, binning, horizons_m, range(first_bin, stop_bin), near_m)
        while first_bin < stop_bin and horizons_m[first_bin] < near_m:
            first_bin += 1
        if first_bin == stop_bin:
            continue  # The whole group is hidden.

        owner = scene.entries[group, OWNER]
        group_eye = _eye_in_box(eye, box_poses, owner) if owner > FIXED else eye
        start = scene.entries[group, FIRST]
        if sieve is None:
            look(group_eye, scene.frames, start, scene.entries[group, LAST], scene, view)
            in_sight = drop_hidden(view, binning.starts, horizons_m, first_bin, stop_bin)
        else:
            in_sight = sift(group_eye, group, open_beams, open_count, scene, sieve, view)
        if not in_sight:
            continue
        queued_before = queued
        queued = _visit(group_eye, scene.frames, start, in_sight, scene, workspace, queued, ranges, one_row)
        if one_row and queued == queued_before:  # The entries were shapes.
            update_horizons(ranges, binning, horizons_m, first_bin, stop_bin)
            if sieve is not None:
                cut_to_noise(ranges, binning, workspace.first_samples, range(first_bin, stop_bin), near_m)


@inline
def _eye_at(pose: Array, forward_m: float, left_m: float, turn_rad: float) -> Eye:
    """Return the lidar's place and direction in the world, for a robot at this pose."""
    cos = math.cos(pose[_YAW])
    sin = math.sin(pose[_YAW])
    x = pose[X] + forward_m * cos - left_m * sin
    y = pose[Y] + forward_m * sin + left_m * cos
    if turn_rad:
        cos = math.cos(pose[_YAW] + turn_rad)
        sin = math.sin(pose[_YAW] + turn_rad)
    return Eye(x, y, cos, sin)


@inline
def _eye_in_box(eye: Eye, box_poses: Array, box: int) -> Eye:
    """Return the lidar's place and direction in a movable box's own frame."""
    back_cos = math.cos(box_poses[box, _YAW])
    back_sin = -math.sin(box_poses[box, _YAW])
    x, y = rotate(eye.x - box_poses[box, X], eye.y - box_poses[box, Y], back_cos, back_sin)
    cos, sin = rotate(eye.cos, eye.sin, back_cos, back_sin)
    return Eye(x, y, cos, sin)


@inline
def _place_movers(discs: Array, top_frames: Array) -> int:
    """Put the movers in the last of their places, next to the boxes, and return the first entry that is in use."""
    entry = MAX_MOVERS
    for disc in range(len(discs)):
        if discs[disc, _RADIUS]:
            entry -= 1
            top_frames[X, entry] = discs[disc, X]
            top_frames[Y, entry] = discs[disc, Y]
            top_frames[HALF_X, entry] = discs[disc, _RADIUS]
            top_frames[HALF_Y, entry] = discs[disc, _RADIUS]
    return entry


@inline
def _place_boxes(box_poses: Array, entries: Array, frames: Array, top_count: int, top_frames: Array) -> None:
    """Move the top-level frame of each movable box to the box's pose."""
    for entry in range(MAX_MOVERS, top_count):
        box = entries[entry, OWNER]
        if box == FIXED:
            break
        yaw = box_poses[box, _YAW]
        cos = math.cos(yaw) if yaw else 1.0
        sin = math.sin(yaw) if yaw else 0.0
        x, y = rotate(frames[X, entry], frames[Y, entry], cos, sin)
        top_frames[X, entry] = x + box_poses[box, X]
        top_frames[Y, entry] = y + box_poses[box, Y]
        top_frames[COS, entry], top_frames[SIN, entry] = rotate(frames[COS, entry], frames[SIN, entry], cos, sin)


@inner_kernel
def _visit(
    eye: Eye,
    frames: Array,
    start: int,
    in_sight: int,
    scene: Scene,
    workspace: _Workspace,
    queued: int,
    ranges: Array,
    one_row: bool,
) -> int:
    """Cast at the shapes in sight, and queue the groups. Return the queue's new length.

    The view is that of the entries from `start` on.
    """
    entries = scene.entries
    spans = scene.spans
    fan = scene.fan
    view = workspace.entry_view
    # An unsigned index needs no test for counting from the end. Mixed with a signed number, it would become a float.
    one = np.uint64(1)
    for position in range(in_sight):
        column = np.uint64(np.int32(view[IN_SIGHT, position]))
        entry = column + np.uint64(start)
        kind = entries[entry, KIND]
        first_beam = view[FIRST_BEAM, column]
        last_beam = view[LAST_BEAM, column]
        near_m = view[LEAST_DISTANCE, column]
        if kind == GROUP:
            _enqueue(workspace, queued, entry, column)
            queued += 1
            continue
        if kind == TRIANGLE:
            corners = scene.triangles[entries[entry, FIRST]]
            rings = spans[: scene.ring_count]
            hits.cast_triangle(corners, eye, near_m, first_beam, last_beam, rings, fan, ranges, one_row)
            continue

        # The shape is upright. Leave out its steepest rings, as long as they pass above it or below it.
        first_span = np.uint64(entries[entry, FIRST])
        is_far = view[NEAR, column] >= scene.blind_m
        stop_span = np.uint64(entries[entry, LAST_FAR] if is_far else entries[entry, LAST])
        while stop_span > first_span and not hits.can_meet(spans, stop_span - one, near_m, view[FAR, column]):
            stop_span -= one
        if stop_span == first_span:
            continue
        outline = hits.Rectangle(
            eye_x=view[EYE_X, column],
            eye_y=view[EYE_Y, column],
            cos=view[COS, column],
            sin=view[SIN, column],
            half_x=frames[HALF_X, entry],
            half_y=frames[HALF_Y, entry],
        )
        flattest = hits.span_at(spans, first_span)  # Most shapes need no other.
        for beam in range(int(first_beam) & -WIDTH, int(last_beam), WIDTH):
            ray_x = lanes.load(fan, beam)
            ray_y = lanes.load(fan, fan.shape[1] + beam)
            if kind == BOX:
                enters_m, leaves_m = hits.box_crossing(ray_x, ray_y, outline)
            else:
                radius_m = outline.half_x
                enters_m, leaves_m = hits.circle_crossing(ray_x, ray_y, view[X, column], view[Y, column], radius_m)
            hits.store_upright_hits(ranges, beam, flattest, enters_m, leaves_m)
            for span in range(first_span + one, stop_span):
                hits.store_upright_hits(ranges, beam, hits.span_at(spans, span), enters_m, leaves_m)
    return queued


@inline
def _enqueue(workspace: _Workspace, length: int, entry: np.uint64, column: np.uint64) -> None:
    """Insert a group from a column of the view, so that the queue stays in order, with the nearest last."""
    view = workspace.entry_view
    queue_m = workspace.queue_m
    queue_rows = workspace.queue_rows
    end = WIDTH + length
    row = int(queue_rows[end])
    workspace.waiting[row, _QUEUED_ENTRY] = entry
    workspace.waiting[row, _QUEUED_RANGE] = view[LEAST_RANGE, column]
    workspace.waiting[row, _QUEUED_FIRST_BEAM] = view[FIRST_BEAM, column]
    workspace.waiting[row, _QUEUED_LAST_BEAM] = view[LAST_BEAM, column]

    # Sixteen places at a time: those that are nearer move up by one, and the new group takes the place that they free.
    near_m = view[LEAST_DISTANCE, column]
    queue_m[end] = -np.inf
    for place in range(end - WIDTH + 1, 0, -WIDTH):
        here_m = lanes.load(queue_m, place)
        before_m = lanes.load(queue_m, place - 1)
        is_last = near_m <= queue_m[place - 1]
        stays = lanes.full(near_m) <= here_m
        is_first = lanes.full(near_m) <= before_m
        new_rows = lanes.where(is_first, row, lanes.load(queue_rows, place - 1))
        lanes.store(queue_rows, place, lanes.where(stays, lanes.load(queue_rows, place), new_rows))
        lanes.store(queue_m, place, lanes.where(stays, here_m, lanes.lesser(before_m, near_m)))
        if is_last:
            break
