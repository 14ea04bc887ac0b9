"""Policies that need no checkpoint, for a score to stand beside."""

import math

import numpy as np

from velodyne_eval.errors import InputError
from velodyne_eval.policy.actor import CompiledActor
from velodyne_eval.policy.architecture import Weights, actor_shapes
from velodyne_eval.policy.base import Policy
from velodyne_eval.policy.network import Head, Network
from velodyne_eval.task.actions import useful_bounds
from velodyne_eval.task.plain_state import for_planner
from velodyne_eval.task.profile import Profile
from velodyne_eval.task.randomness import scramble, uniform

PLANNERS = "reactive", "dwa"
PLANNER_REVISION = 2  # The first kept the same distance from its lidar, whatever the robot and the collision rule.
BUILTIN_POLICIES = "untrained", "random", *PLANNERS


def make_builtin_policy(name: str, profile: Profile, seed: int) -> Policy:
    """Make the built-in policy of this name for a robot. Only `untrained` and `random` depend on the seed."""
    if name == "untrained":
        return CompiledActor(Network(untrained_weights(profile, seed), profile.activation, Head.of(profile)))
    if name == "random":
        return RandomPolicy(profile, seed)
    if name not in BUILTIN_POLICIES:
        raise InputError(f"There is no built-in policy called {name!r}. Choose one of {', '.join(BUILTIN_POLICIES)}.")
    if for_planner(profile) != profile:
        keys = ", ".join(for_planner(profile).differences(profile))
        raise InputError(f"{name} cannot work with this profile's {keys}. Leave those out, as `run` does for it.")
    from velodyne_eval.policy.dwa import DynamicWindow
    from velodyne_eval.policy.reactive import ReactivePlanner

    return DynamicWindow(profile) if name == "dwa" else ReactivePlanner(profile)


def untrained_weights(profile: Profile, seed: int) -> Weights:
    """Draw weights as torch draws those of a new linear layer: uniform within 1 / sqrt(inputs)."""
    shapes = actor_shapes(profile, own_names=True)
    weights = {}
    for number, (key, shape) in enumerate(shapes.items()):
        inputs = shapes[key.replace("bias", "weight")][1]
        draws = uniform(seed, number, np.arange(math.prod(shape))).reshape(shape)
        weights[key] = ((2 * draws - 1) / math.sqrt(inputs)).astype(np.float32)
    return weights


class RandomPolicy(Policy):
    """Uniform actions, hashed from the state. That changes whenever the robot moves, and with the last command."""

    def __init__(self, profile: Profile, seed: int) -> None:
        self.state_size = profile.state_size
        self._seed = seed
        self._lowest, self._highest = useful_bounds(profile)
        self._is_discrete = profile.action == "discrete"

    def act(self, states: np.ndarray) -> np.ndarray:
        bits = np.ascontiguousarray(states, np.float32).view(np.uint32)
        keys = scramble(self._seed, np.arange(self.state_size), bits).sum(axis=1, keepdims=True)
        draws = uniform(keys, np.arange(len(self._lowest)))
        if self._is_discrete:
            return np.asarray(np.floor(draws * (self._highest + 1)), np.float32)
        return np.asarray((self._highest - self._lowest) * draws + self._lowest, np.float32)
