"""The worlds that ship with the package, and the choice between them and a user's file."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from velodyne_eval.data import WORLDS_DIR
from velodyne_eval.errors import InputError
from velodyne_eval.text import suggestion
from velodyne_eval.world.geometry import World
from velodyne_eval.world.stored import read_stored_world

REFERENCE_WORLD = "reference-v1"
MAP_SUFFIXES = (".yaml", ".yml")
_IMAGE_SUFFIXES = (".pgm", ".png", ".bmp")
_MOVERS = {"movers-v1": 5}  # In each sampled scenario. SDF has no way to say it.


def suite_names() -> list[str]:
    """List the names of the worlds that ship with the package."""
    return sorted({path.stem for path in WORLDS_DIR.iterdir()})


def load_world(source: Path | str | None) -> World:
    """Load a world of the suite by its name, a Gazebo world, a map or a `world.json`. None is the reference."""
    if source is None or str(source) == REFERENCE_WORLD:
        return World.from_json((WORLDS_DIR / f"{REFERENCE_WORLD}.json").read_text(encoding="utf-8"))
    path = WORLDS_DIR / f"{source}.world" if str(source) in suite_names() else Path(source)
    if not path.suffix and not os.path.exists(path):
        raise InputError(f"{source} is neither a file nor a world of the suite. {suggestion(path.name, suite_names())}")
    if path.suffix.lower() in MAP_SUFFIXES:
        from velodyne_eval.world.map_file import read_map

        return read_map(path)
    if path.suffix.lower() == ".json":
        return _truly_named(read_stored_world(path), path)
    if path.suffix.lower() in _IMAGE_SUFFIXES:
        raise InputError(f"{source} is an image. Give the map's YAML file, which names it and says how to read it.")
    from velodyne_eval.world.sdf.reader import read_world  # The reference world does without lxml.

    if path.parent != WORLDS_DIR:
        return read_world(path, path.name)
    # As in the reference world, only the boxes are loose, and they get no notice.
    return replace(read_world(path, path.stem), movers=_MOVERS.get(path.stem, 0), loose_models=())


def _truly_named(world: World, path: Path) -> World:
    """Name a stored world after its file if it has been edited, so that it cannot pass for one of the suite."""
    if world.name not in suite_names():
        return world
    original = load_world(world.name)
    is_same = (world.digest(), world.movers) == (original.digest(), original.movers)
    return world if is_same else replace(world, name=path.name)
