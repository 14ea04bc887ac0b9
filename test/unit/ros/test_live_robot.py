"""A robot's own lidar, drive and steering sign on a live simulator, and what an external controller makes of it."""

import math
import re
from itertools import groupby

import numpy as np
import pytest

from velodyne_eval.config.plan import plan_episodes, profile_for
from velodyne_eval.config.settings import Settings
from velodyne_eval.errors import PolicyFailed, SimulatorFault
from velodyne_eval.rollout.runner import Runner
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.rollout.trace import ANGULAR
from velodyne_eval.sim import robot_row
from velodyne_eval.sim.backend import BuiltinBackend
from velodyne_eval.task.beams import scan_steps
from velodyne_eval.task.contract import ONLY_SLOT, Outcome, Scenario
from velodyne_eval.task.profile import Profile

pytest.importorskip("gazebo_msgs.srv", reason="this needs ROS's Python packages")

from geometry_msgs.msg import Twist, Vector3
from local_graph import LocalGraph

from velodyne_eval.ros.live import external, inspection
from velodyne_eval.ros.live.backend import LiveBackend
from velodyne_eval.ros.nodes.server import SimulatorServer
from velodyne_eval.ros.transport.connection import Connection

AWAY = ((4.0, 4.5), (-4.0, -4.5), (-4.5, 3.0), (4.5, 1.0))
LANE = Scenario((0.3, -2.0, math.pi / 2), (0.3, 3.0), AWAY)
LASER = {"scan_type": "LaserScan", "lidar_noise_m": 0, "lidar_beams": 90, "lidar_blind_m": 0.12}
BACKWARDS_AND_UPSIDE_DOWN = {**LASER, "lidar_angles_rad": (6.2, 0), "lidar_range_m": 3.5, "lidar_left_m": 0.1}
SLUGGISH = {"drive": "limited", "drive_delay_s": 0.9, "drive_lag_s": 0.3, "linear_acceleration_m_s2": 0.15}


@pytest.fixture
def ros(monkeypatch):
    return LocalGraph(monkeypatch)


def with_keys(task, keys):
    return task.with_profile(Profile(**keys))


def serve(task):
    server = SimulatorServer(task, 0, 0.0)
    server.advertise()
    return server


def connect(task, kind=LiveBackend):
    backend = kind(task, Connection(task.profile, 0.05, Stop()))
    backend.connect(5)
    return backend


def drive(backend, steps, command=(0.5, 0.3)):
    readings = [backend.reset(ONLY_SLOT, [LANE])]
    return readings + [backend.step(ONLY_SLOT, np.array([command])) for _ in range(steps)]


@pytest.mark.parametrize("rate_hz", [None, 2, 5, 10, 40])
def test_the_node_gives_the_readings_of_the_fast_path(ros, task, rate_hz):
    keys = {**BACKWARDS_AND_UPSIDE_DOWN, "drive": "limited", "drive_delay_s": 0.1, "cmd_vel_turn_sign": 1}
    task = with_keys(task, {**keys, "lidar_rate_hz": rate_hz})
    serve(task)
    for live, fast in zip(drive(connect(task), 11), drive(BuiltinBackend(task, 0), 11)):
        assert live.time_s == pytest.approx(fast.time_s)
        assert live.pose == pytest.approx(fast.pose, abs=1e-6)
        assert live.bins_m == pytest.approx(fast.bins_m, abs=1e-3)
    assert ros.heard["/r1/cmd_vel"][-1].angular.z == -0.3
    scan = ros.heard["/velodyne_points"][-1]
    assert (scan.angle_min, scan.angle_max, len(scan.ranges)) == pytest.approx((-6.2, 0, 90))
    assert (scan.range_min, scan.range_max, scan.scan_time) == pytest.approx((0.12, 3.5, 1 / (rate_hz or 10)))
    gap = scan.header.stamp - ros.heard["/velodyne_points"][-2].header.stamp
    assert gap.to_sec() == pytest.approx(scan.scan_time)


@pytest.mark.parametrize("rate_hz", [0.7, 3, 5.5, 7.3, 15, 70])
def test_a_rate_that_is_no_multiple_of_the_step_scans_when_the_fast_path_does_and_repeats(ros, task, rate_hz):
    task = with_keys(task, {**LASER, "lidar_rate_hz": rate_hz, "lidar_noise_m": 0.01, "drive": "limited"})
    serve(task)
    backend = connect(task)
    first, again = drive(backend, 16), drive(backend, 16)
    assert [each.time_s[0] for each in first] == pytest.approx(np.arange(17) * 0.1)
    held_steps = [len(list(same)) for _, same in groupby(each.bins_m.tolist() for each in first)]
    assert held_steps == np.unique(scan_steps(task.profile, np.arange(17)), return_counts=True)[1].tolist()
    assert first[0].scan_age_s == 0
    assert [each.bins_m.tolist() for each in first] == [each.bins_m.tolist() for each in again]


def test_a_slow_lidar_that_stops_is_a_fault(ros, task):
    task = with_keys(task, {**LASER, "lidar_rate_hz": 2})
    server = serve(task)
    backend = connect(task)
    drive(backend, 0)
    server.publish_scan = lambda _: None
    for _ in range(4):
        backend.step(ONLY_SLOT, np.zeros((1, 2)))
    with pytest.raises(SimulatorFault, match="No scan came"):
        backend.step(ONLY_SLOT, np.zeros((1, 2)))


def test_an_episode_begins_at_rest_with_no_command_on_its_way(ros, task):
    task = with_keys(task, {**LASER, **SLUGGISH})
    server = serve(task)
    put_robot = server._put_robot

    def keep_the_drive_going(pose, repeat=0):  # As on Gazebo, where a teleport does not reach the motors' driver.
        before = server.robot[0].copy()
        put_robot(pose, repeat)
        server.robot[0, robot_row.DELAYED :] = before[robot_row.DELAYED :]
        server.robot[0, robot_row.SPEED] = before[robot_row.SPEED]

    server._put_robot = keep_the_drive_going
    backend = connect(task)
    for steps in (3, 70):  # It has not yet begun to move; it needs six seconds to stop.
        drive(backend, steps, (1.0, 0.0))
        assert drive(backend, 15, (0.0, 0.0))[-1].pose[0] == pytest.approx(LANE.start, abs=0.001)
    drive(backend, 3, (1.0, 0.0))
    backend.close()
    assert not server.robot[0, robot_row.DELAYED : -4].any()


def first_failure(task, monkeypatch, robot_keys, profile_keys):
    monkeypatch.setattr(inspection.graph, "topic_type", lambda _: None)
    monkeypatch.setattr(inspection, "survey_scenarios", lambda *_: [LANE])
    serve(with_keys(task, {**LASER, **robot_keys}))
    settings = Settings(episodes=1)
    plan = plan_episodes(with_keys(task, {**LASER, **profile_keys}), settings, 1)
    look = inspection.Inspection(settings, plan, Stop(), lambda: None)
    checks = (check for stage in (look._topics, look._behaviour) for check in stage())
    return next((check.complaint() for check in checks if not check.passed), "")


CRAWLING = {**SLUGGISH, "angular_acceleration_rad_s2": 0.05, "drive_speed_limit": (0.1, 0.08), "lidar_rate_hz": 5}


@pytest.mark.parametrize(
    ("robot", "profile", "complaint"),
    [
        (CRAWLING, CRAWLING, "^$"),
        ({"steering_sign": 1}, {"cmd_vel_turn_sign": 1}, "^$"),
        ({"steering_sign": 1}, {}, "^steering: .* robot anticlockwise.*`cmd_vel_turn_sign: 1`.*`steering_sign: 1`"),
        ({}, {"cmd_vel_turn_sign": 1}, "^steering: .* robot clockwise.*`cmd_vel_turn_sign: -1`"),
        ({"step_s": 0.2}, {}, "^timing: .*`lidar_rate_hz: 5`"),
        ({}, {"lidar_rate_hz": 5}, "^lidar_rate: the lidar makes 10 scans"),
        ({"lidar_angles_rad": (0, 6.266)}, {"lidar_angles_rad": (0, 6.28)}, "^$"),
        ({}, {"lidar_angles_rad": (0, 6.28)}, "^beams: .* 90 beams over 3.140 rad"),
    ],
)
def test_readiness_holds_the_robot_to_its_profile(ros, task, monkeypatch, robot, profile, complaint):
    assert re.search(complaint, first_failure(task, monkeypatch, robot, profile))


def controlled(ros, task, monkeypatch, answer, **keys):
    """Return a runner whose controller answers each odometry with `answer(goals so far, steps since the last)`."""
    monkeypatch.setattr(external, "_DELIVERY_WALL_S", 0)
    monkeypatch.setattr(external, "_PLANNING_S", 0.2)
    profile = Profile(**{**BACKWARDS_AND_UPSIDE_DOWN, "controller_wait_s": 0.001, **keys})
    task = task.with_profile(profile_for("external", profile))
    serve(task)
    steps = []

    def control(_):
        if steps:
            steps[-1] += 1
            twist = answer(len(steps), steps[-1])
            if twist:
                ros.publish("/cmd_vel", twist)

    ros.callbacks["/move_base_simple/goal"].append(lambda _: steps.append(0))
    ros.callbacks["/odom"].append(control)
    backend = connect(task, external.ControlledBackend)
    return Runner(task, backend, backend, 25, Stop())


TURN = Twist(angular=Vector3(z=0.5))


def test_a_controller_gets_each_scan_once_with_the_lasers_own_beams(ros, task, monkeypatch):
    crab = Twist(linear=Vector3(y=0.1))
    runner = controlled(ros, task, monkeypatch, lambda _, step: crab if step > 20 else TURN, lidar_rate_hz=5)
    (played,) = runner.play(0, [LANE])
    assert runner.backend.answers()[1:] == (0, 0, 6)
    stamps_s = [scan.header.stamp.to_sec() for scan in ros.heard["/scan"]]
    assert np.diff(stamps_s[-13:]) == pytest.approx(0.2)
    ours, own = ros.heard["/scan"][-1], ros.heard["/velodyne_points"][-1]
    assert (ours.angle_min, ours.angle_max, ours.range_max) == pytest.approx((0, 6.2, 3.5), abs=1e-6)
    assert ours.ranges == own.ranges[::-1]
    assert played.outcome is Outcome.TIME_LIMIT


def test_a_controller_that_falls_silent_while_turning_is_braked_and_may_go_on(ros, task, monkeypatch):
    runner = controlled(ros, task, monkeypatch, lambda _, step: None if 3 < step <= 20 else TURN)
    (played,) = runner.play(0, [LANE])
    assert played.trace[1:, ANGULAR].tolist() == [-0.5] * 8 + [0] * 12 + [-0.5] * 5
    assert runner.backend.answers().unanswered_steps == 17


def test_a_goal_without_a_plan_costs_its_episode_unless_the_controller_is_gone(ros, task, monkeypatch):
    runner = controlled(ros, task, monkeypatch, lambda goals, _: TURN if goals == 1 else None)
    list(runner.play(0, [LANE]))
    (played,) = runner.play(1, [LANE])
    assert (played.outcome, runner.backend.answers().unanswered_steps) == (Outcome.TIME_LIMIT, 25)
    goal_listeners = ros.callbacks["/move_base_simple/goal"]
    goal_listeners.append(lambda _: goal_listeners.clear())
    with pytest.raises(PolicyFailed, match="has left /move_base_simple/goal"):
        list(runner.play(2, [LANE]))


def test_a_controller_that_hangs_ends_the_run_at_the_third_goal_in_a_row(ros, task, monkeypatch):
    monkeypatch.setattr(external, "_SILENT_WALL_S", 0.001)
    runner = controlled(
        ros, task, monkeypatch, lambda goals, step: Twist() if (goals, step) in {(1, 1), (3, 1)} else None
    )
    for episode in range(5):
        list(runner.play(episode, [LANE]))
    with pytest.raises(PolicyFailed, match="no command for 3 goals in a row"):
        list(runner.play(5, [LANE]))


@pytest.mark.parametrize(("wait_s", "last_wait_s"), [(0.5, 0.01), (2, 2)])
def test_a_raised_wait_holds_after_a_long_silence_too(ros, task, monkeypatch, wait_s, last_wait_s):
    backend = controlled(ros, task, monkeypatch, lambda *_: None, controller_wait_s=wait_s).backend
    waits_s = []
    monkeypatch.setattr(backend, "_await_command", waits_s.append)
    for _ in range(12):
        backend.act(np.zeros((1, backend.state_size)))
    assert waits_s == [wait_s] * 10 + [last_wait_s] * 2
