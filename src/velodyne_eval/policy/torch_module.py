"""A network as a torch module, from states to normalised actions."""

from __future__ import annotations

import math

import torch
from torch import nn

from velodyne_eval.policy.network import Layer, Network, Normaliser

_ACTIVATIONS = {"relu": nn.ReLU, "leaky_relu": nn.LeakyReLU, "tanh": nn.Tanh, "elu": nn.ELU, "silu": nn.SiLU}


class _Normalise(nn.Module):
    def __init__(self, normaliser: Normaliser) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(normaliser.mean))
        self.register_buffer("deviation", torch.tensor(normaliser.deviation))
        self.limit = normaliser.limit

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        return ((states - self.mean) / self.deviation).clamp(-self.limit, self.limit).float()


def torch_module(network: Network) -> nn.Sequential:
    """Build the network in torch, in evaluation mode."""
    modules: list[nn.Module] = []
    if network.normaliser is not None:
        modules.append(_Normalise(network.normaliser))
    *hidden_layers, last_layer = network.layers
    for layer in hidden_layers:
        modules.append(_linear(layer))
        modules.append(_ACTIVATIONS[network.activation]())
    modules.append(_linear(last_layer))
    if network.limit < math.inf:
        modules.append(nn.Hardtanh(-network.limit, network.limit))
    if network.squash:
        modules.append(nn.Tanh())
    return nn.Sequential(*modules).eval()


def _linear(layer: Layer) -> nn.Linear:
    units, inputs = layer.weight.shape
    module = nn.Linear(inputs, units)
    module.load_state_dict({"weight": torch.tensor(layer.weight), "bias": torch.tensor(layer.bias)})
    return module
