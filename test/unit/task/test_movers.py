"""Moving obstacles, and disturbances."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from made_runs import FAR_BOXES, forwards, make_run, write_scenarios
from support import read_run

from velodyne_eval.analysis.replay_scans import bins_seen
from velodyne_eval.api.env import NavigationEnv
from velodyne_eval.errors import InputError
from velodyne_eval.store.reader import Run
from velodyne_eval.task.movers import Mover, discs_of
from velodyne_eval.task.profile import REFERENCE, Profile
from velodyne_eval.task.sampling import sample_scenarios
from velodyne_eval.task.scenario_file import parse_scenario
from velodyne_eval.task.task import Task
from velodyne_eval.world.floor_plan import placed
from velodyne_eval.world.suite import load_world

PARKED = -1.0, 0.0


def meeting(path, speed=0.5):
    """The robot faces up a clear lane."""
    movers = [{"path": path, "speed_m_s": speed, "radius_m": 0.25}]
    return {"start": [0.0, -0.5, math.pi / 2], "goal": [4.0, 4.0], "boxes": FAR_BOXES, "movers": movers}


def play(tmp_path, entry, rule, profile=""):
    (tmp_path / "p.yaml").write_text(profile)
    scenarios = write_scenarios(tmp_path / "s.json", entry)
    make_run(tmp_path / "run", rule, scenarios=scenarios, profile=tmp_path / "p.yaml", max_steps=100)
    return read_run(tmp_path / "run")[1][0]


def test_a_mover_goes_back_and_forth_along_its_corners():
    bent, still = Mover(((0, 0), (2, 0), (2, 0), (2, 1)), 0.5, 0.3), Mover(((7, 8),), 1.0, 0.1)
    discs = discs_of([bent, still], [0, 2, 5, 6, 7, 12, 13])
    assert discs[:, 0, :2].tolist() == [
        pytest.approx(each) for each in ([0, 0], [1, 0], [2, 0.5], [2, 1], [2, 0.5], [0, 0], [0.5, 0])
    ]
    assert (discs[:, 1] == (7, 8, 0.1)).all()


def test_a_parked_robot_sees_a_mover_approach_at_its_speed():
    env = NavigationEnv(profile=Profile(lidar_noise_m=0))
    states = [
        env.reset(options={"scenario": meeting([[0, 2.5], [0, -1]])})[0],
        *(env.step(PARKED)[0] for _ in range(40)),
    ]
    assert np.array(states)[:, 10] == pytest.approx(3 - 0.125 - 0.25 - 0.05 * np.arange(41), abs=2e-3)


@pytest.mark.parametrize(
    ("path", "rule", "gap_m"),
    [
        ([[0, 2.5], [0, -1]], "sensed", 3 - 0.25 - 0.125 - 0.35),
        ([[0, 2.5], [0, -1]], "contact", 3 - 0.25 - REFERENCE.robot_front_m),
        ([[0, -2.5], [0, 1]], "either", 2 - 0.25 - REFERENCE.robot_rear_m),
    ],
)
def test_a_parked_robot_is_struck_at_the_step_that_geometry_gives(tmp_path, path, rule, gap_m):
    episode = play(tmp_path, meeting(path), lambda _: PARKED, f"collision_rule: {rule}\nlidar_noise_m: 0")
    assert (episode["steps"], episode["outcome"]) == (math.ceil(gap_m / 0.05), "collision")
    assert (episode["failure"], episode["hit"], episode["contact"]) == ("struck_by_mover", "mover_0", rule != "sensed")


@pytest.mark.parametrize("rule", ["sensed", "contact"])
def test_a_robot_that_drives_at_a_mover_ran_into_it(tmp_path, rule):
    episode = play(tmp_path, meeting([[0, 2.5], [0, -1]]), forwards, f"collision_rule: {rule}")
    assert (episode["failure"], episode["hit"], episode["struck"]) == ("hit_mover", "mover_0", False)


def test_a_blow_from_behind_is_a_contact_even_if_the_lidar_never_knows(tmp_path):
    episode = play(tmp_path, meeting([[0, -2.5], [0, -0.9]]), lambda _: PARKED)
    assert (episode["outcome"], episode["contact"], episode["hit"], episode["struck"]) == (
        "time_limit",
        True,
        "mover_0",
        True,
    )


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (meeting([[0, -0.3], [0, 2]]), "on top of the robot"),
        (meeting([[0, 2], [9, 2]]), "through an obstacle"),
        (meeting([]), "path"),
        (meeting([[0, 2]], speed=-1), "speed_m_s"),
    ],
)
def test_a_mover_that_makes_no_sense_is_refused(task, entry, cause):
    with pytest.raises(InputError, match=cause):
        parse_scenario(entry, task)


@settings(max_examples=8)
@given(st.integers(0, 2**62), st.sampled_from(["reference-v1", "corridors-v1", "clutter-v1"]), st.floats(0.1, 0.5))
def test_sampled_movers_keep_to_free_space_and_off_the_start_and_change_nothing_else(seed, world, radius_m):
    task = Task(Profile(movers=3, mover_radius_m=radius_m), load_world(world))
    scenarios = sample_scenarios(task, seed, range(30))
    assert [each.identity[:3] for each in scenarios] == [
        each.identity for each in sample_scenarios(Task.load(world), seed, range(30))
    ]
    assert sample_scenarios(task, seed, [7]) == [scenarios[7]]
    for scenario in scenarios:
        solid = shapely.union_all(
            [task.fixed_outline, *(placed(task.box_outlines[0], *xy, 0) for xy in scenario.boxes)]
        )
        assert len(scenario.movers) == 3
        for mover in scenario.movers:
            line = shapely.LineString(mover.path)
            assert line.distance(solid) > 0.97 * radius_m and 0.2 <= mover.speed_m_s <= 0.6
            assert line.distance(shapely.Point(scenario.start[:2])) >= radius_m + task.profile.margin_m


def test_movers_reach_workers_files_gymnasium_the_report_and_the_replay(cli):
    words = "run", "--world=movers-v1", "--episodes=40"
    assert cli(*words, "--output=one").code == cli(*words, "--output=two", "--workers=2", "--baseline=one").code == 0
    assert cli("scenarios", "--world=movers-v1", "--episodes=40").code == 0
    assert cli(*words, "--output=listed", "--scenarios=scenarios.yaml").code == 0
    episodes = read_run("one")[1]
    assert episodes == read_run("two")[1] == read_run("listed")[1] and len(episodes[0]["movers"]) == 5
    assert "into a mover" in Path("one/report.html").read_text()
    assert NavigationEnv(world="movers-v1", seed=0).reset()[0][:20] == pytest.approx(bins_seen(Run("one"), 0)[0])
    assert cli("replay", "one", "--episode=0", "--output=a.gif").code == 0
    Path("other.yaml").write_text(Path("scenarios.yaml").read_text().replace("radius_m: 0.25", "radius_m: 0.2"))
    assert cli(*words, "--output=other", "--scenarios=other.yaml").code == 0
    assert "the scenarios" in cli("compare", "one", "other").err


def drive(steps=30, action=(0.0, 0.3), **keys):
    env = NavigationEnv(profile=Profile(**keys), seed=0)
    start = {"start": [0.0, -2.0, 1.57], "goal": [4.0, 4.0], "boxes": FAR_BOXES}
    results = [(env.reset(options={"scenario": start})[0], 0, 0, 0, {"pose": start["start"]})]
    results += [env.step(action) for _ in range(steps)]
    return [
        np.array(column) for column in zip(*((state, reward, info["pose"]) for state, reward, _, _, info in results))
    ]


def test_noise_dropout_and_drift_reach_only_the_policy():
    states, rewards, poses = drive(20)
    for key, value in {"disturb_noise_m": 0.1, "disturb_dropout": 0.3, "disturb_drift": 0.2}.items():
        told, *true = drive(20, **{key: value})
        assert np.array_equal(true[0], rewards) and np.array_equal(true[1], poses)
        assert np.array_equal(told, drive(20, **{key: value})[0])
        errors = told - states
        if key == "disturb_noise_m":
            assert errors[:, :20].std() == pytest.approx(0.1, rel=0.1) and not errors[:, 20:].any()
        elif key == "disturb_dropout":
            assert (told[:, :20] == 10).mean() == pytest.approx(0.3, abs=0.06)
        else:
            assert np.diff(errors[:, 20]).std() == pytest.approx(0.2 * math.sqrt(0.1), rel=0.4)
            assert not errors[0].any() and not errors[:, :20].any()


def test_delay_and_slip_reach_only_the_robot():
    states, _, poses = drive(15)
    late_states, _, late = drive(18, disturb_delay_steps=3)
    assert late[3:] == pytest.approx(poses) and late[3] == pytest.approx(poses[0])
    assert np.array_equal(late_states[:16, -2:], states[:, -2:])
    assert 0.01 < np.abs(drive(15, disturb_slip=0.2)[2] - poses).max() < 1
    assert np.array_equal(drive(5, PARKED, disturb_slip=0.5)[2], drive(5, PARKED)[2])


def test_a_parked_robots_collisions_are_the_same_with_noise(tmp_path):
    endings = []
    for name, text in {"quiet": "movers: 8", "noisy": "movers: 8\ndisturb_noise_m: 0.5"}.items():
        (tmp_path / "p.yaml").write_text(text)
        header = make_run(tmp_path / name, lambda _: PARKED, profile=tmp_path / "p.yaml", episodes=30, max_steps=60)
        endings.append(read_run(tmp_path / name)[1])
    assert endings[0] == endings[1] and header["summary"]["collision"] == 0


def test_a_public_actor_keeps_its_goals_when_the_noise_is_its_alone(cli, material):
    Path("p.yaml").write_text("disturb_noise_m: 0.1")
    words = "--model-dir", material / "checkpoints" / "legacy_format", "--episodes=1000", "--no-report", "--json"
    record = json.loads(cli("run", "--profile=p.yaml", *words).out)
    assert record["summary"]["success_rate"] == pytest.approx(0.92, abs=0.025) and not record["notices"]
