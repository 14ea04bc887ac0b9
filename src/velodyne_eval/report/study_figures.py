"""A study's figures: success against each condition, and the methods' paths through one scenario."""

from __future__ import annotations

from typing import Mapping

from velodyne_eval.analysis.study import CellKey, Conditions, StudyResult, first_disagreement
from velodyne_eval.report.document import Limits, Mark, Panel, Picture, series_colour
from velodyne_eval.report.figures import RatePoint, interval_marks, rate_curve
from velodyne_eval.report.maps import Side, paths_panel
from velodyne_eval.store.reader import Run
from velodyne_eval.task.profile import REFERENCE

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
    left = [name for name in conditions if not any(name in values for values in families.values())]
    pictures = []
    for key, values in families.items():
        if key.startswith("disturb_") or key == "movers":  # Other keys may have another value in the study's profile.
            values.update(dict.fromkeys(plain, getattr(REFERENCE, key)))
        places = {name: values[name] for name in sorted(values, key=lambda name: values[name])}
        pictures.append(_curves(result, key, places))
    if len(conditions) > 1 and set(left) - set(plain):
        pictures.append(_curves(result, "", {name: place for place, name in enumerate(left)}))
    return pictures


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
    caption = "Each method's first seed, in the first scenario on which they disagree. A square marks the start."
    return [Picture("paths", caption, panels)] if panels else []


def _scored_worlds(result: StudyResult) -> list[str]:
    worlds = dict.fromkeys(key.world for key, cell in result.cells.items() if cell.score)
    return list(worlds)[:_MOST_WORLDS]


def _families(conditions: Conditions) -> dict[str, dict[str, float]]:
    """By profile key, the conditions that set only that key, each with its value. The values must not all be equal."""
    families: dict[str, dict[str, float]] = {}
    for name, keys in conditions.items():
        for key, value in keys.items():
            if len(keys) == 1 and isinstance(value, (int, float)):
                families.setdefault(key, {})[name] = value
    return {key: values for key, values in families.items() if len(set(values.values())) > 1}


def _curves(result: StudyResult, key: str, places: Mapping[str, float]) -> Picture:
    """`places` has each condition's place on the axis: its value of `key` or, without a key, its number."""
    low = min(places.values())
    high = max(places.values())
    margin = (high - low) * _MARGIN_SHARE if key else _NAMED_MARGIN
    limits = Limits(low - margin, 0, high + margin, 1)
    ticks = [(place, f"{place:g}" if key else name[:_MOST_TICK_LETTERS]) for name, place in places.items()]
    draw = rate_curve if key else interval_marks  # Unlike conditions are not joined by a line.
    methods = result.methods
    panels = []
    for world in _scored_worlds(result):
        marks: list[Mark] = []
        for number, method in enumerate(methods):
            shift = (number - (len(methods) - 1) / 2) / len(methods) * margin * _SPREAD
            points = []
            for condition, place in places.items():
                score = result.cells[CellKey(method, world, condition)].score
                if score:
                    points.append(RatePoint(place + shift, score.success.value, score.success.interval))
            marks += draw(points, series_colour(number), number, method)
        panels.append(Panel(world, marks, limits, key, "Success", of_rates=True, x_ticks=ticks))
    caption = f"Success by {key or 'condition'}, with 95% intervals over seeds and scenarios."
    return Picture(f"robustness_{key or 'conditions'}", caption, panels)
