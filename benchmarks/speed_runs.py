"""Run one evaluation as a user would, in a process of its own, and measure it."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Sequence

EVALUATE_SCRIPT = Path(__file__).resolve().parent.parent / "scripts" / "evaluate"


STUDY_WORLDS = "reference-v1", "corridors-v1", "clutter-v1", "dead-ends-v1"


class NotMeasured(Exception):
    """A figure is missing, and the message says why."""


@dataclass(frozen=True)
class Timing:
    steps: int
    stepping_s: float  # From the loaded actor to the last record on disk, as run.json has it.
    process_s: float  # From starting the command to its exit.
    peak_mb: float  # Resident memory of the largest process.

    @property
    def rate(self) -> float:
        return self.steps / self.stepping_s

    @property
    def rate_with_start_up(self) -> float:
        return self.steps / self.process_s


def keep_to_one_core() -> None:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def time_fast_path(actor: Path, episodes: int, *flags: str, one_core: bool = True, report: bool = False) -> Timing:
    command = [sys.executable, "-m", "velodyne_eval", "run", "--simulator=builtin", *flags]
    command += [f"--load-path={actor}", f"--episodes={episodes}", *([] if report else ["--no-report"])]
    return _time(command, "--output=", one_core)


def time_import_s() -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import torch"], check=True, preexec_fn=keep_to_one_core)
    return time.perf_counter() - began


def time_study_s(actors: Sequence[Path]) -> float:
    """Each actor is a method, with three copies as its seeds. The conditions differ only in a reward."""
    with tempfile.TemporaryDirectory() as scratch:
        methods = {}
        for i, actor in enumerate(actors):
            methods[f"method {i}"] = {"load_paths": [shutil.copy(actor, f"{scratch}/{i}_{n}.pth") for n in range(3)]}
        conditions = {f"condition {n}": {"goal_reward": 100 + n} for n in range(3)}
        study = {"episodes": 500, "worlds": STUDY_WORLDS, "conditions": conditions, "methods": methods}
        Path(scratch, "study.json").write_text(json.dumps(study))
        command = [sys.executable, "-m", "velodyne_eval", "study", "study.json", "--output=study", "--workers=1"]
        began = time.perf_counter()
        subprocess.run(command, cwd=scratch, check=True, capture_output=True, preexec_fn=keep_to_one_core)
        return time.perf_counter() - began


def time_long_runs_s(actors: Sequence[Path]) -> float:
    """One run for each actor and world, of the nine times 500 episodes that the study plays there."""
    return sum(time_fast_path(each, 4500, f"--world={world}").process_s for each in actors for world in STUDY_WORLDS)


def time_nodes(actor: Path, episodes: int) -> Timing:
    arguments = [f"episodes:={episodes}", "no_report:=true", "simulator:=builtin", f"load_path:={actor}"]
    return _time([str(EVALUATE_SCRIPT), *arguments], "output:=", one_core=False)


def _time(command: Sequence[str], output_argument: str, one_core: bool) -> Timing:
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as log:
        folder = Path(scratch) / "run"
        began = time.perf_counter()
        try:
            process = subprocess.Popen(
                [*command, f"{output_argument}{folder}"],
                stdout=log,
                stderr=log,
                preexec_fn=keep_to_one_core if one_core else None,
            )
        except OSError as error:
            raise NotMeasured(f"Cannot start {command[0]}: {error.strerror}.") from error
        _, status, usage = os.wait4(process.pid, 0)
        process_s = time.perf_counter() - began
        process.returncode = status  # It has been reaped, so Popen must not wait for it.
        header = json.loads((folder / "run.json").read_text()) if (folder / "run.json").exists() else {}
        if status or header.get("status") != "complete":
            log.seek(0)
            cause = header.get("reason") or log.read().decode(errors="replace")[-1000:].strip()
            raise NotMeasured(f"The run did not complete: {cause}")
    timing = header["timing"]
    return Timing(timing["steps"], timing["steps"] / timing["steps_per_s"], process_s, usage.ru_maxrss * 1024 / 1e6)
