"""Workers on this machine.

Each has a pipe of its own. The standard pools and loky share one, and hang if a worker dies while writing. loky's
workers would also each import and load the kernels anew, where these are forked.
"""

from __future__ import annotations

import heapq
import multiprocessing
import os
import signal
from concurrent.futures import BrokenExecutor
from contextlib import suppress
from multiprocessing import connection
from typing import Callable, Generic, TypeVar

from velodyne_eval.errors import EvalError
from velodyne_eval.interpreter import keep_torch_to_one_thread, signal_when_parent_ends
from velodyne_eval.rollout.chunks import Chunk

Piece = TypeVar("Piece", Chunk, int)  # Names a piece of work.
Answer = TypeVar("Answer")


class Processes(Generic[Piece, Answer]):
    """Forked workers, which call `work` on each piece. One that dies is replaced, and only its own piece is lost."""

    def __init__(self, work: Callable[[Piece], Answer], count: int) -> None:
        self._work: Callable[[Piece], Answer] = work
        self._workers: list[_Worker[Piece]] = [_Worker(work) for _ in range(count)]
        self._waiting: list[Piece] = []  # A heap, so that a piece that is done again goes first.
        self._answers: dict[Piece, Answer | Exception] = {}

    def size(self) -> int:
        return len(self._workers)

    def submit(self, piece: Piece, /) -> None:
        heapq.heappush(self._waiting, piece)

    def collect(self, piece: Piece, wait_wall_s: float, /) -> Answer | None:
        self._hand_out()
        busy_pipes = [worker.pipe for worker in self._workers if worker.piece is not None]
        answering = connection.wait(busy_pipes, 0 if piece in self._answers else wait_wall_s)
        for worker in [worker for worker in self._workers if worker.pipe in answering]:
            self._take_answer(worker)
        self._hand_out()
        answer = self._answers.pop(piece, None)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self) -> None:
        while self._workers:
            self._workers.pop().kill()

    def _hand_out(self) -> None:
        for worker in self._workers:
            if self._waiting and worker.piece is None:
                worker.piece = heapq.heappop(self._waiting)
                with suppress(OSError):  # A dead worker shows when its answer is read.
                    worker.pipe.send(worker.piece)

    def _take_answer(self, worker: _Worker[Piece]) -> None:
        assert worker.piece is not None
        try:
            self._answers[worker.piece] = worker.pipe.recv()
        except (EOFError, OSError):
            self._answers[worker.piece] = BrokenExecutor("a worker process ended.")
            worker.kill()
            self._workers[self._workers.index(worker)] = _Worker(self._work)
        worker.piece = None


class _Worker(Generic[Piece]):
    def __init__(self, work: Callable[[Piece], object]) -> None:
        context = multiprocessing.get_context("fork")
        self.piece: Piece | None = None  # The one that it is working on.
        self.pipe, its_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(work, its_end, os.getpid()), daemon=True)
        self._process.start()
        its_end.close()

    def kill(self) -> None:
        self._process.kill()
        self._process.join()
        self.pipe.close()


def _serve(work: Callable[[Piece], object], pipe: connection.Connection, parent: int) -> None:
    """Do each piece that comes, in a worker's process."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the parent decides.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal_when_parent_ends(signal.SIGKILL)
    keep_torch_to_one_thread()
    while os.getppid() == parent:
        piece = pipe.recv()
        try:
            pipe.send(work(piece))
        except EvalError as error:
            pipe.send(error)
