"""The other nodes of evaluate.launch as the recorder's pool.

Each of them has bounds of its own. The bounds here hold when a node is killed or frozen, and so cannot report.
"""

from __future__ import annotations

import json
import math
import queue
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from typing import Generator, Iterator

import rospy

import velodyne_eval.msg as msg
import velodyne_eval.srv as srv
from velodyne_eval.config.spec import RunSpec
from velodyne_eval.errors import Blocked, EvalError, Interrupted, error_for
from velodyne_eval.execution.pool import Assignment, Pool
from velodyne_eval.execution.readiness import Readiness
from velodyne_eval.rollout.chunks import PlayedChunk
from velodyne_eval.rollout.episode import Episode
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.ros.live.backend import LiveBackend
from velodyne_eval.ros.nodes import launch, start
from velodyne_eval.ros.transport import graph
from velodyne_eval.ros.transport.connection import Connection

_WIND_DOWN_WALL_S = 10.0  # For the evaluator to brake and report.
_LEAST_SILENCE_WALL_S = 5.0
_LATE_MESSAGE_WALL_S = 0.2  # Two topics keep no order between them.
_CONNECT_WALL_S = 2.0
_EVALUATOR_LOST = "The evaluator node was killed or froze."


class NodePool(Pool):
    """Plays the one run of a launch. The other nodes wait, without a name, until this has claimed the master."""

    def __init__(self, spec: RunSpec) -> None:
        self._spec = spec
        self._cleanup = ExitStack()
        self._nodes: _Nodes | None = None

    def prepare(self, assignment: Assignment, stop: Stop) -> Readiness:
        nodes = self._start_nodes()
        try:
            readiness = nodes.await_readiness(stop)
            assignment.policy.require_same_as(launch.checkpoint_of(nodes.readiness.message))
        except EvalError:
            nodes.let_go()
            raise
        if readiness.error:
            nodes.let_go()
        return readiness

    def play(self, assignment: Assignment, stop: Stop) -> Generator[PlayedChunk, None, None]:
        assert self._nodes
        try:
            yield from self._nodes.episodes(assignment, stop)
        except GeneratorExit:
            self._nodes.wind_down(stop)
            raise
        finally:
            self._nodes.let_go()

    def publish_rejection(self, stop: Stop) -> None:
        """Let the other nodes find the policy rejected too, so that their topics say why the run never began."""
        if self._nodes is None:
            with suppress(EvalError):
                nodes = self._start_nodes()
                nodes.await_readiness(stop)
                time.sleep(_LATE_MESSAGE_WALL_S)

    def close(self) -> None:
        self._cleanup.close()

    def _start_nodes(self) -> _Nodes:
        self._cleanup.enter_context(graph.claim_master(start.NODE_NAMES))
        start.register("recorder")
        self._nodes = _Nodes(self._spec)
        return self._nodes


class _Nodes:
    """What the recorder hears from the readiness checker and the evaluator, and what it tells the evaluator."""

    def __init__(self, spec: RunSpec) -> None:
        self._spec = spec
        self._arrivals: queue.SimpleQueue[msg.EpisodeResult] = queue.SimpleQueue()
        self._news = threading.Condition()  # Of the two values below, for the evaluator's questions.
        self._on_disk: Counter[str] | None = None  # By outcome. None until the episodes are wanted.
        self._failure = ""
        self._statuses_heard = 0
        self._heard_at = time.monotonic()
        self._stopped_at = math.inf
        self.readiness = launch.Latest(launch.READINESS_TOPIC, msg.Readiness)
        self._status = launch.Latest(launch.STATUS_TOPIC, msg.RunStatus)
        self._results = rospy.Subscriber(launch.EPISODE_TOPIC, msg.EpisodeResult, self._arrivals.put, tcp_nodelay=True)
        self._service = rospy.Service(launch.RECORDED_SERVICE, srv.Recorded, self._answer)
        graph.ask_master("setParam", start.LAUNCH_FAILURE_PARAMETER, "")
        graph.ask_master("setParam", launch.POLICY_FILES_PARAMETER, "{}")
        graph.ask_master("setParam", start.OWNER_PARAMETER, start.run_token())

    def await_readiness(self, stop: Stop) -> Readiness:
        """Return the readiness checker's result, or raise whatever keeps it from giving one."""
        ends_at = time.monotonic() + self._spec.settings.ready_timeout + start.START_WALL_S
        while True:
            evaluators_error = self._evaluators_error()
            time.sleep(_LATE_MESSAGE_WALL_S if evaluators_error else graph.POLL_WALL_S)
            readiness = launch.readiness_of(self.readiness.message)
            if readiness:
                return readiness
            if stop.reason or rospy.is_shutdown():
                raise Interrupted(stop.reason or "The recorder was shut down.")
            if evaluators_error:
                raise evaluators_error
            if self._evaluator_is_lost():
                raise Blocked(_EVALUATOR_LOST)
            if self.readiness.publisher_left or time.monotonic() > ends_at:
                raise Blocked(
                    "The readiness checker gave no result: it was killed or froze. See its log in ~/.ros/log."
                )

    def episodes(self, assignment: Assignment, stop: Stop) -> Iterator[PlayedChunk]:
        """Let the evaluator begin, and yield what it publishes until it has ended."""
        with self._news:
            self._on_disk = Counter(assignment.finished)
            self._news.notify_all()
        error = None
        while not (error or self._evaluator_has_ended()):
            yield from self._arrived(graph.POLL_WALL_S)
            error = self._watch_evaluator(stop)
        yield from self._arrived(_LATE_MESSAGE_WALL_S)
        error = error or self._evaluators_error()
        if error:
            raise error

    def wind_down(self, stop: Stop) -> None:
        """Wait for the evaluator to brake, after an episode could not be stored."""
        stop.request("The recorder cannot go on.")
        while not (self._evaluator_has_ended() or self._watch_evaluator(stop)):
            time.sleep(graph.POLL_WALL_S)

    def let_go(self) -> None:
        """Withdraw the service, by which the evaluator knows that it may leave."""
        self._service.shutdown()

    def _arrived(self, wait_wall_s: float) -> Iterator[PlayedChunk]:
        """Yield the episodes that have come, or that come within a wait. Each is on disk when this goes on."""
        while True:
            try:
                result = self._arrivals.get(timeout=wait_wall_s)
            except queue.Empty:
                return
            wait_wall_s = 0
            if result.run == start.run_token():
                episode = Episode.from_line(result.record_json.encode(), result.trajectory)
                yield PlayedChunk([episode], self._policy_files())
                with self._news:
                    assert self._on_disk is not None
                    self._on_disk[episode.outcome.value] += 1
                    self._news.notify_all()

    def _policy_files(self) -> dict[str, str]:
        if not self._spec.settings.code:
            return {}
        return dict(json.loads(str(graph.ask_master("getParam", launch.POLICY_FILES_PARAMETER) or "{}")))

    def _answer(self, request: srv.RecordedRequest) -> srv.RecordedResponse:
        """Tell the evaluator what is on disk, once that is as much as it asks for, or why it never will be."""
        with self._news:
            while not (self._failure or self._has_on_disk(request.at_least) or rospy.is_shutdown()):
                self._news.wait(graph.POLL_WALL_S)
            counts = {name: (self._on_disk or Counter())[name] for name in launch.COUNTED}
            return srv.RecordedResponse(failure=self._failure, keeps_scans=True, **counts)

    def _has_on_disk(self, episodes: int) -> bool:
        """Say whether this many episodes are on disk, and this node is listening, so that the next is not lost."""
        if self._on_disk is None or not self._results.get_num_connections():
            return False
        return sum(self._on_disk.values()) >= episodes

    def _watch_evaluator(self, stop: Stop) -> EvalError | None:
        """Pass a stop on to the evaluator. If that cannot end the run, brake for it and return the reason."""
        now = time.monotonic()
        if stop.reason or rospy.is_shutdown():
            self._stopped_at = min(self._stopped_at, now)
            with self._news:
                self._failure = stop.reason or "The recorder was shut down."
                self._news.notify_all()
        if self._evaluator_is_lost() or now > self._stopped_at + _WIND_DOWN_WALL_S:
            self._brake_for_evaluator()
            return Interrupted(self._failure or _EVALUATOR_LOST)
        return None

    def _evaluator_has_ended(self) -> bool:
        status = self._status.message
        return status is not None and status.state not in (msg.RunStatus.WAITING, msg.RunStatus.RUNNING)

    def _evaluators_error(self) -> EvalError | None:
        status = self._status.message
        return error_for(status.exit_code, status.reason) if status and status.reason else None

    def _evaluator_is_lost(self) -> bool:
        """Say whether its status, which it repeats as a sign of life, has stopped coming before the run's end."""
        now = time.monotonic()
        if self._status.count != self._statuses_heard or not self._status.count:
            self._statuses_heard = self._status.count
            self._heard_at = now
        silent = now - self._heard_at > max(self._spec.settings.stall_timeout, _LEAST_SILENCE_WALL_S)
        return (self._status.publisher_left or silent) and not self._evaluator_has_ended()

    def _brake_for_evaluator(self) -> None:
        """Stop the robot, whose last command would otherwise stand for ever."""
        connection = Connection(self._spec.profile, self._spec.settings.stall_timeout, Stop())
        with suppress(EvalError):
            connection.wait(lambda: connection.is_heard, _CONNECT_WALL_S)
        LiveBackend(self._spec.plan.task, connection).close(anyones_movers=True)
