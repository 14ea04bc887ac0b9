"""Export some of a run's scenarios, with its world and its profile, as a config folder."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import NamedTuple, Sequence

import numpy as np

from velodyne_eval.analysis.skill_scores import Driver, is_of_skills
from velodyne_eval.config.settings import POLICY_SETTINGS, Settings
from velodyne_eval.errors import InputError
from velodyne_eval.jobs.folder import claim_folder
from velodyne_eval.report.exports import replacing
from velodyne_eval.report.failures_text import Exported
from velodyne_eval.rollout.failures import Failure
from velodyne_eval.store.files import WORLD
from velodyne_eval.store.reader import Run
from velodyne_eval.store.record import RunRecord, Status
from velodyne_eval.task.contract import Outcome
from velodyne_eval.task.profile import profile_line
from velodyne_eval.task.scenario_file import MAX_FILE_BYTES, MAX_SCENARIOS, refusals, scenario_text
from velodyne_eval.task.skill_set import NAME
from velodyne_eval.task.task import Task
from velodyne_eval.world.sdf.models import MAX_PARTS
from velodyne_eval.world.sdf.writer import write_world

LABELS = (Outcome.COLLISION.value, Outcome.TIME_LIMIT.value, *(failure.value for failure in Failure))
_SDF = Path("gazebo", "failures.world")  # At the top of a config folder, a .world file would be taken for its world.
_KEPT_SETTINGS = *POLICY_SETTINGS, "label", "device"


class _Part(NamedTuple):
    """Files that are still to be written, and what must be said of them."""

    files: dict[Path, bytes]
    notices: list[str]


def failed_episodes(run: Run, labels: Sequence[str] = ()) -> list[int]:
    """Return the numbers of a run's failed episodes; with `labels`, of those with such a label or outcome.

    Raises `InputError` if the run has not finished, or if there are none.
    """
    record = run.record
    if record.status not in (Status.COMPLETE, Status.INVALID):
        remedy = " Finish it first, with `run --resume`." if record.status is Status.INCOMPLETE else ""
        raise InputError(f"{run.folder} is {record.status.value}, so its failures are not known.{remedy}")
    failed = run.scored & ~run.reached
    if not failed.any():
        raise InputError(f"{run.folder} has no failure among its {run.scored.sum():,} scored episodes to export.")
    chosen = failed & (np.isin(run.failures, labels) | np.isin(run.outcomes, labels)) if labels else failed
    if not chosen.any():
        found = ", ".join(f"{label} ({count:,})" for label, count in Counter(run.failures[failed]).most_common())
        raise InputError(f"{run.folder} has no failure that is {' or '.join(labels)}. It has: {found}.")
    return list(np.flatnonzero(chosen).tolist())


def episodes_of_skills(run: Run, episodes: Sequence[int], names: Sequence[str]) -> list[int]:
    """Keep the episodes that are at a possible level of one of these skills, or of any if none is named.

    Raises `InputError` if the run is not one of the skills, or if no episode is left.
    """
    if not is_of_skills(run):
        raise InputError(f"{run.folder} is no run of the skills {NAME}. Give the output folder of `skills`.")
    skills = [score for score in Driver("", run).skills if not names or score.skill.name in names]
    possible = {episode for score in skills for level in score.possible for episode in level.episodes.tolist()}
    kept = [episode for episode in episodes if episode in possible]
    if not kept:
        raise InputError(
            f"{run.folder} has no such failure at a possible level of {' or '.join(names) or 'any skill'}."
        )
    return kept


def export_episodes(run: Run, episodes: Sequence[int], folder: Path) -> Exported:
    """Write a config folder in which the run's policy and seed play these episodes again. `folder` is absolute.

    Raises `InputError` if the folder is in use, or if no episode is left to write.
    """
    if not len(episodes):
        raise InputError(f"No episode of {run.folder} was chosen, so there is nothing to export.")
    kept, scenarios = _scenario_file(run, sorted(set(map(int, episodes))), folder / "scenarios.yaml")
    for_gazebo = _gazebo_world(run.task, folder / _SDF)
    world = _Part({folder / WORLD: run.task.world.to_json().encode()}, [])
    parts = [scenarios, _profile_file(run.record, folder / "profile.yaml"), world, for_gazebo]
    with claim_folder(folder, None):
        _write_all_or_none({path: content for part in parts for path, content in part.files.items()})
    return Exported(
        record=run.record,
        folder=folder,
        episodes=kept,
        sdf=folder / _SDF if for_gazebo.files else None,
        notices=[notice for part in parts for notice in part.notices],
        run_command=_run_command(run.record, folder),
    )


def _scenario_file(run: Run, episodes: Sequence[int], path: Path) -> tuple[list[int], _Part]:
    """Make the scenario file of as many of the episodes as `run` will take. Return their numbers too."""
    scenarios = [run.scenario(episode) for episode in episodes[:MAX_SCENARIOS]]
    title = f"Episodes of a run with seed {run.record.seed}. They were chosen, so a rate here is no policy's success."
    heading, key, *entries = scenario_text(scenarios, title, same_noise=True).splitlines()
    lines = [f"{entry}  # Episode {episode}\n" for entry, episode in zip(entries, episodes)]
    head = f"{heading}\n{key}\n"
    fitting = int((len(head) + np.cumsum([len(line) for line in lines]) <= MAX_FILE_BYTES).sum())
    refused = refusals(scenarios[:fitting], run.task)
    notices = [
        f"{count:,} left out, because no file may hold a scenario that {cause}."
        for cause, count in Counter(refused.values()).items()
    ]
    if fitting < len(episodes):
        notices.append(f"A scenario file has room for only the first {fitting:,} of these {len(episodes):,} episodes.")
    places = [place for place in range(fitting) if place not in refused]
    if not places:
        raise InputError(f"There is nothing to export: {' '.join(notices)}")
    text = head + "".join(lines[place] for place in places)
    return [episodes[place] for place in places], _Part({path: text.encode()}, notices)


def _profile_file(record: RunRecord, path: Path) -> _Part:
    """Make the run's profile, with what else decided its endings: a config folder has no other place for that."""
    keys = record.profile.overrides()
    if record.policy == "checkpoint":  # Some files load only if these are given, even with the reference's values.
        keys.update(record.profile.model_dump(mode="json", include={"actor_layers", "activation"}))
    notices = []
    if record.bounds.max_steps != record.profile.step_cap:
        keys.pop("time_limit_s", None)
        keys["max_steps"] = record.bounds.max_steps
        notices.append(f"The run had at most {record.bounds.max_steps:,} steps, so {path.name} has that cap.")
    if record.collision_rule == "either" and record.profile.rule_in_force == "sensed":
        keys["collision_rule"] = record.collision_rule
        notices.append(f"Contact counted as a collision in the run, so {path.name} has `collision_rule: either`.")
    lines = ["# The run's profile. A key that is not here is the reference's."]
    lines += [profile_line(key, value) for key, value in keys.items()]
    return _Part({path: "".join(f"{line}\n" for line in lines).encode()}, notices)


def _gazebo_world(task: Task, path: Path) -> _Part:
    """Make the world as SDF, unless that would be another world than the run's, or of no use."""
    without = "No world was written for Gazebo, because"
    if task.world.unmodelled:
        return _Part({}, [f"{without} parts of {task.world.name} are not modelled. Give Gazebo that file itself."])
    try:
        written = write_world(task.world, path, movable=task.box_models, left_out=[task.profile.robot_model])
    except ValueError:
        return _Part({}, [f"{without} a name has a character that XML cannot hold."])
    if written.collisions > MAX_PARTS:
        return _Part({}, [f"{without} {written.collisions:,} shapes would make it very slow. Crop the map."])
    return _Part(written.files, [])


def _write_all_or_none(files: dict[Path, bytes]) -> None:
    """A folder that lacks its world or its profile would be played with the reference's."""
    try:
        for path, content in files.items():
            with replacing(path) as file:
                file.write(content)
    except BaseException:
        for path in files:
            path.unlink(missing_ok=True)
        raise


def _run_command(record: RunRecord, folder: Path) -> str | None:
    if record.policy == "object":
        return None
    kept = {name: record.settings[name] for name in _KEPT_SETTINGS if record.settings.get(name)}
    task = {"seed": record.seed, "config_dir": str(folder), "accept_unmodelled": bool(record.world.unmodelled)}
    return Settings.model_validate({**kept, **task}).command(as_launch=False)
