"""Why work must end early: a deadline, a signal or an abort. Anyone may ask for a stop; the main flow acts on it."""

from __future__ import annotations

import logging
import math
import signal
import threading
import time
from concurrent.futures import Future
from contextlib import contextmanager
from types import FrameType
from typing import Callable, Iterator, TypeVar

from velodyne_eval.compiling import COMPILING, is_compiling
from velodyne_eval.errors import Interrupted

Result = TypeVar("Result")
ABORTED = "Aborted through /eval/abort."
_QUICK_WALL_S = 1.0
_POLL_WALL_S = 0.05
_TELL_EVERY_WALL_S = 5.0
_SIGNAL_NAMES: dict[int, str] = {signal.SIGINT: "Ctrl-C (SIGINT)", signal.SIGTERM: "SIGTERM", signal.SIGHUP: "SIGHUP"}


class Stop:
    """A flag that every wait and every step looks at. Once it has a reason, it keeps that reason."""

    def __init__(self, parent: Stop | None = None, deadline_wall_s: float = math.inf) -> None:
        self.caught_signal: int | None = None
        self._parent = parent
        self._reason: str | None = None
        self._deadline_wall_s = deadline_wall_s
        self._ends_at = time.monotonic() + deadline_wall_s

    def with_deadline(self, deadline_wall_s: float) -> Stop:
        """Start a clock: return a flag that is set when this one is, or when the deadline passes.

        The deadline does not set this flag, so a job can go on after one of its runs has run out of time.
        """
        return Stop(self, deadline_wall_s)

    def request(self, reason: str) -> None:
        """Ask for a stop. A signal handler or another thread may call this."""
        self._reason = self._reason or reason

    @property
    def reason(self) -> str | None:
        """Why the work must end, or None while it may go on."""
        if self._reason is None and self._parent and self._parent.reason:
            self._reason = self._parent.reason
        if self._reason is None and time.monotonic() >= self._ends_at:
            self._reason = f"The deadline of {self._deadline_wall_s:g} s passed."
        return self._reason

    def check(self) -> None:
        """Raise `Interrupted` if the work must end."""
        if self.reason:
            raise Interrupted(self.reason)

    def await_work(self, what: str, work: Callable[[], Result]) -> Result:
        """Do work that may take long and cannot look at this flag, such as one call to a geometry library.

        The work has a thread of its own, which is left behind on a stop. Quick work is always finished.
        """
        answer: Future[Result] = Future()
        began = time.monotonic()
        thread = start_thread(work, answer)
        thread.join(_QUICK_WALL_S)
        tell_at_s = _TELL_EVERY_WALL_S
        while thread.is_alive():
            self.check()
            if time.monotonic() - began > tell_at_s:
                logging.getLogger(__name__).info("%s: %.0f s so far.", COMPILING if is_compiling() else what, tell_at_s)
                tell_at_s += _TELL_EVERY_WALL_S
            thread.join(_POLL_WALL_S)
        return answer.result()

    def catch_signals(self) -> None:
        """Make Ctrl-C, SIGTERM and a closed terminal ask for a stop, for the rest of this process's life."""
        for number in _SIGNAL_NAMES:
            under_nohup = number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN
            if not under_nohup:
                signal.signal(number, self._take_signal)

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Make those signals ask for a stop within a block. Python allows that only on the main thread."""
        earlier_handlers = {}
        if threading.current_thread() is threading.main_thread():
            earlier_handlers = {number: signal.getsignal(number) for number in _SIGNAL_NAMES}
            self.catch_signals()
        try:
            yield
        finally:
            for number, handler in earlier_handlers.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _take_signal(self, number: int, _: FrameType | None) -> None:
        self.caught_signal = number
        self.request(f"Interrupted by {_SIGNAL_NAMES[number]}.")


def start_thread(work: Callable[[], Result], answer: Future[Result]) -> threading.Thread:
    """Start work on a thread that cannot keep the process alive. Its result or its exception goes to `answer`."""

    def run() -> None:
        try:
            answer.set_result(work())
        except BaseException as error:
            answer.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread
