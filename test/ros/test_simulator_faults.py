"""A simulator that fails in the middle of a run is never charged to the policy."""

import re
import signal

import pytest


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("silent_lidar", "No scan came on /velodyne_points for 3 s, although odometry goes on."),
        ("silent_odometry", "No odometry came on /r1/odom for 3 s, although the simulator runs."),
        ("hang:/gazebo/pause_physics", "pause_physics did not answer"),
        ("no_robot", "cannot place the model r1"),
        ("rewind", "clock ran backwards"),
        ("nan_odometry", "Odometry has a NaN"),
        ("malformed_cloud", "cloud is malformed"),
        ("nan_cloud", "is NaN"),
    ],
)
def test_a_fault_interrupts_the_run_and_the_robot_is_stopped(rig, fault, reason):
    simulator = rig.simulator()
    run = rig.drive()
    run.wait_for_episodes()
    simulator.begin_fault(fault)
    _, episodes = run.expect_cut_short(reason)
    assert episodes[-1]["outcome"] == "interrupted"
    simulator.assert_at_rest()


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("silent_lidar+SIGKILL", "The simulator is gone. No scan came"),
        ("silent_lidar+SIGSTOP", "The simulator is frozen. No scan came"),
        ("silent_odometry+SIGKILL", "The simulator is gone. No odometry came"),
        ("hang:/gazebo/pause_physics+SIGKILL", "The simulator is gone. The service /gazebo/pause_physics failed"),
    ],
)
def test_a_simulator_lost_in_mid_step_is_named_as_the_cause(rig, fault, reason):
    simulator = rig.simulator()
    run = rig.drive()
    run.wait_for_episodes()
    simulator.begin_fault(fault)
    run.expect_cut_short(reason)


@pytest.mark.parametrize(
    ("number", "reason"),
    [(signal.SIGSTOP, "The simulator is frozen|did not answer within 3 s"), (signal.SIGKILL, "The simulator is gone")],
    ids=["frozen", "killed"],
)
def test_the_embedded_simulator_is_lost(rig, number, reason):
    run = rig.drive()
    run.wait_for_episodes()
    run.node("simulator").send_signal(number)
    header, episodes = run.expect_cut_short("")
    assert re.search(reason, header["reason"])  # It may freeze within a call, or between two.
    assert episodes[-1]["outcome"] == "interrupted"


def test_the_simulator_comes_back_without_its_robot(rig):
    simulator = rig.simulator(factor=2)
    run = rig.drive(stall_timeout=10)
    run.wait_for_episodes()
    simulator.kill()
    rig.simulator("no_robot", "silent_lidar", "silent_odometry", factor=2)
    run.expect_cut_short("")


@pytest.mark.parametrize(
    ("fault", "cause", "outcomes"),
    [
        ("flip", "flipped", ["invalid", "invalid", "goal", "goal"]),
        ("bad_reset", "from the start", ["goal", "invalid", "goal", "goal"]),
    ],
)
def test_a_spoiled_episode_is_retried_twice_and_then_invalid(rig, fault, cause, outcomes):
    rig.simulator().begin_fault(f"{fault}*6")  # It begins in the first episode, and ends with the sixth reset after.
    header, episodes = rig.drive(episodes=4).expect("invalid", 5)
    assert [episode["outcome"] for episode in episodes] == outcomes
    spoiled = [episode for episode in episodes if episode["outcome"] == "invalid"]
    assert {(episode["retries"], cause in episode["note"]) for episode in spoiled} == {(2, True)}
    assert header["summary"]["success_rate"] == 1


def test_one_flip_costs_only_a_retry(rig):
    rig.simulator().begin_fault("flip*1")
    _, episodes = rig.drive(episodes=2).expect("complete", 0)
    assert [(episode["outcome"], episode.get("retries", 0)) for episode in episodes] == [("goal", 1), ("goal", 0)]
