"""How a lidar is turned on its robot, and where its beams therefore point."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

MOST_TILT_RAD = math.radians(20)
_HALF_TURN_SLACK_RAD = 0.01  # People write 3.14 or 3.1416 for half a turn.


class Mount(NamedTuple):
    """How a lidar is turned on the robot. Without arguments, it is upright and faces ahead."""

    yaw_rad: float = 0.0
    sense: int = 1  # -1 if it is upside down.
    tilt_rad: float = 0.0

    @property
    def is_level(self) -> bool:
        """Whether the scan's plane is level enough for its angles to be bearings."""
        return self.tilt_rad <= MOST_TILT_RAD

    def sweep(self, first_rad: float, increment_rad: float) -> tuple[float, float]:
        """Turn the first beam's direction, and the angle to the next, from the lidar's frame into the robot's."""
        return self.yaw_rad + self.sense * first_rad, self.sense * increment_rad


def mount_of(rotation: np.ndarray | None) -> Mount:
    """Return the mount of a lidar whose frame has this rotation in the robot's. None is no rotation."""
    if rotation is None:
        return Mount()
    yaw_rad = math.atan2(rotation[1, 0], rotation[0, 0])
    if yaw_rad < _HALF_TURN_SLACK_RAD - math.pi:
        yaw_rad += math.tau
    upward = float(rotation[2, 2])
    return Mount(yaw_rad, 1 if upward >= 0 else -1, math.acos(min(abs(upward), 1.0)))
