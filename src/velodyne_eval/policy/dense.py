"""The forward pass of any multilayer perceptron, compiled.

Unlike a matrix library's, each sum runs in one order whatever else is in the batch.
"""

from __future__ import annotations

import math
from typing import Any, Sequence, get_args

import numpy as np

from velodyne_eval.kernels import Array, aligned, inline, inner_kernel, kernel, lanes
from velodyne_eval.kernels.lanes import PANEL_ROWS, PANEL_WIDTH, WIDTH
from velodyne_eval.task.profile import Activation

RELU, _LEAKY_RELU, _TANH, _ELU, _SILU = range(5)  # In the order of `Activation`.
_LEAK = 0.01  # torch's.
_BLOCK = 16 * PANEL_ROWS  # States that take turns at the same weights while those are in the cache.


class DenseNetwork:
    def __init__(self, layers: Sequence[tuple[Array, Array]], activation: Activation) -> None:
        """`layers` holds the (weight, bias) pairs, in torch's layout."""
        *hidden, (last, self._last_bias) = layers
        panels = [np.empty(0), *(as_panels(weight, bias) for weight, bias in hidden)]
        self._panels, self._widths = aligned(np.concatenate(panels)), np.array([each.shape[1] for each, _ in layers])
        self._last = aligned(np.pad(last, ((0, 0), (0, -last.shape[1] % WIDTH))))
        self._activation = get_args(Activation).index(activation)
        widest = int(self._widths.max())
        self._stride = widest + -widest % PANEL_WIDTH + WIDTH  # Rows a power of two apart would share cache sets.

    def __call__(self, states: Array) -> Array:
        """The last layer's sums."""
        states = np.ascontiguousarray(states, np.float32)
        sums = _forward(states, self._panels, self._widths, self._last, self._activation, self._stride)
        return np.asarray(sums + self._last_bias)


def as_panels(weight: Array, bias: Array) -> Array:
    """As `apply_layer` reads them."""
    padded = np.pad(np.column_stack([bias, weight]), ((0, -len(bias) % PANEL_WIDTH), (0, 0)))
    return padded.reshape(-1, PANEL_WIDTH, padded.shape[1]).transpose(0, 2, 1).ravel()


@kernel
def _forward(states: Array, panels: Array, widths: Array, last: Array, activation: int, stride: int) -> Array:
    sums = np.empty((len(states), 2))
    size = min(_BLOCK, len(states) + PANEL_ROWS) * stride
    memory = np.zeros(2 * size + WIDTH, np.float32)
    memory = memory[(64 - np.int64(memory.ctypes.data) % 64) % 64 // 4 :]
    for start in range(0, len(states), _BLOCK):
        rows, inputs, outputs, at = min(_BLOCK, len(states) - start), memory[:size], memory[size:], 0
        for row in range(rows):
            for i in range(widths[0]):
                inputs[row * stride + i] = states[start + row, i]
        for layer in range(len(widths) - 1):
            sizes = rows, widths[layer], widths[layer + 1]
            at += apply_layer(inputs, outputs, (stride, stride), sizes, panels[at:], activation)
            inputs, outputs = outputs, inputs
        for row in range(rows):
            first = second = lanes.count_from(0) * 0.0
            for i in range(0, last.shape[1], WIDTH):
                values = lanes.load(inputs, row * stride + i)
                first = lanes.multiply_add(values, lanes.load(last, i), first)
                second = lanes.multiply_add(values, lanes.load(last, last.shape[1] + i), second)
            sums[start + row, 0], sums[start + row, 1] = lanes.total(first), lanes.total(second)
    return sums


@inner_kernel
def apply_layer(
    inputs: Array, outputs: Array, strides: tuple[int, int], sizes: tuple[int, int, int], panels: Array, kind: int
) -> int:
    """`sizes` are the numbers of rows, inputs and units, and both arrays have room for whole panels.

    Return how much of `panels` was the layer's.
    """
    (rows, count, units), stride, at = sizes, strides[1], 0
    for unit in range(0, units, PANEL_WIDTH):
        for row in range(0, rows, PANEL_ROWS):
            block = outputs[row * stride + unit :]
            lanes.multiply_panel(inputs[row * strides[0] :], strides, count, panels[at:], block)
            for line in range(PANEL_ROWS):
                for i in range(PANEL_WIDTH // WIDTH):
                    place = line * stride + i * WIDTH
                    lanes.store(block, place, _activate(lanes.load(block, place), kind))
        at += (count + 1) * PANEL_WIDTH
    return at


@inline
def _activate(values: Any, kind: int) -> Any:
    """`greater` and `lesser` give their second argument if it is NaN, so an overflow is passed on."""
    if kind == RELU:
        return lanes.greater(0.0, values)
    if kind == _LEAKY_RELU:
        return lanes.greater(values * _LEAK, values)
    if kind == _TANH:
        return 1.0 - 2.0 / (_exp(values + values) + 1.0)
    if kind == _ELU:
        return lanes.where(values <= 0, _exp(values) - 1.0, values)
    return values / (1.0 + _exp(0.0 - values))


@inline
def _exp(values: Any) -> Any:
    """A power of two times a short series, to within float32's rounding. Beyond 30 no activation can tell."""
    values = lanes.lesser(30.0, lanes.greater(-30.0, values))
    power = lanes.multiply_add(values, 1 / math.log(2), 1.5 * 2**23) - 1.5 * 2**23  # Rounded to a whole number.
    rest = lanes.multiply_add(power, -math.log(2), values)
    series = lanes.multiply_add(lanes.multiply_add(rest, 1 / 720, 1 / 120), rest, 1 / 24)
    series = lanes.multiply_add(lanes.multiply_add(series, rest, 1 / 6), rest, 1 / 2)
    series = lanes.multiply_add(lanes.multiply_add(series, rest, 1.0), rest, 1.0)
    return series * lanes.integer_bits(lanes.greater(power, -127.0) + 127.0, 2**23)
