"""Read what `torch.save` wrote, as numpy arrays, without running any of its code.

torch's own loader takes longer to import than a thousand episodes take to play, and its `weights_only` guard is sound
only from 2.10. Here a pickle can name nothing but tensors and dicts, and is given our own stand-ins for those.
"""

from __future__ import annotations

import io
import pickle
import re
import zipfile
from collections import OrderedDict
from dataclasses import dataclass
from typing import BinaryIO, Iterable, NamedTuple, Sequence

import numpy as np

from velodyne_eval.errors import CheckpointRejected
from velodyne_eval.policy.inert_pickle import BoundedUnpickler

# numpy's type for each kind of storage. It has no bfloat16, which is the upper half of a float32.
_DTYPES = {"Float": "<f4", "Double": "<f8", "Half": "<f2", "BFloat16": "<u2", "Long": "<i8", "Int": "<i4", "Bool": "?"}
_FLOAT_KINDS = ("Float", "Double", "Half", "BFloat16")
_STORAGE_CLASSES = {f"torch.{kind}Storage": kind for kind in _DTYPES}
_LEGACY_PREAMBLE_PICKLES = 3  # The magic number, the version and the system.
_LEGACY_COUNT_BYTES = 8
_COMPILE_PREFIX = re.compile(r"(?<![^.])_orig_mod\.")


class _Sealed:
    """A base for objects whose attributes a pickle may not set."""

    def __setstate__(self, state: object) -> None:
        raise pickle.UnpicklingError("it alters a tensor")


@dataclass
class _Storage(_Sealed):
    kind: str
    device: str
    data: bytes = b""

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(_DTYPES[self.kind])


@dataclass
class Tensor(_Sealed):
    """A view of a storage. Its values are read only on request, because a tiny file can hold a view of any size."""

    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def is_float(self) -> bool:
        return self.storage.kind in _FLOAT_KINDS

    def values(self) -> np.ndarray:
        """Return the values as float32."""
        if not self.storage.data:  # numpy checks that a view lies within its storage, unless that is empty.
            raise ValueError("its storage is empty")
        dtype = self.storage.dtype
        byte_strides = [stride * dtype.itemsize for stride in self.strides]
        values = np.ndarray(self.shape, dtype, self.storage.data, self.offset * dtype.itemsize, byte_strides)
        if self.storage.kind == "BFloat16":
            values = (values.astype(np.uint32) << 16).view(np.float32)
        with np.errstate(over="ignore", invalid="ignore"):
            return np.array(values, np.float32, order="C")


class Saved(NamedTuple):
    """What was given to `torch.save`, with a `Tensor` for each tensor, and the devices that those were on."""

    content: object
    device: str | None


def deserialise(data: bytes) -> Saved:
    """Read a file that `inspect_container` has let through, or raise `CheckpointRejected`."""
    storages: dict[object, _Storage] = {}
    try:
        content = _read_zip(data, storages) if data.startswith(b"PK") else _read_legacy(data, storages)
        devices = sorted({storage.device for storage in storages.values()})
        return Saved(_without_compile_prefix(content), ", ".join(devices) or None)
    except CheckpointRejected:
        raise
    except Exception as error:  # A damaged pickle can raise anything.
        raise corrupt_file(str(error)[:120] or type(error).__name__) from error


def corrupt_file(cause: str) -> CheckpointRejected:
    """Return the rejection of a file that cannot be read to its end."""
    return CheckpointRejected(f"it is corrupt or cut short ({cause}). Save or copy it again.")


def member_name(member: zipfile.ZipInfo) -> str:
    """Return a zip member's name as torch matches it: in lower case, and without the folder that holds them all."""
    return member.filename.partition("/")[2].lower()


def _rebuild_tensor(storage: object, offset: int, shape: Iterable[int], strides: Iterable[int]) -> Tensor:
    numbers = [offset, *shape, *strides]
    if not isinstance(storage, _Storage) or not all(isinstance(number, int) and number >= 0 for number in numbers):
        raise pickle.UnpicklingError("a tensor is malformed")
    return Tensor(storage, offset, tuple(shape), tuple(strides))


class _TensorUnpickler(BoundedUnpickler):
    def __init__(self, file: BinaryIO, storages: dict[object, _Storage]) -> None:
        super().__init__(file)
        self._storages = storages

    def find_class(self, module: str, name: str) -> object:
        """Return our stand-in for a name. Each function is new, because a pickle can alter what it is given."""
        full_name = f"{module}.{name}"
        if full_name == "collections.OrderedDict":
            return lambda: OrderedDict()
        if full_name == "torch._utils._rebuild_parameter":
            return lambda tensor, *_: tensor
        if full_name == "torch._utils._rebuild_tensor_v2":
            return lambda storage, offset, shape, strides, *_: _rebuild_tensor(storage, offset, shape, strides)
        if full_name in _STORAGE_CLASSES:
            return _STORAGE_CLASSES[full_name]
        raise CheckpointRejected(
            f"it holds a non-tensor object, {full_name[:100]}, as a whole model or a wrapped training "
            "checkpoint does, and loading that could run code. Save actor.state_dict() alone."
        )

    def persistent_load(self, reference: Sequence[object]) -> _Storage:
        """Return the storage that the pickle refers to. Its bytes come later in the file."""
        _tag, kind, key, device, *size_and_view = reference
        is_view = any(size_and_view[1:])  # Only very old versions of torch saved views of storages.
        if not isinstance(kind, str) or kind not in _DTYPES or not isinstance(device, str) or is_view:
            raise pickle.UnpicklingError("a storage is malformed")
        return self._storages.setdefault(key, _Storage(kind, device))


def _read_zip(data: bytes, storages: dict[object, _Storage]) -> object:
    archive = zipfile.ZipFile(io.BytesIO(data))
    members = {member_name(member): member for member in archive.infolist()}
    if not any(member.CRC for member in members.values()):  # Checksums are optional, and are then written as zeros.
        for member in members.values():
            del member.CRC
    if "byteorder" in members and archive.read(members["byteorder"]) != b"little":
        raise CheckpointRejected("it was saved on a big-endian machine. Load and save it on this one.")
    index = io.BytesIO(archive.read(members["data.pkl"]))
    content = _TensorUnpickler(index, storages).load()
    for key, storage in storages.items():
        storage.data = archive.read(members.pop(f"data/{key}"))
    return content


def _read_legacy(data: bytes, storages: dict[object, _Storage]) -> object:
    file = io.BytesIO(data)
    for _ in range(_LEGACY_PREAMBLE_PICKLES):
        _TensorUnpickler(file, storages).load()
    content = _TensorUnpickler(file, storages).load()
    storage_keys = _TensorUnpickler(file, storages).load()
    for key in storage_keys:
        storage = storages[key]
        count = int.from_bytes(file.read(_LEGACY_COUNT_BYTES), "little")
        size_bytes = count * storage.dtype.itemsize
        storage.data = file.read(size_bytes)
        if len(storage.data) < size_bytes:
            raise EOFError("its values end early")
    return content


def _without_compile_prefix(content: object) -> object:
    """Remove the `_orig_mod.` that `torch.compile` puts into the keys of what it wraps: the actor, or one layer."""
    if not isinstance(content, dict):
        return content
    as_saved = dict(dict.items(content))  # Without whatever attributes the pickle has set.
    renamed = {_COMPILE_PREFIX.sub("", str(key)): value for key, value in as_saved.items()}
    if len(renamed) < len(as_saved):
        return as_saved  # With both spellings of a key, one is an extra key.
    return renamed
