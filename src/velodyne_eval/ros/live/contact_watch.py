"""Find the first contact of a live episode from odometry and the known world, because no sensor reports one."""

from __future__ import annotations

import math

import numpy as np

from velodyne_eval.ros.transport.connection import ODOMETRY_LAG_S, Connection, stamp_s
from velodyne_eval.ros.transport.messages import read_odometry
from velodyne_eval.task.body import body_core, contact_gap_m, nearest_obstacle
from velodyne_eval.task.contract import Scenario
from velodyne_eval.task.movers import discs_of
from velodyne_eval.task.task import Task


class ContactWatch:
    """Follows the body through one episode, which began at `start_pose` at the simulated time `start_s`."""

    def __init__(self, task: Task, scenario: Scenario, start_pose: tuple[float, float, float], start_s: float) -> None:
        self.first_contact: np.ndarray | None = None  # x, y, yaw and the episode's time.
        self._task = task
        self._movers = scenario.movers
        self._box_poses = task.box_poses([scenario])[0]
        self._lever_m = body_core(task.profile).lever_m
        self._start_s = start_s
        self._seen_until_s = start_s
        # Measuring is slow, so it is done again only once the body has moved as far as it then was from a contact.
        self._measured_pose = start_pose
        self._measured_gap_m = 0.0

    def catch_up(self, sim: Connection, until_s: float) -> None:
        """Look for a contact at every pose that odometry has given since the last call, up to this time."""
        for odometry in sim.odometry_after(self._seen_until_s):
            if stamp_s(odometry) > until_s + ODOMETRY_LAG_S:
                break
            self._seen_until_s = stamp_s(odometry)
            pose = read_odometry(odometry).pose
            if self.first_contact is None and self._may_touch(pose):
                self._measure(pose, self._seen_until_s - self._start_s)

    def _may_touch(self, pose: tuple[float, float, float]) -> bool:
        if self._movers:
            return True
        turned_rad = abs(pose[2] - self._measured_pose[2])
        moved_m = math.dist(pose[:2], self._measured_pose[:2]) + turned_rad * self._lever_m
        return bool(moved_m >= self._measured_gap_m)

    def _measure(self, pose: tuple[float, float, float], time_s: float) -> None:
        discs = discs_of(self._movers, [time_s])[0]
        gap_m, _ = nearest_obstacle(self._task, pose, self._box_poses, discs)
        self._measured_pose = pose
        self._measured_gap_m = gap_m - contact_gap_m(self._task.profile)
        if self._measured_gap_m <= 0:
            self.first_contact = np.array([*pose, time_s])
