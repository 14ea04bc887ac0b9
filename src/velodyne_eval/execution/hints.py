"""Hints about a policy as a whole. They never change a score, a setting or an exit code."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any, Iterator, NamedTuple, get_args

import numpy as np

from velodyne_eval.analysis.statistics import paired_p
from velodyne_eval.config.plan import Plan
from velodyne_eval.errors import CheckpointRejected, Interrupted
from velodyne_eval.execution.start import Recording
from velodyne_eval.policy.actor import CompiledActor
from velodyne_eval.policy.loader import Checkpoint
from velodyne_eval.rollout.job import Job
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.rollout.trace import ANGULAR, LINEAR, TIME
from velodyne_eval.store.reader import read_traces
from velodyne_eval.task.profile import Activation, Profile, profile_line

CONSTANT_SHARE = 0.02  # Of each command's range.
CONSTANT_EPISODES, CONSTANT_STEPS = 3, 100  # In fewer, a good policy may never have had to turn.
POOR_RATE, LEAST_EPISODES = 0.6, 4  # With its bins half a turn round, a public actor still reaches 47%.
SCREEN_EPISODES, PROBE_EPISODES = 40, 200  # Each convention plays the first few, and only the best plays them all.
LEAST_GAIN, PROBE_P = 0.15, 0.001  # The best of seven tries must not be luck.
_PROBE_WALL_S, _MOST_ROWS = 60.0, 200_000  # A hint must not hold a run up.


def constant_output(recording: Recording) -> str | None:
    profile, rows = recording.record.profile, read_traces(recording.folder, recording.record)[:_MOST_ROWS]
    commands = rows[rows[:, TIME] > 0][:, [LINEAR, ANGULAR]].astype(float)
    if len(recording.tally.lengths) < CONSTANT_EPISODES or len(commands) < CONSTANT_STEPS:
        return None
    ranges = profile.linear_range_m_s, profile.angular_range_rad_s
    if any(spread >= CONSTANT_SHARE * (high - low) for spread, (low, high) in zip(commands.std(axis=0), ranges)):
        return None
    linear, angular = commands.mean(axis=0)
    return (
        f"The policy's output barely varies: it is nearly constant at {linear:.2f} m/s and {angular:+.2f} rad/s, "
        "whatever it sees. It is probably untrained, or its training collapsed."
    )


class _Convention(NamedTuple):
    hint: str
    suspicion: str
    key: str
    value: Any


def other_conventions(recording: Recording) -> dict[str, str]:
    """If a file scores poorly, try it on the built-in simulator under the conventions that forks differ in."""
    plan, record, summary = recording.plan, recording.record, recording.record.summary
    if not (record.checkpoint and summary) or record.policy == "code":
        return {}
    if summary.scored < LEAST_EPISODES or summary.goal >= POOR_RATE * summary.scored:
        return {}
    try:
        checkpoint = plan.admit_checkpoint()
    except CheckpointRejected:
        checkpoint = None
    if not (checkpoint and checkpoint.identity == record.checkpoint.identity):
        cause = "the actor's file has changed since the run began"
        return {
            "opposite_steering": f"The opposite steering sign and other conventions were not tried, because {cause}."
        }
    probe = _Probe(plan, checkpoint)
    count, before = len(probe.screened), probe.goals(probe.screened)
    tried = [(probe.goals(probe.screened, each), each) for each in _conventions(plan.task.profile, checkpoint)]
    after, best = max(tried, key=lambda pair: pair[0].sum())
    if after.sum() - before.sum() < LEAST_GAIN * count / 2:
        return {}
    before, after = np.append(before, probe.goals(probe.rest)), np.append(after, probe.goals(probe.rest, best))
    if probe.stop.reason or (after - before).mean() < LEAST_GAIN or paired_p(after - before) > PROBE_P:
        return {}
    line = profile_line(best.key, best.value)
    text = (
        f"This actor seems trained {best.suspicion}: with `{line}` it reached {after.sum()} of {len(after)} goals, "
        f"against {before.sum()}, in a probe on the built-in simulator (not Gazebo). Nothing was switched. "
        "If its training code agrees, put that line in a profile (--profile, profile:=)."
    )
    if best.key == "steering_sign" and record.simulator == "gazebo":
        text += " That setting only describes the robot: in Gazebo its model must turn that way too."
    return {best.hint: text}


def _conventions(profile: Profile, checkpoint: Checkpoint) -> Iterator[_Convention]:
    yield _Convention(
        "opposite_steering", "for a robot that turns the other way", "steering_sign", -profile.steering_sign
    )
    other = {"bins": "mirrored_bins", "mirrored_bins": "bins"}
    state = tuple(other.get(part, part) for part in profile.state)
    yield _Convention("mirrored_bins", "on bins in the opposite order", "state", state)
    if profile.full_circle:
        turned_rad = round(math.remainder(profile.begin_rad + math.pi, math.tau), 4) + 0.0
        yield _Convention("half_turned_bins", "on bins that begin half a turn round", "first_bin_rad", turned_rad)
    for activation in get_args(Activation):
        if checkpoint.is_state_dict and activation != profile.activation:
            yield _Convention("other_activation", "with another activation", "activation", activation)


class _Probe:
    def __init__(self, plan: Plan, checkpoint: Checkpoint) -> None:
        self._plan, self._checkpoint, self.stop = plan, checkpoint, Stop()
        self.stop.start_clock(_PROBE_WALL_S)
        episodes = range(min(len(plan.scenarios.listed) or PROBE_EPISODES, PROBE_EPISODES))
        self.screened, self.rest = episodes[:SCREEN_EPISODES], episodes[SCREEN_EPISODES:]

    def goals(self, episodes: range, convention: _Convention | None = None) -> np.ndarray:
        """1 for each of these episodes that reaches its goal, else 0."""
        plan, network, reached = self._plan, self._checkpoint.network, np.zeros(len(episodes), int)
        task = plan.task.driven_as(**{convention.key: convention.value}) if convention else plan.task
        if self._checkpoint.is_state_dict:
            network = replace(network, activation=task.profile.activation)
        job = Job(task, plan.scenarios, self._checkpoint.policy or CompiledActor(network), plan.max_steps)
        with suppress(Interrupted):
            for record in job.play(episodes, self.stop) if episodes else ():
                reached[record.episode - episodes.start] = record.outcome == "goal"
        return reached
