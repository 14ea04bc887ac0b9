"""Real run folders for the tests of results, driven by the demo actor or by a script."""

import json
from dataclasses import replace

import numpy as np
from support import save

from velodyne_eval.config.merge import merge_settings
from velodyne_eval.config.plan import load_plan
from velodyne_eval.config.spec import RunSpec
from velodyne_eval.errors import Interrupted
from velodyne_eval.execution.executor import Executor
from velodyne_eval.execution.pool import Pool
from velodyne_eval.execution.readiness import Readiness
from velodyne_eval.policy.base import Policy
from velodyne_eval.policy.loader import DEMO_PATH, admit
from velodyne_eval.rollout.chunks import PlayedChunk
from velodyne_eval.rollout.stop import Stop


class Scripted(Policy):
    """`rule` takes one state and gives one normalised action."""

    state_size = 24

    def __init__(self, rule):
        self._rule = rule

    def act(self, states):
        return np.array([self._rule(state) for state in states], np.float32)


class StandIn(Pool):
    """The built-in simulator in place of any other. `labelled` gazebo, it keeps the bins, as a live one does."""

    def __init__(self, labelled="gazebo", policy=None, stop_after=None):
        self.labelled, self.policy, self.stop_after = labelled, policy, stop_after

    def prepare(self, assignment, stop):
        return Readiness(self.labelled)

    def play(self, assignment, stop):
        job = replace(assignment.policy.builtin_job(assignment.spec.plan), keep_scans=self.labelled == "gazebo")
        job = replace(job, policy=self.policy or job.policy)
        yield PlayedChunk(job.play(assignment.episodes[: self.stop_after], stop))
        if self.stop_after is not None:
            raise Interrupted("Interrupted by Ctrl-C (SIGINT).")

    def close(self):
        pass


def make_spec(folder, over_ros=False, **settings):
    merged = merge_settings({"output": folder, "no_report": True, **settings})
    return RunSpec(merged, load_plan(merged, Stop()), over_ros)


def make_run(folder, rule=None, stop_after=None, labelled="builtin", **settings):
    """Returns the finished `RunRecord`, as JSON has it."""
    pool = StandIn(labelled, rule and Scripted(rule), stop_after)
    spec = make_spec(folder, labelled == "gazebo", **settings)
    return Executor(Stop(), pool, pool, quiet=True).execute(spec).record.model_dump()


def write_scenarios(path, *entries):
    path.write_text(json.dumps({"scenarios": list(entries)}))
    return path


def straight_runs(path, ahead, behind):
    """Driving straight on reaches the goal in the first `ahead` scenarios, and misses it in the others."""
    goals = [1.0] * ahead + [-1.0] * behind
    entries = ({"start": [0.0, -i / 1000, 0.0], "goal": [x, 0.0], "boxes": FAR_BOXES} for i, x in enumerate(goals))
    return write_scenarios(path, *entries)


FAR_BOXES = [[-4.0, 4.0], [-3.0, 4.0], [-2.0, 4.0], [-1.0, 4.0]]


def forwards(state):
    return 1.0, 0.0


def save_demo(path, mirrored=False, jolt=0.0, **options):
    """The demo actor, perhaps as if trained on a robot that turns the other way, or with a bias to its steering."""
    import torch

    tensors = {key: torch.tensor(value) for key, value in admit(DEMO_PATH).weights.items()}
    if mirrored:
        tensors["layer_1.weight"][:, -1] *= -1
        tensors["layer_3.weight"][1] *= -1
        tensors["layer_3.bias"][1] *= -1
    tensors["layer_3.bias"][1] += jolt
    return save(tensors, path, **options)
