"""The Gymnasium environment: one episode at a time, on the built-in simulator."""

from __future__ import annotations

from typing import Any

import gymnasium
import numpy as np

from velodyne_eval.api.slots import Slots, checked_actions, info_of
from velodyne_eval.api.viewer import RENDER_MODES, Viewer


class NavigationEnv(gymnasium.Env):
    """After `reset(seed=s)`, the episodes are those that `velodyne-eval run --seed s` plays, in order.

    `task` may hold `world`, `profile`, `accept_unmodelled` and `max_steps`, as `run` takes them, and `seed`, which
    holds until `reset` is given another.
    """

    metadata: dict[str, Any] = {"render_modes": RENDER_MODES}  # noqa: RUF012 - Gymnasium reads it from the class.

    def __init__(self, render_mode: str | None = None, **task: Any) -> None:
        self._slots = Slots(1, **task)
        self._viewer = Viewer(self._slots, render_mode)
        self.render_mode = render_mode
        self.metadata = {**self.metadata, "render_fps": 1 / self._slots.profile.step_s}
        self.observation_space, self.action_space = self._slots.spaces()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """`options={"scenario": entry}` plays an entry of a scenario file, in place of the next sampled one."""
        if seed is not None:
            self._slots.reseed(seed)
            super().reset(seed=int(seed))
        self._slots.start(self._slots.all, options)
        self._viewer.follow(self._slots.all)
        return self._slots.states[0].copy(), info_of(self._slots.info(), 0)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        slots = self._slots
        slots.require_running()
        reward = slots.step(slots.all, checked_actions(action, (2,))).item()
        self._viewer.follow(slots.all)
        return slots.states[0].copy(), reward, slots.terminated.item(), slots.truncated.item(), info_of(slots.info(), 0)

    def render(self) -> Any:
        frames = self._viewer.frames()
        return frames[0] if frames else None

    def close(self) -> None:
        self._viewer.close()
