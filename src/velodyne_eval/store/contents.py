"""What a run folder holds, as columns, episodes and traces. `reader.Run` adds the checks, and is what others use."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path

import numpy as np

from velodyne_eval.rollout.episode import Episode
from velodyne_eval.rollout.metrics import METRICS
from velodyne_eval.store.columns import FIRST_BOX, GOAL, MOVERS_CHECKSUM, NUMBER_KEYS, RARE_METRICS, START, read_columns
from velodyne_eval.store.data_file import DataFile
from velodyne_eval.store.digests import damaged
from velodyne_eval.store.files import TRACES, WORLD
from velodyne_eval.store.record import RunRecord
from velodyne_eval.task.contract import SCORED, Outcome, Scenario
from velodyne_eval.task.task import Task
from velodyne_eval.world.geometry import World

_TRACE_TYPE = np.dtype("<f4")


class RunContents:
    """The episodes of a run folder. Row i of each column is episode i, and a number that it lacks is NaN."""

    def __init__(self, folder: Path, record: RunRecord, episodes_file: DataFile, most: int | None = None) -> None:
        self.folder = folder
        self.record = record
        self.episodes_file = episodes_file

        columns = read_columns(episodes_file, len(record.profile.box_models), most)
        self.outcomes = columns.outcomes
        self.failures = columns.failures  # An empty string where there is none.
        self.hits = columns.hits  # An empty string where there is none.
        self.places = columns.places  # As `places_of` gives them.
        self.line_bytes = columns.line_bytes
        self._numbers = dict(zip(NUMBER_KEYS, columns.numbers.T))

        self.steps = self.column("steps").astype(np.int64)
        self.returns = self.column("return")
        self.contacts = self.column("contact")  # 1 or 0, and NaN where contact was not judged.
        self.latencies_s = self.column("latency_s")
        self.unanswered_steps = self.column("unanswered_steps")
        self.clipped_steps = self.column("clipped_steps")
        self.sideways_steps = self.column("sideways_steps")
        self.metrics = {name: self.column(name) for name in METRICS}
        self.rare_metrics = [name for name in RARE_METRICS if np.isfinite(self.metrics[name]).any()]  # That it has.
        self.counts = {outcome.value: int((self.outcomes == outcome.value).sum()) for outcome in Outcome}
        self.reached = self.outcomes == Outcome.GOAL.value
        self.scored = np.isin(self.outcomes, [outcome.value for outcome in SCORED])
        self.traces = read_traces(folder, record)

        self._line_starts = np.cumsum(self.line_bytes) - self.line_bytes
        self._row_ends = np.cumsum(self.steps + 1)

    def __len__(self) -> int:
        return len(self.outcomes)

    @property
    def finished(self) -> int:
        """How many episodes ran to their end: all but an interrupted one."""
        return len(self) - self.counts[Outcome.INTERRUPTED.value]

    @cached_property
    def task(self) -> Task:
        """The task that was played, made from the stored profile and the folder's own copy of the world."""
        path = self.folder / WORLD
        try:
            return Task(self.record.profile, World.from_json(path.read_text(encoding="utf-8")))
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise damaged(path, repr(error)) from error

    @cached_property
    def scenario_ids(self) -> np.ndarray:
        """For each episode, a number that only repeats of its scenario have in common."""
        if not self.record.scenarios.path:
            return np.arange(len(self))
        places = self.places + 0.0  # This turns -0.0 into 0.0.
        _, scenario_ids = np.unique(places, axis=0, return_inverse=True)
        return np.asarray(scenario_ids).reshape(-1)

    def column(self, key: str) -> np.ndarray:
        """Return one number of every episode, by its key in `episodes.jsonl`, such as an entry of `NUMBERS`."""
        return self._numbers[key]

    def episode(self, index: int) -> Episode:
        """Read one episode from the folder."""
        return Episode.from_line(self.line(index), self.trace(index).tobytes())

    def scenario(self, index: int) -> Scenario:
        """Return an episode's scenario. This reads the folder only if it has movers or a reference time."""
        places = self.places[index]
        if places[MOVERS_CHECKSUM] or np.isfinite(self.column("reference_time_s")[index]):
            return self.episode(index).scenario
        x, y, yaw = places[START].tolist()
        goal_x, goal_y = places[GOAL].tolist()
        box_places = places[FIRST_BOX:].reshape(-1, 2).tolist()
        boxes = tuple((box_x, box_y) for box_x, box_y in box_places if box_x != np.inf)
        repeat = int(np.nan_to_num(self.column("repeat")[index]))
        return Scenario((x, y, yaw), (goal_x, goal_y), boxes, repeat=repeat)

    def line(self, index: int) -> bytes:
        """Read an episode's line of `episodes.jsonl`."""
        with self.episodes_file.open() as file:
            file.seek(int(self._line_starts[index]))
            return file.readline()

    def trace(self, index: int) -> np.ndarray:
        """Return an episode's trace: a row for the reset, and one for each step."""
        end = self._row_ends[index]
        return np.asarray(self.traces[end - self.steps[index] - 1 : end])

    def last_rows(self, indices: np.ndarray) -> np.ndarray:
        """Return the last row of each of these episodes' traces."""
        return np.asarray(self.traces[self._row_ends[indices] - 1])


def row_bytes(record: RunRecord) -> int:
    """Return the size of one row of `trajectories.f32`."""
    return _TRACE_TYPE.itemsize * len(record.trajectory_columns)


def read_traces(folder: Path, record: RunRecord) -> np.ndarray:
    """Map every trace into memory, one after the other. Episode i has `steps + 1` rows."""
    path = folder / TRACES
    rows = path.stat().st_size // row_bytes(record)
    width = len(record.trajectory_columns)
    if not rows:  # An empty file cannot be mapped.
        return np.empty((0, width), _TRACE_TYPE)
    return np.memmap(path, _TRACE_TYPE, "r", shape=(rows, width))
