"""What the unit tests and the rostests share."""

import json
import os
import socket
from pathlib import Path

import numpy as np

from velodyne_eval.policy.architecture import actor_shapes
from velodyne_eval.task.profile import REFERENCE

ROOT = Path(__file__).resolve().parent.parent
DATA = ROOT / "test" / "data"
CASES = DATA / "cases"
# The folder with other people's checkpoints and worlds, and the full Gazebo recordings.
MATERIAL = Path(os.environ["VELODYNE_EVAL_MATERIAL"]) if os.environ.get("VELODYNE_EVAL_MATERIAL") else None
NO_MATERIAL = "VELODYNE_EVAL_MATERIAL does not name the folder of outside checkpoints and worlds"
# With this environment, catkin makes no messages for other languages, which would double the time of a build.
ONLY_PYTHON_MESSAGES = {"ROS_LANG_DISABLE": "gencpp:geneus:genlisp:gennodejs"}


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def read_run(folder):
    """A run folder's header and episodes."""
    return json.loads((Path(folder) / "run.json").read_text()), read_lines(Path(folder) / "episodes.jsonl")


def random_tensors(shapes=None, seed=0):
    """A state_dict of small random weights, by default the reference actor's."""
    import torch

    rng = np.random.default_rng(seed)
    shapes = shapes or actor_shapes(REFERENCE)
    return {key: torch.tensor(rng.normal(0, 0.03, shape).astype(np.float32)) for key, shape in shapes.items()}


def save(content, path, **options):
    import torch

    Path(path).parent.mkdir(parents=True, exist_ok=True)
    torch.save(content, str(path), **options)
    return Path(path)


def save_constant_actor(path, linear, angular):
    """An actor whose normalised action is always (linear, angular)."""
    import torch

    tensors = {key: value * 0 for key, value in random_tensors().items()}
    tensors["layer_3.bias"] = torch.atanh(torch.tensor([linear, angular], dtype=torch.float32)).clamp(-20, 20)
    return save(tensors, path)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
