"""The scales and transforms that a profile applies to the parts of a state."""

from __future__ import annotations

import numpy as np

from velodyne_eval.task.parts import SCALE_KEYS, Part, TransformedPart
from velodyne_eval.task.profile import Profile


def key_scale(profile: Profile, part: Part) -> float:
    """Return the factor that `bin_scale`, `distance_scale` or `bearing_scale` gives a part; 1 for any other part."""
    return float(getattr(profile, SCALE_KEYS[part])) if part in SCALE_KEYS else 1.0


class Transform:
    """Does to whole frames what the entries of a profile's `state` ask for."""

    def __init__(self, profile: Profile) -> None:
        columns = profile.state_columns
        entries = [entry for entry in profile.state if isinstance(entry, TransformedPart)]
        self._reciprocals = [columns[entry.part] for entry in entries if entry.reciprocal]
        scales = np.ones(profile.frame_size, np.float32)
        offsets = np.zeros_like(scales)
        floors = np.full_like(scales, -np.inf)
        ceilings = np.full_like(scales, np.inf)
        for entry in entries:
            place = columns[entry.part]
            lowest, highest = entry.clip or (None, None)
            scales[place] = entry.scale
            offsets[place] = entry.offset
            floors[place] = -np.inf if lowest is None else lowest
            ceilings[place] = np.inf if highest is None else highest
        steps = (
            (np.multiply, scales, 1),
            (np.add, offsets, 0),
            (np.maximum, floors, -np.inf),
            (np.minimum, ceilings, np.inf),
        )
        self._steps = [(operation, numbers) for operation, numbers, idle in steps if (numbers != idle).any()]

    def apply(self, frames: np.ndarray) -> None:
        """Transform the frames in place. The reciprocal of zero is infinite, unless a clip bounds it."""
        for place in self._reciprocals:
            with np.errstate(divide="ignore", over="ignore"):
                frames[:, place] = 1 / frames[:, place]
        for operation, numbers in self._steps:
            operation(frames, numbers, out=frames)
