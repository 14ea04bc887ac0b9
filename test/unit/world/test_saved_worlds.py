"""Worlds as Gazebo saves them while it runs, and as the newer Gazebo finds their models."""

import pytest
from sdf_text import box, collision, include, install, link, model, pose, read, room, save_world, solid, tag
from support import read_run, save_constant_actor

from velodyne_eval.errors import InputError
from velodyne_eval.task.profile import REFERENCE
from velodyne_eval.task.task import Task
from velodyne_eval.world.geometry import World

CRATE = solid("crate", box(), pose(2, 0, 0.5))


def state(*parts):
    return tag("state", model("lost", *parts, static=False))


def test_the_placeholder_of_a_plugin_moves_nothing(tmp_path):
    plugin = '<plugin name="__default__" filename="__default__"/>'
    world = read(tmp_path, plugin, solid("crate", box(), pose(2, 0, 0.5), plugin))
    assert (world.unmodelled, world.digest()) == ((), read(tmp_path, CRATE).digest())


@pytest.mark.parametrize(
    "parts",
    [
        solid("lost", box(), pose(0, 2, "-5e+08")),
        solid("lost", box(), pose(0, 2, -4000), static=False),
        solid("lost", box(), pose("nan", "-nan", "inf"), static=False),
        solid("lost", static=False) + state(pose(0, 0, -3e9)),
        solid("lost", static=False) + state(link(pose("-nan", 0, 0))),
        model("lost", link(pose(0, 0, -2e7), collision())),
        tag("state", tag("insertions", solid("lost", box(), pose(z=-5e8)))),
        include("absent", tag("name", "lost"), pose(z=-5e8)),
    ],
    ids=range(8),
)
def test_what_has_fallen_is_left_out_with_a_notice(tmp_path, parts):
    world = World.from_json(read(tmp_path, CRATE, parts).to_json())
    assert ([shape.model for shape in world.shapes], world.unmodelled) == (["crate"], ())
    (notice,) = world.notices
    assert notice.startswith("Model lost: ")
    assert "left out, because it fell" in notice


def test_a_model_stays_when_one_of_its_links_has_fallen(tmp_path):
    lost = model("lost", pose(3, 0, 0.5), link(collision(), name="a"), link(collision(), name="b"), static=False)
    world = read(tmp_path, lost, state(pose(3, 0, 0.5), link(pose(3, 0, -5e8), name="b")))
    assert [shape.centre for shape in world.shapes] == [(3, 0, 0.5)]


@pytest.mark.parametrize("variable", ["GZ_SIM_RESOURCE_PATH", "IGN_GAZEBO_RESOURCE_PATH", "SDF_PATH"])
@pytest.mark.parametrize("uri", ["model://shop/crate", "package://shop/crate", "shop/crate"])
def test_models_are_found_where_the_newer_gazebo_looks(tmp_path, monkeypatch, variable, uri):
    install(tmp_path / "share" / "shop", "crate", CRATE)
    monkeypatch.setenv(variable, f"{tmp_path / 'absent'}:{tmp_path / 'share'}")
    assert read(tmp_path, tag("include", tag("uri", uri))).digest() == read(tmp_path, CRATE).digest()


def test_a_model_with_a_drive_may_be_the_robot(tmp_path):
    world = read(tmp_path, solid("burger", box(), '<plugin name="d" filename="libgazebo_ros_diff_drive.so"/>'))
    with pytest.raises(InputError, match="put `robot_model: burger` in a profile"):
        Task(REFERENCE, world).require_modelled(False)
    Task(REFERENCE.changed(robot_model="burger"), world).require_modelled(False)


@pytest.mark.parametrize("static", [False, True])
def test_failures_that_touched_a_loose_model_are_counted(cli, tmp_path, static):
    world = save_world(tmp_path, room("room", 4), solid("slab", box(1, 1, 0.03), pose(z=0.015), static=static))
    entries = "{start: [-1.5, 0, 0], goal: [2, 0]}, {start: [-3, 2, 0], goal: [3, 2]}"
    (tmp_path / "s.yaml").write_text(f"scenarios: [{entries}]")
    save_constant_actor(tmp_path / "a.pth", 0.5, 0.0)
    words = "--load-path", "a.pth", "--scenarios", "s.yaml", "--max-steps", 40, "--workers", 1, "--output", "run"
    assert cli("run", "--world", world, *words).code == 0
    said = " ".join(read_run(tmp_path / "run")[0]["notices"])
    assert ("In 1 of 2 failures the robot touched a model that is not static: slab." in said) is not static
