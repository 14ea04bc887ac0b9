"""The one reader of run folders. It hands out nothing that it has not checked."""

from __future__ import annotations

from pathlib import Path

from pydantic import ValidationError

from velodyne_eval.errors import InputError
from velodyne_eval.store import format_1
from velodyne_eval.store.checksum import JsonObject, as_written, parse_json
from velodyne_eval.store.columns import NUMBERS, places_of
from velodyne_eval.store.contents import RunContents, read_traces
from velodyne_eval.store.data_file import DataFile
from velodyne_eval.store.digests import damaged
from velodyne_eval.store.files import EPISODES, RECORD, TRACES, WORLD
from velodyne_eval.store.record import FORMAT, RunRecord
from velodyne_eval.store.verification import verified_episodes
from velodyne_eval.task.profile import Profile
from velodyne_eval.user_files import explain

__all__ = ["NUMBERS", "Run", "places_of", "read_record", "read_traces"]

_MIGRATIONS = {1: format_1.migrate}  # Each turns the values of a `run.json` of that format into those of the next.


class Run(RunContents):
    """A stored run, checked for damage. Raises `InputError` if the folder cannot be trusted.

    `first` is for the process that has just written the folder: it reads only that many episodes, and no digest.
    """

    def __init__(self, folder: Path | str, first: int | None = None) -> None:
        folder = Path(folder)
        # A run that is going stores each write's digests before the write, so sizes are taken before `run.json`.
        episodes = DataFile.at(folder / EPISODES)
        traces = DataFile.at(folder / TRACES)
        record = read_record(folder)
        try:
            if record.files and first is None:
                episodes = verified_episodes(record, episodes, traces, DataFile.at(folder / WORLD))
            elif not record.files and episodes.has_crlf():
                episodes = episodes.with_lf()
            super().__init__(folder, record, episodes, first)
            if not record.files:
                format_1.check(self)
        except OSError as error:
            raise damaged(Path(error.filename or folder), str(error.strerror).lower()) from error


def read_record(folder: Path) -> RunRecord:
    """Read and check a folder's `run.json`, of any released format. Raises `InputError` if it cannot be trusted."""
    path = folder / RECORD
    try:
        return RunRecord.model_validate(_read_values(path))
    except InputError:
        raise
    except OSError as error:
        within = f" Its runs are in {folder / 'runs'}." if (folder / "runs").is_dir() else ""
        raise InputError(f"{folder} is not a run folder: cannot read {RECORD} ({error.strerror}).{within}") from error
    except ValidationError as error:
        raise damaged(path, explain(error, Profile.model_fields)[1].rstrip(".")) from error
    except KeyError as error:
        raise damaged(path, f"{error} is missing") from error
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise damaged(path, str(error)) from error


def _read_values(path: Path) -> JsonObject:
    """Return the values of a `run.json`, held to their checksum and migrated to the present format."""
    stored = parse_json(path.read_bytes())
    if not isinstance(stored, dict):
        raise damaged(path, "it is not a JSON object")
    version = stored["format"]
    if not isinstance(version, (int, float)) or version not in (*_MIGRATIONS, FORMAT):
        raise InputError(f"{path} has format {version}; this version reads up to {FORMAT}. Upgrade velodyne_eval.")
    has_checksum = version > 1 or "files" in stored  # An edit of `format` must not switch the check off.
    values = as_written(stored) if has_checksum else stored
    if values is None:
        raise damaged(path, "it fails its own checksum")
    for older in range(int(version), FORMAT):
        values = _MIGRATIONS[older](values)
    return values
