"""The robot's body, a row of discs as wide as the robot, and how far it is from the obstacles."""

from __future__ import annotations

from typing import Iterable, Sequence

import numpy as np
import shapely

from velodyne_eval.task.movers import mover_name
from velodyne_eval.task.profile import Body
from velodyne_eval.task.task import Obstacle, Task

CONTACT_GAP_M = 0.02  # From odometry, a smaller gap is a contact: the robot moves this far between two readings.


def disc_centres_m(body: Body) -> np.ndarray:
    """Return how far each of the body's discs is ahead of the base, from the rear to the front."""
    radius_m = body.robot_radius_m
    rear_m, front_m = sorted((radius_m - body.robot_rear_m, body.robot_front_m - radius_m))
    count = 2 + int(2 * (front_m - rear_m) / radius_m)  # They are at most half a radius apart.
    return np.linspace(rear_m, front_m, count)


def nearest_obstacle(
    task: Task, pose: Sequence[float], box_poses: np.ndarray, discs: Iterable[Sequence[float]] = ()
) -> Obstacle:
    """Find the obstacle that is nearest to the body; its distance is negative for an overlap. `discs` are movers."""
    x, y, yaw = pose
    centres = complex(x, y) + disc_centres_m(task.profile) * np.exp(1j * yaw)
    obstacles = [task.nearest_fixed(shapely.multipoints(np.column_stack([centres.real, centres.imag])))]
    for model, outline, (box_x, box_y, box_yaw) in zip(task.box_models, task.box_outlines, box_poses):
        if not outline.is_empty:
            local = (centres - complex(box_x, box_y)) * np.exp(-1j * box_yaw)
            distances_m = shapely.distance(outline, shapely.points(local.real, local.imag))
            obstacles.append(Obstacle(distances_m.min(), model))
    for number, (disc_x, disc_y, radius_m) in enumerate(discs):
        distances_m = np.abs(centres - complex(disc_x, disc_y))
        obstacles.append(Obstacle(distances_m.min() - radius_m, mover_name(number)))
    nearest = min(obstacles)
    return Obstacle(float(nearest.distance_m) - task.profile.robot_radius_m, nearest.model)
