"""Scenario files, and the choice between a file's scenarios and sampled ones."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Callable, List, Mapping, Sequence, Tuple

import numpy as np
import shapely
from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from velodyne_eval.errors import InputError
from velodyne_eval.task.contract import Scenario
from velodyne_eval.task.sampling import sample_scenarios
from velodyne_eval.task.task import Task
from velodyne_eval.user_files import MAX_ENTRIES, YamlFile, explain

MAX_FILE_BYTES = 24 << 20
MAX_SCENARIOS = MAX_ENTRIES
MAX_COORDINATE = 10_000
_KEYS = ("scenarios", "start", "goal", "boxes")


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
    start: Tuple[float, float, float]
    goal: Tuple[float, float]
    boxes: Tuple[Tuple[float, float], ...] = ()

    @field_validator("start", "goal", mode="before")
    @classmethod
    def _check_length(cls, values: Any, info: ValidationInfo) -> Any:
        parts = ("x", "y", "yaw")[: 3 if info.field_name == "start" else 2]
        if not hasattr(values, "__len__") or isinstance(values, (str, dict)) or len(values) != len(parts):
            raise ValueError(f"Expected [{', '.join(parts)}]")
        return values

    @field_validator("boxes", mode="before")
    @classmethod
    def _read_nothing_as_no_boxes(cls, boxes: Any) -> Any:
        return () if boxes is None or (isinstance(boxes, str) and boxes in ("", "null", "~")) else boxes


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid")
    scenarios: List[_Entry] = Field(min_length=1)


@dataclass(frozen=True)
class ScenarioSource:
    """Scenario i is entry i of `listed` or, without a file, drawn from the seed."""

    seed: int
    listed: tuple[Scenario, ...] = ()

    def take(self, task: Task, indices: Sequence[int]) -> list[Scenario]:
        return [self.listed[i] for i in indices] if self.listed else sample_scenarios(task, self.seed, indices)

    def digest(self) -> str | None:
        """Equal for files that list the same scenarios, however they are written; None without a file."""
        entries = [(each.start, each.goal, each.boxes) for each in self.listed]
        return hashlib.sha256(repr(entries).encode()).hexdigest() if entries else None


def load_scenarios(path: Path, task: Task) -> tuple[Scenario, ...]:
    document = YamlFile(path, MAX_FILE_BYTES)

    def refuse(index: int, cause: str) -> InputError:
        return document.error_at(("scenarios", index), f"scenario {index} (counting from 0) {cause}.")

    return _checked(document.checked(_File, _KEYS).scenarios, task, refuse)


def parse_scenario(entry: Mapping[str, Any], task: Task) -> Scenario:
    """One entry of a scenario file, given as a mapping."""
    try:
        entries = [_Entry.model_validate(entry)]
    except ValidationError as error:
        raise InputError(f"Scenario: {explain(error, _KEYS[1:])[1]}") from error
    return _checked(entries, task, lambda _, cause: InputError(f"The scenario {cause}."))[0]


def _checked(entries: list[_Entry], task: Task, refuse: Callable[[int, str], InputError]) -> tuple[Scenario, ...]:
    def forbid(found: Any, cause: str) -> None:
        if np.any(found):
            raise refuse(int(np.argmax(found)), cause)

    scenarios = [Scenario(entry.start, entry.goal, entry.boxes) for entry in entries]
    movable = len(task.box_models)
    missing = f"; it lacks {', '.join(task.missing_boxes)}" if task.missing_boxes else ""
    forbid([len(each.boxes) > movable for each in scenarios], f"lists more boxes than the world's {movable}{missing}")
    starts, goals = np.array([each.start for each in scenarios]), np.array([each.goal for each in scenarios])
    boxes = task.box_poses(scenarios)
    values = np.hstack([starts, goals, boxes.reshape(len(scenarios), -1)])
    forbid(np.abs(values).max(axis=1) > MAX_COORDINATE, f"has a value beyond {MAX_COORDINATE:,}")
    forbid(np.abs(starts[:, 2]) > 2 * np.pi + 0.01, "has a yaw of more than a full turn; it is in radians, not degrees")
    body_m = min(task.profile.robot_radius_m, task.profile.robot_front_m, task.profile.robot_rear_m)
    touching = task.buried(starts, boxes, body_m)
    if task.world.sampling_rectangles:  # The reference project's own area comes within 7 cm of its bookshelf.
        drawable = shapely.contains_xy(task.sampling_area, starts[:, 0], starts[:, 1])
        touching &= ~drawable | task.buried(starts, boxes, body_m, fixed=False)
    forbid(touching, "starts with the robot inside an obstacle")
    forbid(task.buried(goals, boxes, 0.0), "has its goal inside an obstacle")
    listed = np.arange(movable) < np.array([[len(each.boxes)] for each in scenarios])
    walled = shapely.contains_xy(task.fixed_outline, boxes[..., 0], boxes[..., 1])
    forbid((walled & listed).any(axis=1), "puts a box inside an obstacle")
    lengths = task.shortest_paths(starts, goals, boxes)
    forbid(np.isinf(lengths), "has a goal that the robot cannot reach from its start")
    return tuple(replace(each, shortest_path_m=length) for each, length in zip(scenarios, lengths.tolist()))


def scenario_text(scenarios: Sequence[Scenario], heading: str) -> str:
    """A scenario file with one entry a line. It is JSON, and so also YAML, unless it has a heading."""
    entries = [json.dumps({"start": each.start, "goal": each.goal, "boxes": each.boxes}) for each in scenarios]
    if not heading:
        return '{"scenarios": [\n  ' + ",\n  ".join(entries) + "\n]}\n"
    return f"# {heading}\nscenarios:\n" + "".join("  - " + entry.replace('"', "") + "\n" for entry in entries)
