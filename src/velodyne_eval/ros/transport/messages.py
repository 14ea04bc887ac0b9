"""Between ROS sensor messages and arrays, in both directions."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Union

import numpy as np
import rospy
from geometry_msgs.msg import Pose, TransformStamped
from geometry_msgs.msg import Quaternion as Orientation
from nav_msgs.msg import Odometry
from sensor_msgs.msg import LaserScan, PointCloud2, PointField
from squaternion import Quaternion

from velodyne_eval.errors import SimulatorFault
from velodyne_eval.task import contract
from velodyne_eval.task.beams import fan_of, reduce_scan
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
_SAME_SPAN_RAD = 0.03  # People write 6.28 for 360 beams, whose last is at 6.266.
_SAME_BEAMS = 0.05  # A spinning lidar's count of beams varies by less than this share from turn to turn.
_MOST_STRAYS = 0.1  # The share of a cloud's points that may lie outside the profile's beams.
_LEAST_RANGE_M = 1e-3  # A range of zero would read as invalid.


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


def scan_mount(profile: Profile) -> Pose:
    """Return the pose of the frame in which `ScanWriter` writes. A laser whose beams run clockwise is upside down."""
    mount = lidar_mount(profile)
    if _is_upside_down(profile):
        mount.orientation = Orientation(x=1.0)
    return mount


def _is_upside_down(profile: Profile) -> bool:
    angles_rad = profile.lidar_angles_rad
    return profile.scan_type == "LaserScan" and angles_rad is not None and angles_rad[0] > angles_rad[1]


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
        medians_m = scan_medians(profile, *_laser_beams(profile, scan, rotation))[None]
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
        return reduce_scan(profile, *_laser_beams(profile, scan, rotation))
    points = turned_points(scan, rotation)
    if not contract.usable_points(points).any() and not np.isinf(read_points(scan)).any(axis=1).all():
        raise SimulatorFault(f"Every point of a cloud on {profile.scan_topic} is NaN or zero, so the lidar is blind.")
    return contract.reduce_points(profile, points)


def turned_points(cloud: PointCloud2, rotation: np.ndarray | None) -> np.ndarray:
    """Return a cloud's points from the lidar, along the robot's axes if `rotation` gives those."""
    points = read_points(cloud)
    with np.errstate(invalid="ignore"):  # An infinite point becomes NaN, and is left out either way.
        return points if rotation is None else points @ rotation.T


def measured_beams(scan: LaserScan) -> np.ndarray:
    """Say which beams have a range. Zero is none, whatever `range_min` says: drivers send it for any failure."""
    ranges = np.array(scan.ranges, np.float32)
    within_limits = (np.float32(scan.range_min) <= ranges) & (ranges <= np.float32(scan.range_max))
    return np.asarray(within_limits & (ranges > 0) & np.isfinite(ranges))


def invalid_beams(scan: LaserScan) -> np.ndarray:
    """Say which beams tell nothing. One beyond `range_max` met nothing, and minus infinity is too near to measure."""
    ranges = np.array(scan.ranges, np.float32)
    return np.asarray(~(measured_beams(scan) | np.isinf(ranges) | (ranges > np.float32(scan.range_max))))


def scan_mismatch(profile: Profile, scan: Scan, rotation: np.ndarray | None = None) -> str | None:
    """Say how a scan differs from the one that the profile's `lidar_angles_rad` describes, if it does."""
    if not profile.lidar_angles_rad:
        return None
    first_rad, last_rad = profile.lidar_angles_rad
    span_rad = abs(last_rad - first_rad)
    if profile.scan_type != "LaserScan":
        points = turned_points(scan, rotation)
        x, y, _ = points[contract.usable_points(points)].T
        from_middle_rad = contract.wrap_angle(np.arctan2(y, x) - fan_of(profile).middle_rad)
        strays = np.count_nonzero(np.abs(from_middle_rad) > span_rad / 2 + _SAME_SPAN_RAD)
        if strays <= _MOST_STRAYS * len(x):
            return None
        return f"the cloud on {profile.scan_topic} has many points outside lidar_angles_rad"
    beams = len(scan.ranges)
    own_span_rad = abs(scan.angle_increment) * (beams - 1)
    if abs(beams / profile.lidar_beams - 1) <= _SAME_BEAMS and abs(own_span_rad - span_rad) <= _SAME_SPAN_RAD:
        return None
    return (
        f"the scan on {profile.scan_topic} has {beams} beams over {own_span_rad:.3f} rad, but lidar_beams and "
        f"lidar_angles_rad give {profile.lidar_beams} over {span_rad:.3f} rad"
    )


def mounted_sweep(scan: LaserScan, rotation: np.ndarray | None) -> tuple[float, float]:
    """Return the first beam's direction and the angle to the next, for a level laser whose frame has this rotation."""
    if rotation is None:
        return scan.angle_min, scan.angle_increment
    sign = math.copysign(1, rotation[2, 2])
    return math.atan2(rotation[1, 0], rotation[0, 0]) + sign * scan.angle_min, sign * scan.angle_increment


def beam_sweep(profile: Profile, scan: LaserScan, rotation: np.ndarray | None = None) -> tuple[float, float]:
    """Return the first beam's direction on the robot and the angle to the next. The profile's angles come first."""
    if not profile.lidar_angles_rad:
        return mounted_sweep(scan, rotation)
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


def _laser_beams(profile: Profile, scan: LaserScan, rotation: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Return each beam's azimuth and range, which is infinite where it has no return."""
    require_sound(profile, scan)
    ranges = np.array(scan.ranges, np.float64)
    ranges_m = np.where(measured_beams(scan), ranges, np.inf)
    ranges_m[ranges == -np.inf] = scan.range_min  # By ROS's convention: something is too close to measure.
    return contract.scan_azimuths(*beam_sweep(profile, scan, rotation), len(ranges)), ranges_m


class ScanWriter:
    """Makes the messages of Gazebo's lidars from ranges by ring and azimuth."""

    def __init__(
        self, profile: Profile, azimuths_rad: np.ndarray, elevations_rad: np.ndarray, range_m: float, period_s: float
    ) -> None:
        self._profile = profile
        self._azimuths_rad = azimuths_rad
        self._range_m = range_m
        self._period_s = period_s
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
        angles_rad = self._azimuths_rad
        if _is_upside_down(self._profile):
            angles_rad = -angles_rad[::-1]
            ranges = ranges[::-1]
        least_m = max(self._profile.lidar_blind_m, _LEAST_RANGE_M)
        return LaserScan(
            angle_min=angles_rad[0],
            angle_max=angles_rad[-1],
            angle_increment=angles_rad[1] - angles_rad[0],
            range_min=self._profile.lidar_blind_m,
            range_max=self._range_m,
            scan_time=self._period_s,
            ranges=np.maximum(ranges, least_m).tolist(),  # As in Gazebo, noise takes no range below the least.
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
