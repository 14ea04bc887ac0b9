"""Do separate pieces of work, such as preparing a study's worlds, side by side in forked workers."""

from __future__ import annotations

import logging
import time
from concurrent.futures import BrokenExecutor
from contextlib import closing
from typing import Callable, Generator, Sequence, TypeVar

from velodyne_eval.rollout.processes import Processes
from velodyne_eval.rollout.stop import Stop

Result = TypeVar("Result")
_POLL_WALL_S = 0.05
_TELL_EVERY_WALL_S = 5.0


def work_through(
    pieces: Sequence[tuple[str, Callable[[], Result]]], workers: int, stop: Stop
) -> Generator[Result, None, None]:
    """Yield the result of each piece of work in order, or raise its error. A result must pickle, and not be None.

    Each piece comes with the words that tell a waiting user of it. The first is done in this process, so that the
    kernels and libraries that it loads are there in every worker.
    """
    first = stop.await_work(*pieces[0])
    workers = min(workers, len(pieces) - 1)
    if workers <= 1:
        yield first
        yield from (stop.await_work(*piece) for piece in pieces[1:])
        return

    def do(number: int) -> Result:
        _, work = pieces[number]
        return work()

    with closing(Processes(do, workers)) as processes:
        for number in range(1, len(pieces)):
            processes.submit(number)
        yield first
        told_at = time.monotonic()
        for number, (what, work) in enumerate(pieces[1:], 1):
            result = None
            while result is None:
                stop.check()
                if time.monotonic() - told_at > _TELL_EVERY_WALL_S:
                    logging.getLogger(__name__).info("%s: %d of %d.", what, number + 1, len(pieces))
                    told_at = time.monotonic()
                try:
                    result = processes.collect(number, _POLL_WALL_S)
                except BrokenExecutor:  # If the work itself ended the worker, its error shows here.
                    result = stop.await_work(what, work)
            yield result
