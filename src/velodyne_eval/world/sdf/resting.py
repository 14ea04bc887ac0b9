"""Let loose bodies come to rest, and find the level that the robot drives on."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import shapely

from velodyne_eval.world.floor_plan import upward_areas_m2
from velodyne_eval.world.sdf.geometry import Solid

_CONTACT_M = 0.02  # Whatever is this near to a body's lowest point bears it.
_SUNK_M = 0.05  # A body that reaches no deeper than this into another lies on top of it.
_HIGHEST_FLOOR_M, _LEAST_FLOOR_M2 = 0.25, 9.0


@dataclass
class Body:
    """Links that joints hold together."""

    model: str
    loose: bool = False
    solids: list[Solid] = field(default_factory=list)
    masses: list[tuple[float, np.ndarray]] = field(default_factory=list)  # Each with its centre.
    rise_m: float = 0.0

    @cached_property
    def declared(self) -> np.ndarray:
        """Every triangle, before the body has settled."""
        return np.vstack([solid.triangles for solid in self.solids])

    def topples(self) -> bool:
        """Whether its weight lies outside what it stands on."""
        corners = self.declared.reshape(-1, 3)
        feet = shapely.multipoints(corners[corners[:, 2] <= corners[:, 2].min() + _CONTACT_M, :2]).convex_hull
        masses, centres = zip(*self.masses)
        centre = np.average(centres, axis=0, weights=np.maximum(masses, 1e-9))
        return bool(feet.distance(shapely.Point(centre[:2])) > _CONTACT_M)


def floor_height_m(bodies: list[Body], ground_m: float | None) -> float:
    """The ground's height or, if a low slab lies under most of the fixed obstacles, the height of its top."""
    triangles = np.vstack([np.empty((0, 3, 3)), *(body.declared for body in bodies if not body.loose)])
    z = triangles[..., 2]
    lowest_m = -_HIGHEST_FLOOR_M if ground_m is None else ground_m
    low = (z[:, 0] >= lowest_m) & (z[:, 0] <= max(lowest_m, 0) + _HIGHEST_FLOOR_M)
    low &= z[:, 0] < z.max(initial=0) - _HIGHEST_FLOOR_M  # With nothing taller about, it is only a low obstacle.
    level = triangles[low & (np.ptp(z, axis=1) < 1e-3)]
    faces, heights_m = shapely.polygons(level[..., :2]), level[:, 0, 2].round(3)
    areas_m2 = upward_areas_m2(level)
    for height_m in np.unique(heights_m)[::-1]:
        chosen = (heights_m == height_m) & (areas_m2 > 1e-6)
        if areas_m2[chosen].sum() >= _LEAST_FLOOR_M2:
            spread_m2 = shapely.linestrings(triangles[..., :2].reshape(-1, 2)).convex_hull.area
            if shapely.union_all(faces[chosen]).area >= max(_LEAST_FLOOR_M2, spread_m2 / 2):
                return float(height_m)
    return ground_m or 0.0


def settle(bodies: list[Body], floor_m: float) -> None:
    """Drop or lift each loose body straight onto what is beneath it, lowest first."""
    bounds = np.array([[body.declared.min(axis=(0, 1)), body.declared.max(axis=(0, 1))] for body in bodies])
    resting = np.array([not body.loose for body in bodies], bool)
    for index in sorted(np.flatnonzero(~resting), key=lambda each: bounds[each, 0, 2]):
        body, (least, most) = bodies[index], bounds[index]
        beneath = (bounds[:, 0, :2] < most[:2]).all(axis=1) & (bounds[:, 1, :2] > least[:2]).all(axis=1)
        beneath &= resting & (bounds[:, 0, 2] < least[2])
        supports_m = [_support_m(body, bodies[other]) for other in np.flatnonzero(beneath)]
        body.rise_m = max([floor_m, *supports_m]) - least[2]
        resting[index] = True


def _support_m(body: Body, other: Body) -> float:
    """The top of the other body's highest face beneath this one."""
    shadow = shapely.linestrings(body.declared[..., :2].reshape(-1, 2)).convex_hull.buffer(-0.005)
    tops_m = other.declared[..., 2].max(axis=1)
    below = tops_m <= body.declared[..., 2].min() + _SUNK_M
    shapely.prepare(shadow)
    under = shapely.intersects(shadow, shapely.polygons(other.declared[below][..., :2]))
    return float(tops_m[below][under].max(initial=-np.inf) + other.rise_m)
