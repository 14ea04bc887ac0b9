"""Varied states of the sizes that a profile gives, on which to try a policy's file."""

from __future__ import annotations

import math

import numpy as np

from velodyne_eval.task.parts import BIN_PARTS
from velodyne_eval.task.profile import Profile
from velodyne_eval.task.transform import Transform, key_scale


def trial_states(profile: Profile, count: int) -> np.ndarray:
    """Return float32 states, the same at every call. Each value is drawn apart from the others."""
    spans = {
        **dict.fromkeys(BIN_PARTS, (profile.collision_distance_m, profile.max_range_m)),
        "distance": (0.3, 6.0),
        "bearing": (-math.pi, math.pi),
        "yaw": (-math.pi, math.pi),
    }
    frames = np.random.default_rng(0).random((count * profile.history, profile.frame_size), np.float32)
    for part, place in profile.state_columns.items():
        low, high = spans.get(part, (-1.0, 1.0))
        frames[:, place] = (low + frames[:, place] * (high - low)) * key_scale(profile, part)
    Transform(profile).apply(frames)
    return frames.reshape(count, profile.state_size)
