"""Find the files that a world refers to, where Gazebo looks for them, and never on the network."""

from __future__ import annotations

import os
import re
import shutil
from pathlib import Path

from velodyne_eval.world.sdf.markup import Node, read_xml

_NEWEST_SDF = (1, 7)  # That Gazebo 11 reads.
_NEWER_PATHS = ("GZ_SIM_RESOURCE_PATH", "IGN_GAZEBO_RESOURCE_PATH", "SDF_PATH", "GZ_FILE_PATH", "IGN_FILE_PATH")
_BUILT_IN = re.compile(r"(?:model://|https://fuel\..*/models/)(sun|ground(?:_| |%20)plane)/?", re.IGNORECASE)


def built_in_name(uri: str) -> str | None:
    """Return `sun` or `ground_plane`, if the URI names one of them."""
    match = _BUILT_IN.fullmatch(uri)
    if match is None:
        return None
    return "sun" if match[1].lower() == "sun" else "ground_plane"


def find_file(owner: Node) -> Path:
    """Find the file or folder that the <uri> within `owner` names, or raise a fault."""
    uri = owner.text("uri")
    culprit = owner.find("uri") or owner
    scheme, _, rest = uri.rpartition("://")
    if not rest:
        raise culprit.fault(f"the <{owner.tag}> has no <uri>")
    if scheme in ("model", "package"):
        folders = [Path(os.path.expanduser("~/.gazebo/models")), *_listed("GAZEBO_MODEL_PATH")]
        folders += [folder / "models" for folder in _gazebo_folders()]
        folders += _listed(*_NEWER_PATHS)
        rest = rest.lstrip("/")
        remedy = f"Add the folder that holds {rest.split('/')[0]} to GAZEBO_MODEL_PATH or GZ_SIM_RESOURCE_PATH"
    elif scheme in ("", "file"):
        folders = [owner.path.parent, *_listed("GAZEBO_RESOURCE_PATH"), *_gazebo_folders(), *_listed(*_NEWER_PATHS)]
        remedy = "Correct the path, or add its folder to GAZEBO_RESOURCE_PATH"
    else:
        remedy = "Put a copy in a folder of GAZEBO_MODEL_PATH, and name it with model://"
        raise culprit.fault(f"{uri} is not fetched. {remedy}")
    for folder in folders:
        if os.path.exists(folder / rest):
            return folder / rest
    raise culprit.fault(f"{uri} was not found. {remedy}")


def model_file(include: Node) -> Path:
    """Find the SDF file of an included model: the newest in its model.config that Gazebo 11 reads."""
    folder = find_file(include)
    manifests = [folder / name for name in ("model.config", "manifest.xml") if os.path.isfile(folder / name)]
    if not manifests:
        raise include.fault(f"{folder} is not a folder with a model.config, so Gazebo does not load it")
    listed = read_xml(manifests[0]).children("sdf")
    if not listed:
        raise include.fault(f"{manifests[0]} names no <sdf> file")
    readable = [entry for entry in listed if _version(entry) <= _NEWEST_SDF]
    return folder / max(readable, key=_version, default=listed[0]).text()


def _version(entry: Node) -> tuple[int, ...]:
    numbers = re.findall(r"\d{1,9}", entry.get("version"))
    return tuple(int(number) for number in numbers[:2])


def _listed(*variables: str) -> list[Path]:
    folders = [folder for variable in variables for folder in os.environ.get(variable, "").split(os.pathsep)]
    return [Path(folder) for folder in folders if folder]


def _gazebo_folders() -> list[Path]:
    """List where Gazebo's own files may be, beginning with the installation that is on the path."""
    prefixes = [Path("/usr"), Path("/usr/local")]
    server = shutil.which("gzserver")
    if server:
        prefixes.insert(0, Path(server).resolve().parent.parent)
    return [prefix / "share" / "gazebo-11" for prefix in prefixes]
