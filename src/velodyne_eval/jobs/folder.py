"""The output folder of a job that makes several runs, how it goes through them, and what it returns."""

from __future__ import annotations

import fcntl
import os
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator, NamedTuple

from velodyne_eval.errors import EvalError, ExitCode, InputError
from velodyne_eval.execution.executor import RunResult
from velodyne_eval.report.document import Document
from velodyne_eval.store.record import Status
from velodyne_eval.store.writer import require_unused


class JobResult(NamedTuple):
    """How a job ended, what it has to show, and where it wrote that."""

    exit_code: ExitCode
    document: Document
    folder: Path | None


@contextmanager
def claim_folder(folder: Path, own_file: str | None) -> Iterator[None]:
    """Make a folder and keep every other job out of it for a block. Raises `InputError` if it is in use.

    The folder must be empty, unless it has `own_file`, which shows that it holds an earlier invocation of such a job.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise InputError(f"Cannot write the output folder {folder}: {error.strerror}. Choose another.") from error
    try:
        _lock(descriptor, folder)
        if not (own_file and (folder / own_file).is_file()):
            require_unused(folder, "Choose one that is new or empty.")
        yield
    finally:
        os.close(descriptor)


def _lock(descriptor: int, folder: Path) -> None:
    """Lock an open folder. The system frees the lock however its owner ends, so a kill leaves nothing behind."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError as error:
        raise InputError(
            f"The output folder {folder} is in use by a job that is still going. Wait for it, or choose another."
        ) from error
    except OSError:
        pass  # Some cluster file systems have no locks.


def play_until_one_fails(results: Iterator[RunResult]) -> EvalError | None:
    """Go through a job's runs up to the first that is not complete. Return an error that no run's folder holds."""
    try:
        for result in results:
            if result.record.status is not Status.COMPLETE:
                break
    except EvalError as error:
        return error
    return None
