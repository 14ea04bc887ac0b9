"""Find the keys under which a policy's outputs become the logged commands."""

from __future__ import annotations

import math
from functools import partial
from itertools import product
from typing import Callable, Iterator, Tuple, get_args

import numpy as np

from velodyne_eval.policy.logged.fitting import changed_if_valid, fit_clip, fit_line, short_number
from velodyne_eval.policy.logged.log import StepLog
from velodyne_eval.policy.logged.replay import agrees
from velodyne_eval.policy.network import Head
from velodyne_eval.task.actions import action_bounds, to_commands
from velodyne_eval.task.profile import REFERENCE, Activation, Output, Profile

Range = Tuple[float, float]
ActionsUnder = Callable[[Profile], np.ndarray]  # Loads the policy under a profile, and gives it the logged states.

# Under these keys a policy's action is its outputs as they are, with no function and no clip.
_BARE = {"action": "command", "output": "linear", "wheel_range_m_s": REFERENCE.wheel_range_m_s}


def solve_action(profile: Profile, log: StepLog, actions_under: ActionsUnder, is_state_dict: bool) -> Profile | None:
    """Return the nearest profile that gives the logged commands. Only a state dict's activation is open to choice."""
    activations: tuple[Activation, ...] = get_args(Activation) if is_state_dict else ()
    solutions: list[Profile] = []
    for activation in dict.fromkeys([profile.activation, *activations]):
        base = profile.changed(activation=activation) if activation != profile.activation else profile
        if profile.action == "discrete":
            solutions += _with_table(base, actions_under(base), log.commands)
            continue
        outputs = actions_under(base.changed(**_BARE))
        if np.isfinite(outputs).all():
            solutions += _continuous(base, outputs, log.commands, is_state_dict)
        if np.isfinite(outputs).all() and is_state_dict:
            swapped = (base.action_outputs or (0, 1))[::-1]
            swapped_base = base.changed(action_outputs=None if swapped == (0, 1) else swapped)
            solutions += _continuous(swapped_base, outputs[:, ::-1], log.commands, is_state_dict)
    return min(solutions, key=partial(_distance, profile), default=None)


def _distance(profile: Profile, solved: Profile) -> tuple[int, int]:
    """Count the changed keys and, to break a tie, the changed output functions and rows of the table."""
    values = zip((*profile.output_functions, *profile.action_table), (*solved.output_functions, *solved.action_table))
    return len(solved.differences(profile)), sum(ours != theirs for ours, theirs in values)


def _with_table(profile: Profile, actions: np.ndarray, commands: np.ndarray) -> list[Profile]:
    """Return the profile with the logged command in each row that was chosen, if every choice of a row agrees."""
    table = list(profile.action_table)
    if not np.isin(actions, np.arange(len(table))).all():
        return []
    for row, command in zip(actions[:, 0].astype(int), commands):
        if not agrees(np.array(table[row]), command).all():
            table[row] = short_number(command[0]), short_number(command[1])
    solved = changed_if_valid(profile, action_table=table)
    return [solved] if solved and agrees(to_commands(solved, actions), commands).all() else []


def _continuous(profile: Profile, outputs: np.ndarray, commands: np.ndarray, is_state_dict: bool) -> Iterator[Profile]:
    """Yield each pair of output functions and kind of action that gives the commands, with its ranges."""
    functions: tuple[Output, ...] = get_args(Output)
    for output, kind in product(product(functions, repeat=2), ("normalised", "command", "wheels")):
        wheel_range_m_s = profile.wheel_range_m_s if kind == "wheels" else REFERENCE.wheel_range_m_s
        tried = profile.changed(output=output, action=kind, wheel_range_m_s=wheel_range_m_s)
        actions = Head.of(tried).actions(outputs) if is_state_dict else np.clip(outputs, *action_bounds(tried))
        if agrees(to_commands(tried, actions), commands).all():
            yield tried
            continue
        solved = changed_if_valid(tried, **_ranges(tried, actions.astype(np.float64), commands))
        if solved and agrees(to_commands(solved, actions), commands).all():
            yield solved


def _ranges(profile: Profile, actions: np.ndarray, commands: np.ndarray) -> dict[str, object]:
    """Fit the ranges of the profile's kind of action. What cannot be fitted stays as it is."""
    own_ranges = {"linear_range_m_s": profile.linear_range_m_s, "angular_range_rad_s": profile.angular_range_rad_s}
    by_axis = list(enumerate(own_ranges.items()))
    if profile.action == "command":
        return {key: _clipped_range(own, actions[:, axis], commands[:, axis]) for axis, (key, own) in by_axis}
    lowest, highest = action_bounds(profile)
    shares = (actions - lowest) / (highest - lowest)  # Of each range.
    if profile.action == "normalised":
        return {key: _mapped_range(own, shares[:, axis], commands[:, axis]) for axis, (key, own) in by_axis}

    slowest_m_s, fastest_m_s = _mapped_range(profile.wheel_range_m_s, shares.mean(axis=1), commands[:, 0])
    keys: dict[str, object] = {"wheel_range_m_s": (slowest_m_s, fastest_m_s)}
    differences_m_s = (shares[:, 1] - shares[:, 0]) * (fastest_m_s - slowest_m_s)
    track = fit_line(commands[:, 1], differences_m_s)
    if track and not agrees(differences_m_s / profile.track_m, commands[:, 1]).all():
        keys["track_m"] = track.scale
    return keys


def _mapped_range(own: Range, shares: np.ndarray, commands: np.ndarray) -> Range:
    low, high = own
    line = fit_line(shares, commands)
    if line is None or agrees(low + shares * (high - low), commands).all():
        return own
    return line.offset, short_number(line.offset + line.scale)


def _clipped_range(own: Range, outputs: np.ndarray, commands: np.ndarray) -> Range:
    """Return the ends at which the commands are cut off. Where none shows, the range only has to hold them."""
    low, high = fit_clip(outputs, commands, own) or (None, None)
    if low is None:
        low = math.floor(10 * commands.min()) / 10
    if high is None:
        high = math.ceil(10 * commands.max()) / 10
    return low, high
