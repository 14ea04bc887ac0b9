"""Moving obstacles."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import shapely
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

PARKED = -1.0, 0.0


def meeting(path, speed=0.5):
    """Return a scenario with one mover, in which the robot faces up a clear lane."""
    movers = [{"path": path, "speed_m_s": speed, "radius_m": 0.25}]
    return {"start": [0.0, -0.5, math.pi / 2], "goal": [4.0, 4.0], "boxes": FAR_BOXES, "movers": movers}


def play(tmp_path, entry, rule, profile=""):
    (tmp_path / "p.yaml").write_text(profile)
    scenarios = write_scenarios(tmp_path / "s.json", entry)
    make_run(tmp_path / "run", rule, scenarios=scenarios, profile=tmp_path / "p.yaml", max_steps=100)
    return read_run(tmp_path / "run")[1][0]


def test_a_mover_goes_back_and_forth_along_its_corners():
    bent = Mover(((0, 0), (2, 0), (2, 0), (2, 1)), 0.5, 0.3)
    still = Mover(((7, 8),), 1.0, 0.1)
    discs = discs_of([bent, still], [0, 2, 5, 6, 7, 12, 13])
    assert discs[:, 0, :2] == pytest.approx(np.array([[0, 0], [1, 0], [2, 0.5], [2, 1], [2, 0.5], [0, 0], [0.5, 0]]))
    assert (discs[:, 1] == (7, 8, 0.1)).all()


def test_a_mover_that_loops_goes_round_and_is_stored_so(tmp_path):
    circuit = Mover(((0, 0), (3, 0), (3, 4)), 1.0, 0.3, loop=True)
    places = discs_of([circuit], [2, 7, 9.5, 12, 13])[:, 0, :2]
    assert places == pytest.approx(np.array([[2, 0], [3, 4], [1.5, 2], [0, 0], [1, 0]]))
    assert circuit._replace(loop=False).identity == (circuit.path, 1.0, 0.3) != circuit.identity

    entry = meeting([[0, 2.5], [0, 1.5], [0.3, 2]])
    assert "loop" not in parse_scenario(entry, Task.load()).entry()["movers"][0]
    entry["movers"][0]["loop"] = True
    assert play(tmp_path, entry, forwards)["movers"][0]["loop"] is True
    assert Run(tmp_path / "run").scenario(0).movers[0].route == ((0, 2.5), (0, 1.5), (0.3, 2), (0, 2.5))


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
    assert episode["outcome"] == "time_limit"
    assert (episode["contact"], episode["hit"], episode["struck"]) == (True, "mover_0", True)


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


@pytest.mark.parametrize(
    ("world", "radius_m", "seed"), [("reference-v1", 0.1, 0), ("corridors-v1", 0.5, 2**62), ("clutter-v1", 0.3, 7)]
)
def test_sampled_movers_keep_to_free_space_and_off_the_start_and_change_nothing_else(world, radius_m, seed):
    still = Task.load(world)
    task = still.driven_as(movers=3, mover_radius_m=radius_m)
    scenarios = sample_scenarios(task, seed, range(30))
    assert [replace(scenario, movers=()) for scenario in scenarios] == sample_scenarios(still, seed, range(30))
    assert sample_scenarios(task, seed, [7]) == [scenarios[7]]
    for scenario in scenarios:
        boxes = [placed(task.box_outlines[0], x, y, 0) for x, y in scenario.boxes]
        solid = shapely.GeometryCollection([task.fixed_outline, *boxes])
        assert len(scenario.movers) == 3
        for mover in scenario.movers:
            line = shapely.LineString(mover.path)
            assert line.length >= 1
            assert line.distance(solid) > 0.97 * radius_m
            assert line.distance(shapely.Point(scenario.start[:2])) >= radius_m + task.profile.margin_m
            assert 0.2 <= mover.speed_m_s <= 0.6
            assert mover.radius_m == radius_m


@pytest.mark.slow
def test_movers_reach_workers_files_gymnasium_the_report_and_the_replay(cli):
    run = ("run", "--world=movers-v1", "--episodes=40", "--max-steps=100")
    assert cli(*run, "--output=one").code == 0
    assert cli(*run, "--no-report", "--output=two", "--workers=2", "--baseline=one").code == 0
    assert cli("scenarios", "--world=movers-v1", "--episodes=40").code == 0
    assert cli(*run, "--no-report", "--output=listed", "--scenarios=scenarios.yaml").code == 0
    _, episodes = read_run("one")
    assert episodes == read_run("two")[1] == read_run("listed")[1]
    assert {len(episode["movers"]) for episode in episodes} == {5}
    assert "Came too close to a mover" in Path("one/report.html").read_text()

    first_state, _ = NavigationEnv(world="movers-v1", seed=0).reset()
    assert first_state[:20] == pytest.approx(bins_seen(Run("one"), 0)[0])
    shortest = min(episodes, key=lambda episode: episode["steps"])
    assert cli("replay", "one", f"--episode={shortest['episode']}", "--output=a.gif").code == 0
    assert Path("a.gif").read_bytes().startswith(b"GIF8")

    Path("other.yaml").write_text(Path("scenarios.yaml").read_text().replace("radius_m: 0.25", "radius_m: 0.2"))
    assert cli(*run, "--no-report", "--output=other", "--scenarios=other.yaml").code == 0
    refused = cli("compare", "one", "other")
    assert refused.code == 2
    assert "the scenarios" in refused.err
