"""Which episodes a page's player holds, and what it is told of each."""

from __future__ import annotations

import json
import math
from base64 import b64encode
from collections import Counter
from typing import Hashable, Iterable, Mapping, NamedTuple, Sequence, TypedDict

import numpy as np

from velodyne_eval.analysis.replay_scans import bins_seen
from velodyne_eval.errors import InputError
from velodyne_eval.report.document import Player, series_colour
from velodyne_eval.report.maps import Side, box_rings, player_rings
from velodyne_eval.report.wording import OUTCOME_TITLES, failure_titles, meeting_verb
from velodyne_eval.rollout.failures import Failure
from velodyne_eval.rollout.trace import SCAN_AGE, TIME, X, Y
from velodyne_eval.store.reader import Run
from velodyne_eval.task.actions import command_bounds
from velodyne_eval.task.contract import Outcome
from velodyne_eval.task.key_groups import CollisionRule
from velodyne_eval.task.movers import discs_of
from velodyne_eval.task.task import Task
from velodyne_eval.text import printable

MOST_EPISODES = 100
MOST_BYTES = 1_400_000  # With the figures, this keeps a page under 3 MB.
_FEW = 3
_GOAL_SHARE = 0.2
_DETAIL_M = 0.01
_PLACES = np.array(
    [
        ["Bottom left", "Bottom", "Bottom right"],
        ["Left", "Middle", "Right"],
        ["Top left", "Top", "Top right"],
    ]
)
_FULL_RANGE = 0xFFFF  # A bin is stored as this many parts of the lidar's range.
_BIN_BYTES = 2
# The keys of a profile that the script reads.
_PROFILE_KEYS = (
    "front_m",
    "rear_m",
    "robot_radius_m",
    "footprint",
    "lidar_forward_m",
    "lidar_left_m",
    "begin_rad",
    "bin_rad",
    "bins",
    "max_range_m",
    "collision_distance_m",
    "goal_distance_m",
    "step_s",
    "steering_sign",
)


class Course(NamedTuple):
    """Where an episode takes place, in a world that is made of separate courses."""

    name: str
    detail: str


class _Track(TypedDict):
    """One side's way through an episode, as templates/player.js reads it."""

    outcome: str
    failure: str
    hit: str  # The obstacle's name.
    meeting: str  # A sentence on what the robot met, and how. Empty if it met nothing.
    sensed: bool  # Whether the episode ended in a collision that the lidar sensed.
    place: str
    rows: str  # Packed, as is the next.
    bins: str


class _PlayerEpisode(TypedDict):
    """An episode, as templates/player.js reads it."""

    number: int
    course: str  # Empty unless the world is made of courses.
    goal: Sequence[float]
    boxes: list[list[float]]
    movers: list[dict[str, object]]
    mover_places: str  # Packed.
    tracks: list[_Track]


def in_proportion(run: Run, among: np.ndarray) -> list[int]:
    """Order some episodes so that, however many are taken from the front, each cause of failure has its share.

    First come a few of each cause, and a few goals. After those, the goals get a fixed share of the places. Within a
    cause, each obstacle and each part of the map has a turn.
    """
    among = among[in_turn(zip(run.failures[among], run.hits[among], _places(run.task, run.last_rows(among))))]
    among = among[in_turn(zip(run.failures[among], run.hits[among]))]
    reached = run.reached[among]
    endings = np.where(run.failures[among] == "", run.outcomes[among], run.failures[among])
    due = np.empty(len(among))  # After how many episodes each should come.
    for ending in set(endings):
        members = np.flatnonzero(endings == ending)
        share = _GOAL_SHARE if reached[members[0]] else (1 - _GOAL_SHARE) * len(members) / np.count_nonzero(~reached)
        turns = np.arange(len(members))
        due[members] = np.where(turns < _FEW, turns - _FEW, turns / share)  # The first few are due before any other.
    return list(among[np.argsort(due, kind="stable")].tolist())


def player(
    sides: Sequence[Side],
    asked: Sequence[int],
    offered: Sequence[int],
    rule: str,
    others: str,
    courses: Mapping[int, Course] | None = None,
) -> Player:
    """Make a player that holds the episodes that the user `asked` for, then as many of those `offered` as fit.

    `rule` tells the reader in what order they were offered, and `others` is the command that shows any other.
    With `courses`, by episode, the reader chooses among those and not among the parts of the map.
    """
    held = {}
    for episode in asked:
        if not all(side.has_scored(episode) for side in sides):
            raise InputError(f"There is no scored episode {episode}. They are counted from 0.")
        held[episode] = _episode(sides, episode)
    distinct = list(dict.fromkeys(offered))
    held.update(_as_many_as_fit(sides, distinct))
    task = sides[0].run.task
    places = [_places_visited(sides, episode) for episode in held]
    if courses:
        _name_courses(held, courses)
    data = {
        "courses": list(dict.fromkeys(courses[episode].name for episode in sorted(held))) if courses else [],
        "bounds": task.map_bounds,
        "places": _PLACES.tolist(),
        "walls": _flat_rings(player_rings(task, task.fixed_outline, _DETAIL_M, places)),
        "overhangs": _flat_rings(player_rings(task, task.overhang_outline, _DETAIL_M, places)),
        "sides": [_side(number, side) for number, side in enumerate(sides)],
        "episodes": [held[episode] for episode in sorted(held)],
    }
    note = f"This page holds {len(held):,} of the {len(distinct):,} scored episodes: {rule}."
    if len(held) == len(distinct):
        note = f"This page holds all {len(held):,} scored episodes."
    return Player(note, others, data, frozenset(held))


def _name_courses(held: Mapping[int, _PlayerEpisode], courses: Mapping[int, Course]) -> None:
    for number, episode in held.items():
        episode["course"] = ", ".join(courses[number])
        for track in episode["tracks"]:
            track["place"] = courses[number].name


def _places_visited(sides: Sequence[Side], episode: int) -> np.ndarray:
    """The points that the player shows of an episode: its goal, and each side's path."""
    return np.vstack([sides[0].scenario(episode).goal, *(side.trace(episode)[:, [X, Y]] for side in sides)])


def in_turn(kinds: Iterable[Hashable]) -> np.ndarray:
    """Return the positions of the first of each kind, then of the second of each, and so on."""
    seen: Counter[Hashable] = Counter()
    turns = []
    for kind in kinds:
        turns.append(seen[kind])
        seen[kind] += 1
    return np.argsort(turns, kind="stable")


def _places(task: Task, rows: np.ndarray) -> np.ndarray:
    """The ninth of the map in which each row lies."""
    low, high = np.reshape(task.map_bounds, (2, 2))
    thirds = np.clip(3 * (rows[:, [X, Y]] - low) // (high - low), 0, 2).astype(int)
    return np.asarray(_PLACES[thirds[:, 1], thirds[:, 0]])


def _as_many_as_fit(sides: Sequence[Side], episodes: Sequence[int]) -> dict[int, _PlayerEpisode]:
    held = {}
    room_bytes = MOST_BYTES
    for episode in episodes[:MOST_EPISODES]:
        bins = sum(len(side.trace(episode)) * side.run.task.profile.bins for side in sides)
        if bins * _BIN_BYTES >= room_bytes:
            continue  # Its bins alone rule it out, so no time is spent on making them.
        described = _episode(sides, episode)
        size_bytes = len(json.dumps(described))
        if size_bytes < room_bytes:
            held[episode] = described
            room_bytes -= size_bytes
    return held


def _side(number: int, side: Side) -> dict[str, object]:
    profile = {key: getattr(side.run.task.profile, key) for key in _PROFILE_KEYS}
    linear_range, angular_range = np.transpose(command_bounds(side.run.task.profile)).tolist()
    profile["linear_range_m_s"] = [min(linear_range[0], 0), linear_range[1]]  # A constant speed needs a scale too.
    profile["angular_range_rad_s"] = angular_range
    return {"name": printable(side.name), "colour": series_colour(number), **profile}


def _episode(sides: Sequence[Side], episode: int) -> _PlayerEpisode:
    scenario = sides[0].scenario(episode)
    mover_places = ""
    if scenario.movers:
        mover_places = _packed(discs_of(scenario.movers, _player_times_s(sides, episode))[..., :2], "<f4")
    return _PlayerEpisode(
        number=episode,
        course="",
        goal=scenario.goal,
        boxes=_flat_rings(box_rings(sides[0].run.task, scenario)),
        movers=[{"path": mover.route, "radius_m": mover.radius_m} for mover in scenario.movers],
        mover_places=mover_places,
        tracks=[_track(side.run, side.index(episode)) for side in sides],
    )


def _player_times_s(sides: Sequence[Side], episode: int) -> np.ndarray:
    """Return the time at each of the player's steps, which are as long as the shortest of the sides' steps."""
    steps_s = [side.run.task.profile.step_s for side in sides]
    times_s = [side.trace(episode)[:, TIME] for side in sides]
    if len(set(steps_s)) == 1:
        return max(times_s, key=len)
    longest_s = max(step_s * (len(times) - 1) for step_s, times in zip(steps_s, times_s))
    return np.arange(math.ceil(longest_s / min(steps_s)) + 1) * min(steps_s)


def _track(run: Run, index: int) -> _Track:
    trace = run.trace(index)
    shares_of_range = np.clip(bins_seen(run, index) / run.task.profile.max_range_m, 0, 1)
    rule = run.record.collision_rule
    if rule == "either" and run.contacts[index] in (0, 1):
        rule = "contact" if run.contacts[index] else "sensed"
    collided = run.outcomes[index] == Outcome.COLLISION.value
    return _Track(
        outcome=OUTCOME_TITLES[run.outcomes[index]],
        failure=failure_titles(run.record.collision_rule).get(run.failures[index], ""),
        hit=printable(run.hits[index]),
        meeting=_meeting(run.failures[index], printable(run.hits[index]), rule if collided else "contact"),
        sensed=bool(collided and rule == "sensed"),
        place=str(_places(run.task, trace[-1:])[0]),
        rows=_packed(trace[:, :SCAN_AGE], "<f4"),
        bins=_packed(np.rint(shares_of_range * _FULL_RANGE), "<u2"),
    )


def _meeting(failure: str, obstacle: str, rule: CollisionRule) -> str:
    """Say what the robot came too close to or touched, or which mover came to it."""
    if failure == Failure.HIT_UNMAPPED.value:  # Any obstacle that it has is that of an earlier contact.
        return failure_titles(rule)[failure]
    if failure == Failure.STRUCK_BY_MOVER.value:
        return f"{obstacle or 'A mover'} {meeting_verb(rule)} the robot"
    return f"{meeting_verb(rule).capitalize()} {obstacle}" if obstacle else ""


def _packed(values: np.ndarray, dtype: str) -> str:
    return b64encode(values.astype(dtype).tobytes()).decode()


def _flat_rings(rings: Sequence[np.ndarray]) -> list[list[float]]:
    """Each ring as x, y, x, y and so on, to the centimetre."""
    return [ring.round(2).ravel().tolist() for ring in rings]
