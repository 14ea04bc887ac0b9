"""One way to step any environment: a Gymnasium one, a Gymnasium vector, or a Stable-Baselines3 `VecEnv`."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from typing import Any, Dict, NamedTuple, Sequence

import gymnasium
import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array

from velodyne_eval.api import autoreset
from velodyne_eval.errors import InputError


class Step(NamedTuple):
    observations: Any  # What the policy acts on next.
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    infos: Sequence[dict[str, Any]]  # For an episode that ended, that of its last step.
    fresh: np.ndarray  # The observation is an episode's first.
    idle: np.ndarray  # The environment only reset, so this step belongs to no episode.


class Adapter(ABC):
    def __init__(self, env: Any, count: int) -> None:
        self.env, self.count = env, count
        self._nowhere = np.zeros(count, bool)

    @abstractmethod
    def reset(self) -> Any:
        """The first observations, as a batch."""

    @abstractmethod
    def step(self, actions: Any) -> Step:
        """Step every environment. Ended episodes restart by themselves."""

    @abstractmethod
    def descriptions(self) -> list[str]:
        """`str` of each environment, which names its wrappers, even in another process."""

    def render(self) -> None:
        self.env.render()


class _Single(Adapter):
    def reset(self) -> Any:
        return self._batch(self.env.reset()[0])

    def step(self, actions: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(actions[0])
        ended = bool(terminated or truncated)
        info = copy.copy(info)  # An environment may empty the same dict at its reset.
        observations = self.reset() if ended else self._batch(observation)
        flags = np.array([bool(terminated)]), np.array([bool(truncated)])
        return Step(observations, np.array([float(reward)]), *flags, [info], np.array([ended]), self._nowhere)

    def descriptions(self) -> list[str]:
        return [str(self.env)]

    def _batch(self, observation: Any) -> Any:
        space = getattr(self.env, "observation_space", None)
        if isinstance(space, (gymnasium.spaces.Dict, gymnasium.spaces.Tuple)):
            batch: Any = create_empty_array(space, 1)
            return concatenate(space, [observation], batch)
        return np.array([observation], getattr(space, "dtype", None))


class _GymnasiumVector(Adapter):
    def __init__(self, env: Any) -> None:
        super().__init__(env, env.num_envs)
        # Gymnasium's own vectors share one metadata dict with their class of environment, so it may be another's.
        mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self._mode = autoreset.mode_name(mode)
        self._ended = self._nowhere

    def reset(self) -> Any:
        return self.env.reset()[0]

    def step(self, actions: Any) -> Step:
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        terminated, truncated = np.array(terminated, bool), np.array(truncated, bool)
        rewards, ended, idle = np.array(rewards, np.float64), terminated | truncated, self._nowhere
        infos = _Infos(info, self.count)
        if self._mode == autoreset.NEXT_STEP:
            idle, self._ended = self._ended, ended
            return Step(observations, rewards, terminated, truncated, infos, idle, idle)
        if self._mode == autoreset.DISABLED and ended.any():
            observations = self.env.reset(options={"reset_mask": ended.copy()})[0]
        return Step(observations, rewards, terminated, truncated, infos, ended, idle)

    def descriptions(self) -> list[str]:
        inner = self.env.unwrapped
        return list(inner.call("__str__")) if hasattr(inner, "env_fns") else [""] * self.count


class _SB3Vector(Adapter):
    def reset(self) -> Any:
        return self.env.reset()

    def step(self, actions: Any) -> Step:
        observations, rewards, dones, infos = self.env.step(actions)
        ended = np.array(dones, bool)
        truncated = ended & np.array([bool(info.get("TimeLimit.truncated")) for info in infos])
        rewards = np.array(rewards, np.float64)
        return Step(observations, rewards, ended & ~truncated, truncated, list(infos), ended, self._nowhere)

    def descriptions(self) -> list[str]:
        return list(self.env.env_method("__str__")) if hasattr(self.env, "env_method") else [""] * self.count


def adapt(env: Any) -> Adapter:
    if not (hasattr(env, "reset") and hasattr(env, "step")):
        raise InputError(f"env is a {type(env).__name__}, expected an environment, as from gymnasium.make.")
    if hasattr(getattr(env, "unwrapped", None), "single_action_space"):  # Gymnasium 0.29 has two vector classes.
        return _GymnasiumVector(env)
    if isinstance(env, gymnasium.Env) or not hasattr(env, "num_envs"):
        return _Single(env, 1)
    return _SB3Vector(env, env.num_envs)


class _Infos(Sequence[Dict[str, Any]]):
    """Gymnasium's dict of arrays and masks, as a dict for each environment, made only when it is read."""

    def __init__(self, info: Any, count: int) -> None:
        self._info, self._count = info, count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        slot = range(self._count)[index]
        part = self._info[slot] if isinstance(self._info, list) else _part(self._info, slot)
        return {**part, **(part.get("final_info") or {})}


def _part(info: dict[str, Any], slot: int) -> dict[str, Any]:
    part = {}
    for key, values in info.items():
        is_mask = str(key).startswith("_") and key[1:] in info
        if is_mask or (f"_{key}" in info and not info[f"_{key}"][slot]):
            continue
        if isinstance(values, dict):
            part[key] = _part(values, slot)
        else:
            part[key] = values[slot] if isinstance(values, (np.ndarray, list, tuple)) else values
    return part
