"""The world, and one moment of an episode, seen from above on a matplotlib Axes.

Patches are added with `add_artist`, because `add_patch` would walk every segment to find the limits.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple, Sequence

import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Circle, PathPatch
from matplotlib.path import Path

from velodyne_eval.report.document import COLOURS
from velodyne_eval.task.contract import Scenario
from velodyne_eval.task.movers import discs_of
from velodyne_eval.task.profile import Profile
from velodyne_eval.task.task import Task
from velodyne_eval.world.floor_plan import Geometry, placed, rings

WALL_COLOUR = COLOURS["ink"]
BOX_COLOUR = "#c19a6b"
GOAL_COLOUR = COLOURS["green"]
ROBOT_COLOUR = COLOURS["blue"]
LIDAR_COLOUR = COLOURS["orange"]
MOVER_COLOUR = COLOURS["purple"]
_FAN_COLOUR = 1.0, 0.75, 0.2, 0.25
_BORDER_M = 0.3
_MOST_LINES = 100
_MOST_LARGE_MARKERS = 1000
_ARC_POINTS = 5  # Of each bin's wedge.


class _FloorPlan(NamedTuple):
    walls: Path
    overhangs: Path


def draw_world(ax: Axes, task: Task, box_poses: np.ndarray | None = None) -> None:
    """Draw the floor plan, with overhangs faint. `box_poses` has x, y and yaw for each box; without it none is drawn.

    Everything is below matplotlib's default for lines and above its default for images.
    """
    plan = _floor_plan(task)
    ax.add_artist(PathPatch(plan.overhangs, facecolor=WALL_COLOUR, alpha=0.12, linewidth=0))
    ax.add_artist(PathPatch(plan.walls, color=WALL_COLOUR, linewidth=0.5))
    if box_poses is not None:
        boxes = [placed(outline, x, y, yaw) for outline, (x, y, yaw) in zip(task.box_outlines, box_poses)]
        all_boxes = _path(shapely.union_all(boxes))
        ax.add_artist(PathPatch(all_boxes, facecolor=BOX_COLOUR, edgecolor=WALL_COLOUR, linewidth=0.5))
    left, bottom, right, top = task.map_bounds
    ax.set(xlim=(left - _BORDER_M, right + _BORDER_M), ylim=(bottom - _BORDER_M, top + _BORDER_M))
    ax.set(aspect="equal", xlabel="x (m)", ylabel="y (m)")


def draw_scenarios(ax: Axes, task: Task, scenarios: Sequence[Scenario]) -> None:
    """Draw the free floor and every start and goal. Those of the first scenarios are joined by lines."""
    draw_world(ax, task)
    ax.add_artist(PathPatch(_path(task.sampling_area), facecolor=GOAL_COLOUR, alpha=0.12, linewidth=0, zorder=0.5))
    starts = np.array([scenario.start[:2] for scenario in scenarios])
    goals = np.array([scenario.goal for scenario in scenarios])
    lines = np.stack([starts, goals], axis=1)[:_MOST_LINES]
    ax.add_collection(LineCollection(list(lines), colors="grey", linewidths=0.5, alpha=0.6), autolim=False)
    size = 4 if len(scenarios) <= _MOST_LARGE_MARKERS else 1
    ax.plot(starts[:, 0], starts[:, 1], "o", color=ROBOT_COLOUR, label="Start", markersize=size, rasterized=True)
    ax.plot(goals[:, 0], goals[:, 1], "x", color=GOAL_COLOUR, label="Goal", markersize=size, rasterized=True)
    ax.plot([], [], "s", color=GOAL_COLOUR, alpha=0.2, label="Free floor")
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.09), ncol=3, frameon=False)


def draw_frame(
    ax: Axes,
    task: Task,
    scenario: Scenario,
    path_xy: np.ndarray,
    pose: np.ndarray,
    bins_m: np.ndarray,
    time_s: float = 0,
) -> None:
    """Draw one moment on empty Axes: the path so far as (n, 2), the robot at `pose` (x, y, yaw), and its bins."""
    profile = task.profile
    path_xy = np.reshape(path_xy, (-1, 2))
    draw_world(ax, task, task.box_poses([scenario])[0])
    _draw_bins(ax, profile, pose, bins_m)
    ax.add_artist(Circle(scenario.goal, profile.goal_distance_m, color=GOAL_COLOUR, alpha=0.6, linewidth=0))
    for mover, (x, y, radius_m) in zip(scenario.movers, discs_of(scenario.movers, [time_s])[0]):
        route = np.array(mover.route)
        ax.plot(route[:, 0], route[:, 1], ":", color=MOVER_COLOUR, linewidth=1)
        ax.add_artist(Circle((x, y), radius_m, color=MOVER_COLOUR, zorder=2.5))
    ax.plot(path_xy[:, 0], path_xy[:, 1], color=ROBOT_COLOUR, linewidth=1.5)
    _draw_robot(ax, profile, pose)
    _widen_to_show(ax, np.vstack([path_xy, pose[:2], scenario.goal]), profile.goal_distance_m)


def path_of(boundaries: Sequence[np.ndarray]) -> Path:
    """Join the boundaries of an area, each as (n, 2), into one matplotlib path."""
    loops = [Path(np.vstack([ring, ring[:1]]), closed=True) for ring in boundaries]
    return Path.make_compound_path(*loops) if loops else Path(np.empty((0, 2)))


def _draw_bins(ax: Axes, profile: Profile, pose: np.ndarray, bins_m: np.ndarray) -> None:
    """Draw a wedge for each bin. Points are complex numbers here."""
    x, y, yaw = pose
    lidar = complex(x, y) + profile.lidar_place_m * np.exp(1j * yaw)
    edges_rad = yaw + profile.begin_rad + np.arange(len(bins_m) + 1) * profile.bin_rad
    angles_rad = np.linspace(edges_rad[:-1], edges_rad[1:], _ARC_POINTS, axis=1)
    arcs = lidar + np.asarray(bins_m)[:, None] * np.exp(1j * angles_rad)
    wedges = np.column_stack([np.full(len(arcs), lidar), arcs])
    fan = Path.make_compound_path_from_polys(np.stack([wedges.real, wedges.imag], axis=-1))
    ax.add_artist(PathPatch(fan, facecolor=_FAN_COLOUR, edgecolor=LIDAR_COLOUR, linewidth=0.3, zorder=0.8))


def _draw_robot(ax: Axes, profile: Profile, pose: np.ndarray) -> None:
    x, y, yaw = pose
    rear = -profile.rear_m
    front = profile.front_m
    side = profile.robot_radius_m
    body = shapely.Polygon(profile.footprint) if profile.footprint else shapely.box(rear, -side, front, side)
    nose = shapely.Polygon([(rear / 2, -side / 2), (front * 0.9, 0), (rear / 2, side / 2)])
    ax.add_artist(PathPatch(_path(placed(body, x, y, yaw)), color=ROBOT_COLOUR, zorder=3))
    ax.add_artist(PathPatch(_path(placed(nose, x, y, yaw)), facecolor="white", linewidth=0, zorder=4))


def _widen_to_show(ax: Axes, points: np.ndarray, border_m: float) -> None:
    """A listed scenario, or a robot in a world without walls, may be outside the plan."""
    corners = np.vstack([points - border_m, points + border_m, np.transpose([ax.get_xlim(), ax.get_ylim()])])
    left, bottom = corners.min(axis=0)
    right, top = corners.max(axis=0)
    ax.set(xlim=(left, right), ylim=(bottom, top))


@lru_cache(maxsize=4)
def _floor_plan(task: Task) -> _FloorPlan:
    return _FloorPlan(_path(task.fixed_outline), _path(task.overhang_outline))


def _path(outline: Geometry) -> Path:
    return path_of(rings(outline))
