"""Hold the data files of a run against the digests in its `RunRecord`."""

from __future__ import annotations

from velodyne_eval.errors import InputError
from velodyne_eval.store.data_file import DataFile
from velodyne_eval.store.digests import damaged, hash_start
from velodyne_eval.store.files import EPISODES, RECORD, TRACES, WORLD
from velodyne_eval.store.record import Digest, RunRecord, Status

_SAMPLE_BYTES = 1 << 20
_TAKEN_FOR_TEXT = (
    ". Its line feeds have become CRLF, as when git is told that every file is text, and that changes its numbers. "
    "Put `*.f32 binary` in .gitattributes, and commit the original file again"
)


def verified_episodes(record: RunRecord, episodes: DataFile, traces: DataFile, world: DataFile) -> DataFile:
    """Return the part of `episodes.jsonl` that the digests vouch for. Raises `InputError` if a file is damaged."""
    try:
        return _verify(record, episodes, traces, world)
    except InputError:
        if not episodes.has_crlf():
            raise
    # This comes second because digests can cover CRLF: release 2 kept them when it resumed a cloned run of format 1.
    return _verify(record, episodes.with_lf(), traces, world)


def _verify(record: RunRecord, episodes: DataFile, traces: DataFile, world: DataFile) -> DataFile:
    # A kill can leave a part of the last write. Then only what came before that write is trusted.
    latest = record.files_next or record.files
    landed = episodes.size_bytes >= latest[EPISODES].size_bytes and traces.size_bytes >= latest[TRACES].size_bytes
    trusted = latest if landed else record.files
    for name, file in {EPISODES: episodes, TRACES: traces, WORLD: world}.items():
        _require_start(file, trusted[name])
        may_be_torn = name == EPISODES and record.status is not Status.COMPLETE
        _require_end(file, latest[name].size_bytes, may_be_torn)
    return episodes._replace(size_bytes=trusted[EPISODES].size_bytes)


def _require_start(file: DataFile, expected: Digest) -> None:
    """Raise `InputError` unless the file begins with the bytes that were digested."""
    with file.open() as stream:
        actual = hash_start(stream, expected.size_bytes).digest()
    if actual.size_bytes < expected.size_bytes:
        raise damaged(file.path, f"it has {actual.size_bytes:,} bytes, and {RECORD} says {expected.size_bytes:,}")
    if actual != expected:
        explanation = _TAKEN_FOR_TEXT if _was_taken_for_text(file) else ""
        raise damaged(file.path, f"it fails its checksum in {RECORD}{explanation}")


def _require_end(file: DataFile, size_bytes: int, may_be_torn: bool) -> None:
    """Raise `InputError` if the file goes on after `size_bytes`, unless by a torn line where that is allowed."""
    with file.open() as stream:
        stream.seek(size_bytes)
        rest = stream.read(max(file.size_bytes - size_bytes, 0))
    torn = may_be_torn and b"\n" not in rest
    if rest and not torn:
        raise damaged(file.path, f"it is {len(rest):,} bytes longer than {RECORD} says")


def _was_taken_for_text(file: DataFile) -> bool:
    """Return whether this is the binary file, and has a CR before every byte that looks like a line feed."""
    if file.path.name != TRACES:
        return False
    with file.open() as stream:
        sample = stream.read(_SAMPLE_BYTES)
    return 0 < sample.count(b"\n") == sample.count(b"\r\n")
