"""Read a run's `world.json` as a world of its own. Outside its run, no digest vouches for it."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from velodyne_eval.errors import InputError
from velodyne_eval.user_files import read_bytes
from velodyne_eval.world.geometry import Box, Cylinder, Grid, Shape, World

MAX_FILE_BYTES = 512 << 20
_LARGEST_NUMBER = 1e9
_MOST_MOVERS = 100


def read_stored_world(path: Path) -> World:
    """Read and check a world that `World.to_json` wrote. Raises `InputError` if the file holds none."""
    content = read_bytes(path, MAX_FILE_BYTES)
    try:
        world = World.from_json(content.decode("utf-8-sig"))
        _check(world)
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise InputError(
            f"{path} is damaged, or is not a run's world.json: {cause}. Copy it from the run folder again."
        ) from error
    return world


def _check(world: World) -> None:
    texts = [world.name, *world.unmodelled, *world.notices, *world.loose_models]
    if not all(isinstance(text, str) for text in [*texts, *(shape.model for shape in world.shapes)]):
        raise ValueError("a name or a notice is not text")
    if not isinstance(world.movers, int) or not 0 <= world.movers <= _MOST_MOVERS:
        raise ValueError("movers is not a count")
    _require_numbers(world.floor_m, (), "floor_m")
    for name, pose in world.models.items():
        _require_numbers(pose, (4,), f"the pose of {name}")
    for rectangle in world.sampling_rectangles:
        _require_numbers(rectangle, (4,), "a sampling rectangle")
    for shape in world.shapes:
        if isinstance(shape, Grid) and len(world.shapes) > 1:
            raise ValueError("it has a map among other shapes")
        _check_shape(shape)


def _check_shape(shape: Shape) -> None:
    what = f"a shape of {shape.model}"
    if isinstance(shape, Box):
        place = [*shape.centre, shape.yaw]
        sizes = list(shape.size)
    elif isinstance(shape, Cylinder):
        place = list(shape.centre)
        sizes = [shape.radius, shape.height]
    elif isinstance(shape, Grid):
        place = list(shape.origin)
        sizes = [shape.resolution_m, shape.height]
    else:
        _require_numbers(shape.triangles, (len(shape.triangles), 3, 3), what)
        return
    _require_numbers(place + sizes, (len(place + sizes),), what)
    if min(sizes) < 0 or (isinstance(shape, Grid) and not shape.resolution_m):
        raise ValueError(f"{what} has an impossible size")


def _require_numbers(values: object, shape: tuple[int, ...], what: str) -> None:
    array = np.asarray(values)
    if array.shape != shape or array.dtype.kind not in "if" or not (np.abs(array) <= _LARGEST_NUMBER).all():
        raise ValueError(f"{what} has a value that is missing, or is no usable number")
