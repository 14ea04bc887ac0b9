"""What is done to a policy's senses and commands. Each depends only on an episode's key and on its step."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from velodyne_eval.task.contract import Reading
from velodyne_eval.task.profile import Profile
from velodyne_eval.task.randomness import normal, scramble, uniform

_NOISE, _DROPOUT, _SLIP, _DRIFT = range(1, 5)


def disturbed_bins(profile: Profile, bins_m: np.ndarray, keys: np.ndarray, steps: np.ndarray) -> np.ndarray:
    def draws(kind: int) -> np.ndarray:
        return scramble(keys, kind, steps)[:, None] + np.arange(profile.bins, dtype=np.uint64)

    if profile.disturb_noise_m:
        bins_m = np.clip(bins_m + profile.disturb_noise_m * normal(draws(_NOISE)), 0, profile.max_range_m)
    if profile.disturb_dropout:
        bins_m = np.where(uniform(draws(_DROPOUT)) < profile.disturb_dropout, profile.max_range_m, bins_m)
    return bins_m


class Disturbances:
    def __init__(self, profile: Profile, slots: int) -> None:
        self._profile = profile
        self._keys, self._pose_errors = np.zeros(slots, np.uint64), np.zeros((slots, 3))
        self._delayed = np.zeros((slots, profile.disturb_delay_steps, 2))

    def reset(self, slots: np.ndarray, keys: np.ndarray) -> None:
        self._keys[slots], self._pose_errors[slots], self._delayed[slots] = keys, 0, 0

    def executed(self, slots: np.ndarray, steps: np.ndarray, commands: np.ndarray) -> np.ndarray:
        """The commands that reach the robot, once so many steps are done. Delayed ones are zero at first."""
        profile = self._profile
        if profile.disturb_delay_steps:
            place, sent = (slots, steps % profile.disturb_delay_steps), commands
            commands, self._delayed[place] = self._delayed[place], sent
        if profile.disturb_slip:
            half_m, draws = (
                profile.track_m / 2,
                normal(scramble(self._keys[slots], _SLIP, steps)[:, None], np.arange(2)),
            )
            wheels = commands[:, :1] + commands[:, 1:] * (-half_m, half_m)
            left, right = (wheels * np.maximum(1 + profile.disturb_slip * draws, 0)).T
            commands = np.column_stack([(left + right) / 2, (right - left) / profile.track_m])
        return commands

    def told(self, slots: np.ndarray, steps: np.ndarray, reading: Reading) -> Reading:
        """The reading as the policy gets it. The error of the pose is a random walk from zero."""
        profile, keys = self._profile, self._keys[slots]
        if profile.disturb_drift:
            draws = normal(scramble(keys, _DRIFT, steps)[:, None], np.arange(3)) * (steps > 0)[:, None]
            self._pose_errors[slots] += profile.disturb_drift * math.sqrt(profile.step_s) * draws
            reading = replace(reading, pose=reading.pose + self._pose_errors[slots])
        return replace(reading, bins_m=disturbed_bins(profile, reading.bins_m, keys, steps))
