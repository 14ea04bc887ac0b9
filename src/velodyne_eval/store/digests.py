"""The digests that tie a run's data files to `run.json`.

They show damage and careless edits. They are no signature: whoever alters a run on purpose can make new ones.
"""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import BinaryIO

from velodyne_eval.errors import InputError
from velodyne_eval.store.record import Digest

_BLOCK_BYTES = 1 << 20


class Hasher:
    """The digest of a file as it grows. It never changes, so a write that fails leaves it true."""

    def __init__(self) -> None:
        self._sha256 = hashlib.sha256()
        self.size_bytes = 0

    def extended(self, data: bytes) -> Hasher:
        """Return the hasher of the file with `data` added at its end."""
        longer = Hasher()
        longer._sha256 = self._sha256.copy()
        longer._sha256.update(data)
        longer.size_bytes = self.size_bytes + len(data)
        return longer

    def digest(self) -> Digest:
        return Digest(size_bytes=self.size_bytes, sha256=self._sha256.hexdigest())


def hash_start(file: BinaryIO, size_bytes: int) -> Hasher:
    """Hash the first `size_bytes` of a newly opened file, or all of it if it is shorter."""
    hasher = Hasher()
    while block := file.read(min(_BLOCK_BYTES, size_bytes - hasher.size_bytes)):
        hasher = hasher.extended(block)
    return hasher


def damaged(path: Path, cause: str) -> InputError:
    """Return the error for a file of a run folder that cannot be trusted."""
    return InputError(
        f"{path} is damaged, altered or from another run: {cause}. Restore the run's folder, or make the run again."
    )
