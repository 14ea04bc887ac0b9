"""Compile every kernel into the cache, so that the first launch does not spend its time-outs on that."""

import numpy as np

from velodyne_eval.config.plan import make_plan
from velodyne_eval.config.settings import Settings
from velodyne_eval.policy.actor import CompiledActor
from velodyne_eval.policy.loader import DEMO_PATH, admit
from velodyne_eval.rollout.job import Job
from velodyne_eval.ros.nodes.server import SimulatorServer

if __name__ == "__main__":
    plan = make_plan(Settings(policy="untrained"))
    Job(plan.task, plan.scenarios, plan.make_policy(None), 40).play(range(50))  # Some collide, and some time out.
    CompiledActor(admit(DEMO_PATH).network).act(np.ones((1, plan.task.profile.state_size), np.float32))
    SimulatorServer(plan.task, 0, 0.0)
