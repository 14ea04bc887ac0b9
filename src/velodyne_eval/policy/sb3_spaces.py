"""The spaces of a Stable-Baselines3 model, and where a profile's state lies in its observation."""

from __future__ import annotations

import math
from contextlib import contextmanager
from typing import Iterator, NamedTuple

import numpy as np

from velodyne_eval.errors import CheckpointRejected
from velodyne_eval.policy.architecture import OTHER_WAYS, require_inputs
from velodyne_eval.policy.inert_pickle import Inert, attribute, entries, float_array
from velodyne_eval.task.profile import Profile
from velodyne_eval.text import listing

WHOLE = ""  # The one key of an observation that is no Dict.


class Observation(NamedTuple):
    """The shape under each key of an observation, in the order in which the network joins them."""

    shapes: dict[str, tuple[int, ...]]

    @staticmethod
    def of(pickled_space: object) -> Observation:
        """Read a Box, or a Dict of them."""
        shapes = {}
        for key, fields in _spaces(pickled_space).items():
            if "low" not in fields:
                raise CheckpointRejected(f"its observation {key!r} is no Box of continuous values. {OTHER_WAYS}")
            shape = fields.get("_shape", fields.get("shape"))
            if not isinstance(shape, tuple) or not all(isinstance(size, int) and size > 0 for size in shape):
                raise ValueError("a space has no shape")
            shapes[key] = shape
        return Observation(shapes)

    @property
    def is_dict(self) -> bool:
        return WHOLE not in self.shapes

    @property
    def sizes(self) -> dict[str, int]:
        return {key: math.prod(shape) for key, shape in self.shapes.items()}

    @property
    def size(self) -> int:
        return sum(self.sizes.values())

    @property
    def text(self) -> str:
        """Its size, or its keys with theirs."""
        if not self.is_dict:
            return f"{self.size} values"
        return listing((f"{key} ({size})" for key, size in self.sizes.items()), 12)

    def require_fit(self, profile: Profile) -> None:
        """Raise `CheckpointRejected` unless the profile's state can be this observation."""
        try:
            require_inputs(self.size, profile)
        except CheckpointRejected as error:
            if not self.is_dict:
                raise
            raise CheckpointRejected(f"its observation is a Dict of {self.text}, in that order, so {error}") from error
        for key, shape in self.shapes.items():
            axes = [size for size in shape if size > 1]
            frames_follow = len(axes) == 1 and axes[0] % profile.history == 0
            if profile.history > 1 and not frames_follow and shape[:1] != (profile.history,):
                raise CheckpointRejected(
                    f"its observation {key!r} has shape {shape}, which is no stack of {profile.history} frames."
                )

    def state_columns(self, history: int) -> np.ndarray:
        """Return the column of a state that each of the network's inputs reads. A Dict is stacked key by key."""
        frames = np.arange(self.size).reshape(history, -1)
        ends = np.cumsum([size // history for size in self.sizes.values()])
        return np.concatenate([part.ravel() for part in np.split(frames, ends[:-1], axis=1)])

    def rows(self, pickled: object) -> np.ndarray:
        """Return a pickled batch of observations as rows of the network's inputs."""
        arrays = entries(pickled) if self.is_dict else {WHOLE: pickled}
        return np.hstack([float_array(arrays[key]).reshape(-1, size) for key, size in self.sizes.items()])


def bounds(pickled_space: object) -> np.ndarray | None:
    """Return the lowest and the highest values of a Box or a Dict as two rows, or None if it has none of floats."""
    try:
        spaces = _spaces(pickled_space).values()
        return np.hstack([[float_array(fields[end]).ravel() for end in ("low", "high")] for fields in spaces])
    except (KeyError, ValueError):
        return None


def _spaces(pickled_space: object) -> dict[str, dict[str, object]]:
    """Return the attributes of each space in a Dict, or of the one space."""
    fields = _fields(pickled_space)
    if "spaces" not in fields:
        return {WHOLE: fields}
    return {key: _fields(space) for key, space in entries(attribute(pickled_space, "spaces")).items()}


def _fields(pickled: object) -> dict[str, object]:
    if not isinstance(pickled, Inert) or not isinstance(pickled.state, dict):
        raise ValueError("expected a space")
    return pickled.state


@contextmanager
def rejecting_damage(subject: str) -> Iterator[None]:
    """Turn any exception into a rejection, because damaged JSON, zips and pickles can raise anything."""
    try:
        yield
    except CheckpointRejected:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error)[:120]}"
        raise CheckpointRejected(f"{subject} is corrupt, or not what Stable-Baselines3 saves ({cause}).") from error
