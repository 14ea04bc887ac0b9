"""The body's contacts, whatever the lidar says."""

import json

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from made_runs import Scripted, make_run
from support import CASES, read_run

from velodyne_eval.rollout.job import Job
from velodyne_eval.sim.backend import BuiltinBackend
from velodyne_eval.task.contract import Scenario
from velodyne_eval.task.profile import Profile
from velodyne_eval.task.scenario_file import ScenarioSource
from velodyne_eval.task.task import Task
from velodyne_eval.world.floor_plan import placed
from velodyne_eval.world.geometry import Box, Cylinder, World

KERB = ["--world", CASES / "low_kerb.world", "--scenarios", CASES / "across_kerb.yaml"]


def run(cli, *words):
    result = cli("run", *words, "--no-report", "--json")
    assert result.code == 0, result.err
    return read_run(json.loads(result.out)["output"])


@pytest.mark.parametrize(
    ("profile", "cause"),
    [
        ((CASES / "collision_inside_blind.yaml").read_text(), "lidar_blind_m: 0.3"),
        ((CASES / "blind_beyond_collision.yaml").read_text(), "lidar_blind_m: 0.5"),
        ("min_height_m: 0.3", "min_height_m: 0.3"),
    ],
)
def test_where_the_lidar_cannot_sense_a_collision_contact_counts(cli, tmp_path, profile, cause):
    (tmp_path / "p.yaml").write_text(profile)
    record, episodes = run(cli, "--policy=random", "--episodes=40", "--profile=p.yaml")
    summary = record["summary"]
    assert 36 <= summary["collision"] == summary["contacts"] - summary["goals_with_contact"]
    assert all(each["hit"] for each in episodes if each["outcome"] == "collision")
    assert "cannot sense a collision" in record["notices"][0] and cause in record["notices"][0]
    assert record["collision_rule"] == "either"


@pytest.mark.parametrize(
    ("rule", "outcome"), [("sensed", "time_limit"), ("either", "collision"), ("Contact", "collision")]
)
def test_a_kerb_below_a_laser_is_a_contact_and_by_choice_a_collision(cli, tmp_path, rule, outcome):
    (tmp_path / "p.yaml").write_text(f"{(CASES / 'laser.yaml').read_text()}collision_rule: {rule}")
    record, (episode,) = run(cli, *KERB, "--profile=p.yaml")
    assert (episode["outcome"], episode["contact"], episode["hit"]) == (outcome, True, "kerb")
    assert "cannot see kerb" in record["notices"][1]


def test_under_the_contact_rule_a_near_miss_is_no_collision(cli, tmp_path):
    (tmp_path / "p.yaml").write_text("collision_rule: contact")
    _, episodes = run(cli, "--policy=random", "--episodes=50", "--profile=p.yaml")
    assert all(each["contact"] and each["steps"] > 1 for each in episodes if each["outcome"] == "collision")
    assert any(each["min_clearance_m"] < 0.33 for each in episodes)


def test_backing_into_a_wall_is_a_contact_and_the_summary_counts_its_goal(cli, tmp_path):
    (tmp_path / "s.yaml").write_text(
        "scenarios: [{start: [-4.4, 0, 0], goal: [-3, 0]}, {start: [-2, 1, 3], goal: [-3, 1]}]"
    )
    commands = iter([-1] * 12)
    settings = {"world": CASES / "low_kerb.world", "scenarios": "s.yaml", "profile": CASES / "reversing.yaml"}
    record = make_run(
        tmp_path / "run", lambda state: (next(commands, 1) if abs(state[-3]) < 0.01 else 1, 0), **settings
    )
    episodes = read_run("run")[1]
    assert [(each["outcome"], each["contact"], each["hit"]) for each in episodes] == [
        ("goal", True, "w"),
        ("goal", False, None),
    ]
    assert record["summary"]["goals_with_contact"] == 1
    assert "1 of the goals had a contact" in cli("report", "run", "--format=md").out


@pytest.mark.usefixtures("no_hints")
def test_the_demo_on_a_reversing_robot_has_its_contacts_counted(cli):
    record, episodes = run(cli, "--episodes=60", "--profile", CASES / "reversing.yaml")
    goals_with_contact = [episode for episode in episodes if episode["contact"] and episode["outcome"] == "goal"]
    assert goals_with_contact and all(episode["hit"] for episode in goals_with_contact)
    assert record["summary"]["goals_with_contact"] == len(goals_with_contact)


@pytest.mark.slow
def test_the_report_says_that_the_table_is_hit_most(cli, material):
    cli("run", "--model-dir", material / "checkpoints" / "cuda_pair", "--episodes=1000", "--no-report", "--output=run")
    hits = [each["hit"] for each in read_run("run")[1] if each["failure"] == "hit_wall"]
    assert (len(hits), hits.count("table")) == (pytest.approx(57, abs=3), pytest.approx(31, abs=3))
    assert "Most often it came too close to table" in cli("report", "run", "--format=md").out


def rows_of(episode):
    return np.frombuffer(episode.trace, "f4").reshape(-1, 7)


def assert_nothing_was_in_their_way(profile, episodes):
    """In an empty world, the same commands take each robot to the same places."""
    task = Task(profile, World("empty", (), {"crate": (20, 0, 0.1, 0)}))
    backend = BuiltinBackend(task, 0, len(episodes))
    backend.reset(np.arange(len(episodes)), [Scenario(episode.scenario.start, (0, 0)) for episode in episodes])
    steps = np.array([episode.steps for episode in episodes])
    traces = [rows_of(episode).astype(float) for episode in episodes]
    for step in range(1, steps.max() + 1):
        slots = np.flatnonzero(steps >= step)
        rows = np.array([traces[slot][step] for slot in slots])
        assert np.allclose(backend.step(slots, rows[:, 4:6].copy()).pose[:, :2], rows[:, 1:3], atol=1e-3)


@pytest.mark.slow
@settings(max_examples=40)
@given(st.integers(0, 10**6))
def test_no_body_meets_an_obstacle_unrecorded_and_none_is_accused_falsely(seed):
    rng = np.random.default_rng(seed)

    def between(low, high):
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    width_m, speed_m_s = between(0.03, 0.8), between(0.3, 10)
    profile = Profile(
        box_models=("crate",),
        box_clearance_m=0.5,
        robot_width_m=width_m,
        robot_front_m=width_m / 2 + between(0.01, 0.4),
        robot_rear_m=width_m / 2 + between(0.01, 0.4),
        linear_range_m_s=(-speed_m_s * rng.integers(2), speed_m_s),
        wheel_acceleration_m_s2=rng.choice([0, 1.8]),
        scan_type=rng.choice(["LaserScan", "PointCloud2"]).item(),
        lidar_blind_m=between(0.05, 0.6),
        collision_distance_m=between(0.05, 0.5),
        collision_rule=rng.choice(["sensed", "contact", "either"]).item(),
        lidar_beams=90,
        step_s=0.02,  # So that the trace has every pose.
    )
    shapes = [Box("crate", (20, 0, 0.1), (0.4, 0.3, 0.2))]
    for i in range(8):
        height_m, place = between(0.05, 1), rng.uniform(-4, 4, 2)
        size = between(0.005, 0.3), between(0.3, 3), height_m
        centre = (*place, height_m / 2)
        shapes.append(
            Box(f"m{i}", centre, size, rng.uniform(0, 3)) if i % 3 else Cylinder(f"m{i}", centre, size[0], height_m)
        )
    task = Task(profile, World("random", tuple(shapes), {"crate": (20, 0, 0.1, 0)}))
    push = Scripted(lambda state: (1.0 if state[-4] * 1000 % 10 < 7 else -1.0, state[-4] * 100 % 2 - 1))
    episodes = Job(task, ScenarioSource(seed), push, 150).play(range(12))
    if untouched := [episode for episode in episodes if not (episode.contact and episode.hit)]:
        assert_nothing_was_in_their_way(profile, untouched)
    for episode in episodes:
        x, y, yaw = rows_of(episode).T[1:4]
        reach = np.array([width_m / 2 - profile.robot_rear_m, profile.robot_front_m - width_m / 2])
        ends = (x + 1j * y)[:, None] + reach * np.exp(1j * yaw)[:, None]
        axes = np.stack([ends.real, ends.imag], axis=-1)
        solid = shapely.union(task.fixed_outline, placed(task.box_outlines[0], *episode.scenario.boxes[0], 0))
        gap_m = shapely.distance(solid, shapely.linestrings(axes)).min() - width_m / 2
        jumped = shapely.linestrings(axes.mean(axis=1)).intersects(solid)
        assert not jumped
        if gap_m < 1e-4 - 0.02 * width_m:  # The discs scallop the body's sides a little.
            assert episode.contact and episode.hit
        if episode.contact:
            assert gap_m < speed_m_s * 0.02 + 0.02
        if episode.contact and profile.rule_in_force != "sensed":
            assert episode.outcome != "time_limit"
