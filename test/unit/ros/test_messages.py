"""Clouds, scans and odometry as other drivers send them."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from velodyne_eval.errors import SimulatorFault
from velodyne_eval.task.profile import REFERENCE, Profile

messages = pytest.importorskip("velodyne_eval.ros.transport.messages", reason="these are ROS messages")
sensor_msgs = pytest.importorskip("sensor_msgs.msg")
cloud = pytest.importorskip("local_graph").cloud


@given(st.permutations("xyzit"), st.sampled_from(["<f4", ">f4", "<f8"]), st.integers(0, 5), st.sampled_from([1, 2]))
def test_any_layout_gives_the_same_bins(names, kind, gap, rows):
    points = [(2, 0, 0), (0, 1, 0), (math.nan, 0, 0), (0, -3, 4)]
    bins = messages.read_bins(REFERENCE, cloud(points, names, kind, gap, rows, row_gap=gap * (rows - 1)))
    assert bins.tolist() == [5] + [10] * 9 + [2] + [10] * 8 + [1]


def test_an_empty_cloud_is_a_clear_view():
    assert messages.read_bins(REFERENCE, cloud([])).tolist() == [10] * 20


@pytest.mark.parametrize("change", [{"data": b"\0" * 11}, {"point_step": 8}, {"fields": []}, {"width": 0}])
def test_a_malformed_cloud_is_a_fault(change):
    message = cloud([(1, 0, 0)])
    for name, value in change.items():
        setattr(message, name, value)
    with pytest.raises(SimulatorFault, match="malformed"):
        messages.read_bins(REFERENCE, message)


def test_a_laser_scan_from_zero_to_a_full_turn():
    ranges = [2.0, math.inf, -math.inf, 0.0, 0.5, math.nan, 3.0, 4.0]
    scan = sensor_msgs.LaserScan(
        angle_min=0.01, angle_increment=math.pi / 4, range_min=0.125, range_max=8, ranges=ranges
    )
    assert messages.read_bins(Profile(scan_type="LaserScan", bins=4), scan).tolist() == [3, 4, 2, 0.125]


def test_on_a_simulator_a_scan_without_returns_is_clear_and_one_of_zeros_is_a_fault():
    profile = Profile(scan_type="LaserScan", bins=2)
    scan = sensor_msgs.LaserScan(angle_min=-1, angle_increment=1, range_max=8, ranges=[math.inf] * 3)
    assert messages.read_bins(profile, scan).tolist() == [10, 10]
    scan.ranges = [0, 0, 0]
    with pytest.raises(SimulatorFault, match="no valid range"):
        messages.read_bins(profile, scan)


def test_the_gazebo_types_are_gazebos_on_the_wire():
    from gazebo_msgs.msg import ModelState
    from gazebo_msgs.srv import DeleteModel, GetWorldProperties, SetModelState, SpawnModel

    assert [kind._md5sum for kind in (ModelState, SetModelState, GetWorldProperties, SpawnModel, DeleteModel)] == [
        "9330fd35f2fcd82d457e54bd54e10593",
        "5b3ab0281d4f5445def017e3a2e4a07b",
        "36bb0f2eccf4d8be971410c22818ba3f",
        "9ed9c82c96abe1a00c3e8cdaeee24413",
        "9ce56b4e9e54616de25d796dc972a262",
    ]


def test_a_reading_has_the_medians_for_the_state_and_the_least_ranges_for_the_rules():
    ranges = [1.0, math.inf, 2.0, 0.5, 3.0, 4.0]
    scan = sensor_msgs.LaserScan(angle_min=-1.25, angle_increment=0.5, range_min=0.1, range_max=8, ranges=ranges)
    motion = messages.Motion((0, 0, 0), tilt_rad=0, speed_m_s=0.3, forward_m_s=-0.3, yaw_rate_rad_s=0.2)
    reading = messages.make_reading(Profile(scan_type="LaserScan", bins=2, bin_reduction="median"), scan, motion)
    assert (reading.state_bins_m.tolist(), reading.bins_m.tolist()) == ([[2, 3]], [[1, 0.5]])
    assert reading.speeds.tolist() == [[-0.3, 0.2]]
