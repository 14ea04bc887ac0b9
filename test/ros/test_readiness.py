"""Whatever is wrong before the first episode blocks the run, with no score."""

import signal

import pytest
from conftest import await_heartbeats, until
from support import random_tensors, save

from velodyne_eval import msg
from velodyne_eval.ros.transport import graph


def failed_check(header):
    (check,) = [check for check in header["readiness"] if not check["passed"]]
    assert check["remedy"]
    return check["name"]


def test_the_evaluator_does_nothing_until_the_simulator_is_found_ready(rig, listen):
    statuses = listen("/eval/status", msg.RunStatus)
    run = rig.drive(episodes=2, simulator="gazebo", ready_timeout=600)
    until(lambda: statuses and graph.publishers("/eval/readiness"), "the nodes")
    checker = run.node("readiness_checker")
    checker.send_signal(signal.SIGSTOP)
    simulator = rig.simulator("anonymous")
    await_heartbeats(statuses)
    assert {status.state for status in statuses} == {"waiting"}
    assert (graph.publishers("/r1/cmd_vel"), simulator.state()["calls"], run.recorded()) == ([], 0, 0)
    checker.send_signal(signal.SIGCONT)
    assert run.expect("complete", 0)[0]["summary"]["goal"] == 2


def test_a_rejected_checkpoint_never_touches_the_simulator(rig):
    simulator = rig.simulator()
    save({**random_tensors(), "extra": random_tensors()["layer_3.bias"]}, rig.folder / "TD3_velodyne_actor.pth")
    header, _ = rig.evaluate(model_dir=".").expect("rejected", 3, "extra keys extra")
    assert failed_check(header) == "artifact"
    assert simulator.state()["calls"] == 0


def test_no_simulator(rig):
    header, _ = rig.drive(simulator="gazebo", ready_timeout=2).expect("blocked", 4, "nothing serves")
    assert (failed_check(header), header["simulator"]) == ("services", None)


@pytest.mark.parametrize(
    ("fault", "check", "reason"),
    [
        ("silent_lidar", "lidar", "/velodyne_points has none"),
        ("silent_odometry", "odometry", "/r1/odom has none"),
        ("hang:/gazebo/reset_world", "reset", "did not answer"),
        ("no_robot", "robot", "r1 missing"),
        ("no_box", "boxes", "cardboard_box_2 missing"),
        ("bad_reset", "reset", "from the start"),
        ("standard_steering", "steering", "steering_sign: 1"),
        ("slow_lidar", "timing", "step_s"),
        ("extra_obstacle", "world", "world:="),
    ],
)
def test_a_faulty_simulator_blocks(rig, fault, check, reason):
    rig.simulator(fault)
    header, _ = rig.drive(ready_timeout=2).expect("blocked", 4, reason)
    assert failed_check(header) == check


def test_stale_scans_after_a_teleport_are_not_believed(rig):
    rig.simulator("stale_scan")
    assert rig.drive(episodes=2).expect("complete", 0)[0]["summary"]["goal"] == 2


def test_the_built_in_simulator_cannot_pass_for_gazebo(rig):
    rig.simulator()
    rig.drive(simulator="gazebo").expect("blocked", 4, "builtin is on this master")
    rig.cli("--simulator", "gazebo", "--policy", "reactive", output="cli").expect("blocked", 4, "builtin is on")


def test_where_another_simulator_is_up_the_built_in_one_refuses(rig):
    simulator = rig.simulator("anonymous")
    rig.drive(simulator="builtin").expect("blocked", 4, "gazebo is on this master")
    alone = rig.run("roslaunch", "velodyne_eval", "simulator.launch")
    alone.wait()
    assert "already serves" in alone.text
    assert graph.provider("/gazebo/reset_world") == "/faulty_simulator"
    assert simulator.process.poll() is None


def test_a_bare_launch_name_is_not_sought_in_the_current_folder(rig):
    (rig.folder / "mine.launch").write_text("<launch/>")
    assert (
        failed_check(rig.drive(scenario_launch="mine.launch").expect("blocked", 4, "assets_dir")[0]) == "launch_asset"
    )


def test_a_launch_file_that_fails_blocks_at_once(rig):
    (rig.folder / "mine.launch").write_text('<launch><include file="$(find no_such_package)/a.launch"/></launch>')
    rig.drive(scenario_launch="./mine.launch", ready_timeout=600).expect("blocked", 4, "no_such_package")


def test_doctor_names_what_is_missing(rig):
    before = rig.run("velodyne-eval", "doctor")
    assert before.wait() == 0
    assert "served by no running node" in before.text
    simulator = rig.simulator("anonymous")
    after = rig.run("velodyne-eval", "doctor", "--simulator", "gazebo")
    assert after.wait() == 0
    assert "Attaching to a running Gazebo: ready" in after.text
    assert simulator.state()["calls"] == 0
