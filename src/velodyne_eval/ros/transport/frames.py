"""Where one frame is in another, from the newest links on /tf and /tf_static."""

from __future__ import annotations

import numpy as np
import rospy
from geometry_msgs.msg import Transform
from squaternion import Quaternion
from tf2_msgs.msg import TFMessage

from velodyne_eval.errors import SimulatorFault
from velodyne_eval.ros.transport import graph
from velodyne_eval.ros.transport.messages import is_rotation

_STATIC_TOPIC = "/tf_static"


class FrameTree:
    """Listens to tf, and keeps each frame's newest link to its parent."""

    def __init__(self) -> None:
        self._links: dict[str, tuple[str, Transform]] = {}  # By the child: its parent, and its place there.
        self._static_senders: set[str] = set()
        rospy.Subscriber("/tf", TFMessage, self._note_links)
        rospy.Subscriber(_STATIC_TOPIC, TFMessage, self._note_static_links)

    def find(self, frame: str, base: str) -> np.ndarray | None:
        """Return the 4 by 4 matrix that takes points from `frame` to `base`, or None if no chain joins the two."""
        frame_chain = self._chain(frame.lstrip("/"))
        base_chain = self._chain(base.lstrip("/"))
        shared = next((name for name in frame_chain if name and name in base_chain), None)
        if shared is None:
            return None
        return np.asarray(np.linalg.inv(self._product(base_chain, shared)) @ self._product(frame_chain, shared))

    def has_unheard_senders(self) -> bool:
        """Say whether a running node offers static links that have not yet arrived."""
        return not self._static_senders.issuperset(graph.publishers(_STATIC_TOPIC))

    def _chain(self, frame: str) -> list[str]:
        """Return the frame, its parent, and so on. A loop ends the chain."""
        chain = [frame]
        while chain[-1] in self._links and self._links[chain[-1]][0] not in chain:
            chain.append(self._links[chain[-1]][0])
        return chain

    def _product(self, chain: list[str], ancestor: str) -> np.ndarray:
        """Return the matrix that takes points from a chain's first frame to one of its ancestors."""
        product = np.eye(4)
        for child in chain[: chain.index(ancestor)]:
            _, transform = self._links[child]
            product = _matrix(child, transform) @ product
        return product

    def _note_links(self, message: TFMessage) -> None:
        for link in message.transforms:
            self._links[link.child_frame_id.lstrip("/")] = link.header.frame_id.lstrip("/"), link.transform

    def _note_static_links(self, message: TFMessage) -> None:
        self._note_links(message)
        self._static_senders.add(message._connection_header["callerid"])


def _matrix(child: str, transform: Transform) -> np.ndarray:
    q = transform.rotation
    place_m = transform.translation.x, transform.translation.y, transform.translation.z
    if not (is_rotation(q) and np.isfinite(place_m).all()):
        raise SimulatorFault(f"tf's link to the frame {child} has a NaN or infinite value, or no valid rotation.")
    matrix = np.eye(4)
    matrix[:3, :3] = Quaternion(q.w, q.x, q.y, q.z).normalize.to_rot()
    matrix[:3, 3] = place_m
    return matrix
