"""Which ranges of a LaserScan are valid, whether it came from a topic or from a bag."""

from __future__ import annotations

from typing import Any

import numpy as np

LaserScan = Any  # Any: rospy and rosbags each have their own class, with the same fields.


def measured_beams(scan: LaserScan) -> np.ndarray:
    """Say which beams have a range. Zero is none, whatever `range_min` says: drivers send it for any failure."""
    ranges = np.array(scan.ranges, np.float32)
    within_limits = (np.float32(scan.range_min) <= ranges) & (ranges <= np.float32(scan.range_max))
    return np.asarray(within_limits & (ranges > 0) & np.isfinite(ranges))


def invalid_beams(scan: LaserScan) -> np.ndarray:
    """Say which beams tell nothing. One beyond `range_max` met nothing, and minus infinity is too near to measure."""
    ranges = np.array(scan.ranges, np.float32)
    return np.asarray(~(measured_beams(scan) | np.isinf(ranges) | (ranges > np.float32(scan.range_max))))
