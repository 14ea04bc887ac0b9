"""The recorder node: owns the run folder and the verdict. The launch ends when it does."""

from __future__ import annotations

import logging
import math
import os
import queue
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import rospy

from velodyne_eval import msg, srv
from velodyne_eval.config.plan import Plan
from velodyne_eval.config.settings import LAUNCH_ARGUMENTS
from velodyne_eval.errors import Blocked, EvalError, Interrupted, error_for
from velodyne_eval.execution.finish import conclude
from velodyne_eval.execution.junit_file import refusal_in_junit
from velodyne_eval.execution.readiness import Verdict, accept
from velodyne_eval.execution.start import Recording
from velodyne_eval.jobs.run import preflight, run_builtin
from velodyne_eval.report.closing_table import closing_table
from velodyne_eval.rollout.episode import Episode
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.ros.live.backend import LiveBackend
from velodyne_eval.ros.nodes import launch, start
from velodyne_eval.ros.transport import graph
from velodyne_eval.ros.transport.connection import Connection
from velodyne_eval.store.record import RunRecord
from velodyne_eval.text import printable

_WIND_DOWN_WALL_S = 10.0  # For the evaluator to brake and report.
_LEAST_SILENCE_WALL_S = 5.0


def main(stop: Stop) -> int:
    with refusal_in_junit(start.arguments(), start.callers_folder()):
        plan = launch.launch_plan(stop)
        record, folder = _record_launch(plan, stop) if plan.over_ros(otherwise=True) else run_builtin(plan, stop)
    print(closing_table(record, folder), flush=True)
    return 0  # The verdict is in run.json. roslaunch would report any other code as a crash, and still exit 0.


def _record_launch(plan: Plan, stop: Stop) -> tuple[RunRecord, Path]:
    preflight(plan)
    recording = Recording(plan, live=True, launch=True, cwd=start.callers_folder())
    recording.record.notices += [f"{name} is not an argument, and was ignored." for name in _mistyped()]
    for line in (f"Settings: {recording.record.command}", f"Recording to {recording.folder}"):
        logging.getLogger(__name__).info(printable(line))
    try:
        with graph.claim_master(start.NODE_NAMES):
            Recorder(recording, stop).run()
    except EvalError as error:
        return conclude(recording, error), recording.folder
    return conclude(recording, None), recording.folder


def _mistyped() -> list[str]:
    """roslaunch silently ignores an argument that the launch file does not declare."""
    words = os.fsdecode(Path(f"/proc/{os.getppid()}/cmdline").read_bytes()).split("\0")
    if "velodyne_eval" not in words or "evaluate.launch" not in words:
        return []
    names = [word.partition(":=")[0] for word in words if ":=" in word]
    return [name for name in names if name not in LAUNCH_ARGUMENTS and not name.startswith("_")]


class Recorder:
    def __init__(self, recording: Recording, stop: Stop) -> None:
        self._recording, self._stop, self._plan = recording, stop, recording.plan
        self._arrivals: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._progress = threading.Condition()
        self._verdict: Verdict | None = None
        self._failure: EvalError | None = None
        self._admitted = False
        self._heard = (0, time.monotonic())
        self._ends_at = time.monotonic() + self._plan.settings.ready_timeout + start.START_WALL_S
        self._stopped_at = math.inf

    def run(self) -> None:
        """Return once the evaluator has ended well, or raise whatever ended the run."""
        start.register("recorder")
        self._readiness = launch.Latest(launch.READINESS_TOPIC, msg.Readiness)
        self._status = launch.Latest(launch.STATUS_TOPIC, msg.RunStatus)
        self._episodes = rospy.Subscriber(launch.EPISODE_TOPIC, msg.EpisodeResult, self._arrivals.put, tcp_nodelay=True)
        service = rospy.Service(launch.RECORDED_SERVICE, srv.Recorded, self._answer)
        graph.ask_master("setParam", start.LAUNCH_FAILURE_PARAMETER, "")
        graph.ask_master("setParam", start.OWNER_PARAMETER, start.run_token())
        try:
            while not self._evaluator_has_ended():
                self._take_verdict()
                self._store_arrivals(graph.POLL_WALL_S)
                self._watch_peers()
        finally:
            self._take_verdict()
            self._store_arrivals(0.2)
            service.shutdown()
        if self._failure or self._status.message.reason:
            raise self._failure or error_for(self._status.message.exit_code, self._status.message.reason)

    def _evaluator_has_ended(self) -> bool:
        status = self._status.message
        return bool(status) and status.state not in (msg.RunStatus.WAITING, msg.RunStatus.RUNNING)

    def _take_verdict(self) -> None:
        if self._verdict or not (verdict := launch.verdict_of(self._readiness.message)):
            return
        self._verdict = verdict
        accept(self._recording, verdict)
        if not verdict.error:
            self._ends_at = time.monotonic() + self._plan.deadline_wall_s + start.START_WALL_S
            with self._progress:
                self._admitted = True
                self._progress.notify_all()

    def _store_arrivals(self, wait_wall_s: float) -> None:
        with suppress(queue.Empty):
            while True:
                result, wait_wall_s = self._arrivals.get(timeout=wait_wall_s), 0
                if result.run == start.run_token() and not self._failure:
                    self._store(result)

    def _store(self, result: msg.EpisodeResult) -> None:
        with self._progress:
            try:
                self._recording.writer.append([Episode.from_line(result.record_json.encode(), result.trajectory)])
            except Interrupted as error:
                self._failure = error  # The evaluator learns of it from its next question, and brakes.
            self._progress.notify_all()

    def _answer(self, request: Any) -> Any:
        tally = self._recording.tally

        def can_answer() -> bool:
            listening = self._admitted and self._episodes.get_num_connections()
            return bool(self._failure or (listening and tally.finished >= request.at_least))

        with self._progress:
            while not can_answer() and not rospy.is_shutdown():
                self._progress.wait(graph.POLL_WALL_S)
            counts = {name: tally.counts[name] for name in launch.COUNTED}
        return {"failure": str(self._failure or ""), "keeps_scans": True, **counts}

    def _watch_peers(self) -> None:
        """Every other node has bounds of its own. These hold when a node is killed or frozen, and so cannot report."""
        now = time.monotonic()
        if self._status.count != self._heard[0] or not self._status.count:
            self._heard = self._status.count, now
        if self._stop.reason or rospy.is_shutdown():
            self._stopped_at = min(self._stopped_at, now)
        silent = now - self._heard[1] > max(self._plan.settings.stall_timeout, _LEAST_SILENCE_WALL_S)
        if self._stopped_at <= now and (not self._admitted or now > self._stopped_at + _WIND_DOWN_WALL_S):
            raise Interrupted(self._stop.reason or "The recorder was shut down.")
        if (self._status.publisher_left or silent) and not self._evaluator_has_ended():
            self._brake_for_evaluator()
            cause = "The evaluator node was killed or froze."
            raise Interrupted(self._stop.reason or cause) if self._admitted else Blocked(cause)
        if not self._verdict and (self._readiness.publisher_left or now > self._ends_at):
            raise Blocked("The readiness checker gave no verdict: it was killed or froze. See its log in ~/.ros/log.")
        if self._verdict and self._verdict.error:
            raise self._verdict.error
        if now > self._ends_at:
            self._brake_for_evaluator()
            raise Interrupted(f"The deadline of {self._plan.deadline_wall_s:g} s passed, and the evaluator is stuck.")

    def _brake_for_evaluator(self) -> None:
        """Its last command would otherwise stand for ever."""
        if self._admitted:
            connection = Connection(self._plan.task.profile, self._plan.settings.stall_timeout, Stop())
            with suppress(EvalError):
                connection.wait(lambda: connection.is_heard, 2.0)
            backend = LiveBackend(self._plan.task, connection)
            backend.close(anyones_movers=True)
