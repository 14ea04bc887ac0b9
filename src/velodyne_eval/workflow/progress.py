"""Progress with time remaining, on standard error: a bar on a terminal, and a line now and then in a log."""

from __future__ import annotations

import sys
import time
from datetime import timedelta
from typing import Mapping

_LINE_EVERY_WALL_S = 5.0
_BAR_WIDTH = 24


class Progress:
    def __init__(self, total: int, done: int = 0, as_lines: bool = False) -> None:
        self._total, self._done_before = total, done
        self._began = time.monotonic()
        self._printed_at = -_LINE_EVERY_WALL_S
        self._in_place = sys.stderr.isatty() and not as_lines

    def show(self, done: int, counts: Mapping[str, int]) -> None:
        now = time.monotonic()
        due = self._in_place or self._total <= 20 or now - self._printed_at >= _LINE_EVERY_WALL_S
        if done == self._done_before or not (due or done == self._total):
            return
        self._printed_at = now
        left_s = (now - self._began) / (done - self._done_before) * (self._total - done)
        bar = "#" * (_BAR_WIDTH * done // self._total)
        line = f"[{bar:<{_BAR_WIDTH}}] {done:,}/{self._total:,} episodes, {counts['goal']:,} goals, "
        line += f"{timedelta(seconds=round(left_s))} remaining"
        sys.stderr.write(f"\r{line}\x1b[K" if self._in_place else line + "\n")
        sys.stderr.flush()

    def close(self) -> None:
        if self._in_place:
            sys.stderr.write("\r\x1b[K")
