"""Collision geometry, in the world's frame, as it stands after a reset. The ground is the plane z = 0."""

from __future__ import annotations

import hashlib
import json
import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Iterable, Mapping, Union

import numpy as np


@dataclass(frozen=True)
class Box:
    """An upright box."""

    model: str
    centre: tuple[float, float, float]
    size: tuple[float, float, float]
    yaw: float = 0.0


@dataclass(frozen=True)
class Cylinder:
    """An upright cylinder."""

    model: str
    centre: tuple[float, float, float]
    radius: float
    height: float


@dataclass(frozen=True, eq=False)
class Mesh:
    """Any other shape."""

    model: str
    triangles: np.ndarray  # (n, 3 corners, xyz)


Shape = Union[Box, Cylinder, Mesh]
_KINDS = {"box": Box, "cylinder": Cylinder, "mesh": Mesh}
_DIGESTED = {"box": ("centre", "size", "yaw"), "cylinder": ("centre", "radius", "height"), "mesh": ("triangles",)}


@dataclass(frozen=True, eq=False)
class World:
    name: str
    shapes: tuple[Shape, ...]
    models: Mapping[str, tuple[float, float, float, float]]  # x, y, z and yaw of each top-level model
    unmodelled: tuple[str, ...] = ()  # One sentence for each thing that `shapes` leaves out.
    # Rectangles as xmin, xmax, ymin, ymax. Only the reference world has them: its scenarios are drawn from the
    # first less the others, as the reference project's are. Elsewhere the geometry decides.
    sampling_rectangles: tuple[tuple[float, float, float, float], ...] = ()
    # The floor's height in the simulator. The heights of `shapes` are measured from it; those of `models` are not.
    floor_m: float = 0.0
    movers: int = 0  # In each sampled scenario. Only a world of the suite can have some of its own.

    def to_json(self) -> str:
        shapes = [_stored(shape, vars(shape)) for shape in self.shapes]
        return json.dumps({**vars(self), "shapes": shapes}, default=np.ndarray.tolist)

    @staticmethod
    def from_json(text: str) -> World:
        stored = json.loads(text)
        return World(
            stored["name"],
            tuple(_shape(**shape) for shape in stored["shapes"]),
            {name: tuple(pose) for name, pose in stored["models"].items()},
            tuple(stored["unmodelled"]),
            tuple(map(tuple, stored["sampling_rectangles"])),
            stored.get("floor_m", 0.0),
            stored.get("movers", 0),
        )

    def digest(self) -> str:
        """Equal for equal geometry, whatever the file was called. Stored runs hold it, so its fields are fixed."""
        return _digest(self)

    def local_shapes(self, model: str) -> tuple[Shape, ...]:
        """A model's shapes as they would be with the model at x = y = yaw = 0."""
        x, y, _, yaw = self.models[model]
        return tuple(moved(moved(shape, -x, -y, 0), 0, 0, -yaw) for shape in self.shapes if shape.model == model)


@lru_cache(maxsize=1024)  # A large mesh takes seconds.
def _digest(world: World) -> str:
    shapes = [_stored(shape, _DIGESTED[_kind(shape)]) for shape in world.shapes]
    content = {"name": "", "shapes": shapes, "models": world.models, "unmodelled": []}
    text = json.dumps({**content, "sampling_rectangles": world.sampling_rectangles}, default=np.ndarray.tolist)
    return hashlib.sha256(text.encode()).hexdigest()


def about_model(name: str) -> str:
    """How a sentence of `World.unmodelled` begins if it is about one model."""
    return f"Model {name}: "


def _kind(shape: Shape) -> str:
    return next(name for name, kind in _KINDS.items() if isinstance(shape, kind))


def _stored(shape: Shape, names: Iterable[str]) -> dict[str, Any]:
    return {"shape": _kind(shape), "model": shape.model, **{name: getattr(shape, name) for name in names}}


def _shape(shape: str, **values: Any) -> Shape:
    if shape == "mesh":
        return Mesh(values["model"], np.array(values["triangles"]))
    return _KINDS[shape](**{key: tuple(value) if isinstance(value, list) else value for key, value in values.items()})


def moved(shape: Shape, x: float, y: float, yaw: float) -> Shape:
    """The shape turned about the origin, then shifted."""
    turn = np.array([[math.cos(yaw), math.sin(yaw), 0], [-math.sin(yaw), math.cos(yaw), 0], [0, 0, 1]])
    shift = np.array([x, y, 0.0])
    if isinstance(shape, Mesh):
        return replace(shape, triangles=shape.triangles @ turn + shift)
    centre = tuple((np.array(shape.centre) @ turn + shift).tolist())
    if isinstance(shape, Box):
        return replace(shape, centre=centre, yaw=shape.yaw + yaw)
    return replace(shape, centre=centre)


def raised(shape: Shape, by_m: float) -> Shape:
    if isinstance(shape, Mesh):
        return replace(shape, triangles=np.add(shape.triangles, (0, 0, by_m)))
    return replace(shape, centre=(*shape.centre[:2], shape.centre[2] + by_m))


def heights(shape: Shape) -> tuple[float, float]:
    """The lowest and highest z."""
    if isinstance(shape, Mesh):
        return float(shape.triangles[..., 2].min()), float(shape.triangles[..., 2].max())
    half = (shape.size[2] if isinstance(shape, Box) else shape.height) / 2
    return shape.centre[2] - half, shape.centre[2] + half
