"""The process that drives one of a job's simulators, as `jobs/instances.py` asks."""

from __future__ import annotations

import signal
import sys
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, Callable, Iterator

from velodyne_eval.config.plan import Plan
from velodyne_eval.errors import Blocked, EvalError
from velodyne_eval.execution.readiness import Verdict
from velodyne_eval.interpreter import show_log, signal_when_parent_ends, tune_process
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.task.contract import Outcome
from velodyne_eval.task.profile import Actor, Disturbance, State

_NOT_INSPECTED = {*Actor.model_fields, *State.model_fields, *Disturbance.model_fields}


class _Driver:
    def __init__(self, pipe: Connection, stop: Stop, stack: ExitStack) -> None:
        self._pipe, self._stop, self._stack = pipe, stop, stack
        self._message: Any = None
        self._launch_failure: Callable[[], str | None] | None = None
        self._passed: dict[str, Verdict] = {}

    def serve(self) -> None:
        try:
            from velodyne_eval.ros.live import sequence
        except ImportError as error:
            raise Blocked(
                f"Gazebo needs ROS: {error}. Source your workspace; `velodyne-eval doctor` says more."
            ) from error
        self._receive()
        while True:
            plan: Plan = self._message
            # The simulator is inspected once for all the policies that meet the same task in it.
            task = plan.task.profile.model_dump_json(exclude=_NOT_INSPECTED) + str(plan.settings.policy == "external")
            if task in self._passed:
                verdict = replace(self._passed[task], checkpoint=plan.admit_checkpoint())
            else:
                verdict = sequence.inspect(plan, self._stop, partial(self._join, plan))
            described = verdict.checkpoint and verdict.checkpoint.model_copy(update={"network": None, "policy": None})
            self._pipe.send(replace(verdict, checkpoint=described))
            if verdict.error:
                return
            self._passed[task] = verdict
            with closing(sequence.play(plan, verdict, self._episodes(), self._stop)) as played:
                for (record,) in played:
                    if record.outcome != Outcome.INTERRUPTED:  # What interrupted it is raised next.
                        self._pipe.send(record)

    def _join(self, plan: Plan, _: Verdict) -> Callable[[], str | None]:
        from velodyne_eval.ros.live.one_process import join

        self._launch_failure = self._launch_failure or join(plan, self._stop, self._stack)
        return self._launch_failure

    def _episodes(self) -> Iterator[int]:
        """Until the next plan comes."""
        while isinstance(self._receive(), int):
            yield self._message

    def _receive(self) -> Any:
        while not self._pipe.poll(0.05):
            self._stop.check()
        self._message = self._pipe.recv()
        return self._message


def main(descriptor: int) -> None:
    stop, pipe = Stop(), Connection(descriptor)
    stop.catch_signals()
    signal_when_parent_ends(signal.SIGTERM)
    tune_process()
    show_log(verbose=False)
    with suppress(EOFError, ConnectionError), ExitStack() as stack:  # The job has ended.
        try:
            _Driver(pipe, stop, stack).serve()
        except EvalError as error:
            pipe.send(error)


if __name__ == "__main__":
    main(int(sys.argv[1]))
