"""How the robot drove in some of a run's episodes, as far as that tells why they failed."""

from __future__ import annotations

import math

import numpy as np
import shapely

from velodyne_eval.rollout.trace import LINEAR, YAW, X, Y
from velodyne_eval.store.columns import GOAL
from velodyne_eval.store.reader import Run
from velodyne_eval.task.contract import wrap_angle

FACING_RAD = math.radians(45)  # A robot faces its goal if that is within this of straight ahead.
_SWERVE_M = 0.25
_SET_OFF_M = 0.5
_SLOWING_SHARE = 0.2  # A command that falls by this share of the episode's highest is a slowing down.


def sides_hit(run: Run, episodes: np.ndarray) -> np.ndarray:
    """Return 1 for each episode that ended with the nearest fixed obstacle on the robot's left, and else -1."""
    if not len(episodes):
        return np.empty(0)
    ends = run.last_rows(episodes).astype(np.float64)
    places = shapely.points(ends[:, [X, Y]])
    parts = shapely.get_parts(run.task.fixed_outline)
    nearest = parts[shapely.STRtree(parts).nearest(places)]
    east, north = (shapely.get_coordinates(shapely.shortest_line(places, nearest))[1::2] - ends[:, [X, Y]]).T
    return np.where(north * np.cos(ends[:, YAW]) > east * np.sin(ends[:, YAW]), 1, -1)


def kept_facing_the_goal(run: Run, episodes: np.ndarray) -> np.ndarray:
    """Say of each episode whether the robot set off, and faced its goal all the time."""
    kept = np.zeros(len(episodes), bool)
    for row, episode in enumerate(episodes.tolist()):
        trace = run.trace(episode)
        east, north = (run.places[episode, GOAL] - trace[:, [X, Y]]).T
        bearings_rad = wrap_angle(np.arctan2(north, east) - trace[:, YAW])
        kept[row] = _has_set_off(trace) and np.abs(bearings_rad).max() <= FACING_RAD
    return kept


def drove_straight_on(run: Run, episodes: np.ndarray) -> np.ndarray:
    """Say of each episode whether the robot set off, and neither left the line to its goal nor slowed down."""
    straight = np.zeros(len(episodes), bool)
    for row, episode in enumerate(episodes.tolist()):
        trace = run.trace(episode)
        east, north = run.places[episode, GOAL] - trace[0, [X, Y]]
        from_start = trace[:, [X, Y]] - trace[0, [X, Y]]
        aside_m = np.abs(from_start @ (north, -east)).max() / math.hypot(east, north)
        highest_m_s = np.maximum.accumulate(trace[:, LINEAR])
        has_slowed = (trace[:, LINEAR] < highest_m_s - _SLOWING_SHARE * highest_m_s[-1]).any()
        straight[row] = _has_set_off(trace) and aside_m < _SWERVE_M and not has_slowed
    return straight


def _has_set_off(trace: np.ndarray) -> bool:
    return math.dist(trace[0, [X, Y]], trace[-1, [X, Y]]) > _SET_OFF_M
