"""A map that is too large to store: an office floor as SLAM draws it, with ragged walls, doors and specks."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from PIL import Image

_OCCUPIED = 0
_UNKNOWN = 205
_FREE = 254
_ROOM_CELLS = 125
_DOOR_CELLS = 30
_MARGIN_CELLS = 60
_RAGGED_SHARE = 0.2  # Of the cells beside a wall, which are occupied too.
_SPECKS_PER_CELL = 2e-4  # One in 12 m2.


def office(folder: Path, side: int) -> Path:
    """Write a map of `side` by `side` cells of 5 cm, whose rooms have a door in each wall, and return its YAML file."""
    random = np.random.default_rng(0)
    inner = (side - 2 * _MARGIN_CELLS) // _ROOM_CELLS * _ROOM_CELLS + 2
    walls = np.zeros((inner, inner), bool)
    for lines in (walls, walls.T):
        for start in range(0, inner, _ROOM_CELLS):
            wall = np.ones(inner, bool)
            if 0 < start < inner - 2:
                for room in range(0, inner - 2, _ROOM_CELLS):
                    door = room + random.integers(10, _ROOM_CELLS - _DOOR_CELLS - 10)
                    wall[door : door + _DOOR_CELLS] = False
            lines[start : start + 2] |= wall
            for beside in (max(start - 1, 0), min(start + 2, inner - 1)):
                lines[beside] |= wall & (random.random(inner) < _RAGGED_SHARE)
    rows, columns = random.integers(inner, size=(2, int(_SPECKS_PER_CELL * inner**2)))
    walls[rows, columns] = True
    pixels = np.full((side, side), _UNKNOWN, np.uint8)
    building = slice(_MARGIN_CELLS, _MARGIN_CELLS + inner)
    pixels[building, building] = np.where(walls, np.uint8(_OCCUPIED), np.uint8(_FREE))
    Image.fromarray(pixels).save(folder / f"office_{side}.pgm")
    path = folder / f"office_{side}.yaml"
    path.write_text(
        f"image: office_{side}.pgm\nresolution: 0.05\norigin: [-10, -10, 0]\n"
        "negate: 0\noccupied_thresh: 0.65\nfree_thresh: 0.196\n"
    )
    return path
