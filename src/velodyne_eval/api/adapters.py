"""One way to step any environment: a Gymnasium one, a Gymnasium vector, or a Stable-Baselines3 `VecEnv`."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from typing import Dict, Iterator, Mapping, NamedTuple, Protocol, Sequence, Union, cast

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array

from velodyne_eval.api import autoreset
from velodyne_eval.errors import InputError

Info = Dict[str, object]
Observations = object  # A batch, in whatever form the environment and the model agree on. It is only handed on.


class SB3Vector(Protocol):
    """What is used here of a Stable-Baselines3 `VecEnv`, so that the library need not be installed."""

    num_envs: int

    def reset(self) -> Observations: ...

    def step(self, actions: np.ndarray) -> tuple[Observations, np.ndarray, np.ndarray, Sequence[Info]]: ...

    def render(self) -> object: ...


Environment = Union[gymnasium.Env, VectorEnv, SB3Vector]


class Step(NamedTuple):
    """One step of every environment. Each field has an entry for each of them."""

    observations: Observations  # What the policy acts on next.
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    infos: list[Info] | VectorInfos  # For an episode that ended, that of its last step.
    fresh: np.ndarray  # The observation is an episode's first.
    idle: np.ndarray  # The environment only reset, so this step belongs to no episode.


class Adapter(ABC):
    """An environment of any kind, seen as a vector of `count` environments that restart by themselves."""

    def __init__(self, env: Environment, count: int) -> None:
        self.env = env
        self.count = count
        self._all_false = np.zeros(count, bool)

    @abstractmethod
    def reset(self) -> Observations:
        """Reset every environment, and return the first observations."""

    @abstractmethod
    def step(self, actions: np.ndarray) -> Step:
        """Step every environment. Ended episodes restart by themselves."""

    @abstractmethod
    def descriptions(self) -> list[str]:
        """Return `str` of each environment, which names its wrappers, even in another process."""

    def render(self) -> None:
        self.env.render()


def adapt(env: Environment) -> Adapter:
    """Return the adapter for an environment. Its kind is told by its attributes, because not all have a base class."""
    if not (hasattr(env, "reset") and hasattr(env, "step")):
        raise InputError(f"env is a {type(env).__name__}, expected an environment, as from gymnasium.make.")
    if hasattr(getattr(env, "unwrapped", None), "single_action_space"):  # Gymnasium 0.29 has two vector classes.
        return _GymnasiumVectorAdapter(cast(VectorEnv, env))
    if isinstance(env, gymnasium.Env) or not hasattr(env, "num_envs"):
        return _SingleAdapter(cast(gymnasium.Env, env), 1)
    return _SB3VectorAdapter(env, env.num_envs)


class _SingleAdapter(Adapter):
    env: gymnasium.Env

    def reset(self) -> Observations:
        observation, _ = self.env.reset()
        return self._batch_of(observation)

    def step(self, actions: np.ndarray) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(actions[0])
        ended = bool(terminated or truncated)
        info = copy.copy(info)  # An environment may empty the same dict at its reset.
        return Step(
            observations=self.reset() if ended else self._batch_of(observation),
            rewards=np.array([float(reward)]),
            terminated=np.array([bool(terminated)]),
            truncated=np.array([bool(truncated)]),
            infos=[info],
            fresh=np.array([ended]),
            idle=self._all_false,
        )

    def descriptions(self) -> list[str]:
        return [str(self.env)]

    def _batch_of(self, observation: object) -> Observations:
        space = getattr(self.env, "observation_space", None)
        if isinstance(space, (gymnasium.spaces.Dict, gymnasium.spaces.Tuple)):
            batch = create_empty_array(space, 1)
            assert batch is not None  # Only a space of a kind that Gymnasium does not know has none.
            return concatenate(space, [observation], batch)
        return np.array([observation], getattr(space, "dtype", None))


class _GymnasiumVectorAdapter(Adapter):
    env: VectorEnv

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env, env.num_envs)
        # Gymnasium's own vectors share one metadata dict with their class of environment, so it may be another's.
        mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self._mode = autoreset.mode_name(mode)
        self._ended_before = self._all_false

    def reset(self) -> Observations:
        observations, _ = self.env.reset()
        return observations

    def step(self, actions: np.ndarray) -> Step:
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        terminated = np.array(terminated, bool)
        truncated = np.array(truncated, bool)
        rewards = np.array(rewards, np.float64)
        ended = terminated | truncated
        if self._mode == autoreset.NEXT_STEP:
            fresh = self._ended_before
            idle = self._ended_before
            self._ended_before = ended
        else:
            fresh = ended
            idle = self._all_false
        if self._mode == autoreset.DISABLED and ended.any():
            observations, _ = self.env.reset(options={"reset_mask": ended.copy()})
        return Step(observations, rewards, terminated, truncated, VectorInfos(info, self.count), fresh, idle)

    def descriptions(self) -> list[str]:
        bare = self.env.unwrapped
        if hasattr(bare, "env_fns") and hasattr(bare, "call"):  # It is made of single environments.
            return list(bare.call("__str__"))
        return [""] * self.count


class _SB3VectorAdapter(Adapter):
    env: SB3Vector

    def reset(self) -> Observations:
        return self.env.reset()

    def step(self, actions: np.ndarray) -> Step:
        observations, rewards, dones, infos = self.env.step(actions)
        ended = np.array(dones, bool)
        truncated = ended & np.array([bool(info.get("TimeLimit.truncated")) for info in infos])
        return Step(
            observations=observations,
            rewards=np.array(rewards, np.float64),
            terminated=ended & ~truncated,
            truncated=truncated,
            infos=list(infos),
            fresh=ended,
            idle=self._all_false,
        )

    def descriptions(self) -> list[str]:
        if hasattr(self.env, "env_method"):
            return list(self.env.env_method("__str__"))
        return [""] * self.count


class VectorInfos:
    """A Gymnasium vector's dict of arrays and masks, read as a list with a dict for each environment.

    A dict is made only when it is read, because most steps end no episode.
    """

    def __init__(self, info: Info | list[Info], count: int) -> None:
        self._info = info  # Gymnasium's `DictInfoToList` wrapper makes it a list.
        self._slots = range(count)

    def __len__(self) -> int:
        return len(self._slots)

    def __iter__(self) -> Iterator[Info]:
        return (self[slot] for slot in self._slots)

    def __getitem__(self, index: int) -> Info:
        slot = self._slots[index]
        info = self._info[slot] if isinstance(self._info, list) else _slot_of(self._info, slot)
        final_info = info.get("final_info")
        return {**info, **final_info} if isinstance(final_info, dict) else dict(info)


def _slot_of(vector_info: Mapping[str, object], slot: int) -> Info:
    """Return one environment's entries of a vector's info, without those that a `_key` mask leaves out."""
    info: Info = {}
    for key, values in vector_info.items():
        is_mask = str(key).startswith("_") and key[1:] in vector_info
        mask = vector_info.get(f"_{key}")
        if is_mask or (mask is not None and not np.asarray(mask)[slot]):
            continue
        if isinstance(values, dict):
            info[key] = _slot_of(values, slot)
        elif isinstance(values, (np.ndarray, list, tuple)):
            info[key] = values[slot]
        else:
            info[key] = values
    return info
