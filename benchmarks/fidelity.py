"""How closely the built-in simulator agrees with Gazebo, on episodes that were recorded there.

usage: fidelity.py MATERIAL, a folder with gazebo/traces_NAME.jsonl.gz and checkpoints/NAME for each actor.
"""

from __future__ import annotations

import argparse
import gzip
import json
from pathlib import Path
from typing import NamedTuple, Sequence, TypedDict

import numpy as np

from velodyne_eval import load_actor
from velodyne_eval.policy.loader import DEFAULT_NAME, find_actor
from velodyne_eval.rollout.job import Job
from velodyne_eval.sim.backend import BuiltinBackend
from velodyne_eval.task.contract import Scenario
from velodyne_eval.task.scenario_file import ScenarioSource, parse_scenario
from velodyne_eval.task.task import Task

_NEAR_M = 0.05  # A bin agrees if it is this near to Gazebo's.


class GazeboStep(TypedDict):
    scan_stamp: float
    bins: list[float]


class GazeboEpisode(TypedDict):
    """What is read from one line of a traces file."""

    start: list[float]
    goal: list[float]
    boxes: list[list[float]]
    odometry: list[list[float]]  # Each row begins with the stamp, x, y and yaw.
    steps: list[GazeboStep]  # The first is the reading after the reset.
    outcome: str


class Ending(NamedTuple):
    outcome: str
    steps: int


class Replay(NamedTuple):
    """The same episodes on both simulators."""

    gazebo: list[Ending]
    builtin_by_seed: list[list[Ending]]
    bin_errors_m: np.ndarray


def scenario_of(task: Task, episode: GazeboEpisode) -> Scenario:
    return parse_scenario({"start": episode["start"], "goal": episode["goal"], "boxes": episode["boxes"]}, task)


def bin_errors_m(task: Task, episode: GazeboEpisode) -> np.ndarray:
    """Return our bins less Gazebo's, at the pose that Gazebo's odometry gives for each scan's stamp."""
    stamps, x, y, yaw = np.array(episode["odometry"])[:, :4].T
    steps = [step for step in episode["steps"] if stamps[0] <= step["scan_stamp"] <= stamps[-1]]
    scan_stamps = [step["scan_stamp"] for step in steps]
    poses = np.column_stack([np.interp(scan_stamps, stamps, values) for values in (x, y, np.unwrap(yaw))])
    ours = BuiltinBackend(task, 0).bins_along(scenario_of(task, episode), poses)
    return np.ravel(ours - np.reshape([step["bins"] for step in steps], ours.shape))


def replay(task: Task, actor_path: Path, traces: Path, seeds: int) -> Replay:
    """Play the scenarios of a traces file on the built-in simulator, once with each noise seed."""
    recorded: list[GazeboEpisode] = [json.loads(line) for line in gzip.decompress(traces.read_bytes()).splitlines()]
    scenarios = tuple(scenario_of(task, episode) for episode in recorded)
    actor = load_actor(actor_path)
    builtin_by_seed = []
    for seed in range(seeds):
        job = Job(task, ScenarioSource(seed, scenarios), actor, task.profile.max_steps)
        builtin_by_seed.append([Ending(episode.outcome, episode.steps) for episode in job.play(range(len(recorded)))])
    return Replay(
        gazebo=[Ending(episode["outcome"], len(episode["steps"]) - 1) for episode in recorded],
        builtin_by_seed=builtin_by_seed,
        bin_errors_m=np.concatenate([bin_errors_m(task, episode) for episode in recorded]),
    )


def pooled(replays: Sequence[Replay]) -> Replay:
    """Join the replays of several actors into one."""
    gazebo: list[Ending] = []
    builtin_by_seed: list[list[Ending]] = [[] for _ in replays[0].builtin_by_seed]
    for part in replays:
        gazebo += part.gazebo
        for endings, more in zip(builtin_by_seed, part.builtin_by_seed):
            endings.extend(more)
    return Replay(gazebo, builtin_by_seed, np.concatenate([part.bin_errors_m for part in replays]))


def same_outcome_share(builtin: Sequence[Ending], gazebo: Sequence[Ending]) -> float:
    return sum(ours.outcome == theirs.outcome for ours, theirs in zip(builtin, gazebo)) / len(gazebo)


def length_difference(builtin: Sequence[Ending], gazebo: Sequence[Ending]) -> float:
    """Return the median relative difference in length, over the episodes in which both reach the goal."""
    differences = [
        abs(ours.steps - theirs.steps) / theirs.steps
        for ours, theirs in zip(builtin, gazebo)
        if ours.outcome == "goal" and theirs.outcome == "goal"
    ]
    return float(np.median(differences))


def _goals(endings: Sequence[Ending]) -> int:
    return sum(ending.outcome == "goal" for ending in endings)


def _mean_and_range(shares: Sequence[float]) -> str:
    return f"{np.mean(shares):.1%} ({np.min(shares):.1%} to {np.max(shares):.1%})"


def _table_row(name: str, result: Replay) -> str:
    builtin_goals = np.mean([_goals(builtin) for builtin in result.builtin_by_seed])
    cells = [
        name,
        str(len(result.gazebo)),
        f"{_goals(result.gazebo)} / {builtin_goals:.1f}",
        _mean_and_range([same_outcome_share(builtin, result.gazebo) for builtin in result.builtin_by_seed]),
        _mean_and_range([length_difference(builtin, result.gazebo) for builtin in result.builtin_by_seed]),
        f"{np.mean(np.abs(result.bin_errors_m) <= _NEAR_M):.1%}",
    ]
    return f"| {' | '.join(cells)} |"


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("material", type=Path)
    parser.add_argument("--seeds", type=int, default=10, help="Noise seeds over which to give the range")
    arguments = parser.parse_args(argv)
    trace_files = sorted(arguments.material.glob("gazebo/traces_*.jsonl.gz"))
    if not trace_files:
        parser.error(f"{arguments.material} has no gazebo/traces_*.jsonl.gz")
    task = Task.load()
    print("| Actor | Episodes | Goals, Gazebo / built-in | Same outcome | Length differs (median) | Bins within 5 cm |")
    print("|---|---|---|---|---|---|")
    replays = []
    for traces in trace_files:
        name = traces.name[len("traces_") : -len(".jsonl.gz")]
        actor_path = find_actor(arguments.material / "checkpoints" / name, DEFAULT_NAME)
        replays.append(replay(task, actor_path, traces, arguments.seeds))
        print(_table_row(name, replays[-1]))
    everything = pooled(replays)
    print(_table_row("All", everything))
    print(f"\nMeans over {arguments.seeds} noise seeds, with their ranges.")
    print(f"The median bin differs by {np.median(everything.bin_errors_m) * 1000:+.1f} mm.")


if __name__ == "__main__":
    main()
