"""Many episodes at once, as a Stable-Baselines3 `VecEnv`. Only this module needs that library."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Iterable, Mapping, Union

import numpy as np

from velodyne_eval.api import spaces
from velodyne_eval.api.episode_stream import EpisodeStream, TaskOptions, info_of
from velodyne_eval.errors import InputError

try:
    from stable_baselines3.common.monitor import Monitor
    from stable_baselines3.common.vec_env import VecEnv
except ImportError as error:
    raise ImportError('SB3VecEnv needs Stable-Baselines3. In a clone, run: pip install ".[train]"') from error

if TYPE_CHECKING:
    from typing_extensions import Unpack

Indices = Union[int, Iterable[int], None]  # Some of a vector's environments; None is all.


class SB3VecEnv(VecEnv):
    """A Stable-Baselines3 vector that takes the arguments of `NavigationEnv`, but does not render.

    An info is empty until its episode ends. It then holds `episode`, as from a `Monitor`, which is where that
    library's logs and evaluation look.
    """

    render_mode = None

    def __init__(self, num_envs: int = 1, *, max_episode_steps: int | None = None, **task: Unpack[TaskOptions]) -> None:
        self._stream = EpisodeStream(num_envs, max_episode_steps=max_episode_steps, **task)
        self._made_at = time.monotonic()
        super().__init__(num_envs, self._stream.observation_space(), spaces.action_space(self._stream.profile))

    def reset(self) -> np.ndarray:
        """Begin an episode in every slot. If `seed` was called, its first seed decides them all."""
        if self._seeds[0] is not None:
            self._stream.reseed(self._seeds[0])
        self._reset_seeds()
        self._stream.start(self._stream.all)
        return self._stream.states.copy()

    def set_options(self, options: object = None) -> None:
        """Refuse any options for the next reset."""
        if options:
            raise InputError("SB3VecEnv takes no reset options. For a chosen scenario, use a single environment.")

    def step_async(self, actions: np.ndarray) -> None:
        """Keep the actions for `step_wait`."""
        self._actions = spaces.checked_actions(self._stream.profile, actions, (self.num_envs,))

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, object]]]:
        """Drive one step and restart the episodes that end. Return states, rewards, which ended, and infos."""
        stream = self._stream
        stream.require_running()
        rewards = stream.step(stream.all, self._actions)
        ended = stream.ended
        ended_slots = np.flatnonzero(ended)
        info = stream.info()
        infos: list[dict[str, object]] = [{} for _ in range(self.num_envs)]
        for slot in ended_slots.tolist():
            infos[slot] = self._last_info(info, slot)
        stream.start(ended_slots)
        return stream.states.copy(), rewards.astype(np.float32), ended, infos

    def close(self) -> None:
        """Do nothing, because there is nothing to release."""

    # The slots are not objects of their own, so the vector answers for each.

    def get_attr(self, attr_name: str, indices: Indices = None) -> list[object]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: object, indices: Indices = None) -> None:
        setattr(self, attr_name, value)

    def env_method(
        self, method_name: str, *arguments: object, indices: Indices = None, **options: object
    ) -> list[object]:
        """Call a method of the vector once, and return its result for each of the environments."""
        result = getattr(self, method_name)(*arguments, **options)
        return [result for _ in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type, indices: Indices = None) -> list[bool]:
        """Claim a `Monitor` and no other wrapper, because the infos hold what a `Monitor` would put there."""
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]

    def _last_info(self, info: Mapping[str, np.ndarray], slot: int) -> dict[str, object]:
        """Return the info of an episode's last step, with the keys that Stable-Baselines3 looks for."""
        return {
            **info_of(info, slot),
            "episode": {
                "r": info["true_return"].item(slot),
                "l": info["true_length"].item(slot),
                "t": round(time.monotonic() - self._made_at, 6),
            },
            "terminal_observation": self._stream.states[slot].copy(),
            "TimeLimit.truncated": bool(self._stream.truncated[slot]),
        }
