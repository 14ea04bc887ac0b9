"""What the inputs and outputs of an ONNX graph stand for, and how to run it on rows of states."""

from __future__ import annotations

import math
import re
from typing import NamedTuple, Sequence

import numpy as np

from velodyne_eval.errors import CheckpointRejected
from velodyne_eval.policy.architecture import require_inputs
from velodyne_eval.task.profile import Profile
from velodyne_eval.text import listing

BATCH = 64  # Every call has the same number of rows, because another number may sum in another order.
OWN_CODE = "Load it in your own code (--policy FILE.py:NAME)."
_INPUT_TYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(float16)": np.float16}
_LOG_ONLY_FATAL_ERRORS = 4
_BEFORE_OR_AFTER = re.compile(r"(input|output|initial|prev|next|new|in|out)|(?<=^[hc])[01nt]$")


class _Input(NamedTuple):
    """An input of the graph. Its rows lie along one axis, unless it takes only a single row."""

    name: str
    kind: str
    sizes: tuple[int, ...]  # For one row.
    row_axis: int | None

    def shape(self, rows: int) -> tuple[int, ...]:
        return tuple(rows if axis == self.row_axis else size for axis, size in enumerate(self.sizes))

    def packed(self, values: np.ndarray) -> np.ndarray:
        """Lay rows of values out as the graph takes them."""
        axis = self.row_axis or 0
        others = self.sizes if self.row_axis is None else self.sizes[:axis] + self.sizes[axis + 1 :]
        laid_out = np.moveaxis(values.reshape(len(values), *others), 0, axis).reshape(self.shape(len(values)))
        return np.ascontiguousarray(laid_out, _INPUT_TYPES[self.kind])

    def unpacked(self, values: np.ndarray, rows: int) -> np.ndarray:
        """Undo `packed`."""
        return np.moveaxis(values.reshape(self.shape(rows)), self.row_axis or 0, 0).reshape(rows, -1)


class Session:
    """A graph that takes a state and, if it is recurrent, further inputs that some of its outputs renew.

    Those inputs are its *memory*, which is kept as one row of values for each episode.
    """

    def __init__(self, graph: bytes, profile: Profile) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # Threads would not survive a fork.
        options.inter_op_num_threads = 1
        options.log_severity_level = _LOG_ONLY_FATAL_ERRORS
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])

        inputs = self._session.get_inputs()  # A size is a name, or None, if the graph leaves it free.
        described = listing((f"{each.name} {each.shape}" for each in inputs), 4)
        unfit = CheckpointRejected(
            f"its inputs are {described}, expected one state of floats a row, "
            f"and otherwise only a recurrent state that an output of the same shape renews. {OWN_CODE}"
        )
        if not inputs or any(not each.shape or each.type not in _INPUT_TYPES for each in inputs):
            raise unfit
        state = next((each for each in inputs if each.shape[-1] == profile.state_size), inputs[0])
        *leading, width = state.shape
        fixed_rows = math.prod(size for size in leading if isinstance(size, int))
        if len(leading) > 1 and (len(inputs) == 1 or fixed_rows > 1):
            raise unfit
        self.fixed_rows = fixed_rows if all(isinstance(size, int) for size in leading) else None
        self.fewest_rows = self.fixed_rows or 1
        self.is_coarse = state.type == "tensor(float16)"
        state_shape = [*leading, width if isinstance(width, int) else profile.state_size]
        self._state = self._input(state.name, state.type, state_shape)
        self._memories = [self._input(each.name, each.type, each.shape) for each in inputs if each is not state]
        self._memory_ends = np.cumsum([0, *(math.prod(each.sizes) for each in self._memories)])
        self.memory_size = int(self._memory_ends[-1])
        if not self._memories:
            require_inputs(state_shape[-1], profile)

        names: list[str] = [output.name for output in self._session.get_outputs()]
        rows = self.fewest_rows
        feed = self._feed(np.ones((rows, state_shape[-1])), np.zeros((rows, self.memory_size)))
        results = dict(zip(names, map(np.asarray, self._session.run(names, feed))))
        self.renewals = self._match_memories(results)
        if len(self.renewals) < len(self._memories) or len(self.renewals) == len(names):
            raise unfit
        require_inputs(state_shape[-1], profile)
        # One row of each output that may be the action.
        self.samples = {
            name: values.reshape(rows, -1)[0]
            for name, values in results.items()
            if name not in self.renewals.values() and values.size and values.size % rows == 0
        }

    def run(self, output: str, states: np.ndarray, memory: np.ndarray, rows: int) -> tuple[np.ndarray, np.ndarray]:
        """Return an output and the new memory for each state, from calls of this many rows."""
        count = len(states)
        outputs = []
        memories = []
        for start in range(0, count, rows):
            chosen = np.minimum(np.arange(start, start + rows), count - 1)  # The last state fills the last call.
            feed = self._feed(states[chosen], memory[chosen])
            values, *renewed = self._session.run([output, *self.renewals.values()], feed)
            outputs.append(np.reshape(values, (rows, len(self.samples[output]))))
            parts = [each.unpacked(part, rows) for each, part in zip(self._memories, renewed)]
            memories.append(np.hstack([np.empty((rows, 0)), *parts]))
        return np.concatenate(outputs)[:count], np.concatenate(memories)[:count]

    def _input(self, name: str, kind: str, shape: Sequence[object]) -> _Input:
        """Find an input's rows on its first free axis, or else on the last but one, where an LSTM has them too."""
        free_axes = [axis for axis, size in enumerate(shape) if not isinstance(size, int)]
        full_axes = [axis for axis, size in enumerate(shape[:-1]) if size == self.fixed_rows]
        row_axis = next(iter(free_axes + full_axes[::-1]), None)
        sizes = [size if isinstance(size, int) and axis != row_axis else 1 for axis, size in enumerate(shape)]
        return _Input(name, kind, tuple(sizes), row_axis)

    def _feed(self, states: np.ndarray, memory: np.ndarray) -> dict[str, np.ndarray]:
        feed = {self._state.name: self._state.packed(states)}
        for each, start, stop in zip(self._memories, self._memory_ends, self._memory_ends[1:]):
            feed[each.name] = each.packed(memory[:, start:stop])
        return feed

    def _match_memories(self, results: dict[str, np.ndarray]) -> dict[str, str]:
        """Return the output that renews each memory: the one of its shape that is named alike, or else by order."""
        renewals: dict[str, str] = {}
        for by_name in (True, False):
            for each in reversed(self._memories):
                fitting = [
                    name
                    for name, values in results.items()
                    if values.shape == each.shape(self.fewest_rows) and name not in renewals.values()
                ]
                if by_name:
                    fitting = [name for name in fitting if _stem(name) == _stem(each.name)]
                if fitting:
                    renewals.setdefault(each.name, fitting[-1])
        return {each.name: renewals[each.name] for each in self._memories if each.name in renewals}


def _stem(name: str) -> str:
    """Return what `h_in`, `h0`, `next_h` and `hn` have in common."""
    return "".join(_BEFORE_OR_AFTER.sub("", word) for word in re.split(r"[\W_]+", name.lower()))
