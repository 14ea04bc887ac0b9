"""The process that drives one live simulator for a pool. `execution/gazebo_process.py` describes what they exchange."""

from __future__ import annotations

import queue
import signal
import sys
import threading
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Callable, Iterator

from velodyne_eval.config.settings import EXTERNAL
from velodyne_eval.config.spec import RunSpec
from velodyne_eval.errors import Blocked, EvalError
from velodyne_eval.execution.gazebo_process import Request, StopRequest
from velodyne_eval.execution.pool import Assignment
from velodyne_eval.execution.readiness import Readiness, admitted_check
from velodyne_eval.interpreter import show_log, signal_when_parent_ends, tune_process
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.task.profile import Actor, Disturbance, State

_NOT_INSPECTED = {*Actor.model_fields, *State.model_fields, *Disturbance.model_fields}
_POLL_WALL_S = 0.05


class _Driver:
    def __init__(self, pipe: Connection, stop: Stop, cleanup: ExitStack) -> None:
        self._pipe = pipe
        self._stop = stop
        self._cleanup = cleanup
        self._requests: queue.SimpleQueue[Request] = queue.SimpleQueue()
        self._launch_failure: Callable[[], str | None] | None = None  # Known once this process is a node.
        self._inspected: dict[tuple[str, bool], Readiness] = {}
        threading.Thread(target=self._listen, daemon=True).start()

    def serve(self) -> None:
        """Play one run after another, until one fails or the pool ends this process."""
        while True:
            assignment = self._next_request()
            assert isinstance(assignment, Assignment)
            spec = assignment.spec
            show_log(spec.settings.verbose)
            readiness = self._readiness(assignment)
            if readiness.error:
                self._pipe.send(readiness)
                return
            from velodyne_eval.ros.live.sequence import play

            policy = assignment.policy.for_one_robot(spec.profile)  # Before the clock starts: it may import torch.
            self._pipe.send(readiness)
            with closing(play(spec, policy, readiness, self._episodes(), self._stop)) as chunks:
                for chunk in chunks:
                    self._pipe.send(chunk)

    def _readiness(self, assignment: Assignment) -> Readiness:
        """Inspect the simulator, but only once for all the policies that meet the same task in it."""
        spec = assignment.spec
        policy_check = admitted_check(assignment.policy.checkpoint)
        inspected_for = spec.profile.model_dump_json(exclude=_NOT_INSPECTED), spec.settings.policy == EXTERNAL
        if inspected_for in self._inspected:
            earlier = self._inspected[inspected_for]
            return replace(earlier, checks=(policy_check, *earlier.checks[1:]))
        try:
            from velodyne_eval.ros.live.joining import join_master
            from velodyne_eval.ros.live.sequence import inspect

            self._launch_failure = self._launch_failure or join_master(spec, self._stop, self._cleanup)
        except ImportError as error:
            return Readiness(error=_needs_ros(spec, error))
        except EvalError as error:
            return Readiness(checks=(policy_check,), error=error)
        self._inspected[inspected_for] = inspect(spec, assignment.policy.checkpoint, self._launch_failure, self._stop)
        return self._inspected[inspected_for]

    def _episodes(self) -> Iterator[int]:
        """Yield the number of each episode that the pool asks for, until it says that the run has ended."""
        while isinstance(request := self._next_request(), int):
            yield request

    def _next_request(self) -> Request:
        while True:
            self._stop.check()
            with suppress(queue.Empty):
                return self._requests.get(timeout=_POLL_WALL_S)

    def _listen(self) -> None:
        """Read the pipe on a thread of its own, so that a stop is heard in the middle of an episode."""
        try:
            with suppress(EOFError, ConnectionError):
                while not isinstance(request := self._pipe.recv(), StopRequest):
                    self._requests.put(request)
                self._stop.request(request.reason)
        finally:
            self._stop.request("The job has ended.")


def _needs_ros(spec: RunSpec, error: ImportError) -> Blocked:
    if spec.settings.resume:
        what = "A run that began over ROS"
    elif spec.settings.policy == EXTERNAL:
        what = "An external controller"
    else:
        what = "Gazebo"
    return Blocked(f"{what} needs ROS: {error}. Source your workspace; `velodyne-eval doctor` says more.")


def main(descriptor: int) -> None:
    """Serve the pool at the other end of a pipe."""
    stop = Stop()
    stop.catch_signals()
    signal_when_parent_ends(signal.SIGTERM)
    tune_process()
    pipe = Connection(descriptor)
    with suppress(ConnectionError), ExitStack() as cleanup:  # The job may have ended.
        try:
            _Driver(pipe, stop, cleanup).serve()
        except EvalError as error:
            pipe.send(error)


if __name__ == "__main__":
    main(int(sys.argv[1]))
