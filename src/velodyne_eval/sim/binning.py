"""Reduce one row of true ranges to noisy bins, without drawing noise for every ray.

A bin is the least noisy range among its rays. A near wall is met by many rings at almost one range, so their minimum
reads shorter than a far wall's. That effect is sampled once, into a table with a row for each band of distance. Each
bin then adds a run of its band's samples to its beams, from a place that the noise key chooses, and takes the least.

The table's spread is finite. So each bin has a *horizon*: a distance beyond which nothing can change it any more.
Once a bin's band is certain, so is each of its beams' noise, and that gives each beam a much nearer limit of its own.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from velodyne_eval.kernels import Array, inline, inner_kernel, lanes, rounded_up
from velodyne_eval.kernels.lanes import WIDTH
from velodyne_eval.sim.view import ROUNDING_M
from velodyne_eval.task.profile import Profile

_NOISE_BANDS = 32
_BANDS_PER_ROOT_M = 10  # A band's number is this times the square root of the distance, so near bands are narrow.
_NOISE_STARTS = 2048  # The places in a band at which a bin's run of samples can start. It is a power of two.
# Knuth's linear congruential generator, whose high bits are the most random.
_KEY_MULTIPLIER = 6364136223846793005
_KEY_INCREMENT = 1442695040888963407
_KEY_SHIFT = 40
_ROUNDING_SHARE = 1e-3  # More than rounding changes a range by, even on a tiny triangle.


class Binning(NamedTuple):
    """How beams make bins."""

    starts: Array  # Each bin's first beam.
    bin_of_beam: Array
    outside: Array  # For each bin, a row to add to the ranges from its start: zero within the bin, then infinite.
    noise_m: Array  # (band, sample)
    spread_m: float  # Of the noise. A beam that is longer than another by more than this cannot be its bin's least.
    empty_m: float  # What a beam reads if it meets no shape.
    max_range_m: float


def make_binning(
    profile: Profile, bins: int, bin_of_beam: Array, elevations_rad: Array, floor_m: float, empty_m: float
) -> Binning:
    """Lay out the bins of a lidar whose height filter drops what is below `floor_m`."""
    edges = np.searchsorted(bin_of_beam, np.arange(bins + 1))
    sizes = np.diff(edges)
    is_within = np.arange(rounded_up(sizes.max(), WIDTH)) < sizes[:, None]
    noise_m = _noise_table(profile, elevations_rad, floor_m)
    return Binning(
        starts=edges[:-1],
        bin_of_beam=bin_of_beam,
        outside=np.where(is_within, 0, np.inf).astype(np.float32),
        noise_m=noise_m,
        spread_m=float(max(noise_m.max(), 0) - noise_m.min()),
        empty_m=empty_m,
        max_range_m=profile.max_range_m,
    )


def _noise_table(profile: Profile, elevations_rad: Array, floor_m: float) -> Array:
    """Sample, for each band of distance, how far a beam's nearest noisy ring is from its true least range."""
    samples = _NOISE_STARTS + rounded_up(profile.lidar_beams, WIDTH) + WIDTH
    ray_noise_m = np.random.RandomState(0).normal(0, profile.lidar_noise_m, (len(elevations_rad), samples))
    secants = 1 / np.cos(elevations_rad)
    table = np.empty((_NOISE_BANDS, samples), np.float32)
    for band in range(_NOISE_BANDS):
        distance_m = ((band + 0.5) / _BANDS_PER_ROOT_M) ** 2
        is_counted = distance_m * np.tan(elevations_rad) > min(floor_m, 0.0)
        extra_range_m = distance_m * (secants - secants.min())
        table[band] = (ray_noise_m + extra_range_m[:, None])[is_counted].min(axis=0)
    return table


@inline
def least_in_bin(ranges: Array, binning: Binning, index: int) -> np.float32:
    """Return the least of one bin's ranges."""
    start = binning.starts[index]
    width = binning.outside.shape[1]
    least = lanes.load(ranges, start) + lanes.load(binning.outside, index * width)
    for i in range(WIDTH, width, WIDTH):
        least = lanes.lesser(least, lanes.load(ranges, start + i) + lanes.load(binning.outside, index * width + i))
    return lanes.least(least)


@inline
def next_start(key: np.uint64, starts: int) -> tuple[np.uint64, np.int64]:
    """Return the next noise key, and the one of `starts` places that it chooses. Their number is a power of two."""
    key = key * np.uint64(_KEY_MULTIPLIER) + np.uint64(_KEY_INCREMENT)
    return key, np.int64((key >> np.uint64(_KEY_SHIFT)) & np.uint64(starts - 1))


@inline
def _band_of(range_m: np.float32) -> np.float32:
    """Return the band of a range, unrounded."""
    return min(np.sqrt(range_m) * np.float32(_BANDS_PER_ROOT_M), np.float32(_NOISE_BANDS - 1))


@inline
def _least_noisy(ranges: Array, binning: Binning, index: int, noise_start: int) -> np.float32:
    """Return what a bin reads, with the table's samples from the flat index `noise_start` on."""
    width = binning.outside.shape[1]
    least = lanes.full(binning.max_range_m)
    for i in range(0, width, WIDTH):
        noisy = lanes.load(ranges, binning.starts[index] + i) + lanes.load(binning.noise_m, noise_start + i)
        least = lanes.lesser(least, noisy + lanes.load(binning.outside, index * width + i))
    return lanes.least(least)


@inner_kernel
def reduce_to_bins(ranges: Array, binning: Binning, key: np.uint64, bins_m: Array) -> None:
    """Fill `bins_m` with each bin's least noisy range."""
    bands = bins_m  # Each bin's place holds its band until its range is known.
    for index in range(len(bins_m)):
        bands[index] = _band_of(least_in_bin(ranges, binning, index))
    for index in range(len(bins_m)):
        key, first_sample = next_start(key, _NOISE_STARTS)
        noise_start = int(bands[index]) * binning.noise_m.shape[1] + first_sample
        bins_m[index] = max(_least_noisy(ranges, binning, index, noise_start), np.float32(0))


@inner_kernel
def update_horizons(ranges: Array, binning: Binning, horizons_m: Array, first_bin: int, stop_bin: int) -> None:
    """Bring the horizons of these bins in to what their ranges now allow, and cut their beams back to them."""
    width = binning.outside.shape[1]
    for index in range(first_bin, stop_bin):
        horizon_m = least_in_bin(ranges, binning, index) + np.float32(binning.spread_m + ROUNDING_M)
        if horizon_m < horizons_m[index]:
            horizons_m[index] = horizon_m
            for i in range(0, width, WIDTH):
                beam = binning.starts[index] + i
                limits_m = lanes.load(binning.outside, index * width + i) + horizon_m
                lanes.store(ranges, beam, lanes.lesser(lanes.load(ranges, beam), limits_m))


@inline
def choose_samples(key: np.uint64, first_samples: Array) -> None:
    """Fill `first_samples` with the place at which `reduce_to_bins` will start each bin's run of noise."""
    for index in range(len(first_samples)):
        key, first_samples[index] = next_start(key, _NOISE_STARTS)


@inline
def cut_to_noise(ranges: Array, binning: Binning, first_samples: Array, bins: range, done_m: float) -> None:
    """Cut each beam of these bins back to the range beyond which, with its own noise, it could not be the least.

    Everything nearer than `done_m` has been cast. A bin whose band could still change is left as it is.
    """
    width = binning.outside.shape[1]
    lowest_band = int(_band_of(np.float32(max(done_m * (1 - _ROUNDING_SHARE) - ROUNDING_M, 0.0))))
    for index in bins:
        least_m = least_in_bin(ranges, binning, index)
        band = int(_band_of(least_m))
        if band > lowest_band:
            continue
        noise_start = band * binning.noise_m.shape[1] + first_samples[index]
        to_beat_m = _least_noisy(ranges, binning, index, noise_start) + least_m * _ROUNDING_SHARE + ROUNDING_M
        for i in range(0, width, WIDTH):
            # No beam is cut below the least range, because that chooses the band.
            limits_m = lanes.greater(to_beat_m - lanes.load(binning.noise_m, noise_start + i), least_m)
            limits_m = limits_m + lanes.load(binning.outside, index * width + i)
            beam = binning.starts[index] + i
            lanes.store(ranges, beam, lanes.lesser(limits_m, lanes.load(ranges, beam)))
