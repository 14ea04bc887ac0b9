"""Random numbers that are a pure function of their keys, whatever the order, batch or numpy version."""

from __future__ import annotations

import numpy as np


def scramble(*keys: np.ndarray | int) -> np.ndarray:
    """A well-mixed uint64 for each broadcast combination of the keys, by SplitMix64's finaliser."""
    value = np.zeros(1, np.uint64)
    for key in keys:
        value = value + np.asarray(key).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        value ^= value >> np.uint64(31)
    return value


def noise_keys(seed: int, starts: np.ndarray, repeats: np.ndarray) -> np.ndarray:
    """One key for each start pose, so that noise depends only on the seed, the start, the repeat and the step."""
    keys = scramble(seed, *np.rint(starts.T * 1e4).astype(np.int64))
    return np.where(repeats > 0, scramble(keys, repeats), keys)


def normal(*keys: np.ndarray | int) -> np.ndarray:
    """Likewise, from the standard normal distribution, by Box and Muller's method."""
    bits = scramble(*keys)
    size, turn = (
        ((half & np.uint64(2**23 - 1)).astype(np.float32) + 0.5) / 2**23 for half in (bits, bits >> np.uint64(32))
    )
    return np.asarray(np.sqrt(-2 * np.log(size)) * np.cos(np.float32(2 * np.pi) * turn))


def uniform(*keys: np.ndarray | int) -> np.ndarray:
    """Likewise, in [0, 1)."""
    return (scramble(*keys) >> np.uint64(11)) * 2.0**-53
