"""Settings of the whole interpreter, for entry points only."""

import atexit
import gc
import io
import sys


def tune_process() -> None:
    gc.set_threshold(100_000)  # The collector otherwise spends a second walking what torch and numba import.
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
