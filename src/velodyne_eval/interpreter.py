"""Settings of the whole interpreter, for entry points and child processes only."""

from __future__ import annotations

import atexit
import ctypes
import gc
import io
import logging
import os
import stat
import sys
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_PR_SET_PDEATHSIG = 1


def show_log(verbose: bool) -> None:
    """Send the package's log to standard error. With `verbose` that includes details and tracebacks."""
    logger = logging.getLogger("velodyne_eval")
    logger.handlers = [logging.StreamHandler()]
    logger.propagate = False
    logger.setLevel(logging.DEBUG if verbose else logging.INFO)


def signal_when_parent_ends(number: int) -> None:
    """Have Linux send this process a signal when its parent ends, even if the parent is killed."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, number)


def tune_process() -> None:
    """Make the process start and end quickly, and keep what it prints from ever raising an error."""
    gc.set_threshold(100_000)  # The collector otherwise spends a second walking what torch and numba import.
    atexit.register(gc.freeze)
    sys.stdout = _outlasting_its_reader(sys.stdout)
    sys.stderr = _outlasting_its_reader(sys.stderr)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def keep_torch_to_one_thread() -> None:
    """Limit torch to one thread. Its threads do not survive a fork, and their number changes the order of a sum."""
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(1)


class _Pipe(io.FileIO):
    """The writing end of a pipe, which discards the output once its reader has left, as `head` does."""

    def write(self, content: ReadableBuffer) -> int:
        try:
            return super().write(content)
        except (BrokenPipeError, ConnectionResetError):
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self.fileno())
            return super().write(content)


def _outlasting_its_reader(stream: TextIO) -> TextIO:
    """Return a stream like this one that may lose its reader, so that a job still ends with its own exit code."""
    if not isinstance(stream, io.TextIOWrapper) or not _is_pipe(stream):
        return stream
    stream.flush()
    return io.TextIOWrapper(
        io.BufferedWriter(_Pipe(stream.fileno(), "w", closefd=False)),
        encoding=stream.encoding,
        errors=stream.errors,
        line_buffering=bool(stream.line_buffering or stream.write_through),
    )


def _is_pipe(stream: TextIO) -> bool:
    try:
        mode = os.fstat(stream.fileno()).st_mode
    except (OSError, ValueError):  # It is closed, or it is no file.
        return False
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
