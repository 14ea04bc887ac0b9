"""The tensors that an actor and a critic must have, and what to say about those that a file has instead."""

from __future__ import annotations

import re
from typing import Any, Dict, Iterable, Tuple

import numpy as np

from velodyne_eval.errors import CheckpointRejected
from velodyne_eval.policy.network import Weights
from velodyne_eval.policy.torch_file import Tensor
from velodyne_eval.task.profile import REFERENCE, Profile, profile_line
from velodyne_eval.text import listing

Shapes = Dict[str, Tuple[int, ...]]
ACTOR_LAYERS = REFERENCE.actor_layers
OTHER_WAYS = "Export it to ONNX, or load it in your own code (--policy FILE.py:NAME)."
# What a stochastic actor or an actor-critic keeps beside the layers that give its greedy action.
_NOT_FOR_ACTING = re.compile(r"std|sigma|log_?var|critic|value", re.I)


def _with_biases(layers: Iterable[tuple[str, tuple[int, int]]]) -> Shapes:
    return {f"{name}.{part}": size[:n] for name, size in layers for part, n in (("weight", 2), ("bias", 1))}


def actor_shapes(profile: Profile, own_names: bool = False) -> Shapes:
    """By the profile's names or, with `own_names`, by those of `Weights`."""
    widths = profile.state_size, *profile.hidden_widths, 2
    names = [f"layer_{i}" for i in range(1, len(widths))] if own_names else profile.actor_layers
    return _with_biases(zip(names, zip(widths[1:], widths)))


def critic_shapes(profile: Profile) -> Shapes:
    first, second = (*profile.hidden_widths, 0, 0)[:2]
    names = ("layer_1", "layer_2_s", "layer_2_a", "layer_3", "layer_4", "layer_5_s", "layer_5_a", "layer_6")
    return _with_biases(zip(names, 2 * ((first, profile.state_size), (second, first), (second, 2), (1, second))))


def actor_weights(content: Any, profile: Profile) -> tuple[Weights, list[str]]:
    """The weights, and the keys that play no part. Only a profile that names other layers may leave any out."""
    found, expected = tensor_shapes(content), actor_shapes(profile)
    if found.keys() == critic_shapes(profile).keys():
        raise CheckpointRejected("it holds a critic, which cannot produce actions. Choose the *_actor.pth file.")
    unused = [key for key in found if key not in expected and _NOT_FOR_ACTING.search(key)]
    if "actor_layers" not in profile.model_fields_set:
        unused = []
    mismatch = _mismatch({key: shape for key, shape in found.items() if key not in unused}, expected)
    if mismatch:
        raise CheckpointRejected(mismatch + _advice(found, profile))
    return dict(zip(actor_shapes(profile, own_names=True), finite_values(content, expected))), unused


def check_critic(content: Any, profile: Profile) -> None:
    mismatch = _mismatch(tensor_shapes(content), critic_shapes(profile))
    if mismatch:
        raise CheckpointRejected(f"{mismatch}.")
    finite_values(content, content)


def tensor_shapes(content: Any) -> Shapes:

    if not isinstance(content, dict):
        raise CheckpointRejected(f"it holds a {type(content).__name__}, expected a state_dict of named tensors.")
    if "param_groups" in content:
        raise CheckpointRejected("it holds an optimizer's state (param_groups), not tensors of an actor.")
    others = [f"{key} ({type(value).__name__})" for key, value in content.items() if not isinstance(value, Tensor)]
    if others:
        raise CheckpointRejected(f"it has non-tensor entries: {listing(others, 6)}. Save actor.state_dict() alone.")
    return {key: tuple(value.shape) for key, value in content.items()}


def _mismatch(found: Shapes, expected: Shapes) -> str | None:
    extra, missing = [key for key in found if key not in expected], [key for key in expected if key not in found]
    if extra or missing:
        parts = [f"{kind} keys {listing(keys, 6)}" for kind, keys in (("extra", extra), ("missing", missing)) if keys]
        return f"it has {' and '.join(parts)}"
    for key, shape in expected.items():
        if found[key] != shape:
            has, wants = ("x".join(map(str, each)) or "a scalar" for each in (found[key], shape))
            return f"{key} is {has}, expected {wants}"
    return None


def _advice(found: Shapes, profile: Profile) -> str:
    """The end of the sentence about a mismatch, with the profile's lines that would fit the file if there are any."""
    acting = {str(key): shape for key, shape in found.items() if not _NOT_FOR_ACTING.search(str(key))}
    layers = {key[: -len(".weight")]: shape for key, shape in acting.items() if key.endswith(".weight")}
    try:
        (_, inputs), *later = layers.values()
        keys = {"actor_layers": tuple(layers), "hidden_widths": tuple(width for _, width in later)}
        fitted = profile.changed(bins=inputs - (profile.state_size - profile.bins), **keys)
    except ValueError:
        fitted = None
    if fitted is None or actor_shapes(fitted) != acting:
        return f". No profile fits this architecture. {OTHER_WAYS}"
    shown = [key for key in (*keys, "bins") if getattr(fitted, key) != getattr(profile, key)]
    if len(acting) < len(found) and "actor_layers" not in shown:
        shown.insert(0, "actor_layers")
    lines = [profile_line(key, getattr(fitted, key)) for key in shown]
    if "bins" in shown:
        lines[-1] += "  # if only its bins differ; else give its parts as `state`"
    lines.append(f"activation: {profile.activation}  # which a state dict does not store: see the training code")
    wrapped = " It was saved from DataParallel." if all(key.startswith("module.") for key in acting) else ""
    return f": this actor takes {inputs} inputs.{wrapped} These lines in a profile fit it:\n  " + "\n  ".join(lines)


def finite_values(content: Any, keys: Iterable[str]) -> list[np.ndarray]:
    """Only called once the shapes are known to be small: a tiny file can hold a view of any size."""

    values = []
    for key in keys:
        tensor = content[key]
        if not tensor.is_float:
            raise CheckpointRejected(f"{key} is of type {tensor.storage.kind}, expected floating-point values.")
        if any(stride == 0 and size > 1 for size, stride in zip(tensor.shape, tensor.strides)):
            raise CheckpointRejected(f"{key} is a view that repeats a few stored values, expected trained weights.")
        try:
            values.append(tensor.values())
        except (ValueError, TypeError, OverflowError) as error:
            raise CheckpointRejected(f"it is corrupt or cut short ({key}: {error}). Save or copy it again.") from error
        bad = np.count_nonzero(~np.isfinite(values[-1]))
        if bad:
            raise CheckpointRejected(f"{key} has {bad} non-finite values (NaN or infinity): its training diverged.")
    return values


def require_inputs(inputs: int, profile: Profile) -> None:
    """For a file that brings its own architecture."""
    if inputs != profile.state_size:
        bins = inputs - (profile.state_size - profile.bins)
        fit = f"`bins: {bins}` if only its bins differ, or " if bins > 0 else ""
        raise CheckpointRejected(
            f"it takes {inputs} inputs, but the state has {profile.state_size}. "
            f"Give it a profile with {fit}its parts as `state`."
        )
