"""A network as a torch module, from states to normalised actions."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import nn

from velodyne_eval.policy.network import Network, Normaliser

_ACTIVATIONS = {"relu": nn.ReLU, "leaky_relu": nn.LeakyReLU, "tanh": nn.Tanh, "elu": nn.ELU, "silu": nn.SiLU}


class _Normalise(nn.Module):
    def __init__(self, normaliser: Normaliser) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(normaliser.mean))
        self.register_buffer("deviation", torch.tensor(normaliser.deviation))
        self.limit = normaliser.limit

    def forward(self, states: Any) -> Any:
        return ((states - self.mean) / self.deviation).clamp(-self.limit, self.limit).float()


def torch_module(network: Network) -> Any:
    modules = [_Normalise(network.normaliser)] if network.normaliser else []
    for weight, bias in network.layers:
        layer = nn.Linear(*weight.shape[::-1])
        layer.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
        modules += [layer, _ACTIVATIONS[network.activation]()]
    modules.pop()
    if network.limit < math.inf:
        modules.append(nn.Hardtanh(-network.limit, network.limit))
    if network.squash:
        modules.append(nn.Tanh())
    return nn.Sequential(*modules).eval()
