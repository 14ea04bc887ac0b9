"""Where one tf frame is in another, whether the links came from a topic or from a bag."""

from __future__ import annotations

from typing import Mapping, NamedTuple, Protocol, Sequence

import numpy as np


class Link(Protocol):
    """A frame's place in its parent."""

    @property
    def parent(self) -> str:
        """The parent's name."""

    @property
    def matrix(self) -> np.ndarray:
        """The 4 by 4 matrix that takes points from the frame to its parent."""


class Chain(NamedTuple):
    """The links that join two frames."""

    matrix: np.ndarray  # Takes points from the one frame to the other.
    children: list[str]  # The child frame of each link.


def frame_name(text: str) -> str:
    """Return a frame's name as tf2 reads it, without a leading slash."""
    return text.strip().lstrip("/")


def find_chain(links: Mapping[str, Link], frame: str, base: str) -> Chain | None:
    """Return the chain from `frame` to `base`, or None if there is none. `links` has each link by its child's name."""
    above_frame = _lineage(links, frame)
    above_base = _lineage(links, base)
    shared = next((name for name in above_frame if name and name in above_base), None)
    if shared is None:
        return None
    from_frame = above_frame[: above_frame.index(shared)]
    from_base = above_base[: above_base.index(shared)]
    matrix = np.linalg.inv(_product(links, from_base)) @ _product(links, from_frame)
    return Chain(matrix, from_frame + from_base)


def _lineage(links: Mapping[str, Link], frame: str) -> list[str]:
    """Return the frame, its parent, and so on. A loop ends the list."""
    names = [frame]
    while names[-1] in links and links[names[-1]].parent not in names:
        names.append(links[names[-1]].parent)
    return names


def _product(links: Mapping[str, Link], children: Sequence[str]) -> np.ndarray:
    """Return the matrix that takes points from the first of these frames to the parent of the last."""
    product = np.eye(4)
    for child in children:
        product = links[child].matrix @ product
    return product
