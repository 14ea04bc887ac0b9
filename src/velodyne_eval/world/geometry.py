"""Collision geometry, in the world's frame, as it stands after a reset. The ground is the plane z = 0."""

from __future__ import annotations

import hashlib
import json
import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Mapping, Sequence, TypedDict, Union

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
    """A shape that is neither an upright box nor an upright cylinder, as triangles."""

    model: str
    triangles: np.ndarray  # (n, 3 corners, xyz)


Shape = Union[Box, Cylinder, Mesh]


@dataclass(frozen=True, eq=False)
class World:
    """The shapes and models of one world, and what could not be modelled of it."""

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
        """Return the text of a run's `world.json`."""
        return json.dumps({**vars(self), "shapes": [_stored(shape) for shape in self.shapes]})

    @staticmethod
    def from_json(text: str) -> World:
        """Read what `to_json` wrote, in this release or an earlier one."""
        stored = json.loads(text)
        return World(
            name=stored["name"],
            shapes=tuple(_restored(shape) for shape in stored["shapes"]),
            models={name: tuple(pose) for name, pose in stored["models"].items()},
            unmodelled=tuple(stored["unmodelled"]),
            sampling_rectangles=tuple(map(tuple, stored["sampling_rectangles"])),
            floor_m=stored.get("floor_m", 0.0),
            movers=stored.get("movers", 0),
        )

    def digest(self) -> str:
        """Return a SHA-256 that is equal for equal geometry, whatever the file was called."""
        return _digest(self)

    def local_shapes(self, model: str) -> tuple[Shape, ...]:
        """Return a model's shapes as they would be with the model at x = y = yaw = 0."""
        x, y, _, yaw = self.models[model]
        centred = [moved(shape, -x, -y, 0) for shape in self.shapes if shape.model == model]
        return tuple(moved(shape, 0, 0, -yaw) for shape in centred)


@lru_cache(maxsize=1024)  # A large mesh takes seconds.
def _digest(world: World) -> str:
    """Stored runs hold this, so its keys and their order must never change."""
    content = {
        "name": "",
        "shapes": [_stored(shape) for shape in world.shapes],
        "models": world.models,
        "unmodelled": [],
        "sampling_rectangles": world.sampling_rectangles,
    }
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


class _StoredShape(TypedDict, total=False):
    """A shape in `world.json`. Its kind, `shape`, says which of the other keys it has."""

    shape: str
    model: str
    centre: Sequence[float]
    size: Sequence[float]
    yaw: float
    radius: float
    height: float
    triangles: Sequence[Sequence[Sequence[float]]]


def _stored(shape: Shape) -> _StoredShape:
    """The digest is made of this too, so its keys and their order must never change."""
    if isinstance(shape, Box):
        return {"shape": "box", "model": shape.model, "centre": shape.centre, "size": shape.size, "yaw": shape.yaw}
    if isinstance(shape, Cylinder):
        return {
            "shape": "cylinder",
            "model": shape.model,
            "centre": shape.centre,
            "radius": shape.radius,
            "height": shape.height,
        }
    return {"shape": "mesh", "model": shape.model, "triangles": shape.triangles.tolist()}


def _restored(stored: _StoredShape) -> Shape:
    kind = stored["shape"]
    if kind == "box":
        return Box(stored["model"], _triple(stored["centre"]), _triple(stored["size"]), stored["yaw"])
    if kind == "cylinder":
        return Cylinder(stored["model"], _triple(stored["centre"]), stored["radius"], stored["height"])
    if kind == "mesh":
        return Mesh(stored["model"], np.array(stored["triangles"]))
    raise ValueError(f"{kind} is no kind of shape")


def _triple(values: Sequence[float]) -> tuple[float, float, float]:
    x, y, z = values
    return x, y, z


def about_model(name: str) -> str:
    """Return how a sentence of `World.unmodelled` begins if it is about one model."""
    return f"Model {name}: "


def moved(shape: Shape, x: float, y: float, yaw: float) -> Shape:
    """Return the shape turned about the origin, then shifted."""
    turn = np.array([[math.cos(yaw), math.sin(yaw), 0], [-math.sin(yaw), math.cos(yaw), 0], [0, 0, 1]])
    shift = np.array([x, y, 0.0])
    if isinstance(shape, Mesh):
        return replace(shape, triangles=shape.triangles @ turn + shift)
    centre = _triple((np.array(shape.centre) @ turn + shift).tolist())
    if isinstance(shape, Box):
        return replace(shape, centre=centre, yaw=shape.yaw + yaw)
    return replace(shape, centre=centre)


def raised(shape: Shape, by_m: float) -> Shape:
    """Return the shape shifted upwards."""
    if isinstance(shape, Mesh):
        return replace(shape, triangles=np.add(shape.triangles, (0, 0, by_m)))
    x, y, z = shape.centre
    return replace(shape, centre=(x, y, z + by_m))


def heights(shape: Shape) -> tuple[float, float]:
    """Return the shape's lowest and highest z."""
    if isinstance(shape, Mesh):
        z = shape.triangles[..., 2]
        return float(z.min()), float(z.max())
    height_m = shape.size[2] if isinstance(shape, Box) else shape.height
    return shape.centre[2] - height_m / 2, shape.centre[2] + height_m / 2
