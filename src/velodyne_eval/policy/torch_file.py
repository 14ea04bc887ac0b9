"""Read what `torch.save` wrote, as numpy arrays, without running any of its code.

torch's own loader takes longer to import than a thousand episodes take to play, and its `weights_only` guard is sound
only from 2.10. Here a pickle is given our own stand-ins for tensors and dicts, and an inert one for any other name.
"""

from __future__ import annotations

import io
import pickle
import re
import zipfile
from collections import OrderedDict
from dataclasses import dataclass
from typing import BinaryIO, Callable, ClassVar, Iterable, NamedTuple, Sequence

import numpy as np

from velodyne_eval.errors import CheckpointRejected
from velodyne_eval.policy.inert_pickle import BoundedUnpickler

# numpy's type for each kind of storage. It has no bfloat16, which is the upper half of a float32.
_DTYPES = {
    "Float": "<f4",
    "Double": "<f8",
    "Half": "<f2",
    "BFloat16": "<u2",
    "Long": "<i8",
    "Int": "<i4",
    "Short": "<i2",
    "Char": "i1",
    "Byte": "u1",
    "Bool": "?",
    "ComplexFloat": "<c8",
    "ComplexDouble": "<c16",
    "QInt8": "i1",
    "QUInt8": "u1",
    "QInt32": "<i4",
    "Untyped": "u1",
}
_FLOAT_KINDS = ("Float", "Double", "Half", "BFloat16")
_STORAGE_CLASSES = {f"torch.{kind}Storage": kind for kind in _DTYPES}
_STORAGE_CLASSES["torch.storage.UntypedStorage"] = "Untyped"
_TENSOR_MAKERS = ("torch._utils._rebuild_tensor", "torch._utils._rebuild_tensor_v2")
_PARAMETER_MAKERS = ("torch._utils._rebuild_parameter", "torch._utils._rebuild_parameter_with_state")
_MAX_OPCODES = 2_000_000  # One opcode of one byte can make an object of 200.
_LEGACY_PREAMBLE_PICKLES = 3  # The magic number, the version and the system.
_LEGACY_COUNT_BYTES = 8
_COMPILE_PREFIX = re.compile(r"(?<![^.])_orig_mod\.")


class _Sealed:
    """A base for objects whose attributes a pickle may not set."""

    def __setstate__(self, state: object) -> None:
        raise pickle.UnpicklingError("it alters a tensor")


@dataclass
class Storage(_Sealed):
    kind: str
    device: str
    data: bytes = b""

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(_DTYPES[self.kind])


@dataclass
class Tensor(_Sealed):
    """A view of a storage. Its values are read only on request, because a tiny file can hold a view of any size."""

    storage: Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    is_negated: bool = False  # torch's negative bit: the stored values have the opposite sign.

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
            return np.array(-values if self.is_negated else values, np.float32, order="C")


class Foreign:
    """The stand-in for any other class, function or object. It keeps its name, and drops whatever it is given."""

    def __init__(self, name: str) -> None:
        self.name = name[:100]

    def __call__(self, *arguments: object) -> Foreign:
        return Foreign(self.name)

    def _drop(self, *given: object) -> None:
        pass

    # These are all the ways in which a pickle fills an object.
    __setstate__ = _drop
    __setitem__ = _drop
    append = _drop
    extend = _drop
    add = _drop


class Saved(NamedTuple):
    """What was given to `torch.save`, with `Tensor` and `Foreign` in it, and the devices that the tensors were on."""

    content: object
    device: str | None


def deserialise(data: bytes) -> Saved:
    """Read a file that `inspect_container` has let through, or raise `CheckpointRejected`."""
    storages: dict[object, Storage] = {}
    try:
        content = _read_zip(data, storages) if data.startswith(b"PK") else _read_legacy(data, storages)
        devices = sorted({storage.device for storage in storages.values()})
        return Saved(without_compile_prefix(content), ", ".join(devices) or None)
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


def _rebuild_tensor(
    storage: object, offset: int, shape: Iterable[int], strides: Iterable[int], *rest: object
) -> Tensor:
    numbers = [offset, *shape, *strides]
    if not isinstance(storage, Storage) or not all(isinstance(number, int) and number >= 0 for number in numbers):
        raise pickle.UnpicklingError("a tensor is malformed")
    bits = rest[2] if len(rest) > 2 else None  # They follow `requires_grad` and the hooks.
    return Tensor(storage, offset, tuple(shape), tuple(strides), isinstance(bits, dict) and "neg" in bits)


def _ordered_dict(pairs: object = None) -> dict[object, object]:
    """Make an OrderedDict. Python 2 gives it a list of its items, where Python 3 sets them afterwards."""
    if pairs is None:
        return OrderedDict()
    if not isinstance(pairs, list):
        raise pickle.UnpicklingError("a dict is malformed")
    made: dict[object, object] = OrderedDict(pairs)
    pairs.clear()  # Otherwise a small file could have one long list copied any number of times.
    return made


def _counted(load: Callable[..., None]) -> Callable[..., None]:
    def load_and_count(unpickler: _TensorUnpickler) -> None:
        unpickler.opcodes += 1
        if unpickler.opcodes > _MAX_OPCODES:
            raise CheckpointRejected(
                f"its index has over {_MAX_OPCODES:,} items, far more than an actor's. Save actor.state_dict() alone."
            )
        load(unpickler)

    return load_and_count


class _TensorUnpickler(BoundedUnpickler):
    def __init__(self, file: BinaryIO, storages: dict[object, Storage]) -> None:
        super().__init__(file, encoding="utf-8", errors="replace")  # Python 2 saves an array's bytes as text.
        self._storages = storages
        self.opcodes = 0

    def _load_new_object(self) -> None:
        """Leave a class's stand-in on the stack, where it now stands for the object."""
        self.stack.pop()
        if not isinstance(self.stack[-1], Foreign):
            raise pickle.UnpicklingError("an object is malformed")

    def _load_new_object_with_keywords(self) -> None:
        self.stack.pop()
        self._load_new_object()

    dispatch: ClassVar[dict[int, Callable[..., None]]] = {
        opcode: _counted(load)
        for opcode, load in {
            **BoundedUnpickler.dispatch,
            pickle.NEWOBJ[0]: _load_new_object,
            pickle.NEWOBJ_EX[0]: _load_new_object_with_keywords,
        }.items()
    }

    def find_class(self, module: str, name: str) -> object:
        """Return our stand-in for a name. Each function is new, because a pickle can alter what it is given."""
        full_name = f"{module[:100]}.{name[:100]}"
        if full_name == "collections.OrderedDict":
            return lambda pairs=None: _ordered_dict(pairs)
        if full_name in _PARAMETER_MAKERS:
            return lambda tensor, *_: tensor
        if full_name in _TENSOR_MAKERS:
            return lambda *arguments: _rebuild_tensor(*arguments)
        return _STORAGE_CLASSES.get(full_name) or Foreign(full_name)

    def persistent_load(self, reference: Sequence[object]) -> object:
        """Return the storage that the pickle refers to. Its bytes come later in the file."""
        if reference[0] == "module":  # The legacy format refers to a model's class in this way, with its source.
            return reference[1]
        _tag, kind, key, device, *size_and_view = reference
        if isinstance(kind, Foreign) or any(size_and_view[1:]):  # Only very old versions of torch saved views.
            raise CheckpointRejected("it has a kind of storage that we do not read. Save actor.state_dict() again.")
        if not isinstance(kind, str) or kind not in _DTYPES or not isinstance(device, str):
            raise pickle.UnpicklingError("a storage is malformed")
        return self._storages.setdefault(key, Storage(kind, device))


def _read_zip(data: bytes, storages: dict[object, Storage]) -> object:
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


def _read_legacy(data: bytes, storages: dict[object, Storage]) -> object:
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


def without_compile_prefix(content: object) -> object:
    """Remove the `_orig_mod.` that `torch.compile` puts into the keys of what it wraps: the actor, or one layer."""
    if not isinstance(content, dict):
        return content
    as_saved = dict(dict.items(content))  # Without whatever attributes the pickle has set.
    renamed = {_COMPILE_PREFIX.sub("", key) if isinstance(key, str) else key: value for key, value in as_saved.items()}
    if len(renamed) < len(as_saved):
        return as_saved  # With both spellings of a key, one is an extra key.
    return renamed
