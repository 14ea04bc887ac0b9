"""An ONNX graph from states to normalised actions, run by onnxruntime."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Callable

import numpy as np

from velodyne_eval.errors import Blocked, CheckpointRejected, PolicyFailed
from velodyne_eval.policy.architecture import require_inputs
from velodyne_eval.policy.base import ACTION_SIZE, Policy
from velodyne_eval.task.profile import Profile
from velodyne_eval.text import listing

if TYPE_CHECKING:
    from onnx import ModelProto

BATCH = 64  # Every call has this many rows, because another number may sum in another order.
_RANDOM_NODES = ("Random", "Multinomial", "Bernoulli")
_UNBOUNDED_NODES = ("Loop", "Scan", "If")  # They hold graphs of their own, whose time and memory cannot be checked.
_OWN_CODE = "Load it in your own code (--policy FILE.py:NAME)."
_INPUT_TYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(float16)": np.float16}
_LOG_ONLY_FATAL_ERRORS = 4
_BYTES_PER_VALUE = 4
_FREE_SIZE = 0  # What a dimension without a fixed size reads as.


class OnnxPolicy(Policy):
    """A graph whose first output of two values is the action.

    The action is clipped, because Stable-Baselines3 does that outside the graph that it exports.
    """

    def __init__(self, graph: bytes, profile: Profile) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # Threads would not survive a fork.
        options.inter_op_num_threads = 1
        options.log_severity_level = _LOG_ONLY_FATAL_ERRORS
        self._graph = graph
        self._profile = profile
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])

        inputs = self._session.get_inputs()
        if len(inputs) != 1 or len(inputs[0].shape) not in (1, 2) or inputs[0].type not in _INPUT_TYPES:
            described = listing((f"{graph_input.name} {graph_input.shape}" for graph_input in inputs), 4)
            raise CheckpointRejected(f"its inputs are {described}, expected one state of floats a row. {_OWN_CODE}")
        self._input = inputs[0]
        *batch_shape, input_size = self._input.shape  # A size is a name, or None, if the graph leaves it free.
        if isinstance(input_size, int):
            require_inputs(input_size, profile)
        self.state_size = profile.state_size
        self._batch_shape = [size if isinstance(size, int) else BATCH for size in batch_shape]
        self._rows = math.prod(self._batch_shape)
        self.output = self._find_action_output()

    def act(self, states: np.ndarray) -> np.ndarray:
        missing_rows = -len(states) % self._rows
        padded = np.pad(states, ((0, missing_rows), (0, 0)), "edge")
        batches = [padded[start : start + self._rows] for start in range(0, len(padded), self._rows)]
        try:
            results = [self._run(batch, [self.output])[0] for batch in batches]
        except Exception as error:  # onnxruntime's errors share no base.
            raise PolicyFailed(f"The ONNX graph failed: {error}") from error
        actions = np.reshape(results, (-1, ACTION_SIZE))[: len(states)]
        return np.clip(actions, -1, 1).astype(np.float32)

    def _find_action_output(self) -> str:
        names: list[str] = [output.name for output in self._session.get_outputs()]
        results = self._run(np.ones((self._rows, self.state_size)), names)
        for name, values in zip(names, results):
            if np.size(values) == ACTION_SIZE * self._rows:
                return name
        raise CheckpointRejected("none of its outputs is an action of two values.")

    def _run(self, states: np.ndarray, output_names: list[str]) -> list[np.ndarray]:
        values = states.astype(_INPUT_TYPES[self._input.type]).reshape(*self._batch_shape, self.state_size)
        return self._session.run(output_names, {self._input.name: values})

    def __reduce__(self) -> tuple[type[OnnxPolicy], tuple[bytes, Profile]]:
        return OnnxPolicy, (self._graph, self._profile)


def admit_graph(data: bytes, profile: Profile, read_beside: Callable[[str], bytes], max_bytes: int) -> OnnxPolicy:
    """Check a graph and return it as a policy, or raise `CheckpointRejected`.

    `read_beside` gives a file of the graph's own folder, where torch's exporter leaves the weights.
    """
    try:
        import onnx
        import onnxruntime  # noqa: F401
    except ImportError as error:
        raise Blocked(f'An ONNX file needs {error.name}. In a clone, run: pip install ".[onnx]"') from error
    try:
        model = onnx.load_model_from_string(data)
        _check_nodes(model)
        _embed_and_check_weights(model, read_beside, max_bytes)
        _check_memory(model, max_bytes)
        return OnnxPolicy(model.SerializeToString(), profile)
    except CheckpointRejected:
        raise
    except Exception as error:
        raise CheckpointRejected(f"it is corrupt, or onnxruntime cannot run it ({str(error)[:200]}).") from error


def _check_nodes(model: ModelProto) -> None:
    nodes = list(model.graph.node)
    for function in model.functions:
        nodes.extend(function.node)
    for node in nodes:
        if node.op_type.startswith(_RANDOM_NODES):
            raise CheckpointRejected(f"it draws random numbers ({node.op_type}). Export the deterministic policy.")
        if node.op_type in _UNBOUNDED_NODES:
            raise CheckpointRejected(f"it has a {node.op_type} node, whose time cannot be bounded. {_OWN_CODE}")


def _embed_and_check_weights(model: ModelProto, read_beside: Callable[[str], bytes], max_bytes: int) -> None:
    """Copy into the model the weights that lie in other files, and reject weights that are too large or not finite."""
    from onnx import external_data_helper, numpy_helper

    constants = [attribute.t for node in model.graph.node for attribute in node.attribute if attribute.HasField("t")]
    total_bytes = 0
    for tensor in [*model.graph.initializer, *constants]:
        if external_data_helper.uses_external_data(tensor):
            place = external_data_helper.ExternalDataInfo(tensor)
            from_offset = memoryview(read_beside(place.location))[place.offset :]
            tensor.raw_data = from_offset[: place.length].tobytes()
            tensor.data_location = tensor.DEFAULT
            del tensor.external_data[:]
        total_bytes += len(tensor.raw_data)
        if total_bytes > max_bytes:
            raise CheckpointRejected(f"its weights are above the limit of {max_bytes:,} bytes.")
        if _has_diverged(numpy_helper.to_array(tensor)):
            raise CheckpointRejected(f"{tensor.name} has non-finite values (NaN or infinity): its training diverged.")


def _has_diverged(values: np.ndarray) -> bool:
    if values.dtype.kind != "f":
        return False
    if values.size == 1:  # A single infinity may be meant, as the open end of a clip.
        return bool(np.isnan(values).any())
    return not np.isfinite(values).all()


def _check_memory(model: ModelProto, max_bytes: int) -> None:
    """Reject a graph that declares too large a tensor, as a tiny graph can."""
    from onnx import shape_inference

    graph = shape_inference.infer_shapes(model, data_prop=True).graph
    for value in [*graph.input, *graph.value_info, *graph.output]:
        sizes = [dimension.dim_value for dimension in value.type.tensor_type.shape.dim]
        count = math.prod(size for size in sizes if size != _FREE_SIZE)
        if _FREE_SIZE in sizes:
            count *= BATCH
        if count * _BYTES_PER_VALUE > max_bytes:
            raise CheckpointRejected(f"its tensor {value.name} is above the limit of {max_bytes:,} bytes.")
