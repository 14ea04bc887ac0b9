"""Shortest paths for a disc among the fixed obstacles and the boxes: A* over the corners of the grown outlines."""

from __future__ import annotations

import math
from typing import Sequence

import numpy as np
import shapely

from velodyne_eval.kernels import Array, inline, kernel
from velodyne_eval.world.floor_plan import Geometry, edges, placed, rings

_SLACK_M = 1e-4  # Outlines block a little inside their corners, so that a path may run along them.


class PathFinder:
    """Lengths are exact but for the arcs around corners, each quarter of which is four chords (0.7% short)."""

    def __init__(self, fixed: Geometry, boxes: Sequence[Geometry], radius_m: float) -> None:
        self._grown = [outline.buffer(radius_m, quad_segs=4) for outline in (fixed, *boxes)]
        corners = [_outer_corners(outline) for outline in self._grown]
        walls = [edges(outline.buffer(-_SLACK_M, join_style="mitre")) for outline in self._grown]
        self._outlines = (
            np.ascontiguousarray(np.vstack(corners).T),
            np.cumsum([len(part) for part in corners]),
            np.ascontiguousarray(np.vstack(walls).T),
            np.cumsum([len(part) for part in walls]),
        )

    def lengths(self, starts: Array, goals: Array, box_poses: Array, within_m: float) -> Array:
        """How far each start is from a point `within_m` short of its goal; infinite where there is no way."""
        ends = np.hstack([starts[:, :2], goals])
        lengths = _lengths(ends, box_poses, self._outlines)
        for i in np.flatnonzero(np.isinf(lengths)):
            lengths[i] = self._length_from_tight_spot(ends[i], box_poses[i], within_m)
        return np.maximum(lengths - within_m, 0.0)

    def _length_from_tight_spot(self, ends: Array, box_poses: Array, within_m: float) -> float:
        """An end may be nearer to an obstacle than the disc can come. Go by the nearest point that it can reach."""
        start, goal = shapely.points(ends.reshape(2, 2))
        solid = shapely.union_all([self._grown[0], *(placed(b, *pose) for b, pose in zip(self._grown[1:], box_poses))])
        everywhere = shapely.union_all([solid, start, goal]).envelope.buffer(1)
        floor = min(shapely.get_parts(everywhere.difference(solid)), key=start.distance)
        if floor.distance(goal) >= within_m:
            return math.inf
        moved = np.hstack([shapely.shortest_line(floor, end).coords[0] for end in (start, goal)])
        length = _lengths(moved[None], box_poses[None], self._outlines)[0]
        return float(length + floor.distance(start) + floor.distance(goal))


def _outer_corners(outline: Geometry) -> Array:
    """The corners that a taut path can wrap: x, y, and the vectors of the sides that arrive and leave."""
    found = [np.empty((0, 6))]
    for ring in rings(outline):
        arrives, leaves = ring - np.roll(ring, 1, axis=0), np.roll(ring, -1, axis=0) - ring
        found.append(np.hstack([ring, arrives, leaves])[arrives[:, 0] * leaves[:, 1] > arrives[:, 1] * leaves[:, 0]])
    return np.vstack(found)


@kernel
def _lengths(ends: Array, box_poses: Array, outlines: tuple[Array, ...]) -> Array:
    corners, corner_ends, walls, wall_ends = outlines
    count = corners.shape[1]
    nodes = np.zeros((6, count + 2))  # The corners, then the goal, then the start.
    nodes[:, :count] = corners
    barriers = walls.copy()
    lengths = np.empty(len(ends))
    for i in range(len(ends)):
        for box in range(box_poses.shape[1]):
            _place(corners, nodes, corner_ends[box], corner_ends[box + 1], box_poses[i, box], 1)
            _place(walls, barriers, wall_ends[box], wall_ends[box + 1], box_poses[i, box], 2)
        nodes[0, count + 1], nodes[1, count + 1], nodes[0, count], nodes[1, count] = ends[i]
        lengths[i] = _search(nodes, barriers)
    return lengths


@kernel
def _place(local: Array, out: Array, first: int, last: int, pose: Array, points: int) -> None:
    """Turn every pair of rows, and shift the first `points` pairs."""
    cos, sin = math.cos(pose[2]), math.sin(pose[2])
    for pair in range(len(local) // 2):
        shift_x, shift_y = (pose[0], pose[1]) if pair < points else (0.0, 0.0)
        for i in range(first, last):
            x, y = local[2 * pair, i], local[2 * pair + 1, i]
            out[2 * pair, i], out[2 * pair + 1, i] = cos * x - sin * y + shift_x, sin * x + cos * y + shift_y


@kernel
def _search(nodes: Array, walls: Array) -> float:
    count = nodes.shape[1]
    goal, here = count - 2, count - 1
    x, y = nodes[0], nodes[1]
    if not _crosses(walls, x[here], y[here], x[goal], y[goal]):
        return math.hypot(x[goal] - x[here], y[goal] - y[here])
    remaining = np.sqrt((x - x[goal]) ** 2 + (y - y[goal]) ** 2)
    cost = np.full(count, np.inf)
    taut = np.empty(count, np.bool_)
    frontier, waiting = np.empty(count, np.int64), 0
    cost[here] = 0.0
    while here != goal:
        for i in range(count):
            dx, dy = x[i] - x[here], y[i] - y[here]
            taut[i] = _grazes(nodes, here, dx, dy) & _grazes(nodes, i, dx, dy)
        for i in range(count):
            if taut[i]:
                through = cost[here] + math.sqrt((x[i] - x[here]) ** 2 + (y[i] - y[here]) ** 2)
                better = through < cost[i] - 1e-9 and through + remaining[i] <= cost[goal]
                if better and not _crosses(walls, x[here], y[here], x[i], y[i]):
                    if cost[i] == np.inf:
                        frontier[waiting] = i
                        waiting += 1
                    cost[i] = through
        if waiting == 0:
            return np.inf
        best = 0
        for i in range(1, waiting):
            if cost[frontier[i]] + remaining[frontier[i]] < cost[frontier[best]] + remaining[frontier[best]]:
                best = i
        waiting -= 1
        here, frontier[best] = frontier[best], frontier[waiting]
    return cost[goal]


@inline
def _grazes(nodes: Array, i: int, dx: float, dy: float) -> bool:
    """Whether a line through a corner stays outside its outline there."""
    return (dx * nodes[3, i] - dy * nodes[2, i]) * (dx * nodes[5, i] - dy * nodes[4, i]) <= 1e-12


@kernel
def _crosses(walls: Array, x0: float, y0: float, x1: float, y1: float) -> bool:
    dx, dy = x1 - x0, y1 - y0
    hits = 0
    for i in range(walls.shape[1]):
        ax, ay, bx, by = walls[0, i] - x0, walls[1, i] - y0, walls[2, i] - x0, walls[3, i] - y0
        side_a, side_b, turn = dx * ay - dy * ax, dx * by - dy * bx, ax * by - ay * bx
        hits += ((side_a > 0) != (side_b > 0)) & (turn * (turn + side_a - side_b) < 0)
    return hits > 0
