"""From ROS sensor messages to arrays, and between poses and their messages."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Union

import numpy as np
import rospy
from geometry_msgs.msg import Pose, TransformStamped
from geometry_msgs.msg import Quaternion as Orientation
from nav_msgs.msg import Odometry
from sensor_msgs.msg import LaserScan, PointCloud2
from squaternion import Quaternion

from velodyne_eval.errors import SimulatorFault
from velodyne_eval.ros.transport.scan_writer import ScanWriter  # noqa: F401 - It can be imported from here too.
from velodyne_eval.task import contract
from velodyne_eval.task.beams import fan_of, reduce_scan
from velodyne_eval.task.laser_scan import invalid_beams, measured_beams
from velodyne_eval.task.medians import cloud_medians, scan_medians
from velodyne_eval.task.mount import mount_of
from velodyne_eval.task.point_cloud import read_points
from velodyne_eval.task.profile import Profile

Scan = Union[PointCloud2, LaserScan]
SCAN_TYPES = {"PointCloud2": PointCloud2, "LaserScan": LaserScan}
_SHORTEST_QUATERNION = 0.5  # A rotation has length 1. One that is far from it was never filled in.
_LONGEST_QUATERNION = 2.0
_SAME_SPAN_RAD = 0.03  # People write 6.28 for 360 beams, whose last is at 6.266.
_SAME_BEAMS = 0.05  # A spinning lidar's count of beams varies by less than this share from turn to turn.
_MOST_STRAYS = 0.1  # The share of a cloud's points that may lie outside the profile's beams.


@dataclass(frozen=True)
class Motion:
    """What an odometry message says of the robot."""

    pose: tuple[float, float, float]  # x, y and yaw.
    tilt_rad: float  # From upright.
    speed_m_s: float  # In any direction.
    forward_m_s: float
    yaw_rate_rad_s: float


def read_odometry(message: Odometry) -> Motion:
    """Return the robot's motion, or raise `SimulatorFault` if the message cannot be believed."""
    pose = message.pose.pose
    twist = message.twist.twist
    q = pose.orientation
    values = (pose.position.x, pose.position.y, q.w, q.x, q.y, q.z, twist.linear.x, twist.linear.y, twist.angular.z)
    if not (all(map(math.isfinite, values)) and is_rotation(q)):
        raise SimulatorFault("Odometry has a NaN or infinite value, or no valid orientation.")
    return Motion(
        pose=planar(pose),
        tilt_rad=2 * math.atan2(math.hypot(q.x, q.y), math.hypot(q.w, q.z)),
        speed_m_s=math.hypot(twist.linear.x, twist.linear.y),
        forward_m_s=twist.linear.x,
        yaw_rate_rad_s=twist.angular.z,
    )


def is_rotation(q: Orientation) -> bool:
    """Say whether a quaternion has been filled in."""
    return _SHORTEST_QUATERNION < math.hypot(q.w, q.x, q.y, q.z) < _LONGEST_QUATERNION


def planar(pose: Pose) -> tuple[float, float, float]:
    """Return a pose's x, y and yaw. An orientation that was left at zero has a yaw of 0."""
    q = pose.orientation
    yaw = 0.0
    if any((q.w, q.x, q.y, q.z)):
        _, _, yaw = Quaternion(q.w, q.x, q.y, q.z).normalize.to_euler()
    return pose.position.x, pose.position.y, yaw


def make_pose(x: float, y: float, yaw: float, z: float = 0.0) -> Pose:
    """Return the message for an upright pose."""
    pose = Pose()
    pose.position.x = x
    pose.position.y = y
    pose.position.z = z
    pose.orientation.w = math.cos(yaw / 2)
    pose.orientation.z = math.sin(yaw / 2)
    return pose


def lidar_mount(profile: Profile) -> Pose:
    """Return the lidar's pose in the frame of the robot's base."""
    return make_pose(profile.lidar_forward_m, profile.lidar_left_m, 0, profile.lidar_height_m)


def make_transform(stamp: rospy.Time, parent: str, child: str, pose: Pose) -> TransformStamped:
    """Return the tf link that puts the frame `child` at this pose in the frame `parent`."""
    link = TransformStamped(child_frame_id=child)
    link.header.stamp = stamp
    link.header.frame_id = parent
    link.transform.translation = pose.position
    link.transform.rotation = pose.orientation
    return link


def make_reading(
    profile: Profile,
    scan: Scan,
    motion: Motion,
    time_s: float = 0.0,
    scan_age_s: float = 0.0,
    rotation: np.ndarray | None = None,
) -> contract.Reading:
    """Return what one robot senses. The arguments that it shares with `read_bins`, and its faults, are the same."""
    bins_m = read_bins(profile, scan, rotation)
    medians_m = None
    if profile.bin_reduction == "median" and profile.scan_type == "LaserScan":
        medians_m = scan_medians(profile, *laser_beams(profile, scan, rotation))[None]
    elif profile.bin_reduction == "median":
        medians_m = cloud_medians(profile, turned_points(scan, rotation))[None]
    speeds = np.array([[motion.forward_m_s, motion.yaw_rate_rad_s]])
    return contract.Reading(bins_m[None], np.array([motion.pose]), np.array([time_s]), scan_age_s, speeds, medians_m)


def read_bins(profile: Profile, scan: Scan, rotation: np.ndarray | None = None) -> np.ndarray:
    """Return the least range in each of the profile's bins, or raise `SimulatorFault` if the scan is unsound.

    `rotation` turns the scan's frame into the robot's, if they differ. Misses are left out of a cloud, so an empty one
    is a clear view. One that has only NaN and zeros is a broken sensor.
    """
    if profile.scan_type == "LaserScan":
        return reduce_scan(profile, *laser_beams(profile, scan, rotation))
    points = turned_points(scan, rotation)
    if not contract.usable_points(points).any() and not np.isinf(read_points(scan)).any(axis=1).all():
        raise SimulatorFault(f"Every point of a cloud on {profile.scan_topic} is NaN or zero, so the lidar is blind.")
    return contract.reduce_points(profile, points)


def turned_points(cloud: PointCloud2, rotation: np.ndarray | None) -> np.ndarray:
    """Return a cloud's points from the lidar, along the robot's axes if `rotation` gives those."""
    points = read_points(cloud)
    with np.errstate(invalid="ignore"):  # An infinite point becomes NaN, and is left out either way.
        return points if rotation is None else points @ rotation.T


def scan_mismatch(profile: Profile, scan: Scan, rotation: np.ndarray | None = None) -> str | None:
    """Say how a scan differs from the one that the profile's `lidar_angles_rad` describes, if it does."""
    if not profile.lidar_angles_rad:
        return None
    first_rad, last_rad = profile.lidar_angles_rad
    span_rad = abs(last_rad - first_rad)
    if profile.scan_type == "LaserScan":
        return _laser_mismatch(profile, scan, span_rad)
    return _cloud_mismatch(profile, turned_points(scan, rotation), span_rad)


def _laser_mismatch(profile: Profile, scan: LaserScan, span_rad: float) -> str | None:
    beams = len(scan.ranges)
    own_span_rad = abs(scan.angle_increment) * (beams - 1)
    if abs(beams / profile.lidar_beams - 1) <= _SAME_BEAMS and abs(own_span_rad - span_rad) <= _SAME_SPAN_RAD:
        return None
    return (
        f"the scan on {profile.scan_topic} has {beams} beams over {own_span_rad:.3f} rad, but lidar_beams and "
        f"lidar_angles_rad give {profile.lidar_beams} over {span_rad:.3f} rad"
    )


def _cloud_mismatch(profile: Profile, points: np.ndarray, span_rad: float) -> str | None:
    x, y, _ = points[contract.usable_points(points)].T
    from_middle_rad = contract.wrap_angle(np.arctan2(y, x) - fan_of(profile).middle_rad)
    strays = np.count_nonzero(np.abs(from_middle_rad) > span_rad / 2 + _SAME_SPAN_RAD)
    if strays <= _MOST_STRAYS * len(x):
        return None
    return f"the cloud on {profile.scan_topic} has many points outside lidar_angles_rad"


def beam_sweep(profile: Profile, scan: LaserScan, rotation: np.ndarray | None = None) -> tuple[float, float]:
    """Return the first beam's direction on the robot and the angle to the next. The profile's angles come first."""
    if not profile.lidar_angles_rad:
        return mount_of(rotation).sweep(scan.angle_min, scan.angle_increment)
    mismatch = scan_mismatch(profile, scan)
    if mismatch:
        raise SimulatorFault(f"The lidar is not the profile's: {mismatch}.")
    first_rad, last_rad = profile.lidar_angles_rad
    return first_rad, (last_rad - first_rad) / (len(scan.ranges) - 1)


def require_sound(profile: Profile, scan: LaserScan) -> None:
    """Raise `SimulatorFault` if a LaserScan is malformed, or has invalid ranges and not one valid one."""
    has_angles = math.isfinite(scan.angle_min + scan.angle_increment) and (scan.angle_increment or len(scan.ranges) < 2)
    if not (len(scan.ranges) and has_angles and scan.range_min < scan.range_max):
        raise SimulatorFault(
            f"A scan on {profile.scan_topic} is malformed: it is empty, or lacks its angles or its range_max."
        )
    if invalid_beams(scan).any() and not measured_beams(scan).any():
        raise SimulatorFault(
            f"A scan on {profile.scan_topic} has no valid range, but some that are zero, NaN or below range_min. "
            "The lidar is covered or has failed."
        )


def laser_beams(profile: Profile, scan: LaserScan, rotation: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Return each beam's azimuth and range, which is infinite where it has no return."""
    require_sound(profile, scan)
    ranges = np.array(scan.ranges, np.float64)
    ranges_m = np.where(measured_beams(scan), ranges, np.inf)
    ranges_m[ranges == -np.inf] = scan.range_min  # By ROS's convention: something is too close to measure.
    return contract.scan_azimuths(*beam_sweep(profile, scan, rotation), len(ranges)), ranges_m
