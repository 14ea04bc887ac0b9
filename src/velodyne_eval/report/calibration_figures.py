"""A calibration's figure: predicted against recorded motion, on the part of the bag that was held out."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from velodyne_eval.calibration.held_out import HORIZONS_S, HeldOut, Prediction, carried_places
from velodyne_eval.calibration.motion import ANGULAR, LINEAR, SPAN_S, RecordedMotion
from velodyne_eval.report.document import Limits, Mark, Panel, Picture

CALIBRATED = "This profile"
DEFAULT = "Default profile"
INSTANT = "Instant speeds"
_MOST_STRETCHES = 4
_MARGIN_SHARE = 0.06
_LEAST_MARGIN = 0.001


def motion_picture(motion: RecordedMotion, held_out: HeldOut) -> Picture:
    """Draw the speeds and paths of the held-out stretches with the most driving, and the position error of all."""
    driving = [np.abs(held_out.instant.speeds[stretch]).sum() for stretch in held_out.stretches]
    shown = [held_out.stretches[index] for index in sorted(np.argsort(driving)[-_MOST_STRETCHES:])]
    panels = [
        _speed_panel(motion, held_out, shown, LINEAR),
        _speed_panel(motion, held_out, shown, ANGULAR),
        _path_panel(motion, held_out, shown),
        _error_panel(held_out),
    ]
    caption = (
        f"The {len(shown)} of {len(held_out.stretches)} held-out stretches with the most driving, predicted from the "
        f"commands alone. Speeds are means over {SPAN_S} s. The position error is the mean over all the stretches."
    )
    return Picture("motion", caption, panels)


def _speed_panel(motion: RecordedMotion, held_out: HeldOut, shown: Sequence[np.ndarray], axis: int) -> Panel:
    times_s = []
    start_s = 0.0
    for stretch in shown:
        times_s.append(motion.times_s[stretch] - motion.times_s[stretch[0]] + start_s)
        start_s = times_s[-1][-1] + SPAN_S

    def lines(speeds: np.ndarray) -> list[np.ndarray]:
        return [np.column_stack([times, speeds[stretch, axis]]) for times, stretch in zip(times_s, shown)]

    marks = _marks(
        lines(motion.speeds(motion.travel)), lines(held_out.calibrated.speeds), lines(held_out.default.speeds)
    )
    title, unit = ("Speed", "m/s") if axis == LINEAR else ("Turn rate", "rad/s")
    return Panel(title, marks, _limits(marks), "Held-out stretches, end to end (s)", unit, of_time=True)


def _path_panel(motion: RecordedMotion, held_out: HeldOut, shown: Sequence[np.ndarray]) -> Panel:
    def paths(poses: np.ndarray) -> list[np.ndarray]:
        places = [carried_places(poses, stretch[:1], stretch, motion.poses) for stretch in shown]
        return [np.column_stack([path.real, path.imag]) for path in places]

    marks = _marks(paths(motion.poses), paths(held_out.calibrated.poses), paths(held_out.default.poses))
    marks.append(Mark("points", [motion.poses[[stretch[0] for stretch in shown], :2]], "ink", size=2.5, style=1))
    left, bottom, right, top = _limits(marks)
    half_m = max(right - left, top - bottom) / 2
    x = (left + right) / 2
    y = (bottom + top) / 2
    return Panel("Paths, each from its square", marks, Limits(x - half_m, y - half_m, x + half_m, y + half_m))


def _error_panel(held_out: HeldOut) -> Panel:
    def line(prediction: Prediction) -> list[np.ndarray]:
        known = [pair for pair in zip(HORIZONS_S, prediction.position_errors_m) if pair[1] is not None]
        return [np.array([(0.0, 0.0), *known])]

    marks = [
        Mark("line", line(held_out.calibrated), "blue", size=1.2, label=CALIBRATED),
        Mark("line", line(held_out.default), "vermilion", style=1, label=DEFAULT),
        Mark("line", line(held_out.instant), "green", style=2, label=INSTANT),
    ]
    return Panel("Position error", marks, _limits(marks), "Time ahead (s)", "m", of_time=True)


def _marks(recorded: list[np.ndarray], calibrated: list[np.ndarray], default: list[np.ndarray]) -> list[Mark]:
    return [
        Mark("line", recorded, "ink", opacity=0.3, size=4, label="Recorded"),
        Mark("line", calibrated, "blue", size=1.2, label=CALIBRATED),
        Mark("line", default, "vermilion", style=1, label=DEFAULT),
    ]


def _limits(marks: Sequence[Mark]) -> Limits:
    points = np.vstack([part for mark in marks for part in mark.parts])
    margins = np.maximum(np.ptp(points, axis=0) * _MARGIN_SHARE, _LEAST_MARGIN)
    return Limits(*(points.min(axis=0) - margins), *(points.max(axis=0) + margins))
