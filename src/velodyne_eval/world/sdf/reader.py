"""From a world file to the collision geometry that Gazebo holds after a reset."""

from __future__ import annotations

from pathlib import Path
from typing import Iterator

import numpy as np

from velodyne_eval.errors import InputError
from velodyne_eval.world.geometry import World, about_model
from velodyne_eval.world.sdf.geometry import plane_height_m, rounded, solid_of
from velodyne_eval.world.sdf.markup import Node, Unreadable, read_xml
from velodyne_eval.world.sdf.meshes import MeshFiles
from velodyne_eval.world.sdf.models import Link, Model, ModelReader, scoped
from velodyne_eval.world.sdf.plugins import require_harmless
from velodyne_eval.world.sdf.population import populate
from velodyne_eval.world.sdf.poses import pose_of, yaw_of
from velodyne_eval.world.sdf.resting import Body, floor_height_m, settle
from velodyne_eval.world.sdf.state import apply_state

MAX_TRIANGLES = 1_000_000


def read_world(path: Path, name: str) -> World:
    root = read_xml(path)
    world = root.find("world")
    if root.tag != "sdf" or world is None:
        hint = " It holds one model: include that in a world." if root.find("model") else ""
        raise InputError(f"{root.place}: found <{root.tag}>, expected <sdf> with a <world> in it.{hint}")
    reader = ModelReader()
    _note_the_rest(world, reader)
    gravity = world.numbers("gravity" if world.find("gravity") else "physics/gravity", [0, 0, -9.8])
    builder = _Builder(reader, falling=gravity[2] < 0)
    models, anchors, bodies = _models(world, reader), {}, []
    for model in models:
        with reader.noting(model.name):
            own = builder.bodies(model)
            anchors[model.name] = own[0] if own else Body(model.name)
            bodies += [body for body in own if body.solids]

    floor_m = floor_height_m(bodies, max(builder.planes_m, default=None))
    settle(bodies, floor_m)
    for body in bodies:
        if body.loose and body.topples():
            reader.unmodelled.append(
                f"{about_model(body.model)}it is not static and is off balance, so it may fall over. "
                "Make it static, or declare it as it comes to lie."
            )
    shapes = [solid.shape(body.model, body.rise_m - floor_m) for body in bodies for solid in body.solids]
    poses = {
        each.name: rounded((*each.pose[:2, 3], each.pose[2, 3] + anchors[each.name].rise_m, yaw_of(each.pose)))
        for each in models
        if each.name in anchors
    }
    return World(name, tuple(shapes), poses, tuple(dict.fromkeys(reader.unmodelled)), floor_m=rounded(floor_m))


def _note_the_rest(world: Node, reader: ModelReader) -> None:
    for plugin in world.children("plugin"):
        try:
            require_harmless(plugin)
        except Unreadable as fault:
            reader.unmodelled.append(f"The world: {fault}.")
    for actor in world.children("actor"):
        reader.unmodelled.append(f"Actor {actor.name}: actors are animated, and are left out ({actor.place}).")
    for macro in world.element.xpath("(//*[starts-with(name(), 'xacro_')])[1]"):
        reader.unmodelled.append(f"The world: it is a template. Run xacro on it ({Node(macro, world.path).place}).")


def _models(world: Node, reader: ModelReader) -> list[Model]:
    """Every top-level model. One that <state> names, but neither declares nor inserts, does not exist."""
    state = world.find("state")
    inserted, deleted = (state and state.find(tag) for tag in ("insertions", "deletions"))
    entries = world.children("model", "include") + (inserted.children("model") if inserted else [])
    gone = {name.text() for name in deleted.children("name")} if deleted else set()
    models = [each for each in reader.top_level(world, entries) if each.name not in gone]
    saved = {each.name: each for each in state.children("model")} if state else {}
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


class _Builder:
    """Turns models into bodies."""

    def __init__(self, reader: ModelReader, falling: bool) -> None:
        self.planes_m: list[float] = []
        self._reader, self._falling = reader, falling
        self._meshes, self._triangles = MeshFiles(), 0

    def bodies(self, top: Model) -> list[Body]:
        """The canonical link's body is first."""
        parts = list(_walk(top, "", top.pose))
        links = [(prefix + link.name, link, model, pose) for prefix, model, pose in parts for link in model.links]
        groups = {name: {name} for name in ("world", *(name for name, *_ in links))}
        for prefix, model, _ in parts:
            for ends in model.joints:
                joined = set().union(*(groups.get(scoped(prefix, end), ()) for end in ends))
                groups.update(dict.fromkeys(joined, joined))
        held = {"world", *(name for name, link, model, _ in links if model.static or link.source.flag("kinematic"))}
        bodies: dict[int, Body] = {}
        for name, link, model, pose in links:
            body = bodies.setdefault(id(groups[name]), Body(top.name))
            body.loose |= self._falling and link.source.flag("gravity", True) and held.isdisjoint(groups[name])
            self._add(link, pose @ link.pose, model.scale, body)
        return list(bodies.values())

    def _add(self, link: Link, pose: np.ndarray, scale: np.ndarray, body: Body) -> None:
        if body.loose:
            centre = pose @ pose_of(link.source.find("inertial"))
            body.masses.append((link.source.number("inertial/mass", 1), centre[:3, 3]))
        for collision, within in link.collisions:
            with self._reader.noting(body.model):
                geometry = collision.find("geometry")
                kinds = geometry.children() if geometry else []
                if not kinds or kinds[0].tag == "empty":
                    continue
                if kinds[0].tag == "plane":
                    self.planes_m.append(plane_height_m(kinds[0], pose @ within))
                    continue
                body.solids.append(solid_of(kinds[0], pose @ within, scale, self._meshes))
                self._triangles += 0 if body.solids[-1].exact else len(body.solids[-1].triangles)
                if self._triangles > MAX_TRIANGLES:
                    raise InputError(f"{collision.place}: the world has more than {MAX_TRIANGLES:,} triangles.")
                _require_contact(collision)


def _require_contact(collision: Node) -> None:
    untouched = collision.text("surface/contact/collide_bitmask") in ("0", "0x0", "0x00", "0x0000")
    if untouched or collision.flag("surface/contact/collide_without_contact"):
        raise collision.fault("Gazebo's robot drives through this collision, which is solid here")


def _walk(model: Model, prefix: str, pose: np.ndarray) -> Iterator[tuple[str, Model, np.ndarray]]:
    """A model and all within it, each with the prefix of its links' names and its pose in the world."""
    yield prefix, model, pose
    for inner in model.nested:
        yield from _walk(inner, f"{prefix}{inner.name}::", pose @ inner.pose)
