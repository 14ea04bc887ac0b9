"""A multilayer perceptron as plain values, whichever file it came from."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Callable, Dict, NamedTuple

import numpy as np

from velodyne_eval.task.actions import chosen_rows
from velodyne_eval.task.profile import Activation, Output, Profile

Weights = Dict[str, np.ndarray]  # `layer_1.weight`, `layer_1.bias`, `layer_2.weight` and so on.

OUTPUT_FUNCTIONS: dict[Output, Callable[[np.ndarray], np.ndarray]] = {
    "tanh": np.tanh,
    "sigmoid": lambda sums: (1 + np.tanh(sums / 2)) / 2,  # This form cannot overflow.
    "linear": lambda sums: sums,
}


class Layer(NamedTuple):
    """One linear layer, in torch's layout."""

    weight: np.ndarray  # (units, inputs)
    bias: np.ndarray


class Normaliser(NamedTuple):
    """What Stable-Baselines3's VecNormalize does to a state: it standardises each value, and clips it to the limit."""

    mean: np.ndarray
    deviation: np.ndarray
    limit: float

    def apply(self, states: np.ndarray) -> np.ndarray:
        return np.asarray(np.clip((states - self.mean) / self.deviation, -self.limit, self.limit), np.float32)


@dataclass(frozen=True)
class Head:
    """What turns the last layer's two sums into an action, in the order of these fields."""

    lowest: tuple[float, float] = (-math.inf, -math.inf)  # The sums are clipped to these.
    highest: tuple[float, float] = (math.inf, math.inf)
    functions: tuple[Output, Output] = ("tanh", "tanh")
    scale: tuple[float, float] = (1.0, 1.0)
    offset: tuple[float, float] = (0.0, 0.0)
    picks_largest: bool = False  # In place of all the above: there are any number of sums, and the action is a row.

    @staticmethod
    def of(profile: Profile) -> Head:
        """Return the head that a profile gives a state dict. Linear outputs are clipped to what the action allows."""
        if profile.action == "discrete":
            return Head(picks_largest=True)
        functions = profile.output_functions
        limits = [1.0 if name == "linear" and profile.action != "command" else math.inf for name in functions]
        return Head((-limits[0], -limits[1]), (limits[0], limits[1]), functions)

    @property
    def clips(self) -> bool:
        return self.lowest != Head.lowest or self.highest != Head.highest

    @property
    def rescales(self) -> bool:
        return self.scale != Head.scale or self.offset != Head.offset

    def actions(self, sums: np.ndarray) -> np.ndarray:
        """Return the float32 actions for the last layer's sums."""
        if self.picks_largest:
            return chosen_rows(sums)
        if self.clips:
            sums = np.clip(sums, self.lowest, self.highest).astype(sums.dtype)
        first, second = self.functions
        if first == second:
            values = OUTPUT_FUNCTIONS[first](sums)
        else:
            values = np.column_stack([OUTPUT_FUNCTIONS[first](sums[:, 0]), OUTPUT_FUNCTIONS[second](sums[:, 1])])
        if self.rescales:
            values = values * self.scale + self.offset
        return np.asarray(values, np.float32)


@dataclass(frozen=True)
class Network:
    """The weights of an actor, and what is done before, between and after its layers."""

    weights: Weights
    activation: Activation = "relu"
    head: Head = field(default_factory=Head)
    normaliser: Normaliser | None = None

    @property
    def layers(self) -> list[Layer]:
        numbers = range(1, len(self.weights) // 2 + 1)
        return [Layer(self.weights[f"layer_{i}.weight"], self.weights[f"layer_{i}.bias"]) for i in numbers]

    @property
    def widths(self) -> list[int]:
        """The size of the state, of each hidden layer and of the last layer."""
        layers = self.layers
        return [*(layer.weight.shape[1] for layer in layers), len(layers[-1].bias)]

    def inputs(self, states: np.ndarray) -> np.ndarray:
        """Return what the first layer reads for these states."""
        return self.normaliser.apply(states) if self.normaliser else states


def shape_text(widths: list[int]) -> str:
    """Write a network's widths as in `24 > 800 > 600 > 2`."""
    return " > ".join(map(str, widths))
