"""Make a stop take effect although the user's code hangs, and so never returns to look at the flag."""

from __future__ import annotations

import signal
import threading
from contextlib import contextmanager
from types import FrameType
from typing import Iterator

from velodyne_eval.policy.user_calls import abandon_call
from velodyne_eval.rollout.stop import Stop

_WAKE_SIGNAL = signal.SIGURG  # A process ignores it by default, so one that arrives late does no harm.
_GRACE_WALL_S = 1.0  # A call that is only slow may still return by itself.
_POLL_WALL_S = 0.1


@contextmanager
def abandoning_stuck_calls(stop: Stop) -> Iterator[None]:
    """Within the block, raise `Interrupted` out of the user's code if that goes on for a second after a stop.

    It takes a signal to end a sleep or a wait for a lock, and Python handles signals only on the main thread.
    """
    main_thread = threading.main_thread()
    if threading.current_thread() is not main_thread:
        yield
        return
    block_ended = threading.Event()

    def watch() -> None:
        while not block_ended.wait(_POLL_WALL_S):
            if stop.reason and not block_ended.wait(_GRACE_WALL_S):
                signal.pthread_kill(main_thread.ident or 0, _WAKE_SIGNAL)

    def wake(_number: int, _frame: FrameType | None) -> None:
        if stop.reason:
            abandon_call(stop.reason)

    earlier_handler = signal.signal(_WAKE_SIGNAL, wake)
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        block_ended.set()
        watcher.join()
        signal.signal(_WAKE_SIGNAL, signal.SIG_DFL if earlier_handler is None else earlier_handler)
