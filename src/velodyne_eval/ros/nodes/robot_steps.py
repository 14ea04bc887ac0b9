"""When the drive node takes a step: at a scan or, if the profile gives the lidar's rate, after `step_s`."""

from __future__ import annotations

import math
import time

from nav_msgs.msg import Odometry

from velodyne_eval.errors import SimulatorFault
from velodyne_eval.ros.live.pacing import ODOMETRY_EARLY_S
from velodyne_eval.ros.transport.connection import INSTANT_S, ODOMETRY_LAG_S, Connection, stamp_s
from velodyne_eval.ros.transport.messages import Scan
from velodyne_eval.task.beams import lidar_period_s

_DUE_SCAN_WALL_S = 0.03  # A robot cannot be paused, so a step waits only this long for a scan that has fallen due.


class RobotSteps:
    """Divides the messages of a robot that never pauses into steps."""

    def __init__(self, robot: Connection) -> None:
        self._robot = robot
        self._profile = robot.profile
        self._period_s = lidar_period_s(robot.profile)
        self._last_step_s = -math.inf
        self._last_scan_s = -math.inf
        self._scan_came_at = -math.inf  # By the wall clock, when a step first had that scan.

    def await_next(self) -> tuple[Scan, Odometry]:
        """Return the next step's scan and odometry, or raise `SimulatorFault` if either is late."""
        scan, odometry = self._next_by_time() if self._profile.lidar_rate_hz else self._next_by_scan()
        self._require_same_time(scan)
        return scan, odometry

    def _require_same_time(self, scan: Scan) -> None:
        """Refuse scans or odometry that keep coming, but far behind the other."""
        scan_age_s = self._robot.newest_odometry_s - stamp_s(scan)
        allowed_s = self._period_s + self._robot.stall_wall_s
        if abs(scan_age_s) <= allowed_s:
            return
        topics = self._profile.scan_topic, self._profile.odom_topic
        late, other = topics if scan_age_s > 0 else topics[::-1]
        raise SimulatorFault(
            f"The stamps on {late} are more than {allowed_s:.3g} s behind those on {other}. Its messages are delayed, "
            "or the two are stamped by different clocks."
        )

    def _next_by_scan(self) -> tuple[Scan, Odometry]:
        robot = self._robot
        ends_at = time.monotonic() + robot.stall_wall_s + self._profile.step_s
        due_s = self._last_scan_s + max(self._profile.step_s - robot.scan_period_s / 2, INSTANT_S)
        scan = robot.wait(lambda: self._newest_scan_if_due(due_s), ends_at - time.monotonic())
        if scan is None:
            raise self._no_scan()
        scan_s = stamp_s(scan)
        self._last_scan_s = scan_s
        if not robot.wait(lambda: robot.newest_odometry_s >= scan_s - ODOMETRY_LAG_S, ends_at - time.monotonic()):
            raise SimulatorFault(f"No odometry as new as the scan comes on {self._profile.odom_topic}.")
        return scan, robot.odometry_at(scan_s)

    def _next_by_time(self) -> tuple[Scan, Odometry]:
        robot = self._robot
        step_s = self._profile.step_s
        if not robot.wait(lambda: robot.scans, robot.stall_wall_s + self._period_s):
            raise self._no_scan()
        due_s = self._last_step_s + step_s
        odometry = robot.wait(lambda: self._newest_odometry_if_due(due_s), robot.stall_wall_s + step_s)
        if odometry is None:
            raise SimulatorFault(f"No new odometry comes on {self._profile.odom_topic}.")
        now_s = stamp_s(odometry)
        is_on_time = abs(now_s - due_s) < step_s / 2
        self._last_step_s = due_s if is_on_time else now_s

        overdue_s = now_s + ODOMETRY_EARLY_S - (self._last_scan_s + self._period_s)
        if 0 <= overdue_s < step_s:
            robot.wait(lambda: robot.newest_scan_s > self._last_scan_s, _DUE_SCAN_WALL_S)
        scan = robot.scans[-1]
        if stamp_s(scan) != self._last_scan_s:
            self._last_scan_s = stamp_s(scan)
            self._scan_came_at = time.monotonic()
        elif time.monotonic() - self._scan_came_at > self._period_s + robot.stall_wall_s:
            raise self._no_scan()
        return scan, robot.odometry[-1]

    def _newest_scan_if_due(self, due_s: float) -> Scan | None:
        if not self._robot.scans:
            return None
        scan = self._robot.scans[-1]
        clock_has_restarted = stamp_s(scan) < self._last_scan_s
        return scan if stamp_s(scan) >= due_s or clock_has_restarted else None

    def _newest_odometry_if_due(self, due_s: float) -> Odometry | None:
        """Return the newest odometry, if the next one would be no nearer to this time."""
        odometry = self._robot.odometry
        if not odometry:
            return None
        now_s = stamp_s(odometry[-1])
        gap_s = now_s - stamp_s(odometry[-2]) if len(odometry) > 1 else 0.0
        step_s = self._profile.step_s
        is_due = now_s + min(gap_s, step_s) / 2 + INSTANT_S >= due_s
        clock_has_restarted = now_s < self._last_step_s - step_s
        return odometry[-1] if is_due or clock_has_restarted else None

    def _no_scan(self) -> SimulatorFault:
        return SimulatorFault(f"No new scan comes on {self._profile.scan_topic}.")
