"""What the shapes in a state dict prove about its profile, and what they leave open."""

from __future__ import annotations

import re
from typing import Dict, NamedTuple, Tuple

from velodyne_eval.policy.readings import input_fault, output_fault
from velodyne_eval.task.profile import MAX_LAYERS, MAX_WIDTH, Profile, profile_line

Shapes = Dict[str, Tuple[int, ...]]

# What a stochastic actor or an actor-critic keeps beside the layers that give its greedy action.
NOT_FOR_ACTING = re.compile(r"std|sigma|log_?var|critic|value", re.I)
NOT_STORED = "A state dict does not store its `activation` or `output`: take them from the training code."


class Chain(NamedTuple):
    """The linear layers of a state dict, in an order in which each takes what the one before it gives."""

    layers: tuple[str, ...]
    widths: tuple[int, ...]  # From the inputs to the outputs.
    has_unused_keys: bool

    @property
    def outputs(self) -> int:
        return self.widths[-1]


def find_chain(shapes: Shapes) -> Chain | None:
    """Return the chain that these shapes make, if they make one that a profile can name."""
    acting = {key: shape for key, shape in shapes.items() if not NOT_FOR_ACTING.search(key)}
    matrices = {key[: -len(".weight")]: shape for key, shape in acting.items() if key.endswith(".weight")}
    if not 0 < len(matrices) <= MAX_LAYERS or len(acting) != 2 * len(matrices):
        return None
    for name, shape in matrices.items():
        if len(shape) != 2 or not 0 < shape[0] <= MAX_WIDTH or acting.get(f"{name}.bias") != shape[:1]:
            return None
    for layers in (list(matrices), _ordered_by_shape(matrices)):
        widths = (matrices[layers[0]][1], *(matrices[name][0] for name in layers))
        if tuple(matrices[name][1] for name in layers) == widths[:-1]:
            return Chain(tuple(layers), widths, len(acting) < len(shapes))
    return None


def chain_advice(chain: Chain, profile: Profile, entry: str | None = None) -> str:
    """Say what does not fit the state or the action, and then give the lines of a profile that the shapes prove."""
    faults = [input_fault(chain.widths[0], profile), output_fault(chain.outputs, profile)]
    subject = "This actor" if entry is None else f"The entry {entry}"
    sentences = [f"{subject} {fault}" for fault in faults if fault]
    if all(name.startswith("module.") for name in chain.layers):
        sentences.append(f"{subject} was saved from DataParallel.")
    lines = _proved_lines(chain, profile, entry)
    if lines:
        heading = f"These lines in a profile fit {'its layers' if any(faults) else 'it'}:"
        sentences.append("\n  ".join([heading, *lines]))
    return " ".join(sentences)


def _proved_lines(chain: Chain, profile: Profile, entry: str | None) -> list[str]:
    lines = [] if entry is None else [profile_line("actor_entry", entry)]
    if chain.layers != profile.actor_layers or chain.has_unused_keys:
        remark = "  # the shapes do not prove this order: see the training code" if _is_order_open(chain) else ""
        lines.append(profile_line("actor_layers", chain.layers) + remark)
    if chain.widths[1:-1] != profile.hidden_widths:
        lines.append(profile_line("hidden_widths", chain.widths[1:-1]))
    return lines


def _is_order_open(chain: Chain) -> bool:
    """Whether the layers might also chain in another order, as two of one shape do."""
    repeats_a_shape = len(set(zip(chain.widths, chain.widths[1:]))) < len(chain.layers)
    return repeats_a_shape or any(chain.widths.count(width) > 2 for width in chain.widths)


def _ordered_by_shape(matrices: Shapes) -> list[str]:
    """Order layers that the file holds in another order. A square layer goes before the one that leaves its width."""
    left = sorted(matrices, key=lambda name: matrices[name][0] != matrices[name][1])
    units = {shape[0] for shape in matrices.values()}
    width = next((inputs for _, inputs in matrices.values() if inputs not in units), None)
    layers = []
    while left:
        name = next((name for name in left if matrices[name][1] == width), left[0])
        left.remove(name)
        layers.append(name)
        width = matrices[name][0]
    return layers
