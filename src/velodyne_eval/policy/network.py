"""A multilayer perceptron as plain values, whichever file it came from."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Dict, NamedTuple

import numpy as np

from velodyne_eval.task.profile import Activation

Weights = Dict[str, np.ndarray]  # `layer_1.weight`, `layer_1.bias`, `layer_2.weight` and so on.


class Layer(NamedTuple):
    """One linear layer, in torch's layout."""

    weight: np.ndarray  # (units, inputs)
    bias: np.ndarray


class Normaliser(NamedTuple):
    """What Stable-Baselines3's VecNormalize does to a state: it standardises each value, and clips it to the limit."""

    mean: np.ndarray
    deviation: np.ndarray
    limit: float


@dataclass(frozen=True)
class Network:
    """The weights of an actor, and what is done before, between and after its layers."""

    weights: Weights
    activation: Activation = "relu"
    limit: float = math.inf  # The last layer's sums are clipped to this.
    squash: bool = True  # Whether the clipped sums then pass through tanh.
    normaliser: Normaliser | None = None

    @property
    def layers(self) -> list[Layer]:
        numbers = range(1, len(self.weights) // 2 + 1)
        return [Layer(self.weights[f"layer_{i}.weight"], self.weights[f"layer_{i}.bias"]) for i in numbers]

    @property
    def widths(self) -> list[int]:
        """The size of the state, of each hidden layer and of the action."""
        return [*(layer.weight.shape[1] for layer in self.layers), 2]

    def inputs(self, states: np.ndarray) -> np.ndarray:
        """Return what the first layer reads for these states."""
        if self.normaliser is None:
            return states
        mean, deviation, limit = self.normaliser
        return np.asarray(np.clip((states - mean) / deviation, -limit, limit), np.float32)

    def actions(self, sums: np.ndarray) -> np.ndarray:
        """Return the normalised actions for the last layer's sums."""
        if self.limit < math.inf:
            sums = np.clip(sums, -self.limit, self.limit)
        return np.asarray(np.tanh(sums) if self.squash else sums, np.float32)


def shape_text(widths: list[int]) -> str:
    """Write a network's widths as in `24 > 800 > 600 > 2`."""
    return " > ".join(map(str, widths))
