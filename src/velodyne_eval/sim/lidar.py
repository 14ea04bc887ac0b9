"""The built-in lidar: whole scans for the simulator node, and bins alone for the fast path."""

from __future__ import annotations

import math

import numpy as np

from velodyne_eval.kernels.lanes import WIDTH
from velodyne_eval.sim import rays
from velodyne_eval.task.contract import bin_of
from velodyne_eval.task.randomness import scramble
from velodyne_eval.task.task import Task
from velodyne_eval.task.world import Box, Cylinder, heights

CLOUD_RANGE_M = 130.0
_VELODYNE_ELEVATIONS_RAD = np.radians(np.arange(-15, 16, 2))


def noise_keys(seed: int, starts: np.ndarray) -> np.ndarray:
    """One key for each start pose, so that noise depends only on the seed, the start and the step."""
    return scramble(seed, *np.rint(starts.T * 1e4).astype(np.int64))


class Lidar:
    def __init__(self, task: Task) -> None:
        self._profile = profile = task.profile
        self._planar = profile.scan_type == "LaserScan"
        half_fan_rad = math.floor(profile.field_of_view_rad * 50) / 100  # The reference's is 1.57, not pi / 2.
        self.azimuths_rad = np.linspace(-half_fan_rad, half_fan_rad, profile.lidar_beams)
        self.elevations_rad = np.zeros(1) if self._planar else _VELODYNE_ELEVATIONS_RAD
        padded = np.pad(self.azimuths_rad, (0, -profile.lidar_beams % WIDTH), mode="edge")
        self._fan = np.array([np.cos(padded), np.sin(padded)], np.float32)
        self._geometry = (profile.lidar_forward_m, half_fan_rad, (profile.lidar_beams - 1) / (2 * half_fan_rad))
        self._solids, self._triangles = _pack(task)
        with np.errstate(divide="ignore"):
            self._ground_m = profile.lidar_height_m / np.maximum(-np.sin(self.elevations_rad), 0)
        self._ground_m = np.abs(self._ground_m)

        floor_m = -math.inf if self._planar else profile.min_height_m
        self._scan_rings = self._rings(max(CLOUD_RANGE_M, profile.max_range_m), -math.inf, len(padded))
        self._bin_rings = self._rings(profile.max_range_m + 5 * profile.lidar_noise_m, floor_m, 0)
        self._empty_m = float(self._ground_m.min()) if floor_m < -profile.lidar_height_m else math.inf
        self._bin_starts = np.searchsorted(bin_of(profile, self.azimuths_rad), np.arange(profile.bins + 1))
        self._noise = self._noise_table(floor_m)

    def scan(self, pose: np.ndarray, box_poses: np.ndarray, noise_key: int) -> np.ndarray:
        """The range of every ray, by ring and azimuth; infinite for a miss."""
        ranges = np.repeat(self._ground_m[:, None], self._fan.shape[1], axis=1).astype(np.float32)
        scene = self._solids, self._triangles, self._scan_rings, self._fan, self._geometry
        rays.cast(pose, box_poses, *scene, False, ranges.reshape(-1), np.empty((len(ranges), 3)))
        seen = ranges[:, : len(self.azimuths_rad)]
        noise = np.random.default_rng(noise_key).standard_normal(seen.shape, np.float32)
        return np.asarray(seen + noise * np.float32(self._profile.lidar_noise_m))

    def bins(self, episodes: np.ndarray, poses: np.ndarray, box_poses: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """What `scan` would reduce to, for many poses. Pose i sees `box_poses[episodes[i]]`, with noise key i."""
        scene = self._solids, self._triangles, self._bin_rings, self._fan, self._geometry
        reduction = self._bin_starts, self._noise, self._empty_m, self._profile.max_range_m
        return np.asarray(rays.cast_bins(episodes, poses, box_poses, keys, scene, *reduction))

    def _rings(self, range_m: float, floor_m: float, row_length: int) -> np.ndarray:
        rows = []
        for row in np.argsort(np.abs(self.elevations_rad).round(6), kind="stable"):
            elevation = self.elevations_rad[row]
            slope, cos = math.tan(elevation) or 1e-12, math.cos(elevation)
            # The height filter cuts a falling ring off, and holds a rising one back if it is above the lidar.
            reach_m = min(range_m * cos, floor_m / slope if slope < 0 else math.inf)
            blind_m = max(self._profile.lidar_blind_m * cos, floor_m / slope if slope > 0 else 0.0)
            rows.append((slope, 1 / slope, 1 / cos, blind_m, reach_m, row * row_length, reach_m == range_m * cos))
        return np.array(rows)

    def _noise_table(self, floor_m: float) -> np.ndarray:
        """For each band of distance, samples of how far an azimuth's nearest noisy ring is from its true least range.

        A near wall is met by many rings at almost one range, so their minimum reads shorter than a far wall's.
        """
        samples = rays.NOISE_SAMPLES + self._fan.shape[1] + WIDTH
        noise = np.random.RandomState(0).normal(0, self._profile.lidar_noise_m, (len(self.elevations_rad), samples))
        table = np.empty((rays.NOISE_BANDS, samples), np.float32)
        secants = 1 / np.cos(self.elevations_rad)
        for band in range(rays.NOISE_BANDS):
            distance_m = ((band + 0.5) / 10) ** 2
            counted = distance_m * np.tan(self.elevations_rad) > min(floor_m, 0.0)
            table[band] = (noise + distance_m * (secants - secants.min())[:, None])[counted].min(axis=0)
        return table


def _pack(task: Task) -> tuple[np.ndarray, np.ndarray]:
    """The shapes as `rays` wants them, with heights measured from the lidar."""
    solids, meshes, first = [], [np.empty((0, 3, 3))], 0
    for owner, shapes in enumerate((task.fixed_shapes, *task.box_shapes), start=-1):
        for shape in shapes:
            low, high = (z - task.profile.lidar_height_m for z in heights(shape))
            if isinstance(shape, Box):
                turn, halves = (math.cos(shape.yaw), math.sin(shape.yaw)), (shape.size[0] / 2, shape.size[1] / 2)
                solids.append((rays.BOX, owner, *shape.centre[:2], *turn, *halves, low, high, 0, 0))
            elif isinstance(shape, Cylinder):
                halves = shape.radius, shape.radius
                solids.append((rays.CYLINDER, owner, *shape.centre[:2], 1, 0, *halves, low, high, 0, 0))
            else:
                x, y, _ = (shape.triangles.min(axis=(0, 1)) + shape.triangles.max(axis=(0, 1))) / 2
                meshes.append(shape.triangles - (x, y, task.profile.lidar_height_m))
                radius, last = np.hypot(meshes[-1][..., 0], meshes[-1][..., 1]).max(), first + len(meshes[-1])
                solids.append((rays.MESH, owner, x, y, 1, 0, radius, radius, low, high, first, last))
                first = last
    return np.array(solids, np.float64).reshape(-1, 12), np.concatenate(meshes)
