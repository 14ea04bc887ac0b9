"""The native Gymnasium vector environment: all its episodes advance in one call to the simulator."""

from __future__ import annotations

from enum import Enum
from typing import TYPE_CHECKING, Mapping, Sequence

import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike

from velodyne_eval.api import autoreset, spaces
from velodyne_eval.api.episode_stream import EpisodeStream, TaskOptions, info_of
from velodyne_eval.api.seeding import Seeded
from velodyne_eval.api.viewer import RENDER_MODES, Viewer
from velodyne_eval.errors import InputError

if TYPE_CHECKING:
    from typing_extensions import Unpack


class NavigationVectorEnv(Seeded, VectorEnv):
    """A Gymnasium vector of navigation environments. `task` is as for `NavigationEnv`.

    After `reset(seed=s)`, environment i plays episodes i, i + num_envs, ... of `velodyne-eval run --seed s`. After a
    list of seeds, each plays as a single environment does after its own.
    """

    # Gymnasium 0.29 sets these in a constructor that later versions lack.
    is_vector_env = True
    closed = False
    viewer = None

    def __init__(
        self,
        num_envs: int = 1,
        render_mode: str | None = None,
        autoreset_mode: Enum | str | None = None,
        max_episode_steps: int | None = None,
        **task: Unpack[TaskOptions],
    ) -> None:
        self._stream = EpisodeStream(num_envs, max_episode_steps=max_episode_steps, **task)
        self._seed(self._stream.seed)
        self._viewer = Viewer(self._stream, render_mode)
        self._mode = autoreset.mode_name(autoreset_mode)
        self.num_envs = num_envs
        self.render_mode = render_mode
        self.metadata = {
            "render_modes": RENDER_MODES,
            "render_fps": 1 / self._stream.profile.step_s,
            "autoreset_mode": autoreset.for_metadata(self._mode),
        }
        self.single_observation_space = self._stream.observation_space()
        self.single_action_space = spaces.action_space(self._stream.profile)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def __setattr__(self, name: str, value: object) -> None:
        """Refuse the keyword arguments that Gymnasium 0.29's `make_vec` drops, which would give the wrong world."""
        if autoreset.BEFORE_1_0 and name == "spec" and isinstance(value, EnvSpec) and value.kwargs:
            dropped = ", ".join(sorted(value.kwargs))
            raise InputError(f"Gymnasium 0.29 did not pass on {dropped}. Use vector_kwargs={{...}}.")
        super().__setattr__(name, value)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, object] | None = None
    ) -> tuple[np.ndarray, dict[str, object]]:
        """Begin new episodes. `options` may hold a `scenario`, and a `reset_mask` that chooses the environments."""
        stream = self._stream
        options = dict(options or {})
        mask = np.asarray(options.pop("reset_mask", np.ones(self.num_envs, bool)))
        if mask.shape != (self.num_envs,) or mask.dtype != bool:
            raise InputError(f"reset_mask is {mask.dtype} of shape {mask.shape}, expected {self.num_envs} booleans.")
        if not mask.all() and (seed is not None or not stream.started):
            raise InputError("The first reset, and any reset with a seed, is of every environment. Drop reset_mask.")
        if isinstance(seed, (Sequence, np.ndarray)):
            self._seed_each(seed)
        else:
            self._seed(seed)
        self._start(mask, options)
        return stream.states.copy(), _with_masks(stream.info(), mask)

    def step(self, actions: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, object]]:
        """Drive every running episode one step, and restart ended ones as the autoreset mode says."""
        stream = self._stream
        stream.require_running(restarts_itself=self._mode == autoreset.NEXT_STEP)
        action_rows = spaces.checked_actions(stream.profile, actions, (self.num_envs,))
        ended_before = stream.ended
        driven = np.flatnonzero(~ended_before)
        rewards = np.zeros(self.num_envs)
        if len(driven):
            rewards[driven] = stream.step(driven, action_rows[driven])
            self._viewer.follow(driven)
        self._start(ended_before)

        terminated = stream.terminated
        truncated = stream.truncated
        ended = stream.ended
        final_info: dict[str, object] = {}
        if self._mode == autoreset.SAME_STEP and ended.any():
            final_info = _with_masks(self._final_info(ended), ended)
            self._start(ended)
        info = _with_masks(stream.info(), np.ones(self.num_envs, bool))
        return stream.states.copy(), rewards, terminated, truncated, {**info, **final_info}

    def render(self) -> tuple[np.ndarray, ...] | None:  # type: ignore[override]  # As for `NavigationEnv`.
        """Return a picture of each environment in the `rgb_array` mode, and otherwise None."""
        return self._viewer.frames()

    def close_extras(self, **options: object) -> None:
        """Close the window. Gymnasium's `close` calls this."""
        if hasattr(self, "_viewer"):  # Gymnasium 0.29 also closes an environment whose constructor raised.
            self._viewer.close()

    def _seed_each(self, seeds: Sequence[int | None]) -> None:
        self._seed(None)
        self._stream.reseed_each(seeds)
        given_seeds = [int(seed) for seed in seeds if seed is not None]
        if given_seeds:
            self.np_random = np.random.default_rng(given_seeds)
            self._generator_in_step = self.np_random

    def _start(self, mask: np.ndarray, options: Mapping[str, object] | None = None) -> None:
        if mask.any():
            slots = np.flatnonzero(mask)
            self._stream.start(slots, options)
            self._viewer.follow(slots)

    def _final_info(self, ended: np.ndarray) -> dict[str, object]:
        """Return the last state and info of the ended episodes, laid out as the installed Gymnasium does."""
        info = self._stream.info()
        slots = np.flatnonzero(ended).tolist()
        states = np.full(self.num_envs, None)
        for slot in slots:
            states[slot] = self._stream.states[slot].copy()
        if not autoreset.BEFORE_1_0:
            return {"final_obs": states, "final_info": _with_masks(info, ended)}
        infos = np.full(self.num_envs, None)
        for slot in slots:
            infos[slot] = info_of(info, slot)
        return {"final_observation": states, "final_info": infos}


def _with_masks(info: Mapping[str, object], mask: np.ndarray) -> dict[str, object]:
    """Add a `_key` for each `key`, by which Gymnasium tells which environments have a value under it."""
    masks = {f"_{key}": mask.copy() for key in info}
    return {**info, **masks}
