"""Faults in a policy's senses and commands. Each depends only on an episode's key and on its step."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from velodyne_eval.task.contract import Reading
from velodyne_eval.task.profile import Profile
from velodyne_eval.task.randomness import normal, scramble, uniform

# Each kind of disturbance has its own stream of random numbers.
_NOISE = 1
_DROPOUT = 2
_SLIP = 3
_DRIFT = 4


def disturbed_bins(profile: Profile, bins_m: np.ndarray, keys: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return the bins with the profile's noise and dropout. Each row has its own key and step."""

    def bin_keys(stream: int) -> np.ndarray:
        return scramble(keys, stream, steps)[:, None] + np.arange(profile.bins, dtype=np.uint64)

    if profile.disturb_noise_m:
        bins_m = np.clip(bins_m + profile.disturb_noise_m * normal(bin_keys(_NOISE)), 0, profile.max_range_m)
    if profile.disturb_dropout:
        bins_m = np.where(uniform(bin_keys(_DROPOUT)) < profile.disturb_dropout, profile.max_range_m, bins_m)
    return bins_m


class Disturbances:
    """Disturbs the episodes of a batch, and keeps each one's drift and delayed commands."""

    def __init__(self, profile: Profile, slots: int) -> None:
        self._profile = profile
        self._keys = np.zeros(slots, np.uint64)
        self._pose_errors = np.zeros((slots, 3))
        self._delayed = np.zeros((slots, profile.disturb_delay_steps, 2))

    def reset(self, slots: np.ndarray, keys: np.ndarray) -> None:
        """Begin new episodes, with these keys, in these slots."""
        self._keys[slots] = keys
        self._pose_errors[slots] = 0
        self._delayed[slots] = 0

    def executed(self, slots: np.ndarray, steps: np.ndarray, commands: np.ndarray) -> np.ndarray:
        """Return the commands that reach the robots, when `commands` are sent after `steps` steps."""
        if self._profile.disturb_delay_steps:
            commands = self._delay(slots, steps, commands)
        if self._profile.disturb_slip:
            commands = self._slip(slots, steps, commands)
        return commands

    def told(self, slots: np.ndarray, steps: np.ndarray, reading: Reading) -> Reading:
        """Return the reading as the policy gets it. The error of the pose is a random walk from zero."""
        profile = self._profile
        keys = self._keys[slots]
        if profile.disturb_drift:
            draws = normal(scramble(keys, _DRIFT, steps)[:, None], np.arange(3)) * (steps > 0)[:, None]
            self._pose_errors[slots] += profile.disturb_drift * math.sqrt(profile.step_s) * draws
            reading = replace(reading, pose=reading.pose + self._pose_errors[slots])
        bins_m = disturbed_bins(profile, reading.state_bins_m, keys, steps)
        return replace(reading, bins_m=bins_m, medians_m=None)

    def _delay(self, slots: np.ndarray, steps: np.ndarray, commands: np.ndarray) -> np.ndarray:
        """Queue the commands, and return the oldest in the queue, which are zero at first."""
        places = steps % self._profile.disturb_delay_steps
        oldest = self._delayed[slots, places]
        self._delayed[slots, places] = commands
        return np.asarray(oldest)

    def _slip(self, slots: np.ndarray, steps: np.ndarray, commands: np.ndarray) -> np.ndarray:
        """Return the commands that result when each wheel's speed is off by its own random share."""
        track_m = self._profile.track_m
        draws = normal(scramble(self._keys[slots], _SLIP, steps)[:, None], np.arange(2))
        wheel_speeds = commands[:, :1] + commands[:, 1:] * (-track_m / 2, track_m / 2)
        left, right = (wheel_speeds * np.maximum(1 + self._profile.disturb_slip * draws, 0)).T
        return np.column_stack([(left + right) / 2, (right - left) / track_m])
