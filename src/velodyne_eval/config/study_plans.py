"""Plan a study's episodes. Each world is prepared once, however many entries name it, and several at a time."""

from __future__ import annotations

from collections import defaultdict
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Dict, Generator, NamedTuple, Sequence, Tuple

from pydantic import ValidationError

from velodyne_eval.analysis.comparability import remedy_for, task_differences
from velodyne_eval.config.plan import Plan, plan_episodes, prepare_task, profile_for
from velodyne_eval.config.settings import Settings
from velodyne_eval.config.study_inputs import MethodInputs, StudyInputs, WorldInputs
from velodyne_eval.rollout.side_by_side import work_through
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.task.profile import Profile
from velodyne_eval.task.task import Task
from velodyne_eval.user_files import explain
from velodyne_eval.world.suite import load_world

DEFAULT_EPISODES = 200

Plans = Dict[Tuple[str, int], Plan]  # By the condition, and by the number of the method.


class Visit(NamedTuple):
    """One world as one column of the table has it. Several visits may be to the same world."""

    column: WorldInputs
    settings: Settings  # Those that all its runs share.


def plan_visits(
    inputs: StudyInputs, visits: Sequence[Visit], workers: int, stop: Stop
) -> Generator[tuple[Visit, Plans], None, None]:
    """Yield each visit with its plans, in order. Raises `InputError` for a bad world, profile or scenario."""
    by_world: dict[str | None, list[Visit]] = defaultdict(list)
    for visit in visits:
        by_world[visit.settings.world].append(visit)
    pieces = [(f"Checking {world}", partial(_plan_world, inputs, its_visits)) for world, its_visits in by_world.items()]
    planned: dict[str | None, list[Plans]] = {}
    with closing(work_through(pieces, workers, stop)) as answers:
        for visit in visits:
            world = visit.settings.world
            if world not in planned:
                planned[world] = next(answers)
            stop.check()
            yield visit, planned[world].pop(0)


def _plan_world(inputs: StudyInputs, visits: Sequence[Visit]) -> list[Plans]:
    """Plan all the visits to one world."""
    tasks = _Tasks(visits[0].settings.world)
    return [_plan_visit(inputs, visit, tasks) for visit in visits]


class _Tasks:
    """The tasks in one world. Equal profiles share a task, and those with the same ground share its floor."""

    def __init__(self, source: str | None) -> None:
        self._world = load_world(source)
        self._by_keys: dict[str, Task] = {}
        self._by_ground: dict[str, Task] = {}

    def prepared(self, profile: Profile, settings: Settings) -> Task:
        """Return the profile's task, with the geometry that runs with these settings need."""
        keys = profile.model_dump_json(exclude_unset=True)
        ground = repr(profile.ground)
        if keys not in self._by_keys:
            alike = self._by_ground.get(ground)
            self._by_keys[keys] = alike.with_profile(profile) if alike else Task(profile, self._world)
            self._by_ground[ground] = self._by_keys[keys]
        return prepare_task(self._by_keys[keys], settings)


def _plan_visit(inputs: StudyInputs, visit: Visit, tasks: _Tasks) -> Plans:
    plans: Plans = {}
    shared_plans: dict[tuple[str, int], Plan] = {}  # The same ground and step cap give the same episodes.
    for condition in inputs.conditions:
        for number, method in enumerate(inputs.methods):
            task = tasks.prepared(_profile(inputs, visit.column, method, condition), visit.settings)
            key = repr(task.profile.ground), task.profile.step_cap
            if key not in shared_plans:
                shared_plans[key] = plan_episodes(task, visit.settings, DEFAULT_EPISODES)
            plans[condition, number] = replace(shared_plans[key], task=task)
            _require_comparable(inputs, method, plans[condition, number], plans[condition, 0], visit.settings)
    return plans


def _profile(inputs: StudyInputs, column: WorldInputs, method: MethodInputs, condition: str) -> Profile:
    keys = {**inputs.keys, **column.keys, **method.keys, **inputs.conditions[condition]}
    try:
        return profile_for(method.policy, Profile.model_validate(keys))
    except ValidationError as error:
        _, cause = explain(error, Profile.model_fields)
        raise inputs.method_error(method.name, f"{method.name} under {condition}: {cause}") from error


def _require_comparable(
    inputs: StudyInputs, method: MethodInputs, plan: Plan, first_plan: Plan, settings: Settings
) -> None:
    """Hold a method to the first one by the rule that `compare` has."""
    same_floor = plan.task.profile.ground == first_plan.task.profile.ground
    drawn = 0 if same_floor else plan.episodes  # The same floor and seed give the same scenarios.
    differences = task_differences(plan.setup(settings.scenarios, drawn), first_plan.setup(settings.scenarios, drawn))
    if differences:
        keys = ", ".join(plan.task.profile.differences(first_plan.task.profile))
        raise inputs.method_error(
            method.name,
            f"{method.name} and {inputs.methods[0].name} would not meet the same scenarios and rules: they "
            f"differ in {'; '.join(difference.name for difference in differences)}. Their profiles differ in "
            f"{keys}. Give the keys that set the task in the study's own `profile`.{remedy_for(differences)}",
        )
