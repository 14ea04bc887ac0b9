"""Repeats, starts that are left out, and the scenario as the unit of every interval and test."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import shapely
from made_runs import save_demo
from support import CASES, read_run

from velodyne_eval.analysis import statistics
from velodyne_eval.analysis.replay_scans import bins_seen
from velodyne_eval.errors import InputError
from velodyne_eval.rollout.trace import LEAST_BIN
from velodyne_eval.store.reader import Run
from velodyne_eval.task.scenario_file import load_scenarios

SAME_100_TIMES = CASES / "same_scenario_100.yaml"
SAME = ("--scenarios", SAME_100_TIMES, "--no-report")
ONE_OF_ONE = pytest.approx([0.2065, 1], abs=1e-4)


def test_one_scenario_listed_100_times_is_one_scenario_with_differing_repeats(cli):
    out = cli("run", *SAME, "--output=a").out
    stored, episodes = read_run("a")
    assert len({episode["return"] for episode in episodes}) > 90
    assert "repeats of one scenario" in out
    assert (stored["summary"]["scenarios"], stored["summary"]["success_interval"]) == (1, ONE_OF_ONE)
    report = json.loads(cli("report", "a", "--format=md", "--json").out)
    assert (report["rates"]["goal"]["interval"], report["metrics"]["return"]["interval"]) == (ONE_OF_ONE, None)
    assert cli("run", *SAME, "--policy=random", "--baseline=a", "--output=b").code == 0
    (pair,) = json.loads(cli("compare", "a", "b", "--json").out)["pairs"]
    assert (pair["difference"], pair["better"], pair["p"]) == (1, None, 1)
    assert "no verdict" in pair["verdict"]


@pytest.mark.slow
def test_there_is_no_verdict_against_a_public_actor_either(cli, material):
    cli("run", *SAME, "--output=a")
    cli("run", *SAME, "--model-dir", material / "checkpoints" / "middling", "--output=b")
    (pair,) = json.loads(cli("compare", "a", "b", "--json").out)["pairs"]
    assert (pair["better"], pair["p"], pair["scenarios"]) == (None, 1, 1)


@pytest.mark.slow
def test_rank_counts_scenarios_too(cli):
    save_demo("in/good.pth")
    save_demo("in/bad.pth", mirrored=True)
    done = cli("rank", "in", "--scenarios", SAME_100_TIMES, "--test-episodes=2", "--max-steps=150", "--json")
    board = json.loads(done.out)["leaderboard"]
    assert (board[0]["success"]["interval"], board[1]["against_best"]) == (ONE_OF_ONE, "too close to call")


@pytest.mark.slow
def test_a_route_is_driven_20_times_with_repeat_and_the_message_says_so(cli):
    refused = cli("run", "--scenarios", CASES / "one_route.yaml", "--episodes=20")
    assert refused.code == 2
    assert "`repeat`" in refused.err
    Path("s.yaml").write_text((CASES / "one_route.yaml").read_text().replace("}", ", repeat: 20}"))
    for name, workers in (("one", 1), ("two", 2)):
        cli("run", "--scenarios=s.yaml", "--episodes=20", "--no-report", f"--workers={workers}", f"--output={name}")
    episodes = read_run("one")[1]
    assert episodes == read_run("two")[1]
    assert len({episode["return"] for episode in episodes}) == 20
    assert {tuple(episode["start"]) for episode in episodes} == {(0, 0, 0)}
    run = Run("one")
    assert bins_seen(run, 7).min(axis=1) == pytest.approx(run.trace(7)[:, LEAST_BIN], abs=1e-3)


def test_a_goal_alone_gets_a_sampled_start_for_each_episode(cli, task):
    assert cli("run", "--scenarios", CASES / "goal_only.yaml", "--no-report", "--output=one").code == 0
    Path("s.yaml").write_text("scenarios: [{goal: [1.0, 3.5], repeat: 200}]")
    drawn = load_scenarios(Path("s.yaml"), task, seed=0).listed
    _, episodes = read_run("one")
    assert list(drawn[0].start) == episodes[0]["start"]
    assert drawn[0].start != load_scenarios(Path("s.yaml"), task, seed=1).listed[0].start
    assert len({scenario.start for scenario in drawn}) == 200
    assert {(scenario.goal, scenario.repeat) for scenario in drawn} == {((1, 3.5), 0)}
    assert shapely.contains_xy(task.sampling_area, [scenario.start[:2] for scenario in drawn]).all()


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ("repeat: 0", "repeat is '0'"),
        ("repeat: 2.5", "integer"),
        ("repeat: 100000", "past 100,000"),
        ("repeats: 2", "mean repeat"),
    ],
)
def test_a_bad_repeat_is_refused_with_its_line(tmp_path, task, entry, said):
    (tmp_path / "s.yaml").write_text(f"scenarios:\n- {{goal: [1, 1]}}\n- {{goal: [1, 1], {entry}}}")
    with pytest.raises(InputError, match=f"line 3.*{said}"):
        load_scenarios(tmp_path / "s.yaml", task)


@pytest.mark.parametrize("gains", [[3, -1, 2, 2, 0, 5], [1, 1, 1, -1], [4], [-2, -2, -7, 1, -1, -1, -3]])
def test_the_test_is_that_of_flipping_every_sign(gains):
    flipped = [abs(np.dot(signs, gains)) for signs in product((1, -1), repeat=len(gains))]
    assert statistics.paired_p(np.array(gains)) == pytest.approx(np.mean(np.array(flipped) >= abs(sum(gains))))


@pytest.mark.slow
def test_intervals_cover_and_the_test_keeps_its_level_with_uneven_repeats():
    rng = np.random.default_rng(0)
    rates_covered = 0
    differences_covered = 0
    false_alarms = 0
    repeats = rng.integers(1, 30, 40)
    units = np.repeat(np.arange(40), repeats)
    for _ in range(1000):
        ours = rng.binomial(repeats, rng.beta(0.4, 0.1, 40))
        theirs = rng.binomial(repeats, rng.beta(0.4, 0.1, 40))
        low, high = statistics.rate_interval(int(ours.sum()), units)
        rates_covered += low <= 0.8 <= high
        false_alarms += statistics.paired_p(ours - theirs) < 0.05
        low, high = statistics.paired_interval(*statistics.paired_moments(ours - theirs, repeats))
        differences_covered += low <= 0 <= high
    assert rates_covered >= 940
    assert differences_covered >= 935
    assert false_alarms <= 60
