"""Live simulators that share out the episodes of one run after another.

Each is driven by a process of its own, because a process can be a ROS node on only one master. With a scenario launch
file there are `workers` of them, each with its own ROS and Gazebo masters. Without, the one that is up is used.
"""

from __future__ import annotations

import logging
import os
import signal
import socket
import subprocess
import sys
import time
import uuid
from collections import deque
from contextlib import ExitStack, suppress
from dataclasses import replace
from multiprocessing import connection
from pathlib import Path
from typing import Any, Generator

from velodyne_eval.config.plan import Plan
from velodyne_eval.errors import Blocked, CheckpointRejected, EvalError, Interrupted, SimulatorFault
from velodyne_eval.execution.readiness import Verdict, accept
from velodyne_eval.execution.start import Recording
from velodyne_eval.jobs.run import record_all
from velodyne_eval.rollout.episode import Episode
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.rollout.workers import MAX_LOSSES
from velodyne_eval.text import printable

_log = logging.getLogger(__name__)
_MARK = "VELODYNE_EVAL_INSTANCE"  # In the environment of all that an instance starts, orphans included.
_BRAKING_WALL_S = 12.0


class _Instance:
    """It is sent a plan and answers with a verdict; then the number of an episode, and answers with its record."""

    def __init__(self, own_masters: bool) -> None:
        self._own_masters, self._mark = own_masters, uuid.uuid4().hex
        self.episode: int | None = None
        self.ready = False
        environment = {**os.environ, _MARK: self._mark, "OMP_NUM_THREADS": "1"}
        if own_masters:
            environment.pop("ROS_HOSTNAME", None)
            ros, gazebo = (f"http://127.0.0.1:{port}" for port in _free_ports(2))
            environment.update(ROS_MASTER_URI=ros, GAZEBO_MASTER_URI=gazebo, ROS_IP="127.0.0.1")
        self.pipe, theirs = connection.Pipe()
        command = [sys.executable, "-m", "velodyne_eval.ros.live.instance", str(theirs.fileno())]
        # In its own session it does not see the terminal's Ctrl-C, so the job alone decides when it ends.
        with theirs:
            self._process = subprocess.Popen(
                command, env=environment, pass_fds=[theirs.fileno()], stdout=subprocess.DEVNULL, start_new_session=True
            )

    def send(self, message: Any) -> None:
        with suppress(OSError):  # Its end shows when it is next listened to.
            self.pipe.send(message)

    def receive(self) -> Any:
        try:
            return self.pipe.recv()
        except (EOFError, OSError):
            return SimulatorFault("The process that drove a simulator has ended.")

    def close(self) -> None:
        """The user's own simulator is left at rest. One of ours holds nothing worth waiting for."""
        self.pipe.close()
        if not self._own_masters:
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_BRAKING_WALL_S)
        while _kill_marked(self._mark):
            time.sleep(0.02)
        self._process.kill()
        self._process.wait()


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def _kill_marked(mark: str) -> bool:
    """roslaunch puts each node in a session of its own, so no signal to a group would reach them."""
    found = False
    for path in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if f"{_MARK}={mark}".encode() in path.read_bytes().split(b"\0"):
                os.kill(int(path.parent.name), signal.SIGKILL)
                found = True
    return found


class Instances:
    def __init__(self) -> None:
        self._running: list[_Instance] = []
        self._launch: Any = None

    def drive(self, recording: Recording, stop: Stop) -> None:
        """Fill the recording, or raise whatever ends it early. Only after a whole run are the simulators kept."""
        try:
            record_all(recording, self._play(recording, stop))
        except CheckpointRejected:
            raise
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        while self._running:
            self._running.pop().close()

    def _play(self, recording: Recording, stop: Stop) -> Generator[list[Episode], None, None]:
        plan, settings = replace(recording.plan, resumed=None), recording.plan.settings
        plan.admit_checkpoint()  # A rejected file must not cost a simulator.
        if self._launch != (settings.scenario_launch, settings.assets_dir, plan.task.world.digest()):
            self.close()
            self._launch = settings.scenario_launch, settings.assets_dir, plan.task.world.digest()
        count = (settings.workers or len(os.sched_getaffinity(0))) if settings.scenario_launch else 1
        while len(self._running) < min(count, len(recording.remaining)):
            self._running.append(_Instance(own_masters=bool(settings.scenario_launch)))
        for instance in self._running:
            instance.ready = False
            instance.send(plan)
        waiting, losses, accepted = deque(recording.remaining), 0, None
        done: dict[int, Episode] = {}
        while recording.remaining:
            stop.check()
            for instance in self._running:
                if waiting and instance.ready and instance.episode is None:
                    instance.episode = waiting.popleft()
                    instance.send(instance.episode)
            for instance in self._answering():
                answer = instance.receive()
                if isinstance(answer, Verdict) and accepted is None:
                    accept(recording, accepted := answer)
                    stop.start_clock(plan.deadline_wall_s)
                    if answer.error:
                        raise answer.error
                if isinstance(answer, Verdict):
                    answer, instance.ready = _unlike(answer, accepted), True
                if isinstance(answer, Episode):
                    done[answer.episode], instance.episode, losses = answer, None, 0
                elif answer:
                    losses += 1
                    self._replace(instance, answer, plan, waiting, losses)
            while recording.tally.finished in done:
                yield [done.pop(recording.tally.finished)]
        for instance in [each for each in self._running if not each.ready]:  # Its verdict would be taken for the next.
            self._running.remove(instance)
            instance.close()

    def _answering(self) -> list[_Instance]:
        pipes = connection.wait([each.pipe for each in self._running], 0.05)
        return [each for each in self._running if each.pipe in pipes]

    def _replace(self, lost: _Instance, error: EvalError, plan: Plan, waiting: deque[int], losses: int) -> None:
        """Its episode is played again from the start, and what it had done of it is never scored."""
        if not (plan.settings.scenario_launch and isinstance(error, (SimulatorFault, Blocked))):
            raise error
        if losses > MAX_LOSSES + len(self._running) - 1:
            raise Interrupted(f"Simulators were lost {losses} times in a row: {error}")
        _log.warning(printable(f"A simulator was lost, and another is being started. {error}"))
        if lost.episode is not None:
            waiting.appendleft(lost.episode)
        self._running.remove(lost)
        lost.close()
        self._running.append(_Instance(own_masters=True))
        self._running[-1].send(plan)


def _unlike(verdict: Verdict, accepted: Any) -> EvalError | None:
    """One run must not mix two simulators or two policies."""
    ours, theirs = ((each.simulator, each.checkpoint and each.checkpoint.identity) for each in (verdict, accepted))
    if verdict.error or ours == theirs:
        return verdict.error
    return Interrupted("The checkpoint or the kind of simulator changed while the run was going.")
