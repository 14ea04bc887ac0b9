"""The parts of a map: the world, paths and places."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Mapping, Sequence

import numpy as np
import shapely

from velodyne_eval.report.document import Limits, Mark, Panel, Picture, series_colour
from velodyne_eval.report.wording import OUTCOME_TITLES
from velodyne_eval.rollout.trace import X, Y
from velodyne_eval.store.reader import Run
from velodyne_eval.task.contract import Scenario
from velodyne_eval.task.task import Task
from velodyne_eval.world.floor_plan import Geometry, rings

_BORDER_M = 0.3
_DETAIL = 1 / 800  # Of the map's width. Nothing finer shows.
_MOST_CORNERS = 20_000  # This bounds a page's size, whatever the world.
_MOST_NEAR_CORNERS = 40_000  # Round the episodes of a player, besides those.
_MOST_PANELS = 6
_WHOLE_MAP_M = 30.0  # In a larger world, one episode is shown with only its surroundings.
_SURROUNDINGS_M = 3.0
_COARSER = (1, 3, 9, 27)  # A ragged outline is simplified by the first of these multiples that makes it fit.


@dataclass(frozen=True)
class Side:
    """One of the runs that met the same scenarios."""

    name: str
    run: Run
    played_as: Mapping[int, int] | None = None  # If it played only some of them: its own number for each.

    def index(self, episode: int) -> int:
        """Return this run's own number for an episode."""
        return episode if self.played_as is None else self.played_as[episode]

    def has_scored(self, episode: int) -> bool:
        return 0 <= episode < len(self.run) and bool(self.run.scored[episode])

    def trace(self, episode: int) -> np.ndarray:
        return self.run.trace(self.index(episode))

    def scenario(self, episode: int) -> Scenario:
        return self.run.scenario(self.index(episode))


@lru_cache(maxsize=4)
def world_marks(task: Task) -> tuple[Mark, ...]:
    """Draw what is overhead, faintly, and what stops the robot."""
    return (
        Mark("area", outline_rings(task.overhang_outline, _detail_m(task)), "ink", opacity=0.15),
        Mark("area", outline_rings(task.fixed_outline, _detail_m(task)), "ink"),
    )


def player_rings(task: Task, outline: Geometry, tolerance_m: float, episodes: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return an outline's boundaries. If it has many corners, it is in detail only round each episode's points."""
    if shapely.get_num_coordinates(outline) <= _MOST_CORNERS:
        return outline_rings(outline, tolerance_m)
    windows = shapely.union_all([shapely.box(*_surroundings(points)) for points in episodes])
    near = outline.intersection(windows)
    for multiple in _COARSER:
        detail = near.simplify(multiple * tolerance_m)
        if shapely.get_num_coordinates(detail) <= _MOST_NEAR_CORNERS:
            break
    return [*outline_rings(detail, 0, _MOST_NEAR_CORNERS), *outline_rings(outline.difference(windows), _detail_m(task))]


def _surroundings(points: np.ndarray) -> Limits:
    left, bottom = points.min(axis=0) - _SURROUNDINGS_M
    right, top = points.max(axis=0) + _SURROUNDINGS_M
    return Limits(left, bottom, right, top)


def outline_rings(outline: Geometry, tolerance_m: float, most_corners: int = _MOST_CORNERS) -> list[np.ndarray]:
    """Return the simplified boundaries of an outline. If there are too many corners, the largest parts are kept."""
    parts = shapely.simplify(shapely.get_parts(outline), tolerance_m)  # As a whole, the time outgrows the outline.
    parts = parts[np.argsort(-shapely.area(parts), kind="stable")]
    fitting = np.count_nonzero(np.cumsum(shapely.get_num_coordinates(parts)) <= most_corners)
    return rings(shapely.GeometryCollection(list(parts[: max(fitting, 1)])))


def thinned(task: Task, paths: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return the paths without the points that would not show."""
    lines = [shapely.linestrings(np.vstack([path, path[-1:]])) for path in paths]  # A line needs two points.
    simplified = shapely.simplify(lines, min(_detail_m(task), _DETAIL * _WHOLE_MAP_M), preserve_topology=False)
    return [shapely.get_coordinates(line) for line in simplified]


def box_rings(task: Task, scenario: Scenario) -> list[np.ndarray]:
    """Return the boundaries of the movable boxes, where the scenario has put them."""
    boundaries = []
    for own_rings, (x, y, yaw) in zip(_unplaced_box_rings(task), task.box_poses([scenario])[0]):
        turn = np.array([[math.cos(yaw), math.sin(yaw)], [-math.sin(yaw), math.cos(yaw)]])
        boundaries += [ring @ turn + (x, y) for ring in own_rings]
    return boundaries


@lru_cache(maxsize=4)
def _unplaced_box_rings(task: Task) -> list[list[np.ndarray]]:
    return [rings(outline) for outline in task.box_outlines]


def paths_panel(title: str, sides: Sequence[Side], episode: int) -> Panel:
    """Draw each side's path through one scenario."""
    task = sides[0].run.task
    marks = scenario_marks(task, sides[0].scenario(episode))
    for number, side in enumerate(sides):
        outcome = side.run.outcomes[side.index(episode)]
        label = f"{side.name}: {OUTCOME_TITLES[outcome].lower()}"
        path = thinned(task, [side.trace(episode)[:, [X, Y]]])
        marks.append(Mark("line", path, series_colour(number), opacity=0.9, size=1.6, style=number, label=label))
    return episode_panel(title, task, marks)


def disagreements_picture(sides: Sequence[Side], episodes: Sequence[int]) -> Picture:
    """Draw the sides' paths in the first few of the episodes."""
    panels = [paths_panel(f"Episode {episode}", sides, episode) for episode in episodes[:_MOST_PANELS]]
    return Picture("disagreements", "The first disagreements. Each path is from the square to the green disc.", panels)


def scenario_marks(task: Task, scenario: Scenario) -> list[Mark]:
    """Draw a scenario's boxes, its goal, its movers' paths and its start."""
    goal = shapely.Point(scenario.goal).buffer(task.profile.goal_distance_m, quad_segs=4)
    return [
        Mark("area", box_rings(task, scenario), "orange", opacity=0.8),
        Mark("area", rings(goal), "green", opacity=0.6),
        Mark("line", [np.array(mover.route) for mover in scenario.movers], "purple", size=1.4, style=2),
        Mark("points", [np.array([scenario.start[:2]])], "ink", size=3, style=1),
    ]


def episode_panel(title: str, task: Task, marks: Sequence[Mark]) -> Panel:
    """Put one episode's marks on the map or, if the world is large, on the square of it that holds them."""
    left, bottom, right, top = task.map_bounds
    if max(right - left, top - bottom) <= _WHOLE_MAP_M:
        return map_panel(title, task, marks)
    points = np.vstack([part for mark in marks for part in mark.parts])
    middle = (points.min(axis=0) + points.max(axis=0)) / 2
    half_m = np.ptp(points, axis=0).max() / 2
    limits = _surroundings(np.array([middle - half_m, middle + half_m]))
    detail_m = _DETAIL * 2 * (half_m + _SURROUNDINGS_M)
    overhangs = outline_rings(task.overhang_outline.intersection(shapely.box(*limits)), detail_m)
    walls = outline_rings(task.fixed_outline.intersection(shapely.box(*limits)), detail_m)
    return Panel(title, [Mark("area", overhangs, "ink", opacity=0.15), Mark("area", walls, "ink"), *marks], limits)


def map_panel(title: str, task: Task, marks: Sequence[Mark]) -> Panel:
    """Put marks on the world's map.

    The panel grows to hold them, because a listed scenario, or a robot in a world without walls, may be outside it.
    """
    parts = [part for mark in marks for part in mark.parts]
    points = np.vstack([np.reshape(task.map_bounds, (2, 2)), *parts])
    left, bottom = points.min(axis=0) - _BORDER_M
    right, top = points.max(axis=0) + _BORDER_M
    return Panel(title, [*world_marks(task), *marks], Limits(left, bottom, right, top))


def _detail_m(task: Task) -> float:
    left, bottom, right, top = task.map_bounds
    return _DETAIL * max(right - left, top - bottom)
