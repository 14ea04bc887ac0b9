"""Where a lidar's beams point, which bin each belongs to, and when they are cast."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from velodyne_eval.task.contract import bin_of, least_by_bin, scan_azimuths, wrap_angle
from velodyne_eval.task.profile import Profile, Sensor

_ROUNDING = 1e-6  # A scan that is due at a step must not miss it by rounding.
_SAME_RATE = 0.02  # A rate this near to a whole number of steps differs only by how it was measured.


class Fan(NamedTuple):
    """A lidar's evenly spaced beams, in anticlockwise order."""

    middle_rad: float  # From straight ahead.
    offsets_rad: np.ndarray  # From the middle.

    @property
    def azimuths_rad(self) -> np.ndarray:
        """Each beam's direction from straight ahead. They keep rising, past half a turn if need be."""
        return self.offsets_rad + self.middle_rad


def fan_of(sensor: Sensor) -> Fan:
    """Return the lidar's own beams or, without `lidar_angles_rad`, beams across the field of view."""
    if sensor.lidar_angles_rad:
        first_rad, last_rad = sensor.lidar_angles_rad
        middle_rad = (first_rad + last_rad) / 2
        half_rad = abs(last_rad - first_rad) / 2
    else:
        middle_rad = sensor.fan_turn_rad
        half_rad = math.floor(sensor.field_of_view_rad * 50) / 100  # The reference's is 1.57, not pi / 2.
    return Fan(middle_rad, np.linspace(-half_rad, half_rad, sensor.lidar_beams))


def binned_azimuths_rad(sensor: Sensor) -> np.ndarray:
    """Return the directions of the profile's beams as they would be read from its LaserScan."""
    azimuths_rad = fan_of(sensor).azimuths_rad
    if not sensor.lidar_angles_rad:
        return azimuths_rad
    increment_rad = (azimuths_rad[-1] - azimuths_rad[0]) / (len(azimuths_rad) - 1)
    return scan_azimuths(azimuths_rad[0], increment_rad, len(azimuths_rad))


def are_raw_beams(sensor: Sensor, beams: int) -> bool:
    """Say whether the bins are a scan's own beams: there are as many, and they begin and end where the lidar's do."""
    if not sensor.lidar_angles_rad or not sensor.bins == sensor.lidar_beams == beams:
        return False
    lowest_rad, highest_rad = sorted(sensor.lidar_angles_rad)
    begins_alike = abs(math.remainder(lowest_rad - sensor.begin_rad, math.tau)) < sensor.bin_rad
    spans_alike = abs(highest_rad - lowest_rad - sensor.field_of_view_rad) < 2 * sensor.bin_rad
    return begins_alike and spans_alike


def bins_of_beams(sensor: Sensor, azimuths_rad: np.ndarray) -> np.ndarray:
    """Return the bin of each beam of a whole scan, or -1. Raw beams keep a bin each, even two that point alike."""
    if not are_raw_beams(sensor, len(azimuths_rad)):
        return bin_of(sensor, azimuths_rad)
    is_anticlockwise = wrap_angle(azimuths_rad[1] - azimuths_rad[0]) > 0
    bins = np.arange(sensor.bins)
    return bins if is_anticlockwise else bins[::-1]


def reduce_scan(sensor: Sensor, azimuths_rad: np.ndarray, ranges_m: np.ndarray) -> np.ndarray:
    """Return the least range in each bin, for one whole level scan."""
    return least_by_bin(sensor, bins_of_beams(sensor, azimuths_rad), ranges_m)


def bin_members(bins: int, bin_of_member: np.ndarray) -> np.ndarray:
    """Return a row for each bin that lists its members. Short rows are filled with the index after the last member."""
    counts = np.bincount(bin_of_member + 1, minlength=bins + 1)[1:]
    members = np.full((bins, max(counts.max(), 1)), len(bin_of_member))
    for number, count in enumerate(counts):
        members[number, :count] = np.flatnonzero(bin_of_member == number)
    return members


def lidar_period_s(profile: Profile) -> float:
    """Return the time between two scans. One that is all but a whole number of steps is exactly that."""
    if not profile.lidar_rate_hz:
        return profile.step_s
    steps = 1 / (profile.lidar_rate_hz * profile.step_s)
    if math.isclose(steps, round(steps), rel_tol=_SAME_RATE):
        return round(steps) * profile.step_s
    return 1 / profile.lidar_rate_hz


def skips_steps(profile: Profile) -> bool:
    """Say whether the lidar is so slow that some steps have no scan of their own."""
    return lidar_period_s(profile) > profile.step_s


def scan_steps(profile: Profile, steps: np.ndarray) -> np.ndarray:
    """Return the step whose scan each of these steps sees. A scan is taken at step 0, and then as soon as it is due."""
    if not skips_steps(profile):
        return steps
    scans_per_step = profile.step_s / lidar_period_s(profile)
    scans = np.floor(steps * scans_per_step + _ROUNDING)
    return np.asarray(np.ceil((scans - _ROUNDING) / scans_per_step), np.int64)
