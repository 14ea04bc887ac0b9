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


def uniform(*keys: np.ndarray | int) -> np.ndarray:
    """Likewise, in [0, 1)."""
    return (scramble(*keys) >> np.uint64(11)) * 2.0**-53
