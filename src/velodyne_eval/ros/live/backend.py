"""A live simulator as a batch of one. Gazebo and the built-in simulator's node are driven alike."""

from __future__ import annotations

import math
import time
from contextlib import suppress
from functools import partial
from typing import Any, Sequence

import numpy as np

from velodyne_eval.errors import EpisodeSpoiled, SimulatorFault
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.rollout.trace import ControllerAnswers
from velodyne_eval.ros.live import stalls
from velodyne_eval.ros.live.live_movers import LiveMovers
from velodyne_eval.ros.transport.connection import Connection, stamp_s
from velodyne_eval.ros.transport.messages import Motion, read_bins, read_odometry
from velodyne_eval.task.body import CONTACT_GAP_M, disc_centres_m, nearest_obstacle
from velodyne_eval.task.contract import Reading, Scenario
from velodyne_eval.task.movers import discs_of
from velodyne_eval.task.task import Task
from velodyne_eval.world.floor_plan import standing_z_m

REST_M_S, REST_RAD_S = 0.01, 0.03  # Just above the jitter of a robot that rests in Gazebo.
START_TOLERANCE_M, START_TOLERANCE_RAD = 0.05, 0.05  # A placed robot settles by less.
FLIPPED_RAD = math.radians(45)  # Hard braking pitches it by far less.
LONGEST_STEP = 3.5  # In steps. A robot that drove blind for longer was not under the policy's control.
_BRAKE_S = 4.0  # Simulated.
_FLUSH_M_S, _FLUSHED_M_S = 0.09, 0.12  # The reference's wheels take a whole step to go from this to its opposite.
# The shortest ending that left both setpoints under 0.01 m/s in each of 4,000 simulated flushes of Gazebo's ramp.
_LAST_FLUSH_M_S = 0.018, -0.071
ODOMETRY_LAG_S = 0.025  # Odometry comes every 0.02 s, so some reading this near to the scan is already on its way.
_CLOSE_WALL_S, _CLOSE_ANSWER_WALL_S = 7.0, 1.5  # roslaunch allows 15 s in all after Ctrl-C.


def at_rest(motion: Motion) -> bool:
    return motion.speed_m_s < REST_M_S and abs(motion.yaw_rate_rad_s) < REST_RAD_S


class LiveBackend:
    def __init__(self, task: Task, sim: Connection) -> None:
        self._task, self.connection = task, sim
        self._scan: Any = None
        self._first_stamp: Any = None
        self._contact = np.full((1, 4), np.nan)
        self.movers = LiveMovers(sim, task.world.floor_m)

    def connect(self, timeout_wall_s: float) -> None:
        """Run the simulator, braking, until commands are heard and both sensors have arrived.

        A message that is sent before its connection exists is lost, and a paused simulator sends no other.
        """
        sim, ends_at = self.connection, time.monotonic() + timeout_wall_s
        sim.wait(lambda: sim.is_heard, min(timeout_wall_s, 2.0))
        while not (sim.is_heard and len(sim.scans) > 2 and sim.odometry) and time.monotonic() < ends_at:
            seen = sim.scans[-1] if sim.scans else None
            sim.command(0.0, 0.0)
            sim.unpause()
            sim.wait(partial(_has_newer_scan, sim, seen), 0.3)
        sim.pause()

    def reset(self, slots: np.ndarray, scenarios: Sequence[Scenario]) -> Reading:
        (scenario,), sim, profile = scenarios, self.connection, self._task.profile
        sim.reset_world()
        sim.place(profile.robot_model, *scenario.start, z=self._task.world.floor_m)  # Where it has room to stop.
        self._stop_wheels()
        sim.announce_repeat(scenario.repeat)
        sim.place(profile.robot_model, *scenario.start, z=self._task.world.floor_m)
        for model, (x, y) in zip(self._task.box_models, scenario.boxes):
            sim.place(model, x, y, 0.0, z=standing_z_m(self._task.world, model))
        self.movers.reset(scenario.movers)
        # The first scan after a teleport usually shows the place before it.
        sound_after_s = sim.now_s + sim.scan_period_s + 1e-6
        for _ in range(math.ceil(_BRAKE_S / profile.step_s)):
            motion = self._advance(0.0, 0.0)
            if stamp_s(self._scan) > sound_after_s and at_rest(motion):
                break
        else:
            raise EpisodeSpoiled("after a reset the robot did not come to rest with a fresh scan.")
        _require_start(motion, scenario)
        return self._begin(scenario, motion)

    def _stop_wheels(self) -> None:
        """The wheels keep their speed through a reset, and Gazebo's drive plugin keeps a setpoint for each.

        That moves only while neither wheel is at its target, so a zero command leaves it where it was, and it would
        bend the next start. A small command that changes sign at each step keeps both on their way to zero.
        """
        sim, steps = self.connection, math.ceil(_BRAKE_S / self._task.profile.step_s)
        half_track_m = self._task.profile.track_m / 2
        for step in range(steps):
            since_s = sim.now_s
            self._advance(_FLUSH_M_S * (-1) ** step, 0.0)
            motions = [read_odometry(each) for each in sim.odometry_after(since_s)]
            fastest_m_s = max((each.speed_m_s + abs(each.yaw_rate_rad_s) * half_track_m for each in motions), default=1)
            if step and fastest_m_s < _FLUSHED_M_S:
                break
        for speed_m_s in _LAST_FLUSH_M_S:
            self._advance(-speed_m_s * (-1) ** step, 0.0)
        for _ in range(steps):
            if at_rest(self._advance(0.0, 0.0)):
                break

    def _begin(self, scenario: Scenario, motion: Motion) -> Reading:
        """The episode's time starts at the latest scan."""
        self._first_stamp = self._scan.header.stamp
        self._box_poses, self._contact = self._task.box_poses([scenario])[0], np.full((1, 4), np.nan)
        self._scenario = scenario
        self._judged_s, self._free = stamp_s(self._scan), (motion.pose, 0.0)
        return self._reading(motion)

    def step(self, slots: np.ndarray, commands: np.ndarray) -> Reading:
        before_s = stamp_s(self._scan)
        self.movers.place(
            before_s - self._first_stamp.to_sec() + self._task.profile.step_s
        )  # Where the next scan sees them.
        motion = self._advance(*commands[0].tolist())
        took_s = stamp_s(self._scan) - before_s
        if took_s > LONGEST_STEP * self._task.profile.step_s:
            raise EpisodeSpoiled(f"a step took {took_s:.2f} s of simulated time, not {self._task.profile.step_s} s.")
        self._look_for_contact()
        return self._reading(motion)

    def step_at_rest(self) -> Motion:
        """A step that belongs to no episode."""
        return self._advance(0.0, 0.0)

    def answers(self) -> ControllerAnswers | None:
        """How a controller answered in this episode, if there is one."""
        return None

    def first_contacts(self, slots: np.ndarray) -> np.ndarray:
        return self._contact

    def _look_for_contact(self) -> None:
        """At every pose that odometry has given since the last step, against the known world."""
        sim, until_s = self.connection, stamp_s(self._scan) + ODOMETRY_LAG_S
        readings = [each for each in sim.odometry_after(self._judged_s) if stamp_s(each) <= until_s]
        lever_m = np.abs(disc_centres_m(self._task.profile)).max()
        for reading in readings:
            pose, self._judged_s = read_odometry(reading).pose, stamp_s(reading)
            last, free_m = self._free  # The last pose that was measured, and how far it was from a contact.
            moved_m = math.dist(pose[:2], last[:2]) + abs(pose[2] - last[2]) * lever_m
            if np.isnan(self._contact[0, 0]) and (moved_m >= free_m or self._scenario.movers):
                time_s = self._judged_s - self._first_stamp.to_sec()
                discs = discs_of(self._scenario.movers, [time_s])[0]
                self._free = pose, nearest_obstacle(self._task, pose, self._box_poses, discs)[0] - CONTACT_GAP_M
                if self._free[1] <= 0:
                    self._contact = np.array([[*pose, time_s]])

    def close(self, anyones_movers: bool = False) -> None:
        """Brake to rest and pause, as far as the simulator still allows. A command never expires by itself."""
        sim = self.connection
        sim.stop, sim.stall_wall_s = Stop(), min(sim.stall_wall_s, _CLOSE_ANSWER_WALL_S)
        with suppress(SimulatorFault):
            self._brake_without_scans()
        with suppress(SimulatorFault):
            sim.pause()
        with suppress(SimulatorFault):
            self.movers.remove(sim.world_properties().model_names if anyones_movers else None)
        sim.close()

    def _brake_without_scans(self) -> None:
        """Until odometry shows rest or, if it cannot, until the clock shows that the robot has had long enough."""
        sim, ends_at, braked_s = self.connection, time.monotonic() + _CLOSE_WALL_S, 0.0
        while time.monotonic() < ends_at and braked_s < _BRAKE_S:
            before_s = sim.clock_s
            sim.forget()
            sim.command(0.0, 0.0)
            sim.unpause()
            with suppress(SimulatorFault):
                if sim.wait(lambda: sim.odometry, 0.1) and at_rest(read_odometry(sim.odometry[-1])):
                    return
                if not sim.wait(lambda: sim.clock_s or sim.odometry, sim.stall_wall_s):
                    return
            braked_s += max(0.0, sim.clock_s - before_s) if before_s else 0.0

    def _advance(self, linear_m_s: float, angular_rad_s: float) -> Motion:
        """Send a command and run for one step, as the scans' stamps tell it, at whatever speed the simulator goes."""
        sim, profile = self.connection, self._task.profile
        seen_s = stamp_s(sim.scans[-1]) if sim.scans else -math.inf
        seen_odometry_s = stamp_s(sim.odometry[-1]) if sim.odometry else -math.inf
        due_s = seen_s + 1e-6
        if self._scan is not None:
            due_s = max(due_s, stamp_s(self._scan) + profile.step_s - sim.scan_period_s / 2)
        sim.command(linear_m_s, angular_rad_s)
        sim.unpause()
        scan = sim.wait(lambda: next((scan for scan in sim.scans if stamp_s(scan) >= due_s), None), sim.stall_wall_s)
        if scan is None:
            raise stalls.no_scan(sim)
        fresh_s = max(stamp_s(scan) - ODOMETRY_LAG_S, seen_odometry_s + 1e-6)
        if not sim.wait(lambda: sim.odometry and stamp_s(sim.odometry[-1]) >= fresh_s, sim.stall_wall_s):
            raise stalls.no_odometry(sim)
        sim.pause()
        self._scan, self._odometry = scan, sim.wait(lambda: odometry_at(sim, stamp_s(scan)), 0)
        return read_odometry(self._odometry)

    def _reading(self, motion: Motion) -> Reading:
        if motion.tilt_rad > FLIPPED_RAD:
            raise EpisodeSpoiled(f"the robot is flipped ({math.degrees(motion.tilt_rad):.0f} degrees from upright).")
        bins_m = read_bins(self._task.profile, self._scan)
        time_s = (self._scan.header.stamp - self._first_stamp).to_sec()
        age_s = max(0.0, self.connection.clock_s - stamp_s(self._scan))
        return Reading(bins_m[None], np.array([motion.pose]), np.array([time_s]), age_s)


def _has_newer_scan(sim: Connection, seen: Any) -> bool:
    return bool(sim.scans and sim.scans[-1] is not seen and sim.odometry)


def odometry_at(sim: Connection, scan_s: float) -> Any:
    """The newest reading that still belongs with the scan, however far the simulator ran on before it paused."""
    near = (each for each in reversed(sim.odometry) if stamp_s(each) <= scan_s + ODOMETRY_LAG_S)
    found = next(near, sim.odometry[-1])
    return found if stamp_s(found) >= scan_s - ODOMETRY_LAG_S else sim.odometry[-1]


def _require_start(motion: Motion, scenario: Scenario) -> None:
    off_m = math.dist(motion.pose[:2], scenario.start[:2])
    off_rad = abs(math.remainder(motion.pose[2] - scenario.start[2], math.tau))
    if off_m > START_TOLERANCE_M or off_rad > START_TOLERANCE_RAD:
        raise EpisodeSpoiled(f"after a reset, odometry is {off_m:.2f} m and {off_rad:.2f} rad from the start.")
