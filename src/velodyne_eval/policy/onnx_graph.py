"""The checks that an ONNX graph must pass before onnxruntime runs it."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Callable

import numpy as np

from velodyne_eval.errors import Blocked, CheckpointRejected
from velodyne_eval.policy.network import Normaliser
from velodyne_eval.policy.onnx_policy import OnnxPolicy
from velodyne_eval.policy.onnx_session import BATCH, OWN_CODE
from velodyne_eval.task.profile import Profile

if TYPE_CHECKING:
    from onnx import ModelProto, NodeProto, TensorProto

_RANDOM_NODES = ("Random", "Multinomial", "Bernoulli")
_UNBOUNDED_NODES = ("Loop", "Scan", "If")  # They hold graphs of their own, whose time and memory cannot be checked.
_BOUNDING_NODES = ("Clip", "Min", "Max")
_BYTES_PER_VALUE = 4
_FREE_SIZE = 0  # What a dimension without a fixed size reads as.


def admit_graph(
    data: bytes,
    profile: Profile,
    read_beside: Callable[[str], bytes],
    max_bytes: int,
    normaliser: Normaliser | None = None,
) -> OnnxPolicy:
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
        _embed_and_check_weights(model, read_beside, max_bytes)
        _check_nodes(model)
        _check_memory(model, max_bytes)
        return OnnxPolicy(model.SerializeToString(), profile, normaliser)
    except CheckpointRejected:
        raise
    except Exception as error:
        raise CheckpointRejected(f"it is corrupt, or onnxruntime cannot run it ({str(error)[:200]}).") from error


def _check_nodes(model: ModelProto) -> None:
    nodes = list(model.graph.node)
    for function in model.functions:
        nodes.extend(function.node)
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    constants.update({node.output[0]: node.attribute[0].t for node in nodes if node.op_type == "Constant"})
    for node in nodes:
        if _drops_at_random(node, constants):
            raise CheckpointRejected("it draws random numbers (Dropout in training mode). Export it after eval().")
        if node.op_type == "BatchNormalization" and any(node.output[1:]):
            raise CheckpointRejected("it has BatchNormalization in training mode. Export it after eval().")
        if node.op_type.startswith(_RANDOM_NODES):
            raise CheckpointRejected(f"it draws random numbers ({node.op_type}). Export the deterministic policy.")
        if node.op_type in _UNBOUNDED_NODES:
            raise CheckpointRejected(f"it has a {node.op_type} node, whose time cannot be bounded. {OWN_CODE}")


def _drops_at_random(node: NodeProto, constants: dict[str, TensorProto]) -> bool:
    """Say whether a node is a Dropout, unless its ratio or its training mode is a constant zero."""
    from onnx import numpy_helper

    if node.op_type != "Dropout" or not any(node.input[2:]):
        return False
    return all(name not in constants or numpy_helper.to_array(constants[name]).any() for name in node.input[1:])


def _embed_and_check_weights(model: ModelProto, read_beside: Callable[[str], bytes], max_bytes: int) -> None:
    """Copy into the model the weights that lie in other files, and reject weights that are too large or not finite."""
    from onnx import external_data_helper, numpy_helper

    nodes = model.graph.node
    constants = [(node.output[0], each.t) for node in nodes for each in node.attribute if each.HasField("t")]
    operands = {name for node in nodes if node.op_type not in _BOUNDING_NODES for name in node.input}
    total_bytes = 0
    for name, tensor in [*((each.name, each) for each in model.graph.initializer), *constants]:
        if external_data_helper.uses_external_data(tensor):
            place = external_data_helper.ExternalDataInfo(tensor)
            from_offset = memoryview(read_beside(place.location))[place.offset :]
            tensor.raw_data = from_offset[: place.length].tobytes()
            tensor.data_location = tensor.DEFAULT
            del tensor.external_data[:]
        total_bytes += len(tensor.raw_data)
        if total_bytes > max_bytes:
            raise CheckpointRejected(f"its weights are above the limit of {max_bytes:,} bytes.")
        if _has_diverged(numpy_helper.to_array(tensor), is_bound=name not in operands):
            raise CheckpointRejected(f"{name} has non-finite values (NaN or infinity): its training diverged.")


def _has_diverged(values: np.ndarray, is_bound: bool) -> bool:
    if values.dtype.kind != "f":
        return False
    if is_bound or values.size == 1:  # An infinity may be meant, as the open end of a clip.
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
