"""What the drive node demands of a robot's lidar before it drives by a scan: a known mount, and a view."""

from __future__ import annotations

import logging
import math
import time
from typing import NamedTuple

import numpy as np
from nav_msgs.msg import Odometry
from sensor_msgs.msg import LaserScan, PointCloud2

from velodyne_eval.errors import SimulatorFault
from velodyne_eval.ros.nodes.stop_zone import StopZone
from velodyne_eval.ros.transport import messages
from velodyne_eval.ros.transport.frames import FrameTree
from velodyne_eval.ros.transport.messages import Scan
from velodyne_eval.task.beams import bins_of_beams
from velodyne_eval.task.contract import Reading, bin_of, scan_azimuths, usable_points
from velodyne_eval.task.laser_scan import invalid_beams, measured_beams
from velodyne_eval.task.mount import mount_of
from velodyne_eval.task.point_cloud import read_points
from velodyne_eval.task.profile import Profile, profile_line
from velodyne_eval.text import printable

_log = logging.getLogger(__name__)
_TF_WALL_S = 2.0  # From the first scan, how long tf has to say where its frame is;
_OFFERED_TF_WALL_S = 10.0  # and how long, if a node offers static links that have not arrived.
_SAME_DIRECTION_RAD = 0.06
_SAME_PLACE_M = 0.1
_OPEN_FLOOR = "If that is only open space, launch with open_floor:=true."


class Sensed(NamedTuple):
    """What one scan and its odometry show."""

    reading: Reading
    intruder_m: complex | None  # From the base, the nearest return within the stop zone.


class RobotLidar:
    """Reads scans in the robot's frame, by tf and the profile. With `open_floor`, an empty view is believed."""

    def __init__(self, profile: Profile, open_floor: bool) -> None:
        self._profile = profile
        self._is_laser = profile.scan_type == "LaserScan"
        self._open_floor = open_floor
        self._frames = FrameTree()
        self._stop_zone = StopZone(profile)
        self._first_sought_at: dict[tuple[str, str], float] = {}  # By the wall clock, for each frame and base.
        self._warned: set[str] = set()

    def read(self, scan: Scan, odometry: Odometry) -> Sensed | None:
        """Return what the robot senses, or None while tf may yet say how the lidar is mounted.

        Raises `SimulatorFault` if it must not drive by this scan.
        """
        frame = scan.header.frame_id
        base = odometry.child_frame_id
        mount = self._frames.find(frame, base)
        rotation = None if mount is None else mount[:3, :3]
        motion = messages.read_odometry(odometry)
        reading = messages.make_reading(self._profile, scan, motion, rotation=rotation)
        self._require_returns(scan)
        if mount is not None:
            self._check_place(frame, mount[:2, 3])
        elif self._tf_may_come(frame, base):
            return None
        else:
            self._say_assumption(frame, base)
        if self._is_laser:
            self._require_one_mount(scan, rotation)
            self._check_laser_view(scan, rotation)
        else:
            self._check_cloud_view(scan, rotation)
        return Sensed(reading, self._stop_zone.intruder(scan, mount))

    def _require_returns(self, scan: Scan) -> None:
        """Refuse a scan that has measured nothing. A simulator's is a clear view, but a covered lidar sends it too."""
        has_returns = measured_beams(scan) if self._is_laser else usable_points(read_points(scan))
        if has_returns.any():
            return
        nothing = f"A scan on {self._profile.scan_topic} has no valid range"
        if self._is_laser and -math.inf in scan.ranges:
            raise SimulatorFault(f"{nothing}, and something is too near to measure. The lidar may be covered.")
        if not self._open_floor:
            raise SimulatorFault(f"{nothing}: no beam has a return. The lidar may be covered. {_OPEN_FLOOR}")

    def _tf_may_come(self, frame: str, base: str) -> bool:
        """Say whether to go on waiting for tf. A latched link arrives only some time after the subscription."""
        if not (frame and base):
            return False
        first_sought_at = self._first_sought_at.setdefault((frame, base), time.monotonic())
        waited_wall_s = time.monotonic() - first_sought_at
        if waited_wall_s < _TF_WALL_S or (waited_wall_s < _OFFERED_TF_WALL_S and self._frames.has_unheard_senders()):
            return True
        self._first_sought_at[frame, base] = -math.inf  # The master is not asked again, once the robot may drive.
        return False

    def _say_assumption(self, frame: str, base: str) -> None:
        unknown = f"tf does not join the scan's frame, {frame!r}, to odometry's child frame, {base!r}."
        if self._is_laser and self._profile.lidar_angles_rad:
            assumption = (
                "The lidar is ASSUMED to be mounted as lidar_angles_rad says. If calibrate wrote that key without tf, "
                "it ASSUMED an upright lidar that faces ahead. Check the key, or publish that link."
            )
        else:
            remedy = "publish that link, or set lidar_angles_rad" if self._is_laser else "publish that link"
            assumption = f"The lidar is ASSUMED to be upright and to face ahead. If not, {remedy}."
        self._warn_once("mount", f"{unknown} {assumption}")

    def _check_place(self, frame: str, place_m: np.ndarray) -> None:
        forward_m, left_m = place_m.tolist()
        profile = self._profile
        if abs(complex(forward_m, left_m) - profile.lidar_place_m) > _SAME_PLACE_M:
            self._warn_once(
                "place",
                f"tf puts the lidar, {frame}, {forward_m:.2f} m ahead of the base and {left_m:.2f} m to its left, but "
                f"lidar_forward_m is {profile.lidar_forward_m:g} and lidar_left_m is {profile.lidar_left_m:g}. "
                "A score under this profile does not hold for this robot.",
            )

    def _require_one_mount(self, scan: LaserScan, rotation: np.ndarray | None) -> None:
        """Refuse a lidar that tf says is not level, or whose beams tf and the profile point differently."""
        if rotation is None:
            return
        mount = mount_of(rotation)
        if not mount.is_level:
            raise SimulatorFault(f"tf says that the lidar, {scan.header.frame_id}, is not level.")
        if not self._profile.lidar_angles_rad:
            return
        first_rad, increment_rad = mount.sweep(scan.angle_min, scan.angle_increment)
        given_first_rad, given_increment_rad = messages.beam_sweep(self._profile, scan)
        begins_alike = abs(math.remainder(first_rad - given_first_rad, math.tau)) <= _SAME_DIRECTION_RAD
        if not (begins_alike and increment_rad * given_increment_rad > 0):
            first_rad = math.remainder(first_rad, math.tau)
            by_tf = [round(first_rad, 2), round(first_rad + increment_rad * (len(scan.ranges) - 1), 2)]
            raise SimulatorFault(
                f"tf and the profile disagree on how the lidar, {scan.header.frame_id}, is mounted. tf gives "
                f"`{profile_line('lidar_angles_rad', by_tf)}`, but the profile has "
                f"{list(self._profile.lidar_angles_rad)}. Correct the one that is wrong."
            )

    def _check_laser_view(self, scan: LaserScan, rotation: np.ndarray | None) -> None:
        """Refuse a scan that is invalid all across the policy's view, and warn of one that is so in some bins.

        Those bins read as clear, because many drivers mark a beam without a return as they mark a failed one.
        """
        profile = self._profile
        azimuths_rad = scan_azimuths(*messages.beam_sweep(profile, scan, rotation), len(scan.ranges))
        bins = bins_of_beams(profile, azimuths_rad)
        in_view = bins >= 0
        if not in_view.any():
            raise SimulatorFault(f"No beam of the lidar, {scan.header.frame_id}, points into the policy's view.")
        is_sound = in_view & ~invalid_beams(scan)
        if not (is_sound.any() or self._open_floor):
            raise SimulatorFault(
                f"A scan on {profile.scan_topic} has no valid range within the policy's field of view. "
                f"The lidar may be covered there. {_OPEN_FLOOR}"
            )
        blind_bins = np.setdiff1d(bins[in_view], bins[is_sound])
        if len(blind_bins):
            self._warn_once(
                "blind",
                f"In {len(blind_bins)} of {profile.bins} bins every range is zero, NaN or below range_min. Such a bin "
                "reads as CLEAR, which is right only if the driver marks open space that way.",
            )
        beamless = profile.bins - len(np.unique(bins[in_view]))
        if beamless:
            self._warn_once("beamless", f"{beamless} of {profile.bins} bins have no beam, and always read as CLEAR.")

    def _check_cloud_view(self, cloud: PointCloud2, rotation: np.ndarray | None) -> None:
        """Refuse a cloud that is not the profile's, or has no point in the policy's view, not even of the floor."""
        profile = self._profile
        mismatch = messages.scan_mismatch(profile, cloud, rotation)
        if mismatch:
            raise SimulatorFault(f"The lidar is not the profile's: {mismatch}. Check that key, and tf.")
        points = messages.turned_points(cloud, rotation)
        x, y, _ = points[usable_points(points)].T
        in_view = bin_of(profile, np.arctan2(y, x)) >= 0
        if not (in_view.any() or self._open_floor):
            raise SimulatorFault(
                f"A cloud on {profile.scan_topic} has no point within the policy's field of view. "
                f"The lidar may be covered there. {_OPEN_FLOOR}"
            )

    def _warn_once(self, subject: str, warning: str) -> None:
        if subject not in self._warned:
            self._warned.add(subject)
            _log.warning(printable(warning))
