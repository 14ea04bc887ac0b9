"""The Gymnasium environment: one episode at a time, on the built-in simulator."""

from __future__ import annotations

from typing import Any

import gymnasium
import numpy as np

from velodyne_eval.api.episode_stream import EpisodeStream, checked_actions, info_of
from velodyne_eval.api.viewer import RENDER_MODES, Viewer


class NavigationEnv(gymnasium.Env):
    """After `reset(seed=s)`, the episodes are those that `velodyne-eval run --seed s` plays, in order.

    `task` may hold `world`, `profile`, `accept_unmodelled` and `max_steps`, as `run` takes them, and `seed`, which
    holds until `reset` is given another.
    """

    metadata: dict[str, Any] = {"render_modes": RENDER_MODES}  # noqa: RUF012 - Gymnasium reads it from the class.

    def __init__(self, render_mode: str | None = None, **task: Any) -> None:
        self._stream = EpisodeStream(1, **task)
        self._viewer = Viewer(self._stream, render_mode)
        self.render_mode = render_mode
        self.metadata = {**self.metadata, "render_fps": 1 / self._stream.profile.step_s}
        self.observation_space, self.action_space = self._stream.spaces()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """`options={"scenario": entry}` plays an entry of a scenario file, in place of the next sampled one."""
        if seed is not None:
            self._stream.reseed(seed)
            super().reset(seed=int(seed))
        self._stream.start(self._stream.all, options)
        self._viewer.follow(self._stream.all)
        return self._stream.states[0].copy(), info_of(self._stream.info(), 0)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        stream = self._stream
        stream.require_running()
        reward = stream.step(stream.all, checked_actions(action, (2,))).item()
        self._viewer.follow(stream.all)
        info = info_of(stream.info(), 0)
        return stream.states[0].copy(), reward, stream.terminated.item(), stream.truncated.item(), info

    def render(self) -> Any:
        frames = self._viewer.frames()
        return frames[0] if frames else None

    def close(self) -> None:
        self._viewer.close()
