"""Keep a JUnit file from showing an earlier run's pass. A run that ends writes its own result over this."""

from __future__ import annotations

import os
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Iterator

from velodyne_eval.config.merge import Layer, merge_settings
from velodyne_eval.errors import EvalError, InputError
from velodyne_eval.report.junit import write_unfinished
from velodyne_eval.store.files import EPISODES, RECORD, REPORT, TRACES, WORLD


def claim_junit(path: Path, output: Path | None) -> None:
    """Mark an earlier run's JUnit file as unfinished, or raise `InputError` if none can be written there.

    No new file is made yet, because it may be meant for the run folder, which must start empty.
    """
    _require_usable(path, output)
    if path.is_file():
        write_unfinished(path, "The run was killed, or is still going.")


def mark_refused(given: Layer, reason: str, cwd: Path | None = None) -> None:
    """Say in the JUnit file, if one was asked for, that the run was refused. The other settings may be unsound."""
    with suppress(InputError):
        settings = merge_settings({"junit": given.get("junit"), "output": given.get("output")}, cwd=cwd)
        if settings.junit:
            path = Path(settings.junit)
            output = Path(settings.output) if settings.output else None
            _require_usable(path, output)
            if path.exists() or output not in path.parents:
                write_unfinished(path, f"The run was refused. {reason}")


@contextmanager
def refusal_in_junit(given: Layer, cwd: Path | None = None) -> Iterator[None]:
    """Mark the JUnit file as refused if the block raises an `EvalError`."""
    try:
        yield
    except EvalError as error:
        mark_refused(given, str(error), cwd)
        raise


def _require_usable(path: Path, output: Path | None) -> None:
    of_the_run = []
    if output:
        of_the_run = [output, *output.parents, *(output / name for name in (RECORD, EPISODES, TRACES, WORLD, REPORT))]
    if path in of_the_run or path.is_dir():
        raise InputError(f"junit is {path}, a folder or a file of the run itself. Give the name of a new XML file.")
    nearest = next(place for place in (path, *path.parents) if os.path.exists(place))
    if not os.access(nearest, os.W_OK) or (nearest != path and not nearest.is_dir()):
        raise InputError(f"Cannot write the JUnit file {path}: {nearest} is not a writable place. Choose another.")
