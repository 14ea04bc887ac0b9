"""What the readers of mesh files have in common."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Submesh(NamedTuple):
    """A part of a mesh file that a world can ask for by name."""

    name: str
    triangles: np.ndarray  # (n, 3 corners, xyz)


def fans(corners: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Cut convex faces into triangles. `corners` lists one face after another, and `counts` says how many each has."""
    if counts.sum() != len(corners) or (counts < 0).any():
        raise ValueError("its faces do not match its list of corners")
    first = np.repeat(np.cumsum(counts) - counts, counts)  # For each corner, where its face begins.
    last = np.flatnonzero(np.arange(len(corners)) >= first + 2)  # From a face's third on, each corner ends a triangle.
    return corners[np.column_stack([first[last], last - 1, last])]
