"""`evaluate_policy`, with the arguments and results of Stable-Baselines3's function of that name."""

from __future__ import annotations

import math
import warnings
from typing import Any, Callable, Dict, Protocol

import numpy as np

from velodyne_eval.api.adapters import Adapter, Environment, Info, Observations, Step, adapt
from velodyne_eval.errors import EvalError, ExitCode, InputError

MAX_UNRECORDED_ENDINGS = 100_000  # In a row. After more, the monitor is taken to record no episode ever.
_MONITORS = ("<Monitor<", "<RecordEpisodeStatistics<")  # As `str` of a wrapped environment shows them.

Variables = Dict[str, Any]  # Any: a callback is given `locals()` and `globals()`, as in Stable-Baselines3.


class Predictor(Protocol):
    """A model with Stable-Baselines3's `predict`, which returns a batch of actions and its recurrent state.

    It is called as `predict(observations, state=, episode_start=, deterministic=)`. The types of the observations
    and of the state are the model's own.
    """

    @property
    def predict(self) -> Callable[..., tuple[np.ndarray, object]]: ...


class ThresholdMissed(EvalError, AssertionError):
    """The mean return is too low. It is an `AssertionError`, because code written for Stable-Baselines3 expects one."""

    exit_code = ExitCode.THRESHOLD_MISSED


def evaluate_policy(
    model: Predictor,
    env: Environment,
    n_eval_episodes: int = 10,
    deterministic: bool = True,
    render: bool = False,
    callback: Callable[[Variables, Variables], None] | None = None,
    reward_threshold: float | None = None,
    return_episode_rewards: bool = False,
    warn: bool = True,
) -> tuple[float, float] | tuple[list[float], list[int]]:
    """Play whole episodes, and report their undiscounted returns.

    Args:
        model: Anything with `predict(observations, state=, episode_start=, deterministic=)` that gives
            `(actions, state)`. It always gets a batch.
        env: A Gymnasium environment or vector environment, or a Stable-Baselines3 `VecEnv`. It is reset without a
            seed, and left open.
        n_eval_episodes: How many to play. Each environment of a vector is set its number in advance, or short
            episodes would be favoured.
        deterministic: Passed to `predict`.
        render: Whether to call `env.render()` after each step.
        callback: Called with `locals()` and `globals()` for each environment after each step. `i` is its index,
            with its `reward`, `done` and `info`. If it is between episodes or has played all of its own, `counted`
            is false and those three are 0, false and empty.
        reward_threshold: Raise `ThresholdMissed` if the mean return is below this.
        return_episode_rewards: Whether to return every episode's numbers.
        warn: Whether to warn when no monitor records the episodes, so that a wrapper may have changed the numbers.

    Returns:
        The mean and standard deviation of the returns; or the returns and the lengths, in order of ending.
    """
    _check_arguments(model, n_eval_episodes, reward_threshold)
    envs = adapt(env)
    totals = _Totals(envs, n_eval_episodes)
    # A callback can read the locals from here on, so they have the names that it would find in Stable-Baselines3.
    n_envs = envs.count
    episode_rewards = totals.returns
    episode_lengths = totals.lengths
    episode_counts = totals.played
    episode_count_targets = totals.targets
    current_rewards = totals.running_returns
    current_lengths = totals.running_lengths
    observations = envs.reset()
    states: object = None
    episode_starts = np.ones(n_envs, bool)
    while (episode_counts < episode_count_targets).any():
        actions, states = _predict(model, observations, states, episode_starts, deterministic)
        step = envs.step(actions)
        new_observations = step.observations
        rewards = step.rewards
        infos = step.infos
        dones = step.terminated | step.truncated
        counts = totals.add_step(step)
        if callback:
            for i in range(n_envs):
                counted = bool(counts[i])
                reward = rewards[i] if counted else 0.0
                done = dones[i] if counted else False
                info = infos[i] if counted else {}
                callback(locals(), globals())
        for i in np.flatnonzero(counts & dones).tolist():
            totals.add_ending(i, infos[i], truncated=bool(step.truncated[i]))
        observations = new_observations
        episode_starts = step.fresh.copy()
        if render:
            envs.render()

    if warn and totals.unmonitored:
        warnings.warn(
            "No Monitor or RecordEpisodeStatistics wrapper recorded these episodes, so the returns and lengths include "
            "any change that other wrappers make. Put one around the bare environment, or pass warn=False.",
            stacklevel=2,
        )
    mean = float(np.mean(episode_rewards))
    if reward_threshold is not None and mean < reward_threshold:
        raise ThresholdMissed(f"The mean reward per episode is {mean:g}, below the threshold of {reward_threshold:g}.")
    if return_episode_rewards:
        return episode_rewards, episode_lengths
    return mean, float(np.std(episode_rewards))


def _check_arguments(model: object, episodes: object, threshold: float | None) -> None:
    if not callable(getattr(model, "predict", None)):
        raise InputError(f"model is a {type(model).__name__}, which has no predict method. For a file, use load_actor.")
    if not isinstance(episodes, (int, np.integer)) or episodes < 1:
        raise InputError(f"n_eval_episodes is {episodes!r}, expected a whole number from 1.")
    if threshold is not None and math.isnan(threshold):
        raise InputError("reward_threshold is NaN, expected a number or None.")


def _predict(
    model: Predictor, observations: Observations, state: object, episode_starts: np.ndarray, deterministic: bool
) -> tuple[np.ndarray, object]:
    """Return the model's actions and recurrent state, or raise `InputError` if its answer has another form."""
    answer = model.predict(observations, state=state, episode_start=episode_starts, deterministic=deterministic)
    count = len(episode_starts)
    if not isinstance(answer, (tuple, list)) or len(answer) != 2 or np.shape(answer[0])[:1] != (count,):
        raise InputError(f"predict gave {answer!r:.80}, expected (actions, state), with {count} rows of actions.")
    return answer


class _Totals:
    """The returns and lengths of the episodes that count, and of the one that each environment is playing."""

    def __init__(self, envs: Adapter, episodes: int) -> None:
        evenly, left_over = divmod(episodes, envs.count)
        self.targets = np.full(envs.count, evenly)
        self.targets[envs.count - left_over :] += 1  # The last get the rest, as in Stable-Baselines3.
        self.played = np.zeros(envs.count, int)
        self.running_returns = np.zeros(envs.count)
        self.running_lengths = np.zeros(envs.count, int)
        self.returns: list[float] = []
        self.lengths: list[int] = []
        self.unmonitored = False  # Whether a wrapper may have changed any of these numbers.
        self._has_monitor = [any(name in text for name in _MONITORS) for text in envs.descriptions()]
        self._unrecorded_endings = np.zeros(envs.count, int)

    def add_step(self, step: Step) -> np.ndarray:
        """Add a step to the running totals, and return for which environments it counts."""
        counts = (self.played < self.targets) & ~step.idle
        self.running_returns[counts] += step.rewards[counts]
        self.running_lengths[counts] += 1
        return np.asarray(counts)

    def add_ending(self, slot: int, info: Info, truncated: bool) -> None:
        """Count an environment's episode, with the totals that the fewest wrappers can have changed."""
        statistics = _monitor_statistics(info)
        ended_unrecorded = statistics is None and not truncated
        if ended_unrecorded and self._has_monitor[slot]:
            self._pass_over_ending(slot)
        elif "true_return" in info and "true_length" in info:
            if ended_unrecorded and info.get("outcome") == "running":  # A wrapper has ended one of our episodes.
                self.unmonitored = True
            self._add_episode(slot, info["true_return"], info["true_length"])
        elif statistics is not None:
            self._add_episode(slot, statistics["r"], statistics["l"])
        else:
            self.unmonitored = True
            self._add_episode(slot, self.running_returns[slot], self.running_lengths[slot])

    def _pass_over_ending(self, slot: int) -> None:
        """Count an ending that only a wrapper signalled, as for a lost life, while the episode goes on beneath it."""
        self._unrecorded_endings[slot] += 1
        if self._unrecorded_endings[slot] > MAX_UNRECORDED_ENDINGS:
            raise InputError(
                f"The environment ended {MAX_UNRECORDED_ENDINGS:,} times, and its monitor recorded no episode. "
                "Put the monitor outside the wrapper that ends them."
            )

    def _add_episode(self, slot: int, total: object, length: object) -> None:
        """Add a finished episode. A monitor may give each number as an array with one entry."""
        episode_return = float(np.asarray(total).item())
        if not math.isfinite(episode_return):
            raise EvalError(
                f"An episode's return is {episode_return}, so there is no score. Check the environment's rewards."
            )
        self.returns.append(episode_return)
        self.lengths.append(int(np.asarray(length).item()))
        self.played[slot] += 1
        self.running_returns[slot] = 0
        self.running_lengths[slot] = 0
        self._unrecorded_endings[slot] = 0


def _monitor_statistics(info: Info) -> dict[str, object] | None:
    """Return what a monitor has recorded of the episode that ended, if anything: `r` is its return, `l` its length."""
    statistics = info.get("episode")
    if isinstance(statistics, dict) and "r" in statistics and "l" in statistics:
        return statistics
    return None
