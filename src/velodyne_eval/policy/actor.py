"""The TD3 actor, compiled for the fast path and in torch for the nodes and for CUDA."""

from __future__ import annotations

from typing import Any

import numpy as np

from velodyne_eval.errors import InputError
from velodyne_eval.policy.architecture import ACTOR_LAYERS, Weights
from velodyne_eval.policy.base import Policy


class CompiledActor(Policy):
    def __init__(self, weights: Weights) -> None:
        from velodyne_eval.policy.sparse import SparseNetwork

        self.weights = weights
        self.state_size = weights["layer_1.weight"].shape[1]
        self._network = SparseNetwork([(weights[f"{name}.weight"], weights[f"{name}.bias"]) for name in ACTOR_LAYERS])

    def act(self, states: np.ndarray) -> np.ndarray:
        return self._network(states)

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledActor, (self.weights,)  # A worker lays the weights out anew, aligned in its own memory.


class TorchActor(Policy):
    def __init__(self, weights: Weights, device: str = "cpu") -> None:
        import torch

        require_device(device)
        self.state_size = weights["layer_1.weight"].shape[1]
        self._device = device
        modules: list[Any] = []
        for name, activation in zip(ACTOR_LAYERS, (torch.nn.ReLU(), torch.nn.ReLU(), torch.nn.Tanh())):
            layer = torch.nn.Linear(*weights[f"{name}.weight"].shape[::-1])
            layer.load_state_dict({part: torch.tensor(weights[f"{name}.{part}"]) for part in ("weight", "bias")})
            modules += [layer, activation]
        self.network = torch.nn.Sequential(*modules).to(device).eval()

    def act(self, states: np.ndarray) -> np.ndarray:
        import torch

        with torch.no_grad():
            return np.asarray(self.network(torch.as_tensor(states, device=self._device)).cpu().numpy())


def require_device(device: str) -> None:
    """A run never quietly moves to another device than was asked for."""
    if device == "cuda":
        import torch

        if not torch.cuda.is_available():
            raise InputError(f"device is cuda, but torch {torch.__version__} finds no CUDA device. Use cpu.")
