"""From settings to a checked plan: every file read and every default filled in, before anything starts."""

from __future__ import annotations

import itertools
import logging
import math
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from velodyne_eval.config.settings import DEFAULT_EPISODES, EXTERNAL, POLICY_SETTINGS, Settings, parse_settings
from velodyne_eval.errors import InputError
from velodyne_eval.policy.actor import CompiledActor, TorchActor
from velodyne_eval.policy.base import Policy
from velodyne_eval.policy.builtin import make_builtin_policy
from velodyne_eval.policy.loader import DEMO_PATH, Checkpoint, admit, admit_code, find_actor
from velodyne_eval.policy.user_code import Predictor
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.store.reader import Run, read_record
from velodyne_eval.task.profile import Profile
from velodyne_eval.task.scenario_file import ScenarioSource, load_scenarios
from velodyne_eval.task.state import read_states
from velodyne_eval.task.task import Task

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    settings: Settings
    task: Task
    scenarios: ScenarioSource
    episodes: int
    max_steps: int
    resumed: Run | None = None  # The run that this one continues, as it was found.
    model: Any = None  # An object with `predict`, given from Python.
    notices: tuple[str, ...] = ()  # What the job that made the plan has to say of its result.

    @property
    def policy_kind(self) -> str:
        settings = self.settings
        if self.model is not None:
            return "object"
        if settings.code:
            return "code"
        return settings.policy or ("checkpoint" if settings.model_dir or settings.load_path else "demo")

    def into(self, folder: Path, **settings: Any) -> Plan:
        """The same plan, for a run in this folder."""
        changed = {"output": str(folder), "episodes": self.episodes, **settings}
        return replace(self, settings=self.settings.model_copy(update=changed))

    def over_ros(self, otherwise: bool) -> bool:
        """A resumed run goes on by the path that began it, because the two paths draw their noise differently."""
        return self.resumed.record.through == "ros" if self.resumed else otherwise

    @property
    def deadline_wall_s(self) -> float:
        return self.settings.deadline or 60.0 + self.episodes * self.max_steps

    def admit_checkpoint(self) -> Checkpoint | None:
        """Pass the gate, or raise `CheckpointRejected`. A baseline has no checkpoint."""
        settings = self.settings
        if self.policy_kind not in ("code", "checkpoint", "demo"):
            return None
        path = Path(settings.load_path) if settings.load_path else None
        if settings.model_dir:
            path = find_actor(Path(settings.model_dir), settings.model_name)
        if settings.code:
            return admit_code(settings.code, self.task.profile, path)
        options = settings.model_dump(include={"require_critic", "vec_normalize"})
        checkpoint = admit(path or DEMO_PATH, self.task.profile, **options)
        if checkpoint.policy and settings.device != "cpu":
            raise InputError(f"{path} is an ONNX graph, which runs on the CPU. Leave out device.")
        return checkpoint

    def make_policy(self, checkpoint: Checkpoint | None, live: bool = False) -> Policy:
        """A `live` one drives a single robot, and need not wait for a kernel."""
        policy = checkpoint.policy if checkpoint else self.model
        if policy is None and checkpoint:
            if live or self.settings.device != "cpu":
                return TorchActor(checkpoint.network, self.settings.device)
            return CompiledActor(checkpoint.network)
        if policy is None:
            return make_builtin_policy(str(self.settings.policy), self.task.profile, self.settings.seed)
        if not isinstance(policy, Policy):
            policy = Predictor(policy, self.task.profile.state_size)
        return policy.with_rows(1 if live else self.episodes) if isinstance(policy, Predictor) else policy


def make_plan(settings: Settings, stop: Stop | None = None) -> Plan:
    """Raises `InputError` for anything wrong with the settings or the files that they name.

    A large world takes a while, so `stop` and the deadline can end this with `Interrupted`.
    """
    stop = stop or Stop()
    resumed = Run(str(settings.output)) if settings.resume else None
    settings = _with_config_dir(settings)
    stop.start_clock(settings.deadline or math.inf)
    task = stop.await_work("Reading the world and finding its free floor", lambda: _prepared_task(settings))
    stop.start_clock(math.inf)  # What follows may have to compile, which is no fault of the run's.
    return stop.await_work("Checking the scenarios", lambda: plan_in(task, settings, resumed))


def _prepared_task(settings: Settings) -> Task:
    task = Task.load(settings.world, settings.profile)
    if settings.simulator == "builtin":
        task.require_modelled(settings.accept_unmodelled)
    task.prepare(sampling=not settings.scenarios)
    return task


def plan_in(task: Task, settings: Settings, resumed: Run | None = None) -> Plan:
    """For a task that is already loaded."""
    require_drivable(settings.policy, task.profile)
    source = ScenarioSource(settings.seed)
    if settings.scenarios:
        source = load_scenarios(Path(settings.scenarios), task, settings.seed)
    listed = source.listed
    episodes = settings.episodes or len(listed) or DEFAULT_EPISODES
    if listed and episodes > len(listed):
        raise InputError(
            f"episodes is {episodes}, but {settings.scenarios} lists only {len(listed)}. "
            "To drive a scenario several times, give its entry a `repeat`, as in `repeat: 20`."
        )
    max_steps = settings.max_steps or task.profile.max_steps
    if max_steps > task.profile.max_steps:
        raise InputError(f"max_steps is {max_steps}, expected 1 to {task.profile.max_steps}, the profile's cap.")
    source.take(task, range(1))  # A world with no room for a scenario fails now, not in a worker.
    _log.debug("Planned %d episodes in %s, with %s", episodes, task.world.name, settings)
    return Plan(settings, task, source, episodes, max_steps, resumed)


def require_drivable(policy: str | None, profile: Profile) -> None:
    if policy == EXTERNAL and profile.disturbs_senses:
        raise InputError("An external controller reads the simulator's topics, so only delay and slip can disturb it.")
    if policy in ("reactive", "dwa"):
        read_states(profile, np.zeros((1, profile.state_size)))


def with_stored_settings(given: dict[str, Any], cwd: Path | None = None) -> Settings:
    """Parse settings. When they resume a run, whatever they do not give comes from that run."""
    settings = parse_settings(given, cwd)
    if not settings.resume:
        return settings
    record = read_record(Path(str(settings.output)))
    stored = {**record.settings, "simulator": record.simulator} if record.simulator else dict(record.settings)
    if stored.get("scenario_launch") and record.simulator == "builtin":
        stored["simulator"] = "auto"  # The launch file started the built-in simulator's node.
    # Settings are looked at as they will be read, because the folder may be anyone's.
    code = parse_settings({"policy": stored.get("policy")}).code
    if code and not settings.code:
        raise InputError(f"This run was driven by {code}. Code runs only when you name it: give it again as --policy.")
    if settings.model_dir or settings.load_path or (settings.policy and not code):
        stored.update(dict.fromkeys(POLICY_SETTINGS))
    for short_lived in ("deadline", "scheduler", "workers", "rviz", "verbose"):
        stored.pop(short_lived, None)
    return parse_settings({**stored, **settings.model_dump(exclude_unset=True)})


def new_output_folder(cwd: Path) -> Path:
    """Make a dated folder under runs/. Runs that start in the same second get one each."""
    stamp = time.strftime("%Y-%m-%d_%H-%M-%S")
    try:
        (cwd / "runs").mkdir(exist_ok=True)
        for name in itertools.chain([stamp], (f"{stamp}_{count}" for count in itertools.count(2))):
            with suppress(FileExistsError):
                (cwd / "runs" / name).mkdir()
                break
    except OSError as error:
        raise InputError(f"Cannot make a folder in {cwd}/runs: {error.strerror}. Choose an output folder.") from error
    return cwd / "runs" / name


def _with_config_dir(settings: Settings) -> Settings:
    """The folder's files fill in for the settings that were not given."""
    if not settings.config_dir:
        return settings
    folder = Path(settings.config_dir)
    if not folder.is_dir():
        raise InputError(f"The config folder {folder} does not exist.")
    found: dict[str, Any] = {}
    for name, patterns in {
        "profile": ("profile.yaml", "profile.yml"),
        "scenarios": ("scenarios.yaml", "scenarios.yml", "scenarios.json"),
        "world": ("[!.]*.world",),
    }.items():
        files = sorted(path for pattern in patterns for path in folder.glob(pattern))
        if len(files) > 1:
            raise InputError(f"{folder} holds {' and '.join(path.name for path in files)}. Keep one {name} there.")
        if files:
            found[name] = getattr(settings, name) or str(files[0])
    if not found and any(folder.iterdir()):
        raise InputError(f"The config folder {folder} holds no profile.yaml, scenarios.yaml or .world file.")
    return settings.model_copy(update={**found, "config_dir": None})
