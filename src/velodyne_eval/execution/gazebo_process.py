"""The process that drives one live simulator, as its pool sees it. `ros/live/driver.py` is the process itself.

Each simulator needs one, because a process can be a ROS node on only one master.
"""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from multiprocessing import connection
from pathlib import Path
from typing import Union

from velodyne_eval.errors import EvalError, SimulatorFault
from velodyne_eval.execution.pool import Assignment
from velodyne_eval.execution.readiness import Readiness
from velodyne_eval.rollout.chunks import PlayedChunk

_MARK = "VELODYNE_EVAL_INSTANCE"  # In the environment of all that the process starts, orphans included.
_WIND_DOWN_WALL_S = 25.0  # To brake the robot, and then to end a launch file.


@dataclass(frozen=True)
class EndOfRun:
    """Tells the process to brake the robot and wait for another run."""


@dataclass(frozen=True)
class StopRequest:
    """Tells the process to give up its episode, brake the robot and end."""

    reason: str


# An assignment is answered with its readiness, and an episode's number with that episode. An error is the last answer.
Request = Union[Assignment, int, EndOfRun, StopRequest]
Answer = Union[Readiness, PlayedChunk, EvalError]


class GazeboProcess:
    """A running process that drives one simulator, on the caller's ROS and Gazebo masters or on `own_masters`."""

    def __init__(self, own_masters: bool) -> None:
        self.own_masters = own_masters
        self.ready = False  # Whether it has found its simulator ready for the present run.
        self.episode: int | None = None  # The one that it is playing.
        self._mark = uuid.uuid4().hex
        environment = {**os.environ, _MARK: self._mark, "OMP_NUM_THREADS": "1"}
        if own_masters:
            ros_port, gazebo_port = _free_ports(2)
            environment.pop("ROS_HOSTNAME", None)
            environment["ROS_IP"] = "127.0.0.1"
            environment["ROS_MASTER_URI"] = f"http://127.0.0.1:{ros_port}"
            environment["GAZEBO_MASTER_URI"] = f"http://127.0.0.1:{gazebo_port}"
        self.pipe, its_end = connection.Pipe()
        command = [sys.executable, "-m", "velodyne_eval.ros.live.driver", str(its_end.fileno())]
        # In its own session it does not see the terminal's Ctrl-C, so the pool alone decides when it ends.
        with its_end:
            self._process = subprocess.Popen(
                command, env=environment, pass_fds=[its_end.fileno()], stdout=subprocess.DEVNULL, start_new_session=True
            )

    def send(self, request: Request) -> None:
        with suppress(OSError):  # Its end shows when it is next listened to.
            self.pipe.send(request)

    def receive(self) -> Answer:
        try:
            answer: Answer = self.pipe.recv()
        except (EOFError, OSError):
            return SimulatorFault("The process that drove a simulator has ended.")
        return answer

    def close(self) -> None:
        """End the process and all that it started. Only on the caller's master is there a robot to wait for."""
        if not self.own_masters:
            self.send(StopRequest("The job has ended."))
        self.pipe.close()
        if not self.own_masters:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_WIND_DOWN_WALL_S)
        while _kill_marked(self._mark):
            time.sleep(0.02)
        self._process.kill()
        self._process.wait()


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def _kill_marked(mark: str) -> bool:
    """Kill every process that has this mark, and say whether there was one.

    roslaunch puts each node in a session of its own, so no signal to a group would reach them.
    """
    killed = False
    for path in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if f"{_MARK}={mark}".encode() in path.read_bytes().split(b"\0"):
                os.kill(int(path.parent.name), signal.SIGKILL)
                killed = True
    return killed
