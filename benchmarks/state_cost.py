"""What three stacked states with transforms cost outside the network, as a ratio to the reference's state.

Both sides drive the same episodes: the stacked side's policy undoes the transforms of its latest frame.
"""

from __future__ import annotations

import statistics
import time

import numpy as np

from velodyne_eval import load_demo
from velodyne_eval.policy.base import Policy
from velodyne_eval.rollout.job import Job
from velodyne_eval.task.profile import REFERENCE
from velodyne_eval.task.scenario_file import ScenarioSource
from velodyne_eval.task.task import Task

_EPISODES = 1000
_PAIRS = 9
_SCALE = 0.5
_OFFSET = 0.25
_STATE = [{"part": part, "scale": _SCALE, "offset": _OFFSET, "clip": [-100, 100]} for part in REFERENCE.parts]


class _TimedDemo(Policy):
    """The demo actor, which adds up the processor time that it takes."""

    def __init__(self, is_stacked: bool) -> None:
        self._demo = load_demo()
        self._is_stacked = is_stacked
        self.spent_s = 0.0

    def act(self, states: np.ndarray) -> np.ndarray:
        began_s = time.process_time()
        if self._is_stacked:
            states = (states[:, -REFERENCE.state_size :] - _OFFSET) / _SCALE
        actions = self._demo.act(states)
        self.spent_s += time.process_time() - began_s
        return actions


def cost_per_step_s(task: Task) -> float:
    """Return the processor time of one step, without the policy's."""
    policy = _TimedDemo(task.profile.history > 1)
    began_s = time.process_time()
    episodes = Job(task, ScenarioSource(0), policy, task.profile.max_steps).play(range(_EPISODES))
    return (time.process_time() - began_s - policy.spent_s) / sum(episode.steps for episode in episodes)


def main() -> None:
    """Print the mean ratio and its range."""
    plain = Task.load()
    stacked = plain.driven_as(state=_STATE, history=3)
    for task in (plain, stacked):
        cost_per_step_s(task)  # This loads the kernels and builds the scene.
    ratios = [cost_per_step_s(stacked) / cost_per_step_s(plain) for _ in range(_PAIRS)]
    print(f"{statistics.mean(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}, {_PAIRS} pairs)")


if __name__ == "__main__":
    main()
