"""The profile's keys for a fitted drive and its topics, and what the fit leaves open."""

from __future__ import annotations

from typing import Iterator, NamedTuple

import numpy as np

from velodyne_eval.calibration.drive_fit import DriveFit
from velodyne_eval.calibration.drive_model import DELAY, JOINT_LIMITS, LAG, TIMEOUT, Term
from velodyne_eval.calibration.findings import Finding, Found, Notice, NotShown, rounded, unset
from velodyne_eval.calibration.held_out import HeldOut
from velodyne_eval.calibration.motion import ANGULAR, AXES, LINEAR, SPAN_S, RecordedMotion
from velodyne_eval.calibration.recording import Recording
from velodyne_eval.task.key_groups import MAX_SPEED, POOR_FIT_SHARE
from velodyne_eval.task.profile import REFERENCE

_NOTABLE_STRAY_SHARE = 0.01
_NOTABLE_CLOCK_ERROR = 0.03
# One axis answers notably later than the other if it takes this many times as long, and this much more.
_NOTABLE_RATIO = 1.25
_NOTABLE_DIFFERENCE_S = 0.05


class _Words(NamedTuple):
    speed: str
    unit: str
    moving: str
    acceleration_key: str


_WORDS = {
    LINEAR: _Words("speed", "m/s", "drive forwards or backwards", "linear_acceleration_m_s2"),
    ANGULAR: _Words("turn rate", "rad/s", "turn", "angular_acceleration_rad_s2"),
}


def topic_findings(recording: Recording, fit: DriveFit) -> Iterator[Finding]:
    """Yield the topics of commands and odometry, and which way a command turns the robot."""
    commands = recording.topics.cmd_vel
    odometry = recording.topics.odom
    yield Found("cmd_vel_topic", commands.name, f"{commands.messages:,} {commands.kind} messages")
    yield Found("odom_topic", odometry.name, f"{odometry.messages:,} messages")
    if ANGULAR in fit.axes:
        way = "anticlockwise" if fit.turn_sign > 0 else "clockwise"
        yield Found("cmd_vel_turn_sign", fit.turn_sign, f"A positive command turned the robot {way}")
    else:
        yield unset("cmd_vel_turn_sign")
        yield NotShown("cmd_vel_turn_sign", "The robot never turned on command.")
    if commands.name != REFERENCE.controller_topic:
        advice = (
            f"The drive node publishes on controller_topic, which is {REFERENCE.controller_topic}. To let it move "
            f"this robot, add `controller_topic: {commands.name}`."
        )
        if fit.turn_sign < 0:
            advice += " Do not pass its commands on from another topic: only on this one does it convert the turn."
        yield Notice(advice)
    if commands.kind != "Twist":
        yield Notice(f"This robot takes {commands.kind} commands, but a live run and the drive node send Twist.")


def drive_findings(fit: DriveFit) -> Iterator[Finding]:
    """Yield every key of `drive: limited`, and say which of them the bag does not show."""
    terms = fit.terms
    yield Found("drive", "limited", f"Fitted to {fit.fitted_share:.0%} of the driving")
    has_ramp = any(term.effect == "acceleration" for term in terms)
    delay_basis = "Fitted; it includes any lag that follows the base's ramp" if has_ramp else "Fitted"
    for key, term, basis in (("drive_delay_s", DELAY, delay_basis), ("drive_lag_s", LAG, "Fitted")):
        yield Found(key, round(terms.get(term, 0.0), 3), basis if term in terms else "The motion needs none")

    linear_gain, angular_gain = (rounded(terms.get(Term("gain", axis), 1.0)) for axis in AXES)
    is_fitted = any(term.effect == "gain" for term in terms)
    yield Found("drive_gain", (linear_gain, angular_gain), "Fitted" if is_fitted else "The motion needs no other")

    limited = [axis for axis in AXES if Term("speed_limit", axis) in terms]
    if limited:
        linear_limit, angular_limit = (rounded(terms.get(Term("speed_limit", axis), MAX_SPEED)) for axis in AXES)
        basis = "Fitted" if len(limited) == len(AXES) else f"Fitted, but {MAX_SPEED} stands for no known limit"
        yield Found("drive_speed_limit", (linear_limit, angular_limit), basis)
    else:
        yield unset("drive_speed_limit")
    if JOINT_LIMITS[LINEAR] in terms:
        linear_limit = rounded(terms[JOINT_LIMITS[LINEAR]] * linear_gain)
        angular_limit = rounded(terms[JOINT_LIMITS[ANGULAR]] * angular_gain)
        yield Found("drive_joint_limit", (linear_limit, angular_limit), "Fitted to how the robot slows in curves")
    else:
        yield unset("drive_joint_limit")
        yield NotShown("drive_joint_limit", "The fitted part showed no slowing in curves. Drive some at full command.")
    for axis in AXES:
        yield from _axis_findings(fit, axis)


def doubt_findings(fit: DriveFit, held_out: HeldOut | None) -> Iterator[Found]:
    """Yield the keys by which a run knows how far the bag bore the drive out."""
    speed, turn_rate = (rounded(fit.axes[axis].top_fitted_speed) if axis in fit.axes else 0.0 for axis in AXES)
    yield Found("calibrated_up_to", (speed, turn_rate), "The highest speeds in the fitted part")
    shares = held_out.error_shares if held_out else {}
    basis = f"On the held-out part, as shares of the speed; above {POOR_FIT_SHARE:g} is bad"
    yield Found("calibration_error", (shares.get(LINEAR), shares.get(ANGULAR)), basis)


def _axis_findings(fit: DriveFit, axis: int) -> Iterator[Finding]:
    words = _WORDS[axis]
    acceleration = fit.terms.get(Term("acceleration", axis))
    if not acceleration:
        yield unset(words.acceleration_key)
    if axis not in fit.axes:
        cause = f"did not {words.moving} on command" if axis in fit.commanded else f"was hardly told to {words.moving}"
        yield NotShown(
            f"drive_gain, drive_speed_limit, {words.acceleration_key}",
            f"The robot {cause}, so nothing is known of its {words.speed}. It gets a gain of 1 and no limits.",
        )
        return
    seen = fit.axes[axis]
    has_limit = Term("speed_limit", axis) in fit.terms
    if seen.is_ambiguous:
        choice = "the limit, which is the more cautious" if has_limit else "the gain, because the shortfall is slight"
        yield NotShown(
            "drive_gain, drive_speed_limit",
            f"The {words.speed} stayed below its command, and a gain explains that as well as a limit does. The "
            f"profile has {choice}. Record both slow and fast commands.",
        )
    elif not has_limit and JOINT_LIMITS[axis] not in fit.terms:
        yield NotShown(
            "drive_speed_limit",
            f"The {words.speed} showed no limit. The most seen was {seen.top_speed:.2f} {words.unit}, with commands "
            f"of up to {seen.top_command:.2f}.",
        )
    if acceleration:
        basis = "Fitted with the lag, so the base's own setting may be higher" if LAG in fit.terms else "Fitted"
        yield Found(words.acceleration_key, rounded(acceleration), basis)
    else:
        yield NotShown(
            words.acceleration_key,
            f"The change of {words.speed} showed no limit. The most seen was {seen.top_acceleration:.2f} "
            f"{words.unit}2, over {SPAN_S} s.",
        )


def fit_notices(
    recording: Recording, motion: RecordedMotion, fit: DriveFit, held_out: HeldOut | None
) -> Iterator[Notice]:
    """Yield whatever should weaken the user's trust in the fitted drive."""
    if held_out is None:
        yield Notice("The bag has too little driving to hold any out, so the fit is untested. Record a longer drive.")
    for axis, share in held_out.poor_axes.items() if held_out else ():
        yield Notice(
            f"The model fits the {_WORDS[axis].speed} badly: on the held-out part, its error is {share:.0%} of the "
            "speed. Look at the figure for slip, a dead band, unequal braking, or a second source of commands."
        )
    answers_s = [seen.terms[DELAY] + seen.terms[LAG] for seen in fit.axes.values()]
    if max(answers_s) > _NOTABLE_RATIO * min(answers_s) + _NOTABLE_DIFFERENCE_S:
        linear_s, angular_s = answers_s
        yield Notice(
            f"Delay and lag add up to {linear_s:.2f} s for the speed, but {angular_s:.2f} s for the turn rate. "
            "A profile has one of each for both, so these are a compromise."
        )
    if fit.stray_share > _NOTABLE_STRAY_SHARE:
        yield Notice(
            f"For {fit.stray_share:.0%} of the fitted time the robot did something else than its commands explain, as "
            "with a joystick, a bump or an emergency stop. The fit discounts such times, but the errors include them."
        )
    if TIMEOUT in fit.terms:
        yield Notice(
            f"The base stops when no command has come for {fit.terms[TIMEOUT]:.2f} s. The fit allows for that, but "
            "the simulator does not, so keep step_s below it."
        )
    if not fit.terms:
        yield Notice(
            "The odometry follows the commands at once. If it is computed from them (open loop), it says nothing of "
            "the real drive."
        )
    yield from _recording_notices(recording, motion)


def _recording_notices(recording: Recording, motion: RecordedMotion) -> Iterator[Notice]:
    if motion.jumps:
        yield Notice(f"Jumps of odometry's pose were left out: {motion.jumps:,} in all.")
    if motion.is_from_twist:
        yield Notice("Odometry's pose never changes, so its twist was used. Any filter on that counts as lag.")
    if abs(motion.clock.rate - 1) > _NOTABLE_CLOCK_ERROR:
        yield Notice(
            f"Odometry's stamps run at {motion.clock.rate:.2f} times the bag's clock, as a simulator's may. "
            "All times and speeds are by the stamps."
        )
    if np.nan_to_num(recording.commands["sideways"]).any():
        yield Notice("Some commands are sideways. The simulated robot cannot move so, and the fit ignores them.")
