"""Where one frame is in another, from the newest links on /tf and /tf_static."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import rospy
from geometry_msgs.msg import Transform
from squaternion import Quaternion
from tf2_msgs.msg import TFMessage

from velodyne_eval.errors import SimulatorFault
from velodyne_eval.ros.transport import graph
from velodyne_eval.ros.transport.messages import is_rotation
from velodyne_eval.task.tf_tree import find_chain, frame_name

_STATIC_TOPIC = "/tf_static"


class _Link(NamedTuple):
    """A link as it came. It is checked only if a chain uses it."""

    child: str
    parent: str
    transform: Transform

    @property
    def matrix(self) -> np.ndarray:
        q = self.transform.rotation
        shift = self.transform.translation
        place_m = shift.x, shift.y, shift.z
        if not (is_rotation(q) and np.isfinite(place_m).all()):
            raise SimulatorFault(
                f"tf's link to the frame {self.child} has a NaN or infinite value, or no valid rotation."
            )
        matrix = np.eye(4)
        matrix[:3, :3] = Quaternion(q.w, q.x, q.y, q.z).normalize.to_rot()
        matrix[:3, 3] = place_m
        return matrix


class FrameTree:
    """Listens to tf, and keeps each frame's newest link to its parent."""

    def __init__(self) -> None:
        self._links: dict[str, _Link] = {}  # By the child.
        self._static_senders: set[str] = set()
        rospy.Subscriber("/tf", TFMessage, self._note_links)
        rospy.Subscriber(_STATIC_TOPIC, TFMessage, self._note_static_links)

    def find(self, frame: str, base: str) -> np.ndarray | None:
        """Return the 4 by 4 matrix that takes points from `frame` to `base`, or None if no chain joins the two."""
        chain = find_chain(self._links, frame_name(frame), frame_name(base))
        return chain.matrix if chain else None

    def has_unheard_senders(self) -> bool:
        """Say whether a running node offers static links that have not yet arrived."""
        return not self._static_senders.issuperset(graph.publishers(_STATIC_TOPIC))

    def _note_links(self, message: TFMessage) -> None:
        for link in message.transforms:
            child = frame_name(link.child_frame_id)
            self._links[child] = _Link(child, frame_name(link.header.frame_id), link.transform)

    def _note_static_links(self, message: TFMessage) -> None:
        self._note_links(message)
        self._static_senders.add(message._connection_header["callerid"])
