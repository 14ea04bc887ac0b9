"""Progress with time remaining, on standard error: a bar on a terminal, and a line now and then in a log.

rich.progress has the bar but not the lines, and its thread would be running while the workers are forked.
"""

from __future__ import annotations

import math
import sys
import time
from datetime import timedelta
from typing import Sequence

from velodyne_eval.compiling import working_time_s
from velodyne_eval.rollout.episode import Episode
from velodyne_eval.task.contract import Outcome

_LINE_EVERY_WALL_S = 5.0
_FEW_EPISODES = 20  # A run this short gets a line for each.
_BAR_WIDTH = 24
_CLEAR_LINE = "\r\x1b[K"


class Progress:
    """Counts the episodes of one run or of several, of which some may be `done` already."""

    def __init__(self, total: int, done: int, goals: int, hidden: bool, as_lines: bool) -> None:
        self._total = total
        self._done_before = done
        self._done = done
        self._goals = goals
        self._hidden = hidden
        self._in_place = sys.stderr.isatty() and not (as_lines or hidden)
        self._began: float | None = None
        self._printed_at = -math.inf

    def start(self) -> None:
        """Begin timing at the first run's first episode, so that a simulator's start is in no estimate."""
        self._began = self._began or working_time_s()

    def add(self, episodes: Sequence[Episode]) -> None:
        """Count the finished ones of these episodes, and show the progress if that is due."""
        outcomes = [episode.outcome for episode in episodes]
        finished = len(outcomes) - outcomes.count(Outcome.INTERRUPTED)
        self._done += finished
        self._goals += outcomes.count(Outcome.GOAL)
        overdue = time.monotonic() - self._printed_at >= _LINE_EVERY_WALL_S
        due = self._in_place or overdue or self._total <= _FEW_EPISODES or self._done == self._total
        if finished and due and not self._hidden:
            self._show()

    def close(self) -> None:
        if self._in_place:
            sys.stderr.write(_CLEAR_LINE)

    def _show(self) -> None:
        self._printed_at = time.monotonic()
        now = working_time_s()
        episode_wall_s = (now - (self._began or now)) / (self._done - self._done_before)
        left = timedelta(seconds=round(episode_wall_s * (self._total - self._done)))
        bar = "#" * (_BAR_WIDTH * self._done // self._total)
        line = f"[{bar:<{_BAR_WIDTH}}] {self._done:,}/{self._total:,} episodes, {self._goals:,} goals, {left} remaining"
        sys.stderr.write(_CLEAR_LINE + line if self._in_place else line + "\n")
        sys.stderr.flush()
