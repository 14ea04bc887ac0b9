"""What the environments share: the engine on the built-in simulator, fed with an endless stream of scenarios."""

from __future__ import annotations

import random
import secrets
from pathlib import Path
from typing import Mapping, Sequence, TypedDict

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.spaces import Box
from pydantic import JsonValue

from velodyne_eval.api import spaces
from velodyne_eval.api.scenario_queues import ScenarioQueues
from velodyne_eval.config.merge import merge_settings
from velodyne_eval.errors import InputError, SimulatorFault
from velodyne_eval.rollout.engine import Engine, Step
from velodyne_eval.sim.backend import BuiltinBackend
from velodyne_eval.task.actions import ActionCheck
from velodyne_eval.task.contract import Outcome, Scenario
from velodyne_eval.task.profile import ProfileSource, load_profile
from velodyne_eval.task.scenario_file import ScenarioSource, load_scenarios, parse_scenario
from velodyne_eval.task.task import Task
from velodyne_eval.world.suite import load_world

RUNNING = "running"  # The outcome of an episode that has not ended.
NO_TIME_LIMIT = -1  # Gymnasium's value of `max_episode_steps` for adding no limit to an environment's own.
SEED_BITS = 63


class TaskOptions(TypedDict, total=False):
    """The keyword arguments that every environment takes, and passes on to its `EpisodeStream`."""

    world: Path | str | None
    profile: ProfileSource
    scenarios: Path | str | None
    config_dir: Path | str | None
    accept_unmodelled: bool
    max_steps: int | None
    seed: int | None


class EpisodeStream:
    """A batch of slots, each of which plays one episode after another.

    The arrays have a row for each slot, and describe the latest reset or step there.
    """

    def __init__(
        self,
        count: int,
        *,
        world: Path | str | None = None,
        profile: ProfileSource = None,
        scenarios: Path | str | None = None,
        config_dir: Path | str | None = None,
        accept_unmodelled: bool = False,
        max_steps: int | None = None,
        max_episode_steps: int | None = None,
        seed: int | None = None,
    ) -> None:
        require_count("num_envs", count)
        files = {"world": world, "scenarios": scenarios, "config_dir": config_dir}
        settings = merge_settings(files, {"max_steps": max_steps, "accept_unmodelled": accept_unmodelled})
        self.profile = load_profile(settings.profile if profile is None else profile)
        self._scenario_file = settings.scenarios
        self._source: ScenarioSource | None = None  # That file, as it was last read.
        self.task = Task(self.profile, load_world(settings.world))
        self.task.require_modelled(settings.accept_unmodelled)
        if settings.max_steps and settings.max_steps > self.profile.step_cap:
            raise InputError(f"max_steps is {max_steps}, but the profile allows at most {self.profile.step_cap}.")
        self.given_max_steps = settings.max_steps
        self.max_steps = self._step_cap(max_episode_steps)
        self.started = False
        self.all = np.arange(count)
        self.scenarios = np.full(count, None)
        self.states = np.zeros((count, self.profile.state_size), np.float32)
        self.bins_m = np.zeros((count, self.profile.bins))
        self.poses = np.zeros((count, 3))
        self._action_check = ActionCheck(self.profile)
        self._backend = BuiltinBackend(self.task, 0, count)
        self._engine = Engine(self.task, self._backend, count, self.max_steps)
        self.reseed(secrets.randbits(SEED_BITS) if seed is None else seed)

    @property
    def ended(self) -> np.ndarray:
        return ~self._engine.running

    @property
    def truncated(self) -> np.ndarray:
        """Whether each slot's episode has ended at the step cap."""
        return np.asarray(self._engine.outcomes == Outcome.TIME_LIMIT.value)

    @property
    def terminated(self) -> np.ndarray:
        """Whether each slot's episode has ended at its goal or in a collision."""
        return np.asarray(self.ended & ~self.truncated)

    def set_time_limit(self, max_episode_steps: int | None) -> None:
        """Put Gymnasium's limit in place of the profile's step cap. If that changes the cap, a reset must follow."""
        max_steps = self._step_cap(max_episode_steps)
        if max_steps != self.max_steps:
            self.max_steps = max_steps
            self._engine = Engine(self.task, self._backend, len(self.all), max_steps)
            self.started = False

    def require_running(self, restarts_itself: bool = False) -> None:
        """Raise Gymnasium's `ResetNeeded` unless a step may be taken."""
        if not self.started:
            raise ResetNeeded("No episode has begun. Call reset before step.")
        if not restarts_itself and self.ended.any():
            raise ResetNeeded("The episode has ended. Call reset before the next step.")

    def observation_space(self) -> Box:
        """Return the space of one slot's states."""
        return spaces.observation_space(self.profile, self.max_steps)

    def reseed(self, seed: int) -> None:
        """Go back to scenario 0 of this seed."""
        self.seed = _checked_seed(seed)
        self._seeds_of_chosen_scenarios = random.Random(self.seed)
        self._shared_queues = self._queues(self.seed, len(self.all))
        self._queues_by_seeded_slot: dict[int, ScenarioQueues] = {}

    def reseed_each(self, seeds: Sequence[int | None]) -> None:
        """Make each slot that is given a seed play what a single environment plays after it. The others go on."""
        if len(seeds) != len(self.all):
            raise InputError(f"There are {len(seeds)} seeds, expected one for each of {len(self.all)} environments.")
        seed_by_slot = {slot: _checked_seed(seed) for slot, seed in enumerate(seeds) if seed is not None}
        for slot, seed in seed_by_slot.items():
            self._queues_by_seeded_slot[slot] = self._queues(seed, 1)

    def start(self, slots: np.ndarray, options: Mapping[str, object] | None = None) -> None:
        """Begin the next scenario in each of these slots, or the one that the options of a `reset` choose."""
        entry = _chosen_entry(options or {})
        if not len(slots):
            return
        if entry is None:
            self.scenarios[slots] = [self._next_for(slot) for slot in slots.tolist()]
        else:
            self.scenarios[slots] = [self._scenario_from(entry) for _ in slots]
        self.started = True
        seeds = np.array([self._seed_of(slot) for slot in slots.tolist()])
        for seed in set(seeds.tolist()):
            # A reset fixes the episode's noise, so the seeds need be right only now.
            self._backend.seed = seed
            self._engine.seed = seed
            group = slots[seeds == seed]
            self._keep(self._engine.start(group, list(self.scenarios[group])))

    def step(self, slots: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Drive these slots for one step, and return their rewards."""
        if not self._action_check.all_valid(actions):
            cause = next(filter(None, map(self._action_check.violation, actions)))
            raise InputError(f"Contract violation: {cause}. Clip actions that have noise added.")
        step = self._engine.step(slots, actions)
        self._keep(step)
        return step.rewards

    def info(self) -> dict[str, np.ndarray]:
        """Return Gymnasium's `info`, with a row for each slot. Its totals are the engine's, safe from any wrapper."""
        engine = self._engine
        return {
            "outcome": np.array([outcome.value if outcome else RUNNING for outcome in engine.outcomes], object),
            "is_success": engine.outcomes == Outcome.GOAL.value,
            "contact": engine.touched(self.all),
            "true_return": engine.returns.round(6),
            "true_length": engine.steps.copy(),
            "pose": self.poses.copy(),
            "goal": engine.goals.copy(),
            "simulator": np.full(len(self.all), "builtin", object),
        }

    def time_s(self, slot: int) -> float:
        """Return the simulated time since this slot's episode began."""
        return float(self._engine.steps[slot] * self.profile.step_s)

    def _step_cap(self, max_episode_steps: int | None) -> int:
        """Return the lower of `max_episode_steps` and `max_steps`, or the profile's cap if neither was given."""
        if max_episode_steps is None or max_episode_steps == NO_TIME_LIMIT:
            return self.given_max_steps or self.profile.step_cap
        require_count("max_episode_steps", max_episode_steps)
        return int(min(max_episode_steps, self.given_max_steps or max_episode_steps))

    def _queues(self, seed: int, count: int) -> ScenarioQueues:
        """Make the queues of a seed. A scenario file is read again only if the seed decides some of its starts."""
        if not self._scenario_file:
            return ScenarioQueues(self.task, seed, count)
        if self._source is None or (self._source.draws_starts and self._source.seed != seed):
            self._source = load_scenarios(Path(self._scenario_file), self.task, seed)
        return ScenarioQueues(self.task, seed, count, self._source.listed)

    def _next_for(self, slot: int) -> Scenario:
        if slot in self._queues_by_seeded_slot:
            return self._queues_by_seeded_slot[slot].next_for(0)
        return self._shared_queues.next_for(slot)

    def _seed_of(self, slot: int) -> int:
        return self._queues_by_seeded_slot.get(slot, self._shared_queues).seed

    def _scenario_from(self, entry: Mapping[str, JsonValue]) -> Scenario:
        """Read an entry of a scenario file. One without a start gets a new start each time."""
        return parse_scenario(entry, self.task, self._seeds_of_chosen_scenarios.getrandbits(SEED_BITS))

    def _keep(self, step: Step) -> None:
        """Store a step's rows, or raise `SimulatorFault` if it made an episode invalid."""
        for note in self._engine.notes[step.slots]:
            if note:
                raise SimulatorFault(note)
        self.states[step.slots] = step.states
        self.bins_m[step.slots] = step.reading.bins_m
        self.poses[step.slots] = step.reading.pose


def require_count(name: str, value: object) -> None:
    """Raise `InputError` unless the argument of this name is a whole number from 1."""
    if not isinstance(value, (int, np.integer)) or value < 1:
        raise InputError(f"{name} is {value!r}, expected a whole number from 1.")


def info_of(info: Mapping[str, np.ndarray], slot: int) -> dict[str, object]:
    """Return one slot's part of `EpisodeStream.info`, with its numbers as plain Python values."""
    return {key: column[slot].copy() if column.ndim > 1 else column.item(slot) for key, column in info.items()}


def _checked_seed(seed: object) -> int:
    if not isinstance(seed, (int, np.integer)) or not 0 <= seed < 2**SEED_BITS:
        raise InputError(f"seed is {seed!r}, expected one whole number from 0 to 2**{SEED_BITS} - 1.")
    return int(seed)


def _chosen_entry(options: Mapping[str, object]) -> Mapping[str, JsonValue] | None:
    """Return the entry of a scenario file that the options of a `reset` hold, if any."""
    unknown = sorted(str(name) for name in options if name != "scenario")
    if unknown:
        raise InputError(f"options has {', '.join(unknown)}; the only option is scenario.")
    entry = options.get("scenario")
    if entry is not None and not isinstance(entry, Mapping):
        raise InputError(f"The scenario is a {type(entry).__name__}, expected a dict as in a scenario file.")
    return entry
