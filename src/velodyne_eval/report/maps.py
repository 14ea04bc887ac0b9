"""The parts of a map: the world, paths and places."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import Mapping, Sequence

import numpy as np
import shapely

from velodyne_eval.report.document import SERIES, Mark, Panel, Picture
from velodyne_eval.report.wording import OUTCOME_TITLES
from velodyne_eval.rollout.trace import X, Y
from velodyne_eval.store.reader import Run
from velodyne_eval.task.contract import Scenario
from velodyne_eval.task.task import Task
from velodyne_eval.world.floor_plan import Geometry, placed, rings

_BORDER_M = 0.3
_DETAIL = 1 / 800  # Of the map's width. Nothing finer shows.
_MOST_CORNERS = 20_000  # This bounds a page's size, whatever the world.
_MOST_PANELS = 6


@dataclass(frozen=True)
class Side:
    """One of the runs that met the same scenarios."""

    name: str
    run: Run
    played_as: Mapping[int, int] | None = None  # If it played only some of them: its own number for each.

    def index(self, episode: int) -> int:
        return episode if self.played_as is None else self.played_as[episode]

    def has(self, episode: int) -> bool:
        return 0 <= episode < len(self.run) and bool(self.run.scored[episode])

    def trace(self, episode: int) -> np.ndarray:
        return self.run.trace(self.index(episode))


@lru_cache(maxsize=4)
def world_marks(task: Task) -> tuple[Mark, ...]:
    """What is overhead, faint, and what stops the robot."""
    outlines = (task.overhang_outline, 0.15), (task.fixed_outline, 1.0)
    return tuple(Mark("area", outline_rings(each, detail_m(task)), "ink", opacity) for each, opacity in outlines)


def outline_rings(outline: Geometry, tolerance_m: float, near: Geometry | None = None) -> list[np.ndarray]:
    """If there are too many corners, the largest parts are kept, or those nearest to `near`."""
    parts = shapely.get_parts(outline.simplify(tolerance_m))
    parts = parts[np.argsort(-shapely.area(parts) if near is None else shapely.distance(parts, near), kind="stable")]
    shown = np.cumsum(shapely.get_num_coordinates(parts)) <= _MOST_CORNERS
    return rings(shapely.GeometryCollection(list(parts[: max(shown.sum(), 1)])))


def detail_m(task: Task) -> float:
    x0, y0, x1, y1 = task.map_bounds
    return _DETAIL * max(x1 - x0, y1 - y0)


def thinned(task: Task, paths: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Without the points that would not show."""
    lines = [shapely.linestrings(np.vstack([path, path[-1:]])) for path in paths]
    return [shapely.get_coordinates(each) for each in shapely.simplify(lines, detail_m(task), preserve_topology=False)]


def box_rings(task: Task, scenario: Scenario) -> list[np.ndarray]:
    boxes = zip(task.box_outlines, task.box_poses([scenario])[0])
    return [ring for outline, pose in boxes for ring in rings(placed(outline, *pose))]


def paths_panel(title: str, sides: Sequence[Side], episode: int) -> Panel:
    """Each side's path through one scenario."""
    task = sides[0].run.task
    marks = scenario_marks(task, sides[0].run.scenario(sides[0].index(episode)))
    for number, side in enumerate(sides):
        label = f"{side.name}: {OUTCOME_TITLES[side.run.outcomes[side.index(episode)]].lower()}"
        path = thinned(task, [side.trace(episode)[:, [X, Y]]])
        marks.append(Mark("line", path, SERIES[number % len(SERIES)], 0.9, 1.6, number, label))
    return map_panel(title, task, marks)


def disagreements_picture(sides: Sequence[Side], episodes: Sequence[int]) -> Picture:
    panels = [paths_panel(f"Episode {episode}", sides, episode) for episode in episodes[:_MOST_PANELS]]
    return Picture("disagreements", "The first disagreements. Each path is from the square to the green disc.", panels)


def scenario_marks(task: Task, scenario: Scenario) -> list[Mark]:
    goal = shapely.Point(scenario.goal).buffer(task.profile.goal_distance_m, quad_segs=4)
    return [
        Mark("area", box_rings(task, scenario), "orange", 0.8),
        Mark("area", rings(goal), "green", 0.6),
        Mark("line", [np.array(mover.path) for mover in scenario.movers], "purple", size=1.4, style=2),
        Mark("points", [np.array([scenario.start[:2]])], "ink", size=3, style=1),
    ]


def map_panel(title: str, task: Task, marks: Sequence[Mark]) -> Panel:
    """A listed scenario, or a robot in a world without walls, may be outside the plan."""
    points = np.vstack([np.reshape(task.map_bounds, (2, 2)), *(part for mark in marks for part in mark.parts)])
    limits = *(points.min(axis=0) - _BORDER_M), *(points.max(axis=0) + _BORDER_M)
    return Panel(title, [*world_marks(task), *marks], limits)
