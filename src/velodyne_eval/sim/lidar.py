"""The built-in lidar: whole scans for the simulator node, and bins alone for the fast path."""

from __future__ import annotations

import math
from functools import cached_property, lru_cache

import numpy as np

from velodyne_eval.kernels import rounded_up
from velodyne_eval.kernels.lanes import WIDTH
from velodyne_eval.sim import rays
from velodyne_eval.sim.binning import Binning, make_binning
from velodyne_eval.sim.height_filter import HeightFilter, make_height_filter
from velodyne_eval.sim.scene import Scene
from velodyne_eval.sim.scene_builder import SceneBuilder
from velodyne_eval.sim.sieve import Sieve, make_sieve
from velodyne_eval.task.beams import bin_members, binned_azimuths_rad, bins_of_beams, fan_of
from velodyne_eval.task.contract import least_by_bin, sector_of, within_range
from velodyne_eval.task.medians import MedianBins
from velodyne_eval.task.profile import Profile
from velodyne_eval.task.task import Task

NOISE_REVISION = 2  # The first drew the noise of a whole scan, if the height filter was above the lidar.
CLOUD_RANGE_M = 130.0
_VELODYNE_ELEVATIONS_RAD = np.radians(np.arange(-15, 16, 2))
_NOISE_DEVIATIONS = 5  # Noise can bring a hit within the bins' range from this many standard deviations beyond it.


def filters_above_lidar(profile: Profile) -> bool:
    """Say whether the height filter is above the lidar, so that a hit which it drops can hide one that would count."""
    return profile.scan_type != "LaserScan" and profile.min_height_m > 0


class Lidar:
    """A task's lidar: a Velodyne's sixteen rings, or one level ring if the profile's scan is a LaserScan."""

    def __init__(self, task: Task) -> None:
        profile = task.profile
        self._task = task
        self._profile = profile
        self._bin_shift = profile.bin_shift
        self._is_planar = profile.scan_type == "LaserScan"
        self._fan = fan_of(profile)
        self.azimuths_rad = self._fan.azimuths_rad
        self._bin_of_beam = bins_of_beams(profile, binned_azimuths_rad(profile))
        self.elevations_rad = np.zeros(1) if self._is_planar else _VELODYNE_ELEVATIONS_RAD
        self._row_size = rounded_up(profile.lidar_beams, WIDTH)
        with np.errstate(divide="ignore"):  # A ring that does not fall meets the ground at infinity.
            self._ground_ranges_m = profile.lidar_height_m / np.abs(np.minimum(np.sin(self.elevations_rad), 0))

        self._floor_m = -math.inf if self._is_planar else profile.min_height_m  # The height filter, from the lidar.
        ground_counts = self._floor_m < -profile.lidar_height_m
        self._empty_m = float(self._ground_ranges_m.min()) if ground_counts else math.inf
        # The kernel reduces runs of neighbouring beams. Where the beams span the bins' view, each run is a bin.
        self._runs_of_bin: np.ndarray | None = None
        if profile.lidar_angles_rad:
            run_of_beam, bin_of_run = _runs(self._bin_of_beam)
            self._runs_of_bin = bin_members(profile.bins, bin_of_run)
            self._binning = self._make_binning(len(bin_of_run), run_of_beam)
        else:
            self._binning = self._make_binning(profile.bins, sector_of(profile, self._fan.offsets_rad))

        reach_m = min(profile.max_range_m, profile.lidar_range_m or math.inf)
        self._bin_range_m = reach_m + _NOISE_DEVIATIONS * profile.lidar_noise_m
        self._height_filter: HeightFilter | None = None
        if filters_above_lidar(profile):
            can_count = self._bin_range_m * np.sin(self.elevations_rad) > self._floor_m
            can_count[-1] = True  # A scene needs a ring, even if none comes so high.
            self._rising_rad = self.elevations_rad[can_count]
            self._height_filter = make_height_filter(profile, self._rising_rad)

    def _make_binning(self, bins: int, bin_of_beam: np.ndarray) -> Binning:
        return make_binning(self._profile, bins, bin_of_beam, self.elevations_rad, self._floor_m, self._empty_m)

    @cached_property
    def _beam_binning(self) -> Binning:
        """A bin for each beam."""
        beams = self._profile.lidar_beams
        return self._make_binning(beams, np.arange(beams))

    @cached_property
    def _median_bins(self) -> MedianBins:
        return MedianBins(self._profile, binned_azimuths_rad(self._profile))

    @staticmethod
    @lru_cache(maxsize=4)
    def of(task: Task) -> Lidar:
        """Return the lidar that all users of a task share, because a large world's scene takes seconds to build."""
        return Lidar(task)

    @cached_property
    def _scan_scene(self) -> Scene:
        range_m = max(CLOUD_RANGE_M, self._profile.max_range_m)
        builder = SceneBuilder(self._task, self.elevations_rad, range_m, floor_m=-math.inf, row_size=self._row_size)
        return builder.build(self._fan)

    @cached_property
    def _scan_sieve(self) -> Sieve | None:
        return make_sieve(self._scan_scene)

    @cached_property
    def _bin_scene(self) -> Scene:
        if self._height_filter:  # A shape that is below the filter still hides others, unless it is below the lidar.
            builder = SceneBuilder(self._task, self._rising_rad, self._bin_range_m, 0.0, self._row_size)
        else:
            builder = SceneBuilder(self._task, self.elevations_rad, self._bin_range_m, self._floor_m, row_size=0)
        return builder.build(self._fan)

    @cached_property
    def _bin_sieve(self) -> Sieve | None:
        return make_sieve(self._bin_scene)

    def scan(
        self, pose: np.ndarray, box_poses: np.ndarray, noise_key: int, discs: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the range of every ray, by ring and azimuth, or infinity for a miss. `discs` are the movers."""
        if discs is None:
            discs = np.empty((0, 3))
        padded_m = np.repeat(self._ground_ranges_m[:, None], self._row_size, axis=1).astype(np.float32)
        rays.cast_scan(pose, box_poses, discs, self._scan_scene, self._scan_sieve, self._binning, padded_m.reshape(-1))
        ranges_m = padded_m[:, : len(self.azimuths_rad)]
        noise = np.random.default_rng(noise_key).standard_normal(ranges_m.shape, np.float32)
        return within_range(self._profile, ranges_m + noise * np.float32(self._profile.lidar_noise_m), np.inf)

    def bins(
        self,
        episodes: np.ndarray,
        poses: np.ndarray,
        box_poses: np.ndarray,
        keys: np.ndarray,
        discs: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return what `scan` would reduce to, for many poses. Pose i sees `box_poses[episodes[i]]`, with `keys[i]`."""
        runs_m = self._cast(episodes, poses, box_poses, keys, discs, self._binning)
        max_range_m = self._profile.max_range_m
        runs_m = within_range(self._profile, runs_m, max_range_m)
        if self._runs_of_bin is not None:
            padded_m = np.vstack([runs_m.T, np.full(len(runs_m), max_range_m, np.float32)])
            return np.ascontiguousarray(padded_m[self._runs_of_bin].min(axis=1).T)
        return np.roll(runs_m, -self._bin_shift, axis=1) if self._bin_shift else runs_m

    def bins_and_medians(
        self, episodes: np.ndarray, poses: np.ndarray, box_poses: np.ndarray, keys: np.ndarray, discs: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the least and the median range of each bin. The arguments are those of `bins`."""
        return self._median_bins.reduce(self._cast(episodes, poses, box_poses, keys, discs, self._beam_binning))

    def _cast(
        self,
        episodes: np.ndarray,
        poses: np.ndarray,
        box_poses: np.ndarray,
        keys: np.ndarray,
        discs: np.ndarray | None,
        binning: Binning,
    ) -> np.ndarray:
        if discs is None:
            discs = np.empty((len(poses), 0, 3))
        arguments = (episodes, poses, box_poses, discs, keys, self._bin_scene, self._bin_sieve, binning)
        if self._height_filter:
            return rays.cast_filtered_bins(*arguments, self._height_filter)
        return rays.cast_bins(*arguments)

    def reduce(self, ranges: np.ndarray) -> np.ndarray:
        """Return the bins of a Velodyne's scan, by way of its cloud."""
        rings, beams = np.nonzero(np.isfinite(ranges))
        hits_m = ranges[rings, beams].astype(np.float64)
        is_counted = hits_m * np.sin(self.elevations_rad)[rings] > self._profile.min_height_m
        return least_by_bin(self._profile, self._bin_of_beam[beams[is_counted]], hits_m[is_counted])


def _runs(bin_of_beam: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut the beams into runs that share a bin. Return each beam's run, and each run's bin or -1.

    Every run costs as much as the longest, so those that are out of view are kept short.
    """
    begins_run = np.diff(bin_of_beam, prepend=-2) != 0
    begins_run[::WIDTH] |= bin_of_beam[::WIDTH] < 0
    return np.cumsum(begins_run) - 1, bin_of_beam[begins_run]
