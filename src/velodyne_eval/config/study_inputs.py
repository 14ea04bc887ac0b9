"""Read a study's file, and find the files and the profile keys that it names. Errors give the line."""

from __future__ import annotations

import glob
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pydantic import JsonValue

from velodyne_eval.config.study_file import KEYS, MAX_FILE_BYTES, MAX_RUNS, StudyFile, WorldEntry
from velodyne_eval.errors import InputError
from velodyne_eval.task.profile import ProfileKeys, profile_keys, read_profile_keys
from velodyne_eval.text import natural_order, suggestion
from velodyne_eval.user_files import KeyPath, YamlFile, is_nothing
from velodyne_eval.world.suite import suite_names


class TrainingSeed(NamedTuple):
    """The files of one training run. A method that has none has a single seed without them."""

    load_path: str | None = None
    vec_normalize: str | None = None


@dataclass(frozen=True)
class MethodInputs:
    """A method with its files found, and the profile keys that it sets."""

    name: str
    policy: str | None
    seeds: list[TrainingSeed]
    keys: ProfileKeys


@dataclass(frozen=True)
class WorldInputs:
    """A column of the table with its worlds found, and the profile keys that it sets."""

    name: str
    entry: WorldEntry
    worlds: list[str]  # Files, or one world of the suite.
    scenario_files: list[str | None]  # One for each world.
    keys: ProfileKeys


class StudyInputs:
    """A study's file with its patterns expanded and its profiles read. Paths start from the file's own folder."""

    def __init__(self, path: Path, launch_given: bool) -> None:
        self.path = path
        self.home = path.parent.absolute()
        self._yaml = YamlFile(path, MAX_FILE_BYTES)
        self.file = self._yaml.checked(StudyFile, KEYS)
        self.keys = self._profile_keys(self.file.profile, ("profile",))
        self.conditions = {
            name: self._profile_keys(keys, ("conditions", name)) for name, keys in self.file.conditions.items()
        }
        self.methods = [self._method(name) for name in self.file.methods]
        self._world_names: set[str] = set()
        self.worlds: list[WorldInputs] = []
        for number, entry in enumerate(self.file.worlds):
            self.worlds.append(self._world(entry, ("worlds", number), launch_given))
        self._require_few_runs()

    def absolute(self, name: str) -> str:
        """Return the path of a file that the study names."""
        return os.path.abspath(self.home / os.path.expanduser(name))

    def method_error(self, method: str, cause: str) -> InputError:
        """Return an error that points at a method's line."""
        return self._yaml.error_at(("methods", method), cause)

    def _method(self, name: str) -> MethodInputs:
        method = self.file.methods[name]
        load_paths: list[str] = []
        for number, pattern in enumerate(method.load_paths):
            load_paths += self._matches(pattern, ("methods", name, "load_paths", number))
        if len(set(load_paths)) < len(load_paths):
            raise self.method_error(name, f"{name} lists a file twice, which would pass for two seeds.")
        statistics: list[str | None] = []
        for number, pattern in enumerate(method.vec_normalize):
            place = "methods", name, "vec_normalize", number
            statistics += ["none"] if is_nothing(pattern) else self._matches(pattern, place)
        if len(statistics) not in (0, len(load_paths)) and not (len(statistics) == 1 and load_paths):
            counts = f"{len(statistics)} vec_normalize files for {len(load_paths)} in load_paths"
            raise self.method_error(name, f"{name} has {counts}. Give one for each, in the same order.")
        if len(statistics) < len(load_paths):
            statistics = (statistics or [None]) * len(load_paths)
        seeds = [TrainingSeed(*files) for files in zip(load_paths, statistics)]
        keys = self._profile_keys(method.profile, ("methods", name, "profile"))
        return MethodInputs(name, method.policy, seeds or [TrainingSeed()], keys)

    def _world(self, entry: WorldEntry, place: KeyPath, launch_given: bool) -> WorldInputs:
        name = entry.name or entry.world
        if name in self._world_names:
            raise self._yaml.error_at(place, f"{name} is given twice. Give each entry a `name`.")
        self._world_names.add(name)
        if re.search(r"[./*?]", entry.world):
            worlds = self._matches(entry.world, place)
        elif entry.world in suite_names():
            worlds = [entry.world]
        else:
            hint = suggestion(entry.world, suite_names())
            raise self._yaml.error_at(place, f"{entry.world} is no world of the suite. {hint}")
        if len(worlds) > 1 and (entry.scenario_launch or launch_given):
            raise self._yaml.error_at(place, "a launch file starts one world, not a pattern of them.")
        keys = self._profile_keys(entry.profile, (*place, "profile"))
        return WorldInputs(name, entry, worlds, self._scenario_files(entry, len(worlds), place), keys)

    def _scenario_files(self, entry: WorldEntry, worlds: int, place: KeyPath) -> list[str | None]:
        """List a scenario file for each of an entry's worlds. It names one for all, or one for each in their order."""
        if not entry.scenarios:
            return [None] * worlds
        files: list[str | None] = [*self._matches(entry.scenarios, (*place, "scenarios"))]
        if len(files) not in (1, worlds):
            cause = f"there are {len(files)} scenario files for {worlds} worlds. Give one for all, or one for each."
            raise self._yaml.error_at((*place, "scenarios"), cause)
        return files if len(files) == worlds else files * worlds

    def _matches(self, pattern: str, place: KeyPath) -> list[str]:
        """List the files that a name or a pattern stands for, in natural order. `**` is any number of folders."""
        if os.path.lexists(self.absolute(pattern)):
            return [self.absolute(pattern)]
        from_home = os.path.join(glob.escape(str(self.home)), os.path.expanduser(pattern))
        files = {os.path.abspath(path) for path in glob.glob(from_home, recursive=True) if not os.path.isdir(path)}
        if not files:
            raise self._yaml.error_at(place, f"no file matches {self.absolute(pattern)}.")
        return sorted(sorted(files), key=natural_order)

    def _profile_keys(self, profile: JsonValue, place: KeyPath) -> ProfileKeys:
        if is_nothing(profile):
            return {}
        if isinstance(profile, str):
            return read_profile_keys(Path(self.absolute(profile)))
        if isinstance(profile, list):
            layers = [self._profile_keys(layer, (*place, number)) for number, layer in enumerate(profile)]
            return {key: value for layer in layers for key, value in layer.items()}
        return profile_keys(profile, self._yaml, place)

    def _require_few_runs(self) -> None:
        seeds = sum(len(method.seeds) for method in self.methods)
        worlds = sum(len(column.worlds) for column in self.worlds)
        count = seeds * worlds * len(self.conditions)
        if count > MAX_RUNS:
            raise InputError(f"{self.path} asks for {count:,} runs; the limit is {MAX_RUNS:,}. Split the study.")
