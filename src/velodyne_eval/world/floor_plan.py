"""The world seen from above: what stops the robot, and where scenarios may be drawn."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, Iterable, Iterator, NamedTuple

import numpy as np
import shapely
from shapely import affinity

from velodyne_eval.world.geometry import Box, Cylinder, Shape, World, heights

FLOOR_M = 0.02  # The robot drives over anything lower.
OPEN_HALF_WIDTH_M = 4.5  # A world without walls is sampled at least this far from its origin.
_WIDEST_DOOR_M = 2.0  # A wider gap is an open side, not a door.
_LEAST_ROOM_M2 = 4.0  # A smaller floor is a pen, or the inside of some furniture.

_LEDGE_M = 0.1  # A skirting or a foot that sticks out less is passed at the distance kept from what stands on it.
_FURNITURE_M = 1.2  # Between the visible parts of anything smaller, such as a bookshelf's sides, no route leads.
Geometry = Any  # shapely has no type information.


def shadow(shapes: Iterable[Shape], bottom_m: float, top_m: float) -> Geometry:
    """The outline of whatever lies between two heights."""
    return joined(shadows(shapes, bottom_m, top_m))


def joined(parts: Iterable[tuple[str, Geometry]]) -> Geometry:
    return shapely.union_all([shapely.Polygon(), *(outline for _, outline in parts)])


def shadows(shapes: Iterable[Shape], bottom_m: float, top_m: float) -> Iterator[tuple[str, Geometry]]:
    """The same in parts, each with the name of its model."""
    for shape in shapes:
        low_m, high_m = heights(shape)
        if high_m <= bottom_m or low_m >= top_m:
            continue
        if isinstance(shape, Box):
            half_x, half_y = shape.size[0] / 2, shape.size[1] / 2
            yield shape.model, placed(shapely.box(-half_x, -half_y, half_x, half_y), *shape.centre[:2], shape.yaw)
        elif isinstance(shape, Cylinder):
            yield shape.model, shapely.Point(shape.centre[:2]).buffer(shape.radius, quad_segs=8).simplify(0.002)
        else:
            outline = _slab_outline(shape.triangles, bottom_m, top_m)
            for part in (outline, *_solid_holes(outline, shape.triangles, (bottom_m + top_m) / 2)):
                yield shape.model, part


def apparent_outline(shapes: Iterable[Shape], bottom_m: float, top_m: float) -> Geometry:
    """What a robot keeps away from, if it sees only what lies between two heights."""
    seen = defaultdict(list)
    for model, outline in shadows(shapes, bottom_m, top_m):
        seen[model].append(outline)
    outlines = np.array([shapely.union_all(parts) for parts in seen.values()], object)
    small = 2 * shapely.minimum_bounding_radius(outlines) < _FURNITURE_M
    outlines[small] = shapely.convex_hull(outlines[small])
    return shapely.union_all([shapely.Polygon(), *shapely.buffer(outlines, _LEDGE_M, quad_segs=2)])


def placed(outline: Geometry, x: float, y: float, yaw: float) -> Geometry:
    return affinity.translate(affinity.rotate(outline, yaw, origin=(0, 0), use_radians=True), x, y)


def rings(outline: Geometry) -> list[np.ndarray]:
    """Each boundary's corners, without the closing repeat, ordered so that the solid is on the left."""
    polygons = [shapely.geometry.polygon.orient(part) for part in shapely.get_parts(outline) if part.area > 0]
    return [np.array(ring.coords)[:-1] for part in polygons for ring in (part.exterior, *part.interiors)]


def edges(outline: Geometry) -> np.ndarray:
    """Every boundary segment as x0, y0, x1, y1."""
    return np.vstack([np.empty((0, 4))] + [np.hstack([ring, np.roll(ring, -1, axis=0)]) for ring in rings(outline)])


def triangles_of(outline: Geometry) -> np.ndarray:
    """(n, 3 corners, xy), anticlockwise. Cut at every corner's x, an outline falls into convex pieces."""
    pieces = [outline]
    if outline.convex_hull.area > outline.area * (1 + 1e-9):
        cuts = np.unique(shapely.get_coordinates(outline)[:, 0])
        _, south, _, north = outline.bounds
        pieces = shapely.intersection(outline, shapely.box(cuts[:-1], south, cuts[1:], north))
    fans = [ring[[0, i - 1, i]] for piece in pieces for ring in rings(piece) for i in range(2, len(ring))]
    return np.reshape(fans, (-1, 3, 2))


def upward_areas_m2(triangles: np.ndarray) -> np.ndarray:
    """The area of each triangle's shadow, negative if it faces down."""
    sides = triangles[:, 1:, :2] - triangles[:, :1, :2]
    return np.asarray(sides[:, 0, 0] * sides[:, 1, 1] - sides[:, 0, 1] * sides[:, 1, 0]) / 2


def _slab_outline(triangles: np.ndarray, low_m: float, high_m: float) -> Geometry:
    """The shadow of the parts of the triangles that lie between two heights."""
    z = triangles[..., 2]
    corners = triangles[(z.max(axis=1) > low_m) & (z.min(axis=1) < high_m)]
    along = np.roll(corners, -1, axis=1) - corners
    points, inside = [corners], [(corners[..., 2] >= low_m) & (corners[..., 2] <= high_m)]
    for height_m in (low_m, high_m):
        with np.errstate(divide="ignore", invalid="ignore"):
            share = (height_m - corners[..., 2]) / along[..., 2]
            points.append(corners + along * share[..., None])
        inside.append((share >= 0) & (share <= 1))
    keep = np.hstack(inside)
    if not keep.any():
        return shapely.Polygon()
    clipped = shapely.multipoints(np.hstack(points)[keep][:, :2], indices=np.nonzero(keep)[0])
    # An upright face casts only a line, so every shadow is thickened a little.
    shadows = shapely.buffer(shapely.convex_hull(clipped), 0.002, quad_segs=1)
    return shapely.union_all(shadows).simplify(0.001)


def _solid_holes(outline: Geometry, triangles: np.ndarray, height_m: float) -> list[Geometry]:
    """The holes of an outline that are the inside of a solid, and not a room: faces above and below look away."""
    if outline.is_empty:
        return []
    _, holes = _floors(outline.envelope.buffer(1), outline)
    if not holes:
        return []
    upward = upward_areas_m2(triangles)
    faces, upward = triangles[np.abs(upward) > 1e-10], np.sign(upward[np.abs(upward) > 1e-10])
    # The small shift keeps a point off the seams between faces.
    points = shapely.transform(shapely.point_on_surface(holes), lambda xy: np.add(xy, (1.3e-5, 0.7e-5)))
    hole, face = shapely.STRtree(shapely.polygons(faces[..., :2])).query(points, "within")
    above = faces[face, :, 2].mean(axis=1) >= height_m
    over, under = (np.bincount(hole, upward[face] * side, len(holes)) for side in (above, ~above))
    return [holes[index] for index in np.flatnonzero((over > 0) & (under < 0))]


class Arena(NamedTuple):
    floor: Geometry
    enclosed: bool


def floor_within(region: Geometry, fixed: Geometry, passing_radius_m: float) -> Geometry:
    """The largest part of a region in which the robot can get about, if need be by leaving it."""
    outer = shapely.union(fixed, region).envelope.buffer(_WIDEST_DOOR_M + passing_radius_m, join_style="mitre")
    floors = shapely.get_parts(outer.difference(fixed.buffer(passing_radius_m)))
    return max(shapely.intersection(floors, region), key=shapely.area)


def arena(fixed: Geometry, passing_radius_m: float) -> Arena:
    """One connected floor: a walled-in one, else one that is walled but for doors, else all around the obstacles."""
    reach, origin = OPEN_HALF_WIDTH_M, shapely.Point(0, 0)
    bounds = shapely.union(fixed, shapely.box(-reach, -reach, reach, reach)).envelope
    outer = bounds.buffer(_WIDEST_DOOR_M + passing_radius_m, join_style="mitre")
    outside, walled = _floors(outer, fixed.buffer(passing_radius_m))
    spread_m2 = fixed.convex_hull.area
    if walled:
        # The reference project spawns its robot at the origin, so a fork's arena is there, even if on an obstacle.
        large = [floor for floor in walled if floor.area > max(_LEAST_ROOM_M2, walled[-1].area / 4)]
        home = [floor for floor in large if floor.convex_hull.distance(origin) <= 2 * passing_radius_m]
        if home:
            return Arena(min(home, key=origin.distance), True)
        if walled[-1].area > max(_LEAST_ROOM_M2, spread_m2 / 4):
            return Arena(walled[-1], True)
    outdoors, _ = _floors(outer, fixed.buffer(_WIDEST_DOOR_M / 2, quad_segs=4))
    indoors = outside.difference(outdoors.buffer(_WIDEST_DOOR_M / 2 + passing_radius_m, quad_segs=4))
    if indoors.area > max(_LEAST_ROOM_M2, spread_m2 / 2):
        return Arena(indoors, True)
    return Arena(outside.intersection(bounds), False)


def _floors(outer: Geometry, solid: Geometry) -> tuple[Geometry, list[Geometry]]:
    """The floor that reaches the edge of `outer`, and the others, smallest first."""
    floors = sorted(shapely.get_parts(outer.difference(solid)), key=shapely.area)
    outside = next(floor for floor in floors if floor.intersects(outer.exterior))
    return outside, [floor for floor in floors if floor is not outside]


def standing_z_m(world: World, model: str) -> float:
    """The z at which a simulator must put a model for it to stand on the floor, though the world may stack it."""
    low_m = min((heights(shape)[0] for shape in world.shapes if shape.model == model), default=0.0)
    z_m = world.models[model][2]
    return z_m - low_m if low_m > FLOOR_M else z_m
