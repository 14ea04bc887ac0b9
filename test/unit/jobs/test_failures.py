"""Exported failures fail again, wherever they are played."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from made_runs import StandIn, forwards, make_run, straight_runs, write_scenarios
from PIL import Image
from support import DATA, read_run

from velodyne_eval.analysis.confirmation import design_confirmation
from velodyne_eval.api.env import NavigationEnv
from velodyne_eval.api.vector_env import NavigationVectorEnv
from velodyne_eval.errors import InputError
from velodyne_eval.execution import executor
from velodyne_eval.jobs import failures
from velodyne_eval.store.reader import Run
from velodyne_eval.task.contract import Scenario
from velodyne_eval.task.scenario_file import refusals
from velodyne_eval.world.suite import load_world

pytestmark = pytest.mark.usefixtures("no_hints")


def export_and_run(cli, run, *flags):
    """Export a run's failures, and run the command that is printed."""
    result = cli("failures", run, "--output", "my hard", "--json", *flags)
    assert result.code == 0, result.err
    answer = json.loads(result.out)
    again = cli(*shlex.split(answer["next"]["run"])[1:], "--no-report")
    assert again.code == 0, again.err
    return answer


def assert_same_episodes(run, episodes):
    first = Run(run)
    again = Run("my hard/run")
    assert len(again) == len(episodes) > 0 and not again.reached.any()
    assert (again.record.world.name, again.record.world.sha256) == (first.record.world.name, first.record.world.sha256)
    for place, episode in enumerate(episodes):
        assert np.array_equal(again.trace(place), first.trace(episode))
        assert json.loads(again.line(place)) == {**json.loads(first.line(episode)), "episode": place}


def a_map():
    pixels = np.zeros((60, 60), np.uint8)
    pixels[2:-2, 2:-2] = 254
    Image.fromarray(pixels).save("map.png")
    keys = "resolution: 0.1\norigin: [0, 0, 0]\nnegate: 0\noccupied_thresh: 0.65\nfree_thresh: 0.196"
    Path("map.yaml").write_text(f"image: map.png\n{keys}")
    return "map.yaml"


@pytest.mark.slow
@pytest.mark.parametrize("world", ["reference-v1", "movers-v1", "a map"])
def test_the_same_episodes_fail_again(cli, world):
    Path("p.yaml").write_text("time_limit_s: 20\nlidar_noise_m: 0.02")
    world = a_map() if world == "a map" else world
    make_run(Path("run"), world=world, profile="p.yaml", episodes=10, max_steps=25, seed=7)
    answer = export_and_run(cli, "run")
    assert answer["episodes"] == [line["episode"] for line in read_run("run")[1] if line["outcome"] != "goal"]
    assert_same_episodes("run", answer["episodes"])
    assert b"<sdf" in Path(answer["sdf"]).read_bytes()


def test_a_repeat_keeps_its_noise_and_its_reference_time(cli):
    entry = {"start": [0, 0, 0], "goal": [-1, 0], "repeat": 5, "reference_time_s": 2}
    make_run(Path("run"), scenarios=write_scenarios(Path("s.json"), entry), max_steps=5)
    exported = failures.export_episodes(Run("run"), [3, 1], Path("my hard").absolute())
    assert cli(*shlex.split(exported.run_command)[1:], "--output=my hard/run", "--no-report").code == 0
    assert_same_episodes("run", [1, 3])


@pytest.mark.parametrize("stored", ["format_1/with_profile", "format_1/over_ros", "format_2/complete"])
def test_runs_of_earlier_releases_are_exported(cli, stored):
    answer = export_and_run(cli, DATA / stored)
    run = Run(DATA / stored)
    assert np.array_equal(Run("my hard/run").places, run.places[~run.reached])
    assert any("live simulator" in notice for notice in answer["notices"]) == ("ros" in stored)


@pytest.mark.slow
@pytest.mark.parametrize("failed", [1, 3])
def test_a_few_failures_of_a_gazebo_run_can_be_confirmed(cli, monkeypatch, failed):
    monkeypatch.setattr(executor, "GazeboPool", StandIn)
    monkeypatch.setattr("velodyne_eval.report.run_report.run_pictures", lambda *_: {})
    scenarios = straight_runs(Path("s.json"), 0, failed)
    make_run(Path("run"), labelled="gazebo", policy="reactive", scenarios=scenarios, max_steps=3)
    result = cli(*shlex.split(export_and_run(cli, "run")["next"]["confirm"])[1:], "--json")
    confirmed = json.loads(result.out)
    assert (result.code, confirmed["estimate"], len(confirmed["chosen"])) == (0, 0, failed)


def test_the_cost_of_confirming_failures_allows_for_their_luck(cli):
    make_run(Path("run"), forwards, scenarios=straight_runs(Path("s.json"), 0, 120), max_steps=1)
    design = design_confirmation([Run("run")], np.full((1, 120), 0.5), None, None, 0)
    assert (design.costs()[0].precision, design.costs()[0].plain_episodes) == (0.1, 96)


def test_labels_choose_and_what_cannot_be_exported_is_said(cli, monkeypatch):
    make_run(Path("won"), forwards, scenarios=straight_runs(Path("s.json"), 2, 0))
    task = {"scenarios": straight_runs(Path("s.json"), 1, 3), "max_steps": 15}
    make_run(Path("cut"), forwards, stop_after=2, **task)
    make_run(Path("run"), forwards, **task)
    for words, said in [
        (["won", "--output=out"], "no failure among its 2"),
        (["cut", "--output=out"], "--resume"),
        (["run", "--output=won"], "new or empty"),
        (["run", "--output=out", "--failure", "circling"], "It has: still_driving (3)"),
    ]:
        result = cli("failures", *words)
        assert result.code == 2 and said in result.err and not Path("out").exists()
    assert failures.failed_episodes(Run("run"), ["stuck", "time_limit"]) == [1, 2, 3]
    monkeypatch.setattr(failures, "MAX_SCENARIOS", 2)
    assert "only the first 2 of these 3" in cli("failures", "run", "--output=out", "--failure=still_driving").out


def test_the_scenarios_that_no_file_may_hold_are_found(task):
    sound = Scenario((0, 0, 0), (1, 0))
    assert sorted(refusals([sound, Scenario((0, 0, 0), (30, 0)), sound, sound, Scenario((0, 0, 9), (1, 0))], task)) == [
        1,
        4,
    ]


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:500],
        lambda text: "[]",
        lambda text: text.replace('"models"', '"modles"'),
        lambda text: text.replace('"yaw": ', '"yaw": NaN, "was": ', 1),
        lambda text: text.replace('"yaw": ', '"yaw": "0", "was": ', 1),
    ],
)
def test_a_damaged_stored_world_is_refused(task, tmp_path, damage):
    (tmp_path / "world.json").write_text(damage(task.world.to_json()))
    with pytest.raises(InputError, match=r"is damaged, or is not a run's world\.json"):
        load_world(tmp_path / "world.json")


def test_an_edited_stored_world_does_not_pass_for_the_suite_s(task, tmp_path):
    (tmp_path / "world.json").write_text(task.world.to_json().replace('"yaw": ', '"yaw": 0.5, "was": ', 1))
    assert load_world(tmp_path / "world.json").name == "world.json"


def test_the_environments_go_through_the_file_in_rounds(cli):
    make_run(Path("run"), policy="reactive", scenarios=straight_runs(Path("s.json"), 0, 6), max_steps=2)
    assert cli("failures", "run", "--output=hard").code == 0
    env = NavigationEnv(config_dir="hard")

    def resets(seed):
        played = [env.reset(seed=None if turn else seed) for turn in range(12)]
        return [round(-1000 * info["pose"][1]) for _, info in played], np.array([state for state, _ in played])

    order, states = resets(0)
    assert sorted(order[:6]) == sorted(order[6:]) == list(range(6)) and order[:6] != order[6:]
    assert resets(0)[0] == order != resets(1)[0]
    assert len(np.unique(states, axis=0)) == 12  # Each round has new noise.
    assert [env.step([0, 0])[3] for _ in range(2)] == [False, True]  # The run's own cap.
    envs = NavigationVectorEnv(4, scenarios="hard/scenarios.yaml", seed=0)
    assert np.array_equal(np.vstack([envs.reset()[0] for _ in range(3)]), states)


@pytest.mark.slow
def test_the_vector_of_stable_baselines3_takes_a_file(tmp_path):
    pytest.importorskip("stable_baselines3")
    from velodyne_eval.api.sb3 import SB3VecEnv

    file = straight_runs(tmp_path / "s.json", 2, 1)
    expected, _ = NavigationVectorEnv(5, scenarios=file, seed=3).reset()
    assert np.array_equal(SB3VecEnv(5, scenarios=file, seed=3).reset(), expected)
