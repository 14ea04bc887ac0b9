"""The statistics that Stable-Baselines3's `VecNormalize.save` wrote, and whether they belong to a model."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from velodyne_eval.errors import CheckpointRejected
from velodyne_eval.policy.inert_pickle import attribute, entries, float_array, float_attribute, read_inert
from velodyne_eval.policy.network import Normaliser
from velodyne_eval.policy.sb3_spaces import WHOLE, Observation, bounds, rejecting_damage
from velodyne_eval.task.profile import Profile

_SUBJECT = "its VecNormalize file"
_SAME = 1e-4  # Between two standardised values.
_DRIFT = 10  # A callback saves one update late, which moves a standardised value by less than this over the updates.


class Training(NamedTuple):
    """What a zip shows of its training. Observations are rows of the network's inputs."""

    observation_bounds: np.ndarray | None
    action_bounds: np.ndarray | None
    last: np.ndarray | None  # The last observation, as the network was given it.
    original: np.ndarray | None  # The same before VecNormalize, if the zip keeps that.
    lacked_wrapper: bool  # Whether the zip proves that there was no VecNormalize.
    steps: int


class Verdict(NamedTuple):
    """Whether statistics belong to a zip, as far as the two files show."""

    text: str
    is_foreign: bool = False


class Statistics:
    """A VecNormalize file. Its arrays are in the order of the network's inputs."""

    def __init__(self, data: bytes) -> None:
        with rejecting_damage(_SUBJECT):
            self._wrapper = read_inert(data)
            self.scales_states = bool(attribute(self._wrapper, "norm_obs"))

    def normaliser(self, observation: Observation, profile: Profile) -> tuple[Normaliser, np.ndarray]:
        """Return the normaliser, and which inputs it is for: `norm_obs_keys` may leave keys of a Dict out."""
        with rejecting_damage(_SUBJECT):
            self._require_fit(observation, profile)
            moments = self._moments(observation)
            epsilon = float_attribute(self._wrapper, "epsilon")
            means = {key: np.zeros(size) for key, size in observation.sizes.items()}
            deviations = {key: np.ones(size) for key, size in observation.sizes.items()}
            for key, moment in moments.items():
                means[key] = float_array(attribute(moment, "mean")).reshape(observation.sizes[key])
                deviations[key] = np.sqrt(float_array(attribute(moment, "var")) + epsilon).reshape(means[key].shape)
            mean = np.concatenate(list(means.values()))
            deviation = np.concatenate(list(deviations.values()))
            if not np.isfinite(mean / deviation).all():
                raise ValueError(f"expected a finite mean and variance for each of {observation.size} inputs")
            is_scaled = np.concatenate([np.full(size, key in moments) for key, size in observation.sizes.items()])
            return Normaliser(mean, deviation, float_attribute(self._wrapper, "clip_obs")), is_scaled

    def verdict(self, observation: Observation, profile: Profile, training: Training) -> Verdict:
        """Compare the statistics with what a zip shows of its training."""
        (mean, deviation, limit), is_scaled = self.normaliser(observation, profile)

        def errors(original: np.ndarray, last: np.ndarray) -> np.ndarray:
            if original.shape != last.shape:
                return np.array([np.inf])
            return np.asarray(np.abs(np.clip((original - mean) / deviation, -limit, limit) - last)[:, is_scaled])

        if training.lacked_wrapper:
            return Verdict("the zip was trained without VecNormalize", is_foreign=True)
        with rejecting_damage(_SUBJECT):
            for name, ours in (("observation", training.observation_bounds), ("action", training.action_bounds)):
                theirs = bounds(attribute(self._wrapper, f"{name}_space"))
                if ours is not None and theirs is not None and not np.array_equal(ours, theirs):
                    return Verdict(f"its {name} space has other bounds than the zip's", is_foreign=True)
            count = max(float_attribute(moment, "count") for moment in self._moments(observation).values())
            if training.last is not None:
                original = self._last_seen(observation) if training.original is None else training.original
                if errors(original, training.last).max() < _SAME:
                    return Verdict("it gives the zip's last observation")
                drift = _DRIFT * len(training.last) / count
                if training.original is not None and np.median(errors(original, training.last)) > _SAME + drift:
                    return Verdict("it does not give the zip's last observation", is_foreign=True)
        return Verdict(f"assumed to be the zip's: it counts {count:,.0f} states, and the zip {training.steps:,} steps")

    def _moments(self, observation: Observation) -> dict[str, object]:
        moments = attribute(self._wrapper, "obs_rms")
        return entries(moments) if observation.is_dict else {WHOLE: moments}

    def _last_seen(self, observation: Observation) -> np.ndarray:
        """Return the last observation before scaling, and no rows if the wrapper kept none of floats."""
        try:
            return observation.rows(attribute(self._wrapper, "old_obs"))
        except (KeyError, ValueError):
            return np.empty((0, observation.size))

    def _require_fit(self, observation: Observation, profile: Profile) -> None:
        own = Observation.of(attribute(self._wrapper, "observation_space"))
        if own.sizes == observation.sizes:
            return
        message = f"{_SUBJECT} is for {own.text}, but it takes {observation.text}."
        if own.size * profile.history == observation.size and profile.history > 1:
            message += " For frames that were stacked after VecNormalize, use your own code (--policy FILE.py:NAME)."
        raise CheckpointRejected(message)
