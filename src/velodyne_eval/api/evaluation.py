"""Load a policy, or evaluate one, in one call."""

from __future__ import annotations

import logging
import os
import signal
import tempfile
import warnings
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from velodyne_eval.config.merge import merge_settings
from velodyne_eval.config.plan import load_plan
from velodyne_eval.config.settings import Settings
from velodyne_eval.config.spec import RunSpec, needs_ros, run_settings
from velodyne_eval.errors import EvalError, InputError, error_for
from velodyne_eval.execution.executor import Executor, RunResult
from velodyne_eval.execution.junit_file import refusal_in_junit
from velodyne_eval.policy.actor import CompiledActor, TorchActor
from velodyne_eval.policy.base import Policy
from velodyne_eval.policy.builtin import make_builtin_policy
from velodyne_eval.policy.loader import DEMO_PATH, admit
from velodyne_eval.policy.user_code import Model
from velodyne_eval.report.wording import gate_line
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.store.reader import Run
from velodyne_eval.store.record import Status, Summary
from velodyne_eval.task.profile import ProfileSource, load_profile
from velodyne_eval.text import printable

if TYPE_CHECKING:
    import torch


def load_actor(
    path: Path | str,
    profile: ProfileSource = None,
    *,
    as_torch: bool = False,
    vec_normalize: Path | str | None = None,
) -> Policy | torch.nn.Module:
    """Load the policy in a state dict, a Stable-Baselines3 zip or an ONNX file. Raises `CheckpointRejected`.

    The policy has `predict`. With `as_torch` it is instead a `torch.nn.Module` in eval mode, from states to actions.
    """
    statistics = os.path.expanduser(vec_normalize) if vec_normalize else None
    checkpoint = admit(Path(path).expanduser(), load_profile(profile), vec_normalize=statistics)
    if as_torch and checkpoint.policy:
        raise InputError(f"{path} is an ONNX graph, which has no torch module.")
    if as_torch:
        return TorchActor(checkpoint.require_network()).network
    return checkpoint.policy or CompiledActor(checkpoint.require_network())


def load_demo() -> Policy:
    """Load the bundled demo actor."""
    return load_actor(DEMO_PATH)


def load_baseline(name: str, profile: ProfileSource = None, seed: int = 0) -> Policy:
    """Make a built-in policy as `run --policy NAME --seed SEED` does: `untrained`, `random`, `reactive` or `dwa`.

    A planner must be able to read the profile's states and give its actions, or this raises `InputError`.
    """
    return make_builtin_policy(name, load_profile(profile), merge_settings({"seed": seed}).seed)


def evaluate(
    config_dir: Path | str | None = None,
    episodes: int = 10,
    load_path: Path | str | None = None,
    *,
    policy: Model | str | None = None,
    output: Path | str | None = None,
    **settings: object,
) -> dict[str, float | None]:
    """Play episodes on the built-in simulator, greedily and with no display. The run's notices go to the log.

    Args:
        config_dir: A folder that may hold profile.yaml, scenarios.yaml and one .world.
        episodes: How many to play.
        load_path: The actor file. With neither this nor `policy`, an untrained actor is evaluated, with a warning.
        policy: An object with Stable-Baselines3's `predict`, or what `run --policy` takes.
        output: A run folder to write. Without one, the run has a temporary folder, and no file is left.
        settings: Others of `velodyne-eval run`, such as `seed`, `world`, `profile`, `label` and `workers`.

    Returns:
        `mean_episode_length`, `std_episode_length` and `mean_return_r1`, where r1 is the robot's model name.

    Raises:
        EvalError: For bad input, a rejected checkpoint, an invalid episode or a run that is cut short.
    """
    model = None if isinstance(policy, str) else policy
    if isinstance(model, type):
        raise InputError(f"policy is the class {model.__name__}, expected an object of it: {model.__name__}().")
    if model is not None and (load_path or not callable(getattr(model, "predict", None))):
        raise InputError("policy must be an object with a predict method, and then there can be no load_path.")
    if policy is None and not (load_path or settings.get("model_dir") or settings.get("resume")):
        warnings.warn("There is no load_path, so these are the results of an untrained actor.", stacklevel=2)
        policy = "untrained"
    given = {"config_dir": config_dir, "episodes": episodes, "load_path": load_path, "output": output, **settings}
    given["policy"] = policy if model is None else None
    with ExitStack() as cleanup:
        with refusal_in_junit(given):
            merged = run_settings(given, usual_simulator="builtin")
            if needs_ros(merged):
                raise InputError("evaluate runs in process. For Gazebo or a ROS controller, use velodyne-eval run.")
            if not merged.output:
                _require_no_gate(merged)
                scratch = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="velodyne_eval_"))
                merged = merge_settings(merged, {"output": scratch, "no_report": True})
            result = _execute(merged, model)
        summary = _summary(result, folder_is_kept=bool(output))
    return {
        "mean_episode_length": summary.mean_length,
        "std_episode_length": summary.std_length,
        f"mean_return_{result.record.profile.robot_model}": summary.mean_return,
    }


def _require_no_gate(settings: Settings) -> None:
    if settings.baseline or settings.junit or {settings.min_success, settings.reward_threshold} != {None}:
        raise InputError("A gate is judged on a run folder. Give output too.")


def _execute(settings: Settings, model: Model | None) -> RunResult:
    """Execute the run. A signal ends it in good order first, and then does what it does in the caller's program."""
    stop = Stop()
    try:
        with stop.catching_signals(), closing(Executor(stop, quiet=True)) as executor:
            return executor.execute(RunSpec(settings, load_plan(settings, stop), over_ros=False, model=model))
    finally:
        if stop.caught_signal:
            signal.raise_signal(stop.caught_signal)


def _summary(result: RunResult, folder_is_kept: bool) -> Summary:
    """Return the score of a run that met its gates, or raise the error that says why there is none."""
    record = result.record
    for notice in record.notices:
        logging.getLogger(__name__).warning(printable(notice))
    if not record.exit_code and record.summary:
        return record.summary
    if folder_is_kept:
        missed = " ".join(gate_line(gate) for gate in record.gates if not gate.passed)
        cause = record.reason or missed
        raise error_for(record.exit_code, f"The run in {result.folder} is {record.status.value}. {cause}")
    if record.status is Status.INVALID:
        run = Run(result.folder)
        episode = run.episode(int(np.argmin(run.scored)))
        raise EvalError(f"Episode {episode.episode} is invalid, so there is no score. {episode.note}")
    raise error_for(record.exit_code, record.reason)
