"""Check that another simulator's lidar sees the world that scenarios and metrics assume."""

from __future__ import annotations

from dataclasses import replace
from typing import Sequence

import numpy as np

from velodyne_eval.errors import InputError
from velodyne_eval.sim.lidar import Lidar
from velodyne_eval.task.contract import Reading, Scenario
from velodyne_eval.task.randomness import uniform
from velodyne_eval.task.sampling import sample_scenarios
from velodyne_eval.task.task import Task

SCANS = 8
_CANDIDATES = 8 * SCANS
_TOLERANCE_M = 0.08
_NOISE_DEVIATIONS = 3  # The tolerance grows by this many standard deviations of the lidar's noise.
_LEAST_SEEING_SHARE = 0.5  # A scan in which fewer bins see anything says little about the world.
_NEAR_POSES = 32
_JITTER = np.array([0.03, 0.03, 0.02])  # How far a near pose can be: x and y in metres, yaw in radians.


def survey_scenarios(task: Task, listed: Sequence[Scenario] = ()) -> list[Scenario]:
    """Return the scenarios at whose starts to scan. `listed` are those of the run's file, if it has one.

    In a world that is mostly empty floor, or has no room to draw scenarios, they are the starts that see the most.
    """
    candidates = list(listed[:: len(listed) // _CANDIDATES + 1])
    try:
        far_apart = _far_apart(task)
    except InputError:
        if not listed:
            raise
    else:
        if _seeing_shares(task, far_apart).mean() >= _LEAST_SEEING_SHARE:
            return far_apart
        candidates += far_apart
    most_seeing = np.argsort(-_seeing_shares(task, candidates), kind="stable")[:SCANS]
    return [replace(candidates[index], movers=()) for index in most_seeing]


def agreement(task: Task, scenarios: Sequence[Scenario], readings: Sequence[Reading]) -> float:
    """Return the share of bins that the world explains, among those in which it or the reading has something."""
    judged = np.concatenate([_judge_bins(task, *pair) for pair in zip(scenarios, readings)])
    return float(judged.mean()) if len(judged) else 1.0


def _seeing_shares(task: Task, scenarios: Sequence[Scenario]) -> np.ndarray:
    """Return, for the start of each scenario, the share of bins that see anything."""
    indices = np.arange(len(scenarios))
    starts = np.array([scenario.start for scenario in scenarios])
    bins_m = Lidar.of(task).bins(indices, starts, task.box_poses(scenarios), indices.astype(np.uint64))
    return (bins_m < task.profile.max_range_m - _TOLERANCE_M).mean(axis=1)


def _far_apart(task: Task) -> list[Scenario]:
    """Return scenarios that are the same for every seed, with starts so far apart that few corners go unseen."""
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


def _judge_bins(task: Task, scenario: Scenario, reading: Reading) -> np.ndarray:
    """Return whether the world explains each bin of a reading, leaving out those that are empty in both.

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
    agrees = (expected_m.min(axis=0) - tolerance_m <= seen_m) & (seen_m <= expected_m.max(axis=0) + tolerance_m)
    return agrees[np.minimum(expected_m[0], seen_m) < task.profile.max_range_m - tolerance_m]
