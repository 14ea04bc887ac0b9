"""Tell the user that the wait is for the compiler. This is apart from `kernels`, which takes long to import."""

from __future__ import annotations

import logging
import multiprocessing
import time
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Iterator

COMPILING = "Compiling the simulator"


@dataclass
class _Waits:
    """This process's waits for the compiler."""

    open: int = 0  # One wait can hold another.
    total_wall_s: float = 0.0  # Of those that have ended.


_waits = _Waits()


def is_compiling() -> bool:
    """Return whether this process is compiling a kernel, or waiting for another that does."""
    return _waits.open > 0


def working_time_s() -> float:
    """Read a clock from which this process's finished waits for the compiler are taken off."""
    return time.monotonic() - _waits.total_wall_s


@contextmanager
def compiling(can_keep: bool) -> Iterator[None]:
    """Mark a block as compiling. `can_keep` says whether there is a cache for the result."""
    if multiprocessing.parent_process() is None:  # Workers would each repeat it.
        announce_compiling(can_keep)
    began = time.monotonic()
    _waits.open += 1
    try:
        yield
    finally:
        _waits.open -= 1
        if not _waits.open:
            _waits.total_wall_s += time.monotonic() - began


@lru_cache(maxsize=None)
def announce_compiling(can_keep: bool, /) -> None:
    """Log why there is a wait, once in a process."""
    if can_keep:
        outlook = "Later runs reuse the result."
    else:
        outlook = "Every run will, until NUMBA_CACHE_DIR names a folder that can be written."
    logging.getLogger(__name__).info("%s for this processor, which takes some seconds. %s", COMPILING, outlook)
