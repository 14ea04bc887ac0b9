"""What to say when a library is missing or has the wrong version. This module needs none of them."""

from __future__ import annotations

import os
import re
import shlex
import sys
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import Iterator

from velodyne_eval.errors import Blocked
from velodyne_eval.requirements import LIBRARIES

# pip and apt describe each library in an entry beside it, such as matplotlib-3.1.2.egg-info.
_METADATA_NAME = re.compile(r"(?P<library>\w+)-(?P<version>\d[^-]*)(-.*)?\.(dist|egg)-info")


def pip_install(*words: str) -> str:
    """Return the shell command that installs these libraries for this Python."""
    return shlex.join([sys.executable, "-m", "pip", "install", *words])


def installed_versions() -> dict[str, str]:
    """Return the version of each installed library, by its name in lower case, without importing any.

    Every command and node starts with this, and importlib.metadata takes thirty times as long.
    """
    versions: dict[str, str] = {}
    for folder in reversed(sys.path):  # An earlier folder hides a later one.
        versions.update(_versions_in(folder or os.curdir))
    return versions


def _versions_in(folder: str) -> dict[str, str]:
    """An upgrade that was cut short can leave two entries for one library. Its version is then unknown, and empty."""
    versions: dict[str, str] = {}
    with suppress(OSError):
        for match in filter(None, map(_METADATA_NAME.fullmatch, os.listdir(folder))):
            name = match["library"].lower()
            is_ambiguous = versions.get(name, match["version"]) != match["version"]
            versions[name] = "" if is_ambiguous else match["version"]
    return versions


def require_libraries() -> None:
    """Raise `Blocked` unless every library is installed in a version that serves.

    Most are imported only when they are needed, which may be after hours of episodes.
    """
    missing = [library.name for library in LIBRARIES if find_spec(library.module) is None]
    if missing:
        raise Blocked(f"This Python lacks {', '.join(missing)}. Run: {pip_install(*missing)}")
    versions = installed_versions()
    unfit = [library for library in LIBRARIES if not library.accepts(versions.get(library.name, ""))]
    if unfit:
        faults = [f"{library.name} {versions[library.name]}, but needs {library.needed}" for library in unfit]
        remedy = pip_install(*(library.requirement for library in unfit))
        raise Blocked(f"This Python has {'; '.join(faults)}. Run: {remedy}")


@contextmanager
def explaining_imports() -> Iterator[None]:
    """Turn a failed import into `Blocked`, with a remedy. The library may be damaged, or lack one of its own."""
    try:
        yield
    except ImportError as error:
        module = (error.name or "").partition(".")[0]
        for library in LIBRARIES:
            if library.module == module:
                remedy = pip_install("-U", library.name)
                raise Blocked(f"{library.name} cannot be imported ({error}). Run: {remedy}") from error
        raise Blocked(
            f"A library cannot be imported ({error}). Install it with pip or, if it is ROS's, source your workspace. "
            "`velodyne-eval doctor` says more."
        ) from error
