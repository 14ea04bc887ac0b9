"""Our own nodes fail, the user interrupts, the disk fills, or a second launch arrives."""

import resource
import signal

import psutil
import pytest
from conftest import await_heartbeats, until
from support import read_run

from velodyne_eval import msg
from velodyne_eval.store.reader import Run


def until_idle(process):
    """Wait until a process has done its imports, and does little but sleep."""
    until(lambda: process.cpu_percent(0.5) < 10 and process.status() == psutil.STATUS_SLEEPING, "a node to settle")


@pytest.mark.cold  # The recorder is then frozen during its imports, before it has claimed the master.
def test_a_late_recorder_is_waited_for_and_misses_nothing(rig, listen):
    published = listen("/eval/episode", msg.EpisodeResult)
    statuses = listen("/eval/status", msg.RunStatus)
    run = rig.drive(stall_timeout=60)
    recorder = run.node("recorder")
    recorder.send_signal(signal.SIGSTOP)
    until_idle(run.node("evaluator"))
    assert published == []
    recorder.send_signal(signal.SIGCONT)

    run.wait_for_episodes(2)
    recorder.send_signal(signal.SIGSTOP)
    await_heartbeats(statuses, count=6)
    recorded = run.recorded()
    assert len(published) <= recorded + 1
    recorder.send_signal(signal.SIGCONT)
    run.wait_for_episodes(recorded + 2)
    run.send(signal.SIGINT)
    run.expect_cut_short("Ctrl-C", kept=recorded + 2)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_dead_recorder_leaves_an_incomplete_run(rig, number):
    simulator = rig.simulator(factor=2)
    run = rig.drive()
    run.wait_for_episodes()
    recorder = run.node("recorder")
    recorder.send_signal(number)
    if number == signal.SIGSTOP:  # roslaunch would kill it too, but only 17 s after it is told to end.
        until(lambda: "killing on exit" in run.text, "the launch to be ended")
        recorder.kill()
    _, episodes = run.expect("incomplete", 5, "killed")
    assert len(episodes) >= 2
    assert {episode["outcome"] for episode in episodes} == {"goal"}
    simulator.assert_at_rest()


def test_the_recorder_brakes_for_a_killed_evaluator(rig):
    simulator = rig.simulator(factor=2)
    run = rig.drive()
    run.wait_for_episodes()
    evaluator = run.node("evaluator")
    until(lambda: simulator.state()["speed"] > 0.3 and simulator.state()["command"][0] > 0.3, "the robot to move")
    evaluator.kill()
    run.expect_cut_short("evaluator node was killed")
    simulator.assert_at_rest()


def test_a_killed_readiness_checker_blocks(rig):
    run = rig.drive(simulator="gazebo", ready_timeout=600)
    until(lambda: "Waiting for the simulator" in run.text, "the checker to start")
    run.node("readiness_checker").kill()
    run.expect("blocked", 4, "The readiness checker gave no result")


@pytest.mark.cold
def test_ctrl_c(rig):
    simulator = rig.simulator(factor=2)
    run = rig.drive()
    run.wait_for_episodes()
    until(lambda: simulator.state()["speed"] > 0.3, "the robot to move")
    run.send(signal.SIGINT)
    _, episodes = run.expect_cut_short("Ctrl-C")
    assert episodes[-1]["outcome"] == "interrupted"
    assert "INCOMPLETE" in run.text
    simulator.assert_at_rest()


def test_a_full_disk(rig):
    simulator = rig.simulator()
    run = rig.drive()
    run.wait_for_episodes()
    limit = (run.folder / "trajectories.f32").stat().st_size + 70_001
    run.node("recorder").rlimit(resource.RLIMIT_FSIZE, (limit, limit))
    _, episodes = run.expect_cut_short("Cannot write")
    assert (run.folder / "trajectories.f32").stat().st_size == Run(run.folder).traces.nbytes
    assert len(Run(run.folder).traces) == sum(episode["steps"] + 1 for episode in episodes)
    simulator.assert_at_rest()


def test_a_second_launch_exits_4_and_leaves_the_first_unharmed(rig):
    first = rig.drive("first", stall_timeout=30)
    first.wait_for_episodes()
    rig.drive("second", seed=7).expect("blocked", 4, "already running")
    rig.cli("--simulator", "gazebo", "--policy", "reactive", output="third").expect("blocked", 4, "already running")
    assert read_run(first.folder)[0]["summary"] is None
    first.wait_for_episodes(first.recorded() + 2)
    first.send(signal.SIGINT)
    first.expect_cut_short("Ctrl-C", kept=4)


def test_of_two_launches_at_once_exactly_one_runs(rig):
    runs = [rig.drive(name, stall_timeout=30) for name in ("a", "b")]
    (loser,) = until(lambda: [run for run in runs if run.process.poll() is not None], "one to give way")
    loser.expect("blocked", 4, "already running")
    (winner,) = [run for run in runs if run is not loser]
    winner.wait_for_episodes()
    winner.send(signal.SIGINT)
    winner.expect_cut_short("Ctrl-C")
