"""The copies of a model that a <population> sets out."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from velodyne_eval.world.sdf.markup import Node
from velodyne_eval.world.sdf.models import Model, ModelReader
from velodyne_eval.world.sdf.poses import applied, pose_of, shift

_ROW_AXES = {"linear-x": 0, "linear-y": 1, "linear-z": 2}


class _Layout(NamedTuple):
    offsets: np.ndarray  # Of each copy, from the region's corner.
    size: np.ndarray  # Of the region.


def populate(population: Node, reader: ModelReader) -> list[Model]:
    """Return the copies of a grid or a row. Any other distribution is a fault."""
    source = population.find("model")
    if source is None:
        raise population.fault("the population has no <model>")
    kind = population.text("distribution/type") or "random"
    if kind == "grid":
        rows = _count(population, "distribution/rows")
        columns = _count(population, "distribution/cols")
        reader.count(rows * columns * reader.size(source), population)
        layout = _grid(population, rows, columns)
    elif kind in _ROW_AXES and population.find("box"):
        count = _count(population, "model_count")
        size = population.numbers("box/size", [1, 1, 1])
        reader.count(count * reader.size(source), population)
        layout = _row(size, count, _ROW_AXES[kind])
    else:
        raise population.fault(f"a {kind} population lies differently in each Gazebo session. Use a grid or a row")
    # Gazebo turns the region about its corner, and does not turn the copies.
    places = applied(pose_of(population), layout.offsets) - layout.size / 2
    return [
        reader.read(f"{source.name}_clone_{index}", shift(place), source, source, population.name)
        for index, place in enumerate(places)
    ]


def _count(population: Node, route: str) -> int:
    return max(int(population.number(route, 1)), 0)


def _grid(population: Node, rows: int, columns: int) -> _Layout:
    step = population.numbers("distribution/step", [0.5, 0.5, 0])
    cells = [(index % columns, index // columns, 0) for index in range(rows * columns)]
    return _Layout(np.reshape(cells, (-1, 3)) * step, step * (columns - 1, rows - 1, 0))


def _row(size: np.ndarray, count: int, axis: int) -> _Layout:
    offsets = np.tile(size / 2, (count, 1))
    offsets[:, axis] = np.linspace(0, size[axis], count, endpoint=False)
    return _Layout(offsets, size)
