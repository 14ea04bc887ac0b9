"""`velodyne-eval run`: the run folder, stopping, resuming, workers and a cluster."""

import json
import os
import resource
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from support import random_tensors, read_run, save, save_constant_actor

from velodyne_eval.store.reader import Run

MANY = ["--episodes", "9000", "--max-steps", "12", "--no-report"]


def stored(folder):
    return [(Path(folder) / name).read_bytes() for name in ("episodes.jsonl", "trajectories.f32")]


def start(folder, *words, **options):
    command = [sys.executable, "-m", "velodyne_eval", "run", "--output", folder, *words]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def wait_for_records(process, folder):
    while not ((folder / "episodes.jsonl").exists() and (folder / "episodes.jsonl").stat().st_size):
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.005)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken") / "run"
    assert start(folder, *MANY).wait() == 0
    return stored(folder)


def test_the_bare_command_says_what_it_ran_and_its_command_repeats_it(cli, tmp_path):
    result = cli("run")
    (folder,) = (tmp_path / "runs").iterdir()
    header, episodes = read_run(folder)
    assert (result.code, header["format"], header["status"], header["simulator"]) == (0, 2, "complete", "builtin")
    assert "DEMO actor" in result.out
    assert "not Gazebo" in result.out
    assert [episode["episode"] for episode in episodes] == list(range(10))
    assert header["summary"]["goal"] == sum(episode["outcome"] == "goal" for episode in episodes)
    assert header["summary"]["mean_return"] == pytest.approx(sum(episode["return"] for episode in episodes) / 10)
    assert cli(*shlex.split(header["command"])[1:], "--output", "again").code == 0
    assert stored("again") == stored(folder)


def test_an_existing_run_is_never_overwritten(cli):
    cli("run", "--output", "a", "--no-report")
    before = read_run("a")
    assert cli("run", "--output", "a", "--seed", 1).code == 2
    assert read_run("a") == before


@pytest.mark.parametrize(
    "words",
    [
        ["--episodes", 0],
        ["--episodes", 10**7 + 1],
        ["--max-steps", 501],
        ["--seed", -1],
        ["--min-success", 80],
        ["--deadline", "nan"],
        ["--model-dir", ""],
        ["--name", "mine"],
        ["--policy", "random", "--model-dir", "."],
        ["--scenarios", "missing.yaml"],
        ["--config-dir", "missing"],
        ["--resume"],
    ],
)
def test_bad_usage_exits_2_and_writes_nothing(cli, tmp_path, words):
    assert cli("run", *words).code == 2
    assert list(tmp_path.iterdir()) == []


def test_a_wrong_model_folder_is_rejected_and_never_the_demo(cli):
    assert cli("run", "--model-dir", "missing", "--output", "a").code == 3
    header, episodes = read_run("a")
    assert (header["status"], header["summary"], header["checkpoint"], episodes) == ("rejected", None, None, [])


def test_a_config_folder_and_a_scenario_file_set_the_episodes(cli, tmp_path):
    (tmp_path / "profile.yaml").write_text("goal_distance_m: 0.5")
    (tmp_path / "scenarios.yaml").write_text("scenarios:\n" + "- {start: [0, 0, 0], goal: [0.45, 0]}\n" * 2)
    assert cli("run", "--config-dir", ".", "--episodes", 3).code == 2
    assert "NOT the reference profile" in cli("run", "--config-dir", ".", "--output", "a", "--no-report").out
    assert [(each["outcome"], each["steps"]) for each in read_run("a")[1]] == [("goal", 1)] * 2


def test_an_actor_that_overflows_makes_an_invalid_run(cli):
    tensors = random_tensors()
    tensors["layer_1.weight"][0] = 3e38
    assert cli("run", "--load-path", save(tensors, "big.pt"), "--output", "a", "--min-success", 0).code == 5
    header, _ = read_run("a")
    assert (header["status"], header["summary"]["invalid"], header["summary"]["success_rate"]) == ("invalid", 10, None)


@pytest.mark.parametrize("workers", [1, 2])
def test_the_deadline_leaves_an_incomplete_run(cli, workers):
    words = "--episodes", 10**6, "--deadline", 1.5, "--workers", workers, "--min-success", 0, "--no-report"
    assert cli("run", *words, "--output", "a").code == 5
    header, episodes = read_run("a")
    assert (header["status"], "deadline" in header["reason"]) == ("incomplete", True)
    assert [episode["episode"] for episode in episodes] == list(range(len(episodes)))


@pytest.mark.parametrize(("number", "workers"), [(signal.SIGINT, 1), (signal.SIGINT, 2), (signal.SIGKILL, 2)])
@pytest.mark.slow
def test_a_stopped_run_resumes_to_one_that_never_stopped(cli, tmp_path, unbroken, number, workers):
    folder = tmp_path / "a"
    process = start(folder, *MANY, "--workers", str(workers), start_new_session=True)
    wait_for_records(process, folder)
    children = psutil.Process(process.pid).children()
    (os.kill if number == signal.SIGKILL else os.killpg)(process.pid, number)
    output, _ = process.communicate(timeout=60)  # Returns only once the workers have closed the pipe too.
    assert process.returncode == (-9 if number == signal.SIGKILL else 5)
    assert "Traceback" not in output
    assert len(children) == (workers if workers > 1 else 0)
    assert Run(folder).record.status == "incomplete"
    with (folder / "episodes.jsonl").open("ab") as lines:
        lines.write(b'{"episode":77,"outc')
    assert cli("run", "--resume", folder).code == 0
    assert stored(folder) == unbroken
    assert Run(folder).record.summary.episodes == 9000


def test_resume_refuses_a_changed_checkpoint_or_task(cli, tmp_path):
    save_constant_actor("a.pth", 0, 0)
    (tmp_path / "p.yaml").write_text("bins: 20")
    assert cli("run", "--load-path", "a.pth", "--profile", "p.yaml", "--output", "a", "--no-report").code == 0
    before = read_run("a")
    assert "seed was 0, now 1" in cli("run", "--resume", "a", "--seed", 1).err
    (tmp_path / "p.yaml").write_text("step_s: 0.2")
    assert "step_s was 0.1, now 0.2" in cli("run", "--resume", "--output", "a").err
    (tmp_path / "p.yaml").write_text("")
    save_constant_actor("a.pth", 0, 0.1)
    result = cli("run", "--resume", "a")
    assert (result.code, "checkpoint" in result.err) == (2, True)
    assert read_run("a") == before


@pytest.mark.slow
def test_resume_refuses_a_run_that_is_still_going(cli, tmp_path):
    process = start(tmp_path / "a", "--episodes", "1000000", "--no-report")
    try:
        wait_for_records(process, tmp_path / "a")
        assert "still going" in cli("run", "--resume", "a").err
    finally:
        process.kill()
        process.communicate()


@pytest.mark.slow
def test_a_full_disk_keeps_whole_episodes(tmp_path, unbroken):
    process = start(tmp_path / "a", *MANY, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2**21, 2**21)))
    output, _ = process.communicate()
    header, episodes = read_run(tmp_path / "a")
    assert (process.returncode, header["status"], "Cannot write" in output) == (5, "incomplete", True)
    assert header["summary"]["episodes"] == len(episodes) > 1000
    assert all(whole.startswith(part) for whole, part in zip(unbroken, stored(tmp_path / "a")))


@pytest.mark.slow
def test_a_lost_worker_loses_and_repeats_nothing(tmp_path, unbroken):
    process = start(tmp_path / "a", *MANY, "--workers", "2")
    wait_for_records(process, tmp_path / "a")
    psutil.Process(process.pid).children()[0].kill()
    output, _ = process.communicate(timeout=300)
    assert process.returncode == 0, output
    assert stored(tmp_path / "a") == unbroken


@pytest.mark.slow
def test_a_dask_cluster_that_loses_a_worker_writes_the_same_episodes(tmp_path, unbroken):
    distributed = pytest.importorskip("distributed", reason="Dask is an optional extra")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options, local_directory=str(tmp_path)) as cluster:
        process = start(tmp_path / "a", *MANY, "--scheduler", cluster.scheduler_address)
        wait_for_records(process, tmp_path / "a")
        os.kill(next(iter(cluster.workers.values())).pid, signal.SIGKILL)
        output, _ = process.communicate(timeout=300)
    assert process.returncode == 0, output
    assert stored(tmp_path / "a") == unbroken


@pytest.mark.slow
def test_a_dask_scheduler_without_the_package_is_named(cli):
    pytest.importorskip("distributed", reason="Dask is an optional extra")
    code = """
import asyncio, sys, distributed
sys.modules["velodyne_eval"] = None
async def serve():
    async with distributed.Scheduler(host="127.0.0.1", port=0, dashboard_address="127.0.0.1:0") as scheduler:
        print(scheduler.address, flush=True)
        await scheduler.finished()
asyncio.run(serve())
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as scheduler:
        try:
            address = scheduler.stdout.readline().strip()
            result = cli("run", "--policy=reactive", "--scheduler", address, "--deadline=20", "--output=a")
        finally:
            scheduler.kill()
    assert result.code == 4
    assert "velodyne_eval on the scheduler and on every worker" in read_run("a")[0]["reason"]


def test_renaming_a_topic_leaves_the_task_the_reference(cli, tmp_path):
    (tmp_path / "p.yaml").write_text("scan_topic: /points\nreset_service: /reset")
    result = cli("run", "--profile", "p.yaml", "--output", "a", "--no-report")
    assert "NOT the reference" not in result.out + cli("report", "a", "--format=md").out
    assert read_run("a")[0]["contract"]["reference"] is True


def test_verbose_adds_the_log_and_the_traceback(cli):
    quiet, verbose = (cli("run", "--world", "missing.world", *flags) for flags in ([], ["--verbose"]))
    assert (quiet.code, verbose.code, quiet.err.count("\n")) == (2, 2, 1)
    assert verbose.err.startswith(quiet.err) and "Traceback" in verbose.err
    assert "Planned 10 episodes" in cli("run", "--verbose", "--no-report").err


def test_real_actors(cli, material, tmp_path):
    def goals(path, profile=""):
        (tmp_path / "p.yaml").write_text(profile)
        words = "--model-dir", material / "checkpoints" / path, "--profile", "p.yaml", "--episodes", 100
        return json.loads(cli("run", *words, "--no-report", "--json").out)["summary"]["goal"]

    assert min(goals("cuda_pair"), goals("legacy_format")) >= 80
    assert goals("standard_steering", "steering_sign: 1") >= 80
    assert goals("standard_steering") < 20
    assert goals("near_misses/hidden_400_300", "hidden_widths: [400, 300]") == 3
