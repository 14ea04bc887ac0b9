"""The room round a robot in which a lidar's return stops the drive node, whatever the collision rule."""

from __future__ import annotations

import numpy as np
import shapely

from velodyne_eval.ros.transport import messages
from velodyne_eval.ros.transport.messages import Scan
from velodyne_eval.task.body import body_core
from velodyne_eval.task.contract import usable_points
from velodyne_eval.task.profile import Profile

MARGIN_M = 0.02  # Less than `dwa` keeps clear, so that it is not stopped in a passage that it can take.


class StopZone:
    """The body and the lidar's blind zone, each with a margin. What enters the blind zone can no longer be seen."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        core = body_core(profile)
        self._outline = core.shape(core.points).buffer(core.radius_m + MARGIN_M)
        shapely.prepare(self._outline)

    def intruder(self, scan: Scan, mount: np.ndarray | None) -> complex | None:
        """Return where the nearest return within the zone is from the base, or None if there is none.

        `mount` takes points from the scan's frame to the base's. Without it, the profile places the lidar.
        """
        rotation = None if mount is None else mount[:3, :3]
        lidar_m = self._profile.lidar_place_m if mount is None else complex(*mount[:2, 3])
        if self._profile.scan_type == "LaserScan":
            returns_m = self._laser_returns(scan, rotation)
            blind_m = scan.range_min
        else:
            returns_m = self._cloud_returns(scan, rotation)
            blind_m = self._profile.lidar_blind_m
        places_m = lidar_m + returns_m
        is_at_body = shapely.contains_xy(self._outline, places_m.real, places_m.imag)
        inside_m = places_m[is_at_body | (np.abs(returns_m) < blind_m + MARGIN_M)]
        return complex(inside_m[np.abs(inside_m).argmin()]) if len(inside_m) else None

    def _laser_returns(self, scan: Scan, rotation: np.ndarray | None) -> np.ndarray:
        """Return each return's place from the lidar: ahead in the real part, and to the left in the imaginary."""
        azimuths_rad, ranges_m = messages.laser_beams(self._profile, scan, rotation)
        is_return = np.isfinite(ranges_m)
        return np.asarray(ranges_m[is_return] * np.exp(1j * azimuths_rad[is_return]))

    def _cloud_returns(self, scan: Scan, rotation: np.ndarray | None) -> np.ndarray:
        """Return those places for a cloud, without the floor and whatever the robot passes under."""
        profile = self._profile
        points = messages.turned_points(scan, rotation)
        x, y, z = points[usable_points(points)].T
        is_in_the_way = (profile.min_height_m < z) & (z < profile.top_m - profile.lidar_height_m + MARGIN_M)
        return np.asarray((x + 1j * y)[is_in_the_way])
