"""The tensors that an actor and a critic must have, and what to say about those that a file has instead."""

from __future__ import annotations

from typing import Any, Dict, Iterable, Tuple

import numpy as np

from velodyne_eval.errors import CheckpointRejected
from velodyne_eval.task.profile import Profile
from velodyne_eval.text import listing

Shapes = Dict[str, Tuple[int, ...]]
Weights = Dict[str, np.ndarray]
ACTOR_LAYERS = ("layer_1", "layer_2", "layer_3")


def _with_biases(layers: Iterable[tuple[str, tuple[int, int]]]) -> Shapes:
    return {f"{name}.{part}": size[:n] for name, size in layers for part, n in (("weight", 2), ("bias", 1))}


def actor_shapes(profile: Profile) -> Shapes:
    first, second = profile.hidden_widths
    return _with_biases(zip(ACTOR_LAYERS, ((first, profile.state_size), (second, first), (2, second))))


def critic_shapes(profile: Profile) -> Shapes:
    first, second = profile.hidden_widths
    names = ("layer_1", "layer_2_s", "layer_2_a", "layer_3", "layer_4", "layer_5_s", "layer_5_a", "layer_6")
    return _with_biases(zip(names, 2 * ((first, profile.state_size), (second, first), (second, 2), (1, second))))


def actor_weights(content: Any, profile: Profile) -> Weights:
    shapes = _tensor_shapes(content)
    if shapes.keys() == critic_shapes(profile).keys():
        raise CheckpointRejected("it holds a critic, which cannot produce actions. Choose the *_actor.pth file.")
    _check_keys(shapes, actor_shapes(profile))
    _check_shapes(shapes, actor_shapes(profile), _fitting_profile(shapes, profile))
    return _values(content)


def check_critic(content: Any, profile: Profile) -> None:
    shapes = _tensor_shapes(content)
    _check_keys(shapes, critic_shapes(profile))
    _check_shapes(shapes, critic_shapes(profile), ".")
    _values(content)


def _tensor_shapes(content: Any) -> Shapes:
    import torch

    if not isinstance(content, dict):
        raise CheckpointRejected(f"it holds a {type(content).__name__}, expected a state_dict of named tensors.")
    if "param_groups" in content:
        raise CheckpointRejected("it holds an optimizer's state (param_groups), not tensors of an actor.")
    others = [f"{key} ({type(value).__name__})" for key, value in content.items() if not torch.is_tensor(value)]
    if others:
        raise CheckpointRejected(f"it has non-tensor entries: {listing(others, 6)}. Save actor.state_dict() alone.")
    return {key: tuple(value.shape) for key, value in content.items()}


def _check_keys(found: Shapes, expected: Shapes) -> None:
    extra, missing = [key for key in found if key not in expected], [key for key in expected if key not in found]
    if extra or missing:
        parts = [f"{kind} keys {listing(keys, 6)}" for kind, keys in (("extra", extra), ("missing", missing)) if keys]
        wrapped = all(f"module.{key}" in found for key in expected)
        advice = "It was saved from DataParallel: save its .module" if wrapped else "It is another architecture"
        raise CheckpointRejected(f"it has {' and '.join(parts)}. {advice}.")


def _check_shapes(found: Shapes, expected: Shapes, advice: str) -> None:
    for key, shape in expected.items():
        if found[key] != shape:
            has, wants = ("x".join(map(str, each)) or "a scalar" for each in (found[key], shape))
            raise CheckpointRejected(f"{key} is {has}, expected {wants}{advice}")


def _fitting_profile(found: Shapes, profile: Profile) -> str:
    """The end of a sentence about a wrong shape, with the settings that would fit it if there are any."""
    try:
        (first, inputs), (second, _) = found["layer_1.weight"], found["layer_2.weight"]
        fitted = Profile.model_validate({**profile.model_dump(), "bins": inputs - 4, "hidden_widths": (first, second)})
    except ValueError:
        fitted = profile
    if actor_shapes(fitted) != found:
        return ". No profile fits these shapes: choose another checkpoint."
    facts, settings = [], []
    if fitted.bins != profile.bins:
        facts.append(f"takes {fitted.state_size} inputs")
        settings.append(f"`bins: {fitted.bins}` (if all but its last 4 inputs are lidar bins)")
    if fitted.hidden_widths != profile.hidden_widths:
        facts.append("has hidden layers of {} and {}".format(*fitted.hidden_widths))
        settings.append(f"`hidden_widths: {list(fitted.hidden_widths)}`")
    return (
        f": this actor {' and '.join(facts)}. "
        f"Give it a profile with {' and '.join(settings)}, or choose another checkpoint."
    )


def _values(content: Any) -> Weights:
    """Only called once the shapes are known to be small: a tiny file can hold a view of any size."""
    import torch

    weights = {}
    for key, tensor in content.items():
        if not tensor.is_floating_point() or tensor.layout != torch.strided or tensor.device.type != "cpu":
            found = f"{tensor.dtype}, {tensor.layout} on {tensor.device}"
            raise CheckpointRejected(f"{key} is {found}, expected dense floating-point values.")
        if any(stride == 0 and size > 1 for size, stride in zip(tensor.shape, tensor.stride())):
            raise CheckpointRejected(f"{key} is a view that repeats a few stored values, expected trained weights.")
        weights[key] = tensor.detach().float().clone().numpy()
        bad = np.count_nonzero(~np.isfinite(weights[key]))
        if bad:
            raise CheckpointRejected(f"{key} has {bad} non-finite values (NaN or infinity): its training diverged.")
    return weights
