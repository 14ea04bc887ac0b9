"""A data file of a run folder, read as its writer left it even if git has since changed its line endings."""

from __future__ import annotations

import io
from pathlib import Path
from typing import BinaryIO, NamedTuple

_CRLF = b"\r\n"
_LF = b"\n"


class DataFile(NamedTuple):
    """A file and its size at one moment. A run that is still going may have made it longer since."""

    path: Path
    size_bytes: int
    restored: bytes | None = None  # What to read in its place, if its line endings were changed.

    @staticmethod
    def at(path: Path) -> DataFile:
        """Take a file's size. One that cannot be read counts as empty here, and raises when it is opened."""
        try:
            return DataFile(path, path.stat().st_size)
        except OSError:
            return DataFile(path, 0)

    def open(self) -> BinaryIO:
        return self.path.open("rb") if self.restored is None else io.BytesIO(self.restored)

    def has_crlf(self) -> bool:
        """Return whether the first line ends in CRLF."""
        with self.open() as file:
            return file.readline().endswith(_CRLF)

    def with_lf(self) -> DataFile:
        """Undo a change to CRLF, in memory. That is exact for lines of JSON, where a value's CR is escaped."""
        restored = self.path.read_bytes().replace(_CRLF, _LF)
        return DataFile(self.path, len(restored), restored)
