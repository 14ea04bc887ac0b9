"""The forward pass of three layers, compiled. It skips the zeros that ReLU leaves, which are most of a trained actor.

The middle layer is nearly all of the work, and fetching its weights is nearly all of that. So it is done twice, first
cheaply and then only where it matters. For a block of states:

1. The first layer is a dense product.
2. Each state's active inputs, those that ReLU left above zero, are listed and rounded to 16-bit words.
3. The screen, a copy of the middle layer with one byte per weight, gives an upper bound for each unit from those
   inputs alone. A unit whose bound is not positive is exactly zero. For every other unit, the state joins its queue.
   All the states pass one tile of the screen before the next, because the whole screen overflows a small cache.
4. Each unit is summed in full precision for the states in its queue, and added to their two outputs.

Every sum runs in a fixed order, whatever else is in the batch. So an action depends on its state alone, which a
matrix library does not promise.
"""

from __future__ import annotations

import math
from typing import NamedTuple, Sequence

import numpy as np

from velodyne_eval.kernels import Array, aligned, first_aligned_index, inline, inner_kernel, kernel, lanes, words
from velodyne_eval.kernels.lanes import WIDTH, Lanes
from velodyne_eval.kernels.panels import PANEL_ROWS, as_panels
from velodyne_eval.policy.dense import RELU, apply_layer, row_stride
from velodyne_eval.policy.network import Layer

_TILE = 5 * WIDTH  # Inputs of the middle layer that are summed at once: as many as fit a common processor's registers.
_SCREEN_TILE = 8 * WIDTH  # Units that are screened at once. Their sums are 16-bit words, and fill four vectors.
_SCREEN_ROW = 2 * WIDTH  # The float32 places that hold one input's bytes for the units of a tile.
_BLOCK = 12 * PANEL_ROWS  # States that take turns at the same weights while those are in the cache.

# These limits keep every weight, input and sum of the screen within a signed 16-bit word.
_LARGEST_WEIGHT_WORD = 126 * 256
_LARGEST_INPUT_WORD = 32_000
_LARGEST_INPUT_TOTAL = 58_000
_PRODUCT_DIVISOR = 65536  # `words.add_products` keeps only the high word of a product.
_BOTH_WORDS = 0x10001  # To multiply a word by this puts it in both words of a lane.
_TINY = 1e-30  # The least scale, so that nothing is divided by zero.


class _Layers(NamedTuple):
    """The three layers, padded to whole tiles."""

    first_panels: Array
    screen: Array  # The middle layer's weights as bytes, by (tile, input, lane).
    screen_scale: Array  # For each unit, the weight that a word of 1 stands for.
    middle_weight: Array
    middle_bias: Array
    last_weight: Array
    last_bias: Array


class SparseNetwork:
    """The weights of a ReLU network of three layers, laid out for the sparse kernel."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        first, middle, last = layers
        # A unit that can never be active gets a bias that the screen's slack cannot lift above zero.
        never_active = (middle.weight.max(axis=1) <= 0) & (middle.bias <= 0)
        middle_bias = np.where(never_active, -1, middle.bias)
        first_padding = -len(first.bias) % _TILE
        middle_padding = -len(middle.bias) % _SCREEN_TILE
        first_weight = np.pad(first.weight, ((0, first_padding), (0, 0)))
        middle_weight = np.pad(middle.weight, ((0, middle_padding), (0, first_padding)))
        screen, screen_scale = _make_screen(middle_weight)
        self._layers = _Layers(
            first_panels=aligned(as_panels(first_weight, np.pad(first.bias, (0, first_padding)))),
            screen=aligned(screen),
            screen_scale=aligned(screen_scale),
            middle_weight=aligned(middle_weight),
            middle_bias=aligned(np.pad(middle_bias, (0, middle_padding), constant_values=-1)),
            last_weight=aligned(np.pad(last.weight, ((0, 0), (0, middle_padding)))),
            last_bias=aligned(last.bias),
        )
        self._stride = row_stride(middle_weight.shape[1])

    def __call__(self, states: Array) -> Array:
        """Return the last layer's sums."""
        return _forward(np.ascontiguousarray(states, np.float32), self._layers, self._stride)


def _make_screen(weight: Array) -> tuple[Array, Array]:
    """Return the weights as bytes, by (tile, input, lane), and each unit's scale.

    A 16-bit word serves two units: one reads it whole, and the other its low byte shifted up. Either way it is
    rounded up, so that word x scale is never below the true weight.
    """
    input_count = weight.shape[1]
    scale = np.maximum(np.abs(weight).max(axis=1) / _LARGEST_WEIGHT_WORD, np.float32(_TINY)).astype(np.float32)
    # (tile, vector, whether the unit reads the low byte, word of the lane, lane, input)
    exact = (weight / scale[:, None].astype(np.float64)).reshape(-1, 2, 2, 2, WIDTH, input_count)
    low_bytes = np.ceil(exact[:, :, 1] / 256).astype(np.int64) % 256
    whole_words = np.ceil((exact[:, :, 0] - low_bytes) / 256) * 256 + low_bytes
    packed = np.ascontiguousarray(whole_words.transpose(0, 4, 1, 3, 2), np.int16)  # (tile, input, vector, lane, word)
    return packed.view(np.float32).reshape(len(packed), input_count, _SCREEN_ROW), scale


@kernel
def _forward(states: Array, layers: _Layers, stride: int) -> Array:
    """Return the last layer's sums. The first layer's outputs are kept in rows that are `stride` apart."""
    state_size = states.shape[1]
    middle_units, first_units = layers.middle_weight.shape
    outputs = np.empty((len(states), 2))
    inputs = np.zeros(_BLOCK * state_size, np.float32)
    memory = np.empty(_BLOCK * stride + WIDTH, np.float32)
    hidden = memory[first_aligned_index(memory) :]
    offsets = np.empty(_BLOCK * (first_units + WIDTH), np.int32)  # The states' lists follow each other.
    offset_bits = offsets.view(np.float32)
    factors = np.empty(len(offsets), np.float32)
    list_starts = np.zeros(_BLOCK + 1, np.int64)
    input_scales = np.empty(_BLOCK)
    candidates = np.empty(_SCREEN_TILE + WIDTH, np.float32)
    queues = np.empty((middle_units, _BLOCK), np.uint8)
    queue_lengths = np.zeros(middle_units, np.uint8)
    sums = np.empty((_BLOCK, 2))
    for start in range(0, len(states), _BLOCK):
        rows = min(_BLOCK, len(states) - start)
        for row in range(rows):
            for i in range(state_size):
                inputs[row * state_size + i] = states[start + row, i]
        apply_layer(inputs, state_size, hidden, stride, rows, state_size, first_units, layers.first_panels, RELU)
        for row in range(rows):
            first = list_starts[row]
            count, input_scale = _list_active_inputs(
                hidden, row * stride, first_units, offset_bits[first:], factors[first:]
            )
            list_starts[row + 1] = first + count
            input_scales[row] = input_scale
            zero_or_nan = input_scale * 0.0  # NaN if the first layer has overflowed.
            sums[row, 0] = zero_or_nan
            sums[row, 1] = zero_or_nan
        for tile in range(len(layers.screen)):
            for row in range(rows):
                first = list_starts[row]
                stop = list_starts[row + 1]
                count = _list_candidates(layers, tile, offsets, factors, first, stop, input_scales[row], candidates)
                for i in range(count):
                    unit = np.uint64(np.int32(candidates[i]))
                    queues[unit, queue_lengths[unit]] = row
                    queue_lengths[unit] += 1
        _sum_queued_units(hidden, stride, layers, queues, queue_lengths, sums)
        for row in range(rows):
            for output in range(2):
                outputs[start + row, output] = sums[row, output] + layers.last_bias[output]
    return outputs


@inner_kernel
def _list_active_inputs(hidden: Array, start: int, width: int, offsets: Array, factors: Array) -> tuple[int, float]:
    """List the positive values among `width` of `hidden`. Return their count, and what a word of 1 stands for.

    `offsets` gets the place of each in a tile of the screen. `factors` gets its value as a word, scaled so that no sum
    can overflow.
    """
    count = 0
    indices = lanes.count_from(0)
    for i in range(0, width, WIDTH):
        values = lanes.load(hidden, start + i)
        active = lanes.exceeds(values, 0.0)
        lanes.store_chosen(factors, count, values, active)
        count += lanes.store_chosen(offsets, count, indices, active)
        indices = indices + WIDTH
    lanes.store(factors, count, 0.0)
    lanes.store(offsets, count, 0.0)

    totals = lanes.full(0.0)
    maxima = lanes.full(0.0)
    for i in range(0, count, WIDTH):
        values = lanes.load(factors, i)
        totals = totals + values
        maxima = lanes.greater(maxima, values)
    total = lanes.total(totals)
    if not math.isfinite(total):
        return 0, math.nan
    largest = -lanes.least(0.0 - maxima)
    scale = max(np.float64(total) / _LARGEST_INPUT_TOTAL, np.float64(largest) / _LARGEST_INPUT_WORD, _TINY)

    for i in range(0, count, WIDTH):
        lanes.store(offsets, i, lanes.integer_bits(lanes.load(offsets, i), _SCREEN_ROW))
        rounded = lanes.load(factors, i) * (1 / scale) + 0.5
        lanes.store(factors, i, lanes.integer_bits(rounded, _BOTH_WORDS))
    return count, scale


@inline
def _list_candidates(
    layers: _Layers,
    tile: int,
    offsets: Array,
    factors: Array,
    first: int,
    stop: int,
    input_scale: float,
    candidates: Array,
) -> int:
    """List the units of a tile that the screen cannot show to be zero, and return their count.

    The state's active inputs are listed from `first` to just before `stop`.
    """
    screen = layers.screen
    tile_start = tile * screen.shape[1] * _SCREEN_ROW
    # An input's row is two vectors. Each serves 32 units with its whole words, and 32 more with their low bytes.
    left_whole = lanes.full(0.0)
    left_low = lanes.full(0.0)
    right_whole = lanes.full(0.0)
    right_low = lanes.full(0.0)
    for place in range(first, stop):
        i = np.uint64(place)  # An unsigned index needs no test for counting from the end.
        left = lanes.load(screen, tile_start + offsets[i])
        right = lanes.load(screen, tile_start + offsets[i] + WIDTH)
        left_whole = words.add_products(left_whole, left, factors[i])
        right_whole = words.add_products(right_whole, right, factors[i])
        left_low = words.add_products(left_low, words.raise_low_bytes(left), factors[i])
        right_low = words.add_products(right_low, words.raise_low_bytes(right), factors[i])

    # Each product is rounded down by less than 1, and its rounded factor moves it by at most a quarter.
    slack = np.float32(1.25 * (stop - first) + 2)
    scale = np.float32(_PRODUCT_DIVISOR * input_scale)
    unit_scales = layers.screen_scale
    biases = layers.middle_bias
    unit = tile * _SCREEN_TILE
    count = _add_candidates(left_whole, unit, slack, scale, unit_scales, biases, candidates, 0)
    count = _add_candidates(left_low, unit + 2 * WIDTH, slack, scale, unit_scales, biases, candidates, count)
    count = _add_candidates(right_whole, unit + 4 * WIDTH, slack, scale, unit_scales, biases, candidates, count)
    return _add_candidates(right_low, unit + 6 * WIDTH, slack, scale, unit_scales, biases, candidates, count)


@inline
def _add_candidates(
    sums: Lanes,
    unit: int,
    slack: np.float32,
    scale: np.float32,
    unit_scales: Array,
    biases: Array,
    candidates: Array,
    count: int,
) -> int:
    """Append those of the 32 units from `unit` whose upper bound is positive, and return the new count."""
    bounds = (words.low_words(sums) + slack) * scale * lanes.load(unit_scales, unit) + lanes.load(biases, unit)
    count += lanes.store_chosen(candidates, count, lanes.count_from(unit), lanes.exceeds(bounds, 0.0))
    unit += WIDTH
    bounds = (words.high_words(sums) + slack) * scale * lanes.load(unit_scales, unit) + lanes.load(biases, unit)
    count += lanes.store_chosen(candidates, count, lanes.count_from(unit), lanes.exceeds(bounds, 0.0))
    return count


@inner_kernel
def _sum_queued_units(
    hidden: Array, stride: int, layers: _Layers, queues: Array, queue_lengths: Array, sums: Array
) -> None:
    """Work out each unit for the states that queue for it, add it to their outputs, and empty the queues."""
    weight = layers.middle_weight
    units, width = weight.shape
    for unit in range(units):
        for position in range(queue_lengths[unit]):
            row = queues[unit, position]
            # Five separate sums, so that no multiply-add waits for the one before it.
            sum_0 = lanes.full(0.0)
            sum_1 = lanes.full(0.0)
            sum_2 = lanes.full(0.0)
            sum_3 = lanes.full(0.0)
            sum_4 = lanes.full(0.0)
            for i in range(0, width, _TILE):
                input_start = row * stride + i
                weight_start = unit * width + i
                sum_0 = _add_products(sum_0, hidden, input_start, weight, weight_start)
                sum_1 = _add_products(sum_1, hidden, input_start + WIDTH, weight, weight_start + WIDTH)
                sum_2 = _add_products(sum_2, hidden, input_start + 2 * WIDTH, weight, weight_start + 2 * WIDTH)
                sum_3 = _add_products(sum_3, hidden, input_start + 3 * WIDTH, weight, weight_start + 3 * WIDTH)
                sum_4 = _add_products(sum_4, hidden, input_start + 4 * WIDTH, weight, weight_start + 4 * WIDTH)
            value: float = np.float64(lanes.total(sum_0 + sum_1 + sum_2 + sum_3 + sum_4) + layers.middle_bias[unit])
            value = 0.0 if value <= 0 else value  # ReLU, in a form that passes NaN on.
            sums[row, 0] += value * layers.last_weight[0, unit]
            sums[row, 1] += value * layers.last_weight[1, unit]
        queue_lengths[unit] = 0


@inline
def _add_products(sums: Lanes, inputs: Array, input_start: int, weights: Array, weight_start: int) -> Lanes:
    return lanes.multiply_add(lanes.load(inputs, input_start), lanes.load(weights, weight_start), sums)
