"""The world, and one moment of an episode, seen from above on a matplotlib Axes."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, Sequence

import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Circle, PathPatch
from matplotlib.path import Path

from velodyne_eval.task.contract import Scenario
from velodyne_eval.task.movers import discs_of
from velodyne_eval.task.task import Task
from velodyne_eval.world.floor_plan import Geometry, placed, rings

WALL_COLOUR, BOX_COLOUR, GOAL_COLOUR, ROBOT_COLOUR, LIDAR_COLOUR = "#3b4252", "#c19a6b", "#009e73", "#0072b2", "#e69f00"
MOVER_COLOUR = "#cc79a7"
_BORDER_M = 0.3
_MOST_LINES = 100


def draw_world(ax: Axes, task: Task, box_poses: np.ndarray | None = None) -> None:
    """The floor plan, with overhangs faint. `box_poses` has x, y and yaw for each box; without it none is drawn.

    Everything is below matplotlib's default for lines and above its default for images.
    """
    walls, overhangs, (x0, y0, x1, y1) = _plan(task)
    fill(ax, overhangs, facecolor=WALL_COLOUR, alpha=0.12, linewidth=0)
    fill(ax, walls, color=WALL_COLOUR, linewidth=0.5)
    if box_poses is not None:
        boxes = [placed(outline, *pose) for outline, pose in zip(task.box_outlines, box_poses)]
        fill(ax, _path(shapely.union_all(boxes)), facecolor=BOX_COLOUR, edgecolor=WALL_COLOUR, linewidth=0.5)
    ax.set(xlim=(x0 - _BORDER_M, x1 + _BORDER_M), ylim=(y0 - _BORDER_M, y1 + _BORDER_M))
    ax.set(aspect="equal", xlabel="x (m)", ylabel="y (m)")


def draw_scenarios(ax: Axes, task: Task, scenarios: Sequence[Scenario]) -> None:
    """The free floor and every start and goal. Those of the first scenarios are joined by lines."""
    draw_world(ax, task)
    fill(ax, _path(task.sampling_area), facecolor=GOAL_COLOUR, alpha=0.12, linewidth=0, zorder=0.5)
    ends = np.array([(each.start[:2], each.goal) for each in scenarios])
    ax.add_collection(LineCollection(list(ends[:_MOST_LINES]), colors="grey", linewidths=0.5, alpha=0.6), autolim=False)
    style: dict[str, Any] = {"linestyle": "", "markersize": 4 if len(ends) <= 1000 else 1, "rasterized": True}
    ax.plot(*ends[:, 0].T, marker="o", color=ROBOT_COLOUR, label="Start", **style)
    ax.plot(*ends[:, 1].T, marker="x", color=GOAL_COLOUR, label="Goal", **style)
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
    """One moment, on empty Axes: the path so far as (n, 2), the robot at `pose` (x, y, yaw), and its bins."""
    profile = task.profile
    draw_world(ax, task, task.box_poses([scenario])[0])
    x, y, yaw = pose
    edges = yaw + profile.begin_rad + np.arange(len(bins_m) + 1) * profile.bin_rad
    lidar = complex(x, y) + profile.lidar_forward_m * np.exp(1j * yaw)
    arcs = lidar + np.asarray(bins_m)[:, None] * np.exp(1j * np.linspace(edges[:-1], edges[1:], 5, axis=1))
    wedges = np.column_stack([np.full(len(arcs), lidar), arcs])
    fan = Path.make_compound_path_from_polys(np.stack([wedges.real, wedges.imag], axis=-1))
    fill(ax, fan, facecolor=(1.0, 0.75, 0.2, 0.25), edgecolor=LIDAR_COLOUR, linewidth=0.3, zorder=0.8)
    ax.add_artist(Circle(scenario.goal, profile.goal_distance_m, color=GOAL_COLOUR, alpha=0.6, linewidth=0))
    for mover, (disc_x, disc_y, radius_m) in zip(scenario.movers, discs_of(scenario.movers, [time_s])[0]):
        ax.plot(*np.transpose(mover.path), ":", color=MOVER_COLOUR, linewidth=1)
        ax.add_artist(Circle((disc_x, disc_y), radius_m, color=MOVER_COLOUR, zorder=2.5))
    ax.plot(*np.reshape(path_xy, (-1, 2)).T, color=ROBOT_COLOUR, linewidth=1.5)

    rear, front, side = -profile.robot_rear_m, profile.robot_front_m, profile.robot_width_m / 2
    nose = shapely.Polygon([(rear / 2, -side / 2), (front * 0.9, 0), (rear / 2, side / 2)])
    fill(ax, _path(placed(shapely.box(rear, -side, front, side), x, y, yaw)), color=ROBOT_COLOUR, zorder=3)
    fill(ax, _path(placed(nose, x, y, yaw)), facecolor="white", linewidth=0, zorder=4)
    include(ax, np.vstack([np.reshape(path_xy, (-1, 2)), [(x, y), scenario.goal]]), profile.goal_distance_m)


def include(ax: Axes, points: np.ndarray, border_m: float = _BORDER_M) -> None:
    """A listed scenario, or a robot in a world without walls, may be outside the plan."""
    corners = np.vstack([points - border_m, points + border_m, np.transpose([ax.get_xlim(), ax.get_ylim()])])
    (x0, y0), (x1, y1) = corners.min(axis=0), corners.max(axis=0)
    ax.set(xlim=(x0, x1), ylim=(y0, y1))


@lru_cache(maxsize=4)
def _plan(task: Task) -> tuple[Path, Path, tuple[float, ...]]:
    return _path(task.fixed_outline), _path(task.overhang_outline), task.map_bounds


def _path(outline: Geometry) -> Path:
    return path_of(rings(outline))


def path_of(boundaries: Sequence[np.ndarray]) -> Path:
    loops = [Path(np.vstack([ring, ring[:1]]), closed=True) for ring in boundaries]
    return Path.make_compound_path(*loops) if loops else Path(np.empty((0, 2)))


def fill(ax: Axes, path: Path, **style: Any) -> Any:
    return ax.add_artist(PathPatch(path, **style))  # add_patch would walk every segment to find the limits.
