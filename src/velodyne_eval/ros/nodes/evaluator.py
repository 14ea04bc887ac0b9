"""The evaluator node: waits for the verdict, drives the robot, and publishes each episode."""

import importlib
import json
import threading
import time
from contextlib import closing, suppress
from typing import Any

import rospy

from velodyne_eval import msg, srv
from velodyne_eval.config.plan import Plan
from velodyne_eval.errors import EvalError, Interrupted, SimulatorFault
from velodyne_eval.execution.readiness import Verdict
from velodyne_eval.report.progress import Progress
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.ros.live.sequence import play, serve_abort
from velodyne_eval.ros.nodes import launch
from velodyne_eval.ros.nodes.start import end_launch, linger, register, run_token
from velodyne_eval.ros.transport import graph
from velodyne_eval.store.record import Status
from velodyne_eval.task.contract import Outcome

_HEARTBEAT_WALL_S = 0.5
_FAREWELL_WALL_S = 12.0


def main(stop: Stop) -> int:
    plan = launch.plan_once_owned(stop)
    if plan is not None:
        register("evaluator")
        Evaluator(plan, stop).run()
    return 0


class Evaluator:
    def __init__(self, plan: Plan, stop: Stop) -> None:
        self._plan, self._stop = plan, stop
        self._status = msg.RunStatus(run=run_token(), state=msg.RunStatus.WAITING, episodes_planned=plan.episodes)
        self._status_lock = threading.Lock()
        self._statuses = rospy.Publisher(launch.STATUS_TOPIC, msg.RunStatus, queue_size=10, latch=True)
        self._episodes = rospy.Publisher(launch.EPISODE_TOPIC, msg.EpisodeResult, queue_size=100, tcp_nodelay=True)
        self._readiness = launch.Latest(launch.READINESS_TOPIC, msg.Readiness)
        self._caller = graph.Caller()
        self._farewell_wall_s = _FAREWELL_WALL_S
        self._recorded = rospy.ServiceProxy(launch.RECORDED_SERVICE, srv.Recorded, persistent=True)
        serve_abort(stop)
        threading.Thread(target=self._beat, daemon=True).start()

    def run(self) -> None:
        try:
            self._evaluate(self._await_verdict())
            self._report(state=(Status.INVALID if self._status.invalid else Status.COMPLETE).value)
        except EvalError as error:
            self._report(state=Status.of(error.exit_code).value, reason=str(error), exit_code=error.exit_code)
        self._see_recorder_off()

    def _see_recorder_off(self) -> None:
        """Messages still queued at shutdown are lost, so stay until the recorder has taken the last and let go."""
        ends_at = time.monotonic() + self._farewell_wall_s
        while graph.provider(launch.RECORDED_SERVICE):
            if time.monotonic() > ends_at:
                end_launch(self._status.reason or "The recorder does not answer.")
                return
            time.sleep(graph.POLL_WALL_S)

    def _await_verdict(self) -> Verdict:
        if not self._plan.settings.policy:
            importlib.import_module("torch")  # It takes seconds, which the wait has to spare.
        while not (verdict := launch.verdict_of(self._readiness.message)):
            linger(self._stop)
            self._stop.check()
        if verdict.error:
            raise verdict.error
        return verdict

    def _evaluate(self, verdict: Verdict) -> None:
        self._confirm(0)
        self._report(state=msg.RunStatus.RUNNING, simulator=verdict.simulator)
        progress = Progress(self._plan.episodes, self._status.episodes_done, as_lines=True)
        remaining = range(self._status.episodes_done, self._plan.episodes)
        with closing(play(self._plan, verdict, remaining, self._stop)) as played:
            for (record,) in played:
                result = msg.EpisodeResult(run=run_token(), simulator=verdict.simulator, trajectory=record.trace)
                result.episode, result.outcome, result.steps, result.total_return = record[:4]
                result.record_json, stored = record.line.decode(), json.loads(record.line)
                result.start, result.goal = stored["start"], stored["goal"]
                self._episodes.publish(result)
                if record.outcome != Outcome.INTERRUPTED:  # Braking must not wait for the recorder.
                    self._confirm(record.episode + 1)
                    progress.show(self._status.episodes_done, self._status.goal)

    def _confirm(self, count: int) -> None:
        """Go on only once the recorder has `count` episodes on disk."""
        timeout_wall_s = self._plan.settings.stall_timeout if count else self._plan.settings.ready_timeout
        try:
            answer = self._caller.call("The recorder", lambda: self._recorded(count), timeout_wall_s, self._stop)
        except SimulatorFault as error:
            self._farewell_wall_s = 0.0
            raise Interrupted(str(error)) from error
        if answer.failure:
            raise Interrupted(answer.failure)
        counts = {name: getattr(answer, name) for name in launch.COUNTED}
        self._report(episodes_done=sum(counts.values()), **counts)

    def _report(self, **fields: Any) -> None:
        with self._status_lock:
            for name, value in fields.items():
                setattr(self._status, name, value)
            self._statuses.publish(self._status)

    def _beat(self) -> None:
        while not rospy.is_shutdown():
            with suppress(rospy.ROSException):  # The topic closes at shutdown.
                self._report()
            time.sleep(_HEARTBEAT_WALL_S)
