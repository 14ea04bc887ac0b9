"""Copy aside each finished version of the checkpoints that a trainer keeps overwriting."""

from __future__ import annotations

import hashlib
import logging
import time
from pathlib import Path
from typing import Callable, NamedTuple

from velodyne_eval.config.ranking_plans import CandidateFile
from velodyne_eval.errors import CheckpointRejected, InputError
from velodyne_eval.jobs.rank import checkpoint_files
from velodyne_eval.policy.loader import MAX_BYTES, NORMALISED_SUFFIXES, vec_normalize_beside, vec_normalize_path
from velodyne_eval.report.exports import replacing
from velodyne_eval.text import printable
from velodyne_eval.user_files import is_nothing, read_bytes


class _Stamp(NamedTuple):
    """What changes whenever a file is written."""

    inode: int
    size_bytes: int
    modified_ns: int
    changed_ns: int


class _Version(NamedTuple):
    """A checkpoint and its VecNormalize statistics at one moment. A file that is not there has no stamp."""

    checkpoint: _Stamp | None
    statistics: _Stamp | None


class Snapshots:
    """A version is finished if it stood still between two looks, and `require_loadable` accepts its copy.

    A zip's VecNormalize statistics change with it, so they are copied too: the file `vec_normalize`, or else the one
    that lies beside the zip.
    """

    def __init__(
        self, source: Path, folder: Path, require_loadable: Callable[[CandidateFile], None], vec_normalize: str | None
    ) -> None:
        self.taken: list[CandidateFile] = []
        self.refused: dict[Path, str] = {}  # Files whose latest version was rejected, and why.
        self.changed_at = time.monotonic()
        self._source = source
        self._folder = folder
        self._require_loadable = require_loadable
        self._vec_normalize = vec_normalize
        self._last_seen: dict[Path, _Version] = {}
        self._dealt_with: dict[Path, _Version] = {}
        self._digests: set[bytes] = set()

    def restore(self) -> None:
        """Take up the snapshots that an earlier invocation left."""
        for path in checkpoint_files(self._folder) if self._folder.is_dir() else []:
            snapshot = CandidateFile(path.name, path, vec_normalize_beside(path))
            statistics = snapshot.vec_normalize.read_bytes() if snapshot.vec_normalize else None
            self._digests.add(_digest(path.read_bytes(), statistics))
            self.taken.append(snapshot)

    def look(self) -> list[CandidateFile]:
        """Look at the folder once, and return the snapshots that this has made."""
        before = len(self.taken)
        paths = checkpoint_files(self._source, recursive=False) if self._source.is_dir() else []
        for path in paths:
            version = self._version(path)
            if version != self._last_seen.get(path):
                self._last_seen[path] = version
                self.changed_at = time.monotonic()
            elif version.checkpoint and version != self._dealt_with.get(path):
                self._dealt_with[path] = version
                self.refused.pop(path, None)
                try:
                    self._take(path, version)
                except (CheckpointRejected, InputError) as error:
                    self.refused[path] = str(error)
                    logging.getLogger(__name__).warning(
                        printable(f"{path.name} is not a whole actor, or not yet: {error}")
                    )
        return self.taken[before:]

    def _statistics_file(self, path: Path) -> Path | None:
        if path.suffix not in NORMALISED_SUFFIXES:
            return None
        if self._vec_normalize is None:
            return vec_normalize_beside(path)
        return None if is_nothing(self._vec_normalize) else Path(self._vec_normalize)

    def _version(self, path: Path) -> _Version:
        statistics = self._statistics_file(path)
        return _Version(_stamp(path), _stamp(statistics) if statistics else None)

    def _take(self, path: Path, version: _Version) -> None:
        """Copy a version, unless it changes meanwhile or an earlier snapshot has the same bytes."""
        statistics_file = self._statistics_file(path)
        data = read_bytes(path, MAX_BYTES)
        statistics = read_bytes(statistics_file, MAX_BYTES) if statistics_file else None
        digest = _digest(data, statistics)
        if self._version(path) != version or digest in self._digests:
            return
        unchecked = write_copy(self._folder / f".unchecked{path.suffix}", data, statistics)
        try:
            self._require_loadable(unchecked)
        except CheckpointRejected as error:
            raise CheckpointRejected(str(error).replace(f"{unchecked.path}: ", "")) from error
        finally:
            unchecked.path.unlink()
            vec_normalize_path(unchecked.path).unlink(missing_ok=True)
        snapshot = write_copy(self._folder / f"{len(self.taken) + 1:04}_{path.name}", data, statistics)
        self._digests.add(digest)
        self.taken.append(snapshot)


def write_copy(path: Path, data: bytes, statistics: bytes | None) -> CandidateFile:
    """Write a checkpoint with its VecNormalize statistics, if it has any. Those go first, so it is never without."""
    statistics_file = vec_normalize_path(path)
    if statistics is None:
        statistics_file.unlink(missing_ok=True)  # Those of an earlier copy must not be taken for this one's.
    else:
        with replacing(statistics_file) as file:
            file.write(statistics)
    with replacing(path) as file:
        file.write(data)
    return CandidateFile(path.name, path, None if statistics is None else statistics_file)


def _digest(data: bytes, statistics: bytes | None) -> bytes:
    return hashlib.sha256(data + (statistics or b"")).digest()


def _stamp(path: Path) -> _Stamp | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return _Stamp(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
