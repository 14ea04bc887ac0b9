import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from sdf_text import box, crates, pose, read, room, solid

from velodyne_eval.errors import InputError
from velodyne_eval.task.profile import Profile
from velodyne_eval.task.sampling import sample_scenarios
from velodyne_eval.task.scenario_file import ScenarioSource
from velodyne_eval.task.task import Task
from velodyne_eval.world.floor_plan import placed
from velodyne_eval.world.suite import load_world, suite_names

SEEDS = st.integers(0, 2**63 - 1)
# Results cite these names. If a digest here changes, undo the change or ship it under a new version.
PUBLISHED = {
    "clutter-v1": ("5a11892e217ab06c", "315f9fbd4bc62275"),
    "corridors-v1": ("358e7e98be649a8a", "f1414930edd5acfb"),
    "dead-ends-v1": ("d355058395eef4f5", "2fa5c2469aefe1cb"),
    "movers-v1": ("347b06856330f1ee", "025d4df78ca4543f"),
    "reference-v1": ("0690f75a1f001d8f", "60552efb2711b037"),
}


@pytest.mark.parametrize("name", sorted({*PUBLISHED, *suite_names()}))
def test_a_version_of_the_suite_never_changes(name):
    task = Task.load(name)
    scenarios = ScenarioSource(0, tuple(sample_scenarios(task, 0, range(200))))
    assert (task.world.digest()[:16], scenarios.digest()[:16]) == PUBLISHED[name]
    assert (task.world.name, task.world.unmodelled, len(task.box_models)) == (name, (), 4)


def test_a_mistyped_world_is_offered_the_right_name():
    with pytest.raises(InputError, match="Did you mean corridors-v1"):
        load_world("corridors")


@settings(max_examples=8)
@given(seed=SEEDS, chosen=st.lists(st.integers(0, 599), min_size=1, max_size=5))
def test_a_scenario_depends_only_on_seed_and_index(task, seed, chosen):
    together = sample_scenarios(task, seed, range(600))
    assert sample_scenarios(task, seed, chosen) == [together[i] for i in chosen]
    assert sample_scenarios(task, seed ^ 1, chosen[:1]) != [together[chosen[0]]]


def test_reference_scenarios_follow_the_reference_rules(task):
    scenarios = sample_scenarios(task, 1, range(3000))
    starts = np.array([scenario.start for scenario in scenarios])
    goals = np.array([scenario.goal for scenario in scenarios])
    boxes = np.array([scenario.boxes for scenario in scenarios])
    x, y = np.vstack([starts[:, :2], goals, boxes.reshape(-1, 2)]).T
    inside = [((x0 < x) & (x < x1) & (y0 < y) & (y < y1)).mean() for x0, x1, y0, y1 in task.world.sampling_rectangles]
    assert inside == [1] + [0] * 10
    assert 4.9 < np.abs(goals - starts[:, :2]).max() <= 5.0001
    assert 1.5 <= min(np.linalg.norm(boxes - ends[:, None, :2], axis=2).min() for ends in (starts, goals)) < 1.51
    assert np.histogram(starts[:, 2], 4, (-np.pi, np.pi))[0] == pytest.approx([750] * 4, abs=90)


# Each is x, y, yaw and length.
_BARRIERS = st.lists(st.tuples(st.floats(-4, 4), st.floats(-4, 4), st.floats(0, 3), st.floats(0.2, 7)), max_size=4)


@settings(max_examples=15)
@given(seed=SEEDS, barriers=_BARRIERS, clearance_m=st.sampled_from([0, 1.5]))
def test_ends_are_clear_and_joined_in_any_world(tmp_path_factory, seed, barriers, clearance_m):
    parts = [solid(i, box(long, 0.1, 1), pose(x, y, 0.5, yaw=yaw)) for i, (x, y, yaw, long) in enumerate(barriers)]
    world = read(tmp_path_factory.mktemp("random"), room("room", 4), crates(), *parts)
    task = Task(Profile(box_clearance_m=clearance_m), world)
    for scenario in sample_scenarios(task, seed, range(12)):
        boxes = [placed(task.box_outlines[0], x, y, 0) for x, y in scenario.boxes]
        obstacles = shapely.union_all([task.fixed_outline, *boxes])
        ends = shapely.multipoints([scenario.start[:2], scenario.goal])
        assert obstacles.distance(ends) > 0.57
        floors = shapely.get_parts(shapely.box(-4, -4, 4, 4).difference(obstacles.buffer(0.34)))
        assert shapely.contains(floors, ends).any()


def test_sampling_gives_up_where_the_boxes_cannot_fit(tmp_path):
    task = Task(Profile(box_clearance_m=9), read(tmp_path, room("room", 2), crates()))
    with pytest.raises(InputError, match="lower box_clearance_m"):
        sample_scenarios(task, 0, range(2))
