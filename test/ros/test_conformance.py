"""What the evaluator assumes of a simulator, tested on whichever one is on the master.

With the reference project's Gazebo running: scripts/shell pytest test/ros/test_conformance.py
"""

import math
import time

import numpy as np
import pytest
from conftest import until

from velodyne_eval.errors import SimulatorFault
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.ros.live.backend import LiveBackend, at_rest
from velodyne_eval.ros.transport import graph
from velodyne_eval.ros.transport.connection import Connection
from velodyne_eval.ros.transport.messages import read_odometry, read_points
from velodyne_eval.sim.backend import BuiltinBackend
from velodyne_eval.sim.survey import agreement, survey_scenarios
from velodyne_eval.task.contract import ONLY_SLOT, Scenario
from velodyne_eval.task.task import Task

TASK = Task.load()
AWAY = ((4.0, 4.5), (-4.0, -4.5), (-4.5, 3.0), (4.5, 1.0))
LANE = Scenario((0.3, -2.0, math.pi / 2), (0.3, 3.0), AWAY)


@pytest.fixture
def live():
    until(lambda: graph.provider(TASK.profile.reset_service), "a simulator")
    backend = LiveBackend(TASK, Connection(TASK.profile, 15, Stop()))
    backend.connect(30)
    yield backend
    backend.close()


def drive(backend, linear, angular, steps):
    return [backend.step(ONLY_SLOT, np.array([[linear, angular]], float)) for _ in range(steps)]


def motion(backend):
    return read_odometry(backend.connection.odometry[-1])


def test_it_lists_the_robot_and_boxes_and_refuses_other_models(live):
    assert {"r1", *TASK.box_models} <= set(live.connection.world_properties().model_names)
    with pytest.raises(SimulatorFault, match="cannot place"):
        live.connection.place("no_such_model", 0, 0, 0, 0)


def test_time_stands_still_while_paused(live):
    before = live.connection.world_properties().sim_time
    time.sleep(0.5)
    assert live.connection.world_properties().sim_time == before


def test_a_step_is_one_scan_period(live):
    live.reset(ONLY_SLOT, [LANE])
    readings = drive(live, 0.2, 0, 20)
    assert np.median(np.diff([each.time_s[0] for each in readings])) == pytest.approx(0.1, abs=0.005)
    assert np.median([each.scan_age_s for each in readings]) < 0.05


def test_the_cloud_is_a_velodynes(live):
    live.reset(ONLY_SLOT, [LANE])
    cloud = live.connection.scans[-1]
    assert [field.name for field in cloud.fields] == ["x", "y", "z", "intensity", "ring", "time"]
    assert cloud.point_step == 22
    x, y, z = read_points(cloud).T
    assert set(np.rint(np.degrees(np.arctan2(z, np.hypot(x, y))))) == set(range(-15, 16, 2))
    assert np.abs(np.arctan2(y, x)).max() == pytest.approx(1.57, abs=1e-3)
    assert np.median(z[z / np.hypot(x, y) < -0.26]) == pytest.approx(-TASK.profile.lidar_height_m, abs=0.01)


def test_scans_show_the_world(live):
    scenarios = survey_scenarios(TASK)
    readings = [live.reset(ONLY_SLOT, [scenario]) for scenario in scenarios]
    assert agreement(TASK, scenarios, readings) >= 0.99


def test_a_placed_box_is_seen_and_a_reset_takes_it_back(live):
    assert live.reset(ONLY_SLOT, [Scenario(LANE.start, LANE.goal, ((0.3, -0.5),))]).bins_m[0, 10] == pytest.approx(
        1.17, abs=0.03
    )
    assert live.reset(ONLY_SLOT, [Scenario(LANE.start, LANE.goal)]).bins_m[0, 10] > 4


def test_a_positive_command_turns_clockwise(live):
    live.reset(ONLY_SLOT, [LANE])
    drive(live, 0, 0.8, 10)
    assert motion(live).yaw_rate_rad_s == pytest.approx(-0.8, abs=0.05)


def test_the_wheels_ramp_as_in_the_fast_path(live):
    fast = BuiltinBackend(TASK, 0)
    ends = []
    for backend in (live, fast):
        backend.reset(ONLY_SLOT, [LANE])
        ends.append(drive(backend, 1, 0, 15)[-1].pose[0])
    assert 1.0 < math.dist(ends[0][:2], LANE.start[:2]) < 1.4
    assert ends[0][1] == pytest.approx(ends[1][1], abs=0.12)


def test_a_teleport_does_not_stop_the_wheels_but_our_reset_does(live):
    live.reset(ONLY_SLOT, [LANE])
    drive(live, 1, 0, 10)
    live.connection.reset_world()
    live.connection.place("r1", *LANE.start, 0)
    drive(live, 0, 0, 2)
    assert motion(live).speed_m_s > 0.2

    drive(live, 1, 0, 10)
    reading = live.reset(ONLY_SLOT, [LANE])
    assert at_rest(motion(live))
    assert reading.pose[0] == pytest.approx(LANE.start, abs=0.005)


def test_a_wall_stops_the_body(live):
    live.reset(ONLY_SLOT, [Scenario((0.3, 4.6, math.pi / 2), (0, 0), AWAY)])
    assert drive(live, 0.3, 0, 35)[-1].pose[0, 1] == pytest.approx(5.35 - TASK.profile.robot_front_m, abs=0.04)
