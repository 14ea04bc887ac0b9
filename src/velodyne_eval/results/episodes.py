"""A stored run's episodes as columns, with their traces and their task."""

from __future__ import annotations

from collections import Counter
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any, Mapping, Sequence

import numpy as np

from velodyne_eval.errors import InputError
from velodyne_eval.results.run_folder import EPISODES, Run, read_episodes
from velodyne_eval.task.contract import SCORED, Outcome, Scenario
from velodyne_eval.task.task import Task

# Each metric's key in episodes.jsonl, its title, and the decimals that are worth showing.
METRICS = {
    "return": ("Return", 1),
    "steps": ("Length (steps)", 1),
    "spl": ("SPL", 3),
    "time_to_goal_s": ("Time to goal (s)", 1),
    "path_length_m": ("Path length (m)", 2),
    "min_clearance_m": ("Least clearance (m)", 2),
    "near_obstacle_share": ("Share of time near obstacles", 3),
    "linear_change_m_s": ("Linear change per step (m/s)", 3),
    "angular_change_rad_s": ("Angular change per step (rad/s)", 3),
}
NUMBERS = (*METRICS, "goal_distance_m", "shortest_path_m")
_CHUNK = 512


class Episodes:
    """Row i is episode i. A number that an episode lacks is NaN. `limit` reads only the first so many."""

    def __init__(self, folder: Path | str, limit: int | None = None) -> None:
        self.run = Run(folder)
        self.header, self.folder = self.run.header, self.run.folder
        lines = islice((episode for episode, _ in read_episodes(self.folder)), limit)
        try:
            boxes = len(self.header["contract"]["profile"]["box_models"])
            chunks = [_columns(chunk, boxes) for chunk in chain([[]], iter(lambda: list(islice(lines, _CHUNK)), []))]
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(f"{self.folder / EPISODES} is damaged: {error!r}.") from error
        self.outcomes, self.failures, self.places, numbers = (np.concatenate(part) for part in zip(*chunks))
        self.numbers = dict(zip(NUMBERS, numbers.T))
        self.counts = {**dict.fromkeys((each.value for each in Outcome), 0), **Counter(self.outcomes.tolist())}
        self.reached = self.outcomes == Outcome.GOAL.value
        self.scored = np.isin(self.outcomes, [each.value for each in SCORED])
        self._row_ends = np.cumsum(self.numbers["steps"].astype(np.int64) + 1)
        if limit is None:
            self._require_all_there()

    def __len__(self) -> int:
        return len(self.outcomes)

    @cached_property
    def task(self) -> Task:
        return Task(self.run.profile, self.run.world)

    def scenario(self, index: int) -> Scenario:
        x, y, yaw, goal_x, goal_y, *boxes = self.places[index][np.isfinite(self.places[index])].tolist()
        return Scenario((x, y, yaw), (goal_x, goal_y), tuple(zip(boxes[::2], boxes[1::2])))

    @cached_property
    def traced(self) -> np.ndarray:
        """Which episodes have their whole trace in the folder."""
        return np.asarray(self._row_ends <= len(self.run.traces))

    def trace(self, index: int) -> np.ndarray:
        return np.asarray(self.run.traces[self._row_ends[index - 1] if index else 0 : self._row_ends[index]])

    def last_rows(self, indices: np.ndarray) -> np.ndarray:
        return np.asarray(self.run.traces[self._row_ends[indices] - 1])

    def _require_all_there(self) -> None:
        """A folder that was copied only in part must not pass for the run that its header describes."""
        summary = self.header["summary"]
        if summary and any(summary.get(outcome) != count for outcome, count in self.counts.items()):
            stated = ", ".join(f"{summary.get(outcome)} {outcome}" for outcome in self.counts)
            found = ", ".join(map(str, self.counts.values()))
            raise InputError(f"{self.folder} is damaged: run.json counts {stated}, but {EPISODES} holds {found}.")


def places_of(scenarios: Sequence[Mapping[str, Any]], boxes: int) -> np.ndarray:
    """A row for each scenario: start, goal, then x and y of so many boxes, infinite for one that it does not list."""
    unlisted = [(np.inf, np.inf)] * boxes
    rows = [
        [*chain(each["start"], each["goal"], *each["boxes"], *unlisted[len(each["boxes"]) :])] for each in scenarios
    ]
    return np.array(rows, np.float64).reshape(len(rows), 5 + 2 * boxes)


def _columns(chunk: Sequence[Mapping[str, Any]], boxes: int) -> tuple[np.ndarray, ...]:
    outcomes, failures = np.empty((2, len(chunk)), object)
    words: dict[str, str] = {}  # One string for each distinct word, however many episodes there are.
    for i, episode in enumerate(chunk):
        outcome, failure = episode["outcome"], episode.get("failure") or ""
        outcomes[i], failures[i] = words.setdefault(outcome, outcome), words.setdefault(failure, failure)
    numbers = np.array([list(map(episode.get, NUMBERS)) for episode in chunk], np.float64)
    return outcomes, failures, places_of(chunk, boxes), numbers.reshape(len(chunk), len(NUMBERS))
