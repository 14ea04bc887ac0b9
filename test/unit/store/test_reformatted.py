"""A run folder that git or jq has reformatted still opens. One with a changed value does not."""

import codecs
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from made_runs import make_run
from support import DATA

from velodyne_eval.errors import InputError
from velodyne_eval.store.reader import Run

RUNS = [
    "format_1/complete",
    "format_1/killed",
    "format_1/over_ros",
    "format_2/complete",
    "format_2/killed",
    "format_2/with_profile",
    "format_2/with_movers",
]
needs_git = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def copy_of(name, target="run"):
    return shutil.copytree(DATA / name, Path(target))


def give_crlf(folder):
    for path in folder.glob("*.json*"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))


def as_jq_prints(value):
    """Sorted keys, no escapes, and numbers as doubles in which a whole one has no point."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{as_jq_prints(key)}:{as_jq_prints(value[key])}" for key in sorted(value)) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(as_jq_prints, value)) + "]"
    if isinstance(value, (int, float)) and not isinstance(value, bool):
        return f"{float(value):.17g}"
    return json.dumps(value, ensure_ascii=False)


def respell(folder):
    path = folder / "run.json"
    path.write_text(as_jq_prints(json.loads(path.read_bytes())), encoding="utf-8")


def save_as_on_windows(folder):
    respell(folder)
    give_crlf(folder)
    path = folder / "run.json"
    path.write_bytes(codecs.BOM_UTF8 + path.read_bytes())


def assert_same_run(folder, original):
    run = Run(folder)
    expected = Run(original)
    assert run.record == expected.record
    assert [run.episode(i) for i in range(len(run))] == [expected.episode(i) for i in range(len(expected))]


@pytest.mark.parametrize("reformat", [give_crlf, respell, save_as_on_windows])
@pytest.mark.parametrize("name", RUNS)
def test_a_reformatted_run_is_the_same_run(name, reformat):
    reformat(copy_of(name))
    assert_same_run("run", DATA / name)


@pytest.mark.parametrize("name", ["format_1/killed", "format_2/killed", "format_2/with_movers"])
def test_a_reformatted_run_resumes_to_the_same_bytes(cli, name):
    copy_of(name, "untouched")
    save_as_on_windows(copy_of(name))
    assert cli("run", "--resume=run").code == cli("run", "--resume=untouched").code == 0
    assert sorted(os.listdir("run")) == sorted(os.listdir("untouched"))
    assert Path("run/episodes.jsonl").read_bytes() == Path("untouched/episodes.jsonl").read_bytes()
    assert Run("run").record.files == Run("untouched").record.files


@pytest.mark.parametrize("lost_bytes", [1, 9])
def test_crlf_does_not_make_a_torn_write_look_whole(cli, lost_bytes):
    """The added CRs can bring the file back to the size that the whole write would have given it."""
    episodes = copy_of("format_2/killed") / "episodes.jsonl"
    os.truncate(episodes, episodes.stat().st_size - lost_bytes)
    give_crlf(Path("run"))
    assert len(Run("run")) == 1
    assert cli("run", "--resume=run").code == 0
    assert episodes.read_bytes() == (DATA / "format_2/complete/episodes.jsonl").read_bytes()


def test_a_run_of_this_release_opens_after_jq_whichever_of_its_numbers_are_whole():
    whole_floats = {"min_success": 0, "reward_threshold": -0.0, "deadline": 1e16, "stall_timeout": 3}
    make_run(Path("original"), policy="reactive", episodes=1, max_steps=5, seed=10**18, **whole_floats)
    respell(shutil.copytree("original", Path("run")))
    assert_same_run("run", "original")


def test_a_seed_that_jq_has_rounded_is_a_changed_value():
    make_run(Path("run"), policy="reactive", episodes=1, max_steps=5, seed=2**53 + 1)
    respell(Path("run"))
    with pytest.raises(InputError, match="fails its own checksum"):
        Run("run")


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("run.json", '"goal_reward":50,', '"goal_reward":51,'),
        ("run.json", '"goal_reward":50,', '"goal_reward":50.000000000001,'),
        ("run.json", '"goal_reward":50,', '"goal_reward":"50",'),
        ("run.json", '"min_success":0,', '"min_success":1,'),
        ("run.json", '"min_success":0,', '"min_success":false,'),
        ("run.json", '"min_success":0,', ""),
        ("run.json", '"resumed":0,', '"resumed":0,"added":1,'),
        ("run.json", '"resumed":0,', '"resumed":0.5,'),
        ("run.json", '"hints":{},', ""),
        ("run.json", "Zoë", "Zoe"),
        ("episodes.jsonl", '"steps":36', '"steps":35'),
        ("episodes.jsonl", "}\r\n", "}\r\r\n"),
    ],
)
def test_a_changed_value_in_a_reformatted_run_is_refused(file, old, new):
    save_as_on_windows(copy_of("format_2/with_profile"))
    path = Path("run", file)
    assert old.encode() in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old.encode(), new.encode(), 1))
    with pytest.raises(InputError, match=f"{file} is damaged.*checksum"):
        Run("run")


def clone_with_autocrlf(attributes):
    """Commit the stored runs, and clone them into `clone` as git does on Windows."""
    for folder in ("format_1", "format_2"):
        copy_of(folder, f"origin/{folder}")
    Path("origin/.gitattributes").write_text(attributes)
    environment = {"PATH": os.environ["PATH"], "HOME": os.getcwd(), "GIT_CONFIG_NOSYSTEM": "1"}
    git = ["git", "-c", "core.autocrlf=true", "-c", "user.name=Test", "-c", "user.email=test@example.org"]
    for words in ("init origin", "-C origin add .", "-C origin commit -m runs", "clone origin clone"):
        subprocess.run([*git, *words.split()], env=environment, check=True, capture_output=True)


@needs_git
@pytest.mark.slow
@pytest.mark.parametrize("attributes", ["", "* text=auto\n", "* text\n*.f32 binary\n"])
def test_a_real_clone_with_autocrlf_opens(attributes):
    clone_with_autocrlf(attributes)
    for name in RUNS:
        assert b"\r\n" in Path("clone", name, "episodes.jsonl").read_bytes()
        assert_same_run(Path("clone", name), DATA / name)


@needs_git
@pytest.mark.slow
def test_trajectories_that_git_was_told_are_text_are_refused_with_the_remedy():
    clone_with_autocrlf("* text\n")
    with pytest.raises(InputError, match=r"trajectories\.f32 is damaged.*`\*\.f32 binary` in \.gitattributes"):
        Run("clone/format_2/complete")
    with pytest.raises(InputError, match=r"trajectories\.f32 is damaged"):
        Run("clone/format_1/killed")
