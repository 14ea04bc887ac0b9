"""How well a drive predicts the part of the bag that was held out of the fit."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple, Sequence

import numpy as np

from velodyne_eval.calibration.drive_fit import DriveFit
from velodyne_eval.calibration.drive_model import TIMEOUT, predicted_travels
from velodyne_eval.calibration.motion import ANGULAR, AXES, LINEAR, RecordedMotion, integrate, running_total
from velodyne_eval.calibration.prediction import plugin_moves
from velodyne_eval.sim.drive import TICK_S
from velodyne_eval.sim.plugin_drive import PluginDrive
from velodyne_eval.task.profile import REFERENCE

HORIZONS_S = 0.5, 1.0, 1.5, 2.0, 2.5, 3.0
_POOR_SHARE = 0.12  # A drive fits an axis badly if its mean error is above this share of the mean speed.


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
    poor_axes: dict[int, float]  # Those that fit badly, each with its error as a share of its mean speed.


def try_on_held_out(motion: RecordedMotion, fit: DriveFit) -> HeldOut | None:
    """Predict the held-out part with each drive. Return None if the robot was never told to move there."""
    timeout = {term: value for term, value in fit.terms.items() if term == TIMEOUT}
    spans = np.flatnonzero(fit.is_held_out)
    stretches = np.split(spans, np.flatnonzero(np.diff(spans) > 1) + 1)
    instant_travel = predicted_travels(motion, timeout, fit.turn_sign)
    is_driven = np.count_nonzero(motion.speeds(instant_travel)[spans], axis=0)
    if not is_driven.any():
        return None
    calibrated = _prediction(motion, predicted_travels(motion, fit.terms, fit.turn_sign), stretches)
    errors = {LINEAR: calibrated.speed_error_m_s, ANGULAR: calibrated.turn_rate_error_rad_s}
    means = np.maximum(*(np.abs(one[spans]).mean(axis=0) for one in (motion.speeds(motion.travel), calibrated.speeds)))
    shares = {axis: float(errors[axis] / means[axis]) for axis in fit.axes if is_driven[axis] and means[axis]}
    return HeldOut(
        stretches=stretches,
        duration_s=float(sum(motion.times_s[one[-1] + motion.stride] - motion.times_s[one[0]] for one in stretches)),
        calibrated=calibrated,
        default=_prediction(motion, _default_travel(motion, timeout.get(TIMEOUT, math.inf), fit.turn_sign), stretches),
        instant=_prediction(motion, instant_travel, stretches),
        poor_axes={axis: share for axis, share in shares.items() if share > _POOR_SHARE},
    )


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
