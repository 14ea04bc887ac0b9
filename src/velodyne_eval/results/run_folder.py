"""Read a run folder."""

from __future__ import annotations

import json
from enum import Enum
from functools import cached_property
from pathlib import Path
from typing import Any, Iterator

import numpy as np
from pydantic_core import from_json

from velodyne_eval.errors import ExitCode, InputError
from velodyne_eval.task.profile import Profile
from velodyne_eval.task.world import World

FORMAT = 1
HEADER, EPISODES, TRACES, WORLD, REPORT = "run.json", "episodes.jsonl", "trajectories.f32", "world.json", "report.html"


class Status(str, Enum):
    COMPLETE = "complete"
    INCOMPLETE = "incomplete"
    INVALID = "invalid"
    BLOCKED = "blocked"
    REJECTED = "rejected"

    @staticmethod
    def of(exit_code: int) -> Status:
        """The status of a run that an error with this code has ended."""
        if exit_code == ExitCode.REJECTED:
            return Status.REJECTED
        return Status.INCOMPLETE if exit_code == ExitCode.INCOMPLETE else Status.BLOCKED


def read_header(folder: Path) -> dict[str, Any]:
    try:
        header = json.loads((folder / HEADER).read_bytes())
        version = header["format"]
    except OSError as error:
        raise InputError(f"{folder} is not a run folder: cannot read {HEADER} ({error.strerror}).") from error
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise InputError(f"{folder / HEADER} is damaged: {error}.") from error
    if version != FORMAT:
        raise InputError(f"{folder} has format {version}; this version reads {FORMAT}. Upgrade velodyne_eval.")
    return dict(header)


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


class Run:
    """A stored run. Each part is read when it is first wanted."""

    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder)
        self.header = read_header(self.folder)

    @cached_property
    def profile(self) -> Profile:
        return Profile.model_validate(self.header["contract"]["profile"])

    @cached_property
    def world(self) -> World:
        try:
            return World.from_json((self.folder / WORLD).read_text(encoding="utf-8"))
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise InputError(f"Cannot read {self.folder / WORLD}: {error}.") from error

    @cached_property
    def traces(self) -> np.ndarray:
        """Every trace, one after the other. Episode i has `steps + 1` rows; the header names the columns."""
        path, width = self.folder / TRACES, len(self.header["trajectory_columns"])
        rows = path.stat().st_size // (4 * width) if path.is_file() else 0
        return np.memmap(path, "<f4", "r", shape=(rows, width)) if rows else np.empty((0, width), np.float32)
