"""From a world file to the collision geometry that Gazebo holds after a reset."""

from __future__ import annotations

from pathlib import Path

from velodyne_eval.errors import InputError
from velodyne_eval.world.geometry import World, about_model
from velodyne_eval.world.sdf.bodies import BodyBuilder
from velodyne_eval.world.sdf.fallen import remove_fallen
from velodyne_eval.world.sdf.geometry import rounded
from velodyne_eval.world.sdf.markup import Node, Unreadable, read_xml
from velodyne_eval.world.sdf.models import Model, ModelReader
from velodyne_eval.world.sdf.plugins import require_harmless
from velodyne_eval.world.sdf.population import populate
from velodyne_eval.world.sdf.poses import yaw_of
from velodyne_eval.world.sdf.resting import Body, floor_height_m, settle
from velodyne_eval.world.sdf.state import apply_state


def read_world(path: Path, name: str) -> World:
    """Read an SDF world. What cannot be modelled is left out and named in `World.unmodelled`."""
    world = _world_element(read_xml(path))
    notices = remove_fallen(world)
    reader = ModelReader()
    _note_the_rest(world, reader)
    builder = BodyBuilder(reader, _has_gravity(world))
    models = _models(world, reader)

    bodies: list[Body] = []
    canonical_bodies: dict[str, Body] = {}  # A model rises or falls with the body of its canonical link.
    for model in models:
        with reader.noting(model.name):
            model_bodies = builder.bodies(model)
            canonical_bodies[model.name] = model_bodies[0] if model_bodies else Body(model.name)
            bodies += [body for body in model_bodies if body.solids]

    floor_m = floor_height_m(bodies, max(builder.planes_m, default=None))
    settle(bodies, floor_m)
    _note_toppling(bodies, reader)
    poses = {
        model.name: _resting_pose(model, canonical_bodies[model.name].rise_m)
        for model in models
        if model.name in canonical_bodies
    }
    return World(
        name=name,
        shapes=tuple(solid.shape(body.model, body.rise_m - floor_m) for body in bodies for solid in body.solids),
        models=poses,
        unmodelled=tuple(dict.fromkeys(reader.unmodelled)),
        floor_m=rounded(floor_m),
        notices=tuple(notices),
        loose_models=tuple(dict.fromkeys(body.model for body in bodies if body.loose)),
    )


def _world_element(root: Node) -> Node:
    world = root.find("world")
    if root.tag != "sdf" or world is None:
        hint = " It holds one model: include that in a world." if root.find("model") else ""
        raise InputError(f"{root.place}: found <{root.tag}>, expected <sdf> with a <world> in it.{hint}")
    return world


def _has_gravity(world: Node) -> bool:
    route = "gravity" if world.find("gravity") else "physics/gravity"
    _, _, upward = world.numbers(route, [0, 0, -9.8])
    return bool(upward < 0)


def _resting_pose(model: Model, rise_m: float) -> tuple[float, float, float, float]:
    x, y, z = model.pose[:3, 3]
    return rounded(x), rounded(y), rounded(z + rise_m), rounded(yaw_of(model.pose))


def _note_the_rest(world: Node, reader: ModelReader) -> None:
    """Note what is unmodelled outside the models: the world's plugins, its actors, and xacro macros."""
    for plugin in world.children("plugin"):
        try:
            require_harmless(plugin)
        except Unreadable as fault:
            reader.unmodelled.append(f"The world: {fault}.")
    for actor in world.children("actor"):
        reader.unmodelled.append(f"Actor {actor.name}: actors are animated, and are left out ({actor.place}).")
    macros = world.element.xpath("//*[starts-with(name(), 'xacro_')]")
    if macros:
        first_macro = Node(macros[0], world.path)
        reader.unmodelled.append(f"The world: it is a template. Run xacro on it ({first_macro.place}).")


def _note_toppling(bodies: list[Body], reader: ModelReader) -> None:
    for body in bodies:
        if body.loose and body.topples():
            reader.unmodelled.append(
                f"{about_model(body.model)}it is not static and is off balance, so it may fall over. "
                "Make it static, or declare it as it comes to lie."
            )


def _models(world: Node, reader: ModelReader) -> list[Model]:
    """Return every top-level model. One that <state> names, but neither declares nor inserts, does not exist."""
    entries = world.children("model", "include")
    deleted: set[str] = set()
    saved: dict[str, Node] = {}
    state = world.find("state")
    if state is not None:
        entries += state.children_of("insertions", "model")
        deleted = {name.text() for name in state.children_of("deletions", "name")}
        saved = {model_state.name: model_state for model_state in state.children("model")}

    models = [model for model in reader.top_level(world, entries) if model.name not in deleted]
    for model in models:
        if model.name in saved:
            with reader.noting(model.name):
                apply_state(model, saved[model.name])
    for population in world.children("population"):
        with reader.noting(population.name):
            # A world that was saved while running declares the copies too, and Gazebo then makes no more.
            taken = {model.name for model in models}
            models += [copy for copy in populate(population, reader) if copy.name not in taken]
    return models
