"""How closely the built-in simulator gives the published Gazebo run of Tang, Kumar and Michmizos (IROS 2020).

usage: spiking_ddpg.py FOLDER [--fit], where FOLDER holds ddpg.pt, evaluation_world.world, scenarios.json and
gazebo_episodes.jsonl.gz. The drive is fitted to the first 100 paths alone, and never to the outcomes.

The paths hold no commands, and whole paths of ours are about equally far from theirs for any drive. So the drive is
read from their paths without the policy: from how they start, and from how fast their turn rate ever changes.
"""

from __future__ import annotations

import argparse
import gzip
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from velodyne_eval import load_actor
from velodyne_eval.rollout.job import Job
from velodyne_eval.rollout.trace import LINEAR, X, trace_columns
from velodyne_eval.task.scenario_file import ScenarioSource, load_scenarios
from velodyne_eval.task.task import Task

_PROFILE = Path(__file__).parent.parent / "examples" / "spiking_ddpg.yaml"
_FITTED = range(100)
_HELD_OUT = range(100, 200)
_SEEDS = range(10)
_RAMP_STEPS = np.arange(2, 6)  # In these steps from rest, the speed is rising and below any first command.
_WINDOW_STEPS = 4  # Their steps were unevenly timed, so speeds are means over this many.
_LIMIT_PERCENTILE = 99.9


class Drove(NamedTuple):
    """How one episode ended, and the robot's x, y and yaw at each of its steps."""

    outcome: str
    path: np.ndarray


class Replay:
    """The authors' episodes, and the means to play them here."""

    def __init__(self, folder: Path) -> None:
        self.task = Task.load(folder / "evaluation_world.world", _PROFILE)
        self._actor = load_actor(folder / "ddpg.pt", profile=_PROFILE)
        self._scenarios = load_scenarios(folder / "scenarios.json", self.task).listed
        lines = gzip.decompress((folder / "gazebo_episodes.jsonl.gz").read_bytes()).splitlines()
        self.theirs = [Drove(each["outcome"], np.array(each["path"])) for each in map(json.loads, lines)]

    def ours(self, seed: int) -> list[Drove]:
        """Play the scenarios on the built-in simulator."""
        profile = self.task.profile
        job = Job(self.task, ScenarioSource(seed, self._scenarios), self._actor, profile.step_cap)
        width = len(trace_columns(profile, keep_scans=False))
        return [
            Drove(episode.outcome.value, np.frombuffer(episode.trace, np.float32).reshape(-1, width)[:, X:LINEAR])
            for episode in job.play(range(len(self._scenarios)))
        ]


def apart_in_step_m(ours: np.ndarray, theirs: np.ndarray) -> float:
    """Return the mean distance between the two robots at the same step, while both drive."""
    steps = min(len(ours), len(theirs))
    return float(np.linalg.norm(ours[:steps] - theirs[:steps], axis=1).mean())


def apart_as_lines_m(ours: np.ndarray, theirs: np.ndarray) -> float:
    """Return the mean distance from our robot to their path, while both drive."""
    return float(shapely.distance(shapely.points(ours[: len(theirs)]), shapely.linestrings(theirs)).mean())


def start_from_rest(paths: list[np.ndarray], step_s: float) -> tuple[float, float]:
    """Return the linear acceleration and the delay of the straight line that fits the mean speed's first rise."""
    speeds_m_s = [np.linalg.norm(np.diff(path[:, :2], axis=0), axis=1)[_RAMP_STEPS] / step_s for path in paths]
    slope, intercept = np.polyfit((_RAMP_STEPS + 0.5) * step_s, np.mean(speeds_m_s, axis=0), 1)
    return float(slope), float(-intercept / slope)


def angular_limit(paths: list[np.ndarray], step_s: float) -> float:
    """Return the angular acceleration that the paths all but never exceed."""
    changes_rad = []
    for path in paths:
        yaws_rad = np.unwrap(path[:, 2])
        turns_rad = yaws_rad[_WINDOW_STEPS:] - yaws_rad[:-_WINDOW_STEPS]
        changes_rad.append(turns_rad[_WINDOW_STEPS:] - turns_rad[:-_WINDOW_STEPS])
    return float(np.percentile(np.abs(np.concatenate(changes_rad)), _LIMIT_PERCENTILE) / (_WINDOW_STEPS * step_s) ** 2)


def fit(replay: Replay) -> None:
    """Print the keys of the drive that the first paths show."""
    step_s = replay.task.profile.step_s
    paths = [replay.theirs[episode].path for episode in _FITTED]
    linear_m_s2, delay_s = start_from_rest(paths, step_s)
    print(f"linear_acceleration_m_s2: {linear_m_s2:.2f}")
    print(f"angular_acceleration_rad_s2: {angular_limit(paths, step_s):.2f}")
    print(f"drive_delay_s: {delay_s:.2f}")


def report(replay: Replay) -> None:
    """Print each figure's mean and range over the seeds."""
    theirs = np.array([drove.outcome for drove in replay.theirs])
    figures: dict[str, list[float]] = {}
    for seed in _SEEDS:
        played = replay.ours(seed)
        ours = np.array([drove.outcome for drove in played])
        paths = [(played[episode].path[:, :2], replay.theirs[episode].path[:, :2]) for episode in _HELD_OUT]
        in_step_m = [apart_in_step_m(*pair) for pair in paths]
        as_lines_m = [apart_as_lines_m(*pair) for pair in paths]
        of_this_seed = {
            f"Goals (theirs: {(theirs == 'goal').sum()})": (ours == "goal").sum(),
            "The same outcome": (ours == theirs).sum(),
            f"Of their {(theirs == 'collision').sum()} collisions": ((ours == theirs) & (ours == "collision")).sum(),
            "Held-out paths, apart at the same step (cm), mean": 100 * np.mean(in_step_m),
            "Held-out paths, apart at the same step (cm), median": 100 * np.median(in_step_m),
            "Held-out paths, apart as lines (cm), mean": 100 * np.mean(as_lines_m),
            "Held-out paths, apart as lines (cm), median": 100 * np.median(as_lines_m),
        }
        for name, value in of_this_seed.items():
            figures.setdefault(name, []).append(float(value))
    for name, values in figures.items():
        print(f"{name}: {np.mean(values):.1f} ({min(values):.1f} to {max(values):.1f})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--fit", action="store_true", help="Fit the drive, and print its keys")
    arguments = parser.parse_args()
    replay = Replay(arguments.folder)
    if arguments.fit:
        fit(replay)
    else:
        report(replay)


if __name__ == "__main__":
    main()
