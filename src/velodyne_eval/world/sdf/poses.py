"""Poses as 4 x 4 matrices, and the named frames that they may be relative to."""

from __future__ import annotations

import math

import numpy as np

from velodyne_eval.world.sdf.markup import Node

MAX_FRAME_CHAIN = 256


def turn(axis: np.ndarray, angle_rad: float) -> np.ndarray:
    """A rotation about a unit vector. scipy.spatial.transform has this, but takes 0.3 s to import."""
    x, y, z = axis
    cross = np.array([[0, -z, y, 0], [z, 0, -x, 0], [-y, x, 0, 0], [0, 0, 0, 0]])
    return np.asarray(np.eye(4) + math.sin(angle_rad) * cross + (1 - math.cos(angle_rad)) * cross @ cross)


def shift(offset: np.ndarray) -> np.ndarray:
    pose = np.eye(4)
    pose[:3, 3] = offset
    return pose


def applied(pose: np.ndarray, points: np.ndarray) -> np.ndarray:
    return np.asarray(points @ pose[:3, :3].T + pose[:3, 3])


def yaw_of(pose: np.ndarray) -> float:
    return math.atan2(pose[1, 0], pose[0, 0])


def pose_of(owner: Node | None) -> np.ndarray:
    """The <pose> within `owner`, as written. Gazebo takes one with fewer than three angles to have none."""
    written = owner and owner.find("pose")
    if written is None:
        return np.eye(4)
    if written.get("degrees").lower() in ("true", "1") or written.get("rotation_format").startswith("quat"):
        raise written.fault("Gazebo 11 reads every <pose> as x y z roll pitch yaw, in radians. Write it so")
    values = written.numbers(".", [0] * min(max(len(written.text().split()), 3), 6))
    pose = shift(values[:3])
    if len(values) == 6:
        for axis in (2, 1, 0):
            if values[3 + axis]:
                pose = pose @ turn(np.eye(3)[axis], values[3 + axis])
    return pose


class Frames:
    """The frames of one model, or of the world."""

    def __init__(self, children: list[Node]) -> None:
        self._written: dict[str, tuple[Node, str]] = {}
        self._first: dict[tuple[str, str], Node] = {}
        for child in sorted(children, key=lambda each: each.tag != "link"):  # A joint may share its link's name.
            self.declare(child.tag, child.name, child, child.get("attached_to") or child.text("child"))

    def declare(self, kind: str, name: str, owner: Node, default_base: str = "") -> None:
        self._written.setdefault(name, (owner, default_base))
        self._first.setdefault((kind, name), owner)

    def first(self, kind: str, name: str) -> Node:
        """Gazebo looks poses up by name, so a repeated name takes the pose of the first."""
        return self._first[kind, name]

    def of_model(self, name: str) -> np.ndarray:
        return self.resolve(self.first("model", name))

    def resolve(self, owner: Node, link_name: str = "") -> np.ndarray:
        """The pose within `owner`, in the frame of the whole. A collision gives the name of its link."""
        pose, link, base, seen = np.eye(4), owner, link_name, set()
        while link not in seen:
            seen.add(link)
            pose = pose_of(link) @ pose
            written = link.find("pose")
            base = (written and (written.get("relative_to") or written.get("frame"))) or base
            if base in ("", "__model__") or (base == "world" and not link_name):
                return pose
            if len(seen) > MAX_FRAME_CHAIN or ("::" in base and base not in self._written):
                raise link.fault(f"the frame {base} is within another model, or ends a chain of {MAX_FRAME_CHAIN}")
            link, base = self._written.get(base, (link, base))
        # Gazebo passes over a frame that it does not know, or that leads in a circle.
        return self.resolve(self.first("link", link_name)) @ pose_of(owner) if link_name else pose_of(owner)
