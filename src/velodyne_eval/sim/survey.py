"""Check that another simulator's lidar sees the world that scenarios and metrics assume."""

from __future__ import annotations

import numpy as np

from velodyne_eval.sim.lidar import Lidar
from velodyne_eval.task.contract import Reading, Scenario
from velodyne_eval.task.randomness import uniform
from velodyne_eval.task.sampling import sample_scenarios
from velodyne_eval.task.task import Task

SCANS = 8
_CANDIDATES = 8 * SCANS
_TOLERANCE_M = 0.08
_NOISE_DEVIATIONS = 3  # The tolerance grows by this many standard deviations of the lidar's noise.
_NEAR_POSES = 32
_JITTER = np.array([0.03, 0.03, 0.02])  # How far a near pose can be: x and y in metres, yaw in radians.


def survey_scenarios(task: Task) -> list[Scenario]:
    """Return the scenarios at whose starts to scan.

    They are the same for every seed, with starts far apart so that few corners of the world go unseen.
    """
    candidates = sample_scenarios(task, 0, range(_CANDIDATES))
    places = np.array([scenario.start[:2] for scenario in candidates])
    chosen = [0]
    while len(chosen) < SCANS:
        to_nearest_chosen_m = np.linalg.norm(places[:, None] - places[chosen], axis=2).min(axis=1)
        chosen.append(int(to_nearest_chosen_m.argmax()))
    # Facing the middle, a scan takes in most of the world.
    to_middle = places.mean(axis=0) - places
    inward_rad = np.arctan2(to_middle[:, 1], to_middle[:, 0])
    scenarios = []
    for index in chosen:
        candidate = candidates[index]
        x, y, _ = candidate.start
        scenarios.append(Scenario((x, y, float(inward_rad[index])), candidate.goal, candidate.boxes))
    return scenarios


def agreeing_bins(task: Task, scenario: Scenario, reading: Reading) -> np.ndarray:
    """Return, for each bin of a reading, whether the world explains it.

    A bin at an edge jumps with the least change of pose, so near poses count too.
    """
    indices = np.arange(_NEAR_POSES)
    jitters = (2 * uniform(indices[:, None], np.arange(3)) - 1) * _JITTER
    jitters[0] = 0  # The first is the reading's own pose.
    box_poses = task.box_poses([scenario])
    noise_keys = indices.astype(np.uint64)
    expected_m = Lidar.of(task).bins(np.zeros_like(indices), reading.pose + jitters, box_poses, noise_keys)
    tolerance_m = _TOLERANCE_M + _NOISE_DEVIATIONS * task.profile.lidar_noise_m
    seen_m = reading.bins_m[0]
    return (expected_m.min(axis=0) - tolerance_m <= seen_m) & (seen_m <= expected_m.max(axis=0) + tolerance_m)
