"""Settings of the whole interpreter, for entry points and child processes only."""

import atexit
import ctypes
import gc
import io
import logging
import sys


def show_log(verbose: bool) -> None:
    """Send the package's log to standard error. With `verbose` that includes details and tracebacks."""
    logger = logging.getLogger("velodyne_eval")
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
    logger.setLevel(logging.DEBUG if verbose else logging.INFO)


def signal_when_parent_ends(number: int) -> None:
    """Linux sends this signal even if the parent is killed."""
    ctypes.CDLL(None).prctl(1, number)  # PR_SET_PDEATHSIG


def tune_process() -> None:
    gc.set_threshold(100_000)  # The collector otherwise spends a second walking what torch and numba import.
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def keep_torch_to_one_thread() -> None:
    """Its threads do not survive a fork, and their number changes the order of a sum."""
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(1)
