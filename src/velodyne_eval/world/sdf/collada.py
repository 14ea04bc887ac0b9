"""COLLADA meshes as Gazebo 11 loads them, which is not as the standard says.

It ignores the up axis. It applies a node's translation, rotations and scale in that order, however they are listed.
It reads only <triangles> and <polylist>. And it draws every use of a list of vertices where the first use put it.
"""

from __future__ import annotations

from pathlib import Path

import numpy as np

from velodyne_eval.world.sdf.markup import MAX_DEPTH, Node, read_xml
from velodyne_eval.world.sdf.poses import applied, shift, turn
from velodyne_eval.world.sdf.solids import fans

MAX_NODES = 100_000


def read_collada(path: Path) -> list[tuple[str, np.ndarray]]:
    """The name and triangles of each submesh, in metres. Submeshes that coincide share one array."""
    root = read_xml(path)
    unit = root.find("asset/unit")
    metres = float((unit and unit.get("meter")) or 1)
    scene = _Scene(root)
    for node in scene.target(root.find("scene/instance_visual_scene"), "url", "visual_scene").children("node"):
        scene.visit(node, np.diag([metres, metres, metres, 1]), 0)
    return scene.submeshes


class _Scene:
    def __init__(self, root: Node) -> None:
        self.submeshes: list[tuple[str, np.ndarray]] = []
        self._root = root
        self._by_id = {(each.tag, each.get("id")): each for each in reversed(root.element.findall(".//*[@id]"))}
        self._vertices: dict[Node, np.ndarray] = {}
        self._triangles: dict[Node, np.ndarray] = {}
        self._name, self._visits = "", 0

    def target(self, link: Node | None, attribute: str, tag: str) -> Node:
        key = tag, link.get(attribute).lstrip("#") if link else ""
        if key not in self._by_id:
            raise (link or self._root).fault(f"it refers to a <{tag}> that it does not hold")
        return Node(self._by_id[key], self._root.path)

    def visit(self, node: Node, outer: np.ndarray, depth: int) -> None:
        self._visits += 1
        if depth > MAX_DEPTH or self._visits + len(self.submeshes) > MAX_NODES:
            raise node.fault(f"it has more than {MAX_NODES:,} nodes, or nests them more than {MAX_DEPTH} deep")
        pose = outer @ _transform(node)
        self._name = node.get("name") or self._name
        for child in node.children("node"):
            self.visit(child, pose, depth + 1)
        if node.find("instance_node"):
            self.visit(self.target(node.find("instance_node"), "url", "node"), pose, depth + 1)
            return
        if node.find("instance_controller"):
            raise node.fault("it is bent by a skeleton")
        for use in node.children("instance_geometry"):
            mesh = self.target(use, "url", "geometry").find("mesh")
            for faces in [*mesh.children("triangles"), *mesh.children("polylist")] if mesh else []:
                if faces not in self._triangles:
                    self._triangles[faces] = self._read_faces(faces, pose) if faces.text("p") else np.empty((0, 3, 3))
                self.submeshes.append((self._name, self._triangles[faces]))

    def _read_faces(self, faces: Node, pose: np.ndarray) -> np.ndarray:
        corners = faces.find("input[@semantic='VERTEX']")
        source = self.target(
            self.target(corners, "source", "vertices").find("input[@semantic='POSITION']"), "source", "source"
        )
        if source not in self._vertices:
            self._vertices[source] = applied(pose, _array(source, "float_array", float).reshape(-1, 3))
        stride = 1 + max(int(each.get("offset") or 0) for each in faces.children("input"))
        indices = _array(faces, "p", int)[int((corners and corners.get("offset")) or 0) :: stride]
        if faces.tag == "polylist":
            indices = fans(indices, _array(faces, "vcount", int))
        return self._vertices[source][indices.reshape(-1, 3)]


def _array(owner: Node, tag: str, kind: type) -> np.ndarray:
    return np.array(owner.text(tag).split(), dtype=kind)


def _transform(node: Node) -> np.ndarray:
    if node.find("matrix"):
        return node.numbers("matrix", [0] * 16).reshape(4, 4)
    pose = shift(node.numbers("translate", [0, 0, 0]))
    for rotation in node.children("rotate"):
        *axis, degrees = rotation.numbers(".", [0, 0, 1, 0])
        pose = pose @ turn(np.array(axis) / (np.linalg.norm(axis) or 1), np.radians(degrees))
    return pose @ np.diag([*node.numbers("scale", [1, 1, 1]), 1])
