"""COLLADA meshes as Gazebo 11 loads them, which is not as the standard says.

It ignores the up axis. It applies a node's translation, rotations and scale in that order, however they are listed.
It reads only <triangles> and <polylist>. And it draws every use of a list of vertices where the first use put it.
"""

from __future__ import annotations

from pathlib import Path

import numpy as np

from velodyne_eval.world.sdf.markup import MAX_DEPTH, Node, read_xml
from velodyne_eval.world.sdf.poses import applied, shift, turn
from velodyne_eval.world.sdf.submeshes import Submesh, fans

MAX_NODES = 100_000
_VERTEX_INPUT = "input[@semantic='VERTEX']"
_POSITION_INPUT = "input[@semantic='POSITION']"


def read_collada(path: Path) -> list[Submesh]:
    """Read a file's submeshes, in metres. Those that coincide share one array."""
    root = read_xml(path)
    metres = float(root.attribute_of("asset/unit", "meter") or 1)
    scene = _Scene(root)
    visual_scene = scene.target(root.find("scene/instance_visual_scene"), "url", "visual_scene")
    for node in visual_scene.children("node"):
        scene.visit(node, np.diag([metres, metres, metres, 1]), depth=0)
    return scene.submeshes


class _Scene:
    """Gathers the submeshes of the nodes that it visits."""

    def __init__(self, root: Node) -> None:
        self.submeshes: list[Submesh] = []
        self._root = root
        identified = root.element.findall(".//*[@id]")
        # Where an id is repeated, the first counts.
        self._by_tag_and_id = {(element.tag, element.get("id")): element for element in reversed(identified)}
        self._vertices: dict[Node, np.ndarray] = {}
        self._triangles: dict[Node, np.ndarray] = {}
        self._latest_name = ""
        self._visits = 0

    def target(self, link: Node | None, attribute: str, tag: str) -> Node:
        """Return the <tag> that an attribute of `link` refers to."""
        identifier = link.get(attribute).lstrip("#") if link else ""
        if (tag, identifier) not in self._by_tag_and_id:
            raise (link or self._root).fault(f"it refers to a <{tag}> that it does not hold")
        return Node(self._by_tag_and_id[tag, identifier], self._root.path)

    def visit(self, node: Node, outer_pose: np.ndarray, depth: int) -> None:
        """Add the submeshes of a node and of all within it."""
        self._visits += 1
        if depth > MAX_DEPTH or self._visits + len(self.submeshes) > MAX_NODES:
            raise node.fault(f"it has more than {MAX_NODES:,} nodes, or nests them more than {MAX_DEPTH} deep")
        pose = outer_pose @ _transform(node)
        self._latest_name = node.get("name") or self._latest_name
        for child in node.children("node"):
            self.visit(child, pose, depth + 1)
        if node.find("instance_node"):
            self.visit(self.target(node.find("instance_node"), "url", "node"), pose, depth + 1)
            return
        if node.find("instance_controller"):
            raise node.fault("it is bent by a skeleton")
        for use in node.children("instance_geometry"):
            geometry = self.target(use, "url", "geometry")
            for faces in geometry.children_of("mesh", "triangles") + geometry.children_of("mesh", "polylist"):
                if faces not in self._triangles:
                    self._triangles[faces] = self._read_faces(faces, pose)
                self.submeshes.append(Submesh(self._latest_name, self._triangles[faces]))

    def _read_faces(self, faces: Node, pose: np.ndarray) -> np.ndarray:
        if not faces.text("p"):
            return np.empty((0, 3, 3))
        vertices = self.target(faces.find(_VERTEX_INPUT), "source", "vertices")
        source = self.target(vertices.find(_POSITION_INPUT), "source", "source")
        if source not in self._vertices:
            self._vertices[source] = applied(pose, _array(source, "float_array", float).reshape(-1, 3))
        # For each corner, <p> lists one index for each input, such as the vertex and the normal.
        stride = 1 + max(int(face_input.get("offset") or 0) for face_input in faces.children("input"))
        vertex_offset = int(faces.attribute_of(_VERTEX_INPUT, "offset") or 0)
        indices = _array(faces, "p", int)[vertex_offset::stride]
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
        x, y, z, degrees = rotation.numbers(".", [0, 0, 1, 0])
        axis = np.array([x, y, z])
        pose = pose @ turn(axis / (np.linalg.norm(axis) or 1), np.radians(degrees))
    return pose @ np.diag([*node.numbers("scale", [1, 1, 1]), 1])
