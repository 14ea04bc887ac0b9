"""Hold a profile and a policy to a log. If they differ from it, say where, and which keys would make them agree."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Callable, Sequence

import numpy as np
from pydantic import JsonValue

from velodyne_eval.errors import CheckpointRejected
from velodyne_eval.policy.actor import CompiledActor
from velodyne_eval.policy.base import Policy
from velodyne_eval.policy.checkpoint import Checkpoint
from velodyne_eval.policy.logged.fitting import changed_if_valid
from velodyne_eval.policy.logged.log import StepLog, read_log
from velodyne_eval.policy.logged.replay import (
    COMMANDS,
    Difference,
    Replay,
    command_differences,
    replay,
    state_differences,
    unknown_parts,
)
from velodyne_eval.policy.logged.solve_action import solve_action
from velodyne_eval.policy.logged.solve_state import solve_state, stacking
from velodyne_eval.policy.logged.verification import Verification
from velodyne_eval.policy.user_code import Predictor
from velodyne_eval.task.contract import wrap_angle
from velodyne_eval.task.parts import BIN_PARTS, mirrored
from velodyne_eval.task.profile import Profile, profile_line

Load = Callable[[Profile], Checkpoint]  # Admits the policy's files under a profile.

ENOUGH_STEPS = 10
_LEAST_TURNS = 10  # The sign of the steering is judged from this many steps that turn,
_LEAST_TURN_RAD_S = 0.1
_CLEAR_CORRELATION = 0.7  # and only if the turns follow the commands this closely.


class StepsDiffer(CheckpointRejected):
    """We do not compute what the log holds."""

    differences: Sequence[Difference] = ()
    solution: dict[str, JsonValue] | None = None  # The keys that make the log agree, if any do.


def verify(path: Path, profile: Profile, load: Load | None) -> Verification:
    """Hold the profile, and the policy if there is one, to the steps in a file. Raises `StepsDiffer`."""
    log = read_log(path)
    if log.states is not None and log.states.shape[1] != profile.state_size:
        sizes = f"Its states have {log.states.shape[1]} values, but the profile's has {profile.state_size}."
        raise _differ(profile, log, load, [sizes], [])
    computed = replay(profile, log, _policy(load, profile))
    differences = _differences(profile, log, computed)
    if differences:
        raise _differ(profile, log, load, [_difference_text(each, log) for each in differences], differences)
    if log.states is None and np.isnan(computed.commands).any():
        needed = ", ".join(unknown_parts(profile, computed.states)) if load else "the policy"
        raise StepsDiffer(f"{path} has no states, and its commands cannot be checked without {needed}. Log `state`.")
    return Verification(
        path=str(path),
        sha256=log.sha256,
        steps=len(log),
        unchecked=_unchecked(profile, log, computed),
        notices=_steering_notices(profile, log),
    )


def _policy(load: Load | None, profile: Profile) -> Policy | None:
    if load is None:
        return None
    checkpoint = load(profile)
    if isinstance(checkpoint.policy, Predictor):
        return checkpoint.policy.with_rows(1)
    return checkpoint.policy or CompiledActor(checkpoint.require_network())


def _differences(profile: Profile, log: StepLog, computed: Replay) -> list[Difference]:
    return state_differences(profile, log, computed.states) + command_differences(log, computed.commands)


def _difference_text(difference: Difference, log: StepLog) -> str:
    place = "" if difference.part in COMMANDS else f", value {difference.position}"
    return (
        f"{difference.part}: the log has {difference.logged:.5g} where we compute {difference.computed:.5g} "
        f"(line {difference.line}{place}; {difference.steps} of {len(log)} steps differ)."
    )


def _differ(
    profile: Profile, log: StepLog, load: Load | None, findings: list[str], differences: list[Difference]
) -> StepsDiffer:
    """Make the error, with the keys that make the whole log agree if any are found."""
    lines = [f"{log.path} does not agree with the profile.", *(f"  {finding}" for finding in findings)]
    solved = _solve(profile, log, load)
    solution = None
    if solved:
        solution = solved.model_dump(mode="json", include=set(solved.differences(profile)))
        unchecked = _unchecked(solved, log, replay(solved, log, _policy(load, solved)))
        caution = f" Not checked: {'; '.join(unchecked)}." if unchecked else ""
        lines.append(f"These lines in the profile make the log agree.{caution}")
        lines += [f"  {profile_line(key, value)}" for key, value in solution.items()]
    else:
        lines.append("No profile was found that makes the log agree. Log the greedy command, without added noise.")
    error = StepsDiffer("\n".join(lines))
    error.differences = differences
    error.solution = solution
    return error


def _solve(profile: Profile, log: StepLog, load: Load | None) -> Profile | None:
    """Return a profile under which the whole log agrees, if one is found."""
    if log.states is None:
        other_order = profile.changed(state=[mirrored(entry) for entry in profile.state])
        starts = [profile, other_order]
    else:
        starts = [_of_logged_size(profile, log)]
    for start in starts:
        try:
            solved = _solve_from(profile, start, log, load)
            if solved and not _differences(solved, log, replay(solved, log, _policy(load, solved))):
                return solved
        except CheckpointRejected:
            if log.states is not None and log.states.shape[1] != profile.state_size:
                _policy(load, start)  # If the policy does not even take the logged states, that is the fault to show.
    return None


def _solve_from(profile: Profile, start: Profile, log: StepLog, load: Load | None) -> Profile | None:
    """Solve for the action, which needs only the states, and then for the state, which may hold the last action."""
    solved: Profile | None = start
    if load:
        with_states = log
        if log.states is None:
            with_states = replace(log, states=replay(start, log, _policy(load, start)).states)
        actions_under = partial(_actions_under, load, with_states)
        solved = solve_action(start, log, actions_under, load(start).is_state_dict)
    if solved is None or log.states is None:
        return solved
    actions = replay(solved, log, _policy(load, solved)).actions
    own_state = {key: getattr(profile, key) for key in ("state", "bins", "history", "history_fill")}
    return solve_state(solved.changed(**own_state), log, actions)


def _actions_under(load: Load, log: StepLog, profile: Profile) -> np.ndarray:
    return replay(profile, replace(log, scans=None), _policy(load, profile)).actions


def _of_logged_size(profile: Profile, log: StepLog) -> Profile:
    """Return a profile whose state is as large as the logged ones, so that the policy can be loaded under it."""
    assert log.states is not None
    size = log.states.shape[1]
    stacked = changed_if_valid(profile, **stacking(log)) or profile
    bins = profile.bins + size // stacked.history - profile.frame_size
    with_other_bins = changed_if_valid(stacked, bins=bins)
    if with_other_bins and with_other_bins.state_size == size:
        return with_other_bins
    only_bins = changed_if_valid(stacked, state=["bins"], bins=size // stacked.history)
    if only_bins is None:
        raise StepsDiffer(f"{log.path} has states of {size:,} values, but the profile's has {profile.state_size}.")
    return only_bins


def _unchecked(profile: Profile, log: StepLog, computed: Replay) -> list[str]:
    """List what the log could not show, each with the reason."""
    unchecked = []
    for part in unknown_parts(profile, computed.states):
        reasons = {"local_goal": "a log has no world", "last_action": "no policy was given"}
        reason = reasons.get(part, "the log has no scans" if part in BIN_PARTS else "the log has no speeds")
        unchecked.append(f"{part}, because {reason}")
    if log.states is None:
        unchecked.append("the states themselves, because the log has none")
    if np.isnan(computed.commands).any():
        unchecked.append("the commands, because no policy was given")
    if len(np.unique(log.poses, axis=0)) < ENOUGH_STEPS:
        unchecked.append(f"whether this holds in general, because the log has fewer than {ENOUGH_STEPS} poses")
    return unchecked


def _steering_notices(profile: Profile, log: StepLog) -> list[str]:
    """Say so if the logged robot clearly turns the other way than the profile's."""
    turns_rad = wrap_angle(np.diff(log.poses[:, 2]))
    commands = log.commands[:-1, 1]
    turning = ~log.first[1:] & (np.abs(commands) > _LEAST_TURN_RAD_S) & (turns_rad != 0)
    if turning.sum() < _LEAST_TURNS:
        return []
    correlation = turns_rad[turning] @ commands[turning]
    correlation /= np.linalg.norm(turns_rad[turning]) * np.linalg.norm(commands[turning])
    if correlation * profile.steering_sign > -_CLEAR_CORRELATION:
        return []
    way = "anticlockwise" if correlation > 0 else "clockwise"
    return [
        f"The logged robot turns {way} for a positive command, but the profile's turns the other way. To score the "
        f"policy on a robot like the logged one, set `steering_sign: {-profile.steering_sign}`."
    ]
