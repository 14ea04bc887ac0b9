"""Find the transform that turns a part's values into the logged ones, in the shortest numbers that do."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from velodyne_eval.policy.logged.replay import agrees
from velodyne_eval.task.parts import PAIRS, Clip, Factor, Part, TransformedPart
from velodyne_eval.task.profile import Profile

_MOST_DECIMALS = 9
_FLOAT32_ERROR = 3e-7  # As a share of the value.
_LEAST_CLIPPED_POINTS = 4  # With a clip as well, fewer points between its ends could lie on a line by chance.


class Line(NamedTuple):
    """A scale and an offset."""

    scale: float
    offset: float

    def at(self, values: np.ndarray) -> np.ndarray:
        return values * self.scale + self.offset


def fit_line(values: np.ndarray, logged: np.ndarray) -> Line | None:
    """Return the simplest line through the points, if they are more than it has numbers to choose."""
    if not len(values) or not np.isfinite(values).all():
        return None
    distinct = len(np.unique(values.round(4)))
    if np.allclose(values, logged, rtol=0, atol=1e-4):
        return Line(1.0, 0.0)
    if distinct < 2:
        return None
    if distinct == 2:
        best = Line(float(values @ logged / (values @ values)), 0.0)
    else:
        best = Line(*np.polyfit(values, logged, 1).tolist())
    if not agrees(best.at(values), logged).all():
        return None
    allowed_error = 3 * np.abs(best.at(values) - logged).max() + _FLOAT32_ERROR * np.abs(logged).max()
    for decimals in range(_MOST_DECIMALS):
        short = Line(round(best.scale, decimals) + 0.0, round(best.offset, decimals) + 0.0)  # Never minus zero.
        if np.abs(short.at(values) - logged).max() <= allowed_error:
            return short
    return best


def fit_part(part: Part, values: np.ndarray, logged: np.ndarray, own_clip: Clip | None) -> TransformedPart | None:
    """Return the transform that gives the logged values, if there is one. Both arrays have a row for each step.

    An end of the clip that the log never reaches stays as in `own_clip`.
    """
    for reciprocal in (False, True):
        with np.errstate(divide="ignore"):
            inputs = 1 / values if reciprocal else values
        for lines in _line_choices(part, inputs, logged):
            scales, offsets = np.transpose(lines)
            unclipped = inputs * scales + offsets
            if scales.all() and agrees(np.clip(unclipped, logged.min(), logged.max()), logged).all():
                clip = fit_clip(unclipped, logged, own_clip)
                return TransformedPart(
                    part=part, reciprocal=reciprocal, scale=_factor(scales), offset=_factor(offsets), clip=clip
                )
    return None


def fit_clip(unclipped: np.ndarray, logged: np.ndarray, own_clip: Clip | None) -> Clip | None:
    """Return the ends at which the logged values are cut off. Where they are not, an own end that fits is kept."""
    ends: list[float | None] = []
    for sign, own_end in zip((-1, 1), own_clip or (None, None)):
        farthest = np.max(sign * logged)
        if not agrees(np.maximum(np.max(sign * unclipped), farthest), farthest):
            ends.append(short_number(sign * farthest))
        elif own_end is not None and agrees(np.minimum(sign * own_end, farthest), farthest):
            ends.append(own_end)
        else:
            ends.append(None)
    return None if ends == [None, None] else (ends[0], ends[1])


def short_number(value: float) -> float:
    """Round off what a float32 has added to a number."""
    return float(f"{value:.6g}") + 0.0


def changed_if_valid(profile: Profile, **keys: object) -> Profile | None:
    """Return the profile with these keys changed, or None if that is no valid profile."""
    try:
        return profile.changed(**keys)
    except ValueError:
        return None


def _line_choices(part: Part, inputs: np.ndarray, logged: np.ndarray) -> list[list[Line]]:
    """List the ways to fit: one line for all the part's values or, for a pair, one for each; unclipped, or clipped."""
    everywhere = np.ones(logged.shape, bool)
    within_clip = ~agrees(logged, logged.min()) & ~agrees(logged, logged.max())
    masks = [everywhere, within_clip] if len(np.unique(logged[within_clip])) >= _LEAST_CLIPPED_POINTS else [everywhere]
    choices = [[fit_line(inputs[mask], logged[mask])] for mask in masks]
    if part in (*PAIRS, "last_action"):
        for mask in masks:
            columns = zip(inputs.T, logged.T, mask.T)
            choices.append([fit_line(values[kept], targets[kept]) for values, targets, kept in columns])
    return [[line for line in lines if line] for lines in choices if all(lines)]


def _factor(numbers: np.ndarray) -> Factor:
    return float(numbers[0]) if (numbers == numbers[0]).all() else tuple(numbers.tolist())
