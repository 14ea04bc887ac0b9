"""`calibrate`, on the bags of robots whose true values are known."""

import copy
import json
import math
import re
import shutil
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from support import read_lines

pytest.importorskip("rosbags", reason="it is the extra `bags`")

from calibration_recovery import drive_values, has_the_right_mount, random_trial
from made_robots import Robot, drive_entries, header, lidar_entries, link, true_speeds, varied_commands, write_bag

from velodyne_eval.calibration.lidar_keys import lidar_findings
from velodyne_eval.calibration.motion import measure_motion
from velodyne_eval.calibration.recording import read_recording
from velodyne_eval.calibration.result import calibrate_recording
from velodyne_eval.calibration.topics import TopicNames
from velodyne_eval.errors import InputError
from velodyne_eval.report.calibration_report import profile_text
from velodyne_eval.sim.drive import Drive
from velodyne_eval.sim.robot_row import SPEED, YAW_RATE
from velodyne_eval.task.profile import REFERENCE, load_profile
from velodyne_eval.task.task import Task

ROBOT = Robot(delay_s=0.1, lags_s=(0.2, 0.2), speed_limits=(0.4, math.inf))
TF = "tf2_msgs/msg/TFMessage"


def driven(robot=ROBOT, tops=(0.7, 1.5), every_s=0.1, duration_s=24, commands=None, disturb=None):
    rng = np.random.default_rng(3)
    if commands is None:
        commands = varied_commands(rng, duration_s, tops, every_s)
    speeds = true_speeds(robot, commands, duration_s)
    if disturb:
        disturb(speeds)
    return drive_entries(robot, commands, speeds, rng)


def lidar(**values):
    return lidar_entries(Robot(**values), np.random.default_rng(0))


def on(topic, entries):
    return [entry for entry in entries if entry[1] == topic]


def renamed(entries, topic):
    return [(time_s, topic, kind, fields) for time_s, _, kind, fields in entries]


def lidar_only(folder, entries):
    recording = read_recording(write_bag(folder / "lidar.bag", entries), TopicNames())
    return list(lidar_findings(recording, measure_motion(recording)))


def not_shown(calibration):
    return "\n".join(f"{key}: {reason}" for key, reason in calibration.not_shown)


def assert_has_the_drive(calibration):
    keys = calibration.keys
    assert (keys["drive_delay_s"], keys["drive_lag_s"]) == pytest.approx((0.1, 0.2), abs=0.012)
    assert keys["drive_speed_limit"] == pytest.approx((0.4, 10), abs=0.004)
    assert keys["drive_gain"] == (1, 1)
    assert (keys["linear_acceleration_m_s2"], keys["angular_acceleration_rad_s2"]) == (0, 0)


@pytest.fixture(scope="module")
def drive():
    return driven()


@pytest.fixture(scope="module")
def bag(tmp_path_factory, drive):
    return write_bag(tmp_path_factory.mktemp("bags") / "robot.bag", drive + lidar())


@pytest.fixture
def calibrated(tmp_path):
    def calibrate(entries, **names):
        return calibrate_recording(read_recording(write_bag(tmp_path / "made.bag", entries), TopicNames(**names)))

    return calibrate


@pytest.mark.slow
def test_the_command_writes_a_profile_that_run_takes_and_replaces_nothing_unasked(cli, bag):
    shutil.copy(bag, "a\nb: <i>.bag")
    result = cli("calibrate", "a\nb: <i>.bag", "--output", "out/robot.yaml", "--json")
    data = json.loads(result.out)
    profile = load_profile("out/robot.yaml")
    assert profile == REFERENCE.changed(**data["profile"])
    assert (profile.lidar_forward_m, profile.lidar_left_m, profile.lidar_height_m) == (0.1, -0.02, 0.25)
    assert (profile.lidar_beams, profile.lidar_angles_rad, profile.lidar_rate_hz) == (100, (-1, 1.97), 8)
    assert (profile.lidar_blind_m, profile.lidar_range_m, profile.scan_type) == (0.15, 8, "LaserScan")
    assert profile.lidar_noise_m == pytest.approx(0.015, rel=0.1)
    assert not {"steering_sign", "bins", "max_range_m", "field_of_view_rad", "footprint"} & set(data["profile"])
    errors = {name: data["held_out"][name]["position_error_m"] for name in ("calibrated", "default", "instant")}
    assert errors["calibrated"] < 0.005 and min(errors["default"], errors["instant"]) > 0.05
    page = Path("out/robot.html").read_text()
    assert "<i>" not in page and page.count('class="panel"') == 4
    for text in (page, Path("out/robot.yaml").read_text(), result.out):
        assert "A bag does not show the robot" in text and "The turn rate showed no limit" in text
    assert Path("out/robot.png").read_bytes().startswith(b"\x89PNG")
    assert cli("run", "--profile=out/robot.yaml", "--policy=random", "--episodes=1", "--no-report").code == 0

    Path("out/robot.yaml").write_text("mine")
    refused = cli("calibrate", bag, "--output", "out/robot.yaml")
    assert (refused.code, "--force" in refused.err, Path("out/robot.yaml").read_text()) == (2, True, "mine")
    forced = cli("calibrate", bag, "--output", "out/robot.yaml", "--force")
    assert "A bag does not show" in forced.out and load_profile("out/robot.yaml") == profile


@pytest.mark.parametrize("output", [".", "robot.html", "copy", "folder/metadata.yaml"])
def test_force_replaces_no_bag_and_no_folder(cli, bag, output):
    shutil.copy(bag, "copy")
    result = cli("calibrate", "copy", "--output", output, "--force")
    assert (result.code, "expected the name of a profile" in result.err) == (2, True)


def test_without_rosbags_the_message_says_how_to_get_it(cli, bag, monkeypatch):
    monkeypatch.setitem(sys.modules, "rosbags", None)
    result = cli("calibrate", bag, "--output", "robot.yaml")
    assert (result.code, "pip install rosbags" in result.err) == (4, True)


def test_the_gazebo_robot_is_found_and_its_second_drive_predicted(material):
    calibration = calibrate_recording(read_recording(material / "gazebo/small_robot.bag", TopicNames()))
    profile = REFERENCE.changed(**calibration.keys, steering_sign=1)
    assert (profile.drive_delay_s, profile.drive_lag_s) == pytest.approx((0.05, 0.25), abs=0.005)
    assert (profile.drive_speed_limit, profile.drive_gain) == ((0.26, 1.8), (1, 1))
    assert (profile.linear_acceleration_m_s2, profile.angular_acceleration_rad_s2) == (0, 0)
    assert (profile.lidar_forward_m, profile.lidar_height_m, profile.lidar_rate_hz) == (-0.06, 0.17, 5)
    assert profile.lidar_angles_rad == pytest.approx((0, math.radians(359)), abs=1e-6)
    assert profile.lidar_noise_m == pytest.approx(0.01, abs=0.001)

    def speed_errors(profile):
        drive = Drive(Task.load(profile=profile))
        robots = drive.robots_at_rest(1)
        far_boxes = np.full((1, len(profile.box_models), 3), 100.0)
        errors = []
        for line in read_lines(material / "gazebo/small_robot_drive.jsonl"):
            errors.append(robots[0, [SPEED, YAW_RATE]] - line["speed"])
            robots[0, :2] = 50  # Outside the walls.
            drive.advance(robots, np.array([0]), np.array([line["command"]]), far_boxes, drive.ticks_per_step)
        return np.sqrt(np.mean(np.square(errors), axis=0))

    assert all(speed_errors(profile) < speed_errors(REFERENCE.changed(steering_sign=1)) / 3)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1, 3])
def test_a_random_robot_gets_its_own_keys_and_no_other(tmp_path, seed):
    robot, calibration = random_trial(seed, tmp_path)
    assert has_the_right_mount(robot, calibration)
    for value in drive_values(robot, calibration):
        tolerance = 0.4 if "ramp" in value.name else 0.1
        assert (value.calibrated or 0) == pytest.approx(value.true or 0, rel=tolerance), value


@pytest.mark.parametrize(
    ("storage", "typed"),
    [("bz2", ""), ("lz4", ""), ("sqlite3", "metadata.yaml"), ("sqlite3", "b.db3"), ("mcap", ""), ("mcap", "b.mcap")],
)
def test_every_kind_of_bag_reads_alike_however_it_is_named(tmp_path, drive, storage, typed):
    plain = read_recording(write_bag(tmp_path / "a.bag", drive[::20]), TopicNames())
    path = write_bag(tmp_path / "b", drive[::20], storage) / typed
    assert read_recording(path, TopicNames()).odometry.tobytes() == plain.odometry.tobytes()
    if typed.startswith("b."):
        alone = shutil.move(str(path), str(tmp_path))
        assert read_recording(Path(alone), TopicNames()).commands.tobytes() == plain.commands.tobytes()


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda whole: b"", "is empty"),
        (lambda whole: b"drive: limited", "is not a bag"),
        (lambda whole: whole[: len(whole) // 2], "cut short.*rosbag reindex"),
        (
            lambda whole: re.sub(b"(?s)index_pos=.{8}", b"index_pos=" + bytes(8), whole),
            "not indexed",
        ),
        (lambda whole: whole[:9000] + bytes(5000) + whole[14000:], "damaged"),
        (lambda whole: b"SQLite format 3\0" + whole, "no metadata.yaml that lists it"),
    ],
)
def test_a_damaged_bag_is_refused_with_its_cause(tmp_path, bag, damage, said):
    (tmp_path / "bad.bag").write_bytes(damage(bag.read_bytes()))
    with pytest.raises(InputError, match=said):
        read_recording(tmp_path / "bad.bag", TopicNames())


@pytest.mark.parametrize(
    ("entries", "names", "said"),
    [
        (lambda drive: on("/odom", drive)[:5], {}, r"no velocity commands.*/odom \(5 Odometry\)"),
        (lambda drive: drive[:5], {}, "no odometry"),
        (lambda drive: drive[::50], {"scan": "/laser"}, "--scan-topic is /laser"),
        (lambda drive: drive[::50] + renamed(drive[-2:], "/ekf"), {}, "/ekf .*/odom .*Choose one with --odom-topic"),
        (lambda drive: [entry for entry in drive if entry[0] < 4], {}, "only 3.5 s"),
        (lambda drive: [*drive[::50], (8000, *drive[0][1:])], {}, "limits are 7,200 s"),
        (lambda drive: driven(Robot(noise=1), tops=(0, 0), duration_s=14), {}, "no motion"),
        (lambda drive: driven(Robot(gains=(0, 0)), duration_s=14), {}, "no motion.*stands still"),
        (lambda drive: drive[:1] + on("/odom", drive), {}, "Something else drove"),
        (lambda drive: driven(Robot(gains=(-1, 1)), duration_s=14), {}, "goes backwards"),
    ],
)
def test_a_bag_that_will_not_do_is_refused_with_its_cause(calibrated, drive, entries, names, said):
    with pytest.raises(InputError, match=said):
        calibrated(entries(drive), **names)


def test_stamped_commands_on_a_named_topic_go_by_the_bags_clock_and_no_scan_is_needed(calibrated, drive):
    stamped = [
        (time_s, "/base/cmd", "geometry_msgs/msg/TwistStamped", {"header": header(time_s + 77, ""), "twist": twist})
        for time_s, _, _, twist in on("/cmd_vel", drive)
    ]
    calibration = calibrated(drive + stamped, cmd_vel="base/cmd")
    assert_has_the_drive(calibration)
    assert "controller_topic: /base/cmd" in calibration.notices[0]
    assert "No LaserScan or PointCloud2" in not_shown(calibration) and "scan_type" not in calibration.keys


def test_a_slow_simulator_recorded_by_the_wall_clock_keeps_its_own_speeds(calibrated, drive):
    calibration = calibrated([(2 * time_s, *rest) for time_s, *rest in drive])
    assert_has_the_drive(calibration)
    assert "0.50 times the bag's clock" in calibration.notices[0]


def test_odometry_without_stamps_that_jumps_and_drops_out_gives_the_same_drive(calibrated, drive):
    entries = copy.deepcopy([entry for entry in drive if entry[1] != "/odom" or not 14 < entry[0] < 15])
    for time_s, _, _, fields in on("/odom", entries):
        fields["header"] = {}
        fields["pose"]["pose"]["position"]["x"] += 3 * (time_s > 8) + 2 * (time_s > 20)
    calibration = calibrated(entries)
    assert_has_the_drive(calibration)
    assert calibration.motion.jumps == 2 and calibration.held_out.calibrated.position_errors_m[-1] < 0.01


def test_key_presses_a_time_out_and_a_push_give_the_same_drive(calibrated):
    def push(speeds):
        speeds[1000:1400] = 0.5, -1

    calibration = calibrated(driven(ROBOT._replace(timeout_s=1.2), every_s=0, duration_s=45, disturb=push))
    assert_has_the_drive(calibration)
    assert "no command has come for 1.20 s" in " ".join(calibration.notices)


def test_an_axis_that_is_slower_than_the_other_gets_a_notice_and_no_limit(calibrated):
    calibration = calibrated(driven(Robot(lags_s=(0.5, 0.1))))
    assert not [key for key, value in calibration.keys.items() if value and ("acceleration" in key or "limit" in key)]
    assert "0.50 s for the speed, but 0.10 s for the turn rate" in " ".join(calibration.notices)


def test_one_speed_and_no_turn_leave_the_gain_and_the_turn_sign_open(calibrated):
    commands = np.array([(time_s, 0.7 * (time_s % 4 == 3), 0) for time_s in range(1, 24, 2)])
    calibration = calibrated(driven(commands=commands))
    assert calibration.keys["cmd_vel_turn_sign"] is None
    assert "nothing is known of its turn rate" in not_shown(calibration)
    assert "a gain explains that as well as a limit" in not_shown(calibration)
    assert_has_the_drive(calibration)
    assert calibration.keys["calibrated_up_to"] == pytest.approx((0.4, 0), abs=0.004)
    assert calibration.keys["calibration_error"] == (0, None)


def test_a_slight_shortfall_at_one_speed_is_a_gain_and_no_limit(calibrated):
    commands = np.array([(time_s, 0, 0.5 * (time_s % 4 == 3)) for time_s in range(1, 18, 2)])
    keys = calibrated(driven(Robot(gains=(1, 0.95)), commands=commands, duration_s=18)).keys
    assert (keys["drive_gain"], keys["drive_speed_limit"]) == ((1, 0.95), None)


def test_keyboard_driving_at_the_wheels_limit_gives_that_limit_and_no_gain(calibrated):
    presses = [(0.5, 0), (0.5, 1), (0, 1), (0.5, -1), (0, 0)]
    commands = np.array([(0.5, 0, 0), *((2 + 1.5 * i, *presses[i % 5]) for i in range(15))])
    keys = calibrated(driven(Robot(delay_s=0.2, joint_limits=(0.3, 2.4)), commands=commands)).keys
    assert keys["drive_joint_limit"] == pytest.approx((0.3, 2.4), rel=0.02)
    assert (keys["drive_gain"], keys["drive_speed_limit"]) == ((1, 1), None)
    assert keys["calibrated_up_to"] == pytest.approx((0.3, 1), rel=0.02)


def test_short_turns_that_a_noisy_base_answers_unevenly_do_not_fit_badly(calibrated):
    rng = np.random.default_rng(0)
    commands = np.array([(1 + 3 * i + 0.6 * is_over, 0.2, 0.5 - 0.5 * is_over) for i in range(8) for is_over in (0, 1)])
    answered = commands + np.outer(rng.uniform(0.1, 0.3, len(commands)), (1, 0, 0))
    robot = Robot(noise=2)
    calibration = calibrated(drive_entries(robot, commands, true_speeds(robot, answered, 25), rng))
    assert calibration.held_out.calibrated.turn_rate_error_rad_s > 0.015  # The mean turn rate is 0.1.
    assert not calibration.held_out.poor_axes


def test_no_limit_and_no_turn_sign_is_inherited_from_an_earlier_profile(calibrated, tmp_path):
    calibration = calibrated(driven(Robot(lags_s=(0.2, 0.2)), tops=(0.7, 0)))
    policy, robot = tmp_path / "policy.yaml", tmp_path / "robot.yaml"
    limits = {"drive_speed_limit": [0.1, 0.1], "linear_acceleration_m_s2": 1, "angular_acceleration_rad_s2": 1}
    policy.write_text(json.dumps({"drive": "limited", "cmd_vel_turn_sign": -1, **limits}))
    robot.write_text(profile_text(calibration))
    assert load_profile([policy, robot]) == load_profile(robot)
    assert "drive_speed_limit: null  # The bag showed none" in robot.read_text()
    assert all(key in not_shown(calibration) for key in limits)


@pytest.mark.parametrize("topic", ["/cmd_vel", "/base/cmd"])
def test_a_clockwise_robot_is_told_its_topic_and_never_to_reverse_the_turn(calibrated, topic):
    entries = driven(ROBOT._replace(turn_sign=-1), duration_s=14)
    calibration = calibrated(on("/odom", entries) + renamed(on("/cmd_vel", entries), topic))
    said = " ".join(calibration.notices)
    assert (calibration.keys["cmd_vel_turn_sign"], calibration.keys["cmd_vel_topic"]) == (-1, topic)
    assert ("`controller_topic: /base/cmd`" in said) == (topic != "/cmd_vel")
    assert "relay" not in said


def test_a_drive_that_the_model_cannot_describe_is_said_to_fit_badly(calibrated):
    def reverse_slowly(speeds):
        speeds[speeds < 0] *= 0.4

    assert "FITS BADLY" in profile_text(calibrated(driven(duration_s=40, disturb=reverse_slowly)))


def test_a_lidar_that_is_backwards_upside_down_and_tilted(calibrated, drive):
    calibration = calibrated(drive + lidar(lidar_rpy_rad=(math.pi, 0.1, -math.pi)))
    assert calibration.keys["lidar_angles_rad"] == pytest.approx((math.pi + 1, math.pi - 1.97), abs=1e-6)
    assert "tilted by 6 degrees" in calibration.notices[0]


@pytest.mark.parametrize(
    ("links", "said"),
    [([], "No transform"), ([link("base_link", "laser", (0, 0, height_m)) for height_m in (0.2, 0.5)], "A moving")],
)
def test_a_lidar_that_tf_does_not_fix_gets_no_place(calibrated, drive, links, said):
    calibration = calibrated([*drive, *on("/scan", lidar()), (0, "/tf", TF, {"transforms": links})])
    assert "lidar_forward_m" not in calibration.keys and said in not_shown(calibration)
    assert "lidar_angles_rad: [-1.0, 1.97]  # ASSUMES" in profile_text(calibration)


@pytest.mark.parametrize(
    ("topic", "other_m", "yaw_rad", "said", "forward_m"),
    [
        ("/tf_static", -0.08, 0, None, -0.08),
        ("/tf_static", -0.1, 0, "0.020 m apart", -0.08),
        ("/tf", -0.1, 0, "0.020 m apart", -0.08),
        ("/tf", 0.1, 0, "0.180 m apart", None),
        ("/tf_static", -0.08, math.pi, "turned by 180 degrees", None),
    ],
)
def test_of_two_places_for_the_lidar_the_latest_static_is_taken_if_they_are_near(
    tmp_path, drive, topic, other_m, yaw_rad, said, forward_m
):
    other = (0, topic, TF, {"transforms": [link("base_link", "laser", (other_m, 0, 0.1), (0, 0, yaw_rad))]})
    latest = (1, "/tf_static", TF, {"transforms": [link("base_link", "laser", (-0.08, 0, 0.1))]})
    findings = lidar_only(tmp_path, [*drive[::8], *on("/scan", lidar()), other, latest])
    assert {finding[0]: finding[-2] for finding in findings if len(finding) == 3}.get("lidar_forward_m") == forward_m
    disputes = [finding[-1] for finding in findings if "two places" in finding[-1]]
    assert [said in dispute for dispute in disputes] == ([True] if said else [])


def test_uneven_scans_with_an_outage_give_their_count_over_time(tmp_path, drive):
    _, topic, kind, scan = on("/scan", lidar())[0]
    times_s = np.cumsum([0.16, 0.16, 0.16, 0.32] * 5 + [5] + [0.16, 0.16, 0.16, 0.32] * 5)
    scans = [(time_s, topic, kind, {**scan, "header": header(time_s, "laser")}) for time_s in times_s]
    assert lidar_only(tmp_path, drive[::8] + scans)[-1].value == pytest.approx(5, abs=0.05)


def test_a_value_that_no_profile_takes_is_left_out_and_said(calibrated, drive):
    scans = [(*entry[:3], {**entry[3], "range_max": math.inf}) for entry in on("/scan", lidar())]
    calibration = calibrated(drive + scans)
    assert "lidar_range_m" not in calibration.keys and "The bag gives inf" in not_shown(calibration)


def test_a_cloud_shows_its_beams_but_not_its_range_and_no_cloud_or_image_is_kept(tmp_path, drive):
    azimuths, elevations = np.meshgrid(np.linspace(-1.5, 1.5, 301), np.radians(np.arange(-15, 16, 2)))
    flat = np.cos(elevations)
    points = 4 * np.stack([flat * np.cos(azimuths), flat * np.sin(azimuths), np.sin(elevations)], axis=-1)
    cloud = {
        "height": 1,
        "width": azimuths.size,
        "point_step": 12,
        "fields": [{"name": name, "offset": 4 * axis, "datatype": 7} for axis, name in enumerate("xyz")],
        "data": points.astype(np.float32).view(np.uint8).ravel(),
    }
    entries = drive + on("/tf_static", lidar())
    for time_s in np.arange(0, 20, 0.1):
        entries.append((time_s, "/points", "sensor_msgs/msg/PointCloud2", {**cloud, "header": header(time_s, "mast")}))
        entries.append((time_s, "/camera", "sensor_msgs/msg/Image", {"data": cloud["data"]}))
    path = write_bag(tmp_path / "large.bag", entries)
    tracemalloc.start()
    recording = read_recording(path, TopicNames())
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < path.stat().st_size / 3

    calibration = calibrate_recording(recording)
    keys = calibration.keys
    assert (keys["scan_type"], keys["lidar_beams"], keys["lidar_rate_hz"]) == ("PointCloud2", 301, 10)
    assert keys["lidar_angles_rad"] == pytest.approx((-1.5, 1.5), abs=1e-5)
    assert "lidar_range_m" not in keys and "4.00 to 4.00 m" in not_shown(calibration)
    assert "min_height_m above -0.15" in " ".join(calibration.notices)
