"""What a world file means. The cases that surprise are as Gazebo 11.15 shows them after `reset_world`."""

import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from sdf_text import (
    box,
    collision,
    cylinder,
    include,
    install,
    link,
    mesh,
    model,
    pose,
    read,
    solid,
    tag,
    use_model_path,
)
from support import DATA

from velodyne_eval.errors import InputError
from velodyne_eval.task.profile import Profile
from velodyne_eval.task.task import Task
from velodyne_eval.world.floor_plan import standing_z_m
from velodyne_eval.world.geometry import Box, Cylinder, World, heights
from velodyne_eval.world.suite import load_world

MOVER = '<plugin name="p" filename="libmover.so"/>'


@pytest.fixture
def folder(tmp_path, monkeypatch):
    return use_model_path(tmp_path, monkeypatch)


def centres(world):
    return [shape.centre for shape in world.shapes]


def state(*parts):
    return tag("state", *parts)


def joint(parent, child):
    return tag("joint", tag("parent", parent), tag("child", child))


def saved(name, *parts):
    return model(name, *parts, static=False)


def test_only_collisions_count(folder):
    visual = tag("visual", tag("geometry", mesh("model://absent/a.dae")), MOVER)
    world = read(folder, model("m", pose(1, 2, 3, yaw=0.5), link(visual, collision(box(4, 5, 6)))))
    assert world.shapes == (Box("m", (1, 2, 3), (4, 5, 6), 0.5),)
    assert (world.models, world.unmodelled) == ({"m": (1, 2, 3, 0.5)}, ())


_POSES = st.tuples(*[st.floats(-5, 5)] * 3, *[st.sampled_from([0, 0.3, -1.1, math.pi / 2, math.pi])] * 3)


@given(poses=st.lists(_POSES, min_size=4, max_size=4), size=st.tuples(*[st.floats(0.1, 2)] * 3))
def test_a_box_is_where_its_chain_of_poses_puts_it(tmp_path_factory, poses, size):
    outer, inner, of_link, of_collision = poses
    the_link = link(pose(*of_link), collision(box(*size), pose(*of_collision)))
    text = model("m", pose(*outer), model("n", pose(*inner), the_link))
    world = read(tmp_path_factory.mktemp("chain"), text)
    signs = np.array([(x, y, z) for x in (-0.5, 0.5) for y in (-0.5, 0.5) for z in (-0.5, 0.5)])
    expected = signs * size
    for values in reversed(poses):
        expected = Rotation.from_euler("xyz", values[3:]).apply(expected) + values[:3]
    (shape,) = World.from_json(world.to_json()).shapes
    if isinstance(shape, Box):
        corners = Rotation.from_euler("z", shape.yaw).apply(signs * shape.size) + shape.centre
    else:
        corners = shape.triangles.reshape(-1, 3)
    gaps = np.linalg.norm(corners[:, None] - expected, axis=2)
    assert max(gaps.min(axis=0).max(), gaps.min(axis=1).max()) < 0.003


def test_upright_shapes_stay_exact_and_the_rest_become_triangles(folder):
    on_side, post, log, ball = read(
        folder,
        solid("a", box(1, 2, 3), pose(z=1, roll=1.5708)),
        solid("b", cylinder(0.5, 2), pose(z=1, pitch=3.14159)),
        solid("c", cylinder(0.5, 2), pose(z=1, roll=1.5708)),
        solid("d", tag("sphere", tag("radius", 0.8)), pose(z=1)),
    ).shapes
    assert (on_side, post) == (Box("a", (0, 0, 1), (1, 3, 2)), Cylinder("b", (0, 0, 1), 0.5, 2))
    assert np.ptp(log.triangles, axis=(0, 1)) == pytest.approx((1, 2, 1), abs=1e-3)
    assert np.linalg.norm(ball.triangles.mean(axis=1) - (0, 0, 1), axis=1) == pytest.approx(0.8, abs=0.004)


def test_a_polyline_within_another_is_a_hole(folder):
    loops = [(0, 0), (4, 0), (4, 4), (2, 3), (0, 4)], [(1, 1), (2, 1), (2, 2), (1, 2)]
    lines = "".join(tag("polyline", *(tag("point", *xy) for xy in loop), tag("height", 2)) for loop in loops)
    (shape,) = read(folder, solid("m", lines)).shapes
    assert np.linalg.det(shape.triangles).sum() / 6 == pytest.approx((16 - 2 - 1) * 2)  # Its signed volume.


def test_poses_may_be_relative_to_frames(folder):
    frames = f'<frame name="F">{pose(10, yaw=math.pi / 2)}</frame><frame name="G" attached_to="F">{pose(1)}</frame>'
    first = link(pose(3), collision(), name="a")
    second = link('<pose frame="a">0 1 0 0 0 0</pose>', collision(), name="b")
    third = link(pose(9), collision(None, '<pose relative_to="a">0 0 5 0 0 0</pose>'), name="c")
    unknown = solid("n", None, '<pose relative_to="nowhere">7 0 0 0 0 0</pose>')
    circular = solid("o", None, '<pose relative_to="o">8 0 0 0 0 0</pose>')
    placed = model("m", '<pose relative_to="G">1 0 0 0 0 0</pose>', first, second, third)
    world = read(folder, frames, placed, unknown, circular)
    assert centres(world) == [(10, 5, 0), (9, 5, 0), (10, 5, 5), (7, 0, 0), (8, 0, 0)]


def test_repeated_names(folder):
    twins = link(collision(box(1, 1, 1), pose(5)), collision(box(2, 2, 2), pose(6)))
    world = read(folder, solid("m", None, pose(1)), solid("m", None, pose(2)), model("n", twins))
    assert [(shape.centre[0], shape.size[0]) for shape in world.shapes] == [(1, 1), (5, 1), (5, 2)]


def test_parts_of_different_kinds_may_share_a_name(folder):
    hinge = f'<joint name="l">{pose(9)}<parent>world</parent><child>l</child></joint>'
    world = read(folder, model("m", hinge, link(pose(1), collision()), solid("l", None, pose(2))))
    assert centres(world) == [(1, 0, 0), (2, 0, 0)]


def test_an_include_overrides_name_pose_and_static(folder):
    install(folder, "crate", solid("block", None, pose(1, 0, 2), static=False))
    world = read(folder, include("crate"), include("crate", tag("name", "held"), pose(5, 0, 3), tag("static", 1)))
    assert world.models == {"block": (1, 0, 0.5, 0), "held": (5, 0, 3, 0)}


def test_a_model_takes_the_parts_and_the_static_of_one_that_it_includes(folder):
    install(folder, "crate", solid("block", None, pose(1, 0, 2), MOVER))
    world = read(folder, model("outer", pose(20, yaw=math.pi / 2), include("crate"), static=False))
    assert centres(world) == [(20, 1, 2)]
    assert [part[:35] for part in world.unmodelled] == ["Model outer: the plugin libmover.so"]


def test_the_newest_sdf_that_gazebo_reads_is_chosen(folder):
    install(folder, "crate", "")
    versions = "1.4", "1.6", "1.10", "1.5"
    entries = [f'<sdf version="{version}">{version}.sdf</sdf>' for version in versions]
    (folder / "crate/model.config").write_text(tag("model", *entries))
    for version in versions:
        (folder / f"crate/{version}.sdf").write_text(tag("sdf", solid(version)))
    assert list(read(folder, include("crate")).models) == ["1.6"]


def test_the_home_folder_comes_before_the_model_path(folder):
    install(folder, "crate", solid("from_path"))
    install(folder / "home/.gazebo/models", "crate", solid("from_home"))
    assert list(read(folder, include("crate")).models) == ["from_home"]


def test_sun_and_ground_plane_are_built_in(folder):
    world = read(folder, include("sun"), include("ground_plane"))
    assert (world.shapes, list(world.models), world.unmodelled) == ((), ["ground_plane"], ())


def test_a_state_leaves_its_scale_but_not_its_pose(folder):
    parts = link(collision(box(), pose(y=1)), collision(cylinder(1, 1), name="d"))
    states = saved("m", pose(7, 7, 7), tag("scale", 2, 3, 4)), saved("ghost", pose())
    world = read(folder, model("m", pose(30, 0, 5), parts), state(*states))
    assert world.shapes == (Box("m", (30, 1, 5), (2, 3, 4)), Cylinder("m", (30, 0, 5), 3, 4))
    assert list(world.models) == ["m"]


def test_links_stay_where_a_state_puts_them_beside_the_first(folder):
    links = [link(pose(*xy), collision(), name=name) for name, xy in (("m", (1, 0)), ("a", (0, 3)), ("z", (0, 6)))]
    moved = saved("m", pose(20, 20), link(pose(21.5, 20), name="m"), link(pose(18, 23), name="a"))
    assert centres(read(folder, model("m", pose(20), *links), state(moved))) == [(21, 0, 0), (17.5, 3, 0), (19.5, 6, 0)]


def test_a_state_inserts_and_deletes(folder):
    changes = state(tag("insertions", solid("new")), tag("deletions", tag("name", "old")))
    assert list(read(folder, solid("old"), changes).models) == ["new"]


def test_populations(folder):
    grid = tag("distribution", tag("type", "grid"), tag("rows", 2), tag("cols", 2), tag("step", 2, 4, 0))
    row = box(4, 2, 1) + tag("model_count", 2) + tag("distribution", tag("type", "linear-x"))
    world = read(folder, *(tag("population", solid(name), pose(0, 10, 1), how) for name, how in zip("ab", (grid, row))))
    assert centres(world) == [(-1, 8, 1), (1, 8, 1), (-1, 12, 1), (1, 12, 1), (-2, 10, 1), (0, 10, 1)]
    assert list(world.models)[3] == "a_clone_3"


@pytest.mark.parametrize(
    ("parts", "low_m"),
    [
        ([pose(z=3), link(collision())], 0),
        ([pose(z=0), link(collision())], 0),
        ([pose(5, 0, 3), link(collision())], 1),
        ([pose(z=3), link(tag("gravity", 0), collision())], 2.5),
        ([pose(z=3), link(tag("kinematic", "true"), collision())], 2.5),
        ([pose(z=3), link(collision()), joint("world", "l")], 2.5),
        ([link(pose(z=2), collision(), name="k"), link(pose(z=4), collision()), joint("k", "l")], 2),
    ],
)
def test_loose_bodies_come_to_rest(folder, parts, low_m):
    world = read(folder, solid("table", None, pose(5, 0, 1), static=False), model("m", *parts, static=False))
    assert heights(world.shapes[-1])[0] == pytest.approx(low_m)


def test_heights_are_measured_from_a_raised_floor(folder):
    slab = solid("slab", box(10, 10, 0.2), pose(z=0.1))
    post = solid("post", None, pose(z=3), static=False)
    world = read(folder, include("ground_plane"), slab, solid("wall", None, pose(3, 0, 0.7)), post)
    assert [heights(shape)[1] for shape in world.shapes] == pytest.approx([0, 1, 1])
    assert world.models["post"][2] == pytest.approx(0.7)
    assert heights(read(folder, slab).shapes[0])[1] == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (include("shelf"), "Model shelf: model://shelf was not found"),
        (solid("m", mesh("model://a/b.dae")), "Model m: model://a/b.dae was not found"),
        (tag("include", tag("uri", "https://example.invalid/models/Cone")), "is not fetched"),
        ('<actor name="walker"/>', "Actor walker"),
        (MOVER, "The world: the plugin libmover.so may move things"),
        (model("m", model("inner", MOVER)), "Model m: the plugin libmover.so"),
        (solid("m", "<heightmap/>"), "<heightmap> is not modelled"),
        (solid("m", tag("plane", tag("normal", 1, 0, 0))), "not level"),
        (tag("population", solid("m"), box()), "random population"),
        (solid("m", None, "<pose>1,5 2 3 0 0 0</pose>"), "<pose> is '1,5 2 3 0 0 0'"),
        (solid("m", None, "<pose>far 2 3 0 0 0</pose>"), "<pose> is 'far"),
        (solid("m", None, '<pose degrees="true">0 0 0 0 0 90</pose>'), "in radians"),
        (solid("m", tag("box", tag("size", 2, 2))), "<size> is '2 2', expected 3"),
        (solid("m", box(-1)), "nothing below 0"),
        (solid("m", None, tag("static", "yes"), static=False), "expected true or false"),
        (
            model("m", link(collision(None, tag("surface", tag("contact", tag("collide_bitmask", 0)))))),
            "drives through",
        ),
        ('<xacro:wall x="1"/>', "Run xacro"),
    ],
)
def test_what_cannot_be_modelled_is_named_with_its_line(folder, text, words):
    world = read(folder, text, solid("sound"))
    (part,) = world.unmodelled
    assert words in part
    assert "my.world, line 3)" in part
    assert world.shapes[-1].model == "sound"


def test_a_body_that_would_fall_over_is_named(folder):
    (part,) = read(folder, solid("m", box(0.2, 0.2, 2), pose(z=2, roll=0.5), static=False)).unmodelled
    assert "may fall over" in part


def test_plugins_that_move_nothing_are_passed_over(folder):
    sensing = model("m", link(tag("sensor", MOVER)), '<plugin name="p" filename="libgazebo_ros_p3d.so"/>')
    assert read(folder, sensing, tag("gui", MOVER), '<plugin filename="libgazebo_ros_state.so"/>').unmodelled == ()


def test_a_saved_robot_is_no_obstacle_and_stops_nothing(folder):
    world = read(folder, model("r1", MOVER, link(collision(), collision(mesh("model://p/a.stl"), name="d"))))
    task = Task(Profile(), world)
    assert (task.fixed_shapes, task.world.unmodelled) == ((), ())
    with pytest.raises(InputError, match=r"(?s)libmover.*a\.stl.*--accept-unmodelled"):
        Task(Profile(robot_model="other"), world).require_modelled(False)


def test_a_stacked_box_is_on_the_floor_once_moved(folder):
    stack = [solid(f"cardboard_box_{i}", box(0.5, 0.4, 0.3), pose(z=0.15 + 0.3 * i), static=False) for i in range(2)]
    task = Task(Profile(), read(folder, *stack))
    assert heights(task.box_shapes[1][0]) == pytest.approx((0, 0.3))


def test_the_floors_height_is_stored_but_not_digested(folder):
    world = load_world(DATA / "raised_floor.world")
    stored = json.loads(world.to_json())
    assert (World.from_json(json.dumps(stored)).floor_m, standing_z_m(world, "cardboard_box_0")) == (0.2, 0.35)
    del stored["floor_m"]
    older = World.from_json(json.dumps(stored))
    assert (older.floor_m, older.digest()) == (0, world.digest())


def test_a_stored_shape_of_no_known_kind_is_refused():
    stored = load_world(None).to_json().replace('"shape": "box"', '"shape": "cone"')
    with pytest.raises(ValueError, match="cone is no kind of shape"):
        World.from_json(stored)


def plane(*normal):
    return tag("plane", tag("normal", *(normal or (0, 0, 1))))


@pytest.mark.parametrize(
    "text",
    [
        solid("m", plane(0.05, 0, 1)),
        solid("m", plane(0, 0, -1)),
        solid("m", plane(0, 0, 0)),
        solid("m", plane(), pose(pitch=0.05)),
        solid("m", plane(), pose(roll=math.pi)),
        solid("m", plane(0, 1, 0), pose(roll=math.pi / 2)),
        solid("m", plane(0, 0, -1), pose(roll=math.pi)),
        model("m", link(pose(roll=0.05), collision(plane()))),
        model("m", link(collision(plane(), pose(roll=-0.05)))),
        model("m", pose(roll=0.05), solid("inner", plane())),
        include("ground_plane", tag("name", "m"), pose(pitch=0.05)),
    ],
)
def test_a_plane_is_named_however_it_is_tilted(folder, text):
    (part,) = read(folder, include("ground_plane"), text).unmodelled
    assert part.startswith("Model m: a <plane> that is not level")


def test_a_level_plane_is_the_floor_at_any_height_and_yaw(folder):
    world = read(folder, solid("m", plane(0, 0, 2), pose(z=-1.5, yaw=2)))
    assert (world.floor_m, world.unmodelled) == (-1.5, ())


@pytest.mark.parametrize("spelling", ["gz-sim-{}-system", "libgz-sim8-{}-system.so", "libignition-gazebo-{}-system.so"])
def test_the_newer_gazebos_systems_are_passed_over_unless_they_move_things(folder, spelling):
    systems = "physics", "sensors", "scene-broadcaster", "user-commands", "contact", "imu", "trajectory-follower"
    (part,) = read(folder, *(f'<plugin filename="{spelling.format(system)}"/>' for system in systems)).unmodelled
    assert "trajectory-follower" in part


def test_a_world_of_the_newer_gazebo_runs(cli):
    world = DATA / "gz_system_plugin.world"
    done = cli("run", "--world", world, "--policy=reactive", "--episodes=2", "--no-report", "--json")
    assert done.code == 0
    assert json.loads(done.out)["summary"]["goal"] == 2
