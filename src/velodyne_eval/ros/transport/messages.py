"""Between ROS sensor messages and arrays, in both directions."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Union

import numpy as np
import rospy
from geometry_msgs.msg import Pose, TransformStamped
from nav_msgs.msg import Odometry
from sensor_msgs.msg import LaserScan, PointCloud2, PointField
from squaternion import Quaternion

from velodyne_eval.errors import SimulatorFault
from velodyne_eval.task import contract
from velodyne_eval.task.beams import reduce_scan
from velodyne_eval.task.medians import cloud_medians, scan_medians
from velodyne_eval.task.point_cloud import read_points
from velodyne_eval.task.profile import Profile

Scan = Union[PointCloud2, LaserScan]
SCAN_TYPES = {"PointCloud2": PointCloud2, "LaserScan": LaserScan}
_VELODYNE_POINT = np.dtype(
    [(name, "<f4") for name in ("x", "y", "z", "intensity")] + [("ring", "<u2"), ("time", "<f4")]
)
_FIELD_TYPES = {"f": PointField.FLOAT32, "u": PointField.UINT16}  # By numpy's kind, for the fields of that point.
_SHORTEST_QUATERNION = 0.5  # A rotation has length 1. One that is far from it was never filled in.
_LONGEST_QUATERNION = 2.0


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
    is_rotation = _SHORTEST_QUATERNION < math.hypot(q.w, q.x, q.y, q.z) < _LONGEST_QUATERNION
    if not (all(map(math.isfinite, values)) and is_rotation):
        raise SimulatorFault("Odometry has a NaN or infinite value, or no valid orientation.")
    return Motion(
        pose=planar(pose),
        tilt_rad=2 * math.atan2(math.hypot(q.x, q.y), math.hypot(q.w, q.z)),
        speed_m_s=math.hypot(twist.linear.x, twist.linear.y),
        forward_m_s=twist.linear.x,
        yaw_rate_rad_s=twist.angular.z,
    )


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
    profile: Profile, scan: Scan, motion: Motion, time_s: float = 0.0, scan_age_s: float = 0.0
) -> contract.Reading:
    """Return what one robot senses, or raise `SimulatorFault` if the scan is malformed."""
    bins_m = read_bins(profile, scan)
    medians_m = None
    if profile.bin_reduction == "median" and profile.scan_type == "LaserScan":
        medians_m = scan_medians(profile, *_laser_beams(profile, scan))[None]
    elif profile.bin_reduction == "median":
        medians_m = cloud_medians(profile, read_points(scan))[None]
    speeds = np.array([[motion.forward_m_s, motion.yaw_rate_rad_s]])
    return contract.Reading(bins_m[None], np.array([motion.pose]), np.array([time_s]), scan_age_s, speeds, medians_m)


def read_bins(profile: Profile, scan: Scan) -> np.ndarray:
    """Return the least range in each of the profile's bins, or raise `SimulatorFault` if the scan is malformed.

    Misses are left out of a cloud, so an empty one is a clear view. One that is all NaN is a broken sensor.
    """
    if profile.scan_type == "LaserScan":
        return reduce_scan(profile, *_laser_beams(profile, scan))
    points = read_points(scan)
    if len(points) and np.isnan(points.sum(axis=1)).all():
        raise SimulatorFault(f"Every point of a cloud on {profile.scan_topic} is NaN.")
    return contract.reduce_points(profile, points)


def _laser_beams(profile: Profile, scan: LaserScan) -> tuple[np.ndarray, np.ndarray]:
    """Return each beam's azimuth and range, which is infinite where it has no return."""
    ranges = np.array(scan.ranges, np.float64)
    if np.isnan(ranges).all() or not math.isfinite(scan.angle_min + scan.angle_increment):
        raise SimulatorFault(f"A scan on {profile.scan_topic} is malformed: it is empty or all NaN.")
    ranges[ranges == -np.inf] = scan.range_min  # By ROS's convention: something is too close to measure.
    seen = (np.float32(scan.range_min) <= ranges) & (ranges <= scan.range_max)
    return contract.scan_azimuths(scan.angle_min, scan.angle_increment, len(ranges)), np.where(seen, ranges, np.inf)


class ScanWriter:
    """Makes the messages of Gazebo's lidars from ranges by ring and azimuth."""

    def __init__(self, profile: Profile, azimuths_rad: np.ndarray, elevations_rad: np.ndarray, range_m: float) -> None:
        self._profile = profile
        self._azimuths_rad = azimuths_rad
        self._range_m = range_m
        azimuth, elevation = np.meshgrid(azimuths_rad, elevations_rad, indexing="ij")
        flat = np.cos(elevation)
        self._directions = np.array([flat * np.cos(azimuth), flat * np.sin(azimuth), np.sin(elevation)]).reshape(3, -1)
        self._rings = np.tile(np.arange(len(elevations_rad)), len(azimuths_rad))
        self._fields = _point_fields()

    def write(self, ranges: np.ndarray) -> Scan:
        """Return the profile's type of message for these ranges, which have a row for each ring."""
        if self._profile.scan_type == "LaserScan":
            return self._laser_scan(ranges[0])
        return self._cloud(ranges.T.ravel())

    def _laser_scan(self, ranges: np.ndarray) -> LaserScan:
        return LaserScan(
            angle_min=self._azimuths_rad[0],
            angle_max=self._azimuths_rad[-1],
            angle_increment=self._azimuths_rad[1] - self._azimuths_rad[0],
            range_max=self._range_m,
            scan_time=self._profile.step_s,
            ranges=ranges.tolist(),
        )

    def _cloud(self, ranges: np.ndarray) -> PointCloud2:
        hits = np.flatnonzero(np.isfinite(ranges))
        points = np.zeros(len(hits), _VELODYNE_POINT)
        points["x"], points["y"], points["z"] = self._directions.take(hits, axis=1) * ranges[hits]
        points["ring"] = self._rings[hits]
        return PointCloud2(
            height=1,
            width=len(hits),
            fields=self._fields,
            point_step=points.itemsize,
            row_step=points.nbytes,
            is_dense=True,
            data=points.tobytes(),
        )


def _point_fields() -> list[PointField]:
    """Describe the layout of a Velodyne point, whose fields follow each other without padding."""
    fields = []
    offset = 0
    for name in _VELODYNE_POINT.names or ():
        dtype = _VELODYNE_POINT[name]
        fields.append(PointField(name, offset, _FIELD_TYPES[dtype.kind], 1))
        offset += dtype.itemsize
    return fields
