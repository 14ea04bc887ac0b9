"""Worlds that are too large to store: a cube of few triangles or many, warehouses, and a room of scanned bodies."""

from __future__ import annotations

from pathlib import Path
from typing import Iterable, NamedTuple

_WALL_THICKNESS_M = 0.15


class _Body(NamedTuple):
    name: str
    x: float
    y: float
    triangles: int
    height_m: float
    radii_m: tuple[float, ...]  # At even steps from the floor to the top.


_BODIES = (
    _Body("vase", -2.8, 2.6, 50_000, 0.9, (0.15, 0.3, 0.35, 0.25, 0.12, 0.2)),
    _Body("table", 2.4, 2.2, 80_000, 0.75, (0.35, 0.1, 0.08, 0.08, 0.15, 0.7, 0.7)),
    _Body("beanbag", -2.2, -2.4, 100_000, 0.7, (0.45, 0.65, 0.65, 0.5, 0.25)),
    _Body("statue", 0.2, 0.6, 120_000, 1.6, (0.4, 0.2, 0.22, 0.3, 0.2, 0.35, 0.1, 0.12)),
    _Body("armchair", 2.8, -2.4, 200_000, 1.0, (0.35, 0.45, 0.65, 0.6, 0.65, 0.4)),
)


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


def scanned_room(folder: Path, detail: float = 1.0) -> Path:
    """Write a room with five curved and bumpy bodies, which have 550,000 triangles times `detail`."""
    models = []
    for seed, body in enumerate(_BODIES):
        _write_body(folder / f"{body.name}.stl", body._replace(triangles=int(body.triangles * detail)), seed)
        models.append(_model(body.name, body.x, body.y, 0, f"<mesh><uri>{body.name}.stl</uri></mesh>"))
    return _room(folder / "scanned_room.world", 11, models)


def _write_body(path: Path, body: _Body, seed: int) -> None:
    """Turn a body's radii about its axis, and dent the surface with waves of three sizes and a scanner's noise."""
    import numpy as np
    import trimesh
    from scipy.interpolate import PchipInterpolator

    corners = np.column_stack([body.radii_m, np.linspace(0, body.height_m, len(body.radii_m))])
    corners = np.vstack([(0, 0), corners, (0, body.height_m)])
    along_m = np.append(0, np.linalg.norm(np.diff(corners, axis=0), axis=1).cumsum())
    steps = round((body.triangles / 2) ** 0.5)
    section = PchipInterpolator(along_m, corners)(np.linspace(0, along_m[-1], steps + 2))
    mesh = trimesh.creation.revolve(section, sections=steps)
    rng = np.random.default_rng(seed)
    points = np.array(mesh.vertices)
    for wavelength_m in (1.0, 0.3, 0.08):
        for _ in range(4):
            phases = points @ rng.normal(0, 4 / wavelength_m, 3) + rng.uniform(0, 7)
            points += np.sin(phases)[:, None] * rng.normal(0, wavelength_m / 60, 3)
    trimesh.Trimesh(points + rng.normal(0, 3e-4, points.shape), mesh.faces, process=False).export(path)
