"""The compiled search for shortest paths: A* over the corners that lie within a growing ellipse.

A corner is six values: x, y, and the vectors of the sides that arrive and leave. A wall is x0, y0, x1 and y1.
"""

from __future__ import annotations

import math
from typing import NamedTuple, Sequence

import numpy as np

from velodyne_eval.kernels import Array, inline, inner_kernel, kernel
from velodyne_eval.kernels.lanes import WIDTH
from velodyne_eval.world.index import Index, blocks_near, index_segments
from velodyne_eval.world.lines_of_sight import CLEAR, crosses, distance, find_blocker, is_taut

CORNER_SIZE = 6
_WALL_SIZE = 4
_CORNER_COLUMN = 2  # An index holds segments, so its rows have a corner's x and y twice. The corner begins here.

# The first search looks only at corners on ways that exceed the straight line by at most this share and this length.
_DETOUR_SHARE = 0.1
_DETOUR_M = 2.0

_MANY_CORNERS = 1000  # Among more nodes than this, it pays to remember which corners see each other.
_WIDE_SHARE = 0.1  # But not if they are a smaller share of all corners, for each of those must then be looked at.
_MOST_IN_SIGHT = 128
_UNKNOWN = -1  # In place of a count of corners in sight: nobody has looked yet,
_TOO_MANY = -2  # or there are more than can be remembered.

_START = 0  # The first two nodes of a search.
_GOAL = 1
_ABSENT = -1  # A node that is no fixed corner, or a fixed corner that is no node.


class PathMap(NamedTuple):
    """The obstacles as the search reads them."""

    corners: Index
    walls: Index
    box_corners: Array  # In each box's own frame, one box after another.
    corner_starts: Array  # Where each box's corners begin, and where the last box's end.
    box_walls: Array
    wall_starts: Array
    haste: float  # The weight of the distance that remains. Only 1 gives the shortest path.
    in_sight: Array  # For each fixed corner, the others that a taut path can go to. Long searches fill this in.
    in_sight_counts: Array


def make_map(
    corners: Array, walls: Array, box_corners: Sequence[Array], box_walls: Sequence[Array], haste: float
) -> PathMap:
    """Index the fixed obstacles' corners and walls, and put each box's beside them."""
    corner_index = index_segments(np.hstack([corners[:, :_CORNER_COLUMN], corners]))
    return PathMap(
        corners=corner_index,
        walls=index_segments(walls),
        box_corners=np.vstack([np.empty((0, CORNER_SIZE)), *box_corners]),
        corner_starts=np.cumsum([0, *map(len, box_corners)]),
        box_walls=np.vstack([np.empty((0, _WALL_SIZE)), *box_walls]),
        wall_starts=np.cumsum([0, *map(len, box_walls)]),
        haste=haste,
        in_sight=np.zeros((len(corner_index.rows), _MOST_IN_SIGHT), np.int32),
        in_sight_counts=np.full(len(corner_index.rows), _UNKNOWN),
    )


@kernel
def find_paths(ends: Array, box_poses: Array, path_map: PathMap, may_bend: bool, ahead_m: float) -> tuple[Array, Array]:
    """Return the length of the path for each row of x0, y0, x1 and y1, and the point `ahead_m` along it.

    Each row has its own boxes. Where there is no path, the length is infinite and the point NaN. Without `may_bend`,
    only the straight line is tried.
    """
    box_corners = path_map.box_corners.copy()
    box_walls = path_map.box_walls.copy()
    corner_starts = path_map.corner_starts
    wall_starts = path_map.wall_starts
    scratch = np.empty(len(path_map.corners.bounds) + len(path_map.walls.bounds), np.int64)
    lengths = np.full(len(ends), np.inf)
    points = np.full((len(ends), 2), np.nan)
    for i in range(len(ends)):
        x0, y0, x1, y1 = ends[i]
        walled_off = find_blocker(path_map.walls, CLEAR, x0, y0, x1, y1, scratch) != CLEAR
        if walled_off and not may_bend:
            continue
        for box in range(box_poses.shape[1]):
            pose = box_poses[i, box]
            _place(path_map.box_walls, box_walls, wall_starts[box], wall_starts[box + 1], pose, 2)
            if may_bend:
                _place(path_map.box_corners, box_corners, corner_starts[box], corner_starts[box + 1], pose, 1)

        straight_m = math.hypot(x1 - x0, y1 - y0)
        if not walled_off and not crosses(box_walls, 0, len(box_walls), x0, y0, x1, y1):
            lengths[i] = straight_m
            _put_along(points[i], x0, y0, x1, y1, ahead_m)
        most_m = straight_m * (1 + _DETOUR_SHARE) + _DETOUR_M
        while may_bend and np.isinf(lengths[i]) and np.isfinite(most_m):
            # Every way of at most this length lies in an ellipse round the straight line.
            half_width_m = math.sqrt(most_m**2 - straight_m**2) / 2
            block_count = blocks_near(path_map.corners, x0, y0, x1, y1, half_width_m, scratch)
            if block_count * WIDTH == len(path_map.corners.rows):  # No corner is left out, so this is the last search.
                most_m = np.inf
            nodes, numbers = _gather_nodes(path_map.corners.rows, scratch[:block_count], box_corners, ends[i], most_m)
            lengths[i] = _search(nodes, numbers, path_map, box_walls, most_m, scratch, ahead_m, points[i])
            most_m += 2 * (most_m - straight_m)
    return lengths, points


@inline
def _put_along(point: Array, x0: float, y0: float, x1: float, y1: float, along_m: float) -> None:
    """Put the point this far along a line, or at its end if it is shorter."""
    length_m = distance(x1 - x0, y1 - y0)
    share = along_m / length_m if along_m < length_m else 1.0
    point[0] = x0 + share * (x1 - x0)
    point[1] = y0 + share * (y1 - y0)


@inner_kernel
def _place(local: Array, placed: Array, first: int, last: int, pose: Array, points: int) -> None:
    """Put rows of a box at its pose. The first `points` pairs of columns are points; the others are only turned."""
    cos = math.cos(pose[2])
    sin = math.sin(pose[2])
    for pair in range(local.shape[1] // 2):
        shift_x = pose[0] if pair < points else 0.0
        shift_y = pose[1] if pair < points else 0.0
        for i in range(first, last):
            x = local[i, 2 * pair]
            y = local[i, 2 * pair + 1]
            placed[i, 2 * pair] = cos * x - sin * y + shift_x
            placed[i, 2 * pair + 1] = sin * x + cos * y + shift_y


@kernel
def _gather_nodes(corners: Array, blocks: Array, box_corners: Array, ends: Array, most_m: float) -> tuple[Array, Array]:
    """Return the nodes of a search, and each one's number among the fixed corners or else `_ABSENT`.

    They are the start, the goal, the boxes' corners in the ellipse, and then the fixed corners in it.
    """
    size = 2 + len(box_corners) + len(blocks) * WIDTH
    nodes = np.zeros((size, CORNER_SIZE))
    numbers = np.full(size, _ABSENT)
    nodes[_START, 0] = ends[0]
    nodes[_START, 1] = ends[1]
    nodes[_GOAL, 0] = ends[2]
    nodes[_GOAL, 1] = ends[3]
    count = 2
    for row in range(len(box_corners)):
        if _length_via(box_corners[row, 0], box_corners[row, 1], ends) <= most_m:
            for column in range(CORNER_SIZE):
                nodes[count, column] = box_corners[row, column]
            count += 1
    for block in blocks:
        for row in range(block, block + WIDTH):
            if _length_via(corners[row, 0], corners[row, 1], ends) <= most_m:
                for column in range(CORNER_SIZE):
                    nodes[count, column] = corners[row, _CORNER_COLUMN + column]
                numbers[count] = row
                count += 1
    return nodes[:count], numbers[:count]


@inline
def _length_via(x: float, y: float, ends: Array) -> float:
    return distance(x - ends[0], y - ends[1]) + distance(x - ends[2], y - ends[3])


@kernel
def _search(
    nodes: Array,
    numbers: Array,
    path_map: PathMap,
    box_walls: Array,
    most_m: float,
    scratch: Array,
    ahead_m: float,
    point: Array,
) -> float:
    """Return the length of the shortest way by these nodes, or infinity if none is within `most_m`.

    If there is one, `point` is put `ahead_m` along it.
    """
    count = len(nodes)
    x = nodes[:, 0]
    y = nodes[:, 1]
    first_fixed = 0
    remaining_m = np.empty(count)
    for node in range(count):  # As expressions on whole arrays, these would take much longer to compile.
        first_fixed += numbers[node] == _ABSENT
        remaining_m[node] = distance(x[node] - x[_GOAL], y[node] - y[_GOAL])
    is_wide = count > _MANY_CORNERS and count > _WIDE_SHARE * len(path_map.corners.rows)
    remembers = is_wide and path_map.haste == 1
    node_of_corner = np.full(len(path_map.corners.rows) if remembers else 0, _ABSENT)
    if remembers:
        for node in range(first_fixed, count):
            node_of_corner[numbers[node]] = node

    cost_m = np.full(count, np.inf)
    cost_m[_START] = 0.0
    came_from = np.empty(count, np.int64)
    frontier = np.empty(count, np.int64)
    frontier_size = 0
    blocker = CLEAR
    here = _START
    while here != _GOAL:
        seen = _look_round(path_map, numbers[here], scratch) if remembers and here >= first_fixed else _UNKNOWN
        # Where the fixed corners in sight are known, they stand in for all the fixed nodes.
        candidates = first_fixed + seen if seen >= 0 else count
        for candidate in range(candidates):
            is_in_sight = seen >= 0 and candidate >= first_fixed
            node = candidate
            if is_in_sight:
                node = node_of_corner[path_map.in_sight[numbers[here], candidate - first_fixed]]
            if node < 0 or not is_taut(nodes, 0, here, node):
                continue
            through_m = cost_m[here] + distance(x[node] - x[here], y[node] - y[here])
            if through_m >= cost_m[node] - 1e-9 or through_m + remaining_m[node] > min(cost_m[_GOAL], most_m):
                continue
            if is_in_sight:
                blocker = CLEAR
            else:
                blocker = find_blocker(path_map.walls, blocker, x[here], y[here], x[node], y[node], scratch)
            if blocker != CLEAR or crosses(box_walls, 0, len(box_walls), x[here], y[here], x[node], y[node]):
                continue
            if cost_m[node] == np.inf:
                frontier[frontier_size] = node
                frontier_size += 1
            cost_m[node] = through_m
            came_from[node] = here

        if frontier_size == 0:
            return np.inf
        best = _most_promising(frontier, frontier_size, cost_m, remaining_m, path_map.haste)
        here = frontier[best]
        frontier_size -= 1
        frontier[best] = frontier[frontier_size]

    while cost_m[came_from[here]] > ahead_m:  # Walk back to the leg on which the point lies.
        here = came_from[here]
    before = came_from[here]
    _put_along(point, x[before], y[before], x[here], y[here], ahead_m - cost_m[before])
    return cost_m[_GOAL]


@inline
def _most_promising(frontier: Array, size: int, cost_m: Array, remaining_m: Array, haste: float) -> int:
    """Return the place in the frontier of the node to go on from."""
    best = 0
    least_m = np.inf
    for place in range(size):
        estimate_m = cost_m[frontier[place]] + haste * remaining_m[frontier[place]]
        if estimate_m < least_m:
            best = place
            least_m = estimate_m
    return best


@inner_kernel
def _look_round(path_map: PathMap, here: int, scratch: Array) -> int:
    """Return how many fixed corners `in_sight` lists for this one, or `_TOO_MANY`. The first call finds them."""
    if path_map.in_sight_counts[here] == _UNKNOWN:
        rows = path_map.corners.rows
        count = 0
        blocker = CLEAR
        for i in range(len(rows)):
            if not is_taut(rows, _CORNER_COLUMN, here, i):
                continue
            blocker = find_blocker(
                path_map.walls, blocker, rows[here, 0], rows[here, 1], rows[i, 0], rows[i, 1], scratch
            )
            if blocker == CLEAR:
                if count < _MOST_IN_SIGHT:
                    path_map.in_sight[here, count] = i
                count += 1
        path_map.in_sight_counts[here] = count if count <= _MOST_IN_SIGHT else _TOO_MANY
    return int(path_map.in_sight_counts[here])
