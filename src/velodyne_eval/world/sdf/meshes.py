"""The triangles of a <mesh>: an STL, OBJ or COLLADA file, or one submesh of it, scaled."""

from __future__ import annotations

import io
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from velodyne_eval.errors import InputError
from velodyne_eval.user_files import read_bytes
from velodyne_eval.world.sdf.collada import read_collada
from velodyne_eval.world.sdf.locate import find_file
from velodyne_eval.world.sdf.markup import MAX_FILE_BYTES, MAX_NUMBER, Node, quoted
from velodyne_eval.world.sdf.submeshes import Submesh, fans

_LONGEST_CAUSE = 300


class MeshFiles:
    """Reads the mesh files of one world, each only once."""

    def __init__(self) -> None:
        self._submeshes: dict[Path, list[Submesh]] = {}
        self._faults: dict[Path, str] = {}

    def triangles(self, mesh: Node) -> np.ndarray:
        """Return the triangles that a <mesh> element stands for, in its collision's frame."""
        submeshes = self._submeshes_of(mesh)
        # Gazebo takes the first submesh of the name, and the whole mesh if there is none.
        wanted = mesh.text("submesh/name")
        named = [submesh for submesh in submeshes if submesh.name and submesh.name == wanted]
        if named:
            triangles = named[0].triangles
            if mesh.flag("submesh/center"):
                triangles = triangles - (triangles.min(axis=(0, 1)) + triangles.max(axis=(0, 1))) / 2
        else:
            triangles = np.vstack(_distinct_triangles(submeshes))
        scale = mesh.numbers("scale", [1, 1, 1])
        if scale.prod() < 0:  # A mirror would turn the faces inside out.
            triangles = triangles[:, ::-1]
        return np.asarray(triangles * scale)

    def _submeshes_of(self, mesh: Node) -> list[Submesh]:
        path = find_file(mesh)
        if path not in self._submeshes and path not in self._faults:
            try:
                self._submeshes[path] = _read_submeshes(path)
            except (InputError, ValueError, LookupError, OverflowError, ImportError) as error:
                self._faults[path] = str(error)[:_LONGEST_CAUSE].rstrip(".")
        if path in self._faults:
            raise mesh.fault(f"the mesh {mesh.text('uri')} cannot be read: {self._faults[path]}")
        return self._submeshes[path]


def _distinct_triangles(submeshes: list[Submesh]) -> list[np.ndarray]:
    """Return each submesh's array, but only once where several share it."""
    return list({id(submesh.triangles): submesh.triangles for submesh in submeshes}.values())


def _read_submeshes(path: Path) -> list[Submesh]:
    readers = {".dae": read_collada, ".obj": _read_obj, ".stl": _read_stl, ".stla": _read_stl, ".stlb": _read_stl}
    read = readers.get(path.suffix.lower())
    if read is None:
        raise ValueError("expected a .dae, .obj or .stl file")
    submeshes = [submesh for submesh in read(path) if len(submesh.triangles)]
    if not submeshes:
        raise ValueError("it holds no triangles")
    if not all((np.abs(triangles) <= MAX_NUMBER).all() for triangles in _distinct_triangles(submeshes)):
        raise ValueError(f"it has a corner that is not a number, or is beyond {MAX_NUMBER:,.0f}")
    return submeshes


def _read_stl(path: Path) -> list[Submesh]:
    from trimesh.exchange.stl import load_stl

    loaded = load_stl(io.BytesIO(read_bytes(path, MAX_FILE_BYTES)))
    solids = loaded["geometry"].values() if "geometry" in loaded else [loaded]
    return [Submesh("", np.asarray(solid["vertices"], np.float64)[solid["faces"]]) for solid in solids]


@dataclass
class _ObjGroup:
    """The faces that follow an `o` or `g` line."""

    name: str
    corners: list[int] = field(default_factory=list)  # Indices of vertices, one face after another.
    corner_counts: list[int] = field(default_factory=list)


def _read_obj(path: Path) -> list[Submesh]:
    """Read an OBJ file. trimesh's reader regroups faces by material, and so loses Gazebo's submeshes."""
    vertices: list[list[str]] = []
    groups = [_ObjGroup("")]
    for line in read_bytes(path, MAX_FILE_BYTES).decode("utf-8-sig", "backslashreplace").splitlines():
        words = line.partition("#")[0].split()
        if not words:
            continue
        kind, *values = words
        if kind == "v":
            vertices.append(values[:3])
        elif kind in ("o", "g"):
            groups.append(_ObjGroup(" ".join(values)))
        elif kind == "f":
            # Vertices are numbered from 1, or backwards from -1.
            numbers = [int(value.partition("/")[0]) for value in values]
            if 0 in numbers or min(numbers, default=0) < -len(vertices):
                raise ValueError(f"the face {quoted(line)} names a vertex that does not exist")
            groups[-1].corners.extend(number - 1 if number > 0 else len(vertices) + number for number in numbers)
            groups[-1].corner_counts.append(len(numbers))
    points = np.array(vertices, np.float64).reshape(len(vertices), 3)
    return [
        Submesh(group.name, points[fans(np.array(group.corners), np.array(group.corner_counts))])
        for group in groups
        if group.corners
    ]
