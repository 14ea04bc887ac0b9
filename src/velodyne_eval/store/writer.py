"""Write a run folder. It says `incomplete` from its first moment until the run proves otherwise.

`run.json` takes the digests of each write before the write is made. So at any moment the files match one of the two
sets of digests in it, or lie between them, and a kill cannot be mistaken for damage.
"""

from __future__ import annotations

import errno
import fcntl
import json
import os
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import Mapping, Sequence

from velodyne_eval.errors import ExitCode, InputError, Interrupted
from velodyne_eval.rollout.episode import Episode
from velodyne_eval.store.checksum import with_checksum
from velodyne_eval.store.contents import row_bytes
from velodyne_eval.store.digests import Hasher, hash_start
from velodyne_eval.store.files import EPISODES, RECORD, REPORT, TRACES, WORLD
from velodyne_eval.store.reader import Run, read_record
from velodyne_eval.store.record import UNFINISHED, Digests, RunRecord, Status
from velodyne_eval.store.tally import Tally
from velodyne_eval.world.geometry import World

_RECORD_DRAFT = ".run.json.next"
_EPISODES_DRAFT = ".episodes.jsonl.next"
_RESERVE = ".reserved"  # Holds the folder's lock, and space that is freed so that a full disk still gets the status.
_RESERVED_BYTES = 1 << 16  # Several times the size of a `run.json`.
_NAN_BYTE = b"\xff"  # Four of these are a float32 NaN.


def require_unused(folder: Path, remedy: str = "Choose another, or continue its run with --resume.") -> None:
    """Raise `InputError` unless the folder is empty or does not exist."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"The output folder {folder} is in use. {remedy}")


class RunWriter:
    """The writer of one run folder: a new one, or that of the `resumed` run.

    Change `record` in place, then call `save` or `finish` to store it. `tally` counts the episodes on disk.
    """

    def __init__(self, folder: Path, record: RunRecord, world: World, resumed: Run | None = None) -> None:
        self.folder = folder
        self.record = record.model_copy(update=UNFINISHED)
        self.tally = Tally()
        self._row_bytes = row_bytes(record)
        self._files: dict[str, FileIO] = {}
        self._hashers: dict[str, Hasher] = {}
        try:
            if resumed is None:
                self._create(world)
            else:
                self._reopen(resumed)
        except OSError as error:
            if resumed is None and EPISODES in self._files:  # Leave nothing that would pass for a run in use.
                for name in (RECORD, EPISODES, TRACES, WORLD, _RECORD_DRAFT, _RESERVE):
                    (folder / name).unlink(missing_ok=True)
            remedy = "Free some space, or choose another." if error.errno == errno.ENOSPC else "Choose another."
            raise InputError(f"Cannot write the output folder {folder}: {error.strerror}. {remedy}") from error

    def save(self) -> None:
        """Store `record` as it now is. Raises `Interrupted` if that fails."""
        try:
            self._save_record()
        except OSError as error:
            raise self._cannot_write(error) from error

    def append(self, episodes: Sequence[Episode]) -> None:
        """Add the next episodes. If the disk fills, as many as fit stay, each whole, and `Interrupted` is raised."""
        if episodes and episodes[0].episode != self.tally.finished:
            raise Interrupted(f"Episode {self.tally.finished} was lost: episode {episodes[0].episode} came instead.")
        try:
            self._write(episodes)
        except OSError as error:
            self._cut_to_digests()
            if len(episodes) <= 1:
                raise self._cannot_write(error) from error
            half = len(episodes) // 2
            self.append(episodes[:half])
            self.append(episodes[half:])
            return
        for episode in episodes:
            self.tally.add(episode)

    def finish(self) -> None:
        """Store the final status. If even that fails, the folder and `record` go on saying `incomplete`."""
        self.record.files = _digests(self._hashers)
        self.record.files_next = None
        try:
            self._files[_RESERVE].truncate(0)
            self._sync()
            self._save_record()
        except OSError as error:
            self.record.status = Status.INCOMPLETE
            self.record.exit_code = ExitCode.INCOMPLETE
            self.record.reason = str(self._cannot_write(error))

    def close(self) -> None:
        """Close the files, and let go of the folder."""
        with suppress(OSError):
            (self.folder / _RESERVE).unlink()
        for file in self._files.values():
            file.close()

    def _create(self, world: World) -> None:
        require_unused(self.folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self._open(EPISODES, "xb")  # Of two runs that start at once, only one can make this file.
        self._open(TRACES, "ab")
        self._lock_and_reserve()
        geometry = world.to_json().encode()
        (self.folder / WORLD).write_bytes(geometry)
        self._hashers = {EPISODES: Hasher(), TRACES: Hasher(), WORLD: Hasher().extended(geometry)}
        self.record.files = _digests(self._hashers)
        self.record.files_next = self.record.files
        self._save_record()

    def _reopen(self, run: Run) -> None:
        """Keep the episodes that finished, and cut off whatever follows them."""
        if self.record.world.sha256 != run.record.world.sha256:  # The folder keeps its `world.json`.
            raise InputError(f"Cannot resume, because the run in {self.folder} was in another world. Start a new run.")
        self._lock_and_reserve()
        if read_record(self.folder) != run.record:
            raise InputError(f"The output folder {self.folder} is in use by a run that has only just ended.")
        if run.episodes_file.restored is not None:
            self._restore_episodes(run.episodes_file.restored)
        self._open(EPISODES, "ab")
        self._open(TRACES, "ab")

        kept = run.finished
        totals = zip(run.outcomes[:kept], run.steps.tolist(), run.returns.tolist(), run.contacts.tolist())
        for outcome, steps, total_return, contact in totals:
            self.tally.add_totals(outcome, steps, total_return, contact == 1)
        kept_bytes = {
            EPISODES: int(run.line_bytes[:kept].sum()),
            TRACES: (self.tally.total_steps + kept) * self._row_bytes,
            WORLD: (self.folder / WORLD).stat().st_size,
        }
        for name, size_bytes in kept_bytes.items():
            with (self.folder / name).open("rb") as file:
                self._hashers[name] = hash_start(file, size_bytes)

        self.record.files = _digests(self._hashers)
        old_digests = run.record.files_next or run.record.files
        if old_digests:  # Until they are cut, the files are as the old digests say.
            self.record.files_next = old_digests
            self._save_record()
        self._cut_to_digests()
        self.record.files_next = self.record.files
        self._save_record()
        (self.folder / REPORT).unlink(missing_ok=True)

    def _restore_episodes(self, lines: bytes) -> None:
        """Give `episodes.jsonl` its own line endings back, in one step. The reader accepts it before and after."""
        draft = self.folder / _EPISODES_DRAFT
        try:
            with draft.open("wb") as file:
                file.write(lines)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self.folder / EPISODES)
        finally:
            draft.unlink(missing_ok=True)

    def _open(self, name: str, mode: str) -> None:
        self._files[name] = FileIO(self.folder / name, mode)

    def _lock_and_reserve(self) -> None:
        self._open(_RESERVE, "ab")
        reserve = self._files[_RESERVE]
        try:
            # The lock goes with this process, so workers that it forks cannot hold it after a kill. Closing any
            # handle of a file would let go of it, so it is on one that nothing else opens.
            fcntl.lockf(reserve, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError) as error:
            raise InputError(f"The output folder {self.folder} is in use by a run that is still going.") from error
        except OSError:
            pass  # Some cluster file systems have no locks.
        reserve.write(b" " * (_RESERVED_BYTES - reserve.tell()))

    def _write(self, episodes: Sequence[Episode]) -> None:
        """Store the digests that the files will have with these episodes, then add the episodes."""
        # An episode whose reset never finished still has its row, so that `steps` alone locates every trace.
        empty_row = _NAN_BYTE * self._row_bytes
        additions = {
            TRACES: b"".join(episode.trace or empty_row for episode in episodes),
            EPISODES: b"".join(episode.line for episode in episodes),
        }
        hashers = {name: hasher.extended(additions.get(name, b"")) for name, hasher in self._hashers.items()}
        self._sync()  # What `run.json` vouches for must survive a power cut.
        self.record.files = _digests(self._hashers)
        self.record.files_next = _digests(hashers)
        self._save_record()
        for name, data in additions.items():
            rest = memoryview(data)
            while rest:
                written_bytes = self._files[name].write(rest)
                rest = rest[written_bytes:]
        self._hashers = hashers

    def _cut_to_digests(self) -> None:
        for name in (EPISODES, TRACES):
            self._files[name].truncate(self._hashers[name].size_bytes)
            self._files[name].seek(0, os.SEEK_END)

    def _sync(self) -> None:
        for name in (TRACES, EPISODES):
            os.fsync(self._files[name].fileno())

    def _save_record(self) -> None:
        """Replace `run.json` in one step."""
        draft = self.folder / _RECORD_DRAFT
        draft.write_text(json.dumps(with_checksum(self.record.model_dump()), indent=2) + "\n")
        draft.replace(self.folder / RECORD)

    def _cannot_write(self, error: OSError) -> Interrupted:
        return Interrupted(f"Cannot write to {self.folder}: {error.strerror}. Free some disk space, then --resume.")


def _digests(hashers: Mapping[str, Hasher]) -> Digests:
    return {name: hasher.digest() for name, hasher in hashers.items()}
