"""The one engine: it applies the task's rules to a batch of episodes on a backend, a step at a time.

`run`, the nodes, Gymnasium and Stable-Baselines3 all drive it. It knows nothing of policies, ROS or files.
"""

from __future__ import annotations

from typing import Iterable, NamedTuple, Sequence

import numpy as np

from velodyne_eval.task import contract
from velodyne_eval.task.actions import to_commands
from velodyne_eval.task.contract import Backend, Outcome, Reading, Scenario, scenario_keys
from velodyne_eval.task.disturbances import Disturbances
from velodyne_eval.task.local_goals import LocalGoals
from velodyne_eval.task.state import Situation, StateMaker, distance_and_bearing, situation
from velodyne_eval.task.task import Task


class Step(NamedTuple):
    """A reset or a step of some slots. Every array has a row for each of them."""

    slots: np.ndarray
    reading: Reading  # Undisturbed.
    states: np.ndarray  # What the policy is told.
    commands: np.ndarray  # Zero at a reset, as are the rewards.
    rewards: np.ndarray
    least_bin_m: np.ndarray


class Engine:
    """Steps a batch of episodes, each in a slot of its own.

    The arrays have a row for each slot, and describe its latest episode. `seed` is that of the disturbances.
    """

    def __init__(self, task: Task, backend: Backend, slots: int, max_steps: int, seed: int = 0) -> None:
        profile = task.profile
        self.seed = seed
        self._profile = profile
        self._backend = backend
        self._max_steps = max_steps
        self._disturbances = Disturbances(profile, slots)
        self._state_maker = StateMaker(profile, slots)
        self._local_goals = LocalGoals(task, slots) if "local_goal" in profile.parts else None
        self._contact_is_collision = profile.rule_in_force != "sensed"

        self.running = np.zeros(slots, bool)
        self.outcomes = np.full(slots, None)  # None until the episode ends.
        self.notes = np.full(slots, "", object)  # Why it is invalid or interrupted.
        self.returns = np.zeros(slots)
        self.steps = np.zeros(slots, np.int64)
        self.goals = np.zeros((slots, 2))
        self._goal_distance_m = np.zeros(slots)

    def start(self, slots: np.ndarray, scenarios: Sequence[Scenario]) -> Step:
        """Begin a scenario in each of these slots. Nothing ends at a reset, unless its state is not finite."""
        self.running[slots] = True
        self.outcomes[slots] = None
        self.notes[slots] = ""
        self.returns[slots] = 0
        self.steps[slots] = 0
        self.goals[slots] = [scenario.goal for scenario in scenarios]

        reading = self._backend.reset(slots, scenarios)
        self._disturbances.reset(slots, scenario_keys(self.seed, scenarios))
        if self._local_goals:
            self._local_goals.reset(slots, scenarios)
        zeros = np.zeros((len(slots), 2))
        seen, distance_m = self._observe(slots, reading, commands=zeros, actions=zeros[:, : self._profile.action_size])
        states = self._state_maker.first_states(slots, seen)
        self._goal_distance_m[slots] = distance_m
        self._invalidate_bad_states(slots, states)
        return Step(slots, reading, states, zeros, np.zeros(len(slots)), reading.bins_m.min(axis=1))

    def step(self, slots: np.ndarray, actions: np.ndarray) -> Step:
        """Drive these running slots for one step. The caller has checked that the actions are valid."""
        commands = to_commands(self._profile, actions)
        steps_before = self.steps[slots]
        reading = self._backend.step(slots, self._disturbances.executed(slots, steps_before, commands))
        steps = steps_before + 1
        self.steps[slots] = steps

        seen, distance_m = self._observe(slots, reading, commands, actions)
        states = self._state_maker.next_states(slots, seen)
        gained_m = self._goal_distance_m[slots] - distance_m
        self._goal_distance_m[slots] = distance_m
        touched = self.touched(slots) if self._contact_is_collision else False
        judged = contract.judge(self._profile, reading.bins_m, distance_m, commands, gained_m, touched)
        self.returns[slots] += judged.reward

        # Each of these endings replaces those above it.
        self.end(slots[steps >= self._max_steps], Outcome.TIME_LIMIT)
        self.end(slots[judged.collision], Outcome.COLLISION)
        self.end(slots[judged.goal], Outcome.GOAL)
        self._invalidate_bad_states(slots, states)
        return Step(slots, reading, states, commands, judged.reward, judged.least_bin_m)

    def touched(self, slots: np.ndarray) -> np.ndarray:
        """Return whether the body has touched anything in each of these slots' episodes."""
        return np.asarray(np.isfinite(self._backend.first_contacts(slots)[:, 0]))

    def end(self, slots: np.ndarray, outcome: Outcome, note: str = "") -> None:
        """End the episodes in these slots."""
        if len(slots):
            self.running[slots] = False
            self.outcomes[slots] = outcome
            self.notes[slots] = note

    def invalidate(self, slots: np.ndarray, violations: Iterable[str | None]) -> None:
        """End as invalid each of these episodes that has a violation of the contract."""
        for slot, violation in zip(slots, violations):
            if violation:
                self.end(np.array([slot]), Outcome.INVALID, f"Contract violation: {violation}.")

    def _observe(
        self, slots: np.ndarray, reading: Reading, commands: np.ndarray, actions: np.ndarray
    ) -> tuple[Situation, np.ndarray]:
        """Return what the policy is told, which may be disturbed, and the true distances to the goals."""
        goals = self.goals.take(slots, axis=0)
        told = reading
        if self._profile.disturbs_senses:
            told = self._disturbances.told(slots, self.steps[slots], reading)
        local_goals = self._local_goals.find(slots, told.pose[:, :2]) if self._local_goals else None
        seen = situation(told, goals, commands, actions, local_goals)
        if told is reading:
            return seen, seen.distance_m
        true_distance_m, _ = distance_and_bearing(reading.pose, goals)
        return seen, true_distance_m

    def _invalidate_bad_states(self, slots: np.ndarray, states: np.ndarray) -> None:
        if not np.isfinite(states).all():
            self.invalidate(slots, (contract.state_violation(self._profile, state) for state in states))
