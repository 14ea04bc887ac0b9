"""Keep the digests of the user's files that a policy file imports or reads."""

from __future__ import annotations

import errno
import functools
import hashlib
import inspect
import linecache
import os
import sys
from pathlib import Path
from typing import ClassVar

from velodyne_eval.policy.library_paths import is_library, real_path

_BLOCK_BYTES = 1 << 20
_SYSTEM_FOLDERS = ("/proc/", "/sys/", "/dev/", "/etc/")
_CACHE_FOLDER_NAMES = {"__pycache__", ".cache"}
_CACHE_SUFFIXES = (".nbi", ".nbc", ".nbl")  # numba's files and our locks on them, wherever they are kept.
_WRITING_FLAGS = os.O_WRONLY | os.O_RDWR


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def file_sha256(path: str | Path) -> str | None:
    """Return the digest of a regular file of any size, or None if there is none to read."""
    if not os.path.isfile(path):
        return None
    digest = hashlib.sha256()
    try:
        with open(path, "rb") as file:
            while block := file.read(_BLOCK_BYTES):
                digest.update(block)
    except OSError:
        return None
    return digest.hexdigest()


def file_change(name: str, digest_now: str | None) -> str:
    """Say what has become of a file whose digest is no longer the same."""
    return f"{name} is missing" if digest_now is None else f"{name} has changed"


class OwnFiles:
    """The files that one load of a policy file has used. Inside `with`, it watches which files Python opens."""

    watching: ClassVar[list[OwnFiles]] = []  # The last one is in force, because one policy may call another.

    def __init__(self, folder: Path, left_out: list[Path]) -> None:
        self.folder = folder
        self.loading = True  # Data files count only until the policy is loaded. Modules always do.
        self._left_out = set(left_out)  # It grows by the files that the code writes, which are not its inputs.
        self._digests: dict[Path, str] = {}
        self._opened: set[Path] = set()  # Not yet hashed.
        self._source_names: set[str] = set()  # As their frames give them.
        _install_audit_hook()

    def __enter__(self) -> None:
        self.watching.append(self)

    def __exit__(self, *exception: object) -> None:
        self.watching.pop()
        while self._opened:
            self.add_file(self._opened.pop())

    def digests(self) -> dict[str, str]:
        """Return each file's SHA-256, by its path from the policy file's folder."""
        by_name = {
            os.path.relpath(path, self.folder): digest
            for path, digest in self._digests.copy().items()
            if path not in self._left_out
        }
        return dict(sorted(by_name.items()))

    def add_source(self, path: str, source: bytes) -> None:
        """Note a module by the very bytes that are about to run."""
        self._source_names.add(path)
        self._digests.setdefault(real_path(path), sha256(source))

    def add_file(self, path: Path) -> None:
        """Note a file as it is on disk, unless it is known already."""
        if path in self._digests or path in self._left_out:
            return
        digest = file_sha256(path)
        if digest is not None:
            self._digests[path] = digest

    def notice_open(self, name: str, flags: int) -> None:
        """Note a file that some thread is about to open."""
        if flags & _WRITING_FLAGS:
            self._left_out.add(real_path(name))
            return
        if not (self.loading or name.endswith((".py", ".pyc"))):
            return
        path = real_path(name)
        if is_library(path, self.folder) or not self._opened_by_own_code():
            return
        if path.suffix == ".pyc" and path.parent.name == "__pycache__":
            # The code is importing a file by its path. Bytecode may be stale; without it, Python reads the source.
            raise FileNotFoundError(errno.ENOENT, "A policy's own modules are compiled from their source", name)
        if not name.startswith(_SYSTEM_FOLDERS) and not self._is_cache(path):
            self._opened.add(path)

    def _is_cache(self, path: Path) -> bool:
        parts = Path(os.path.relpath(path, self.folder)).parts
        return path.suffix in _CACHE_SUFFIXES or not _CACHE_FOLDER_NAMES.isdisjoint(parts)

    def _opened_by_own_code(self) -> bool:
        """Tell the user's reading from that of other threads, of a traceback, and of a library that is being imported.

        A library reads its settings only once in a process, so they would make two loads of one policy differ.
        """
        frame = inspect.currentframe()
        while frame is not None:
            code = frame.f_code
            if code.co_filename in self._source_names:
                return True
            if frame.f_globals is vars(linecache):
                return False
            if code.co_name == "<module>" and is_library(real_path(code.co_filename), self.folder):
                return False
            frame = frame.f_back
        return False


@functools.lru_cache(maxsize=None)
def _install_audit_hook() -> None:
    """Install the hook once, because Python cannot remove one."""
    watching = OwnFiles.watching

    def on_event(event: str, arguments: tuple[object, ...]) -> None:
        if event != "open":
            return
        innermost = watching[-1:]  # A copy, because another thread may empty the list.
        if not innermost:
            return
        name, _mode, flags = arguments
        if isinstance(name, (str, bytes, os.PathLike)) and isinstance(flags, int):
            innermost[0].notice_open(os.fsdecode(name), flags)

    sys.addaudithook(on_event)
