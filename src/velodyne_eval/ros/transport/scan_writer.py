"""From a simulated lidar's ranges to its ROS messages."""

from __future__ import annotations

import numpy as np
from geometry_msgs.msg import Point, Pose, Quaternion
from sensor_msgs.msg import LaserScan, PointCloud2, PointField

from velodyne_eval.task.profile import Profile

_VELODYNE_POINT = np.dtype(
    [(name, "<f4") for name in ("x", "y", "z", "intensity")] + [("ring", "<u2"), ("time", "<f4")]
)
_FIELD_TYPES = {"f": PointField.FLOAT32, "u": PointField.UINT16}  # By numpy's kind, for the fields of that point.
_LEAST_RANGE_M = 1e-3  # A range of zero would read as invalid.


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

    @property
    def frame_pose(self) -> Pose:
        """The pose of the messages' frame in that of the robot's base."""
        profile = self._profile
        place = Point(profile.lidar_forward_m, profile.lidar_left_m, profile.lidar_height_m)
        return Pose(place, Quaternion(x=1.0) if self._is_upside_down else Quaternion(w=1.0))

    @property
    def _is_upside_down(self) -> bool:
        """Whether this is a laser whose beams run clockwise."""
        angles_rad = self._profile.lidar_angles_rad
        return self._profile.scan_type == "LaserScan" and angles_rad is not None and angles_rad[0] > angles_rad[1]

    def write(self, ranges: np.ndarray) -> PointCloud2 | LaserScan:
        """Return the profile's type of message for these ranges, which have a row for each ring."""
        if self._profile.scan_type == "LaserScan":
            return self._laser_scan(ranges[0])
        return self._cloud(ranges.T.ravel())

    def _laser_scan(self, ranges: np.ndarray) -> LaserScan:
        angles_rad = self._azimuths_rad
        if self._is_upside_down:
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
