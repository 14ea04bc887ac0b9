"""A study's figures: success against each condition, and the methods' paths through one scenario."""

from __future__ import annotations

from typing import Mapping, Sequence

from velodyne_eval.analysis.study import CellKey, CellScore, Conditions, StudyResult, first_disagreement
from velodyne_eval.report.document import Limits, Mark, Panel, Picture, series_colour
from velodyne_eval.report.figures import RatePoint, interval_marks, rate_curve
from velodyne_eval.report.maps import Side, paths_panel
from velodyne_eval.store.reader import Run
from velodyne_eval.store.record import RunRecord

_MOST_WORLDS = 9
_MOST_TICK_LETTERS = 16
_MARGIN_SHARE = 0.08  # Of a numeric axis, left free at each end.
_NAMED_MARGIN = 0.5  # The same, on an axis whose conditions stand 1 apart.
_SPREAD = 0.6  # The methods are shifted across this share of a margin, so that no interval hides another.


def robustness_curves(result: StudyResult) -> list[Picture]:
    """Return a figure for each key that two or more conditions set alone, and one for the conditions that are left."""
    if not _scored_worlds(result):
        return []
    conditions = result.conditions
    plain = [name for name, keys in conditions.items() if not keys]
    families = _families(conditions)
    pictures = [_curves(result, key, [*plain, *names]) for key, names in families.items()]
    left = [name for name in conditions if not any(name in names for names in families.values())]
    if len(conditions) > 1 and set(left) - set(plain):
        pictures.append(_curves(result, "", left))
    return [picture for picture in pictures if picture.panels]


def overlaid_paths(result: StudyResult) -> list[Picture]:
    """Return a figure of the methods' paths through one scenario of each world, if any cell has a score."""
    panels = []
    for world in _scored_worlds(result):
        cells = [cell for cell in result.cells.values() if cell.score and cell.key.world == world]
        condition = cells[0].key.condition
        sides = [
            Side(cell.key.method, Run(cell.entries[0].folder)) for cell in cells if cell.key.condition == condition
        ]
        episode = first_disagreement([side.run for side in sides])
        panels.append(paths_panel(f"{world}, {condition}, episode {episode}", sides, episode))
    caption = (
        "Each method's first run in one scenario: the first in which only some reach the goal, or else the very "
        "first. A square marks the start."
    )
    return [Picture("paths", caption, panels)] if panels else []


def _scored_worlds(result: StudyResult) -> list[str]:
    worlds = dict.fromkeys(key.world for key, cell in result.cells.items() if cell.score)
    return list(worlds)[:_MOST_WORLDS]


def _families(conditions: Conditions) -> dict[str, list[str]]:
    """By profile key, the conditions that set only that key, to numbers that are not all equal."""
    families: dict[str, dict[str, float]] = {}
    for name, keys in conditions.items():
        for key, value in keys.items():
            if len(keys) == 1 and isinstance(value, (int, float)):
                families.setdefault(key, {})[name] = value
    return {key: list(values) for key, values in families.items() if len(set(values.values())) > 1}


def _curves(result: StudyResult, key: str, conditions: Sequence[str]) -> Picture:
    """Draw success against the value of a key in these conditions or, without a key, against the conditions."""
    panels = []
    for world in _scored_worlds(result):
        curves = {method: _points(result, method, world, key, conditions) for method in result.methods}
        if any(curves.values()):
            panels.append(_panel(world, curves, key, conditions))
    caption = f"Success by {key or 'condition'}, with the 95% intervals of the table."
    if len(result.methods) > 1:
        caption += " The methods are shifted a little sideways, so that none hides another."
    return Picture(f"robustness_{key or 'conditions'}", caption, panels)


def _points(result: StudyResult, method: str, world: str, key: str, conditions: Sequence[str]) -> list[RatePoint]:
    points = []
    for number, condition in enumerate(conditions):
        cell = result.cells[CellKey(method, world, condition)]
        if cell.score:
            place = _value_in_force(key, cell.records[0], cell.score) if key else number
            if place is not None:
                points.append(RatePoint(place, *cell.score.success))
    return sorted(points)


def _value_in_force(key: str, record: RunRecord, score: CellScore) -> float | None:
    """Return the value that a key had in a run, which its world or its method may have set. None if it was unset."""
    value: float | None = score.movers if key == "movers" else getattr(record.profile, key)
    return value


def _panel(world: str, curves: Mapping[str, Sequence[RatePoint]], key: str, conditions: Sequence[str]) -> Panel:
    places = sorted({point.place for points in curves.values() for point in points})
    margin = _NAMED_MARGIN
    if key and len(places) > 1:
        margin = (places[-1] - places[0]) * _MARGIN_SHARE
    limits = Limits(places[0] - margin, 0, places[-1] + margin, 1)
    ticks = [(place, f"{place:g}" if key else conditions[int(place)][:_MOST_TICK_LETTERS]) for place in places]
    draw = rate_curve if key else interval_marks  # Unlike conditions are not joined by a line.
    marks: list[Mark] = []
    for number, (method, points) in enumerate(curves.items()):
        shift = (number - (len(curves) - 1) / 2) / len(curves) * margin * _SPREAD
        shifted = [point._replace(place=point.place + shift) for point in points]
        marks += draw(shifted, series_colour(number), number, method)
    return Panel(world, marks, limits, key, "Success", of_rates=True, x_ticks=ticks)
