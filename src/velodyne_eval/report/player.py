"""Which episodes a page's player holds, and what it is told of each."""

from __future__ import annotations

import json
from base64 import b64encode
from collections import Counter
from typing import Any, Hashable, Iterable, Sequence

import numpy as np
import shapely

from velodyne_eval.analysis.replay_scans import bins_seen
from velodyne_eval.errors import InputError
from velodyne_eval.report.document import SERIES, Player
from velodyne_eval.report.maps import Side, box_rings, outline_rings
from velodyne_eval.report.wording import FAILURE_TITLES, OUTCOME_TITLES
from velodyne_eval.rollout.trace import SCAN_AGE, TIME, X, Y
from velodyne_eval.store.reader import Run
from velodyne_eval.task.movers import discs_of
from velodyne_eval.task.task import Task
from velodyne_eval.text import printable

MOST_EPISODES, MOST_BYTES = 100, 1_400_000  # With the figures, this keeps a page under 3 MB.
_DETAIL_M = 0.01
_PLACES = np.array(
    [
        ["Bottom left", "Bottom", "Bottom right"],
        ["Left", "Middle", "Right"],
        ["Top left", "Top", "Top right"],
    ]
)
_FULL_RANGE = 0xFFFF  # A bin is stored as this many parts of the lidar's range.
_ROBOT = "robot_front_m", "robot_rear_m", "robot_width_m", "lidar_forward_m", "begin_rad", "bin_rad", "bins"
_RULES = "max_range_m", "collision_distance_m", "goal_distance_m", "linear_range_m_s", "angular_range_rad_s"


def varied(run: Run, among: np.ndarray) -> list[int]:
    """In turn, one episode of each ending. Within an ending, one for each place and each model that was hit."""
    hits, places = run.hits[among], _places(run.task, run.last_rows(among))
    endings = list(zip(run.outcomes[among], run.failures[among], hits != ""))
    order = np.argsort(_turns(zip(endings, hits, places)), kind="stable")
    return list(among[order[np.argsort(_turns(endings[i] for i in order), kind="stable")]].tolist())


def _turns(kinds: Iterable[Hashable]) -> list[int]:
    """For each, how many of its kind came before it."""
    seen: Counter[Hashable] = Counter()
    turns = []
    for kind in kinds:
        turns.append(seen[kind])
        seen[kind] += 1
    return turns


def _places(task: Task, rows: np.ndarray) -> np.ndarray:
    """The ninth of the map in which each row lies."""
    low, high = np.reshape(task.map_bounds, (2, 2))
    columns, bands = np.clip(3 * (rows[:, [X, Y]] - low) // (high - low), 0, 2).astype(int).T
    return np.asarray(_PLACES[bands, columns])


def player(sides: Sequence[Side], asked: Sequence[int], offered: Sequence[int], rule: str, others: str) -> Player:
    """It holds the episodes that the user `asked` for, then as many of those `offered` as fit. `rule` says which."""
    held, size_bytes = {}, 0
    for episode in asked:
        if not all(side.has(episode) for side in sides):
            raise InputError(f"There is no scored episode {episode}. They are counted from 0.")
        held[episode] = _episode(sides, episode)
    for episode in list(dict.fromkeys(offered))[:MOST_EPISODES]:
        steps = sum(len(side.trace(episode)) * side.run.task.profile.bins for side in sides)
        if size_bytes + 2 * steps < MOST_BYTES:  # Its bins alone may rule it out, before they are made.
            described = _episode(sides, episode)
            if (grown := size_bytes + len(json.dumps(described))) < MOST_BYTES:
                held[episode], size_bytes = described, grown
    task, total = sides[0].run.task, len(set(offered))
    ends = shapely.multipoints([sides[0].trace(episode)[-1, [X, Y]] for episode in held])
    data = {
        "bounds": task.map_bounds,
        "places": _PLACES.tolist(),
        "walls": _lists(outline_rings(task.fixed_outline, _DETAIL_M, ends)),
        "overhangs": _lists(outline_rings(task.overhang_outline, _DETAIL_M, ends)),
        "sides": [_side(number, side) for number, side in enumerate(sides)],
        "episodes": [held[episode] for episode in sorted(held)],
    }
    if len(held) == total:
        return Player(f"This page holds all {total:,} scored episodes.", others, data)
    return Player(f"This page holds {len(held):,} of the {total:,} scored episodes: {rule}.", others, data)


def _side(number: int, side: Side) -> dict[str, Any]:
    profile = {key: getattr(side.run.task.profile, key) for key in (*_ROBOT, *_RULES)}
    return {"name": printable(side.name), "colour": SERIES[number % len(SERIES)], **profile}


def _episode(sides: Sequence[Side], episode: int) -> dict[str, Any]:
    task, scenario = sides[0].run.task, sides[0].run.scenario(sides[0].index(episode))
    times_s = max((side.trace(episode)[:, TIME] for side in sides), key=len)
    return {
        "number": episode,
        "goal": scenario.goal,
        "boxes": _lists(box_rings(task, scenario)),
        "movers": [mover._asdict() for mover in scenario.movers],
        "mover_places": _packed(discs_of(scenario.movers, times_s)[..., :2], "<f4") if scenario.movers else "",
        "tracks": [_track(side.run, side.index(episode)) for side in sides],
    }


def _track(run: Run, index: int) -> dict[str, Any]:
    trace, shares = run.trace(index), np.clip(bins_seen(run, index) / run.task.profile.max_range_m, 0, 1)
    return {
        "outcome": OUTCOME_TITLES[run.outcomes[index]],
        "failure": FAILURE_TITLES.get(run.failures[index], ""),
        "hit": printable(run.hits[index]),
        "place": str(_places(run.task, trace[-1:])[0]),
        "rows": _packed(trace[:, :SCAN_AGE], "<f4"),
        "bins": _packed(np.rint(shares * _FULL_RANGE), "<u2"),
    }


def _packed(values: np.ndarray, kind: str) -> str:
    return b64encode(values.astype(kind).tobytes()).decode()


def _lists(rings: Sequence[np.ndarray]) -> list[list[float]]:
    return [ring.round(2).ravel().tolist() for ring in rings]
