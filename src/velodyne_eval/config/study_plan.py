"""From a study's file to the checked plan of each of its runs, before anything is played."""

from __future__ import annotations

import glob
import hashlib
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Mapping

from pydantic import ValidationError

from velodyne_eval.config.plan import Plan, plan_in, require_drivable
from velodyne_eval.config.settings import EXTERNAL, parse_settings
from velodyne_eval.config.study_file import KEYS, MAX_FILE_BYTES, MAX_RUNS, MAX_STUDY_EPISODES, StudyFile, WorldEntry
from velodyne_eval.errors import InputError
from velodyne_eval.policy.loader import Checkpoint
from velodyne_eval.task.profile import Actor, Profile, Rules, load_profile, profile_line
from velodyne_eval.task.task import Task
from velodyne_eval.text import natural_order, suggestion
from velodyne_eval.user_files import YamlFile, explain, is_nothing
from velodyne_eval.world.suite import load_world, suite_names

DEFAULT_EPISODES = 200
RUNS, PROFILES = "runs", "profiles"
_GATE_KEYS = {*Actor.model_fields, "state", "linear_range_m_s", "angular_range_rad_s"}


@dataclass(frozen=True)
class StudyRun:
    method: str
    world: str
    condition: str
    training_seed: int  # Which of the method's files.
    plan: Plan
    checkpoint: Checkpoint | None


@dataclass(frozen=True)
class StudyPlan:
    runs: list[StudyRun]  # Those of one task are together.
    conditions: dict[str, dict[str, Any]]  # The profile keys of each.


def plan_study(path: Path, folder: Path, given: Mapping[str, Any]) -> StudyPlan:
    """`given` holds settings for every run. Raises `InputError` or `CheckpointRejected`, and writes nothing."""
    return _Planner(path, folder, given).plan()


class _Planner:
    def __init__(self, path: Path, folder: Path, given: Mapping[str, Any]) -> None:
        self._file, self._home, self._folder, self._given = YamlFile(path, MAX_FILE_BYTES), path.parent, folder, given
        self._study = self._file.checked(StudyFile, KEYS)
        self._checkpoints: dict[Any, Checkpoint | None] = {}

    def plan(self) -> StudyPlan:
        study = self._study
        conditions = {name: self._keys(keys, "conditions", name) for name, keys in study.conditions.items()}
        methods = {name: self._keys(each.profile, "methods", name, "profile") for name, each in study.methods.items()}
        seeds = {name: self._seeds(name) for name in study.methods}
        worlds = self._worlds()
        count = sum(map(len, seeds.values())) * sum(len(files) for _, files in worlds.values()) * len(conditions)
        if count > MAX_RUNS:
            raise InputError(f"{self._file.path} asks for {count:,} runs; the limit is {MAX_RUNS:,}. Split the study.")
        runs, episodes, shared = [], 0, self._keys(study.profile, "profile")
        for name, (number, files) in worlds.items():
            entry = study.worlds[number]
            base = {**shared, **self._keys(entry.profile, "worlds", number, "profile")}
            for file in files:
                task = None
                for condition, keys in conditions.items():
                    profiles = {
                        each: self._profile({**base, **own, **keys}, each, condition) for each, own in methods.items()
                    }
                    self._require_same_task(profiles)
                    first = next(iter(profiles.values()))
                    task = task.with_profile(first) if task else Task(first, load_world(file))
                    asked = self._asked(task, entry, file)
                    episodes += asked.episodes * sum(map(len, seeds.values()))
                    if episodes > MAX_STUDY_EPISODES:
                        raise InputError(f"{self._file.path} asks for over {MAX_STUDY_EPISODES:,} episodes, the limit.")
                    for method, profile in profiles.items():
                        plan = replace(asked, task=task if profile == first else task.with_profile(profile))
                        for seed, load_path in enumerate(seeds[method]):
                            runs.append(StudyRun(method, name, condition, seed, *self._run(plan, method, load_path)))
        return StudyPlan(runs, conditions)

    def _path(self, name: str) -> str:
        """Paths start from the study file's folder."""
        return os.path.abspath(self._home / os.path.expanduser(name))

    def _matches(self, pattern: str, *place: Any) -> list[str]:
        if os.path.lexists(self._path(pattern)):
            return [self._path(pattern)]
        found = glob.glob(os.path.join(glob.escape(str(self._home.absolute())), os.path.expanduser(pattern)))
        if not found:
            raise self._file.error_at(place, f"no file matches {self._path(pattern)}.")
        return sorted(map(os.path.abspath, found), key=natural_order)

    def _seeds(self, name: str) -> list[str | None]:
        patterns = enumerate(self._study.methods[name].load_paths)
        files = [file for i, each in patterns for file in self._matches(each, "methods", name, "load_paths", i)]
        if len(set(files)) < len(files):
            raise self._file.error_at(("methods", name), f"{name} lists a file twice, which would pass for two seeds.")
        return [*files] or [None]

    def _worlds(self) -> dict[str, tuple[int, list[str]]]:
        """By name, the entry's number and its worlds."""
        worlds = {}
        for number, entry in enumerate(self._study.worlds):
            name, is_file = entry.name or entry.world, bool(re.search(r"[./*?]", entry.world))
            if name in worlds:
                raise self._file.error_at(("worlds", number), f"{name} is given twice. Give each entry a `name`.")
            if not is_file and entry.world not in suite_names():
                cause = f"{entry.world} is no world of the suite. {suggestion(entry.world, suite_names())}"
                raise self._file.error_at(("worlds", number), cause)
            worlds[name] = number, self._matches(entry.world, "worlds", number) if is_file else [entry.world]
            if len(worlds[name][1]) > 1 and (entry.scenario_launch or self._given.get("scenario_launch")):
                raise self._file.error_at(("worlds", number), "a launch file starts one world, not a pattern of them.")
        return worlds

    def _keys(self, profile: Any, *place: Any) -> dict[str, Any]:
        if is_nothing(profile):
            return {}
        if isinstance(profile, str):
            return load_profile(self._path(profile)).model_dump(exclude_unset=True)
        try:
            return Profile.model_validate(profile).model_dump(exclude_unset=True)
        except ValidationError as error:
            inner, cause = explain(error, Profile.model_fields)
            if inner or not isinstance(profile, dict):
                raise self._file.error_at((*place, *inner), cause) from error
            return profile  # Keys that clash may yet be mended by others.

    def _profile(self, keys: dict[str, Any], method: str, condition: str) -> Profile:
        try:
            return Profile.model_validate(keys)
        except ValidationError as error:
            cause = f"{method} under {condition}: {explain(error, Profile.model_fields)[1]}"
            raise self._file.error_at(("methods", method), cause) from error

    def _require_same_task(self, profiles: dict[str, Profile]) -> None:
        asked = {
            name: {**each.ground, **each.model_dump(include={*Rules.model_fields})} for name, each in profiles.items()
        }
        (first, expected), *others = asked.items()
        for name, found in others:
            if unlike := [key for key in expected if found[key] != expected[key]]:
                raise self._file.error_at(
                    ("methods", name),
                    f"{name} and {first} would not meet the same scenarios and rules: they differ in "
                    f"{', '.join(unlike)}. Give such keys in the study's own `profile`.",
                )

    def _asked(self, task: Task, entry: WorldEntry, world: str) -> Plan:
        """What every method is asked in this world."""
        given = {**self._given, **self._study.model_dump(include={"seed", "max_steps", "accept_unmodelled"})}
        given.update(world=world, scenarios=entry.scenarios and self._path(entry.scenarios))
        given["episodes"] = entry.episodes or (None if entry.scenarios else self._study.episodes or DEFAULT_EPISODES)
        if entry.scenario_launch:
            given["scenario_launch"] = self._path(entry.scenario_launch)
        given["simulator"] = given.get("simulator") or ("auto" if given.get("scenario_launch") else "builtin")
        if given["simulator"] == "builtin":
            task.require_modelled(self._study.accept_unmodelled)
            given["workers"] = given.get("workers") or "0"
        elif not given.get("scenario_launch"):
            given["workers"] = 1
        task.prepare(sampling=not entry.scenarios)
        return plan_in(task, parse_settings(given))

    def _run(self, asked: Plan, method: str, load_path: str | None) -> tuple[Plan, Checkpoint | None]:
        """Its folder is named after all that decides its episodes, so an edited study finds what it can keep."""
        policy, profile = self._study.methods[method].policy, asked.task.profile
        chosen = {"policy": None if policy == "demo" else policy, "load_path": load_path, "label": method}
        try:
            if policy == EXTERNAL and asked.settings.simulator == "builtin":
                raise InputError("An external controller needs --simulator gazebo, or a scenario_launch.")
            named = parse_settings(chosen, self._home.absolute()).model_dump(include=set(chosen))
            require_drivable(named["policy"], profile)
        except InputError as error:
            raise self._file.error_at(("methods", method), str(error)) from error
        text = profile_text(profile)
        file = self._folder / PROFILES / f"{_short_hash(text)}.yaml"
        plan = asked.into(self._folder, profile=str(file) if profile.model_fields_set else None, **named)
        needs = (*named.values(), profile.state_size, profile.model_dump_json(include=_GATE_KEYS))
        if needs not in self._checkpoints:
            self._checkpoints[needs] = plan.admit_checkpoint()
        checkpoint, settings, world = self._checkpoints[needs], plan.settings, plan.task.world
        who = (
            method,
            checkpoint.identity if checkpoint else policy,
            load_path and os.path.relpath(load_path, self._home),
        )
        what = world.digest(), world.name, profile.overrides(), plan.scenarios.digest(), plan.episodes, plan.max_steps
        key = _short_hash(repr((who, what, settings.seed, settings.simulator == "builtin")))
        words = re.sub(r"[^A-Za-z0-9]+", "-", f"{method[:30]} {Path(world.name).stem[:30]} {key}").strip("-")
        return plan.into(self._folder / RUNS / words), checkpoint


def profile_text(profile: Profile) -> str:
    return "".join(profile_line(*item) + "\n" for item in profile.model_dump(mode="json", exclude_unset=True).items())


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]
