"""The built-in simulator in process: any number of episodes, each in a world of its own."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from velodyne_eval.sim.drive import Drive
from velodyne_eval.sim.lidar import Lidar
from velodyne_eval.sim.robot_row import CONTACT, CONTACT_TIME, CONTACT_X, SPEED, YAW, YAW_RATE
from velodyne_eval.task.beams import scan_steps, skips_steps
from velodyne_eval.task.contract import ONLY_SLOT, Reading, Scenario, scenario_keys
from velodyne_eval.task.movers import discs_at, tracks_of, with_tracks
from velodyne_eval.task.parts import SPEED_PARTS
from velodyne_eval.task.randomness import scramble
from velodyne_eval.task.task import Task


class BuiltinBackend:
    """The `Backend` of the built-in simulator, which plays one episode in each of its slots."""

    def __init__(self, task: Task, seed: int, slots: int = 1) -> None:
        self.seed = seed
        self._task = task
        self._lidar = Lidar.of(task)
        self._drive = Drive(task)
        self._robots = self._drive.robots_at_rest(slots)
        self._box_poses = np.zeros((slots, len(task.box_models), 3))
        self._noise_keys = np.zeros(slots, np.uint64)
        self._steps = np.zeros(slots, np.int64)
        self._tracks = np.zeros((slots, 0, 0))
        self._scan_poses = np.zeros((slots, 3))  # Where a slow lidar took its latest scan.
        self._measures_speeds = any(part in SPEED_PARTS for part in task.profile.parts)

    def reset(self, slots: np.ndarray, scenarios: Sequence[Scenario]) -> Reading:
        starts = np.array([scenario.start for scenario in scenarios], np.float64)
        self._robots[slots] = 0
        self._robots[slots, : YAW + 1] = starts
        self._box_poses[slots] = self._task.box_poses(scenarios)
        self._noise_keys[slots] = scenario_keys(self.seed, scenarios)
        self._tracks = with_tracks(self._tracks, slots, tracks_of([scenario.movers for scenario in scenarios]))
        self._steps[slots] = 0
        return self._sense(slots, starts, self._steps[slots])

    def step(self, slots: np.ndarray, commands: np.ndarray) -> Reading:
        poses = self._drive.advance(
            self._robots, slots, commands, self._box_poses, self._drive.ticks_per_step, self._tracks
        )
        steps = self._steps[slots] + 1
        self._steps[slots] = steps
        return self._sense(slots, poses, steps)

    def first_contacts(self, slots: np.ndarray) -> np.ndarray:
        has_touched = self._robots[slots, CONTACT] > 0
        return np.where(has_touched[:, None], self._robots[slots, CONTACT_X : CONTACT_TIME + 1], np.nan)

    def bins_along(self, scenario: Scenario, poses: np.ndarray, older_noise: bool = False) -> np.ndarray:
        """Return the bins that an episode saw at its successive poses, noise included.

        With `older_noise` they are made from whole scans, as the first `NOISE_REVISION` made some.
        """
        self.reset(ONLY_SLOT, [scenario])
        steps = scan_steps(self._task.profile, np.arange(len(poses)))
        slots = np.zeros_like(steps)
        poses = np.ascontiguousarray(poses[steps], np.float64)
        if older_noise:
            keys, discs = self._keys_and_discs(slots, steps)
            each_discs = [None] * len(poses) if discs is None else discs
            scans = map(self._lidar.scan, poses, self._box_poses[slots], keys.tolist(), each_discs)
            return np.array([self._lidar.reduce(scan) for scan in scans], np.float32)
        bins_m, _ = self._scan(slots, poses, steps)
        return bins_m

    def _sense(self, slots: np.ndarray, poses: np.ndarray, steps: np.ndarray) -> Reading:
        profile = self._task.profile
        if skips_steps(profile):
            scanned_at = scan_steps(profile, steps)
            is_new = scanned_at == steps
            self._scan_poses[slots[is_new]] = poses[is_new]
            bins_m, medians_m = self._scan(slots, self._scan_poses[slots], scanned_at)
        else:
            bins_m, medians_m = self._scan(slots, poses, steps)
        speeds = self._robots[slots, SPEED : YAW_RATE + 1] if self._measures_speeds else None
        return Reading(bins_m, poses, steps * profile.step_s, speeds=speeds, medians_m=medians_m)

    def _scan(self, slots: np.ndarray, poses: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the bins that are seen from these poses at these steps, and their medians if the state has those."""
        keys, discs = self._keys_and_discs(slots, steps)
        if self._task.profile.bin_reduction == "median":
            return self._lidar.bins_and_medians(slots, poses, self._box_poses, keys, discs)
        return self._lidar.bins(slots, poses, self._box_poses, keys, discs), None

    def _keys_and_discs(self, slots: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the noise keys of these steps, and where the movers then are, if there are any."""
        keys = scramble(self._noise_keys[slots] + steps.view(np.uint64))
        discs = discs_at(self._tracks, slots, steps * self._task.profile.step_s) if self._tracks.size else None
        return keys, discs
