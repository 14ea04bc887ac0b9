"""Turn a checkpoint's bytes into Python values without running any of its code, on any torch from 1.10."""

from __future__ import annotations

import ctypes
import io
import pickle
import re
import tarfile
import types
import warnings
import zipfile
from typing import Any

from velodyne_eval.errors import CheckpointRejected
from velodyne_eval.policy.pickle_protocol import in_protocol_2

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C.to_bytes(10, "little")
_SOUND_WEIGHTS_ONLY = (2, 10)  # Before this, torch's own guard can be bypassed or is not memory-safe.
_MAX_PICKLE_BYTES = 1 << 20
_ALLOWED = {
    "collections.OrderedDict",
    "torch._utils._rebuild_parameter",
    "torch._utils._rebuild_tensor_v2",
    *(f"torch.{kind}Storage" for kind in ("Float", "Double", "Half", "BFloat16", "Long", "Int", "Bool")),
}


def inspect_container(data: bytes, max_bytes: int, suffix: str = "") -> str:
    """Name the container, or refuse it. This reads no tensor and needs no torch."""
    if data.startswith(b"version https://git-lfs"):
        raise CheckpointRejected("it is a Git LFS pointer, not the weights. Run `git lfs pull` in its repository.")
    if not data:
        raise CheckpointRejected("it is empty. Save or copy it again.")
    if suffix.lower() == ".onnx":
        return "onnx"  # It has no magic number.
    if data.startswith(b"PK\x03\x04"):
        return _inspect_zip(data, max_bytes)
    if _is_tar(data):
        raise CheckpointRejected("it is a tar archive, which could run code. Save the state_dict with torch.save.")
    if not (data.startswith(b"\x80") and _LEGACY_MAGIC in data[:32]):
        found = "a plain pickle" if data.startswith(b"\x80") else f"a file that starts with {data[:20]!r}"
        raise CheckpointRejected(f"it is corrupt or not a checkpoint: found {found}, expected what torch.save writes.")
    return "legacy"


def _is_tar(data: bytes) -> bool:
    try:
        tarfile.TarInfo.frombuf(data[:512], "utf-8", "replace")
    except tarfile.HeaderError:
        return False
    return True


def _inspect_zip(data: bytes, max_bytes: int) -> str:
    try:
        members = zipfile.ZipFile(io.BytesIO(data)).infolist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError) as error:
        raise CheckpointRejected(f"it is corrupt or cut short ({error}). Save or copy it again.") from error
    sizes = [(member.filename.partition("/")[2].lower(), member.file_size) for member in members]
    if "constants.pkl" in dict(sizes):
        raise CheckpointRejected("it is a TorchScript archive, which holds code. Save actor.state_dict() instead.")
    is_sb3 = {"data", "policy.pth"} <= {member.filename for member in members}
    if not is_sb3 and "data.pkl" not in dict(sizes):
        inside = ", ".join(member.filename for member in members[:5])
        raise CheckpointRejected(f"it is a zip archive of {inside}, expected what torch or Stable-Baselines3 saves.")
    unpacked = sum(size for _, size in sizes)
    if unpacked > max_bytes:
        raise CheckpointRejected(f"it unpacks to {unpacked:,} bytes, above the limit of {max_bytes:,}.")
    if any(name == "data.pkl" and size > _MAX_PICKLE_BYTES for name, size in sizes):
        raise CheckpointRejected(f"its index is over {_MAX_PICKLE_BYTES:,} bytes, far more than a state_dict's.")
    return "stable_baselines3" if is_sb3 else "zip"


class _StateDictUnpickler(pickle._Unpickler):  # The C one sizes a table by a number that the file chooses.
    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in _ALLOWED:
            raise pickle.UnpicklingError(f"GLOBAL {module}.{name} is not allowed")
        return super().find_class(module, name)


def _guard() -> dict[str, Any]:
    """The arguments that make this version of torch.load safe."""
    import torch

    version = tuple(map(int, re.findall(r"\d+", torch.__version__)[:2]))
    if version >= _SOUND_WEIGHTS_ONLY:
        return {"weights_only": True}
    module = types.ModuleType("state_dict_pickle")
    vars(module).update(Unpickler=_StateDictUnpickler, load=lambda *a, **k: _StateDictUnpickler(*a, **k).load())
    return {"pickle_module": module, **({"weights_only": False} if version >= (1, 13) else {})}


def deserialise(data: bytes) -> tuple[Any, str | None]:
    """What an inspected container holds, on the CPU, and the device that it was saved from."""
    import torch

    devices, storages = set(), []

    def keep_on_cpu(storage: Any, device: str) -> Any:
        devices.add(device)
        storages.append(storage)
        return storage

    try:
        # torch does not read the checksums, so a flipped bit would pass as a slightly different actor.
        damaged = _damaged_member(data) if data.startswith(b"PK") else None
        if damaged:
            raise zipfile.BadZipFile(f"{damaged} fails its checksum")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            content = torch.load(io.BytesIO(in_protocol_2(data)), map_location=keep_on_cpu, **_guard())
    except Exception as error:  # A damaged pickle can raise anything.
        if not data.startswith(b"PK") and torch.__version__.startswith("1."):
            # Old torch releases a storage that it fails to read. Releasing it again would corrupt the heap.
            for storage in storages:
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(storage))
        named = re.search(r"GLOBAL (\S+)", str(error))
        if named:
            raise CheckpointRejected(
                f"it holds a non-tensor object, {named.group(1)}, as a whole model or a wrapped training checkpoint "
                "does, and loading that could run code. Save actor.state_dict() alone."
            ) from error
        cause = "its pickle is not a state_dict's" if isinstance(error, pickle.UnpicklingError) else str(error)
        raise CheckpointRejected(f"it is corrupt or cut short ({cause[:120]}). Save or copy it again.") from error
    return _uncompiled(content), ", ".join(sorted(devices)) or None


def _uncompiled(content: Any) -> Any:
    """`torch.compile` puts `_orig_mod.` into the keys of whatever it wraps: the whole actor, or one layer."""
    if not isinstance(content, dict) or not all(isinstance(key, str) for key in content):
        return content
    plain = {re.sub(r"(?<![^.])_orig_mod\.", "", key): value for key, value in content.items()}
    return plain if len(plain) == len(content) else content  # With both spellings of a key, one is an extra key.


def _damaged_member(data: bytes) -> str | None:
    archive = zipfile.ZipFile(io.BytesIO(data))
    return archive.testzip() if any(member.CRC for member in archive.infolist()) else None  # They are optional.
