"""The evaluator node: it waits for the readiness checker, drives the robot, and publishes each episode."""

from __future__ import annotations

import json
import threading
import time
from contextlib import closing, suppress
from typing import Mapping

import rospy

import velodyne_eval.msg as msg
import velodyne_eval.srv as srv
from velodyne_eval.config.spec import RunSpec
from velodyne_eval.errors import EvalError, Interrupted, SimulatorFault
from velodyne_eval.execution.admission import AdmittedPolicy, admit_policy
from velodyne_eval.execution.readiness import Readiness
from velodyne_eval.policy.base import Policy
from velodyne_eval.rollout.episode import Episode
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.ros.live.sequence import play, serve_abort
from velodyne_eval.ros.nodes import launch
from velodyne_eval.ros.nodes.start import end_launch, linger, register, run_token
from velodyne_eval.ros.transport import graph
from velodyne_eval.store.record import Status

_HEARTBEAT_WALL_S = 0.5
_FAREWELL_WALL_S = 12.0


def main(stop: Stop) -> int:
    """Play the run's episodes for the recorder."""
    spec = launch.spec_once_owned(stop)
    if spec is not None:
        register("evaluator")
        Evaluator(spec, stop).run()
    return 0


class Evaluator:
    """Plays the episodes that the recorder lacks, and goes on only once each is on disk."""

    def __init__(self, spec: RunSpec, stop: Stop) -> None:
        self._spec = spec
        self._stop = stop
        self._status = msg.RunStatus(run=run_token(), state=msg.RunStatus.WAITING, episodes_planned=spec.plan.episodes)
        self._status_lock = threading.Lock()
        self._statuses = rospy.Publisher(launch.STATUS_TOPIC, msg.RunStatus, queue_size=10, latch=True)
        self._episodes = rospy.Publisher(launch.EPISODE_TOPIC, msg.EpisodeResult, queue_size=100, tcp_nodelay=True)
        self._readiness = launch.Latest(launch.READINESS_TOPIC, msg.Readiness)
        self._caller = graph.Caller()
        self._recorded = rospy.ServiceProxy(launch.RECORDED_SERVICE, srv.Recorded, persistent=True)
        self._recorder_is_lost = False
        self._policy_files: Mapping[str, str] = {}
        serve_abort(stop)
        threading.Thread(target=self._beat, daemon=True).start()

    def run(self) -> None:
        """Evaluate, publish how that ended, and wait for the recorder to have it."""
        try:
            admitted = self._admit()
            policy = admitted.for_one_robot(self._spec.profile)  # It may import torch, for which the wait has time.
            readiness = self._await_readiness()
            admitted.require_same_as(launch.checkpoint_of(self._readiness.message))
            self._evaluate(policy, readiness)
            self._report(state=(Status.INVALID if self._status.invalid else Status.COMPLETE).value)
        except EvalError as error:
            self._report(state=Status.of(error.exit_code).value, reason=str(error), exit_code=error.exit_code)
        self._see_recorder_off()

    def _admit(self) -> AdmittedPolicy:
        try:
            return admit_policy(self._spec.policy, self._spec.profile, self._stop)
        except EvalError:
            self._await_readiness()  # The readiness checker is to say so first.
            raise

    def _await_readiness(self) -> Readiness:
        while (readiness := launch.readiness_of(self._readiness.message)) is None:
            linger(self._stop)
            self._stop.check()
        if readiness.error:
            raise readiness.error
        return readiness

    def _evaluate(self, policy: Policy | None, readiness: Readiness) -> None:
        self._await_recorder(0)
        self._report(state=msg.RunStatus.RUNNING, simulator=readiness.simulator)
        remaining = range(self._status.episodes_done, self._spec.plan.episodes)
        # The recorder has the run's clock, but can be heard only between episodes, and may be frozen.
        clock = self._stop.with_deadline(self._spec.deadline_wall_s)
        with closing(play(self._spec, policy, readiness, remaining, clock)) as chunks:
            for chunk in chunks:
                (episode,) = chunk.episodes
                self._announce_policy_files(chunk.policy_files)
                self._episodes.publish(_episode_message(episode, readiness))
                if not chunk.interruption:  # Braking must not wait for the recorder.
                    self._await_recorder(episode.episode + 1)

    def _announce_policy_files(self, files: Mapping[str, str]) -> None:
        if files != self._policy_files:
            graph.ask_master("setParam", launch.POLICY_FILES_PARAMETER, json.dumps(files))
            self._policy_files = files

    def _await_recorder(self, count: int) -> None:
        """Return once the recorder has `count` episodes on disk, or raise `Interrupted` if it never will."""
        settings = self._spec.settings
        timeout_wall_s = settings.stall_timeout if count else settings.ready_timeout
        try:
            answer = self._caller.call("The recorder", lambda: self._recorded(count), timeout_wall_s, self._stop)
        except SimulatorFault as error:
            self._recorder_is_lost = True
            raise Interrupted(str(error)) from error
        if answer.failure:
            raise Interrupted(answer.failure)
        counts = {name: getattr(answer, name) for name in launch.COUNTED}
        self._report(episodes_done=sum(counts.values()), **counts)

    def _see_recorder_off(self) -> None:
        """Stay until the recorder has let go of its service, because messages still queued at shutdown are lost."""
        ends_at = time.monotonic() + (0 if self._recorder_is_lost else _FAREWELL_WALL_S)
        while graph.provider(launch.RECORDED_SERVICE):
            if time.monotonic() > ends_at:
                end_launch(self._status.reason or "The recorder does not answer.")
                return
            time.sleep(graph.POLL_WALL_S)

    def _report(self, **fields: object) -> None:
        """Publish the status, with these fields changed."""
        with self._status_lock:
            for name, value in fields.items():
                setattr(self._status, name, value)
            self._statuses.publish(self._status)

    def _beat(self) -> None:
        while not rospy.is_shutdown():
            with suppress(rospy.ROSException):  # The topic closes at shutdown.
                self._report()
            time.sleep(_HEARTBEAT_WALL_S)


def _episode_message(episode: Episode, readiness: Readiness) -> msg.EpisodeResult:
    return msg.EpisodeResult(
        run=run_token(),
        episode=episode.episode,
        outcome=episode.outcome.value,
        steps=episode.steps,
        total_return=episode.total_return,
        start=episode.scenario.start,
        goal=episode.scenario.goal,
        simulator=readiness.simulator,
        record_json=episode.line.decode(),
        trajectory=episode.trace,
    )
