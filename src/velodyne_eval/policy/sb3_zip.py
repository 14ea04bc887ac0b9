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
from typing import Iterator, get_args

import numpy as np

from velodyne_eval.errors import CheckpointRejected
from velodyne_eval.policy.architecture import OTHER_WAYS, finite_values, require_inputs, tensor_shapes
from velodyne_eval.policy.containers import inspect_container
from velodyne_eval.policy.inert_pickle import float_array, read_inert
from velodyne_eval.policy.network import Network, Normaliser
from velodyne_eval.policy.torch_file import deserialise
from velodyne_eval.task.profile import Activation, Profile, profile_line
from velodyne_eval.text import listing

_ON_POLICY, _SAC, _TD3 = (f"stable_baselines3.{name}.policies" for name in ("common", "sac", "td3"))
# By the module of the policy's class: the keys on the way to the action, and the default activation.
_FAMILIES: dict[str, tuple[str, Activation]] = {
    _ON_POLICY: (r"(pi_)?features_extractor\.|mlp_extractor\.(shared|policy)_net\.|action_net\.", "tanh"),
    _SAC: (r"actor\.(?!log_std)", "relu"),
    _TD3: (r"actor\.", "relu"),
}
_ACTIVATIONS: dict[str, Activation] = {
    f"<class 'torch.nn.modules.activation.{name}'>": ours
    for name, ours in zip(("ReLU", "LeakyReLU", "Tanh", "ELU", "SiLU"), get_args(Activation))
}
_SAC_MEAN_LIMIT = 2.0  # Its default `clip_mean`, which it applies only with gSDE.


class Zip:
    def __init__(self, data: bytes, profile: Profile, max_bytes: int) -> None:
        self._profile = profile
        with reading("it"):
            archive = zipfile.ZipFile(io.BytesIO(data))
            self._data, weights = json.loads(archive.read("data")), archive.read("policy.pth")
            self._family, self._options = self._data["policy_class"].get("__module__"), self._data["policy_kwargs"]
            extractor = self._options.get("features_extractor_class", "FlattenExtractor")
            if self._family not in _FAMILIES or "FlattenExtractor" not in extractor:
                custom = extractor if self._family in _FAMILIES else self._family
                raise CheckpointRejected(f"its policy has code of its own, from {custom}. {OTHER_WAYS}")
            spaces = self._data["observation_space"], self._data["action_space"]
            shapes = [space.get("_shape") or space.get("shape") for space in spaces]
            if not all("Box" in space[":type:"] for space in spaces) or len(shapes[0]) != 1 or shapes[1] != [2]:
                raise CheckpointRejected(f"it does not map one flat state to two continuous actions. {OTHER_WAYS}")
            require_inputs(shapes[0][0], profile)
        inspect_container(weights, max_bytes)
        self._content, self.saved_device = deserialise(weights)
        self._max_bytes = max_bytes

    def network(self, normaliser: Normaliser | None) -> Network:
        arrays = self._arrays()
        with reading("it"):
            low, high = self._action_range()
            squash, limit = self._family != _ON_POLICY or bool(self._options.get("squash_output")), math.inf
            if self._family == _SAC and self._data["use_sde"]:
                limit = float(self._options.get("clip_mean", _SAC_MEAN_LIMIT)) or math.inf
        if not squash:  # Its sums are in the units of its action space, and are clipped to that.
            half, middle, limit = (high - low) / 2, (high + low) / 2, 1.0
            arrays[-2:] = arrays[-2] / half[:, None], (arrays[-1] - middle) / half
        names = (f"layer_{i // 2 + 1}.{('weight', 'bias')[i % 2]}" for i in range(len(arrays)))
        return Network(dict(zip(names, arrays)), self._activation(), limit, squash, normaliser)

    @property
    def stated_activation(self) -> Activation | None:
        named = self._options.get("activation_fn")
        return _FAMILIES[self._family][1] if named is None else _ACTIVATIONS.get(str(named))

    @property
    def was_normalised(self) -> bool:
        """PPO and A2C keep an original state only under VecNormalize. The others always do, but there it shows
        in their last state, which then lies outside the observation space."""
        if self._family == _ON_POLICY or not self._data.get("_last_obs"):
            return self._data.get("_last_original_obs") is not None
        with reading("its last state"):
            last = float_array(read_inert(base64.b64decode(self._data["_last_obs"][":serialized:"])))
        ranges = [self._profile.state_columns.get(part, slice(0)) for part in ("bins", "mirrored_bins", "distance")]
        return any((last[..., place] < 0).any() for place in ranges)

    def _activation(self) -> Activation:
        if self.stated_activation is None and "activation" not in self._profile.model_fields_set:
            raise CheckpointRejected(
                f"its activation is {str(self._options['activation_fn'])[:80]}. If that is one of "
                f"{', '.join(_ACTIVATIONS.values())}, give it as `activation` in a profile. If not: {OTHER_WAYS}"
            )
        return self.stated_activation or self._profile.activation

    def _arrays(self) -> list[np.ndarray]:
        """The weight and bias of each layer in turn."""
        found = tensor_shapes(self._content)
        shapes = {key: shape for key, shape in found.items() if re.match(_FAMILIES[self._family][0], str(key))}
        widths = [self._profile.state_size, *(shape[0] for shape in list(shapes.values())[::2] if shape)]
        expected = [shape for inputs, units in zip(widths, widths[1:]) for shape in ((units, inputs), (units,))]
        if list(shapes.values()) != expected or not expected or widths[-1] != 2:
            raise CheckpointRejected(
                f"its actor, {listing(shapes, 6)}, is no plain chain of linear layers. {OTHER_WAYS}"
            )
        if 4 * sum(map(math.prod, expected)) > self._max_bytes:
            raise CheckpointRejected(f"its layers would take more than the limit of {self._max_bytes:,} bytes.")
        return finite_values(self._content, shapes)

    def _action_range(self) -> np.ndarray:
        """Actions must be normalised, or else be the profile's commands."""
        space, profile = self._data["action_space"], self._profile
        ends = np.array([space[end].strip("[]").split() for end in ("low", "high")], np.float32)
        commands = {key: getattr(profile, key) for key in ("linear_range_m_s", "angular_range_rad_s")}
        if not (np.allclose(ends.T, (-1, 1)) or np.allclose(ends.T, list(commands.values()))):
            lines = map(profile_line, commands, ends.T.astype(float).round(6).tolist())
            raise CheckpointRejected(
                f"its actions run from {space['low']} to {space['high']}, expected -1 to 1. If they are commands, "
                "these lines in a profile fit it:\n  " + "\n  ".join(lines)
            )
        return ends


def read_normaliser(data: bytes, inputs: int) -> Normaliser | None:
    """From what `VecNormalize.save` wrote. None if it scaled only the rewards."""
    with reading("its VecNormalize file"):
        saved = read_inert(data).state
        if not saved["norm_obs"]:
            return None
        mean, variance = (float_array(saved["obs_rms"].state[name]) for name in ("mean", "var"))
        found = Normaliser(mean, np.sqrt(variance + float(saved["epsilon"])), float(saved["clip_obs"]))
        if not (mean.shape == variance.shape == (inputs,) and np.isfinite(mean / found.deviation).all()):
            raise ValueError(f"expected a finite mean and variance for each of {inputs} inputs")
        return found


@contextmanager
def reading(what: str) -> Iterator[None]:
    try:
        yield
    except CheckpointRejected:
        raise
    except Exception as error:  # Damaged JSON, zips and pickles can raise anything.
        cause = f"{type(error).__name__}: {str(error)[:120]}"
        raise CheckpointRejected(f"{what} is corrupt, or not what Stable-Baselines3 saves ({cause}).") from error
