"""Collision geometry, in the world's frame, as it stands after a reset. The ground is the plane z = 0."""

from __future__ import annotations

import base64
import hashlib
import json
import math
import zlib
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache
from typing import Callable, Mapping, Sequence, TypedDict, Union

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


@dataclass(frozen=True, eq=False)
class Grid:
    """The cells of a map, which stand on the ground. Whatever lies beyond its edges is solid too."""

    model: str
    solid: np.ndarray  # (row, column) of bool. Columns go along the origin's x axis, and rows along its y axis.
    resolution_m: float
    origin: tuple[float, float, float]  # x, y and yaw of the first cell's outer corner.
    height: float
    unexplored: np.ndarray | None = None  # The cells that are free only by a mistaken threshold, if there are any.


Shape = Union[Box, Cylinder, Mesh, Grid]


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
    notices: tuple[str, ...] = ()  # What the user should know of how the file was read. They never stop a run.
    loose_models: tuple[str, ...] = ()  # Those that are not static, so that a robot in Gazebo can push them.

    @property
    def grid(self) -> Grid | None:
        """The cells, if the world is a map. They are then its only shape."""
        return self.shapes[0] if self.shapes and isinstance(self.shapes[0], Grid) else None

    def to_json(self) -> str:
        """Return the text of a run's `world.json`."""
        return _json(self)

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
            notices=tuple(stored.get("notices", ())),
            loose_models=tuple(stored.get("loose_models", ())),
        )

    def digest(self) -> str:
        """Return a SHA-256 that is equal for equal geometry, whatever the file was called."""
        return self._digest

    @cached_property  # A large mesh takes seconds.
    def _digest(self) -> str:
        """Stored runs hold this, so its keys and their order must never change."""
        content = {
            "name": "",
            "shapes": [_stored(shape, _cells_digest) for shape in self.shapes],
            "models": self.models,
            "unmodelled": [],
            "sampling_rectangles": self.sampling_rectangles,
        }
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()

    def local_shapes(self, model: str) -> tuple[Shape, ...]:
        """Return a model's shapes as they would be with the model at x = y = yaw = 0."""
        x, y, _, yaw = self.models[model]
        centred = [moved(shape, -x, -y, 0) for shape in self.shapes if shape.model == model]
        return tuple(moved(shape, 0, 0, -yaw) for shape in centred)


@lru_cache(maxsize=1)  # A job's runs in one world follow each other, and a large mesh takes seconds.
def _json(world: World) -> str:
    values = {field.name: getattr(world, field.name) for field in fields(world)}
    # Without these two where they are empty, the text is that of earlier releases.
    kept = {key: value for key, value in values.items() if value or key not in ("notices", "loose_models")}
    return json.dumps({**kept, "shapes": [_stored(shape, _cells_text) for shape in world.shapes]})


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
    cells: Sequence[int]  # How many rows and columns.
    resolution_m: float
    origin: Sequence[float]
    solid: str
    unexplored: str


def _cells_text(cells: np.ndarray) -> str:
    return base64.b64encode(zlib.compress(np.packbits(cells).tobytes())).decode()


def _cells_digest(cells: np.ndarray) -> str:
    """Versions of zlib compress differently, so the digest cannot be made of `_cells_text`."""
    return hashlib.sha256(np.packbits(cells).tobytes()).hexdigest()


def _cells_from_text(text: str, rows: int, columns: int) -> np.ndarray:
    try:
        packed = zlib.decompressobj().decompress(base64.b64decode(text), rows * columns // 8 + 1)
    except zlib.error as error:
        raise ValueError(f"its cells cannot be unpacked: {error}") from error
    return np.unpackbits(np.frombuffer(packed, np.uint8))[: rows * columns].reshape(rows, columns).astype(bool)


def _stored(shape: Shape, cells_as: Callable[[np.ndarray], str]) -> _StoredShape:
    """The digest is made of this too, so its keys and their order must never change."""
    if isinstance(shape, Grid):
        return {
            "shape": "grid",
            "model": shape.model,
            "cells": shape.solid.shape,
            "resolution_m": shape.resolution_m,
            "origin": shape.origin,
            "height": shape.height,
            "solid": cells_as(shape.solid),
            "unexplored": "" if shape.unexplored is None else cells_as(shape.unexplored),
        }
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
    if kind == "grid":
        rows, columns = stored["cells"]
        solid = _cells_from_text(stored["solid"], rows, columns)
        unexplored = _cells_from_text(stored["unexplored"], rows, columns) if stored["unexplored"] else None
        origin = _triple(stored["origin"])
        return Grid(stored["model"], solid, stored["resolution_m"], origin, stored["height"], unexplored)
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
    if isinstance(shape, Grid):
        origin_x, origin_y, _ = (np.array(shape.origin) @ turn + shift).tolist()
        return replace(shape, origin=(origin_x, origin_y, shape.origin[2] + yaw))
    centre = _triple((np.array(shape.centre) @ turn + shift).tolist())
    if isinstance(shape, Box):
        return replace(shape, centre=centre, yaw=shape.yaw + yaw)
    return replace(shape, centre=centre)


def raised(shape: Shape, by_m: float) -> Shape:
    """Return the shape shifted upwards."""
    if isinstance(shape, Mesh):
        return replace(shape, triangles=np.add(shape.triangles, (0, 0, by_m)))
    if isinstance(shape, Grid):
        return replace(shape, height=shape.height + by_m)  # Its cells still reach down to the ground.
    x, y, z = shape.centre
    return replace(shape, centre=(x, y, z + by_m))


def heights(shape: Shape) -> tuple[float, float]:
    """Return the shape's lowest and highest z."""
    if isinstance(shape, Mesh):
        z = shape.triangles[..., 2]
        return float(z.min()), float(z.max())
    if isinstance(shape, Grid):
        return 0.0, shape.height
    height_m = shape.size[2] if isinstance(shape, Box) else shape.height
    return shape.centre[2] - height_m / 2, shape.centre[2] + height_m / 2
