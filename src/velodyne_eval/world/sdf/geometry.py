"""One collision's geometry, placed in the world."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import shapely

from velodyne_eval.world.geometry import Box, Cylinder, Mesh, Shape, raised
from velodyne_eval.world.sdf import solids
from velodyne_eval.world.sdf.markup import Node
from velodyne_eval.world.sdf.meshes import MeshFiles
from velodyne_eval.world.sdf.poses import applied

MAX_POLYLINE_POINTS = 5000
_LEVEL_SLOPE = 1e-3  # A centimetre across a room, which is less than the robot climbs.
_UPRIGHT_M = 0.002  # A shape is upright if standing it straight moves no part further: 1.5708 is not quite pi / 2.


@dataclass(frozen=True)
class Solid:
    triangles: np.ndarray
    exact: Box | Cylinder | None = None

    def shape(self, model: str, rise_m: float) -> Shape:
        """Rounded, so that a world's digest does not depend on the last bits of a machine's arithmetic."""
        shape = raised(self.exact or Mesh(model, self.triangles), rise_m)
        if isinstance(shape, Mesh):
            return Mesh(model, shape.triangles.round(6) + 0.0)
        values = {key: rounded(value) for key, value in vars(shape).items() if key != "model"}
        return replace(shape, model=model, **values)


def rounded(value: Any) -> Any:
    return tuple(map(rounded, value)) if isinstance(value, tuple) else round(float(value), 6) + 0.0


def plane_height_m(plane: Node, pose: np.ndarray) -> float:
    """The normal and the pose must each be level: where one undoes the other, physics engines disagree."""
    for x, y, z in (plane.numbers("normal", [0, 0, 1]), pose[:3, 2]):
        if math.hypot(x, y) >= _LEVEL_SLOPE * z:
            raise plane.fault("a <plane> that is not level has no end. Use a box")
    return float(pose[2, 3])


def solid_of(kind: Node, pose: np.ndarray, scale: np.ndarray, meshes: MeshFiles) -> Solid:
    """`kind` is the element within <geometry>. Gazebo applies `scale`, from <state>, to no mesh or polyline."""
    centre = tuple(pose[:3, 3])
    if kind.tag == "box":
        size = _lengths(kind, "size", 3) * scale
        up = int(np.abs(pose[2, :3]).argmax())
        along, across = (axis for axis in range(3) if axis != up)
        yaw = math.atan2(pose[1, along], pose[0, along])
        box = Box("", centre, (size[along], size[across], size[up]), yaw)
        return Solid(applied(pose, solids.cuboid(size)), box if _is_upright(pose, up, size) else None)
    if kind.tag == "cylinder":
        radius_m, length_m = _lengths(kind, "radius")[0] * scale[:2].max(), _lengths(kind, "length")[0] * scale[2]
        upright = _is_upright(pose, 2, np.array([2 * radius_m, length_m]))
        cylinder = Cylinder("", centre, radius_m, length_m)
        return Solid(applied(pose, solids.cylinder(radius_m, length_m)), cylinder if upright else None)
    if kind.tag == "sphere":
        return Solid(applied(pose, solids.sphere(_lengths(kind, "radius")[0] * scale.max())))
    if kind.tag == "mesh":
        return Solid(applied(pose, meshes.triangles(kind)))
    if kind.tag == "polyline":
        return Solid(applied(pose, _polylines(kind)))
    raise kind.fault(f"a <{kind.tag}> is not modelled; boxes, cylinders, spheres, meshes and polylines are")


def _lengths(kind: Node, tag: str, count: int = 1) -> np.ndarray:
    lengths = kind.numbers(tag, [1] * count)
    if (lengths < 0).any():
        raise (kind.find(tag) or kind).fault(f"<{tag}> is {kind.text(tag)[:60]!r}, expected nothing below 0")
    return lengths


def _is_upright(pose: np.ndarray, axis: int, size: np.ndarray) -> bool:
    return bool(math.hypot(*pose[:2, axis]) * np.linalg.norm(size) / 2 <= _UPRIGHT_M)


def _polylines(first: Node) -> np.ndarray:
    """All the polylines of one geometry make one outline, in which a loop within a loop is a hole."""
    lines = [first, *(Node(each, first.path) for each in first.element.itersiblings("polyline"))]
    if sum(len(line.element) for line in lines) > MAX_POLYLINE_POINTS + len(lines):
        raise first.fault(f"its polylines have more than {MAX_POLYLINE_POINTS:,} points")
    loops = [[point.numbers(".", [0, 0]) for point in line.children("point")] for line in lines]
    polygons = [shapely.Polygon(loop if len(loop) > 2 else None) for loop in loops]
    if not all(polygon.is_valid and polygon.area > 0 for polygon in polygons):
        raise first.fault("a <polyline> must go round an area without crossing itself")
    outline = reduce(shapely.symmetric_difference, polygons)
    if outline.is_empty:
        raise first.fault("its polylines cancel each other")
    return solids.prism(outline, 0.0, _lengths(first, "height")[0])
