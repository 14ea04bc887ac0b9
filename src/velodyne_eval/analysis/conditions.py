"""Whether two runs were asked the same questions."""

from __future__ import annotations

from typing import Any

import numpy as np

from velodyne_eval.errors import InputError
from velodyne_eval.store.reader import Run
from velodyne_eval.store.record import RunRecord


def task_differences(ours: RunRecord, theirs: RunRecord, resuming: bool = False) -> dict[str, tuple[Any, Any]]:
    """By name, the two values of whatever stands in the way of comparing two runs, or of resuming one as the other."""
    keys = ours.profile.differences(theirs.profile, task_only=not resuming)
    found = {f"the profile's {key}": (getattr(ours.profile, key), getattr(theirs.profile, key)) for key in keys}
    if ours.world.sha256 != theirs.world.sha256:
        one, other = (f"{each.world.name}, SHA-256 {each.world.sha256[:8]}" for each in (ours, theirs))
        found["the world"] = one, other
    if "the profile's collision_rule" not in found:
        found["the collision rule"] = ours.collision_rule, theirs.collision_rule
    found["episodes"] = ours.bounds.episodes, theirs.bounds.episodes
    found["max_steps"] = ours.bounds.max_steps, theirs.bounds.max_steps
    if resuming:
        found["scenarios (SHA-256)"] = ours.scenarios.sha256, theirs.scenarios.sha256
        found["seed"], found["device"] = (ours.seed, theirs.seed), (ours.device, theirs.device)
    return {name: values for name, values in found.items() if values[0] != values[1]}


def policy_differences(ours: RunRecord, theirs: RunRecord) -> dict[str, tuple[Any, Any]]:
    """By key, how two runs that can be compared differ in what their policies sense and in their networks."""
    keys = ours.profile.differences(theirs.profile)
    return {key: (getattr(ours.profile, key), getattr(theirs.profile, key)) for key in keys}


def require_comparable(first: str, second: str, ours: RunRecord, places: np.ndarray, theirs: Run) -> None:
    """`places` are those of all our scenarios, or of the first so many."""
    found = task_differences(ours, theirs.record)
    rows, columns = np.minimum(places.shape, theirs.places.shape)
    unlike = np.flatnonzero((places[:rows, :columns] != theirs.places[:rows, :columns]).any(axis=1))
    if len(unlike):
        one, other = (each.scenarios.path or f"seed {each.seed}" for each in (ours, theirs.record))
        found[f"the scenarios, first in episode {unlike[0]}"] = one, other
    if found:
        differences = "; ".join(f"{name} ({one} and {other})" for name, (one, other) in found.items())
        raise InputError(
            f"Cannot compare {first} with {second}: they differ in {differences}. "
            "Run both with the same task, scenarios and bounds."
        )
