"""The robot's body, a row of discs as wide as the robot, and how far it is from the obstacles."""

from __future__ import annotations

from typing import Any, Iterable, Sequence

import numpy as np
import shapely

from velodyne_eval.task.movers import mover_name
from velodyne_eval.task.profile import Robot
from velodyne_eval.task.task import Task

CONTACT_GAP_M = 0.02  # From odometry, a smaller gap is a contact: the robot moves this far between two readings.


def disc_centres_m(robot: Robot) -> np.ndarray:
    """From the rear to the front, measured ahead of the base."""
    radius_m = robot.robot_radius_m
    rear, front = sorted((radius_m - robot.robot_rear_m, robot.robot_front_m - radius_m))
    return np.linspace(rear, front, 2 + int(2 * (front - rear) / radius_m))


def nearest_obstacle(
    task: Task, pose: Sequence[float], box_poses: np.ndarray, discs: Iterable[Any] = ()
) -> tuple[float, str]:
    """The gap between the body and the nearest obstacle, which is negative for an overlap, and that model's name."""
    x, y, yaw = pose
    centres = complex(x, y) + disc_centres_m(task.profile) * np.exp(1j * yaw)
    found = [task.nearest_fixed(shapely.multipoints(np.column_stack([centres.real, centres.imag])))]
    for model, outline, (box_x, box_y, box_yaw) in zip(task.box_models, task.box_outlines, box_poses):
        local = (centres - complex(box_x, box_y)) * np.exp(-1j * box_yaw)
        if not outline.is_empty:
            found.append((shapely.distance(outline, shapely.points(local.real, local.imag)).min(), model))
    for number, (disc_x, disc_y, radius_m) in enumerate(discs):
        found.append((np.abs(centres - complex(disc_x, disc_y)).min() - radius_m, mover_name(number)))
    distance_m, model = min(found)
    return float(distance_m) - task.profile.robot_radius_m, model
