"""What the lidar can meet, laid out for ray casting: a tree of boxes, cylinders and triangles.

An *entry* of the tree is one shape, or a group of up to sixteen entries. Its *frame* is a rectangle around it, as seen
from above. The entries of the *top level* are in no group.

Heights are measured from the lidar, and distances are horizontal. A *ring* is the rays of one elevation, and a *beam*
the rays of one azimuth. A ring is a cone, so it lies within an upright shape's heights over one *span* of distance.
"""

from __future__ import annotations

from typing import NamedTuple

from velodyne_eval.kernels import Array

# The rows of `Scene.frames`, which has a column for each entry: the centre, turn and half sizes of its frame, and the
# least distance at which any ring comes to its heights. LOW and HIGH are the least and the greatest of those heights,
# without their signs.
X, Y, COS, SIN, HALF_X, HALF_Y, LEAST, LOW, HIGH = range(9)

# The columns of `Scene.entries`. A frame is given relative to the movable box OWNER, or to the world for `FIXED`.
# From FIRST to just before LAST are a group's entries, or an upright shape's spans. If the shape is wholly beyond the
# blind range, its spans before LAST_FAR suffice. A triangle's FIRST is its index in `Scene.triangles`.
KIND, OWNER, FIRST, LAST, LAST_FAR = range(5)
BOX, CYLINDER, TRIANGLE, GROUP = range(4)  # The kinds.
FIXED = -1

# The columns of `Scene.spans`, which are the fields of `Span`.
ENTERS, LEAVES, BLIND, REACH, SECANT, TANGENT, OFFSET = range(7)


class Span(NamedTuple):
    """The distances over which one ring lies between two heights."""

    enters_m: float
    leaves_m: float
    blind_m: float  # A hit counts from this distance,
    reach_m: float  # up to this one.
    secant: float  # Of the ring's elevation. It turns a distance into a range.
    tangent: float
    offset: int  # Where the ring's row starts in the array of ranges.


class Scene(NamedTuple):
    """The tree, and the lidar that looks at it."""

    frames: Array
    entries: Array
    top_count: int  # The top level comes first: a place for every mover, the movable boxes, and then what is fixed.
    spans: Array  # First a span for each whole ring, then those of the shapes. Flatter rings come before steeper.
    ring_count: int
    triangles: Array  # (triangle, corner, xyz)
    fan: Array  # The cosines of the beams' azimuths, then their sines.
    forward_m: float  # How far the lidar is ahead of the robot's centre,
    left_m: float  # and to its left.
    turn_rad: float  # How far the middle of the fan is turned from straight ahead.
    blind_m: float
    range_m: float
    half_fan_rad: float
    beams_per_rad: float
