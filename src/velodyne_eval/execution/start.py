"""Open a run folder for a plan, with everything that a reader needs to trust and repeat the run."""

from __future__ import annotations

import platform
import time
from contextlib import suppress
from datetime import datetime, timezone
from functools import lru_cache
from importlib import metadata
from pathlib import Path
from typing import Any, Iterable

from velodyne_eval import __version__
from velodyne_eval.analysis.conditions import task_differences
from velodyne_eval.config.plan import Plan, new_output_folder
from velodyne_eval.errors import InputError
from velodyne_eval.execution import notices
from velodyne_eval.policy.loader import Checkpoint
from velodyne_eval.rollout.trace import trace_columns
from velodyne_eval.store.record import (
    FORMAT,
    UNFINISHED,
    Bounds,
    Contract,
    RunRecord,
    ScenarioFile,
    Simulator,
    Timing,
    WorldSource,
)
from velodyne_eval.store.writer import RunWriter
from velodyne_eval.task.profile import CollisionRule, Rules


class Recording:
    """A run in progress. `closing.conclude` ends it."""

    def __init__(self, plan: Plan, live: bool, launch: bool = False, cwd: Path | None = None) -> None:
        self.plan, self._launch = plan, launch
        self._began = self._stepping_began = time.monotonic()
        self.folder = Path(plan.settings.output or new_output_folder(cwd or Path.cwd()))
        record = planned_record(plan, live, launch)
        if plan.resumed:
            before = plan.resumed.record
            renewed = {"settings": record.settings, "notices": record.notices, "hints": {}, "format": FORMAT}
            record = before.model_copy(update={**renewed, "label": record.label, "resumed": before.resumed + 1})
        self.writer = RunWriter(self.folder, record, plan.task.world, plan.resumed)
        self.record, self.tally = self.writer.record, self.writer.tally
        self._steps_before = self.tally.total_steps

    @property
    def remaining(self) -> range:
        return range(self.tally.finished, self.plan.episodes)

    def identify(self, checkpoint: Checkpoint | None, simulator: Simulator | None) -> None:
        """Record who drives, and on what. A resumed run must go on with the same."""
        record, settings = self.record, self.plan.settings
        policy = "demo" if checkpoint and checkpoint.demo else self.plan.policy_kind
        if self.tally.finished:
            simulator = simulator or record.simulator
            require_same_checkpoint(record, checkpoint)
            _refuse_changes({"policy": (record.policy, policy), "simulator": (record.simulator, simulator)})
        record.policy, record.checkpoint, record.simulator = policy, checkpoint, simulator
        named = settings.simulator if settings.scenario_launch and simulator == "builtin" else simulator
        repeat = {"simulator": named or settings.simulator, "episodes": self.plan.episodes}
        record.command = settings.model_copy(update=repeat).command(self._launch)
        if policy == "object":
            record.command = "velodyne_eval.evaluate(policy=...), in Python"
        self.writer.save()
        self._stepping_began = time.monotonic()

    def settle_rule(self, rule: CollisionRule) -> None:
        """A live simulator's scan may turn out to be blind to collisions."""
        if self.tally.finished:
            _refuse_changes({"the collision rule": (self.record.collision_rule, rule)})
        self.record.collision_rule = rule
        self.record.termination_policy["collision"] = _collision_text(self.record.profile, rule)

    def add_notices(self, found: Iterable[str]) -> None:
        self.record.notices = list(dict.fromkeys([*self.record.notices, *found]))

    def timing(self) -> Timing:
        now, steps = time.monotonic(), self.tally.total_steps - self._steps_before
        return Timing(
            started=self.record.timing.started,
            finished=_now(),
            wall_s=round(now - self._began, 3),
            stepping_wall_s=round(now - self._stepping_began, 3),
            steps=steps,
            steps_per_s=round(steps / max(now - self._stepping_began, 1e-9), 1),
        )


def require_resumable(plan: Plan, stored: RunRecord, checkpoint: Checkpoint | None = None) -> None:
    """Raise `InputError` if the plan is not that of the stored run."""
    changes = task_differences(stored, planned_record(plan), resuming=True)
    if stored.through == "ros" and stored.format > 1:
        changes.pop("the collision rule", None)  # The simulator has a say in it, and is asked later.
    _refuse_changes(changes)
    if not stored.checkpoint and stored.policy not in ("demo", "checkpoint", "code"):
        _refuse_changes({"policy": (stored.policy, plan.policy_kind)})
    if stored.checkpoint:
        require_same_checkpoint(stored, checkpoint or plan.admit_checkpoint())


def require_same_checkpoint(stored: RunRecord, checkpoint: Checkpoint | None, verb: str = "resume") -> None:
    before, now = (each.identity[:16] if each else None for each in (stored.checkpoint, checkpoint))
    _refuse_changes({"checkpoint (SHA-256)": (before, now)}, verb)


def _refuse_changes(values: dict[str, tuple[Any, Any]], verb: str = "resume") -> None:
    changes = [f"{name} was {before}, now {now}" for name, (before, now) in values.items() if before != now]
    if changes:
        raise InputError(f"Cannot {verb}, because the run has changed: {'; '.join(changes)}. Start a new run.")


def _now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")


def _collision_text(rules: Rules, rule: CollisionRule) -> str:
    sensed, contact = f"least bin < {rules.collision_distance_m} m", "the body touches something"
    return {"sensed": sensed, "contact": contact, "either": f"{sensed}, or {contact}"}[rule]


@lru_cache(maxsize=None)
def _versions() -> dict[str, str]:
    versions = {"velodyne_eval": __version__, "python": platform.python_version(), "platform": platform.platform()}
    for library in ("torch", "numpy", "numba", "scipy", "shapely"):
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return versions


def planned_record(plan: Plan, live: bool = False, launch: bool = False) -> RunRecord:
    settings, task, profile = plan.settings, plan.task, plan.task.profile
    world = {"name": task.world.name, "sha256": task.world.digest(), "unmodelled": task.world.unmodelled}
    return RunRecord(
        **UNFINISHED,
        simulator=None if live else "builtin",
        through="ros" if live else "in_process",
        policy=plan.policy_kind,
        label=settings.label,
        checkpoint=None,
        device=settings.device,
        contract=Contract(profile=profile),
        collision_rule=profile.rule_in_force,
        termination_policy={
            "goal": f"distance < {profile.goal_distance_m} m; wins over a collision",
            "collision": _collision_text(profile, profile.rule_in_force),
            "time_limit": f"neither, after {plan.max_steps} steps",
        },
        world=WorldSource.model_validate({**world, "accept_unmodelled": settings.accept_unmodelled}),
        scenarios=ScenarioFile(path=settings.scenarios, sha256=plan.scenarios.digest()),
        bounds=Bounds(episodes=plan.episodes, max_steps=plan.max_steps, deadline_wall_s=plan.deadline_wall_s),
        seed=settings.seed,
        settings=settings.model_dump(exclude_defaults=True),
        command=settings.command(launch),
        versions=_versions(),
        timing=Timing(started=_now()),
        resumed=0,
        trajectory_columns=trace_columns(profile, live),
        notices=[*plan.notices, *notices.about_plan(task, plan.scenarios, live)],
    )
