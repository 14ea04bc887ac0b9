"""A played episode and its trace: a row for the reset, and one for each step with the command that led to it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Mapping, Sequence

import numpy as np

from velodyne_eval.task.contract import Outcome, Scenario
from velodyne_eval.task.profile import Sensor

_COLUMNS = ("time_s", "x_m", "y_m", "yaw_rad", "linear_m_s", "angular_rad_s", "least_bin_m")
TIME, X, Y, YAW, LINEAR, ANGULAR, LEAST_BIN, SCAN_AGE, FIRST_BIN = range(9)


def trace_columns(sensor: Sensor, keep_scans: bool) -> list[str]:
    """A live simulator's scans cannot be made again, so its traces keep them."""
    if keep_scans:
        return [*_COLUMNS, "scan_age_s", *(f"bin_{i}_m" for i in range(sensor.bins))]
    return list(_COLUMNS)


@dataclass(frozen=True)
class PlayedEpisode:
    index: int
    scenario: Scenario
    outcome: Outcome
    total_return: float
    trace: np.ndarray  # float32; empty if the reset never finished
    note: str = ""  # Why it is invalid or interrupted.
    contact: Sequence[float] | None = None  # The pose and time at which the body first touched something.
    retries: int = 0
    answers: Mapping[str, Any] | None = None  # How an external controller answered, by key of the record.

    @property
    def steps(self) -> int:
        return max(len(self.trace) - 1, 0)
