"""Scenario files, and the choice between a file's scenarios and sampled ones."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Callable, List, Mapping, Optional, Sequence, Tuple

import numpy as np
import shapely
from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from velodyne_eval.errors import InputError
from velodyne_eval.task.contract import Scenario
from velodyne_eval.task.movers import MAX_POINTS, Mover, discs_at, tracks_of, under_movers
from velodyne_eval.task.profile import MAX_MOVERS
from velodyne_eval.task.randomness import scramble
from velodyne_eval.task.sampling import sample_scenarios, sample_starts
from velodyne_eval.task.task import Task
from velodyne_eval.user_files import MAX_ENTRIES, YamlFile, explain, is_nothing

MAX_FILE_BYTES = 24 << 20
MAX_SCENARIOS = MAX_ENTRIES
MAX_COORDINATE = 10_000
_KEYS = ("scenarios", "start", "goal", "boxes", "repeat", "movers", "path", "speed_m_s", "radius_m")


class _Mover(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
    path: Tuple[Tuple[float, float], ...] = Field(min_length=1, max_length=MAX_POINTS)
    speed_m_s: float = Field(ge=0, le=10)
    radius_m: Optional[float] = Field(default=None, ge=0.02, le=5)


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
    start: Optional[Tuple[float, float, float]] = None
    goal: Tuple[float, float]
    boxes: Tuple[Tuple[float, float], ...] = ()
    movers: Tuple[_Mover, ...] = Field(default=(), max_length=MAX_MOVERS)
    repeat: int = Field(default=1, ge=1, le=MAX_SCENARIOS)

    @field_validator("start", "goal", mode="before")
    @classmethod
    def _check_length(cls, values: Any, info: ValidationInfo) -> Any:
        parts = ("x", "y", "yaw")[: 3 if info.field_name == "start" else 2]
        if not hasattr(values, "__len__") or isinstance(values, (str, dict)) or len(values) != len(parts):
            raise ValueError(f"Expected [{', '.join(parts)}]")
        return values

    @field_validator("boxes", "movers", mode="before")
    @classmethod
    def _read_nothing_as_none(cls, listed: Any) -> Any:
        return () if is_nothing(listed) else listed

    def scenario(self, usual_radius_m: float) -> Scenario:
        movers = tuple(Mover(each.path, each.speed_m_s, each.radius_m or usual_radius_m) for each in self.movers)
        return Scenario(self.start or (0, 0, 0), self.goal, self.boxes, movers=movers)


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid")
    scenarios: List[_Entry] = Field(min_length=1)


@dataclass(frozen=True)
class ScenarioSource:
    """Scenario i is entry i of `listed` or, without a file, drawn from the seed."""

    seed: int
    listed: tuple[Scenario, ...] = ()
    draws_starts: bool = False  # Whether the file left out a start.

    def take(self, task: Task, indices: Sequence[int]) -> list[Scenario]:
        return [self.listed[i] for i in indices] if self.listed else sample_scenarios(task, self.seed, indices)

    @cached_property
    def units(self) -> np.ndarray | None:
        """For each episode, a number that only repeats of its scenario share. None if there are no repeats."""
        if not any(each.repeat for each in self.listed):
            return None
        numbers: dict[Any, int] = {}
        return np.array([numbers.setdefault(each.identity, len(numbers)) for each in self.listed])

    def digest(self) -> str | None:
        """Equal for files that list the same scenarios, however they are written; None without a file."""
        entries = [each.identity for each in self.listed]
        return hashlib.sha256(repr(entries).encode()).hexdigest() if entries else None


def load_scenarios(path: Path, task: Task, seed: int = 0) -> ScenarioSource:
    """One scenario for each episode. The seed decides the starts that the file leaves out."""
    document = YamlFile(path, MAX_FILE_BYTES, only_numbers=True)

    def refuse(index: int, cause: str) -> InputError:
        return document.error_at(("scenarios", index), f"scenario {index} (counting from 0) {cause}.")

    entries = document.checked(_File, _KEYS).scenarios
    return ScenarioSource(seed, _checked(entries, task, seed, refuse), any(each.start is None for each in entries))


def parse_scenario(entry: Mapping[str, Any], task: Task, seed: int = 0) -> Scenario:
    """One entry of a scenario file, given as a mapping."""
    try:
        entries = [_Entry.model_validate(entry)]
    except ValidationError as error:
        raise InputError(f"Scenario: {explain(error, _KEYS[1:])[1]}") from error
    if entries[0].repeat > 1:
        raise InputError("Scenario: repeat is for a file. Here, reset once for each episode.")
    return _checked(entries, task, seed, lambda _, cause: InputError(f"The scenario {cause}."))[0]


def _checked(
    entries: list[_Entry], task: Task, seed: int, refuse: Callable[[int, str], InputError]
) -> tuple[Scenario, ...]:
    counts = np.array([entry.repeat for entry in entries])
    if counts.sum() > MAX_SCENARIOS:
        last = int(np.argmax(counts.cumsum() > MAX_SCENARIOS))
        raise refuse(last, f"takes the file past {MAX_SCENARIOS:,} episodes with its repeat")
    sources = np.repeat(np.arange(len(entries)), counts)  # The entry of each episode.

    def forbid(found: Any, cause: str) -> None:
        if np.any(found):
            raise refuse(int(sources[np.argmax(found)]), cause)

    scenarios = [entries[i].scenario(task.profile.mover_radius_m) for i in sources.tolist()]
    movable = len(task.box_models)
    missing = f"; it lacks {', '.join(task.missing_boxes)}" if task.missing_boxes else ""
    forbid([len(each.boxes) > movable for each in scenarios], f"lists more boxes than the world's {movable}{missing}")
    starts, goals = np.array([each.start for each in scenarios], float), np.array([each.goal for each in scenarios])
    boxes = task.box_poses(scenarios)
    values = np.hstack([starts, goals, boxes.reshape(len(scenarios), -1)])
    forbid(np.abs(values).max(axis=1) > MAX_COORDINATE, f"has a value beyond {MAX_COORDINATE:,}")
    forbid(np.abs(starts[:, 2]) > 2 * np.pi + 0.01, "has a yaw of more than a full turn; it is in radians, not degrees")
    forbid(task.buried(goals, boxes, 0.0), "has its goal inside an obstacle")
    tracks = tracks_of([each.movers for each in scenarios])
    discs = discs_at(tracks, np.arange(len(tracks)), np.zeros(len(tracks)))
    forbid([_crosses_a_wall(task, each) for each in scenarios], "has a mover whose path goes through an obstacle")
    open_ = np.flatnonzero([entries[i].start is None for i in sources])
    if len(open_):
        starts[open_] = sample_starts(task, scramble(seed, open_), goals[open_], boxes[open_], discs[open_])
        forbid(np.isnan(starts[:, 0]), "has a goal that no sampled start can reach. Give it a start")
    body_m = min(task.profile.robot_radius_m, task.profile.robot_front_m, task.profile.robot_rear_m)
    touching = task.buried(starts, boxes, body_m)
    if task.world.sampling_rectangles:  # The reference project's own area comes within 7 cm of its bookshelf.
        drawable = shapely.contains_xy(task.sampling_area, starts[:, 0], starts[:, 1])
        touching &= ~drawable | task.buried(starts, boxes, body_m, fixed=False)
    forbid(touching, "starts with the robot inside an obstacle")
    forbid(under_movers(starts, discs, task.profile.robot_radius_m), "has a mover that begins on top of the robot")
    listed = np.arange(movable) < np.array([[len(each.boxes)] for each in scenarios])
    walled = shapely.contains_xy(task.fixed_outline, boxes[..., 0], boxes[..., 1])
    forbid((walled & listed).any(axis=1), "puts a box inside an obstacle")
    lengths = task.shortest_paths(starts, goals, boxes)
    forbid(np.isinf(lengths), "has a goal that the robot cannot reach from its start")
    seen: Counter[Any] = Counter()
    checked = []
    for each, (x, y, yaw), length in zip(scenarios, starts.tolist(), lengths.tolist()):
        same = (x, y, yaw), each.goal, each.boxes, each.movers
        checked.append(Scenario(*same[:3], length, seen[same], each.movers))
        seen[same] += 1
    return tuple(checked)


def _crosses_a_wall(task: Task, scenario: Scenario) -> bool:
    paths = (shapely.linestrings([*mover.path, mover.path[-1]]) for mover in scenario.movers)
    return any(task.fixed_outline.intersects(path) for path in paths)


def scenario_text(scenarios: Sequence[Scenario], heading: str) -> str:
    """A scenario file with one entry a line. It is JSON, and so also YAML, unless it has a heading."""
    entries = [json.dumps(each.entry()) for each in scenarios]
    if not heading:
        return '{"scenarios": [\n  ' + ",\n  ".join(entries) + "\n]}\n"
    return f"# {heading}\nscenarios:\n" + "".join("  - " + entry.replace('"', "") + "\n" for entry in entries)
