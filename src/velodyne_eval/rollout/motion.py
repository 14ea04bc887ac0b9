"""How the robot moved at the end of a trace, which tells why its time ran out."""

from __future__ import annotations

import math
from typing import NamedTuple

from velodyne_eval.kernels import Array, kernel
from velodyne_eval.rollout.trace import ANGULAR, LINEAR, TIME, YAW, X, Y

RECENT_S = 10.0  # Long enough to tell a habit from a manoeuvre.
CIRCLING_S = 30.0  # Long enough for a slow full turn.
# Commands smaller than these are an actor's way of saying zero.
DRIVING_M_S = 0.05
TURNING_RAD_S = 0.1


class Motion(NamedTuple):
    """Sizes, without their signs. All but the last are over the final `RECENT_S`."""

    commanded_m_s: float  # The mean linear command.
    commanded_rad_s: float  # The mean angular command.
    path_m_s: float  # The mean speed along the path.
    net_m_s: float  # The straight line from first to last place, over the time.
    net_rad_s: float  # The net turn, over the time.
    reversals: int  # How often either command changed its sign.
    long_turn_rad: float  # The net turn over the final `CIRCLING_S`.


@kernel
def recent_motion(trace: Array) -> Motion:
    """Measure the end of a trace that has at least one step. This walks it backwards."""
    last = len(trace) - 1
    first = last  # The earliest row so far that is within `RECENT_S`.
    commanded_m = 0.0
    commanded_rad = 0.0
    path_m = 0.0
    turn_rad = 0.0
    long_turn_rad = 0.0
    reversals = 0
    # The nearest later commands that were not as good as zero.
    later_m_s = 0.0
    later_rad_s = 0.0
    for i in range(last, 0, -1):
        ago_s = trace[last, TIME] - trace[i, TIME]
        if ago_s >= CIRCLING_S:
            break
        turned_rad = (trace[i, YAW] - trace[i - 1, YAW] + math.pi) % (2 * math.pi) - math.pi
        long_turn_rad += turned_rad
        if ago_s >= RECENT_S:
            continue
        first = i - 1
        step_s = trace[i, TIME] - trace[first, TIME]
        turn_rad += turned_rad
        commanded_m += trace[i, LINEAR] * step_s
        commanded_rad += trace[i, ANGULAR] * step_s
        path_m += math.sqrt((trace[i, X] - trace[first, X]) ** 2 + (trace[i, Y] - trace[first, Y]) ** 2)
        if abs(trace[i, ANGULAR]) >= TURNING_RAD_S:
            reversals += trace[i, ANGULAR] * later_rad_s < 0
            later_rad_s = trace[i, ANGULAR]
        if abs(trace[i, LINEAR]) >= DRIVING_M_S:
            reversals += trace[i, LINEAR] * later_m_s < 0
            later_m_s = trace[i, LINEAR]
    net_m = math.hypot(trace[last, X] - trace[first, X], trace[last, Y] - trace[first, Y])
    span_s = trace[last, TIME] - trace[first, TIME]
    return Motion(
        commanded_m_s=abs(commanded_m) / span_s,
        commanded_rad_s=abs(commanded_rad) / span_s,
        path_m_s=path_m / span_s,
        net_m_s=net_m / span_s,
        net_rad_s=abs(turn_rad) / span_s,
        reversals=reversals,
        long_turn_rad=abs(long_turn_rad),
    )
