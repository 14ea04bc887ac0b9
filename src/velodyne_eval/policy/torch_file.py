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
from typing import Any, BinaryIO

import numpy as np

from velodyne_eval.errors import CheckpointRejected
from velodyne_eval.policy.inert_pickle import BoundedUnpickler

_KINDS = {"Float": "<f4", "Double": "<f8", "Half": "<f2", "BFloat16": "<u2", "Long": "<i8", "Int": "<i4", "Bool": "?"}
_LEGACY_PREAMBLE = 3  # Pickles: the magic number, the version and the system.


class _Sealed:
    def __setstate__(self, state: Any) -> None:
        raise pickle.UnpicklingError("it alters a tensor")


@dataclass
class _Storage(_Sealed):
    kind: str
    device: str
    data: bytes = b""


@dataclass
class Tensor(_Sealed):
    """Not yet read: a tiny file can hold a view of any size."""

    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def is_float(self) -> bool:
        return self.storage.kind in ("Float", "Double", "Half", "BFloat16")

    def values(self) -> np.ndarray:
        """As float32. numpy checks that the view lies within its storage, unless that is empty."""
        if not self.storage.data:
            raise ValueError("its storage is empty")
        kind = np.dtype(_KINDS[self.storage.kind])
        steps = [stride * kind.itemsize for stride in self.strides]
        values = np.ndarray(self.shape, kind, self.storage.data, self.offset * kind.itemsize, steps)
        if self.storage.kind == "BFloat16":
            values = (values.astype(np.uint32) << 16).view(np.float32)
        with np.errstate(over="ignore", invalid="ignore"):
            return np.array(values, np.float32, order="C")


def _tensor(storage: Any, offset: Any, shape: Any, strides: Any) -> Tensor:
    numbers = offset, *shape, *strides
    if not (isinstance(storage, _Storage) and all(isinstance(each, int) and each >= 0 for each in numbers)):
        raise pickle.UnpicklingError("a tensor is malformed")
    return Tensor(storage, offset, tuple(shape), tuple(strides))


class _Unpickler(BoundedUnpickler):
    def __init__(self, file: BinaryIO, storages: dict[str, _Storage]) -> None:
        super().__init__(file)
        self._storages = storages

    def find_class(self, module: str, name: str) -> Any:
        stand_ins = {
            "collections.OrderedDict": lambda: OrderedDict(),
            "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
            "torch._utils._rebuild_tensor_v2": lambda *arguments: _tensor(*arguments[:4]),
            **{f"torch.{kind}Storage": kind for kind in _KINDS},
        }
        if f"{module}.{name}" not in stand_ins:
            raise CheckpointRejected(
                f"it holds a non-tensor object, {f'{module}.{name}'[:100]}, as a whole model or a wrapped training "
                "checkpoint does, and loading that could run code. Save actor.state_dict() alone."
            )
        return stand_ins[f"{module}.{name}"]

    def persistent_load(self, saved: Any) -> _Storage:
        _, kind, key, device = saved[:4]
        if kind not in _KINDS or not isinstance(device, str) or any(saved[5:]):
            raise pickle.UnpicklingError("a storage is malformed")
        return self._storages.setdefault(key, _Storage(kind, device))


def deserialise(data: bytes) -> tuple[Any, str | None]:
    """What an inspected container holds, and the device that it was saved from."""
    storages: dict[str, _Storage] = {}
    try:
        content = _read_zip(data, storages) if data.startswith(b"PK") else _read_legacy(data, storages)
        return _uncompiled(content), ", ".join(sorted({each.device for each in storages.values()})) or None
    except CheckpointRejected:
        raise
    except Exception as error:  # A damaged pickle can raise anything.
        cause = str(error)[:120] or type(error).__name__
        raise CheckpointRejected(f"it is corrupt or cut short ({cause}). Save or copy it again.") from error


def _read_zip(data: bytes, storages: dict[str, _Storage]) -> Any:
    archive = zipfile.ZipFile(io.BytesIO(data))
    members = {member.filename.partition("/")[2].lower(): member for member in archive.infolist()}
    if not any(member.CRC for member in members.values()):  # Checksums are optional, and are then written as zeros.
        for member in members.values():
            del member.CRC
    if "byteorder" in members and archive.read(members["byteorder"]) != b"little":
        raise CheckpointRejected("it was saved on a big-endian machine. Load and save it on this one.")
    content = _Unpickler(io.BytesIO(archive.read(members["data.pkl"])), storages).load()
    for key, storage in storages.items():
        storage.data = archive.read(members.pop(f"data/{key}"))
    return content


def _read_legacy(data: bytes, storages: dict[str, _Storage]) -> Any:
    file = io.BytesIO(data)
    *_, content, keys = (_Unpickler(file, storages).load() for _ in range(_LEGACY_PREAMBLE + 2))
    for storage in map(storages.__getitem__, keys):
        size = int.from_bytes(file.read(8), "little") * np.dtype(_KINDS[storage.kind]).itemsize
        storage.data = file.read(size)
        if len(storage.data) < size:
            raise EOFError("its values end early")
    return content


def _uncompiled(content: Any) -> Any:
    """`torch.compile` puts `_orig_mod.` into the keys of whatever it wraps: the whole actor, or one layer."""
    if not isinstance(content, dict):
        return content
    content = dict(dict.items(content))  # Without whatever attributes the pickle has set.
    plain = {re.sub(r"(?<![^.])_orig_mod\.", "", str(key)): value for key, value in content.items()}
    return plain if len(plain) == len(content) else content  # With both spellings of a key, one is an extra key.
