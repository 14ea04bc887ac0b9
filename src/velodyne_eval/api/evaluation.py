"""Load a policy, or evaluate an actor file, in one call."""

from __future__ import annotations

import json
import os
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

from velodyne_eval.analysis.measures import summarise
from velodyne_eval.config.plan import Plan, make_plan
from velodyne_eval.config.settings import EXTERNAL, parse_settings
from velodyne_eval.errors import EvalError, InputError, error_for
from velodyne_eval.jobs.run import run_builtin
from velodyne_eval.policy.actor import CompiledActor, TorchActor
from velodyne_eval.policy.base import Policy
from velodyne_eval.policy.builtin import make_builtin_policy
from velodyne_eval.policy.loader import DEMO_PATH, admit
from velodyne_eval.report.wording import gate_line
from velodyne_eval.rollout.job import Job
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.rollout.workers import play_all
from velodyne_eval.store.record import Summary
from velodyne_eval.store.tally import Tally
from velodyne_eval.task.contract import Outcome
from velodyne_eval.task.profile import Profile, load_profile


def load_actor(
    path: Path | str,
    profile: Profile | Path | str | None = None,
    *,
    as_torch: bool = False,
    vec_normalize: Path | str | None = None,
) -> Any:
    """The policy in a state dict, a Stable-Baselines3 zip or an ONNX file. Raises `CheckpointRejected`.

    It has `predict`. With `as_torch` it is instead a `torch.nn.Module` in eval mode, from states to actions.
    """
    statistics = os.path.expanduser(vec_normalize) if vec_normalize else None
    checkpoint = admit(Path(path).expanduser(), load_profile(profile), vec_normalize=statistics)
    if as_torch and checkpoint.policy:
        raise InputError(f"{path} is an ONNX graph, which has no torch module.")
    if as_torch:
        return TorchActor(checkpoint.network).network
    return checkpoint.policy or CompiledActor(checkpoint.network)


def load_demo() -> Any:
    """The bundled demo actor."""
    return load_actor(DEMO_PATH)


def load_baseline(name: str, profile: Profile | Path | str | None = None, seed: int = 0) -> Policy:
    """`untrained`, `random`, `reactive` or `dwa`, as `velodyne-eval run --policy NAME --seed SEED` makes it."""
    return make_builtin_policy(name, load_profile(profile), parse_settings({"seed": seed}).seed)


def evaluate(
    config_dir: Path | str | None = None,
    episodes: int = 10,
    load_path: Path | str | None = None,
    *,
    policy: Any = None,
    output: Path | str | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Play episodes on the built-in simulator, greedily and with no display.

    Args:
        config_dir: A folder that may hold profile.yaml, scenarios.yaml and one .world.
        episodes: How many to play.
        load_path: The actor file. With neither this nor `policy`, an untrained actor is evaluated, with a warning.
        policy: An object with Stable-Baselines3's `predict`, or what `run --policy` takes.
        output: A run folder to write. Without one, no file is written.
        settings: Others of `velodyne-eval run`, such as `seed`, `world`, `profile`, `label` and `workers`.

    Returns:
        `mean_episode_length`, `std_episode_length` and `mean_return_r1`, where r1 is the robot's model name.

    Raises:
        EvalError: For bad input, a rejected checkpoint, an invalid episode or a run that is cut short.
    """
    model = None if isinstance(policy, str) else policy
    given = {"config_dir": config_dir, "episodes": episodes, "load_path": load_path, "output": output, **settings}
    if policy is None and not (load_path or settings.get("model_dir")):
        warnings.warn("There is no load_path, so these are the results of an untrained actor.", stacklevel=2)
        policy = "untrained"
    if model is not None and (load_path or not callable(getattr(model, "predict", None))):
        raise InputError("policy must be an object with a predict method, and then there can be no load_path.")
    if policy == EXTERNAL or settings.get("simulator", "builtin") != "builtin":
        raise InputError("evaluate runs in process. For Gazebo or an external controller, use velodyne-eval run.")
    named = {"simulator": "builtin", "policy": policy if model is None else None}
    plan = replace(make_plan(parse_settings({**given, **named})), model=model)
    summary = _recorded(plan) if output else _unrecorded(plan)
    return {
        "mean_episode_length": summary.mean_length,
        "std_episode_length": summary.std_length,
        f"mean_return_{plan.task.profile.robot_model}": summary.mean_return,
    }


def _recorded(plan: Plan) -> Summary:
    record, folder = run_builtin(plan, quiet=True)
    if record.exit_code or record.summary is None:
        missed = " ".join(gate_line(gate) for gate in record.gates if not gate.passed)
        raise error_for(record.exit_code, f"The run in {folder} is {record.status.value}. {record.reason or missed}")
    return record.summary


def _unrecorded(plan: Plan) -> Summary:
    settings = plan.settings
    if settings.baseline or settings.junit or {settings.min_success, settings.reward_threshold} != {None}:
        raise InputError("A gate is judged on a run folder. Give output too.")
    job = Job(plan.task, plan.scenarios, plan.make_policy(plan.admit_checkpoint()), plan.max_steps)
    tally, stop = Tally(), Stop()
    stop.start_clock(plan.deadline_wall_s)
    for records in play_all(job, range(plan.episodes), stop, settings.workers, settings.scheduler):
        for record in records:
            if record.outcome == Outcome.INVALID:
                note = json.loads(record.line)["note"]
                raise EvalError(f"Episode {record.episode} is invalid, so there is no score. {note}")
            tally.add(record)
    return summarise(tally)
