"""An ONNX graph as a policy: from states to the actions that a profile defines."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from velodyne_eval.errors import CheckpointRejected, InputError, PolicyFailed
from velodyne_eval.policy.base import Policy
from velodyne_eval.policy.network import Normaliser
from velodyne_eval.policy.onnx_session import BATCH, Session
from velodyne_eval.policy.trial_states import trial_states
from velodyne_eval.task.actions import action_bounds, chosen_rows
from velodyne_eval.task.profile import Profile
from velodyne_eval.text import listing

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_TOLERANCE = 1e-4  # Between a batch and its single rows, which sum in another order.
_COARSE_TOLERANCE = 2e-2  # The same, in half precision.
_WELL_OUTSIDE = 0.1


class _Memory(NamedTuple):
    """The recurrent state of the episodes that are under way."""

    slots: np.ndarray
    values: np.ndarray


class OnnxPolicy(Policy):
    """A graph whose first output that fits the profile's action is that action.

    The action is clipped to its bounds, because Stable-Baselines3 does that outside the graph that it exports.
    """

    def __init__(self, graph: bytes, profile: Profile, normaliser: Normaliser | None = None) -> None:
        self._graph = graph
        self._profile = profile
        self._normaliser = normaliser
        self._bounds = action_bounds(profile)
        self._session = Session(graph, profile)
        self.state_size = profile.state_size
        self.output = self._find_action_output()
        self._gives_row = self._session.samples[self.output].dtype.kind in "iu"

        self._rows = self._session.fixed_rows or BATCH
        trials = self._inputs(trial_states(profile, BATCH))
        alone = self._run_alone(trials)
        self._batch_fault = self._find_batch_fault(trials, alone) if self._rows > 1 else None
        if self._batch_fault and self._session.fixed_rows:
            raise CheckpointRejected(f"it takes {self._rows} rows at once, and {self._batch_fault}. Export one row.")
        if self._batch_fault:
            self._rows = 1
        self._trial_outputs = self._chosen_outputs(alone[:, : len(self._session.samples[self.output])])
        if self._gives_row and self._trial_outputs.max() >= profile.output_count:
            raise CheckpointRejected(
                f"it chooses row {self._trial_outputs.max():g}, counted from 0, "
                f"but action_table has {profile.output_count} rows."
            )

    @property
    def description(self) -> str:
        """How the graph is run, and what its trial showed."""
        notes = ["an ONNX graph", self._action_note()]
        if self._session.renewals:
            pairs = ", ".join(f"{output} as the next {name}" for name, output in self._session.renewals.items())
            notes.append(f"its recurrent state is assumed to start at zero, with {pairs}")
        if self._batch_fault:
            notes.append(f"it is run row by row, because {self._batch_fault}")
        if self._profile.action in ("normalised", "wheels"):
            lowest, highest = self._bounds
            excess = np.maximum(lowest - self._trial_outputs, self._trial_outputs - highest)
            if excess.max() > _WELL_OUTSIDE:
                notes.append(
                    f"on trial states it answered {self._trial_outputs.flat[excess.argmax()]:.3g}, well outside "
                    "the bounds (if it answers in m/s and rad/s, give `action: command`)"
                )
        return "; ".join(notes)

    def act(self, states: np.ndarray) -> np.ndarray:
        """Return the actions. For a recurrent graph, each state is the first of its episode."""
        return self._step(states, self._no_memory(len(states)))[0]

    def act_with_memory(self, states: np.ndarray, slots: np.ndarray, memory: object) -> tuple[np.ndarray, object]:
        if not self._session.memory_size:
            return self.act(states), None
        values = self._no_memory(len(states))
        if isinstance(memory, _Memory):
            rows, earlier_rows = np.nonzero(slots[:, None] == memory.slots)
            values[rows] = memory.values[earlier_rows]
        actions, values = self._step(states, values)
        return actions, _Memory(slots.copy(), values)

    def predict(
        self,
        observation: ArrayLike,
        state: object = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = True,
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the actions and the recurrent state, if any, to pass in next time, as Stable-Baselines3 does."""
        first_actions, _ = super().predict(observation)  # This checks the observation, and shapes the answer.
        if not self._session.memory_size:
            return first_actions, None
        states = np.asarray(observation, np.float32).reshape(-1, self.state_size)
        memory = self._no_memory(len(states))
        if state is not None:
            if not isinstance(state, np.ndarray) or state.shape != memory.shape:
                raise InputError(f"The recurrent state must be what predict last returned, of shape {memory.shape}.")
            memory[:] = state
        if episode_start is not None:
            memory[np.broadcast_to(np.asarray(episode_start, bool), len(states))] = 0
        actions, memory = self._step(states, memory)
        return actions.reshape(first_actions.shape).astype(first_actions.dtype), memory

    def _step(self, states: np.ndarray, memory: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not len(states):
            return np.empty((0, self._profile.action_size), np.float32), memory
        try:
            outputs, memory = self._session.run(self.output, self._inputs(states), memory, self._rows)
        except Exception as error:  # onnxruntime's errors share no base.
            raise PolicyFailed(f"The ONNX graph failed: {error}") from error
        outputs = self._chosen_outputs(outputs)
        if self._profile.action != "discrete":
            return np.clip(outputs, *self._bounds).astype(np.float32), memory
        return outputs.astype(np.float32) if self._gives_row else chosen_rows(outputs), memory

    def _inputs(self, states: np.ndarray) -> np.ndarray:
        return self._normaliser.apply(states) if self._normaliser else states

    def _no_memory(self, rows: int) -> np.ndarray:
        return np.zeros((rows, self._session.memory_size))

    def _chosen_outputs(self, outputs: np.ndarray) -> np.ndarray:
        return outputs[:, list(self._profile.action_outputs)] if self._profile.action_outputs else outputs

    def _find_action_output(self) -> str:
        picks = self._profile.action_outputs
        count = self._profile.output_count
        is_discrete = self._profile.action == "discrete"
        for name, values in self._session.samples.items():
            if values.dtype.kind == "f" and (len(values) > max(picks) if picks else len(values) == count):
                return name
            if values.dtype.kind in "iu" and len(values) == 1 and is_discrete and not picks:
                return name
        if picks:
            expected = f"at least {max(picks) + 1} values, for action_outputs."
        elif is_discrete:
            expected = f"a score for each of the {count} rows of action_table, or a row's number as an integer."
        else:
            expected = (
                "an action of two values. If two of the values are the action, name them as `action_outputs`. "
                "If it chooses among commands, give `action: discrete` and an action_table."
            )
        sizes = listing((f"{name} of {len(values)}" for name, values in self._session.samples.items()), 4)
        raise CheckpointRejected(f"its outputs are {sizes}, expected {expected}")

    def _action_note(self) -> str:
        picks = self._profile.action_outputs
        subject = f"its output {self.output}" + (f" at {list(picks)}" if picks else "")
        if self._profile.action == "discrete":
            return f"{subject} {'is the chosen row' if self._gives_row else 'scores each row'}"
        if self._profile.action == "command":
            return f"{subject} is the action"
        spans = dict.fromkeys(f"[{lowest:g}, 1]" for lowest in self._bounds[0])
        return f"{subject}, clipped to {' and '.join(spans)}, is the action"

    def _run_trial(self, inputs: np.ndarray, rows: int) -> np.ndarray:
        """Return the output and the memory side by side. A recurrent graph takes two steps, so that it remembers."""
        outputs, memory = self._session.run(self.output, inputs, self._no_memory(len(inputs)), rows)
        if memory.size:
            outputs, memory = self._session.run(self.output, inputs, memory, rows)
        return np.hstack([outputs, memory])

    def _run_alone(self, inputs: np.ndarray) -> np.ndarray:
        return np.concatenate([self._run_trial(row[None], self._session.fewest_rows) for row in inputs])

    def _find_batch_fault(self, inputs: np.ndarray, alone: np.ndarray) -> str | None:
        """Say why a batch cannot be trusted. A row must be near its result alone, and not move with its neighbours."""
        half = len(inputs) // 2
        with_other_neighbours = inputs.copy()
        with_other_neighbours[1::2] = inputs[half:] * 2
        try:
            together = self._run_trial(inputs, self._rows)
            again = self._run_trial(with_other_neighbours, self._rows)
        except Exception:  # onnxruntime's errors share no base.
            return "it fails on a batch"
        tolerance = _COARSE_TOLERANCE if self._session.is_coarse else _TOLERANCE
        is_near = np.allclose(together, alone, tolerance, tolerance, equal_nan=True)
        if is_near and np.array_equal(together[::2], again[::2], equal_nan=True):
            return None
        return "a batch gives other actions than its single rows"

    def __reduce__(self) -> tuple[type[OnnxPolicy], tuple[bytes, Profile, Normaliser | None]]:
        return OnnxPolicy, (self._graph, self._profile, self._normaliser)
