"""How a run ends: gates, JUnit, hints and the page."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from made_runs import forwards, make_run, save_demo, straight_runs
from support import read_run, save_constant_actor

from velodyne_eval.execution import finish, gates, hints
from velodyne_eval.rollout.job import Job
from velodyne_eval.store.reader import Run


@pytest.fixture
def run(cli, tmp_path):
    """Seven goals in ten, or none if it is to stand."""
    scenarios = straight_runs(tmp_path / "scenarios.json", 7, 3)

    def make(name, *flags, stand=False):
        actor = save_constant_actor(tmp_path / f"{name}.pth", -1.0 if stand else 1.0, 0.0)
        common = "--load-path", actor, "--scenarios", scenarios, "--max-steps", 15, "--no-report"
        return cli("run", *common, "--output", name, *flags)

    return make


def junit(path):
    """Each test case's problem, or None."""
    root = ElementTree.parse(path).getroot()
    problems = {
        case.get("name"): next((part.tag for part in case if part.tag in ("failure", "error")), None)
        for case in root.iter("testcase")
    }
    found = [len(problems), *map(list(problems.values()).count, ("failure", "error"))]
    assert [int(root.get(key)) for key in ("tests", "failures", "errors")] == found
    return problems


@pytest.mark.parametrize(
    ("gate", "value", "code"),
    [("min_success", 0.7, 0), ("min_success", 0.7001, 1), ("reward_threshold", 0, 0), ("reward_threshold", 99, 1)],
)
def test_a_threshold_sets_the_exit_code(run, gate, value, code):
    result = run("run", "--" + gate.replace("_", "-"), value, "--junit", "run/ci/result.xml")
    header, _ = read_run("run")
    assert (result.code, header["exit_code"], header["status"]) == (code, code, "complete")
    assert [(each["name"], each["passed"]) for each in header["gates"]] == [(gate, not code)]
    assert ("MISSED" in result.out) == bool(code)
    assert junit("run/ci/result.xml") == {"run is complete": None, gate: "failure" if code else None}


@pytest.mark.parametrize(
    ("options", "status"), [({"stop_after": 9}, "incomplete"), ({"rule": lambda _: (np.nan, 0)}, "invalid")]
)
def test_only_a_complete_run_passes(tmp_path, options, status):
    settings = {"scenarios": straight_runs(tmp_path / "s.json", 10, 0), "junit": tmp_path / "j.xml", "min_success": 0}
    header = make_run(tmp_path / "run", **{"rule": forwards, **options}, **settings)
    assert (header["status"], header["exit_code"], header["gates"][0]["passed"]) == (status, 5, False)
    assert junit(tmp_path / "j.xml") == {"run is complete": "error", "min_success": "error"}


def test_the_baseline_fails_a_regression_but_not_noise_or_progress(run):
    run("good")
    assert run("bad", "--baseline", "good", stand=True).code == 1
    assert run("better", "--baseline", "bad").code == run("same", "--baseline", "good").code == 0
    run("few", "--episodes", 3)
    result = run("unlucky", "--episodes", 3, "--baseline", "few", stand=True)
    assert result.code == 0 and "-100.0 points" in result.out


@pytest.mark.parametrize(
    ("change", "said"),
    [({"max_steps": 14}, "max_steps"), ({"stop_after": 2}, "incomplete"), ({"labelled": "gazebo"}, "Gazebo")],
)
def test_an_unusable_baseline_is_refused_before_the_run(run, tmp_path, change, said):
    make_run(tmp_path / "old", forwards, **{"scenarios": tmp_path / "scenarios.json", "max_steps": 15, **change})
    result = run("new", "--baseline", "old")
    assert result.code == 2 and said in result.err and not (tmp_path / "new").exists()


def test_a_baseline_found_unusable_afterwards_is_not_the_policys_fault(tmp_path, monkeypatch):
    make_run(tmp_path / "old", forwards, episodes=2)
    header = make_run(tmp_path / "new", forwards, labelled="gazebo", episodes=2, baseline=tmp_path / "old")
    assert (header["status"], header["exit_code"], header["gates"][0]["judged"]) == ("complete", 2, False)
    monkeypatch.setattr(gates, "_CHECKED_BEFORE", 1)
    for name, ahead in (("a", 2), ("b", 1)):
        scenarios = straight_runs(tmp_path / "s.json", ahead, 2 - ahead)
        header = make_run(
            tmp_path / name, forwards, scenarios=scenarios, baseline=tmp_path / "a" if ahead < 2 else None
        )
    assert header["exit_code"] == 2 and "first in episode 1" in header["gates"][0]["detail"]


def test_an_earlier_pass_does_not_outlive_the_start_of_a_run(run, tmp_path):
    run("first", "--junit", "j.xml")
    during = []
    make_run(tmp_path / "next", lambda _: during.append(junit("j.xml")) or (1, 0), episodes=1, junit="j.xml")
    assert during[0] == {"run is complete": "error"} and junit("j.xml") == {"run is complete": None}


@pytest.mark.parametrize("path", [".", "run", "run/run.json", "scenarios.json/j.xml"])
def test_an_impossible_junit_path_is_refused_before_the_run(run, tmp_path, path):
    assert run("run", "--junit", path).code == 2 and not (tmp_path / "run").exists()


def test_the_result_survives_a_page_and_a_junit_file_that_cannot_be_written(tmp_path):
    def obstruct(state):
        for path in (tmp_path / "run" / "report.html", tmp_path / "j.xml"):
            path.mkdir(exist_ok=True)
        return 1, 0

    settings = {"scenarios": straight_runs(tmp_path / "s.json", 1, 0), "junit": tmp_path / "j.xml", "no_report": False}
    header = make_run(tmp_path / "run", obstruct, reward_threshold=1000, **settings)
    assert header["exit_code"] == read_run(tmp_path / "run")[0]["exit_code"] == 1
    assert sum("does not change the result" in notice for notice in header["notices"]) == 2


def test_a_stopped_run_gets_a_brief_page_or_if_it_is_large_none(tmp_path, monkeypatch):
    make_run(tmp_path / "small", forwards, stop_after=3, no_report=False)
    page = (tmp_path / "small" / "report.html").read_text()
    assert "INCOMPLETE, 3 of 10" in page and "<figure" not in page
    monkeypatch.setattr(finish, "_HURRIED_EPISODES", 2)
    header = make_run(tmp_path / "run", forwards, stop_after=3, no_report=False)
    assert "velodyne-eval report" in header["notices"][-1] and not (tmp_path / "run" / "report.html").exists()


@pytest.mark.slow
def test_no_report_imports_no_plotting_or_statistics(tmp_path):
    script = "import sys; from velodyne_eval.cli.main import main; code = main(sys.argv[1:]); "
    script += "sys.exit(code or str({'matplotlib', 'scipy.stats', 'jinja2'} & set(sys.modules) or '') or 0)"
    words = ["run", "--policy=random", "--no-report", "--min-success=0", "--junit=j.xml", "--output=run"]
    done = subprocess.run([sys.executable, "-c", script, *words], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_an_actor_for_the_other_steering_gets_the_hint_and_keeps_its_score(cli, tmp_path):
    actor = save_demo(tmp_path / "mirrored.pth", mirrored=True)
    common = "run", "--load-path", actor, "--no-report", "--episodes", 20, "--max-steps", 150
    result = cli(*common, "--output", "run")
    header, _ = read_run("run")
    assert "turns the other way" in result.out and "`steering_sign: 1`" in result.out
    assert header["summary"]["success_rate"] <= 0.25 and header["contract"]["reference"]
    (tmp_path / "profile.yaml").write_text("steering_sign: 1")
    mended = json.loads(cli(*common, "--profile", "profile.yaml", "--json").out)
    assert mended["summary"]["success_rate"] > 0.5 and not mended["hints"]


def test_no_probe_without_enough_episodes_or_after_a_stop(tmp_path):
    actor = save_demo(tmp_path / "mirrored.pth", mirrored=True)
    assert not make_run(tmp_path / "few", load_path=actor, episodes=2, max_steps=150)["hints"]
    assert not make_run(tmp_path / "stopped", stop_after=20, load_path=actor, episodes=21, max_steps=150)["hints"]


def test_the_probe_is_of_the_actor_that_was_scored_though_its_file_has_changed(tmp_path):
    actor = save_demo(tmp_path / "actor.pth", mirrored=True)

    def overwrite_and_turn(state):
        if actor.exists():
            actor.unlink()
        return -1, np.sign(state[-3])

    header = make_run(tmp_path / "run", overwrite_and_turn, load_path=actor, max_steps=150)
    assert list(header["hints"]) == ["opposite_steering"]


def test_ctrl_c_while_hints_are_tried_ends_the_probe_and_keeps_the_score(cli, monkeypatch):
    probes = []

    def interrupted_play(job, episodes, stop, play=Job.play):
        if (json.loads(Path("run/run.json").read_text())["status"]) == "complete":
            probes.append(episodes)
            os.kill(os.getpid(), signal.SIGINT)
        return play(job, episodes, stop)

    monkeypatch.setattr(Job, "play", interrupted_play)
    result = cli("run", "--load-path", save_demo("mirrored.pth", mirrored=True), "--max-steps=150", "--output=run")
    header, episodes = read_run("run")
    assert (result.code, header["status"], header["summary"]["scored"], len(episodes)) == (0, "complete", 10, 10)
    assert (len(probes), header["hints"]) == (1, {})


def test_driving_straight_to_every_goal_is_not_flagged(tmp_path):
    (tmp_path / "ahead.yaml").write_text("scenarios: [{start: [0, 0, 0], goal: [1, 0], repeat: 20}]")
    settings = {"load_path": save_constant_actor(tmp_path / "actor.pth", 0.0, 0.0), "episodes": 20}
    header = make_run(tmp_path / "run", scenarios=tmp_path / "ahead.yaml", **settings)
    assert (header["summary"]["goal"], header["hints"]) == (20, {})
    assert header["timing"]["steps"] > 100


def test_a_constant_actor_is_flagged_once_and_gets_no_steering_hint(tmp_path):
    settings = {"load_path": save_constant_actor(tmp_path / "actor.pth", -1.0, 0.5), "max_steps": 40}
    assert list(make_run(tmp_path / "run", stop_after=5, **settings)["hints"]) == ["constant_output"]
    header = make_run(tmp_path / "run", resume=True, **settings)
    assert header["status"] == "complete" and len(header["notices"]) == 1
    assert "nearly constant at 0.00 m/s and +0.50 rad/s" in header["notices"][0]


@pytest.mark.parametrize(
    ("name", "expected"),
    [("standard_steering", ["opposite_steering"]), ("untaught", ["constant_output"]), ("middling", [])],
)
def test_public_actors_get_their_hints(material, tmp_path, name, expected):
    assert list(make_run(tmp_path / "run", model_dir=material / "checkpoints" / name)["hints"]) == expected


def test_the_result_is_on_disk_before_any_hint_is_worked_out(tmp_path, monkeypatch):
    seen = []

    def constant_output(record, folder):
        seen.append((Run(folder).record.status, junit(tmp_path / "j.xml")))
        return "A hint."

    monkeypatch.setattr(hints, "constant_output", constant_output)
    make_run(tmp_path / "run", episodes=2, junit=tmp_path / "j.xml")
    assert seen == [("complete", {"run is complete": None})]
    assert Run(tmp_path / "run").record.notices[0].startswith("A hint.")
    assert "A hint." in (tmp_path / "j.xml").read_text()
