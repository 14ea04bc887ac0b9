"""Scenario files, and the choice between a file's scenarios and sampled ones."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Callable, List, Mapping, Optional, Sequence, Sized, Tuple

import numpy as np
import shapely
from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from velodyne_eval.errors import InputError
from velodyne_eval.task.body import are_touching
from velodyne_eval.task.contract import Scenario
from velodyne_eval.task.key_groups import MAX_COORDINATE, MAX_MOVERS, MAX_SPEED
from velodyne_eval.task.movers import MAX_POINTS, Mover, discs_at, tracks_of, under_movers
from velodyne_eval.task.randomness import scramble
from velodyne_eval.task.sampling import sample_scenarios, sample_starts
from velodyne_eval.task.task import Task
from velodyne_eval.user_files import MAX_ENTRIES, YamlFile, explain, is_nothing

MAX_FILE_BYTES = 24 << 20
MAX_SCENARIOS = MAX_ENTRIES
_LARGEST_YAW = 2 * np.pi + 0.01  # A full turn, however it was rounded.
_ENTRY_KEYS = (
    "start",
    "goal",
    "boxes",
    "repeat",
    "first_repeat",
    "reference_time_s",
    "movers",
    "path",
    "speed_m_s",
    "radius_m",
    "loop",
)

_Refusal = Callable[[int, str], InputError]  # Makes the error for an entry's number and a cause.


class _Mover(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
    path: Tuple[Tuple[float, float], ...] = Field(min_length=1, max_length=MAX_POINTS)
    speed_m_s: float = Field(ge=0, le=MAX_SPEED)
    radius_m: Optional[float] = Field(default=None, ge=0.02, le=5)
    loop: bool = False

    def mover(self, usual_radius_m: float) -> Mover:
        """Return the entry as a mover."""
        return Mover(self.path, self.speed_m_s, self.radius_m or usual_radius_m, self.loop)


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
    start: Optional[Tuple[float, float, float]] = None
    goal: Tuple[float, float]
    boxes: Tuple[Tuple[float, float], ...] = ()
    movers: Tuple[_Mover, ...] = Field(default=(), max_length=MAX_MOVERS)
    repeat: int = Field(default=1, ge=1, le=MAX_SCENARIOS)
    first_repeat: int = Field(default=0, ge=0, le=MAX_SCENARIOS)  # Each repeat has noise of its own.
    reference_time_s: Optional[float] = Field(default=None, gt=0)

    @field_validator("start", "goal", mode="before")
    @classmethod
    def _check_length(cls, values: object, info: ValidationInfo) -> object:
        parts = ("x", "y", "yaw") if info.field_name == "start" else ("x", "y")
        if not isinstance(values, Sized) or isinstance(values, (str, dict)) or len(values) != len(parts):
            raise ValueError(f"Expected [{', '.join(parts)}]")
        return values

    @field_validator("boxes", "movers", mode="before")
    @classmethod
    def _read_nothing_as_empty(cls, listed: object) -> object:
        return () if is_nothing(listed) else listed

    def scenario(self, usual_radius_m: float) -> Scenario:
        """Return the entry as an unchecked scenario. Until one is drawn, a start that is left out is the origin."""
        movers = tuple(mover.mover(usual_radius_m) for mover in self.movers)
        return Scenario(
            self.start or (0, 0, 0), self.goal, self.boxes, movers=movers, reference_time_s=self.reference_time_s
        )


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid")
    scenarios: List[_Entry] = Field(min_length=1)


@dataclass(frozen=True)
class ScenarioSource:
    """Where a run's scenarios come from: scenario i is entry i of `listed` or, without a file, drawn from the seed."""

    seed: int
    listed: tuple[Scenario, ...] = ()
    draws_starts: bool = False  # Whether the file left out a start.
    skips_repeats: bool = False  # Whether the file gave a `first_repeat`.

    def take(self, task: Task, indices: Sequence[int]) -> list[Scenario]:
        """Return the scenarios with these indices."""
        if self.listed:
            return [self.listed[index] for index in indices]
        return sample_scenarios(task, self.seed, indices)

    @cached_property
    def units(self) -> np.ndarray | None:
        """For each episode, a number that only repeats of its scenario share. None if there are no repeats."""
        if not any(scenario.repeat for scenario in self.listed):
            return None
        numbers: dict[tuple[object, ...], int] = {}
        return np.array([numbers.setdefault(scenario.identity, len(numbers)) for scenario in self.listed])

    def digest(self) -> str | None:
        """Return a SHA-256 of the listed scenarios, however their file is written; None without a file."""
        if not self.listed:
            return None
        identities: list[object] = [scenario.identity for scenario in self.listed]
        reference_times_s = [scenario.reference_time_s for scenario in self.listed]
        if any(reference_times_s):
            identities.append(reference_times_s)
        if self.skips_repeats:
            identities.append([scenario.repeat for scenario in self.listed])
        return hashlib.sha256(repr(identities).encode()).hexdigest()


def load_scenarios(path: Path, task: Task, seed: int = 0) -> ScenarioSource:
    """Read and check a scenario file, with one scenario for each episode. The seed decides the starts left out."""
    document = YamlFile(path, MAX_FILE_BYTES, only_numbers=True)

    def refuse(index: int, cause: str) -> InputError:
        return document.error_at(("scenarios", index), f"scenario {index} (counting from 0) {cause}.")

    entries = document.checked(_File, ("scenarios", *_ENTRY_KEYS)).scenarios
    scenarios = _Checker(entries, task, refuse).checked(seed)
    return ScenarioSource(
        seed,
        scenarios,
        draws_starts=any(entry.start is None for entry in entries),
        skips_repeats=any(entry.first_repeat for entry in entries),
    )


def refusals(scenarios: Sequence[Scenario], task: Task) -> dict[int, str]:
    """Find the scenarios that a file may not hold. Return each one's place in the list, with the cause."""
    causes = {}
    entries = {}
    for place, scenario in enumerate(scenarios):
        try:
            entries[place] = _Entry.model_validate(scenario.entry())
        except ValidationError:
            causes[place] = "has a value beyond a file's limits"
    if entries:
        checker = _NotingChecker(list(entries.values()), task)
        checker.checked(seed=0)
        places = list(entries)
        causes.update({places[row]: cause for row, cause in checker.causes.items()})
    return causes


def parse_scenario(entry: Mapping[str, object], task: Task, seed: int = 0) -> Scenario:
    """Check one entry of a scenario file, given as a mapping, and return its scenario."""
    try:
        parsed = _Entry.model_validate(entry)
    except ValidationError as error:
        raise InputError(f"Scenario: {explain(error, _ENTRY_KEYS).cause}") from error
    if parsed.repeat > 1:
        raise InputError("Scenario: repeat is for a file. Here, reset once for each episode.")

    def refuse(index: int, cause: str) -> InputError:
        return InputError(f"The scenario {cause}.")

    (scenario,) = _Checker([parsed], task, refuse).checked(seed)
    return scenario


class _Checker:
    """Holds entries against the world, all at once. Its arrays have a row for each episode."""

    def __init__(self, entries: list[_Entry], task: Task, refuse: _Refusal) -> None:
        repeats = np.array([entry.repeat for entry in entries])
        if repeats.sum() > MAX_SCENARIOS:
            first_too_many = int(np.argmax(repeats.cumsum() > MAX_SCENARIOS))
            raise refuse(first_too_many, f"takes the file past {MAX_SCENARIOS:,} episodes with its repeat")
        self._task = task
        self._refuse = refuse
        self._entry_numbers = np.repeat(np.arange(len(entries)), repeats)
        self._entries = [entries[number] for number in self._entry_numbers.tolist()]
        self._scenarios = [entry.scenario(task.profile.mover_radius_m) for entry in self._entries]

    def checked(self, seed: int) -> tuple[Scenario, ...]:
        """Return the scenarios with their starts, shortest paths and repeats filled in, or refuse an entry."""
        task = self._task
        self._check_box_counts()
        starts = np.array([scenario.start for scenario in self._scenarios], float)
        goals = np.array([scenario.goal for scenario in self._scenarios])
        boxes = task.box_poses(self._scenarios)
        self._check_values(starts, goals, boxes)
        self._forbid(task.buried(goals, boxes, 0.0), "has its goal inside an obstacle")
        self._check_mover_paths()

        tracks = tracks_of([scenario.movers for scenario in self._scenarios])
        discs = discs_at(tracks, np.arange(len(tracks)), np.zeros(len(tracks)))
        rows = np.flatnonzero([entry.start is None for entry in self._entries])
        if len(rows):
            starts[rows] = sample_starts(task, scramble(seed, rows), goals[rows], boxes[rows], discs[rows])
            self._forbid(np.isnan(starts[:, 0]), "has a goal that no sampled start can reach. Give it a start")
        self._check_starts(starts, boxes, discs)
        self._check_boxes(boxes)

        lengths_m = task.shortest_paths(starts, goals, boxes)
        self._forbid(np.isinf(lengths_m), "has a goal that the robot cannot reach from its start")
        return self._completed(starts, lengths_m)

    def _forbid(self, is_wrong: np.ndarray | list[bool], cause: str) -> None:
        """Refuse the entry of the first episode that is wrong, if any is."""
        if np.any(is_wrong):
            raise self._refuse(int(self._entry_numbers[np.argmax(is_wrong)]), cause)

    def _check_box_counts(self) -> None:
        movable = len(self._task.box_models)
        cause = f"lists more boxes than the world's {movable}"
        if self._task.missing_boxes:
            cause += f"; it lacks {', '.join(self._task.missing_boxes)}"
        self._forbid([len(scenario.boxes) > movable for scenario in self._scenarios], cause)

    def _check_values(self, starts: np.ndarray, goals: np.ndarray, boxes: np.ndarray) -> None:
        values = np.hstack([starts, goals, boxes.reshape(len(starts), -1)])
        self._forbid(np.abs(values).max(axis=1) > MAX_COORDINATE, f"has a value beyond {MAX_COORDINATE:,}")
        self._forbid(
            np.abs(starts[:, 2]) > _LARGEST_YAW, "has a yaw of more than a full turn; it is in radians, not degrees"
        )

    def _check_mover_paths(self) -> None:
        blocked = [any(map(self._meets_an_obstacle, scenario.movers)) for scenario in self._scenarios]
        self._forbid(blocked, "has a mover whose path goes through an obstacle")

    def _meets_an_obstacle(self, mover: Mover) -> bool:
        line = shapely.linestrings([*mover.route, mover.route[-1]])  # A line needs two points, and a path may have one.
        return bool(self._task.fixed_outline.intersects(line))

    def _check_starts(self, starts: np.ndarray, boxes: np.ndarray, discs: np.ndarray) -> None:
        task = self._task
        profile = task.profile
        body_m = min(profile.robot_radius_m, profile.front_m, profile.rear_m)
        touching = task.buried(starts, boxes, body_m)
        if profile.footprint:
            touching = are_touching(task, starts, boxes)
        elif task.world.sampling_rectangles:  # The reference project's own area comes within 7 cm of its bookshelf.
            drawable = shapely.contains_xy(task.sampling_area, starts[:, 0], starts[:, 1])
            touching &= ~drawable | task.buried(starts, boxes, body_m, fixed=False)
        self._forbid(touching, "starts with the robot inside an obstacle")
        self._forbid(under_movers(starts, discs, profile.robot_radius_m), "has a mover that begins on top of the robot")

    def _check_boxes(self, boxes: np.ndarray) -> None:
        counts = np.array([len(scenario.boxes) for scenario in self._scenarios])
        is_listed = np.arange(boxes.shape[1]) < counts[:, None]
        is_inside = shapely.contains_xy(self._task.fixed_outline, boxes[..., 0], boxes[..., 1])
        self._forbid((is_inside & is_listed).any(axis=1), "puts a box inside an obstacle")

    def _completed(self, starts: np.ndarray, lengths_m: np.ndarray) -> tuple[Scenario, ...]:
        times_seen: Counter[tuple[object, ...]] = Counter()
        scenarios = []
        rows = zip(self._entries, self._scenarios, starts.tolist(), lengths_m.tolist())
        for entry, listed, (x, y, yaw), length_m in rows:
            start = (x, y, yaw)
            places = (start, listed.goal, listed.boxes, listed.movers)
            repeat = max(times_seen[places], entry.first_repeat)
            scenarios.append(replace(listed, start=start, shortest_path_m=length_m, repeat=repeat))
            times_seen[places] = repeat + 1
        return tuple(scenarios)


class _NotingChecker(_Checker):
    """Notes the first fault of every entry, and refuses none."""

    def __init__(self, entries: list[_Entry], task: Task) -> None:
        super().__init__(entries, task, lambda _, cause: InputError(cause))
        self.causes: dict[int, str] = {}  # By the episode's row.

    def _forbid(self, is_wrong: np.ndarray | list[bool], cause: str) -> None:
        for row in np.flatnonzero(is_wrong).tolist():
            self.causes.setdefault(row, cause)


def scenario_text(scenarios: Sequence[Scenario], heading: str, same_noise: bool = False) -> str:
    """Return a scenario file with one entry a line. It is YAML if it has a heading, and otherwise JSON.

    With `same_noise`, a repeat keeps its number, and so its noise, although the earlier ones may be left out.
    """
    entries = []
    for scenario in scenarios:
        number = {"first_repeat": scenario.repeat} if same_noise and scenario.repeat else {}
        entries.append(json.dumps({**scenario.entry(), **number}))
    if not heading:
        return '{"scenarios": [\n  ' + ",\n  ".join(entries) + "\n]}\n"
    lines = ["  - " + entry.replace('"', "") + "\n" for entry in entries]
    return f"# {heading}\nscenarios:\n" + "".join(lines)
