"""The local goal: a point on the shortest path from where the robot now is, as a global planner would give it."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from velodyne_eval.task.contract import Scenario
from velodyne_eval.task.task import Task


class LocalGoals:
    """Finds the local goals of a batch of episodes. The path avoids what is fixed and the boxes, but no mover."""

    def __init__(self, task: Task, slots: int) -> None:
        self._task = task
        self._box_poses = np.zeros((slots, len(task.box_models), 3))
        self._goals = np.zeros((slots, 2))
        self._path_ends = np.zeros((slots, 2))  # The goals, or as near to them as the robot can come.
        self._points = np.zeros((slots, 2))

    def reset(self, slots: np.ndarray, scenarios: Sequence[Scenario]) -> None:
        """Begin these scenarios in these slots."""
        finder = self._task.path_finder
        box_poses = self._task.box_poses(scenarios)
        ends = np.array([(*scenario.start[:2], *scenario.goal) for scenario in scenarios], np.float64)
        self._box_poses[slots] = box_poses
        self._goals[slots] = ends[:, 2:]
        self._points[slots] = ends[:, 2:]
        has_no_path = np.isnan(finder.points_ahead(ends, box_poses, 0.0)[:, 0])
        for row in np.flatnonzero(has_no_path):
            ends[row] = finder.free_ends(ends[row], box_poses[row])
        self._path_ends[slots] = ends[:, 2:]
        self.find(slots, ends[:, :2])

    def find(self, slots: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Return each robot's local goal. One that is too near an obstacle to have a path keeps its last."""
        path_ends = self._path_ends[slots]
        ends = np.hstack([positions, path_ends])
        points = self._task.path_finder.points_ahead(ends, self._box_poses[slots], self._task.profile.local_goal_m)
        is_at_the_end = np.isclose(points, path_ends).all(axis=1)
        points[is_at_the_end] = self._goals[slots[is_at_the_end]]
        has_path = np.isfinite(points[:, 0])
        self._points[slots[has_path]] = points[has_path]
        return np.asarray(self._points[slots])
