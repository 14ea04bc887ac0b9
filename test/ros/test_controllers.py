"""External controllers, and the drive node."""

import json
import signal
import sys
from pathlib import Path

import pytest
import rospy
import torch
from conftest import until
from geometry_msgs.msg import PoseStamped, Twist
from std_srvs.srv import Empty
from support import ROOT, read_run, save

from velodyne_eval.policy.loader import DEMO_PATH
from velodyne_eval.ros.transport import graph
from velodyne_eval.ros.transport.messages import make_pose

DRIVE = "roslaunch", "velodyne_eval", "drive.launch", f"load_path:={DEMO_PATH}"


def score(rig, habit, repeat=2, stall_timeout=4, keys="controller_wait_s: 0.2", **arguments):
    """The goal is to the left of the start's heading, so a wrong steering sign would miss it."""
    entry = {"start": [0.3, -2.0, 1.0], "goal": [0.3, -0.2], "boxes": [[4, 4.5], [-4, -4.5], [-4.5, 3], [4.5, 1]]}
    (rig.folder / "turn.json").write_text(json.dumps({"scenarios": [{**entry, "repeat": repeat}]}))
    (rig.folder / "quick.yaml").write_text(keys)
    rig.run(sys.executable, Path(__file__).with_name("simple_controller.py"), habit)
    settings = {"scenarios": "turn.json", "profile": "quick.yaml", "no_report": "true", "stall_timeout": stall_timeout}
    return rig.evaluate(policy="external", **settings, **arguments)


def test_the_drive_node_scores_as_its_actor_does(rig):
    rig.run(*DRIVE, "stale_timeout:=5")
    header, driven = rig.evaluate("driven", policy="external", episodes=20, max_steps=200).expect("complete", 0)
    _, direct = rig.cli("--episodes=20", "--max-steps=200", "--no-report", output="direct").expect("complete", 0)
    assert (header["policy"], header["simulator"], header["notices"]) == ("external", "builtin", [])
    assert sum(ours["outcome"] == theirs["outcome"] for ours, theirs in zip(driven, direct)) >= 18
    assert sorted(abs(ours["steps"] - theirs["steps"]) for ours, theirs in zip(driven, direct))[14] <= 3
    assert {each["unanswered_steps"] for each in driven} == {0}
    assert all(isinstance(each["latency_s"], float) for each in driven if each["steps"] > 1)
    assert "latency" in (rig.folder / "driven" / "report.html").read_text()


def test_the_drive_node_stacks_states_reads_its_speed_and_drives_wheels(rig, listen):
    """Both wheels follow the older frame's speed, and the left one the newer frame's, so that a command shows both."""
    weights = torch.zeros(2, 10)  # Each frame is four bins and the speed.
    weights[:, 4] = 0.5
    weights[0, 9] = -0.1
    actor = save({"a.weight": weights, "a.bias": torch.tensor([-0.8, -0.6])}, rig.folder / "wheels.pth")
    keys = {"state": ["bins", "linear_speed"], "bins": 4, "history": 2, "bin_reduction": "median", "action": "wheels"}
    keys.update(actor_layers=["a"], hidden_widths=[], output="linear", steering_sign=1, controller_topic="/r1/cmd_vel")
    (rig.folder / "robot.yaml").write_text(json.dumps(keys))
    (rig.folder / "usual.yaml").write_text("steering_sign: 1\n")
    rig.run("roslaunch", "velodyne_eval", "simulator.launch", "profile:=usual.yaml")
    rig.run(*DRIVE[:-1], f"load_path:={actor}", "profile:=robot.yaml", "stale_timeout:=5")
    sent = listen("/r1/cmd_vel", Twist)
    goals = rospy.Publisher("/move_base_simple/goal", PoseStamped, queue_size=1)
    until(lambda: goals.get_num_connections() and graph.provider("/gazebo/reset_world"), "the nodes")
    goals.publish(PoseStamped(pose=make_pose(0, 3, 0)))
    until(lambda: sum(each != Twist() for each in sent) >= 15, "fifteen commands")
    goals.unregister()
    commands = [(each.linear.x, each.angular.z) for each in sent if each != Twist()][:15]
    speeds = [(0.3 * turn - 0.1) / 0.05 for _, turn in commands]
    earlier = [(forward - 0.15 + 0.025 * speed) / 0.25 for (forward, _), speed in zip(commands, speeds)]
    assert earlier[1:] == pytest.approx(speeds[:-1], abs=1e-4)
    assert speeds[-1] == pytest.approx(0.15 / 0.775, abs=0.02)  # Where the command equals the speed.


def test_the_drive_node_finds_its_local_goal_in_the_world_that_it_is_given(rig, listen):
    """The policy's turn is the local goal's distance, and it never moves forward."""
    actor = save({"a.weight": torch.tensor([[0.0, 0], [1, 0]]), "a.bias": torch.zeros(2)}, rig.folder / "local.pth")
    keys = {"state": ["local_goal"], "local_goal_m": 0.2, "action": "command", "output": "linear"}
    keys.update(actor_layers=["a"], hidden_widths=[], steering_sign=1, controller_topic="/r1/cmd_vel")
    (rig.folder / "robot.yaml").write_text(json.dumps(keys))
    rig.run("roslaunch", "velodyne_eval", "simulator.launch")
    rig.run(*DRIVE[:-1], f"load_path:={actor}", "profile:=robot.yaml", "world:=reference-v1", "stale_timeout:=5")
    sent = listen("/r1/cmd_vel", Twist)
    goals = rospy.Publisher("/move_base_simple/goal", PoseStamped, queue_size=1)
    until(lambda: goals.get_num_connections() and graph.provider("/gazebo/reset_world"), "the nodes")
    goals.publish(PoseStamped(pose=make_pose(0, 3, 0)))
    until(lambda: any(each != Twist() for each in sent), "a command")
    goals.unregister()
    assert next(each.angular.z for each in sent if each != Twist()) == pytest.approx(0.2, abs=1e-3)


def test_a_controller_gets_the_goal_tf_a_scan_and_the_clock_and_what_was_altered_is_said(rig):
    header, episodes = score(rig, "slow").expect("complete", 0)
    assert [each["outcome"] for each in episodes] == ["goal", "goal"]
    assert all(each["unanswered_steps"] >= each["steps"] // 3 for each in episodes)
    assert ["its last command stood" in header["notices"][0], "clipped" in header["notices"][1]] == [True, True]
    assert "the robot cannot move sideways" in header["notices"][2]
    assert all(each["sideways_steps"] == each["steps"] for each in episodes)


@pytest.mark.parametrize(("habit", "reason"), [("mute", "never answered"), ("freezes", "frozen"), ("dies", "has left")])
def test_a_controller_that_does_not_answer_is_a_fault_and_no_score(rig, habit, reason):
    header, _ = score(rig, habit).expect("incomplete", 5, reason)
    assert header["summary"]["scored"] == 0


def test_a_controller_that_hangs_while_its_node_lives_ends_the_run(rig):
    keys = "controller_wait_s: 0.05\nstep_s: 0.5\nmax_steps: 12"  # Long steps shorten the wait for each goal.
    run = score(rig, "hangs", repeat=6, stall_timeout=2, keys=keys)
    header, _ = run.expect("incomplete", 5, "no command for 3 goals in a row")
    assert header["summary"]["scored"] in (3, 4)  # It hangs in its first episode or its second.


def test_without_a_controller_the_run_is_blocked(rig):
    rig.cli("--policy=external", "--ready-timeout=20").expect("blocked", 4, "/cmd_vel is published by no running node")


def test_the_users_own_code_drives_through_the_nodes(rig):
    run = rig.evaluate(policy=f"{ROOT}/examples/smoothed_policy.py:Smoothed", episodes=2, label="Smooth", no_report=1)
    assert run.expect("complete", 0)[0]["summary"]["goal"] == 2
    assert read_run(run.folder)[0]["label"] == "Smooth"


def test_the_drive_node_commands_zero_at_the_goal_on_a_stale_sensor_and_at_shutdown(rig, listen):
    def send_goal(y, frame="odom"):
        goal = PoseStamped(pose=make_pose(0, y, 0))
        goal.header.frame_id = frame
        goals.publish(goal)

    def moving():
        return bool(sent) and sent[-1] != Twist()

    (rig.folder / "robot.yaml").write_text("controller_topic: /r1/cmd_vel\n")
    (rig.folder / "usual.yaml").write_text("steering_sign: 1\n")
    (rig.folder / "laser.yaml").write_text("scan_type: LaserScan\nlidar_angles_rad: [6.28, 0]\nlidar_rate_hz: 5\n")
    rig.run("roslaunch", "velodyne_eval", "simulator.launch", "profile:=usual.yaml,laser.yaml")
    node, sent = rig.run(*DRIVE, "profile:=robot.yaml,laser.yaml", "open_floor:=false"), listen("/r1/cmd_vel", Twist)
    goals = rospy.Publisher("/move_base_simple/goal", PoseStamped, queue_size=1)
    until(lambda: goals.get_num_connections() and graph.provider("/gazebo/reset_world"), "the nodes")
    send_goal(1, "map")
    until(lambda: "RViz's fixed frame" in node.text, "a refusal")
    assert not moving()
    send_goal(1)
    until(moving, "the robot to start")
    rospy.ServiceProxy("/gazebo/pause_physics", Empty)()
    until(lambda: not moving() and "No new odometry" in node.text, "a stop")
    rospy.ServiceProxy("/gazebo/unpause_physics", Empty)()
    until(lambda: "At the goal." in node.text and not moving(), "the goal")
    send_goal(-2)
    until(moving, "the robot to start again")
    node.send(signal.SIGINT)
    node.wait()
    until(lambda: not moving(), "the last command, which is zero")
    assert "Traceback" not in node.text
    assert "tf does not join" not in node.text
    goals.unregister()
