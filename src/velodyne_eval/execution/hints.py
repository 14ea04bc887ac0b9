"""Hints about a policy as a whole. They never change a score, a setting or an exit code."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Iterator, NamedTuple, get_args

import numpy as np

from velodyne_eval.analysis.statistics import paired_p
from velodyne_eval.config.plan import Plan
from velodyne_eval.errors import Interrupted
from velodyne_eval.policy.actor import CompiledActor
from velodyne_eval.policy.base import Policy
from velodyne_eval.policy.checkpoint import Checkpoint
from velodyne_eval.rollout.job import Job
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.rollout.trace import ANGULAR, LINEAR, TIME
from velodyne_eval.store.reader import read_traces
from velodyne_eval.store.record import RunRecord
from velodyne_eval.task.actions import command_bounds
from velodyne_eval.task.contract import Outcome
from velodyne_eval.task.parts import mirrored
from velodyne_eval.task.profile import Activation, Profile, profile_line

CONSTANT_SHARE = 0.02  # Of each command's range.
CONSTANT_EPISODES = 3  # In fewer episodes or steps, a good policy may never have had to turn.
CONSTANT_STEPS = 100
POOR_RATE = 0.6  # With its bins half a turn round, a public actor still reaches 47%.
LEAST_EPISODES = 4
SCREEN_EPISODES = 40  # Each convention is tried on this many.
PROBE_EPISODES = 200  # The best of them is then tried on this many.
LEAST_GAIN = 0.15
PROBE_P = 0.001  # The best of seven tries must not be luck.
_PROBE_WALL_S = 60.0  # A hint must not hold a run up.
_MOST_ROWS = 200_000


class _Convention(NamedTuple):
    """One way in which forks differ, as a change to one key of the profile."""

    hint: str  # Its key in `RunRecord.hints`.
    suspicion: str
    key: str
    value: object


class HintFinder:
    """Looks for hints after each run of a job. A probe that found nothing is not repeated for the same policy."""

    def __init__(self, stop: Stop) -> None:
        self._stop = stop
        self._cleared: set[tuple[str, tuple[_Convention, ...]]] = set()

    def find(self, plan: Plan, record: RunRecord, folder: Path, checkpoint: Checkpoint | None) -> dict[str, str]:
        """Return the hints about a run, by name. Without the loaded `checkpoint`, no more episodes are played."""
        constant = constant_output(record, folder)
        if constant:
            return {"constant_output": constant}
        if checkpoint is None or record.policy == "code" or not _is_poor(record):
            return {}
        conventions = tuple(_conventions(plan.task.profile, checkpoint))
        if (checkpoint.identity, conventions) in self._cleared:
            return {}
        try:
            hints = _Probe(plan, checkpoint, self._stop.with_deadline(_PROBE_WALL_S)).hints(conventions, record)
        except Interrupted:
            hints = {}
        if not hints:
            self._cleared.add((checkpoint.identity, conventions))
        return hints


def constant_output(record: RunRecord, folder: Path) -> str | None:
    """Return a hint if the policy's commands hardly vary."""
    rows = read_traces(folder, record)[:_MOST_ROWS]
    commands = rows[rows[:, TIME] > 0][:, [LINEAR, ANGULAR]].astype(float)
    if not record.summary or record.summary.scored < CONSTANT_EPISODES or len(commands) < CONSTANT_STEPS:
        return None
    widths = np.ptp(command_bounds(record.profile), axis=0)
    if (commands.std(axis=0) >= CONSTANT_SHARE * widths)[widths > 0].any():
        return None
    linear, angular = commands.mean(axis=0)
    return (
        f"The policy's output barely varies: it is nearly constant at {linear:.2f} m/s and {angular:+.2f} rad/s, "
        "whatever it sees. It is probably untrained, or its training collapsed."
    )


def _is_poor(record: RunRecord) -> bool:
    summary = record.summary
    return summary is not None and summary.scored >= LEAST_EPISODES and summary.goal < POOR_RATE * summary.scored


def _conventions(profile: Profile, checkpoint: Checkpoint) -> Iterator[_Convention]:
    other_sign = -profile.steering_sign
    yield _Convention("opposite_steering", "for a robot that turns the other way", "steering_sign", other_sign)
    state = tuple(map(mirrored, profile.state))
    yield _Convention("mirrored_bins", "on bins in the opposite order", "state", state)
    if profile.full_circle:
        turned_rad = round(math.remainder(profile.begin_rad + math.pi, math.tau), 4) + 0.0  # Never minus zero.
        yield _Convention("half_turned_bins", "on bins that begin half a turn round", "first_bin_rad", turned_rad)
    for activation in get_args(Activation):
        if checkpoint.is_state_dict and activation != profile.activation:
            yield _Convention("other_activation", "with another activation", "activation", activation)


class _Probe:
    """Tries a checkpoint under other conventions, on the built-in simulator. A stop raises `Interrupted`."""

    def __init__(self, plan: Plan, checkpoint: Checkpoint, stop: Stop) -> None:
        self._plan = plan
        self._checkpoint = checkpoint
        self._stop = stop

    def hints(self, conventions: tuple[_Convention, ...], record: RunRecord) -> dict[str, str]:
        """Return a hint for the best of the conventions, if it is clearly better than the profile's own."""
        episodes = range(min(len(self._plan.scenarios.listed) or PROBE_EPISODES, PROBE_EPISODES))
        screened = episodes[:SCREEN_EPISODES]
        rest = episodes[SCREEN_EPISODES:]
        before = self._goals(screened, None)
        tried = {convention: self._goals(screened, convention) for convention in conventions}
        best = max(tried, key=lambda convention: tried[convention].sum())
        if tried[best].sum() - before.sum() < LEAST_GAIN * len(screened) / 2:
            return {}
        before = np.append(before, self._goals(rest, None))
        after = np.append(tried[best], self._goals(rest, best))
        if (after - before).mean() < LEAST_GAIN or paired_p(after - before) > PROBE_P:
            return {}
        text = (
            f"This actor seems trained {best.suspicion}: with `{profile_line(best.key, best.value)}` it reached "
            f"{after.sum()} of {len(after)} goals, against {before.sum()}, in a probe on the built-in simulator (not "
            "Gazebo). Nothing was switched. If its training code agrees, put that line in a profile (--profile, "
            "profile:=)."
        )
        if best.key == "steering_sign" and record.simulator == "gazebo":
            text += " That setting only describes the robot: in Gazebo its model must turn that way too."
        return {best.hint: text}

    def _goals(self, episodes: range, convention: _Convention | None) -> np.ndarray:
        """Return 1 for each of these episodes that reaches its goal, and 0 for the others."""
        if not episodes:
            return np.zeros(0, int)
        plan = self._plan
        task = plan.task.driven_as(**{convention.key: convention.value}) if convention else plan.task
        job = Job(task, plan.scenarios, self._policy(task.profile), plan.max_steps)
        # Another activation may have a kernel to compile, during which nothing would look at the stop.
        played = self._stop.await_work("Looking for a hint", partial(job.play, episodes, self._stop))
        self._stop.check()
        return np.array([episode.outcome is Outcome.GOAL for episode in played], int)

    def _policy(self, profile: Profile) -> Policy:
        checkpoint = self._checkpoint
        if checkpoint.policy:
            return checkpoint.policy
        network = checkpoint.require_network()
        if checkpoint.is_state_dict:
            return CompiledActor(replace(network, activation=profile.activation))
        return CompiledActor(network)
