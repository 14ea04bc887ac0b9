"""`rank` and `watch`."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from made_runs import save_demo, straight_runs
from support import CASES, free_port, read_run, save_constant_actor

from velodyne_eval.jobs import watch
from velodyne_eval.jobs.rank import Ranking, checkpoint_files
from velodyne_eval.jobs.snapshots import Snapshots
from velodyne_eval.jobs.watch import WatchStop
from velodyne_eval.policy.loader import admit
from velodyne_eval.report.exports import FORMATS

SHORT = ("--episodes", 20, "--max-steps", 100, "--output", "out")


@pytest.fixture
def lean(monkeypatch, no_hints):
    """Pages and figures take seconds, and other tests look at them."""
    monkeypatch.setattr(Ranking, "save", lambda self, formats, save=Ranking.save: save(self, ["json"]))
    monkeypatch.setattr("velodyne_eval.execution.finish._write_page", lambda *_, **__: None)


def after_each_entry(monkeypatch, action):
    def enter(self, file, original=Ranking.enter):
        original(self, file)
        action(len(self.candidates))

    monkeypatch.setattr(Ranking, "enter", enter)


@pytest.mark.slow
def test_rank_finds_the_best_and_tests_it_on_other_scenarios(cli, tmp_path):
    save_constant_actor(tmp_path / "in" / "epoch_2_actor.pth", 1.0, 0.0)
    best = save_demo(tmp_path / "in" / "epoch_9_actor.pth")
    save_constant_actor(tmp_path / "in" / "epoch_10_actor.pth", -1.0, 0.0)
    (tmp_path / "in" / "=<b>cut_actor.pth").write_bytes(best.read_bytes()[:5000])
    (tmp_path / "in" / "epoch_9_critic.pth").write_bytes(b"never read as an actor")
    result = cli("rank", "in", *SHORT, "--test-episodes", 25, "--workers", 2, "--json")
    data = json.loads(result.out)
    assert (result.code, data["best"], data["simulator"]) == (0, str(best), "builtin")
    assert [each["name"][:8] for each in data["learning_curve"]] == ["=<b>cut_", "epoch_2_", "epoch_9_", "epoch_10"]
    assert [(each["status"], "cut short" in each["reason"]) for each in data["not_ranked"]] == [("rejected", True)]
    assert data["leaderboard"][-1]["against_best"] == "worse"
    starts = [{tuple(e["start"]) for e in read_run(each["run"])[1]} for each in (*data["leaderboard"], data["test"])]
    assert starts[0] == starts[1] == starts[2] and len(starts[3]) == 25 and not starts[0] & starts[3]
    assert data["test"]["success"]["count"] == read_run("out/test")[0]["summary"]["goal"]
    assert {path.suffix[1:] for path in Path("out").glob("**/[rl][ae][na][kr]*.*")} == set(FORMATS)
    assert "<b>" not in Path("out/ranking.html").read_text() and ",'=<b>" in Path("out/ranking.csv").read_text()


def test_rank_shows_the_rise_and_fall_of_a_public_training_run(cli, material, lean):
    folder = material / "checkpoints" / "training_series"
    data = json.loads(cli("rank", folder, "--episodes", 150, "--test-episodes", 10, "--json").out)
    curve = [each["success"]["rate"] for each in data["learning_curve"]]
    assert curve[0] < curve[1] < curve[2] < curve[-1] < max(curve)
    assert data["best"] != str(checkpoint_files(folder)[-1])


def test_a_stopped_ranking_names_no_winner(cli, tmp_path, monkeypatch, lean):
    for name in "ab":
        save_demo(tmp_path / "in" / f"{name}.pth")
    after_each_entry(monkeypatch, lambda _: os.kill(os.getpid(), signal.SIGINT))
    result = cli("rank", "in", *SHORT)
    data = json.loads(Path("out/ranking.json").read_text())
    assert (result.code, data["status"], data["best"]) == (5, "incomplete", None)
    assert data["not_ranked"][0]["status"] == "not evaluated" and "INCOMPLETE" in result.out


def test_a_winner_that_was_overwritten_is_not_named(cli, tmp_path, monkeypatch, lean):
    actor = save_demo(tmp_path / "in" / "a.pth")
    after_each_entry(monkeypatch, lambda _: save_demo(actor, jolt=0.1))
    data = json.loads(cli("rank", "in", *SHORT, "--json").out)
    assert (data["exit_code"], data["best"], data["test"]) == (5, None, None) and "changed" in data["reason"]


def test_a_folder_of_rejects_has_no_winner(cli, tmp_path, lean):
    (tmp_path / "a.pth").write_text("text")
    result = cli("rank", ".", *SHORT, "--json")
    assert (result.code, json.loads(result.out)["best"]) == (3, None)


@pytest.mark.slow
def test_a_blocked_simulator_ends_the_ranking_and_blames_no_file(cli, tmp_path, monkeypatch, lean):
    monkeypatch.setenv("ROS_MASTER_URI", f"http://127.0.0.1:{free_port()}")
    for name in "ab":
        save_demo(tmp_path / f"{name}.pth")
    data = json.loads(cli("rank", ".", "--simulator=gazebo", "--ready-timeout=0.5", "--json").out)
    assert (data["exit_code"], [each["status"] for each in data["not_ranked"]]) == (4, ["blocked", "not evaluated"])


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["rank", "nowhere"], "not a folder"),
        (["rank", "empty"], "holds no actor"),
        (["rank", ".", "--scenarios=s.json", "--test-scenarios=s.json"], "2 test scenarios are also validation"),
        (["rank", ".", "--output=."], "in use"),
        (["watch", ".", "--poll=0"], "above 0"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(cli, tmp_path, words, said):
    (tmp_path / "empty").mkdir()
    (tmp_path / "a.pth").touch()
    straight_runs(tmp_path / "s.json", 2, 0)
    result = cli(*words)
    assert result.code == 2 and said in result.err and not (tmp_path / "runs").exists()


@pytest.mark.parametrize("zipped", [True, False])
def test_a_half_written_file_is_never_a_snapshot(tmp_path, zipped):
    whole = save_demo(tmp_path / "whole.pth", _use_new_zipfile_serialization=zipped).read_bytes()
    (tmp_path / "in").mkdir()
    target = tmp_path / "in" / "TD3_velodyne_actor.pth"
    snapshots = Snapshots(target.parent, tmp_path / "kept", lambda file: admit(file.path), None)
    for size in (0, len(whole) // 2, len(whole) - 1):
        target.write_bytes(whole[:size])
        assert snapshots.look() == snapshots.look() == [] and target in snapshots.refused
    target.write_bytes(whole)
    assert snapshots.look() == []  # It has not stood still yet.
    (snapshot,) = snapshots.look()
    assert snapshot.path.read_bytes() == whole and not snapshots.refused
    target.write_bytes(whole)
    assert snapshots.look() == snapshots.look() == [] and list(snapshot.path.parent.iterdir()) == [snapshot.path]


def test_watch_keeps_the_best_and_misses_no_version_while_it_is_busy(cli, tmp_path, monkeypatch, lean):
    target = save_constant_actor(tmp_path / "in" / "TD3_velodyne_actor.pth", -1.0, 0.0)
    good, bad = save_demo(tmp_path / "good.pth"), save_constant_actor(tmp_path / "bad.pth", 1.0, 1.0)
    taken = threading.Semaphore(0)

    def look(self, original=Snapshots.look):
        made = original(self)
        for _ in made:
            taken.release()
        return made

    def train_on(entries):
        for version in [good, bad] * (entries == 1):
            assert taken.acquire(timeout=60)
            target.write_bytes(version.read_bytes())
        if entries == 1:
            os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setattr(Snapshots, "look", look)
    after_each_entry(monkeypatch, train_on)
    result = cli("watch", "in", *SHORT, "--poll", 0.02, "--json")
    data = json.loads(result.out)
    assert (result.code, len(data["leaderboard"]), Path(data["best"]).name) == (0, 3, "0002_TD3_velodyne_actor.pth")
    assert Path("out/best/TD3_velodyne_actor.pth").read_bytes() == good.read_bytes()


@pytest.mark.parametrize("ending", [("--versions", 1), ("--idle-timeout", 0.01)])
def test_watch_can_end_by_itself(cli, tmp_path, lean, ending):
    save_demo(tmp_path / "in" / "TD3_velodyne_actor.pth")
    result = cli("watch", "in", *SHORT, "--poll", 0.02, *ending)
    assert result.code == 0 and "Best: " in result.out


def test_only_a_second_signal_or_the_deadline_stops_the_evaluations(monkeypatch):
    stop, late = WatchStop(), WatchStop()
    monkeypatch.setattr(watch, "_MOMENT_S", 1e6)
    stop.request("first")
    stop.request("its echo")
    monkeypatch.setattr(watch, "_MOMENT_S", 0)
    assert (stop.watching, stop.reason) == (False, None)
    stop.request("second")
    late = late.with_deadline(0)
    assert stop.reason == "second" and "deadline" in late.reason


@pytest.mark.slow
def test_a_killed_ranking_resumes_to_the_same_result_without_playing_anything_twice(cli, tmp_path, lean):
    for name, jolt in zip("abc", (0.8, 0.0, 0.4)):
        save_demo(tmp_path / "in" / f"{name}.pth", jolt=jolt)
    words = "rank", "in", "--episodes=3000", "--max-steps=30", "--test-episodes=20", "--seed=3"
    second = tmp_path / "out" / "validation" / "0002" / "episodes.jsonl"
    with subprocess.Popen([sys.executable, "-m", "velodyne_eval", *words, "--output=out"]) as process:
        while process.poll() is None and not (second.exists() and second.stat().st_size):
            time.sleep(0.002)
        process.kill()
    first = Path("out/validation/0001/run.json").read_bytes()
    resumed = json.loads(cli("rank", "in", "--resume=out", "--json").out)
    whole = json.loads(cli(*words, "--output=whole", "--json").out)
    assert (resumed["best"], resumed["learning_curve"]) == (whole["best"], whole["learning_curve"])
    assert read_run("out/test")[1] == read_run("whole/test")[1]
    assert Path("out/validation/0001/run.json").read_bytes() == first

    before = Path("out/ranking.json").read_bytes()
    save_demo(tmp_path / "in" / "a.pth", jolt=0.7)
    result = cli("rank", "in", "--resume=out")
    assert (result.code, "checkpoint" in result.err, Path("out/ranking.json").read_bytes()) == (2, True, before)


def test_a_resumed_ranking_stays_on_its_simulator(cli, tmp_path, lean):
    save_demo(tmp_path / "in" / "a.pth")
    assert cli("rank", "in", *SHORT).code == 0
    save_demo(tmp_path / "in" / "b.pth", jolt=0.1)
    result = cli("rank", "in", "--resume=out", "--simulator=gazebo")
    assert result.code == 2 and "simulator was builtin, now gazebo" in result.err
    assert not Path("out/validation/0002").exists()


def test_files_are_never_ranked_by_two_versions_of_the_users_code(cli, tmp_path, monkeypatch, lean):
    shutil.copytree(CASES / "two_forks" / "a", "code")
    with Path("code/policy.py").open("a") as code:
        code.write("\ndef load(path):\n    return Policy()\n")
    for name in "ab":
        save_demo(tmp_path / "in" / f"{name}.pth")
    after_each_entry(monkeypatch, lambda _: Path("code/net.py").write_text("SPEED = 0.5"))
    data = json.loads(cli("rank", "in", *SHORT, "--policy=code/policy.py:load", "--json").out)
    assert (data["exit_code"], data["best"], len(data["leaderboard"])) == (5, None, 1)
    assert "edited while the ranking was going (net.py)" in data["reason"]


def test_a_resumed_watch_keeps_its_snapshots_and_tests_a_new_leader(cli, tmp_path, lean):
    target = save_constant_actor(tmp_path / "in" / "TD3_velodyne_actor.pth", -1.0, 0.0)
    assert cli("watch", "in", *SHORT, "--poll=0.02", "--versions=1").code == 0
    first = Path("out/validation/0001/run.json").read_bytes()
    save_demo(target)
    data = json.loads(cli("watch", "in", "--resume=out", "--poll=0.02", "--versions=2", "--json").out)
    assert (data["exit_code"], data["test"]["name"]) == (0, "0002_TD3_velodyne_actor.pth")
    assert Path("out/validation/0001/run.json").read_bytes() == first
    assert Path("out/best/TD3_velodyne_actor.pth").read_bytes() == target.read_bytes()
