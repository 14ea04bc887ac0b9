"""What `failures` says of the folder that it wrote, and the commands that come next."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import NamedTuple

from velodyne_eval.policy.builtin import PLANNER_REVISION, PLANNERS
from velodyne_eval.report.wording import SIMULATOR_LABELS
from velodyne_eval.store.record import RunRecord
from velodyne_eval.text import printable

_STEP_TITLES = {"run": "Play them again", "confirm": "Then confirm that run on Gazebo", "train": "Train on them"}


class Exported(NamedTuple):
    """A config folder that holds some of a run's scenarios."""

    record: RunRecord  # Of the run.
    folder: Path
    episodes: list[int]  # For each entry of the scenario file, its number in the run.
    sdf: Path | None  # The world for Gazebo, if it could be written.
    notices: list[str]
    run_command: str | None  # None if no command can name the policy.


def export_text(exported: Exported) -> str:
    """Say what was written, and what to do with it."""
    count = len(exported.episodes)
    source = f"{exported.record.bounds.episodes:,} episodes; simulator: {SIMULATOR_LABELS[exported.record.simulator]}"
    lines = [f"Exported {count:,} {'scenarios' if count > 1 else 'scenario'} ({source}): {exported.folder}"]
    lines += _notices(exported)
    for step, command in _next_steps(exported).items():
        lines += ["", f"{_STEP_TITLES[step]}:", f"  {command}"]
        if step == "confirm":
            world = exported.sdf or f"the run's own world, {exported.record.world.name}"
            lines.append(f"  Gazebo must be up with your robot in {world}; or add --scenario-launch.")
    return "\n".join(map(printable, lines))


def export_json(exported: Exported) -> dict[str, object]:
    """Return the same as `export_text`, for --json."""
    return {
        "ok": True,
        "exit_code": 0,
        "output": str(exported.folder),
        "simulator": exported.record.simulator,
        "scenarios": len(exported.episodes),
        "episodes": exported.episodes,
        "seed": exported.record.seed,
        "sdf": str(exported.sdf) if exported.sdf else None,
        "notices": _notices(exported),
        "next": _next_steps(exported),
    }


def _notices(exported: Exported) -> list[str]:
    record = exported.record
    notices = list(exported.notices)
    if record.through == "ros":
        notices.append("These failed on a live simulator. Played again, there or in process, some may end otherwise.")
    if record.policy in PLANNERS and record.planner_revision != PLANNER_REVISION:
        notices.append(f"An earlier release's {record.policy} drove this run. Today's may end some of these otherwise.")
    if record.has_older_noise:
        notices.append("An earlier release drew this run's lidar noise. With today's, some of these may end otherwise.")
    return notices


def _next_steps(exported: Exported) -> dict[str, str]:
    record = exported.record
    task = f"config_dir={str(exported.folder)!r}"
    if record.world.unmodelled:
        task += ", accept_unmodelled=True"
    steps = {}
    if exported.run_command is None:
        steps["run"] = f"evaluate({task}, episodes={len(exported.episodes)}, seed={record.seed}, policy=...)"
    else:
        again = str(exported.folder / "run")
        steps["run"] = f"{exported.run_command} {shlex.quote(f'--output={again}')}"
        if record.policy != "external":
            code = [f"--policy={record.settings['policy']}"] if record.policy == "code" else []
            steps["confirm"] = shlex.join(["velodyne-eval", "confirm", again, *code])
    steps["train"] = f"gymnasium.make('velodyne_eval:VelodyneNav-v0', {task})"
    return steps
