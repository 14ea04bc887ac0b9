"""The readiness_checker node: the checkpoint first, then the simulator, then one latched verdict."""

from __future__ import annotations

import json

import rospy

from velodyne_eval import msg
from velodyne_eval.errors import CheckpointRejected, EvalError
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.ros import graph
from velodyne_eval.ros.nodes.launch import READINESS_TOPIC, plan_once_owned
from velodyne_eval.ros.nodes.start import LAUNCH_FAILURE_PARAMETER, linger, register, run_token
from velodyne_eval.ros.readiness import Inspection
from velodyne_eval.workflow.checks import Check

_ARTIFACT = "an actor that passes the gate", "Choose another checkpoint; `velodyne-eval check` tests one."


def main(stop: Stop) -> int:
    plan = plan_once_owned(stop)
    if plan is None:
        return 0
    register("readiness_checker")
    publisher = rospy.Publisher(READINESS_TOPIC, msg.Readiness, queue_size=5, latch=True)
    verdict = msg.Readiness(run=run_token(), verdict=msg.Readiness.CHECKING)
    publisher.publish(verdict)
    inspection = None
    try:
        checkpoint = plan.admit_checkpoint()
        found = f"{checkpoint.path}, SHA-256 {checkpoint.sha256}" if checkpoint else "a baseline needs none"
        verdict.checks = [msg.Check(**Check("artifact", True, found, *_ARTIFACT).record())]
        verdict.checkpoint_json = json.dumps(checkpoint.record()) if checkpoint else ""
        publisher.publish(verdict)
        inspection = Inspection(plan, stop, lambda: graph.ask_master("getParam", LAUNCH_FAILURE_PARAMETER))
        inspection.run()
        verdict.verdict, verdict.ready = msg.Readiness.READY, True
    except EvalError as error:
        verdict.verdict, verdict.reason, verdict.exit_code = msg.Readiness.BLOCKED, str(error), error.exit_code
        if isinstance(error, CheckpointRejected):
            verdict.verdict = msg.Readiness.REJECTED
            verdict.checks = [msg.Check(**Check("artifact", False, str(error), *_ARTIFACT).record())]
    if inspection:
        verdict.simulator = inspection.simulator or ""
        verdict.checks += [msg.Check(**check.record()) for check in inspection.checks]
    publisher.publish(verdict)
    while linger(stop):  # The verdict stays latched only while this node lives.
        pass
    return 0
