"""What the nodes of evaluate.launch share."""

from __future__ import annotations

import json
from typing import Any

import rospy

from velodyne_eval import msg
from velodyne_eval.checks import Check
from velodyne_eval.config.plan import Plan, make_plan, with_stored_settings
from velodyne_eval.errors import CheckpointRejected, InputError, Interrupted, error_for
from velodyne_eval.execution.readiness import Verdict
from velodyne_eval.policy.loader import Checkpoint
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.ros.nodes.start import arguments, await_ownership, callers_folder, run_token

READINESS_TOPIC, EPISODE_TOPIC, STATUS_TOPIC = "/eval/readiness", "/eval/episode", "/eval/status"
RECORDED_SERVICE = "/eval/recorded"
COUNTED = ("goal", "collision", "time_limit", "invalid")


def launch_plan(stop: Stop) -> Plan:
    return make_plan(with_stored_settings(dict(arguments()), callers_folder()), stop)


def plan_once_owned(stop: Stop) -> Plan | None:
    """The plan, or None if this node has no part to play. The recorder alone tells the user why."""
    try:
        plan = launch_plan(stop)
    except (InputError, Interrupted):
        return None
    if not plan.over_ros(otherwise=True):
        return None
    return plan if await_ownership(stop, plan.settings.ready_timeout) else None


def message_of(verdict: Verdict, final: bool = True) -> Any:
    message = msg.Readiness(run=run_token(), verdict=msg.Readiness.CHECKING, simulator=verdict.simulator or "")
    message.checks = [msg.Check(**vars(check)) for check in verdict.checks]
    message.checkpoint_json = json.dumps(verdict.checkpoint.model_dump()) if verdict.checkpoint else ""
    if verdict.error:
        message.verdict = message.REJECTED if isinstance(verdict.error, CheckpointRejected) else message.BLOCKED
        message.reason, message.exit_code = str(verdict.error), verdict.error.exit_code
    elif final:
        message.verdict, message.ready = message.READY, True
    return message


def verdict_of(message: Any) -> Verdict | None:
    """None until the readiness checker has decided."""
    if not message or message.verdict == message.CHECKING:
        return None
    checkpoint = Checkpoint(**json.loads(message.checkpoint_json)) if message.checkpoint_json else None
    checks = [Check(**{key: getattr(check, key) for key in check.__slots__}) for check in message.checks]
    error = None if message.ready else error_for(message.exit_code, message.reason)
    return Verdict(checkpoint, message.simulator or None, checks, error)


class Latest:
    """This launch's newest message on a topic."""

    def __init__(self, topic: str, kind: Any) -> None:
        self.message: Any = None
        self.count = 0
        self._subscriber = rospy.Subscriber(topic, kind, self._store)

    @property
    def publisher_left(self) -> bool:
        return self.message is not None and not self._subscriber.get_num_connections()

    def _store(self, message: Any) -> None:
        if message.run == run_token():
            self.message, self.count = message, self.count + 1
