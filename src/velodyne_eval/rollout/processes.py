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

from velodyne_eval.errors import EvalError
from velodyne_eval.interpreter import keep_torch_to_one_thread, signal_when_parent_ends
from velodyne_eval.rollout.chunks import Chunk, PlayedChunk, Workload


class Processes:
    """Forked workers. One that dies is replaced, and only its own chunk is lost."""

    def __init__(self, workload: Workload, count: int) -> None:
        self._workload = workload
        self._workers = [_Worker(workload) for _ in range(count)]
        self._waiting: list[Chunk] = []  # A heap, so that a chunk that is played again goes first.
        self._answers: dict[Chunk, PlayedChunk | Exception] = {}

    def size(self) -> int:
        return len(self._workers)

    def submit(self, chunk: Chunk) -> None:
        heapq.heappush(self._waiting, chunk)

    def collect(self, chunk: Chunk, wait_wall_s: float) -> PlayedChunk | None:
        self._hand_out()
        busy_pipes = [worker.pipe for worker in self._workers if worker.chunk]
        answering = connection.wait(busy_pipes, 0 if chunk in self._answers else wait_wall_s)
        for worker in [worker for worker in self._workers if worker.pipe in answering]:
            self._take_answer(worker)
        self._hand_out()
        answer = self._answers.pop(chunk, None)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self) -> None:
        while self._workers:
            self._workers.pop().kill()

    def _hand_out(self) -> None:
        for worker in self._workers:
            if self._waiting and worker.chunk is None:
                worker.chunk = heapq.heappop(self._waiting)
                with suppress(OSError):  # A dead worker shows when its answer is read.
                    worker.pipe.send(worker.chunk)

    def _take_answer(self, worker: _Worker) -> None:
        assert worker.chunk
        try:
            self._answers[worker.chunk] = worker.pipe.recv()
        except (EOFError, OSError):
            self._answers[worker.chunk] = BrokenExecutor("a worker process ended.")
            worker.kill()
            self._workers[self._workers.index(worker)] = _Worker(self._workload)
        worker.chunk = None


class _Worker:
    def __init__(self, workload: Workload) -> None:
        context = multiprocessing.get_context("fork")
        self.chunk: Chunk | None = None  # The one that it is playing.
        self.pipe, its_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(workload, its_end, os.getpid()), daemon=True)
        self._process.start()
        its_end.close()

    def kill(self) -> None:
        self._process.kill()
        self._process.join()
        self.pipe.close()


def _serve(workload: Workload, pipe: connection.Connection, parent: int) -> None:
    """Play each chunk that comes, in a worker's process."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the parent decides.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal_when_parent_ends(signal.SIGKILL)
    keep_torch_to_one_thread()
    while os.getppid() == parent:
        chunk = pipe.recv()
        try:
            pipe.send(workload.play(chunk))
        except EvalError as error:
            pipe.send(error)
