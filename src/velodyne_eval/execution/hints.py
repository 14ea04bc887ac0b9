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
from velodyne_eval.errors import InputError, Interrupted, PolicyFailed
from velodyne_eval.execution.notices import sees_floor
from velodyne_eval.policy.actor import CompiledActor
from velodyne_eval.policy.base import Policy
from velodyne_eval.policy.checkpoint import Checkpoint
from velodyne_eval.rollout.job import Job
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.rollout.trace import ANGULAR, LINEAR, TIME
from velodyne_eval.store.reader import read_traces
from velodyne_eval.store.record import RunRecord
from velodyne_eval.task.actions import ActionCheck, command_bounds, to_commands
from velodyne_eval.task.contract import Outcome, Scenario
from velodyne_eval.task.parts import BIN_PARTS, mirrored
from velodyne_eval.task.profile import Activation, Profile, profile_line
from velodyne_eval.task.randomness import uniform
from velodyne_eval.task.scenario_file import ScenarioSource

CONSTANT_SHARE = 0.02  # Of each command's range.
CONSTANT_EPISODES = 3  # In fewer episodes or steps, a good policy may never have had to turn.
CONSTANT_STEPS = 100
POOR_RATE = 0.6  # With its bins half a turn round, a public actor still reaches 47%.
LEAST_EPISODES = 4
SCREEN_EPISODES = 20  # Each convention is tried on this many.
TRIAL_EPISODES = 120  # The best of them is then judged on up to this many others, so that its luck does not count.
LEAST_TRIAL_EPISODES = 20
LEAST_GAIN = 0.25
PROBE_P = 0.001
FIELDS_OF_VIEW_RAD = 3.1416, 6.2832, 4.7124, 2.0944  # 180, 360, 270 and 120 degrees. The earlier wins a tie.
_SAME_VIEW_RAD = 0.2
_SCREEN_SLACK = 0.15  # By so much, the rate in a few episodes may fall short of the true one.
_MADE_UP_STATES = 64
_MADE_UP_SIZES = 0.3, 1.0, 3.0, 10.0  # Of their values. A policy may have been trained on metres, or on shares.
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
        if record.policy == "code":
            checkpoint = None
        constant = constant_output(record, folder)
        if constant:
            return {"constant_output": f"{constant} {_cause_of_constant(plan.task.profile, checkpoint)}"}
        if checkpoint is None or not _is_poor(record):
            return {}
        scenarios = _without_repeats(plan.scenarios)
        if 0 < len(scenarios.listed) < SCREEN_EPISODES + LEAST_TRIAL_EPISODES:
            return {}
        conventions = tuple(_conventions(plan.task.profile, checkpoint))
        if record.verification and not record.verification.unchecked:  # The log has ruled the others out.
            conventions = tuple(convention for convention in conventions if convention.key == "steering_sign")
        if (checkpoint.identity, conventions) in self._cleared:
            return {}
        probe = _Probe(plan, scenarios, checkpoint, self._stop.with_deadline(_PROBE_WALL_S))
        try:
            hints = probe.hints(conventions, record)
        except Interrupted:
            hints = {}
        if not hints:
            self._cleared.add((checkpoint.identity, conventions))
        return hints


def constant_output(record: RunRecord, folder: Path) -> str | None:
    """Say what the run's commands were, if they hardly varied. That is no fault where it led to every goal."""
    rows = read_traces(folder, record)[:_MOST_ROWS]
    commands = rows[rows[:, TIME] > 0][:, [LINEAR, ANGULAR]].astype(float)
    if not record.summary or record.summary.scored < CONSTANT_EPISODES or len(commands) < CONSTANT_STEPS:
        return None
    if record.summary.goal == record.summary.scored or _vary(record.profile, commands):
        return None
    linear, angular = commands.mean(axis=0)
    return f"In this run the policy's output was nearly constant at {linear:.2f} m/s and {angular:+.2f} rad/s."


def _vary(profile: Profile, commands: np.ndarray) -> bool:
    widths = np.ptp(command_bounds(profile), axis=0)
    return bool((commands.std(axis=0) >= CONSTANT_SHARE * widths)[widths > 0].any())


def _cause_of_constant(profile: Profile, checkpoint: Checkpoint | None) -> str:
    if checkpoint and _ignores_its_state(profile, _policy(checkpoint, profile)):
        return "It is constant on varied made-up states too, so it is probably untrained, or its training collapsed."
    return "The run does not show why. If you expected otherwise, check that the profile gives the state it trained on."


def _ignores_its_state(profile: Profile, policy: Policy) -> bool:
    """Try states that owe nothing to the profile's scales, because a wrong scale can saturate a trained policy."""
    is_bin = np.zeros(profile.frame_size, bool)
    for part, columns in profile.state_columns.items():
        is_bin[columns] = part in BIN_PARTS
    draws = uniform(np.arange(_MADE_UP_STATES)[:, None], np.arange(profile.state_size))
    values = np.where(np.tile(is_bin, profile.history), draws, 2 * draws - 1)
    states = values * np.resize(_MADE_UP_SIZES, _MADE_UP_STATES)[:, None]
    try:
        actions = policy.act(states.astype(np.float32))
    except PolicyFailed:
        return False
    return ActionCheck(profile).all_valid(actions) and not _vary(profile, to_commands(profile, actions))


def _policy(checkpoint: Checkpoint, profile: Profile) -> Policy:
    if checkpoint.policy:
        return checkpoint.policy
    network = checkpoint.require_network()
    if checkpoint.is_state_dict:
        return CompiledActor(replace(network, activation=profile.activation))
    return CompiledActor(network)


def _without_repeats(scenarios: ScenarioSource) -> ScenarioSource:
    """Keep each listed scenario once. One that is won twenty times over is still one piece of evidence."""
    firsts: dict[tuple[object, ...], Scenario] = {}
    for scenario in scenarios.listed:
        firsts.setdefault(scenario.identity, scenario)
    return replace(scenarios, listed=tuple(firsts.values()))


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
    for view_rad in FIELDS_OF_VIEW_RAD:
        if profile.first_bin_rad is None and abs(view_rad - profile.field_of_view_rad) > _SAME_VIEW_RAD:
            yield _Convention("other_field_of_view", "on another field of view", "field_of_view_rad", view_rad)
    if checkpoint.is_state_dict and not sees_floor(profile):  # Another activation may only cope better with the floor.
        for activation in get_args(Activation):
            if activation != profile.activation:
                yield _Convention("other_activation", "with another activation", "activation", activation)


class _Probe:
    """Tries a checkpoint under other conventions, on the built-in simulator. A stop raises `Interrupted`."""

    def __init__(self, plan: Plan, scenarios: ScenarioSource, checkpoint: Checkpoint, stop: Stop) -> None:
        self._plan = plan
        self._scenarios = scenarios
        self._checkpoint = checkpoint
        self._stop = stop

    def hints(self, conventions: tuple[_Convention, ...], record: RunRecord) -> dict[str, str]:
        """Return a hint for the best of the conventions, if it turns a poor score into a good one."""
        most = SCREEN_EPISODES + TRIAL_EPISODES
        episodes = range(min(len(self._scenarios.listed) or most, most))
        screened = episodes[:SCREEN_EPISODES]
        rates = {convention: self._goals(screened, convention).mean() for convention in conventions}
        best = max(rates, key=rates.__getitem__)
        if rates[best] + _SCREEN_SLACK < POOR_RATE:
            return {}
        if rates[best] + _SCREEN_SLACK < self._goals(screened, None).mean() + LEAST_GAIN:
            return {}
        trial = self._trial(episodes[SCREEN_EPISODES:], best)
        if trial is None or not self._holds_on_drawn_scenarios(best):
            return {}
        before, after = trial
        text = (
            f"This actor seems trained {best.suspicion}: with `{profile_line(best.key, best.value)}` it reached "
            f"{after.sum()} of {len(after)} goals without contact, against {before.sum()}, in a probe on the built-in "
            "simulator (not Gazebo). Nothing was switched. If its training code agrees, put that line in a profile "
            "(--profile, profile:=)."
        )
        if best.key == "steering_sign" and record.simulator == "gazebo":
            text += " On Gazebo, also give the way that the robot itself turns, as cmd_vel_turn_sign."
        if best.key in ("field_of_view_rad", "activation"):
            text += " Other values may score as well, so take the true one from that code."
        return {best.hint: text}

    def _trial(self, episodes: range, convention: _Convention) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the goals without and with a convention, if it surely gives a large gain and a good score."""
        after = self._goals(episodes, convention)
        if after.mean() < POOR_RATE:
            return None
        before = self._goals(episodes, None)
        if (after - before).mean() < LEAST_GAIN or paired_p(after - before) > PROBE_P:
            return None
        return before, after

    def _holds_on_drawn_scenarios(self, convention: _Convention) -> bool:
        """Say whether the gain holds beyond a scenario file. In a file of failures, any change looks like a gain."""
        if not self._scenarios.listed:
            return True
        drawn = _Probe(self._plan, ScenarioSource(self._scenarios.seed), self._checkpoint, self._stop)
        try:
            return drawn._trial(range(TRIAL_EPISODES), convention) is not None
        except InputError:  # The world has no room to draw any.
            return False

    def _goals(self, episodes: range, convention: _Convention | None) -> np.ndarray:
        """Return 1 for each of these episodes that reaches its goal without contact, and 0 for the others.

        A narrower view senses fewer collisions, which must not pass for a gain.
        """
        plan = self._plan
        task = plan.task.driven_as(**{convention.key: convention.value}) if convention else plan.task
        job = Job(task, self._scenarios, _policy(self._checkpoint, task.profile), plan.max_steps)
        # Another activation may have a kernel to compile, during which nothing would look at the stop.
        played = self._stop.await_work("Looking for a hint", partial(job.play, episodes, self._stop))
        self._stop.check()
        return np.array([episode.outcome is Outcome.GOAL and not episode.contact for episode in played], int)
