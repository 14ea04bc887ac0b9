"""A played episode and its trace: a row for the reset, and one for each step with the command that led to it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, Sequence

import numpy as np

from velodyne_eval.task.contract import Outcome, Scenario
from velodyne_eval.task.profile import Sensor

# The columns that every trace has, by name and by index.
_COLUMNS = ("time_s", "x_m", "y_m", "yaw_rad", "linear_m_s", "angular_rad_s", "least_bin_m")
TIME, X, Y, YAW, LINEAR, ANGULAR, LEAST_BIN = range(len(_COLUMNS))
# The columns that follow in a trace that keeps its scans.
SCAN_AGE = LEAST_BIN + 1
FIRST_BIN = SCAN_AGE + 1


def trace_columns(sensor: Sensor, keep_scans: bool) -> list[str]:
    """Return the names of a trace's columns. A live simulator's scans cannot be made again, so its traces keep them."""
    if keep_scans:
        return [*_COLUMNS, "scan_age_s", *(f"bin_{i}_m" for i in range(sensor.bins))]
    return list(_COLUMNS)


class ControllerAnswers(NamedTuple):
    """How an external controller answered during one episode."""

    latency_s: float | None  # The median wait for a command; None if it never answered.
    unanswered_steps: int  # Steps for which no command came in time.
    clipped_steps: int  # Steps whose command was outside the robot's ranges.
    sideways_steps: int | None = None  # Steps whose command had a sideways speed; None in older runs.


@dataclass(frozen=True)
class PlayedEpisode:
    """An episode as the runner hands it over, before it is measured and becomes an `Episode`."""

    index: int
    scenario: Scenario
    outcome: Outcome
    total_return: float
    trace: np.ndarray  # float32; empty if the reset never finished.
    note: str = ""  # Why it is invalid or interrupted.
    contact: Sequence[float] | None = None  # The x, y, yaw and time at which the body first touched something.
    retries: int = 0  # How many earlier tries the simulator spoiled.
    answers: ControllerAnswers | None = None  # None unless an external controller drove.

    @property
    def steps(self) -> int:
        return max(len(self.trace) - 1, 0)
