"""The one reader of run folders."""

from __future__ import annotations

import json
import sys
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping, Sequence

import numpy as np
from pydantic import ValidationError
from pydantic_core import from_json

from velodyne_eval.errors import InputError
from velodyne_eval.rollout.metrics import METRICS
from velodyne_eval.store.record import FORMAT, RunRecord
from velodyne_eval.task.contract import SCORED, Outcome, Scenario
from velodyne_eval.task.profile import Profile
from velodyne_eval.task.task import Task
from velodyne_eval.user_files import explain
from velodyne_eval.world.geometry import World

RECORD, EPISODES, TRACES, WORLD, REPORT = "run.json", "episodes.jsonl", "trajectories.f32", "world.json", "report.html"
# The numbers of episodes.jsonl, in the order of a report's table.
NUMBERS = tuple(dict.fromkeys(["return", "steps", "spl", *sorted(METRICS, key=lambda key: not METRICS[key].title)]))
_CHUNK = 512  # Lines that are held as dicts at one time.
_MIGRATIONS: dict[int, Callable[[dict[str, Any]], None]] = {}  # Each turns a record of that format into the next.


def read_record(folder: Path) -> RunRecord:
    try:
        stored = json.loads((folder / RECORD).read_bytes())
        if stored["format"] not in (*_MIGRATIONS, FORMAT):
            raise InputError(
                f"it has format {stored['format']}, and this version reads {FORMAT}. Upgrade velodyne_eval"
            )
        for version in range(stored["format"], FORMAT):
            _MIGRATIONS[version](stored)
        return RunRecord.model_validate(stored)
    except OSError as error:
        raise InputError(f"{folder} is not a run folder: cannot read {RECORD} ({error.strerror}).") from error
    except ValidationError as error:
        raise InputError(f"Cannot use {folder / RECORD}: {explain(error, Profile.model_fields)[1]}") from error
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise InputError(f"Cannot use {folder / RECORD}: {error}.") from error


def read_episodes(folder: Path) -> Iterator[tuple[dict[str, Any], int]]:
    """Each episode and its line's length in bytes. A torn last line, as a killed run leaves, is not an episode."""
    path = folder / EPISODES
    if not path.is_file():
        return
    with path.open("rb") as lines:
        for index, line in enumerate(lines):
            try:
                episode = from_json(line)
                if episode["episode"] != index or not {"outcome", "steps", "return"} <= episode.keys():
                    raise ValueError(f"expected a whole record of episode {index}")
            except (ValueError, LookupError, TypeError) as error:
                if not lines.read(1 << 16).strip():
                    return
                raise InputError(f"{path}, line {index + 1}, is damaged: {error}.") from error
            if line.endswith(b"\n"):
                yield episode, len(line)


def read_traces(folder: Path, record: RunRecord) -> np.ndarray:
    """Every trace, one after the other. Episode i has `steps + 1` rows."""
    path, width = folder / TRACES, len(record.trajectory_columns)
    rows = path.stat().st_size // (4 * width) if path.is_file() else 0
    return np.memmap(path, "<f4", "r", shape=(rows, width)) if rows else np.empty((0, width), np.float32)


class Run:
    """A stored run. Row i of each column is episode i, and a number that it lacks is NaN."""

    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder)
        self.record = read_record(self.folder)
        lines, boxes = (episode for episode, _ in read_episodes(self.folder)), len(self.record.profile.box_models)
        try:
            chunks = [_columns(chunk, boxes) for chunk in chain([[]], iter(lambda: list(islice(lines, _CHUNK)), []))]
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(f"{self.folder / EPISODES} is damaged: {error!r}.") from error
        self.outcomes, self.failures, self.places, numbers = (np.concatenate(part) for part in zip(*chunks))
        self.numbers = dict(zip(NUMBERS, numbers.T))
        self.counts = {each.value: int((self.outcomes == each.value).sum()) for each in Outcome}
        self.reached = self.outcomes == Outcome.GOAL.value
        self.scored = np.isin(self.outcomes, [each.value for each in SCORED])
        self.traces = read_traces(self.folder, self.record)
        self._row_ends = np.cumsum(self.numbers["steps"].astype(np.int64) + 1)
        self.traced = self._row_ends <= len(self.traces)  # Which episodes have their whole trace in the folder.
        stated = self.record.summary.counts if self.record.summary else self.counts
        if stated != self.counts:  # A folder that was copied only in part must not pass for the whole run.
            raise InputError(f"{self.folder} is damaged: {RECORD} counts {stated}, but {EPISODES} holds {self.counts}.")

    def __len__(self) -> int:
        return len(self.outcomes)

    @cached_property
    def task(self) -> Task:
        try:
            world = World.from_json((self.folder / WORLD).read_text(encoding="utf-8"))
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise InputError(f"Cannot read {self.folder / WORLD}: {error}.") from error
        return Task(self.record.profile, world)

    def scenario(self, index: int) -> Scenario:
        x, y, yaw, goal_x, goal_y, *boxes = self.places[index][np.isfinite(self.places[index])].tolist()
        return Scenario((x, y, yaw), (goal_x, goal_y), tuple(zip(boxes[::2], boxes[1::2])))

    def trace(self, index: int) -> np.ndarray:
        return np.asarray(self.traces[self._row_ends[index - 1] if index else 0 : self._row_ends[index]])

    def last_rows(self, indices: np.ndarray) -> np.ndarray:
        return np.asarray(self.traces[self._row_ends[indices] - 1])


def places_of(scenarios: Sequence[Mapping[str, Any]], boxes: int) -> np.ndarray:
    """A row for each scenario: start, goal, then x and y of so many boxes, infinite for one that it does not list."""
    unlisted = [(np.inf, np.inf)] * boxes
    rows = [
        [*chain(each["start"], each["goal"], *each["boxes"], *unlisted[len(each["boxes"]) :])] for each in scenarios
    ]
    return np.array(rows, np.float64).reshape(len(rows), 5 + 2 * boxes)


def _columns(chunk: Sequence[Mapping[str, Any]], boxes: int) -> tuple[np.ndarray, ...]:
    outcomes = np.array([sys.intern(episode["outcome"]) for episode in chunk], object)
    failures = np.array([sys.intern(episode.get("failure") or "") for episode in chunk], object)
    numbers = np.array([list(map(episode.get, NUMBERS)) for episode in chunk], np.float64)
    return outcomes, failures, places_of(chunk, boxes), numbers.reshape(len(chunk), len(NUMBERS))
