"""An ONNX graph from states to normalised actions, run by onnxruntime."""

from __future__ import annotations

import math
from typing import Any, Callable

import numpy as np

from velodyne_eval.errors import Blocked, CheckpointRejected, PolicyFailed
from velodyne_eval.policy.architecture import require_inputs
from velodyne_eval.policy.base import Policy
from velodyne_eval.task.profile import Profile
from velodyne_eval.text import listing

BATCH = 64  # Every call has so many rows, because another number may sum in another order.
_RANDOM = ("Random", "Multinomial", "Bernoulli")
_UNBOUNDED = ("Loop", "Scan", "If")  # They hold graphs of their own, whose time and memory cannot be checked.
_OWN_CODE = "Load it in your own code (--policy FILE.py:NAME)."
_FLOATS = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(float16)": np.float16}


class OnnxPolicy(Policy):
    """The first output of two values is the action. It is clipped, as Stable-Baselines3 does outside its export."""

    def __init__(self, graph: bytes) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1  # Threads would not survive a fork.
        options.log_severity_level = 4
        self._graph, self._session = graph, onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        inputs = self._session.get_inputs()
        if len(inputs) != 1 or len(inputs[0].shape) not in (1, 2) or inputs[0].type not in _FLOATS:
            found = listing((f"{each.name} {each.shape}" for each in inputs), 4)
            raise CheckpointRejected(f"its inputs are {found}, expected one state of floats a row. {_OWN_CODE}")
        self._input, (*batch, self.state_size) = inputs[0], inputs[0].shape
        self._batch = [size if isinstance(size, int) else BATCH for size in batch]
        self.output: str | None = None

    def choose_output(self, profile: Profile) -> None:
        if isinstance(self.state_size, int):
            require_inputs(self.state_size, profile)
        self.state_size, rows = profile.state_size, math.prod(self._batch)
        results = zip(self._session.get_outputs(), self._run(np.ones((rows, self.state_size))))
        self.output = next((each.name for each, values in results if np.size(values) == 2 * rows), None)
        if self.output is None:
            raise CheckpointRejected("none of its outputs is an action of two values.")

    def act(self, states: np.ndarray) -> np.ndarray:
        rows = math.prod(self._batch)
        padded = np.pad(states, ((0, -len(states) % rows), (0, 0)), "edge")
        try:
            actions = [self._run(padded[start : start + rows])[0] for start in range(0, len(padded), rows)]
        except Exception as error:  # onnxruntime's errors share no base.
            raise PolicyFailed(f"The ONNX graph failed: {error}") from error
        return np.clip(np.reshape(actions, (-1, 2))[: len(states)], -1, 1).astype(np.float32)

    def _run(self, states: np.ndarray) -> Any:
        values = states.astype(_FLOATS[self._input.type]).reshape(*self._batch, self.state_size)
        return self._session.run(self.output and [self.output], {self._input.name: values})

    def __reduce__(self) -> tuple[Any, ...]:
        return OnnxPolicy, (self._graph,), {"state_size": self.state_size, "output": self.output}


def admit_graph(data: bytes, profile: Profile, read_beside: Callable[[str], bytes], max_bytes: int) -> OnnxPolicy:
    """`read_beside` gives a file of the graph's own folder, where torch's exporter leaves the weights."""
    try:
        import onnx
        import onnxruntime  # noqa: F401
    except ImportError as error:
        raise Blocked(f'An ONNX file needs {error.name}. In a clone, run: pip install ".[onnx]"') from error
    try:
        model = onnx.load_model_from_string(data)
        _check_nodes(model)
        _check_tensors(model, read_beside, max_bytes)
        _check_memory(model, max_bytes)
        policy = OnnxPolicy(model.SerializeToString())
        policy.choose_output(profile)
    except CheckpointRejected:
        raise
    except Exception as error:
        raise CheckpointRejected(f"it is corrupt, or onnxruntime cannot run it ({str(error)[:200]}).") from error
    return policy


def _check_nodes(model: Any) -> None:
    for node in (*model.graph.node, *(each for function in model.functions for each in function.node)):
        if node.op_type.startswith(_RANDOM):
            raise CheckpointRejected(f"it draws random numbers ({node.op_type}). Export the deterministic policy.")
        if node.op_type in _UNBOUNDED:
            raise CheckpointRejected(f"it has a {node.op_type} node, whose time cannot be bounded. {_OWN_CODE}")


def _check_tensors(model: Any, read_beside: Callable[[str], bytes], max_bytes: int) -> None:
    from onnx import external_data_helper, numpy_helper

    constants = [each.t for node in model.graph.node for each in node.attribute if each.HasField("t")]
    room = max_bytes
    for tensor in (*model.graph.initializer, *constants):
        if external_data_helper.uses_external_data(tensor):
            place = external_data_helper.ExternalDataInfo(tensor)
            tensor.raw_data = memoryview(read_beside(place.location))[place.offset :][: place.length].tobytes()
            tensor.data_location = tensor.DEFAULT
            del tensor.external_data[:]
        room -= len(tensor.raw_data)
        if room < 0:
            raise CheckpointRejected(f"its weights are above the limit of {max_bytes:,} bytes.")
        values = numpy_helper.to_array(tensor)
        if values.dtype.kind == "f" and (np.isnan(values).any() or (values.size > 1 and np.isinf(values).any())):
            raise CheckpointRejected(f"{tensor.name} has non-finite values (NaN or infinity): its training diverged.")


def _check_memory(model: Any, max_bytes: int) -> None:
    """A tiny graph can ask for a tensor of any size."""
    from onnx import shape_inference

    graph = shape_inference.infer_shapes(model, data_prop=True).graph
    for value in (*graph.input, *graph.value_info, *graph.output):
        sizes = [each.dim_value for each in value.type.tensor_type.shape.dim]
        if 4 * math.prod(filter(None, sizes)) * (BATCH if 0 in sizes else 1) > max_bytes:
            raise CheckpointRejected(f"its tensor {value.name} is above the limit of {max_bytes:,} bytes.")
