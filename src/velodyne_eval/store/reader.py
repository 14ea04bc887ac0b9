"""The one reader of run folders. It hands out nothing that it has not checked."""

from __future__ import annotations

import itertools
import json
import sys
import zlib
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any, Iterable, Iterator, Mapping, Sequence

import numpy as np
from pydantic import ValidationError
from pydantic_core import from_json, to_json

from velodyne_eval.errors import InputError
from velodyne_eval.rollout.episode import Episode
from velodyne_eval.rollout.metrics import METRICS
from velodyne_eval.store import format_1
from velodyne_eval.store.digests import damaged, hash_file, record_digest
from velodyne_eval.store.files import EPISODES, RECORD, TRACES, WORLD
from velodyne_eval.store.record import FORMAT, RunRecord, Status
from velodyne_eval.task.contract import SCORED, Outcome, Scenario
from velodyne_eval.task.movers import Mover
from velodyne_eval.task.profile import Profile
from velodyne_eval.task.task import Task
from velodyne_eval.user_files import explain
from velodyne_eval.world.geometry import World

# The numbers of episodes.jsonl, in the order of a report's table.
NUMBERS = tuple(dict.fromkeys(["return", "steps", "spl", *sorted(METRICS, key=lambda key: not METRICS[key].title)]))
_COLUMNS = (*NUMBERS, "contact", "repeat", "latency_s", "unanswered_steps", "clipped_steps")
_CHUNK = 512  # Lines that are held as dicts at one time.
_MIGRATIONS = {1: format_1.migrate}  # Each turns a record of that format into one of the next.


def read_record(folder: Path) -> RunRecord:
    path = folder / RECORD
    try:
        stored = json.loads(path.read_bytes())
        version = stored["format"]
        if version not in (*_MIGRATIONS, FORMAT):
            raise InputError(f"{path} has format {version}; this version reads up to {FORMAT}. Upgrade velodyne_eval.")
        if (version > 1 or "files" in stored) and stored["sha256"] != record_digest(stored):
            raise damaged(path, "it fails its own checksum")
        for older in range(version, FORMAT):
            _MIGRATIONS[older](stored)
        return RunRecord.model_validate(stored)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{folder} is not a run folder: cannot read {RECORD} ({error.strerror}).") from error
    except ValidationError as error:
        raise damaged(path, explain(error, Profile.model_fields)[1].rstrip(".")) from error
    except KeyError as error:
        raise damaged(path, f"{error} is missing") from error
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise damaged(path, str(error)) from error


class Run:
    """A stored run. Row i of each column is episode i, and a number that it lacks is NaN.

    `first` is for the process that has just written the folder: it reads only so many episodes, and no digest.
    """

    def __init__(self, folder: Path | str, first: int | None = None) -> None:
        self.folder = Path(folder)
        try:
            self._read(first)
        except OSError as error:
            raise damaged(Path(error.filename or folder), str(error.strerror).lower()) from error

    def _read(self, first: int | None) -> None:
        # A run that is going stores each write's digests before the write, so sizes are taken before the record.
        sizes = {path.name: path.stat().st_size for name in (EPISODES, TRACES) for path in self.folder.glob(name)}
        self.record = read_record(self.folder)
        size_bytes = self._verify(sizes) if first is None and self.record.files else sizes.get(EPISODES, 0)
        boxes, chunks = len(self.record.profile.box_models), []
        with (self.folder / EPISODES).open("rb") as file:
            lines = islice(_whole_lines(file, size_bytes), first)
            try:
                for start in itertools.count(0, _CHUNK):
                    chunks.append(_columns(list(islice(lines, _CHUNK)), start, boxes))
                    if len(chunks[-1][0]) < _CHUNK:
                        break
            except (ValueError, LookupError, TypeError) as error:
                raise damaged(self.folder / EPISODES, f"from line {start + 1} on, {error!r}") from error
        words, self.places, numbers, self.line_bytes = (np.concatenate(part) for part in zip(*chunks))
        self.outcomes, self.failures, self.hits = words.T
        self._line_starts = np.cumsum(self.line_bytes) - self.line_bytes
        self.numbers = dict(zip(_COLUMNS, numbers.T))
        self.steps = self.numbers["steps"].astype(np.int64)
        self.returns = self.numbers["return"]
        self.contacts = self.numbers["contact"]  # 1 or 0, and NaN where contact was not judged.
        self.latencies_s = self.numbers["latency_s"]
        self.unanswered_steps = self.numbers["unanswered_steps"]
        self.clipped_steps = self.numbers["clipped_steps"]
        self.metrics = {name: self.numbers[name] for name in METRICS}
        self.counts = {each.value: int((self.outcomes == each.value).sum()) for each in Outcome}
        self.reached = self.outcomes == Outcome.GOAL.value
        self.scored = np.isin(self.outcomes, [each.value for each in SCORED])
        self.traces = read_traces(self.folder, self.record)
        self._row_ends = np.cumsum(self.numbers["steps"].astype(np.int64) + 1)
        if not self.record.files:
            format_1.check(self)

    def _verify(self, sizes: Mapping[str, int]) -> int:
        """Return how many bytes of episodes are vouched for. A kill can leave a part of the last write."""
        record = self.record
        latest = record.files_next or record.files
        landed = all(sizes.get(name, 0) >= latest[name].size_bytes for name in (EPISODES, TRACES))
        trusted = latest if landed else record.files
        for name, expected in trusted.items():
            path = self.folder / name
            found = hash_file(path, expected.size_bytes).digest()
            if found.size_bytes < expected.size_bytes:
                raise damaged(path, f"it has {found.size_bytes:,} bytes, and {RECORD} says {expected.size_bytes:,}")
            if found != expected:
                raise damaged(path, f"it fails its checksum in {RECORD}")
            with path.open("rb") as file:
                file.seek(latest[name].size_bytes)
                rest = file.read(max(sizes.get(name, path.stat().st_size) - latest[name].size_bytes, 0))
            torn = name == EPISODES and record.status is not Status.COMPLETE and b"\n" not in rest
            if rest and not torn:
                raise damaged(path, f"it is {len(rest):,} bytes longer than {RECORD} says")
        return trusted[EPISODES].size_bytes

    def __len__(self) -> int:
        return len(self.outcomes)

    @property
    def finished(self) -> int:
        """How many episodes ran to their end: all but an interrupted one."""
        return len(self) - self.counts["interrupted"]

    def column(self, key: str) -> np.ndarray:
        """Return one number of every episode, by its key in `episodes.jsonl`, such as an entry of `NUMBERS`."""
        return self.numbers[key]

    def episode(self, index: int) -> Episode:
        """Read one episode from the folder."""
        return Episode.from_line(self.line(index), self.trace(index).tobytes())

    @cached_property
    def task(self) -> Task:
        try:
            return Task(self.record.profile, World.from_json((self.folder / WORLD).read_text(encoding="utf-8")))
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise damaged(self.folder / WORLD, repr(error)) from error

    @cached_property
    def units(self) -> np.ndarray:
        """For each episode, a number that only repeats of its scenario share."""
        if not self.record.scenarios.path:
            return np.arange(len(self))
        return np.unique(self.places + 0.0, axis=0, return_inverse=True)[1].reshape(-1)

    def scenario(self, index: int) -> Scenario:
        x, y, yaw, goal_x, goal_y, has_movers, *boxes = self.places[index][np.isfinite(self.places[index])].tolist()
        repeat = int(np.nan_to_num(self.numbers["repeat"][index]))
        movers = tuple(map(Mover.of, from_json(self.line(index))["movers"])) if has_movers else ()
        return Scenario((x, y, yaw), (goal_x, goal_y), tuple(zip(boxes[::2], boxes[1::2])), None, repeat, movers)

    def line(self, index: int) -> bytes:
        with (self.folder / EPISODES).open("rb") as file:
            file.seek(self._line_starts[index])
            return file.readline()

    def trace(self, index: int) -> np.ndarray:
        return np.asarray(self.traces[self._row_ends[index - 1] if index else 0 : self._row_ends[index]])

    def last_rows(self, indices: np.ndarray) -> np.ndarray:
        return np.asarray(self.traces[self._row_ends[indices] - 1])


def read_traces(folder: Path, record: RunRecord) -> np.ndarray:
    """Every trace, one after the other. Episode i has `steps + 1` rows."""
    width = len(record.trajectory_columns)
    rows = (folder / TRACES).stat().st_size // (4 * width)
    return np.memmap(folder / TRACES, "<f4", "r", shape=(rows, width)) if rows else np.empty((0, width), np.float32)


def places_of(scenarios: Sequence[Mapping[str, Any]], boxes: int) -> np.ndarray:
    """A row for each scenario's entry: start, goal, a checksum of its movers or 0, then x and y of so many boxes.

    A box that it does not list is infinite.
    """
    unlisted, rows = [(np.inf, np.inf)] * boxes, []
    for each in scenarios:
        movers = 1 + zlib.crc32(to_json(each["movers"])) if "movers" in each else 0
        rows.append([*chain(each["start"], each["goal"], [movers], *each["boxes"], *unlisted[len(each["boxes"]) :])])
    return np.array(rows, np.float64).reshape(len(rows), 6 + 2 * boxes)


def _whole_lines(file: Iterable[bytes], size_bytes: int) -> Iterator[bytes]:
    """A torn last line, as a killed run leaves, is not an episode."""
    for line in file:
        size_bytes -= len(line)
        if size_bytes < 0 or not line.endswith(b"\n"):
            return
        yield line


def _columns(lines: Sequence[bytes], first: int, boxes: int) -> tuple[np.ndarray, ...]:
    chunk = [from_json(line) for line in lines]
    for index, each in enumerate(chunk, start=first):
        if each["episode"] != index or not Outcome(each["outcome"]) or each["steps"] < 0 or each["return"] is None:
            raise ValueError(f"expected a whole record of episode {index}")
    words = [[sys.intern(each.get(key) or "") for key in ("outcome", "failure", "hit")] for each in chunk]
    numbers = np.array([list(map(each.get, _COLUMNS)) for each in chunk], np.float64).reshape(-1, len(_COLUMNS))
    return np.array(words, object).reshape(-1, 3), places_of(chunk, boxes), numbers, np.array([*map(len, lines)], int)
