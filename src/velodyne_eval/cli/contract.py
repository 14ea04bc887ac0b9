"""`velodyne-eval contract`: the task's rules, applied offline to values that the user gives."""

from __future__ import annotations

import argparse
import os
import re
import sys
from pathlib import Path
from typing import Callable, Dict

import numpy as np
from pydantic import JsonValue

from velodyne_eval.cli.common import add_output_flags, add_setting_flags, print_json
from velodyne_eval.errors import InputError
from velodyne_eval.task import contract
from velodyne_eval.task.actions import ActionCheck, command_bounds, to_commands
from velodyne_eval.task.medians import cloud_medians
from velodyne_eval.task.plain_state import read_states
from velodyne_eval.task.profile import Profile, load_profile
from velodyne_eval.user_files import read_bytes

MAX_INPUT_BYTES = 64 << 20
_VALUES = "numbers, with any commas or JSON brackets; or a file of them; or - for standard input"
_NEGATIVE_NUMBER = re.compile(r"-(\.?\d|inf|nan)")

Answer = Dict[str, JsonValue]
Rule = Callable[[Profile, np.ndarray, argparse.Namespace], Answer]


def configure(parser: argparse.ArgumentParser) -> None:
    checks = parser.add_subparsers(dest="check", required=True, metavar="CHECK")

    def add(name: str, summary: str, rule: Rule, subject: str) -> argparse.ArgumentParser:
        check = checks.add_parser(name, help=summary, description=f"{summary}.")
        check._negative_number_matcher = _NEGATIVE_NUMBER  # Lets "-1,0" and "-1e-3" be values.
        check.add_argument("values", nargs="*", metavar=subject.upper(), help=_VALUES)
        check.add_argument(f"--{subject}", dest="named", nargs="+", metavar=subject.upper(), help="The same, as a flag")
        add_setting_flags(check, ["profile"])
        add_output_flags(check)
        check.set_defaults(rule=rule)
        return check

    add("validate-state", "Check a state: the bins, then distance, bearing and the last command", _check_state, "state")
    action = add("validate-action", "Check an actor's action, and give the command it maps to", _check_action, "action")
    action.add_argument("--command", dest="is_command", action="store_true", help="The values are already a command")
    add("reduce-points", "Reduce a cloud of x, y, z points to the bins", _reduce_points, "points")
    add("evaluate", "Give the reward and ending of the step that led to a state", _judge_transition, "state")


def execute(arguments: argparse.Namespace) -> int:
    values = _read_numbers(arguments.values + (arguments.named or []), are_points=arguments.rule is _reduce_points)
    result = arguments.rule(load_profile(arguments.profile), values, arguments)
    if arguments.json:
        print_json({"ok": True, **result})
    else:
        print("\n".join(f"{key}: {value}" for key, value in result.items()))
    return 0


def _read_numbers(words: list[str], are_points: bool) -> np.ndarray:
    """Read the numbers from the words themselves, from the file that they name, or from standard input."""
    text = " ".join(words)
    if text == "-":
        text = sys.stdin.buffer.read(MAX_INPUT_BYTES).decode("utf-8-sig", "replace")
    elif os.path.exists(text):
        text = read_bytes(Path(text), MAX_INPUT_BYTES).decode("utf-8-sig", "replace")
    elif not words:
        raise InputError(f"Give {_VALUES}.")
    rows = re.findall(r"\[([^][]*)\]", text) or text.strip().splitlines()
    if are_points and len(rows) > 1 and any(len(row.replace(",", " ").split()) not in (0, 3) for row in rows):
        raise InputError("A row does not have 3 numbers; expected x, y and z for every point.")
    try:
        return np.array([float(word) for word in re.sub(r"[][(),]", " ", text).split()])
    except ValueError as error:
        raise InputError(f"Expected {_VALUES}; {str(error)[:100]}.") from error


def _refuse(violation: str | None) -> None:
    """Raise `InputError` if there is a violation."""
    if violation:
        raise InputError(f"Invalid: {violation}.")


def _command_violation(profile: Profile, command: np.ndarray) -> str | None:
    low, high = command_bounds(profile)
    if command.shape == (2,) and ((low <= command) & (command <= high)).all():
        return None
    return f"the command is {command.tolist()}, expected 2 values from {low.tolist()} to {high.tolist()}"


def _check_state(profile: Profile, state: np.ndarray, _: argparse.Namespace) -> Answer:
    _refuse(contract.state_violation(profile, state))
    latest = len(state) - profile.frame_size  # Where the latest frame begins.
    for part, place in profile.plain_columns.items():  # A transform may give any value.
        values = state[latest:][place]
        if part in ("bins", "mirrored_bins", "distance") and values.min() < 0:
            index = latest + place.start + values.argmin()
            _refuse(f"state value {index} is {state[index]}, but a distance cannot be negative")
        if part == "last_command" and values.any():  # It is zero after a reset, whatever the ranges.
            _refuse(_command_violation(profile, values))
        if part == "last_action":
            _refuse(ActionCheck(profile).violation(values))
    return {"valid": True, "length": len(state)}


def _check_action(profile: Profile, values: np.ndarray, arguments: argparse.Namespace) -> Answer:
    if arguments.is_command:
        _refuse(_command_violation(profile, values))
        command = values
    else:
        _refuse(ActionCheck(profile).violation(values))
        command = to_commands(profile, values[None])[0]
    return {"valid": True, "command": command.tolist()}


def _reduce_points(profile: Profile, values: np.ndarray, _: argparse.Namespace) -> Answer:
    if len(values) % 3:
        _refuse(f"there are {len(values)} numbers, expected x, y and z for every point")
    points = values.reshape(-1, 3)
    unusable = np.flatnonzero(~contract.usable_points(points))
    if len(unusable):
        index = unusable[0]
        cause = "has no horizontal range" if np.isfinite(points[index]).all() else "is not finite"
        _refuse(f"point {index}, {points[index].tolist()}, {cause}")
    reduce = cloud_medians if profile.bin_reduction == "median" else contract.reduce_points
    return {"bins": reduce(profile, points).tolist()}


def _judge_transition(profile: Profile, state: np.ndarray, arguments: argparse.Namespace) -> Answer:
    _check_state(profile, state, arguments)
    if profile.progress_reward:
        raise InputError("This profile rewards progress, which one state does not show.")
    if profile.bin_reduction == "median":
        raise InputError("This profile's state has median bins, which do not show the least range.")
    seen = read_states(profile, state[None])
    step = contract.judge(profile, seen.bins_m, seen.distance_m, seen.commands)
    outcome = None
    if step.goal[0]:
        outcome = "goal"
    elif step.collision[0]:
        outcome = "collision"
    return {"reward": float(step.reward[0]), "outcome": outcome, "done": outcome is not None}
