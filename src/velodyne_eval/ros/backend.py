"""A live simulator as a batch of one. Gazebo and the built-in simulator's node are driven alike."""

from __future__ import annotations

import math
import time
from contextlib import suppress
from typing import Any, Sequence

import numpy as np

from velodyne_eval.errors import EpisodeSpoiled, SimulatorFault
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.ros.link import Link, stamp_s
from velodyne_eval.ros.messages import Motion, read_bins, read_odometry
from velodyne_eval.task.contract import Reading, Scenario
from velodyne_eval.task.task import Task

REST_M_S, REST_RAD_S = 0.01, 0.03
START_TOLERANCE_M, START_TOLERANCE_RAD = 0.05, 0.05
FLIPPED_RAD = math.radians(45)
LONGEST_STEP = 3.5  # In steps. A robot that drove blind for longer was not under the policy's control.
_BRAKE_S = 4.0  # Simulated.
_ODOMETRY_LAG_S = 0.025  # Odometry comes every 0.02 s, so some reading this near to the scan is already on its way.
_CLOSE_WALL_S, _CLOSE_ANSWER_WALL_S = 7.0, 1.5  # roslaunch allows 15 s in all after Ctrl-C.


def at_rest(motion: Motion) -> bool:
    return motion.speed_m_s < REST_M_S and abs(motion.yaw_rate_rad_s) < REST_RAD_S


class LiveBackend:
    def __init__(self, task: Task, link: Link) -> None:
        self._task, self.link = task, link
        self._scan: Any = None
        self._first_stamp: Any = None

    def connect(self, timeout_wall_s: float) -> None:
        """Run the simulator, braking, until commands are heard and both sensors have arrived.

        A message that is sent before its connection exists is lost, and a paused simulator sends no other.
        """
        link, ends_at = self.link, time.monotonic() + timeout_wall_s
        link.wait(lambda: link.is_heard, min(timeout_wall_s, 2.0))
        while not (link.is_heard and len(link.scans) > 2 and link.odometry) and time.monotonic() < ends_at:
            self._idle_briefly()
        link.pause()

    def _idle_briefly(self) -> None:
        link = self.link
        seen = link.scans[-1] if link.scans else None
        link.command(0.0, 0.0)
        link.unpause()
        link.wait(lambda: link.scans and link.scans[-1] is not seen and link.odometry, 0.3)

    def reset(self, scenarios: Sequence[Scenario]) -> Reading:
        (scenario,), link, profile = scenarios, self.link, self._task.profile
        # The wheels keep their speed through a reset, so the robot is stopped before it.
        for _ in range(math.ceil(_BRAKE_S / profile.step_s)):
            if at_rest(self._advance(0.0, 0.0)):
                break
        link.reset_world()
        link.place(profile.robot_model, *scenario.start, z=0.0)
        for model, (x, y) in zip(self._task.box_models, scenario.boxes):
            link.place(model, x, y, 0.0, z=self._task.world.models[model][2])
        # The first scan after a teleport usually shows the place before it.
        sound_after_s = link.world_properties().sim_time + link.scan_period_s + 1e-6
        for _ in range(math.ceil(_BRAKE_S / profile.step_s)):
            motion = self._advance(0.0, 0.0)
            if stamp_s(self._scan) > sound_after_s and at_rest(motion):
                break
        else:
            raise EpisodeSpoiled("after a reset the robot did not come to rest with a fresh scan.")
        _require_start(motion, scenario)
        self._first_stamp = self._scan.header.stamp
        return self._reading(motion)

    def step(self, episodes: np.ndarray, commands: np.ndarray) -> Reading:
        before_s = stamp_s(self._scan)
        motion = self._advance(*commands[0].tolist())
        took_s = stamp_s(self._scan) - before_s
        if took_s > LONGEST_STEP * self._task.profile.step_s:
            raise EpisodeSpoiled(f"a step took {took_s:.2f} s of simulated time, not {self._task.profile.step_s} s.")
        return self._reading(motion)

    def close(self) -> None:
        """Brake to rest and pause, as far as the simulator still allows. A command never expires by itself."""
        link = self.link
        link.stop, link.stall_wall_s = Stop(), min(link.stall_wall_s, _CLOSE_ANSWER_WALL_S)
        with suppress(SimulatorFault):
            self._brake_without_scans()
        with suppress(SimulatorFault):
            link.pause()
        link.close()

    def _brake_without_scans(self) -> None:
        """Until odometry shows rest or, if it cannot, until the clock shows that the robot has had long enough."""
        link, ends_at, braked_s = self.link, time.monotonic() + _CLOSE_WALL_S, 0.0
        while time.monotonic() < ends_at and braked_s < _BRAKE_S:
            before_s = link.clock_s
            link.forget()
            link.command(0.0, 0.0)
            link.unpause()
            with suppress(SimulatorFault):
                if link.wait(lambda: link.odometry, 0.1) and at_rest(read_odometry(link.odometry[-1])):
                    return
                if not link.wait(lambda: link.clock_s or link.odometry, link.stall_wall_s):
                    return
            braked_s += max(0.0, link.clock_s - before_s) if before_s else 0.0

    def _advance(self, linear_m_s: float, angular_rad_s: float) -> Motion:
        """Send a command and run for one step, as the scans' stamps tell it, at whatever speed the simulator goes."""
        link, profile = self.link, self._task.profile
        seen_s = stamp_s(link.scans[-1]) if link.scans else -math.inf
        seen_odometry_s = stamp_s(link.odometry[-1]) if link.odometry else -math.inf
        due_s = seen_s + 1e-6
        if self._scan is not None:
            due_s = max(due_s, stamp_s(self._scan) + profile.step_s - link.scan_period_s / 2)
        link.command(linear_m_s, angular_rad_s)
        link.unpause()
        scan = link.wait(lambda: next((scan for scan in link.scans if stamp_s(scan) >= due_s), None), link.stall_wall_s)
        if scan is None:
            running = link.odometry and stamp_s(link.odometry[-1]) > seen_odometry_s
            cause = "although odometry goes on" if running else "and no odometry: the simulator is frozen or gone"
            raise SimulatorFault(f"No scan came on {profile.scan_topic} for {link.stall_wall_s:g} s, {cause}.")
        fresh_s = max(stamp_s(scan) - _ODOMETRY_LAG_S, seen_odometry_s + 1e-6)
        if not link.wait(lambda: link.odometry and stamp_s(link.odometry[-1]) >= fresh_s, link.stall_wall_s):
            raise SimulatorFault(f"No odometry came on {profile.odom_topic} for {link.stall_wall_s:g} s.")
        link.pause()
        self._scan = scan
        return read_odometry(link.wait(lambda: _odometry_at(link, stamp_s(scan)), 0))

    def _reading(self, motion: Motion) -> Reading:
        if motion.tilt_rad > FLIPPED_RAD:
            raise EpisodeSpoiled(f"the robot is flipped ({math.degrees(motion.tilt_rad):.0f} degrees from upright).")
        bins_m = read_bins(self._task.profile, self._scan)
        time_s = (self._scan.header.stamp - self._first_stamp).to_sec()
        age_s = max(0.0, self.link.clock_s - stamp_s(self._scan))
        return Reading(bins_m[None], np.array([motion.pose]), np.array([time_s]), age_s)


def _odometry_at(link: Link, scan_s: float) -> Any:
    """The newest reading that still belongs with the scan, however far the simulator ran on before it paused."""
    near = (each for each in reversed(link.odometry) if stamp_s(each) <= scan_s + _ODOMETRY_LAG_S)
    found = next(near, link.odometry[-1])
    return found if stamp_s(found) >= scan_s - _ODOMETRY_LAG_S else link.odometry[-1]


def _require_start(motion: Motion, scenario: Scenario) -> None:
    off_m = math.dist(motion.pose[:2], scenario.start[:2])
    off_rad = abs(math.remainder(motion.pose[2] - scenario.start[2], math.tau))
    if off_m > START_TOLERANCE_M or off_rad > START_TOLERANCE_RAD:
        raise EpisodeSpoiled(f"after a reset, odometry is {off_m:.2f} m and {off_rad:.2f} rad from the start.")
