"""`compare`."""

import json

import numpy as np
import pytest
from made_runs import forwards, make_run, straight_runs

from velodyne_eval.analysis.comparison import corrected, pair_up
from velodyne_eval.store.reader import Run


def stalls_in(*episodes):
    """Like `forwards`, but for these episodes of `straight_runs`, which it knows by their first bearing."""
    return lambda state: (-1, 0) if state[-2] == 0 and round(np.tan(state[-3]) * 1000) in episodes else (1, 0)


@pytest.fixture
def run(tmp_path):
    """Makes a scripted run. It is stored as a built-in policy's, for which no time goes into looking for hints."""
    scenarios = straight_runs(tmp_path / "scenarios.json", 20, 0)
    return lambda name, rule=forwards, **settings: make_run(
        tmp_path / name, rule, **{"scenarios": scenarios, "max_steps": 15, "policy": "reactive", **settings}
    )


def pairs(cli, *words):
    result = cli("compare", *words, "--json")
    assert result.code == 0, result.err
    return json.loads(result.out)["pairs"]


def test_the_better_run_is_named_with_the_episodes_that_differ(cli, run):
    run("weak", stalls_in(*range(10)))
    run("strong", stalls_in(19))
    (pair,) = pairs(cli, "weak", "strong")
    assert (pair["better"], pair["only_first"], pair["only_second"]) == ("strong", [19], list(range(10)))
    assert pair["difference"] == -9 / 20 and pair["p"] == pytest.approx(2 * 12 / 2**11)
    assert pair["interval"] == pytest.approx([-0.6810, -0.1371], abs=1e-4)
    assert pair["return_interval"][0] < pair["return_difference"] < 0
    assert "strong is better than weak" in cli("compare", "weak", "strong").out


@pytest.mark.slow
def test_its_folder_has_every_export_and_each_runs_page(cli, run, tmp_path):
    run("weak", stalls_in(0))
    run("strong")
    assert cli("compare", "weak", "strong", "--output", "out").code == 0
    exports = {f"comparison.{kind}" for kind in ("html", "md", "tex", "csv", "json")}
    figures = {"figures", "disagreements.png", "disagreements.pdf"}
    assert {path.name for path in (tmp_path / "out").rglob("*")} == {*exports, *figures, "run_1.html", "run_2.html"}


def test_a_small_difference_is_too_close_to_call(cli, run):
    run("a")
    run("b", stalls_in(3, 4))
    (pair,) = pairs(cli, "a", "b")
    assert (pair["better"], pair["episodes_to_tell"]) == (None, 96)
    said = cli("compare", "a", "b").out
    assert "too close to call" in said and f"about {pair['episodes_to_tell']} episodes would tell" in said


def test_a_run_is_level_with_itself(cli, run):
    run("a", stalls_in(1))
    (pair,) = pairs(cli, "a", "a")
    assert (pair["better"], pair["difference"], pair["p"]) == (None, 0, 1) and "level" in pair["verdict"]


def test_comparing_many_takes_more_evidence(cli, run):
    run("a")
    run("b", stalls_in(*range(6)))
    run("c", stalls_in(0, 1, 2))
    assert pairs(cli, "a", "b")[0]["better"] == "a"
    among_three = pairs(cli, "a", "b", "c")
    assert len(among_three) == 3 and among_three[0]["better"] is None
    assert among_three[0]["adjusted_p"] == pytest.approx(3 * 2 / 2**6)


def test_pairs_that_were_picked_out_are_corrected_for_all_pairs(run, tmp_path):
    run("a")
    run("b", stalls_in(*range(8)))
    pair = pair_up("a", "b", Run(tmp_path / "a"), Run(tmp_path / "b"))
    assert corrected([pair], runs=5)[0].adjusted_p == pytest.approx(10 * pair.p)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"max_steps": 14}, "max_steps (15 and 14)"),
        ({"episodes": 19}, "episodes (20 and 19)"),
        ({"scenarios": None, "episodes": 20, "seed": 7}, "scenarios.json and seed 7"),
        ({"profile": "wider.yaml"}, "goal_distance_m (0.3 and 0.5)"),
        ({"stop_after": 19}, "it is incomplete"),
        ({"labelled": "gazebo"}, "--across-simulators"),
    ],
)
def test_unlike_runs_are_refused_with_the_difference(cli, run, tmp_path, change, said):
    (tmp_path / "wider.yaml").write_text("goal_distance_m: 0.5")
    run("a")
    run("b", **change)
    result = cli("compare", "a", "b")
    assert (result.code, result.out) == (2, "") and said in result.err


def test_another_world_is_refused(cli, run, tmp_path):
    (tmp_path / "empty.world").write_text("<sdf version='1.6'><world name='default'/></sdf>")
    run("a", scenarios=None, episodes=2)
    run("b", scenarios=None, episodes=2, world="empty.world")
    assert "the world (reference-v1" in cli("compare", "a", "b").err


def test_topic_names_are_no_difference(cli, run, tmp_path):
    (tmp_path / "renamed.yaml").write_text("scan_topic: /points")
    run("a")
    run("b", profile="renamed.yaml")
    assert pairs(cli, "a", "b")[0]["episodes"] == 20


def test_two_simulators_agree_or_differ_but_neither_is_better(cli, run):
    run("a")
    run("b", stalls_in(*range(8)), labelled="gazebo")
    (pair,) = pairs(cli, "a", "b", "--across-simulators")
    assert pair["better"] is None and pair["same_outcome"]["count"] == 12
    assert "Their success differs" in pair["verdict"] and "policies differ" not in pair["verdict"]
    assert "a on built-in simulator (not Gazebo) and b on Gazebo agree on the outcome of 12 of 20" in pair["verdict"]


def test_an_invalid_episode_counts_against_neither(cli, run):
    run("a")
    run("b", lambda state: (np.nan, 0) if stalls_in(*range(9))(state)[0] < 0 else (1, 0))
    (pair,) = pairs(cli, "a", "b")
    assert (pair["episodes"], pair["left_out"], pair["difference"]) == (11, 9, 0)
    assert "b is INVALID" in cli("compare", "a", "b").out


@pytest.mark.slow
def test_a_good_public_actor_beats_a_part_trained_one(cli, material, tmp_path):
    for name in ("cuda_pair", "middling"):
        make_run(tmp_path / name, model_dir=material / "checkpoints" / name, episodes=200)
    assert pairs(cli, "middling", "cuda_pair")[0]["better"] == "cuda_pair"
