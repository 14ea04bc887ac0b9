"""The skills' courses are what their levels say, for any robot."""

import math

import numpy as np
import pytest
import shapely

from velodyne_eval.errors import InputError
from velodyne_eval.task.movers import discs_of
from velodyne_eval.task.profile import REFERENCE
from velodyne_eval.task.skill_set import (
    LEFT,
    LEVELS,
    RIGHT,
    course_origin,
    skills_profile,
    skills_scenarios,
    skills_world,
)
from velodyne_eval.task.skills import SKILLS, Jitter
from velodyne_eval.task.task import Task
from velodyne_eval.world.floor_plan import shadow

BY_NAME = {skill.name: skill for skill in SKILLS}
SMALL = REFERENCE.changed(
    footprint=((0.1, 0.09), (-0.14, 0.09), (-0.14, -0.09), (0.1, -0.09)), collision_rule="contact"
)
LARGE = REFERENCE.changed(footprint=((0.9, 0.4), (-0.5, 0.4), (-0.5, -0.4), (0.9, -0.4)), collision_rule="contact")


def impossible(name, profile):
    skill = BY_NAME[name]
    return [size for size in skill.sizes if skill.is_impossible(size, skills_profile(profile))]


def test_the_version_stands_for_these_courses():
    """Stored results rest on them. To change them, make skills-v2."""
    assert len(LEVELS) == 110
    assert skills_world().digest()[:16] == "9675a19f98de4b17"
    sums = [sum(skill.scenario(skill.difficulties[1], Jitter(0.5, -0.25, 1), REFERENCE).goal) for skill in SKILLS]
    assert sums == pytest.approx([5.7965, 4.5, 6.0, 3.9625, 3.925, 4.3875, 3.15, -1.6013, 6.0, 6.0], abs=1e-4)


def test_a_door_is_impossible_by_the_collision_rule_or_else_by_the_body():
    assert impossible("door", REFERENCE) == [0.6, 0.45, 0.35, 0.25]  # It senses a collision at 0.35 m on each side.
    assert impossible("door", REFERENCE.changed(collision_rule="contact")) == [0.35, 0.25]
    assert impossible("door", REFERENCE.changed(first_bin_rad=0)) == [0.35, 0.25]  # It sees nothing on its right.
    assert impossible("door", REFERENCE.changed(step_s=0.5)) == [0.35, 0.25]  # One stride takes it through.
    assert impossible("door", SMALL) == []
    assert impossible("corridor", LARGE) == [0.8, 0.6, 0.45, 0.35, 0.25]


@pytest.mark.parametrize("size", BY_NAME["door"].sizes)
def test_a_door_has_its_width(size):
    left, right = shapely.get_parts(shadow(BY_NAME["door"].obstacles(size), 0, math.inf))
    assert left.distance(right) == pytest.approx(size)


@pytest.mark.parametrize("name", ["crossing", "oncoming"])
def test_a_mover_meets_a_robot_that_drives_straight(name):
    profile = skills_profile(REFERENCE)
    times_s = np.arange(0, 6, 0.01)
    robot_x = np.maximum(times_s - 1 / (2 * profile.wheel_acceleration_m_s2), 0)
    for difficulty in BY_NAME[name].difficulties:
        scenario = BY_NAME[name].scenario(difficulty, Jitter(1, -1, 0), profile)
        x, y, radius_m = discs_of(scenario.movers, times_s)[:, 0].T
        assert np.hypot(x - robot_x, y).min() < radius_m[0] / 2


@pytest.mark.slow
@pytest.mark.parametrize("robot", [REFERENCE, SMALL, LARGE], ids=["reference", "small", "large"])
def test_every_scenario_differs_starts_clear_and_has_a_way_if_it_is_possible(robot):
    profile = skills_profile(robot)
    task = Task(profile, skills_world())
    scenarios = skills_scenarios(task, profile, 3, 4)
    assert len({(each.start, each.goal, each.movers) for each in scenarios}) == len(scenarios)
    starts = shapely.points([scenario.start[:2] for scenario in scenarios])
    assert shapely.distance(starts, task.fixed_outline).min() > profile.robot_radius_m
    for level in LEVELS:
        if level.skill.name != "goal_by_wall" and not level.skill.is_impossible(level.difficulty.size, profile):
            assert all(scenarios[episode].shortest_path_m for episode in level.episodes(4)), level


def test_the_right_course_mirrors_the_left():
    level = next(level for level in LEVELS if level.skill.name == "corridor")
    places = {}
    for side, name in ((LEFT, "left"), (RIGHT, "right")):
        shapes = [shape for shape in skills_world().shapes if shape.model == f"corridor_2_{name}"]
        places[side] = np.array([shape.centre[:2] for shape in shapes]) - course_origin(level, side)
    assert places[RIGHT] == pytest.approx(places[LEFT] * (1, -1))
    assert places[LEFT][:, 1].max() > 4


def test_a_slower_robot_has_longer_and_a_huge_one_is_refused():
    assert skills_profile(REFERENCE).time_limit_s == 30
    assert skills_profile(REFERENCE.changed(linear_range_m_s=(0, 0.25))).time_limit_s == 105
    with pytest.raises(InputError, match=r"reach at most 1\.2 m"):
        skills_profile(REFERENCE.changed(footprint=((2, 0.4), (-0.5, 0.4), (-0.5, -0.4), (2, -0.4))))
