"""Reduce each scan or cloud to a few numbers as it is read, so that none is kept."""

from __future__ import annotations

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from velodyne_eval.calibration.bag_file import Message
from velodyne_eval.errors import InputError, SimulatorFault
from velodyne_eval.task.laser_scan import measured_beams
from velodyne_eval.task.point_cloud import read_points

MAD_TO_DEVIATION = 1.4826
_LEAST_RETURNS = 10
_CLOUDS_SAMPLED = 30
_RING_RAD = math.radians(0.2)  # Points within this of one elevation are of one ring.
_SAME_AZIMUTH_RAD = 1e-4  # A lidar may give two returns for a beam.
# A range that changes by more than both of these between two scans has met an edge, or something that moves.
_EDGE_DEVIATIONS = 5
_EDGE_M = 0.03


class Layout(NamedTuple):
    """What a LaserScan declares."""

    beams: int
    first_rad: float
    increment_rad: float
    least_m: float
    most_m: float


class CloudView(NamedTuple):
    """Where one cloud has returns, in its own frame."""

    first_rad: float
    span_rad: float  # Anticlockwise from the first, which follows the widest gap.
    increment_rad: float
    nearest_m: float
    furthest_m: float


class LaserScans:
    """The layouts of a topic's LaserScans, and how much each scan differs from the one before."""

    def __init__(self) -> None:
        self.layouts: Counter[Layout] = Counter()
        self.deviations_m: list[float] = []  # What the noise would be, if nothing had moved. NaN if it is unknown.
        self.has_returns = False
        self._last_m = np.empty(0)

    def add(self, scan: Message) -> None:
        layout = Layout(len(scan.ranges), scan.angle_min, scan.angle_increment, scan.range_min, scan.range_max)
        if layout.beams > 1 and layout.increment_rad and math.isfinite(layout.first_rad + layout.increment_rad):
            self.layouts[layout] += 1
        is_return = measured_beams(scan)
        is_clamped = np.isin(scan.ranges, (layout.least_m, layout.most_m))  # Such a range shows no noise.
        ranges_m = np.where(is_return & ~is_clamped, scan.ranges, np.nan)
        self.has_returns |= bool(is_return.any())
        self.deviations_m.append(_deviation_m(ranges_m, self._last_m))
        self._last_m = ranges_m


class Clouds:
    """The views of an even sample of a topic's clouds."""

    def __init__(self, count: int) -> None:
        self.views: list[CloudView] = []
        self._stride = math.ceil(count / _CLOUDS_SAMPLED)
        self._seen = 0

    def add(self, cloud: Message) -> None:
        self._seen += 1
        if (self._seen - 1) % self._stride:
            return
        try:
            points = read_points(cloud)
        except SimulatorFault as error:
            raise InputError(f"{error} Choose another --scan-topic, or `none`.") from error
        view = _view(points[np.isfinite(points).all(axis=1) & points.any(axis=1)])
        if view:
            self.views.append(view)


def _deviation_m(ranges_m: np.ndarray, last_m: np.ndarray) -> float:
    """A median alone would not do, because many lidars round their ranges to about the size of their noise."""
    if len(ranges_m) != len(last_m):
        return math.nan
    changes_m = np.abs(ranges_m - last_m)
    changes_m = changes_m[np.isfinite(changes_m)]
    if len(changes_m) < _LEAST_RETURNS:
        return math.nan
    edge_m = max(_EDGE_DEVIATIONS * MAD_TO_DEVIATION * float(np.median(changes_m)), _EDGE_M)
    return math.sqrt(np.mean(changes_m[changes_m < edge_m] ** 2) / 2)


def _view(points: np.ndarray) -> CloudView | None:
    if len(points) < _LEAST_RETURNS:
        return None
    x, y, z = points.T
    azimuths_rad = np.arctan2(y, x)
    rings = np.rint((np.arctan2(z, np.hypot(x, y)) + math.pi / 2) / _RING_RAD).astype(int)
    steps_rad = np.diff(np.sort(azimuths_rad[rings == np.bincount(rings).argmax()]))
    steps_rad = steps_rad[steps_rad > _SAME_AZIMUTH_RAD]
    if len(steps_rad) < _LEAST_RETURNS:
        return None
    ordered_rad = np.sort(azimuths_rad)
    gaps_rad = ordered_rad - np.roll(ordered_rad, 1)
    gaps_rad[0] += math.tau
    ranges_m = np.linalg.norm(points, axis=1)
    return CloudView(
        first_rad=float(ordered_rad[gaps_rad.argmax()]),
        span_rad=math.tau - float(gaps_rad.max()),
        increment_rad=float(np.median(steps_rad)),
        nearest_m=float(ranges_m.min()),
        furthest_m=float(ranges_m.max()),
    )
