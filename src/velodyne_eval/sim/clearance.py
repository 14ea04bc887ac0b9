"""The gap between the robot's body and the nearest obstacle, as seen from above.

The body is a row of discs, and an obstacle is the segments of its outline. So the gap is the least distance from a
disc's centre to a segment, less the radius. Sixteen segments are measured at once. Of the fixed outline, only the
blocks that its index finds nearby are measured. A movable box's outline stays in its own frame, and the robot's pose is
put into that frame.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from velodyne_eval.kernels import Array, inner_kernel, lanes, rounded_up
from velodyne_eval.kernels.lanes import WIDTH
from velodyne_eval.task.body import disc_centres_m
from velodyne_eval.task.task import Task
from velodyne_eval.world.floor_plan import edges
from velodyne_eval.world.index import Index, blocks_near

_FAR_M = 1.0  # Looking further costs more than looking again after driving this far.
_START_X, _START_Y, _DX, _DY = range(4)  # The rows of `Body.segments`.


class Body(NamedTuple):
    """A row of discs as wide as the robot, and the outlines that stop it."""

    centres_m: Array  # How far each disc is ahead of the robot's centre.
    radius_m: float
    segments: Array  # A column for each. Each outline's segments are repeated to fill whole blocks of lanes.
    outline_starts: Array  # The first column of the fixed outline, then that of each box, and then the end.
    fixed_index: Index


def make_body(task: Task) -> Body:
    """Lay out the robot's body and the outlines that it can touch, for the contact kernel."""
    outlines = [task.fixed_edges.rows] + [edges(outline) for outline in task.box_outlines]
    padded = [np.resize(outline, (rounded_up(len(outline), WIDTH), 4)) for outline in outlines]
    start_x, start_y, end_x, end_y = np.vstack(padded).T
    return Body(
        centres_m=disc_centres_m(task.profile),
        radius_m=task.profile.robot_radius_m,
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
    reach_m = _FAR_M + body.radius_m + max(abs(centres_m[0]), abs(centres_m[-1]))
    near_block_count = blocks_near(body.fixed_index, x, y, x, y, reach_m, near_blocks)
    cos = math.cos(yaw)
    sin = math.sin(yaw)
    least_squared = lanes.full(np.inf)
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
            dx = lanes.load(segments, _DX * stride + first)
            dy = lanes.load(segments, _DY * stride + first)
            inverse_length_squared = 1.0 / (dx * dx + dy * dy + 1e-30)
            for disc in range(len(centres_m)):
                # From each segment's start to the disc's centre, and then from its nearest point.
                to_x = local_x + centres_m[disc] * local_cos - lanes.load(segments, _START_X * stride + first)
                to_y = local_y + centres_m[disc] * local_sin - lanes.load(segments, _START_Y * stride + first)
                fraction = lanes.lesser(lanes.greater((to_x * dx + to_y * dy) * inverse_length_squared, 0.0), 1.0)
                to_x = to_x - fraction * dx
                to_y = to_y - fraction * dy
                least_squared = lanes.lesser(least_squared, to_x * to_x + to_y * to_y)
    return min(math.sqrt(lanes.least(least_squared)) - body.radius_m, _FAR_M)
