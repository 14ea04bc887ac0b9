"""Tell what kind of file a checkpoint is, and reject those that could run code or fill the memory."""

from __future__ import annotations

import io
import tarfile
import zipfile
from pathlib import PurePath

from velodyne_eval.errors import CheckpointRejected
from velodyne_eval.policy.other_formats import PLAIN_PICKLE, format_by_members, format_by_name, format_by_start
from velodyne_eval.policy.safetensors_file import is_safetensors
from velodyne_eval.policy.torch_file import corrupt_file, member_name

_ZIP_START = b"PK\x03\x04"
_PICKLE_START = b"\x80"
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C.to_bytes(10, "little")
_LEGACY_HEADER_BYTES = 32  # The magic number's exact place depends on the pickle's protocol.
_LEGACY_START = b"\x80\x02\x8a\x0a" + _LEGACY_MAGIC


def inspect_container(data: bytes, max_bytes: int, file_name: str = "") -> str:
    """Name the container, or raise `CheckpointRejected`. No tensor is read.

    The containers are zip and legacy, which are torch's, and safetensors, stable_baselines3 and onnx.
    """
    if data.startswith(b"version https://git-lfs"):
        raise CheckpointRejected("it is a Git LFS pointer, not the weights. Run `git lfs pull` in its repository.")
    if not data:
        raise CheckpointRejected("it is empty. Save or copy it again.")
    if is_safetensors(data):  # It comes first, because its length can look like the start of any other.
        return "safetensors"
    if data.startswith(_ZIP_START):
        return _inspect_zip(data, max_bytes)
    is_pickle = data.startswith(_PICKLE_START)
    if is_pickle and _LEGACY_MAGIC in data[:_LEGACY_HEADER_BYTES]:
        return "legacy"
    if _ZIP_START.startswith(data) or _LEGACY_START.startswith(data):
        raise corrupt_file(f"it ends after byte {len(data)}")
    if _is_tar(data):
        raise CheckpointRejected("it is a tar archive, which could run code. Save the state_dict with torch.save.")
    other_format = PLAIN_PICKLE if is_pickle else format_by_start(data) or format_by_name(file_name)
    if other_format:
        raise other_format.rejection()
    if PurePath(file_name).suffix.lower() == ".onnx":
        return "onnx"  # ONNX has no magic number.
    raise CheckpointRejected(
        f"it is in no format that we know: it starts with {data[:20]!r}. Expected what torch.save, safetensors or "
        "Stable-Baselines3 writes, or an ONNX graph whose name ends in .onnx."
    )


def _is_tar(data: bytes) -> bool:
    try:
        tarfile.TarInfo.frombuf(data[: tarfile.BLOCKSIZE], "utf-8", "replace")
    except tarfile.HeaderError:
        return False
    return True


def _inspect_zip(data: bytes, max_bytes: int) -> str:
    try:
        members = zipfile.ZipFile(io.BytesIO(data)).infolist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError) as error:
        raise corrupt_file(str(error)) from error
    if any(member_name(member) == "constants.pkl" for member in members):
        raise CheckpointRejected("it is a TorchScript archive, which holds code. Save actor.state_dict() instead.")

    is_sb3 = {"data", "policy.pth"} <= {member.filename for member in members}
    if not is_sb3 and not any(member_name(member) == "data.pkl" for member in members):
        other_format = format_by_members([member.filename for member in members])
        if other_format:
            raise other_format.rejection()
        names = ", ".join(member.filename for member in members[:5])
        raise CheckpointRejected(f"it is a zip archive of {names}, expected what torch or Stable-Baselines3 saves.")

    unpacked_bytes = sum(member.file_size for member in members)
    if unpacked_bytes > max_bytes:
        raise CheckpointRejected(f"it unpacks to {unpacked_bytes:,} bytes, above the limit of {max_bytes:,}.")
    return "stable_baselines3" if is_sb3 else "zip"
