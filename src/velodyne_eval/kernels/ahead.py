"""Compile kernels on the spare cores, before this process comes to need them.

numba learns a kernel's argument types from a call. So a forked helper makes *rehearsals*: small calls whose only use is
that they leave kernels in the cache. This process goes on meanwhile. When it reaches such a kernel, it reads it, or
waits for the helper that has begun it, or else compiles it itself. So a helper that fails or is killed costs only time.
While it waits, it makes the rehearsals that the helpers would reach last.
"""

from __future__ import annotations

import gc
import multiprocessing
import os
import signal
import threading
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Callable, Sequence

from numba.core.registry import cpu_target

from velodyne_eval.compiling import announce_compiling
from velodyne_eval.interpreter import signal_when_parent_ends
from velodyne_eval.kernels.cache import spare_work
from velodyne_eval.kernels.dispatch import Kernel

Rehearsal = Callable[[], object]

_HELPER_NAME = "kernel compiler"


def awaits_compiling(module: ModuleType) -> bool:
    """Return whether a module's kernels can be cached, but none of them is yet."""
    kernels = [value for value in vars(module).values() if isinstance(value, Kernel)]
    caches = [kernel.cache for kernel in kernels if kernel.cache and kernel.py_func.__module__ == module.__name__]
    return bool(caches) and not any(cache.holds_any() for cache in caches)


def rehearse(rehearsals: Sequence[Rehearsal]) -> None:
    """Deal the rehearsals out to a helper on each spare core, and return at once. List the most urgent first."""
    count = min(len(os.sched_getaffinity(0)) - 1, len(rehearsals))
    if not count or not _may_fork():
        return
    announce_compiling(True)
    cpu_target.target_context.refresh()  # This imports the compiler, once for all.
    context = multiprocessing.get_context("fork")
    for number in range(count):
        dealt = rehearsals[number::count]
        with suppress(OSError):  # There is no room for another process.
            context.Process(target=_help, args=(dealt, os.getpid()), name=_HELPER_NAME, daemon=True).start()
    spare_work.extend(partial(_attempt, rehearsal) for rehearsal in rehearsals)


def _may_fork() -> bool:
    """Return whether helpers are safe and wanted. Another thread could hold a lock, which a fork would never free."""
    is_helped = any(child.name == _HELPER_NAME for child in multiprocessing.active_children())
    return threading.active_count() == 1 and multiprocessing.parent_process() is None and not is_helped


def _help(rehearsals: Sequence[Rehearsal], parent: int) -> None:
    """Make the rehearsals, in a helper's process. It ends with its parent."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal_when_parent_ends(signal.SIGKILL)
    gc.disable()  # Its life is short.
    for rehearsal in rehearsals:
        if os.getppid() == parent:
            _attempt(rehearsal)


def _attempt(rehearsal: Rehearsal) -> None:
    with suppress(Exception):  # If it matters, the run meets the same error and reports it.
        rehearsal()
