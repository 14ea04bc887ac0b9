"""Whole runs that go well, or that the user ends."""

import json
import shutil
import signal
import subprocess

import numpy as np
import pytest
import rospy
from conftest import LAUNCHER, until
from std_srvs.srv import Trigger
from support import CASES, DATA, read_run, save_constant_actor
from visualization_msgs.msg import MarkerArray

from velodyne_eval import msg
from velodyne_eval.rollout.trace import FIRST_BIN, LINEAR, X
from velodyne_eval.sim.backend import BuiltinBackend
from velodyne_eval.store.reader import Run
from velodyne_eval.task.sampling import sample_scenarios
from velodyne_eval.task.task import Task


@pytest.mark.cold
def test_plain_roslaunch_completes_and_publishes(rig, listen):
    results, statuses = listen("/eval/episode", msg.EpisodeResult), listen("/eval/status", msg.RunStatus)
    verdicts, markers = listen("/eval/readiness", msg.Readiness), listen("/eval/markers", MarkerArray)
    run = rig.evaluate(command=["roslaunch", "velodyne_eval", "evaluate.launch"], episodes=10, sed=3)
    header, episodes = run.expect("complete", 0)

    assert (header["simulator"], header["policy"], len(episodes)) == ("builtin", "demo", 10)
    assert header["summary"]["goal"] >= 7
    for words in ("DEMO actor", "built-in simulator (not Gazebo)", "95% interval", "remaining", "sed is not an"):
        assert words in run.text
    assert (run.folder / "report.html").exists()
    assert [(each.episode, each.outcome, each.steps, each.simulator) for each in results] == [
        (each["episode"], each["outcome"], each["steps"], "builtin") for each in episodes
    ]
    assert (statuses[-1].state, statuses[-1].goal) == ("complete", header["summary"]["goal"])
    assert verdicts[-1].ready
    assert verdicts[-1].checks[0].name == "artifact"
    assert all(check.passed and check.remedy for check in verdicts[-1].checks)
    assert {marker.ns for marker in markers[-1].markers} == {"goal", "path", "linear", "angular"}


def test_a_killed_run_resumes_to_the_same_episodes(rig):
    settings = {"policy": "reactive", "episodes": 8, "max_steps": 60, "seed": "010", "no_report": "true"}
    whole = rig.evaluate("whole", **settings)
    assert whole.expect("complete", 0)[0]["seed"] == 10

    killed = rig.evaluate("killed", **settings)
    killed.wait_for_episodes(2)
    killed.kill()
    assert read_run(killed.folder)[0]["status"] == "incomplete"
    with (killed.folder / "episodes.jsonl").open("a") as lines:
        lines.write('{"episode":')
    rig.evaluate("killed", resume="true").expect("complete", 0)
    for name in ("episodes.jsonl", "trajectories.f32"):
        assert (killed.folder / name).read_bytes() == (whole.folder / name).read_bytes()


def test_a_resumed_run_goes_on_by_the_path_that_began_it(rig):
    shutil.copytree(DATA / "format_1", rig.folder, dirs_exist_ok=True)
    launched = rig.evaluate("killed", resume="true")
    header, episodes = launched.expect("complete", 0)
    assert header["through"] == "in_process" and "Ready." not in launched.text
    assert [each["return"] for each in episodes] == [each["return"] for each in read_run(rig.folder / "complete")[1]]

    header, whole = read_run(rig.folder / "over_ros")
    (rig.folder / "over_ros" / "run.json").write_text(json.dumps({**header, "status": "incomplete", "summary": None}))
    lines = rig.folder / "over_ros" / "episodes.jsonl"
    lines.write_bytes(b"".join(lines.read_bytes().splitlines(keepends=True)[:2]))
    header, episodes = rig.cli("--resume", output="over_ros").expect("complete", 0)
    assert (header["through"], header["simulator"]) == ("ros", "builtin")
    assert [each["return"] for each in episodes] == pytest.approx([each["return"] for each in whole], abs=1e-3)


def test_without_noise_the_nodes_see_the_fast_paths_bins(rig):
    (rig.folder / "quiet.yaml").write_text("lidar_noise_m: 0\n")
    rig.simulator().kill()  # Leaves dead names on the master, which must not pass for a simulator.
    run = rig.evaluate(policy="reactive", episodes=5, max_steps=80, profile="quiet.yaml", no_report="true")
    _, episodes = run.expect("complete", 0)
    task = Task.load(profile=rig.folder / "quiet.yaml")
    traces = np.split(Run(run.folder).traces, np.cumsum([each["steps"] + 1 for each in episodes]))
    for scenario, trace in zip(sample_scenarios(task, 0, range(5)), traces):
        expected = BuiltinBackend(task, 0).bins_along(scenario, trace[:, X:LINEAR])
        assert np.abs(expected - trace[:, FIRST_BIN:]).max() < 1e-3


def test_another_robot_with_a_laser_scan_by_profile_alone(rig):
    (rig.folder / "my robot.yaml").write_text(
        "robot_model: burger\nscan_topic: /base_scan\nscan_type: LaserScan\nodom_topic: /wheels/odom\n"
        "cmd_vel_topic: /wheels/cmd\nreset_service: /sim/reset\ncmd_vel_turn_sign: 1\n"
        "lidar_angles_rad: [6.28, 0]\nlidar_rate_hz: 5\ndrive: limited\ndrive_delay_s: 0.1\n"
    )
    (rig.folder / "policy.yaml").write_text("bins: 24\n")
    profiles = "policy.yaml,my robot.yaml"
    rig.run("roslaunch", "velodyne_eval", "simulator.launch", f"profile:={profiles}", "real_time_factor:=0")
    topics = until(lambda: "/base_scan" in (found := dict(rospy.get_published_topics())) and found, "the scan")
    assert topics["/base_scan"] == "sensor_msgs/LaserScan"
    run = rig.drive(episodes=3, profile=profiles)
    header, _ = run.expect("complete", 0)
    assert header["summary"]["goal"] == 3
    assert header["contract"]["overrides"]["scan_type"] == "LaserScan"
    assert "NOT the reference profile" in run.text


def test_a_missed_threshold_exits_1(rig):
    save_constant_actor(rig.folder / "models" / "idle_actor.pth", -1, 0)
    run = rig.evaluate(
        model_dir="models", model_name="idle", episodes=2, max_steps=5, min_success=0.5, no_report="true"
    )
    header, episodes = run.expect("complete", 1)
    assert [(each["outcome"], each["steps"]) for each in episodes] == [("time_limit", 5)] * 2
    assert header["checkpoint"]["path"] == str(rig.folder / "models" / "idle_actor.pth")


def test_a_step_is_one_scan_period_at_a_high_real_time_factor(rig):
    rig.simulator(factor=100)
    _, episodes = rig.drive(episodes=5).expect("complete", 0)
    assert np.median([each["step_time_s"] for each in episodes]) == pytest.approx(0.1, abs=0.01)


def test_the_deadline(rig):
    simulator = rig.simulator(factor=2)
    _, episodes = rig.drive(deadline=4).expect_cut_short("deadline of 4 s", kept=0)  # A busy machine finishes none.
    assert episodes[-1]["outcome"] == "interrupted"
    simulator.assert_at_rest()


def test_rosservice_call_abort_brakes_the_robot(rig):
    simulator = rig.simulator(factor=1)
    run = rig.drive()
    run.wait_for_episodes(1)
    subprocess.run(["rosservice", "call", "/eval/abort"], check=True, timeout=30)
    _, episodes = run.expect_cut_short("/eval/abort", kept=1)
    assert episodes[-1]["outcome"] == "interrupted"
    simulator.assert_at_rest()


def test_abort_while_the_clock_is_frozen(rig):
    simulator = rig.simulator()
    run = rig.drive(stall_timeout=600)
    run.wait_for_episodes()
    simulator.begin_fault("frozen_clock")
    until(lambda: simulator.state()["withheld_ticks"], "the evaluator to ask for a step that never comes")
    assert rospy.ServiceProxy("/eval/abort", Trigger)().success
    run.expect_cut_short("/eval/abort")
    assert simulator.state()["command"] == [0, 0]


def test_the_command_line_starts_a_launch_file_and_stops_it(rig):
    assets = rig.folder / "assets"
    assets.mkdir()
    (assets / "mine.launch").write_text(
        '<launch><node pkg="velodyne_eval" type="faulty_simulator.py" name="mine" args="0 anonymous"/></launch>'
    )
    words = "--scenario-launch", "mine.launch", "--assets-dir", "assets", "--episodes", 2, "--no-report"
    header, episodes = rig.cli(*words).expect("complete", 0)
    assert (header["simulator"], len(episodes)) == ("gazebo", 2)

    run = rig.drive("by_nodes", scenario_launch="assets/mine.launch")
    run.wait_for_episodes()
    run.send(signal.SIGINT)
    assert run.expect_cut_short("Ctrl-C")[0]["simulator"] == "gazebo"


@pytest.mark.parametrize(
    ("word", "complaint"),
    [
        ("episode:=3", "Unknown argument episode."),
        ("episodes=3", "written as in episodes:=10"),
        ("episodes:=0", "episodes"),
        ("max_steps:=501", "500"),
        ("model_dir:=", "Give a plain value"),
    ],
)
def test_bad_arguments_exit_2_and_write_nothing(rig, word, complaint):
    launcher = rig.run(*LAUNCHER, word)
    assert launcher.wait() == 2
    assert complaint in launcher.text
    assert not (rig.folder / "runs").exists()


def test_an_output_folder_in_use_is_left_alone(rig):
    (rig.folder / "run").mkdir()
    (rig.folder / "run" / "run.json").write_text("mine")
    assert rig.evaluate().wait() == 2
    rig.evaluate(command=["roslaunch", "velodyne_eval", "evaluate.launch"]).wait()
    assert [(path.name, path.read_text()) for path in (rig.folder / "run").iterdir()] == [("run.json", "mine")]


def test_contact_is_judged_from_odometry_and_repeats_differ(rig):
    (rig.folder / "s.yaml").write_text(
        "scenarios: [{start: [-2, 0, 0], goal: [2, 0]}, {start: [-2, 3, 0], goal: [-1, 4], repeat: 3}]"
    )
    settings = {"world": CASES / "low_kerb.world", "profile": CASES / "laser.yaml", "max_steps": 60}
    header, episodes = rig.drive(episodes=4, scenarios="s.yaml", **settings).expect("complete", 0)
    assert [(each["contact"], each["hit"]) for each in episodes] == [(True, "kerb"), *[(False, None)] * 3]
    assert (header["summary"]["contacts"], header["summary"]["scenarios"]) == (1, 2)
    assert len({each["min_clearance_m"] for each in episodes[1:]}) == 3


def test_with_unmodelled_parts_contact_is_said_to_be_unknown(rig):
    world = (CASES / "low_kerb.world").read_text().replace("</world>", '<actor name="walker"/></world>')
    (rig.folder / "my.world").write_text(world)
    run = rig.evaluate(episodes=1, max_steps=2, policy="reactive", world="my.world", accept_unmodelled="true")
    assert run.expect("complete", 0)[1][0]["contact"] is None and "cannot be judged" in run.text


def test_a_scan_whose_range_min_hides_collisions_makes_contact_count(rig):
    rig.simulator("short_sighted")
    run = rig.evaluate(policy="random", episodes=4, profile=CASES / "laser.yaml", no_report="true")
    header, episodes = run.expect("complete", 0)
    assert header["collision_rule"] == "either" and "range_min is 0.4 m" in run.text
    assert [(each["outcome"], each["contact"]) for each in episodes] == [("collision", True)] * 4


def test_a_refused_launch_marks_its_junit_file(rig):
    for command in (LAUNCHER, ["roslaunch", "velodyne_eval", "evaluate.launch"]):
        (rig.folder / "j.xml").write_text("<testsuites/>")
        rig.evaluate(command=command, episodes=0, junit="j.xml").wait()
        assert "<error" in (rig.folder / "j.xml").read_text()
