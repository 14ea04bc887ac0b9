"""The built-in simulator with a robot's own footprint, drive and lidar, each against a plain reference."""

import math

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from velodyne_eval.sim.backend import BuiltinBackend
from velodyne_eval.sim.clearance import clearance_m, make_body
from velodyne_eval.task.beams import reduce_scan
from velodyne_eval.task.body import nearest_obstacle
from velodyne_eval.task.contract import ONLY_SLOT, Scenario, scan_azimuths
from velodyne_eval.task.movers import Mover
from velodyne_eval.task.profile import Profile
from velodyne_eval.task.task import Task
from velodyne_eval.world.floor_plan import placed
from velodyne_eval.world.geometry import Box, Cylinder, World

SEEDS = st.integers(0, 2**32 - 1)
RECTANGLE = [[0.21, 0.165], [-0.21, 0.165], [-0.21, -0.165], [0.21, -0.165]]
LASER = {"scan_type": "LaserScan", "lidar_blind_m": 0, "lidar_noise_m": 0}


def task_of(shapes=(), models=None, **keys):
    return Task(Profile(steering_sign=1, **keys), World("test", tuple(shapes), models or {}))


def star(rng):
    """Return a polygon round the base, which is seldom convex, and runs either way round."""
    count = rng.integers(4, 10)
    angles = (np.arange(count) + rng.uniform(0, 0.9, count)) * math.tau / count
    radii = rng.uniform(0.1, 0.7, count)
    return np.column_stack([radii * np.cos(angles), radii * np.sin(angles)])[:: rng.choice([1, -1])].tolist()


def clutter(rng, count=12, half_m=2):
    places = rng.uniform(-half_m, half_m, (count, 2)).tolist()
    return [
        Box(f"m{number}", (x, y, 0.5), (rng.uniform(0.01, 0.08), rng.uniform(0.02, 1.5), 1), rng.uniform(0, 3))
        if number % 2
        else Cylinder(f"m{number}", (x, y, 0.5), rng.uniform(0.01, 0.05), 1)
        for number, (x, y) in enumerate(places)
    ]


def readings(task, commands, scenario=None):
    backend = BuiltinBackend(task, 0)
    first = backend.reset(ONLY_SLOT, [scenario or Scenario((0, 0, 0), (9, 9))])
    return backend, [first] + [backend.step(ONLY_SLOT, np.array([command], float)) for command in commands]


@given(SEEDS)
@settings(max_examples=25)
def test_contact_and_clearance_of_any_polygon_are_shapelys(seed):
    rng = np.random.default_rng(seed)
    corners = star(rng)
    crate = Box("crate", (0, 0, 0.5), (0.5, 0.05, 1))
    task = task_of([*clutter(rng), crate], {"crate": (0, 0, 0, 0)}, footprint=corners, box_models=["crate"])
    box_poses = rng.uniform(-2, 2, (1, 3))
    solid = shapely.union(task.fixed_outline, placed(task.box_outlines[0], *box_poses[0]))
    body = make_body(task)
    near_blocks = np.empty(len(body.fixed_index.bounds), np.int64)
    for x, y, yaw in rng.uniform(-3, 3, (30, 3)).tolist():
        outline = placed(shapely.Polygon(corners), x, y, yaw)
        gap_m = clearance_m(x, y, yaw, box_poses, body, near_blocks)
        assert (gap_m < 0) == outline.intersects(solid)
        assert max(gap_m, 0) == pytest.approx(min(outline.distance(solid), 1), abs=1e-5)
        assert nearest_obstacle(task, (x, y, yaw), box_poses).distance_m == pytest.approx(outline.distance(solid))


@given(SEEDS)
@settings(max_examples=25)
def test_a_polygon_that_is_driven_never_enters_an_obstacle_and_touches_where_shapely_says(seed):
    rng = np.random.default_rng(seed)
    outline = shapely.Polygon(star(rng))
    shapes = [shape for shape in clutter(rng, 30) if math.hypot(*shape.centre[:2]) > 1.5]
    task = task_of(shapes, footprint=list(outline.exterior.coords), drive="limited")
    commands = np.repeat(rng.uniform((0.5, -1), (2, 1), (3, 2)), 8, axis=0)
    backend, seen = readings(task, commands)
    inside = task.fixed_outline.buffer(-1e-4)
    assert not any(placed(outline, *each.pose[0]).intersects(inside) for each in seen)
    x, y, yaw, _ = backend.first_contacts(ONLY_SLOT)[0]
    assert math.isnan(x) or placed(outline, x, y, yaw).intersects(task.fixed_outline)
    _, unhindered = readings(task_of(drive="limited"), commands)
    would_overlap = any(placed(outline, *each.pose[0]).intersects(inside) for each in unhindered)
    assert math.isfinite(x) or not would_overlap


@pytest.mark.parametrize(("footprint", "touches"), [(RECTANGLE, True), (None, False)])
@pytest.mark.parametrize("kind", ["post", "mover"])
def test_a_corner_touches_what_the_rounded_body_of_the_same_size_misses(kind, footprint, touches):
    size = {"robot_front_m": 0.21, "robot_rear_m": 0.21, "robot_width_m": 0.33}
    posts = [Cylinder("post", (0, 0.3, 0.5), 0.05, 1)] if kind == "post" else []
    movers = (Mover(((0, 0.3),), 0, 0.05),) if kind == "mover" else ()
    task = task_of(posts, footprint=footprint, **size)
    backend, _ = readings(task, [(0, 1)] * 20, Scenario((0, 0, 0), (9, 9), movers=movers))
    assert np.isfinite(backend.first_contacts(ONLY_SLOT)[0, 0]) == touches


def plain_drive(profile, commands, tick_s=2.5e-4):
    """Integrate the limited drive's definition in tiny ticks. Return x, y, yaw and both speeds after each step."""
    x = y = yaw = 0.0
    speeds = [0.0, 0.0]
    limits = profile.drive_speed_limit or (math.inf, math.inf)
    accelerations = profile.linear_acceleration_m_s2, profile.angular_acceleration_rad_s2
    share = 1 - math.exp(-tick_s / profile.drive_lag_s) if profile.drive_lag_s else 1
    ticks = round(profile.step_s / tick_s)
    rows = []
    for tick in range(len(commands) * ticks):
        sent_s = (tick + 0.5) * tick_s - profile.drive_delay_s
        command = commands[int(sent_s / profile.step_s)] if sent_s > 0 else (0, 0)
        wanted = [command[axis] * profile.drive_gain[axis] for axis in range(2)]
        if profile.drive_joint_limit:
            wheel_limit, spin_limit = profile.drive_joint_limit
            fastest_wheel = max(abs(wanted[0] + side * wanted[1] * wheel_limit / spin_limit) for side in (-1, 1))
            wanted = [value * wheel_limit / max(fastest_wheel, wheel_limit) for value in wanted]
        for axis in range(2):
            target = min(max(wanted[axis], -limits[axis]), limits[axis])
            most = accelerations[axis] * tick_s or math.inf
            speeds[axis] += min(max((target - speeds[axis]) * share, -most), most)
        x += speeds[0] * math.cos(yaw) * tick_s
        y += speeds[0] * math.sin(yaw) * tick_s
        yaw += speeds[1] * tick_s
        if (tick + 1) % ticks == 0:
            rows.append([x, y, yaw, *speeds])
    return np.array(rows)


@pytest.mark.parametrize("seed", range(20))
def test_the_limited_drive_follows_its_definition(seed):
    rng = np.random.default_rng(seed)
    keys = {
        "linear_acceleration_m_s2": rng.uniform(0.2, 3),
        "angular_acceleration_rad_s2": rng.uniform(0.5, 5),
        "drive_delay_s": rng.choice([0.02, 0.06, 0.1, 0.013, 0.25]),
        "drive_lag_s": rng.uniform(0.01, 0.5),
        "drive_speed_limit": rng.uniform(0.2, 1, 2).tolist(),
        "drive_gain": rng.uniform(0.5, 1.5, 2).tolist(),
        "drive_joint_limit": rng.uniform(0.3, 1.5, 2).tolist(),
    }
    chosen = {key: value for key, value in keys.items() if rng.random() < 0.6}
    task = task_of(drive="limited", step_s=rng.choice([0.05, 0.1]), state=["linear_speed"], **chosen)
    commands = np.repeat(rng.uniform(-1, 1, (4, 2)), 4, axis=0).tolist()
    _, seen = readings(task, commands)
    ours = [[*each.pose[0], *each.speeds[0]] for each in seen[1:]]
    assert np.allclose(ours, plain_drive(task.profile, commands), atol=2e-3)


def plain_scan(task, pose):
    """Return the range of each of the profile's beams, by shapely."""
    profile = task.profile
    lidar = complex(*pose[:2]) + complex(profile.lidar_forward_m, profile.lidar_left_m) * np.exp(1j * pose[2])
    ends = lidar + 50 * np.exp(1j * (pose[2] + np.linspace(*profile.lidar_angles_rad, profile.lidar_beams)))
    beams = shapely.linestrings([[(lidar.real, lidar.imag), (end.real, end.imag)] for end in ends])
    ranges_m = shapely.distance(shapely.Point(lidar.real, lidar.imag), shapely.intersection(beams, task.fixed_outline))
    return np.where(np.isnan(ranges_m), np.inf, ranges_m)


def walls(rng):
    angles = rng.uniform(0, math.tau, 14)
    places = rng.uniform(1.5, 5, 14) * np.exp(1j * angles)
    return [Box("wall", (at.real, at.imag, 0.5), (0.2, 1.2, 1), rng.uniform(0, 3)) for at in places]


@pytest.mark.parametrize("reduction", ["min", "median"])
@pytest.mark.parametrize(
    ("view", "angles"),
    [
        ({"field_of_view_rad": 6.28, "first_bin_rad": 0}, [0, 6.28319]),  # Gazebo's TurtleBot3 repeats its first beam.
        ({"field_of_view_rad": math.tau, "first_bin_rad": 0}, [0, math.tau * 23 / 24]),
        ({"field_of_view_rad": math.tau}, [-math.pi, math.pi]),
        ({"field_of_view_rad": 4.712}, [-2.356, 2.356]),
        ({}, [1.57, -1.57]),
    ],
)
def test_a_state_of_raw_beams_gets_exactly_those_beams(view, angles, reduction):
    keys = {"bins": 24, "lidar_beams": 24, "lidar_angles_rad": angles, "bin_reduction": reduction}
    task = task_of(walls(np.random.default_rng(1)), **LASER, **view, **keys)
    _, (reading,) = readings(task, [], Scenario((0.1, 0.2, 0.3), (9, 9)))
    in_scan_order = np.minimum(plain_scan(task, (0.1, 0.2, 0.3)), 10)
    expected = in_scan_order if angles[0] < angles[1] else in_scan_order[::-1]
    assert len(set(expected)) > 5
    assert np.allclose(reading.state_bins_m[0], expected, atol=1e-4)
    live_azimuths = scan_azimuths(angles[0], (angles[1] - angles[0]) / 23, 24)
    assert np.allclose(reduce_scan(task.profile, live_azimuths, in_scan_order), expected)


@given(SEEDS)
@settings(max_examples=25)
def test_the_bins_of_any_lidar_are_those_of_its_scan(seed):
    rng = np.random.default_rng(seed)
    first_rad = rng.uniform(-3.2, 3.2)
    span_rad = rng.choice([rng.uniform(1, 6), 6.28, -4.7])
    task = task_of(
        walls(rng),
        **LASER,
        lidar_angles_rad=[first_rad, first_rad + span_rad],
        lidar_beams=int(rng.integers(30, 200)),
        lidar_range_m=rng.uniform(2, 12),
        lidar_forward_m=rng.uniform(-0.3, 0.3),
        lidar_left_m=rng.uniform(-0.3, 0.3),
        bins=int(rng.integers(3, 29)),
        field_of_view_rad=rng.choice([2, math.pi, math.tau]),
        first_bin_rad=rng.choice([None, 0.0, -2.0]),
    )
    profile = task.profile
    pose = (0.1, -0.1, rng.uniform(-3, 3))
    _, (reading,) = readings(task, [], Scenario(pose, (9, 9)))
    azimuths = scan_azimuths(first_rad, span_rad / (profile.lidar_beams - 1), profile.lidar_beams)
    ranges_m = plain_scan(task, pose)
    ranges_m[ranges_m > profile.lidar_range_m] = np.inf
    assert np.allclose(reading.bins_m[0], reduce_scan(profile, azimuths, ranges_m), atol=1e-3)


@pytest.mark.parametrize("keys", [{}, {"scan_type": "LaserScan"}, {"bin_reduction": "median"}, {"min_height_m": 0.01}])
def test_what_is_beyond_the_lidars_range_reads_as_the_most(keys):
    wall = Box("wall", (3.225, 0, 0.5), (0.2, 40, 1))
    for range_m, expected_m in ((2.9, 10), (3.5, 3)):
        _, (reading,) = readings(task_of([wall], lidar_range_m=range_m, lidar_noise_m=0, **keys), [])
        assert reading.state_bins_m[0, 10] == pytest.approx(expected_m, abs=0.02)


@pytest.mark.parametrize(
    ("rate_hz", "new_at"),
    [
        (5, [2, 4, 6, 8, 10]),
        (4.99, [2, 4, 6, 8, 10]),
        (9.98, range(1, 11)),
        (4, [3, 5, 8, 10]),
        (10, range(1, 11)),
        (40, range(1, 11)),
    ],
)
def test_a_slow_lidar_shows_its_last_scan_again(rate_hz, new_at):
    task = task_of([Box("wall", (4, 0, 0.5), (0.2, 40, 1))], lidar_rate_hz=rate_hz)
    backend, seen = readings(task, [(1, 0)] * 10)
    bins_m = np.vstack([each.bins_m for each in seen])
    assert (1 + np.flatnonzero(np.diff(bins_m, axis=0).any(axis=1))).tolist() == list(new_at)
    poses = np.vstack([each.pose for each in seen])
    assert np.array_equal(backend.bins_along(Scenario((0, 0, 0), (9, 9)), poses), bins_m)
