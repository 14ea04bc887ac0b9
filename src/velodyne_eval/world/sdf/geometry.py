"""One collision's geometry, placed in the world."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np
import shapely

from velodyne_eval.world.geometry import Box, Cylinder, Mesh, Shape, raised
from velodyne_eval.world.sdf import solids
from velodyne_eval.world.sdf.markup import Node, quoted
from velodyne_eval.world.sdf.meshes import MeshFiles
from velodyne_eval.world.sdf.poses import applied

MAX_POLYLINE_POINTS = 5000
_DECIMALS = 6
_LEVEL_SLOPE = 1e-3  # A centimetre across a room, which is less than the robot climbs.
_UPRIGHT_M = 0.002  # A shape is upright if standing it straight moves no part further: 1.5708 is not quite pi / 2.


@dataclass(frozen=True)
class Solid:
    """One collision, at its declared place in the world."""

    triangles: np.ndarray
    exact: Box | Cylinder | None = None  # The same without triangles, if it is an upright box or cylinder.

    def shape(self, model: str, rise_m: float) -> Shape:
        """Return the solid as a shape of this model, raised and rounded."""
        shape = raised(self.exact or Mesh(model, self.triangles), rise_m)
        if isinstance(shape, Mesh):
            return Mesh(model, shape.triangles.round(_DECIMALS) + 0.0)
        if isinstance(shape, Box):
            return Box(model, _rounded_triple(shape.centre), _rounded_triple(shape.size), rounded(shape.yaw))
        assert isinstance(shape, Cylinder)
        return Cylinder(model, _rounded_triple(shape.centre), rounded(shape.radius), rounded(shape.height))


def rounded(value: float) -> float:
    """Round a number, so that a world's digest does not depend on the last bits of a machine's arithmetic."""
    return round(float(value), _DECIMALS) + 0.0  # Adding zero turns -0.0 into 0.0.


def _rounded_triple(values: tuple[float, float, float]) -> tuple[float, float, float]:
    x, y, z = values
    return rounded(x), rounded(y), rounded(z)


def plane_height_m(plane: Node, pose: np.ndarray) -> float:
    """Return the height of a <plane>, or raise a fault if it is not level.

    The normal and the pose must each be level: where one undoes the other, physics engines disagree.
    """
    for x, y, z in (plane.numbers("normal", [0, 0, 1]), pose[:3, 2]):
        if math.hypot(x, y) >= _LEVEL_SLOPE * z:
            raise plane.fault("a <plane> that is not level has no end. Use a box")
    return float(pose[2, 3])


def solid_of(kind: Node, pose: np.ndarray, scale: np.ndarray, meshes: MeshFiles) -> Solid:
    """Place the element within a <geometry>. Gazebo applies `scale`, from <state>, to no mesh or polyline."""
    if kind.tag == "box":
        return _box(pose, _lengths(kind, "size", 3) * scale)
    if kind.tag == "cylinder":
        return _cylinder(pose, _length(kind, "radius") * scale[:2].max(), _length(kind, "length") * scale[2])
    if kind.tag == "sphere":
        return Solid(applied(pose, solids.sphere(_length(kind, "radius") * scale.max())))
    if kind.tag == "mesh":
        return Solid(applied(pose, meshes.triangles(kind)))
    if kind.tag == "polyline":
        return Solid(applied(pose, _polylines(kind)))
    raise kind.fault(f"a <{kind.tag}> is not modelled; boxes, cylinders, spheres, meshes and polylines are")


def _box(pose: np.ndarray, size: np.ndarray) -> Solid:
    triangles = applied(pose, solids.cuboid(size))
    up = int(np.abs(pose[2, :3]).argmax())  # A box is upright on any of its sides.
    if not _is_upright(pose, up, size):
        return Solid(triangles)
    level_axes = [axis for axis in range(3) if axis != up]
    along, across = level_axes
    yaw = math.atan2(pose[1, along], pose[0, along])
    return Solid(triangles, Box("", tuple(pose[:3, 3]), (size[along], size[across], size[up]), yaw))


def _cylinder(pose: np.ndarray, radius_m: float, length_m: float) -> Solid:
    triangles = applied(pose, solids.cylinder(radius_m, length_m))
    if not _is_upright(pose, 2, np.array([2 * radius_m, length_m])):
        return Solid(triangles)
    return Solid(triangles, Cylinder("", tuple(pose[:3, 3]), radius_m, length_m))


def _length(kind: Node, tag: str) -> float:
    return float(_lengths(kind, tag, 1)[0])


def _lengths(kind: Node, tag: str, count: int) -> np.ndarray:
    lengths = kind.numbers(tag, [1] * count)
    if (lengths < 0).any():
        raise (kind.find(tag) or kind).fault(f"<{tag}> is {quoted(kind.text(tag))}, expected nothing below 0")
    return lengths


def _is_upright(pose: np.ndarray, axis: int, size: np.ndarray) -> bool:
    tilt = math.hypot(pose[0, axis], pose[1, axis])
    return bool(tilt * np.linalg.norm(size) / 2 <= _UPRIGHT_M)


def _polylines(first: Node) -> np.ndarray:
    """Return the prism of all the polylines of one geometry, in which a loop within a loop is a hole."""
    lines = [first, *(Node(element, first.path) for element in first.element.itersiblings("polyline"))]
    if sum(len(line.element) for line in lines) > MAX_POLYLINE_POINTS + len(lines):  # Each also has a <height>.
        raise first.fault(f"its polylines have more than {MAX_POLYLINE_POINTS:,} points")
    loops = [[point.numbers(".", [0, 0]) for point in line.children("point")] for line in lines]
    polygons = [shapely.Polygon(loop if len(loop) > 2 else None) for loop in loops]
    if not all(polygon.is_valid and polygon.area > 0 for polygon in polygons):
        raise first.fault("a <polyline> must go round an area without crossing itself")
    outline = reduce(shapely.symmetric_difference, polygons)
    if outline.is_empty:
        raise first.fault("its polylines cancel each other")
    return solids.prism(outline, 0.0, _length(first, "height"))
