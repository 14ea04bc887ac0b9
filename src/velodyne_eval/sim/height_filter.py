"""Reduce rows of true ranges to noisy bins, for a height filter that lies above the lidar.

Only a rising ring can count then, and only beyond the range at which it passes the filter's height. A hit that is
nearer does not count, but hides whatever is behind it. So each such ring has its own row of ranges, as in a scan.
Noise can lift a hit over the filter, so each ray gets its own before it is judged: a ring adds a run of a table's
samples to its row, from a place that the noise key chooses.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from velodyne_eval.kernels import Array, inner_kernel, lanes, rounded_up
from velodyne_eval.kernels.lanes import WIDTH
from velodyne_eval.sim.binning import Binning, least_in_bin, next_start
from velodyne_eval.sim.view import ROUNDING_M
from velodyne_eval.task.profile import Profile

_NOISE_STARTS = 16384  # The places at which a ring's run of samples can start. It is a power of two.


class HeightFilter(NamedTuple):
    """Which hits of the rising rings count."""

    least_ranges_m: Array  # For each ring. A hit counts only beyond it.
    row_size: int
    noise_m: Array
    most_noise_m: float


def make_height_filter(profile: Profile, elevations_rad: Array) -> HeightFilter:
    """Return the filter for these rings, which all rise."""
    row_size = rounded_up(profile.lidar_beams, WIDTH)
    samples = np.random.RandomState(0).normal(0, 1, _NOISE_STARTS + row_size)
    noise_m = ((samples - samples.mean()) / samples.std() * profile.lidar_noise_m).astype(np.float32)
    least_ranges_m = (profile.min_height_m / np.sin(elevations_rad)).astype(np.float32)
    return HeightFilter(least_ranges_m, row_size, noise_m, float(np.abs(noise_m).max()))


@inner_kernel
def filter_to_bins(ranges: Array, height_filter: HeightFilter, binning: Binning, key: np.uint64, bins_m: Array) -> None:
    """Fill `bins_m` with each bin's least noisy range that counts. The first row of `ranges` is overwritten."""
    for ring in range(len(height_filter.least_ranges_m)):
        least_range_m = height_filter.least_ranges_m[ring]
        key, first_sample = next_start(key, _NOISE_STARTS)
        for beam in range(0, height_filter.row_size, WIDTH):
            true_m = lanes.load(ranges, ring * height_filter.row_size + beam)
            noisy_m = true_m + lanes.load(height_filter.noise_m, first_sample + beam)
            least_m = lanes.load(ranges, beam) if ring else lanes.full(binning.max_range_m)
            lanes.store(ranges, beam, lanes.where(noisy_m <= least_range_m, least_m, lanes.lesser(noisy_m, least_m)))
    for index in range(len(bins_m)):
        bins_m[index] = min(least_in_bin(ranges, binning, index), np.float32(binning.max_range_m))


@inner_kernel
def settle_horizons(
    ranges: Array, height_filter: HeightFilter, binning: Binning, horizons_m: Array, bins: range, done_m: float
) -> None:
    """Bring the horizons of these bins in, once everything nearer than `done_m` has been cast.

    Only a hit within that distance can set a horizon, because any other may yet be hidden by one that does not count.
    """
    width = binning.outside.shape[1]
    for index in bins:
        if horizons_m[index] < done_m:
            continue
        least_m = lanes.full(np.inf)
        for ring in range(len(height_filter.least_ranges_m)):
            doubtful_m = height_filter.least_ranges_m[ring] + height_filter.most_noise_m + ROUNDING_M
            start = ring * height_filter.row_size + binning.starts[index]
            for i in range(0, width, WIDTH):
                true_m = lanes.load(ranges, start + i) + lanes.load(binning.outside, index * width + i)
                least_m = lanes.where(true_m <= doubtful_m, least_m, lanes.lesser(true_m, least_m))
        certain_m = lanes.least(least_m) + ROUNDING_M
        if certain_m < done_m:
            horizons_m[index] = min(horizons_m[index], certain_m + 2 * height_filter.most_noise_m)
