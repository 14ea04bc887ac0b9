"""Let a policy drive the engine through whole episodes, and keep their traces."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Callable, Iterator, NamedTuple, Sequence

import numpy as np

from velodyne_eval.errors import Blocked, EpisodeSpoiled, Interrupted, SimulatorFault
from velodyne_eval.policy.base import Policy
from velodyne_eval.rollout.engine import Engine, Step
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.rollout.trace import FIRST_BIN, LEAST_BIN, LINEAR, SCAN_AGE, TIME, PlayedEpisode, X, trace_columns
from velodyne_eval.task.actions import ActionCheck
from velodyne_eval.task.contract import Backend, Outcome, Scenario
from velodyne_eval.task.task import Task

RETRIES = 2  # A simulator that spoils one episode three times over has more than bad luck.


@dataclass(frozen=True)
class Runner:
    """Plays episodes with one policy on one backend."""

    task: Task
    backend: Backend
    policy: Policy
    max_steps: int
    stop: Stop
    keep_scans: bool = False  # Whether the traces hold the bins too.
    watch: Callable[[Scenario, np.ndarray], None] | None = None  # Sees each new trace row of a batch of one.
    seed: int = 0  # Of the disturbances.

    def play(self, first: int, scenarios: Sequence[Scenario], opens_run: bool = False) -> Iterator[PlayedEpisode]:
        """Yield episodes `first`, `first + 1`, ... in order, as many driven at once as the policy allows.

        If the run must end, this yields the unbroken prefix and the next episode as interrupted, then raises
        `Interrupted`. Finished episodes beyond that are dropped, because those that finish first are the short ones.
        With `opens_run`, a simulator that fails before the first step raises `Blocked` and yields nothing.
        """
        interruption = None
        for retries in range(RETRIES + 1):
            batch = _Batch(self, scenarios)
            try:
                batch.drive()
            except EpisodeSpoiled as error:
                if retries < RETRIES:
                    continue
                batch.end_unfinished(Outcome.INVALID, f"Simulator fault, {RETRIES + 1} times over: {error}")
            except Interrupted as error:
                if opens_run and isinstance(error, SimulatorFault) and not batch.has_begun and not retries:
                    raise Blocked(str(error)) from error
                interruption = error
                batch.end_unfinished(Outcome.INTERRUPTED, str(error))
            break
        for episode in batch.episodes(first, retries):
            yield episode
            if episode.outcome is Outcome.INTERRUPTED:
                raise interruption or Interrupted(episode.note)


class _NewRows(NamedTuple):
    """What one reset or step adds to the traces: a row for each of some slots."""

    slots: np.ndarray
    steps: np.ndarray  # The place of each row in its own trace.
    rows: np.ndarray


class _Batch:
    """One try at some episodes, each in a slot of its own."""

    def __init__(self, runner: Runner, scenarios: Sequence[Scenario]) -> None:
        self._runner = runner
        self._scenarios = scenarios
        self._engine = Engine(runner.task, runner.backend, len(scenarios), runner.max_steps, runner.seed)
        self._width = len(trace_columns(runner.task.profile, runner.keep_scans))
        self._log: list[_NewRows] = []
        self._begun = 0  # How many episodes have been reset. They begin in order.

    @property
    def has_begun(self) -> bool:
        """Whether any reset has finished."""
        return bool(self._begun)

    def drive(self) -> None:
        """Play until every episode has ended."""
        policy = self._runner.policy
        stop = self._runner.stop
        profile = self._runner.task.profile
        check = ActionCheck(profile)
        stop.check()
        no_states = np.empty((0, profile.state_size), np.float32)
        slots, states = self._begin_waiting(np.empty(0, np.int64), no_states)
        memory = None
        while len(slots):
            actions, memory = policy.act_with_memory(states, slots, memory)
            if actions.shape != (len(slots), profile.action_size):
                self.end_unfinished(Outcome.INVALID, f"The policy gave shape {actions.shape} for {len(slots)} states.")
                return
            if not check.all_valid(actions):
                self._engine.invalidate(slots, map(check.violation, actions))
                slots, actions = self._still_running(slots, actions)
            states = no_states
            if len(slots):
                stop.check()
                step = self._engine.step(slots, actions)
                self._add_rows(step)
                slots, states = self._still_running(slots, step.states)
            slots, states = self._begin_waiting(slots, states)

    def end_unfinished(self, outcome: Outcome, note: str) -> None:
        """End every episode that has no outcome yet, also those that have not begun."""
        unfinished = np.flatnonzero([ending is None for ending in self._engine.outcomes])
        self._engine.end(unfinished, outcome, note)

    def episodes(self, first: int, retries: int) -> Iterator[PlayedEpisode]:
        """Yield the episodes in order, numbered from `first`. All of them must have ended."""
        engine = self._engine
        returns = np.nan_to_num(engine.returns).tolist()
        contacts = self._runner.backend.first_contacts(np.arange(len(self._scenarios))).tolist()
        for slot, trace in enumerate(self._traces()):
            yield PlayedEpisode(
                index=first + slot,
                scenario=self._scenarios[slot],
                outcome=engine.outcomes[slot],
                total_return=returns[slot],
                trace=trace,
                note=engine.notes[slot],
                contact=None if math.isnan(contacts[slot][0]) else contacts[slot],
                retries=retries,
            )

    def _traces(self) -> Iterator[np.ndarray]:
        """Sort the rows of the log into one trace for each slot."""
        lengths = self._engine.steps.copy()
        lengths[: self._begun] += 1  # The row of the reset.
        starts = np.cumsum(lengths) - lengths
        all_rows = np.empty((lengths.sum(), self._width), np.float32)
        for new in self._log:
            all_rows[starts[new.slots] + new.steps] = new.rows
        for start, length in zip(starts.tolist(), lengths.tolist()):
            yield all_rows[start : start + length]

    def _begin_waiting(self, slots: np.ndarray, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Begin as many waiting episodes as the policy has room for. Return all running slots, and their states."""
        total = len(self._scenarios)
        most_at_once = self._runner.policy.most_at_once or total
        while self._begun < total and len(slots) < most_at_once:
            end = min(self._begun + most_at_once - len(slots), total)
            reset = self._engine.start(np.arange(self._begun, end), self._scenarios[self._begun : end])
            self._begun = end
            self._add_rows(reset)
            new_slots, new_states = self._still_running(reset.slots, reset.states)
            slots = np.concatenate([slots, new_slots])
            states = np.concatenate([states, new_states])
        return slots, states

    def _still_running(self, slots: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return those of these slots whose episodes go on, and their rows of `values`."""
        rows = np.flatnonzero(self._engine.running[slots])
        if len(rows) == len(slots):
            return slots, values
        return slots[rows], values.take(rows, axis=0)

    def _add_rows(self, step: Step) -> None:
        """Add a row to the trace of each slot of a reset or a step."""
        rows = np.empty((len(step.slots), self._width), np.float32)
        rows[:, TIME] = step.reading.time_s
        rows[:, X:LINEAR] = step.reading.pose
        rows[:, LINEAR:LEAST_BIN] = step.commands
        rows[:, LEAST_BIN] = step.least_bin_m
        if self._runner.keep_scans:
            rows[:, SCAN_AGE] = step.reading.scan_age_s
            rows[:, FIRST_BIN:] = step.reading.bins_m
        self._log.append(_NewRows(step.slots, self._engine.steps[step.slots], rows))
        if self._runner.watch:
            self._runner.watch(self._scenarios[0], rows[0])
