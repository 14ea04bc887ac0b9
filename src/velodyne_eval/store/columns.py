"""Read `episodes.jsonl` into arrays with a row for each episode, which is how large runs are analysed."""

from __future__ import annotations

import sys
import zlib
from itertools import islice
from typing import Iterator, Mapping, NamedTuple, Sequence, cast

import numpy as np
from pydantic_core import from_json, to_json

from velodyne_eval.rollout.metrics import METRICS
from velodyne_eval.store.data_file import DataFile
from velodyne_eval.store.digests import damaged
from velodyne_eval.task.contract import Outcome, ScenarioEntry

RARE_METRICS = [name for name, metric in METRICS.items() if metric.is_rare]
_USUAL_METRICS = [name for name in METRICS if name not in RARE_METRICS]
_TITLED_METRICS = [name for name in _USUAL_METRICS if METRICS[name].title]
# The keys of the numbers that every scored episode has, in the order of a report's table.
NUMBERS = tuple(dict.fromkeys(["return", "steps", "spl", *_TITLED_METRICS, *_USUAL_METRICS]))
NUMBER_KEYS = (
    *NUMBERS,
    *RARE_METRICS,
    "contact",
    "repeat",
    "reference_time_s",
    "latency_s",
    "unanswered_steps",
    "clipped_steps",
    "sideways_steps",
)

# The columns of a row of places.
START = slice(0, 3)
GOAL = slice(3, 5)
MOVERS_CHECKSUM = 5  # 0 if there are no movers.
FIRST_BOX = 6  # From here on, x and y of each box. A box that the scenario does not list is infinite.

_CHUNK_LINES = 512  # So many are held as dicts at one time.
_OUTCOMES = frozenset(outcome.value for outcome in Outcome)


class Columns(NamedTuple):
    """Some consecutive episodes. Every array has a row for each."""

    outcomes: np.ndarray  # Strings, as are the next two.
    failures: np.ndarray  # Empty where there is none.
    hits: np.ndarray  # Empty where there is none.
    places: np.ndarray
    numbers: np.ndarray  # A column for each of `NUMBER_KEYS`; NaN where a line lacks it.
    line_bytes: np.ndarray


def read_columns(episodes: DataFile, boxes: int, most: int | None = None) -> Columns:
    """Read every whole line, or the first `most`. `boxes` is how many box models the profile has."""
    lines = islice(_whole_lines(episodes), most)
    chunks = [_parse_chunk([], 0, boxes)]  # A run without episodes has its columns too.
    first = 0
    while chunk_lines := list(islice(lines, _CHUNK_LINES)):
        try:
            chunks.append(_parse_chunk(chunk_lines, first, boxes))
        except (ValueError, LookupError, TypeError) as error:
            raise damaged(episodes.path, f"from line {first + 1} on, {error!r}") from error
        first += len(chunk_lines)
    return Columns._make(np.concatenate(column) for column in zip(*chunks))


def places_of(entries: Sequence[Mapping[str, object]], boxes: int) -> np.ndarray:
    """Return a row for each scenario's entry: its start, its goal, a checksum of its movers, and `boxes` boxes."""
    width = FIRST_BOX + 2 * boxes
    rows = []
    for entry in cast("Sequence[ScenarioEntry]", entries):
        movers_checksum = 1 + zlib.crc32(to_json(entry["movers"])) if "movers" in entry else 0
        row = [*entry["start"], *entry["goal"], movers_checksum]
        for box in entry["boxes"]:
            row += box
        row += [np.inf, np.inf] * (boxes - len(entry["boxes"]))
        rows.append(row)
    return np.array(rows, np.float64).reshape(len(rows), width)


def _whole_lines(episodes: DataFile) -> Iterator[bytes]:
    """Yield the lines within the file's size. A torn last line, as a killed run leaves, is not an episode."""
    left_bytes = episodes.size_bytes
    with episodes.open() as file:
        for line in file:
            left_bytes -= len(line)
            if left_bytes < 0 or not line.endswith(b"\n"):
                return
            yield line


def _parse_chunk(lines: Sequence[bytes], first: int, boxes: int) -> Columns:
    """Parse the lines of episodes `first`, `first + 1` and so on."""
    entries = [from_json(line) for line in lines]
    for index, entry in enumerate(entries, start=first):
        in_place = entry["episode"] == index
        if not in_place or entry["outcome"] not in _OUTCOMES or entry["steps"] < 0 or entry["return"] is None:
            raise ValueError(f"expected the whole line of episode {index}")

    def words(key: str) -> np.ndarray:
        return np.array([sys.intern(entry.get(key) or "") for entry in entries], object)

    numbers = np.array([list(map(entry.get, NUMBER_KEYS)) for entry in entries], np.float64)
    return Columns(
        outcomes=words("outcome"),
        failures=words("failure"),
        hits=words("hit"),
        places=places_of(entries, boxes),
        numbers=numbers.reshape(len(entries), len(NUMBER_KEYS)),
        line_bytes=np.array([len(line) for line in lines], np.int64),
    )
