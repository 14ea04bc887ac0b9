"""Read a file of logged steps: JSON Lines, one step to a line."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import List, NamedTuple, Optional, Tuple

import numpy as np
from pydantic import BaseModel, FiniteFloat, ValidationError, field_validator

from velodyne_eval.errors import InputError
from velodyne_eval.task.contract import scan_azimuths
from velodyne_eval.user_files import explain, read_bytes

MAX_BYTES = 64 << 20
MAX_STEPS = 2000
_SCAN_FIELDS = "ranges", "angle_min", "angle_increment"


class _Step(BaseModel):
    first: bool
    pose: Tuple[FiniteFloat, FiniteFloat, FiniteFloat]
    goal: Tuple[FiniteFloat, FiniteFloat]
    command: Tuple[FiniteFloat, FiniteFloat]
    speed: Optional[Tuple[FiniteFloat, FiniteFloat]] = None
    ranges: Optional[List[Optional[float]]] = None  # Some writers of JSON put null for infinity.
    angle_min: Optional[FiniteFloat] = None
    angle_increment: Optional[FiniteFloat] = None
    state: Optional[List[FiniteFloat]] = None

    @field_validator("state", "command", mode="before")
    @classmethod
    def _flatten(cls, values: object) -> object:
        """Accept a batch of one, and a state that is a list of its frames."""
        if isinstance(values, list) and values and all(isinstance(row, list) for row in values):
            return [value for row in values for value in row]
        return values

    @property
    def fields(self) -> set[str]:
        return {name for name, value in self if value is not None}


class Scan(NamedTuple):
    """One logged scan."""

    angle_min_rad: float
    increment_rad: float
    ranges_m: np.ndarray  # Infinite where a beam has no return.

    @property
    def azimuths_rad(self) -> np.ndarray:
        return scan_azimuths(self.angle_min_rad, self.increment_rad, len(self.ranges_m))


@dataclass(frozen=True)
class StepLog:
    """The logged steps, with a row for each. What the log does not have is None."""

    path: Path
    sha256: str
    lines: list[int]  # Each step's line in the file.
    first: np.ndarray
    poses: np.ndarray
    goals: np.ndarray
    commands: np.ndarray
    speeds: np.ndarray | None
    scans: list[Scan] | None
    states: np.ndarray | None

    def __len__(self) -> int:
        return len(self.lines)

    def previous(self, values: np.ndarray) -> np.ndarray:
        """Return for each step the row of the step before it, and zeros at an episode's first."""
        return np.where(self.first[:, None], 0.0, np.roll(values, 1, axis=0))


def read_log(path: Path) -> StepLog:
    """Read the steps in a file, or raise `InputError` with the line that is wrong."""
    data = read_bytes(path, MAX_BYTES)
    numbered = enumerate(data.decode("utf-8-sig", "replace").split("\n"), start=1)
    texts = {number: text for number, text in numbered if text.strip()}
    if not 0 < len(texts) <= MAX_STEPS:
        raise InputError(f"{path} has {len(texts):,} lines, expected 1 to {MAX_STEPS:,} steps. A few dozen are enough.")
    steps_by_line = {number: _read_step(text, f"{path}, line {number}") for number, text in texts.items()}
    _require_alike(steps_by_line, path)
    steps = list(steps_by_line.values())
    fields = steps[0].fields
    return StepLog(
        path=path,
        sha256=hashlib.sha256(data).hexdigest(),
        lines=list(steps_by_line),
        first=np.array([step.first for step in steps]),
        poses=np.array([step.pose for step in steps]),
        goals=np.array([step.goal for step in steps]),
        commands=np.array([step.command for step in steps]),
        speeds=np.array([step.speed for step in steps]) if "speed" in fields else None,
        scans=list(map(_scan, steps)) if "ranges" in fields else None,
        states=np.array([step.state for step in steps]) if "state" in fields else None,
    )


def _read_step(text: str, place: str) -> _Step:
    try:
        entry = json.loads(text)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "it is nested too deeply")
        raise InputError(f"{place} is not JSON ({cause}). Write each step with json.dumps, on one line.") from error
    if not isinstance(entry, dict):
        raise InputError(f"{place} is not a JSON object. Write each step with json.dumps, on a line of its own.")
    try:
        step = _Step.model_validate(entry)
    except ValidationError as error:
        raise InputError(f"{place}: {explain(error, _Step.model_fields).cause}") from error
    missing = [name for name in _SCAN_FIELDS if name not in step.fields]
    if 0 < len(missing) < len(_SCAN_FIELDS):
        raise InputError(f"{place}: {missing[0]} is missing. A scan needs all of {', '.join(_SCAN_FIELDS)}.")
    if step.ranges == [] or step.state == []:
        raise InputError(f"{place}: {'ranges' if step.ranges == [] else 'state'} is empty.")
    return step


def _require_alike(steps_by_line: dict[int, _Step], path: Path) -> None:
    """Require that the log begins with an episode, and that every step has the same fields and size of state."""
    first_line, first_step = next(iter(steps_by_line.items()))
    fields = set().union(*(step.fields for step in steps_by_line.values()))
    if not first_step.first:
        raise InputError(f"{path}, line {first_line}: first is false. Begin the log at an episode's first step.")
    if not fields & {"ranges", "state"}:
        raise InputError(f"{path}, line {first_line}: both state and ranges are missing, so nothing can be checked.")
    size = len(first_step.state or ())
    for line, step in steps_by_line.items():
        if step.fields != fields:
            raise InputError(f"{path}, line {line}: {max(fields - step.fields)} is missing, which other lines have.")
        if step.state and len(step.state) != size:
            raise InputError(f"{path}, line {line}: state has {len(step.state)} values, but {size} in the first step.")


def _scan(step: _Step) -> Scan:
    ranges_m = np.array(step.ranges, np.float64)
    too_near = ranges_m == -np.inf  # By ROS's convention.
    ranges_m[~(ranges_m > 0)] = np.inf  # Drivers send zero or NaN for no return.
    ranges_m[too_near] = 0
    return Scan(step.angle_min or 0.0, step.angle_increment or 0.0, ranges_m)
