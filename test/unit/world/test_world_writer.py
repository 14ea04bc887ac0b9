"""`scenarios --sdf` writes a world that gives the same ranges when it is read back."""

import json

import numpy as np
import pytest
from lxml import etree
from sdf_text import box, crates, pose, room, save_world, solid, tag
from test_maps import BLACK, building, save_map

from velodyne_eval.sim.lidar import Lidar
from velodyne_eval.task.profile import REFERENCE
from velodyne_eval.task.sampling import sample_scenarios
from velodyne_eval.task.task import Task
from velodyne_eval.world.suite import load_world

QUIET = REFERENCE.changed(lidar_noise_m=0.0)


def turned_map(folder):
    pixels = building((5, 80, 10, 135))
    pixels[np.random.default_rng(0).random(pixels.shape) < 0.002] = BLACK
    return save_map(folder, pixels, origin=[4, -7, 0.7])


def meshes_on_a_slab(folder):
    ball = solid("ball &amp; co", tag("sphere", tag("radius", 0.5)), pose(1, 1, 0.6, yaw=1))
    ramp = solid("ramp", box(1, 1, 0.2), pose(-2, 1, 0.5, 0, 0.5, 2))
    return save_world(folder, room("room", 4), solid("slab", box(60, 20, 0.1), pose(z=0.05)), ball, ramp, crates())


@pytest.mark.parametrize("make", [turned_map, meshes_on_a_slab, lambda _: "reference-v1", lambda _: "clutter-v1"])
def test_a_written_world_has_the_same_ranges(cli, tmp_path, make):
    source = make(tmp_path)
    result = cli("scenarios", "--world", source, "--sdf", "out/a.world", "--json")
    assert result.code == 0, result.err
    path = json.loads(result.out)["sdf"]
    task = Task(QUIET, load_world(source))
    copy = Task(QUIET, load_world(path))
    assert (copy.world.unmodelled, copy.box_models, copy.world.floor_m) == ((), task.box_models, task.world.floor_m)
    assert set(copy.world.loose_models) == (set() if make is meshes_on_a_slab else set(task.box_models))
    assert not etree.parse(path).xpath("//include")
    scenarios = sample_scenarios(task, 0, range(5))
    for scenario, boxes in zip(scenarios, task.box_poses(scenarios)):
        ours, theirs = (Lidar.of(each).scan(np.array(scenario.start), boxes, 0) for each in (task, copy))
        assert np.isclose(ours, theirs, atol=1e-3).mean() > 0.999


def test_only_what_was_asked_for_is_written(cli, tmp_path):
    (tmp_path / "scenarios.yaml").write_text("mine")
    assert cli("scenarios", "--sdf", "a.world").code == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.world", "scenarios.yaml"]
    assert "--force" in cli("scenarios", "--sdf", "a.world").err
    assert "being read" in cli("scenarios", "--world", "a.world", "--sdf", "a.world", "--force").err
    assert cli("scenarios", "--sdf", "b.world", "--output", "b.yaml", "--episodes", 2).code == 0
    assert sorted(path.name for path in tmp_path.glob("b.*")) == ["b.png", "b.world", "b.yaml"]
    assert (tmp_path / "scenarios.yaml").read_text() == "mine"
