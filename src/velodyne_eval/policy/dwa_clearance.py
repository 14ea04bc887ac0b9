"""What `dwa` keeps away from, and how far it can follow an arc before it comes too near.

It keeps a disc round the lidar clear, so that no collision is sensed and nothing enters the lidar's blind zone. If that
disc does not cover the body, it keeps the body's convex outline clear too. It then also leaves itself room to turn on
the spot, except in a passage that it can see its way through. Places and turns are complex numbers here.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from velodyne_eval.kernels import Array, inline
from velodyne_eval.policy.planner_io import empty_bin_m
from velodyne_eval.task.body import Core, body_core
from velodyne_eval.task.profile import Profile
from velodyne_eval.world.floor_plan import edges

LOOK_AHEAD_M = 1.5  # An arc is followed for at most this length,
_MOST_TURN_RAD = 1.6  # and through at most this angle.
_ARC_PIECES = 10
_BODY_ARC_PIECES = 25  # The body keeps a smaller margin than the disc, so its way is looked at more closely.
_LIDAR_MARGIN_M = 0.08  # Kept beyond the collision distance.
_BODY_MARGIN_M = 0.03
_TURNING_MARGIN_M = 0.05  # The body's margin reaches further at a corner.
_ESCAPE_M = 0.005  # The robot may come this much nearer to what it is already too near to, so that it can leave.
_LEAST_GAP_M = 0.01  # But its body may come no nearer than this.
_STRAIGHT_PER_M = 1e-6  # An arc of less curvature is a straight line.
_SPIN_PIECE_RAD = 0.05
_HEADINGS = 30  # So many straight ways are tried on each side.
_OPEN_WAY_M = 1.0  # A straight way must be free for this far.
_TURNING_COST = 0.6  # Of turning by an angle, against 1 for leaving the bearing by it. It stops dithering between gaps.
_NARROW_COST_RAD = 0.7  # The detour that a way is worth if it has room to turn in.
# The rows of a list of obstacles: each one's place in the robot's frame, the square of the distance that the disc
# keeps from it, the square of that which the base keeps for turning, and the gap that the body keeps.
_X, _Y, _DISC_KEEPS, _BASE_KEEPS, _BODY_KEEPS = range(5)
OBSTACLE_ROWS = _BODY_KEEPS + 1


class KeepClear(NamedTuple):
    """The shapes that are kept clear."""

    lidar: complex
    # The disc's centre is the lidar, unless a turn on the spot would swing that towards things.
    disc_ahead_m: float
    disc_m: float  # Its radius, with the margin.
    least_disc_m: float  # Within this, it may come no nearer even to leave.
    sides: Array  # For each side of the body: its outward normal's x and y, and its distance from the base.
    body_reach_m: float  # The radius that it needs to turn, with the margin; zero if there are no sides.
    half_width_m: float  # Of the narrowest way that it can take, with the margin.
    half_view_rad: float
    empty_bin_m: float
    arc_pieces: int


def what_to_keep_clear(profile: Profile) -> KeepClear:
    """Work out what must be kept clear of this robot, under the collision rule in force."""
    core = body_core(profile)
    disc_m = profile.least_range_m + _BODY_MARGIN_M
    senses = profile.rule_in_force != "contact" and profile.senses_collisions
    # By escaping again and again, a slow robot could creep into a collision, so escapes are bounded. They are not with
    # the Gazebo plugin's drive, because that would change the episodes of earlier releases.
    bounds_escape = senses and profile.drive == "limited"
    if senses:
        disc_m = max(profile.collision_distance_m, profile.robot_radius_m) + _LIDAR_MARGIN_M
    disc_ahead_m = max(profile.lidar_forward_m, 0.0)
    disc_m += abs(profile.lidar_place_m - disc_ahead_m)
    body_from_centre_m = np.abs(core.points - disc_ahead_m).max() + core.radius_m
    disc_covers_body = body_from_centre_m + _BODY_MARGIN_M <= disc_m
    return KeepClear(
        lidar=profile.lidar_place_m,
        disc_ahead_m=disc_ahead_m,
        disc_m=disc_m,
        least_disc_m=disc_m - _LIDAR_MARGIN_M / 2 if bounds_escape else 0.0,
        sides=np.empty((0, 3)) if disc_covers_body else _convex_sides(core),
        body_reach_m=0.0 if disc_covers_body else core.lever_m + core.radius_m + _TURNING_MARGIN_M,
        half_width_m=max(disc_m, profile.robot_radius_m + _TURNING_MARGIN_M),
        half_view_rad=min(profile.field_of_view_rad / 2, math.pi),
        empty_bin_m=empty_bin_m(profile),
        arc_pieces=_ARC_PIECES if disc_covers_body else _BODY_ARC_PIECES,
    )


def _convex_sides(core: Core) -> Array:
    hull = core.shape(core.points).convex_hull
    if core.radius_m:
        hull = hull.buffer(core.radius_m, quad_segs=4)
    start_x, start_y, end_x, end_y = edges(hull.simplify(1e-6)).T
    along = (end_x - start_x) + 1j * (end_y - start_y)
    normals = -1j * along / np.abs(along)
    return np.column_stack([normals.real, normals.imag, normals.real * start_x + normals.imag * start_y])


@inline
def list_obstacles(bins_m: Array, edge_directions: Array, keep: KeepClear, obstacles: Array) -> int:
    """List a point on each edge of a bin, at the nearer range of its two sides, if an arc can reach it.

    Return how many were listed.
    """
    reach_m = min(keep.empty_bin_m, LOOK_AHEAD_M + max(keep.disc_m, keep.body_reach_m) + 2 * abs(keep.lidar))
    count = 0
    for edge in range(edge_directions.shape[1]):
        range_m = min(bins_m[max(edge - 1, 0)], bins_m[min(edge, len(bins_m) - 1)])
        if range_m < reach_m:
            x = keep.lidar.real + range_m * edge_directions[0, edge]
            y = keep.lidar.imag + range_m * edge_directions[1, edge]
            from_disc_m = range_m if keep.lidar == keep.disc_ahead_m else math.hypot(x - keep.disc_ahead_m, y)
            gap_m = _gap_m(keep.sides, x, y)
            obstacles[_X, count] = x
            obstacles[_Y, count] = y
            escaping_m = max(from_disc_m - _ESCAPE_M, min(from_disc_m, keep.least_disc_m))
            obstacles[_DISC_KEEPS, count] = min(keep.disc_m, escaping_m) ** 2
            obstacles[_BASE_KEEPS, count] = min(keep.body_reach_m, math.sqrt(x * x + y * y)) ** 2
            may_close_m = _ESCAPE_M if gap_m > _LEAST_GAP_M + _ESCAPE_M else 0.0
            obstacles[_BODY_KEEPS, count] = min(_BODY_MARGIN_M, gap_m - may_close_m)
            count += 1
    return count


@inline
def end_of_arc(curvature: float, length_m: float) -> tuple[float, float]:
    """Return the x and y to which an arc leads, in the frame of its start."""
    if abs(curvature) < _STRAIGHT_PER_M:
        return length_m, 0.0
    return math.sin(curvature * length_m) / curvature, (1 - math.cos(curvature * length_m)) / curvature


@inline
def free_distance_m(obstacles: Array, curvature: float, needed_m: float, keep: KeepClear) -> float:
    """Return how far the robot can follow an arc, or `needed_m` if it meets nothing.

    A tight arc leads nowhere, so it counts only as far as it is followed.
    """
    piece_m = min(needed_m, _MOST_TURN_RAD / abs(curvature)) / keep.arc_pieces
    piece_turn = complex(math.cos(curvature * piece_m), math.sin(curvature * piece_m))
    chord_x, chord_y = end_of_arc(curvature, piece_m)
    position = 0j
    facing = 1 + 0j
    roomy_m = needed_m  # Up to here it has room to turn.
    for piece in range(keep.arc_pieces):
        position = position + facing * complex(chord_x, chord_y)
        facing = facing * piece_turn
        if _is_near(obstacles, position + facing * keep.disc_ahead_m, _DISC_KEEPS):
            return min(roomy_m, piece * piece_m)
        if len(keep.sides):
            if roomy_m == needed_m and _is_near(obstacles, position, _BASE_KEEPS):
                roomy_m = piece * piece_m
            if body_is_near(obstacles, position, facing, keep):
                return min(roomy_m, piece * piece_m)
    leads_through = abs(curvature) * needed_m <= _MOST_TURN_RAD
    return needed_m if leads_through else roomy_m


@inline
def open_heading_rad(obstacles: Array, bearing_rad: float, needed_m: float, keep: KeepClear) -> float:
    """Return the heading that is nearest the goal's bearing, and the robot's own, of those with a straight way free.

    A way that is wide enough to turn in is worth a detour. If there is no way at all, this is the bearing.
    """
    chosen_rad = bearing_rad
    least_cost = math.inf
    for heading in range(-_HEADINGS, _HEADINGS + 2):
        is_bearing = heading > _HEADINGS  # The last one that is tried.
        heading_rad = bearing_rad if is_bearing else keep.half_view_rad * heading / _HEADINGS
        cost = abs(heading_rad - bearing_rad) + _TURNING_COST * abs(heading_rad)
        if cost >= least_cost or abs(heading_rad) > keep.half_view_rad:
            continue
        half_width_m = _half_width_m(obstacles, heading_rad, min(needed_m, _OPEN_WAY_M))
        if half_width_m < keep.body_reach_m:
            cost += _NARROW_COST_RAD
        if half_width_m >= keep.half_width_m and cost < least_cost:
            chosen_rad = heading_rad
            least_cost = cost
    return chosen_rad


@inline
def _half_width_m(obstacles: Array, heading_rad: float, length_m: float) -> float:
    """Return how near a straight way from the base comes to any obstacle that lies ahead along it."""
    cos = math.cos(heading_rad)
    sin = math.sin(heading_rad)
    least_squared = math.inf
    for i in range(obstacles.shape[1]):
        along_m = obstacles[_X, i] * cos + obstacles[_Y, i] * sin
        across_m = obstacles[_Y, i] * cos - obstacles[_X, i] * sin
        if along_m > 0:
            least_squared = min(least_squared, across_m**2 + max(along_m - length_m, 0.0) ** 2)
    return math.sqrt(least_squared)


@inline
def can_spin(obstacles: Array, turn_rad: float, keep: KeepClear) -> bool:
    """Say whether the body stays clear while the robot turns on the spot by this angle."""
    pieces = 1 + int(abs(turn_rad) / _SPIN_PIECE_RAD)
    for piece in range(1, pieces + 1):
        angle_rad = turn_rad * piece / pieces
        if body_is_near(obstacles, 0j, complex(math.cos(angle_rad), math.sin(angle_rad)), keep):
            return False
    return True


@inline
def body_is_near(obstacles: Array, position: complex, facing: complex, keep: KeepClear) -> bool:
    """Say whether the body, at this pose, is nearer to any obstacle than the gap that it keeps."""
    for i in range(obstacles.shape[1]):
        dx = obstacles[_X, i] - position.real
        dy = obstacles[_Y, i] - position.imag
        if dx * dx + dy * dy < keep.body_reach_m**2:
            ahead_m = dx * facing.real + dy * facing.imag
            left_m = dy * facing.real - dx * facing.imag
            if _gap_m(keep.sides, ahead_m, left_m) < obstacles[_BODY_KEEPS, i]:
                return True
    return False


@inline
def _is_near(obstacles: Array, place: complex, keeps: int) -> bool:
    """Say whether a place is nearer to any obstacle than the row `keeps` allows."""
    for i in range(obstacles.shape[1]):
        if (obstacles[_X, i] - place.real) ** 2 + (obstacles[_Y, i] - place.imag) ** 2 < obstacles[keeps, i]:
            return True
    return False


@inline
def _gap_m(sides: Array, x: float, y: float) -> float:
    """Return how far a point is outside the side that it is furthest outside of."""
    gap_m = -math.inf
    for side in range(len(sides)):
        gap_m = max(gap_m, x * sides[side, 0] + y * sides[side, 1] - sides[side, 2])
    return gap_m
