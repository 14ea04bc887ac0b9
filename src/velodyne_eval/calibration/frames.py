"""A bag's tf tree, and where one of its frames is in another."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from velodyne_eval.calibration.bag_file import Message
from velodyne_eval.task.tf_tree import find_chain, frame_name

# A link that stays this near to its first value is rigid. A sprung body rocks a little.
_RIGID_M = 0.02
_RIGID_RAD = 0.1
_SAME = 0.002  # Two places within this, in m and in rad, differ only by rounding.


class _Link:
    """A frame's place in its parent, over the whole bag. Each value is x, y and z, and then a quaternion."""

    def __init__(self, parent: str, first: np.ndarray) -> None:
        self.parent = parent
        self.is_rigid = True
        self._first = first
        self._sum = first.copy()
        self._count = 1

    def add(self, parent: str, value: np.ndarray) -> None:
        likeness = float(value[3:] @ self._first[3:])
        has_turned = abs(likeness) < math.cos(_RIGID_RAD / 2)
        if parent != self.parent or has_turned or math.dist(value[:3], self._first[:3]) > _RIGID_M:
            self.is_rigid = False
        self._sum[:3] += value[:3]
        self._sum[3:] += math.copysign(1, likeness) * value[3:]
        self._count += 1

    def unlikeness(self, other: _Link) -> float:
        """Return the largest difference between the two links' matrices."""
        return float(np.abs(self.matrix - other.matrix).max())

    @property
    def matrix(self) -> np.ndarray:
        """The mean place, as a 4 by 4 matrix."""
        matrix = np.eye(4)
        matrix[:3, :3] = Rotation.from_quat(self._sum[3:]).as_matrix()
        matrix[:3, 3] = self._sum[:3] / self._count
        return matrix


class Placement(NamedTuple):
    """Where one frame is in another."""

    matrix: np.ndarray
    is_rigid: bool  # Otherwise a link between the two moves, and the matrix means nothing.
    rival: np.ndarray | None  # Another matrix that the bag gives, if two publishers disagree.


class Frames:
    """The links of static and dynamic transforms. Its size does not grow with their messages.

    As in tf, a static transform replaces the one before it. What it replaced is kept as a rival, and so is a dynamic
    transform of the same link.
    """

    def __init__(self) -> None:
        self._dynamic: dict[str, _Link] = {}
        self._static: dict[str, _Link] = {}
        self._replaced: dict[str, _Link] = {}  # Of the earlier static values, the least like the latest.

    def add(self, message: Message, is_static: bool) -> None:
        """Take in a TFMessage. A transform that tf2 would refuse is passed over."""
        for stamped in message.transforms:
            child = frame_name(stamped.child_frame_id)
            link = None if is_static else self._dynamic.get(child)
            if link and not link.is_rigid:
                continue
            shift = stamped.transform.translation
            turn = stamped.transform.rotation
            value = np.array([shift.x, shift.y, shift.z, turn.x, turn.y, turn.z, turn.w])
            length = math.hypot(turn.x, turn.y, turn.z, turn.w)
            if not (np.isfinite(value).all() and length):
                continue
            value[3:] /= length
            parent = frame_name(stamped.header.frame_id)
            if is_static:
                self._add_static(child, _Link(parent, value))
            elif link:
                link.add(parent, value)
            else:
                self._dynamic[child] = _Link(parent, value)

    def _add_static(self, child: str, link: _Link) -> None:
        earlier = [links[child] for links in (self._static, self._replaced) if child in links]
        if earlier:
            self._replaced[child] = max(earlier, key=link.unlikeness)
        self._static[child] = link

    @property
    def names(self) -> list[str]:
        """Every frame, in order of name."""
        links = {**self._dynamic, **self._static}
        return sorted({*links, *(link.parent for link in links.values())})

    def placement(self, frame: str, within: str) -> Placement | None:
        """Return where `frame` is in the frame `within`, or None if no chain of links joins them."""
        links = {**self._dynamic, **self._static}
        chain = find_chain(links, frame, within)
        if chain is None:
            return None
        dynamic = {child: link for child, link in self._dynamic.items() if link.parent == links[child].parent}
        is_rigid = all(dynamic[child].is_rigid for child in chain.children if child in dynamic)
        others = [find_chain({**links, **rivals}, frame, within) for rivals in (self._replaced, dynamic)]
        matrices = [chain.matrix, *(other.matrix for other in others if other)]
        rival = max(matrices, key=lambda matrix: float(np.abs(matrix - chain.matrix).max()))
        return Placement(chain.matrix, is_rigid, None if np.allclose(rival, chain.matrix, atol=_SAME) else rival)
