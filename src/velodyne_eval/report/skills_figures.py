"""A skill's figure: a drawing of its course with some of the policy's paths, and each policy's success by level."""

from __future__ import annotations

import math
from typing import Sequence

import numpy as np
import shapely

from velodyne_eval.analysis.skill_scores import Driver, LevelScore, SkillScore
from velodyne_eval.analysis.skills_result import SkillsResult
from velodyne_eval.report.document import Limits, Mark, Panel, Picture, series_colour
from velodyne_eval.report.figures import RatePoint, rate_curve
from velodyne_eval.report.skills_wording import WORDS, level_text, size_text
from velodyne_eval.rollout.trace import X, Y
from velodyne_eval.store.reader import Run
from velodyne_eval.task.contract import Scenario
from velodyne_eval.task.skill_set import RIGHT, SIDE_NAMES, Level, course_origin
from velodyne_eval.task.skills import OpenFloor
from velodyne_eval.world.floor_plan import rings, shadow

_PATHS = 8
_BORDER_M = 1.5
_DETAIL_M = 0.02
_SPREAD = 0.3  # The policies' dots are shifted across this share of a level's width, so that none hides another.


def skill_picture(score: SkillScore, result: SkillsResult) -> Picture:
    """Draw one skill. The course is that of the easiest level which the policy does not pass, or else the hardest."""
    words = WORDS[score.skill.name]
    levels = score.possible or score.levels
    drawn = next((level for level in levels if not level.is_passed), levels[-1])
    panels = [_course_panel(result.driver.run, drawn)]
    if isinstance(score.skill, OpenFloor):
        worst = min(score.levels, key=lambda level: level.success.count)
        panels = [_course_panel(result.driver.run, worst), _goals_panel(score)]
        panels.append(_bearing_panel(result.shown, worst.level.difficulty.size))
    else:
        panels.append(_curve_panel(score, result.shown))
    caption = f"{words.task} A square is the start, and a green disc the goal. The bars are 95% intervals."
    return Picture(f"skill_{score.skill.name}", caption, panels)


def _course_panel(run: Run, score: LevelScore) -> Panel:
    """Draw a level's course in its own frame, with the paths of the first scenarios on the side that fails more."""
    level = score.level
    side = RIGHT if score.left.of == score.right.of and score.right.count < score.left.count else level.side(0)
    origin = np.array(course_origin(level, side))
    episodes = [episode for trial, episode in enumerate(score.episodes) if level.side(trial) == side][:_PATHS]
    scenarios = [run.scenario(episode) for episode in episodes]
    starts = np.array([scenario.start[:2] for scenario in scenarios]) - origin
    goals = np.array([scenario.goal for scenario in scenarios]) - origin
    middle = (starts.mean(axis=0) + goals.mean(axis=0)) / 2
    half_m = np.ptp(np.vstack([starts, goals]), axis=0).max() / 2 + _BORDER_M
    for episode in episodes:
        if run.reached[episode]:  # A failure may wander off, but a way round must show.
            half_m = max(half_m, 1.05 * np.abs(run.trace(episode)[:, [X, Y]] - origin - middle).max())
    limits = Limits(*(middle - half_m), *(middle + half_m))
    window = shapely.box(*limits)

    discs = shapely.buffer(shapely.points(goals), run.record.profile.goal_distance_m, quad_segs=4)
    marks = [
        Mark("area", rings(_obstacles(level, side).intersection(window)), "ink"),
        Mark("area", rings(shapely.union_all(discs).intersection(window)), "green", opacity=0.35),
        *_mover_marks(scenarios[0], window),
    ]
    for reached, colour, label in ((True, "blue", "Reached the goal"), (False, "vermilion", "Failed")):
        paths = [run.trace(episode)[:, [X, Y]] - origin for episode in episodes if run.reached[episode] == reached]
        if paths:
            parts = [part for path in paths for part in _within(path, window)]
            marks.append(Mark("line", parts, colour, opacity=0.8, style=0 if reached else 1, label=label))
    marks.append(Mark("points", [starts], "ink", size=2, style=1))
    which = f", {SIDE_NAMES[side]}" if score.left.of and score.right.of else ""
    return Panel(f"The course at {level_text(level)}{which}", marks, limits)


def _obstacles(level: Level, side: int) -> shapely.Geometry:
    on_the_left = shadow(level.skill.obstacles(level.difficulty.size), 0, math.inf)
    return shapely.transform(on_the_left, lambda points: points * (1, side))


def _mover_marks(scenario: Scenario, window: shapely.Geometry) -> list[Mark]:
    """Draw a mover's way, and the mover where that way is first in the picture."""
    marks = []
    for mover in scenario.movers:
        way = _within(np.array(mover.path), window.buffer(-mover.radius_m))
        disc = shapely.Point(way[0][0]).buffer(mover.radius_m, quad_segs=4)
        marks.append(Mark("area", rings(disc), "purple"))
        marks.append(Mark("line", way, "purple", size=1.4, style=2, label="The mover's way"))
    return marks


def _within(path: np.ndarray, window: shapely.Geometry) -> list[np.ndarray]:
    """Return the parts of a path that lie in the window, without the points that would not show."""
    line = shapely.linestrings(np.vstack([path, path[-1:]])).simplify(_DETAIL_M, preserve_topology=False)
    return [shapely.get_coordinates(part) for part in shapely.get_parts(shapely.clip_by_rect(line, *window.bounds))]


def _goals_panel(score: SkillScore) -> Panel:
    """Draw every goal of the open floor round the robot, which faces up the page."""
    marks = [Mark("points", [np.zeros((1, 2))], "ink", size=4, style=2, label="The robot, facing up")]
    for is_passed, colour, style, label in ((True, "blue", 0, "Nine in ten reached"), (False, "vermilion", 1, "Fewer")):
        difficulties = [level.level.difficulty for level in score.levels if level.is_passed == is_passed]
        places = np.array([size * 1j * np.exp(1j * (bearing_rad or 0)) for size, bearing_rad in difficulties])
        if len(places):
            marks.append(Mark("points", [np.column_stack([places.real, places.imag])], colour, 1, 3, style, label))
    reach_m = max(score.skill.sizes) + 0.5
    return Panel("Every goal", marks, Limits(-reach_m, -reach_m, reach_m, reach_m), "To the right (m)", "Ahead (m)")


def _bearing_panel(drivers: Sequence[Driver], distance_m: float) -> Panel:
    """Draw the success by direction at one distance, with the robot's left on the left."""
    marks = []
    for number, driver in enumerate(drivers):
        scores = [score for score in driver.skill(OpenFloor.name).levels if score.level.difficulty.size == distance_m]
        scores.sort(key=lambda score: -(score.level.difficulty.bearing_rad or 0))
        marks += _curve(scores, number, drivers)
    ticks = [(0, "behind"), (2, "left"), (4, "ahead"), (6, "right")]
    title = f"Success at {size_text(OpenFloor(), distance_m)}"
    return Panel(title, marks, Limits(-0.5, 0, 7.5, 1), "Where the goal is", "Success", of_rates=True, x_ticks=ticks)


def _curve_panel(score: SkillScore, drivers: Sequence[Driver]) -> Panel:
    words = WORDS[score.skill.name]
    impossible = [place for place, level in enumerate(score.levels) if level.is_impossible]
    bands = [np.array([(-0.5, 0), (0.5, 0), (0.5, 1), (-0.5, 1)]) + np.array((place, 0)) for place in impossible]
    marks = [Mark("area", bands, "ink", opacity=0.15, label="Impossible for this robot")] if bands else []
    for number, driver in enumerate(drivers):
        marks += _curve(driver.skill(score.skill.name).levels, number, drivers)
    ticks = [(place, f"{size:g}".lstrip("0")) for place, size in enumerate(score.skill.sizes)]
    limits = Limits(-0.5, 0, len(ticks) - 0.5, 1)
    label = f"{words.quantity} ({words.unit}), from easy to hard"
    return Panel("Success by level", marks, limits, label, "Success", of_rates=True, x_ticks=ticks)


def _curve(scores: Sequence[LevelScore], number: int, drivers: Sequence[Driver]) -> list[Mark]:
    """Draw the rates of the driver with this number, one level to each whole place."""
    shift = (number - (len(drivers) - 1) / 2) / len(drivers) * _SPREAD
    points = [
        RatePoint(place + shift, score.success.rate or 0.0, score.success.interval or (0.0, 1.0))
        for place, score in enumerate(scores)
    ]
    return rate_curve(points, series_colour(number), number, drivers[number].name)
