"""Hold a profile and a policy to a log. If they differ from it, say where, and which keys would make them agree."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Callable, Sequence

import numpy as np
from pydantic import JsonValue

from velodyne_eval.errors import CheckpointRejected, InputError
from velodyne_eval.policy.actor import CompiledActor
from velodyne_eval.policy.base import Policy
from velodyne_eval.policy.checkpoint import Checkpoint
from velodyne_eval.policy.logged.coverage import logged_steering_sign, verification_of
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
from velodyne_eval.policy.logged.solve_state import recognised_parts, solve_state, stacking
from velodyne_eval.policy.logged.verification import Verification
from velodyne_eval.policy.user_code import Predictor
from velodyne_eval.task.parts import mirrored
from velodyne_eval.task.profile import Profile, profile_line
from velodyne_eval.text import listing

Load = Callable[[Profile], Checkpoint]  # Admits the policy's files under a profile.

_MOST_RECOGNISED = 20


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
        raise InputError(f"{path} has no states, and its commands cannot be checked without {needed}. Log `state`.")
    return verification_of(profile, log, computed)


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
    as_logged = profile.changed(steering_sign=logged_steering_sign(log) or profile.steering_sign)
    solved = _solve(as_logged, log, load)
    solution = None
    if solved:
        solution = solved.model_dump(mode="json", include=set(solved.differences(profile)))
        limits = verification_of(solved, log, replay(solved, log, _policy(load, solved))).limits
        lines.append(" ".join(["These lines in the profile make the log agree.", *limits]))
        lines += [f"  {profile_line(key, value)}" for key, value in solution.items()]
    else:
        lines.append("No profile was found that makes the log agree.")
        if differences and all(difference.part in COMMANDS for difference in differences):
            lines.append("Check that this is the file that drove, and that the logged commands have no added noise.")
        elif log.states is not None:
            recognised = listing(recognised_parts(profile, log), _MOST_RECOGNISED)
            lines.append(f"The values of the latest state, counted from 0, match: {recognised}.")
            lines.append(
                "An unknown value may be one of the policy's earlier actions. If no part of `state` gives it, build "
                "it in your own code, and score that with --policy FILE.py:NAME."
            )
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
        if load and start.state_size != profile.state_size:
            load(start)  # A policy that does not even take the logged states is rejected for that.
        with suppress(CheckpointRejected):  # The search may try a profile that the policy's file rules out.
            solved = _solve_from(profile, start, log, load)
            if solved and not _differences(solved, log, replay(solved, log, _policy(load, solved))):
                return solved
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
