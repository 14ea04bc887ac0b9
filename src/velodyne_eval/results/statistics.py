"""Intervals and tests."""

from __future__ import annotations

import math

CONFIDENCE = 0.95


def wilson_interval(successes: int, trials: int, confidence: float = CONFIDENCE) -> tuple[float, float]:
    """The same as scipy.stats.binomtest's, which every run would wait over a second to import."""
    from scipy.special import ndtri

    z = float(ndtri((1 + confidence) / 2))
    centre = (successes + z * z / 2) / (trials + z * z)
    half = z * math.sqrt(successes * (trials - successes) / trials + z * z / 4) / (trials + z * z)
    return centre - half if successes else 0.0, centre + half if successes < trials else 1.0
