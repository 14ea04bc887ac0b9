"""Moving obstacles: upright cylinders that go back and forth along a path, whatever is in their way."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, Sequence

import numpy as np

from velodyne_eval.kernels import Array, inline, kernel

MAX_POINTS = 64
ABOVE_LIDAR_M = 1.4  # Their tops. With the reference's lidar, they are as tall as a person.
RADIUS, SPEED, LENGTH, FIRST_POINT = range(4)  # A track: these, then x, y and the distance so far of each point.


class Mover(NamedTuple):
    path: tuple[tuple[float, float], ...]
    speed_m_s: float
    radius_m: float

    @staticmethod
    def of(stored: dict[str, Any]) -> Mover:
        return Mover(tuple(map(tuple, stored["path"])), stored["speed_m_s"], stored["radius_m"])


def mover_name(number: int) -> str:
    return f"mover_{number}"


def tracks_of(movers: Sequence[Sequence[Mover]]) -> Array:
    """(scenario, mover, value). A scenario with fewer than the most is filled up with tracks of no radius."""
    count = max(map(len, movers), default=0)
    size = FIRST_POINT + 3 * max((len(mover.path) for each in movers for mover in each), default=1)
    values: list[float] = []
    for each in movers:
        for mover in each:
            values += _track(mover, size)
        values += [0.0] * (size * (count - len(each)))
    return np.array(values, np.float64).reshape(len(movers), count, size)


def _track(mover: Mover, size: int) -> list[float]:
    points, along_m, before = [], 0.0, mover.path[0]
    for point in mover.path:
        along_m += math.dist(before, point)
        points += [*point, along_m]
        before = point
    return [mover.radius_m, mover.speed_m_s, along_m, *points] + [0.0] * (size - FIRST_POINT - len(points))


def with_tracks(held: Array, slots: Array, tracks: Array) -> Array:
    """Put new tracks in these slots, in an array that grows if they need more room."""
    extra = np.maximum(np.subtract(tracks.shape, held.shape), 0)
    if extra[1:].any():
        held = np.pad(held, ((0, 0), (0, extra[1]), (0, extra[2])))
    held[slots] = 0
    held[slots, : tracks.shape[1], : tracks.shape[2]] = tracks
    return held


def discs_of(movers: Sequence[Mover], times_s: Sequence[float] | Array) -> Array:
    """(time, mover, x, y and radius) for one scenario."""
    return np.asarray(discs_at(tracks_of([movers]), np.zeros(len(times_s), np.int64), np.array(times_s, np.float64)))


def under_movers(points: Array, discs: Array, radius_m: float) -> Array:
    """Whether each point is within `radius_m` of one of its own row of discs."""
    gaps_m = np.linalg.norm(discs[..., :2] - points[:, None, :2], axis=2) - discs[..., 2]
    return np.asarray(((gaps_m < radius_m) & (discs[..., 2] > 0)).any(axis=1))


@kernel
def discs_at(tracks: Array, slots: Array, times_s: Array) -> Array:
    discs = np.empty((len(slots), tracks.shape[1], 3))
    for row in range(len(slots)):
        for number in range(tracks.shape[1]):
            track = tracks[slots[row], number]
            discs[row, number, 0], discs[row, number, 1] = place_at(track, times_s[row])
            discs[row, number, 2] = track[RADIUS]
    return discs


@inline
def place_at(track: Array, time_s: float) -> tuple[float, float]:
    at, length_m = FIRST_POINT, track[LENGTH]
    if length_m == 0:
        return track[at], track[at + 1]
    laps = track[SPEED] * time_s / (2 * length_m)
    along_m = length_m * (1 - abs(2 * (laps - math.floor(laps)) - 1))
    while track[at + 5] < along_m:
        at += 3
    share = (along_m - track[at + 2]) / max(track[at + 5] - track[at + 2], 1e-12)
    return track[at] + share * (track[at + 3] - track[at]), track[at + 1] + share * (track[at + 4] - track[at + 1])
