"""Open a run folder for a plan, with everything that a reader needs to trust and repeat the run."""

from __future__ import annotations

import platform
import time
from contextlib import suppress
from datetime import datetime, timezone
from importlib import metadata
from pathlib import Path
from typing import Any

from velodyne_eval import __version__
from velodyne_eval.errors import InputError
from velodyne_eval.results.run_folder import read_header
from velodyne_eval.results.writer import RunWriter
from velodyne_eval.rollout.loop import trace_columns
from velodyne_eval.workflow.plan import Plan, new_output_folder


class Recording:
    """A run in progress. `closing.conclude` ends it."""

    def __init__(self, plan: Plan, live: bool, launch: bool = False, cwd: Path | None = None) -> None:
        self.plan = plan
        self._launch = launch
        self._began = self._stepping_began = time.monotonic()
        folder = Path(plan.settings.output or new_output_folder(cwd or Path.cwd()))
        header = _header(plan, live, launch)
        self._stored = read_header(folder) if plan.settings.resume else None
        if self._stored:
            _require_same(self._stored, header, ("contract", "world", "scenarios", "bounds", "seed", "device"))
            header = {**self._stored, "settings": header["settings"], "resumed": self._stored["resumed"] + 1}
        self.writer = RunWriter(folder, header, plan.task.world.to_json(), resume=bool(self._stored))
        self._steps_before = self.writer.tally.total_steps

    @property
    def remaining(self) -> range:
        return range(self.writer.tally.finished, self.plan.episodes)

    @property
    def keeps_scans(self) -> bool:
        return "scan_age_s" in self.writer.header["trajectory_columns"]

    def identify(self, checkpoint: dict[str, Any] | None, simulator: str | None) -> None:
        """Record who drives, and on what. A resumed run must go on with the same."""
        settings = self.plan.settings
        demo = bool(checkpoint and checkpoint["demo"])
        policy = settings.policy or ("demo" if demo else "checkpoint")
        fields: dict[str, Any] = {"policy": policy, "checkpoint": checkpoint, "simulator": simulator}
        if self._stored and self.writer.tally.finished:
            _require_same(self._stored, fields, ("checkpoint", "policy", *["simulator"] * bool(simulator)))
            fields["simulator"] = self._stored["simulator"]
        repeat = {"simulator": fields["simulator"] or settings.simulator, "episodes": self.plan.episodes}
        self.writer.update(**fields, command=settings.model_copy(update=repeat).command(self._launch))
        self._stepping_began = time.monotonic()

    def timing(self) -> dict[str, Any]:
        """Of this sitting alone, if the run was resumed."""
        now, steps = time.monotonic(), self.writer.tally.total_steps - self._steps_before
        return {
            "started": self.writer.header["timing"]["started"],
            "finished": _now(),
            "wall_s": round(now - self._began, 3),
            "stepping_wall_s": round(now - self._stepping_began, 3),
            "steps": steps,
            "steps_per_s": round(steps / max(now - self._stepping_began, 1e-9), 1),
        }


def require_same_policy(plan: Plan, checkpoint: dict[str, Any] | None) -> None:
    """Refuse to resume with another actor, before the folder is touched."""
    stored = read_header(Path(str(plan.settings.output)))
    if stored["checkpoint"]:
        _require_same(stored, {"checkpoint": checkpoint}, ("checkpoint",))


def _identity(header: dict[str, Any], part: str) -> dict[str, Any]:
    """The values of a part that decide the episodes, as opposed to where its file lay."""
    value = header[part]
    if part == "contract":
        return dict(value["profile"])
    if part == "bounds":
        return {key: value[key] for key in ("episodes", "max_steps")}
    if part in ("checkpoint", "world", "scenarios"):
        return {f"{part} (SHA-256)": value and value["sha256"] and value["sha256"][:16]}
    return {part: value}


def _require_same(stored: dict[str, Any], fresh: dict[str, Any], parts: tuple[str, ...]) -> None:
    changes = [
        f"{key} was {_identity(stored, part).get(key)}, now {value}"
        for part in parts
        for key, value in _identity(fresh, part).items()
        if value != _identity(stored, part).get(key)
    ]
    if changes:
        raise InputError(f"Cannot resume, because the run has changed: {'; '.join(changes)}. Start a new run.")


def _now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")


def _header(plan: Plan, live: bool, launch: bool) -> dict[str, Any]:
    settings, task, profile = plan.settings, plan.task, plan.task.profile
    notices = [f"Not modelled: {part}" for part in task.world.unmodelled]
    if task.missing_boxes:
        notices.append(f"The world lacks {', '.join(task.missing_boxes)}, so scenarios do not place them.")
    versions = {"velodyne_eval": __version__, "python": platform.python_version(), "platform": platform.platform()}
    for library in ("torch", "numpy", "numba", "scipy", "shapely"):
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return {
        "simulator": None if live else "builtin",  # A live one is named only once it has identified itself.
        "through": "ros" if live else "in_process",
        "policy": settings.policy or ("checkpoint" if settings.model_dir or settings.load_path else "demo"),
        "checkpoint": None,
        "device": settings.device,
        "contract": {
            "reference": not profile.overrides(),
            "overrides": profile.overrides(),
            "state": f"{profile.bins} bins, goal distance, goal bearing, last linear and angular command",
            "action": "2 values in [-1, 1], mapped onto linear_range_m_s and angular_range_rad_s",
            "profile": profile.model_dump(mode="json"),
        },
        "termination_policy": {
            "goal": f"distance < {profile.goal_distance_m} m; wins over a collision",
            "collision": f"least bin < {profile.collision_distance_m} m",
            "time_limit": f"neither, after {plan.max_steps} steps",
        },
        "world": {
            "name": task.world.name,
            "sha256": task.world.digest(),
            "unmodelled": list(task.world.unmodelled),
            "accept_unmodelled": settings.accept_unmodelled,
        },
        "scenarios": {"path": settings.scenarios, "sha256": plan.scenarios.digest()},
        "bounds": {"episodes": plan.episodes, "max_steps": plan.max_steps, "deadline_wall_s": plan.deadline_wall_s},
        "seed": settings.seed,
        "settings": settings.model_dump(exclude_defaults=True),
        "command": settings.command(launch),
        "versions": versions,
        "timing": {"started": _now()},
        "resumed": 0,
        "trajectory_columns": trace_columns(profile, live),
        "notices": notices,
    }
