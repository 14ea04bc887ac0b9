"""The episodes that a run is to play, whoever drives. Every file is read and checked before anything starts."""

from __future__ import annotations

import logging
import math
from dataclasses import dataclass
from pathlib import Path

from velodyne_eval.analysis.comparability import Setup
from velodyne_eval.config.settings import DEFAULT_EPISODES, EXTERNAL, Settings
from velodyne_eval.errors import InputError
from velodyne_eval.policy.builtin import PLANNERS
from velodyne_eval.rollout.rehearsals import compile_ahead
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.store.reader import places_of
from velodyne_eval.task.plain_state import for_planner
from velodyne_eval.task.profile import Profile, load_profile
from velodyne_eval.task.scenario_file import ScenarioSource, load_scenarios
from velodyne_eval.task.task import Task
from velodyne_eval.world.suite import load_world


@dataclass(frozen=True)
class Plan:
    """A task, its scenarios and the bounds on them. The runs of a ranking share one."""

    task: Task
    scenarios: ScenarioSource
    episodes: int
    max_steps: int

    def setup(self, scenario_file: str | None, most_scenarios: int) -> Setup:
        """Describe the plan for a comparison, with at most this many of its scenarios drawn."""
        profile = self.task.profile
        count = min(self.episodes, most_scenarios)
        scenarios = self.scenarios.take(self.task, range(count)) if count else []
        return Setup(
            profile=profile,
            world_name=self.task.world.name,
            world_sha256=self.task.world.digest(),
            collision_rule=profile.rule_in_force,
            episodes=self.episodes,
            max_steps=self.max_steps,
            scenarios_from=scenario_file or f"seed {self.scenarios.seed}",
            places=places_of([scenario.entry() for scenario in scenarios], len(profile.box_models)),
        )


def load_plan(settings: Settings, stop: Stop, usual_episodes: int = DEFAULT_EPISODES) -> Plan:
    """Read the world, the profile and the scenarios that the settings name. Raises `InputError` for a bad one.

    A large world takes a while, so `stop` and a deadline that the user gave can end this with `Interrupted`.
    """
    profile = profile_for(settings.policy, load_profile(settings.profile))
    if settings.simulator == "builtin":
        compile_ahead()
    reading = stop.with_deadline(settings.deadline or math.inf)
    task = reading.await_work(
        "Reading the world and finding its free floor",
        lambda: prepare_task(Task(profile, load_world(settings.world)), settings),
    )
    # This may have to compile, which is no fault of the run's, so the deadline does not bound it.
    return stop.await_work("Checking the scenarios", lambda: plan_episodes(task, settings, usual_episodes))


def profile_for(policy: str | None, profile: Profile) -> Profile:
    """Return the profile under which a policy drives. A planner or a controller has no trained state or action."""
    return for_planner(profile) if policy in (*PLANNERS, EXTERNAL) else profile


def prepare_task(task: Task, settings: Settings) -> Task:
    """Work out the geometry that the run will need, unless the built-in simulator must refuse the world."""
    if settings.simulator == "builtin":
        task.require_modelled(settings.accept_unmodelled)
    task.prepare(sampling=not settings.scenarios)
    return task


def plan_episodes(task: Task, settings: Settings, usual_episodes: int) -> Plan:
    """Plan the episodes in a prepared task. Without a number or a scenario file, there are `usual_episodes`."""
    source = ScenarioSource(settings.seed)
    if settings.scenarios:
        source = load_scenarios(Path(settings.scenarios), task, settings.seed)
    listed = len(source.listed)
    episodes = settings.episodes or listed or usual_episodes
    if listed and episodes > listed:
        raise InputError(
            f"episodes is {episodes}, but {settings.scenarios} lists only {listed}. "
            "To drive a scenario several times, give its entry a `repeat`, as in `repeat: 20`."
        )
    max_steps = settings.max_steps or task.profile.step_cap
    if max_steps > task.profile.step_cap:
        raise InputError(f"max_steps is {max_steps}, expected 1 to {task.profile.step_cap}, the profile's cap.")
    source.take(task, range(1))  # A world with no room for a scenario fails now, not in a worker.
    logging.getLogger(__name__).debug("Planned %d episodes in %s, with %s", episodes, task.world.name, settings)
    return Plan(task, source, episodes, max_steps)
