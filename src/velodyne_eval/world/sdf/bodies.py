"""Turn a model's links into bodies: what its joints hold together, with its solids placed in the world."""

from __future__ import annotations

from typing import Iterator, NamedTuple

import numpy as np

from velodyne_eval.errors import InputError
from velodyne_eval.world.sdf.geometry import plane_height_m, solid_of
from velodyne_eval.world.sdf.markup import Node
from velodyne_eval.world.sdf.meshes import MeshFiles
from velodyne_eval.world.sdf.models import WORLD_LINK, Link, Model, ModelReader, scoped
from velodyne_eval.world.sdf.poses import pose_of
from velodyne_eval.world.sdf.resting import Body, Mass

MAX_TRIANGLES = 1_000_000
_EMPTY_BITMASKS = ("0", "0x0", "0x00", "0x0000")


class _PlacedModel(NamedTuple):
    prefix: str  # Of its links' names.
    model: Model
    pose: np.ndarray  # In the world.


class _PlacedLink(NamedTuple):
    name: str  # With its model's prefix.
    link: Link
    model: Model
    pose: np.ndarray  # In the world.


class BodyBuilder:
    """Turns the models of one world into bodies, and notes the heights of its level planes."""

    def __init__(self, reader: ModelReader, has_gravity: bool) -> None:
        self.planes_m: list[float] = []
        self._reader = reader
        self._has_gravity = has_gravity
        self._meshes = MeshFiles()
        self._triangle_count = 0

    def bodies(self, top: Model) -> list[Body]:
        """Return the bodies of a top-level model, beginning with the one that holds its canonical link."""
        models = list(_walk(top, "", top.pose))
        links = [
            _PlacedLink(prefix + link.name, link, model, pose @ link.pose)
            for prefix, model, pose in models
            for link in model.links
        ]
        groups = _joined_groups(models, links)
        held = {placed.name for placed in links if placed.model.static or placed.link.source.flag("kinematic")}
        held.add(WORLD_LINK)
        bodies: dict[int, Body] = {}  # By the id of each group.
        for placed in links:
            group = groups[placed.name]
            body = bodies.setdefault(id(group), Body(top.name))
            if self._has_gravity and placed.link.source.flag("gravity", True) and held.isdisjoint(group):
                body.loose = True
            self._add_link(placed, body)
        return list(bodies.values())

    def _add_link(self, placed: _PlacedLink, body: Body) -> None:
        source = placed.link.source
        if body.loose:
            centre_pose = placed.pose @ pose_of(source.find("inertial"))
            body.masses.append(Mass(source.number("inertial/mass", 1), centre_pose[:3, 3]))
        for collision in placed.link.collisions:
            with self._reader.noting(body.model):
                self._add_collision(collision.source, placed.pose @ collision.pose, placed.model.scale, body)

    def _add_collision(self, collision: Node, pose: np.ndarray, scale: np.ndarray, body: Body) -> None:
        kinds = collision.children_of("geometry")
        if not kinds or kinds[0].tag == "empty":
            return
        if kinds[0].tag == "plane":
            self.planes_m.append(plane_height_m(kinds[0], pose))
            return
        solid = solid_of(kinds[0], pose, scale, self._meshes)
        body.solids.append(solid)
        if solid.exact is None:
            self._triangle_count += len(solid.triangles)
        if self._triangle_count > MAX_TRIANGLES:
            raise InputError(f"{collision.place}: the world has more than {MAX_TRIANGLES:,} triangles.")
        _require_contact(collision)


def _walk(model: Model, prefix: str, pose: np.ndarray) -> Iterator[_PlacedModel]:
    """Yield a model and all the models within it."""
    yield _PlacedModel(prefix, model, pose)
    for inner in model.nested:
        yield from _walk(inner, f"{prefix}{inner.name}::", pose @ inner.pose)


def _joined_groups(models: list[_PlacedModel], links: list[_PlacedLink]) -> dict[str, set[str]]:
    """Map each link's name to the names of all that joints connect it to. Connected links share one set."""
    groups = {placed.name: {placed.name} for placed in links}
    groups[WORLD_LINK] = {WORLD_LINK}
    for prefix, model, _ in models:
        for joint in model.joints:
            parent_group = groups.get(scoped(prefix, joint.parent), set())
            child_group = groups.get(scoped(prefix, joint.child), set())
            group = parent_group | child_group
            groups.update(dict.fromkeys(group, group))
    return groups


def _require_contact(collision: Node) -> None:
    touches_nothing = collision.text("surface/contact/collide_bitmask") in _EMPTY_BITMASKS
    if touches_nothing or collision.flag("surface/contact/collide_without_contact"):
        raise collision.fault("Gazebo's robot drives through this collision, which is solid here")
