"""All the skills' courses as one world, and all their scenarios in order, so that one run plays them.

Each course that has obstacles stands twice in that world, once mirrored, too far from any other for a lidar to see.
The others share the empty floor at the origin. A level's episodes follow each other.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from velodyne_eval.errors import InputError
from velodyne_eval.task.contract import Scenario
from velodyne_eval.task.key_groups import MAX_STEPS
from velodyne_eval.task.profile import Profile
from velodyne_eval.task.randomness import uniform
from velodyne_eval.task.skills import MOST_TURNING_RADIUS_M, SKILLS, Difficulty, Jitter, Skill, allowed_time_s
from velodyne_eval.task.task import Task
from velodyne_eval.world.geometry import Box, Cylinder, World

NAME = "skills-v1"
LEFT = 1
RIGHT = -1
SIDE_NAMES = {LEFT: "left", RIGHT: "right"}
_SPACING_M = 250.0
_PLACES_ACROSS = 11
_DECIMALS = 4  # So that a scenario, written to a file and read again, is the same scenario.


class Level(NamedTuple):
    """One skill at one difficulty."""

    number: int  # Among the levels of all skills.
    skill: Skill
    difficulty: Difficulty

    @property
    def value(self) -> float | tuple[float, float]:
        """The level as results name it."""
        size, bearing_rad = self.difficulty
        return size if bearing_rad is None else (size, bearing_rad)

    def episodes(self, per_level: int) -> range:
        """Return the numbers of its episodes in a run that has this many for each level."""
        return range(self.number * per_level, (self.number + 1) * per_level)

    @property
    def has_sides(self) -> bool:
        """Whether its scenarios are each to the left or to the right. A goal straight ahead or behind is neither."""
        return self.difficulty.bearing_rad is None or abs(math.sin(self.difficulty.bearing_rad)) > 0.1

    def side(self, trial: int) -> int:
        """Return on which side one of its scenarios has its subject. They alternate, unless a bearing decides."""
        if self.difficulty.bearing_rad is not None and self.has_sides:
            return LEFT if self.difficulty.bearing_rad > 0 else RIGHT
        return RIGHT if trial % 2 else LEFT


LEVELS = tuple(
    Level(number, skill, difficulty)
    for number, (skill, difficulty) in enumerate(
        (skill, difficulty) for skill in SKILLS for difficulty in skill.difficulties
    )
)


def skills_profile(profile: Profile) -> Profile:
    """Return the profile under which a robot takes the skills, which set their own obstacles and time limit."""
    if profile.turning_radius_m > MOST_TURNING_RADIUS_M:
        raise InputError(
            f"The robot reaches {profile.turning_radius_m:.2f} m from its base. The skills' courses hold robots that "
            f"reach at most {MOST_TURNING_RADIUS_M} m."
        )
    time_limit_s = min(allowed_time_s(profile), MAX_STEPS * profile.step_s)
    return profile.changed(box_models=(), movers=0, time_limit_s=time_limit_s)


@lru_cache(maxsize=None)
def course_origins() -> dict[tuple[int, int], tuple[float, float]]:
    """Return where each course with obstacles is, by its level's number and its side."""
    courses = [(level.number, side) for level in LEVELS for side in (LEFT, RIGHT) if _obstacles(level)]
    steps = range(-(_PLACES_ACROSS // 2), _PLACES_ACROSS // 2 + 1)
    nearest_first = sorted(product(steps, steps), key=lambda place: (max(map(abs, place)), place))
    return {course: (x * _SPACING_M, y * _SPACING_M) for course, (x, y) in zip(courses, nearest_first[1:])}


def course_origin(level: Level, side: int) -> tuple[float, float]:
    """Return where a course's own frame is in the world."""
    return course_origins().get((level.number, side), (0.0, 0.0))


@lru_cache(maxsize=None)
def skills_world() -> World:
    """Return the world of all the courses. Each course is a model, named after its skill, its size and its side."""
    shapes = []
    models = {}
    for number, side in course_origins():
        level = LEVELS[number]
        origin_x, origin_y = course_origin(level, side)
        name = f"{level.skill.name}_{level.difficulty.size:g}_{SIDE_NAMES[side]}"
        models[name] = origin_x, origin_y, 0.0, 0.0
        for shape in _obstacles(level):
            x, y, z = shape.centre
            shapes.append(replace(shape, model=name, centre=(origin_x + x, origin_y + side * y, z)))
    return World(NAME, tuple(shapes), models)


def skills_scenarios(task: Task, profile: Profile, seed: int, per_level: int) -> tuple[Scenario, ...]:
    """Return every level's scenarios, for a policy with this profile. Each has its own jitter, from the seed."""
    scenarios = []
    for level in LEVELS:
        jitters = 2 * uniform(seed, level.number, np.arange(per_level)[:, None], np.arange(len(Jitter._fields))) - 1
        for trial, jitter in enumerate(jitters.tolist()):
            side = level.side(trial)
            scenario = level.skill.scenario(level.difficulty, Jitter(*jitter), profile)
            scenarios.append(_placed(scenario, course_origin(level, side), side))
    lengths_m = _shortest_paths_m(task, profile, scenarios, per_level)
    return tuple(replace(scenario, shortest_path_m=length_m) for scenario, length_m in zip(scenarios, lengths_m))


def _obstacles(level: Level) -> list[Box | Cylinder]:
    return level.skill.obstacles(level.difficulty.size)


def _placed(scenario: Scenario, origin: tuple[float, float], side: int) -> Scenario:
    """Put a scenario from its course's own frame into the world's, mirrored if it is to the right."""

    def point(x: float, y: float) -> tuple[float, float]:
        return round(origin[0] + x, _DECIMALS), round(origin[1] + side * y, _DECIMALS)

    x, y, yaw = scenario.start
    movers = tuple(mover._replace(path=tuple(point(*place) for place in mover.path)) for mover in scenario.movers)
    return Scenario((*point(x, y), round(side * yaw, _DECIMALS)), point(*scenario.goal), movers=movers)


def _shortest_paths_m(task: Task, profile: Profile, scenarios: list[Scenario], per_level: int) -> list[float | None]:
    """Return each scenario's shortest path. An impossible level has none, and to search for it would be slow."""
    possible = [not level.skill.is_impossible(level.difficulty.size, profile) for level in LEVELS]
    rows = np.flatnonzero(np.repeat(possible, per_level))
    starts = np.array([scenarios[row].start for row in rows])
    goals = np.array([scenarios[row].goal for row in rows])
    lengths_m = np.full(len(scenarios), np.inf)
    lengths_m[rows] = task.shortest_paths(starts, goals, np.empty((len(rows), 0, 3)))
    return [length_m if math.isfinite(length_m) else None for length_m in lengths_m.tolist()]
