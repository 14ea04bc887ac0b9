"""Public worlds against what Gazebo showed of them. `pytest -rP` prints the figures."""

import json
import math

import numpy as np
import pytest
from support import read_lines

from velodyne_eval.sim.lidar import Lidar
from velodyne_eval.task.contract import Scenario
from velodyne_eval.task.sampling import sample_scenarios
from velodyne_eval.task.scenario_file import parse_scenario
from velodyne_eval.task.task import Task


@pytest.fixture
def load(material, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GAZEBO_MODEL_PATH", str(material / "worlds/models"))
    return lambda name: Task.load(material / f"worlds/{name}.world")


def bins_at(task, poses):
    boxes = task.box_poses([Scenario((0, 0, 0), (0, 0))])
    keys = np.arange(len(poses), dtype=np.uint64)
    return Lidar(task).bins(np.zeros(len(poses), np.int64), np.array(poses), boxes, keys)


def share_within_5_cm(name, ours, theirs):
    near = np.abs(ours - np.array(theirs)) <= 0.05
    print(f"{name}: {near.sum()} of {near.size} bins within 5 cm")
    return near.mean()


@pytest.mark.parametrize(("name", "plugins"), [("map1", 0), ("static_lv2", 0), ("loose_comment", 3)])
def test_scans_agree_with_gazebo(load, material, name, plugins):
    task = load(name)
    recorded = json.loads((material / f"gazebo/scans_{name}.json").read_text())
    assert ["plugin" in part for part in task.world.unmodelled] == [True] * plugins
    assert task.world.models == {
        model: pytest.approx(pose, abs=0.002) for model, pose in recorded["models_after_reset"].items()
    }
    poses = [scan["pose"] for scan in recorded["scans"]]
    assert share_within_5_cm(name, bins_at(task, poses), [scan["bins"] for scan in recorded["scans"]]) >= 0.95
    for pose in poses:
        assert parse_scenario({"start": pose, "goal": pose[:2]}, task).shortest_path_m == 0


def test_the_reference_project_s_world_agrees_with_ours(load, task):
    imported = load("TD3")
    assert imported.world.unmodelled == ()
    poses = [scenario.start for scenario in sample_scenarios(task, 0, range(1000))]
    assert share_within_5_cm("TD3", bins_at(imported, poses), bins_at(task, poses)) >= 0.98


@pytest.mark.parametrize(
    ("name", "lacks"),
    [("obstacle", ["model://pillar_m ", "model://pillar_s "]), ("dynamic4", ["Actor actor2", "green_cylinder.stl"])],
)
def test_worlds_name_what_they_lack(load, name, lacks):
    said = "\n".join(load(name).world.unmodelled)
    assert [words for words in lacks if words not in said] == []


def test_every_recorded_scenario_is_accepted(material, task):
    episodes = [line for path in material.glob("gazebo/episodes_*.jsonl") for line in read_lines(path)]
    assert len(episodes) > 200
    for episode in episodes:
        scenario = parse_scenario({key: episode[key] for key in ("start", "goal", "boxes")}, task)
        straight_m = math.dist(scenario.start[:2], scenario.goal)
        assert straight_m - 0.3 - 1e-9 <= scenario.shortest_path_m < straight_m + 10
