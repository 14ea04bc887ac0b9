"""Fit `drive: limited` to a part of the recorded motion, keeping only the terms that it needs.

Each axis first gets its own delay and lag. Otherwise the slower axis would borrow a limit that it does not have.
A limit on the wheels couples the axes, so it is sought before that, and each axis is fitted to what it lets through.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple, Sequence

import numpy as np
from scipy.ndimage import binary_dilation

from velodyne_eval.calibration.drive_model import (
    DELAY,
    JOINT_LIMITS,
    LAG,
    TIMEOUT,
    Term,
    Terms,
    predicted_travels,
    within_joint_limit,
)
from velodyne_eval.calibration.evidence import Evidence
from velodyne_eval.calibration.motion import ANGULAR, AXES, LINEAR, SPAN_S, RecordedMotion
from velodyne_eval.calibration.scans import MAD_TO_DEVIATION
from velodyne_eval.calibration.topics import Topics
from velodyne_eval.errors import InputError

STRETCH_S = 6.0  # The bag is cut into stretches of this length, and one in every few is held out.
_HELD_OUT_OF = 3
_LEAST_SPEED = np.array([0.01, 0.03])  # In m/s and rad/s. Anything less is rest.
_LEAST_DRIVEN_SPANS = 10
_MOTION_DEVIATIONS = 4
_LEAST_LIKENESS = 0.2  # The cosine between an axis's commands and its speeds, if it follows them at all.
_LONGEST_SHIFT = 20  # In spans, for that cosine.
_TIMEOUTS_S = 0.15, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0, 5.0
_ROUGH_TOLERANCE = 0.15
_LEAST_TOLERANCE = 0.03
_TOLERANCE_DEVIATIONS = 3
_STRAY_SHARE = 0.3  # Of the typical speed. A span whose error is above this and twice the tolerance is left out.
_LEAST_TIME_S = 0.005  # A shorter delay or lag is within the jitter of a bag's times.
# A robot that falls no further short of its commands than this more likely has worn or misjudged wheels than a limit.
_SLIGHT_SHORTFALL = 0.15
_JOINT_TURN_FACTORS = 1.0, 2.0, 4.0, 8.0  # Times the typical turn rate: first guesses of the wheels' limit on it.


@dataclass(frozen=True)
class AxisFit:
    """What the fitted part of the bag shows of one axis."""

    terms: Terms  # With the axis's own delay and lag.
    top_command: float
    top_speed: float
    top_fitted_speed: float  # The highest that the recording and the fit both reach, so that noise does not raise it.
    top_acceleration: float  # From one span to the next.
    is_ambiguous: bool  # A gain and a speed limit explain it equally well.


@dataclass(frozen=True)
class DriveFit:
    """A fitted drive."""

    terms: Terms
    turn_sign: int  # 1 if the robot never turned.
    axes: dict[int, AxisFit]  # Only those that were driven, and followed.
    commanded: Sequence[int]  # The axes that were told to move.
    is_held_out: np.ndarray  # For each span.
    fitted_share: float  # Of the sound spans.
    stray_share: float  # Of the fitted part: the spans in which the robot did something else than it was told.


class _SplitMerit(NamedTuple):
    """How good a choice of held-out stretches is. An earlier field outweighs all that follow it."""

    is_balanced: bool  # Enough is left to fit, and there is some driving to test.
    fitted_reach: float  # The highest fitted command as a share of the highest of all, on the worse axis.
    least_tested_spans: int  # Held-out spans with driving, on the axis that has fewer,
    tested_spans: int  # and on both.


def fit_drive(motion: RecordedMotion, topics: Topics) -> DriveFit:
    """Fit the drive, or raise `InputError` if the robot was not driven, or did not follow its commands."""
    speeds = motion.speeds(motion.travel)
    commands = motion.speeds(predicted_travels(motion, {}, 1))
    is_fitted, is_held_out = _split(motion, commands)
    commanded = [axis for axis in AXES if _is_driven(commands[is_fitted, axis], axis)]
    signs = {axis: _following_sign(commands[:, axis], speeds[:, axis], is_fitted, axis) for axis in commanded}
    axes = [axis for axis in commanded if signs[axis]]
    _require_following(topics, signs, any(_has_moved(speeds[is_fitted, axis], axis) for axis in AXES))

    is_told = is_fitted[:, None] & (np.abs(commands) > _LEAST_SPEED)
    typical_speeds = np.array([_typical(speeds[is_told[:, axis], axis]) if axis in axes else 1.0 for axis in AXES])
    turn_sign = signs.get(ANGULAR) or 1
    whole = Evidence(motion, turn_sign, axes, np.flatnonzero(is_fitted), speeds, typical_speeds, _ROUGH_TOLERANCE)
    timeout = _timeout(whole)
    rough = {axis: _rough_fit(replace(whole, axes=[axis]), timeout) for axis in axes}
    joint = _joint_limit(whole, list(rough.values()), is_told)
    if joint:
        whole = replace(whole, motion=replace(motion, commands=within_joint_limit(motion.commands, joint)))
        rough = {axis: _rough_fit(replace(whole, axes=[axis]), timeout) for axis in axes}

    errors = np.vstack([replace(whole, axes=[axis]).errors(rough[axis]) for axis in axes])
    tolerances = [_tolerance(row[is_told[whole.spans, axis]]) for axis, row in zip(axes, errors)]
    kept, stray_share = _without_strays(whole, errors, tolerances)

    axis_fits = {
        axis: _fit_axis(replace(kept, axes=[axis], tolerance=tolerance), rough[axis], commands[:, axis])
        for axis, tolerance in zip(axes, tolerances)
    }
    return DriveFit(
        terms=_join(replace(kept, motion=motion, tolerance=max(tolerances)), list(axis_fits.values()), joint),
        turn_sign=turn_sign,
        axes=axis_fits,
        commanded=commanded,
        is_held_out=is_held_out,
        fitted_share=float(is_fitted.sum() / motion.is_sound.sum()),
        stray_share=stray_share,
    )


def _without_strays(whole: Evidence, errors: np.ndarray, tolerances: Sequence[float]) -> tuple[Evidence, float]:
    """Leave out the spans that the commands do not explain, and their neighbours, unless that is half of all.

    Returns what is kept, and the share of such spans. `errors` and `tolerances` have an entry for each axis.
    """
    is_stray = (np.maximum(_STRAY_SHARE, 2 * np.array(tolerances)) < np.abs(errors).T).any(axis=1)
    is_near_stray = binary_dilation(is_stray, iterations=whole.motion.stride)
    kept = replace(whole, spans=whole.spans[~is_near_stray]) if is_near_stray.mean() < 0.5 else whole
    return kept, float(is_stray.mean())


def _split(motion: RecordedMotion, commands: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return which spans are fitted, and which are held out. They share no sample.

    Every third stretch is held out, beginning with the first, the second or the third. The choice among those looks
    only at the commands. It leaves the highest commands to the fit, because only they can show a limit. Where that
    does not decide, it holds out the most driving.
    """
    stretches = (motion.times_s - max(motion.command_times_s[0], 0)) // STRETCH_S
    sizes = np.abs(commands) * motion.is_sound[:, None]
    choices = []
    for phase in range(_HELD_OUT_OF):
        is_out = (stretches >= 0) & (stretches % _HELD_OUT_OF == phase)
        is_held_out = motion.is_sound & is_out[motion.stride :] & is_out[: -motion.stride]
        is_fitted = motion.is_sound & ~is_out[motion.stride :] & ~is_out[: -motion.stride]
        reach = np.min((sizes[is_fitted].max(axis=0, initial=0) + _LEAST_SPEED) / (sizes.max(axis=0) + _LEAST_SPEED))
        driving = np.sum(sizes[is_held_out] > _LEAST_SPEED, axis=0)
        is_balanced = is_fitted.sum() >= is_held_out.sum() / 2 and driving.any()
        merit = _SplitMerit(is_balanced, round(reach, 1), driving.min(), driving.sum())
        choices.append((merit, is_fitted, is_held_out))
    _, is_fitted, is_held_out = max(choices, key=lambda choice: choice[0])
    return is_fitted, is_held_out


def _is_driven(speeds: np.ndarray, axis: int) -> bool:
    return bool(np.sum(np.abs(speeds) > _LEAST_SPEED[axis]) >= _LEAST_DRIVEN_SPANS)


def _has_moved(speeds: np.ndarray, axis: int) -> bool:
    """Say whether recorded speeds stand out from their noise. Real ones are smooth, so their bends measure that."""
    if not _is_driven(speeds, axis):
        return False
    noise = MAD_TO_DEVIATION * np.median(np.abs(np.diff(speeds, 2))) / np.sqrt(6)
    return _is_driven(speeds[np.abs(speeds) > _MOTION_DEVIATIONS * noise], axis)


def _following_sign(commands: np.ndarray, speeds: np.ndarray, is_fitted: np.ndarray, axis: int) -> int:
    """Return 1 if an axis moves as it is told, -1 if it moves the other way, and 0 if it does neither."""
    speeds = np.where(is_fitted, speeds, 0)
    if not _is_driven(speeds, axis):
        return 0
    products = [speeds[shift:] @ commands[: len(commands) - shift] for shift in range(min(_LONGEST_SHIFT, len(speeds)))]
    likeness = max(products, key=abs) / np.linalg.norm(speeds) / np.linalg.norm(commands[is_fitted])
    return int(np.sign(likeness)) if abs(likeness) > _LEAST_LIKENESS else 0


def _require_following(topics: Topics, signs: dict[int, int], has_moved: bool) -> None:
    commands = topics.cmd_vel.name
    odometry = topics.odom.name
    if not signs and not has_moved:
        raise InputError(
            f"The bag has no motion: {commands} commands next to none, and {odometry} shows none. Record a minute or "
            "two while you drive and turn the robot."
        )
    if not signs:
        raise InputError(
            f"{odometry} shows motion, but {commands} commands next to none. Something else drove the robot: record "
            "the topic that its base obeys, and name it with --cmd-vel-topic."
        )
    if not has_moved:
        raise InputError(
            f"The bag has no motion: {commands} has commands, but {odometry} stands still. Check that the motors were "
            "on, and that both topics are this robot's."
        )
    if not any(signs.values()):
        raise InputError(
            f"The motion on {odometry} does not follow the commands on {commands}. Check that both topics are this "
            "robot's, and name the right ones with --cmd-vel-topic and --odom-topic."
        )
    if signs.get(LINEAR) == -1:
        raise InputError(
            f"By {odometry}, the robot goes backwards when {commands} says forwards, which no profile describes. Mend "
            "the sign of its motors or of its odometry, and record again."
        )


def _typical(speeds: np.ndarray) -> float:
    return max(float(np.quantile(np.abs(speeds), 0.8)), _LEAST_SPEED[LINEAR])


def _tolerance(errors: np.ndarray) -> float:
    return max(_LEAST_TOLERANCE, _TOLERANCE_DEVIATIONS * MAD_TO_DEVIATION * float(np.median(np.abs(errors))))


def _timeout(evidence: Evidence) -> Terms:
    """Return a first value of the base's command time-out, if it seems to stop in the silences between commands."""
    motion = evidence.motion
    silences_s = np.diff(motion.command_times_s, append=motion.times_s[-1])[motion.commands.any(axis=1)]
    candidates_s = [timeout_s for timeout_s in _TIMEOUTS_S if timeout_s + SPAN_S / 2 < silences_s.max(initial=0)]
    if not candidates_s:
        return {}
    start = {DELAY: 0.05, LAG: 0.2, **{Term("gain", axis): 1.0 for axis in evidence.axes}}
    holding = evidence.fit(start)
    stopping = evidence.fit(min(({**start, TIMEOUT: timeout_s} for timeout_s in candidates_s), key=evidence.loss))
    return {TIMEOUT: stopping[TIMEOUT]} if evidence.loss(stopping) < evidence.loss(holding) else {}


def _tops(evidence: Evidence, quantile: float) -> tuple[float, float]:
    """Return this quantile of the one axis's recorded speed, and of its acceleration from one span to the next."""
    motion = evidence.motion
    speeds = evidence.speeds[:, evidence.axes[0]]
    earlier = evidence.spans[np.isin(evidence.spans + motion.stride, evidence.spans)]
    later = earlier + motion.stride
    accelerations = np.abs(speeds[later] - speeds[earlier]) / (motion.times_s[later] - motion.times_s[earlier])
    top_speed = float(np.quantile(np.abs(speeds[evidence.spans]), quantile))
    return top_speed, float(np.quantile(np.append(accelerations, 0), quantile))


def _rough_fit(evidence: Evidence, timeout: Terms) -> Terms:
    """Fit every term to one axis. A limit that never acts gives the fit no slope, so each starts where it does act."""
    (axis,) = evidence.axes
    top_speed, top_acceleration = _tops(evidence, 0.98)
    shared = {**timeout, Term("gain", axis): 1.0, Term("speed_limit", axis): 0.9 * top_speed}
    starts = [
        {**shared, DELAY: delay_s, LAG: lag_s, Term("acceleration", axis): factor * top_acceleration}
        for delay_s, lag_s, factor in ((0.05, 0.05, 1.0), (0.2, 0.25, 1.5))
    ]
    return min((evidence.fit(start) for start in starts), key=evidence.loss)


def _joint_limit(evidence: Evidence, rough: Sequence[Terms], is_told: np.ndarray) -> Terms:
    """Return the wheels' limit, if it explains the motion better than a gain and a limit for each axis do."""
    if len(rough) < len(AXES) or is_told.all(axis=1).sum() < _LEAST_DRIVEN_SPANS:
        return {}
    merged = _merged(rough)
    gains = {Term("gain", axis): 1.0 for axis in AXES}
    speed_limits = {Term("speed_limit", axis): _tops(replace(evidence, axes=[axis]), 0.98)[0] for axis in AXES}
    start = {**merged, **gains, **speed_limits}
    speed, turn_rate = (_typical(evidence.speeds[is_told[:, axis], axis]) for axis in AXES)
    limits = [dict(zip(JOINT_LIMITS, (speed, factor * turn_rate))) for factor in _JOINT_TURN_FACTORS]
    joint = evidence.fit(min(({**start, **limit} for limit in limits), key=evidence.loss))
    if evidence.loss(joint) >= evidence.loss(merged) or not evidence.needs("joint_limit", joint, evidence.fit(merged)):
        return {}
    joint = _pruned(evidence, joint, [*speed_limits, *gains])
    return {term: joint[term] for term in JOINT_LIMITS}


def _fit_axis(evidence: Evidence, rough: Terms, commands: np.ndarray) -> AxisFit:
    (axis,) = evidence.axes
    gain = Term("gain", axis)
    limit = Term("speed_limit", axis)
    terms = _pruned(evidence, evidence.fit(rough), [Term("acceleration", axis), limit, gain])
    top_speed, top_acceleration = _tops(evidence, 0.998)
    top_command = float(np.abs(commands[evidence.spans]).max())
    is_ambiguous = False
    if (gain in terms) != (limit in terms):
        terms, is_ambiguous = _gain_or_limit(evidence, terms, top_speed)
    predicted = evidence.motion.speeds(predicted_travels(evidence.motion, terms, 1))[evidence.spans, axis]
    top_fitted_speed = min(top_speed, float(np.abs(predicted).max()))
    return AxisFit(terms, top_command, top_speed, top_fitted_speed, top_acceleration, is_ambiguous)


def _gain_or_limit(evidence: Evidence, terms: Terms, top_speed: float) -> tuple[Terms, bool]:
    """Try a speed limit in place of an axis's gain, or the reverse. Return the better, and whether it is a tie.

    A tie goes to the limit, which never makes the robot do more than was seen, unless the shortfall is slight.
    """
    (axis,) = evidence.axes
    gain = Term("gain", axis)
    limit = Term("speed_limit", axis)
    neither = _without(_without(terms, gain), limit)
    with_gain = terms if gain in terms else evidence.fit({**neither, gain: 1.0})
    with_limit = terms if limit in terms else evidence.fit({**neither, limit: 0.9 * top_speed})
    if evidence.needs("gain", with_gain, with_limit):
        return with_gain, False
    if evidence.needs("speed_limit", with_limit, with_gain):
        return with_limit, False
    if with_gain[gain] < 1 - _SLIGHT_SHORTFALL:
        return with_limit, True
    terms = _pruned(evidence, with_gain, [gain])
    return terms, terms.get(gain, 1.0) < 1


def _merged(axis_terms: Sequence[Terms]) -> Terms:
    """Return each axis's own terms, and the mean of those that a profile shares between the axes."""
    own = {term: value for terms in axis_terms for term, value in terms.items() if term.axis is not None}
    shared = [term for term in axis_terms[0] if term.axis is None]
    return {**own, **{term: float(np.mean([terms[term] for terms in axis_terms])) for term in shared}}


def _join(evidence: Evidence, axis_fits: Sequence[AxisFit], joint: Terms) -> Terms:
    """Give the axes one delay and one lag, as a profile does. Each keeps the gain and the limits of its own fit."""
    start = _merged([fit.terms for fit in axis_fits])
    own = {term: value for term, value in start.items() if term.axis is not None}
    shared = [term for term in start if term.axis is None]
    terms = _pruned(evidence, evidence.fit({**start, **joint}, own), shared[::-1], own)
    return {term: value for term, value in terms.items() if term.axis is not None or value >= _LEAST_TIME_S}


def _pruned(evidence: Evidence, terms: Terms, optional: Sequence[Term], fixed: Terms | None = None) -> Terms:
    """Drop each of the optional terms in turn, unless the rest cannot make up for it."""
    for term in optional:
        simpler = evidence.fit(_without(terms, term), fixed or ())
        if not evidence.needs(term.effect, terms, simpler):
            terms = simpler
    return terms


def _without(terms: Terms, dropped: Term) -> Terms:
    return {term: value for term, value in terms.items() if term != dropped}
