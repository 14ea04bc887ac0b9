"""Count how often `calibrate` finds, misses or invents each key, over seeded robots whose true values are known.

python benchmarks/calibration_recovery.py [ROBOTS [FIRST_SEED]]
"""

from __future__ import annotations

import math
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from typing import Iterator, NamedTuple

import numpy as np
from made_robots import Robot, drive_entries, lidar_entries, true_speeds, varied_commands, write_bag

from velodyne_eval.calibration.recording import read_recording
from velodyne_eval.calibration.result import Calibration, calibrate_recording
from velodyne_eval.calibration.topics import TopicNames
from velodyne_eval.task.key_groups import MAX_SPEED
from velodyne_eval.task.profile import REFERENCE

DURATION_S = 90
_STORAGES = "ros1", "sqlite3", "lz4", "mcap"
_OUTCOMES = "found", "missed", "rightly absent", "invented"


class Value(NamedTuple):
    """A key's true and calibrated value, each None if there is none."""

    name: str
    true: float | None
    calibrated: float | None

    @property
    def outcome(self) -> str:
        if self.true is None:
            return "rightly absent" if self.calibrated is None else "invented"
        return "missed" if self.calibrated is None else "found"


def random_trial(seed: int, folder: Path) -> tuple[Robot, Calibration]:
    """Draw a robot that has each effect with a chance of a half, record it, and calibrate it."""
    rng = np.random.default_rng(seed)
    tops = rng.uniform((0.3, 1.0), (1.2, 2.5))

    def maybe(value: float, otherwise: float) -> float:
        return value if rng.random() < 0.5 else otherwise

    lag_s = maybe(rng.uniform(0.08, 0.4), 0)
    gains = [maybe(1 + rng.choice([-1, 1]) * rng.uniform(0.05, 0.2), 1) for _ in tops]
    limits = [maybe(top * gain * rng.uniform(0.55, 0.8), math.inf) for top, gain in zip(tops, gains)]
    accelerations = [maybe(top * rng.uniform(0.7, 2), math.inf) for top in tops]
    robot = Robot(
        delay_s=maybe(rng.uniform(0.04, 0.3), 0),
        lags_s=(lag_s, lag_s),
        gains=(gains[0], gains[1]),
        speed_limits=(limits[0], limits[1]),
        accelerations=(accelerations[0], accelerations[1]),
        ramps_first=rng.random() < 0.5,
        turn_sign=int(rng.choice([-1, 1])),
        timeout_s=maybe(rng.uniform(0.5, 1), math.inf),
        noise=rng.choice([0, 0.5, 1]),
        lidar_rpy_rad=(maybe(math.pi, 0), 0, maybe(math.pi, 0)),
    )
    commands = varied_commands(rng, DURATION_S, tops.tolist(), every_s=rng.choice([0, 0.05, 0.1, 0.2]))
    entries = drive_entries(robot, commands, true_speeds(robot, commands, DURATION_S), rng) + lidar_entries(robot, rng)
    bag = write_bag(folder / f"{seed}.bag", entries, _STORAGES[seed % len(_STORAGES)])
    return robot, calibrate_recording(read_recording(bag, TopicNames()))


def drive_values(robot: Robot, calibration: Calibration) -> Iterator[Value]:
    """Yield each of the drive's numbers."""
    profile = REFERENCE.changed(**calibration.keys)
    has_both = any(robot.lags_s) and min(robot.accelerations) < math.inf
    kind = ", with a ramp before a lag" if has_both and robot.ramps_first else ""
    yield Value(f"Delay{kind}", robot.delay_s or None, profile.drive_delay_s or None)
    yield Value(f"Lag{kind}", robot.lags_s[0] or None, profile.drive_lag_s or None)
    limits = profile.drive_speed_limit or (MAX_SPEED, MAX_SPEED)
    accelerations = profile.linear_acceleration_m_s2, profile.angular_acceleration_rad_s2
    joint_limits = profile.drive_joint_limit or (None, None)
    yield Value("Joint limit", _unless(robot.joint_limits[0], math.inf), joint_limits[0])
    for axis in range(2):
        yield Value("Gain", _unless(robot.gains[axis], 1), _unless(profile.drive_gain[axis], 1))
        yield Value("Speed limit", _unless(robot.speed_limits[axis], math.inf), _unless(limits[axis], MAX_SPEED))
        yield Value(f"Acceleration{kind}", _unless(robot.accelerations[axis], math.inf), accelerations[axis] or None)


def has_the_right_mount(robot: Robot, calibration: Calibration) -> bool:
    """Say whether the lidar's place and angles, and the turn sign, are the robot's."""
    profile = REFERENCE.changed(**calibration.keys)
    roll_rad, _, yaw_rad = robot.lidar_rpy_rad
    angles_rad = yaw_rad + math.cos(roll_rad) * np.array([-1, 1.97])
    true = (*robot.lidar_place_m, *angles_rad, robot.turn_sign)
    place_m = profile.lidar_forward_m, profile.lidar_left_m, profile.lidar_height_m
    return np.allclose(true, (*place_m, *(profile.lidar_angles_rad or (0, 0)), profile.robot_turn_sign), atol=1e-5)


def _unless(value: float, nothing: float) -> float | None:
    return None if value == nothing else value


def main(robots: int = 100, first_seed: int = 0) -> None:
    values: dict[str, list[Value]] = defaultdict(list)
    mounts = 0
    poor = 0
    for seed in range(first_seed, first_seed + robots):
        with tempfile.TemporaryDirectory() as folder:
            robot, calibration = random_trial(seed, Path(folder))
        mounts += has_the_right_mount(robot, calibration)
        poor += bool(calibration.held_out and calibration.held_out.poor_axes)
        for value in drive_values(robot, calibration):
            values[value.name].append(value)
            if value.outcome in ("missed", "invented"):
                print(f"Seed {seed}: {value.outcome} {value}", file=sys.stderr)
    print(f"| Key | {' | '.join(_OUTCOMES).capitalize()} | Median error | Largest error |\n{'|---' * 7}|")
    for name, group in sorted(values.items()):
        counts = Counter(value.outcome for value in group)
        errors = [abs(value.calibrated / value.true - 1) for value in group if value.true and value.calibrated]
        sizes = [f"{np.quantile(errors, share):.1%}" if errors else "" for share in (0.5, 1)]
        print(f"| {' | '.join([name, *(str(counts[outcome]) for outcome in _OUTCOMES), *sizes])} |")
    print(f"Of {robots} robots, {mounts} had the right lidar mount and turn sign, and {poor} were said to fit badly.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
