"""The greedy actor in a Stable-Baselines3 zip: PPO, A2C, SAC, TD3, DDPG or DQN.

The zip's `data` is JSON. Beside each pickled object it has that object's attributes as text, and those are read.
Of the pickles themselves, only numbers and keys are read.
"""

from __future__ import annotations

import base64
import io
import json
import math
import re
import zipfile
from typing import List, NamedTuple, TypedDict

import numpy as np

from velodyne_eval.errors import CheckpointRejected
from velodyne_eval.policy.architecture import OTHER_WAYS, chain_shapes, finite_values, named_tensors
from velodyne_eval.policy.containers import inspect_container
from velodyne_eval.policy.inert_pickle import read_inert
from velodyne_eval.policy.network import Head, Layer, Network, Normaliser, Weights
from velodyne_eval.policy.sb3_actions import action_rows, clipped_head, squashed_head
from velodyne_eval.policy.sb3_spaces import WHOLE, Observation, bounds, rejecting_damage
from velodyne_eval.policy.torch_file import deserialise
from velodyne_eval.policy.vec_normalize import Statistics, Training
from velodyne_eval.task.profile import Activation, Profile
from velodyne_eval.task.transform import Transform
from velodyne_eval.text import listing


class _Family(NamedTuple):
    """Algorithms that share a class of policy."""

    actor_keys: str  # A pattern for the start of each key on the way to the action.
    default_activation: Activation


_ON_POLICY = _Family(r"(pi_)?features_extractor\.|mlp_extractor\.(shared|policy)_net\.|action_net\.", "tanh")
_SAC = _Family(r"actor\.(?!log_std)", "relu")
_TD3 = _Family(r"actor\.", "relu")
_DQN = _Family(r"q_net\.", "relu")
_FAMILIES_BY_MODULE = {
    "stable_baselines3.dqn.policies": _DQN,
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
_PLAIN_EXTRACTORS = ("torch_layers.FlattenExtractor", "torch_layers.CombinedExtractor")
_VERSION_FILE = "_stable_baselines3_version"
_FIRST_TO_TRAIN_AS_IT_PREDICTS = (2, 2)  # Under `squash_output`, earlier versions rescale an action only in predict.
_OUT_OF_CLIP = 2.0**40  # Dividing an input by this, and multiplying its weights, is exact and escapes the clip.

# The parts of `data` that are read. The library's version decides which keys are there.
_Space = TypedDict(
    "_Space",
    {":type:": str, ":serialized:": str, "n": str, "_shape": List[int], "shape": List[int], "low": str, "high": str},
    total=False,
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
    num_timesteps: int
    _last_obs: _Pickled | None
    _last_original_obs: _Pickled | None


class Zip:
    """A zip whose policy is a plain one that takes the profile's state. Any other raises `CheckpointRejected`."""

    def __init__(self, data: bytes, profile: Profile, max_bytes: int) -> None:
        self._profile = profile
        self._max_bytes = max_bytes
        with rejecting_damage("it"):
            archive = zipfile.ZipFile(io.BytesIO(data))
            self._data: _Data = json.loads(archive.read("data"))
            weights_file = archive.read("policy.pth")
            self._options = self._data["policy_kwargs"]
            self._family = self._plain_family()
            self.observation = self._read_observation()
            self.observation.require_fit(profile)
            self._outputs = self._count_outputs()
            self._action_rows = action_rows(self._outputs, self._is_discrete, profile)
            version = archive.read(_VERSION_FILE).decode() if _VERSION_FILE in archive.namelist() else ""
            self._version = tuple(map(int, re.findall(r"\d+", version)[:2]))
        inspect_container(weights_file, max_bytes)
        saved = deserialise(weights_file)
        self._content = saved.content
        self.saved_device = saved.device

    def network(self, statistics: Statistics | None) -> Network:
        """Return the network from the profile's state to the greedy action, as the profile defines that."""
        weights = self._actor_weights()
        weight_key, bias_key = list(weights)[-2:]
        with rejecting_damage("it"):
            head, last = self._head(Layer(weights[weight_key][self._action_rows], weights[bias_key][self._action_rows]))
        weights[weight_key] = last.weight
        weights[bias_key] = last.bias

        order = np.argsort(self.observation.state_columns(self._profile.history))
        first = weights["layer_1.weight"]
        normaliser = None
        if statistics is not None:
            (mean, deviation, limit), is_scaled = statistics.normaliser(self.observation, self._profile)
            factors = np.where(is_scaled, 1, _OUT_OF_CLIP).astype(np.float32)
            normaliser = Normaliser(mean[order], (deviation * factors)[order], limit)
            first = first * factors
        weights["layer_1.weight"] = np.ascontiguousarray(first[:, order])
        return Network(weights, self._activation(), head, normaliser)

    @property
    def spaces_text(self) -> str:
        """What the zip says of its observation and its action."""
        if self._is_discrete:
            action = f"{self._outputs} discrete actions"
        else:
            action = "actions from {low} to {high}".format_map(self._data["action_space"])
        if not self.observation.is_dict:
            return action
        stacking = ", each assumed to be stacked apart" if self._profile.history > 1 else ""
        return f"a Dict of {self.observation.text} in that order{stacking}, and {action}"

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
        last state, which then has values that no state can have, where the original has none.
        """
        if self._family is _ON_POLICY:
            return self._data.get("_last_original_obs") is not None
        last = self._last_rows(self._data.get("_last_obs"))
        original = self._last_rows(self._data.get("_last_original_obs"))
        if last is None or original is None or last.shape != original.shape:
            return False
        lengths = self._never_negative()
        if (last[:, lengths] < 0).any() and not (original[:, lengths] < 0).any():
            return True
        box = self._bounds(self._data["observation_space"])
        if box is None or box.shape[1] != self.observation.size:
            return False
        # Zeros fill a stack of frames, whatever the bounds.
        outside, outside_before = (((rows < box[0]) | (rows > box[1])) & (rows != 0) for rows in (last, original))
        return bool(outside.sum() > outside.size / 4 and not outside_before.any())

    @property
    def lacked_wrapper(self) -> bool:
        """Whether the zip proves that there was no VecNormalize, which only one of PPO or A2C can."""
        return self._family is _ON_POLICY and bool(self._data.get("_last_obs")) and not self.was_normalised

    def training(self) -> Training:
        """Return what the zip shows of its training, by which to check VecNormalize statistics."""
        last = self._last_rows(self._data.get("_last_obs"))
        is_on_policy = self._family is _ON_POLICY  # There, the original observation is the first and not the last.
        return Training(
            observation_bounds=self._bounds(self._data["observation_space"]),
            action_bounds=self._bounds(self._data["action_space"]),
            last=last,
            original=None if is_on_policy else self._last_rows(self._data.get("_last_original_obs")),
            lacked_wrapper=self.lacked_wrapper,
            steps=self._data.get("num_timesteps", 0),
        )

    def _last_rows(self, pickled: _Pickled | None) -> np.ndarray | None:
        if not pickled:
            return None
        with rejecting_damage("its last state"):
            return self.observation.rows(_unpickled(pickled))

    def _bounds(self, space: _Space) -> np.ndarray | None:
        with rejecting_damage("a space of it"):
            return bounds(_unpickled(space))

    def _never_negative(self) -> np.ndarray:
        """Return which of the network's inputs are lengths that the profile's transforms leave at zero or above."""
        profile = self._profile
        extremes = np.repeat(np.array([[1e-6], [1e6]], np.float32), profile.frame_size, axis=1)
        Transform(profile).apply(extremes)
        frame = np.zeros(profile.frame_size, bool)
        for part, place in profile.state_columns.items():
            if part in _NEVER_NEGATIVE_PARTS:
                frame[place] = (extremes[:, place] >= 0).all(axis=0)
        return np.asarray(np.tile(frame, profile.history)[self.observation.state_columns(profile.history)])

    def _plain_family(self) -> _Family:
        module = self._data["policy_class"].get("__module__")
        extractor = self._options.get("features_extractor_class", _PLAIN_EXTRACTORS[0])
        if module not in _FAMILIES_BY_MODULE:
            raise CheckpointRejected(f"its policy has code of its own, from {module}. {OTHER_WAYS}")
        if not any(name in extractor for name in _PLAIN_EXTRACTORS):
            raise CheckpointRejected(f"its policy has code of its own, from {extractor}. {OTHER_WAYS}")
        return _FAMILIES_BY_MODULE[module]

    def _read_observation(self) -> Observation:
        space = self._data["observation_space"]
        if ".Dict'" in space[":type:"]:
            return Observation.of(_unpickled(space))
        shape = _box_shape(space)
        if len(shape) != 1:
            raise CheckpointRejected(f"its observation is neither one flat state nor a Dict. {OTHER_WAYS}")
        return Observation({WHOLE: tuple(shape)})

    @property
    def _is_discrete(self) -> bool:
        return ".Discrete'" in self._data["action_space"][":type:"]

    def _count_outputs(self) -> int:
        space = self._data["action_space"]
        if self._is_discrete:
            return int(space["n"])
        shape = _box_shape(space)
        if len(shape) != 1:
            raise CheckpointRejected(f"its action is neither a flat Box nor Discrete. {OTHER_WAYS}")
        return shape[0]

    def _head(self, last: Layer) -> tuple[Head, Layer]:
        if self._is_discrete:
            return Head(picks_largest=True), last
        space = self._data["action_space"]
        box = np.array([_printed_array(space["low"]), _printed_array(space["high"])])[:, self._action_rows]
        uses_sde = self._data.get("use_sde", False)
        if self._family is _ON_POLICY:
            squashes = self._options.get("squash_output", False)
            is_old = not uses_sde or self._version < _FIRST_TO_TRAIN_AS_IT_PREDICTS
            if squashes and is_old and not np.allclose(box.T, (-1, 1)):
                raise CheckpointRejected(
                    "it has squash_output from Stable-Baselines3 2.1 or earlier, and actions that are not -1 to 1. "
                    f"Those versions give other actions in predict than in training. {OTHER_WAYS}"
                )
            if not (squashes and uses_sde):  # Only gSDE applies the tanh.
                return clipped_head(box, last, self._profile)
        limit = math.inf
        if self._family is _SAC and uses_sde:
            limit = float(self._options.get("clip_mean", _SAC_MEAN_LIMIT)) or math.inf
        return squashed_head(box, limit, self._profile), last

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
        if not shapes or shapes != list(expected.values()) or widths[-1] != self._outputs:
            raise CheckpointRejected(f"its actor, {listing(keys, 6)}, is no plain chain of linear layers. {OTHER_WAYS}")
        value_count = sum(math.prod(shape) for shape in shapes)
        if value_count * np.dtype(np.float32).itemsize > self._max_bytes:
            raise CheckpointRejected(f"its layers would take more than the limit of {self._max_bytes:,} bytes.")
        return dict(zip(expected, finite_values(tensors, keys)))


def _unpickled(pickled: _Pickled | _Space) -> object:
    return read_inert(base64.b64decode(pickled[":serialized:"]))


def _box_shape(space: _Space) -> list[int]:
    """Return the shape of a Box, and an empty one for any other kind of space."""
    if "Box" not in space[":type:"]:
        return []
    return space.get("_shape") or space["shape"]


def _printed_array(text: str) -> np.ndarray:
    return np.array(text.strip("[]").split(), np.float32)
