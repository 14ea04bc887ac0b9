"""The native Gymnasium vector environment: all its episodes advance in one call to the simulator."""

from __future__ import annotations

from typing import Any, Sequence

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space

from velodyne_eval.api import autoreset
from velodyne_eval.api.episode_stream import EpisodeStream, checked_actions, info_of
from velodyne_eval.api.seeding import Seeded
from velodyne_eval.api.viewer import RENDER_MODES, Viewer
from velodyne_eval.errors import InputError


class NavigationVectorEnv(Seeded, VectorEnv):
    """After `reset(seed=s)`, environment i plays episodes i, i + num_envs, ... of `velodyne-eval run --seed s`.

    After a list of seeds, each plays as a single environment does after its own. `task` is as for `NavigationEnv`.
    """

    # Gymnasium 0.29 sets these in a constructor that later versions lack.
    is_vector_env, closed, viewer = True, False, None

    def __init__(
        self,
        num_envs: int = 1,
        render_mode: str | None = None,
        autoreset_mode: Any = None,
        max_episode_steps: int | None = None,
        **task: Any,
    ) -> None:
        self._stream = EpisodeStream(num_envs, max_episode_steps=max_episode_steps, **task)
        self._seed(self._stream.seed)
        self._viewer = Viewer(self._stream, render_mode)
        self._mode = autoreset.mode_name(autoreset_mode)
        self.num_envs, self.render_mode = num_envs, render_mode
        self.metadata = {
            "render_modes": RENDER_MODES,
            "render_fps": 1 / self._stream.profile.step_s,
            "autoreset_mode": getattr(gymnasium.vector, "AutoresetMode", str)(self._mode),  # An enum from 1.1 on.
        }
        self.single_observation_space, self.single_action_space = self._stream.spaces()
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def __setattr__(self, name: str, value: Any) -> None:
        """Gymnasium 0.29's `make_vec` drops keyword arguments, which would quietly give the wrong world."""
        dropped = autoreset.BEFORE_1_0 and name == "spec" and value and sorted(value.kwargs)
        if dropped:
            raise InputError(f"Gymnasium 0.29 did not pass on {', '.join(dropped)}. Use vector_kwargs={{...}}.")
        super().__setattr__(name, value)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """`options` may hold a `scenario`, and a `reset_mask` that chooses the environments to reset."""
        stream, options = self._stream, dict(options or {})
        mask = np.asarray(options.pop("reset_mask", np.ones(self.num_envs, bool)))
        if mask.shape != (self.num_envs,) or mask.dtype != bool:
            raise InputError(f"reset_mask is {mask.dtype} of shape {mask.shape}, expected {self.num_envs} booleans.")
        if not mask.all() and (seed is not None or not stream.started):
            raise InputError("The first reset, and any reset with a seed, is of every environment. Drop reset_mask.")
        if isinstance(seed, (Sequence, np.ndarray)):
            self._seed(None)
            stream.reseed_each(seed)
            given = [int(each) for each in seed if each is not None]
            if given:
                self.np_random = self._followed = np.random.default_rng(given)
        else:
            self._seed(seed)
        self._start(mask, options)
        return stream.states.copy(), _masked(stream.info(), mask)

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        stream = self._stream
        stream.require_running(restarts_itself=self._mode == autoreset.NEXT_STEP)
        actions, ended_before = checked_actions(actions, (self.num_envs, 2)), stream.ended
        driven, rewards = np.flatnonzero(~ended_before), np.zeros(self.num_envs)
        if len(driven):
            rewards[driven] = stream.step(driven, actions[driven])
            self._viewer.follow(driven)
        self._start(ended_before)
        terminated, truncated, ended, final = stream.terminated.copy(), stream.truncated.copy(), stream.ended, {}
        if self._mode == autoreset.SAME_STEP and ended.any():
            final = _masked(self._final(ended), ended)
            self._start(ended)
        info = {**_masked(stream.info(), np.ones(self.num_envs, bool)), **final}
        return stream.states.copy(), rewards, terminated, truncated, info

    def render(self) -> Any:
        return self._viewer.frames()

    def close_extras(self, **options: Any) -> None:
        if hasattr(self, "_viewer"):  # Gymnasium 0.29 also closes an environment whose constructor raised.
            self._viewer.close()

    def _start(self, mask: np.ndarray, options: dict[str, Any] | None = None) -> None:
        if mask.any():
            self._stream.start(np.flatnonzero(mask), options)
            self._viewer.follow(np.flatnonzero(mask))

    def _final(self, ended: np.ndarray) -> dict[str, Any]:
        """The last state and info of the ended episodes, laid out as the installed Gymnasium does."""
        info = self._stream.info()
        states, infos = np.full(self.num_envs, None), np.full(self.num_envs, None)
        for slot in np.flatnonzero(ended).tolist():
            states[slot], infos[slot] = self._stream.states[slot].copy(), info_of(info, slot)
        if autoreset.BEFORE_1_0:
            return {"final_observation": states, "final_info": infos}
        return {"final_obs": states, "final_info": _masked(info, ended)}


def _masked(info: dict[str, Any], mask: np.ndarray) -> dict[str, Any]:
    """Gymnasium wants `_key` to say which environments have a value under `key`."""
    return {**info, **{f"_{key}": mask.copy() for key in info}}
