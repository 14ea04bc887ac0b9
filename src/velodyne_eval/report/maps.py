"""The parts of a map: the world, paths and places."""

from __future__ import annotations

from functools import lru_cache
from typing import Sequence

import numpy as np
import shapely

from velodyne_eval.report.document import Mark, Panel
from velodyne_eval.task.contract import Scenario
from velodyne_eval.task.task import Task
from velodyne_eval.world.floor_plan import placed, rings

_BORDER_M = 0.3
_DETAIL = 1 / 800  # Of the map's width. Nothing finer shows.
_MOST_CORNERS = 20_000  # This bounds a page's size, whatever the world.


@lru_cache(maxsize=4)
def world_marks(task: Task) -> tuple[Mark, Mark]:
    """What is overhead, faint, and what stops the robot."""
    marks = []
    for outline, opacity in ((task.overhang_outline, 0.15), (task.fixed_outline, 1.0)):
        parts = sorted(shapely.get_parts(outline.simplify(detail_m(task))), key=shapely.area, reverse=True)
        shown = np.cumsum(shapely.get_num_coordinates(np.array(parts, object))) <= _MOST_CORNERS
        loops = rings(shapely.GeometryCollection(parts[: max(shown.sum(), 1)]))
        marks.append(Mark("area", loops, "ink", opacity))
    return marks[0], marks[1]


def detail_m(task: Task) -> float:
    x0, y0, x1, y1 = task.map_bounds
    return _DETAIL * max(x1 - x0, y1 - y0)


def thinned(task: Task, paths: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Without the points that would not show."""
    lines = [shapely.linestrings(np.vstack([path, path[-1:]])) for path in paths]
    return [shapely.get_coordinates(each) for each in shapely.simplify(lines, detail_m(task), preserve_topology=False)]


def scenario_marks(task: Task, scenario: Scenario) -> list[Mark]:
    boxes = [placed(outline, *pose) for outline, pose in zip(task.box_outlines, task.box_poses([scenario])[0])]
    goal = shapely.Point(scenario.goal).buffer(task.profile.goal_distance_m, quad_segs=4)
    return [
        Mark("area", [ring for box in boxes for ring in rings(box)], "orange", 0.8),
        Mark("area", rings(goal), "green", 0.6),
        Mark("line", [np.array(mover.path) for mover in scenario.movers], "purple", size=1.4, style=2),
        Mark("points", [np.array([scenario.start[:2]])], "ink", size=3, style=1),
    ]


def map_panel(title: str, task: Task, marks: Sequence[Mark]) -> Panel:
    """A listed scenario, or a robot in a world without walls, may be outside the plan."""
    points = np.vstack([np.reshape(task.map_bounds, (2, 2)), *(part for mark in marks for part in mark.parts)])
    limits = *(points.min(axis=0) - _BORDER_M), *(points.max(axis=0) + _BORDER_M)
    return Panel(title, [*world_marks(task), *marks], limits)
