"""The drive node on a robot whose lidar is blind, slow, or mounted any way."""

import logging
import math

import numpy as np
import pytest

from velodyne_eval.policy.base import Policy
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.task.profile import Profile

pytest.importorskip("gazebo_msgs.srv", reason="this needs ROS's Python packages")

import rospy
from geometry_msgs.msg import PoseStamped, Quaternion, Twist
from local_graph import LocalGraph, cloud
from nav_msgs.msg import Odometry
from sensor_msgs.msg import LaserScan
from tf2_msgs.msg import TFMessage

from velodyne_eval.ros.nodes import drive, robot_lidar, robot_steps
from velodyne_eval.ros.transport import connection, graph
from velodyne_eval.ros.transport.messages import make_pose, make_transform

BEAMS = 36
INCREMENT_RAD = math.tau / BEAMS
LAST_RAD = math.tau - INCREMENT_RAD
POST_RAD = math.radians(60)  # On the robot, so in the last of four bins.
SEEN = [5, 5, 5, 1]


class Forwards(Policy):
    """Drives straight on, and keeps the bins that it was given."""

    state_size = 8

    def __init__(self):
        self.bins = []

    def act(self, states):
        self.bins.append(states[0, :4].round(3).tolist())
        return np.array([[0.0, 0.5]])


class Robot:
    """Sends a driver its goal and its senses, step by step."""

    def __init__(self, ros, open_floor=False, **keys):
        self.ros, self.policy, self.steps = ros, Forwards(), 0
        profile = Profile(**{"scan_type": "LaserScan", "bins": 4, "lidar_beams": BEAMS, "max_range_m": 5, **keys})
        self.driver = drive.Driver(profile, self.policy, None, 0.001, Stop(), open_floor)
        ros.publish("/move_base_simple/goal", PoseStamped(pose=make_pose(5, 0, 0)))

    def mount(self, yaw_rad=0.0, upside_down=False, forward_m=0.125):
        """The chain has a moving link, a static one, and a frame that odometry's child hangs from."""
        flip = make_pose(0, 0, 0)
        if upside_down:
            flip.orientation = Quaternion(x=1)
        moving = [("/chassis", "bracket", make_pose(forward_m, 0, yaw_rad))]
        static = [("chassis", "base", make_pose(0, 0, 0, -0.1)), ("bracket", "/laser", flip)]
        for topic, links in (("/tf", moving), ("/tf_static", static)):
            self.ros.publish(topic, TFMessage([make_transform(rospy.Time(), *link) for link in links]))

    def drives(self, scan, scan_ahead_s=0):
        """Take a step with this scan, if any, and return whether the command is to move."""
        self.steps += 1
        odometry = Odometry(child_frame_id="base")
        odometry.pose.pose = make_pose(0, 0, 0)
        odometry.header.stamp = rospy.Time(secs=10, nsecs=self.steps * 100_000_000)
        self.ros.publish("/r1/odom", odometry)
        if scan:
            scan.header.stamp, scan.header.frame_id = odometry.header.stamp + rospy.Duration(scan_ahead_s), "laser"
            self.ros.publish("/velodyne_points", scan)
        commands = len(self.ros.heard["/cmd_vel"])
        self.driver.step()
        assert len(self.ros.heard["/cmd_vel"]) == commands + 1
        return self.ros.heard["/cmd_vel"][-1] != Twist()


def laser(ranges, range_min=0.1, range_max=8.0):
    ranges = np.resize(ranges, BEAMS).tolist()
    return LaserScan(angle_increment=INCREMENT_RAD, range_min=range_min, range_max=range_max, ranges=ranges)


def own_angle_rad(yaw_rad, upside_down):
    return (POST_RAD - yaw_rad) * (-1 if upside_down else 1)


def post(yaw_rad=0.0, upside_down=False):
    ranges = np.full(BEAMS, math.inf)
    ranges[round(own_angle_rad(yaw_rad, upside_down) / INCREMENT_RAD) % BEAMS] = 1
    return laser(ranges)


@pytest.fixture
def ros(monkeypatch, caplog):
    for module in (drive, connection):
        monkeypatch.setattr(module, "POLL_WALL_S", 0.001)
    monkeypatch.setattr(robot_steps, "_DUE_SCAN_WALL_S", 0)
    for module in (drive, robot_lidar):  # A command that ran earlier may have given the package a handler of its own.
        monkeypatch.setattr(module, "_log", logging.getLogger("drive_test"))
    caplog.set_level(logging.INFO)
    return LocalGraph(monkeypatch)


@pytest.mark.parametrize("open_floor", [False, True])
@pytest.mark.parametrize(
    ("scan", "reason"),
    [
        (laser(0.0), "no valid range"),
        (laser(0.0, range_min=0), "no valid range"),
        (laser(math.nan), "no valid range"),
        (laser(0.05), "no valid range"),
        (laser(-1.0, range_min=0), "no valid range"),
        (laser([0, math.nan, 0.05, math.inf]), "no valid range"),
        (laser(-math.inf, range_min=0.45), "too near"),
        (laser(2.0, range_min=0, range_max=0), "malformed"),
    ],
)
def test_a_blind_scan_stops_the_robot_until_it_sees_again(ros, caplog, scan, reason, open_floor):
    robot = Robot(ros, open_floor)
    robot.mount()
    assert [robot.drives(each) for each in (post(), scan, scan, post())] == [True, False, False, True]
    assert caplog.text.count(reason) == 1


@pytest.mark.parametrize("open_floor", [False, True])
@pytest.mark.parametrize(
    ("scan", "keys"),
    [
        (laser(math.inf), {}),
        (laser(9.0), {}),
        (laser([0] * 10 + [2] * 17 + [0] * 9), {}),  # It sees only behind the robot.
        (cloud([]), {"scan_type": "PointCloud2"}),
        (cloud([(-2, 0, 0), (math.nan, 0, 0)]), {"scan_type": "PointCloud2"}),
        (cloud([(math.inf, math.inf, math.inf)]), {"scan_type": "PointCloud2"}),
    ],
)
def test_an_empty_view_is_believed_only_on_an_open_floor(ros, caplog, scan, keys, open_floor):
    robot = Robot(ros, open_floor, **keys)
    robot.mount()
    assert robot.drives(scan) == open_floor
    assert ("open_floor:=true" in caplog.text) != open_floor


def test_a_cloud_of_zeros_stops_the_robot(ros, caplog):
    robot = Robot(ros, open_floor=True, scan_type="PointCloud2")
    robot.mount()
    assert not robot.drives(cloud([(0, 0, 0), (math.nan, 0, 0)]))
    assert "NaN or zero" in caplog.text


def test_zeros_are_no_obstacle_and_a_bin_of_them_is_said_to_read_as_clear(ros, caplog):
    robot = Robot(ros)
    robot.mount()
    for _ in range(2):
        assert robot.drives(laser([0] * 5 + [1, 0, 2] + [0] * 28, range_min=0))
    assert robot.policy.bins[-1] == SEEN
    assert caplog.text.count("In 3 of 4 bins") == 1


@pytest.mark.parametrize("told_by", ["tf", "profile", "both", "tf, for a cloud"])
@pytest.mark.parametrize(("yaw_deg", "upside_down"), [(0, False), (180, False), (0, True), (180, True), (-110, True)])
def test_a_lidar_may_be_mounted_any_way(ros, caplog, monkeypatch, told_by, yaw_deg, upside_down):
    yaw_rad = math.radians(yaw_deg)
    scan, keys = post(yaw_rad, upside_down), {}
    if "cloud" in told_by:
        angle_rad = own_angle_rad(yaw_rad, upside_down)
        below = (0.5, 0, 0.3 if upside_down else -0.3)  # The floor.
        scan, keys = cloud([(math.cos(angle_rad), math.sin(angle_rad), 0), below]), {"scan_type": "PointCloud2"}
    elif told_by != "tf":
        keys = {"lidar_angles_rad": (round(yaw_rad, 2), round(yaw_rad + LAST_RAD * (-1 if upside_down else 1), 2))}
    robot = Robot(ros, **keys)
    if told_by == "profile":
        monkeypatch.setattr(robot_lidar, "_TF_WALL_S", 0)
    else:
        robot.mount(yaw_rad, upside_down)
    assert robot.drives(scan)
    assert robot.policy.bins == [SEEN]
    assert ["ASSUMED" in record.message for record in caplog.records] == [True] * (told_by == "profile")


@pytest.mark.parametrize(
    ("keys", "mount", "reason"),
    [
        ({"lidar_angles_rad": (0, LAST_RAD)}, (math.pi, False), "tf gives `lidar_angles_rad: [3.14, 9.25]`"),
        ({"lidar_angles_rad": (0, LAST_RAD)}, (0, True), "tf gives `lidar_angles_rad: [0.0, -6.11]`"),
        ({"lidar_angles_rad": (0, 3.14)}, (0, False), "36 beams over 6.109 rad"),
        ({"lidar_angles_rad": (0, LAST_RAD), "lidar_beams": 72}, (0, False), "give 72 over"),
        ({"lidar_angles_rad": (-1.57, 1.57), "scan_type": "PointCloud2"}, (math.pi, False), "points outside"),
    ],
)
def test_it_does_not_drive_if_the_profile_contradicts_tf_or_the_scan(ros, caplog, keys, mount, reason):
    robot = Robot(ros, **keys)
    robot.mount(*mount)
    assert not robot.drives(cloud([(2, 0, 0)]) if "scan_type" in keys else post())
    assert reason in caplog.text


@pytest.mark.parametrize(("rotation", "reason"), [(Quaternion(y=0.5, w=0.87), "not level"), (Quaternion(), "no valid")])
def test_a_tilted_laser_or_a_broken_link_is_refused(ros, caplog, rotation, reason):
    robot = Robot(ros)
    link = make_transform(rospy.Time(), "base", "laser", make_pose(0.125, 0, 0))
    link.transform.rotation = rotation
    ros.publish("/tf_static", TFMessage([link]))
    assert not robot.drives(post())
    assert reason in caplog.text


def test_it_waits_for_a_latched_link_and_warns_of_another_place(ros, caplog, monkeypatch):
    robot = Robot(ros)
    assert not robot.drives(post(math.pi))
    monkeypatch.setattr(robot_lidar, "_TF_WALL_S", 0)
    monkeypatch.setattr(graph, "publishers", lambda _: ["/far_away"])
    assert not robot.drives(post(math.pi))
    robot.mount(math.pi, forward_m=-0.2)
    assert robot.drives(post(math.pi))
    assert robot.policy.bins == [SEEN]
    assert "-0.20 m ahead of the base" in caplog.text


def test_without_tf_or_angles_it_says_what_it_assumes(ros, caplog, monkeypatch):
    monkeypatch.setattr(robot_lidar, "_TF_WALL_S", 0)
    robot = Robot(ros)
    assert [robot.drives(post()), robot.drives(post())] == [True, True]
    assert caplog.text.count("ASSUMED to be upright and to face ahead") == 1


def test_a_slow_lidar_is_seen_again_until_it_is_late(ros, caplog, monkeypatch):
    robot = Robot(ros, lidar_rate_hz=0.5)
    robot.mount()
    assert all(robot.drives(scan) for scan in (post(), None, None, laser(2.0), None))
    assert robot.policy.bins == [SEEN] * 3 + [[2] * 4] * 2
    robot.driver._steps._scan_came_at -= 2.1
    assert not robot.drives(None)
    assert "No new scan" in caplog.text


@pytest.mark.parametrize(("topic", "turn_rad_s"), [("/r1/cmd_vel", -0.5), ("/cmd_vel", 0.5)])
def test_only_the_robots_own_topic_has_the_robots_sign(ros, caplog, topic, turn_rad_s):
    robot = Robot(ros, cmd_vel_topic=topic, cmd_vel_turn_sign=-1)
    robot.mount()
    robot.drives(post())
    assert ros.heard["/cmd_vel"][-1].angular.z == turn_rad_s
    assert ("WRONG WAY" in caplog.text) == (topic != "/cmd_vel")


BOX = {"footprint": [[0.4, 0.3], [-0.4, 0.3], [-0.4, -0.3], [0.4, -0.3]], "collision_rule": "contact"}


def beam(number, range_m):
    return laser([range_m if each == number else 3 for each in range(BEAMS)])


@pytest.mark.parametrize(
    ("scan", "keys", "drives"),
    [
        (beam(0, 0.29), BOX, False),  # The lidar is 0.275 m from the front.
        (beam(0, 0.30), BOX, True),
        (beam(18, 0.54), {**BOX, "collision_rule": "sensed"}, False),  # Behind the policy's view.
        (beam(18, 0.55), {**BOX, "collision_rule": "sensed"}, True),
        (beam(9, 0.14), {"collision_rule": "contact"}, False),
        (beam(0, 0.11), {"collision_rule": "contact"}, False),  # Clear of the body, but about to vanish.
        (beam(0, -math.inf), {"collision_rule": "contact"}, False),
        (beam(0, 0.13), {"collision_rule": "contact"}, True),
        (cloud([(0.29, 0.2, -0.1)]), {**BOX, "scan_type": "PointCloud2"}, False),
        (cloud([(0.29, 0.2, -0.25), (0.29, 0.2, 0.1)]), {**BOX, "scan_type": "PointCloud2"}, True),  # Floor and table.
    ],
)
def test_a_return_at_the_body_stops_the_robot_under_any_rule(ros, caplog, scan, keys, drives):
    robot = Robot(ros, **keys)
    robot.mount()
    assert robot.drives(scan) == drives
    assert ("If that is a part of the robot" in caplog.text) != drives


@pytest.mark.parametrize(
    ("rate_hz", "scan_ahead_s", "late"),
    [(5, -3, "/velodyne_points"), (5, 3, "/r1/odom"), (None, -3, "/velodyne_points")],
)
def test_a_sensor_that_comes_steadily_but_far_behind_stops_the_robot(ros, caplog, rate_hz, scan_ahead_s, late):
    robot = Robot(ros, lidar_rate_hz=rate_hz)
    robot.mount()
    aheads_s = 0, scan_ahead_s, scan_ahead_s, -0.1
    assert [robot.drives(post(), ahead_s) for ahead_s in aheads_s] == [True, False, False, True]
    assert caplog.text.count(f"The stamps on {late} are more than") == 1
