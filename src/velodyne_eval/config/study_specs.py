"""From a study's inputs to the specification of each of its runs, before anything is played or written."""

from __future__ import annotations

import hashlib
import json
import os
import re
from contextlib import closing
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Callable, Generator, Iterator, Optional

from velodyne_eval.config.merge import Layer, absolute_setting, merge_settings
from velodyne_eval.config.plan import Plan
from velodyne_eval.config.settings import EXTERNAL, Settings
from velodyne_eval.config.spec import Reuse, RunSpec, needs_ros, vec_normalize_for
from velodyne_eval.config.study_file import MAX_STUDY_EPISODES
from velodyne_eval.config.study_inputs import MethodInputs, StudyInputs, TrainingSeed, WorldInputs
from velodyne_eval.config.study_plans import Visit, plan_visits
from velodyne_eval.errors import InputError
from velodyne_eval.policy.checkpoint import Checkpoint
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.rollout.workers import worker_count
from velodyne_eval.task.profile import Profile, profile_line

_RUNS = "runs"
_PROFILES = "profiles"
# A full page costs as much as its run. Above this many runs, only a cell's first gets one, and without near misses.
_MOST_FULL_PAGES = 60

Admit = Callable[[RunSpec], Optional[Checkpoint]]  # Loads a run's policy, and returns its checkpoint if it has one.


@dataclass(frozen=True)
class StudyRun:
    """One run of a study, with its place in the table."""

    method: str
    world: str
    condition: str
    training_seed: int  # Which of the method's files.
    folder: Path
    spec: RunSpec


def expand_study(inputs: StudyInputs, folder: Path, flags: Layer, admit: Admit, stop: Stop) -> list[StudyRun]:
    """Specify every run of a study, those of one world together. `flags` hold for all of them.

    Raises `InputError`, or whatever `admit` does.
    """
    runs: list[StudyRun] = []
    episodes = 0
    with closing(_Expansion(inputs, folder, flags, admit, stop).runs()) as specified:
        for run in specified:
            episodes += run.spec.plan.episodes
            if episodes > MAX_STUDY_EPISODES:
                raise InputError(f"{inputs.path} asks for over {MAX_STUDY_EPISODES:,} episodes, the limit.")
            runs.append(run)
    return runs


def profile_text(profile: Profile) -> str:
    """Write the keys that a profile sets, as a file that `run` takes."""
    return _as_lines(profile.model_dump_json(exclude_unset=True))


@lru_cache(maxsize=256)  # YAML is slow to write, and many runs share a profile.
def _as_lines(keys_json: str) -> str:
    return "".join(f"{profile_line(key, value)}\n" for key, value in json.loads(keys_json).items())


class _Expansion:
    def __init__(self, inputs: StudyInputs, folder: Path, flags: Layer, admit: Admit, stop: Stop) -> None:
        self._inputs = inputs
        self._folder = folder
        self._flags = {**flags, "vec_normalize": None}
        self._vec_normalize = absolute_setting("vec_normalize", flags.get("vec_normalize"), cwd=None)
        self._admit = admit
        self._stop = stop
        self._pages: set[tuple[str, str, str]] = set()  # The cells that have a run with a full page.
        worlds = sum(len(column.worlds) for column in inputs.worlds)
        seeds = sum(len(method.seeds) for method in inputs.methods)
        self._is_small = worlds * seeds * len(inputs.conditions) <= _MOST_FULL_PAGES
        self._originals: dict[str, dict[str, TrainingSeed]] = {}  # By method, and by the digest of their weights.

    def runs(self) -> Generator[StudyRun, None, None]:
        visits = [
            Visit(column, self._world_settings(column, world, scenario_file))
            for column in self._inputs.worlds
            for world, scenario_file in zip(column.worlds, column.scenario_files)
        ]
        workers = max(worker_count(visit.settings.workers) for visit in visits)
        with closing(plan_visits(self._inputs, visits, workers, self._stop)) as planned:
            for (column, settings), plans in planned:
                for (condition, number), plan in plans.items():
                    yield from self._runs_of(self._inputs.methods[number], column.name, condition, settings, plan)

    def _world_settings(self, column: WorldInputs, world: str, scenario_file: str | None) -> Settings:
        """Merge the settings that all the runs in one world share."""
        study = self._inputs.file
        entry = column.entry
        of_the_study = study.model_dump(include={"seed", "max_steps", "deadline", "accept_unmodelled"})
        of_the_world = {
            "world": world,
            "scenarios": scenario_file,
            "scenario_launch": entry.scenario_launch and self._inputs.absolute(entry.scenario_launch),
            "episodes": entry.episodes or (None if entry.scenarios else study.episodes),
        }
        workers = self._flags.get("workers")
        if not (entry.scenario_launch or self._flags.get("scenario_launch")):
            workers = 1 if self._flags.get("simulator") == "gazebo" else workers or 0
        return merge_settings(of_the_study, self._flags, of_the_world, {"workers": workers}, usual_simulator="builtin")

    def _runs_of(
        self, method: MethodInputs, world: str, condition: str, settings: Settings, plan: Plan
    ) -> Iterator[StudyRun]:
        """Specify a run for each of a method's training seeds."""
        for number, seed in enumerate(method.seeds):
            unnamed = self._spec(method, seed, settings, plan)
            checkpoint = self._admit(unnamed)
            if checkpoint:
                self._require_no_copy(method, seed, checkpoint)
            folder = self._folder / _RUNS / self._folder_name(method, seed, unnamed, checkpoint)
            has_page = self._is_small or (method.name, world, condition) not in self._pages
            self._pages.add((method.name, world, condition))
            named = merge_settings(unnamed.settings, {"output": folder, "no_report": not has_page})
            spec = replace(unnamed, settings=named, replays_collisions=self._is_small)
            yield StudyRun(method.name, world, condition, number, folder, spec)

    def _require_no_copy(self, method: MethodInputs, seed: TrainingSeed, checkpoint: Checkpoint) -> None:
        originals = self._originals.setdefault(method.name, {})
        if seed in originals.values():
            return
        original = originals.setdefault(checkpoint.weights_identity, seed)
        if original != seed:
            raise self._inputs.method_error(
                method.name,
                f"{seed.load_path} is a copy of {original.load_path}: both hold the same policy. As two seeds of "
                f"{method.name} they would narrow its interval, so list only one of them.",
            )

    def _spec(self, method: MethodInputs, seed: TrainingSeed, settings: Settings, plan: Plan) -> RunSpec:
        """Specify a run, but for its folder, whose name depends on the policy that is loaded."""
        profile = plan.task.profile
        profile_file = self._folder / _PROFILES / f"{_short_hash(profile_text(profile))}.yaml"
        of_the_method = {
            "policy": None if method.policy == "demo" else method.policy,
            "load_path": seed.load_path,
            "vec_normalize": seed.vec_normalize,
            "label": method.name,
            "profile": profile_file if profile.model_fields_set else None,
            "episodes": plan.episodes,
        }
        of_the_flags = (
            {} if method.policy else {"vec_normalize": vec_normalize_for(seed.load_path, self._vec_normalize)}
        )
        try:
            if method.policy == EXTERNAL and settings.simulator == "builtin":
                raise InputError("An external controller needs --simulator gazebo, or a scenario_launch.")
            merged = merge_settings(settings, of_the_flags, of_the_method, cwd=self._inputs.home)
            return RunSpec(merged, plan, over_ros=needs_ros(merged), reuse=Reuse.REPLAY_IF_CHANGED)
        except InputError as error:
            raise self._inputs.method_error(method.name, str(error)) from error

    def _folder_name(
        self, method: MethodInputs, seed: TrainingSeed, spec: RunSpec, checkpoint: Checkpoint | None
    ) -> str:
        """Name a run after all that decides its episodes, so that an edited study finds what it can keep.

        Stored studies are found again by these names, so what goes into the hash must never change.
        """
        plan = spec.plan
        world = plan.task.world
        file = os.path.relpath(seed.load_path, self._inputs.home) if seed.load_path else None
        policy = method.name, checkpoint.identity if checkpoint else method.policy, file
        episodes = (
            world.digest(),
            world.name,
            spec.profile.overrides(),
            plan.scenarios.digest(),
            plan.episodes,
            plan.max_steps,
        )
        key = _short_hash(repr((policy, episodes, spec.settings.seed, spec.settings.simulator == "builtin")))
        return re.sub(r"[^A-Za-z0-9]+", "-", f"{method.name[:30]} {Path(world.name).stem[:30]} {key}").strip("-")


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]
