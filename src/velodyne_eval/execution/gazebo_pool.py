"""Live simulators as a pool.

With a scenario launch file there are `workers` of them, each with masters of its own, and one that is lost is
replaced. Without one, the simulator that is up is used. They are kept from one run to the next in the same world.
"""

from __future__ import annotations

import logging
import time
from collections import deque
from contextlib import contextmanager
from dataclasses import replace
from multiprocessing import connection
from typing import Generator, Iterator, NamedTuple

from velodyne_eval.errors import Blocked, EvalError, Interrupted, SimulatorFault
from velodyne_eval.execution.gazebo_process import Answer, EndOfRun, GazeboProcess, StopRequest
from velodyne_eval.execution.pool import Assignment, Pool
from velodyne_eval.execution.readiness import Readiness
from velodyne_eval.rollout.chunks import PlayedChunk
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.rollout.workers import MAX_LOSSES, worker_count
from velodyne_eval.store.record import Simulator
from velodyne_eval.text import printable

_POLL_WALL_S = 0.05
_START_WALL_S = 120.0  # For imports, compilation and the checks themselves.
_LAST_ANSWER_WALL_S = 5.0  # For the episode that a stop has interrupted.


class _SimulatorKey(NamedTuple):
    """What a simulator was started with. A run that wants another needs new ones."""

    scenario_launch: str | None
    assets_dir: str | None
    world_sha256: str


class GazeboPool(Pool):
    """Plays runs on live simulators, each of which has a process that drives it.

    With `callers_master_if_single`, a lone simulator is launched on the master where the user's ROS tools find it.
    """

    def __init__(self, callers_master_if_single: bool = False) -> None:
        self._callers_master_if_single = callers_master_if_single
        self._processes: list[GazeboProcess] = []
        self._launch: _SimulatorKey | None = None
        self._run: _LiveRun | None = None

    def prepare(self, assignment: Assignment, stop: Stop) -> Readiness:
        with self._closing_on_failure():
            self._provide_processes(assignment)
            self._run = _LiveRun(replace(assignment, policy=assignment.policy.for_sharing()), self._processes)
            readiness = self._run.await_readiness(stop)
        if readiness.error:
            self.close()
        return readiness

    def play(self, assignment: Assignment, stop: Stop) -> Generator[PlayedChunk, None, None]:
        assert self._run
        with self._closing_on_failure():
            yield from self._run.play(stop)

    def close(self) -> None:
        while self._processes:
            self._processes.pop().close()

    @contextmanager
    def _closing_on_failure(self) -> Iterator[None]:
        """Keep the simulators only after a run that went well, because nothing says what state they are in."""
        try:
            yield
        except BaseException:
            self.close()
            raise

    def _provide_processes(self, assignment: Assignment) -> None:
        settings = assignment.spec.settings
        launch = _SimulatorKey(settings.scenario_launch, settings.assets_dir, assignment.spec.plan.task.world.digest())
        if launch != self._launch:
            self.close()
            self._launch = launch
        for late in [process for process in self._processes if not process.ready]:
            self._processes.remove(late)  # Its answer about the last run would be taken for one about this.
            late.close()
        lone = settings.workers == 1 and self._callers_master_if_single
        own_masters = bool(settings.scenario_launch) and not lone
        wanted = min(worker_count(settings.workers), len(assignment.episodes)) if own_masters else 1
        while len(self._processes) < max(wanted, 1):
            self._processes.append(GazeboProcess(own_masters))


class _LiveRun:
    """Deals one run's episodes out to the processes, one at a time, and puts their answers in order."""

    def __init__(self, assignment: Assignment, processes: list[GazeboProcess]) -> None:
        self._assignment = assignment
        self._processes = processes  # The pool's own list, so that it knows of each replacement.
        self._simulator: Simulator | None = None
        self._waiting = deque(assignment.episodes)
        self._answered: dict[int, PlayedChunk] = {}
        self._incidents: list[str] = []
        self._losses = 0
        for process in processes:
            process.ready = False
            process.send(assignment)

    def await_readiness(self, stop: Stop) -> Readiness:
        """Return what the first process to answer has found."""
        # The process bounds its own waits, for a master and for the simulator. This bound holds if it is frozen.
        allowed_wall_s = 2 * self._assignment.spec.settings.ready_timeout + _START_WALL_S
        ends_at = time.monotonic() + allowed_wall_s
        while time.monotonic() < ends_at:
            stop.check()
            process = self._answering()
            if process is None:
                continue
            answer = process.receive()
            if isinstance(answer, Readiness):
                process.ready = True
                self._simulator = answer.simulator
                return answer
            self._take(process, answer)
        raise Blocked(f"The process that checks the simulator did not answer within {allowed_wall_s:g} s.")

    def play(self, stop: Stop) -> Iterator[PlayedChunk]:
        """Yield each episode in turn, and each loss of a simulator as it happens."""
        for episode in self._assignment.episodes:
            try:
                while not self._is_finished(episode):
                    self._advance(stop)
                    while self._incidents:
                        yield PlayedChunk((), incidents=[self._incidents.pop(0)])
            except EvalError:
                if episode in self._answered:
                    yield self._answered[episode]
                raise
            yield self._answered.pop(episode)
        for process in self._processes:
            process.send(EndOfRun())

    def _is_finished(self, episode: int) -> bool:
        """Say whether an episode was played to its end. After an interrupted one, its error is still to come."""
        return episode in self._answered and not self._answered[episode].interruption

    def _advance(self, stop: Stop) -> None:
        """Give each free process an episode, and take one answer if there is one."""
        if stop.reason:
            self._interrupt(stop.reason)
        stop.check()
        for process in self._processes:
            if self._waiting and process.ready and process.episode is None:
                process.episode = self._waiting.popleft()
                process.send(process.episode)
        answering = self._answering()
        if answering:
            self._take(answering, answering.receive())

    def _interrupt(self, reason: str) -> None:
        """Have the robot on the caller's master braked, and take what it had done of its episode."""
        process = self._processes[0]
        if process.own_masters or process.episode is None:
            return
        process.send(StopRequest(reason))
        if process.pipe.poll(_LAST_ANSWER_WALL_S):
            answer = process.receive()
            if isinstance(answer, PlayedChunk):
                self._answered[process.episode] = answer

    def _answering(self) -> GazeboProcess | None:
        pipes = connection.wait([process.pipe for process in self._processes], _POLL_WALL_S)
        return next((process for process in self._processes if process.pipe in pipes), None)

    def _take(self, process: GazeboProcess, answer: Answer) -> None:
        if isinstance(answer, PlayedChunk):
            self._answered[answer.episodes[0].episode] = answer
            if not answer.interruption:
                process.episode = None
                self._losses = 0
        elif isinstance(answer, EvalError):
            self._replace(process, answer)
        elif answer.error:
            self._replace(process, answer.error)
        elif answer.simulator != self._simulator:
            raise Interrupted("The kind of simulator changed while the run was going.")
        else:
            process.ready = True

    def _replace(self, lost: GazeboProcess, error: EvalError) -> None:
        """Start another simulator in place of a lost one, or raise the error if that cannot help."""
        if not (lost.own_masters and isinstance(error, (SimulatorFault, Blocked))):
            raise error
        self._losses += 1
        if self._losses > MAX_LOSSES + len(self._processes) - 1:
            raise Interrupted(f"Simulators were lost {self._losses} times in a row: {error}")
        logging.getLogger(__name__).warning(printable(f"A simulator was lost, and another is being started. {error}"))
        incident = f"A simulator was lost, and was replaced. {error}"
        if lost.episode is not None:
            self._answered.pop(lost.episode, None)
            self._waiting.appendleft(lost.episode)
            incident += f" Episode {lost.episode} was played again from its start, so the loss is in no score."
        self._incidents.append(incident)
        self._processes.remove(lost)
        lost.close()
        self._processes.append(GazeboProcess(own_masters=True))
        self._processes[-1].send(self._assignment)
