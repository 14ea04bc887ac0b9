"""Write a world as SDF that Gazebo 11 opens without its model database."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path
from typing import Collection, Iterable, NamedTuple, Sequence

import numpy as np
from lxml import etree
from lxml.builder import E

from velodyne_eval.world import cells
from velodyne_eval.world.floor_plan import FLOOR_M, shadow
from velodyne_eval.world.geometry import Box, Cylinder, Grid, Mesh, Shape, World, heights, moved, raised

_SHOWN_HEIGHT_M = 2.5  # A map's walls are drawn no higher, so that one can look in.
_GROUND_M = 3000.0  # The ground is drawn so wide that the skills' courses stand on it. It is solid without end.
_BOX_KG = 2.0  # As Gazebo's own cardboard box.
_STL_HEADER_BYTES = 80
_STL_TRIANGLE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("unused", "<u2")])


class WrittenWorld(NamedTuple):
    """The content of each file of a world, and how many collisions it has."""

    files: dict[Path, bytes]
    collisions: int


def write_world(world: World, path: Path, movable: Collection[str], left_out: Collection[str]) -> WrittenWorld:
    """Return the files of a world at an absolute `path`. Meshes go in a folder beside it.

    Every model keeps its name, and all but the `movable` ones are static.
    """
    shapes_by_model = defaultdict(list)
    for shape in world.shapes:
        if shape.model not in left_out:
            shapes_by_model[shape.model].append(shape)
    writer = _Writer(path.with_name(f"{path.stem}_meshes"))
    models = []
    for name, shapes in shapes_by_model.items():
        x, y, z, yaw = world.models.get(name, (0.0, 0.0, 0.0, 0.0))
        local = [_in_model(shape, x, y, z - world.floor_m, yaw) for shape in shapes]
        # Physics would lift such a model out of the floor. Gazebo places a static one by its name all the same.
        is_sunk = min(heights(shape)[0] for shape in shapes) < -FLOOR_M
        models.append(writer.model(name, _pose(x, y, z, yaw), local, name in movable and not is_sunk))
    ground = _ground(world)
    if "ground_plane" in shapes_by_model:
        ground.set("name", "ground_plane_beneath")
    root = E.sdf(E.world(_sun(), ground, *models, name="default"), version="1.6")
    text = etree.tostring(root, encoding="UTF-8", xml_declaration=True, pretty_print=True)
    return WrittenWorld({**writer.mesh_files, path: text}, writer.collisions)


def _in_model(shape: Shape, x: float, y: float, z: float, yaw: float) -> Shape:
    """Return a shape in the frame of a model at this pose. A map's model is at the origin."""
    return shape if isinstance(shape, Grid) else raised(moved(moved(shape, -x, -y, 0), 0, 0, -yaw), -z)


class _Writer:
    """Makes the elements of models, and keeps the files of their meshes."""

    def __init__(self, mesh_folder: Path) -> None:
        self.mesh_files: dict[Path, bytes] = {}
        self.collisions = 0
        self._mesh_folder = mesh_folder

    def model(self, name: str, pose: etree._Element, shapes: Sequence[Shape], movable: bool) -> etree._Element:
        """Return a model of one link, which holds these shapes."""
        link = E.link(name="link")
        if movable:
            link.append(_inertial(shapes))
        for shape in shapes:
            if isinstance(shape, Grid):
                for box in cells.boxes(shape):
                    self._add(link, box, _lowered(box))
            else:
                self._add(link, shape, shape)
        return E.model(E.static(str(not movable).lower()), pose, link, name=name)

    def _add(self, link: etree._Element, solid: Box | Cylinder | Mesh, shown: Box | Cylinder | Mesh) -> None:
        link.append(E.collision(*self._placed(solid), name=f"collision_{self.collisions}"))
        link.append(E.visual(*self._placed(shown), name=f"visual_{self.collisions}"))
        self.collisions += 1

    def _placed(self, shape: Box | Cylinder | Mesh) -> list[etree._Element]:
        """Return a shape's <pose> and <geometry>."""
        if isinstance(shape, Box):
            return [_pose(*shape.centre, shape.yaw), E.geometry(E.box(E.size(_numbers(shape.size))))]
        if isinstance(shape, Cylinder):
            cylinder = E.cylinder(E.radius(_numbers([shape.radius])), E.length(_numbers([shape.height])))
            return [_pose(*shape.centre, 0), E.geometry(cylinder)]
        path = self._mesh_folder / f"mesh_{self.collisions}.stl"
        self.mesh_files[path] = _stl(shape.triangles)
        return [E.geometry(E.mesh(E.uri(f"file://{path}")))]


def _lowered(box: Box) -> Box:
    x, y, _ = box.centre
    length_m, width_m, _ = box.size
    return Box(box.model, (x, y, _SHOWN_HEIGHT_M / 2), (length_m, width_m, _SHOWN_HEIGHT_M), box.yaw)


def _inertial(shapes: Sequence[Shape]) -> etree._Element:
    """Return the mass of a movable model, as that of a solid box round it."""
    low_m = min(heights(shape)[0] for shape in shapes)
    high_m = max(heights(shape)[1] for shape in shapes)
    left, bottom, right, top = shadow(shapes, low_m - 1, high_m + 1).bounds
    squares_m2 = np.square([right - left, top - bottom, high_m - low_m])
    moments = _BOX_KG * (squares_m2.sum() - squares_m2) / 12
    inertia = E.inertia(*(E(tag, _numbers([moment])) for tag, moment in zip(("ixx", "iyy", "izz"), moments)))
    centre = _pose((left + right) / 2, (bottom + top) / 2, (low_m + high_m) / 2, 0)
    return E.inertial(centre, E.mass(_numbers([_BOX_KG])), inertia)


def _stl(triangles: np.ndarray) -> bytes:
    records = np.zeros(len(triangles), _STL_TRIANGLE)
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    records["normal"] = normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-30)
    records["corners"] = triangles
    return bytes(_STL_HEADER_BYTES) + len(records).to_bytes(4, "little") + records.tobytes()


def _sun() -> etree._Element:
    light = [E.diffuse("0.8 0.8 0.8 1"), E.specular("0.2 0.2 0.2 1"), E.direction("-0.5 0.1 -0.9")]
    return E.light(_pose(0, 0, 10, 0), E.cast_shadows("false"), *light, name="sun", type="directional")


def _ground(world: World) -> etree._Element:
    """Return a ground plane at the world's floor, with the grip of Gazebo's own."""

    def plane() -> etree._Element:
        return E.geometry(E.plane(E.normal("0 0 1"), E.size(_numbers([_GROUND_M] * 2))))

    grip = E.surface(E.friction(E.ode(E.mu("100"), E.mu2("50"))))
    grey = E.material(E.ambient("0.4 0.4 0.4 1"), E.diffuse("0.4 0.4 0.4 1"))
    link = E.link(E.collision(plane(), grip, name="collision"), E.visual(plane(), grey, name="visual"), name="link")
    return E.model(E.static("true"), _pose(0, 0, world.floor_m, 0), link, name="ground_plane")


def _pose(x: float, y: float, z: float, yaw: float) -> etree._Element:
    return E.pose(_numbers([x, y, z, 0, 0, yaw]))


def _numbers(values: Iterable[float]) -> str:
    return " ".join(f"{round(value, 9) + 0.0:.12g}" for value in values)
