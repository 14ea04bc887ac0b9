"""The one merger of settings. Flags, launch arguments, a config folder and a stored run are each a layer."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Mapping, Union

from pydantic import ValidationError

from velodyne_eval.config.settings import (
    LIST_SEPARATOR,
    PATH_SETTINGS,
    POLICY_SETTINGS,
    Settings,
    SimulatorChoice,
    names_code,
)
from velodyne_eval.errors import InputError
from velodyne_eval.store.files import WORLD
from velodyne_eval.user_files import explain, is_nothing

Layer = Mapping[str, object]  # Settings by name, as they were typed or stored. None and "" mean not given.

_OF_ONE_INVOCATION = "deadline", "scheduler", "workers", "rviz", "verbose"
_CONFIG_FILES = {
    "profile": ("profile.yaml", "profile.yml"),
    "scenarios": ("scenarios.yaml", "scenarios.yml", "scenarios.json"),
    "world": ("[!.]*.world",),
}
_MAP_FILES = ("map.yaml", "map.yml")  # Beside a .world file, a map is for navigation, and is not the world.


def merge_settings(
    *layers: Union[Layer, Settings], cwd: Path | None = None, usual_simulator: SimulatorChoice | None = None
) -> Settings:
    """Merge layers of settings, of which the later wins, and check the result. Raises `InputError`.

    Paths become absolute from `cwd`. The files of a config folder fill in for what no layer gives. So does
    `usual_simulator`, unless a launch file is to start one.
    """
    values: dict[str, object] = {}
    for layer in layers:
        given = layer.model_dump(exclude_unset=True) if isinstance(layer, Settings) else layer
        values.update({name: absolute_setting(name, value, cwd) for name, value in given.items() if _is_given(value)})
    config_dir = values.get("config_dir")
    if isinstance(config_dir, str):
        del values["config_dir"]
        values = {**_config_files(Path(config_dir)), **values}
    if usual_simulator and "scenario_launch" not in values:
        values.setdefault("simulator", usual_simulator)
    try:
        settings = Settings.model_validate(values)
    except ValidationError as error:
        _, cause = explain(error, Settings.model_fields)
        raise InputError(cause.replace("unknown key", "Unknown argument")) from error
    settings.require_consistent()
    return settings


def stored_layer(stored: Layer, given: Layer, source: str) -> Layer:
    """Return the settings of an earlier run or ranking that still hold beneath those given now.

    The folder may be anyone's, so code that it names is run only if the user names code too. `source` says whose
    settings they are, for that message.
    """
    stored_code = names_code(stored.get("policy"))
    if stored_code and not names_code(given.get("policy")):
        raise InputError(
            f"{source} was driven by {stored['policy']}. Code runs only when you name it: give it again as --policy."
        )
    dropped = set(_OF_ONE_INVOCATION)
    if given.get("model_dir") or given.get("load_path") or (given.get("policy") and not stored_code):
        dropped.update(POLICY_SETTINGS)
    return {name: value for name, value in stored.items() if name not in dropped}


def _is_given(value: object) -> bool:
    return value is not None and value != ""


def absolute_setting(name: str, value: object, cwd: Path | None) -> object:
    """Return a setting's value, made absolute from `cwd` if it is a path."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if name == "profile" and isinstance(value, str) and _lists_files(value, cwd):
        value = [path.strip() for path in value.split(LIST_SEPARATOR)]
    if name == "profile" and isinstance(value, (list, tuple)):
        paths = tuple(absolute_setting(name, path, cwd) for path in value)
        return paths[0] if len(paths) == 1 else paths
    if isinstance(value, str) and _is_path(name, value):
        return os.path.abspath((cwd or Path.cwd()) / os.path.expanduser(value))
    return value


def _lists_files(text: str, cwd: Path | None) -> bool:
    """Say whether the text is several files' names, and not one name that has the separator in it."""
    first, separator, _ = text.partition(LIST_SEPARATOR)
    whole, first_path = ((cwd or Path.cwd()) / os.path.expanduser(name) for name in (text, first))
    return bool(separator) and os.path.isfile(first_path) and not os.path.lexists(whole)


def _is_path(name: str, text: str) -> bool:
    if name == "world":  # Without a folder or a suffix, it names a world of the suite.
        return "." in text or "/" in text
    if name == "scenario_launch":  # A bare name is sought in assets_dir.
        return "/" in text
    if name == "vec_normalize":
        return not is_nothing(text)
    if name == "policy":
        return names_code(text)
    return name in PATH_SETTINGS


def _config_files(folder: Path) -> dict[str, object]:
    """Find the profile, the scenarios and the world in a config folder, by the names of their settings."""
    if not folder.is_dir():
        raise InputError(f"The config folder {folder} does not exist.")
    files: dict[str, object] = {}
    for name, patterns in _CONFIG_FILES.items():
        matches = sorted(path for pattern in patterns for path in folder.glob(pattern))
        if name == "world" and not matches:
            matches = [folder / map_file for map_file in _MAP_FILES if (folder / map_file).exists()]
        if name == "world" and not matches:
            matches = list(folder.glob(WORLD))  # A stored world counts only if there is no other.
        if len(matches) > 1:
            raise InputError(f"{folder} holds {' and '.join(path.name for path in matches)}. Keep one {name} there.")
        if matches:
            files[name] = str(matches[0])
    if not files and any(folder.iterdir()):
        raise InputError(
            f"The config folder {folder} holds no profile.yaml, scenarios.yaml, map.yaml or .world file, "
            f"and no {WORLD}."
        )
    return files
