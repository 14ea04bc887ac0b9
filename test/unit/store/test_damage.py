"""No command trusts a damaged run, or changes anything because of one."""

import json
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from made_runs import make_run, make_spec
from support import DATA, read_run

from velodyne_eval import load_baseline
from velodyne_eval.execution.junit_file import mark_refused
from velodyne_eval.execution.start import OpenRun
from velodyne_eval.rollout.job import Job
from velodyne_eval.store.reader import Run

FILES = ["run.json", "episodes.jsonl", "trajectories.f32", "world.json"]
SETTINGS = {"policy": "reactive", "episodes": 4, "max_steps": 60}
FLAGS = ["--policy=reactive", "--episodes=4", "--max-steps=60", "--no-report"]
READERS = [
    ["report", "run"],
    ["replay", "run", "--episode=0", "--output=a.gif"],
    ["compare", "sound", "run", "--output=comparison"],
    ["run", *FLAGS, "--baseline=run"],
    ["run", "--resume=run"],
]
EDITS = {
    "run.json": (b'"max_steps": 60,\n    "deadline', b'"max_steps": 6,\n    "deadline'),
    "episodes.jsonl": (b'"outcome":"goal"', b'"outcome":"collision"'),
    "world.json": (b"5.4", b"5.3"),
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    shutil.copytree(DATA / "format_1", folder / "format_1")
    make_run(folder / "complete", **SETTINGS)
    make_run(folder / "stopped", stop_after=3, **SETTINGS)
    make_run(folder / "other", **SETTINGS, seed=1, world="clutter-v1")
    return folder


def snapshot():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def spoil(path, how, other):
    data = path.read_bytes()
    if how == "edited":
        data = data.replace(*EDITS[path.name], 1) if path.name in EDITS else data[:284] + b"\0\0\0\x41" + data[288:]
    path.write_bytes({"cut": data[: len(data) // 2], "edited": data, "swapped": other.read_bytes(), "gone": b""}[how])
    if how == "gone":
        path.unlink()


@pytest.mark.parametrize("how", ["cut", "edited", "swapped", "gone"])
@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("source", ["complete", "stopped", "format_1/with_profile"])
def test_every_reader_exits_2_names_the_file_and_changes_nothing(cli, runs, source, name, how):
    for copy in ("run", "sound"):
        shutil.copytree(runs / source, copy)
    shutil.copy(runs / "format_1" / "profile.yaml", ".")  # The run of format 1 names it.
    spoil(Path("run", name), how, runs / "other" / name)
    before = snapshot()
    for words in READERS:
        result = cli(*words)
        assert (result.code, name in result.err, result.out) == (2, True, ""), (words, result.err)
    assert snapshot() == before


@pytest.mark.parametrize(
    ("old", "new"),
    [(b'"goal"', b'"time_limit"'), (b"103.6", b"113.6"), (b'"spl":0.96', b'"spl":0.99'), (b"3.1439", b"2.1")],
)
def test_a_killed_run_of_format_1_is_held_against_its_traces(cli, runs, old, new):
    lines = shutil.copytree(runs / "format_1" / "killed", Path("run")) / "episodes.jsonl"
    lines.write_bytes(lines.read_bytes().replace(old, new, 1))
    result = cli("run", "--resume=run")
    assert result.code == 2 and "episodes.jsonl" in result.err


def test_a_missing_key_is_named(cli, runs):
    shutil.copytree(runs / "format_1" / "complete", "run")
    Path("run/run.json").write_text(json.dumps({k: v for k, v in read_run("run")[0].items() if k != "bounds"}))
    assert "run.json is damaged, altered or from another run: bounds is missing" in cli("report", "run").err


@pytest.fixture
def killed(tmp_path):
    """Two writes of two episodes each, and no final status."""
    spec = make_spec(tmp_path / "run", **SETTINGS)
    run = OpenRun(spec, None)
    job = Job(spec.plan.task, spec.plan.scenarios, load_baseline(SETTINGS["policy"]), 60)
    for chunk in (range(2), range(2, 4)):
        run.writer.append(job.play(chunk))
    run.writer.close()
    return tmp_path / "run"


@pytest.mark.parametrize(("name", "lost"), [("episodes.jsonl", 0), ("episodes.jsonl", 9), ("trajectories.f32", 9)])
def test_a_write_that_a_kill_tore_is_played_again(cli, runs, killed, name, lost):
    os.truncate(killed / name, (killed / name).stat().st_size - lost)
    assert len(Run(killed)) == (2 if lost else 4)
    assert cli("run", "--resume=run").code == 0
    assert all((killed / each).read_bytes() == (runs / "complete" / each).read_bytes() for each in FILES[1:])
    assert len(Run(killed)) == 4 and sorted(path.name for path in killed.iterdir()) == sorted(FILES)


@pytest.mark.parametrize("line", [0, 3])
def test_a_killed_run_with_an_edited_outcome_does_not_resume(cli, killed, line):
    lines = (killed / "episodes.jsonl").read_text().splitlines(keepends=True)
    lines[line] = json.dumps({**json.loads(lines[line]), "outcome": "collision"}) + "\n"
    (killed / "episodes.jsonl").write_text("".join(lines))
    assert cli("run", "--resume=run").code == 2


def test_a_moved_folder_and_another_layout_of_its_record_still_work(cli, runs):
    shutil.copytree(runs / "stopped", "moved")
    Path("moved/run.json").write_text(json.dumps(read_run("moved")[0], sort_keys=True))
    assert cli("run", "--resume=moved").code == cli("compare", "moved", runs / "complete").code == 0


@pytest.mark.parametrize(
    "wrong", ["--episodes=0", "--world=nowhere", "--no-such-flag", "--baseline=nowhere", "--output=."]
)
def test_a_refused_run_leaves_no_earlier_pass_in_junit(cli, wrong):
    assert cli("run", *FLAGS, "--junit=j.xml").code == 0
    assert cli("run", *FLAGS, "--junit=j.xml", wrong).code == 2
    assert "refused" in ElementTree.parse("j.xml").find(".//error").get("message")


def test_any_text_in_junit_is_valid_xml(cli):
    name = "a\x01<&\ufffe]]>\x1b"
    assert cli("run", "--model-dir", name, "--junit=j.xml", "--no-report", "--output", f"{name}out").code == 3
    assert r"a\x01<&\ufffe]]>" in ElementTree.parse("j.xml").find(".//error").get("message")
    mark_refused({"junit": "j.xml"}, f"{name}\udcff.world does not exist.")
    assert "refused" in ElementTree.parse("j.xml").find(".//error").get("message")


@pytest.mark.slow
def test_a_disk_that_is_full_at_the_start_gives_one_line_and_leaves_no_run(tmp_path):
    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    command = [sys.executable, "-B", "-m", "velodyne_eval", "run", *FLAGS, "--output=run"]
    done = subprocess.run(command, cwd=tmp_path, preexec_fn=fill, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and "Cannot write the output folder" in done.stderr
    assert not list((tmp_path / "run").iterdir())
