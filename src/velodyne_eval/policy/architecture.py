"""The tensors that an actor and a critic must have, and what to say about those that a file has instead."""

from __future__ import annotations

import re
from typing import Dict, Iterable, Tuple

import numpy as np

from velodyne_eval.errors import CheckpointRejected
from velodyne_eval.policy.base import ACTION_SIZE
from velodyne_eval.policy.network import Weights
from velodyne_eval.policy.torch_file import Tensor, corrupt_file
from velodyne_eval.task.profile import REFERENCE, Profile, profile_line
from velodyne_eval.text import listing

Shapes = Dict[str, Tuple[int, ...]]
Tensors = Dict[str, Tensor]
ACTOR_LAYERS = REFERENCE.actor_layers
OTHER_WAYS = "Export it to ONNX, or load it in your own code (--policy FILE.py:NAME)."

# What a stochastic actor or an actor-critic keeps beside the layers that give its greedy action.
_NOT_FOR_ACTING = re.compile(r"std|sigma|log_?var|critic|value", re.I)
# TD3's critic is two networks. In each, the state and the action meet in the second layer.
_CRITIC_TWINS = (
    ("layer_1", "layer_2_s", "layer_2_a", "layer_3"),
    ("layer_4", "layer_5_s", "layer_5_a", "layer_6"),
)


def layer_widths(profile: Profile) -> list[int]:
    """Return the actor's widths, from the state's to the action's."""
    return [profile.state_size, *profile.hidden_widths, profile.output_count]


def actor_shapes(profile: Profile, own_names: bool = False) -> Shapes:
    """Return the shape of each of the actor's tensors, by the profile's names or, with `own_names`, by `Weights`'."""
    widths = layer_widths(profile)
    if own_names:
        return chain_shapes(widths)
    return chain_shapes(widths, profile.actor_layers)


def chain_shapes(widths: list[int], layer_names: Iterable[str] | None = None) -> Shapes:
    """Return the shapes in a chain of linear layers. Without names, the keys are those of `Weights`."""
    if layer_names is None:
        layer_names = [f"layer_{number}" for number in range(1, len(widths))]
    shapes: Shapes = {}
    for name, inputs, units in zip(layer_names, widths, widths[1:]):
        shapes.update(_layer_shapes(name, inputs, units))
    return shapes


def critic_shapes(profile: Profile) -> Shapes:
    """Return the shape of each tensor of the reference project's critic, at the profile's widths."""
    widths = [*profile.hidden_widths, 0, 0]  # An actor may have fewer than two hidden layers.
    first_width = widths[0]
    second_width = widths[1]
    shapes: Shapes = {}
    for first, from_state, from_action, last in _CRITIC_TWINS:
        shapes.update(_layer_shapes(first, profile.state_size, first_width))
        shapes.update(_layer_shapes(from_state, first_width, second_width))
        shapes.update(_layer_shapes(from_action, ACTION_SIZE, second_width))
        shapes.update(_layer_shapes(last, second_width, 1))
    return shapes


def actor_weights(content: object, profile: Profile) -> tuple[Weights, list[str]]:
    """Return the actor's weights and the keys that play no part, or raise `CheckpointRejected`.

    Only a profile that names the layers itself may leave any key out.
    """
    tensors = named_tensors(content)
    shapes = tensor_shapes(tensors)
    if shapes.keys() == critic_shapes(profile).keys():
        raise CheckpointRejected("it holds a critic, which cannot produce actions. Choose the *_actor.pth file.")
    expected = actor_shapes(profile)
    unused_keys = []
    if "actor_layers" in profile.model_fields_set:
        unused_keys = [key for key in shapes if key not in expected and _NOT_FOR_ACTING.search(key)]
    used_shapes = {key: shape for key, shape in shapes.items() if key not in unused_keys}
    mismatch = _mismatch(used_shapes, expected)
    if mismatch:
        raise CheckpointRejected(mismatch + _advice(shapes, profile))
    weights = dict(zip(actor_shapes(profile, own_names=True), finite_values(tensors, expected)))
    return weights, unused_keys


def check_critic(content: object, profile: Profile) -> None:
    """Raise `CheckpointRejected` unless the content is a critic of the profile's widths, with finite values."""
    tensors = named_tensors(content)
    mismatch = _mismatch(tensor_shapes(tensors), critic_shapes(profile))
    if mismatch:
        raise CheckpointRejected(f"{mismatch}.")
    finite_values(tensors, tensors.keys())


def named_tensors(content: object) -> Tensors:
    """Return a file's content as a state dict, or raise `CheckpointRejected` with what it is instead."""
    if not isinstance(content, dict):
        raise CheckpointRejected(f"it holds a {type(content).__name__}, expected a state_dict of named tensors.")
    if "param_groups" in content:
        raise CheckpointRejected("it holds an optimizer's state (param_groups), not tensors of an actor.")
    others = [f"{key} ({type(value).__name__})" for key, value in content.items() if not isinstance(value, Tensor)]
    if others:
        raise CheckpointRejected(f"it has non-tensor entries: {listing(others, 6)}. Save actor.state_dict() alone.")
    if not all(isinstance(key, str) for key in content):
        raise CheckpointRejected("it has keys that are not text, expected a state_dict of named tensors.")
    return content


def tensor_shapes(tensors: Tensors) -> Shapes:
    return {key: tensor.shape for key, tensor in tensors.items()}


def finite_values(tensors: Tensors, keys: Iterable[str]) -> list[np.ndarray]:
    """Read these tensors as float32, or raise `CheckpointRejected` if one is not of finite, trained weights.

    Check the shapes first, because a tiny file can hold a view of any size.
    """
    return [_finite_array(key, tensors[key]) for key in keys]


def require_inputs(inputs: int, profile: Profile) -> None:
    """Raise `CheckpointRejected` unless a file that brings its own architecture takes the profile's state."""
    if inputs == profile.state_size:
        return
    bins = _bins_for(inputs, profile)
    with_bins = f"`bins: {bins}` if only its bins differ, or " if bins > 0 else ""
    raise CheckpointRejected(
        f"it takes {inputs} inputs, but the state has {profile.state_size}. "
        f"Give it a profile with {with_bins}its parts as `state`."
    )


def _layer_shapes(name: str, inputs: int, units: int) -> Shapes:
    return {f"{name}.weight": (units, inputs), f"{name}.bias": (units,)}


def _bins_for(inputs: int, profile: Profile) -> int:
    """Return the number of bins that would give the profile's state this size."""
    return inputs - (profile.state_size - profile.bins)


def _finite_array(key: str, tensor: Tensor) -> np.ndarray:
    if not tensor.is_float:
        raise CheckpointRejected(f"{key} is of type {tensor.storage.kind}, expected floating-point values.")
    if any(stride == 0 and size > 1 for size, stride in zip(tensor.shape, tensor.strides)):
        raise CheckpointRejected(f"{key} is a view that repeats a few stored values, expected trained weights.")
    try:
        values = tensor.values()
    except (ValueError, TypeError, OverflowError) as error:
        raise corrupt_file(f"{key}: {error}") from error
    non_finite = np.count_nonzero(~np.isfinite(values))
    if non_finite:
        raise CheckpointRejected(f"{key} has {non_finite} non-finite values (NaN or infinity): its training diverged.")
    return values


def _mismatch(shapes: Shapes, expected: Shapes) -> str | None:
    """Begin a sentence on how the shapes differ from those expected. Return None if they do not."""
    extra = [key for key in shapes if key not in expected]
    missing = [key for key in expected if key not in shapes]
    problems = []
    if extra:
        problems.append(f"extra keys {listing(extra, 6)}")
    if missing:
        problems.append(f"missing keys {listing(missing, 6)}")
    if problems:
        return f"it has {' and '.join(problems)}"
    for key, expected_shape in expected.items():
        if shapes[key] != expected_shape:
            return f"{key} is {_size_text(shapes[key])}, expected {_size_text(expected_shape)}"
    return None


def _size_text(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape)) or "a scalar"


def _advice(shapes: Shapes, profile: Profile) -> str:
    """End the sentence about a mismatch, with the lines of a profile that would fit the file if there is one."""
    acting = {key: shape for key, shape in shapes.items() if not _NOT_FOR_ACTING.search(key)}
    fitted = _fitted_profile(acting, profile)
    if fitted is None:
        return f". No profile fits this architecture. {OTHER_WAYS}"

    lines = []
    has_unused_keys = len(acting) < len(shapes)
    if fitted.actor_layers != profile.actor_layers or has_unused_keys:
        lines.append(profile_line("actor_layers", fitted.actor_layers))
    if fitted.hidden_widths != profile.hidden_widths:
        lines.append(profile_line("hidden_widths", fitted.hidden_widths))
    if fitted.bins != profile.bins:
        lines.append(profile_line("bins", fitted.bins) + "  # if only its bins differ; else give its parts as `state`")
    lines.append(f"activation: {profile.activation}  # which a state dict does not store: see the training code")

    advice = f": this actor takes {fitted.state_size} inputs."
    if all(key.startswith("module.") for key in acting):
        advice += " It was saved from DataParallel."
    return "\n  ".join([f"{advice} These lines in a profile fit it:", *lines])


def _fitted_profile(shapes: Shapes, profile: Profile) -> Profile | None:
    """Return the profile with its layers and bins changed to give exactly these shapes, if that can be done."""
    matrices = {key[: -len(".weight")]: shape for key, shape in shapes.items() if key.endswith(".weight")}
    if not matrices or any(len(shape) != 2 for shape in matrices.values()):
        return None
    input_widths = [inputs for _units, inputs in matrices.values()]
    try:
        fitted = profile.changed(
            actor_layers=tuple(matrices),
            hidden_widths=tuple(input_widths[1:]),
            bins=_bins_for(input_widths[0], profile),
        )
    except ValueError:
        return None
    return fitted if actor_shapes(fitted) == shapes else None
