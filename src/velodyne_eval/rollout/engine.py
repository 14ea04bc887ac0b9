"""The one engine: it applies the task's rules to a batch of episodes on a backend, a step at a time.

`run`, the nodes, Gymnasium and Stable-Baselines3 all drive it. It knows nothing of policies, ROS or files.
"""

from __future__ import annotations

from typing import Iterable, NamedTuple, Sequence

import numpy as np

from velodyne_eval.task import contract
from velodyne_eval.task.contract import Backend, Outcome, Reading, Scenario, scenario_keys
from velodyne_eval.task.disturbances import Disturbances
from velodyne_eval.task.profile import Profile
from velodyne_eval.task.state import make_states, situation


class Step(NamedTuple):
    """A reset or a step of some slots. Every array has a row for each of them."""

    slots: np.ndarray
    reading: Reading
    states: np.ndarray
    commands: np.ndarray
    rewards: np.ndarray
    least_bin_m: np.ndarray


class Engine:
    """Each slot holds one episode. The arrays have a row for each slot, and describe its latest episode."""

    def __init__(self, profile: Profile, backend: Backend, slots: int, max_steps: int, seed: int = 0) -> None:
        self.seed, self._disturbances = seed, Disturbances(profile, slots)
        self._profile, self._backend, self._max_steps = profile, backend, max_steps
        self._contact_counts = profile.rule_in_force != "sensed"
        self.running = np.zeros(slots, bool)
        self.outcomes = np.full(slots, None)  # None until the episode ends.
        self.notes = np.full(slots, "", object)  # Why it is invalid or interrupted.
        self.returns, self.steps = np.zeros(slots), np.zeros(slots, np.int64)
        self.goals, self._distance_m = np.zeros((slots, 2)), np.zeros(slots)

    def start(self, slots: np.ndarray, scenarios: Sequence[Scenario]) -> Step:
        """Begin a scenario in each of these slots. Nothing ends at a reset, unless its state is unsound."""
        self.running[slots], self.outcomes[slots], self.notes[slots] = True, None, ""
        self.returns[slots] = self.steps[slots] = 0
        self.goals[slots] = [each.goal for each in scenarios]
        reading, commands = self._backend.reset(slots, scenarios), np.zeros((len(slots), 2))
        self._disturbances.reset(slots, scenario_keys(self.seed, scenarios))
        states, self._distance_m[slots] = self._observe(slots, reading, commands, commands)
        self._void_unsound(slots, states)
        return Step(slots, reading, states, commands, np.zeros(len(slots)), reading.bins_m.min(axis=1))

    def step(self, slots: np.ndarray, actions: np.ndarray) -> Step:
        """Drive these running slots by normalised actions, which must be sound."""
        commands = contract.to_commands(self._profile, actions)
        steps = self.steps[slots]
        reading = self._backend.step(slots, self._disturbances.executed(slots, steps, commands))
        self.steps[slots] = steps = steps + 1
        states, distance_m = self._observe(slots, reading, commands, actions)
        gained_m = self._distance_m[slots] - distance_m
        touched = self._contact_counts and self.touched(slots)
        judged = contract.judge(self._profile, reading.bins_m, distance_m, commands, gained_m, touched)
        self._distance_m[slots] = distance_m
        self.returns[slots] += judged.reward
        self.end(slots[steps >= self._max_steps], Outcome.TIME_LIMIT)  # A later ending replaces an earlier one.
        self.end(slots[judged.collision], Outcome.COLLISION)
        self.end(slots[judged.goal], Outcome.GOAL)
        self._void_unsound(slots, states)
        return Step(slots, reading, states, commands, judged.reward, judged.least_bin_m)

    def touched(self, slots: np.ndarray) -> np.ndarray:
        return np.asarray(np.isfinite(self._backend.first_contacts(slots)[:, 0]))

    def end(self, slots: np.ndarray, outcome: Outcome, note: str = "") -> None:
        if len(slots):
            self.running[slots], self.outcomes[slots], self.notes[slots] = False, outcome, note

    def void(self, slots: np.ndarray, violations: Iterable[str | None]) -> None:
        """End as invalid each of these episodes that breaks the contract."""
        for slot, violation in zip(slots, violations):
            if violation:
                self.end(np.array([slot]), Outcome.INVALID, f"Contract violation: {violation}.")

    def _observe(
        self, slots: np.ndarray, reading: Reading, commands: np.ndarray, actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The policy's states, and the true distances to the goals."""
        goals = self.goals.take(slots, axis=0)
        seen = true = situation(reading, goals, commands)
        if self._profile.disturbs_senses:
            seen = situation(self._disturbances.told(slots, self.steps[slots], reading), goals, commands)
        return make_states(self._profile, seen, actions), true.distance_m

    def _void_unsound(self, slots: np.ndarray, states: np.ndarray) -> None:
        if not np.isfinite(states).all():
            self.void(slots, (contract.state_violation(self._profile, state) for state in states))
