"""Respell a checkpoint's pickles of protocol 4 or 5 in protocol 2, the only one that torch's `weights_only` reads.

This only exchanges opcodes. Nothing is unpickled here, and the result meets the same guard as any other file.
"""

from __future__ import annotations

import io
import pickle
import pickletools
import struct
import zipfile

_NEWER = (pickle.PROTO + b"\x04", pickle.PROTO + b"\x05")
_LEGACY_PICKLES = 5  # The magic number, the version, the system, the content and its storages' keys. Raw values follow.
_MAX_OPCODES = 200_000  # A tensor takes about 40. Each may become a string of 255 bytes, so this bounds the memory.


def in_protocol_2(data: bytes) -> bytes:
    """The same container, whose size and checksums must have been checked."""
    if data.startswith(b"PK"):
        return _respell_zip(data)
    if not data.startswith(_NEWER):
        return data
    stream = io.BytesIO(data)
    return b"".join(_respell(stream) for _ in range(_LEGACY_PICKLES)) + stream.read()


def _respell_zip(data: bytes) -> bytes:
    source, result = zipfile.ZipFile(io.BytesIO(data)), io.BytesIO()
    for member in source.infolist():
        del member.CRC  # torch may write zeros for them, which zipfile would take for damage.
    index = next(member for member in source.infolist() if member.filename.partition("/")[2].lower() == "data.pkl")
    if not source.open(index).read(2).startswith(_NEWER):
        return data
    with zipfile.ZipFile(result, "w") as target:
        for member in source.infolist():
            content = source.open(member).read(member.file_size)
            target.writestr(member.filename, _respell(io.BytesIO(content)) if member is index else content)
    return result.getvalue()


def _respell(stream: io.BytesIO) -> bytes:
    """One pickle. Short strings stay text until the end, and out of the memo, because two may prove to name a class."""
    parts: list[bytes | str] = []
    memo: list[bytes | str] = []
    data, start = stream.getvalue(), stream.tell()
    for count, (opcode, value, _) in enumerate(pickletools.genops(stream)):
        written, start = data[start : stream.tell()], stream.tell()
        if count > _MAX_OPCODES:
            raise pickle.UnpicklingError(f"it has more than {_MAX_OPCODES:,} opcodes")
        if opcode.name == "PROTO":
            parts.append(pickle.PROTO + b"\x02")
        elif opcode.name == "SHORT_BINUNICODE":
            parts.append(str(value))
        elif opcode.name == "MEMOIZE" and isinstance(parts[-1], str):
            memo.append(parts[-1])
        elif opcode.name == "MEMOIZE":
            place = struct.pack("<I", len(memo))
            parts.append(pickle.LONG_BINPUT + place)
            memo.append(pickle.LONG_BINGET + place)
        elif opcode.name in ("BINGET", "LONG_BINGET"):
            parts.append(memo[int.from_bytes(written[1:], "little")])
        elif opcode.name == "STACK_GLOBAL":
            name, module = parts.pop(), parts.pop()
            if not (isinstance(module, str) and isinstance(name, str)):
                raise pickle.UnpicklingError("a class is not named by two strings")
            parts.append(pickle.GLOBAL + f"{module}\n{name}\n".encode())
        elif opcode.name != "FRAME":
            parts.append(written)
    return b"".join(_string(part) if isinstance(part, str) else part for part in parts)


def _string(text: str) -> bytes:
    encoded = text.encode()
    return pickle.BINUNICODE + struct.pack("<I", len(encoded)) + encoded
