"""The distance from a polygon to sixteen segments at once, or to one point. All are in the robot's frame.

Two outlines that do not overlap are nearest at a corner of one of them. They overlap if two of their sides cross, or
if one holds a corner of the other, which the winding number tells. `corners` ends with its first corner again.
"""

from __future__ import annotations

import math

import numpy as np

from velodyne_eval.kernels import Array, inline, lanes
from velodyne_eval.kernels.lanes import Lanes


@inline
def squared_distance(to_x: Lanes, to_y: Lanes, dx: Lanes, dy: Lanes, inverse_length_squared: Lanes) -> Lanes:
    """Return the squared distance from segments to points. `to_x` and `to_y` lead from each segment's start."""
    fraction = lanes.lesser(lanes.greater((to_x * dx + to_y * dy) * inverse_length_squared, 0.0), 1.0)
    to_x = to_x - fraction * dx
    to_y = to_y - fraction * dy
    return to_x * to_x + to_y * to_y


@inline
def measure_segments(corners: Array, x: Lanes, y: Lanes, dx: Lanes, dy: Lanes) -> tuple[Lanes, bool]:
    """Return the squared distance from the polygon's outline to each segment, and whether any segment overlaps it.

    The segments start at `x` and `y`. Each one's end is left to the segment that starts there.
    """
    inverse_length_squared = 1.0 / (dx * dx + dy * dy + 1e-30)
    least_squared = lanes.full(np.inf)
    crossings = lanes.full(0.0)
    winding = lanes.full(0.0)
    for corner in range(len(corners) - 1):
        side_x = lanes.full(corners[corner + 1, 0] - corners[corner, 0])
        side_y = lanes.full(corners[corner + 1, 1] - corners[corner, 1])
        from_corner_x = x - corners[corner, 0]
        from_corner_y = y - corners[corner, 1]
        inverse_side_squared = 1.0 / (side_x * side_x + side_y * side_y + 1e-30)
        to_side = squared_distance(from_corner_x, from_corner_y, side_x, side_y, inverse_side_squared)
        to_corner = squared_distance(0.0 - from_corner_x, 0.0 - from_corner_y, dx, dy, inverse_length_squared)
        least_squared = lanes.lesser(least_squared, lanes.lesser(to_side, to_corner))

        # Each of these is positive for a point on the left of a line, and negative for one on its right.
        start_aside = side_x * from_corner_y - side_y * from_corner_x
        corner_aside = dy * from_corner_x - dx * from_corner_y
        skew = side_x * dy - side_y * dx
        straddling = lanes.greater(start_aside * (start_aside + skew), corner_aside * (corner_aside - skew))
        crossings = lanes.where(lanes.exceeds(0.0 - straddling, 0.0), 1.0, crossings)

        rises_past = lanes.where(y <= corners[corner + 1, 1], 1.0, 0.0) - lanes.where(y <= corners[corner, 1], 1.0, 0.0)
        winding = winding + lanes.where(start_aside * side_y <= 0.0, 0.0, rises_past)
    return least_squared, lanes.any_of(lanes.exceeds(crossings + lanes.magnitude(winding), 0.5))


@inline
def distance_to_point_m(corners: Array, x: float, y: float) -> float:
    """Return the distance from the polygon to a point, which is zero for one inside it."""
    no_length = lanes.full(0.0)
    squared, is_inside = measure_segments(corners, lanes.full(x), lanes.full(y), no_length, no_length)
    return 0.0 if is_inside else math.sqrt(lanes.least(squared))
