"""The one episode loop. It knows nothing of ROS, files or the terminal."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Callable, Iterator, Sequence

import numpy as np

from velodyne_eval.errors import Blocked, EpisodeSpoiled, Interrupted, SimulatorFault
from velodyne_eval.policy.base import Policy
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.task import contract
from velodyne_eval.task.contract import Backend, Outcome, Reading, Scenario
from velodyne_eval.task.profile import Profile

RETRIES = 2
# A trace has a row for the reset and one for each step. The command is the one that led to the row.
TRACE_COLUMNS = ("time_s", "x_m", "y_m", "yaw_rad", "linear_m_s", "angular_rad_s", "least_bin_m")
TIME, X, Y, YAW, LINEAR, ANGULAR, LEAST_BIN, SCAN_AGE, FIRST_BIN = range(9)


def trace_columns(profile: Profile, keep_scans: bool) -> list[str]:
    """A live simulator's scans cannot be made again, so its traces keep them."""
    scans = ["scan_age_s", *(f"bin_{i}_m" for i in range(profile.bins))]
    return [*TRACE_COLUMNS, *scans * keep_scans]


@dataclass(frozen=True)
class Episode:
    index: int
    scenario: Scenario
    outcome: Outcome
    total_return: float
    trace: np.ndarray  # float32; empty if the reset never finished
    note: str = ""  # Why it is invalid or interrupted.
    retries: int = 0

    @property
    def steps(self) -> int:
        return max(len(self.trace) - 1, 0)


@dataclass(frozen=True)
class Loop:
    profile: Profile
    backend: Backend
    policy: Policy
    max_steps: int
    stop: Stop
    keep_scans: bool = False
    watch: Callable[[Scenario, np.ndarray], None] | None = None  # Sees each new trace row of a batch of one.

    def play(self, first: int, scenarios: Sequence[Scenario], opens_run: bool = False) -> Iterator[Episode]:
        """Yield episodes `first`, `first + 1`, ... in order, all driven at once.

        If the run must end, this yields the unbroken prefix and the next episode as interrupted, then raises
        `Interrupted`. Finished episodes beyond that are dropped, because those that finish first are the short ones.
        With `opens_run`, a simulator that fails before the first step raises `Blocked` and yields nothing.
        """
        for retries in range(RETRIES + 1):
            batch = _Batch(self, scenarios)
            try:
                batch.drive()
            except EpisodeSpoiled as error:
                if retries < RETRIES:
                    continue
                batch.end_running(Outcome.INVALID, f"Simulator fault, {RETRIES + 1} times over: {error}")
            except Interrupted as error:
                if opens_run and isinstance(error, SimulatorFault) and not batch.started and not retries:
                    raise Blocked(str(error)) from error
                batch.end_running(Outcome.INTERRUPTED, str(error))
            break
        for episode in batch.episodes(first):
            yield replace(episode, retries=retries) if retries else episode
            if episode.outcome is Outcome.INTERRUPTED:
                raise Interrupted(episode.note)


class _Batch:
    """One try at some episodes. `_running` holds the positions of those that have not ended."""

    def __init__(self, loop: Loop, scenarios: Sequence[Scenario]) -> None:
        self._loop = loop
        self._scenarios = scenarios
        self._running = np.arange(len(scenarios))
        self._outcomes = np.empty(len(scenarios), object)
        self._notes: dict[int, str] = {}
        self._returns = np.zeros(len(scenarios))
        self._rows: list[tuple[np.ndarray, np.ndarray]] = []
        self._width = len(trace_columns(loop.profile, loop.keep_scans))

    @property
    def started(self) -> bool:
        return bool(self._rows)

    def drive(self) -> None:
        loop, profile = self._loop, self._loop.profile
        loop.stop.check()
        goals = np.array([each.goal for each in self._scenarios])
        commands = np.zeros((len(goals), 2))
        reading = loop.backend.reset(self._scenarios)
        states, distance_m = contract.observe(profile, reading, goals, commands)
        self._log(reading, commands, reading.bins_m.min(axis=1))
        goes_on = self._sound_states(states)
        for _ in range(loop.max_steps):
            if not goes_on.all():
                states, distance_m, goals = self._narrow(goes_on, states, distance_m, goals)
            if not len(states):
                return
            actions = np.asarray(loop.policy.act(states))
            if actions.shape != (len(states), 2):
                self.end_running(Outcome.INVALID, f"The policy gave shape {actions.shape} for {len(states)} states.")
                return
            if not (np.abs(actions) <= 1).all():
                sound = self._void(actions, contract.action_violation)
                actions, distance_m, goals = self._narrow(sound, actions, distance_m, goals)
                if not len(actions):
                    return
            commands = contract.to_commands(profile, actions)
            loop.stop.check()
            reading = loop.backend.step(self._running, commands)
            states, now_m = contract.observe(profile, reading, goals, commands)
            step = contract.judge(profile, reading.bins_m, now_m, commands, distance_m - now_m)
            distance_m = now_m
            self._log(reading, commands, step.least_bin_m)
            self._returns[self._running] += step.reward
            self._outcomes[self._running[step.goal]] = Outcome.GOAL
            self._outcomes[self._running[step.collision]] = Outcome.COLLISION
            goes_on = self._sound_states(states) & ~(step.goal | step.collision)
        self._outcomes[self._running[goes_on]] = Outcome.TIME_LIMIT

    def end_running(self, outcome: Outcome, note: str) -> None:
        self._outcomes[self._running] = outcome
        self._notes.update(dict.fromkeys(self._running.tolist(), note))

    def episodes(self, first: int) -> Iterator[Episode]:
        lengths = np.zeros(len(self._scenarios), np.int64)
        for running, _ in self._rows:
            lengths[running] += 1
        starts = np.cumsum(lengths) - lengths
        traces = np.empty((lengths.sum(), self._width), np.float32)
        for step, (running, rows) in enumerate(self._rows):
            traces[starts[running] + step] = rows
        returns = np.nan_to_num(self._returns).tolist()
        for i, (start, length) in enumerate(zip(starts.tolist(), lengths.tolist())):
            trace = traces[start : start + length]
            yield Episode(first + i, self._scenarios[i], self._outcomes[i], returns[i], trace, self._notes.get(i, ""))

    def _narrow(self, kept: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
        rows = np.flatnonzero(kept)
        self._running = self._running[rows]
        return [array.take(rows, axis=0) for array in arrays]

    def _sound_states(self, states: np.ndarray) -> np.ndarray:
        if np.isfinite(states).all():
            return np.ones(len(states), bool)
        return self._void(states, lambda state: contract.state_violation(self._loop.profile, state))

    def _void(self, rows: np.ndarray, violation: Callable[[np.ndarray], str | None]) -> np.ndarray:
        """End as invalid each episode whose row breaks the contract, and say which are sound."""
        causes = [violation(row) for row in rows]
        for position, cause in zip(self._running.tolist(), causes):
            if cause:
                self._outcomes[position], self._notes[position] = Outcome.INVALID, f"Contract violation: {cause}."
        return np.array([cause is None for cause in causes])

    def _log(self, reading: Reading, commands: np.ndarray, least_bin_m: np.ndarray) -> None:
        rows = np.empty((len(commands), self._width), np.float32)
        rows[:, TIME], rows[:, LEAST_BIN] = reading.time_s, least_bin_m
        rows[:, X:LINEAR], rows[:, LINEAR:LEAST_BIN] = reading.pose, commands
        if self._loop.keep_scans:
            rows[:, SCAN_AGE], rows[:, FIRST_BIN:] = reading.scan_age_s, reading.bins_m
        self._rows.append((self._running, rows))
        if self._loop.watch:
            self._loop.watch(self._scenarios[0], rows[0])
