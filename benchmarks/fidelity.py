"""How closely the built-in simulator agrees with Gazebo, on episodes that were recorded there.

usage: fidelity.py MATERIAL, a folder with gazebo/traces_NAME.jsonl.gz and checkpoints/NAME for each actor.
"""

from __future__ import annotations

import argparse
import gzip
import json
from pathlib import Path
from typing import Any

import numpy as np

from velodyne_eval.policy.actor import CompiledActor
from velodyne_eval.policy.loader import DEFAULT_NAME, admit, find_actor
from velodyne_eval.rollout.job import Job
from velodyne_eval.sim.backend import BuiltinBackend
from velodyne_eval.task.scenario_file import ScenarioSource, parse_scenario
from velodyne_eval.task.task import Task

Recorded = Any  # One line of a traces file.


def scenario_of(task: Task, episode: Recorded) -> Any:
    return parse_scenario({key: episode[key] for key in ("start", "goal", "boxes")}, task)


def bin_errors_m(task: Task, episode: Recorded) -> np.ndarray:
    """Ours less Gazebo's, at the pose that Gazebo's odometry gives for each scan's stamp."""
    odometry = np.array(episode["odometry"])
    odometry[:, 3] = np.unwrap(odometry[:, 3])
    steps = [step for step in episode["steps"] if odometry[0, 0] <= step["scan_stamp"] <= odometry[-1, 0]]
    stamps = [step["scan_stamp"] for step in steps]
    poses = np.column_stack([np.interp(stamps, odometry[:, 0], odometry[:, column]) for column in (1, 2, 3)])
    ours = BuiltinBackend(task, 0).bins_along(scenario_of(task, episode), poses)
    return np.ravel(ours - np.reshape([step["bins"] for step in steps], ours.shape))


def replay(task: Task, actor: Path, recorded: list[Recorded], seed: int) -> list[tuple[str, int]]:
    weights = admit(actor).weights
    assert weights is not None
    source = ScenarioSource(seed, tuple(scenario_of(task, episode) for episode in recorded))
    records = Job(task, source, CompiledActor(weights), task.profile.max_steps).play(range(len(recorded)))
    return [(record.outcome, record.steps) for record in records]


def agreement(ours: list[tuple[str, int]], theirs: list[tuple[str, int]]) -> tuple[int, float]:
    """How many end alike, and the median relative difference in length where both reach the goal."""
    same = [(a, b) for a, b in zip(ours, theirs) if a[0] == b[0]]
    return len(same), float(np.median([abs(a[1] - b[1]) / b[1] for a, b in same if a[0] == "goal"]))


def _row(name: str, seeds: list[list[tuple[str, int]]], theirs: list[tuple[str, int]], errors_m: np.ndarray) -> str:
    same, lengths = np.transpose([agreement(ours, theirs) for ours in seeds])
    goals = [sum(outcome == "goal" for outcome, _ in side) for side in (theirs, *seeds)]
    shares = (f"{each.mean():.1%} ({each.min():.1%} to {each.max():.1%})" for each in (same / len(theirs), lengths))
    cells = name, str(len(theirs)), f"{goals[0]} / {np.mean(goals[1:]):.1f}", *shares
    return f"| {' | '.join(cells)} | {np.mean(np.abs(errors_m) <= 0.05):.1%} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("material", type=Path)
    parser.add_argument("--seeds", type=int, default=10, help="Noise seeds over which to give the range")
    arguments, task = parser.parse_args(), Task.load()
    print("| Actor | Episodes | Goals, Gazebo / built-in | Same outcome | Length differs (median) | Bins within 5 cm |")
    print("|---|---|---|---|---|---|")
    all_ours: list[list[tuple[str, int]]] = [[] for _ in range(arguments.seeds)]
    all_theirs, all_errors = [], []
    for path in sorted(arguments.material.glob("gazebo/traces_*.jsonl.gz")):
        name = path.name[len("traces_") : -len(".jsonl.gz")]
        recorded = [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()]
        actor = find_actor(arguments.material / "checkpoints" / name, DEFAULT_NAME)
        theirs = [(episode["outcome"], len(episode["steps"]) - 1) for episode in recorded]
        for seed, ours in enumerate(all_ours):
            ours += replay(task, actor, recorded, seed)
        all_theirs += theirs
        all_errors.append(np.concatenate([bin_errors_m(task, episode) for episode in recorded]))
        print(_row(name, [ours[-len(theirs) :] for ours in all_ours], theirs, all_errors[-1]))
    if not all_theirs:
        parser.error(f"{arguments.material} has no gazebo/traces_*.jsonl.gz")
    print(_row("All", all_ours, all_theirs, np.concatenate(all_errors)))
    print(f"\nMeans over {arguments.seeds} noise seeds, with their ranges.")
    print(f"The median bin differs by {np.median(np.concatenate(all_errors)) * 1000:+.1f} mm.")


if __name__ == "__main__":
    main()
