"""The one rule for whether two runs may be compared. `compare`, a baseline, `study` and `confirm` all use it.

Two runs are comparable if they pose the same scenarios, in the same world, to the same body, under the same rules.
How the policy senses and how its actions move the robot may differ, and a result lists those differences.
"""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from pydantic_core import to_jsonable_python

from velodyne_eval.errors import InputError
from velodyne_eval.store.reader import Run
from velodyne_eval.store.record import RunRecord
from velodyne_eval.task.profile import CollisionRule, Profile


class Difference(NamedTuple):
    """Something that has one value in our run and another in theirs."""

    name: str
    ours: object
    theirs: object

    @property
    def text(self) -> str:
        """The name and both values."""
        return f"{self.name} ({value_text(self.ours)} and {value_text(self.theirs)})"


def value_text(value: object) -> str:
    """Write a value within a sentence, with a profile's lists and `null` in place of Python's forms."""
    plain = to_jsonable_python(value)
    return plain if isinstance(plain, str) else json.dumps(plain)


@dataclass(frozen=True)
class Setup:
    """What a run asks of its policy. A run that is only planned has one too."""

    profile: Profile
    world_name: str
    world_sha256: str
    collision_rule: CollisionRule  # The one in force.
    episodes: int
    max_steps: int
    scenarios_from: str  # A file or a seed, for messages.
    places: np.ndarray  # As `Run.places`, for all the scenarios or only the first.

    @property
    def is_capped_early(self) -> bool:
        """Whether the run's own `max_steps` ends an episode before the profile would."""
        return self.max_steps < self.profile.step_cap

    @staticmethod
    def of(run: Run) -> Setup:
        """Return the setup of a stored run."""
        record = run.record
        return Setup(
            profile=record.profile,
            world_name=record.world.name,
            world_sha256=record.world.sha256,
            collision_rule=record.collision_rule,
            episodes=record.bounds.episodes,
            max_steps=record.bounds.max_steps,
            scenarios_from=record.scenarios.path or f"seed {record.seed}",
            places=run.places,
        )


def require_comparable(our_name: str, their_name: str, ours: Setup, theirs: Setup) -> None:
    """Raise `InputError` unless both runs have the same task and scenarios."""
    differences = task_differences(ours, theirs)
    if differences:
        listed = "; ".join(difference.text for difference in differences)
        raise InputError(
            f"Cannot compare {our_name} with {their_name}: they differ in {listed}. "
            f"Run both with the same task, scenarios and bounds.{remedy_for(differences)}"
        )


def remedy_for(differences: list[Difference]) -> str:
    """Return a further sentence, with a space before it, if one of the differences need not be removed."""
    if any(difference.name.endswith("step_s") for difference in differences):
        return " step_s may differ if both have the same time_limit_s."
    return ""


def task_differences(ours: Setup, theirs: Setup) -> list[Difference]:
    """List whatever stands in the way of comparing two runs."""
    task_keys = ours.profile.differences(theirs.profile, task_only=True)
    share_time_limit = ours.profile.time_limit_s is not None and "time_limit_s" not in task_keys
    if share_time_limit:
        task_keys = [key for key in task_keys if key not in ("step_s", "max_steps")]
    differences = profile_differences(ours.profile, theirs.profile, task_keys)
    if ours.world_sha256 != theirs.world_sha256:
        differences.append(Difference("the world", _world_text(ours), _world_text(theirs)))
    if ours.collision_rule != theirs.collision_rule and "collision_rule" not in task_keys:
        differences.append(Difference("the collision rule", ours.collision_rule, theirs.collision_rule))
    if ours.episodes != theirs.episodes:
        differences.append(Difference("episodes", ours.episodes, theirs.episodes))
    both_play_to_it = share_time_limit and not (ours.is_capped_early or theirs.is_capped_early)
    same_cap = ours.max_steps == theirs.max_steps and (
        not share_time_limit or ours.profile.step_s == theirs.profile.step_s
    )
    if not (both_play_to_it or same_cap):
        differences.append(Difference("max_steps", ours.max_steps, theirs.max_steps))
    episode = _first_other_scenario(ours.places, theirs.places)
    if episode is not None:
        name = f"the scenarios, first in episode {episode}"
        differences.append(Difference(name, ours.scenarios_from, theirs.scenarios_from))
    return differences


def profile_differences(ours: Profile, theirs: Profile, keys: list[str]) -> list[Difference]:
    """Give both profiles' values of these keys."""
    return [Difference(f"the profile's {key}", getattr(ours, key), getattr(theirs, key)) for key in keys]


def policy_differences(ours: RunRecord, theirs: RunRecord) -> dict[str, tuple[object, object]]:
    """Give both values of each profile key in which two comparable runs differ."""
    keys = ours.profile.differences(theirs.profile)
    return {key: (getattr(ours.profile, key), getattr(theirs.profile, key)) for key in keys}


def _world_text(setup: Setup) -> str:
    return f"{setup.world_name}, SHA-256 {setup.world_sha256[:8]}"


def _first_other_scenario(ours: np.ndarray, theirs: np.ndarray) -> int | None:
    rows, columns = np.minimum(ours.shape, theirs.shape)
    unlike = np.flatnonzero((ours[:rows, :columns] != theirs[:rows, :columns]).any(axis=1))
    return int(unlike[0]) if len(unlike) else None
