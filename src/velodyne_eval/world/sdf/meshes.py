"""The triangles of a <mesh>: an STL, OBJ or COLLADA file, or one submesh of it, scaled."""

from __future__ import annotations

import io
from pathlib import Path

import numpy as np

from velodyne_eval.errors import InputError
from velodyne_eval.user_files import read_bytes
from velodyne_eval.world.sdf.collada import read_collada
from velodyne_eval.world.sdf.locate import find_file
from velodyne_eval.world.sdf.markup import MAX_FILE_BYTES, MAX_NUMBER, Node
from velodyne_eval.world.sdf.solids import fans


class MeshFiles:
    """Reads each file once."""

    def __init__(self) -> None:
        self._read: dict[Path, list[tuple[str, np.ndarray]] | str] = {}

    def triangles(self, mesh: Node) -> np.ndarray:
        path = find_file(mesh)
        if path not in self._read:
            self._read[path] = _submeshes_or_fault(path)
        submeshes = self._read[path]
        if isinstance(submeshes, str):
            raise mesh.fault(f"the mesh {mesh.text('uri')} cannot be read: {submeshes}")
        # Gazebo takes the first submesh of the name, and the whole mesh if there is none.
        chosen = [part for name, part in submeshes if name and name == mesh.text("submesh/name")][:1]
        triangles = np.vstack(chosen or _distinct(submeshes))
        if chosen and mesh.flag("submesh/center"):
            triangles -= (triangles.min(axis=(0, 1)) + triangles.max(axis=(0, 1))) / 2
        scale = mesh.numbers("scale", [1, 1, 1])
        return np.asarray((triangles[:, ::-1] if scale.prod() < 0 else triangles) * scale)


def _distinct(submeshes: list[tuple[str, np.ndarray]]) -> list[np.ndarray]:
    return list({id(part): part for _, part in submeshes}.values())


def _submeshes_or_fault(path: Path) -> list[tuple[str, np.ndarray]] | str:
    readers = {".dae": read_collada, ".obj": _read_obj, ".stl": _read_stl, ".stla": _read_stl, ".stlb": _read_stl}
    if path.suffix.lower() not in readers:
        return "expected a .dae, .obj or .stl file"
    try:
        submeshes = [(name, part) for name, part in readers[path.suffix.lower()](path) if len(part)]
    except (InputError, ValueError, LookupError, OverflowError, ImportError) as error:
        return str(error)[:300].rstrip(".")
    if not all((np.abs(part) <= MAX_NUMBER).all() for part in _distinct(submeshes)):
        return f"it has a corner that is not a number, or is beyond {MAX_NUMBER:,.0f}"
    return submeshes or "it holds no triangles"


def _read_stl(path: Path) -> list[tuple[str, np.ndarray]]:
    from trimesh.exchange.stl import load_stl

    loaded = load_stl(io.BytesIO(read_bytes(path, MAX_FILE_BYTES)))
    solids = loaded["geometry"].values() if "geometry" in loaded else [loaded]
    return [("", np.asarray(solid["vertices"], np.float64)[solid["faces"]]) for solid in solids]


def _read_obj(path: Path) -> list[tuple[str, np.ndarray]]:
    """trimesh's reader is not used, because it regroups faces by material and so loses Gazebo's submeshes."""
    vertices: list[list[str]] = []
    groups: list[tuple[str, list[int], list[int]]] = [("", [], [])]
    for line in read_bytes(path, MAX_FILE_BYTES).decode("utf-8-sig", "backslashreplace").splitlines():
        kind, *words = line.partition("#")[0].split() or [""]
        if kind == "v":
            vertices.append(words[:3])
        elif kind in ("o", "g"):
            groups.append((" ".join(words), [], []))
        elif kind == "f":
            numbers = [int(word.partition("/")[0]) for word in words]
            if 0 in numbers or min(numbers, default=0) < -len(vertices):
                raise ValueError(f"the face {line[:60]!r} names a vertex that does not exist")
            groups[-1][1].extend(number - 1 if number > 0 else len(vertices) + number for number in numbers)
            groups[-1][2].append(len(numbers))
    points = np.array(vertices, np.float64).reshape(len(vertices), 3)
    return [(name, points[fans(np.array(corners), np.array(counts))]) for name, corners, counts in groups if corners]
