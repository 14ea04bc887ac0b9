"""Random numbers that are a pure function of their keys, whatever the order, batch or numpy version."""

from __future__ import annotations

import numpy as np

_POSE_STEPS = 1e4  # A start pose becomes a key in ten-thousandths of a metre and of a radian.
_FLOAT32_BITS = 23
_FLOAT64_BITS = 53


def scramble(*keys: np.ndarray | int) -> np.ndarray:
    """Return a well-mixed uint64 for each broadcast combination of the keys, by SplitMix64's finaliser."""
    value = np.zeros(1, np.uint64)
    for key in keys:
        value = value + np.asarray(key).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        value ^= value >> np.uint64(31)
    return value


def noise_keys(seed: int, starts: np.ndarray, repeats: np.ndarray) -> np.ndarray:
    """Return one key for each start pose, so that noise depends only on the seed, start, repeat and step."""
    x, y, yaw = np.rint(starts.T * _POSE_STEPS).astype(np.int64)
    keys = scramble(seed, x, y, yaw)
    return np.where(repeats > 0, scramble(keys, repeats), keys)


def uniform(*keys: np.ndarray | int) -> np.ndarray:
    """Return a number that is uniform in [0, 1) for each broadcast combination of the keys."""
    return (scramble(*keys) >> np.uint64(64 - _FLOAT64_BITS)) * 2.0**-_FLOAT64_BITS


def normal(*keys: np.ndarray | int) -> np.ndarray:
    """Return a standard normal float32 for each broadcast combination of the keys, by Box and Muller's method."""
    bits = scramble(*keys)
    size = _fraction(bits)
    turn = _fraction(bits >> np.uint64(32))
    return np.asarray(np.sqrt(-2 * np.log(size)) * np.cos(np.float32(2 * np.pi) * turn))


def _fraction(bits: np.ndarray) -> np.ndarray:
    """Turn the lowest bits into a float32 strictly between 0 and 1."""
    lowest = bits & np.uint64(2**_FLOAT32_BITS - 1)
    return np.asarray((lowest.astype(np.float32) + 0.5) / 2**_FLOAT32_BITS)
