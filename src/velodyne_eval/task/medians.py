"""Bins that are the median of their beams. A beam without a return counts as `max_range_m`."""

from __future__ import annotations

import numpy as np

from velodyne_eval.task.beams import are_raw_beams, bin_members, binned_azimuths_rad, bins_of_beams, fan_of
from velodyne_eval.task.contract import counted_rays, within_range, wrap_angle
from velodyne_eval.task.profile import Sensor

_ROUNDING_RAD = 1e-5  # A beam this near to an edge of the field of view is within it.


class MedianBins:
    """Reduces the ranges of beams at these azimuths. A bin without a beam reads `max_range_m`."""

    def __init__(self, sensor: Sensor, azimuths_rad: np.ndarray) -> None:
        self._sensor = sensor
        from_middle_rad = wrap_angle(azimuths_rad - sensor.fan_turn_rad)
        in_view = np.abs(from_middle_rad) <= sensor.field_of_view_rad / 2 + _ROUNDING_RAD  # No edge is widened here.
        in_view |= sensor.full_circle or are_raw_beams(sensor, len(azimuths_rad))
        self._beams = bin_members(sensor.bins, np.where(in_view, bins_of_beams(sensor, azimuths_rad), -1))
        counts = (self._beams < len(azimuths_rad)).sum(axis=1)
        self._bins = np.arange(sensor.bins)
        self._lower_middle = np.maximum(counts - 1, 0) // 2
        self._upper_middle = counts // 2

    def reduce(self, ranges_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the least and the median range of each bin, for scans with a row each. NaN is no return."""
        max_range_m = self._sensor.max_range_m
        padded_m = np.full((len(ranges_m), ranges_m.shape[1] + 1), max_range_m, ranges_m.dtype)
        np.fmin(within_range(self._sensor, ranges_m, np.inf), max_range_m, out=padded_m[:, :-1])
        ordered_m = np.sort(padded_m[:, self._beams], axis=2)
        lower_m = ordered_m[:, self._bins, self._lower_middle]
        upper_m = ordered_m[:, self._bins, self._upper_middle]
        return ordered_m[:, :, 0], (lower_m + upper_m) / 2


def scan_medians(sensor: Sensor, azimuths_rad: np.ndarray, ranges_m: np.ndarray) -> np.ndarray:
    """Return the median bins of one level scan."""
    _, medians_m = MedianBins(sensor, azimuths_rad).reduce(ranges_m[None])
    return np.asarray(medians_m[0])


def cloud_medians(sensor: Sensor, points: np.ndarray) -> np.ndarray:
    """Return the median bins of a cloud. It leaves misses out, so its points are given to the profile's beams."""
    azimuths_rad, ranges_m = counted_rays(sensor, points)
    middle_rad, fan = fan_of(sensor)
    beams = np.rint((wrap_angle(azimuths_rad - middle_rad) - fan[0]) / (fan[1] - fan[0])).astype(np.int64)
    in_fan = (beams >= 0) & (beams < len(fan))
    beam_ranges_m = np.full(len(fan), np.inf)
    np.minimum.at(beam_ranges_m, beams[in_fan], ranges_m[in_fan])
    return scan_medians(sensor, binned_azimuths_rad(sensor), beam_ranges_m)
