"""Worlds that are too large to store: one cube as few triangles and as many, and warehouses of two sizes."""

from __future__ import annotations

from pathlib import Path
from typing import Iterable

_WALL_THICKNESS_M = 0.15


def _model(name: str, x: float, y: float, z: float, geometry: str) -> str:
    link = f'<link name="link"><collision name="shape"><geometry>{geometry}</geometry></collision></link>'
    return f'<model name="{name}"><static>true</static><pose>{x} {y} {z} 0 0 0</pose>{link}</model>\n'


def _box(name: str, x: float, y: float, length: float, width: float, height: float) -> str:
    return _model(name, x, y, height / 2, f"<box><size>{length} {width} {height}</size></box>")


def _room(path: Path, side: float, inside: Iterable[str]) -> Path:
    """Write a square room of `side` metres around these models, and return its path."""
    walls = [_box(f"wall_y{way}", 0, way * side / 2, side, _WALL_THICKNESS_M, height=1) for way in (1, -1)]
    walls += [_box(f"wall_x{way}", way * side / 2, 0, _WALL_THICKNESS_M, side, height=1) for way in (1, -1)]
    path.write_text(f'<sdf version="1.6"><world name="room">\n{"".join([*walls, *inside])}</world></sdf>\n')
    return path


def cube(folder: Path, divisions: int) -> Path:
    """Write a room with a cube of 1 m, made of 12 times 4 to the power of `divisions` triangles."""
    import trimesh

    mesh = trimesh.creation.box()
    for _ in range(divisions):
        mesh = mesh.subdivide()
    name = f"cube_{len(mesh.faces)}"
    mesh.export(folder / f"{name}.stl")
    return _room(folder / f"{name}.world", 11, [_model("cube", 2, 0, 0.5, f"<mesh><uri>{name}.stl</uri></mesh>")])


def warehouse(folder: Path, side: int) -> Path:
    """Write a room of `side` metres, filled with racks of 1 by 7 m that have aisles of 3 m between them."""
    half = side // 2
    places = [(x, y) for x in range(4 - half, half - 3, 4) for y in range(6 - half, half - 4, 10)]
    racks = (_box(f"rack_{i}", x, y, length=1, width=7, height=2) for i, (x, y) in enumerate(places))
    return _room(folder / f"warehouse_{side}.world", side, racks)
