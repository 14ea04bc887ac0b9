"""Moving obstacles: upright cylinders that go back and forth along a path, or round it, whatever is in their way.

The kernels read a mover as a track, which is one row of numbers. A disc is a mover's x, y and radius at one time.
"""

from __future__ import annotations

import math
from typing import NamedTuple, Sequence, TypedDict

import numpy as np

from velodyne_eval.kernels import Array, inline, kernel

MAX_POINTS = 64
ABOVE_LIDAR_M = 1.4  # A mover's top. With the reference's lidar, it is as tall as a person.

# A track holds these four values, and then its points.
RADIUS = 0
SPEED = 1
LENGTH = 2
LOOPS = 3
FIRST_POINT = 4

# A point of a track holds these three values.
_X = 0
_Y = 1
_ALONG = 2  # The distance from the first point.
_POINT_SIZE = 3


class MoverEntry(TypedDict, total=False):
    """A mover as a scenario file and a run's episodes have it. `loop` is left out unless it is true."""

    path: tuple[tuple[float, float], ...]
    speed_m_s: float
    radius_m: float
    loop: bool


class Mover(NamedTuple):
    """One moving obstacle. It is at the first point of its path at the episode's first reading."""

    path: tuple[tuple[float, float], ...]
    speed_m_s: float
    radius_m: float
    loop: bool = False  # Whether it goes on from the last point to the first, and so never turns back.

    @property
    def route(self) -> tuple[tuple[float, float], ...]:
        """The whole line that the mover follows, which for a loop ends where it began."""
        return (*self.path, self.path[0]) if self.loop else self.path

    @property
    def identity(self) -> tuple[object, ...]:
        """The mover's part of `Scenario.identity`. Stored digests have no place for a `loop` that is false."""
        return tuple(self.entry().values())

    def entry(self) -> MoverEntry:
        """Return the mover as it is stored."""
        entry: MoverEntry = {"path": self.path, "speed_m_s": self.speed_m_s, "radius_m": self.radius_m}
        if self.loop:
            entry["loop"] = True
        return entry


def mover_name(number: int) -> str:
    """Return the model name of a scenario's mover, as `hit` and a live simulator have it."""
    return f"mover_{number}"


def tracks_of(movers_by_scenario: Sequence[Sequence[Mover]]) -> Array:
    """Return tracks as (scenario, mover, value). A scenario with fewer movers is filled up with tracks of no radius."""
    most_movers = max(map(len, movers_by_scenario), default=0)
    most_points = max((len(mover.route) for movers in movers_by_scenario for mover in movers), default=1)
    track_size = FIRST_POINT + _POINT_SIZE * most_points
    values: list[float] = []
    for movers in movers_by_scenario:
        for mover in movers:
            values += _track(mover, track_size)
        values += [0.0] * (track_size * (most_movers - len(movers)))
    return np.array(values, np.float64).reshape(len(movers_by_scenario), most_movers, track_size)


def _track(mover: Mover, size: int) -> list[float]:
    points: list[float] = []
    along_m = 0.0
    previous = mover.path[0]
    for point in mover.route:
        along_m += math.dist(previous, point)
        points += [*point, along_m]
        previous = point
    padding = [0.0] * (size - FIRST_POINT - len(points))
    return [mover.radius_m, mover.speed_m_s, along_m, float(mover.loop), *points, *padding]


def with_tracks(held: Array, slots: Array, tracks: Array) -> Array:
    """Put new tracks in these slots of `held`, and return it, or a larger copy if they need more room."""
    _, mover_count, track_size = tracks.shape
    more_movers = max(mover_count - held.shape[1], 0)
    more_values = max(track_size - held.shape[2], 0)
    if more_movers or more_values:
        held = np.pad(held, ((0, 0), (0, more_movers), (0, more_values)))
    held[slots] = 0
    held[slots, :mover_count, :track_size] = tracks
    return held


def discs_of(movers: Sequence[Mover], times_s: Sequence[float] | Array) -> Array:
    """Return the discs of one scenario's movers, as (time, mover, x, y and radius)."""
    if not movers:  # Most runs have none, and so need not compile the kernel.
        return np.empty((len(times_s), 0, 3))
    slots = np.zeros(len(times_s), np.int64)
    return np.asarray(discs_at(tracks_of([movers]), slots, np.array(times_s, np.float64)))


def under_movers(points: Array, discs: Array, radius_m: float) -> Array:
    """Return whether each point is within `radius_m` of one of its own row of discs."""
    radii_m = discs[..., 2]
    gaps_m = np.linalg.norm(discs[..., :2] - points[:, None, :2], axis=2) - radii_m
    return np.asarray(((gaps_m < radius_m) & (radii_m > 0)).any(axis=1))


@kernel
def discs_at(tracks: Array, slots: Array, times_s: Array) -> Array:
    """Return the discs of each slot's movers at that slot's time, as (row, mover, x, y and radius)."""
    discs = np.empty((len(slots), tracks.shape[1], 3))
    for row in range(len(slots)):
        for number in range(tracks.shape[1]):
            track = tracks[slots[row], number]
            x, y = place_at(track, times_s[row])
            discs[row, number, 0] = x
            discs[row, number, 1] = y
            discs[row, number, 2] = track[RADIUS]
    return discs


@inline
def place_at(track: Array, time_s: float) -> tuple[float, float]:
    """Return a mover's x and y at a time."""
    length_m = track[LENGTH]
    if length_m == 0:
        return track[FIRST_POINT + _X], track[FIRST_POINT + _Y]
    if track[LOOPS]:
        laps = track[SPEED] * time_s / length_m
        along_m = length_m * (laps - math.floor(laps))
    else:
        laps = track[SPEED] * time_s / (2 * length_m)  # A lap is there and back.
        along_m = length_m * (1 - abs(2 * (laps - math.floor(laps)) - 1))
    ahead = FIRST_POINT + _POINT_SIZE
    while track[ahead + _ALONG] < along_m:
        ahead += _POINT_SIZE
    behind = ahead - _POINT_SIZE
    share = (along_m - track[behind + _ALONG]) / max(track[ahead + _ALONG] - track[behind + _ALONG], 1e-12)
    x = track[behind + _X] + share * (track[ahead + _X] - track[behind + _X])
    y = track[behind + _Y] + share * (track[ahead + _Y] - track[behind + _Y])
    return x, y
