"""The readiness_checker node: the checkpoint first, then the simulator, then one latched verdict."""

from __future__ import annotations

from typing import Callable

import rospy

from velodyne_eval import msg
from velodyne_eval.execution.readiness import Verdict
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.ros.live.sequence import inspect
from velodyne_eval.ros.nodes.launch import READINESS_TOPIC, message_of, plan_once_owned
from velodyne_eval.ros.nodes.start import LAUNCH_FAILURE_PARAMETER, linger, register
from velodyne_eval.ros.transport import graph


def main(stop: Stop) -> int:
    plan = plan_once_owned(stop)
    if plan is None:
        return 0
    register("readiness_checker")
    publisher = rospy.Publisher(READINESS_TOPIC, msg.Readiness, queue_size=5, latch=True)
    publisher.publish(message_of(Verdict(), final=False))

    def join(so_far: Verdict) -> Callable[[], str | None]:
        publisher.publish(message_of(so_far, final=False))  # On this, the simulator node starts Gazebo.
        return lambda: graph.ask_master("getParam", LAUNCH_FAILURE_PARAMETER)

    publisher.publish(message_of(inspect(plan, stop, join)))
    while linger(stop):  # The verdict stays latched only while this node lives.
        pass
    return 0
