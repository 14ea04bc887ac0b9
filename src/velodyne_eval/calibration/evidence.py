"""Fit a drive's terms to recorded speeds, and test whether the recording needs a term."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Collection, Sequence

import numpy as np
from scipy.optimize import least_squares

from velodyne_eval.calibration.drive_model import Effect, Term, Terms, predicted_travel
from velodyne_eval.calibration.motion import RecordedMotion
from velodyne_eval.task.key_groups import MAX_DELAY_S, MAX_GAIN

_BOUNDS: dict[Effect, tuple[float, float]] = {
    "timeout": (0.05, 10),
    "delay": (0, MAX_DELAY_S),
    "lag": (0, 10),
    "gain": (0.01, MAX_GAIN),
    "speed_limit": (0.005, 100),
    "joint_limit": (0.005, 100),
    "acceleration": (0.005, 1000),
}
_LEAST_SCALE = 0.1  # Of a term, in its own unit, for the optimiser's steps.
_TOLERANCE = 1e-4
_MOST_EVALUATIONS = 40

_LEAST_F = 12.0  # A term must take away this many times the error that one free number would by chance.
# Where a term acts, it must change the speed by this share of the typical speed. No robot is exactly the model, so
# in a long bag any term at all would pass a test of chance alone.
_LEAST_CHANGE: dict[Effect, float] = {
    "timeout": 0.03,
    "delay": 0.005,
    "lag": 0.005,
    "gain": 0.015,
    "speed_limit": 0.025,
    "joint_limit": 0.025,
    "acceleration": 0.025,
}
_LIMITS = "speed_limit", "joint_limit", "acceleration"
_LONGEST_MEMORY = 30  # In spans.


@dataclass(frozen=True)
class Evidence:
    """The recorded speeds of some axes in some spans. Errors are shares of each axis's typical speed."""

    motion: RecordedMotion
    turn_sign: int
    axes: Sequence[int]
    spans: np.ndarray  # Indices.
    speeds: np.ndarray  # For every span and both axes.
    typical_speeds: np.ndarray  # For both axes.
    tolerance: float  # An error well above this counts for less than its square.

    def errors(self, terms: Terms) -> np.ndarray:
        """Return the predicted less the recorded speed, with a row for each axis and a column for each span."""
        rows = []
        for axis in self.axes:
            predicted = self.motion.speeds(predicted_travel(self.motion, terms, axis, self.turn_sign))
            rows.append((predicted - self.speeds[:, axis])[self.spans] / self.typical_speeds[axis])
        return np.array(rows)

    def loss(self, terms: Terms) -> float:
        """Return what `fit` makes least."""
        return float(np.sum(self._softened(self.errors(terms)) ** 2))

    def fit(self, start: Terms, fixed: Collection[Term] = ()) -> Terms:
        """Return the values of these terms that predict best, sought from those that they have."""
        free = [term for term in start if term not in fixed]
        if not free:
            return start
        lowest, highest = np.array([_BOUNDS[term.effect] for term in free]).T
        values = np.clip([start[term] for term in free], lowest + _TOLERANCE, highest - _TOLERANCE)

        def terms_of(values: np.ndarray) -> Terms:
            return {**start, **dict(zip(free, values.tolist()))}

        result = least_squares(
            lambda values: self._softened(self.errors(terms_of(values))).ravel() / self.tolerance,
            values,
            bounds=(lowest, highest),
            x_scale=np.maximum(values, _LEAST_SCALE),
            ftol=_TOLERANCE,
            xtol=_TOLERANCE,
            max_nfev=_MOST_EVALUATIONS,
        )
        return terms_of(result.x)

    def needs(self, effect: Effect, fuller: Terms, other: Terms) -> bool:
        """Say whether a fit with this effect is better than one without it, beyond chance and the model's own faults.

        Errors are largest where speeds change, and run on from span to span. So the improvement is held against the
        errors where the two fits differ, and spans that share an error count as one.
        """
        errors = self.errors(fuller)
        other_errors = self.errors(other)
        changes = (other_errors - errors) ** 2
        if not changes.any():
            return False
        softened = self._softened(errors)
        change = math.sqrt(np.average(changes, weights=changes))
        variance = float(np.mean(softened**2))
        local_variance = float(np.average(softened**2, weights=changes))
        improvement = np.sum(self._softened(other_errors) ** 2) - np.sum(softened**2)
        memory = max(self.motion.stride, _memory(softened))
        if change < _LEAST_CHANGE[effect] or improvement < _LEAST_F * memory * max(variance, local_variance):
            return False
        # A limit that is really there explains most of what is amiss where it acts.
        return effect not in _LIMITS or change**2 > np.average(errors**2, weights=changes) - variance

    def _softened(self, errors: np.ndarray) -> np.ndarray:
        """Shrink the large errors, so that the sum of squares is Cauchy's loss."""
        return np.asarray(np.sign(errors) * self.tolerance * np.sqrt(np.log1p((errors / self.tolerance) ** 2)))


def _memory(errors: np.ndarray) -> float:
    """Return for how many spans an error lasts: the sum of its autocorrelations, for as long as they are positive."""
    energy = np.sum(errors**2)
    memory = 1.0
    for shift in range(1, _LONGEST_MEMORY):
        shared = np.sum(errors[:, shift:] * errors[:, :-shift])
        if shared <= 0:
            break
        memory += 2 * shared / energy
    return memory
