"""How often `skills` finds a difference between a policy and itself, under another seed.

usage: skills_false_alarms.py SEEDS [FLAG ...], where the flags are those of `skills` that name the policy.
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
from itertools import combinations
from pathlib import Path

from velodyne_eval.analysis.skill_scores import Driver, differences
from velodyne_eval.config.skills_specs import POLICY_RUN
from velodyne_eval.store.reader import Run


def take_the_test(folder: Path, seed: int, flags: list[str]) -> Driver:
    command = [sys.executable, "-m", "velodyne_eval", "skills", *flags, f"--seed={seed}", f"--output={folder}"]
    subprocess.run(command, check=True, capture_output=True)
    return Driver(f"seed {seed}", Run(folder / POLICY_RUN))


def main(seeds: int, flags: list[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        drivers = [take_the_test(Path(scratch, str(seed)), seed, flags) for seed in range(seeds)]
        alarms = [bool(differences(one, other)) for one, other in combinations(drivers, 2)]
    print(f"{sum(alarms)} of the {len(alarms)} pairs of {seeds} seeds show a difference.")


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
