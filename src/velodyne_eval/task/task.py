"""A profile and a world together, and the geometry that follows from both."""

from __future__ import annotations

import copy
import math
import re
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Sequence

import numpy as np
import shapely
from shapely import Geometry

from velodyne_eval.errors import InputError
from velodyne_eval.task.contract import Scenario
from velodyne_eval.task.profile import (
    REFERENCE,
    TOP_RING_RAD,
    CollisionRule,
    Profile,
    ProfileSource,
    Sensor,
    load_profile,
)
from velodyne_eval.world import cells
from velodyne_eval.world.facets import with_merged_faces
from velodyne_eval.world.floor_plan import (
    FLOOR_M,
    Arena,
    Shadow,
    apparent_outline,
    arena,
    bounds_with_arena,
    drop_to_floor_m,
    edges,
    floor_within,
    joined,
    reaches_between,
    shadow,
    shadows,
    stands_between,
)
from velodyne_eval.world.geometry import Grid, Shape, World, about_model, raised
from velodyne_eval.world.index import Index, index_segments
from velodyne_eval.world.map_floor import map_arena, off_limits
from velodyne_eval.world.shortest_paths import PathFinder
from velodyne_eval.world.suite import load_world

_OVERHANG_M = 1.5  # Maps show what is above the robot, up to about a person's height.
_LEAST_FLOOR_M2 = 0.01  # Less is only a sliver between two margins.
_RING_THICKNESS_M = 1e-6  # A level ring of rays meets what lies this near to the lidar's height.
_ROBOT_PLUGIN = re.compile(
    r"Model (.+?): the plugin \S*(diff.?drive|skid.?steer|planar.?move|tricycle|ackermann|mecanum|ros2?_control)",
    re.IGNORECASE,
)
_SIGHT_KEYS = {*Sensor.model_fields, "collision_distance_m"}  # What `unseen_models` depends on, besides the ground.


class Obstacle(NamedTuple):
    """A model, and how far away it is."""

    distance_m: float
    model: str


class Task:
    """A profile in a world. Geometry is worked out when it is first needed, and then kept.

    The boxes are the models that each scenario places. Every other model but the robot is fixed.
    """

    def __init__(self, profile: Profile, world: World) -> None:
        self.profile = profile
        # A world that was saved while running holds the robot itself, which is no obstacle and needs no modelling.
        about_robot = about_model(profile.robot_model)
        unmodelled = tuple(sentence for sentence in world.unmodelled if not sentence.startswith(about_robot))
        notices = tuple(sentence for sentence in world.notices if not sentence.startswith(about_robot))
        self.world = replace(world, unmodelled=unmodelled, notices=notices)
        self.box_models = tuple(name for name in profile.box_models if name in world.models)
        self.missing_boxes = tuple(name for name in profile.box_models if name not in world.models)
        if self.missing_boxes and profile.box_models != REFERENCE.box_models:
            raise InputError(
                f"The profile's box_models names {', '.join(self.missing_boxes)}, which {world.name} lacks. "
                f"Its models are: {', '.join(world.models) or 'none'}."
            )
        if world.grid:  # Nobody expects the reference's boxes in a map.
            self.missing_boxes = ()
        self.mover_count = profile.movers or world.movers
        moving = {*self.box_models, profile.robot_model}
        self.fixed_shapes = tuple(with_merged_faces(shape) for shape in world.shapes if shape.model not in moving)
        self.box_shapes = tuple(_box_shapes(world, name) for name in self.box_models)

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        shapely.prepare(state.get("sampling_area"))  # A pickle leaves out the index that this makes.

    @staticmethod
    def load(world: Path | str | None = None, profile: ProfileSource = None) -> Task:
        """Load a world, by its name or file, and a profile's file. None gives the reference's."""
        return Task(load_profile(profile), load_world(world))

    def prepare(self, sampling: bool) -> None:
        """Work out now what is slow in a large world; with `sampling`, also what drawing scenarios needs."""
        self.world.digest()
        _ = self.fixed_edges
        _ = self.path_finder
        _ = self.unseen_models
        if sampling:
            _ = self.sampling_area

    def driven_as(self, **keys: object) -> Task:
        """Return the task with new values for these keys of its profile."""
        return self.with_profile(self.profile.changed(**keys))

    def with_profile(self, profile: Profile) -> Task:
        """Return a task in the same world. The floor's geometry is slow to work out, so it is kept if unchanged."""
        if profile.ground != self.profile.ground:
            return Task(profile, self.world)
        task = copy.copy(self)
        task.profile = profile
        if _SIGHT_KEYS.intersection(profile.differences(self.profile)):
            vars(task).pop("unseen_models", None)
        return task

    def judged_by(self, rule: CollisionRule) -> Task:
        """Return the task under another collision rule, with this one's geometry and so with its scenarios."""
        task = copy.copy(self)
        task.profile = self.profile.changed(collision_rule=rule)
        return task

    def require_modelled(self, accept_unmodelled: bool) -> None:
        """Raise `InputError` if the built-in simulator holds only part of the world, unless the user accepts that."""
        if self.world.unmodelled and not accept_unmodelled:
            raise InputError(
                f"The built-in simulator cannot model all of {self.world.name}:\n"
                + "".join(f"  - {part}\n" for part in self.world.unmodelled)
                + "Mend these, use Gazebo, or run without them: --accept-unmodelled (accept_unmodelled:=true; "
                + "in a study file, `accept_unmodelled: true`)."
                + _robot_hint(self.world)
            )

    @cached_property
    def _fixed_parts(self) -> list[Shadow]:
        return list(shadows(self.fixed_shapes, FLOOR_M, self.profile.top_m))

    @cached_property
    def _fixed_index(self) -> shapely.STRtree:
        return shapely.STRtree([part.outline for part in self._fixed_parts])

    @cached_property
    def fixed_outline(self) -> Geometry:
        """The outline of all that is fixed and low enough to stop the robot."""
        return cells.outline(self.world.grid) if self.world.grid else joined(self._fixed_parts)

    @property
    def _fixed(self) -> Geometry | Grid:
        return self.world.grid or self.fixed_outline

    @cached_property
    def fixed_edges(self) -> Index:
        """The sides of `fixed_outline`, indexed for the kernels."""
        return index_segments(edges(self.fixed_outline))

    def nearest_fixed(self, place: Geometry) -> Obstacle:
        """Find the nearest fixed obstacle. In a world without one, it is infinitely far and has no name."""
        parts, distances_m = self._fixed_index.query_nearest(place, return_distance=True)
        if not len(parts):
            return Obstacle(math.inf, "")
        return Obstacle(distances_m[0], self._fixed_parts[parts.min()].model)

    def fixed_models_at(self, area: Geometry) -> list[str]:
        """List the fixed models that reach into an area, once each and in the world's order."""
        parts = sorted(self._fixed_index.query(area, "intersects"))
        return list(dict.fromkeys(self._fixed_parts[part].model for part in parts))

    @cached_property
    def overhang_outline(self) -> Geometry:
        """The outline of what is fixed above the robot, for maps. It may leave out what `fixed_outline` covers."""
        if self.world.grid:
            return shapely.Polygon()
        top_m = self.profile.top_m
        shapes = [shape for shape in self.fixed_shapes if not stands_between(shape, FLOOR_M, top_m)]
        return shadow(shapes, top_m, top_m + _OVERHANG_M)

    @cached_property
    def box_outlines(self) -> tuple[Geometry, ...]:
        """Each box's outline in its own frame."""
        return tuple(shadow(shapes, FLOOR_M, self.profile.top_m) for shapes in self.box_shapes)

    @cached_property
    def box_reach_m(self) -> float:
        """How far any box reaches from its own origin."""
        x, y = shapely.get_coordinates(self.box_outlines).T
        return float(np.hypot(x, y).max(initial=0))

    @cached_property
    def sampling_area(self) -> Geometry:
        """Where starts, goals and boxes are drawn. The robot can drive between any two points of it."""
        margin_m = self.profile.margin_m
        region = self.profile.sampling_region_m
        grid = self.world.grid
        too_near = off_limits(grid, margin_m) if grid else self.fixed_outline.buffer(margin_m)
        if self.world.sampling_rectangles:
            rectangles = [shapely.box(x0, y0, x1, y1) for x0, x1, y0, y1 in self.world.sampling_rectangles]
            area = rectangles[0].difference(shapely.union_all(rectangles[1:]))
            if margin_m > REFERENCE.margin_m:
                area = area.difference(too_near)
        else:
            area = self.arena.floor.difference(too_near)
        if region:
            inside = shapely.box(*region)
            area = area.intersection(inside)
            # The region may hold a floor of its own. A map's arena was chosen with that in mind.
            if not grid and (area.area < _LEAST_FLOOR_M2 or not self.arena.enclosed):
                area = floor_within(inside, self.fixed_outline, self.profile.passing_radius_m).difference(too_near)
        if area.area < _LEAST_FLOOR_M2:
            raise InputError(
                f"{self.world.name} has no floor that is {margin_m:.2f} m from every obstacle, so no scenario can be "
                "drawn. Give a scenario file, or a profile with a smaller robot or collision_distance_m"
                + (", or a larger sampling_region_m." if region else ".")
            )
        shapely.prepare(area)
        return area

    @cached_property
    def arena(self) -> Arena:
        """The connected floor on which scenarios are drawn, before the margin round obstacles is taken off."""
        if self.world.grid:
            region = self.profile.sampling_region_m
            return map_arena(self.world.grid, self.profile.passing_radius_m, shapely.box(*region) if region else None)
        return arena(self.fixed_outline, self.profile.passing_radius_m)

    @cached_property
    def unseen_models(self) -> list[str]:
        """The models that stop the body, but that no ray meets from near enough to sense a collision."""
        if self.world.grid:
            return []
        low_m, high_m = _heights_in_sight(self.profile)
        models = self._unseen_fixed_models(low_m, high_m)
        for name, shapes, outline in zip(self.box_models, self.box_shapes, self.box_outlines):
            if outline.area and not shadow(shapes, low_m, high_m).area:
                models.append(name)
        return models

    def _unseen_fixed_models(self, low_m: float, high_m: float) -> list[str]:
        """List the fixed models by the arena that stop the body where they show nothing between two heights."""
        obstacles = [shape for shape in self.fixed_shapes if reaches_between(shape, FLOOR_M, self.profile.top_m)]
        if all(stands_between(shape, low_m, high_m) for shape in obstacles):
            return []
        unseen = self.fixed_outline.difference(apparent_outline(self.fixed_shapes, low_m, high_m))
        if unseen.is_empty:  # The arena is slow to find, and listed scenarios have no other use for it.
            return []
        within_reach = self.arena.floor.buffer(2 * self.profile.passing_radius_m)
        return self.fixed_models_at(unseen.intersection(within_reach))

    @cached_property
    def map_bounds(self) -> tuple[float, ...]:
        """The least x and y, then the greatest, that a map should show."""
        if self.world.grid:
            return tuple(self.fixed_outline.bounds)
        return bounds_with_arena(self.fixed_outline, self.profile.passing_radius_m)

    @cached_property
    def path_finder(self) -> PathFinder:
        """Finds the shortest paths, for a disc as wide as the robot."""
        return PathFinder(self._fixed, self.box_outlines, self.profile.robot_radius_m)

    @cached_property
    def _wide_path_finder(self) -> PathFinder:
        return PathFinder(self._fixed, self.box_outlines, self.profile.passing_radius_m, any_path=True)

    @cached_property
    def _mover_path_finder(self) -> PathFinder:
        return PathFinder(self._fixed, self.box_outlines, self.profile.mover_radius_m)

    def box_poses(self, scenarios: Sequence[Scenario]) -> np.ndarray:
        """Return x, y and yaw of every box in every scenario. One that is not listed stays as the world declares it."""
        declared = []
        for name in self.box_models:
            x, y, _, yaw = self.world.models[name]
            declared.append((x, y, yaw))
        poses = []
        for scenario in scenarios:
            listed = [(x, y, 0.0) for x, y in scenario.boxes]
            poses.append(listed + declared[len(listed) :])
        return np.array(poses, dtype=np.float64).reshape(len(scenarios), len(declared), 3)

    def buried(self, points: np.ndarray, box_poses: np.ndarray, radius_m: float, fixed: bool = True) -> np.ndarray:
        """Say which points are within `radius_m` of one of their own row's boxes or, with `fixed`, of any obstacle."""
        if fixed:
            shapely.prepare(self.fixed_outline)
            buried = shapely.dwithin(self.fixed_outline, shapely.points(points[:, :2]), radius_m)
            if self.world.grid:
                buried |= ~shapely.contains_xy(cells.image_outline(self.world.grid), points[:, 0], points[:, 1])
        else:
            buried = np.zeros(len(points), bool)
        for outline, (x, y, yaw) in zip(self.box_outlines, box_poses.transpose(1, 2, 0)):
            local = (points[:, 0] - x + 1j * (points[:, 1] - y)) * np.exp(-1j * yaw)  # In the box's own frame.
            near = np.abs(local) <= self.box_reach_m + radius_m
            buried[near] |= shapely.distance(outline, shapely.points(local[near].real, local[near].imag)) <= radius_m
        return np.asarray(buried)

    def shortest_paths(self, starts: np.ndarray, goals: np.ndarray, box_poses: np.ndarray) -> np.ndarray:
        """Return the metres from each start to the edge of its goal circle; infinite if it cannot be reached."""
        return self.path_finder.lengths(starts, goals, box_poses, self.profile.goal_distance_m)

    def clear_for_movers(self, starts: np.ndarray, ends: np.ndarray, box_poses: np.ndarray) -> np.ndarray:
        """Say whether a sampled mover that is free at each start can go straight to its end."""
        return self._mover_path_finder.straight(starts, ends, box_poses)

    def passable(self, starts: np.ndarray, goals: np.ndarray, box_poses: np.ndarray) -> np.ndarray:
        """Say whether each goal has a way to it so wide that the robot need not sense a collision."""
        return np.asarray(np.isfinite(self._wide_path_finder.lengths(starts, goals, box_poses, 0.0)))


def _robot_hint(world: World) -> str:
    """Suggest `robot_model` if a model that is not modelled has a plugin that drives a robot."""
    for sentence in world.unmodelled:
        match = _ROBOT_PLUGIN.match(sentence)
        if match:
            return f"\nIf {match[1]} is the robot itself, put `robot_model: {match[1]}` in a profile, to leave it out."
    return ""


def _box_shapes(world: World, model: str) -> tuple[Shape, ...]:
    """Return a box's shapes in its own frame, on the floor: one that the world stacks falls when it is moved."""
    shapes = tuple(with_merged_faces(shape) for shape in world.local_shapes(model))
    drop_m = drop_to_floor_m(shapes)
    return tuple(raised(shape, -drop_m) for shape in shapes) if drop_m else shapes


def _heights_in_sight(profile: Profile) -> tuple[float, float]:
    """Return the lowest and highest that a ray reaches while it is short enough to sense a collision."""
    low_m = profile.lidar_height_m - _RING_THICKNESS_M
    high_m = profile.lidar_height_m + _RING_THICKNESS_M
    if profile.scan_type == "LaserScan":
        return low_m, high_m
    reach_m = profile.collision_distance_m if profile.senses_collisions else profile.max_range_m
    rise_m = reach_m * math.sin(TOP_RING_RAD)
    return low_m + max(-rise_m, profile.min_height_m), high_m + rise_m
