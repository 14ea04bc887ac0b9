"""The tree of models that a world declares, with its includes read in."""

from __future__ import annotations

from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Iterator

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
_GROUND_PLANE = """<model name="ground_plane"><static>true</static>
<link name="link"><collision name="collision"><geometry><plane/></geometry></collision></link></model>"""


@dataclass
class Link:
    name: str
    source: Node
    pose: np.ndarray  # In its model.
    collisions: list[tuple[Node, np.ndarray]]  # Each with its pose in the link.


@dataclass
class Model:
    name: str
    pose: np.ndarray  # In its parent.
    static: bool | None = None
    links: list[Link] = field(default_factory=list)  # The canonical link is first.
    nested: list[Model] = field(default_factory=list)
    joints: list[tuple[str, str]] = field(default_factory=list)
    scale: np.ndarray = field(default_factory=lambda: np.ones(3))


class ModelReader:
    """What cannot be read is left out, and named in `unmodelled`."""

    def __init__(self) -> None:
        self.unmodelled: list[str] = []
        self._files: dict[tuple[str, Path], Node] = {}
        self._sizes: dict[Node, int] = {}
        self._parts = 0

    @contextmanager
    def noting(self, model: str) -> Iterator[None]:
        try:
            yield
        except Unreadable as fault:
            self.unmodelled.append(f"{about_model(model)}{fault}.")

    def count(self, parts: int, at: Node) -> None:
        self._parts += parts
        if self._parts > MAX_PARTS:
            raise InputError(f"{at.place}: the world has more than {MAX_PARTS:,} models and parts of models.")

    def size(self, source: Node, depth: int = 0) -> int:
        """How many parts a model has. Includes multiply, so this is worked out before any is built."""
        if depth > MAX_NESTING:
            raise InputError(
                f"{source.place}: models are nested more than {MAX_NESTING} deep. Does one include itself?"
            )
        if source not in self._sizes:
            parts = int(source.element.xpath("count(. | link | joint | frame | include | link/collision)"))
            for entry in source.children("model", "include") if parts <= MAX_PARTS else []:
                with suppress(Unreadable):
                    inner = self._open(entry)
                    parts += self.size(inner, depth + 1) if inner else 0
            self._sizes[source] = parts
        return self._sizes[source]

    def top_level(self, world: Node, entries: list[Node]) -> list[Model]:
        """The models of the world's <model> and <include> elements. Gazebo keeps the first of each name."""
        self.count(len(entries), world)
        opened: dict[str, tuple[Node, Node]] = {}
        frames = Frames(world.children("frame"))
        for entry in entries:
            with self.noting(_name_if_unread(entry)):
                source = self._open(entry)
                if source is not None:
                    self.count(self.size(source) - 1, entry)
                    opened.setdefault(_declare(entry, source, frames), (entry, source))
        models = []
        for name, (entry, source) in opened.items():
            with self.noting(name):
                models.append(self.read(name, frames.of_model(name), entry, source, name))
        return models

    def read(self, name: str, pose: np.ndarray, entry: Node, source: Node, top: str) -> Model:
        """`entry` is the model `source` itself, or the <include> that brings it in. `top` is the top-level model."""
        model, frames = Model(name, pose), Frames(source.children("link", "joint", "frame", "model"))
        for plugin in source.children("plugin") + (entry.children("plugin") if entry != source else []):
            with self.noting(top):
                require_harmless(plugin)
        included = {}
        for include in source.children("include"):
            with self.noting(top):
                inner = self._open(include)
                if inner is not None:
                    included[include] = _declare(include, inner, frames), inner
        for child in source.children():
            if child.tag == "static" and model.static is None:
                model.static = child.flag(".")
            elif child.tag == "link":
                model.links.append(self._link(child, frames))
            elif child.tag == "joint":
                model.joints.append((child.text("parent"), child.text("child")))
            elif child.tag == "model":
                model.nested.append(self.read(child.name, frames.of_model(child.name), child, child, top))
            elif child in included:
                inner_name, inner = included[child]
                _merge(self.read(inner_name, frames.of_model(inner_name), child, inner, top), model)
        if entry != source and entry.find("static"):
            model.static = entry.flag("static")
        model.links.sort(key=lambda link: link.name != source.get("canonical_link"))
        return model

    def _link(self, link: Node, frames: Frames) -> Link:
        collisions = link.children("collision")
        first_link = frames.first("link", link.name)
        first = {each.name: each for each in reversed([*first_link.children("collision"), *collisions])}
        pose = frames.resolve(first_link)
        inverse = np.linalg.inv(pose)
        placed = [(each, inverse @ frames.resolve(first[each.name], link.name)) for each in collisions]
        return Link(link.name, link, pose, placed)

    def _open(self, entry: Node) -> Node | None:
        """The <model> that an entry is or includes; None for a light."""
        if entry.tag == "model":
            return entry
        key = entry.text("uri"), entry.path
        try:
            if key not in self._files:
                self._files[key] = read_xml(model_file(entry))
        except Unreadable:
            built_in = built_in_name(entry.text("uri"))
            if built_in is None:
                raise
            return Node(etree.fromstring(_GROUND_PLANE), entry.path) if built_in == "ground_plane" else None
        except InputError as error:
            raise entry.fault(f"{entry.text('uri')} cannot be read: {str(error).rstrip('.')}") from error
        root = self._files[key]
        if root.find("model") or root.find("light"):
            return root.find("model")
        raise entry.fault(f"{root.path} holds {'an actor, which moves' if root.find('actor') else 'no SDF <model>'}")


def _name_if_unread(entry: Node) -> str:
    return entry.name if entry.tag == "model" else entry.text("name") or entry.text("uri").rstrip("/").split("/")[-1]


def _declare(entry: Node, source: Node, frames: Frames) -> str:
    """The name of a model, for which an include's own name and pose replace the file's."""
    name = (entry.tag == "include" and entry.text("name")) or source.name
    frames.declare("model", name, entry if entry.find("pose") else source)
    return name


def _merge(inner: Model, outer: Model) -> None:
    """Gazebo dissolves a model that another includes: the outer one takes its parts, and the first <static>."""
    prefix = f"{inner.name}::"
    parts: list[Link | Model] = [*inner.links, *inner.nested]
    for part in parts:
        part.name, part.pose = prefix + part.name, inner.pose @ part.pose
    outer.links += inner.links
    outer.nested += inner.nested
    outer.joints += [(scoped(prefix, parent), scoped(prefix, child)) for parent, child in inner.joints]
    if outer.static is None:
        outer.static = inner.static


def scoped(prefix: str, link: str) -> str:
    return link if link == "world" else prefix + link
