"""How closely the built-in simulator gives the published Gazebo run of Tang, Kumar and Michmizos (IROS 2020).

usage: spiking_ddpg.py FOLDER [--fit], where FOLDER holds ddpg.pt, evaluation_world.world, scenarios.json and
gazebo_episodes.jsonl.gz. The drive is fitted to the first 100 paths alone, and never to the outcomes.
"""

from __future__ import annotations

import argparse
import gzip
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from scipy.optimize import differential_evolution

from velodyne_eval import load_actor
from velodyne_eval.rollout.job import Job
from velodyne_eval.rollout.trace import YAW, X, trace_columns
from velodyne_eval.task.profile import Profile, profile_line
from velodyne_eval.task.scenario_file import ScenarioSource, load_scenarios
from velodyne_eval.task.task import Task

_PROFILE = Path(__file__).parent.parent / "examples" / "spiking_ddpg.yaml"
_FITTED = range(100)
_HELD_OUT = range(100, 200)
_SEEDS = range(10)
_FIT_STEPS = 250
_OTHER_WAY_M = 0.5  # A path that is further off has gone another way round, which says nothing of the drive.
_BOUNDS = {
    "linear_acceleration_m_s2": (0.3, 3.0),
    "angular_acceleration_rad_s2": (1.0, 10.0),
    "drive_delay_s": (0.0, 0.15),
    "drive_lag_s": (0.0, 0.2),
    "linear_gain": (0.85, 1.1),
    "angular_gain": (0.7, 1.1),
}


class Drove(NamedTuple):
    """How one episode ended, and the robot's x and y at each of its steps."""

    outcome: str
    path: np.ndarray


class Replay:
    """The authors' episodes, and the means to play them here."""

    def __init__(self, folder: Path) -> None:
        self.task = Task.load(folder / "evaluation_world.world", _PROFILE)
        self._actor = load_actor(folder / "ddpg.pt", profile=_PROFILE)
        self._scenarios = load_scenarios(folder / "scenarios.json", self.task).listed
        lines = gzip.decompress((folder / "gazebo_episodes.jsonl.gz").read_bytes()).splitlines()
        self.theirs = [Drove(each["outcome"], np.array(each["path"])[:, :2]) for each in map(json.loads, lines)]

    def ours(self, profile: Profile, seed: int, episodes: range, max_steps: int) -> list[Drove]:
        """Play some of the scenarios on the built-in simulator."""
        job = Job(self.task.with_profile(profile), ScenarioSource(seed, self._scenarios), self._actor, max_steps)
        width = len(trace_columns(profile, keep_scans=False))
        return [
            Drove(episode.outcome.value, np.frombuffer(episode.trace, np.float32).reshape(-1, width)[:, X:YAW])
            for episode in job.play(episodes)
        ]


def apart_in_step_m(ours: np.ndarray, theirs: np.ndarray) -> float:
    """Return the mean distance between the two robots at the same step, while both drive."""
    steps = min(len(ours), len(theirs))
    return float(np.linalg.norm(ours[:steps] - theirs[:steps], axis=1).mean())


def apart_as_lines_m(ours: np.ndarray, theirs: np.ndarray, most_m: float = np.inf) -> float:
    """Return the mean distance from our robot to their path, while both drive. Each counts as at most `most_m`."""
    distances_m = shapely.distance(shapely.points(ours[: len(theirs)]), shapely.linestrings(theirs))
    return float(np.minimum(distances_m, most_m).mean())


def drive_keys(values: np.ndarray) -> dict[str, object]:
    """Return the profile's keys for values in the order of `_BOUNDS`."""
    *others, linear_gain, angular_gain = (round(float(value), 3) for value in values)
    return {**dict(zip(_BOUNDS, others)), "drive_gain": (linear_gain, angular_gain)}


def fit(replay: Replay) -> None:
    """Print the drive with which our paths stay nearest to theirs."""

    def error_m(values: np.ndarray) -> float:
        ours = replay.ours(replay.task.profile.changed(drive="limited", **drive_keys(values)), 0, _FITTED, _FIT_STEPS)
        return float(
            np.mean([apart_as_lines_m(one.path, other.path, _OTHER_WAY_M) for one, other in zip(ours, replay.theirs)])
        )

    # A small change can send a path another way, so the error is rough, and a local search stops where it began.
    best = differential_evolution(error_m, list(_BOUNDS.values()), popsize=4, maxiter=8, tol=0, seed=0, polish=False)
    print(f"The least error is {best.fun:.3f} m, with:")
    for key, value in drive_keys(best.x).items():
        print(profile_line(key, value))


def report(replay: Replay) -> None:
    """Print each figure's mean and range over the seeds."""
    profile = replay.task.profile
    theirs = np.array([drove.outcome for drove in replay.theirs])
    figures: dict[str, list[float]] = {}
    for seed in _SEEDS:
        played = replay.ours(profile, seed, range(len(theirs)), profile.step_cap)
        ours = np.array([drove.outcome for drove in played])
        paths = [(played[episode].path, replay.theirs[episode].path) for episode in _HELD_OUT]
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
