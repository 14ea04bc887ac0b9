"""Let loose bodies come to rest, and find the level that the robot drives on."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import shapely
from shapely import Geometry

from velodyne_eval.world.floor_plan import upward_areas_m2
from velodyne_eval.world.sdf.geometry import Solid

_CONTACT_M = 0.02  # Whatever is this near to a body's lowest point bears it.
_SUNK_M = 0.05  # A body that reaches no deeper than this into another lies on top of it.
_GRAZE_M = 0.005  # A body that overlaps another by no more, seen from above, stands beside it.
_LEAST_MASS_KG = 1e-9  # A body whose links all weigh nothing still has a centre.
_HIGHEST_FLOOR_M = 0.25
_LEAST_FLOOR_M2 = 9.0
_LEVEL_M = 1e-3  # A face whose corners differ less in height is level.
_LEAST_FACE_M2 = 1e-6


class Mass(NamedTuple):
    """The mass of one link, and its centre in the world."""

    kg: float
    centre: np.ndarray


@dataclass
class Body:
    """Links that joints hold together."""

    model: str
    loose: bool = False  # Whether it falls.
    solids: list[Solid] = field(default_factory=list)
    masses: list[Mass] = field(default_factory=list)
    rise_m: float = 0.0  # How far above its declared place it comes to rest.

    @cached_property
    def declared(self) -> np.ndarray:
        """Every triangle, before the body has settled."""
        return np.vstack([solid.triangles for solid in self.solids])

    def topples(self) -> bool:
        """Return whether the body's centre of mass lies outside what it stands on."""
        corners = self.declared.reshape(-1, 3)
        is_foot = corners[:, 2] <= corners[:, 2].min() + _CONTACT_M
        footing = shapely.multipoints(corners[is_foot, :2]).convex_hull
        weights = [max(mass.kg, _LEAST_MASS_KG) for mass in self.masses]
        centre = np.average([mass.centre for mass in self.masses], axis=0, weights=weights)
        return bool(footing.distance(shapely.Point(centre[:2])) > _CONTACT_M)


def floor_height_m(bodies: list[Body], ground_m: float | None) -> float:
    """Return the ground's height or, if a low slab lies under most of the fixed obstacles, the height of its top."""
    triangles = np.vstack([np.empty((0, 3, 3)), *(body.declared for body in bodies if not body.loose)])
    z = triangles[..., 2]
    lowest_m = -_HIGHEST_FLOOR_M if ground_m is None else ground_m
    is_low = (z[:, 0] >= lowest_m) & (z[:, 0] <= max(lowest_m, 0) + _HIGHEST_FLOOR_M)
    is_low &= z[:, 0] < z.max(initial=0) - _HIGHEST_FLOOR_M  # With nothing taller about, it is only a low obstacle.
    level = triangles[is_low & (np.ptp(z, axis=1) < _LEVEL_M)]
    faces = shapely.polygons(level[..., :2])
    heights_m = level[:, 0, 2].round(3)
    areas_m2 = upward_areas_m2(level)
    for height_m in np.unique(heights_m)[::-1]:
        is_top = (heights_m == height_m) & (areas_m2 > _LEAST_FACE_M2)
        if areas_m2[is_top].sum() < _LEAST_FLOOR_M2:  # This spares the slow union.
            continue
        if shapely.union_all(faces[is_top]).area >= max(_LEAST_FLOOR_M2, _hull(triangles).area / 2):
            return float(height_m)
    return ground_m or 0.0


def settle(bodies: list[Body], floor_m: float) -> None:
    """Drop or lift each loose body straight onto what is beneath it, lowest first."""
    least = np.array([body.declared.min(axis=(0, 1)) for body in bodies])
    most = np.array([body.declared.max(axis=(0, 1)) for body in bodies])
    at_rest = np.array([not body.loose for body in bodies], bool)
    for index in sorted(np.flatnonzero(~at_rest), key=lambda loose: least[loose, 2]):
        body = bodies[index]
        bottom_m = least[index, 2]
        overlaps = (least[:, :2] < most[index, :2]).all(axis=1) & (most[:, :2] > least[index, :2]).all(axis=1)
        is_beneath = overlaps & at_rest & (least[:, 2] < bottom_m)
        supports_m = [_support_m(body, bodies[other]) for other in np.flatnonzero(is_beneath)]
        body.rise_m = max([floor_m, *supports_m]) - bottom_m
        at_rest[index] = True


def _support_m(body: Body, other: Body) -> float:
    """Return the top of the other body's highest face beneath this one, or minus infinity if it has none there."""
    shadow = _hull(body.declared).buffer(-_GRAZE_M)
    tops_m = other.declared[..., 2].max(axis=1)
    is_lower = tops_m <= body.declared[..., 2].min() + _SUNK_M
    shapely.prepare(shadow)
    in_shadow = shapely.intersects(shadow, shapely.polygons(other.declared[is_lower][..., :2]))
    return float(tops_m[is_lower][in_shadow].max(initial=-np.inf) + other.rise_m)


def _hull(triangles: np.ndarray) -> Geometry:
    """Return the convex hull of the triangles, seen from above."""
    return shapely.linestrings(triangles[..., :2].reshape(-1, 2)).convex_hull
