"""Compiled tests of one straight line: whether it crosses a wall, and whether a taut path can run along it."""

from __future__ import annotations

import math

import numpy as np

from velodyne_eval.kernels import Array, inline, inner_kernel
from velodyne_eval.kernels.lanes import WIDTH
from velodyne_eval.world.index import Index, blocks_near

CLEAR = -1  # No block of walls is in the way.
_NEARBY_M = 10.0


@inline
def distance(dx: float, dy: float) -> float:
    """Return the length of a vector, faster than `math.hypot` does."""
    return math.sqrt(dx**2 + dy**2)


@inline
def is_taut(rows: Array, column: int, one: int, other: int) -> bool:
    """Return whether the line through two corners stays outside the outline at both.

    From `column` on, a corner's row holds its x and y, and the vectors of the sides that arrive and leave.
    """
    a = rows[np.uint64(one)]  # An unsigned index spares the test for a negative one.
    b = rows[np.uint64(other)]
    dx = b[column] - a[column]
    dy = b[column + 1] - a[column + 1]
    enters_at_a = (dx * a[column + 3] - dy * a[column + 2]) * (dx * a[column + 5] - dy * a[column + 4])
    enters_at_b = (dx * b[column + 3] - dy * b[column + 2]) * (dx * b[column + 5] - dy * b[column + 4])
    return max(enters_at_a, enters_at_b) <= 1e-12


@inner_kernel
def find_blocker(walls: Index, last: int, x0: float, y0: float, x1: float, y1: float, scratch: Array) -> int:
    """Return the first row of a block of walls that the segment crosses, or else `CLEAR`.

    Corners that are listed together lie close together, so the `last` answer is tried first. `scratch` needs a
    place for each node of `walls`.
    """
    if last != CLEAR and crosses(walls.rows, last, last + WIDTH, x0, y0, x1, y1):
        return last
    # A wall that is near the first end hides the most, and is the quickest found.
    nearby_share = min(1.0, _NEARBY_M / (distance(x1 - x0, y1 - y0) + 1e-9))
    for share in (nearby_share, 1.0):
        block_count = blocks_near(walls, x0, y0, x0 + (x1 - x0) * share, y0 + (y1 - y0) * share, 0.0, scratch)
        for i in range(block_count):
            if crosses(walls.rows, scratch[i], scratch[i] + WIDTH, x0, y0, x1, y1):
                return int(scratch[i])
        if share == 1:
            break
    return CLEAR


@inner_kernel
def crosses(walls: Array, first: int, last: int, x0: float, y0: float, x1: float, y1: float) -> bool:
    """Return whether the segment crosses any of `walls[first:last]`."""
    dx = x1 - x0
    dy = y1 - y0
    for i in range(np.uint64(first), np.uint64(last)):
        ax = walls[i, 0] - x0  # The wall's ends, a and b, are measured from the segment's start.
        ay = walls[i, 1] - y0
        bx = walls[i, 2] - x0
        by = walls[i, 3] - y0
        side_of_a = dx * ay - dy * ax
        side_of_b = dx * by - dy * bx
        side_of_start = ax * by - ay * bx
        side_of_end = side_of_start + side_of_a - side_of_b
        if ((side_of_a > 0) != (side_of_b > 0)) & (side_of_start * side_of_end < 0):
            return True
    return False
