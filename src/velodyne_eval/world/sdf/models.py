"""The tree of models that a world declares, with its includes read in."""

from __future__ import annotations

from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Iterator, NamedTuple

import numpy as np
from lxml import etree

from velodyne_eval.errors import InputError
from velodyne_eval.world.geometry import about_model
from velodyne_eval.world.sdf.locate import built_in_name, model_file
from velodyne_eval.world.sdf.markup import Node, Unreadable, read_xml
from velodyne_eval.world.sdf.plugins import require_harmless
from velodyne_eval.world.sdf.poses import Frames

MAX_PARTS = 20_000  # Models, links, joints, frames and collisions together.
MAX_NESTING = 16
WORLD_LINK = "world"  # A joint to this holds a link in place.
_GROUND_PLANE = """<model name="ground_plane"><static>true</static>
<link name="link"><collision name="collision"><geometry><plane/></geometry></collision></link></model>"""


class Collision(NamedTuple):
    """A <collision>, and its pose in its link."""

    source: Node
    pose: np.ndarray


class Joint(NamedTuple):
    """The names of two links that are joined."""

    parent: str
    child: str


@dataclass
class Link:
    """A rigid part of a model."""

    name: str
    source: Node
    pose: np.ndarray  # In its model.
    collisions: list[Collision]


@dataclass
class Model:
    """A model, with the parts of those that it includes taken in."""

    name: str
    pose: np.ndarray  # In its parent.
    static: bool | None = None  # None until a <static> is read.
    links: list[Link] = field(default_factory=list)  # The canonical link is first.
    nested: list[Model] = field(default_factory=list)
    joints: list[Joint] = field(default_factory=list)
    scale: np.ndarray = field(default_factory=lambda: np.ones(3))


class _Opened(NamedTuple):
    name: str
    entry: Node  # The <model>, or the <include> that brings it in.
    source: Node  # The <model>.


class ModelReader:
    """Reads the models of one world, within the limits. What cannot be read is left out, and named in `unmodelled`."""

    def __init__(self) -> None:
        self.unmodelled: list[str] = []
        self._files: dict[tuple[str, Path], Node] = {}  # By a URI and the file that names it.
        self._sizes: dict[Node, int] = {}
        self._parts = 0

    @contextmanager
    def noting(self, model: str) -> Iterator[None]:
        """Catch a fault within the block, and note it as an unmodelled part of this model."""
        try:
            yield
        except Unreadable as fault:
            self.unmodelled.append(f"{about_model(model)}{fault}.")

    def count(self, parts: int, at: Node) -> None:
        """Count more parts, and raise `InputError` if they take the world past its limit."""
        self._parts += parts
        if self._parts > MAX_PARTS:
            raise InputError(f"{at.place}: the world has more than {MAX_PARTS:,} models and parts of models.")

    def size(self, source: Node, depth: int = 0) -> int:
        """Return how many parts a model has. Includes multiply, so this is worked out before any is built."""
        if depth > MAX_NESTING:
            raise InputError(
                f"{source.place}: models are nested more than {MAX_NESTING} deep. Does one include itself?"
            )
        if source in self._sizes:
            return self._sizes[source]
        parts = int(source.element.xpath("count(. | link | joint | frame | include | link/collision)"))
        if parts <= MAX_PARTS:
            for entry in source.children("model", "include"):
                with suppress(Unreadable):  # It is noted when the model is read.
                    inner = self._open(entry)
                    if inner is not None:
                        parts += self.size(inner, depth + 1)
        self._sizes[source] = parts
        return parts

    def top_level(self, world: Node, entries: list[Node]) -> list[Model]:
        """Read the models of the world's <model> and <include> elements. Gazebo keeps the first of each name."""
        self.count(len(entries), world)
        opened: dict[str, _Opened] = {}
        frames = Frames(world.children("frame"))
        for entry in entries:
            with self.noting(_name_if_unread(entry)):
                source = self._open(entry)
                if source is not None:
                    self.count(self.size(source) - 1, entry)  # The entry itself is counted above.
                    name = _declare(entry, source, frames)
                    opened.setdefault(name, _Opened(name, entry, source))
        models = []
        for name, entry, source in opened.values():
            with self.noting(name):
                models.append(self.read(name, frames.of_model(name), entry, source, name))
        return models

    def read(self, name: str, pose: np.ndarray, entry: Node, source: Node, top: str) -> Model:
        """Read the <model> `source` and all within it.

        `entry` is `source` itself, or the <include> that brings it in. Faults are noted under the name `top`.
        """
        is_included = entry != source
        plugins = source.children("plugin")
        if is_included:
            plugins += entry.children("plugin")
        for plugin in plugins:
            with self.noting(top):
                require_harmless(plugin)

        frames = Frames(source.children("link", "joint", "frame", "model"))
        included = self._open_includes(source, frames, top)
        model = Model(name, pose)
        for child in source.children():
            if child.tag == "static" and model.static is None:
                model.static = child.flag(".")
            elif child.tag == "link":
                model.links.append(_read_link(child, frames))
            elif child.tag == "joint":
                model.joints.append(Joint(child.text("parent"), child.text("child")))
            elif child.tag == "model":
                model.nested.append(self.read(child.name, frames.of_model(child.name), child, child, top))
            elif child in included:
                inner = included[child]
                _merge(self.read(inner.name, frames.of_model(inner.name), inner.entry, inner.source, top), model)
        if is_included and entry.find("static"):
            model.static = entry.flag("static")
        model.links.sort(key=lambda link: link.name != source.get("canonical_link"))
        return model

    def _open_includes(self, source: Node, frames: Frames, top: str) -> dict[Node, _Opened]:
        """Open each model that `source` includes, and declare it among the frames."""
        included = {}
        for include in source.children("include"):
            with self.noting(top):
                inner = self._open(include)
                if inner is not None:
                    included[include] = _Opened(_declare(include, inner, frames), include, inner)
        return included

    def _open(self, entry: Node) -> Node | None:
        """Return the <model> that an entry is or includes; None for a light."""
        if entry.tag == "model":
            return entry
        uri = entry.text("uri")
        key = (uri, entry.path)
        try:
            if key not in self._files:
                self._files[key] = read_xml(model_file(entry))
        except Unreadable:
            built_in = built_in_name(uri)
            if built_in is None:
                raise
            return Node(etree.fromstring(_GROUND_PLANE), entry.path) if built_in == "ground_plane" else None
        except InputError as error:
            raise entry.fault(f"{uri} cannot be read: {str(error).rstrip('.')}") from error
        root = self._files[key]
        if root.find("model") or root.find("light"):
            return root.find("model")
        content = "an actor, which moves" if root.find("actor") else "no SDF <model>"
        raise entry.fault(f"{root.path} holds {content}")


def _read_link(link: Node, frames: Frames) -> Link:
    """Read a link. It and each of its collisions take the pose of the first of their name."""
    first_link = frames.first("link", link.name)
    first_collisions: dict[str, Node] = {}
    for collision in first_link.children("collision") + link.children("collision"):
        first_collisions.setdefault(collision.name, collision)
    pose = frames.resolve(first_link)
    inverse = np.linalg.inv(pose)
    collisions = [
        Collision(collision, inverse @ frames.resolve(first_collisions[collision.name], link.name))
        for collision in link.children("collision")
    ]
    return Link(link.name, link, pose, collisions)


def _name_if_unread(entry: Node) -> str:
    """Return what to call a model whose file may not be readable."""
    if entry.tag == "model":
        return entry.name
    return entry.text("name") or entry.text("uri").rstrip("/").split("/")[-1]


def _declare(entry: Node, source: Node, frames: Frames) -> str:
    """Add a model to the frames, and return its name. An include's own name and pose replace the file's."""
    name = source.name
    if entry.tag == "include" and entry.text("name"):
        name = entry.text("name")
    frames.declare("model", name, entry if entry.find("pose") else source)
    return name


def _merge(inner: Model, outer: Model) -> None:
    """Dissolve an included model, as Gazebo does: the outer one takes its parts, and the first <static>."""
    prefix = f"{inner.name}::"
    parts: list[Link | Model] = [*inner.links, *inner.nested]
    for part in parts:
        part.name = prefix + part.name
        part.pose = inner.pose @ part.pose
    outer.links += inner.links
    outer.nested += inner.nested
    outer.joints += [Joint(scoped(prefix, joint.parent), scoped(prefix, joint.child)) for joint in inner.joints]
    if outer.static is None:
        outer.static = inner.static


def scoped(prefix: str, link: str) -> str:
    """Return a link's name as it is known outside its model."""
    return link if link == WORLD_LINK else prefix + link
