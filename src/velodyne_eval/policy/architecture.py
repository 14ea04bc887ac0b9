"""The tensors that an actor and a critic must have, and the check that a file has them."""

from __future__ import annotations

import re
from typing import Dict, Iterable

import numpy as np

from velodyne_eval.errors import CheckpointRejected
from velodyne_eval.policy.advice import NOT_FOR_ACTING, NOT_STORED, Shapes, chain_advice, find_chain
from velodyne_eval.policy.base import ACTION_SIZE
from velodyne_eval.policy.entries import chosen_entry, weight_entries
from velodyne_eval.policy.network import Weights
from velodyne_eval.policy.readings import input_fault
from velodyne_eval.policy.torch_file import Foreign, Tensor, corrupt_file
from velodyne_eval.task.profile import MAX_WIDTH, REFERENCE, Profile
from velodyne_eval.text import listing

Tensors = Dict[str, Tensor]
ACTOR_LAYERS = REFERENCE.actor_layers
OTHER_WAYS = "Export it to ONNX, or load it in your own code (--policy FILE.py:NAME)."

_CRITIC_ENTRY = re.compile(r"^(?!.*actor).*critic", re.I)
_MOST_CANDIDATES = 8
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
    tensors = named_tensors(_actor_content(content, profile))
    shapes = tensor_shapes(tensors)
    if shapes.keys() == critic_shapes(profile).keys():
        raise CheckpointRejected("it holds a critic, which cannot produce actions. Choose the *_actor.pth file.")
    widths = [*layer_widths(profile)[:-1], _stored_outputs(shapes, profile)]
    expected = chain_shapes(widths, profile.actor_layers)
    unused_keys = []
    if "actor_layers" in profile.model_fields_set:
        unused_keys = [key for key in shapes if key not in expected and NOT_FOR_ACTING.search(key)]
    used_shapes = {key: shape for key, shape in shapes.items() if key not in unused_keys}
    mismatch = _mismatch(used_shapes, expected)
    if mismatch:
        raise CheckpointRejected(f"{mismatch}. {_advice(shapes, profile)}")
    arrays = finite_values(tensors, expected)
    if profile.action_outputs:
        arrays[-2:] = [array[list(profile.action_outputs)] for array in arrays[-2:]]
    return dict(zip(chain_shapes(widths), arrays)), unused_keys


def check_critic(content: object, profile: Profile) -> None:
    """Raise `CheckpointRejected` unless the content is a critic of the profile's widths, with finite values."""
    tensors = named_tensors(content)
    mismatch = _mismatch(tensor_shapes(tensors), critic_shapes(profile))
    if mismatch:
        raise CheckpointRejected(f"{mismatch}.")
    finite_values(tensors, tensors.keys())


def named_tensors(content: object) -> Tensors:
    """Return a file's content as a state dict, or raise `CheckpointRejected` with what it is instead."""
    for value in content.values() if isinstance(content, dict) else [content]:
        if isinstance(value, Foreign):
            raise CheckpointRejected(
                f"it holds a non-tensor object, {value.name}, as a whole model does, and loading that could run code. "
                "Save actor.state_dict() instead."
            )
    if not isinstance(content, dict):
        raise CheckpointRejected(f"it holds a {type(content).__name__}, expected a state_dict of named tensors.")
    if "param_groups" in content:
        raise CheckpointRejected("it holds an optimizer's state (param_groups), not tensors of an actor.")
    if not all(isinstance(key, str) for key in content):
        raise CheckpointRejected("it has keys that are not text, expected a state_dict of named tensors.")
    others = [f"{key} ({type(value).__name__})" for key, value in content.items() if not isinstance(value, Tensor)]
    if others:
        raise CheckpointRejected(f"it has non-tensor entries: {listing(others, 6)}. Save actor.state_dict() alone.")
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
    fault = input_fault(inputs, profile)
    if fault:
        raise CheckpointRejected(f"it {fault}")


def _actor_content(content: object, profile: Profile) -> object:
    """Return the part of a file that should be the actor's state dict. An entry is never chosen for the user."""
    if profile.actor_entry is not None:
        content = chosen_entry(content, profile.actor_entry)
    entries = weight_entries(content)
    if not entries:
        return content
    prefix = "" if profile.actor_entry is None else f"{profile.actor_entry}."
    raise CheckpointRejected(_entry_advice({prefix + name: entry for name, entry in entries.items()}, profile))


def _entry_advice(entries: dict[str, object], profile: Profile) -> str:
    """Say which of a training checkpoint's entries could be the actor, with the lines that fit each."""
    chains = {}
    for name, entry in entries.items():
        try:
            chain = find_chain(tensor_shapes(named_tensors(entry)))
        except CheckpointRejected:
            continue
        if chain and not _CRITIC_ENTRY.search(name):
            chains[name] = chain
    opening = f"it is a training checkpoint, with weights in its non-tensor entries: {listing(entries, 8)}."
    if not chains:
        return f"{opening} None is an actor of plain linear layers, so no profile fits. {OTHER_WAYS}"
    # Beside a network of several outputs, one with a single output estimates a value.
    candidates = [name for name, chain in chains.items() if chain.outputs > 1] or list(chains)
    if len(candidates) > 1:
        opening += f" {len(candidates)} could be the actor, and the file does not say which."
    advice = [chain_advice(chains[name], profile, name) for name in candidates[:_MOST_CANDIDATES]]
    return f"{opening} {NOT_STORED} " + "\nOr: ".join(advice)


def _stored_outputs(shapes: Shapes, profile: Profile) -> int:
    """Return how many outputs the file's last layer must have. With `action_outputs`, any that include those do."""
    if not profile.action_outputs:
        return profile.output_count
    fewest = max(profile.action_outputs) + 1
    shape = shapes.get(f"{profile.actor_layers[-1]}.weight")
    return shape[0] if shape and fewest <= shape[0] <= MAX_WIDTH else fewest


def _layer_shapes(name: str, inputs: int, units: int) -> Shapes:
    return {f"{name}.weight": (units, inputs), f"{name}.bias": (units,)}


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
    named = [f"{layer}.{kind}" for layer in profile.actor_layers for kind in ("weight", "bias")]
    in_named_order = {**{key: shapes[key] for key in named if key in shapes}, **shapes}
    chain = find_chain(in_named_order if set(named) <= set(shapes) else shapes)
    if chain is None:
        return f"No profile fits this architecture. {OTHER_WAYS}"
    return f"{NOT_STORED} {chain_advice(chain, profile)}"
