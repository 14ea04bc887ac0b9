"""The forward pass of three layers, compiled. It skips the zeros that ReLU leaves, which are most of a trained actor.

The middle layer is nearly all of the work, and fetching its weights is nearly all of that. So it is done twice. A
screen, with one byte per weight and only the active inputs, gives an upper bound for each unit. Only the few units
whose bound is positive are then summed in full precision; the others are exactly zero.

Every sum runs in a fixed order, whatever else is in the batch. So an action depends on its state alone, which a
matrix library does not promise.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple, Sequence

import numpy as np

from velodyne_eval.kernels import Array, aligned, inline, inner_kernel, kernel, lanes
from velodyne_eval.kernels.lanes import PANEL_ROWS, PANEL_WIDTH, WIDTH
from velodyne_eval.policy.dense import RELU, apply_layer, as_panels

_TILE = 5 * WIDTH  # Inputs of the middle layer that are summed at once: as many as fit a common processor's registers.
_SCREEN_TILE = 8 * WIDTH  # Likewise for the screen, whose sums are 16-bit words.
_BLOCK = 21 * PANEL_ROWS  # States that take turns at the same weights while those are in the cache.


class _Layers(NamedTuple):
    first: Array  # As panels.
    screen: Array
    scale: Array
    second: Array
    bias_2: Array
    third: Array
    bias_3: Array


class SparseNetwork:
    def __init__(self, layers: Sequence[tuple[Array, Array]]) -> None:
        """`layers` holds the three (weight, bias) pairs, in torch's layout."""
        (weight_1, bias_1), (weight_2, bias_2), (weight_3, bias_3) = layers
        # A unit that can never be active gets a bias that the screen's slack cannot lift above zero.
        bias_2 = np.where((weight_2.max(axis=1) <= 0) & (bias_2 <= 0), -1, bias_2)
        spare_1, spare_2 = -len(bias_1) % _TILE, -len(bias_2) % _SCREEN_TILE
        first = as_panels(np.pad(weight_1, ((0, spare_1), (0, 0))), np.pad(bias_1, (0, spare_1)))
        second = np.pad(weight_2, ((0, spare_2), (0, spare_1)))
        bias_2, third = np.pad(bias_2, (0, spare_2), constant_values=-1), np.pad(weight_3, ((0, 0), (0, spare_2)))
        self._layers = _Layers(*map(aligned, (first, *_screen(second), second, bias_2, third, bias_3)))

    def __call__(self, states: Array) -> Array:
        """The last layer's sums."""
        return np.asarray(_forward(np.ascontiguousarray(states, np.float32), self._layers))


def _screen(weight: Array) -> tuple[Array, Array]:
    """The weights as bytes, by (tile, input, lane), and each unit's scale.

    A 16-bit word serves two units: one reads it whole, and the other its low byte shifted up. Either way it is
    rounded up, so that word x scale is never below the true weight.
    """
    scale = np.maximum(np.abs(weight).max(axis=1) / (126 * 256), np.float32(1e-30)).astype(np.float32)
    exact = (weight / scale[:, None].astype(np.float64)).reshape(-1, 2, 2, 2, WIDTH, weight.shape[1])
    low = np.ceil(exact[:, :, 1] / 256).astype(np.int64) % 256
    words = np.ceil((exact[:, :, 0] - low) / 256) * 256 + low  # (tile, vector, word of the lane, lane, input)
    packed = np.ascontiguousarray(words.transpose(0, 4, 1, 3, 2), np.int16)
    return packed.view(np.float32).reshape(len(packed), weight.shape[1], 2 * WIDTH), scale


@kernel
def _forward(states: Array, layers: _Layers) -> Array:
    first, screen, scale, second, bias_2, _, bias_3 = layers
    outputs = np.empty((len(states), 2))
    width = second.shape[1]
    size, stride = states.shape[1], width + -width % PANEL_WIDTH + WIDTH
    inputs, memory = np.zeros(_BLOCK * size, np.float32), np.empty(_BLOCK * stride + WIDTH, np.float32)
    hidden = memory[(64 - np.int64(memory.ctypes.data) % 64) % 64 // 4 :]
    units = np.empty(len(second), np.float32)
    places, factors = np.empty(width + WIDTH, np.int32), np.empty(width + WIDTH, np.float32)
    place_bits = places.view(np.float32)
    queues, lengths = np.empty((len(second), _BLOCK), np.uint8), np.zeros(len(second), np.uint8)
    sums = np.empty((_BLOCK, 2))
    for start in range(0, len(states), _BLOCK):
        rows = min(_BLOCK, len(states) - start)
        for i, value in enumerate(states[start : start + rows].ravel()):
            inputs[i] = value
        apply_layer(inputs, hidden, (size, stride), (rows, size, width), first, np.int64(RELU))
        for row in range(rows):
            count, per_word = _active_inputs(hidden, row * stride, width, place_bits, factors)
            sums[row, 0] = sums[row, 1] = per_word * 0.0  # NaN if the first layer has overflowed.
            for i in range(_candidates((screen, scale, bias_2), places, factors, count, per_word, units)):
                unit = int(units[i])
                queues[unit, lengths[unit]] = row
                lengths[unit] += 1
        _last_layers(hidden, stride, layers, queues, lengths, sums)
        for row in range(rows):
            for output in range(2):
                outputs[start + row, output] = sums[row, output] + bias_3[output]
    return outputs


@inner_kernel
def _active_inputs(hidden: Array, at: int, width: int, places: Array, factors: Array) -> tuple[int, float]:
    """List the active inputs as words, scaled so that no sum can overflow. Return their count and a word's worth."""
    count, unit = 0, lanes.count_from(0)
    for i in range(0, width, WIDTH):
        values = lanes.load(hidden, at + i)
        active = lanes.exceeds(values, 0.0)
        lanes.store_chosen(factors, count, values, active)
        count += lanes.store_chosen(places, count, unit, active)
        unit = unit + WIDTH
    total = most = unit * 0.0
    lanes.store(factors, count, total)
    lanes.store(places, count, total)
    for i in range(0, count, WIDTH):
        total, most = total + lanes.load(factors, i), lanes.greater(most, lanes.load(factors, i))
    if not math.isfinite(lanes.total(total)):
        return 0, math.nan
    per_word = max(lanes.total(total) / 58_000, -lanes.least(0.0 - most) / 32_000, 1e-30)
    for i in range(0, count, WIDTH):
        lanes.store(places, i, lanes.integer_bits(lanes.load(places, i), 2 * WIDTH))
        words = lanes.load(factors, i) * (1 / per_word) + 0.5
        lanes.store(factors, i, lanes.integer_bits(words, 0x10001))  # Once in each word of the lane.
    return count, per_word


@inner_kernel
def _candidates(
    layer: tuple[Array, ...], places: Array, factors: Array, count: int, per_word: float, units: Array
) -> int:
    """List the units that the screen cannot show to be zero, and return their count."""
    (screen, scale, bias), found = layer, 0
    # Each product is rounded down by less than 1, and its rounded factor moves it by at most a quarter.
    bound = np.float32(1.25 * count + 2), np.float32(65536 * per_word)
    for tile in range(len(screen)):
        base, unit = tile * screen.shape[1] * 2 * WIDTH, tile * _SCREEN_TILE
        a = b = c = d = lanes.count_from(0) * 0.0
        for i in range(count):
            left, right = lanes.load(screen, base + places[i]), lanes.load(screen, base + places[i] + WIDTH)
            a, c = lanes.add_word_products(a, left, factors[i]), lanes.add_word_products(c, right, factors[i])
            b = lanes.add_word_products(b, lanes.raise_low_bytes(left), factors[i])
            d = lanes.add_word_products(d, lanes.raise_low_bytes(right), factors[i])
        found = _keep_possible(a, unit, bound, scale, bias, units, found)
        found = _keep_possible(b, unit + 2 * WIDTH, bound, scale, bias, units, found)
        found = _keep_possible(c, unit + 4 * WIDTH, bound, scale, bias, units, found)
        found = _keep_possible(d, unit + 6 * WIDTH, bound, scale, bias, units, found)
    return found


@inline
def _keep_possible(
    sums: Any, unit: int, bound: tuple[Any, Any], scale: Array, bias: Array, units: Array, found: int
) -> int:
    low, high = lanes.split_words(sums)
    low = (low + bound[0]) * bound[1] * lanes.load(scale, unit) + lanes.load(bias, unit)
    high = (high + bound[0]) * bound[1] * lanes.load(scale, unit + WIDTH) + lanes.load(bias, unit + WIDTH)
    found += lanes.store_chosen(units, found, lanes.count_from(unit), lanes.exceeds(low, 0.0))
    return int(found + lanes.store_chosen(units, found, lanes.count_from(unit + WIDTH), lanes.exceeds(high, 0.0)))


@inner_kernel
def _last_layers(hidden: Array, stride: int, layers: _Layers, queues: Array, lengths: Array, sums: Array) -> None:
    """Work out each unit for the states that queue for it, add it to their outputs, and empty the queues."""
    second, bias, third, width = layers.second, layers.bias_2, layers.third, layers.second.shape[1]
    for unit in range(len(second)):
        for turn in range(lengths[unit]):
            row = queues[unit, turn]
            a = b = c = d = e = lanes.count_from(0) * 0.0
            for i in range(0, width, _TILE):
                values, weights = _load_tile(hidden, row * stride + i), _load_tile(second, unit * width + i)
                a, b = lanes.multiply_add(values[0], weights[0], a), lanes.multiply_add(values[1], weights[1], b)
                c, d = lanes.multiply_add(values[2], weights[2], c), lanes.multiply_add(values[3], weights[3], d)
                e = lanes.multiply_add(values[4], weights[4], e)
            value: float = np.float64(lanes.total(a + b + c + d + e) + bias[unit])
            value = 0.0 if value <= 0 else value
            sums[row, 0] += value * third[0, unit]
            sums[row, 1] += value * third[1, unit]
        lengths[unit] = 0


@inline
def _load_tile(array: Array, at: int) -> tuple[Any, ...]:
    a, b, c = lanes.load(array, at), lanes.load(array, at + WIDTH), lanes.load(array, at + 2 * WIDTH)
    return a, b, c, lanes.load(array, at + 3 * WIDTH), lanes.load(array, at + 4 * WIDTH)
