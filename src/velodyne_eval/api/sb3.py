"""Many episodes at once, as a Stable-Baselines3 `VecEnv`. Only this module needs that library."""

from __future__ import annotations

import time
from typing import Any

import numpy as np

from velodyne_eval.api.episode_stream import EpisodeStream, checked_actions, info_of
from velodyne_eval.errors import InputError

try:
    from stable_baselines3.common.monitor import Monitor
    from stable_baselines3.common.vec_env import VecEnv
except ImportError as error:
    raise ImportError('SB3VecEnv needs Stable-Baselines3. In a clone, run: pip install ".[train]"') from error


class SB3VecEnv(VecEnv):
    """Takes the arguments of `NavigationEnv`, but does not render. An info is empty until its episode ends.

    It then holds `episode`, as from a `Monitor`, which is where that library's logs and evaluation look.
    """

    render_mode = None

    def __init__(self, num_envs: int = 1, **task: Any) -> None:
        self._stream = EpisodeStream(num_envs, **task)
        self._made_at = time.monotonic()
        super().__init__(num_envs, *self._stream.spaces())

    def reset(self) -> np.ndarray:
        if self._seeds[0] is not None:
            self._stream.reseed(self._seeds[0])
        self._reset_seeds()
        self._stream.start(self._stream.all)
        return self._stream.states.copy()

    def set_options(self, options: Any = None) -> None:
        if options:
            raise InputError("SB3VecEnv takes no reset options. For a chosen scenario, use a single environment.")

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = checked_actions(actions, (self.num_envs, 2))

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        stream = self._stream
        stream.require_running()
        rewards = stream.step(stream.all, self._actions)
        ended, info = stream.ended, stream.info()
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for slot in np.flatnonzero(ended).tolist():
            totals = {"r": info["true_return"].item(slot), "l": info["true_length"].item(slot)}
            infos[slot] = {
                **info_of(info, slot),
                "episode": {**totals, "t": round(time.monotonic() - self._made_at, 6)},
                "terminal_observation": stream.states[slot].copy(),
                "TimeLimit.truncated": bool(stream.truncated[slot]),
            }
        stream.start(np.flatnonzero(ended))
        return stream.states.copy(), rewards.astype(np.float32), ended, infos

    def close(self) -> None:
        """There is nothing to release."""

    # The slots are not objects of their own, so this one answers for each.

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        setattr(self, attr_name, value)

    def env_method(self, method_name: str, *arguments: Any, indices: Any = None, **options: Any) -> list[Any]:
        return [getattr(self, method_name)(*arguments, **options)] * len(list(self._get_indices(indices)))

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]
