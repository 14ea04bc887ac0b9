"""Each setting of a run, declared once. The flags are made from this, and tests hold the launch file to it."""

from __future__ import annotations

import re
import shlex
from typing import Literal, Optional, Tuple, Union

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from velodyne_eval.errors import InputError
from velodyne_eval.policy.builtin import BUILTIN_POLICIES
from velodyne_eval.policy.loader import DEFAULT_NAME
from velodyne_eval.text import suggestion

MAX_EPISODES = 10_000_000
DEFAULT_EPISODES = 10
EXTERNAL = "external"  # The policy's name for a ROS controller.
LIST_SEPARATOR = ","  # Between the profiles of a launch argument, which cannot be given twice.
POLICY_SETTINGS = "model_dir", "model_name", "load_path", "vec_normalize", "policy"
_CODE = re.compile(r".+\.py:[^\W\d]\w*", re.S)
_YEAR_S = 3.2e7
_PATH: dict[str, JsonValue] = {"path": True}
_NO_LAUNCH_ARGUMENT: dict[str, JsonValue] = {"no_launch_argument": True}
_NOT_IN_A_COMMAND = {"output", "resume", "junit", "rviz", "verbose", "scheduler"}

SimulatorChoice = Literal["auto", "gazebo", "builtin"]


class Settings(BaseModel):
    """The settings of one run, as `merge_settings` has checked them."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, protected_namespaces=())

    episodes: Optional[int] = Field(
        default=None, description="How many: 10, or all of a scenario file", ge=1, le=MAX_EPISODES
    )
    max_steps: Optional[int] = Field(default=None, description="Step cap, from 1 to the profile's: 500", ge=1)
    seed: int = Field(default=0, description="Decides the scenarios and the built-in lidar's noise", ge=0, lt=2**63)
    model_dir: Optional[str] = Field(
        default=None, description="The checkpoint's folder; without one, the demo actor", json_schema_extra=_PATH
    )
    model_name: str = Field(default=DEFAULT_NAME, description="The actor is NAME_actor.pth")
    load_path: Optional[str] = Field(
        default=None, description="A state dict of any name, a Stable-Baselines3 zip or ONNX", json_schema_extra=_PATH
    )
    vec_normalize: Optional[str] = Field(default=None, description="That zip's or graph's VecNormalize file, or none")
    policy: Optional[str] = Field(
        default=None, description="untrained, random, reactive, dwa, external, or your own FILE.py:NAME"
    )
    label: Optional[str] = Field(default=None, description="The policy's name in tables and figures", max_length=200)
    device: Literal["cpu", "cuda"] = Field(default="cpu", description="Where the actor runs")
    simulator: SimulatorChoice = Field(
        default="auto",
        description="auto is Gazebo if it is up or to be launched; by default, roslaunch takes auto and run takes "
        "builtin unless it is given a launch file",
    )
    scenario_launch: Optional[str] = Field(default=None, description="Your Gazebo launch file, started with the run")
    assets_dir: Optional[str] = Field(
        default=None, description="Where a bare scenario_launch name is looked up", json_schema_extra=_PATH
    )
    scenarios: Optional[str] = Field(
        default=None, description="A scenario file, in place of sampling", json_schema_extra=_PATH
    )
    world: Optional[str] = Field(
        default=None, description="A Gazebo world, a map, or a world of the suite; else the reference"
    )
    profile: Union[str, Tuple[str, ...], None] = Field(
        default=None,
        description="A task profile, or several of which the later wins; else the reference",
        json_schema_extra=_PATH,
    )
    steps: Optional[str] = Field(
        default=None, description="Steps logged from your own code, to verify the profile", json_schema_extra=_PATH
    )
    config_dir: Optional[str] = Field(
        default=None,
        description="A folder with profile.yaml, scenarios.yaml, map.yaml or a .world",
        json_schema_extra=_PATH,
    )
    accept_unmodelled: bool = Field(default=False, description="Run although parts of the world are not modelled")
    require_critic: bool = Field(default=False, description="Reject a checkpoint without a compatible critic")
    min_success: Optional[float] = Field(default=None, description="Gate: the fraction of goals to reach", ge=0, le=1)
    reward_threshold: Optional[float] = Field(default=None, description="Gate: the mean return to reach")
    baseline: Optional[str] = Field(
        default=None, description="Gate: a run folder not to fall behind", json_schema_extra=_PATH
    )
    junit: Optional[str] = Field(
        default=None, description="Write the status and the gates to this JUnit XML file", json_schema_extra=_PATH
    )
    deadline: Optional[float] = Field(
        default=None, description="Wall-clock seconds for a run: 60 + episodes x max_steps", gt=0
    )
    ready_timeout: float = Field(
        default=120.0, description="Wall-clock seconds for the simulator to be ready", gt=0, le=_YEAR_S
    )
    stall_timeout: float = Field(
        default=15.0, description="Wall-clock seconds for any one answer from it", gt=0, le=_YEAR_S
    )
    output: Optional[str] = Field(
        default=None, description="The run folder; else a new dated one under runs/", json_schema_extra=_PATH
    )
    resume: bool = Field(default=False, description="Continue the run in the output folder")
    no_report: bool = Field(default=False, description="Write the run folder without its page")
    rviz: bool = Field(default=False, description="Show cloud, goal, path and commands")
    verbose: bool = Field(default=False, description="Show the log, and the traceback of an error")
    workers: int = Field(
        default=1,
        description="Processes, or Gazebos; 0 is one per core",
        ge=0,
        le=512,
        json_schema_extra=_NO_LAUNCH_ARGUMENT,
    )
    scheduler: Optional[str] = Field(
        default=None, description="The address of a Dask scheduler", json_schema_extra=_NO_LAUNCH_ARGUMENT
    )

    @property
    def code(self) -> str | None:
        """The user's own policy as FILE.py:NAME, if that is what drives."""
        return self.policy if names_code(self.policy) else None

    def command(self, as_launch: bool, job: str = "run") -> str:
        """Return the shell command that repeats a run with these settings, into a new folder."""
        given = self.model_dump(exclude_defaults=True, exclude=_NOT_IN_A_COMMAND)
        values = {name: value if isinstance(value, tuple) else (value,) for name, value in given.items()}
        if as_launch:
            words = [f"{name}:={_launch_text(each)}" for name, each in values.items()]
            return shlex.join(["roslaunch", "velodyne_eval", "evaluate.launch", *words])
        words = [
            flag(name) if value is True else f"{flag(name)}={value}" for name, each in values.items() for value in each
        ]
        return shlex.join(["velodyne-eval", job, *words])

    def require_consistent(self) -> None:
        """Raise `InputError` for settings that do not go together."""
        self._require_one_policy()
        if self.simulator == "builtin" and self.scenario_launch:
            raise InputError("scenario_launch starts Gazebo, but simulator is builtin. Give only one.")
        if self.resume and not self.output:
            raise InputError("resume needs output, the folder of the run to continue.")
        live = self.simulator == "gazebo" or self.scenario_launch or self.policy == EXTERNAL
        if self.scheduler and (live or self.device == "cuda"):
            raise InputError("scheduler is for the built-in simulator on the CPU, in process.")
        if self.workers != 1 and not self.scenario_launch and (live or self.device == "cuda"):
            raise InputError("workers are for the built-in simulator on the CPU, or each start a scenario_launch.")

    def _require_one_policy(self) -> None:
        known_names = *BUILTIN_POLICIES, EXTERNAL
        if self.policy and not self.code and self.policy not in known_names:
            hint = suggestion(self.policy, known_names)
            raise InputError(f"policy is {self.policy!r}. {hint} Your own code is given as FILE.py:NAME.")
        choices = [name for name in ("model_dir", "load_path", "policy") if getattr(self, name)]
        code_with_its_file = self.code and len(choices) == 2
        if len(choices) > 1 and not code_with_its_file:
            raise InputError(f"{' and '.join(choices)} each choose the policy. Give only one.")
        if self.model_name != Settings().model_name and not (self.model_dir or self.resume):
            raise InputError(f"The name {self.model_name} needs model_dir, the folder that holds it.")
        if self.policy and (self.require_critic or self.device != "cpu"):
            raise InputError(f"The policy {self.policy} has no critic and no choice of device.")
        if self.steps and self.policy and not self.code:
            raise InputError(f"steps verifies a trained policy's profile, and {self.policy} has none. Leave it out.")
        if self.vec_normalize and (self.policy or not (self.load_path or self.resume)):
            raise InputError("vec_normalize needs load_path, a Stable-Baselines3 zip or ONNX, and no policy.")


_FIELDS = Settings.model_fields
PATH_SETTINGS = tuple(name for name, field in _FIELDS.items() if field.json_schema_extra == _PATH)
LAUNCH_ARGUMENTS = tuple(name for name, field in _FIELDS.items() if field.json_schema_extra != _NO_LAUNCH_ARGUMENT)


def _launch_text(values: tuple[object, ...]) -> str:
    return LIST_SEPARATOR.join("true" if value is True else str(value) for value in values)


def names_code(policy: object) -> bool:
    """Say whether a value of `policy` has the form FILE.py:NAME."""
    return isinstance(policy, str) and _CODE.fullmatch(policy) is not None


def flag(name: str) -> str:
    """Return a setting's flag on the command line."""
    return "--name" if name == "model_name" else "--" + name.replace("_", "-")
