"""Read a safetensors file: the length of its index, the index as JSON, and then each tensor's values in turn."""

from __future__ import annotations

import json
import math
from typing import NamedTuple

from velodyne_eval.errors import CheckpointRejected
from velodyne_eval.policy.torch_file import Saved, Storage, Tensor, corrupt_file, without_compile_prefix
from velodyne_eval.text import natural_order

_LENGTH_BYTES = 8
_MAX_INDEX_BYTES = 1 << 20
_MAX_AXES = 32
_KINDS = {"F32": "Float", "F64": "Double", "F16": "Half", "BF16": "BFloat16"}  # No other type is ever read.


class _Entry(NamedTuple):
    start: int
    stop: int
    key: str
    kind: str
    shape: tuple[int, ...]


def is_safetensors(data: bytes) -> bool:
    """Tell by the upper half of the length, and the brace after it. The format has no magic number."""
    return data[4 : _LENGTH_BYTES + 1] == b"\0\0\0\0{"


def read_safetensors(data: bytes) -> Saved:
    """Read a file that `inspect_container` has let through, or raise `CheckpointRejected`."""
    index_bytes = int.from_bytes(data[:_LENGTH_BYTES], "little")
    values_start = _LENGTH_BYTES + index_bytes
    if values_start > len(data):
        raise corrupt_file("its index ends early")
    if index_bytes > _MAX_INDEX_BYTES:
        raise CheckpointRejected(f"its index has {index_bytes:,} bytes, above the limit of {_MAX_INDEX_BYTES:,}.")
    try:
        index = json.loads(data[_LENGTH_BYTES:values_start])
        entries = [_entry(key, fields) for key, fields in index.items() if key != "__metadata__"]
        tensors = _tensors(entries, data[values_start:])
    except (ValueError, RecursionError) as error:
        raise corrupt_file(str(error)[:120]) from error
    # The format does not keep the order in which the layers were made.
    return Saved(without_compile_prefix({key: tensors[key] for key in sorted(tensors, key=natural_order)}), None)


def _entry(key: str, fields: object) -> _Entry:
    if not isinstance(fields, dict) or not isinstance(fields.get("dtype"), str):
        raise ValueError(f"{key} has no type")
    start, stop = _counts(fields.get("data_offsets"))
    kind = _KINDS.get(fields["dtype"], fields["dtype"][:20].upper())
    return _Entry(start, stop, key, kind, _counts(fields.get("shape")))


def _counts(given: object) -> tuple[int, ...]:
    if isinstance(given, list) and len(given) <= _MAX_AXES and all(type(item) is int and item >= 0 for item in given):
        return tuple(given)
    raise ValueError("a tensor is malformed")


def _tensors(entries: list[_Entry], values: bytes) -> dict[str, Tensor]:
    """Share out the values, which the entries must cover without a gap or an overlap."""
    tensors = {}
    position = 0
    for start, stop, key, kind, shape in sorted(entries):
        if start != position or stop < start:
            raise ValueError(f"{key} lies at bytes {start} to {stop}, expected it to begin at {position}")
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        tensor = Tensor(Storage(kind, "", values[start:stop]), 0, shape, strides)
        if tensor.is_float and stop - start != math.prod(shape) * tensor.storage.dtype.itemsize:
            raise ValueError(f"the {stop - start} bytes of {key} do not fit its shape, {list(shape)}")
        tensors[key] = tensor
        position = stop
    if position != len(values):
        raise ValueError(f"it has {len(values):,} bytes of values, expected {position:,}")
    return tensors
