"""Progress with time remaining, on standard error: a bar on a terminal, and a line now and then in a log.

rich.progress has the bar but not the lines, and its thread would be running while the workers are forked.
"""

import sys
import time
from datetime import timedelta

_LINE_EVERY_WALL_S = 5.0
_FEW_EPISODES = 20  # A run this short gets a line for each.
_BAR_WIDTH = 24


class Progress:
    def __init__(self, total: int, done: int = 0, as_lines: bool = False) -> None:
        self._total, self._done_before = total, done
        self._began = time.monotonic()
        self._printed_at = -_LINE_EVERY_WALL_S
        self._in_place = sys.stderr.isatty() and not as_lines

    def show(self, done: int, goals: int) -> None:
        now = time.monotonic()
        due = self._in_place or self._total <= _FEW_EPISODES or now - self._printed_at >= _LINE_EVERY_WALL_S
        if done == self._done_before or not (due or done == self._total):
            return
        self._printed_at = now
        left = timedelta(seconds=round((now - self._began) / (done - self._done_before) * (self._total - done)))
        bar = "#" * (_BAR_WIDTH * done // self._total)
        line = f"[{bar:<{_BAR_WIDTH}}] {done:,}/{self._total:,} episodes, {goals:,} goals, {left} remaining"
        sys.stderr.write(f"\r{line}\x1b[K" if self._in_place else line + "\n")
        sys.stderr.flush()

    def close(self) -> None:
        if self._in_place:
            sys.stderr.write("\r\x1b[K")
