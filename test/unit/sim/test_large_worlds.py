"""The trees skip only what cannot matter: each kernel beside a plain reference that looks at everything."""

import copy
import itertools
import os
import signal
import threading
from pathlib import Path

import large_worlds
import numpy as np
import pytest
import shapely
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse.csgraph import dijkstra
from scipy.spatial.transform import Rotation
from support import read_run

from velodyne_eval.sim.lidar import Lidar
from velodyne_eval.task import scenario_file
from velodyne_eval.task.profile import Profile
from velodyne_eval.task.task import Task
from velodyne_eval.world.facets import upright_rectangles, with_merged_faces
from velodyne_eval.world.floor_plan import placed
from velodyne_eval.world.geometry import Mesh, World, moved
from velodyne_eval.world.index import blocks_near, index_segments
from velodyne_eval.world.shortest_paths import PathFinder

SEEDS = st.integers(0, 999)


def furniture(rng, count):
    """Upright cuboids, tumbled ones and loose triangles."""
    parts = []
    for kind in rng.integers(3, size=count):
        triangles = np.array(trimesh.creation.box(rng.uniform(0.05, 1, 3)).triangles)
        turn = Rotation.from_euler("zyx", rng.uniform(-3, 3, 3) * [1, kind > 0, kind > 0]).as_matrix()
        parts.append(
            (triangles @ turn if kind < 2 else rng.normal(0, 0.2, (9, 3, 3))) + rng.uniform([-8, -8, 0], [8, 8, 1])
        )
    return np.vstack(parts)


def plain_scan(lidar, triangles, origin, yaw):
    """Moller and Trumbore's test of every ray against every triangle, and the ground."""
    azimuth, elevation = np.meshgrid(lidar.azimuths_rad + yaw, lidar.elevations_rad)
    rays = np.dstack([np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)])
    first = triangles[:, 1] - triangles[:, 0]
    second = triangles[:, 2] - triangles[:, 0]
    to_eye = origin - triangles[:, 0]
    with np.errstate(divide="ignore", invalid="ignore"):
        volume = rays @ np.cross(second, first).T
        u = rays @ np.cross(second, to_eye).T / volume
        v = rays @ np.cross(to_eye, first).T / volume
        ranges = (second * np.cross(to_eye, first)).sum(axis=1) / volume
        nearest = np.where((u >= 0) & (v >= 0) & (u + v <= 1) & (ranges >= 0.3), ranges, np.inf).min(axis=2)
        return np.minimum(nearest, np.where(rays[..., 2] < 0, -origin[2] / rays[..., 2], np.inf))


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("keys", [{}, {"scan_type": "LaserScan"}, {"field_of_view_rad": 6.283, "bins": 7}])
def test_scans_and_bins_of_meshes_are_those_of_every_ray_against_every_triangle(seed, keys):
    rng = np.random.default_rng(seed)
    fixed = furniture(rng, 150)
    box = Mesh("box", furniture(rng, 4) * [0.1, 0.1, 1] - [0, 0, 0.5])
    profile = Profile(lidar_noise_m=0, lidar_beams=120, lidar_forward_m=0, box_models=["box"], **keys)
    lidar = Lidar(Task(profile, World("w", (Mesh("fixed", fixed), box), {"box": (0, 0, 0, 0)})))
    pose = rng.uniform(-3, 3, (1, 3))
    box_pose = pose + rng.uniform(-1.5, 1.5, 3)
    everything = np.vstack([fixed, moved(box, *box_pose[0]).triangles])
    expected = plain_scan(lidar, everything, np.array([*pose[0, :2], profile.lidar_height_m]), pose[0, 2])
    scan = lidar.scan(pose[0], box_pose, 0)
    assert np.isclose(scan, expected, atol=5e-3).mean() > 0.99  # The others graze an edge.
    bins_m = lidar.bins(np.zeros(1, int), pose, box_pose[None], np.zeros(1, np.uint64))[0]
    assert bins_m == pytest.approx(lidar.reduce(scan), abs=1e-4)


def test_what_is_skipped_as_hidden_could_not_have_won_through_noise():
    rng = np.random.default_rng(0)
    lidar = Lidar(Task(Profile(lidar_noise_m=0.05), World("w", (Mesh("fixed", furniture(rng, 300)),), {})))
    arguments = np.zeros(200, int), rng.uniform(-6, 6, (200, 3)), np.zeros((1, 0, 3)), np.arange(200, dtype=np.uint64)
    skipping = lidar.bins(*arguments)
    lidar._binning = lidar._binning._replace(spread_m=np.inf)
    assert skipping == pytest.approx(lidar.bins(*arguments), abs=1e-5)


@pytest.mark.parametrize("noise_m", [0, 0.05])
def test_what_is_skipped_above_a_height_filter_could_not_have_counted(noise_m):
    rng = np.random.default_rng(0)
    world = World("w", (Mesh("fixed", furniture(rng, 300)),), {})
    lidar = Lidar(Task(Profile(lidar_noise_m=noise_m, min_height_m=0.15), world))
    poses = rng.uniform(-6, 6, (100, 3))
    arguments = np.zeros(100, int), poses, np.zeros((1, 0, 3)), np.arange(100, dtype=np.uint64)
    skipping = lidar.bins(*arguments)
    if noise_m:
        lidar._height_filter = lidar._height_filter._replace(most_noise_m=np.inf)
        assert np.array_equal(skipping, lidar.bins(*arguments))
    else:
        scans = [lidar.scan(pose, np.zeros((0, 3)), 0) for pose in poses]
        assert np.array_equal(skipping, np.float32([lidar.reduce(scan) for scan in scans]))


@pytest.fixture(scope="module")
def scanned_world(tmp_path_factory):
    """Curved bodies among coarse furniture, and a curved body that can be moved."""
    world = Task.load(large_worlds.scanned_room(tmp_path_factory.mktemp("scanned"), detail=0.03)).world
    box = Mesh("box", np.array(trimesh.creation.icosphere(3, 0.3).triangles) + np.array([0, 0, 0.3]))
    coarse = Mesh("coarse", furniture(np.random.default_rng(0), 40))
    return World("w", (*world.shapes, coarse, box), {"box": (0, 0, 0, 0)})


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"lidar_noise_m": 0, "lidar_blind_m": 0},
        {"lidar_noise_m": 0.05, "field_of_view_rad": 6.283, "bins": 7},
        {"bins": 360, "max_range_m": 3},
        {"scan_type": "LaserScan"},
        {"min_height_m": 0.1},
    ],
)
def test_the_sieve_changes_no_byte(scanned_world, keys):
    rng = np.random.default_rng(0)
    sifting = Lidar(Task(Profile(box_models=["box"], **keys), scanned_world))
    assert sifting._bin_sieve is not None
    plain = copy.copy(sifting)
    plain._bin_sieve = None
    poses = rng.uniform(-4, 4, (200, 3))
    boxes = poses[:, None] + rng.uniform(-2, 2, (200, 1, 3))
    arguments = np.arange(200), poses, boxes, np.arange(200, dtype=np.uint64)
    assert np.array_equal(sifting.bins(*arguments), plain.bins(*arguments))
    if not keys:
        plain._scan_sieve = None
        for pose, box in zip(poses[:10], boxes):
            assert np.array_equal(sifting.scan(pose, box, 0), plain.scan(pose, box, 0))


def test_a_finely_cut_cube_is_twelve_triangles_with_the_same_bins(tmp_path):
    tasks = [Task.load(large_worlds.cube(tmp_path, divisions)) for divisions in (4, 0)]
    assert len(tasks[0].fixed_shapes[-1].triangles) == 12
    poses = np.random.default_rng(0).uniform(-4, 4, (300, 3))
    arguments = np.zeros(300, int), poses, np.zeros((1, 0, 3)), np.arange(300, dtype=np.uint64)
    assert Lidar(tasks[0]).bins(*arguments) == pytest.approx(Lidar(tasks[1]).bins(*arguments), abs=1e-3)


@pytest.mark.parametrize("solid", [trimesh.creation.annulus(0.5, 1, 1, sections=8), trimesh.creation.icosphere(1)])
def test_merging_keeps_holes_curves_and_the_side_that_faces_out(solid):
    turn = Rotation.from_euler("zyx", [1, 2, 3]).as_matrix()
    fine = np.array(solid.subdivide().subdivide().subdivide().triangles @ turn, np.float32).astype(float)
    merged = trimesh.Trimesh(**trimesh.triangles.to_kwargs(with_merged_faces(Mesh("m", fine)).triangles))
    assert (merged.area, merged.volume) == pytest.approx((solid.area, solid.volume), rel=1e-4)
    assert len(merged.faces) < len(fine) / 10


def test_only_two_halves_that_fill_a_rectangle_become_one():
    a, b, c, d = np.array([[0, 0, 0], [2, 1, 0], [2, 1, 1], [0, 0, 1]])
    assert [len(part) for part in upright_rectangles(np.array([[a, b, c], [c, d, a]], float))] == [1, 0]
    assert [len(part) for part in upright_rectangles(np.array([[a, b, c], [a, b, d], [a, b, c]], float))] == [0, 3]


@given(SEEDS, st.integers(0, 5000), st.floats(0, 5))
def test_the_index_finds_every_segment_that_is_near(seed, count, reach_m):
    rng = np.random.default_rng(seed)
    starts = rng.uniform(-50, 50, (count, 2))
    query = rng.uniform(-40, 40, (2, 2))
    index = index_segments(np.hstack([starts, starts + rng.normal(0, 2, (count, 2))]))
    found = np.empty(len(index.bounds), np.int64)
    blocks = found[: blocks_near(index, *query.ravel(), reach_m, found)]
    near = shapely.distance(shapely.linestrings(index.rows.reshape(-1, 2, 2)), shapely.LineString(query)) <= reach_m
    assert set(np.flatnonzero(near) // 16 * 16) <= set(blocks) and len(blocks) <= 4 + 0.6 * len(index.rows) / 16


@pytest.mark.slow
@settings(max_examples=6)
@given(SEEDS)
def test_paths_are_those_of_the_whole_visibility_graph(seed):
    rng = np.random.default_rng(seed)
    walls = [placed(shapely.box(0, 0, rng.uniform(2, 14), 0.2), *rng.uniform(-10, 10, 3)) for _ in range(8)]
    fixed = shapely.union_all(walls)
    box = shapely.box(-1, -1, 1, 1)
    box_pose = rng.uniform(-5, 5, (1, 1, 3))
    solid = shapely.union(fixed, placed(box, *box_pose[0, 0])).buffer(0.2, quad_segs=4)
    ends = rng.uniform(-10, 10, (8, 2))
    ends = ends[~shapely.contains_xy(solid, *ends.T)]
    nodes = np.vstack([ends, shapely.get_coordinates(solid)])
    inner = solid.buffer(-1e-4)
    shapely.prepare(inner)
    lines = shapely.linestrings(np.stack(np.broadcast_arrays(nodes[:, None], nodes), axis=2))
    expected = dijkstra(np.where(shapely.intersects(inner, lines), 0, shapely.length(lines)), indices=range(len(ends)))
    for start, goal in itertools.combinations(range(len(ends)), 2):
        exact, quick = (
            PathFinder(fixed, [box], 0.2, hasty).lengths(ends[[start]], ends[[goal]], box_pose, 0)[0]
            for hasty in (0, 1)
        )
        assert exact == pytest.approx(expected[start, goal], abs=1e-3) and np.isinf(exact) == np.isinf(quick)


def test_what_long_searches_remember_changes_no_length(tmp_path):
    task = Task.load(large_worlds.warehouse(tmp_path, 100))
    ends = np.random.default_rng(0).uniform(-48, 48, (30, 2, 2))
    ends = ends[shapely.contains_xy(task.sampling_area, *ends.T).all(axis=0)]
    remembering, forgetting = (PathFinder(task.fixed_outline, [], 0.2) for _ in range(2))
    forgetting._map.in_sight_counts[:] = -2
    lengths = [
        each.lengths(ends[:, 0], ends[:, 1], np.zeros((len(ends), 0, 3)), 0) for each in (remembering, forgetting)
    ]
    assert lengths[0] == pytest.approx(lengths[1]) and (remembering._map.in_sight_counts > 0).sum() > 500


@pytest.mark.slow
@pytest.mark.usefixtures("no_hints")
def test_distant_goals_in_a_warehouse_are_drawn(cli, tmp_path):
    Path("far.yaml").write_text("goal_offset_m: 200")
    world = large_worlds.warehouse(tmp_path, 200)
    flags = ["--profile=far.yaml", "--episodes=12", "--max-steps=3", "--output=run"]
    assert cli("run", "--world", world, *flags).code == 0
    _, episodes = read_run("run")
    detours = [episode["shortest_path_m"] / episode["goal_distance_m"] for episode in episodes]
    assert 1 < np.mean(detours) < 1.2
    assert max(episode["goal_distance_m"] for episode in episodes) > 100


@pytest.mark.parametrize(("slow_from", "how"), [(0, "signal"), (1, "signal"), (1, "deadline")])
def test_preparation_that_never_ends_can_be_stopped(cli, monkeypatch, slow_from, how):
    calls = itertools.count()
    released = threading.Event()
    sample = scenario_file.sample_scenarios

    def stalling(*arguments):
        if next(calls) >= slow_from:
            if how == "signal":
                os.kill(os.getpid(), signal.SIGTERM)
            released.wait(60)
        return sample(*arguments)

    monkeypatch.setattr(scenario_file, "sample_scenarios", stalling)
    result = cli("run", "--no-report", *(["--deadline=0.5"] if how == "deadline" else []))
    released.set()
    assert result.code == 5 and ("SIGTERM" if how == "signal" else "deadline") in result.out + result.err
