"""Let a policy drive the engine through whole episodes, and keep their traces."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Callable, Iterator, Sequence

import numpy as np

from velodyne_eval.errors import Blocked, EpisodeSpoiled, Interrupted, SimulatorFault
from velodyne_eval.policy.base import Policy
from velodyne_eval.rollout.engine import Engine, Step
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.rollout.trace import FIRST_BIN, LEAST_BIN, LINEAR, SCAN_AGE, TIME, PlayedEpisode, X, trace_columns
from velodyne_eval.task import contract
from velodyne_eval.task.contract import Backend, Outcome, Scenario
from velodyne_eval.task.profile import Profile

RETRIES = 2  # A simulator that spoils one episode three times over has more than bad luck.


@dataclass(frozen=True)
class Runner:
    profile: Profile
    backend: Backend
    policy: Policy
    max_steps: int
    stop: Stop
    keep_scans: bool = False
    watch: Callable[[Scenario, np.ndarray], None] | None = None  # Sees each new trace row of a batch of one.
    seed: int = 0  # Of the disturbances.

    def play(self, first: int, scenarios: Sequence[Scenario], opens_run: bool = False) -> Iterator[PlayedEpisode]:
        """Yield episodes `first`, `first + 1`, ... in order, as many driven at once as the policy allows.

        If the run must end, this yields the unbroken prefix and the next episode as interrupted, then raises
        `Interrupted`. Finished episodes beyond that are dropped, because those that finish first are the short ones.
        With `opens_run`, a simulator that fails before the first step raises `Blocked` and yields nothing.
        """
        ending = None
        for retries in range(RETRIES + 1):
            batch = _Batch(self, scenarios)
            try:
                batch.drive()
            except EpisodeSpoiled as error:
                if retries < RETRIES:
                    continue
                batch.end_running(Outcome.INVALID, f"Simulator fault, {RETRIES + 1} times over: {error}")
            except Interrupted as error:
                if opens_run and isinstance(error, SimulatorFault) and not batch.rows and not retries:
                    raise Blocked(str(error)) from error
                batch.end_running(Outcome.INTERRUPTED, str(ending := error))
            break
        for episode in batch.episodes(first):
            yield replace(episode, retries=retries) if retries else episode
            if episode.outcome is Outcome.INTERRUPTED:
                raise ending or Interrupted(episode.note)


class _Batch:
    """One try at some episodes, each in a slot of its own."""

    def __init__(self, runner: Runner, scenarios: Sequence[Scenario]) -> None:
        self._runner, self._scenarios = runner, scenarios
        self._engine = Engine(runner.profile, runner.backend, len(scenarios), runner.max_steps, runner.seed)
        self.rows: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []  # Slots, their steps, and a trace row for each.
        self._begun = 0
        self._width = len(trace_columns(runner.profile, runner.keep_scans))

    def drive(self) -> None:
        engine, stop, memory = self._engine, self._runner.stop, None
        stop.check()
        slots, states = self._fill(np.empty(0, np.int64), np.empty((0, self._runner.profile.state_size), np.float32))
        while len(slots):
            actions, memory = self._runner.policy.act_with_memory(states, slots, memory)
            if actions.shape != (len(slots), 2):
                self.end_running(Outcome.INVALID, f"The policy gave shape {actions.shape} for {len(slots)} states.")
                return
            if not (np.abs(actions) <= 1).all():
                engine.void(slots, map(contract.action_violation, actions))
                slots, actions = self._still_running(slots, actions)
            if len(slots):
                stop.check()
                slots, states = self._log(engine.step(slots, actions))
            slots, states = self._fill(slots, states[: len(slots)])

    def _fill(self, slots: np.ndarray, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Begin as many of the waiting episodes as the policy has room for."""
        total = len(self._scenarios)
        while (count := min((self._runner.policy.most_at_once or total) - len(slots), total - self._begun)) > 0:
            first, self._begun = self._begun, self._begun + count
            fresh = self._log(self._engine.start(np.arange(first, self._begun), self._scenarios[first : self._begun]))
            slots, states = np.concatenate([slots, fresh[0]]), np.concatenate([states, fresh[1]])
        return slots, states

    def end_running(self, outcome: Outcome, note: str) -> None:
        self._engine.end(np.flatnonzero([each is None for each in self._engine.outcomes]), outcome, note)

    def episodes(self, first: int) -> Iterator[PlayedEpisode]:
        engine = self._engine
        lengths = engine.steps + (np.arange(len(engine.steps)) < self._begun) if self.rows else engine.steps
        starts = np.cumsum(lengths) - lengths
        traces = np.empty((lengths.sum(), self._width), np.float32)
        for slots, steps, rows in self.rows:
            traces[starts[slots] + steps] = rows
        returns = np.nan_to_num(engine.returns).tolist()
        contacts = self._runner.backend.first_contacts(np.arange(len(starts))).tolist()
        for i, (start, length) in enumerate(zip(starts.tolist(), lengths.tolist())):
            trace, contact = traces[start : start + length], None if math.isnan(contacts[i][0]) else contacts[i]
            outcome, note = engine.outcomes[i], engine.notes[i]
            yield PlayedEpisode(first + i, self._scenarios[i], outcome, returns[i], trace, note, contact)

    def _still_running(self, slots: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = np.flatnonzero(self._engine.running[slots])
        return (slots, values) if len(rows) == len(slots) else (slots[rows], values.take(rows, axis=0))

    def _log(self, step: Step) -> tuple[np.ndarray, np.ndarray]:
        """Add a row to each trace. Return the slots that go on, and their states."""
        reading, rows = step.reading, np.empty((len(step.slots), self._width), np.float32)
        rows[:, TIME], rows[:, LEAST_BIN] = reading.time_s, step.least_bin_m
        rows[:, X:LINEAR], rows[:, LINEAR:LEAST_BIN] = reading.pose, step.commands
        if self._runner.keep_scans:
            rows[:, SCAN_AGE], rows[:, FIRST_BIN:] = reading.scan_age_s, reading.bins_m
        self.rows.append((step.slots, self._engine.steps[step.slots], rows))
        if self._runner.watch:
            self._runner.watch(self._scenarios[0], rows[0])
        return self._still_running(step.slots, step.states)
