"""The actor's forward pass, compiled. It skips the zeros that ReLU leaves, which are most of a trained actor.

Each output is summed over its inputs in rising order, whatever else is in the batch. So an action depends on its
state alone, which a matrix library does not promise.
"""

from __future__ import annotations

import math
from typing import Sequence

import numpy as np

from velodyne_eval.kernels import inline, kernel, lanes
from velodyne_eval.kernels.lanes import WIDTH

_TILE = 5 * WIDTH  # Outputs summed at once: as many as fit the vector registers of a common processor.
_BLOCK = 128  # States that take turns at one tile of weights while it is in the cache.


class SparseNetwork:
    def __init__(self, layers: Sequence[tuple[np.ndarray, np.ndarray]]) -> None:
        """`layers` holds the three (weight, bias) pairs, in torch's layout."""
        self._hidden = _tiled(*layers[0]), _tiled(*layers[1])
        self._output = np.ascontiguousarray(layers[2][0].T, np.float32), np.array(layers[2][1], np.float32)

    def __call__(self, states: np.ndarray) -> np.ndarray:
        return np.asarray(_forward(np.ascontiguousarray(states, np.float32), *self._hidden, *self._output))


def _tiled(weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """(tile, input, output within the tile), with the bias as a last input, starting on a cache line."""
    padded = np.pad(np.column_stack([weight, bias]), ((0, -len(bias) % _TILE), (0, 0)))
    tiles = padded.reshape(-1, _TILE, padded.shape[1]).transpose(0, 2, 1)
    memory = np.empty(tiles.size + WIDTH, np.float32)
    aligned = memory[-memory.ctypes.data % 64 // 4 :][: tiles.size].reshape(tiles.shape)
    aligned[:] = tiles
    return aligned


@kernel
def _forward(
    states: np.ndarray, first: np.ndarray, second: np.ndarray, weight: np.ndarray, bias: np.ndarray
) -> np.ndarray:
    actions = np.empty((len(states), 2), np.float32)
    block = min(_BLOCK, len(states))
    inputs = _sparse_rows(block, states.shape[1])
    hidden_1, hidden_2 = _sparse_rows(block, len(first) * _TILE), _sparse_rows(block, len(second) * _TILE)
    for start in range(0, len(states), _BLOCK):
        rows = min(_BLOCK, len(states) - start)
        for row in range(rows):
            for unit in range(states.shape[1]):
                inputs[0][row, unit], inputs[1][row, unit] = states[start + row, unit], unit * _TILE
            inputs[2][row] = states.shape[1]
        _layer(first, rows, inputs, hidden_1)
        _layer(second, rows, hidden_1, hidden_2)
        values, places, counts = hidden_2
        for row in range(rows):
            for output in range(2):
                total = np.float64(bias[output])
                for i in range(counts[row]):
                    unit = int(places[row, i]) // _TILE
                    if unit < len(weight):
                        total += np.float64(values[row, i]) * weight[unit, output]
                actions[start + row, output] = math.tanh(total)
    return actions


@inline
def _sparse_rows(rows: int, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The non-zero values, where each one's weights start within a tile, and how many each row has."""
    return np.empty((rows, width), np.float32), np.empty((rows, width), np.float32), np.empty(rows, np.int64)


@kernel
def _layer(tiles: np.ndarray, rows: int, inputs: tuple[np.ndarray, ...], outputs: tuple[np.ndarray, ...]) -> None:
    values, places, counts = inputs
    kept, kept_places, kept_counts = outputs
    kept_counts[:rows] = 0
    for tile in range(len(tiles)):
        base = tile * tiles.shape[1] * _TILE
        for row in range(rows):
            at = base + (tiles.shape[1] - 1) * _TILE
            a, b, c = lanes.load(tiles, at), lanes.load(tiles, at + WIDTH), lanes.load(tiles, at + 2 * WIDTH)
            d, e = lanes.load(tiles, at + 3 * WIDTH), lanes.load(tiles, at + 4 * WIDTH)
            for i in range(counts[row]):
                value, at = values[row, i], base + int(places[row, i])
                a = lanes.multiply_add(value, lanes.load(tiles, at), a)
                b = lanes.multiply_add(value, lanes.load(tiles, at + WIDTH), b)
                c = lanes.multiply_add(value, lanes.load(tiles, at + 2 * WIDTH), c)
                d = lanes.multiply_add(value, lanes.load(tiles, at + 3 * WIDTH), d)
                e = lanes.multiply_add(value, lanes.load(tiles, at + 4 * WIDTH), e)
            at, unit = row * kept.shape[1] + kept_counts[row], tile * _TILE
            for sums in (a, b, c, d, e):
                active = lanes.exceeds(sums, 0.0)
                lanes.store_chosen(kept, at, sums, active)
                at += lanes.store_chosen(kept_places, at, lanes.count_from(unit) * _TILE, active)
                unit += WIDTH
            kept_counts[row] = at - row * kept.shape[1]
