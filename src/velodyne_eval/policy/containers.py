"""Tell what kind of file a checkpoint is, and reject those that could run code or fill the memory."""

from __future__ import annotations

import io
import tarfile
import zipfile

from velodyne_eval.errors import CheckpointRejected
from velodyne_eval.policy.torch_file import corrupt_file, member_name

_ZIP_START = b"PK\x03\x04"
_PICKLE_START = b"\x80"
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C.to_bytes(10, "little")
_LEGACY_HEADER_BYTES = 32  # The magic number's exact place depends on the pickle's protocol.
_MAX_INDEX_BYTES = 1 << 20


def inspect_container(data: bytes, max_bytes: int, suffix: str = "") -> str:
    """Name the container (zip, legacy, stable_baselines3 or onnx), or raise `CheckpointRejected`. No tensor is read."""
    if data.startswith(b"version https://git-lfs"):
        raise CheckpointRejected("it is a Git LFS pointer, not the weights. Run `git lfs pull` in its repository.")
    if not data:
        raise CheckpointRejected("it is empty. Save or copy it again.")
    if suffix.lower() == ".onnx":
        return "onnx"  # ONNX has no magic number.
    if data.startswith(_ZIP_START):
        return _inspect_zip(data, max_bytes)
    if _is_tar(data):
        raise CheckpointRejected("it is a tar archive, which could run code. Save the state_dict with torch.save.")
    is_pickle = data.startswith(_PICKLE_START)
    if is_pickle and _LEGACY_MAGIC in data[:_LEGACY_HEADER_BYTES]:
        return "legacy"
    kind = "a plain pickle" if is_pickle else f"a file that starts with {data[:20]!r}"
    raise CheckpointRejected(f"it is corrupt or not a checkpoint: found {kind}, expected what torch.save writes.")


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
    indexes = [member for member in members if member_name(member) == "data.pkl"]
    if not is_sb3 and not indexes:
        names = ", ".join(member.filename for member in members[:5])
        raise CheckpointRejected(f"it is a zip archive of {names}, expected what torch or Stable-Baselines3 saves.")

    unpacked_bytes = sum(member.file_size for member in members)
    if unpacked_bytes > max_bytes:
        raise CheckpointRejected(f"it unpacks to {unpacked_bytes:,} bytes, above the limit of {max_bytes:,}.")
    if any(index.file_size > _MAX_INDEX_BYTES for index in indexes):
        raise CheckpointRejected(f"its index is over {_MAX_INDEX_BYTES:,} bytes, far more than a state_dict's.")
    return "stable_baselines3" if is_sb3 else "zip"
