"""Write the BARN benchmark as a study, from your own clone of github.com/Daffan/the-barn-challenge.

docs/barn.md explains it. The study's file lists the built-in planners; add your own policy to it.
"""

from __future__ import annotations

import argparse
import shutil
import sys
from pathlib import Path

import numpy as np

START = (-2.25, 3.0)
START_YAW = 1.57
GOAL = (-2.25, 13.0)
TOP_SPEED_M_S = 2.0
# A reference path is a list of cells of the course's grid.
CELL_M = 0.15
FIRST_CELL = (-4.575, 5.075)

STUDY = """\
# BARN's robot and rules. They are the same for every method.
profile:
  - jackal.yaml
  - {collision_rule: contact, goal_distance_m: 1, time_limit_s: 100, box_models: []}

worlds:
  - {name: BARN, world: courses/*.world, scenarios: routes/*.yaml}

methods:
  DWA: {policy: dwa, profile: planner.yaml}
  Reactive: {policy: reactive, profile: planner.yaml}
  # Mine: {load_paths: [my_actor.pth], profile: my_policy.yaml}
"""
PLANNER = """\
# What a planner sees and may command. The speeds are those of BARN's own move_base.
field_of_view_rad: 4.71238
bins: 90
steering_sign: 1
linear_range_m_s: [-0.5, 0.5]
angular_range_rad_s: [-1.57, 1.57]
"""


def reference_time_s(cells: np.ndarray) -> float:
    """Return how long the way from the start, along a course's reference path, to the goal takes at top speed."""
    points = np.vstack([START, cells * CELL_M + FIRST_CELL, GOAL])
    return float(np.linalg.norm(np.diff(points, axis=0), axis=1).sum() / TOP_SPEED_M_S)


def write_study(source: Path, folder: Path, courses: list[int], repeats: int) -> None:
    """Write the study's file, its profiles, a link to each course in `source`, and each course's route."""
    (folder / "courses").mkdir(parents=True)
    (folder / "routes").mkdir()
    for course in courses:
        (folder / "courses" / f"world_{course}.world").symlink_to(source / f"world_{course}.world")
        time_s = reference_time_s(np.load(source / "path_files" / f"path_{course}.npy"))
        route = f"start: {[*START, START_YAW]}, goal: {[*GOAL]}, reference_time_s: {time_s:.4f}, repeat: {repeats}"
        (folder / "routes" / f"route_{course}.yaml").write_text(f"scenarios:\n  - {{{route}}}\n")
    shutil.copy(Path(__file__).with_name("jackal.yaml"), folder)
    (folder / "planner.yaml").write_text(PLANNER)
    (folder / "study.yaml").write_text(STUDY)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path, help="Your clone of the-barn-challenge")
    parser.add_argument("folder", type=Path, help="A new folder for the study")
    every_sixth = list(range(0, 300, 6))
    parser.add_argument("--courses", type=int, nargs="+", default=every_sixth, help="(default: 0, 6, ... 294)")
    parser.add_argument("--repeats", type=int, default=10, help="Episodes in each course (default: 10)")
    arguments = parser.parse_args()

    source = (arguments.clone / "jackal_helper" / "worlds" / "BARN").resolve()
    courses = sorted(set(arguments.courses))
    for course in courses:
        for name in (f"world_{course}.world", f"path_files/path_{course}.npy"):
            if not (source / name).is_file():
                sys.exit(f"{source / name} does not exist. Give a clone of the-barn-challenge, and courses 0 to 299.")
    if arguments.folder.exists():
        sys.exit(f"{arguments.folder} exists. Give a new folder.")
    write_study(source, arguments.folder, courses, arguments.repeats)
    print(f"Now run: velodyne-eval study {arguments.folder / 'study.yaml'} --output {arguments.folder / 'results'}")


if __name__ == "__main__":
    main()
