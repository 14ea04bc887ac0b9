"""A policy of your own, with a memory: the demo actor, with its actions smoothed over time.

velodyne-eval run --policy examples/smoothed_policy.py:Smoothed --episodes 100
"""

from __future__ import annotations

import numpy as np

from velodyne_eval import load_actor, load_demo


class Smoothed:
    def __init__(self, load_path: str | None = None) -> None:
        self.actor = load_actor(load_path) if load_path else load_demo()

    def predict(
        self, observation: np.ndarray, state: np.ndarray | None, episode_start: np.ndarray, deterministic: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """One row for each episode. `state` is what this returned last time: here, the last actions."""
        wanted, _ = self.actor.predict(observation)
        last = wanted if state is None else np.where(episode_start[:, None], wanted, state)
        actions = (wanted + last) / 2
        return actions, actions
