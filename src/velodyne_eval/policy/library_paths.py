"""Tell a library's files from the user's own, by where they lie."""

from __future__ import annotations

import functools
import os
import sysconfig
from pathlib import Path

_PACKAGE_FOLDER = Path(os.path.realpath(__file__)).parents[1]
_INSTALL_FOLDER_NAMES = ("site-packages", "dist-packages")


def real_path(path: str | os.PathLike[str]) -> Path:
    """Return the absolute path with its folder's links resolved. A file that is a link keeps its own name."""
    folder, name = os.path.split(path)
    return Path(os.path.realpath(folder), name)


def is_library(path: Path, code_folder: Path | None = None) -> bool:
    """Say whether a real path belongs to the standard library, an installed package, ROS or this package.

    If the policy file in `code_folder` is itself installed, what lies beside it is still the user's own.
    """
    if _PACKAGE_FOLDER in path.parents:
        return True
    root = _library_root(path.parent)
    if root is None:
        return False
    beside_installed_policy = code_folder is not None and code_folder in path.parents and root in code_folder.parents
    return not beside_installed_policy


@functools.lru_cache(maxsize=4096)
def _library_root(folder: Path) -> Path | None:
    """Return the nearest folder, at or above this one, into which libraries are installed."""
    if folder.name in _INSTALL_FOLDER_NAMES or folder in _fixed_roots():
        return folder
    if folder.parent == folder:
        return None
    return _library_root(folder.parent)


@functools.lru_cache(maxsize=None)
def _fixed_roots() -> set[Path]:
    folders = [sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib"), "/opt/ros"]
    return {Path(os.path.realpath(folder)) for folder in folders}
