"""What the nodes of evaluate.launch share."""

from __future__ import annotations

from typing import Any

import rospy

from velodyne_eval.errors import Blocked, CheckpointRejected, EvalError, ExitCode, InputError, Interrupted
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.ros.nodes.start import arguments, await_ownership, callers_folder, run_token
from velodyne_eval.workflow.plan import Plan, make_plan, with_stored_settings

READINESS_TOPIC, EPISODE_TOPIC, STATUS_TOPIC = "/eval/readiness", "/eval/episode", "/eval/status"
RECORDED_SERVICE = "/eval/recorded"
COUNTED = ("goal", "collision", "time_limit", "invalid")


def launch_plan() -> Plan:
    return make_plan(with_stored_settings(dict(arguments()), callers_folder()))


def plan_once_owned(stop: Stop) -> Plan | None:
    """The plan, or None if this launch is not going ahead. The recorder alone tells the user why."""
    try:
        plan = launch_plan()
    except InputError:
        return None
    return plan if await_ownership(stop, plan.settings.ready_timeout) else None


def error_of(message: Any) -> EvalError:
    """The error that another node has reported in a message."""
    kinds = {ExitCode.BAD_INPUT: InputError, ExitCode.REJECTED: CheckpointRejected, ExitCode.BLOCKED: Blocked}
    return kinds.get(message.exit_code, Interrupted)(message.reason)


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
