"""Why a run must end early: the deadline, a signal or an abort. Others set it; the main flow acts on it."""

from __future__ import annotations

import logging
import math
import signal
import threading
import time
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Callable, Iterator, TypeVar

from velodyne_eval.errors import Interrupted

Result = TypeVar("Result")
_QUICK_WALL_S, _TELL_EVERY_WALL_S = 1.0, 5.0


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

    def await_work(self, what: str, work: Callable[[], Result]) -> Result:
        """Do work that may take long and cannot look at this flag, such as one call to a geometry library.

        It has a thread of its own, which is left behind if the run must end. Quick work is always finished.
        """
        answer: Future[Result] = Future()

        def run() -> None:
            try:
                answer.set_result(work())
            except BaseException as error:
                answer.set_exception(error)

        thread, began, told_s = threading.Thread(target=run, daemon=True), time.monotonic(), _TELL_EVERY_WALL_S
        thread.start()
        thread.join(_QUICK_WALL_S)
        while thread.is_alive():
            self.check()
            if time.monotonic() - began > told_s:
                logging.getLogger(__name__).info("%s: %.0f s so far.", what, told_s)
                told_s += _TELL_EVERY_WALL_S
            thread.join(0.05)
        return answer.result()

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
