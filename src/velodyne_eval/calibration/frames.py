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


class Frames:
    """The links of static and dynamic transforms alike. Its size does not grow with their messages."""

    def __init__(self) -> None:
        self._links: dict[str, _Link] = {}

    def add(self, message: Message) -> None:
        """Take in a TFMessage. A transform that tf2 would refuse is passed over."""
        for stamped in message.transforms:
            child = frame_name(stamped.child_frame_id)
            link = self._links.get(child)
            if link and not link.is_rigid:
                continue
            shift = stamped.transform.translation
            turn = stamped.transform.rotation
            value = np.array([shift.x, shift.y, shift.z, turn.x, turn.y, turn.z, turn.w])
            length = math.hypot(turn.x, turn.y, turn.z, turn.w)
            if not (np.isfinite(value).all() and length):
                continue
            value[3:] /= length
            if link:
                link.add(frame_name(stamped.header.frame_id), value)
            else:
                self._links[child] = _Link(frame_name(stamped.header.frame_id), value)

    @property
    def names(self) -> list[str]:
        """Every frame, in order of name."""
        return sorted({*self._links, *(link.parent for link in self._links.values())})

    def placement(self, frame: str, within: str) -> Placement | None:
        """Return where `frame` is in the frame `within`, or None if no chain of links joins them."""
        chain = find_chain(self._links, frame, within)
        if chain is None:
            return None
        return Placement(chain.matrix, all(self._links[child].is_rigid for child in chain.children))
