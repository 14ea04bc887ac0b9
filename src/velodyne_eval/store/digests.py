"""The digests that tie a run's files to its record, and the record to itself.

They show damage and careless edits. They are no signature: whoever alters a run on purpose can make new ones.
"""

from __future__ import annotations

import hashlib
import json
from pathlib import Path
from typing import Any, Mapping

from velodyne_eval.errors import InputError
from velodyne_eval.store.record import Digest

_BLOCK_BYTES = 1 << 20


class Hasher:
    """The digest of a file as it grows."""

    def __init__(self, sha256: Any = None, size_bytes: int = 0) -> None:
        self._sha256, self.size_bytes = sha256 or hashlib.sha256(), size_bytes

    def extended(self, data: bytes) -> Hasher:
        sha256 = self._sha256.copy()
        sha256.update(data)
        return Hasher(sha256, self.size_bytes + len(data))

    def digest(self) -> Digest:
        return Digest(size_bytes=self.size_bytes, sha256=self._sha256.hexdigest())


def hash_file(path: Path, size_bytes: int) -> Hasher:
    """Its first so many bytes, or as many as it has."""
    hasher = Hasher()
    with path.open("rb") as file:
        while block := file.read(min(_BLOCK_BYTES, size_bytes - hasher.size_bytes)):
            hasher = hasher.extended(block)
    return hasher


def record_digest(stored: Mapping[str, Any]) -> str:
    """Of the values, so that another layout of the same JSON is no damage."""
    content = {key: value for key, value in stored.items() if key != "sha256"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def damaged(path: Path, cause: str) -> InputError:
    return InputError(
        f"{path} is damaged, altered or from another run: {cause}. Restore the run's folder, or make the run again."
    )
