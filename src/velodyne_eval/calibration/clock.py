"""Put commands and odometry on one clock.

Only the bag's own time says when a command was sent. Odometry's stamps are steadier than its arrivals, and are the
time in which the robot moves, but their clock may be another computer's or a slow simulator's. So the bag's times are
mapped to the stamps, by the odometry that arrived soonest.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

_STEP_S = 0.5  # Stamps that go back by this, or run this far ahead of the bag's time, have been set anew.
_WINDOW_S = 1.0  # The soonest arrival is sought in each window of this length.


class Clock(NamedTuple):
    """The robot's time, which starts at its first odometry."""

    odometry_s: np.ndarray  # For each message.
    rate: float  # Its seconds in one of the bag's.
    anchors_s: np.ndarray  # Some of the bag's times,
    offsets_s: np.ndarray  # and what is left to add at each, after the rate.

    def robot_time_s(self, bag_times_s: np.ndarray) -> np.ndarray:
        """Return the robot's time at each of these times of the bag."""
        return np.asarray(self.rate * bag_times_s + np.interp(bag_times_s, self.anchors_s, self.offsets_s))


def robot_clock(arrivals_s: np.ndarray, stamps_s: np.ndarray) -> Clock:
    """Return the clock of odometry that arrived at these times of the bag. Stamps that do not rise are not used."""
    waits_s = np.diff(arrivals_s)
    steps_s = np.diff(stamps_s)
    if np.mean(steps_s > 0) < 1 / 3:
        steps_s = waits_s
    was_set = (steps_s < -_STEP_S) | (steps_s > waits_s + _STEP_S)
    times_s = np.concatenate([[0], np.cumsum(np.where(was_set, waits_s, steps_s))])
    rate = float(times_s[-1] / (arrivals_s[-1] - arrivals_s[0]))
    offsets_s = times_s - rate * arrivals_s
    windows = arrivals_s // _WINDOW_S
    order = np.lexsort((-offsets_s, windows))
    soonest = order[np.unique(windows[order], return_index=True)[1]]
    return Clock(times_s, rate, arrivals_s[soonest], offsets_s[soonest])
