"""Each method of a study is scored with its own code and files, as `run` would score it."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from made_runs import save_demo
from support import CASES, read_run

from velodyne_eval.jobs import study
from velodyne_eval.report import exports

COUNTING = """
import numpy as np

class Counting:
    calls = 0

    def predict(self, observation, *_):
        self.calls += 1
        return np.tile([1.0, np.sin(self.calls / 7)], (len(observation), 1)), None
"""
LAZY = """
import numpy as np

class Lazy:
    def predict(self, observation, *_):
        from late import SPEED
        return np.tile([SPEED, 0.0], (len(observation), 1)), None
"""
TROUBLED = """
import os, time

class Hangs:
    def predict(self, *_):
        time.sleep(1000)

class Crashes:
    def predict(self, *_):
        os._exit(1)

def NeverLoads():
    time.sleep(1000)
"""


@pytest.fixture
def play(cli, monkeypatch):
    """Make the study of this text, without the pages and figures that other tests look at."""
    monkeypatch.setattr(study, "export", lambda *given: exports.export(*given[:3], ["json"]))
    monkeypatch.setattr("velodyne_eval.execution.finish._write_page", lambda *_, **__: None, raising=False)

    def make(text, *flags):
        Path("study.yaml").write_text(text)
        return cli("study", "study.yaml", "--output=out", "--json", *flags)

    return make


def cells(result):
    return json.loads(result.out)["cells"]


def metres_driven(cell):
    return sum(episode["path_length_m"] for episode in read_run(cell["runs"][0])[1])


@pytest.mark.parametrize("workers", ["--workers=1", "--workers=2"])
def test_two_forks_keep_their_own_modules_and_an_edit_to_one_plays_it_again(play, workers):
    shutil.copytree(CASES / "two_forks", ".", dirs_exist_ok=True)
    text = Path("study.yaml").read_text()
    drives, parked = cells(play(text, workers))
    assert (metres_driven(drives) > 20, metres_driven(parked)) == (True, 0)
    assert "0 of the study's 2 runs" in play(text, workers).err

    shutil.copy("a/net.py", "b/net.py")
    again = play(text, workers)
    assert "1 of the study's 2 runs" in again.err
    assert metres_driven(cells(again)[1]) == metres_driven(drives)


@pytest.mark.parametrize("workers", ["--workers=1", "--workers=2"])
def test_a_module_that_only_predict_imports_counts_too(play, cli, workers):
    Path("lazy.py").write_text(LAZY)
    Path("late.py").write_text("SPEED = -1.0")
    text = "episodes: 4\nmax_steps: 20\nmethods: {Lazy: {policy: 'lazy.py:Lazy'}}"
    (before,) = cells(play(text, workers))
    assert metres_driven(before) == 0
    Path("late.py").write_text("SPEED = +1.0")
    refused = cli("run", "--resume", before["runs"][0], "--policy=lazy.py:Lazy")
    assert refused.code == 2 and "late.py has changed" in refused.err
    assert metres_driven(cells(play(text, workers))[0]) > 1


def test_a_study_that_is_stopped_before_it_replays_a_stale_run_does_not_show_its_score(play, monkeypatch):
    shutil.copytree(CASES / "two_forks", ".", dirs_exist_ok=True)
    text = Path("study.yaml").read_text()
    assert play(text, "--workers=1").code == 0
    Path("a/net.py").write_text("import os, signal\nSPEED = 0.5\nif os.path.exists('b/armed'): signal.raise_signal(2)")
    Path("b/net.py").write_text("open('b/armed', 'w').close()\nSPEED = 0.5")
    stopped = play(text, "--workers=1")
    assert (stopped.code, [cell["success_rate"] for cell in cells(stopped)]) == (5, [None, None])


def test_a_stale_run_is_set_aside_and_one_that_cannot_be_is_never_scored(play):
    shutil.copytree(CASES / "two_forks", ".", dirs_exist_ok=True)
    text = Path("study.yaml").read_text()
    (drives, _) = cells(play(text, "--workers=1"))
    before = read_run(drives["runs"][0])
    Path("a/net.py").write_text("SPEED = 0.5")
    Path("out/runs/.replaced").write_text("in the way")
    refused = play(text, "--workers=1")
    assert (refused.code, json.loads(Path("out/study.json").read_text())["cells"]) == (2, [])
    Path("out/runs/.replaced").unlink()
    assert "is played again: net.py has changed" in play(text, "--workers=1").err
    assert read_run(Path("out/runs/.replaced", Path(drives["runs"][0]).name)) == before


@pytest.mark.parametrize("workers", ["--workers=1", "--workers=2"])
def test_an_object_that_keeps_something_gives_in_each_run_what_run_does(play, cli, workers):
    Path("counting.py").write_text(COUNTING)
    text = "episodes: 300\nmax_steps: 8\nmethods: {A: {policy: 'counting.py:Counting'}}\n"
    text += "conditions: {clean: {}, renamed: {scan_topic: /points}, again: {scan_topic: /cloud}}"
    played = cells(play(text, workers))
    cli("run", "--policy=counting.py:Counting", "--episodes=300", "--max-steps=8", "--no-report", "--output=alone")
    assert [read_run(cell["runs"][0])[1] == read_run("alone")[1] for cell in played] == [True] * 3


def test_copies_of_one_checkpoint_are_no_seeds_but_one_file_may_serve_two_methods(play):
    save_demo("seed0.pth")
    shutil.copy("seed0.pth", "copy.pth")
    save_demo("saved_again.pth", _use_new_zipfile_serialization=False)
    for other in ("copy.pth", "saved_again.pth"):
        refused = play(f"episodes: 2\nmethods:\n  TD3: {{load_paths: [seed0.pth, {other}]}}")
        assert refused.code == 2 and not Path("out").exists()
        assert "line 3" in refused.err and f"{other} is a copy of" in refused.err
    assert play("episodes: 2\nmethods: {A: {load_paths: seed0.pth}, B: {load_paths: seed0.pth}}").code == 0


def test_two_stars_match_any_depth(play):
    for number, folder in enumerate(("exp", "exp/a", "exp/b/2024/models")):
        save_demo(f"{folder}/td3_actor.pth", jolt=number / 10)
        shutil.copy(CASES / "open_lane.world", f"{folder}/lane.world")
    Path("route.yaml").write_text("scenarios: [{start: [-2.2, 2, 1.57], goal: [-2.2, 3]}]")
    text = "worlds: [{world: 'exp/**/*.world', scenarios: route.yaml}]\n"
    (cell,) = cells(play(text + "methods: {TD3: {load_paths: ['exp/**/*_actor.pth']}}", "--workers=1"))
    assert (len(cell["success_by_seed"]), len(cell["runs"])) == (3, 9)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "workers", "reason"),
    [
        ("Hangs", 1, "The deadline of 2 s passed"),
        ("Hangs", 2, "The deadline of 2 s passed"),
        ("NeverLoads", 2, "The deadline of 2 s passed"),
        ("Crashes", 2, "Workers were lost"),
    ],
)
def test_a_policy_that_hangs_or_crashes_costs_only_its_own_cell(play, name, workers, reason):
    Path("troubled.py").write_text(TROUBLED)
    methods = f"{{Before: {{policy: random}}, Troubled: {{policy: 'troubled.py:{name}'}}, After: {{policy: random}}}}"
    deadline = "deadline: 2" if "deadline" in reason else ""
    result = play(f"episodes: 4\n{deadline}\nmethods: {methods}", f"--workers={workers}")
    assert (result.code, [cell["status"] for cell in cells(result)]) == (5, ["complete", "incomplete", "complete"])
    assert reason in cells(result)[1]["reason"]


@pytest.mark.slow
def test_a_second_job_on_a_folder_in_use_is_refused_and_the_first_is_unharmed(play, cli):
    waits = "import os, time\nclass P:\n  def predict(self, o, *_):\n    open('playing', 'w').close()\n"
    Path("waits.py").write_text(
        f"{waits}    while not os.path.exists('go'): time.sleep(0.01)\n    return o[:, :2] * 0, None"
    )
    text = "episodes: 2\nmax_steps: 5\nmethods: {Waits: {policy: 'waits.py:P'}}"
    Path("study.yaml").write_text(text)
    command = [sys.executable, "-m", "velodyne_eval", "study", "study.yaml", "--output=out", "--workers=1", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as first:
        try:
            while not Path("playing").exists() and first.poll() is None:
                time.sleep(0.01)
            save_demo("files/a.pth")
            others = [play(text.replace("'waits.py:P'", "random")), cli("rank", "files", "--output=out")]
        finally:
            Path("go").touch()
        output, _ = first.communicate()
    assert [(other.code, "a job that is still going" in other.err) for other in others] == [(2, True)] * 2
    (cell,) = json.loads(output)["cells"]
    assert (first.returncode, cell["method"], len(read_run(cell["runs"][0])[1])) == (0, "Waits", 2)


@pytest.mark.parametrize(
    ("keys", "comparable"),
    [
        ("steering_sign: 1", True),
        ("linear_range_m_s: [0, 0.5]", True),
        ("wheel_acceleration_m_s2: 1", True),
        ("bins: 30", True),
        ("lidar_height_m: 0.29", True),
        ("lidar_forward_m: 0.1", True),
        ("lidar_forward_m: 0.6", False),
        ("robot_width_m: 0.3", False),
        ("goal_reward: 1", False),
        ("lidar_blind_m: 0.4", False),
    ],
)
def test_a_study_and_compare_agree_on_what_is_comparable(play, cli, keys, comparable):
    Path("other.yaml").write_text(keys)
    common = "run", "--policy=random", "--episodes=20", "--max-steps=3", "--no-report"
    assert cli(*common, "--output=a").code == cli(*common, "--profile=other.yaml", "--output=b").code == 0
    text = "episodes: 20\nmax_steps: 3\nmethods: {A: {policy: random}, B: {policy: random, profile: other.yaml}}"
    assert (cli("compare", "a", "b").code, play(text, "--workers=1").code) == ((0, 0) if comparable else (2, 2))


def test_a_study_gives_the_hints_that_run_does(play):
    save_demo("mirrored.pth", mirrored=True)
    result = play("episodes: 10\nmax_steps: 150\nmethods: {Mirrored: {load_paths: mirrored.pth}}")
    assert any("`steering_sign: 1`" in notice for notice in json.loads(result.out)["notices"])
