"""The readiness check's scans tell the right world from an empty one, however little is in it."""

import pytest

from velodyne_eval.sim.backend import BuiltinBackend
from velodyne_eval.sim.survey import SCANS, agreement, survey_scenarios
from velodyne_eval.task.contract import ONLY_SLOT, Scenario
from velodyne_eval.task.profile import Profile
from velodyne_eval.task.task import Task
from velodyne_eval.world.geometry import Cylinder, World

PROFILE = Profile(box_models=())


def posts_at(*places):
    posts = tuple(Cylinder(f"post_{x}_{y}", (x, y, 1.0), 0.2, 2.0) for x, y in places)
    return Task(PROFILE, World("posts", posts, {}))


@pytest.mark.parametrize(("real_y", "share"), [(0, 1), (50, 0), (2, 0)])
def test_a_sparse_world_is_judged_by_what_is_in_it(real_y, share):
    corners = (-300, -300), (300, 300)
    task = posts_at((100, 0), *corners)
    scenarios = survey_scenarios(task, [Scenario((98.0, y / 50, 0.0), (102.0, 0.0)) for y in range(12)])
    real = BuiltinBackend(posts_at((100, real_y), *corners), 1)
    readings = [real.reset(ONLY_SLOT, [scenario]) for scenario in scenarios]
    assert len(scenarios) == SCANS
    assert agreement(task, scenarios, readings) == pytest.approx(share, abs=0.2 * (1 - share))


def test_a_furnished_world_is_scanned_in_the_same_places_whatever_the_run(task):
    assert survey_scenarios(task, [Scenario((0.0, 0.0, 0.0), (1.0, 0.0))]) == survey_scenarios(task)
