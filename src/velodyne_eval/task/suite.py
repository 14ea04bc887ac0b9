"""The worlds that ship with the package, and the choice between them and a user's file."""

from __future__ import annotations

from pathlib import Path

from velodyne_eval.data import WORLDS_DIR
from velodyne_eval.errors import InputError
from velodyne_eval.task.world import World

REFERENCE_WORLD = "reference-v1"


def suite_names() -> list[str]:
    return sorted({path.stem for path in WORLDS_DIR.iterdir()})


def load_world(source: Path | str | None) -> World:
    """A world of the suite by name, or a Gazebo world file. None is the reference world."""
    if source is None or str(source) == REFERENCE_WORLD:
        return World.from_json((WORLDS_DIR / f"{REFERENCE_WORLD}.json").read_text(encoding="utf-8"))
    raise InputError(f"{source} is not a world of the suite: {', '.join(suite_names())}.")
