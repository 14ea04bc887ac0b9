"""Does another simulator's lidar see the world that scenarios and metrics assume?"""

from __future__ import annotations

import numpy as np

from velodyne_eval.sim.lidar import Lidar
from velodyne_eval.task.contract import Reading, Scenario
from velodyne_eval.task.randomness import uniform
from velodyne_eval.task.sampling import sample_scenarios
from velodyne_eval.task.task import Task

SCANS = 8
_TOLERANCE_M = 0.08
_JITTERS = 32
_JITTER = np.array([0.03, 0.03, 0.02])  # x and y in metres, yaw in radians


def survey_scenarios(task: Task) -> list[Scenario]:
    """The same for every seed, with starts far apart so that few corners of the world go unseen."""
    candidates = sample_scenarios(task, 0, range(8 * SCANS))
    places = np.array([each.start[:2] for each in candidates])
    chosen = [0]
    while len(chosen) < SCANS:
        chosen.append(int(np.linalg.norm(places[:, None] - places[chosen], axis=2).min(axis=1).argmax()))
    # Facing the middle, a scan takes in most of the world.
    inward = np.arctan2(*(places.mean(axis=0) - places).T[::-1])
    return [
        Scenario((*candidates[i].start[:2], float(inward[i])), candidates[i].goal, candidates[i].boxes) for i in chosen
    ]


def agreeing_bins(task: Task, scenario: Scenario, reading: Reading) -> np.ndarray:
    """Which bins the world explains. A bin at an edge jumps with the least change of pose, so near poses count too."""
    index = np.arange(_JITTERS)
    poses = reading.pose + (2 * uniform(index[:, None], np.arange(3)) - 1) * _JITTER * (index > 0)[:, None]
    expected = Lidar.of(task).bins(np.zeros_like(index), poses, task.box_poses([scenario]), index.astype(np.uint64))
    tolerance_m = _TOLERANCE_M + 3 * task.profile.lidar_noise_m
    seen = reading.bins_m[0]
    return np.asarray((expected.min(axis=0) - tolerance_m <= seen) & (seen <= expected.max(axis=0) + tolerance_m))
