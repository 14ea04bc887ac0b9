"""A live simulator as a batch of one. Gazebo and the built-in simulator's node are driven alike."""

from __future__ import annotations

import math
import time
from contextlib import suppress
from functools import partial
from typing import Sequence

import numpy as np

from velodyne_eval.errors import EpisodeSpoiled, SimulatorFault
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.rollout.trace import ControllerAnswers
from velodyne_eval.ros.live.contact_watch import ContactWatch
from velodyne_eval.ros.live.live_movers import LiveMovers
from velodyne_eval.ros.live.pacing import ODOMETRY_EARLY_S, StepMessages, make_pacer
from velodyne_eval.ros.transport.connection import Connection, stamp_s
from velodyne_eval.ros.transport.messages import Motion, Scan, make_reading, read_odometry
from velodyne_eval.task.beams import lidar_period_s
from velodyne_eval.task.contract import Reading, Scenario
from velodyne_eval.task.profile import Wheels
from velodyne_eval.task.task import Task
from velodyne_eval.world.floor_plan import standing_z_m

# Just above the jitter of a robot that rests in Gazebo.
REST_M_S = 0.01
REST_RAD_S = 0.03
# A placed robot settles by less.
START_TOLERANCE_M = 0.05
START_TOLERANCE_RAD = 0.05
FLIPPED_RAD = math.radians(45)  # Hard braking pitches the robot by far less.
LONGEST_STEP = 3.5  # In steps. A robot that drove blind for longer was not under the policy's control.

_BRAKE_S = 4.0  # The simulated time that a robot is given to come to rest, beyond what its limits need.
_STOPPED = 0.002  # In m/s or rad/s. A speed that only decays has ended here.
_FLUSH_M_S = 0.09  # The reference's wheels take a whole step to go from this to its opposite.
_FLUSHED_M_S = 0.12  # A wheel that stays below this speed follows the flush.
# The shortest ending that left both setpoints under 0.01 m/s in each of 4,000 simulated flushes of Gazebo's ramp.
_LAST_FLUSH_M_S = (0.018, -0.071)

_TIME_DECIMALS = 9  # A stamp counts nanoseconds.
_SCANS_TO_CONNECT = 3  # Enough to tell their period.
_SCANS_TO_SETTLE = 4  # A stale one, a sound one, one to begin on, and a spare.
_SUBSCRIBER_WALL_S = 2.0  # The first wait for the simulator to subscribe to our commands.
_CONNECTING_SCAN_WALL_S = 0.3  # After this long without a scan, the command and the unpause are sent again.
_BRAKING_ODOMETRY_WALL_S = 0.1  # The wait for odometry before the command to brake is sent again.
# roslaunch allows 15 s in all after Ctrl-C.
_CLOSE_WALL_S = 7.0
_CLOSE_ANSWER_WALL_S = 1.5


def at_rest(motion: Motion) -> bool:
    return motion.speed_m_s < REST_M_S and abs(motion.yaw_rate_rad_s) < REST_RAD_S


def stopping_s(wheels: Wheels, commands: Sequence[float]) -> float:
    """Return how long a limited drive may need to stop after a linear and an angular command of these sizes."""
    accelerations = wheels.linear_acceleration_m_s2, wheels.angular_acceleration_rad_s2
    longest_s = 0.0
    for speed, acceleration in zip(wheels.steady_speeds(*commands), accelerations):
        ramp_s = speed / acceleration if acceleration else 0.0
        decay_s = wheels.drive_lag_s * math.log(max(speed / _STOPPED, 1))
        longest_s = max(longest_s, ramp_s + decay_s)
    return wheels.drive_delay_s + longest_s


class LiveBackend:
    """A `Backend` with one slot, on a simulator that it unpauses for each step and pauses again."""

    def __init__(self, task: Task, sim: Connection) -> None:
        self.connection = sim
        self.movers = LiveMovers(sim, task.world.floor_m)
        self._task = task
        self._pacer = make_pacer(sim)
        self._brake_steps = math.ceil(_BRAKE_S / task.profile.step_s)
        self._largest_commands = np.zeros(2)  # Linear and angular, since the robot last stood.
        self._first_s = 0.0  # When the episode began, on the simulator's clock.
        self._time_s = 0.0  # The episode's time, at its last reading.
        self._contacts: ContactWatch | None = None

    def connect(self, timeout_wall_s: float) -> None:
        """Run the simulator, braking, until commands are heard and both sensors have arrived.

        A message that is sent before its connection exists is lost, and a paused simulator sends no other.
        """
        sim = self.connection
        ends_at = time.monotonic() + timeout_wall_s
        sim.wait(lambda: sim.is_heard, min(timeout_wall_s, _SUBSCRIBER_WALL_S))
        while not _is_connected(sim) and time.monotonic() < ends_at:
            if sim.profile.lidar_rate_hz:
                has_stepped = partial(_has_odometry_after, sim, sim.newest_odometry_s + sim.profile.step_s)
            else:
                has_stepped = partial(_has_odometry_and_another_scan, sim, sim.scans[-1] if sim.scans else None)
            sim.command(0.0, 0.0)
            sim.unpause()
            sim.wait(has_stepped, _CONNECTING_SCAN_WALL_S)
        sim.pause()
        self._pacer.restart()

    def reset(self, slots: np.ndarray, scenarios: Sequence[Scenario]) -> Reading:
        """Set up the one scenario, and return the first reading of the robot at rest at its start."""
        (scenario,) = scenarios
        sim = self.connection
        sim.reset_world()
        self._place_robot(scenario)  # Where it has room to stop.
        self._pacer.restart()
        self._stop_wheels()
        sim.announce_repeat(scenario.repeat)
        self._place_robot(scenario)
        for model, (x, y) in zip(self._task.box_models, scenario.boxes):
            sim.place(model, x, y, 0.0, z=standing_z_m(self._task.world, model))
        self.movers.reset(scenario.movers)
        self._pacer.restart()
        senses = self._settle()
        _require_start(senses.motion, scenario)
        return self._begin(scenario, senses)

    def step(self, slots: np.ndarray, commands: np.ndarray) -> Reading:
        """Drive the robot for one step. Raise `EpisodeSpoiled` if that takes too long, or flips the robot."""
        assert self._contacts, "A reset comes before the first step."
        step_s = self._task.profile.step_s
        self.movers.place(self._time_s + step_s)  # Where the next scan sees them.
        linear_m_s, angular_rad_s = commands[0].tolist()
        senses = self._advance(linear_m_s, angular_rad_s * self._task.profile.turn_factor)
        took_s = senses.time_s - self._first_s - self._time_s
        if took_s > LONGEST_STEP * step_s:
            raise EpisodeSpoiled(f"a step took {took_s:.2f} s of simulated time, not {step_s} s.")
        self._contacts.catch_up(self.connection, senses.time_s)
        return self._reading(senses)

    def step_at_rest(self) -> StepMessages:
        """Take a step with a zero command that belongs to no episode."""
        return self._advance(0.0, 0.0)

    def answers(self) -> ControllerAnswers | None:
        """Return how an external controller answered in this episode, if one drove."""
        return None

    def first_contacts(self, slots: np.ndarray) -> np.ndarray:
        """Return one row with the pose and the time of the episode's first contact, or of NaN if there is none."""
        if self._contacts is None or self._contacts.first_contact is None:
            return np.full((1, 4), np.nan)
        return self._contacts.first_contact[None]

    def close(self, anyones_movers: bool = False) -> None:
        """Brake to rest and pause, as far as the simulator still allows, because a command never expires by itself.

        Our movers are removed and, with `anyones_movers`, also those that another process left.
        """
        sim = self.connection
        sim.stop = Stop()  # The run's own may be what ends the run, and would cut the braking short.
        sim.stall_wall_s = min(sim.stall_wall_s, _CLOSE_ANSWER_WALL_S)
        with suppress(SimulatorFault):
            _brake_without_scans(sim, stopping_s(self._task.profile, self._largest_commands.tolist()))
        with suppress(SimulatorFault):
            sim.pause()
        with suppress(SimulatorFault):
            self.movers.remove(sim.world_properties().model_names if anyones_movers else None)
        sim.close()

    def _place_robot(self, scenario: Scenario) -> None:
        x, y, yaw = scenario.start
        self.connection.place(self._task.profile.robot_model, x, y, yaw, z=self._task.world.floor_m)

    def _stop_wheels(self) -> None:
        """Bring the wheels to rest, and with them the setpoint that Gazebo's drive plugin keeps for each.

        The wheels keep their speed through a reset. A setpoint moves only while neither wheel is at its target, so a
        zero command leaves it where it was, and it would bend the next start. A small command that changes sign at
        each step, the flush, keeps both on their way to zero.
        """
        self._wait_out_commands()
        sign = 1
        for step in range(self._brake_steps):
            since_s = self.connection.now_s
            self._advance(sign * _FLUSH_M_S, 0.0)
            sign = -sign
            if step > 0 and self._fastest_wheel_m_s(since_s) < _FLUSHED_M_S:
                break
        for speed_m_s in _LAST_FLUSH_M_S:
            self._advance(sign * speed_m_s, 0.0)
        self._wait_out_commands()
        for _ in range(self._brake_steps):
            if at_rest(self.step_at_rest().motion):
                break

    def _wait_out_commands(self) -> None:
        """Command zero for as long as a limited drive needs to stop.

        Odometry cannot tell. It shows rest while a command is still on its way, and while a wall holds the robot.
        """
        profile = self._task.profile
        for _ in range(math.ceil(stopping_s(profile, self._largest_commands.tolist()) / profile.step_s)):
            self.step_at_rest()
        self._largest_commands[:] = 0

    def _fastest_wheel_m_s(self, since_s: float) -> float:
        """Return the highest speed of a wheel since this time, or infinity if no odometry has told it."""
        half_track_m = self._task.profile.track_m / 2
        motions = [read_odometry(odometry) for odometry in self.connection.odometry_after(since_s)]
        speeds_m_s = [motion.speed_m_s + abs(motion.yaw_rate_rad_s) * half_track_m for motion in motions]
        return max(speeds_m_s, default=math.inf)

    def _settle(self) -> StepMessages:
        """Step until the robot is at rest, with a scan that has just been taken and shows where it was placed."""
        profile = self._task.profile
        scan_steps = math.ceil(_SCANS_TO_SETTLE * lidar_period_s(profile) / profile.step_s)
        for _ in range(max(self._brake_steps, scan_steps)):
            senses = self._advance(0.0, 0.0, stop_at_scan=True)
            if senses.ends_on_scan and at_rest(senses.motion):
                return senses
        raise EpisodeSpoiled("after a reset the robot did not come to rest with a fresh scan.")

    def _begin(self, scenario: Scenario, senses: StepMessages) -> Reading:
        """Start the episode's time at this step's end, and return its first reading."""
        self._first_s = senses.time_s
        self._contacts = ContactWatch(self._task, scenario, senses.motion.pose, senses.time_s)
        return self._reading(senses)

    def _advance(self, linear_m_s: float, angular_rad_s: float, stop_at_scan: bool = False) -> StepMessages:
        """Send a command, in the robot's own sign, and run for one step."""
        self._largest_commands = np.maximum(self._largest_commands, (abs(linear_m_s), abs(angular_rad_s)))
        return self._pacer.advance(linear_m_s, angular_rad_s, stop_at_scan)

    def _reading(self, senses: StepMessages) -> Reading:
        tilt_rad = senses.motion.tilt_rad
        if tilt_rad > FLIPPED_RAD:
            raise EpisodeSpoiled(f"the robot is flipped ({math.degrees(tilt_rad):.0f} degrees from upright).")
        assert senses.scan, "An episode begins on a scan."
        self._time_s = round(senses.time_s - self._first_s, _TIME_DECIMALS)
        paused_s = max(self.connection.clock_s, senses.time_s)
        scan_age_s = max(0.0, round(paused_s - stamp_s(senses.scan), _TIME_DECIMALS))
        return make_reading(self._task.profile, senses.scan, senses.motion, self._time_s, scan_age_s)


def _is_connected(sim: Connection) -> bool:
    return sim.is_heard and len(sim.scans) >= _SCANS_TO_CONNECT and bool(sim.odometry)


def _has_odometry_and_another_scan(sim: Connection, seen_scan: Scan | None) -> bool:
    return bool(sim.odometry) and bool(sim.scans) and sim.scans[-1] is not seen_scan


def _has_odometry_after(sim: Connection, time_s: float) -> bool:
    return sim.newest_odometry_s > time_s - ODOMETRY_EARLY_S


def _brake_without_scans(sim: Connection, needed_s: float) -> None:
    """Brake until odometry shows rest or, if it cannot, until the clock shows that the robot has had long enough."""
    ends_at = time.monotonic() + _CLOSE_WALL_S
    braked_s = 0.0
    while time.monotonic() < ends_at and braked_s < _BRAKE_S + needed_s:
        before_s = sim.clock_s
        sim.forget()
        sim.command(0.0, 0.0)
        sim.unpause()
        with suppress(SimulatorFault):
            has_odometry = sim.wait(lambda: sim.odometry, _BRAKING_ODOMETRY_WALL_S)
            is_obeyed = braked_s >= sim.profile.drive_delay_s
            if has_odometry and is_obeyed and at_rest(read_odometry(sim.odometry[-1])):
                return
            is_running = sim.wait(lambda: bool(sim.clock_s or sim.odometry), sim.stall_wall_s)
            if not is_running:
                return
        if before_s:
            braked_s += max(0.0, sim.clock_s - before_s)


def _require_start(motion: Motion, scenario: Scenario) -> None:
    off_m = math.dist(motion.pose[:2], scenario.start[:2])
    off_rad = abs(math.remainder(motion.pose[2] - scenario.start[2], math.tau))
    if off_m > START_TOLERANCE_M or off_rad > START_TOLERANCE_RAD:
        raise EpisodeSpoiled(f"after a reset, odometry is {off_m:.2f} m and {off_rad:.2f} rad from the start.")
