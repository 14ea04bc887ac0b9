"""Rankings, studies and confirmations that earlier releases stored go on in this one, also with a new metric."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from made_runs import StandIn
from support import CASES, DATA, ROOT, read_run

from velodyne_eval.execution import executor
from velodyne_eval.policy.loader import DEMO_PATH

RANK_1 = ["rank", "files", "--resume=ranking", "--episodes=3", "--max-steps=20", "--test-episodes=2"]
RANK_2 = ["rank", "files", "--resume=ranking"]
STUDY = ["study", "study.yaml", "--output=study", "--workers=1"]
CONFIRM = ["confirm", "fast", "--episodes=6"]
WITH_A_NEW_METRIC = """
import sys
from velodyne_eval.rollout.metrics import METRICS, Metric
METRICS["later"] = Metric(lambda traces: traces.path_m, "Later")
sys.path += {paths}
from made_runs import StandIn
from velodyne_eval.cli.main import main
from velodyne_eval.execution import executor
from velodyne_eval.report import printed
executor.GazeboPool = StandIn
printed.image = lambda *_: b""
sys.exit(max(map(main, {commands})))
"""


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    monkeypatch.setattr("velodyne_eval.report.printed.image", lambda *_: b"")


def lay_out(release):
    shutil.copytree(CASES / "two_forks", ".", dirs_exist_ok=True)
    shutil.copytree(DATA / f"jobs_{release}", ".", dirs_exist_ok=True)
    Path("files").mkdir()
    for name in "ab":
        shutil.copy(DEMO_PATH, f"files/{name}.pth")


def run_files(folder):
    return {
        str(path.parent): path.read_bytes()
        for path in Path(folder).glob("**/run.json")
        if ".replaced" not in path.parts
    }


@pytest.mark.parametrize(("release", "words"), [(1, RANK_1), (2, RANK_2)])
def test_a_ranking_keeps_its_runs_and_plays_the_one_that_it_lacks(cli, release, words):
    lay_out(release)
    stored = json.loads(Path("ranking/ranking.json").read_text())
    validation = run_files("ranking/validation")
    shutil.rmtree("ranking/test")
    resumed = json.loads(cli(*words, "--json").out)
    assert (resumed["exit_code"], Path(resumed["best"]).name) == (0, "a.pth")
    assert resumed["test"]["mean_return"] == pytest.approx(stored["test"]["mean_return"])
    assert resumed["test"]["success"]["of"] == 2 and run_files("ranking/validation") == validation


def test_a_study_keeps_its_runs_but_for_those_of_code_whose_modules_it_did_not_know(cli):
    lay_out(2)
    before = run_files("study")
    assert cli(*STUDY).code == 0
    after = run_files("study")
    replayed = sorted(Path(folder).name.split("-")[0] for folder in after if after[folder] != before[folder])
    assert (replayed, after.keys()) == (["Drives", "Parked"], before.keys())
    (parked,) = Path("study/runs").glob("Parked-*")
    assert [episode["path_length_m"] for episode in read_run(parked)[1]] == [0, 0, 0]


def test_a_run_of_such_code_resumes_with_a_notice(cli):
    lay_out(2)
    (drives,) = Path("study/runs").glob("Drives-*")
    result = cli("run", "--resume", drives, "--policy=a/policy.py:Policy")
    assert result.code == 0 and "did not store the digests" in result.out
    assert list(read_run(drives)[0]["checkpoint"]["own_files"]) == ["net.py"]


def test_a_confirmation_goes_on_from_its_last_episode(cli, monkeypatch):
    monkeypatch.setattr(executor, "GazeboPool", StandIn)
    lay_out(2)
    chosen = json.loads(Path("fast/confirm-6/confirmation.json").read_text())["chosen"]
    before = read_run("fast/confirm-6/gazebo")[1]
    resumed = json.loads(cli(*CONFIRM, "--json").out)
    header, episodes = read_run("fast/confirm-6/gazebo")
    assert (resumed["status"], resumed["chosen"], resumed["disagreements"]) == ("complete", chosen, [])
    assert (header["resumed"], episodes[:2], len(episodes)) == (1, before, 6)


@pytest.mark.slow
@pytest.mark.parametrize(("release", "commands"), [(1, [RANK_1]), (2, [RANK_2, STUDY, CONFIRM])])
def test_all_of_them_go_on_after_a_metric_is_added(cli, release, commands):
    lay_out(release)
    shutil.rmtree("ranking/test")
    script = WITH_A_NEW_METRIC.format(paths=[str(ROOT / "test"), str(ROOT / "test" / "unit")], commands=commands)
    subprocess.run([sys.executable, "-c", script], check=True)
    assert "later" in read_run("ranking/test")[1][0] and "later" not in read_run("ranking/validation/0001")[1][0]
