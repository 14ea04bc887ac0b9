"""Write a run folder. It says `incomplete` from its first moment until the run proves otherwise."""

import fcntl
import json
import os
from pathlib import Path
from typing import Sequence

from velodyne_eval.errors import ExitCode, InputError, Interrupted
from velodyne_eval.rollout.records import Record
from velodyne_eval.store.reader import EPISODES, RECORD, REPORT, TRACES, WORLD, read_episodes
from velodyne_eval.store.record import UNFINISHED, RunRecord, Status
from velodyne_eval.store.tally import Tally
from velodyne_eval.world.geometry import World

_DRAFT = ".run.json.next"
_RESERVED_BYTES = 1 << 16  # Several times the size of a record with its verdict.


def require_unused(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"The output folder {folder} is in use. Choose another, or continue its run with --resume.")


class RunWriter:
    def __init__(self, folder: Path, record: RunRecord, world: World, resume: bool = False) -> None:
        self.folder, self.record = folder, record.model_copy(update=UNFINISHED)
        self.tally = Tally()
        self._row_bytes = 4 * len(record.trajectory_columns)
        try:
            if not resume:
                require_unused(folder)
                folder.mkdir(parents=True, exist_ok=True)
            self._episodes = (folder / EPISODES).open("ab" if resume else "xb", buffering=0)
            self._lock()
            self._traces = (folder / TRACES).open("ab", buffering=0)
            if resume:
                self._keep_what_is_whole()
            self._save_record()
            (folder / WORLD).write_text(world.to_json(), encoding="utf-8")
        except OSError as error:
            raise InputError(f"Cannot write the output folder {folder}: {error.strerror}.") from error

    def save(self) -> None:
        try:
            self._save_record()
        except OSError as error:
            raise self._cannot_write(error) from error

    def append(self, records: Sequence[Record]) -> None:
        """Add the next episodes. If the disk fills, as many as fit stay, each of them whole."""
        if records and records[0].episode != self.tally.finished:
            raise Interrupted(f"Episode {self.tally.finished} was lost: episode {records[0].episode} came instead.")
        # An episode whose reset never finished still has its row, so that `steps` alone locates every trace.
        traces = b"".join(record.trace or b"\xff" * self._row_bytes for record in records)
        sizes = [(file, file.seek(0, os.SEEK_END)) for file in (self._traces, self._episodes)]
        try:
            for file, data in ((self._traces, traces), (self._episodes, b"".join(record.line for record in records))):
                rest = memoryview(data)
                while rest:
                    rest = rest[file.write(rest) :]
        except OSError as error:
            for file, size in sizes:
                file.truncate(size)
            if len(records) == 1:
                raise self._cannot_write(error) from error
            self.append(records[: len(records) // 2])
            self.append(records[len(records) // 2 :])
            return
        for record in records:
            self.tally.add(record.outcome, record.steps, record.total_return)

    def finish(self) -> None:
        """Store the verdict. If even that fails, the folder and `record` go on saying `incomplete`."""
        try:
            for file in (self._traces, self._episodes):
                os.fsync(file.fileno())
            self._save_record(final=True)
        except OSError as error:
            self.record.status, self.record.exit_code = Status.INCOMPLETE, ExitCode.INCOMPLETE
            self.record.reason = str(self._cannot_write(error))
        self._traces.close()
        self._episodes.close()

    def _lock(self) -> None:
        """The lock goes with this process, so workers that it forks cannot hold it after a kill."""
        try:
            fcntl.lockf(self._episodes, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError) as error:
            raise InputError(f"The output folder {self.folder} is in use by a run that is still going.") from error
        except OSError:
            pass  # Some cluster file systems have no locks.

    def _keep_what_is_whole(self) -> None:
        line_bytes = trace_bytes = 0
        available = self._traces.seek(0, os.SEEK_END)
        for episode, size in read_episodes(self.folder):
            needed = trace_bytes + (episode["steps"] + 1) * self._row_bytes
            if episode["outcome"] == "interrupted" or needed > available:
                break
            self.tally.add(episode["outcome"], episode["steps"], episode["return"])
            line_bytes, trace_bytes = line_bytes + size, needed
        self._lock()  # Closing the reader let go of it.
        self._episodes.truncate(line_bytes)
        self._traces.truncate(trace_bytes)
        (self.folder / REPORT).unlink(missing_ok=True)

    def _save_record(self, final: bool = False) -> None:
        """Replace the record in one step. The draft's space is set aside, so a full disk still gets its verdict."""
        draft = self.folder / _DRAFT
        with draft.open("r+b" if draft.exists() else "wb") as file:
            file.write(json.dumps(self.record.model_dump(), indent=2).encode() + b"\n")
            file.truncate()
        draft.replace(self.folder / RECORD)
        if not final:
            draft.write_bytes(b" " * _RESERVED_BYTES)

    def _cannot_write(self, error: OSError) -> Interrupted:
        return Interrupted(f"Cannot write to {self.folder}: {error.strerror}. Free some disk space, then --resume.")
