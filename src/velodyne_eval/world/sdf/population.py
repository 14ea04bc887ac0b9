"""The copies of a model that a <population> sets out."""

from __future__ import annotations

import numpy as np

from velodyne_eval.world.sdf.markup import Node
from velodyne_eval.world.sdf.models import Model, ModelReader
from velodyne_eval.world.sdf.poses import pose_of, shift

_ROWS = ("linear-x", "linear-y", "linear-z")


def populate(population: Node, reader: ModelReader) -> list[Model]:
    source, kind = population.find("model"), population.text("distribution/type") or "random"
    if source is None:
        raise population.fault("the population has no <model>")
    if kind == "grid":
        rows, columns = (max(int(population.number(f"distribution/{tag}", 1)), 0) for tag in ("rows", "cols"))
        reader.count(rows * columns * reader.size(source), population)
        cells = [(index % columns, index // columns, 0) for index in range(rows * columns)]
        step = population.numbers("distribution/step", [0.5, 0.5, 0])
        offsets, size = np.reshape(cells, (-1, 3)) * step, step * (columns - 1, rows - 1, 0)
    elif kind in _ROWS and population.find("box"):
        count, size = max(int(population.number("model_count", 1)), 0), population.numbers("box/size", [1, 1, 1])
        reader.count(count * reader.size(source), population)
        offsets = np.tile(size / 2, (count, 1))
        offsets[:, _ROWS.index(kind)] = np.linspace(0, size[_ROWS.index(kind)], count, endpoint=False)
    else:
        raise population.fault(f"a {kind} population lies differently in each Gazebo session. Use a grid or a row")
    # Gazebo turns the region about its corner, and does not turn the copies.
    pose = pose_of(population)
    places = offsets @ pose[:3, :3].T + pose[:3, 3] - size / 2
    return [
        reader.read(f"{source.name}_clone_{index}", shift(place), source, source, population.name)
        for index, place in enumerate(places)
    ]
