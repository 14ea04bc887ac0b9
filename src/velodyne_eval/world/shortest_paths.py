"""Shortest paths for a disc among the fixed obstacles and the boxes: A* over the corners of the grown outlines."""

from __future__ import annotations

import math
from typing import NamedTuple, Sequence

import numpy as np
import shapely

from velodyne_eval.kernels import Array, inline, inner_kernel, kernel
from velodyne_eval.kernels.lanes import WIDTH
from velodyne_eval.world.floor_plan import Geometry, edges, placed, rings
from velodyne_eval.world.index import Index, blocks_near, index_segments

_SLACK_M = 1e-4  # Outlines block a little inside their corners, so that a path may run along them.


_DETOUR_M, _DETOUR_SHARE = 2.0, 0.1  # The first search looks only at corners on ways that are so much longer at most.
_HASTE, _NEARBY_M = 4.0, 10.0
_MANY_CORNERS, _MOST_IN_SIGHT = 1000, 128  # Among so many, looking round from a corner is worth remembering.
_UNKNOWN, _TOO_MANY = -1, -2
_CLEAR = -1


class _Map(NamedTuple):
    corners: Index  # Each as a segment of no length, then the vectors of its two sides.
    walls: Index
    box_corners: Array  # In each box's own frame, one box after another.
    corner_starts: Array
    box_walls: Array
    wall_starts: Array
    haste: float  # The weight of the distance that remains.
    in_sight: Array  # For each fixed corner, the others that a taut path can go to. Long searches fill this in.
    in_sight_counts: Array


class PathFinder:
    """Lengths are exact but for the arcs around corners, each quarter of which is four chords (0.7% short)."""

    def __init__(self, fixed: Geometry, boxes: Sequence[Geometry], radius_m: float, any_path: bool = False) -> None:
        """With `any_path` the search heads for the goal, which is far quicker, and a length says only that it can."""
        self._grown = [outline.buffer(radius_m, quad_segs=4) for outline in (fixed, *boxes)]
        corners = [_outer_corners(outline) for outline in self._grown]
        walls = [edges(outline.buffer(-_SLACK_M, join_style="mitre")) for outline in self._grown]
        fixed_corners = index_segments(np.hstack([corners[0][:, :2], corners[0]]))
        self._map = _Map(
            fixed_corners,
            index_segments(walls[0]),
            np.vstack([np.empty((0, 6)), *corners[1:]]),
            np.cumsum([0, *map(len, corners[1:])]),
            np.vstack([np.empty((0, 4)), *walls[1:]]),
            np.cumsum([0, *map(len, walls[1:])]),
            _HASTE if any_path else 1.0,
            np.zeros((len(fixed_corners.rows), _MOST_IN_SIGHT), np.int32),
            np.full(len(fixed_corners.rows), _UNKNOWN),
        )

    def lengths(self, starts: Array, goals: Array, box_poses: Array, within_m: float) -> Array:
        """How far each start is from a point `within_m` short of its goal; infinite where there is no way."""
        ends = np.hstack([starts[:, :2], goals])
        lengths = _lengths(ends, box_poses, self._map, True)
        for i in np.flatnonzero(np.isinf(lengths)):
            lengths[i] = self._length_from_tight_spot(ends[i], box_poses[i], within_m)
        return np.maximum(lengths - within_m, 0.0)

    def straight(self, starts: Array, goals: Array, box_poses: Array) -> Array:
        """Whether each straight line crosses no outline."""
        return np.asarray(np.isfinite(_lengths(np.hstack([starts, goals]), box_poses, self._map, False)))

    def _length_from_tight_spot(self, ends: Array, box_poses: Array, within_m: float) -> float:
        """An end may be nearer to an obstacle than the disc can come. Go by the nearest point that it can reach."""
        start, goal = shapely.points(ends.reshape(2, 2))
        solid = shapely.union_all([self._grown[0], *(placed(b, *pose) for b, pose in zip(self._grown[1:], box_poses))])
        everywhere = shapely.union_all([solid, start, goal]).envelope.buffer(1)
        floor = min(shapely.get_parts(everywhere.difference(solid)), key=start.distance)
        if floor.distance(goal) >= within_m:
            return math.inf
        moved = np.hstack([shapely.shortest_line(floor, end).coords[0] for end in (start, goal)])
        length = _lengths(moved[None], box_poses[None], self._map, True)[0]
        return float(length + floor.distance(start) + floor.distance(goal))


def _outer_corners(outline: Geometry) -> Array:
    """The corners that a taut path can wrap: x, y, and the vectors of the sides that arrive and leave."""
    found = [np.empty((0, 6))]
    for ring in rings(outline):
        arrives, leaves = ring - np.roll(ring, 1, axis=0), np.roll(ring, -1, axis=0) - ring
        found.append(np.hstack([ring, arrives, leaves])[arrives[:, 0] * leaves[:, 1] > arrives[:, 1] * leaves[:, 0]])
    return np.vstack(found)


@kernel
def _lengths(ends: Array, box_poses: Array, plan: _Map, may_bend: bool) -> Array:
    box_corners, box_walls = plan.box_corners.copy(), plan.box_walls.copy()
    found = np.empty(len(plan.corners.bounds) + len(plan.walls.bounds), np.int64)
    lengths = np.full(len(ends), np.inf)
    for i in range(len(ends)):
        x0, y0, x1, y1 = ends[i]
        walled_off = _blocker(plan.walls, np.int64(_CLEAR), x0, y0, x1, y1, found) != _CLEAR
        if walled_off and not may_bend:
            continue
        for box in range(box_poses.shape[1]):
            pose, corners, walls = box_poses[i, box], plan.corner_starts, plan.wall_starts
            _place(plan.box_walls, box_walls, walls[box], walls[box + 1], pose, 2)
            if may_bend:
                _place(plan.box_corners, box_corners, corners[box], corners[box + 1], pose, 1)
        straight_m = math.hypot(x1 - x0, y1 - y0)
        most_m = straight_m * (1 + _DETOUR_SHARE) + _DETOUR_M
        if not walled_off and not _crosses(box_walls, 0, len(box_walls), x0, y0, x1, y1):
            lengths[i] = straight_m
        while may_bend and np.isinf(lengths[i]) and np.isfinite(most_m):
            # Every way of at most this length lies in an ellipse round the straight line.
            blocks = blocks_near(plan.corners, x0, y0, x1, y1, math.sqrt(most_m**2 - straight_m**2) / 2, found)
            most_m = np.inf if blocks * WIDTH == len(plan.corners.rows) else most_m
            nodes, numbers = _nodes(plan.corners.rows, found[:blocks], box_corners, ends[i], most_m)
            lengths[i] = _search(nodes, numbers, plan, box_walls, most_m, found)
            most_m += 2 * (most_m - straight_m)
    return lengths


@inner_kernel
def _place(local: Array, out: Array, first: int, last: int, pose: Array, points: int) -> None:
    """Turn every pair of columns, and shift the first `points` pairs."""
    cos, sin = math.cos(pose[2]), math.sin(pose[2])
    for pair in range(local.shape[1] // 2):
        shift_x, shift_y = (pose[0], pose[1]) if pair < points else (0.0, 0.0)
        for i in range(first, last):
            x, y = local[i, 2 * pair], local[i, 2 * pair + 1]
            out[i, 2 * pair], out[i, 2 * pair + 1] = cos * x - sin * y + shift_x, sin * x + cos * y + shift_y


@kernel
def _nodes(corners: Array, blocks: Array, box_corners: Array, ends: Array, most_m: float) -> tuple[Array, Array]:
    """Rows as `_outer_corners` has them: the start, the goal, the boxes' corners and the fixed ones in the ellipse.

    With them comes each one's number among the fixed corners, or -1.
    """
    size = 2 + len(box_corners) + len(blocks) * WIDTH
    nodes, numbers, count = np.zeros((size, 6)), np.full(size, -1), 2
    nodes[0, 0], nodes[0, 1], nodes[1, 0], nodes[1, 1] = ends
    for i in range(-len(box_corners), len(blocks) * WIDTH):
        number = blocks[i // WIDTH] + i % WIDTH if i >= 0 else -1
        corner = corners[number, 2:] if i >= 0 else box_corners[i]
        x, y = corner[0], corner[1]
        if _distance(x - ends[0], y - ends[1]) + _distance(x - ends[2], y - ends[3]) <= most_m:
            for column in range(6):
                nodes[count, column] = corner[column]
            numbers[count] = number
            count += 1
    return nodes[:count], numbers[:count]


@kernel
def _search(nodes: Array, numbers: Array, plan: _Map, box_walls: Array, most_m: float, found: Array) -> float:
    count, here, goal, blocker = len(nodes), 0, 1, int(np.int64(_CLEAR))
    x, y, moving, remembers = nodes[:, 0], nodes[:, 1], (numbers < 0).sum(), count > _MANY_CORNERS and plan.haste == 1
    places = np.full(len(plan.corners.rows) if remembers else 0, -1)  # Of the fixed corners among the nodes.
    for i in range(moving, count if remembers else 0):
        places[numbers[i]] = i
    remaining = np.sqrt((x - x[goal]) ** 2 + (y - y[goal]) ** 2)
    cost = np.full(count, np.inf)
    frontier, waiting = np.empty(count, np.int64), 0
    cost[here] = 0.0
    while here != goal:
        known = _look_round(plan, numbers[here], found) if remembers and here >= moving else _UNKNOWN
        for turn in range(count if known < 0 else moving + known):
            remembered = known >= 0 and turn >= moving
            i = places[plan.in_sight[numbers[here], turn - moving]] if remembered else turn
            if i < 0 or not _is_taut(nodes, 0, here, i):
                continue
            through = cost[here] + _distance(x[i] - x[here], y[i] - y[here])
            if through >= cost[i] - 1e-9 or through + remaining[i] > min(cost[goal], most_m):
                continue
            blocker = _CLEAR if remembered else _blocker(plan.walls, blocker, x[here], y[here], x[i], y[i], found)
            if blocker == _CLEAR and not _crosses(box_walls, 0, len(box_walls), x[here], y[here], x[i], y[i]):
                if cost[i] == np.inf:
                    frontier[waiting] = i
                    waiting += 1
                cost[i] = through
        if waiting == 0:
            return np.inf
        best, least = 0, np.inf
        for i in range(waiting):
            if cost[frontier[i]] + plan.haste * remaining[frontier[i]] < least:
                best, least = i, cost[frontier[i]] + plan.haste * remaining[frontier[i]]
        waiting -= 1
        here, frontier[best] = frontier[best], frontier[waiting]
    return cost[goal]


@inner_kernel
def _look_round(plan: _Map, here: int, found: Array) -> int:
    """How many fixed corners `in_sight` lists for this one. They are found the first time that it is asked."""
    rows, count, blocker = plan.corners.rows, 0, np.int64(_CLEAR)
    if plan.in_sight_counts[here] == _UNKNOWN:
        for i in range(len(rows)):
            if _is_taut(rows, 2, here, i):
                blocker = _blocker(plan.walls, blocker, rows[here, 0], rows[here, 1], rows[i, 0], rows[i, 1], found)
                if blocker == _CLEAR and count < _MOST_IN_SIGHT:
                    plan.in_sight[here, count] = i
                count += blocker == _CLEAR
        plan.in_sight_counts[here] = count if count <= _MOST_IN_SIGHT else _TOO_MANY
    return int(plan.in_sight_counts[here])


@inline
def _distance(dx: float, dy: float) -> float:
    return math.sqrt(dx**2 + dy**2)


@inline
def _is_taut(rows: Array, column: int, one: int, other: int) -> bool:
    """Whether the line through two corners stays outside the outline at both. Their values begin at `column`."""
    a, b = rows[np.uint64(one)], rows[np.uint64(other)]
    dx, dy = b[column] - a[column], b[column + 1] - a[column + 1]
    at_a = (dx * a[column + 3] - dy * a[column + 2]) * (dx * a[column + 5] - dy * a[column + 4])
    at_b = (dx * b[column + 3] - dy * b[column + 2]) * (dx * b[column + 5] - dy * b[column + 4])
    return max(at_a, at_b) <= 1e-12


@inner_kernel
def _blocker(walls: Index, last: int, x0: float, y0: float, x1: float, y1: float, found: Array) -> int:
    """The first row of a block of walls that the segment crosses, or else `_CLEAR`.

    Corners that are listed together lie close together, so the `last` answer is tried first.
    """
    if last != _CLEAR and _crosses(walls.rows, last, last + WIDTH, x0, y0, x1, y1):
        return last
    # A wall that is near the first end hides the most, and is the quickest found.
    for share in (min(1.0, _NEARBY_M / (_distance(x1 - x0, y1 - y0) + 1e-9)), 1.0):
        for i in range(blocks_near(walls, x0, y0, x0 + (x1 - x0) * share, y0 + (y1 - y0) * share, 0.0, found)):
            if _crosses(walls.rows, found[i], found[i] + WIDTH, x0, y0, x1, y1):
                return int(found[i])
        if share == 1:
            break
    return _CLEAR


@inner_kernel
def _crosses(walls: Array, first: int, last: int, x0: float, y0: float, x1: float, y1: float) -> bool:
    dx, dy = x1 - x0, y1 - y0
    for i in range(np.uint64(first), np.uint64(last)):
        ax, ay, bx, by = walls[i, 0] - x0, walls[i, 1] - y0, walls[i, 2] - x0, walls[i, 3] - y0
        side_a, side_b, turn = dx * ay - dy * ax, dx * by - dy * bx, ax * by - ay * bx
        if ((side_a > 0) != (side_b > 0)) & (turn * (turn + side_a - side_b) < 0):
            return True
    return False
