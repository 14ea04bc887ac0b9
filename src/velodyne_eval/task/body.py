"""The robot's body, a footprint or else a row of discs as wide as the robot, and how far it is from the obstacles."""

from __future__ import annotations

from typing import Iterable, NamedTuple, Sequence

import numpy as np
import shapely
from shapely import Geometry

from velodyne_eval.task.movers import mover_name
from velodyne_eval.task.profile import Body
from velodyne_eval.task.task import Obstacle, Task

# Seen from odometry, a smaller gap than these is a contact.
FOOTPRINT_GAP_M = 0.005  # A footprint is the true outline, which stops this near to what it meets.
CONTACT_GAP_M = 0.02  # The rounded body is only roughly the robot's shape.


class Core(NamedTuple):
    """The body is whatever lies within `radius_m` of its core: a polygon, or some separate points."""

    points: np.ndarray  # In the robot's frame, as complex numbers.
    radius_m: float

    @property
    def lever_m(self) -> float:
        """The furthest that a turn of one radian moves any of the points."""
        return float(np.abs(self.points).max())

    def shape(self, points: np.ndarray) -> Geometry:
        """Return the core as a shape, given where its points now are."""
        coordinates = np.column_stack([points.real, points.imag])
        return shapely.multipoints(coordinates) if self.radius_m else shapely.polygons(coordinates)


def body_core(body: Body) -> Core:
    """Return the footprint's corners, or else the centres of the rounded body's discs, from the rear to the front."""
    if body.footprint:
        return Core(np.array([complex(x, y) for x, y in body.footprint]), 0.0)
    radius_m = body.robot_radius_m
    rear_m, front_m = sorted((radius_m - body.robot_rear_m, body.robot_front_m - radius_m))
    count = 2 + int(2 * (front_m - rear_m) / radius_m)  # They are at most half a radius apart.
    return Core(np.linspace(rear_m, front_m, count).astype(complex), radius_m)


def contact_gap_m(body: Body) -> float:
    """Return the gap below which a pose from odometry counts as a contact."""
    return FOOTPRINT_GAP_M if body.footprint else CONTACT_GAP_M


def nearest_obstacle(
    task: Task, pose: Sequence[float], box_poses: np.ndarray, discs: Iterable[Sequence[float]] = ()
) -> Obstacle:
    """Find the obstacle that is nearest to the body; its distance is at most 0 for an overlap. `discs` are movers."""
    x, y, yaw = pose
    core = body_core(task.profile)
    points = complex(x, y) + core.points * np.exp(1j * yaw)
    placed = core.shape(points)
    obstacles = [task.nearest_fixed(placed)]
    for model, outline, (box_x, box_y, box_yaw) in zip(task.box_models, task.box_outlines, box_poses):
        if not outline.is_empty:
            in_box_frame = core.shape((points - complex(box_x, box_y)) * np.exp(-1j * box_yaw))
            obstacles.append(Obstacle(outline.distance(in_box_frame), model))
    for number, (disc_x, disc_y, radius_m) in enumerate(discs):
        obstacles.append(Obstacle(placed.distance(shapely.Point(disc_x, disc_y)) - radius_m, mover_name(number)))
    nearest = min(obstacles)
    return Obstacle(float(nearest.distance_m) - core.radius_m, nearest.model)


def are_touching(task: Task, poses: np.ndarray, box_poses: np.ndarray) -> np.ndarray:
    """Say at which poses the body is in contact with a fixed obstacle, or with one of that row's boxes."""
    touching = np.zeros(len(poses), bool)
    for row in np.flatnonzero(task.buried(poses, box_poses, task.profile.margin_m)):
        touching[row] = nearest_obstacle(task, poses[row], box_poses[row]).distance_m <= contact_gap_m(task.profile)
    return touching
