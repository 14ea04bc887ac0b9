"""The numbers of `drive: limited` that a fit varies, and the motion that they predict."""

from __future__ import annotations

import math
from typing import Dict, Literal, NamedTuple

import numpy as np

from velodyne_eval.calibration.motion import ANGULAR, AXES, RecordedMotion
from velodyne_eval.calibration.prediction import limited_travel
from velodyne_eval.sim.limited_drive import Response

Effect = Literal["timeout", "delay", "lag", "gain", "speed_limit", "joint_limit", "acceleration"]


class Term(NamedTuple):
    """One number of a drive."""

    effect: Effect
    axis: int | None = None  # None if both axes share it.


# A drive has only the terms that it needs. One with none does at once what it is told.
Terms = Dict[Term, float]

TIMEOUT = Term("timeout")  # The base stops when no command has come for this long. No profile has it.
DELAY = Term("delay")
LAG = Term("lag")
# The commands that each, alone, take a wheel to its limit. A drive has both or neither.
JOINT_LIMITS = tuple(Term("joint_limit", axis) for axis in AXES)


def within_joint_limit(commands: np.ndarray, terms: Terms) -> np.ndarray:
    """Shrink each row of commands that asks too much of a wheel, keeping its curve."""
    if JOINT_LIMITS[0] not in terms:
        return commands
    excesses = np.abs(commands) @ [1 / terms[term] for term in JOINT_LIMITS]
    return np.asarray(commands / np.maximum(excesses, 1)[:, None])


def predicted_travel(motion: RecordedMotion, terms: Terms, axis: int, turn_sign: int) -> np.ndarray:
    """Return how far one axis of a drive with these terms has moved at each sample, from the commands alone."""
    times_s, commands = motion.held_commands(terms.get(TIMEOUT, math.inf))
    commands = within_joint_limit(commands, terms)
    response = Response(
        gain=terms.get(Term("gain", axis), 1.0),
        speed_limit=terms.get(Term("speed_limit", axis), math.inf),
        acceleration=terms.get(Term("acceleration", axis), 0.0),
        lag_s=terms.get(LAG, 0.0),
    )
    sign = turn_sign if axis == ANGULAR else 1
    return limited_travel(times_s + terms.get(DELAY, 0.0), sign * commands[:, axis], motion.times_s, response)


def predicted_travels(motion: RecordedMotion, terms: Terms, turn_sign: int) -> np.ndarray:
    """Return rows of how far a drive with these terms has advanced and turned at each sample."""
    return np.column_stack([predicted_travel(motion, terms, axis, turn_sign) for axis in AXES])
