"""Each setting of a run, declared once. The flags are made from this, and tests hold the launch file to it."""

from __future__ import annotations

import os
import re
import shlex
from pathlib import Path
from typing import Any, Literal, Mapping, Optional

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from velodyne_eval.errors import InputError
from velodyne_eval.policy.builtin import BUILTIN_POLICIES
from velodyne_eval.text import suggestion
from velodyne_eval.user_files import explain, is_nothing

MAX_EPISODES = 10_000_000
DEFAULT_EPISODES = 10
EXTERNAL = "external"
POLICY_SETTINGS = "model_dir", "model_name", "load_path", "vec_normalize", "policy"
_CODE = re.compile(r".+\.py:[^\W\d]\w*", re.S)
_YEAR_S = 3.2e7


def _setting(default: Any, meaning: str, *, path: bool = False, launch: bool = True, **limits: Any) -> Any:
    return Field(default, description=meaning, json_schema_extra={"path": path, "launch": launch}, **limits)


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, protected_namespaces=())

    episodes: Optional[int] = _setting(None, "How many: 10, or all of a scenario file", ge=1, le=MAX_EPISODES)
    max_steps: Optional[int] = _setting(None, "Step cap, from 1 to the profile's: 500", ge=1)
    seed: int = _setting(0, "Decides the scenarios and the built-in lidar's noise", ge=0, lt=2**63)
    model_dir: Optional[str] = _setting(None, "The checkpoint's folder; without one, the demo actor", path=True)
    model_name: str = _setting("TD3_velodyne", "The actor is NAME_actor.pth")
    load_path: Optional[str] = _setting(None, "A state dict of any name, a Stable-Baselines3 zip or ONNX", path=True)
    vec_normalize: Optional[str] = _setting(None, "That zip's VecNormalize file, or none")
    policy: Optional[str] = _setting(None, "untrained, random, reactive, dwa, external, or your own FILE.py:NAME")
    label: Optional[str] = _setting(None, "The policy's name in tables and figures", max_length=200)
    device: Literal["cpu", "cuda"] = _setting("cpu", "Where the actor runs")
    simulator: Literal["auto", "gazebo", "builtin"] = _setting(
        "auto", "auto is Gazebo if it is up or to be launched; by default, roslaunch takes auto and run takes builtin"
    )
    scenario_launch: Optional[str] = _setting(None, "Your Gazebo launch file, started with the run")
    assets_dir: Optional[str] = _setting(None, "Where a bare scenario_launch name is looked up", path=True)
    scenarios: Optional[str] = _setting(None, "A scenario file, in place of sampling", path=True)
    world: Optional[str] = _setting(None, "A Gazebo world file, or a world of the suite; else the reference")
    profile: Optional[str] = _setting(None, "A task profile; else the reference", path=True)
    config_dir: Optional[str] = _setting(None, "A folder with profile.yaml, scenarios.yaml or one .world", path=True)
    accept_unmodelled: bool = _setting(False, "Run although parts of the world are not modelled")
    require_critic: bool = _setting(False, "Reject a checkpoint without a compatible critic")
    min_success: Optional[float] = _setting(None, "Gate: the fraction of goals to reach", ge=0, le=1)
    reward_threshold: Optional[float] = _setting(None, "Gate: the mean return to reach")
    baseline: Optional[str] = _setting(None, "Gate: a run folder not to fall behind", path=True)
    junit: Optional[str] = _setting(None, "Write the verdict to this JUnit XML file", path=True)
    deadline: Optional[float] = _setting(None, "Wall-clock seconds for the run: 60 + episodes x max_steps", gt=0)
    ready_timeout: float = _setting(120.0, "Wall-clock seconds for the simulator to be ready", gt=0, le=_YEAR_S)
    stall_timeout: float = _setting(15.0, "Wall-clock seconds for any one answer from it", gt=0, le=_YEAR_S)
    output: Optional[str] = _setting(None, "The run folder; else a new dated one under runs/", path=True)
    resume: bool = _setting(False, "Continue the run in the output folder")
    no_report: bool = _setting(False, "Write records and trajectories only")
    rviz: bool = _setting(False, "Show cloud, goal, path and commands")
    verbose: bool = _setting(False, "Show the log, and the traceback of an error")
    workers: int = _setting(1, "Processes, or Gazebos; 0 is one per core", launch=False, ge=0, le=512)
    scheduler: Optional[str] = _setting(None, "The address of a Dask scheduler", launch=False)

    @property
    def code(self) -> str | None:
        """The user's own, as FILE.py:NAME."""
        return self.policy if self.policy and _CODE.fullmatch(self.policy) else None

    def command(self, launch: bool) -> str:
        """The shell command that repeats a run with these settings, into a new folder."""
        left_out = {"output", "resume", "junit", "rviz", "verbose", "scheduler"}
        given = self.model_dump(exclude_defaults=True, exclude=left_out)
        if launch:
            words = [f"{name}:={str(value).lower() if value is True else value}" for name, value in given.items()]
            return shlex.join(["roslaunch", "velodyne_eval", "evaluate.launch", *words])
        words = [flag(name) if value is True else f"{flag(name)}={value}" for name, value in given.items()]
        return shlex.join(["velodyne-eval", "run", *words])


def _marked(mark: str) -> tuple[str, ...]:
    extras: dict[str, Any] = {name: field.json_schema_extra for name, field in Settings.model_fields.items()}
    return tuple(name for name, extra in extras.items() if extra[mark])


LAUNCH_ARGUMENTS = _marked("launch")


def flag(name: str) -> str:
    return "--name" if name == "model_name" else "--" + name.replace("_", "-")


def parse_settings(given: Mapping[str, Any], cwd: Path | None = None) -> Settings:
    """Check what the user typed, and make paths absolute from `cwd`. Empty and None mean not given."""
    values = {
        name: os.fspath(v) if isinstance(v, os.PathLike) else v for name, v in given.items() if v not in (None, "")
    }
    # A world without a folder or suffix names one of the suite, and a bare launch file is sought in assets_dir.
    paths = [*_marked("path")]
    if any(mark in str(values.get("world")) for mark in "./"):
        paths.append("world")
    if "/" in str(values.get("scenario_launch")):
        paths.append("scenario_launch")
    if not is_nothing(values.get("vec_normalize")):
        paths.append("vec_normalize")
    if _CODE.fullmatch(str(values.get("policy"))):
        paths.append("policy")
    for name in paths:
        if isinstance(values.get(name), str):
            values[name] = os.path.abspath((cwd or Path.cwd()) / os.path.expanduser(values[name]))
    try:
        settings = Settings.model_validate(values)
    except ValidationError as error:
        raise InputError(explain(error, Settings.model_fields)[1].replace("unknown key", "Unknown argument")) from error
    _check_combinations(settings)
    return settings


def _check_combinations(settings: Settings) -> None:
    actors = [name for name in ("model_dir", "load_path", "policy") if getattr(settings, name)]
    if settings.policy and not settings.code and settings.policy not in (*BUILTIN_POLICIES, EXTERNAL):
        known = suggestion(settings.policy, (*BUILTIN_POLICIES, EXTERNAL))
        raise InputError(f"policy is {settings.policy!r}. {known} Your own code is given as FILE.py:NAME.")
    if len(actors) > 1 and not (settings.code and len(actors) == 2):
        raise InputError(f"{' and '.join(actors)} each choose the policy. Give only one.")
    if settings.model_name != Settings().model_name and not (settings.model_dir or settings.resume):
        raise InputError(f"The name {settings.model_name} needs model_dir, the folder that holds it.")
    if settings.policy and (settings.require_critic or settings.device != "cpu"):
        raise InputError(f"The policy {settings.policy} has no critic and no choice of device.")
    if settings.vec_normalize and (settings.policy or not (settings.load_path or settings.resume)):
        raise InputError("vec_normalize needs load_path, a Stable-Baselines3 zip, and no policy.")
    if settings.simulator == "builtin" and settings.scenario_launch:
        raise InputError("scenario_launch starts Gazebo, but simulator is builtin. Give only one.")
    if settings.resume and not settings.output:
        raise InputError("resume needs output, the folder of the run to continue.")
    live = settings.simulator == "gazebo" or settings.scenario_launch or settings.policy == EXTERNAL
    if settings.scheduler and (live or settings.device == "cuda"):
        raise InputError("scheduler is for the built-in simulator on the CPU, in process.")
    if settings.workers != 1 and not settings.scenario_launch and (live or settings.device == "cuda"):
        raise InputError("workers are for the built-in simulator on the CPU, or each start a scenario_launch.")
