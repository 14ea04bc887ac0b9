"""Folders that release 1 wrote open in this one, and will after the profile and the world have grown."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass

import pytest
from support import DATA, read_run

from velodyne_eval.policy.loader import DEMO_PATH
from velodyne_eval.world import geometry
from velodyne_eval.world.suite import load_world

REACTIVE = ["--policy=reactive", "--episodes=4", "--max-steps=60"]
SAME_AGAIN = {
    "complete": REACTIVE,
    "with_profile": [*REACTIVE, "--profile=profile.yaml"],
    "over_ros": ["--episodes=4", "--max-steps=30"],
}


@pytest.fixture(autouse=True)
def old_runs(tmp_path):
    shutil.copytree(DATA / "format_1", tmp_path, dirs_exist_ok=True)


@pytest.mark.parametrize("name", SAME_AGAIN)
def test_it_is_reported_replayed_compared_and_a_baseline(cli, name):
    report = json.loads(cli("report", name, "--format=md", "--json").out)
    assert report["summary"] == {**report["summary"], **read_run(name)[0]["summary"]}
    assert report["counts"]["contact_unknown"] == 4
    assert report["rates"]["goal"]["count"] == report["summary"]["goal"]
    assert cli("replay", name, "--episode=0", "--output=a.gif").code == 0
    assert cli("run", *SAME_AGAIN[name], "--baseline", name, "--output=new", "--no-report").code == 0
    assert json.loads(cli("compare", name, "new", "--json").out)["pairs"][0]["episodes"] == 4


def test_the_killed_one_resumes_to_what_release_1_wrote(cli):
    assert cli("report", "killed", "--format=md").code == 0
    assert cli("run", "--resume", "killed").code == 0
    for episode, expected in zip(read_run("killed")[1], read_run("complete")[1]):
        assert {key: episode[key] for key in expected} == expected
    assert read_run("killed")[0]["summary"]["episodes"] == 4


def test_all_that_holds_after_a_key_is_added_to_the_profile(tmp_path):
    package = shutil.copytree(DEMO_PATH.parents[2], tmp_path / "later" / "velodyne_eval")
    source = package / "task" / "profile.py"
    source.write_text(source.read_text().replace("class Rules(Group):\n", "class Rules(Group):\n    later: int = 7\n"))
    commands = [["run", "--resume=killed"], ["replay", "killed", "--episode=0", "--output=a.gif"]]
    for name, words in SAME_AGAIN.items():
        commands.append(["run", *words, f"--baseline={name}", f"--output=new_{name}", "--no-report"])
        commands += [["compare", name, f"new_{name}"], ["report", name, "--format=md"]]
    script = "import sys; sys.path.insert(0, 'later'); from velodyne_eval.cli.main import main; "
    subprocess.run([sys.executable, "-c", f"{script}sys.exit(max(map(main, {commands})))"], cwd=tmp_path, check=True)
    assert read_run(tmp_path / "new_complete")[0]["contract"]["profile"]["later"] == 7


def test_a_worlds_digest_is_release_1s_and_outlasts_new_fields():
    @dataclass(frozen=True, eq=False)
    class LaterWorld(geometry.World):
        weather: str = "fine"

    @dataclass(frozen=True)
    class LaterBox(geometry.Box):
        colour: str = "red"

    world = load_world(None)
    shapes = tuple(LaterBox(**vars(each)) if isinstance(each, geometry.Box) else each for each in world.shapes)
    stored = read_run(DATA / "format_1" / "killed")[0]["world"]["sha256"]
    assert world.digest() == LaterWorld(**{**vars(world), "shapes": shapes}).digest() == stored


@pytest.mark.parametrize(
    ("change", "said"), [({"format": 99}, "Upgrade"), ({"bounds": {}}, "bounds.episodes is missing")]
)
def test_a_record_that_cannot_be_read_is_named(cli, tmp_path, change, said):
    (tmp_path / "complete" / "run.json").write_text(json.dumps({**read_run("complete")[0], **change}))
    result = cli("report", "complete")
    assert result.code == 2 and "run.json" in result.err and said in result.err
