"""Keep a JUnit file from showing an earlier run's pass. A run that ends writes its own verdict over this."""

from __future__ import annotations

import os
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Iterator, Mapping

from velodyne_eval.config.settings import parse_settings
from velodyne_eval.errors import EvalError, InputError
from velodyne_eval.report.junit import write_unfinished
from velodyne_eval.store.files import EPISODES, RECORD, REPORT, TRACES, WORLD


def claim_junit(path: Path, output: Path | None) -> None:
    """Nothing new is made yet, because the file may be meant for the run folder, which must start empty."""
    _require_usable(path, output)
    if path.is_file():
        write_unfinished(path, "The run was killed, or is still going.")


def mark_refused(given: Mapping[str, Any], reason: str, cwd: Path | None = None) -> None:
    """`given` holds the settings as they were typed, since they may be what was refused."""
    with suppress(InputError):
        settings = parse_settings({name: given.get(name) for name in ("junit", "output")}, cwd)
        if settings.junit:
            path, output = Path(settings.junit), Path(settings.output) if settings.output else None
            _require_usable(path, output)
            if path.exists() or output not in path.parents:
                write_unfinished(path, f"The run was refused. {reason}")


@contextmanager
def refusal_in_junit(given: Mapping[str, Any], cwd: Path | None = None) -> Iterator[None]:
    try:
        yield
    except EvalError as error:
        mark_refused(given, str(error), cwd)
        raise


def _require_usable(path: Path, output: Path | None) -> None:
    own = output and path in (output, *output.parents, *(output / n for n in (RECORD, EPISODES, TRACES, WORLD, REPORT)))
    if own or path.is_dir():
        raise InputError(f"junit is {path}, a folder or a file of the run itself. Give the name of a new XML file.")
    nearest = next(each for each in (path, *path.parents) if os.path.exists(each))
    if not os.access(nearest, os.W_OK) or (nearest != path and not nearest.is_dir()):
        raise InputError(f"Cannot write the JUnit file {path}: {nearest} is not a writable place. Choose another.")
