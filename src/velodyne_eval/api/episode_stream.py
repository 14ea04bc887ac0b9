"""What the environments share: the engine on the built-in simulator, fed with an endless stream of scenarios."""

from __future__ import annotations

import random
import secrets
from collections import deque
from pathlib import Path
from typing import Any, Mapping, Sequence

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.spaces import Box

from velodyne_eval.config.settings import parse_settings
from velodyne_eval.errors import InputError, SimulatorFault
from velodyne_eval.rollout.engine import Engine, Step
from velodyne_eval.sim.backend import BuiltinBackend
from velodyne_eval.task import contract
from velodyne_eval.task.contract import Outcome, Scenario
from velodyne_eval.task.profile import Profile, load_profile
from velodyne_eval.task.sampling import sample_scenarios
from velodyne_eval.task.scenario_file import MAX_COORDINATE, parse_scenario
from velodyne_eval.task.task import Task
from velodyne_eval.world.suite import load_world

RUNNING = "running"
NO_TIME_LIMIT = -1  # Gymnasium's value of `max_episode_steps` for adding no limit to an environment's own.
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


class EpisodeStream:
    """Its arrays have a row for each slot, and describe the latest reset or step there."""

    def __init__(
        self,
        count: int,
        *,
        world: Path | str | None = None,
        profile: Profile | Path | str | None = None,
        accept_unmodelled: bool = False,
        max_steps: int | None = None,
        max_episode_steps: int | None = None,
        seed: int | None = None,
    ) -> None:
        if not isinstance(count, (int, np.integer)) or count < 1:
            raise InputError(f"num_envs is {count!r}, expected a whole number from 1.")
        settings = parse_settings({"world": world, "max_steps": max_steps, "accept_unmodelled": accept_unmodelled})
        self.profile = load_profile(profile)
        self.task = Task(self.profile, load_world(settings.world))
        self.task.require_modelled(settings.accept_unmodelled)
        self.max_steps = settings.max_steps or self.profile.max_steps
        if self.max_steps > self.profile.max_steps:
            raise InputError(f"max_steps is {max_steps}, but the profile allows at most {self.profile.max_steps}.")
        if max_episode_steps not in (None, NO_TIME_LIMIT):  # Gymnasium's limit replaces the profile's.
            if not isinstance(max_episode_steps, (int, np.integer)) or max_episode_steps < 1:
                raise InputError(f"max_episode_steps is {max_episode_steps!r}, expected a whole number from 1.")
            self.max_steps = min(int(max_episode_steps), settings.max_steps or int(max_episode_steps))
        self.all, self.started = np.arange(count), False
        self.scenarios = np.full(count, None)
        self.states = np.zeros((count, self.profile.state_size), np.float32)
        self.bins_m, self.poses = np.zeros((count, self.profile.bins)), np.zeros((count, 3))
        self._backend = BuiltinBackend(self.task, 0, count)
        self._engine = Engine(self.profile, self._backend, count, self.max_steps)
        self.reseed(secrets.randbits(63) if seed is None else seed)

    @property
    def ended(self) -> np.ndarray:
        return ~self._engine.running

    @property
    def truncated(self) -> np.ndarray:
        return np.asarray(self._engine.outcomes == Outcome.TIME_LIMIT.value)

    @property
    def terminated(self) -> np.ndarray:
        return np.asarray(self.ended & ~self.truncated)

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
        ranges: dict[str, Any] = dict.fromkeys(("bins", "mirrored_bins"), (0, profile.max_range_m * profile.bin_scale))
        ranges["distance"] = 0, farthest_m * profile.distance_scale
        ranges["bearing"] = np.array([-np.pi, np.pi]) * profile.bearing_scale
        ranges["last_command"] = np.minimum(commands[:, 0], 0), np.maximum(commands[:, 1], 0)  # Zero after a reset.
        low, high = np.empty((2, profile.state_size), np.float32)
        for part, place in profile.state_columns.items():
            low[place], high[place] = ranges.get(part, (-1, 1))
        return Box(low, high), Box(-1, 1, (2,), np.float32)

    def reseed(self, seed: int) -> None:
        """Go back to scenario 0 of this seed."""
        self.seed = _checked_seed(seed)
        self._chosen = random.Random(self.seed)
        self._queues = ScenarioQueues(self.task, self.seed, len(self.all))
        self._alone: dict[int, tuple[int, ScenarioQueues]] = {}

    def reseed_each(self, seeds: Sequence[int | None]) -> None:
        """Each slot with a seed becomes what a single environment is after that seed. The others go on."""
        if len(seeds) != len(self.all):
            raise InputError(f"There are {len(seeds)} seeds, expected one for each of {len(self.all)} environments.")
        given = {slot: _checked_seed(seed) for slot, seed in enumerate(seeds) if seed is not None}
        self._alone.update({slot: (seed, ScenarioQueues(self.task, seed, 1)) for slot, seed in given.items()})

    def start(self, slots: np.ndarray, options: Mapping[str, Any] | None = None) -> None:
        """Begin the next scenario in each of these slots, or the one in `options`."""
        unknown = set(options or ()) - {"scenario"}
        if unknown:
            raise InputError(f"options has {', '.join(sorted(map(str, unknown)))}; the only option is scenario.")
        if not len(slots):
            return
        if options and options["scenario"] is not None:
            entry = options["scenario"]  # One without a start gets a new start each time.
            scenarios = [parse_scenario(entry, self.task, self._chosen.getrandbits(63)) for _ in slots]
        else:
            scenarios = [self._next_for(slot) for slot in slots.tolist()]
        self.scenarios[slots], self.started = scenarios, True
        seeds = np.array([self._alone[slot][0] if slot in self._alone else self.seed for slot in slots.tolist()])
        for seed in set(seeds.tolist()):
            self._backend.seed = self._engine.seed = seed  # A reset fixes the episode's noise.
            group = slots[seeds == seed]
            self._keep(self._engine.start(group, list(self.scenarios[group])))

    def _next_for(self, slot: int) -> Scenario:
        return self._alone[slot][1].next_for(0) if slot in self._alone else self._queues.next_for(slot)

    def step(self, slots: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Drive these slots for one step, and return their rewards."""
        if not (np.abs(actions) <= 1).all():
            cause = next(filter(None, map(contract.action_violation, actions)))
            raise InputError(f"Contract violation: {cause}. Clip actions that have noise added.")
        return self._keep(self._engine.step(slots, actions)).rewards

    def info(self) -> dict[str, np.ndarray]:
        """The totals are the engine's, which no wrapper can change."""
        engine = self._engine
        return {
            "outcome": np.array([each.value if each else RUNNING for each in engine.outcomes], object),
            "is_success": engine.outcomes == Outcome.GOAL.value,
            "contact": engine.touched(self.all),
            "true_return": engine.returns.round(6),
            "true_length": engine.steps.copy(),
            "pose": self.poses.copy(),
            "goal": engine.goals.copy(),
            "simulator": np.full(len(self.all), "builtin", object),
        }

    def time_s(self, slot: int) -> float:
        return float(self._engine.steps[slot] * self.profile.step_s)

    def _keep(self, step: Step) -> Step:
        for note in filter(None, self._engine.notes[step.slots]):
            raise SimulatorFault(note)
        self.states[step.slots] = step.states
        self.bins_m[step.slots], self.poses[step.slots] = step.reading.bins_m, step.reading.pose
        return step


def _checked_seed(seed: Any) -> int:
    if not isinstance(seed, (int, np.integer)) or not 0 <= seed < 2**63:
        raise InputError(f"seed is {seed!r}, expected one whole number from 0 to 2**63 - 1.")
    return int(seed)


def checked_actions(actions: Any, shape: tuple[int, ...]) -> np.ndarray:
    """The actions, a row each."""
    array = np.asarray(actions, np.float64)
    if array.shape != shape:
        raise InputError(f"The action has shape {array.shape}, expected {shape}: linear and angular, each in [-1, 1].")
    return array.reshape(-1, 2)


def info_of(info: Mapping[str, np.ndarray], slot: int) -> dict[str, Any]:
    """One slot's part of `EpisodeStream.info`, in plain Python values."""
    return {key: column[slot].copy() if column.ndim > 1 else column.item(slot) for key, column in info.items()}
