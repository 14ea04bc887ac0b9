"""When a step on a live simulator ends: at a scan or, if the profile gives the lidar's rate, after `step_s`."""

from __future__ import annotations

import math
from typing import NamedTuple, Protocol

from nav_msgs.msg import Odometry

from velodyne_eval.ros.live import stalls
from velodyne_eval.ros.transport.connection import INSTANT_S, ODOMETRY_LAG_S, Connection, stamp_s
from velodyne_eval.ros.transport.messages import Motion, Scan, read_odometry
from velodyne_eval.task.beams import lidar_period_s

ODOMETRY_EARLY_S = 0.01  # Half of odometry's usual period. A message that is this early still ends a timed step.


class StepMessages(NamedTuple):
    """What a step ends with."""

    scan: Scan | None  # None after a teleport, until one has come that surely shows the new place.
    odometry: Odometry
    motion: Motion
    time_s: float  # On the simulator's clock.
    ends_on_scan: bool  # Whether the scan was taken at that time, and no earlier.


class Pacer(Protocol):
    """Runs a paused simulator for one step at a time, at whatever speed it goes."""

    def restart(self) -> None:
        """Distrust the scans so far and the next one, because the first after a teleport shows the place before it."""

    def advance(self, linear_m_s: float, angular_rad_s: float, stop_at_scan: bool) -> StepMessages:
        """Send a command and run for a step or, with `stop_at_scan`, only up to a scan that comes within it."""


def make_pacer(sim: Connection) -> Pacer:
    """Return the pacer for the connection's profile."""
    return TimePacer(sim) if sim.profile.lidar_rate_hz else ScanPacer(sim)


class ScanPacer:
    """Ends each step at the scan that is nearest to `step_s` after the last."""

    def __init__(self, sim: Connection) -> None:
        self._sim = sim
        self._last_step_s = -math.inf
        self._sound_after_s = -math.inf

    def restart(self) -> None:
        self._sound_after_s = self._sim.now_s + self._sim.scan_period_s + INSTANT_S

    def advance(self, linear_m_s: float, angular_rad_s: float, stop_at_scan: bool) -> StepMessages:
        sim = self._sim
        seen_odometry_s = sim.newest_odometry_s
        step_ends_s = self._last_step_s + sim.profile.step_s - sim.scan_period_s / 2
        scan_due_s = max(sim.newest_scan_s + INSTANT_S, step_ends_s)
        sim.command(linear_m_s, angular_rad_s)
        sim.unpause()

        scan = _await_scan(sim, scan_due_s)
        scan_s = stamp_s(scan)
        odometry_due_s = max(scan_s - ODOMETRY_LAG_S, seen_odometry_s + INSTANT_S)
        if not sim.wait(lambda: sim.newest_odometry_s >= odometry_due_s, sim.stall_wall_s):
            raise stalls.no_odometry(sim)
        sim.pause()

        odometry = sim.odometry_at(scan_s)
        self._last_step_s = scan_s
        is_sound = scan_s > self._sound_after_s
        return StepMessages(scan if is_sound else None, odometry, read_odometry(odometry), scan_s, is_sound)


class TimePacer:
    """Ends each step after `step_s`, as odometry's stamps tell it, with the latest scan that was due by then.

    A scan is due a period after the one before. It is waited for then and never looked at sooner, so a step does not
    depend on which of two messages arrives first.
    """

    def __init__(self, sim: Connection) -> None:
        self._sim = sim
        self._period_s = lidar_period_s(sim.profile)
        self.restart()

    def restart(self) -> None:
        self._last_step_s = self._sim.now_s
        self._sound_after_s = self._last_step_s + self._period_s
        self._scan: Scan | None = None

    def advance(self, linear_m_s: float, angular_rad_s: float, stop_at_scan: bool) -> StepMessages:
        sim = self._sim
        seen_odometry_s = sim.newest_odometry_s
        ends_s = max(self._last_step_s + sim.profile.step_s, seen_odometry_s + INSTANT_S)
        sim.command(linear_m_s, angular_rad_s)
        sim.unpause()

        self._scan = self._await_scan_due_by(ends_s)
        scan_s = stamp_s(self._scan) if self._scan else -math.inf
        if scan_s > ends_s or (stop_at_scan and scan_s > self._last_step_s + INSTANT_S):
            ends_s = scan_s
        after_s = max(ends_s - ODOMETRY_EARLY_S - INSTANT_S, seen_odometry_s)
        later_odometry = sim.wait(lambda: sim.odometry_after(after_s), sim.stall_wall_s)
        if not later_odometry:
            raise stalls.no_odometry(sim)
        sim.pause()

        odometry = later_odometry[0]
        self._last_step_s = ends_s
        ends_on_scan = scan_s > ends_s - INSTANT_S
        return StepMessages(self._scan, odometry, read_odometry(odometry), stamp_s(odometry), ends_on_scan)

    def _await_scan_due_by(self, time_s: float) -> Scan | None:
        """Return the latest sound scan that must have been taken by this time, or None if none need have been."""
        scan = self._scan
        if scan is None:
            if time_s + INSTANT_S < self._sound_after_s + self._period_s:
                return None
            scan = _await_scan(self._sim, self._sound_after_s + INSTANT_S)
        periods = math.floor((time_s + INSTANT_S - stamp_s(scan)) / self._period_s)
        if periods < 1:
            return scan
        return _await_scan(self._sim, stamp_s(scan) + (periods - 0.5) * self._period_s)


def _await_scan(sim: Connection, due_s: float) -> Scan:
    """Return the first scan that is stamped at this time or later, or raise `SimulatorFault` if none comes."""
    scan = sim.wait(lambda: next((scan for scan in sim.scans if stamp_s(scan) >= due_s), None), sim.stall_wall_s)
    if scan is None:
        raise stalls.no_scan(sim)
    return scan
