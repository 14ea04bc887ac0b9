"""A network as a policy: compiled for the fast path, and in torch for the nodes and for CUDA."""

from __future__ import annotations

from typing import Any

import numpy as np

from velodyne_eval.errors import InputError
from velodyne_eval.policy.base import Policy
from velodyne_eval.policy.network import Network, Weights
from velodyne_eval.task.randomness import uniform

# Skipping zeros pays only if the middle layer is large, and few of its units are active.
_SPARSE_WEIGHTS, _SPARSE_SHARE = 100_000, 0.15


class CompiledActor(Policy):
    def __init__(self, network: Network | Weights) -> None:
        from velodyne_eval.policy.dense import DenseNetwork
        from velodyne_eval.policy.sparse import SparseNetwork

        self._network = network = network if isinstance(network, Network) else Network(network)
        self.weights, self.state_size = network.weights, network.widths[0]
        sparse = _is_sparse(network)
        self._forward = SparseNetwork(network.layers) if sparse else DenseNetwork(network.layers, network.activation)

    def act(self, states: np.ndarray) -> np.ndarray:
        return self._network.actions(self._forward(self._network.inputs(states)))

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledActor, (self._network,)  # A worker lays the weights out anew, aligned in its own memory.


def _is_sparse(network: Network) -> bool:
    """Judged on made-up states, so that the choice of kernel depends on the weights alone."""
    layers = network.layers
    if network.activation != "relu" or len(layers) != 3 or layers[1][0].size < _SPARSE_WEIGHTS:
        return False
    values = 3 * uniform(np.arange(32)[:, None], np.arange(network.widths[0]))
    for weight, bias in layers[:2]:
        values = np.maximum(np.einsum("si,ui->su", values, weight) + bias, 0)  # einsum starts no threads.
    return bool((values > 0).mean() < _SPARSE_SHARE)


class TorchActor(Policy):
    def __init__(self, network: Network | Weights, device: str = "cpu") -> None:
        from velodyne_eval.policy.torch_module import torch_module

        require_device(device)
        network = network if isinstance(network, Network) else Network(network)
        self.state_size, self._device = network.widths[0], device
        self.network = torch_module(network).to(device)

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
