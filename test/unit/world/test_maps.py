"""map_server maps: how they are read, what the lidar sees in them, and where scenarios are drawn."""

import json
import math
import struct
import zlib
from functools import reduce

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support import read_lines, save_constant_actor

from velodyne_eval.config.merge import merge_settings
from velodyne_eval.errors import InputError
from velodyne_eval.execution.notices import about_plan
from velodyne_eval.report import maps
from velodyne_eval.report.document import Mark
from velodyne_eval.sim.lidar import Lidar
from velodyne_eval.store.reader import Run
from velodyne_eval.task.profile import REFERENCE
from velodyne_eval.task.sampling import sample_scenarios
from velodyne_eval.task.scenario_file import ScenarioSource, parse_scenario
from velodyne_eval.task.task import Task
from velodyne_eval.world import cells, map_file
from velodyne_eval.world.geometry import Grid, World
from velodyne_eval.world.suite import load_world

BLACK, GREY, WHITE = 0, 205, 254
KEYS = {"resolution": 0.1, "origin": [0, 0, 0], "negate": 0, "occupied_thresh": 0.65, "free_thresh": 0.196}
LASER = REFERENCE.changed(
    scan_type="LaserScan", lidar_noise_m=0.0, lidar_blind_m=0.0, lidar_forward_m=0.0, lidar_beams=40, max_range_m=100
)
NO_BOXES = np.empty((0, 3))


def save_map(folder, pixels, image="map.pgm", **keys):
    """Save pixels, an image or a file's bytes as a map, and return its YAML file."""
    if isinstance(pixels, bytes):
        (folder / image).write_bytes(pixels)
    else:
        (pixels if isinstance(pixels, Image.Image) else Image.fromarray(np.uint8(pixels))).save(folder / image)
    entries = {"image": image, **KEYS, **keys}
    (folder / "map.yaml").write_text(
        "".join(f"{key}: {value}\n" for key, value in entries.items() if value is not None)
    )
    return folder / "map.yaml"


def building(*rooms, outside=GREY, size=(90, 140)):
    """Return the pixels of walled rooms, each given as its first and last row and column."""
    pixels = np.full(size, outside)
    for top, bottom, left, right in rooms:
        pixels[top : bottom + 1, left : right + 1] = BLACK
        pixels[top + 1 : bottom, left + 1 : right] = WHITE
    return pixels


def free_in_row(path, count):
    """Say which cells of a map of one row are free."""
    task = Task(REFERENCE, load_world(path))
    centres = np.column_stack([0.1 * np.arange(count) + 0.05, np.full(count, 0.05)])
    return (~task.buried(centres, np.empty((count, 0, 3)), 0.0)).astype(int).tolist()


def ends_of(task, count=60):
    scenarios = sample_scenarios(task, 0, range(count))
    return np.array([point for scenario in scenarios for point in (scenario.start[:2], scenario.goal)])


def notices(task):
    return " ".join(about_plan(task, ScenarioSource(0), live=False))


def walked_range(solid, x, y, angle_rad):
    """Step from cell to cell, in cell units, to the first that is solid or beyond the edge."""
    dx, dy = math.cos(angle_rad), math.sin(angle_rad)
    column, row = math.floor(x), math.floor(y)
    distance = 0
    while 0 <= row < len(solid) and 0 <= column < len(solid[0]) and not solid[row][column]:
        to_column = (column + (dx > 0) - x) / dx if dx else math.inf
        to_row = (row + (dy > 0) - y) / dy if dy else math.inf
        distance = min(to_column, to_row)
        if to_column < to_row:
            column += 1 if dx > 0 else -1
        else:
            row += 1 if dy > 0 else -1
    return distance


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 2**32 - 1),
    size=st.tuples(st.integers(1, 40), st.integers(1, 150)),
    share=st.sampled_from([0, 0.02, 0.1, 0.5]),
    resolution=st.sampled_from([0.025, 0.05, 0.13, 0.5]),
    origin=st.tuples(st.floats(-50, 50), st.floats(-50, 50), st.floats(-4, 4)),
)
def test_ranges_and_outlines_are_those_of_the_cells(tmp_path_factory, seed, size, share, resolution, origin):
    random = np.random.default_rng(seed)
    solid = random.random(size) < share
    row, column = random.integers(size)
    solid[row, column] = False
    pixels = np.where(solid, random.choice([BLACK, GREY], size), WHITE)[::-1]
    task = Task(
        LASER, load_world(save_map(tmp_path_factory.mktemp("map"), pixels, resolution=resolution, origin=list(origin)))
    )

    def in_world(places):
        return complex(*origin[:2]) + places * resolution * np.exp(1j * origin[2])

    x, y = np.array([column, row]) + random.uniform(0.1, 0.9, 2)
    yaw = random.uniform(-3, 3)
    eye = in_world(complex(x, y))
    lidar = Lidar(task)
    ranges_m = lidar.scan(np.array([eye.real, eye.imag, yaw + origin[2]]), NO_BOXES, 0)[0]
    # A ray that grazes a corner may go either way, so it is held between those a fifth of a millimetre away.
    shifts = 2e-4 / resolution * np.array([(-1, -1), (-1, 1), (1, -1), (1, 1)])
    rows = solid.tolist()
    walked = [[walked_range(rows, x + dx, y + dy, yaw + angle) for angle in lidar.azimuths_rad] for dx, dy in shifts]
    assert (resolution * np.min(walked, axis=0) - 1e-4 <= ranges_m).all()
    assert (ranges_m <= resolution * np.max(walked, axis=0) + 1e-4).all()

    centres = in_world(np.arange(size[1]) + 0.5 + 1j * (np.arange(size[0])[:, None] + 0.5)).ravel()
    points = np.column_stack([centres.real, centres.imag])
    assert task.fixed_outline.is_valid
    assert (task.buried(points, np.empty((len(points), 0, 3)), 0.0) == solid.ravel()).all()


def test_no_ray_slips_between_two_cells(tmp_path):
    pixels = np.full((4, 30), WHITE)
    pixels[1, 20:22] = pixels[2, 20:23] = BLACK
    lidar = Lidar(Task(LASER.changed(lidar_beams=41), load_world(save_map(tmp_path, pixels))))
    assert lidar.scan(np.array([0.5, 0.2, 0.0]), NO_BOXES, 0)[0, 20] == pytest.approx(1.5, abs=1e-4)


@pytest.mark.parametrize(
    ("keys", "free"),
    [
        ({}, [0, 0, 0, 0, 0, 1, 1]),
        ({"negate": "false", "mode": "Scale", "frame": "ignored"}, [0, 0, 0, 0, 0, 1, 1]),
        ({"negate": 1}, [1, 1, 0, 0, 0, 0, 0]),
        ({"negate": "true"}, [1, 1, 0, 0, 0, 0, 0]),
        ({"free_thresh": 0.25}, [0, 0, 0, 0, 1, 1, 1]),
        ({"free_thresh": 0.9}, [0, 0, 0, 1, 1, 1, 1]),  # Being occupied comes first.
        ({"mode": "raw"}, [1, 0, 0, 0, 0, 0, 0]),
    ],
)
def test_thresholds_negate_and_mode(tmp_path, keys, free):
    assert free_in_row(save_map(tmp_path, [[0, 49, 50, 100, 205, 206, 255]], **keys), 7) == free


@pytest.mark.parametrize(("mode", "free"), [("trinary", [1, 0, 1, 0]), ("scale", [1, 1, 0, 0])])
def test_alpha_counts_as_a_colour_only_in_trinary_mode(tmp_path, mode, free):
    pixels = [[(255, 255, 255, 255), (255, 255, 255, 0), (205, 205, 205, 255), (255, 255, 0, 255)]]
    assert free_in_row(save_map(tmp_path, pixels, "map.png", mode=mode), 4) == free


def test_every_kind_of_image_gives_the_same_world(tmp_path):
    pixels = np.uint8(building((2, 6, 1, 9), size=(9, 12)))
    pixels[3, 2] = BLACK
    grey = Image.fromarray(pixels)
    images = [
        ("a.pgm", b"P5\n# CREATOR: map_saver.cpp 0.100 m/pix\n12 9\n255\n" + pixels.tobytes()),
        ("b.pgm", b"P2\r\n# GIMP\r\n12 9\r\n255\r\n" + " ".join(map(str, pixels.ravel())).encode()),
        ("c.pgm", b"P5 12 9 65535\n" + (pixels.astype(int) * 257).astype(">u2").tobytes()),
        ("grey.png", grey),
        ("palette.png", grey.convert("RGB").quantize(3)),
        ("colour.png", grey.convert("RGB")),
        ("bits.png", Image.fromarray(pixels == WHITE)),
        ("deep.png", Image.fromarray(pixels.astype(np.uint16) * 257)),
        ("my map.bmp", grey),
        (str(tmp_path / "absolute.png"), grey),
    ]
    digests = {name: load_world(save_map(tmp_path, image, name)).digest() for name, image in images}
    assert digests == dict.fromkeys(digests, load_world(save_map(tmp_path, pixels)).digest())
    pixels[3, 2] = WHITE
    assert load_world(save_map(tmp_path, pixels)).digest() not in digests.values()


def png_header(width, height):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)) + chunk(b"IDAT")
    )


@pytest.mark.parametrize(
    ("pixels", "keys", "message"),
    [
        ([[WHITE]], {"resolution": None}, "resolution is missing"),
        ([[WHITE]], {"resolution": "0,05"}, "line 2: resolution is '0,05'"),
        ([[WHITE]], {"origin": [1, 2]}, r"line 3: origin .* Expected \[x, y, yaw\]"),
        ([[WHITE]], {"origin": [500_000, 0, 0]}, "more than 10,000 m"),
        ([[WHITE]], {"mode": "binary"}, "line 7: mode is 'binary'"),
        ([[WHITE]], {"resolution": "0.1\nmode:\u00a0raw\nx: 1"}, "no-break space"),
        ([[WHITE]], {"negate": 1}, "no free cell. Check its negate"),
        (b"P5 3 3 255\nab", {}, "damaged or cut short"),
        (b"version https://git-lfs", {}, "is not an image"),
        (b"P5 6001 6000 255\n", {}, "6,001 by 6,000 pixels; a map may have 36,000,000"),
        (png_header(90_000, 90_000), {}, "a map may have 36,000,000"),
    ],
    ids=range(11),
)
def test_a_bad_map_is_refused_with_its_cause(tmp_path, pixels, keys, message):
    with pytest.raises(InputError, match=message):
        load_world(save_map(tmp_path, pixels, **keys))


def test_the_wrong_file_is_named_for_what_it_is(tmp_path, monkeypatch):
    path = save_map(tmp_path, np.indices((9, 9)).sum(axis=0) % 2 * WHITE)
    monkeypatch.setattr(map_file, "MAX_CORNERS", 50)
    with pytest.raises(InputError, match="corners; the limit is 50"):
        load_world(path)
    with pytest.raises(InputError, match=r"is an image\. Give the map's YAML file"):
        load_world(tmp_path / "map.pgm")
    path.write_text(path.read_text().replace("map.pgm", "/nowhere/map.pgm"))
    with pytest.raises(InputError, match=r"line 1: the image /nowhere/map.pgm does not exist.* `image: map.pgm`"):
        load_world(path)
    path.write_text("bins: 20")
    with pytest.raises(InputError, match="is no map_server map"):
        load_world(path)


def test_scenarios_lie_on_the_largest_floor_and_the_next_is_named(tmp_path):
    pixels = building((40, 88, 1, 50), (1, 88, 50, 130))  # The origin is by the smaller room.
    pixels[60:63, 50] = WHITE  # A gap that is too narrow for the robot.
    pixels[30, 90] = BLACK
    world = load_world(save_map(tmp_path, pixels))
    task = Task(REFERENCE, world)
    assert ends_of(task)[:, 0].min() > 5.1 + REFERENCE.margin_m - 0.02
    assert shapely.distance(shapely.box(9, 5.9, 9.1, 6), task.sampling_area) > REFERENCE.margin_m - 0.02
    assert "Another 16 m2 is left out" in notices(task)
    assert "cardboard" not in notices(task)
    region = json.loads(notices(task).split("sampling_region_m: ")[1].split("`")[0])
    other = Task(REFERENCE.changed(sampling_region_m=region), world)
    assert ends_of(other)[:, 0].max() < 5
    assert notices(other) == ""


def test_grey_that_is_free_gets_a_notice_and_no_scenario(tmp_path):
    pixels = building((30, 70, 10, 50))
    pixels[40:60, 50] = WHITE  # A doorway into what was never seen.
    world = load_world(save_map(tmp_path, pixels, free_thresh=0.25))
    task = Task(LASER.changed(lidar_beams=41), World.from_json(world.to_json()))
    assert task.world.digest() == world.digest()
    assert shapely.contains_xy(shapely.box(1, 2, 5.1, 6), *ends_of(task).T).all()
    assert "set `free_thresh: 0.196`" in notices(task)
    assert Lidar(task).scan(np.array([3, 4.05, 0.0]), NO_BOXES, 0)[0, 20] == pytest.approx(11, abs=1e-3)


def test_the_notice_of_free_grey_gives_the_true_remedy(tmp_path):
    pixels = np.uint8(building((2, 6, 1, 9), size=(9, 12)))
    (notice,) = load_world(save_map(tmp_path, Image.fromarray(pixels).convert("RGBA"), "a.png")).notices
    assert notice.endswith("To make it solid, save the image without alpha.")
    (notice,) = load_world(save_map(tmp_path, 255 - pixels, negate=1, free_thresh=0.25)).notices
    assert notice.startswith("In map.yaml, 0.6 m2 has the grey")
    assert load_world(save_map(tmp_path, pixels)).notices == ()


def test_the_blank_round_a_drawn_building_is_no_floor(tmp_path):
    pixels = building((30, 70, 10, 50), outside=WHITE)
    assert ends_of(Task(REFERENCE, load_world(save_map(tmp_path, pixels))))[:, 0].max() < 5
    pixels[5, 130] = pixels[85, 130] = BLACK  # Now it is a pen in a yard.
    assert ends_of(Task(REFERENCE, load_world(save_map(tmp_path, pixels))))[:, 0].max() > 10


def test_beyond_the_image_is_no_floor(tmp_path):
    task = Task(REFERENCE, load_world(save_map(tmp_path, np.full((40, 40), WHITE))))
    assert task.sampling_area.area == pytest.approx((4 - 2 * REFERENCE.margin_m) ** 2, abs=0.01)
    with pytest.raises(InputError, match="inside an obstacle"):
        parse_scenario({"start": [10, 10, 0], "goal": [12, 10]}, task)


def test_a_path_goes_through_the_door_and_not_through_a_wall(tmp_path):
    pixels = building((9, 89, 0, 40), (9, 89, 40, 80), (9, 89, 80, 120))
    pixels[10:30, 40] = WHITE  # The wall at x = 4 ends at y = 6.
    task = Task(REFERENCE, load_world(save_map(tmp_path, pixels)))
    starts = np.array([[2, 2, 0]] * 4, float)
    goals = np.array([[2, 5], [6.1, 2], [10, 2], [3.95, 2]])
    lengths_m = task.shortest_paths(starts, goals, np.empty((4, 0, 3))) + REFERENCE.goal_distance_m
    radius_m = REFERENCE.robot_radius_m
    round_the_end_m = 2 * (math.sqrt(20 - radius_m**2) + radius_m * (math.atan(2) + math.asin(radius_m / 20**0.5)))
    assert lengths_m == pytest.approx([3, round_the_end_m + 0.1, math.inf, 1.95], abs=0.01)


def test_a_very_ragged_map_is_grown_to_within_a_cell(monkeypatch):
    solid = np.random.default_rng(0).random((120, 150)) < 0.004
    grid = Grid("walls", solid, 0.05, (3, -2, 0.4), 50)
    exact = cells.outline(grid).buffer(0.3)
    monkeypatch.setattr(cells, "MOST_EXACT_CORNERS", 0)
    quick = cells.grown(grid, 0.3)
    assert quick.is_valid
    assert exact.buffer(0.03).contains(quick.intersection(cells.image_outline(grid)))
    assert quick.contains(cells.outline(grid).buffer(0.27).intersection(cells.image_outline(grid)))


@pytest.mark.slow
def test_a_run_in_a_map_reopens_without_it(cli, tmp_path):
    (tmp_path / "config").mkdir()
    path = save_map(tmp_path / "config", building((30, 70, 10, 50)))
    assert merge_settings({"config_dir": path.parent}).world == str(path)
    (path.parent / "a.world").touch()
    assert merge_settings({"config_dir": path.parent}).world == str(path.parent / "a.world")
    result = cli("run", "--world", path, "--policy", "reactive", "--episodes", 4, "--workers", 1, "--output", "run")
    assert result.code == 0, result.err
    path.unlink()
    run = Run(tmp_path / "run")
    assert run.task.world.digest() == run.record.world.sha256
    assert "boxes move" not in (tmp_path / "run" / "report.html").read_text()


@pytest.mark.slow
def test_a_collision_in_a_map_is_with_its_walls(cli, tmp_path):
    pixels = building((30, 70, 10, 50))
    pixels[50, 30] = BLACK
    (tmp_path / "s.yaml").write_text("scenarios: [{start: [1.8, 3.95, 0], goal: [4.4, 3.95]}]")
    save_constant_actor(tmp_path / "a.pth", 0.5, 0.0)
    words = "--load-path", "a.pth", "--scenarios", "s.yaml", "--workers", 1, "--output", "run"
    assert cli("run", "--world", save_map(tmp_path, pixels), *words).code == 0
    (episode,) = read_lines(tmp_path / "run" / "episodes.jsonl")
    assert (episode["failure"], episode["hit"]) == ("hit_wall", "walls")


def test_a_large_map_is_drawn_in_detail_round_its_episodes(tmp_path, monkeypatch):
    pixels = np.full((40, 600), WHITE)
    pixels[20, 5::10] = BLACK
    pixels[0, ::2] = BLACK
    task = Task(REFERENCE, load_world(save_map(tmp_path, pixels)))
    path = np.array([[50.0, 1.0], [51.0, 1.0]])
    panel = maps.episode_panel("", task, [Mark("line", [path], "ink")])
    assert tuple(panel.limits) == (47, -2.5, 54, 4.5)
    monkeypatch.setattr(maps, "_MOST_CORNERS", 500)
    window = shapely.box(47, -2, 54, 4)
    for boundaries in (panel.marks[1].parts, maps.player_rings(task, task.fixed_outline, 0.01, [path])):
        drawn = reduce(shapely.symmetric_difference, [shapely.Polygon(ring).buffer(0) for ring in boundaries])
        assert drawn.symmetric_difference(task.fixed_outline).intersection(window).area < 1e-3


def test_the_turtlebot3_map_has_its_floor_round_the_pillars(material):
    task = Task.load(material / "worlds" / "turtlebot3_map" / "map.yaml")
    assert np.abs(ends_of(task)).max() < 2.6
    assert len(task.arena.floor.interiors) >= 1
