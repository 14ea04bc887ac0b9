"""The world seen from above: what stops the robot, and where scenarios may be drawn."""

from __future__ import annotations

from collections import defaultdict
from typing import Callable, Iterable, Iterator, NamedTuple

import numpy as np
import shapely
from shapely import Geometry, affinity

from velodyne_eval.world import cells
from velodyne_eval.world.geometry import Box, Cylinder, Grid, Shape, World, heights

FLOOR_M = 0.02  # The robot drives over anything lower.
OPEN_HALF_WIDTH_M = 4.5  # A world without walls is sampled at least this far from its origin.
_LEAST_SQUARE = shapely.box(-OPEN_HALF_WIDTH_M, -OPEN_HALF_WIDTH_M, OPEN_HALF_WIDTH_M, OPEN_HALF_WIDTH_M)
_WIDEST_DOOR_M = 2.0  # A wider gap is an open side, not a door.
LEAST_ROOM_M2 = 4.0  # A smaller floor is a pen, or the inside of some furniture.
_LEDGE_M = 0.1  # A skirting or a foot that sticks out less is passed at the distance kept from what stands on it.
_FURNITURE_M = 1.2  # Between the visible parts of anything smaller, such as a bookshelf's sides, no route leads.
_OUTLINE_ERROR_M = 0.002  # How far an outline may be from its shape.
_UPRIGHT_M2 = 1e-10  # A face whose shadow is no larger is upright.
_OFF_THE_SEAMS_M = (1.3e-5, 0.7e-5)  # A shift that keeps a point off the seams between faces.


class Shadow(NamedTuple):
    """The outline of one part of a model."""

    model: str
    outline: Geometry


def reaches_between(shape: Shape, bottom_m: float, top_m: float) -> bool:
    """Say whether a shape's heights overlap those between `bottom_m` and `top_m`."""
    low_m, high_m = heights(shape)
    return high_m > bottom_m and low_m < top_m


def stands_between(shape: Shape, bottom_m: float, top_m: float) -> bool:
    """Say whether a shape is an upright box or cylinder, with its whole outline somewhere between two heights."""
    return isinstance(shape, (Box, Cylinder)) and reaches_between(shape, bottom_m, top_m)


def shadows(shapes: Iterable[Shape], bottom_m: float, top_m: float) -> Iterator[Shadow]:
    """Yield, part by part, the outlines of whatever lies between two heights."""
    for shape in shapes:
        if not reaches_between(shape, bottom_m, top_m):
            continue
        if isinstance(shape, Box):
            x, y, _ = shape.centre
            length_m, width_m, _ = shape.size
            rectangle = shapely.box(-length_m / 2, -width_m / 2, length_m / 2, width_m / 2)
            yield Shadow(shape.model, placed(rectangle, x, y, shape.yaw))
        elif isinstance(shape, Cylinder):
            disc = shapely.Point(shape.centre[:2]).buffer(shape.radius, quad_segs=8)
            yield Shadow(shape.model, disc.simplify(_OUTLINE_ERROR_M))
        elif isinstance(shape, Grid):
            yield from (Shadow(shape.model, rectangle) for rectangle in cells.rectangle_outlines(shape))
        else:
            outline = _slab_outline(shape.triangles, bottom_m, top_m)
            yield Shadow(shape.model, outline)
            for hole in _solid_holes(outline, shape.triangles, (bottom_m + top_m) / 2):
                yield Shadow(shape.model, hole)


def joined(parts: Iterable[Shadow]) -> Geometry:
    """Return the parts as one outline, which is an empty polygon if there are none."""
    return shapely.union_all([shapely.Polygon(), *(part.outline for part in parts)])


def shadow(shapes: Iterable[Shape], bottom_m: float, top_m: float) -> Geometry:
    """Return the outline of whatever lies between two heights."""
    return joined(shadows(shapes, bottom_m, top_m))


def apparent_outline(shapes: Iterable[Shape], bottom_m: float, top_m: float) -> Geometry:
    """Return what a robot keeps away from, if it sees only what lies between two heights."""
    parts_by_model = defaultdict(list)
    for part in shadows(shapes, bottom_m, top_m):
        parts_by_model[part.model].append(part.outline)
    outlines = np.array([shapely.union_all(parts) for parts in parts_by_model.values()], object)
    is_furniture = 2 * shapely.minimum_bounding_radius(outlines) < _FURNITURE_M
    outlines[is_furniture] = shapely.convex_hull(outlines[is_furniture])
    return shapely.union_all([shapely.Polygon(), *shapely.buffer(outlines, _LEDGE_M, quad_segs=2)])


def placed(outline: Geometry, x: float, y: float, yaw: float) -> Geometry:
    """Return the outline turned about the origin, then shifted."""
    return affinity.translate(affinity.rotate(outline, yaw, origin=(0, 0), use_radians=True), x, y)


def rings(outline: Geometry) -> list[np.ndarray]:
    """Return each boundary's corners, without the closing repeat, ordered so that the solid is on the left."""
    polygons = [shapely.geometry.polygon.orient(part) for part in shapely.get_parts(outline) if part.area > 0]
    return [np.array(ring.coords)[:-1] for polygon in polygons for ring in (polygon.exterior, *polygon.interiors)]


def edges(outline: Geometry) -> np.ndarray:
    """Return every boundary segment as x0, y0, x1, y1."""
    segments = [np.hstack([ring, np.roll(ring, -1, axis=0)]) for ring in rings(outline)]
    return np.vstack([np.empty((0, 4)), *segments])


def triangles_of(outline: Geometry) -> np.ndarray:
    """Cut an outline into anticlockwise triangles, as (n, 3 corners, xy)."""
    pieces = [outline]
    if outline.convex_hull.area > outline.area * (1 + 1e-9):
        # Cut at every corner's x, an outline falls into convex pieces.
        cuts = np.unique(shapely.get_coordinates(outline)[:, 0])
        _, south, _, north = outline.bounds
        pieces = shapely.intersection(outline, shapely.box(cuts[:-1], south, cuts[1:], north))
    triangles = []
    for piece in pieces:
        for ring in rings(piece):
            triangles += [ring[[0, last - 1, last]] for last in range(2, len(ring))]
    return np.reshape(triangles, (-1, 3, 2))


def upward_areas_m2(triangles: np.ndarray) -> np.ndarray:
    """Return the area of each triangle's shadow, negative if it faces down."""
    sides = triangles[:, 1:, :2] - triangles[:, :1, :2]
    return np.asarray(sides[:, 0, 0] * sides[:, 1, 1] - sides[:, 0, 1] * sides[:, 1, 0]) / 2


def _slab_outline(triangles: np.ndarray, low_m: float, high_m: float) -> Geometry:
    """Return the shadow of the parts of the triangles that lie between two heights."""
    z = triangles[..., 2]
    corners = triangles[(z.max(axis=1) > low_m) & (z.min(axis=1) < high_m)]
    sides = np.roll(corners, -1, axis=1) - corners

    # Such a part is the hull of its triangle's corners between the heights, and of where its sides cross them.
    points = [corners]
    in_slab = [(corners[..., 2] >= low_m) & (corners[..., 2] <= high_m)]
    for height_m in (low_m, high_m):
        with np.errstate(divide="ignore", invalid="ignore"):
            share = (height_m - corners[..., 2]) / sides[..., 2]
            points.append(corners + sides * share[..., None])
        in_slab.append((share >= 0) & (share <= 1))
    kept = np.hstack(in_slab)
    if not kept.any():
        return shapely.Polygon()
    triangle_of_point, _ = np.nonzero(kept)
    hulls = shapely.convex_hull(shapely.multipoints(np.hstack(points)[kept][:, :2], indices=triangle_of_point))
    # An upright face casts only a line, so every shadow is thickened a little.
    thickened = shapely.buffer(hulls, _OUTLINE_ERROR_M, quad_segs=1)
    return shapely.union_all(thickened).simplify(_OUTLINE_ERROR_M / 2)


def _solid_holes(outline: Geometry, triangles: np.ndarray, height_m: float) -> list[Geometry]:
    """Return the holes of an outline that are inside a solid, not rooms: the faces above and below them look away."""
    if outline.is_empty:
        return []
    holes = _floors(outline.envelope.buffer(1), outline).walled
    if not holes:
        return []
    areas_m2 = upward_areas_m2(triangles)
    casts_shadow = np.abs(areas_m2) > _UPRIGHT_M2
    faces = triangles[casts_shadow]
    upward = np.sign(areas_m2[casts_shadow])

    points = shapely.transform(shapely.point_on_surface(holes), lambda xy: np.add(xy, _OFF_THE_SEAMS_M))
    hole, face = shapely.STRtree(shapely.polygons(faces[..., :2])).query(points, "within")
    is_above = faces[face, :, 2].mean(axis=1) >= height_m
    upward_above = np.bincount(hole, upward[face] * is_above, len(holes))
    upward_below = np.bincount(hole, upward[face] * ~is_above, len(holes))
    return [holes[index] for index in np.flatnonzero((upward_above > 0) & (upward_below < 0))]


class Arena(NamedTuple):
    """The connected floor on which scenarios are drawn, and whether walls surround it."""

    floor: Geometry
    enclosed: bool
    left_out: tuple[Geometry, ...] = ()  # In a map: the other floors that are large enough to be rooms.


def arena(fixed: Geometry, passing_radius_m: float) -> Arena:
    """Choose the arena: a walled-in floor, else one that is walled but for doors, else all around the obstacles."""
    return _arena(fixed, passing_radius_m, shapely.buffer)


def bounds_with_arena(fixed: Geometry, passing_radius_m: float) -> tuple[float, ...]:
    """Return the least x and y of the obstacles and their arena, then the greatest. It is far quicker than `arena`."""
    if fixed.envelope.covers(_LEAST_SQUARE):  # No arena reaches beyond both of these.
        return tuple(fixed.bounds)
    return tuple(shapely.total_bounds([fixed, _arena(fixed, passing_radius_m, grown_by_parts).floor]).tolist())


def grown_by_parts(outline: Geometry, radius_m: float, quad_segs: int) -> Geometry:
    """Grow an outline as `shapely.buffer` does, but in clutter up to fifty times as fast.

    The corners differ in their order and their last digits, which would move the points that are
    drawn on a floor. So this may serve to measure paths and bounds, but not to make the sampling area.
    """
    grown = shapely.buffer(shapely.get_parts(outline), radius_m, quad_segs=quad_segs)
    return shapely.union_all([shapely.Polygon(), *grown])


def _arena(fixed: Geometry, passing_radius_m: float, grow: Callable[..., Geometry]) -> Arena:
    bounds = shapely.GeometryCollection([fixed, _LEAST_SQUARE]).envelope
    outer = _with_room_to_go_round(bounds, passing_radius_m)
    floors = _floors(outer, grow(fixed, passing_radius_m, quad_segs=16))
    spread_m2 = fixed.convex_hull.area

    if floors.walled:
        largest = floors.walled[-1]
        large = [floor for floor in floors.walled if floor.area > max(LEAST_ROOM_M2, largest.area / 4)]
        # The reference project spawns its robot at the origin, so a fork's arena is there, even if on an obstacle.
        origin = shapely.Point(0, 0)
        at_origin = [floor for floor in large if floor.convex_hull.distance(origin) <= 2 * passing_radius_m]
        if at_origin:
            return Arena(min(at_origin, key=origin.distance), enclosed=True)
        if largest.area > max(LEAST_ROOM_M2, spread_m2 / 4):
            return Arena(largest, enclosed=True)

    outdoors = _floors(outer, grow(fixed, _WIDEST_DOOR_M / 2, quad_segs=4)).outside
    indoors = floors.outside.difference(outdoors.buffer(_WIDEST_DOOR_M / 2 + passing_radius_m, quad_segs=4))
    if indoors.area > max(LEAST_ROOM_M2, spread_m2 / 2):
        return Arena(indoors, enclosed=True)
    return Arena(floors.outside.intersection(bounds), enclosed=False)


def floor_within(region: Geometry, fixed: Geometry, passing_radius_m: float) -> Geometry:
    """Return the largest part of a region in which the robot can get about, if need be by leaving it."""
    outer = _with_room_to_go_round(shapely.union(fixed, region).envelope, passing_radius_m)
    floors = shapely.get_parts(outer.difference(fixed.buffer(passing_radius_m)))
    return max(shapely.intersection(floors, region), key=shapely.area)


def _with_room_to_go_round(bounds: Geometry, passing_radius_m: float) -> Geometry:
    return bounds.buffer(_WIDEST_DOOR_M + passing_radius_m, join_style="mitre")


class _Floors(NamedTuple):
    outside: Geometry  # The one that reaches the edge.
    walled: list[Geometry]  # The others, smallest first.


def _floors(outer: Geometry, solid: Geometry) -> _Floors:
    floors = sorted(shapely.get_parts(outer.difference(solid)), key=shapely.area)
    outside = next(floor for floor in floors if floor.intersects(outer.exterior))
    return _Floors(outside, [floor for floor in floors if floor is not outside])


def drop_to_floor_m(shapes: Iterable[Shape]) -> float:
    """Return how far a model of these shapes must fall to stand on the floor; zero if it does already."""
    low_m = min((heights(shape)[0] for shape in shapes), default=0.0)
    return low_m if low_m > FLOOR_M else 0.0


def standing_z_m(world: World, model: str) -> float:
    """Return the z at which a simulator must put a model for it to stand on the floor, though the world stacks it."""
    _, _, z_m, _ = world.models[model]
    return z_m - drop_to_floor_m(shape for shape in world.shapes if shape.model == model)
