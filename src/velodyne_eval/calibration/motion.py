"""How the robot moved, and what it was told, on one clock.

Motion is taken from odometry's poses, because its twist may be empty, filtered or in the world's frame.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import median_filter

from velodyne_eval.calibration.clock import Clock, robot_clock
from velodyne_eval.calibration.recording import Recording
from velodyne_eval.errors import InputError

LINEAR, ANGULAR = range(2)
AXES = LINEAR, ANGULAR
LEAST_DURATION_S = 12
SPAN_S = 0.4  # A speed is the mean over about this long, so that noisy or rounded poses do not swamp it.
_SAMPLE_S = 0.1
_SLOWEST_ODOMETRY_S = 0.55
_GAP_S = 0.5
_GAP_PERIODS = 3
# A pose has jumped if it is this far, in m or rad, from where its neighbours' speed would put it.
_JUMP = np.array([0.1, 0.2])
_JUMP_DEVIATIONS = 10
_SETTLING_S = 2.0  # If the bag starts in mid-drive, the robot's speed depends on earlier commands for this long.


@dataclass(frozen=True)
class RecordedMotion:
    """Samples of the robot's pose, about ten a second. A span runs from one sample to the `stride`-th after it."""

    clock: Clock
    command_times_s: np.ndarray
    commands: np.ndarray  # Rows of linear and angular speed.
    times_s: np.ndarray
    poses: np.ndarray  # Rows of x, y and an unwrapped yaw.
    travel: np.ndarray  # Rows of how far the robot has advanced and turned in all.
    breaks: np.ndarray  # How many gaps and jumps came before each sample.
    stride: int
    jumps: int
    is_from_twist: bool  # The poses were never filled in.

    def speeds(self, travel: np.ndarray) -> np.ndarray:
        """Return the mean speed in each span, from the travel of one axis or both at each sample."""
        durations_s = self.times_s[self.stride :] - self.times_s[: -self.stride]
        return np.asarray(((travel[self.stride :] - travel[: -self.stride]).T / durations_s).T)

    @property
    def span_starts_s(self) -> np.ndarray:
        """When each span starts."""
        return self.times_s[: -self.stride]

    @property
    def is_sound(self) -> np.ndarray:
        """For each span, whether its odometry is unbroken and the commands that led to it are known."""
        first_s = self.command_times_s[0]
        starts_in_mid_drive = self.commands[0].any() and first_s < self.times_s[0] + _GAP_S
        known_from_s = first_s + (_SETTLING_S if starts_in_mid_drive else -SPAN_S)
        is_unbroken = self.breaks[self.stride :] == self.breaks[: -self.stride]
        return np.asarray(is_unbroken & (self.span_starts_s >= known_from_s))

    def held_commands(self, timeout_s: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the times and the commands, with a zero wherever the base would stop because none has come."""
        expiries_s = self.command_times_s + timeout_s
        expired = np.flatnonzero(expiries_s < np.append(self.command_times_s[1:], math.inf))
        times_s = np.insert(self.command_times_s, expired + 1, expiries_s[expired])
        return times_s, np.insert(self.commands, expired + 1, 0.0, axis=0)


def measure_motion(recording: Recording) -> RecordedMotion:
    """Return the recorded motion, or raise `InputError` if there is too little odometry."""
    odometry = recording.odometry
    topic = recording.topics.odom.name
    _require_duration(odometry["time_s"][-1] - max(odometry["time_s"][0], recording.commands["time_s"][0]), topic)
    clock = robot_clock(odometry["time_s"], odometry["stamp_s"])
    is_new = np.diff(np.maximum.accumulate(clock.odometry_s), prepend=-1) > 0
    odometry = odometry[is_new]
    times_s = clock.odometry_s[is_new]
    command_times_s = np.maximum.accumulate(clock.robot_time_s(recording.commands["time_s"]))
    _require_duration(times_s[-1] - max(command_times_s[0], 0), topic)  # A slow simulator's is shorter.
    period_s = float(np.median(np.diff(times_s)))
    if period_s > _SLOWEST_ODOMETRY_S:
        raise InputError(f"{topic} has a message every {period_s:.2g} s, but a fit needs two a second.")

    poses = np.column_stack([odometry["x"], odometry["y"], np.unwrap(odometry["yaw"])])
    twists = np.nan_to_num(np.column_stack([odometry["linear"], odometry["angular"]]), posinf=0, neginf=0)
    is_from_twist = bool(twists.any() and not np.ptp(poses, axis=0).any())
    if is_from_twist:
        poses = integrate((twists[1:] + twists[:-1]) / 2 * np.diff(times_s)[:, None])
    is_gap = np.diff(times_s) > max(_GAP_S, _GAP_PERIODS * period_s)
    is_jump = _jumps(times_s, poses) & ~is_gap

    # The samples are messages, and not points between them, which would blur a sudden change.
    samples = np.unique(np.rint(times_s / _SAMPLE_S), return_index=True)[1]
    stride = max(1, round(SPAN_S / max(period_s, _SAMPLE_S)))
    if len(samples) < LEAST_DURATION_S / _SLOWEST_ODOMETRY_S:
        raise InputError(f"{topic} has only {len(times_s):,} messages, or they come in bursts. Record it again.")
    return RecordedMotion(
        clock=clock,
        command_times_s=command_times_s,
        commands=np.column_stack([recording.commands["linear"], recording.commands["angular"]]),
        times_s=times_s[samples],
        poses=poses[samples],
        travel=running_total(_moves(poses[samples])),
        breaks=running_total(is_gap | is_jump)[samples],
        stride=stride,
        jumps=int(is_jump.sum()),
        is_from_twist=is_from_twist,
    )


def running_total(steps: np.ndarray) -> np.ndarray:
    """Return the sum of the rows before each row, and then that of all."""
    return np.insert(np.cumsum(steps, axis=0), 0, 0, axis=0)


def integrate(moves: np.ndarray) -> np.ndarray:
    """Return the poses of a robot that starts at the origin, and advances and turns by each row along an arc."""
    yaws = running_total(moves[:, ANGULAR])
    chords = moves[:, LINEAR] * np.sinc(moves[:, ANGULAR] / math.tau)
    places = running_total(chords * np.exp(0.5j * (yaws[1:] + yaws[:-1])))
    return np.column_stack([places.real, places.imag, yaws])


def _moves(poses: np.ndarray) -> np.ndarray:
    """Return how far the robot advances along an arc, and turns, from each pose to the next."""
    dx, dy, turns = np.diff(poses, axis=0).T
    headings = poses[:-1, 2] + turns / 2
    chords = dx * np.cos(headings) + dy * np.sin(headings)
    return np.column_stack([chords / np.sinc(np.clip(turns, -math.pi, math.pi) / math.tau), turns])


def _jumps(times_s: np.ndarray, poses: np.ndarray) -> np.ndarray:
    """Return, for each pose but the first, whether it has jumped from the last."""
    waits_s = np.diff(times_s)[:, None]
    steps = np.diff(poses, axis=0)
    surprises = steps - median_filter(steps / waits_s, size=(5, 1), mode="mirror") * waits_s
    sizes = np.column_stack([np.hypot(surprises[:, 0], surprises[:, 1]), np.abs(surprises[:, 2])])
    return np.asarray((sizes > _JUMP + _JUMP_DEVIATIONS * np.median(sizes, axis=0)).any(axis=1))


def _require_duration(duration_s: float, topic: str) -> None:
    if duration_s < LEAST_DURATION_S:
        raise InputError(
            f"The bag has only {max(duration_s, 0):.1f} s of {topic} after its first command, but a fit and its test "
            f"need {LEAST_DURATION_S} s. Record a minute or two of varied driving."
        )
