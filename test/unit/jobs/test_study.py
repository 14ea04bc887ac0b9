import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from made_runs import save_demo
from sdf_text import box, pose, solid
from support import CASES, ROOT, read_run

from velodyne_eval.config import study_plans
from velodyne_eval.jobs import study
from velodyne_eval.report import exports
from velodyne_eval.world.suite import load_world

STUDY = """
episodes: 30
max_steps: 120
worlds: [reference-v1, clutter-v1]
conditions: {clean: {}, late: {disturb_delay_steps: 3}}
methods:
  TD3: {load_paths: [seed*.pth]}
  Rule: {policy: reactive, profile: {bins: 30}}
"""
WORDS = "study", "study.yaml", "--output=out"


@pytest.fixture
def files(cli, monkeypatch):
    monkeypatch.setattr(study, "export", lambda *given: exports.export(*given[:3], exports.TEXT_FORMATS))
    for seed, jolt in enumerate((0, 0.4)):
        save_demo(f"seed{seed}.pth", jolt=jolt)
    Path("study.yaml").write_text(STUDY)


def cells(result):
    return {(each["method"], each["world"], each["condition"]): each for each in json.loads(result.out)["cells"]}


@pytest.mark.slow
def test_a_cell_is_the_single_runs_and_an_edit_plays_only_what_is_new(cli, files):
    first = cli(*WORDS, "--json")
    cell, rates = cells(first)["TD3", "clutter-v1", "late"], []
    Path("late.yaml").write_text("disturb_delay_steps: 3")
    for seed, folder in enumerate(cell["runs"]):
        words = "--world=clutter-v1", "--profile=late.yaml", "--episodes=30", "--max-steps=120", "--no-report"
        assert cli("run", f"--load-path=seed{seed}.pth", *words, f"--output={seed}").code == 0
        assert read_run(folder)[1] == read_run(str(seed))[1]
        rates.append(read_run(folder)[0]["summary"]["success_rate"])
    assert first.code == 0 and len(cells(first)) == 8 and cell["success_rate"] == pytest.approx(sum(rates) / 2)
    assert cell["success_interval"][0] < min(rates) and "Too few training seeds" in first.out
    text = f"{100 * cell['success_rate']:.1f} ({100 * cell['success_interval'][0]:.1f} to"
    assert all(text in Path(f"out/study.{kind}").read_text() for kind in ("html", "md", "tex"))
    assert str(cell["success_rate"]) in Path("out/study.csv").read_text()
    assert cli(*read_run(cell["runs"][0])[0]["command"].split()[1:], "--output=again").code == 0
    assert read_run("again")[1] == read_run("0")[1]

    Path("study.yaml").write_text(STUDY.replace("clean: {}", "clean: , slow: {disturb_delay_steps: 5}"))
    edited = cli(*WORDS, "--json", "--workers=1")
    assert "6 of the study's 18 runs" in edited.err and cells(edited)["TD3", "clutter-v1", "late"] == cell
    save_demo("seed1.pth", jolt=0.2)
    assert "6 of the study's 18 runs" in cli(*WORDS).err


@pytest.mark.slow
def test_killed_halfway_it_resumes_to_the_same_result(cli, files):
    whole = cells(cli("study", "study.yaml", "--output=whole", "--json"))
    process = subprocess.Popen([sys.executable, "-m", "velodyne_eval", *WORDS], stderr=subprocess.DEVNULL)
    while len(list(Path("out").glob("runs/*/run.json"))) < 5 and process.poll() is None:
        time.sleep(0.005)
    process.send_signal(signal.SIGKILL)
    process.wait()
    assert json.loads(Path("out/study.json").read_text())["status"] == "incomplete"
    resumed = cli(*WORDS, "--json")
    assert "12 of the study's" not in resumed.err
    assert {key: {**each, "runs": 0} for key, each in cells(resumed).items()} == {
        key: {**each, "runs": 0} for key, each in whole.items()
    }


def test_a_cell_that_does_not_finish_is_marked_and_never_averaged(cli, files):
    Path("mine.py").write_text("class P:\n  def predict(self, *_): return 1 / 0")
    Path("study.yaml").write_text(STUDY + "  Broken: {policy: 'mine.py:P'}")
    result = cli(*WORDS, "--json")
    assert result.code == 5 and "not finished" in Path("out/study.md").read_text()
    assert {key[0] for key, each in cells(result).items() if each["success_rate"] is None} == {"Broken"}
    assert [each["method"] for each in json.loads(result.out)["interquartile_means"]] == ["TD3", "Rule"]


def test_a_pattern_with_its_own_scenarios_is_one_entry(cli, files):
    for number in (1, 2, 3):
        shutil.copy(CASES / "open_lane.world", f"course_{number}.world")
    Path("route.yaml").write_text("scenarios: [{start: [-2.2, 2, 1.57], goal: [-2.2, 3], repeat: 4}]")
    entry = "{world: course_*.world, name: Courses, scenarios: route.yaml}"
    Path("study.yaml").write_text(f"worlds: [{entry}]\nmethods: {{Rule: {{policy: reactive}}}}")
    (cell,) = cells(cli(*WORDS, "--json")).values()
    assert (cell["world"], len(cell["runs"]), cell["success_rate"]) == ("Courses", 3, 1)
    assert cell["success_interval"][0] == pytest.approx(0.4385, abs=1e-3)  # Three scenarios, not twelve.


def write_courses(*entries):
    """Write a study whose entries each have a course and a goal's y. Courses differ in where their post stands."""
    worlds = []
    for number, (course, goal_y) in enumerate(entries):
        post = solid("post", box(0.3, 0.3, 1), pose(0.05 * course, 1))
        Path(f"{course}.world").write_text(f"<sdf><world>{post}</world></sdf>")
        Path(f"{number}.yaml").write_text(f"scenarios: [{{start: [0, 0, 1.57], goal: [0, {goal_y}]}}]")
        worlds.append({"name": f"entry {number}", "world": f"{course}.world", "scenarios": f"{number}.yaml"})
    methods = {"Rule": {"policy": "reactive"}}
    Path("study.yaml").write_text(json.dumps({"max_steps": 20, "worlds": worlds, "methods": methods}))


@pytest.mark.slow
def test_each_world_is_read_once_and_workers_plan_what_one_process_does(cli, files, monkeypatch):
    def load_and_note(source):
        with open("loads", "a") as loads:
            print(Path(source).stem, os.getpid(), file=loads)
        return load_world(source)

    monkeypatch.setattr(study_plans, "load_world", load_and_note)
    write_courses((0, 2), (1, 2), (2, 2), (1, 3), (0, 4))
    together = cells(cli(*WORDS, "--json", "--workers=2"))
    loads = sorted(line.split() for line in Path("loads").read_text().splitlines())
    assert [(name, int(pid) == os.getpid()) for name, pid in loads] == [("0", True), ("1", False), ("2", False)]
    alone = cells(cli("study", "study.yaml", "--output=alone", "--json", "--workers=1"))
    episodes = [read_run(cell["runs"][0])[1] for cell in together.values()]
    assert episodes == [read_run(cell["runs"][0])[1] for cell in alone.values()]
    assert [episode["goal"][1] for (episode,) in episodes] == [2, 2, 2, 3, 4]


def test_the_first_bad_route_that_a_worker_finds_refuses_the_study(cli, files):
    write_courses((0, 2), (1, 2), (2, 1), (1.5, 1))
    result = cli(*WORDS, "--workers=3")
    assert (result.code, Path("out").exists(), multiprocessing.active_children()) == (2, False, [])
    assert "2.yaml, line 1: scenario 0 (counting from 0) has its goal inside an obstacle" in result.err


def test_a_world_whose_worker_dies_is_prepared_again(cli, files, monkeypatch):
    parent = os.getpid()
    monkeypatch.setattr(
        study_plans, "load_world", lambda path: load_world(path) if os.getpid() == parent else os._exit(1)
    )
    write_courses((0, 2), (1, 2), (2, 2))
    result = cli(*WORDS, "--json", "--workers=2")
    assert (result.code, len(cells(result))) == (0, 3)


@pytest.mark.parametrize(
    ("old", "new", "code", "cause"),
    [
        ("load_paths", "load_path", 2, "line 7: unknown key methods.TD3.load_path. Did you mean load_paths?"),
        (
            "disturb_delay_steps",
            "disturb_delay",
            2,
            "line 5: unknown key disturb_delay. Did you mean disturb_delay_steps?",
        ),
        ("clutter-v1", "clutter", 2, "line 4: clutter is no world of the suite. Did you mean clutter-v1?"),
        ("seed*.pth", "seed0.pth, absent.pth", 2, "line 7: no file matches"),
        ("seed*.pth", "seed0.pth, seed0.pth", 2, "twice"),
        ("seed*.pth", "study.yaml", 3, "it is in no format"),
        ("reactive", "reactiv", 2, "line 8: policy is 'reactiv'. Did you mean reactive?"),
        ("bins: 30", "goal_offset_m: 2", 2, "would not meet the same scenarios"),
        ("episodes: 30", "episodes: 9000000", 2, "over 20,000,000 episodes"),
    ],
)
def test_everything_is_checked_before_anything_is_played(cli, files, old, new, code, cause):
    Path("study.yaml").write_text(STUDY.replace(old, new))
    result = cli(*WORDS)
    assert (result.code, Path("out").exists()) == (code, False) and cause in result.err


@pytest.mark.slow
def test_the_example_makes_its_page_tables_and_figures(cli):
    text = (ROOT / "examples" / "study.yaml").read_text()
    Path("study.yaml").write_text(text.replace("episodes: 200", "episodes: 8"))
    assert cli(*WORDS).code == 0
    names = {path.stem for path in Path("out/figures").glob("*.pdf")}
    assert names == {"paths", "robustness_conditions", "robustness_disturb_noise_m"}
