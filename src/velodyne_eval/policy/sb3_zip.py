"""The greedy actor in a Stable-Baselines3 zip: PPO, A2C, SAC, TD3 or DDPG.

The zip's `data` is JSON. Beside each pickled object it has that object's attributes as text, and those are read.
"""

from __future__ import annotations

import base64
import io
import json
import math
import re
import zipfile
from contextlib import contextmanager
from typing import Iterator, List, NamedTuple, TypedDict

import numpy as np

from velodyne_eval.errors import CheckpointRejected
from velodyne_eval.policy.architecture import (
    OTHER_WAYS,
    chain_shapes,
    finite_values,
    named_tensors,
    require_inputs,
)
from velodyne_eval.policy.base import ACTION_SIZE
from velodyne_eval.policy.containers import inspect_container
from velodyne_eval.policy.inert_pickle import attribute, float_array, float_attribute, read_inert
from velodyne_eval.policy.network import Head, Network, Normaliser, Weights
from velodyne_eval.policy.torch_file import deserialise
from velodyne_eval.task.profile import Activation, Output, Profile, profile_line
from velodyne_eval.text import listing


class _Family(NamedTuple):
    """Algorithms that share a class of policy."""

    actor_keys: str  # A pattern for the start of each key on the way to the action.
    default_activation: Activation


_ON_POLICY = _Family(r"(pi_)?features_extractor\.|mlp_extractor\.(shared|policy)_net\.|action_net\.", "tanh")
_SAC = _Family(r"actor\.(?!log_std)", "relu")
_TD3 = _Family(r"actor\.", "relu")
_FAMILIES_BY_MODULE = {
    "stable_baselines3.common.policies": _ON_POLICY,
    "stable_baselines3.sac.policies": _SAC,
    "stable_baselines3.td3.policies": _TD3,
}
_ACTIVATIONS: dict[str, Activation] = {
    "<class 'torch.nn.modules.activation.ReLU'>": "relu",
    "<class 'torch.nn.modules.activation.LeakyReLU'>": "leaky_relu",
    "<class 'torch.nn.modules.activation.Tanh'>": "tanh",
    "<class 'torch.nn.modules.activation.ELU'>": "elu",
    "<class 'torch.nn.modules.activation.SiLU'>": "silu",
}
_SAC_MEAN_LIMIT = 2.0  # SAC's default `clip_mean`, which it applies only with gSDE.
_NEVER_NEGATIVE_PARTS = ("bins", "mirrored_bins", "distance")

# The parts of `data` that are read. The library's version decides which keys are there.
_Space = TypedDict(
    "_Space", {":type:": str, "_shape": List[int], "shape": List[int], "low": str, "high": str}, total=False
)
_Pickled = TypedDict("_Pickled", {":serialized:": str, "__module__": str}, total=False)


class _PolicyOptions(TypedDict, total=False):
    features_extractor_class: str
    activation_fn: str
    squash_output: bool
    clip_mean: float


class _Data(TypedDict, total=False):
    policy_class: _Pickled
    policy_kwargs: _PolicyOptions
    observation_space: _Space
    action_space: _Space
    use_sde: bool
    _last_obs: _Pickled | None
    _last_original_obs: _Pickled | None


class Zip:
    """A zip whose policy is a plain one that takes the profile's state. Any other raises `CheckpointRejected`."""

    def __init__(self, data: bytes, profile: Profile, max_bytes: int) -> None:
        self._profile = profile
        self._max_bytes = max_bytes
        with _rejecting_damage("it"):
            archive = zipfile.ZipFile(io.BytesIO(data))
            self._data: _Data = json.loads(archive.read("data"))
            weights_file = archive.read("policy.pth")
            self._options = self._data["policy_kwargs"]
            self._family = self._plain_family()
            self._check_spaces()
        inspect_container(weights_file, max_bytes)
        saved = deserialise(weights_file)
        self._content = saved.content
        self.saved_device = saved.device

    def network(self, normaliser: Normaliser | None) -> Network:
        """Return the network that gives the greedy action, normalised to [-1, 1]."""
        weights = self._actor_weights()
        with _rejecting_damage("it"):
            low, high = self._action_range()
            squash = self._family is not _ON_POLICY or bool(self._options.get("squash_output"))
            limit = math.inf
            if self._family is _SAC and self._data["use_sde"]:
                limit = float(self._options.get("clip_mean", _SAC_MEAN_LIMIT)) or math.inf
        if not squash:  # The last sums are in the units of the action space, and are clipped to that.
            half_range = (high - low) / 2
            middle = (high + low) / 2
            weight_key, bias_key = list(weights)[-2:]
            weights[weight_key] = weights[weight_key] / half_range[:, None]
            weights[bias_key] = (weights[bias_key] - middle) / half_range
            limit = 1.0
        function: Output = "tanh" if squash else "linear"
        head = Head((-limit, -limit), (limit, limit), (function, function))
        return Network(weights, self._activation(), head, normaliser)

    @property
    def stated_activation(self) -> Activation | None:
        """The activation that the zip names or implies. None if it is no plain torch class that we know."""
        class_text = self._options.get("activation_fn")
        if class_text is None:
            return self._family.default_activation
        return _ACTIVATIONS.get(str(class_text))

    @property
    def was_normalised(self) -> bool:
        """Whether the policy was trained under VecNormalize, as far as the zip shows.

        PPO and A2C keep an original state only under VecNormalize. The others always do, but there it shows in their
        last state, which then lies outside the observation space.
        """
        pickled_state = self._data.get("_last_obs")
        if self._family is _ON_POLICY or not pickled_state:
            return self._data.get("_last_original_obs") is not None
        with _rejecting_damage("its last state"):
            last_state = float_array(read_inert(base64.b64decode(pickled_state[":serialized:"])))
        columns = self._profile.state_columns
        return any((last_state[..., columns[part]] < 0).any() for part in _NEVER_NEGATIVE_PARTS if part in columns)

    def _plain_family(self) -> _Family:
        module = self._data["policy_class"].get("__module__")
        extractor = self._options.get("features_extractor_class", "FlattenExtractor")
        if module not in _FAMILIES_BY_MODULE:
            raise CheckpointRejected(f"its policy has code of its own, from {module}. {OTHER_WAYS}")
        if "FlattenExtractor" not in extractor:
            raise CheckpointRejected(f"its policy has code of its own, from {extractor}. {OTHER_WAYS}")
        return _FAMILIES_BY_MODULE[module]

    def _check_spaces(self) -> None:
        state_shape = _box_shape(self._data["observation_space"])
        action_shape = _box_shape(self._data["action_space"])
        if len(state_shape) != 1 or action_shape != [ACTION_SIZE]:
            raise CheckpointRejected(f"it does not map one flat state to two continuous actions. {OTHER_WAYS}")
        require_inputs(state_shape[0], self._profile)

    def _activation(self) -> Activation:
        if self.stated_activation is not None:
            return self.stated_activation
        if "activation" in self._profile.model_fields_set:
            return self._profile.activation
        raise CheckpointRejected(
            f"its activation is {str(self._options['activation_fn'])[:80]}. If that is one of "
            f"{', '.join(_ACTIVATIONS.values())}, give it as `activation` in a profile. If not: {OTHER_WAYS}"
        )

    def _actor_weights(self) -> Weights:
        tensors = named_tensors(self._content)
        keys = [key for key in tensors if re.match(self._family.actor_keys, key)]
        shapes = [tensors[key].shape for key in keys]
        matrix_shapes = shapes[::2]  # Each is followed by its bias.
        widths = [self._profile.state_size, *(shape[0] for shape in matrix_shapes if shape)]
        expected = chain_shapes(widths)
        if not shapes or shapes != list(expected.values()) or widths[-1] != ACTION_SIZE:
            raise CheckpointRejected(f"its actor, {listing(keys, 6)}, is no plain chain of linear layers. {OTHER_WAYS}")
        value_count = sum(math.prod(shape) for shape in shapes)
        if value_count * np.dtype(np.float32).itemsize > self._max_bytes:
            raise CheckpointRejected(f"its layers would take more than the limit of {self._max_bytes:,} bytes.")
        return dict(zip(expected, finite_values(tensors, keys)))

    def _action_range(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the lowest and highest action. They must be normalised, or else be the profile's commands."""
        space = self._data["action_space"]
        low = _printed_array(space["low"])
        high = _printed_array(space["high"])
        ranges = np.column_stack([low, high])
        command_ranges = [self._profile.linear_range_m_s, self._profile.angular_range_rad_s]
        if np.allclose(ranges, (-1, 1)) or np.allclose(ranges, command_ranges):
            return low, high
        linear_range, angular_range = ranges.astype(float).round(6).tolist()
        raise CheckpointRejected(
            f"its actions run from {space['low']} to {space['high']}, expected -1 to 1. If they are commands, "
            "these lines in a profile fit it:\n"
            f"  {profile_line('linear_range_m_s', linear_range)}\n"
            f"  {profile_line('angular_range_rad_s', angular_range)}"
        )


def read_normaliser(data: bytes, inputs: int) -> Normaliser | None:
    """Read the statistics that `VecNormalize.save` wrote. Return None if it scaled only the rewards."""
    with _rejecting_damage("its VecNormalize file"):
        wrapper = read_inert(data)
        if not attribute(wrapper, "norm_obs"):
            return None
        statistics = attribute(wrapper, "obs_rms")
        mean = float_array(attribute(statistics, "mean"))
        variance = float_array(attribute(statistics, "var"))
        deviation = np.sqrt(variance + float_attribute(wrapper, "epsilon"))
        if not (mean.shape == variance.shape == (inputs,) and np.isfinite(mean / deviation).all()):
            raise ValueError(f"expected a finite mean and variance for each of {inputs} inputs")
        return Normaliser(mean, deviation, float_attribute(wrapper, "clip_obs"))


def _box_shape(space: _Space) -> list[int]:
    """Return the shape of a Box, and an empty one for any other kind of space."""
    if "Box" not in space[":type:"]:
        return []
    return space.get("_shape") or space["shape"]


def _printed_array(text: str) -> np.ndarray:
    return np.array(text.strip("[]").split(), np.float32)


@contextmanager
def _rejecting_damage(subject: str) -> Iterator[None]:
    """Turn any exception into a rejection, because damaged JSON, zips and pickles can raise anything."""
    try:
        yield
    except CheckpointRejected:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error)[:120]}"
        raise CheckpointRejected(f"{subject} is corrupt, or not what Stable-Baselines3 saves ({cause}).") from error
