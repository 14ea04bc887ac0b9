"""The Gymnasium environment: one episode at a time, on the built-in simulator."""

from __future__ import annotations

import inspect
from types import FrameType
from typing import Any

import gymnasium
import numpy as np

from velodyne_eval.api.episode_stream import EpisodeStream, checked_actions, info_of
from velodyne_eval.api.seeding import Seeded
from velodyne_eval.api.viewer import RENDER_MODES, Viewer


class NavigationEnv(Seeded, gymnasium.Env):
    """After `reset(seed=s)`, the episodes are those that `velodyne-eval run --seed s` plays, in order.

    `task` may hold `world`, `profile`, `accept_unmodelled` and `max_steps`, as `run` takes them, and `seed`, which
    holds until `reset` is given another. Gymnasium's `max_episode_steps` replaces the profile's step cap.
    """

    metadata: dict[str, Any] = {"render_modes": RENDER_MODES}  # noqa: RUF012 - Gymnasium reads it from the class.

    def __init__(self, render_mode: str | None = None, **task: Any) -> None:
        task.setdefault("max_episode_steps", _limit_given_to_make(inspect.currentframe()))
        self._stream = EpisodeStream(1, **task)
        self._seed(self._stream.seed)
        self._viewer = Viewer(self._stream, render_mode)
        self.render_mode = render_mode
        self.metadata = {**self.metadata, "render_fps": 1 / self._stream.profile.step_s}
        self.observation_space, self.action_space = self._stream.spaces()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """`options={"scenario": entry}` plays an entry of a scenario file, in place of the next sampled one."""
        self._seed(seed)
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


def _limit_given_to_make(frame: FrameType | None) -> int | None:
    """`gymnasium.make` keeps `max_episode_steps` for a wrapper, which can shorten episodes but not lengthen them.

    It offers an environment no way to learn the value, so this reads it from the call. Registering a limit, and
    having no cap here, would instead cut short every profile with a higher one.
    """
    while frame and isinstance(frame.f_locals.get("self"), NavigationEnv):  # Past a subclass's constructor too.
        frame = frame.f_back
    if frame is None or frame.f_code is not gymnasium.make.__code__:
        return None
    registered = getattr(frame.f_locals.get("env_spec"), "max_episode_steps", None)
    return frame.f_locals.get("max_episode_steps") or registered
