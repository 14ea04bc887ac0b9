"""Load a policy, or evaluate an actor file, in one call."""

from __future__ import annotations

import json
import warnings
from pathlib import Path
from typing import Any

from velodyne_eval.analysis.measures import summarise
from velodyne_eval.errors import EvalError
from velodyne_eval.planning.plan import make_plan
from velodyne_eval.planning.settings import parse_settings
from velodyne_eval.policy.actor import CompiledActor
from velodyne_eval.policy.base import Policy
from velodyne_eval.policy.baselines import make_baseline
from velodyne_eval.policy.gate import DEMO_PATH, admit
from velodyne_eval.rollout.job import Job
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.rollout.workers import play_all
from velodyne_eval.store.tally import Tally
from velodyne_eval.task.contract import Outcome
from velodyne_eval.task.profile import Profile, load_profile


def load_actor(path: Path | str, profile: Profile | Path | str | None = None) -> CompiledActor:
    """The actor in this file, which must fit the profile. Raises `CheckpointRejected`."""
    weights = admit(Path(path).expanduser(), load_profile(profile)).weights
    assert weights is not None, "The gate reads the tensors unless it is told not to."
    return CompiledActor(weights)


def load_demo() -> CompiledActor:
    """The bundled demo actor."""
    return load_actor(DEMO_PATH)


def load_baseline(name: str, profile: Profile | Path | str | None = None, seed: int = 0) -> Policy:
    """`untrained`, `random` or `reactive`, as `velodyne-eval run --policy NAME --seed SEED` makes it."""
    return make_baseline(name, load_profile(profile), parse_settings({"seed": seed}).seed)


def evaluate(
    config_dir: Path | str | None = None, episodes: int = 10, load_path: Path | str | None = None
) -> dict[str, Any]:
    """Play the first episodes of seed 0 on the built-in simulator, greedily, with no display and no files.

    Args:
        config_dir: A folder that may hold profile.yaml, scenarios.yaml and one .world.
        episodes: How many to play.
        load_path: The actor file. Without one, an untrained actor is evaluated, with a warning.

    Returns:
        `mean_episode_length`, `std_episode_length` and `mean_return_r1`, where r1 is the robot's model name.

    Raises:
        EvalError: For bad input, a rejected checkpoint, an invalid episode or a run that is cut short.
    """
    given = {"config_dir": config_dir, "episodes": episodes, "load_path": load_path, "simulator": "builtin"}
    plan = make_plan(parse_settings({**given, "policy": None if load_path else "untrained"}))
    if not load_path:
        warnings.warn("There is no load_path, so these are the results of an untrained actor.", stacklevel=2)
    job = Job(plan.task, plan.scenarios, plan.make_policy(plan.admit_checkpoint()), plan.max_steps)
    tally, stop = Tally(), Stop()
    stop.start_clock(plan.deadline_wall_s)
    for records in play_all(job, range(plan.episodes), stop):
        for record in records:
            if record.outcome == Outcome.INVALID:
                note = json.loads(record.line)["note"]
                raise EvalError(f"Episode {record.episode} is invalid, so there is no score. {note}")
            tally.add(record.outcome, record.steps, record.total_return, record.contact)
    summary = summarise(tally)
    return {
        "mean_episode_length": summary.mean_length,
        "std_episode_length": summary.std_length,
        f"mean_return_{plan.task.profile.robot_model}": summary.mean_return,
    }
