"""What the nodes of evaluate.launch share: the run's specification, their topics, and the messages on them."""

from __future__ import annotations

import json
from dataclasses import asdict
from typing import Generic, TypeVar

import rospy

import velodyne_eval.msg as msg
from velodyne_eval.checks import Check
from velodyne_eval.config.spec import RunSpec, launch_spec
from velodyne_eval.errors import CheckpointRejected, InputError, Interrupted, error_for
from velodyne_eval.execution.readiness import Readiness
from velodyne_eval.policy.checkpoint import Checkpoint
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.ros.nodes.start import arguments, await_ownership, callers_folder, run_token

READINESS_TOPIC = "/eval/readiness"
EPISODE_TOPIC = "/eval/episode"
STATUS_TOPIC = "/eval/status"
RECORDED_SERVICE = "/eval/recorded"
POLICY_FILES_PARAMETER = "/eval/policy_files"  # As JSON. A new field would change a released message's checksum.
COUNTED = ("goal", "collision", "time_limit", "invalid")

Message = TypeVar("Message", bound=rospy.Message)


def spec_once_owned(stop: Stop) -> RunSpec | None:
    """Return the run's specification once the recorder owns the master, or None if this node has no part to play.

    The recorder alone tells the user why.
    """
    try:
        spec = launch_spec(arguments(), callers_folder(), stop)
    except (InputError, Interrupted):
        return None
    if spec.over_ros and await_ownership(stop, spec.settings.ready_timeout):
        return spec
    return None


def readiness_message(readiness: Readiness, checkpoint: Checkpoint | None, final: bool) -> msg.Readiness:
    """Make the message of a readiness, which says `checking` until it is `final`."""
    message = msg.Readiness(run=run_token(), verdict=msg.Readiness.CHECKING, simulator=readiness.simulator or "")
    message.checks = [msg.Check(**asdict(check)) for check in readiness.checks]
    message.checkpoint_json = json.dumps(checkpoint.model_dump()) if checkpoint else ""
    if readiness.error:
        message.verdict = message.REJECTED if isinstance(readiness.error, CheckpointRejected) else message.BLOCKED
        message.reason = str(readiness.error)
        message.exit_code = readiness.error.exit_code
    elif final:
        message.verdict = message.READY
        message.ready = True
    return message


def readiness_of(message: msg.Readiness | None) -> Readiness | None:
    """Read the readiness checker's message, or return None until it has decided."""
    if message is None or message.verdict == message.CHECKING:
        return None
    checks = [Check(check.name, check.passed, check.observed, check.expected, check.remedy) for check in message.checks]
    error = None if message.ready else error_for(message.exit_code, message.reason)
    return Readiness(message.simulator or None, tuple(checks), error)


def checkpoint_of(message: msg.Readiness | None) -> Checkpoint | None:
    """Return the checkpoint that the readiness checker has admitted, if it has."""
    return Checkpoint.model_validate_json(message.checkpoint_json) if message and message.checkpoint_json else None


class Latest(Generic[Message]):
    """This launch's newest message on a topic, and how many there have been."""

    def __init__(self, topic: str, kind: type[Message]) -> None:
        self.message: Message | None = None
        self.count = 0
        self._subscriber = rospy.Subscriber(topic, kind, self._store)

    @property
    def publisher_left(self) -> bool:
        return self.message is not None and not self._subscriber.get_num_connections()

    def _store(self, message: Message) -> None:
        if message.run == run_token():
            self.message = message
            self.count += 1
