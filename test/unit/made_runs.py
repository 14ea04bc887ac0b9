"""Real run folders for the tests of results, driven by the demo actor or by a script."""

import json

import numpy as np
from support import save

from velodyne_eval.config.plan import make_plan
from velodyne_eval.config.settings import parse_settings
from velodyne_eval.errors import Interrupted
from velodyne_eval.jobs.run import run_with
from velodyne_eval.policy.base import Policy
from velodyne_eval.policy.loader import DEMO_PATH, admit
from velodyne_eval.rollout.job import Job
from velodyne_eval.rollout.stop import Stop


class Scripted(Policy):
    """`rule` takes one state and gives one normalised action."""

    state_size = 24

    def __init__(self, rule):
        self._rule = rule

    def act(self, states):
        return np.array([self._rule(state) for state in states], np.float32)


def make_run(folder, rule=None, stop_after=None, labelled="builtin", **settings):
    """Returns the closing record, as JSON has it. A run `labelled` gazebo is stored as a live run is, bins and all."""

    def drive(recording, _):
        plan, checkpoint = recording.plan, recording.plan.admit_checkpoint()
        recording.identify(checkpoint, labelled)
        policy = Scripted(rule) if rule else plan.make_policy(checkpoint)
        job = Job(plan.task, plan.scenarios, policy, plan.max_steps, labelled == "gazebo")
        recording.writer.append(job.play(recording.remaining[:stop_after]))
        if stop_after is not None:
            raise Interrupted("Interrupted by Ctrl-C (SIGINT).")

    plan = make_plan(parse_settings({"output": folder, "no_report": True, **settings}))
    return run_with(drive, plan, Stop(), live=labelled == "gazebo")[0].model_dump()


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
