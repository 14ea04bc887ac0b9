"""Between ROS sensor messages and arrays, in both directions."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from geometry_msgs.msg import Pose, TransformStamped
from nav_msgs.msg import Odometry
from sensor_msgs.msg import LaserScan, PointCloud2, PointField
from squaternion import Quaternion

from velodyne_eval.errors import SimulatorFault
from velodyne_eval.task import contract
from velodyne_eval.task.profile import Profile

SCAN_TYPES = {"PointCloud2": PointCloud2, "LaserScan": LaserScan}
_FLOATS = {PointField.FLOAT32: "f4", PointField.FLOAT64: "f8"}
_VELODYNE_POINT = np.dtype(
    [(name, "<f4") for name in ("x", "y", "z", "intensity")] + [("ring", "<u2"), ("time", "<f4")]
)


@dataclass(frozen=True)
class Motion:
    pose: tuple[float, float, float]
    tilt_rad: float
    speed_m_s: float
    yaw_rate_rad_s: float


def read_odometry(message: Odometry) -> Motion:
    position, q, twist = message.pose.pose.position, message.pose.pose.orientation, message.twist.twist
    values = (position.x, position.y, q.w, q.x, q.y, q.z, twist.linear.x, twist.linear.y, twist.angular.z)
    if not all(map(math.isfinite, values)) or not 0.5 < math.hypot(q.w, q.x, q.y, q.z) < 2:
        raise SimulatorFault("Odometry has a NaN or infinite value, or no valid orientation.")
    tilt_rad = 2 * math.atan2(math.hypot(q.x, q.y), math.hypot(q.w, q.z))
    return Motion(planar(message.pose.pose), tilt_rad, math.hypot(twist.linear.x, twist.linear.y), twist.angular.z)


def planar(pose: Pose) -> tuple[float, float, float]:
    q = pose.orientation
    yaw = Quaternion(q.w, q.x, q.y, q.z).normalize.to_euler()[2] if any((q.w, q.x, q.y, q.z)) else 0.0
    return pose.position.x, pose.position.y, yaw


def make_pose(x: float, y: float, yaw: float, z: float = 0.0) -> Pose:
    pose = Pose()
    pose.position.x, pose.position.y, pose.position.z = x, y, z
    pose.orientation.w, pose.orientation.z = math.cos(yaw / 2), math.sin(yaw / 2)
    return pose


def make_transform(stamp: Any, parent: str, child: str, pose: Pose) -> TransformStamped:
    frame = TransformStamped(child_frame_id=child)
    frame.header.stamp, frame.header.frame_id = stamp, parent
    frame.transform.translation, frame.transform.rotation = pose.position, pose.orientation
    return frame


def read_bins(profile: Profile, scan: Any) -> np.ndarray:
    """Misses are left out of a cloud, so an empty one is a clear view. One that is all NaN is a broken sensor."""
    if profile.scan_type == "LaserScan":
        return _laser_bins(profile, scan)
    points = read_points(scan)
    if len(points) and np.isnan(points.sum(axis=1)).all():
        raise SimulatorFault(f"Every point of a cloud on {profile.scan_topic} is NaN.")
    return contract.reduce_points(profile, points)


def read_points(cloud: PointCloud2) -> np.ndarray:
    """x, y and z of every point, found by name whatever the order, padding and byte order."""
    if cloud.width * cloud.height == 0 and not cloud.data:
        return np.empty((0, 3))
    fields = {field.name: field for field in cloud.fields}
    row_step = cloud.row_step if cloud.height > 1 else cloud.width * cloud.point_step
    if row_step < cloud.width * cloud.point_step or not 0 < cloud.height * row_step <= len(cloud.data):
        size = f"{cloud.height} x {cloud.width} points of {cloud.point_step} bytes"
        raise SimulatorFault(f"A cloud is malformed: it declares {size}, but holds {len(cloud.data)} bytes.")
    points = np.empty((3, cloud.height, cloud.width))
    for axis, name in enumerate("xyz"):
        field = fields.get(name)
        if field is None or field.datatype not in _FLOATS:
            raise SimulatorFault(f"A cloud is malformed: it has no floating-point field {name}.")
        kind = np.dtype(_FLOATS[field.datatype]).newbyteorder(">" if cloud.is_bigendian else "<")
        if field.offset + kind.itemsize > cloud.point_step:
            raise SimulatorFault(f"A cloud is malformed: its field {name} lies outside the point.")
        points[axis] = np.ndarray(points.shape[1:], kind, cloud.data, field.offset, (row_step, cloud.point_step))
    return points.reshape(3, -1).T


def _laser_bins(profile: Profile, scan: LaserScan) -> np.ndarray:
    ranges = np.array(scan.ranges, np.float64)
    if np.isnan(ranges).all() or not math.isfinite(scan.angle_min + scan.angle_increment):
        raise SimulatorFault(f"A scan on {profile.scan_topic} is malformed: it is empty or all NaN.")
    ranges[ranges == -np.inf] = scan.range_min  # By ROS's convention: something is too close to measure.
    seen = (np.float32(scan.range_min) <= ranges) & (ranges <= scan.range_max)
    azimuths = contract.wrap_angle(scan.angle_min + scan.angle_increment * np.arange(len(ranges)))
    return contract.reduce_rays(profile, azimuths[seen], ranges[seen])


class ScanWriter:
    """Makes the messages of Gazebo's lidars from ranges by ring and azimuth."""

    def __init__(self, profile: Profile, azimuths_rad: np.ndarray, elevations_rad: np.ndarray, range_m: float) -> None:
        self._profile, self._azimuths_rad, self._range_m = profile, azimuths_rad, range_m
        azimuth, elevation = np.meshgrid(azimuths_rad, elevations_rad, indexing="ij")
        flat = np.cos(elevation)
        self._directions = np.array([flat * np.cos(azimuth), flat * np.sin(azimuth), np.sin(elevation)]).reshape(3, -1)
        self._rings = np.tile(np.arange(len(elevations_rad)), len(azimuths_rad))
        kinds = {"f": PointField.FLOAT32, "u": PointField.UINT16}
        layout: Any = _VELODYNE_POINT.fields
        self._fields = [PointField(name, offset, kinds[kind.kind], 1) for name, (kind, offset) in layout.items()]

    def write(self, ranges: np.ndarray) -> Any:
        if self._profile.scan_type == "LaserScan":
            first, last = self._azimuths_rad[[0, -1]]
            scan = LaserScan(angle_min=first, angle_max=last, angle_increment=self._azimuths_rad[1] - first)
            scan.range_max, scan.scan_time, scan.ranges = self._range_m, self._profile.step_s, ranges[0].tolist()
            return scan
        ranges = ranges.T.ravel()
        hits = np.flatnonzero(np.isfinite(ranges))
        points = np.zeros(len(hits), _VELODYNE_POINT)
        points["x"], points["y"], points["z"] = self._directions.take(hits, axis=1) * ranges[hits]
        points["ring"] = self._rings[hits]
        cloud = PointCloud2(height=1, width=len(hits), fields=self._fields, is_dense=True, data=points.tobytes())
        cloud.point_step, cloud.row_step = points.itemsize, points.nbytes
        return cloud
