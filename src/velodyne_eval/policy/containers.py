"""Tell what kind of file a checkpoint is, and refuse those that could run code or fill the memory."""

from __future__ import annotations

import io
import tarfile
import zipfile

from velodyne_eval.errors import CheckpointRejected

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C.to_bytes(10, "little")
_MAX_PICKLE_BYTES = 1 << 20


def inspect_container(data: bytes, max_bytes: int, suffix: str = "") -> str:
    """Name the container, or refuse it. This reads no tensor."""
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
