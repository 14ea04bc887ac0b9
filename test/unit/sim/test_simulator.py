import gzip
import json
import math

import fidelity
import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from support import DATA

from velodyne_eval.sim.backend import BuiltinBackend
from velodyne_eval.sim.lidar import Lidar
from velodyne_eval.task.contract import ONLY_SLOT, Scenario
from velodyne_eval.task.profile import Profile
from velodyne_eval.task.sampling import sample_scenarios
from velodyne_eval.task.task import Task
from velodyne_eval.world.geometry import Box, Cylinder, Mesh, World, moved

ONE = np.zeros(1, np.int64)
NO_BOXES = np.zeros((1, 0, 3))


def task_of(*shapes, **profile):
    return Task(Profile(**{"lidar_noise_m": 0, **profile}), World("test", shapes, {}))


def wall(x, low=0.0, high=1.0, depth=0.2):
    return Box("wall", (x + depth / 2, 0, (low + high) / 2), (depth, 40, high - low))


def ahead(task):
    return BuiltinBackend(task, 0).reset(ONLY_SLOT, [Scenario((0, 0, 0), (1, 1))]).bins_m[0, 10]


def drive(task, linear, angular, steps, start=(0, 0, 0)):
    backend = BuiltinBackend(task, 0)
    backend.reset(ONLY_SLOT, [Scenario(start, (1, 1))])
    return np.array([backend.step(ONE, np.array([[linear, angular]], float)).pose[0] for _ in range(steps)])


@pytest.fixture(scope="module")
def recorded():
    return [json.loads(line) for line in gzip.decompress((DATA / "traces.jsonl.gz").read_bytes()).splitlines()]


def test_offset_heights_and_blind_range():
    assert ahead(task_of()) == 10
    assert ahead(task_of(wall(2))) == pytest.approx(1.875, abs=1e-3)
    assert ahead(task_of(wall(2, high=0.08))) == 10  # Below the height filter.
    assert ahead(task_of(wall(2, high=0.2))) == pytest.approx(1.875 / math.cos(math.radians(3)), abs=1e-3)
    assert ahead(task_of(wall(2, low=1, high=1.03, depth=2))) == pytest.approx(
        0.7123 / math.sin(math.radians(15)), 1e-3
    )
    assert ahead(task_of(wall(0.3, depth=0.05), wall(3))) == pytest.approx(2.875, abs=1e-3)  # Within the blind range.
    assert ahead(task_of(wall(0.3))) == pytest.approx(0.375, abs=1e-3)  # The ray starts inside, and reports its exit.
    assert ahead(task_of(Cylinder("post", (3, 0, 0.5), 0.5, 1))) == pytest.approx(2.375, abs=1e-3)
    assert ahead(task_of(wall(1, high=0.35), wall(2), min_height_m=0.1)) == pytest.approx(1.875 / 0.9962, abs=1e-3)
    assert ahead(task_of(min_height_m=-1)) == pytest.approx(0.2877 / math.sin(math.radians(15)), abs=1e-3)


SIZES = st.floats(0.05, 4)
PLACES = st.floats(-4, 4)


@given(st.tuples(PLACES, PLACES, st.floats(0, 1.5)), st.tuples(SIZES, SIZES, SIZES), PLACES, PLACES, st.booleans())
def test_a_box_and_its_mesh_look_alike_from_anywhere(centre, size, turn, yaw, all_round):
    centre = np.add(centre, (0.0123, 0.0071, 0.0013))  # Off the round numbers at which a ray only grazes.
    triangles = trimesh.creation.box(size).triangles + np.array([0, 0, centre[2]])
    shapes = Box("a", tuple(centre), size, turn), moved(Mesh("a", triangles), *centre[:2], turn)
    view = {"field_of_view_rad": 2 * math.pi if all_round else math.pi, "lidar_blind_m": 0}
    box, mesh = (Lidar(task_of(shape, **view)).scan(np.array([0, 0, yaw]), NO_BOXES[0], 0) for shape in shapes)
    assert np.isclose(box, mesh, atol=2e-3).mean() > 0.997


def test_a_scan_matches_plain_ray_marching():
    shapes = Box("a", (-1.5, 0.2, 0.4), (1, 3, 0.6), 0.3), Cylinder("b", (1, -1, 0.1), 0.4, 0.2)
    lidar = Lidar(task_of(*shapes, field_of_view_rad=2 * math.pi, lidar_beams=90, lidar_forward_m=0))
    reach, up, around = np.meshgrid(np.arange(0.3, 4, 0.002), lidar.elevations_rad, lidar.azimuths_rad, indexing="ij")
    place = reach * np.cos(up) * np.exp(1j * around)
    z = 0.2877 + reach * np.sin(up)
    local = (place - (-1.5 + 0.2j)) * np.exp(-0.3j)
    solid = (abs(local.real) < 0.5) & (abs(local.imag) < 1.5) & (abs(z - 0.4) < 0.3)
    solid |= ((abs(place - (1 - 1j)) < 0.4) & (z < 0.2)) | (z < 0)
    expected = np.where(solid, reach, 4).min(axis=0)
    assert np.minimum(lidar.scan(np.zeros(3), NO_BOXES[0], 0), 4) == pytest.approx(expected, abs=3e-3)


@pytest.mark.parametrize(
    "profile",
    [
        {},
        {"bins": 7, "field_of_view_rad": 6.283},
        {"min_height_m": 0},
        {"bins": 720, "max_range_m": 4},
        {"min_height_m": 0.01},
        {"min_height_m": 0.3, "bins": 7, "field_of_view_rad": 6.283},
        {"min_height_m": 50},
    ],
)
def test_bins_are_what_the_whole_cloud_reduces_to(task, profile):
    quiet = Task(Profile(lidar_noise_m=0, **profile), task.world)
    lidar = Lidar(quiet)
    rng = np.random.default_rng(0)
    poses = rng.uniform(-5.2, 5.2, (150, 3))
    boxes = rng.uniform(-4, 4, (150, 4, 3))
    expected = [lidar.reduce(lidar.scan(*pair, 0)) for pair in zip(poses, boxes)]
    bins_m = lidar.bins(np.arange(150), poses, boxes, np.zeros(150, np.uint64))
    np.testing.assert_allclose(bins_m, expected, rtol=0, atol=1e-3)


@pytest.mark.parametrize("distance_m", [0.5, 1.5, 6.0])
def test_noisy_bins_have_the_clouds_bias_and_spread(distance_m):
    task = task_of(wall(distance_m, high=3), lidar_noise_m=0.008)
    lidar = Lidar(task)
    count = 300
    clouds = np.array([lidar.reduce(lidar.scan(np.zeros(3), NO_BOXES[0], key))[10] for key in range(count)])
    fast = BuiltinBackend(task, 0).bins_along(Scenario((0, 0, 0), (1, 1)), np.zeros((count, 3)))[:, 10]
    assert clouds.mean() < distance_m - 0.125 - 0.004
    assert (fast.mean(), fast.std()) == pytest.approx((clouds.mean(), clouds.std()), abs=1e-3)


def test_a_hit_below_the_height_filter_hides_one_above_it():
    assert ahead(task_of(wall(3), min_height_m=0.3)) == pytest.approx(2.875 / math.cos(math.radians(7)), abs=1e-3)
    assert ahead(task_of(wall(1, high=0.58), wall(3), min_height_m=0.3)) == 10


# At 1.245 m, the top ring meets the wall at the filter's height, so that its noise decides whether a ray counts.
@pytest.mark.parametrize(("distance_m", "height_m"), [(0.6, 0.01), (1.245, 0.3), (1.2, 0.3), (6.0, 0.3)])
def test_noisy_bins_above_a_height_filter_have_the_clouds_bias_and_spread(distance_m, height_m):
    task = task_of(wall(distance_m, high=3), lidar_noise_m=0.008, min_height_m=height_m)
    backend = BuiltinBackend(task, 0)
    clouds, fast = (
        backend.bins_along(Scenario((0, 0, 0), (1, 1)), np.zeros((count, 3)), older_noise)[:, 10:14]
        for count, older_noise in ((500, True), (5000, False))
    )
    assert (fast == 10).mean(axis=0) == pytest.approx((clouds == 10).mean(axis=0), abs=0.06)
    for ours, theirs in zip(fast.T, clouds.T):
        if (theirs < 10).mean() > 0.9:
            assert ours[ours < 10].mean() == pytest.approx(theirs[theirs < 10].mean(), abs=1e-3)
            assert ours[ours < 10].std() == pytest.approx(theirs[theirs < 10].std(), rel=0.2)
    assert fast[:, 3].max() < 10


def test_noise_depends_on_the_seed_and_not_on_the_batch(task):
    scenarios = sample_scenarios(task, 0, range(5))

    def bins(seed, scenarios):
        return BuiltinBackend(task, seed, len(scenarios)).reset(np.arange(len(scenarios)), scenarios).bins_m

    assert np.array_equal(bins(1, scenarios)[3:], bins(1, scenarios[3:]))
    assert not np.array_equal(bins(1, scenarios), bins(2, scenarios))


def test_steering_and_the_ramp():
    assert drive(task_of(), 0, 0.5, 10)[-1, 2] == pytest.approx(-0.47, abs=0.03)
    assert drive(task_of(steering_sign=1), 0, 0.5, 10)[-1, 2] == pytest.approx(0.47, abs=0.03)
    speeds = np.diff(drive(task_of(), 1, 0, 10)[:, 0]) / 0.1
    assert np.diff(speeds)[:3] == pytest.approx(0.18, abs=1e-6)
    assert speeds[-1] == pytest.approx(1, abs=0.01)
    assert drive(task_of(step_s=0.5), 1, 0, 2)[-1] == pytest.approx(drive(task_of(), 1, 0, 10)[-1])


def test_obstacles_stop_the_body_front_and_back():
    assert drive(task_of(wall(1)), 1, 0, 40)[-1, 0] == pytest.approx(1 - 0.176, abs=0.005)
    assert drive(task_of(wall(1)), -1, 0, 40, (0, 0, math.pi))[-1, 0] == pytest.approx(1 - 0.266, abs=0.005)
    assert drive(task_of(wall(1, low=0.5)), 1, 0, 40)[-1, 0] > 3


def test_recorded_commands_give_gazebos_path_and_recorded_poses_its_bins(task, recorded):
    drift_m = []
    near = []
    for episode in recorded:
        scenario = Scenario(tuple(episode["start"]), tuple(episode["goal"]), tuple(map(tuple, episode["boxes"])))
        steps = episode["steps"]
        odometry = np.array(episode["odometry"])
        odometry[:, 3] = np.unwrap(odometry[:, 3])
        stamps = [step["scan_stamp"] for step in steps]
        poses = np.column_stack([np.interp(stamps, odometry[:, 0], odometry[:, i]) for i in (1, 2, 3)])
        backend = BuiltinBackend(task, 0)
        near += (abs(backend.bins_along(scenario, poses) - [step["bins"] for step in steps]) < 0.05).ravel().tolist()
        ours = [backend.step(ONE, np.array([step["command"]])).pose[0] for step in steps[1:21]]
        drift_m.append(math.dist(ours[-1][:2], poses[len(ours), :2]))
    assert np.mean(near) >= 0.95
    assert np.median(drift_m) < 0.1


@pytest.mark.slow
def test_it_agrees_with_gazebo_over_all_recorded_episodes(material, capsys):
    fidelity.main([str(material), "--seeds", "1"])
    lines = capsys.readouterr().out.splitlines()
    cells = next(line for line in lines if line.startswith("| All")).split("|")[4:7]
    same, length, bins = (float(cell.partition("%")[0]) for cell in cells)
    assert same >= 92 and length <= 5 and bins >= 95
