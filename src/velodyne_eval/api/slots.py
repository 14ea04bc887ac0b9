"""What the environments share: slots that each hold one episode on the built-in simulator."""

from __future__ import annotations

import secrets
from collections import deque
from pathlib import Path
from typing import Any, Mapping

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.spaces import Box

from velodyne_eval.errors import InputError, SimulatorFault
from velodyne_eval.sim.backend import BuiltinBackend
from velodyne_eval.task import contract
from velodyne_eval.task.contract import Outcome, Reading, Scenario
from velodyne_eval.task.profile import Profile, load_profile
from velodyne_eval.task.sampling import sample_scenarios
from velodyne_eval.task.scenario_file import MAX_COORDINATE, parse_scenario
from velodyne_eval.task.suite import load_world
from velodyne_eval.task.task import Task
from velodyne_eval.workflow.settings import parse_settings

RUNNING = "running"
_BLOCK = 1024  # Scenarios drawn at once, because a draw has a fixed cost.


class ScenarioQueues:
    """Of n slots, slot i gets scenarios i, i + n, i + 2n, ..., however long anyone's episodes take."""

    def __init__(self, task: Task, seed: int, count: int) -> None:
        self._task, self._seed = task, seed
        self._queues: list[deque[Scenario]] = [deque() for _ in range(count)]
        self._drawn = [0] * count
        self._depth = 1

    def next_for(self, slot: int) -> Scenario:
        if not self._queues[slot]:
            self._top_up()
        return self._queues[slot].popleft()

    def _top_up(self) -> None:
        count, indices = len(self._queues), []
        for slot, queue in enumerate(self._queues):
            first = self._drawn[slot]
            self._drawn[slot] += self._depth - len(queue)
            indices += [turn * count + slot for turn in range(first, self._drawn[slot])]
        for index, scenario in zip(indices, sample_scenarios(self._task, self._seed, indices)):
            self._queues[index % count].append(scenario)
        # The first block is small, for those who seed every episode anew.
        self._depth = min(8 * self._depth, max(8, _BLOCK // count))


class Slots:
    """Its arrays have a row for each slot, and describe the latest reset or step there."""

    def __init__(
        self,
        count: int,
        *,
        world: Path | str | None = None,
        profile: Profile | Path | str | None = None,
        accept_unmodelled: bool = False,
        max_steps: int | None = None,
        seed: int | None = None,
    ) -> None:
        if not isinstance(count, (int, np.integer)) or count < 1:
            raise InputError(f"num_envs is {count!r}, expected a whole number from 1.")
        settings = parse_settings({"world": world, "max_steps": max_steps, "accept_unmodelled": accept_unmodelled})
        self.profile = profile if isinstance(profile, Profile) else load_profile(profile)
        self.task = Task(self.profile, load_world(settings.world))
        self.task.require_modelled(settings.accept_unmodelled)
        self.max_steps = settings.max_steps or self.profile.max_steps
        if self.max_steps > self.profile.max_steps:
            raise InputError(f"max_steps is {max_steps}, but the profile allows at most {self.profile.max_steps}.")
        self.all = np.arange(count)
        self.scenarios = np.full(count, None)
        self.states = np.zeros((count, self.profile.state_size), np.float32)
        self.bins_m, self.poses = np.zeros((count, self.profile.bins)), np.zeros((count, 3))
        self.terminated, self.truncated = np.zeros(count, bool), np.zeros(count, bool)
        self._goals, self._distance_m = np.zeros((count, 2)), np.zeros(count)
        self._returns, self._steps = np.zeros(count), np.zeros(count, np.int64)
        self._outcomes = np.full(count, RUNNING, object)
        self._backend = BuiltinBackend(self.task, 0)
        self.reseed(secrets.randbits(63) if seed is None else seed)

    @property
    def started(self) -> bool:
        return self.scenarios[0] is not None

    @property
    def ended(self) -> np.ndarray:
        return np.asarray(self.terminated | self.truncated)

    def require_running(self, restarts_itself: bool = False) -> None:
        if not self.started:
            raise ResetNeeded("No episode has begun. Call reset before step.")
        if not restarts_itself and self.ended.any():
            raise ResetNeeded("The episode has ended. Call reset before the next step.")

    def spaces(self) -> tuple[Box, Box]:
        """The observation space and the action space of one slot."""
        profile = self.profile
        commands = np.array([profile.linear_range_m_s, profile.angular_range_rad_s])
        farthest_m = 3 * MAX_COORDINATE + np.abs(commands[0]).max() * profile.step_s * self.max_steps
        ends = [(0, profile.max_range_m * profile.bin_scale)] * profile.bins
        ends += [(0, farthest_m * profile.distance_scale), np.array([-np.pi, np.pi]) * profile.bearing_scale]
        ends += [(min(low, 0), max(high, 0)) for low, high in commands]  # The command is zero after a reset.
        low, high = np.array(ends, np.float32).T
        return Box(low, high), Box(-1, 1, (2,), np.float32)

    def reseed(self, seed: int) -> None:
        """Go back to scenario 0 of this seed."""
        if not isinstance(seed, (int, np.integer)) or not 0 <= seed < 2**63:
            raise InputError(f"seed is {seed!r}, expected one whole number from 0 to 2**63 - 1.")
        self._backend.seed = int(seed)
        self._queues = ScenarioQueues(self.task, int(seed), len(self.all))

    def start(self, slots: np.ndarray, options: Mapping[str, Any] | None = None) -> None:
        """Begin the next scenario in each of these slots, or the one in `options`."""
        unknown = set(options or ()) - {"scenario"}
        if unknown:
            raise InputError(f"options has {', '.join(sorted(map(str, unknown)))}; the only option is scenario.")
        if not len(slots):
            return
        if options and options["scenario"] is not None:
            scenarios = [parse_scenario(options["scenario"], self.task)] * len(slots)
        else:
            scenarios = [self._queues.next_for(slot) for slot in slots.tolist()]
        reading = self._backend.restart(slots, scenarios) if self.started else self._backend.reset(scenarios)
        self.scenarios[slots] = scenarios
        self._goals[slots] = [each.goal for each in scenarios]
        self._returns[slots], self._steps[slots], self._outcomes[slots] = 0.0, 0, RUNNING
        self.terminated[slots] = self.truncated[slots] = False
        self._observe(slots, reading, np.zeros((len(slots), 2)))

    def step(self, slots: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Drive these slots for one step, and return their rewards."""
        if not (np.abs(actions) <= 1).all():
            cause = next(filter(None, map(contract.action_violation, actions)))
            raise InputError(f"Contract violation: {cause}. Clip actions that have noise added.")
        commands, before_m = contract.to_commands(self.profile, actions), self._distance_m[slots]
        reading = self._backend.step(slots, commands)
        now_m = self._observe(slots, reading, commands)
        step = contract.judge(self.profile, reading.bins_m, now_m, commands, before_m - now_m)
        self._returns[slots] += step.reward
        self._steps[slots] += 1
        self.terminated[slots] = terminated = step.goal | step.collision
        self.truncated[slots] = truncated = (self._steps[slots] >= self.max_steps) & ~terminated
        self._outcomes[slots[step.goal]] = Outcome.GOAL.value
        self._outcomes[slots[step.collision]] = Outcome.COLLISION.value
        self._outcomes[slots[truncated]] = Outcome.TIME_LIMIT.value
        return step.reward

    def info(self) -> dict[str, np.ndarray]:
        """The totals are kept here, where no wrapper can change them."""
        return {
            "outcome": self._outcomes.copy(),
            "is_success": self._outcomes == Outcome.GOAL.value,
            "true_return": self._returns.round(6),
            "true_length": self._steps.copy(),
            "pose": self.poses.copy(),
            "goal": self._goals.copy(),
            "simulator": np.full(len(self.all), "builtin", object),
        }

    def _observe(self, slots: np.ndarray, reading: Reading, commands: np.ndarray) -> np.ndarray:
        states, distance_m = contract.observe(self.profile, reading, self._goals[slots], commands)
        if not np.isfinite(states).all():
            cause = next(filter(None, (contract.state_violation(self.profile, state) for state in states)))
            raise SimulatorFault(f"Contract violation: {cause}.")
        self.states[slots], self._distance_m[slots] = states, distance_m
        self.bins_m[slots], self.poses[slots] = reading.bins_m, reading.pose
        return distance_m


def checked_actions(actions: Any, shape: tuple[int, ...]) -> np.ndarray:
    """The actions, a row each."""
    array = np.asarray(actions, np.float64)
    if array.shape != shape:
        raise InputError(f"The action has shape {array.shape}, expected {shape}: linear and angular, each in [-1, 1].")
    return array.reshape(-1, 2)


def info_of(info: Mapping[str, np.ndarray], slot: int) -> dict[str, Any]:
    """One slot's part of `Slots.info`, in plain Python values."""
    return {key: column[slot].copy() if column.ndim > 1 else column.item(slot) for key, column in info.items()}
