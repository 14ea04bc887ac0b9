"""Folders that releases 1 and 2 wrote open in this one, and will after the metrics, profile and world have grown."""

import csv
import hashlib
import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import DATA, read_run

from velodyne_eval.execution.resuming import changes_of_policy
from velodyne_eval.store.reader import Run
from velodyne_eval.world import geometry
from velodyne_eval.world.suite import load_world

REACTIVE = ["--policy=reactive", "--episodes=4", "--max-steps=60", "--no-report"]
# The flags that make each stored run again.
FINISHED = {
    "format_1/complete": REACTIVE,
    "format_1/with_profile": [*REACTIVE, "--profile=format_1/profile.yaml"],
    "format_1/over_ros": ["--episodes=4", "--max-steps=30", "--no-report"],
    "format_2/complete": REACTIVE,
}
UNFINISHED = {
    "format_2/killed": REACTIVE,
    "format_2/with_profile": [*REACTIVE, "--profile=format_2/profile.yaml"],
    "format_2/with_movers": [*REACTIVE, "--world=movers-v1", "--seed=0"],
}
# This runs commands as a release with one more entry in METRICS would.
WITH_NEW_METRIC = """
import json, sys
from velodyne_eval.rollout.metrics import METRICS, Metric
METRICS["double_steps"] = Metric(lambda traces: 2.0 * traces.steps, "Double steps")
from velodyne_eval.cli.main import main
sys.exit(max(main(words) for words in json.loads(sys.argv[1])))
"""


@pytest.fixture(autouse=True)
def old_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("format_1", "format_2"):
        shutil.copytree(DATA / folder, folder)


@pytest.mark.parametrize("name", FINISHED)
def test_a_finished_run_is_reported_compared_and_a_baseline(cli, name):
    report = json.loads(cli("report", name, "--format=md", "--json").out)
    assert report["summary"] == {**report["summary"], **read_run(name)[0]["summary"]}
    assert report["counts"]["contact_unknown"] == (4 if name.startswith("format_1") else 0)
    assert report["rates"]["goal"]["count"] == report["summary"]["goal"]
    assert cli("run", *FINISHED[name], "--baseline", name, "--output=new").code == 0
    (pair,) = json.loads(cli("compare", name, "new", "--json").out)["pairs"]
    assert (pair["episodes"], pair["difference"]) == (4, 0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["format_1/with_profile", "format_1/over_ros", "format_2/with_movers"])
def test_an_episode_is_replayed(cli, name):
    assert cli("replay", name, "--episode=0", "--output=a.gif").code == 0
    assert Path("a.gif").read_bytes().startswith(b"GIF89a")


def test_release_1s_killed_run_resumes_to_what_it_would_have_written(cli):
    assert cli("report", "format_1/killed", "--format=md").code == 0
    assert cli("run", "--resume", "format_1/killed").code == 0
    episodes = read_run("format_1/killed")[1]
    assert len(episodes) == len(Run("format_1/killed")) == 4
    for episode, expected in zip(episodes, read_run("format_1/complete")[1]):
        assert {key: episode[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("policy", "changes", "is_kept"),
    [
        ("dwa", {"collision_rule": "either"}, True),
        ("dwa", {"collision_rule": "contact"}, False),
        ("dwa", {"robot_width_m": 0.2}, False),
        ("reactive", {"robot_width_m": 0.2}, True),
    ],
)
def test_release_2s_planner_runs_are_kept_unless_the_planner_now_drives_otherwise(policy, changes, is_kept):
    record = Run("format_2/killed").record
    contract = record.contract.model_copy(update={"profile": record.profile.changed(**changes)})
    record = record.model_copy(update={"policy": policy, "contract": contract})
    assert (changes_of_policy(record, SimpleNamespace(kind=policy, checkpoint=None)) == []) == is_kept


@pytest.mark.parametrize("name", UNFINISHED)
def test_release_2s_unfinished_runs_report_and_resume_to_the_bytes_of_an_uninterrupted_one(cli, name):
    outcomes = [episode["outcome"] for episode in read_run(name)[1]]
    counts = json.loads(cli("report", name, "--format=md", "--json").out)["counts"]
    assert (counts["goal"], counts["interrupted"]) == (outcomes.count("goal"), outcomes.count("interrupted"))
    assert Run(name).finished == len(outcomes) - outcomes.count("interrupted") < 4

    moved_files = [word for word in UNFINISHED[name] if word.startswith("--profile")]
    assert cli("run", "--resume", name, *moved_files).code == 0
    assert cli("run", *UNFINISHED[name], "--output=whole").code == 0
    for file in ("episodes.jsonl", "trajectories.f32", "world.json"):
        assert Path(name, file).read_bytes() == Path("whole", file).read_bytes()
    assert Run(name).record.summary == Run("whole").record.summary


@pytest.mark.slow
def test_a_new_metric_is_missing_from_old_episodes_and_measured_in_new_ones():
    expected = {
        "format_1/complete": ["", "", "", ""],
        "format_2/complete": ["", "", "", ""],
        "format_1/killed": ["", "", "120", "98"],
        "format_2/killed": ["", "", "120", "98"],
        "new": ["74", "102", "120", "98"],
    }
    commands = [["run", "--resume=format_1/killed"], ["run", "--resume=format_2/killed"]]
    commands.append(["run", *REACTIVE, "--baseline=format_1/complete", "--output=new"])
    commands += [["report", name, "--format", "csv", "md"] for name in expected]
    commands += [["report", "format_1/complete"], ["compare", "format_1/complete", "format_2/killed", "new"]]
    subprocess.run([sys.executable, "-c", WITH_NEW_METRIC, json.dumps(commands)], check=True)

    for name, values in expected.items():
        rows = csv.DictReader(Path(name, "episodes.csv").read_text().splitlines())
        assert [row["double_steps"] for row in rows] == values

    def episodes_and_mean(name):
        (row,) = (line for line in Path(name, "report.md").read_text().splitlines() if "| Double steps" in line)
        return [cell.strip() for cell in row.split("|")[2:4]]

    assert episodes_and_mean("format_1/complete") == ["0", "n/a"]
    assert episodes_and_mean("format_1/killed") == episodes_and_mean("format_2/killed") == ["2", "109.000"]


@pytest.mark.parametrize("respelled", [False, True])
def test_a_run_from_before_a_field_or_a_profile_key_was_added_has_its_default(cli, respelled):
    """The keys are taken out of a stored run, and its checksum is made again as release 2 makes it."""
    stored = read_run("format_2/killed")[0]
    del stored["sha256"], stored["hints"], stored["timing"]["wall_s"], stored["contract"]["profile"]["proximity_m"]
    stored["sha256"] = hashlib.sha256(json.dumps(stored, sort_keys=True).encode()).hexdigest()
    text = json.dumps(stored)
    Path("format_2/killed/run.json").write_text(text.replace(".0,", ",") if respelled else text)
    assert Run("format_2/killed").record.profile.proximity_m == 1.0
    assert cli("run", "--resume=format_2/killed").code == 0
    assert cli("compare", "format_2/killed", "format_2/complete").code == 0


def test_a_worlds_digest_is_release_1s_and_outlasts_new_fields():
    @dataclass(frozen=True, eq=False)
    class LaterWorld(geometry.World):
        weather: str = "fine"

    @dataclass(frozen=True)
    class LaterBox(geometry.Box):
        colour: str = "red"

    world = load_world(None)
    shapes = tuple(LaterBox(**vars(shape)) if isinstance(shape, geometry.Box) else shape for shape in world.shapes)
    stored = read_run("format_1/killed")[0]["world"]["sha256"]
    later = LaterWorld(**{**vars(world), "shapes": shapes})
    assert world.digest() == later.digest() == stored


@pytest.mark.parametrize(
    ("name", "change", "said"),
    [
        ("format_1/complete", {"format": 99}, "Upgrade"),
        ("format_1/complete", {"bounds": {}}, "bounds.episodes is missing"),
        ("format_2/complete", {"format": 1}, "fails its own checksum"),
    ],
)
def test_a_record_that_cannot_be_read_is_named(cli, name, change, said):
    Path(name, "run.json").write_text(json.dumps({**read_run(name)[0], **change}))
    result = cli("report", name)
    assert result.code == 2 and "run.json" in result.err and said in result.err
