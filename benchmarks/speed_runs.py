"""Run one evaluation as a user would, in a process of its own, and measure it."""

from __future__ import annotations

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Sequence, TypeVar
from unittest import mock

EVALUATE_SCRIPT = Path(__file__).resolve().parent.parent / "scripts" / "evaluate"

STUDY_WORLDS = "reference-v1", "corridors-v1", "clutter-v1", "dead-ends-v1"
STUDY_METHODS = 3
STUDY_SEEDS = 3
STUDY_CONDITIONS = 3
STUDY_EPISODES = 500

Result = TypeVar("Result")


class NotMeasured(Exception):
    """A figure is missing, and the message says why."""


@dataclass(frozen=True)
class Timing:
    """What one run took. A rate is in steps a second."""

    steps: int
    stepping_s: float  # From the loaded actor to the last episode on disk, as run.json has it.
    process_s: float  # From starting the command to its exit.
    peak_mb: float  # Resident memory of the largest process.

    @property
    def rate(self) -> float:
        return self.steps / self.stepping_s

    @property
    def rate_with_start_up(self) -> float:
        return self.steps / self.process_s


class TorchTiming(NamedTuple):
    rate: float  # States a second.
    active_shares: tuple[float, ...]  # The share of each hidden layer that is not zero.


class ForwardTiming(NamedTuple):
    ratios: list[float]  # torch's time over ours, for each repeat.


class IrSimTiming(NamedTuple):
    rate: float  # Steps a second.
    version: str
    bin_error_m: float  # The median gap to the built-in simulator's bins, which shows that the world is the same.


def keep_to_one_core() -> None:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def time_rival(result_type: type[Result], function: str, *arguments: object) -> Result:
    """Call a function of `speed_rivals` on one core, in a process of its own.

    This process must stay small and never import that module, because a child's peak memory starts at its parent's.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), keep_to_one_core) as pool:
        result = pool.submit(_call_rival, function, *arguments).result()
    assert isinstance(result, result_type)
    return result


def _call_rival(function: str, *arguments: object) -> object:
    import speed_rivals

    return getattr(speed_rivals, function)(*arguments)


def time_fast_path(
    actor: Path | str, episodes: int, *flags: str, one_core: bool = True, report: bool = False
) -> Timing:
    """Time `velodyne-eval run` on the built-in simulator, with an actor's file or the name of a built-in policy."""
    command = [sys.executable, "-m", "velodyne_eval", "run", "--simulator=builtin", *flags]
    command += [f"--load-path={actor}" if isinstance(actor, Path) else f"--policy={actor}", f"--episodes={episodes}"]
    if not report:
        command.append("--no-report")
    return _time(command, "--output=", one_core)


def time_first_run_s(actor: Path, episodes: int) -> float:
    """Time a run with its report on all cores, as after an install: no kernel has been compiled."""
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, NUMBA_CACHE_DIR=cache):
        return time_fast_path(actor, episodes, one_core=False, report=True).process_s


def time_import_s() -> float:
    """Time a process that only imports torch."""
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import torch"], check=True, preexec_fn=keep_to_one_core)
    return time.perf_counter() - began


def time_skills_s(actor: Path) -> float:
    """Time all the skills, with DWA beside the actor and the page, on all cores."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "velodyne_eval", "skills", f"--load-path={actor}", f"--output={scratch}"]
        began = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - began


def time_study_s(actors: Sequence[Path]) -> float:
    """Time a study in which each actor is a method. The conditions differ only in a reward."""
    with tempfile.TemporaryDirectory() as scratch:
        methods = {}
        for number, actor in enumerate(actors):
            seeds = [f"{scratch}/{number}_{seed}.pth" for seed in range(STUDY_SEEDS)]
            # This imports torch, which must stay out of this process.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                pool.submit(save_near_copies, actor, seeds).result()
            methods[f"method {number}"] = {"load_paths": seeds}
        conditions = {f"condition {number}": {"goal_reward": 100 + number} for number in range(STUDY_CONDITIONS)}
        study = {"episodes": STUDY_EPISODES, "worlds": STUDY_WORLDS, "conditions": conditions, "methods": methods}
        Path(scratch, "study.json").write_text(json.dumps(study))
        command = [sys.executable, "-m", "velodyne_eval", "study", "study.json", "--output=study", "--workers=1"]
        began = time.perf_counter()
        subprocess.run(command, cwd=scratch, check=True, capture_output=True, preexec_fn=keep_to_one_core)
        return time.perf_counter() - began


def save_near_copies(actor: Path, paths: Sequence[str]) -> None:
    """Save actors that drive almost as this one does, because a study refuses exact copies as a method's seeds."""
    import torch

    from velodyne_eval import load_actor

    tensors = {key: torch.tensor(value) for key, value in load_actor(actor).weights.items()}
    for path in paths:
        torch.save(tensors, path)
        tensors["layer_3.bias"] += 1e-5


def time_long_runs_s(actors: Sequence[Path]) -> float:
    """Time one run for each actor and world, of as many episodes as the study plays with them."""
    episodes = STUDY_SEEDS * STUDY_CONDITIONS * STUDY_EPISODES
    timings = [time_fast_path(actor, episodes, f"--world={world}") for actor in actors for world in STUDY_WORLDS]
    return sum(timing.process_s for timing in timings)


def time_nodes(actor: Path, episodes: int) -> Timing:
    """Time a run through the ROS nodes, on all cores."""
    arguments = [f"episodes:={episodes}", "no_report:=true", "simulator:=builtin", f"load_path:={actor}"]
    return _time([str(EVALUATE_SCRIPT), *arguments], "output:=", one_core=False)


def _time(command: Sequence[str], output_argument: str, one_core: bool) -> Timing:
    """Time a command that writes a run folder. Raise `NotMeasured` unless the run completes."""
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
    return Timing(
        steps=timing["steps"],
        stepping_s=timing["steps"] / timing["steps_per_s"],
        process_s=process_s,
        peak_mb=usage.ru_maxrss * 1024 / 1e6,
    )
