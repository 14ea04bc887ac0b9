"""The gap between the robot's body and the nearest obstacle, as seen from above.

An obstacle is the segments of its outline, of which sixteen are measured at once. The rounded body is a row of discs,
so its gap is the least distance from a disc's centre to a segment, less the radius. `footprint` measures a polygon.

Of the fixed outline, only the blocks that its index finds nearby are measured. A movable box's outline stays in its own
frame, and the robot's pose is put into that frame.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from velodyne_eval.kernels import Array, inline, inner_kernel, lanes, rounded_up
from velodyne_eval.kernels.lanes import WIDTH
from velodyne_eval.sim.footprint import distance_to_point_m, measure_segments, squared_distance
from velodyne_eval.sim.view import rotate
from velodyne_eval.task.body import FOOTPRINT_GAP_M, body_core
from velodyne_eval.task.task import Task
from velodyne_eval.world.floor_plan import edges
from velodyne_eval.world.index import Index, blocks_near

_FAR_M = 1.0  # Looking further costs more than looking again after driving this far.
_LEAST_DEPTH_M = 1e-9  # An overlap is below zero, even where two corners meet.
_START_X, _START_Y, _DX, _DY = range(4)  # The rows of `Body.segments`.


class Body(NamedTuple):
    """The robot's body, which is either discs or corners, and the outlines that stop it."""

    centres_m: Array  # How far each disc is ahead of the robot's centre.
    corners: Array  # Of a footprint, with the first again at the end.
    radius_m: float  # Of the discs; zero for a footprint.
    lever_m: float  # A turn of one radian moves no disc or corner further than this.
    stride_m: float  # Near an obstacle it moves no further at a time, so that it jumps no wall and cuts no corner.
    segments: Array  # A column for each. Each outline's segments are repeated to fill whole blocks of lanes.
    outline_starts: Array  # The first column of the fixed outline, then that of each box, and then the end.
    fixed_index: Index


def make_body(task: Task) -> Body:
    """Lay out the robot's body and the outlines that it can touch, for the contact kernel."""
    outlines = [task.fixed_edges.rows] + [edges(outline) for outline in task.box_outlines]
    padded = [np.resize(outline, (rounded_up(len(outline), WIDTH), 4)) for outline in outlines]
    start_x, start_y, end_x, end_y = np.vstack(padded).T
    core = body_core(task.profile)
    is_polygon = task.profile.footprint is not None
    ring = np.append(core.points, core.points[0]) if is_polygon else core.points[:0]
    return Body(
        centres_m=np.empty(0) if is_polygon else np.array(core.points.real),
        corners=np.column_stack([ring.real, ring.imag]),
        radius_m=core.radius_m,
        lever_m=core.lever_m,
        stride_m=FOOTPRINT_GAP_M if is_polygon else core.radius_m,
        segments=np.array([start_x, start_y, end_x - start_x, end_y - start_y], np.float32, order="C"),
        outline_starts=np.cumsum([0] + [len(outline) for outline in padded]),
        fixed_index=task.fixed_edges,
    )


@inner_kernel
def clearance_m(x: float, y: float, yaw: float, box_poses: Array, body: Body, near_blocks: Array) -> float:
    """Return the gap between the body at this pose and the nearest outline, or `_FAR_M` if that is less.

    It is negative if they overlap. `near_blocks` is working memory, with a place for each node of the index.
    """
    centres_m = body.centres_m
    segments = body.segments
    starts = body.outline_starts
    stride = segments.shape[1]
    reach_m = _FAR_M + body.radius_m + body.lever_m
    near_block_count = blocks_near(body.fixed_index, x, y, x, y, reach_m, near_blocks)
    cos = math.cos(yaw)
    sin = math.sin(yaw)
    least_squared = lanes.full(np.inf)
    overlaps = False
    for outline in range(len(starts) - 1):
        # Find the robot's place and direction in the outline's frame.
        is_box = outline > 0
        local_x = x
        local_y = y
        local_cos = cos
        local_sin = sin
        block_count = near_block_count
        if is_box:
            block_count = (starts[outline + 1] - starts[outline]) // WIDTH
            local_x = x - box_poses[outline - 1, 0]
            local_y = y - box_poses[outline - 1, 1]
            box_yaw = box_poses[outline - 1, 2]
            if box_yaw != 0:
                box_cos = math.cos(box_yaw)
                box_sin = math.sin(box_yaw)
                turned_x = box_cos * local_x + box_sin * local_y
                local_y = box_cos * local_y - box_sin * local_x
                local_x = turned_x
                local_cos = math.cos(yaw - box_yaw)
                local_sin = math.sin(yaw - box_yaw)

        for block in range(block_count):
            first = starts[outline] + block * WIDTH if is_box else near_blocks[block]
            start_x = lanes.load(segments, _START_X * stride + first)
            start_y = lanes.load(segments, _START_Y * stride + first)
            dx = lanes.load(segments, _DX * stride + first)
            dy = lanes.load(segments, _DY * stride + first)
            if len(body.corners):
                start_x, start_y = rotate(start_x - local_x, start_y - local_y, local_cos, -local_sin)
                dx, dy = rotate(dx, dy, local_cos, -local_sin)
                squared, overlaps_block = measure_segments(body.corners, start_x, start_y, dx, dy)
                least_squared = lanes.lesser(least_squared, squared)
                overlaps |= overlaps_block
            inverse_length_squared = 1.0 / (dx * dx + dy * dy + 1e-30)
            for disc in range(len(centres_m)):
                to_x = local_x + centres_m[disc] * local_cos - start_x
                to_y = local_y + centres_m[disc] * local_sin - start_y
                least_squared = lanes.lesser(
                    least_squared, squared_distance(to_x, to_y, dx, dy, inverse_length_squared)
                )
    least_m = math.sqrt(lanes.least(least_squared))
    return -max(least_m, _LEAST_DEPTH_M) if overlaps else min(least_m - body.radius_m, _FAR_M)


@inline
def gap_to_point_m(x: float, y: float, cos: float, sin: float, point_x: float, point_y: float, body: Body) -> float:
    """Return how far a point is from the footprint, or from the nearest disc's centre, for a robot at this pose."""
    if len(body.corners):
        ahead_m, left_m = rotate(point_x - x, point_y - y, cos, -sin)
        return distance_to_point_m(body.corners, ahead_m, left_m)
    least_m = np.inf
    for ahead_m in body.centres_m:
        least_m = min(least_m, math.sqrt((x + ahead_m * cos - point_x) ** 2 + (y + ahead_m * sin - point_y) ** 2))
    return least_m
