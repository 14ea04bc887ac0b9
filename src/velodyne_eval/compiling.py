"""Tell the user that the wait is for the compiler. This is apart from `kernels`, which takes long to import."""

from __future__ import annotations

import logging
import multiprocessing
import threading
from contextlib import contextmanager
from functools import lru_cache
from typing import Iterator

COMPILING = "Compiling the simulator"

_busy = threading.Event()


def is_compiling() -> bool:
    """Return whether this process is compiling a kernel, or waiting for another that does."""
    return _busy.is_set()


@contextmanager
def compiling(can_keep: bool) -> Iterator[None]:
    """Mark a block as compiling. `can_keep` says whether there is a cache for the result."""
    if multiprocessing.parent_process() is None:  # Workers would each repeat it.
        announce_compiling(can_keep)
    _busy.set()
    try:
        yield
    finally:
        _busy.clear()


@lru_cache(maxsize=None)
def announce_compiling(can_keep: bool, /) -> None:
    """Log why there is a wait, once in a process."""
    if can_keep:
        outlook = "Later runs reuse the result."
    else:
        outlook = "Every run will, until NUMBA_CACHE_DIR names a folder that can be written."
    logging.getLogger(__name__).info("%s for this processor, which takes some seconds. %s", COMPILING, outlook)
