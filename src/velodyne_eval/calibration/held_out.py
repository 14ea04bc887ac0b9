"""How well a drive predicts the part of the bag that was held out of the fit."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple, Sequence

import numpy as np

from velodyne_eval.calibration.drive_fit import DriveFit
from velodyne_eval.calibration.drive_model import TIMEOUT, predicted_travels
from velodyne_eval.calibration.motion import AXES, RecordedMotion, integrate, running_total
from velodyne_eval.calibration.prediction import plugin_moves
from velodyne_eval.sim.drive import TICK_S
from velodyne_eval.sim.plugin_drive import PluginDrive
from velodyne_eval.task.key_groups import POOR_FIT_SHARE
from velodyne_eval.task.profile import REFERENCE

HORIZONS_S = 0.5, 1.0, 1.5, 2.0, 2.5, 3.0
_VERDICT_SPANS = 3  # The verdict is on mean speeds over this many spans, end to end.
_SHIFTS_S = -0.1, 0.0, 0.1  # A real base answers now sooner and now later, by about this much.
_LEAST_SPEED_SHARE = 0.25  # Of an axis's top speed. An error is never held against a lower speed.


@dataclass(frozen=True)
class Prediction:
    """One drive's prediction from the commands alone, and its mean errors on the held-out part."""

    speeds: np.ndarray  # For every span.
    poses: np.ndarray  # For every sample.
    speed_error_m_s: float
    turn_rate_error_rad_s: float
    position_errors_m: Sequence[float | None]  # At each of `HORIZONS_S`. None if no stretch is so long.


class HeldOut(NamedTuple):
    """Three drives on the held-out part. Each is given the robot's turn sign and its command time-out."""

    stretches: Sequence[np.ndarray]  # The spans of each unbroken stretch.
    duration_s: float
    calibrated: Prediction
    default: Prediction
    instant: Prediction
    error_shares: dict[int, float]  # For each axis that was tested, its error as a share of its speed.

    @property
    def poor_axes(self) -> dict[int, float]:
        """The axes that fit badly, each with its share."""
        return {axis: share for axis, share in self.error_shares.items() if share > POOR_FIT_SHARE}


def try_on_held_out(motion: RecordedMotion, fit: DriveFit) -> HeldOut | None:
    """Predict the held-out part with each drive. Return None if the robot was never told to move there."""
    timeout = {term: value for term, value in fit.terms.items() if term == TIMEOUT}
    spans = np.flatnonzero(fit.is_held_out)
    stretches = np.split(spans, np.flatnonzero(np.diff(spans) > 1) + 1)
    instant_travel = predicted_travels(motion, timeout, fit.turn_sign)
    is_driven = np.count_nonzero(motion.speeds(instant_travel)[spans], axis=0)
    if not is_driven.any():
        return None
    travel = predicted_travels(motion, fit.terms, fit.turn_sign)
    shares = {
        axis: _error_share(motion, travel[:, axis], axis, stretches, seen.top_speed)
        for axis, seen in fit.axes.items()
        if is_driven[axis]
    }
    return HeldOut(
        stretches=stretches,
        duration_s=float(sum(motion.times_s[one[-1] + motion.stride] - motion.times_s[one[0]] for one in stretches)),
        calibrated=_prediction(motion, travel, stretches),
        default=_prediction(motion, _default_travel(motion, timeout.get(TIMEOUT, math.inf), fit.turn_sign), stretches),
        instant=_prediction(motion, instant_travel, stretches),
        error_shares=shares,
    )


def _error_share(
    motion: RecordedMotion, travel: np.ndarray, axis: int, stretches: Sequence[np.ndarray], top_speed: float
) -> float:
    """Return the error of one axis's predicted speed as a share of that speed, where the axis moves.

    Noise and jitter are no faults of a profile, and would swamp an axis that is mostly at rest. So the speeds are
    means over a longer time, each is weighed by its size, and a prediction may be a little early or late.
    """
    starts = np.concatenate(stretches)
    lasts = np.concatenate([np.full(len(stretch), stretch[-1]) for stretch in stretches]) + motion.stride
    ends = np.minimum(starts + _VERDICT_SPANS * motion.stride, lasts)
    durations_s = motion.times_s[ends] - motion.times_s[starts]
    recorded = (motion.travel[ends, axis] - motion.travel[starts, axis]) / durations_s
    shifted = np.interp(np.add.outer(_SHIFTS_S, motion.times_s), motion.times_s, travel)
    predicted = (shifted[:, ends] - shifted[:, starts]) / durations_s
    nearest = np.clip(recorded, predicted.min(axis=0), predicted.max(axis=0))
    sizes = np.maximum(np.abs(recorded), np.abs(nearest))
    weights = sizes * durations_s
    if not weights.any():
        return 0.0
    speed = max(np.average(sizes, weights=weights), _LEAST_SPEED_SHARE * top_speed)
    return round(float(np.average(np.abs(nearest - recorded), weights=weights) / speed), 3)


def carried_places(poses: np.ndarray, starts: np.ndarray, ends: np.ndarray, recorded: np.ndarray) -> np.ndarray:
    """Return where predicted poses end, as x + iy, if each is put on the recorded pose at its start."""
    places = poses[:, 0] + 1j * poses[:, 1]
    turns = np.exp(1j * (recorded[starts, 2] - poses[starts, 2]))
    return np.asarray(recorded[starts, 0] + 1j * recorded[starts, 1] + (places[ends] - places[starts]) * turns)


def _default_travel(motion: RecordedMotion, timeout_s: float, turn_sign: int) -> np.ndarray:
    times_s, commands = motion.held_commands(timeout_s)
    ticks_s = np.arange(min(times_s[0], motion.times_s[0]), motion.times_s[-1] + TICK_S, TICK_S)
    from_rest = np.insert(commands * (1, turn_sign), 0, 0, axis=0)
    in_force = from_rest[np.searchsorted(times_s, ticks_s[:-1] + TICK_S / 2)]
    drive = PluginDrive(REFERENCE.track_m, REFERENCE.wheel_acceleration_m_s2)
    travel = running_total(plugin_moves(in_force, drive, TICK_S))
    return np.column_stack([np.interp(motion.times_s, ticks_s, travel[:, axis]) for axis in AXES])


def _prediction(motion: RecordedMotion, travel: np.ndarray, stretches: Sequence[np.ndarray]) -> Prediction:
    spans = np.concatenate(stretches)
    speeds = motion.speeds(travel)
    poses = integrate(np.diff(travel, axis=0))
    speed_error, turn_rate_error = np.abs(speeds - motion.speeds(motion.travel))[spans].mean(axis=0)
    last_samples = np.concatenate([np.full(len(stretch), stretch[-1] + motion.stride) for stretch in stretches])
    position_errors_m = []
    for horizon_s in HORIZONS_S:
        ends = np.searchsorted(motion.times_s, motion.times_s[spans] + horizon_s - TICK_S)
        is_within = ends <= last_samples
        ends = ends[is_within]
        predicted = carried_places(poses, spans[is_within], ends, motion.poses)
        misses_m = np.abs(predicted - (motion.poses[ends, 0] + 1j * motion.poses[ends, 1]))
        position_errors_m.append(float(misses_m.mean()) if len(ends) else None)
    return Prediction(speeds, poses, float(speed_error), float(turn_rate_error), position_errors_m)
