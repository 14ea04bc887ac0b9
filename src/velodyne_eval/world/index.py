"""A tree of bounding boxes, sixteen to a node, so that work depends on what is near and not on the world's size.

The lidar's shapes, the body's outlines and the path search's walls are all put in such trees.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from velodyne_eval.kernels import Array, inner_kernel
from velodyne_eval.kernels.lanes import WIDTH


def tree_order(places: Array) -> Array:
    """Return an order of the rows in which every run of 16, of 256 and so on lies close together.

    With both corners of a bounding box as its place, large things also keep apart from small ones.
    """
    order = np.arange(len(places))
    axes = np.ascontiguousarray(places.T)  # numpy finds the extremes of long rows far faster than of columns.
    unsorted_runs = [(0, len(places))]
    while unsorted_runs:
        start, stop = unsorted_runs.pop()
        if stop - start <= WIDTH:
            continue
        rows = order[start:stop]
        run = axes.take(rows, axis=1)
        widest_axis = (run.max(axis=1) - run.min(axis=1)).argmax()
        order[start:stop] = rows[run[widest_axis].argsort(kind="stable")]
        middle = start + _power_of_two_below(stop - start)
        unsorted_runs += [(start, middle), (middle, stop)]
    return order


def _power_of_two_below(number: int) -> int:
    return 1 << ((number - 1).bit_length() - 1)


def grouped(bounds: Array) -> Array:
    """Return the bounds of each run of 16 rows. A row holds its least values, then as many greatest."""
    starts = np.arange(0, len(bounds), WIDTH)
    axes = bounds.shape[1] // 2
    least = np.minimum.reduceat(bounds[:, :axes], starts)
    greatest = np.maximum.reduceat(bounds[:, axes:], starts)
    return np.hstack([least, greatest])


class Index(NamedTuple):
    """A tree over rows that begin with a segment's x0, y0, x1 and y1. Its leaves are blocks of 16 rows."""

    rows: Array  # The last is repeated to fill its block.
    bounds: Array  # Of each block, then of each node above them. The root is last.
    children: Array  # The range of nodes beneath each node; zeros for a block.


def index_segments(rows: Array) -> Index:
    """Build the tree over rows that begin with a segment's x0, y0, x1 and y1."""
    if not len(rows):
        return Index(rows, np.empty((0, 4)), np.empty((0, 2), np.int64))
    bounds = np.hstack([np.minimum(rows[:, :2], rows[:, 2:4]), np.maximum(rows[:, :2], rows[:, 2:4])])
    order = np.pad(tree_order(bounds), (0, -len(rows) % WIDTH), "edge")
    levels = [grouped(bounds[order])]
    children = [np.zeros((len(levels[0]), 2), np.int64)]
    level_start = 0
    while len(levels[-1]) > 1:
        level_stop = level_start + len(levels[-1])
        starts = np.arange(level_start, level_stop, WIDTH)
        children.append(np.column_stack([starts, np.minimum(starts + WIDTH, level_stop)]))
        levels.append(grouped(levels[-1]))
        level_start = level_stop
    return Index(np.ascontiguousarray(rows[order]), np.vstack(levels), np.vstack(children))


@inner_kernel
def blocks_near(index: Index, x0: float, y0: float, x1: float, y1: float, reach_m: float, blocks: Array) -> int:
    """List in `blocks` the first row of each block that may come within `reach_m` of a segment; return their count.

    `blocks` needs a place for each node. Its far end is the stack of nodes still to open.
    """
    bounds = index.bounds
    children = index.children
    dx = x1 - x0
    dy = y1 - y0
    least_x = min(x0, x1) - reach_m
    least_y = min(y0, y1) - reach_m
    most_x = max(x0, x1) + reach_m
    most_y = max(y0, y1) + reach_m
    # Distances from the segment's line are multiplied by twice its length, which saves a division for each node.
    scaled_reach = 2 * reach_m * math.sqrt(dx * dx + dy * dy) + 1e-9

    count = 0
    stack_top = len(bounds)
    first = max(len(bounds) - 1, 0)  # The root, unless the tree is empty.
    last = len(bounds)
    while True:
        for node in range(first, last):
            left = bounds[node, 0]
            bottom = bounds[node, 1]
            right = bounds[node, 2]
            top = bounds[node, 3]
            if left > most_x or right < least_x or bottom > most_y or top < least_y:
                continue
            centre_aside = dx * (bottom + top - 2 * y0) - dy * (left + right - 2 * x0)
            if abs(centre_aside) > abs(dx) * (top - bottom) + abs(dy) * (right - left) + scaled_reach:
                continue
            if children[node, 1]:
                stack_top -= 1
                blocks[stack_top] = node
            else:
                blocks[count] = node * WIDTH
                count += 1
        if stack_top == len(bounds):
            return count
        first = children[blocks[stack_top], 0]
        last = children[blocks[stack_top], 1]
        stack_top += 1
