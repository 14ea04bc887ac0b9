"""Poses as 4 x 4 matrices, and the named frames that they may be relative to."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from velodyne_eval.world.sdf.markup import Node

MAX_FRAME_CHAIN = 256
_IDENTITY = np.eye(4)  # To copy it takes a tenth of the time that it takes to make.


def turn(axis: np.ndarray, angle_rad: float) -> np.ndarray:
    """Return a rotation about a unit vector. scipy.spatial.transform has this, but takes 0.3 s to import."""
    x, y, z = axis
    cross = np.array([[0, -z, y, 0], [z, 0, -x, 0], [-y, x, 0, 0], [0, 0, 0, 0]])
    return np.asarray(np.eye(4) + math.sin(angle_rad) * cross + (1 - math.cos(angle_rad)) * cross @ cross)


def shift(offset: np.ndarray) -> np.ndarray:
    """Return the pose that shifts by x, y and z, and does not turn."""
    pose = _IDENTITY.copy()
    pose[:3, 3] = offset
    return pose


def applied(pose: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return points that are given in a pose's own frame, in the frame that holds it."""
    return np.asarray(points @ pose[:3, :3].T + pose[:3, 3])


def yaw_of(pose: np.ndarray) -> float:
    """Return the heading of a pose's x axis, seen from above."""
    return math.atan2(pose[1, 0], pose[0, 0])


def pose_of(owner: Node | None) -> np.ndarray:
    """Read the <pose> within `owner`, as written. Gazebo takes one with fewer than three angles to have none."""
    written = None if owner is None else owner.find("pose")
    if written is None:
        return _IDENTITY.copy()
    if written.get("degrees").lower() in ("true", "1") or written.get("rotation_format").startswith("quat"):
        raise written.fault("Gazebo 11 reads every <pose> as x y z roll pitch yaw, in radians. Write it so")
    count = min(max(len(written.text().split()), 3), 6)
    values = written.numbers(".", [0] * count)
    pose = shift(values[:3])
    angles_rad = values[3:]
    if len(angles_rad) == 3:
        for axis in (2, 1, 0):  # Yaw, pitch, roll.
            if angles_rad[axis]:
                pose = pose @ turn(np.eye(3)[axis], angles_rad[axis])
    return pose


class _Frame(NamedTuple):
    owner: Node  # The element that holds its <pose>.
    default_base: str  # The frame that the pose is relative to, unless it names one.


class Frames:
    """The frames of one model, or of the world."""

    def __init__(self, children: list[Node]) -> None:
        self._frames: dict[str, _Frame] = {}
        self._first: dict[tuple[str, str], Node] = {}
        links_first = sorted(children, key=lambda child: child.tag != "link")  # A joint may share its link's name.
        for child in links_first:
            self.declare(child.tag, child.name, child, child.get("attached_to") or child.text("child"))

    def declare(self, kind: str, name: str, owner: Node, default_base: str = "") -> None:
        """Add a frame whose pose is within `owner`, unless its name is taken."""
        self._frames.setdefault(name, _Frame(owner, default_base))
        self._first.setdefault((kind, name), owner)

    def first(self, kind: str, name: str) -> Node:
        """Return the first element of a kind and name. Gazebo gives its pose to every later one of that name."""
        return self._first[kind, name]

    def of_model(self, name: str) -> np.ndarray:
        """Return the pose of the model of this name, in the frame of the whole."""
        return self.resolve(self.first("model", name))

    def resolve(self, owner: Node, link_name: str = "") -> np.ndarray:
        """Return the pose within `owner`, in the frame of the whole. For a collision, give the name of its link."""
        pose = _IDENTITY.copy()
        frame = _Frame(owner, link_name)
        chain: set[Node] = set()
        while frame.owner not in chain:
            node = frame.owner
            chain.add(node)
            pose = pose_of(node) @ pose
            base = node.attribute_of("pose", "relative_to") or node.attribute_of("pose", "frame") or frame.default_base
            if base in ("", "__model__") or (base == "world" and not link_name):
                return pose
            if len(chain) > MAX_FRAME_CHAIN or ("::" in base and base not in self._frames):
                raise node.fault(f"the frame {base} is within another model, or ends a chain of {MAX_FRAME_CHAIN}")
            if base not in self._frames:
                break
            frame = self._frames[base]
        # Gazebo passes over a frame that it does not know, or that leads in a circle.
        if link_name:
            return self.resolve(self.first("link", link_name)) @ pose_of(owner)
        return pose_of(owner)
