"""The specification of a run: one frozen value that says everything about it. Every job only makes these."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from velodyne_eval.config.merge import Layer, merge_settings, stored_layer
from velodyne_eval.config.plan import Plan, load_plan
from velodyne_eval.config.settings import EXTERNAL, Settings, SimulatorChoice
from velodyne_eval.errors import InputError
from velodyne_eval.policy.loader import NORMALISED_SUFFIXES
from velodyne_eval.policy.user_code import Model
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.store.reader import read_record
from velodyne_eval.store.record import Simulator
from velodyne_eval.task.profile import Profile

KINDS_WITH_A_FILE = "demo", "checkpoint", "code"
_DEADLINE_ALLOWANCE_WALL_S = 60.0  # The default deadline is this, plus a second for each step.


class Reuse(Enum):
    """What a job wants done with a run that its folder already holds."""

    NEVER = auto()  # The folder must be unused, unless the settings say `resume`.
    REFUSE_IF_CHANGED = auto()  # Keep it or go on with it. Refuse if the policy has changed.
    REPLAY_IF_CHANGED = auto()  # Keep it or go on with it. Play it again if the policy has changed.


@dataclass(frozen=True)
class PolicySpec:
    """Which policy drives. Equal specifications load the same policy."""

    kind: str  # demo, checkpoint, code, object, external, or the name of a built-in policy.
    model_dir: str | None
    model_name: str
    load_path: str | None
    code: str | None
    vec_normalize: str | None
    require_critic: bool
    device: str
    seed: int
    steps: str | None = None  # The log that its profile is held to.
    model: Model | None = field(default=None, compare=False)

    @property
    def has_file(self) -> bool:
        return self.kind in KINDS_WITH_A_FILE

    @staticmethod
    def of(settings: Settings, model: Model | None = None) -> PolicySpec:
        """Pick the policy out of a run's settings. A `model` is an object that Python gives in their place."""
        if model is not None:
            kind = "object"
        elif settings.code:
            kind = "code"
        elif settings.policy:
            kind = settings.policy
        elif settings.model_dir or settings.load_path:
            kind = "checkpoint"
        else:
            kind = "demo"
        return PolicySpec(
            kind=kind,
            model_dir=settings.model_dir,
            model_name=settings.model_name,
            load_path=settings.load_path,
            code=settings.code,
            vec_normalize=settings.vec_normalize,
            require_critic=settings.require_critic,
            device=settings.device,
            seed=settings.seed,
            steps=settings.steps,
            model=model,
        )


@dataclass(frozen=True)
class RunSpec:
    """Everything about one run. Making one raises `InputError` if the policy cannot drive under the profile."""

    settings: Settings
    plan: Plan
    over_ros: bool  # Whether it is played on Gazebo or the built-in simulator's node, and not in process.
    model: Model | None = None  # An object with `predict`, given from Python.
    reuse: Reuse = Reuse.NEVER
    launched_from: Path | None = None  # Where the user typed `roslaunch`, if the nodes make this run.
    notices: tuple[str, ...] = ()  # What the job has to say of the result.
    command: str | None = None  # The job's own, if `run` cannot repeat this.
    replays_collisions: bool = True  # Whether its page, if it gets one, tells near misses from crashes.

    def __post_init__(self) -> None:
        if self.settings.policy == EXTERNAL and self.profile.disturbs_senses:
            raise InputError(
                "An external controller reads the simulator's topics, so only delay and slip can disturb it."
            )

    @property
    def profile(self) -> Profile:
        return self.plan.task.profile

    @property
    def policy(self) -> PolicySpec:
        return PolicySpec.of(self.settings, self.model)

    @property
    def output(self) -> Path | None:
        """The run's folder, or None if it is to get a new dated one."""
        return Path(self.settings.output) if self.settings.output else None

    @property
    def deadline_wall_s(self) -> float:
        return self.settings.deadline or _DEADLINE_ALLOWANCE_WALL_S + self.plan.episodes * self.plan.max_steps


def run_settings(given: Layer, usual_simulator: SimulatorChoice | None, cwd: Path | None = None) -> Settings:
    """Check the settings of a single run. When they resume one, whatever they do not give comes from that run."""
    settings = merge_settings(given, cwd=cwd)
    if not settings.resume:
        return merge_settings(settings, usual_simulator=usual_simulator)
    record = read_record(Path(str(settings.output)))
    stored = stored_layer(record.settings, settings.model_dump(exclude_unset=True), "This run")
    simulator = {"simulator": simulator_to_repeat(record.simulator, stored.get("scenario_launch"))}
    return merge_settings(stored, simulator, settings, usual_simulator=usual_simulator)


def simulator_to_repeat(found: Simulator | None, scenario_launch: object) -> SimulatorChoice | None:
    """Return the setting that asks for a simulator again. A launch file that started our own node needs `auto`."""
    return "auto" if scenario_launch and found == "builtin" else found


def launch_spec(arguments: Layer, cwd: Path, stop: Stop) -> RunSpec:
    """Specify the run of `roslaunch velodyne_eval evaluate.launch`, typed in `cwd` with these arguments."""
    settings = run_settings(arguments, usual_simulator=None, cwd=cwd)
    return RunSpec(settings, load_plan(settings, stop), needs_ros(settings, launched=True), launched_from=cwd)


def needs_ros(settings: Settings, launched: bool = False) -> bool:
    """Say whether a run goes over ROS, as one does that is `launched` by roslaunch.

    A resumed run goes on by the path that began it, because the two paths draw their noise differently.
    """
    if settings.resume:
        return read_record(Path(str(settings.output))).through == "ros"
    return launched or settings.simulator != "builtin" or settings.policy == EXTERNAL


def vec_normalize_for(load_path: str | None, vec_normalize: object) -> object:
    """Apply a job's one `vec_normalize` only to a zip or an ONNX graph, because a job may have other kinds too."""
    return vec_normalize if load_path and load_path.endswith(NORMALISED_SUFFIXES) else None
