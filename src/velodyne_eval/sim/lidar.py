"""The built-in lidar: whole scans for the simulator node, and bins alone for the fast path."""

from __future__ import annotations

import math
from typing import Tuple

import numpy as np

from velodyne_eval.kernels.lanes import WIDTH
from velodyne_eval.sim import rays
from velodyne_eval.task.contract import reduce_rays, sector_of
from velodyne_eval.task.randomness import scramble
from velodyne_eval.task.task import Task
from velodyne_eval.world.geometry import Box, Cylinder, Mesh, Shape, heights

Span = Tuple[float, float, float, float, float, float, int]  # A row of `rays.Scene.spans`.

CLOUD_RANGE_M = 130.0
_VELODYNE_ELEVATIONS_RAD = np.radians(np.arange(-15, 16, 2))


def noise_keys(seed: int, starts: np.ndarray, repeats: np.ndarray) -> np.ndarray:
    """One key for each start pose, so that noise depends only on the seed, the start, the repeat and the step."""
    keys = scramble(seed, *np.rint(starts.T * 1e4).astype(np.int64))
    return np.where(repeats > 0, scramble(keys, repeats), keys)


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

        floor_m = -math.inf if self._planar else profile.min_height_m
        self._scan_scene = self._scene(task, max(CLOUD_RANGE_M, profile.max_range_m), -math.inf, nearest_only=False)
        self._bin_scene = self._scene(task, profile.max_range_m + 5 * profile.lidar_noise_m, floor_m, nearest_only=True)
        empty_m = float(self._ground_m.min()) if floor_m < -profile.lidar_height_m else math.inf
        starts = np.searchsorted(sector_of(profile, self._fan_rad), np.arange(profile.bins + 1))
        sizes = np.diff(starts)
        within = np.arange(sizes.max() + -sizes.max() % WIDTH) < sizes[:, None]
        beyond = np.where(within, 0, np.inf).astype(np.float32)
        self._binning = rays.Binning(starts[:-1], beyond, self._noise_table(floor_m), empty_m, profile.max_range_m)

    def scan(self, pose: np.ndarray, box_poses: np.ndarray, noise_key: int) -> np.ndarray:
        """The range of every ray, by ring and azimuth; infinite for a miss."""
        ranges = np.repeat(self._ground_m[:, None], self._padded, axis=1).astype(np.float32)
        rays.cast_scan(pose, box_poses, self._scan_scene, ranges.reshape(-1))
        seen = ranges[:, : len(self.azimuths_rad)]
        noise = np.random.default_rng(noise_key).standard_normal(seen.shape, np.float32)
        return np.asarray(seen + noise * np.float32(self._profile.lidar_noise_m))

    def bins(self, episodes: np.ndarray, poses: np.ndarray, box_poses: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """What `scan` would reduce to, for many poses. Pose i sees `box_poses[episodes[i]]`, with noise key i."""
        if not self._planar and self._profile.min_height_m > 0:
            # Here a hit that is filtered out can hide one that would count, so it takes the whole scan.
            scans = map(self.scan, poses, box_poses[episodes], keys.tolist())
            return np.array([self.reduce(scan) for scan in scans], np.float32)
        sectors = np.asarray(rays.cast_bins(episodes, poses, box_poses, keys, self._bin_scene, self._binning))
        return np.roll(sectors, -self._shift, axis=1) if self._shift else sectors

    def reduce(self, ranges: np.ndarray) -> np.ndarray:
        """The bins of a Velodyne's scan, by way of its cloud."""
        rings, beams = np.nonzero(np.isfinite(ranges))
        found_m = ranges[rings, beams].astype(np.float64)
        counted = found_m * np.sin(self.elevations_rad)[rings] > self._profile.min_height_m
        return reduce_rays(self._profile, self.azimuths_rad[beams[counted]], found_m[counted])

    def _scene(self, task: Task, range_m: float, floor_m: float, nearest_only: bool) -> rays.Scene:
        """With `nearest_only` all rings share one row of ranges, and most need not be cast at all."""
        height_m = self._profile.lidar_height_m
        owned = [(owner, shape) for owner, shapes in enumerate(task.box_shapes) for shape in shapes]
        spans: list[Span] = []
        frames, shapes, meshes, triangles = [], [], [np.empty((0, 3, 3))], 0
        for owner, shape in [*owned, *((-1, shape) for shape in task.fixed_shapes)]:
            kind, frame = _frame(shape)
            first_triangle, first_span = triangles, len(spans)
            if isinstance(shape, Mesh):
                meshes.append(shape.triangles - (*frame[:2], height_m))
                triangles += len(shape.triangles)
            low_m, high_m = heights(shape)
            needed, spare = self._spans(low_m - height_m, high_m - height_m, range_m, floor_m, nearest_only)
            spans += needed + spare
            last_far_span = len(spans) - (0 if kind == rays.MESH else len(spare))
            frames.append(frame)
            shapes.append((kind, owner, first_triangle, triangles, first_span, last_far_span, len(spans)))
        azimuths = np.pad(self._fan_rad, (0, self._padded - len(self.azimuths_rad)), mode="edge")
        return rays.Scene(
            np.pad(np.reshape(frames, (-1, 6)), ((0, -len(frames) % WIDTH), (0, 0))).T.astype(np.float32, order="C"),
            np.array(shapes, np.int64).reshape(-1, 7),
            np.array(spans, np.float32).reshape(-1, 7),
            np.concatenate(meshes),
            np.array([np.cos(azimuths), np.sin(azimuths)], np.float32),
            float(self._profile.lidar_forward_m),
            float(self._profile.fan_turn_rad),
            float(self._profile.lidar_blind_m),
            float(azimuths[-1]),
            float(1 / (azimuths[1] - azimuths[0])),
        )

    def _spans(
        self, low_m: float, high_m: float, range_m: float, floor_m: float, nearest_only: bool
    ) -> tuple[list[Span], list[Span]]:
        """The rings that pass between two heights, flattest first. The second list holds those that can be the
        nearest only within the blind range, because a flatter ring covers every distance that they do."""
        needed: list[Span] = []
        spare: list[Span] = []
        for row in np.argsort(np.abs(self.elevations_rad).round(6), kind="stable"):
            elevation = self.elevations_rad[row]
            slope, cos = math.tan(elevation) or 1e-12, math.cos(elevation)
            enters, leaves = sorted((low_m / slope, high_m / slope))
            # The height filter cuts a falling ring off.
            reach = min(range_m * cos, floor_m / slope if slope < 0 else math.inf)
            blind = self._profile.lidar_blind_m * cos
            if max(enters, blind) <= min(leaves, reach):
                covered = any(
                    other[0] <= max(enters, 0) and min(leaves, reach) <= min(other[1], other[3]) for other in needed
                )
                span = enters, leaves, blind, reach, 1 / cos, slope, 0 if nearest_only else row * self._padded
                (spare if covered and nearest_only else needed).append(span)
        return needed, spare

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


def _frame(shape: Shape) -> tuple[int, tuple[float, ...]]:
    """The shape's kind, and the rectangle around it."""
    if isinstance(shape, Box):
        return rays.BOX, (*shape.centre[:2], math.cos(shape.yaw), math.sin(shape.yaw), *np.divide(shape.size[:2], 2))
    if isinstance(shape, Cylinder):
        return rays.CYLINDER, (*shape.centre[:2], 1, 0, shape.radius, shape.radius)
    low, high = shape.triangles.min(axis=(0, 1))[:2], shape.triangles.max(axis=(0, 1))[:2]
    return rays.MESH, (*(low + high) / 2, 1, 0, *(high - low) / 2 + 1e-4)
