"""Start a run on disk, with everything that a reader needs to trust and repeat it, and record it as it goes."""

from __future__ import annotations

import itertools
import logging
import platform
import time
from contextlib import suppress
from datetime import datetime, timezone
from functools import lru_cache
from importlib import metadata
from pathlib import Path
from typing import Iterable, Mapping

from velodyne_eval import __version__
from velodyne_eval.analysis.comparability import Difference
from velodyne_eval.config.spec import RunSpec, simulator_to_repeat
from velodyne_eval.errors import ExitCode, InputError, Interrupted
from velodyne_eval.execution import notices
from velodyne_eval.execution.admission import AdmittedPolicy
from velodyne_eval.execution.readiness import Readiness
from velodyne_eval.execution.resuming import change_text, has_unknown_files, refuse_changes
from velodyne_eval.execution.robot_notices import about_robot
from velodyne_eval.policy.builtin import PLANNER_REVISION
from velodyne_eval.report.wording import SIMULATOR_LABELS, policy_label
from velodyne_eval.rollout.chunks import PlayedChunk
from velodyne_eval.rollout.trace import trace_columns
from velodyne_eval.sim.lidar import NOISE_REVISION
from velodyne_eval.store.reader import Run
from velodyne_eval.store.record import (
    FORMAT,
    Bounds,
    Contract,
    RunRecord,
    ScenarioFile,
    Simulator,
    Status,
    Timing,
    WorldSource,
)
from velodyne_eval.store.writer import RunWriter
from velodyne_eval.task.profile import CollisionRule, Rules
from velodyne_eval.text import printable

_log = logging.getLogger(__name__)


class OpenRun:
    """A run whose folder is being written. `finish.finish` ends it."""

    def __init__(self, spec: RunSpec, stored: Run | None) -> None:
        self.spec = spec
        self.folder = spec.output or new_output_folder(spec.launched_from or Path.cwd())
        self._began = time.monotonic()
        self._stepping_began = self._began
        record = _resumed_record(spec, stored.record) if stored is not None else _new_record(spec)
        self.writer = RunWriter(self.folder, record, spec.plan.task.world, stored)
        self.record = self.writer.record
        self.tally = self.writer.tally
        self._steps_before = self.tally.total_steps
        if spec.launched_from:
            _log.info(printable(f"Settings: {self.record.command}"))
            _log.info(printable(f"Recording to {self.folder}"))

    def note_policy(self, policy: AdmittedPolicy) -> None:
        """Store who drives. A resumed run keeps the digests of the files that its earlier episodes used."""
        earlier = self.record.checkpoint if self.tally.finished else None
        if earlier and has_unknown_files(self.record, policy):
            self._add_incidents([notices.UNKNOWN_FILES])
        self.record.policy = policy.kind
        self.record.checkpoint = policy.stored_checkpoint
        self.record.verification = policy.verification
        if policy.verification:
            self.add_notices(policy.verification.notices)
        if earlier and earlier.own_files:
            self._note_policy_files(earlier.own_files)

    def note_readiness(self, readiness: Readiness) -> None:
        """Store which simulator plays, and under which collision rule. A resumed run must go on with the same."""
        record = self.record
        record.readiness = list(readiness.checks)
        if self.tally.finished and readiness.simulator:
            _refuse_change(Difference("simulator", record.simulator, readiness.simulator))
        if readiness.simulator or not self.tally.finished:
            record.simulator = readiness.simulator
        record.command = _command(self.spec, record.simulator)
        if readiness.error:
            return
        rule = readiness.task_in_force(self.spec.plan.task).profile.rule_in_force
        if self.tally.finished:
            _refuse_change(Difference("the collision rule", record.collision_rule, rule))
        record.collision_rule = rule
        record.termination_policy["collision"] = _collision_text(record.profile, rule)
        if readiness.blind_scan:
            self.add_notices([notices.cannot_sense(readiness.blind_scan.observed, readiness.blind_scan.remedy)])
        self.writer.save()
        if self.spec.over_ros:
            simulator = SIMULATOR_LABELS[record.simulator]
            _log.info(printable(f"Ready. Simulator: {simulator}. Policy: {policy_label(record)}."))
        self._stepping_began = time.monotonic()

    def append(self, chunk: PlayedChunk) -> None:
        """Write the next episodes, with what was learned while they were played."""
        self._note_policy_files(chunk.policy_files)
        self._add_incidents(chunk.incidents)
        self.writer.append(chunk.episodes)

    def add_notices(self, new_notices: Iterable[str]) -> None:
        self.record.notices = list(dict.fromkeys([*self.record.notices, *new_notices]))

    def timing(self) -> Timing:
        """Return the timing of this invocation, were it to end now."""
        now = time.monotonic()
        steps = self.tally.total_steps - self._steps_before
        stepping_wall_s = now - self._stepping_began
        return Timing(
            started=self.record.timing.started,
            finished=_now(),
            wall_s=round(now - self._began, 3),
            stepping_wall_s=round(stepping_wall_s, 3),
            steps=steps,
            steps_per_s=round(steps / max(stepping_wall_s, 1e-9), 1),
        )

    def _add_incidents(self, incidents: Iterable[str]) -> None:
        for incident in incidents:
            self.record.incidents = [*self.record.incidents, incident]
            self.add_notices([incident])

    def _note_policy_files(self, files: Mapping[str, str]) -> None:
        """Add the digests of files that the user's code has imported since it was admitted."""
        checkpoint = self.record.checkpoint
        if not (checkpoint and files):
            return
        known = checkpoint.own_files or {}
        for name, digest in files.items():
            if known.get(name, digest) != digest:
                raise Interrupted(f"{name} was edited while the run was going. Start a new run.")
        self.record.checkpoint = checkpoint.model_copy(update={"own_files": {**known, **files}})


def new_output_folder(cwd: Path) -> Path:
    """Make a dated folder under runs/. Runs that start in the same second get one each."""
    stamp = time.strftime("%Y-%m-%d_%H-%M-%S")
    names = itertools.chain([stamp], (f"{stamp}_{count}" for count in itertools.count(2)))
    try:
        (cwd / "runs").mkdir(exist_ok=True)
        while True:
            folder = cwd / "runs" / next(names)
            with suppress(FileExistsError):
                folder.mkdir()
                return folder
    except OSError as error:
        raise InputError(f"Cannot make a folder in {cwd}/runs: {error.strerror}. Choose an output folder.") from error


def _refuse_change(difference: Difference) -> None:
    if difference.ours != difference.theirs:
        refuse_changes([change_text(difference)])


def _new_record(spec: RunSpec) -> RunRecord:
    settings = spec.settings
    plan = spec.plan
    profile = spec.profile
    world = plan.task.world
    return RunRecord(
        status=Status.INCOMPLETE,
        reason="",
        exit_code=ExitCode.INCOMPLETE,
        simulator=None if spec.over_ros else "builtin",
        through="ros" if spec.over_ros else "in_process",
        policy=spec.policy.kind,
        label=settings.label,
        checkpoint=None,
        planner_revision=PLANNER_REVISION,
        noise_revision=NOISE_REVISION,
        device=settings.device,
        contract=Contract(profile=profile),
        collision_rule=profile.rule_in_force,
        termination_policy={
            "goal": f"distance < {profile.goal_distance_m} m; wins over a collision",
            "collision": _collision_text(profile, profile.rule_in_force),
            "time_limit": f"neither, after {plan.max_steps} steps",
        },
        world=WorldSource(
            name=world.name,
            sha256=world.digest(),
            unmodelled=list(world.unmodelled),
            accept_unmodelled=settings.accept_unmodelled,
        ),
        scenarios=ScenarioFile(path=settings.scenarios, sha256=plan.scenarios.digest()),
        bounds=Bounds(episodes=plan.episodes, max_steps=plan.max_steps, deadline_wall_s=spec.deadline_wall_s),
        seed=settings.seed,
        settings=settings.model_dump(mode="json", exclude_defaults=True),
        command=_command(spec, None),
        versions=_versions(),
        timing=Timing(started=_now()),
        resumed=0,
        trajectory_columns=trace_columns(profile, spec.over_ros),
        notices=[
            *spec.notices,
            *notices.about_plan(plan.task, plan.scenarios, spec.over_ros),
            *about_robot(spec.profile, spec.policy.kind),
        ],
        summary=None,
        gates=[],
    )


def _resumed_record(spec: RunSpec, stored: RunRecord) -> RunRecord:
    """Renew what belongs to one invocation. The notices about the episodes are worked out again at the end."""
    new = _new_record(spec)
    renewed = {
        "format": FORMAT,
        "label": new.label,
        "bounds": new.bounds,
        "settings": new.settings,
        "notices": list(dict.fromkeys([*new.notices, *stored.incidents])),
        "hints": {},
        "near_misses": None,
        "resumed": stored.resumed + 1,
    }
    return stored.model_copy(update=renewed)


def _command(spec: RunSpec, simulator: Simulator | None) -> str:
    """Return the command that repeats the run, on the simulator that was found if one was."""
    if spec.command:
        return spec.command
    if spec.model is not None:
        return "velodyne_eval.evaluate(policy=...), in Python"
    settings = spec.settings
    named = simulator_to_repeat(simulator, settings.scenario_launch) or settings.simulator
    repeated = settings.model_copy(update={"simulator": named, "episodes": spec.plan.episodes})
    return repeated.command(as_launch=spec.launched_from is not None and spec.over_ros)


def _collision_text(rules: Rules, rule: CollisionRule) -> str:
    sensed = f"least bin < {rules.collision_distance_m} m"
    contact = "the body touches something"
    return {"sensed": sensed, "contact": contact, "either": f"{sensed}, or {contact}"}[rule]


def _now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")


@lru_cache(maxsize=None)
def _versions() -> dict[str, str]:
    versions = {"velodyne_eval": __version__, "python": platform.python_version(), "platform": platform.platform()}
    for library in ("torch", "numpy", "numba", "scipy", "shapely"):
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return versions
