"""Write a run folder. It says `incomplete` from its first moment until the run proves otherwise.

The record takes the digests of each write before the write is made. So at any moment the files match one of the two
sets in the record, or lie between them, and a kill cannot be mistaken for damage.
"""

from __future__ import annotations

import errno
import fcntl
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, Mapping, Sequence

from velodyne_eval.errors import ExitCode, InputError, Interrupted
from velodyne_eval.rollout.episode import Episode
from velodyne_eval.store.digests import Hasher, hash_file, record_digest
from velodyne_eval.store.files import EPISODES, RECORD, REPORT, TRACES, WORLD
from velodyne_eval.store.reader import Run, read_record
from velodyne_eval.store.record import UNFINISHED, Digests, RunRecord, Status
from velodyne_eval.store.tally import Tally
from velodyne_eval.world.geometry import World

_DRAFT, _RESERVE = ".run.json.next", ".reserved"
_RESERVED_BYTES = 1 << 16  # Set aside so that a full disk still gets its verdict: several times a record's size.


def require_unused(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"The output folder {folder} is in use. Choose another, or continue its run with --resume.")


class RunWriter:
    def __init__(self, folder: Path, record: RunRecord, world: World, resumed: Run | None = None) -> None:
        self.folder, self.record = folder, record.model_copy(update=UNFINISHED)
        self.tally = Tally()
        self._row_bytes = 4 * len(record.trajectory_columns)
        self._files: dict[str, Any] = {}
        self._hashers: dict[str, Hasher] = {}
        try:
            if resumed:
                self._reopen(resumed)
            else:
                self._create(world)
        except OSError as error:
            if not resumed and EPISODES in self._files:  # Leave nothing that would pass for a run in use.
                for name in (RECORD, EPISODES, TRACES, WORLD, _DRAFT, _RESERVE):
                    (folder / name).unlink(missing_ok=True)
            remedy = "Free some space, or choose another." if error.errno == errno.ENOSPC else "Choose another."
            raise InputError(f"Cannot write the output folder {folder}: {error.strerror}. {remedy}") from error

    def save(self) -> None:
        try:
            self._save_record()
        except OSError as error:
            raise self._cannot_write(error) from error

    def append(self, records: Sequence[Episode]) -> None:
        """Add the next episodes. If the disk fills, as many as fit stay, each of them whole."""
        if records and records[0].episode != self.tally.finished:
            raise Interrupted(f"Episode {self.tally.finished} was lost: episode {records[0].episode} came instead.")
        # An episode whose reset never finished still has its row, so that `steps` alone locates every trace.
        traces = b"".join(record.trace or b"\xff" * self._row_bytes for record in records)
        additions = {TRACES: traces, EPISODES: b"".join(record.line for record in records)}
        hashers = {name: hasher.extended(additions.get(name, b"")) for name, hasher in self._hashers.items()}
        try:
            self._sync()  # What the record vouches for must survive a power cut.
            self.record.files, self.record.files_next = _digests(self._hashers), _digests(hashers)
            self._save_record()
            for name, data in additions.items():
                rest = memoryview(data)
                while rest:
                    rest = rest[self._files[name].write(rest) :]
        except OSError as error:
            self._truncate()
            if len(records) <= 1:
                raise self._cannot_write(error) from error
            self.append(records[: len(records) // 2])
            self.append(records[len(records) // 2 :])
            return
        self._hashers = hashers
        for record in records:
            self.tally.add(record)

    def finish(self) -> None:
        """Store the verdict. If even that fails, the folder and `record` go on saying `incomplete`."""
        self.record.files, self.record.files_next = _digests(self._hashers), None
        try:
            self._files[_RESERVE].truncate(0)
            self._sync()
            self._save_record()
        except OSError as error:
            self.record.status, self.record.exit_code = Status.INCOMPLETE, ExitCode.INCOMPLETE
            self.record.reason = str(self._cannot_write(error))

    def close(self) -> None:
        with suppress(OSError):
            (self.folder / _RESERVE).unlink()
        for file in self._files.values():
            file.close()

    def _create(self, world: World) -> None:
        require_unused(self.folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self._open("xb")
        geometry = world.to_json().encode()
        (self.folder / WORLD).write_bytes(geometry)
        self._hashers = {EPISODES: Hasher(), TRACES: Hasher(), WORLD: Hasher().extended(geometry)}
        self.record.files = self.record.files_next = _digests(self._hashers)
        self._save_record()

    def _reopen(self, run: Run) -> None:
        """Keep the episodes that finished."""
        kept = run.finished
        steps, returns, contacts = (run.numbers[key][:kept].tolist() for key in ("steps", "return", "contact"))
        for outcome, length, total_return, contact in zip(run.outcomes, steps, returns, contacts):
            self.tally.add_totals(outcome, int(length), total_return, contact == 1)
        sizes = {EPISODES: int(run.line_bytes[:kept].sum()), TRACES: (self.tally.total_steps + kept) * self._row_bytes}
        self._hashers = {name: hash_file(self.folder / name, size) for name, size in {**sizes, WORLD: 2**62}.items()}
        self._open("ab")
        if read_record(self.folder) != run.record:
            raise InputError(f"The output folder {self.folder} is in use by a run that has only just ended.")
        before = run.record.files_next or run.record.files
        self.record.files, self.record.files_next = _digests(self._hashers), before
        if before:  # Until they are cut, the files are as the old digests say.
            self._save_record()
        self._truncate()
        self.record.files_next = self.record.files
        self._save_record()
        (self.folder / REPORT).unlink(missing_ok=True)

    def _open(self, mode: str) -> None:
        self._files[EPISODES] = (self.folder / EPISODES).open(mode, buffering=0)
        self._files[TRACES] = (self.folder / TRACES).open("ab", buffering=0)
        reserve = self._files[_RESERVE] = (self.folder / _RESERVE).open("ab", buffering=0)
        try:
            # The lock goes with this process, so workers that it forks cannot hold it after a kill. Closing any
            # handle of a file would let go of it, so it is on one that nothing else opens.
            fcntl.lockf(reserve, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError) as error:
            raise InputError(f"The output folder {self.folder} is in use by a run that is still going.") from error
        except OSError:
            pass  # Some cluster file systems have no locks.
        reserve.write(b" " * (_RESERVED_BYTES - reserve.tell()))

    def _truncate(self) -> None:
        for name in (EPISODES, TRACES):
            self._files[name].truncate(self._hashers[name].size_bytes)
            self._files[name].seek(0, os.SEEK_END)

    def _sync(self) -> None:
        for name in (TRACES, EPISODES):
            os.fsync(self._files[name].fileno())

    def _save_record(self) -> None:
        """Replace the record in one step."""
        stored = self.record.model_dump()
        (self.folder / _DRAFT).write_text(json.dumps({**stored, "sha256": record_digest(stored)}, indent=2) + "\n")
        (self.folder / _DRAFT).replace(self.folder / RECORD)

    def _cannot_write(self, error: OSError) -> Interrupted:
        return Interrupted(f"Cannot write to {self.folder}: {error.strerror}. Free some disk space, then --resume.")


def _digests(hashers: Mapping[str, Hasher]) -> Digests:
    return {name: hasher.digest() for name, hasher in hashers.items()}
