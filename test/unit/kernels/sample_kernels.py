"""Run each kernel that uses vector instructions. As a script, save the results in the file that is named."""

import sys

import numpy as np

from velodyne_eval import load_demo
from velodyne_eval.policy.builtin import make_builtin_policy
from velodyne_eval.sim.backend import BuiltinBackend
from velodyne_eval.task.contract import Scenario
from velodyne_eval.task.task import Task


def sample():
    task = Task.load()
    rng = np.random.default_rng(0)
    slots = np.arange(200)
    backend = BuiltinBackend(task, 0, len(slots))
    backend.reset(slots, [Scenario((*rng.uniform(-4, 4, 2), rng.uniform(-3, 3)), (0, 0)) for _ in slots])
    readings = [backend.step(slots, np.tile([1.0, 0.3], (len(slots), 1))) for _ in range(20)]
    dense_actor = make_builtin_policy("untrained", task.profile.changed(activation="tanh"), 0)
    sparse_actor = load_demo()
    states = rng.uniform(-1, 6, (300, 24)).astype(np.float32)
    return {
        "bins": np.array([reading.bins_m for reading in readings]),
        "poses": readings[-1].pose,
        "actions": np.array([dense_actor.act(states), sparse_actor.act(states)]),
    }


if __name__ == "__main__":
    np.savez(sys.argv[1], **sample())
