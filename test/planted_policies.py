"""Scripted policies for the reference robot: the reactive planner, and that with one defect each."""

import numpy as np

from velodyne_eval.policy.builtin import make_builtin_policy
from velodyne_eval.task.profile import REFERENCE

BINS = REFERENCE.bins
DISTANCE, BEARING = BINS, BINS + 1
NOTHING_M = 10.0


class Sound:
    def __init__(self):
        self.planner = make_builtin_policy("reactive", REFERENCE, 0)

    def predict(self, observation, state, episode_start, deterministic=True):
        return self.act(observation.copy()), None

    def act(self, states):
        return self.planner.act(states)


class BlindOnTheLeft(Sound):
    """The bins on its left show nothing."""

    def act(self, states):
        states[:, BINS // 2 : BINS] = NOTHING_M
        return super().act(states)


class TurnsWidely(Sound):
    """It never slows below 0.5 m/s, and turns at 0.5 rad/s at most."""

    def act(self, states):
        return np.clip(super().act(states), (0, -0.5), (1, 0.5))


class IgnoresSingleBins(Sound):
    """A median filter takes out whatever fills one bin alone."""

    def act(self, states):
        padded = np.pad(states[:, :BINS], ((0, 0), (1, 1)), mode="edge")
        states[:, :BINS] = np.median([padded[:, :-2], padded[:, 1:-1], padded[:, 2:]], axis=0)
        return super().act(states)


class IgnoresMovers(Sound):
    """It is blind in the courses with movers, which alone have their goal exactly 6 m away."""

    def predict(self, observation, state, episode_start, deterministic=True):
        has_mover = np.abs(observation[:, DISTANCE] - 6) < 1e-4
        if state is not None:
            has_mover = np.where(episode_start, has_mover, state)
        states = observation.copy()
        states[has_mover, :BINS] = NOTHING_M
        return self.act(states), has_mover


class NeverTurnsAway(Sound):
    """It turns back whenever the goal is more than 0.5 rad off."""

    def act(self, states):
        actions = super().act(states)
        bearings_rad = states[:, BEARING]
        is_off = np.abs(bearings_rad) > 0.5
        actions[is_off, 1] = REFERENCE.steering_sign * np.sign(bearings_rad[is_off])
        return actions


class Parked(Sound):
    def act(self, states):
        return np.tile([-1.0, 0.0], (len(states), 1))
