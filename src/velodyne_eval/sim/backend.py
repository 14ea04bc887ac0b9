"""The built-in simulator in process: any number of episodes, each in a world of its own."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from velodyne_eval.sim.drive import COLUMNS, Drive
from velodyne_eval.sim.lidar import Lidar, noise_keys
from velodyne_eval.task.contract import Reading, Scenario
from velodyne_eval.task.randomness import scramble
from velodyne_eval.task.task import Task


class BuiltinBackend:
    def __init__(self, task: Task, seed: int) -> None:
        self.seed = seed
        self._task = task
        self._lidar = Lidar(task)
        self._drive = Drive(task)

    def reset(self, scenarios: Sequence[Scenario]) -> Reading:
        count = len(scenarios)
        self._robots = np.zeros((count, COLUMNS))
        self._box_poses = np.zeros((count, len(self._task.box_models), 3))
        self._noise_keys = np.zeros(count, np.uint64)
        self._steps = np.zeros(count, np.int64)
        return self.restart(np.arange(count), scenarios)

    def restart(self, episodes: np.ndarray, scenarios: Sequence[Scenario]) -> Reading:
        """Start new scenarios in some places of the batch, leaving the others as they are."""
        starts = np.array([each.start for each in scenarios], np.float64)
        self._robots[episodes] = 0
        self._robots[episodes, :3] = starts
        self._box_poses[episodes] = self._task.box_poses(scenarios)
        self._noise_keys[episodes] = noise_keys(self.seed, starts)
        self._steps[episodes] = 0
        return self._sense(episodes, starts, self._steps[episodes])

    def step(self, episodes: np.ndarray, commands: np.ndarray) -> Reading:
        poses = self._drive.advance(self._robots, episodes, commands, self._box_poses, self._drive.ticks_per_step)
        self._steps[episodes] = steps = self._steps[episodes] + 1
        return self._sense(episodes, poses, steps)

    def close(self) -> None:
        """Nothing moves between steps."""

    def bins_along(self, scenario: Scenario, poses: np.ndarray) -> np.ndarray:
        """The bins that an episode saw at its successive poses, noise included."""
        self.reset([scenario])
        steps = np.arange(len(poses))
        return self._sense(np.zeros_like(steps), np.ascontiguousarray(poses, np.float64), steps).bins_m

    def _sense(self, episodes: np.ndarray, poses: np.ndarray, steps: np.ndarray) -> Reading:
        bins_m = self._lidar.bins(
            episodes, poses, self._box_poses, scramble(self._noise_keys[episodes] + steps.view("u8"))
        )
        return Reading(bins_m, poses, steps * self._task.profile.step_s)
