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
    """An order of the rows in which every run of 16, of 256 and so on lies close together.

    With both corners of a bounding box as its place, large things also keep apart from small ones.
    """
    order, waiting = np.arange(len(places)), [(0, len(places))]
    while waiting:
        start, stop = waiting.pop()
        if stop - start > WIDTH:
            part, half = places[order[start:stop]], 1 << (stop - start - 1).bit_length() - 1
            order[start:stop] = order[start:stop][np.argsort(part[:, np.ptp(part, axis=0).argmax()], kind="stable")]
            waiting += [(start, start + half), (start + half, stop)]
    return order


def grouped(bounds: Array) -> Array:
    """The bounds of each run of 16 rows. A row holds its least values, then as many greatest."""
    starts, half = np.arange(0, len(bounds), WIDTH), bounds.shape[1] // 2
    return np.hstack([np.minimum.reduceat(bounds[:, :half], starts), np.maximum.reduceat(bounds[:, half:], starts)])


class Index(NamedTuple):
    """Rows that begin with a segment's x0, y0, x1 and y1, in blocks of 16."""

    rows: Array  # The last is repeated to fill its block.
    bounds: Array  # Of each block, then of each node above them. The root is last.
    children: Array  # The range of nodes beneath each.


def index_segments(rows: Array) -> Index:
    if not len(rows):
        return Index(rows, np.empty((0, 4)), np.empty((0, 2), np.int64))
    bounds = np.hstack([np.minimum(rows[:, :2], rows[:, 2:4]), np.maximum(rows[:, :2], rows[:, 2:4])])
    order = np.pad(tree_order(bounds), (0, -len(rows) % WIDTH), "edge")
    levels, first = [grouped(bounds[order])], 0
    children = [np.zeros((len(levels[0]), 2), np.int64)]
    while len(levels[-1]) > 1:
        starts = np.arange(first, first + len(levels[-1]), WIDTH)
        first += len(levels[-1])
        children.append(np.column_stack([starts, np.minimum(starts + WIDTH, first)]))
        levels.append(grouped(levels[-1]))
    return Index(np.ascontiguousarray(rows[order]), np.vstack(levels), np.vstack(children))


@inner_kernel
def blocks_near(index: Index, x0: float, y0: float, x1: float, y1: float, reach_m: float, found: Array) -> int:
    """List the first row of each block that may come within `reach_m` of a segment, and return their count.

    `found` needs a place for each node. Its far end is the stack of nodes still to open.
    """
    bounds, children = index.bounds, index.children
    dx, dy, count, top = x1 - x0, y1 - y0, 0, len(bounds)
    least_x, least_y = min(x0, x1) - reach_m, min(y0, y1) - reach_m
    most_x, most_y = max(x0, x1) + reach_m, max(y0, y1) + reach_m
    beside, first, last = 2 * reach_m * math.sqrt(dx * dx + dy * dy) + 1e-9, max(top - 1, 0), top
    while True:
        for node in range(first, last):
            left, bottom, right, upper = bounds[node, 0], bounds[node, 1], bounds[node, 2], bounds[node, 3]
            if left > most_x or right < least_x or bottom > most_y or upper < least_y:
                continue
            aside = dx * (bottom + upper - 2 * y0) - dy * (left + right - 2 * x0)
            if abs(aside) > abs(dx) * (upper - bottom) + abs(dy) * (right - left) + beside:
                continue
            if children[node, 1]:
                top -= 1
                found[top] = node
            else:
                found[count] = node * WIDTH
                count += 1
        if top == len(bounds):
            return count
        first, last = children[found[top], 0], children[found[top], 1]
        top += 1
