"""A study's figures. Each is keyed by method, world and condition."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Iterator, Mapping, Sequence, Tuple

import numpy as np

from velodyne_eval.analysis.seeds import Estimate
from velodyne_eval.report.document import SERIES, Panel, Picture
from velodyne_eval.report.figures import rate_marks
from velodyne_eval.report.maps import Side, paths_panel
from velodyne_eval.store.reader import Run
from velodyne_eval.task.profile import REFERENCE

Key = Tuple[str, str, str]
_MOST_WORLDS = 9


def robustness_curves(
    successes: Mapping[Key, Estimate], methods: Sequence[str], conditions: Mapping[str, Mapping[str, Any]]
) -> Iterator[Picture]:
    """A figure for each key that two or more conditions set alone, and one for the conditions that are left."""
    plain = [name for name, keys in conditions.items() if not keys]
    families: dict[str, dict[str, float]] = {}
    for name, keys in conditions.items():
        for key, value in keys.items():
            if len(keys) == 1 and isinstance(value, (int, float)):
                families.setdefault(key, {})[name] = value
    families = {key: values for key, values in families.items() if len(set(values.values())) > 1}
    left = [name for name in conditions if not any(name in values for values in families.values())]
    for key, values in families.items():
        if key.startswith("disturb_") or key == "movers":  # Other keys may have another value in the study's profile.
            values.update(dict.fromkeys(plain, getattr(REFERENCE, key)))
        yield from _curves(key, dict(sorted(values.items(), key=lambda item: item[1])), successes, methods)
    if len(conditions) > 1 and set(left) - set(plain):
        yield from _curves("", {name: place for place, name in enumerate(left)}, successes, methods)


def _curves(
    key: str, places: Mapping[str, float], successes: Mapping[Key, Estimate], methods: Sequence[str]
) -> Iterator[Picture]:
    low, high = min(places.values()), max(places.values())
    room, panels = (high - low) * 0.08 if key else 0.5, []
    for world in list(dict.fromkeys(world for _, world, _ in successes))[:_MOST_WORLDS]:
        marks = []
        for i, method in enumerate(methods):
            shift = (i - (len(methods) - 1) / 2) / len(methods) * room * 0.6  # So that no interval hides another.
            found = [
                (x + shift, successes[method, world, name])
                for name, x in places.items()
                if (method, world, name) in successes
            ]
            rates = [(each.value, *each.interval) for _, each in found]
            drawn = rate_marks([x for x, _ in found], rates, SERIES[i % len(SERIES)], i, method)
            marks += drawn if key else drawn[1:]  # Unlike conditions are not joined by a line.
        ticks = [(x, f"{x:g}" if key else name[:16]) for name, x in places.items()]
        panels.append(Panel(world, marks, (low - room, 0, high + room, 1), key, "Success", True, ticks))
    if panels:
        caption = f"Success by {key or 'condition'}, with 95% intervals over seeds and scenarios."
        yield Picture(f"robustness_{key or 'conditions'}", caption, panels)


def overlaid_paths(folders: Mapping[Key, Path], methods: Sequence[str]) -> Iterator[Picture]:
    panels = []
    for world in list(dict.fromkeys(world for _, world, _ in folders))[:_MOST_WORLDS]:
        condition = next(condition for _, name, condition in folders if name == world)
        runs = {name: Run(folders[name, world, condition]) for name in methods if (name, world, condition) in folders}
        goals, sides = sum(run.reached.astype(int) for run in runs.values()), [Side(*item) for item in runs.items()]
        episode = int(np.argmax((goals > 0) & (goals < len(runs))))
        panels.append(paths_panel(f"{world}, {condition}, episode {episode}", sides, episode))
    if panels:
        caption = "Each method's first seed, in the first scenario on which they disagree. A square marks the start."
        yield Picture("paths", caption, panels)
