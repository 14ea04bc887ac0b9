"""A network as a torch module, from states to actions."""

from __future__ import annotations

import torch
from torch import nn

from velodyne_eval.policy.network import Head, Layer, Network, Normaliser

_ACTIVATIONS = {"relu": nn.ReLU, "leaky_relu": nn.LeakyReLU, "tanh": nn.Tanh, "elu": nn.ELU, "silu": nn.SiLU}
_OUTPUTS = {"tanh": nn.Tanh, "sigmoid": nn.Sigmoid, "linear": nn.Identity}


class _Normalise(nn.Module):
    def __init__(self, normaliser: Normaliser) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(normaliser.mean))
        self.register_buffer("deviation", torch.tensor(normaliser.deviation))
        self.limit = normaliser.limit

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        return ((states - self.mean) / self.deviation).clamp(-self.limit, self.limit).float()


class _Head(nn.Module):
    def __init__(self, head: Head) -> None:
        super().__init__()
        for name in ("lowest", "highest", "scale", "offset"):
            self.register_buffer(name, torch.tensor(getattr(head, name), dtype=torch.float32), persistent=False)
        self.functions = nn.ModuleList(_OUTPUTS[name]() for name in head.functions)
        self.picks_largest = head.picks_largest

    def forward(self, sums: torch.Tensor) -> torch.Tensor:
        if self.picks_largest:
            nan_unless_finite = (0 * sums).sum(dim=-1, keepdim=True)
            return sums.argmax(dim=-1, keepdim=True) + nan_unless_finite
        clipped = torch.minimum(torch.maximum(sums, self.lowest), self.highest)
        values = [function(clipped[..., axis]) for axis, function in enumerate(self.functions)]
        return torch.stack(values, dim=-1) * self.scale + self.offset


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
    modules.append(_Head(network.head))
    return nn.Sequential(*modules).eval()


def _linear(layer: Layer) -> nn.Linear:
    units, inputs = layer.weight.shape
    module = nn.Linear(inputs, units)
    module.load_state_dict({"weight": torch.tensor(layer.weight), "bias": torch.tensor(layer.bias)})
    return module
