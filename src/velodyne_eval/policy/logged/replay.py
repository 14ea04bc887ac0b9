"""Compute from a log what a run would: each state from the senses, and each command from the state.

A value that the log gives no way to compute is NaN, and is not compared.
"""

from __future__ import annotations

from typing import NamedTuple, Sequence

import numpy as np

from velodyne_eval.policy.base import Policy
from velodyne_eval.policy.logged.log import Scan, StepLog
from velodyne_eval.task.actions import ActionCheck, to_commands
from velodyne_eval.task.beams import reduce_scan
from velodyne_eval.task.contract import ONLY_SLOT, Reading, wrap_angle
from velodyne_eval.task.medians import scan_medians
from velodyne_eval.task.parts import Part
from velodyne_eval.task.profile import Profile, Sensor
from velodyne_eval.task.state import Situation, StateMaker, situation

COMMANDS = "linear command", "angular command"
_TOLERANCE = 1e-3  # Absolute, and again as a share of the logged value. It allows for a log rounded to 4 decimals.


class Replay(NamedTuple):
    """What we compute, with a row for each logged step."""

    states: np.ndarray
    actions: np.ndarray
    commands: np.ndarray


class Difference(NamedTuple):
    """The first step at which one part of the state, or one command, is not what the log holds."""

    part: str
    line: int
    position: int  # In the state, or in the command.
    logged: float
    computed: float
    steps: int  # How many steps differ.


def agrees(computed: np.ndarray, logged: np.ndarray) -> np.ndarray:
    """Say for each value whether it is the logged one, within rounding."""
    return np.asarray(np.abs(computed - logged) <= _TOLERANCE * (1 + np.abs(logged)))


def scan_bins(sensor: Sensor, scans: Sequence[Scan]) -> np.ndarray:
    """Return the bins that the state gets from each scan."""
    reduce = scan_medians if sensor.bin_reduction == "median" else reduce_scan
    return np.array([reduce(sensor, scan.azimuths_rad, scan.ranges_m) for scan in scans])


def logged_situation(profile: Profile, log: StepLog, steps: slice, last_actions: np.ndarray) -> Situation:
    """Return what the robot knew at these steps. A log has no world, so the local goal is unknown."""
    poses = log.poses[steps].copy()
    is_unwrapped = np.abs(poses[:, 2]) > np.pi
    poses[is_unwrapped, 2] = wrap_angle(poses[is_unwrapped, 2])  # As odometry has it.
    unknown = np.full((len(poses), 2), np.nan)
    bins_m = scan_bins(profile, log.scans[steps]) if log.scans else np.full((len(poses), profile.bins), np.nan)
    speeds = unknown if log.speeds is None else log.speeds[steps]
    reading = Reading(bins_m, poses, np.zeros(len(poses)), speeds=speeds)
    return situation(reading, log.goals[steps], log.previous(log.commands)[steps], last_actions, unknown)


def replay(profile: Profile, log: StepLog, policy: Policy | None) -> Replay:
    """Go through the log. The policy is given the logged states if there are any, and else ours."""
    maker = StateMaker(profile, slots=1)
    states = np.empty((len(log), profile.state_size), np.float32)
    actions = np.full((len(log), profile.action_size), np.nan)
    commands = np.full((len(log), 2), np.nan)
    check = ActionCheck(profile)
    memory = None
    for step, is_first in enumerate(log.first):
        last_actions = np.zeros((1, profile.action_size)) if is_first else actions[step - 1 : step]
        seen = logged_situation(profile, log, slice(step, step + 1), last_actions)
        make_states = maker.first_states if is_first else maker.next_states
        states[step] = make_states(ONLY_SLOT, seen)[0]
        with np.errstate(over="ignore"):
            given = states[step] if log.states is None else log.states[step].astype(np.float32)
        if policy and np.isfinite(given).all():
            action, memory = policy.act_with_memory(given[None], ONLY_SLOT, None if is_first else memory)
            actions[step] = action[0]
            commands[step] = to_commands(profile, action)[0] if check.all_valid(action) else np.inf
    return Replay(states, actions, commands)


def state_differences(profile: Profile, log: StepLog, states: np.ndarray) -> list[Difference]:
    """Compare each part of the latest frame and, if those agree, the earlier frames. The sizes must be equal."""
    if log.states is None:
        return []
    earlier = profile.state_size - profile.frame_size
    columns = np.arange(profile.state_size)
    latest: dict[str, np.ndarray] = {part: columns[earlier:][place] for part, place in profile.state_columns.items()}
    differences = _differences(latest, states, log.states, log.lines)
    return differences or _differences({"history": columns[:earlier]}, states, log.states, log.lines)


def command_differences(log: StepLog, commands: np.ndarray) -> list[Difference]:
    """Compare the linear and the angular commands."""
    columns = {name: np.array([axis]) for axis, name in enumerate(COMMANDS)}
    return _differences(columns, commands, log.commands, log.lines)


def unknown_parts(profile: Profile, states: np.ndarray) -> list[Part]:
    """List the parts that could not be computed."""
    frames = states[:, -profile.frame_size :]
    return [part for part, place in profile.state_columns.items() if np.isnan(frames[:, place]).any()]


def _differences(
    columns_by_part: dict[str, np.ndarray], computed: np.ndarray, logged: np.ndarray, lines: Sequence[int]
) -> list[Difference]:
    differs = ~(agrees(computed, logged) | np.isnan(computed))
    differences = []
    for part, columns in columns_by_part.items():
        steps, places = np.nonzero(differs[:, columns])
        if len(steps):
            at = steps[0], columns[places[0]]
            count = len(set(steps))
            differences.append(
                Difference(part, lines[at[0]], int(at[1]), logged[at].item(), computed[at].item(), count)
            )
    return differences
