"""The forward pass of any multilayer perceptron, compiled.

States go through the network in blocks, so that many use each weight while it is in the cache. A hidden layer is a
matrix product, done panel by panel (see `kernels.panels`), and then the activation. The last layer has few units,
so it is dot products, two at a time.

Unlike a matrix library's, each sum runs in one order whatever else is in the batch.
"""

from __future__ import annotations

import math
from typing import Sequence, get_args

import numpy as np

from velodyne_eval.kernels import Array, aligned, first_aligned_index, inline, inner_kernel, kernel, lanes, rounded_up
from velodyne_eval.kernels.lanes import WIDTH, Lanes
from velodyne_eval.kernels.panels import PANEL_ROWS, PANEL_WIDTH, as_panels, multiply_panel
from velodyne_eval.policy.network import Layer
from velodyne_eval.task.profile import Activation

RELU, _LEAKY_RELU, _TANH, _ELU, _SILU = range(5)  # In the order of `Activation`.
_LEAKY_SLOPE = 0.01  # torch's default.
_BLOCK = 16 * PANEL_ROWS  # States that take turns at the same weights while those are in the cache.

_EXPONENT_LIMIT = 30.0  # Beyond this, no activation can tell one exponential from another.
_ROUNDER = 1.5 * 2**23  # To add this to a float32 and take it away again rounds it to a whole number.
_EXPONENT_BIAS = 127.0  # A float32 holds its power of two plus this,
_EXPONENT_UNIT = 2**23  # above the 23 bits of its fraction.


class DenseNetwork:
    """A network's weights, laid out for the dense kernel."""

    def __init__(self, layers: Sequence[Layer], activation: Activation) -> None:
        *hidden_layers, last_layer = layers
        panels = [as_panels(layer.weight, layer.bias) for layer in hidden_layers]
        self._panels = aligned(np.concatenate([np.empty(0), *panels]))
        self._input_counts = np.array([layer.weight.shape[1] for layer in layers])
        outputs, last_inputs = last_layer.weight.shape
        self._last_weight = aligned(np.pad(last_layer.weight, ((0, outputs % 2), (0, -last_inputs % WIDTH))))
        self._last_bias = last_layer.bias
        self._activation = get_args(Activation).index(activation)
        self._stride = row_stride(int(self._input_counts.max()))

    def __call__(self, states: Array) -> Array:
        """Return the last layer's sums."""
        states = np.ascontiguousarray(states, np.float32)
        sums = _forward(states, self._panels, self._input_counts, self._last_weight, self._activation, self._stride)
        return sums[:, : len(self._last_bias)] + self._last_bias


def row_stride(units: int) -> int:
    """Return how far apart to keep rows of `units` values. Rows a power of two apart would share cache sets."""
    return rounded_up(units, PANEL_WIDTH) + WIDTH


@kernel
def _forward(
    states: Array, panels: Array, input_counts: Array, last_weight: Array, activation: int, stride: int
) -> Array:
    """Return the last layer's sums, without its bias. `input_counts` has an entry for each layer."""
    sums = np.empty((len(states), len(last_weight)))
    buffer_size = min(_BLOCK, len(states) + PANEL_ROWS) * stride
    memory = np.zeros(2 * buffer_size + WIDTH, np.float32)
    buffers = memory[first_aligned_index(memory) :]
    last_inputs = last_weight.shape[1]
    for start in range(0, len(states), _BLOCK):
        rows = min(_BLOCK, len(states) - start)
        inputs = buffers[:buffer_size]
        outputs = buffers[buffer_size:]
        for row in range(rows):
            for i in range(input_counts[0]):
                inputs[row * stride + i] = states[start + row, i]

        panels_used = 0
        for layer in range(len(input_counts) - 1):
            input_count = input_counts[layer]
            units = input_counts[layer + 1]
            layer_panels = panels[panels_used:]
            panels_used += apply_layer(
                inputs, stride, outputs, stride, rows, input_count, units, layer_panels, activation
            )
            # The two buffers change places: this layer's outputs are the next one's inputs.
            spent = inputs
            inputs = outputs
            outputs = spent

        for row in range(rows):
            for unit in range(0, len(last_weight), 2):
                first = lanes.full(0.0)
                second = lanes.full(0.0)
                for i in range(0, last_inputs, WIDTH):
                    values = lanes.load(inputs, row * stride + i)
                    first = lanes.multiply_add(values, lanes.load(last_weight, unit * last_inputs + i), first)
                    second = lanes.multiply_add(values, lanes.load(last_weight, (unit + 1) * last_inputs + i), second)
                sums[start + row, unit] = lanes.total(first)
                sums[start + row, unit + 1] = lanes.total(second)
    return sums


@inner_kernel
def apply_layer(
    inputs: Array,
    input_stride: int,
    outputs: Array,
    output_stride: int,
    rows: int,
    input_count: int,
    units: int,
    panels: Array,
    activation: int,
) -> int:
    """Write a hidden layer's outputs for `rows` rows of inputs, and return how many values of `panels` were its own.

    Both `inputs` and `outputs` must have room for whole panels.
    """
    panel_start = 0
    for unit in range(0, units, PANEL_WIDTH):
        for row in range(0, rows, PANEL_ROWS):
            block = outputs[row * output_stride + unit :]
            block_inputs = inputs[row * input_stride :]
            multiply_panel(block_inputs, input_stride, input_count, panels[panel_start:], block, output_stride)
            for block_row in range(PANEL_ROWS):
                for vector in range(PANEL_WIDTH // WIDTH):
                    index = block_row * output_stride + vector * WIDTH
                    lanes.store(block, index, _activate(lanes.load(block, index), activation))
        panel_start += (input_count + 1) * PANEL_WIDTH
    return panel_start


@inline
def _activate(values: Lanes, activation: int) -> Lanes:
    # `greater` and `lesser` give their second argument if it is NaN, so an overflow is passed on.
    if activation == RELU:
        return lanes.greater(0.0, values)
    if activation == _LEAKY_RELU:
        return lanes.greater(values * _LEAKY_SLOPE, values)
    if activation == _TANH:
        return 1.0 - 2.0 / (_exp(values + values) + 1.0)
    if activation == _ELU:
        return lanes.where(values <= 0, _exp(values) - 1.0, values)
    return values / (1.0 + _exp(0.0 - values))


@inline
def _exp(values: Lanes) -> Lanes:
    """Return the exponential to within float32's rounding, as a power of two times a short Taylor series."""
    values = lanes.lesser(_EXPONENT_LIMIT, lanes.greater(-_EXPONENT_LIMIT, values))
    power = lanes.multiply_add(values, 1 / math.log(2), _ROUNDER) - _ROUNDER
    remainder = lanes.multiply_add(power, -math.log(2), values)
    series = lanes.multiply_add(remainder, 1 / 720, 1 / 120)
    series = lanes.multiply_add(series, remainder, 1 / 24)
    series = lanes.multiply_add(series, remainder, 1 / 6)
    series = lanes.multiply_add(series, remainder, 1 / 2)
    series = lanes.multiply_add(series, remainder, 1.0)
    series = lanes.multiply_add(series, remainder, 1.0)
    two_to_the_power = lanes.integer_bits(lanes.greater(power, -_EXPONENT_BIAS) + _EXPONENT_BIAS, _EXPONENT_UNIT)
    return series * two_to_the_power
