"""The built-in lidar: whole scans for the simulator node, and bins alone for the fast path."""

from __future__ import annotations

import math
from functools import cached_property, lru_cache

import numpy as np

from velodyne_eval.kernels.lanes import WIDTH
from velodyne_eval.sim import rays
from velodyne_eval.sim.scene import Scene, SceneBuilder
from velodyne_eval.task.contract import reduce_rays, sector_of
from velodyne_eval.task.task import Task

CLOUD_RANGE_M = 130.0
_VELODYNE_ELEVATIONS_RAD = np.radians(np.arange(-15, 16, 2))


class Lidar:
    def __init__(self, task: Task) -> None:
        self._profile = profile = task.profile
        self._shift = profile.bin_shift
        self._planar = profile.scan_type == "LaserScan"
        half_fan_rad = math.floor(profile.field_of_view_rad * 50) / 100  # The reference's is 1.57, not pi / 2.
        self._fan_rad = np.linspace(-half_fan_rad, half_fan_rad, profile.lidar_beams)
        self.azimuths_rad = self._fan_rad + profile.fan_turn_rad
        self.elevations_rad = np.zeros(1) if self._planar else _VELODYNE_ELEVATIONS_RAD
        self._padded = profile.lidar_beams + -profile.lidar_beams % WIDTH
        with np.errstate(divide="ignore"):
            self._ground_m = profile.lidar_height_m / np.abs(np.minimum(np.sin(self.elevations_rad), 0))

        self._task, self._floor_m = task, -math.inf if self._planar else profile.min_height_m
        floor_m, noise = self._floor_m, self._noise_table(self._floor_m)
        empty_m = float(self._ground_m.min()) if floor_m < -profile.lidar_height_m else math.inf
        sectors = sector_of(profile, self._fan_rad)
        starts = np.searchsorted(sectors, np.arange(profile.bins + 1))
        sizes = np.diff(starts)
        within = np.arange(sizes.max() + -sizes.max() % WIDTH) < sizes[:, None]
        beyond = np.where(within, 0, np.inf).astype(np.float32)
        spread_m = float(max(noise.max(), 0) - noise.min())
        self._binning = rays.Binning(starts[:-1], sectors, beyond, noise, spread_m, empty_m, profile.max_range_m)

    @staticmethod
    @lru_cache(maxsize=4)
    def of(task: Task) -> Lidar:
        """A large world's scene takes seconds to build."""
        return Lidar(task)

    @cached_property
    def _scan_scene(self) -> Scene:
        range_m = max(CLOUD_RANGE_M, self._profile.max_range_m)
        return SceneBuilder(self._task, self.elevations_rad, range_m, -math.inf, self._padded).build(self._fan_rad)

    @cached_property
    def _bin_scene(self) -> Scene:
        range_m = self._profile.max_range_m + 5 * self._profile.lidar_noise_m
        return SceneBuilder(self._task, self.elevations_rad, range_m, self._floor_m, 0).build(self._fan_rad)

    def scan(
        self, pose: np.ndarray, box_poses: np.ndarray, noise_key: int, discs: np.ndarray | None = None
    ) -> np.ndarray:
        """The range of every ray, by ring and azimuth; infinite for a miss. `discs` are the movers."""
        discs = np.empty((0, 3)) if discs is None else discs
        ranges = np.repeat(self._ground_m[:, None], self._padded, axis=1).astype(np.float32)
        rays.cast_scan(pose, box_poses, discs, self._scan_scene, self._binning, ranges.reshape(-1))
        seen = ranges[:, : len(self.azimuths_rad)]
        noise = np.random.default_rng(noise_key).standard_normal(seen.shape, np.float32)
        return np.asarray(seen + noise * np.float32(self._profile.lidar_noise_m))

    def bins(
        self,
        episodes: np.ndarray,
        poses: np.ndarray,
        box_poses: np.ndarray,
        keys: np.ndarray,
        discs: np.ndarray | None = None,
    ) -> np.ndarray:
        """What `scan` would reduce to, for many poses. Pose i sees `box_poses[episodes[i]]`, with noise key i."""
        discs = np.empty((len(poses), 0, 3)) if discs is None else discs
        if not self._planar and self._profile.min_height_m > 0:
            # Here a hit that is filtered out can hide one that would count, so it takes the whole scan.
            scans = map(self.scan, poses, box_poses[episodes], keys.tolist(), discs)
            return np.array([self.reduce(scan) for scan in scans], np.float32)
        sectors = np.asarray(rays.cast_bins(episodes, poses, box_poses, discs, keys, self._bin_scene, self._binning))
        return np.roll(sectors, -self._shift, axis=1) if self._shift else sectors

    def reduce(self, ranges: np.ndarray) -> np.ndarray:
        """The bins of a Velodyne's scan, by way of its cloud."""
        rings, beams = np.nonzero(np.isfinite(ranges))
        found_m = ranges[rings, beams].astype(np.float64)
        counted = found_m * np.sin(self.elevations_rad)[rings] > self._profile.min_height_m
        return reduce_rays(self._profile, self.azimuths_rad[beams[counted]], found_m[counted])

    def _noise_table(self, floor_m: float) -> np.ndarray:
        """For each band of distance, samples of how far an azimuth's nearest noisy ring is from its true least range.

        A near wall is met by many rings at almost one range, so their minimum reads shorter than a far wall's.
        """
        samples = rays.NOISE_SAMPLES + self._padded + WIDTH
        noise = np.random.RandomState(0).normal(0, self._profile.lidar_noise_m, (len(self.elevations_rad), samples))
        table = np.empty((rays.NOISE_BANDS, samples), np.float32)
        secants = 1 / np.cos(self.elevations_rad)
        for band in range(rays.NOISE_BANDS):
            distance_m = ((band + 0.5) / 10) ** 2
            counted = distance_m * np.tan(self.elevations_rad) > min(floor_m, 0.0)
            table[band] = (noise + distance_m * (secants - secants.min())[:, None])[counted].min(axis=0)
        return table
