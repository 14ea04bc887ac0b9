"""Why a run must end early: the deadline, a signal or an abort. Others set it; the main flow acts on it."""

from __future__ import annotations

import math
import signal
import threading
import time
from contextlib import contextmanager
from typing import Iterator

from velodyne_eval.errors import Interrupted


class Stop:
    def __init__(self) -> None:
        self._reason: str | None = None
        self._deadline_wall_s = self._ends_at = math.inf

    def start_clock(self, deadline_wall_s: float) -> None:
        self._deadline_wall_s, self._ends_at = deadline_wall_s, time.monotonic() + deadline_wall_s

    def request(self, reason: str) -> None:
        self._reason = self._reason or reason

    @property
    def reason(self) -> str | None:
        if time.monotonic() >= self._ends_at:
            self.request(f"The deadline of {self._deadline_wall_s:g} s passed.")
        return self._reason

    def check(self) -> None:
        if self.reason:
            raise Interrupted(self.reason)

    def catch_signals(self) -> None:
        """Make Ctrl-C, SIGTERM and a closed terminal ask for a stop."""
        for number in _SIGNALS:
            signal.signal(number, lambda caught, _: self.request(f"Interrupted by {_SIGNALS[caught]}."))

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Likewise, but only for a while, and only where Python allows it."""
        earlier = {}
        if threading.current_thread() is threading.main_thread():
            earlier = {number: signal.getsignal(number) for number in _SIGNALS}
            self.catch_signals()
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)


_SIGNALS: dict[int, str] = {signal.SIGINT: "Ctrl-C (SIGINT)", signal.SIGTERM: "SIGTERM"}
if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup must keep working.
    _SIGNALS[signal.SIGHUP] = "SIGHUP"
