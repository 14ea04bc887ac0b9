"""`evaluate_policy`, with the arguments and results of Stable-Baselines3's function of that name."""

from __future__ import annotations

import math
import warnings
from typing import Any, Callable

import numpy as np

from velodyne_eval.api.adapters import Adapter, Step, adapt
from velodyne_eval.errors import EvalError, ExitCode, InputError

MAX_UNRECORDED_ENDINGS = 100_000
_MONITORS = ("<Monitor<", "<RecordEpisodeStatistics<")


class ThresholdMissed(EvalError, AssertionError):
    """The mean return is too low. It is an `AssertionError`, because code written for Stable-Baselines3 expects one."""

    exit_code = ExitCode.THRESHOLD_MISSED


def evaluate_policy(
    model: Any,
    env: Any,
    n_eval_episodes: int = 10,
    deterministic: bool = True,
    render: bool = False,
    callback: Callable[[dict[str, Any], dict[str, Any]], None] | None = None,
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
        n_eval_episodes: How many. Each part of a vector gets its share in advance, or short episodes would be favoured.
        deterministic: Passed to `predict`.
        render: Whether to call `env.render()` after each step.
        callback: Called with `locals()` and `globals()` for each part of the vector after each step. `i` is the part,
            with its `reward`, `done` and `info`. If it is between episodes or has finished its share, `counted` is
            false and those three are 0, false and empty.
        reward_threshold: Raise `ThresholdMissed` if the mean return is below this.
        return_episode_rewards: Whether to return every episode's numbers.
        warn: Whether to warn when no monitor records the episodes, so that a wrapper may have changed the numbers.

    Returns:
        The mean and standard deviation of the returns; or the returns and the lengths, in order of ending.
    """
    _check_arguments(model, n_eval_episodes, reward_threshold)
    envs = adapt(env)
    n_envs, book = envs.count, _Book(envs, n_eval_episodes)
    # A callback can read these locals, so they have the names that it would find in Stable-Baselines3.
    episode_rewards, episode_lengths = book.returns, book.lengths
    episode_counts, episode_count_targets = book.played, book.shares
    current_rewards, current_lengths = book.running_returns, book.running_lengths
    observations, states, episode_starts = envs.reset(), None, np.ones(n_envs, bool)
    while (episode_counts < episode_count_targets).any():
        actions, states = _predict(model, observations, states, episode_starts, deterministic, n_envs)
        step = envs.step(actions)
        new_observations, rewards, infos = step.observations, step.rewards, step.infos
        dones, counts = step.terminated | step.truncated, book.add(step)
        for i in range(n_envs) if callback else ():
            counted = bool(counts[i])
            reward, done, info = (rewards[i], dones[i], infos[i]) if counted else (0.0, False, {})
            callback(locals(), globals())  # type: ignore[misc]
        for i in np.flatnonzero(counts & dones).tolist():
            book.end(i, step)
        observations, episode_starts = new_observations, step.fresh.copy()
        if render:
            envs.render()

    if warn and book.unmonitored:
        warnings.warn(
            "No Monitor or RecordEpisodeStatistics wrapper recorded these episodes, so the returns and lengths include "
            "any change that other wrappers make. Put one around the bare environment, or pass warn=False.",
            stacklevel=2,
        )
    mean, deviation = float(np.mean(episode_rewards)), float(np.std(episode_rewards))
    if reward_threshold is not None and mean < reward_threshold:
        raise ThresholdMissed(f"The mean reward per episode is {mean:g}, below the threshold of {reward_threshold:g}.")
    return (episode_rewards, episode_lengths) if return_episode_rewards else (mean, deviation)


def _check_arguments(model: Any, episodes: Any, threshold: float | None) -> None:
    if not callable(getattr(model, "predict", None)):
        raise InputError(f"model is a {type(model).__name__}, which has no predict method. For a file, use load_actor.")
    if not isinstance(episodes, (int, np.integer)) or episodes < 1:
        raise InputError(f"n_eval_episodes is {episodes!r}, expected a whole number from 1.")
    if threshold is not None and math.isnan(threshold):
        raise InputError("reward_threshold is NaN, expected a number or None.")


def _predict(
    model: Any, observations: Any, state: Any, starts: np.ndarray, greedy: bool, count: int
) -> tuple[Any, Any]:
    answer = model.predict(observations, state=state, episode_start=starts, deterministic=greedy)
    if not isinstance(answer, (tuple, list)) or len(answer) != 2 or np.shape(answer[0])[:1] != (count,):
        raise InputError(f"predict gave {answer!r:.80}, expected (actions, state), with {count} rows of actions.")
    return answer[0], answer[1]


class _Book:
    """The episodes that count, and the running totals of each part of the vector."""

    def __init__(self, envs: Adapter, episodes: int) -> None:
        self.shares = np.full(envs.count, episodes // envs.count)
        self.shares[envs.count - episodes % envs.count :] += 1  # The last get the rest, as in Stable-Baselines3.
        self.played = np.zeros(envs.count, int)
        self.running_returns, self.running_lengths = np.zeros(envs.count), np.zeros(envs.count, int)
        self.returns: list[float] = []
        self.lengths: list[int] = []
        self.unmonitored = False
        self._monitored = [any(name in text for name in _MONITORS) for text in envs.descriptions()]
        self._unrecorded = np.zeros(envs.count, int)

    def add(self, step: Step) -> np.ndarray:
        """Add a step to the totals, and say for which parts it counts."""
        counts = (self.played < self.shares) & ~step.idle
        self.running_returns[counts] += step.rewards[counts]
        self.running_lengths[counts] += 1
        return np.asarray(counts)

    def end(self, part: int, step: Step) -> None:
        """Record an episode, from the source that the fewest wrappers can have changed."""
        info = step.infos[part]
        recorded = isinstance(info.get("episode"), dict) and {"r", "l"} <= info["episode"].keys()
        if self._monitored[part] and not recorded and not step.truncated[part]:
            # A wrapper has signalled an ending, as for a lost life, but the episode goes on beneath it.
            self._unrecorded[part] += 1
            if self._unrecorded[part] > MAX_UNRECORDED_ENDINGS:
                raise InputError(
                    f"The environment ended {MAX_UNRECORDED_ENDINGS:,} times, and its monitor recorded no episode. "
                    "Put the monitor outside the wrapper that ends them."
                )
            return
        if "true_return" in info and "true_length" in info:
            total, length = info["true_return"], info["true_length"]
            self.unmonitored |= not recorded and info.get("outcome") == "running" and not step.truncated[part]
        elif recorded:
            total, length = info["episode"]["r"], info["episode"]["l"]
        else:
            total, length = self.running_returns[part], self.running_lengths[part]
            self.unmonitored = True
        total, length = np.asarray(total).item(), np.asarray(length).item()
        if not math.isfinite(total):
            raise EvalError(f"An episode's return is {total}, so there is no score. Check the environment's rewards.")
        self.returns.append(float(total))
        self.lengths.append(int(length))
        self.played[part] += 1
        self.running_returns[part] = self.running_lengths[part] = self._unrecorded[part] = 0
