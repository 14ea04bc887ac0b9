"""The readiness_checker node: it checks the policy first, then the simulator, and latches the result."""

from __future__ import annotations

import rospy

import velodyne_eval.msg as msg
from velodyne_eval.errors import EvalError
from velodyne_eval.execution.admission import admit_policy
from velodyne_eval.execution.readiness import Readiness, admitted_check, rejected_readiness
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.ros.live.sequence import inspect
from velodyne_eval.ros.nodes.launch import READINESS_TOPIC, readiness_message, spec_once_owned
from velodyne_eval.ros.nodes.start import LAUNCH_FAILURE_PARAMETER, linger, register
from velodyne_eval.ros.transport import graph


def main(stop: Stop) -> int:
    """Publish whether the run may start, and stay until the launch ends."""
    spec = spec_once_owned(stop)
    if spec is None:
        return 0
    register("readiness_checker")
    publisher = rospy.Publisher(READINESS_TOPIC, msg.Readiness, queue_size=5, latch=True)
    publisher.publish(readiness_message(Readiness(), None, final=False))
    try:
        checkpoint = admit_policy(spec.policy, spec.profile, stop).stored_checkpoint
    except EvalError as error:
        publisher.publish(readiness_message(rejected_readiness(error), None, final=True))
    else:
        so_far = Readiness(checks=(admitted_check(checkpoint),))
        publisher.publish(readiness_message(so_far, checkpoint, final=False))  # On this, the simulator node starts.
        readiness = inspect(spec, checkpoint, _launch_failure, stop)
        publisher.publish(readiness_message(readiness, checkpoint, final=True))
    while linger(stop):  # The result stays latched only while this node lives.
        pass
    return 0


def _launch_failure() -> str | None:
    failure = graph.ask_master("getParam", LAUNCH_FAILURE_PARAMETER)
    return str(failure) if failure else None
