"""A network as a policy: compiled for the fast path, and in torch for the nodes and for CUDA."""

from __future__ import annotations

from typing import Callable

import numpy as np

from velodyne_eval.errors import InputError
from velodyne_eval.policy.base import Policy
from velodyne_eval.policy.network import Network, Weights
from velodyne_eval.task.randomness import uniform

# Skipping zeros pays only if the middle layer is large, and few of its units are active.
_LEAST_SPARSE_WEIGHTS = 100_000
_MOST_ACTIVE_SHARE = 0.15
# The made-up states on which the active units are counted.
_TRIAL_STATES = 32
_LARGEST_TRIAL_VALUE = 3


class CompiledActor(Policy):
    """A network that runs in a compiled kernel on the CPU. Bare weights are a ReLU network that ends in tanh."""

    def __init__(self, network: Network | Weights) -> None:
        from velodyne_eval.policy.dense import DenseNetwork
        from velodyne_eval.policy.sparse import SparseNetwork

        network = _as_network(network)
        self._network = network
        self.weights = network.weights
        self.state_size = network.widths[0]
        self._forward: Callable[[np.ndarray], np.ndarray]
        if _is_sparse(network):
            self._forward = SparseNetwork(network.layers)
        else:
            self._forward = DenseNetwork(network.layers, network.activation)

    def act(self, states: np.ndarray) -> np.ndarray:
        return self._network.head.actions(self._forward(self._network.inputs(states)))

    def __reduce__(self) -> tuple[type[CompiledActor], tuple[Network]]:
        return CompiledActor, (self._network,)  # A worker lays the weights out anew, aligned in its own memory.


def _as_network(network: Network | Weights) -> Network:
    return network if isinstance(network, Network) else Network(network)


def _is_sparse(network: Network) -> bool:
    """Return whether the sparse kernel pays. It is judged on made-up states, so that the weights alone decide."""
    layers = network.layers
    if network.head.picks_largest:  # That kernel gives two sums.
        return False
    if network.activation != "relu" or len(layers) != 3 or layers[1].weight.size < _LEAST_SPARSE_WEIGHTS:
        return False
    values = _LARGEST_TRIAL_VALUE * uniform(np.arange(_TRIAL_STATES)[:, None], np.arange(network.widths[0]))
    for weight, bias in layers[:2]:
        values = np.maximum(np.einsum("si,ui->su", values, weight) + bias, 0)  # einsum starts no threads.
    return bool((values > 0).mean() < _MOST_ACTIVE_SHARE)


class TorchActor(Policy):
    """A network that runs in torch, on the given device."""

    def __init__(self, network: Network | Weights, device: str = "cpu") -> None:
        from velodyne_eval.policy.torch_module import torch_module

        require_device(device)
        network = _as_network(network)
        self.state_size = network.widths[0]
        self._device = device
        self.network = torch_module(network).to(device)

    def act(self, states: np.ndarray) -> np.ndarray:
        import torch

        with torch.no_grad():
            return np.asarray(self.network(torch.as_tensor(states, device=self._device)).cpu().numpy())


def require_device(device: str) -> None:
    """Raise `InputError` if the device is missing, so that a run never quietly moves to another."""
    if device == "cuda":
        import torch

        if not torch.cuda.is_available():
            raise InputError(f"device is cuda, but torch {torch.__version__} finds no CUDA device. Use cpu.")
