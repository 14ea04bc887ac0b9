"""The figures. Each carries its stamp, so that it says where it came from wherever it is pasted."""

from __future__ import annotations

import textwrap
from typing import Any, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from matplotlib.ticker import MaxNLocator, PercentFormatter

from velodyne_eval.analysis.measures import Measures, Rate
from velodyne_eval.policy.gate import ACTOR_SUFFIX
from velodyne_eval.report.document import Picture
from velodyne_eval.report.drawing import GOAL_COLOUR, ROBOT_COLOUR, draw_world, include
from velodyne_eval.report.exports import plain_figures
from velodyne_eval.report.wording import FAILURE_TITLES, OUTCOME_TITLES
from velodyne_eval.rollout.trace import YAW, X, Y
from velodyne_eval.store.reader import Run
from velodyne_eval.text import printable

_COLOURS = {"goal": GOAL_COLOUR, "collision": "#d55e00", "time_limit": ROBOT_COLOUR}
_HITS = {"hit_wall": ("#d55e00", "x"), "hit_box": (ROBOT_COLOUR, "+"), "hit_unmapped": ("#cc79a7", "1")}
_MOST_PATHS, _MOST_POINTS, _MOST_NAMES = 120, 2000, 25  # More would only blot the figure.
_WIDTH_IN = 9.0


def stamped_figure(
    stamp: str, height_in: float, width_in: float = _WIDTH_IN, below_in: float = 0.5, above_in: float = 0.3
) -> Figure:
    """Room for axes of this height, with margins for their labels. A layout engine would double the drawing time."""
    lines = textwrap.wrap(printable(stamp), int(width_in * 15))
    below_in += 0.05 + 0.14 * len(lines)
    total_in = below_in + height_in + above_in
    figure = Figure((width_in, total_in))
    margins = {"left": 0.75 / width_in, "right": 0.98, "bottom": below_in / total_in, "top": 1 - above_in / total_in}
    figure.subplots_adjust(**margins, wspace=0.25, hspace=0.33)
    figure.text(0.5, 0.04 / total_in, "\n".join(lines), ha="center", va="bottom", fontsize=8, color="#566072")
    return figure


def run_pictures(run: Run, measured: Measures, stamp: str) -> dict[str, Picture]:
    """By name. A figure with nothing to show is left out."""
    pictures = []
    with plain_figures():
        if run.scored.any():
            pictures += [_rates(measured, stamp), _trajectories(run, stamp)]
        if run.counts["collision"]:
            pictures.append(_collisions(run, stamp))
        if measured.worst_episodes:
            pictures.append(_worst(run, measured.worst_episodes, stamp))
    return {picture.name: picture for picture in pictures}


def learning_curve(entries: Sequence[tuple[str, Rate | None]], best: int, stamp: str) -> Picture:
    """`entries` are names in order, each with its success if it has a score."""
    scored = {number: success for number, (_, success) in enumerate(entries, start=1) if success}
    named = len(entries) <= _MOST_NAMES
    with plain_figures():
        figure = stamped_figure(stamp, 2.8, below_in=1.6 if named else 0.5)
        ax = figure.subplots()
        _plot_rates(ax, list(scored), list(scored.values()), ROBOT_COLOUR, "o-")
        ax.plot(best + 1, scored[best + 1].rate or 0, "*", color="#d55e00", markersize=15, zorder=3)
        if named:
            names = [printable(name).replace(ACTOR_SUFFIX, "") for name, _ in entries]
            names = [f"{name[:8]}...{name[-17:]}" if len(name) > 28 else name for name in names]
            ax.set_xticks(
                range(1, len(entries) + 1), names, rotation=55, ha="right", rotation_mode="anchor", fontsize=7
            )
        else:
            ax.set_xlabel("Checkpoint number")
            ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.set(title="Learning curve", xlim=(0.2, len(entries) + 0.5), ylabel="Success on the validation scenarios")
    return Picture("learning_curve", "Success in order of name, with 95% intervals. A star marks the best.", figure)


def _plot_rates(ax: Axes, places: Sequence[float], rates: Sequence[Rate], colour: str, line: str) -> None:
    values = np.array([each.rate for each in rates])
    errors = np.abs(np.array([each.interval for each in rates]).T - values)
    ax.errorbar(places, values, errors, fmt=line, color=colour, capsize=4, markersize=5)
    ax.set_ylim(-0.03, 1.03)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.grid(True, axis="y", alpha=0.3)


def _rates(measured: Measures, stamp: str) -> Picture:
    figure = stamped_figure(stamp, 2.0)
    left, right = figure.subplots(1, 2, gridspec_kw={"width_ratios": (2, 3)})
    for place, (outcome, colour) in enumerate(_COLOURS.items()):
        _plot_rates(left, [place], [measured.rates[outcome]], colour, "o")
    left.set_xticks(range(len(_COLOURS)), [OUTCOME_TITLES[outcome] for outcome in _COLOURS])
    left.set(title="Outcomes", xlim=(-0.5, len(_COLOURS) - 0.5), ylabel="Share of scored episodes")
    bands = measured.success_by_distance
    _plot_rates(right, [(band.from_m + band.to_m) / 2 for band in bands], bands, GOAL_COLOUR, "o-")
    right.set(title="Success by goal distance", xlabel="Straight distance to the goal (m)", xlim=(0, bands[-1].to_m))
    return Picture("rates", "Rates with their 95% Wilson intervals.", figure)


def _show_paths(ax: Axes, paths: Sequence[np.ndarray], **style: Any) -> None:
    ax.add_collection(LineCollection(paths, **style), autolim=False)
    if paths:
        include(ax, np.vstack(paths))


def _trajectories(run: Run, stamp: str) -> Picture:
    figure = stamped_figure(stamp, 2.35)
    for ax, (outcome, colour) in zip(figure.subplots(1, len(_COLOURS)), _COLOURS.items()):
        shown = np.flatnonzero(run.outcomes == outcome)[:_MOST_PATHS]
        draw_world(ax, run.task)
        _show_paths(ax, [run.trace(i)[:, [X, Y]] for i in shown], color=colour, linewidth=0.7, alpha=0.55)
        ax.plot(*run.last_rows(shown)[:, [X, Y]].T, ".", color=colour, markersize=3)
        ax.set_title(f"{OUTCOME_TITLES[outcome]}: {_part(len(shown), run.counts[outcome])}")
    caption = "Trajectories by outcome; a dot marks each end. The boxes move between episodes and are not drawn."
    return Picture("trajectories", caption, figure)


def _part(shown: int, total: int) -> str:
    return f"{total:,}" if shown == total else f"first {shown:,} of {total:,}"


def _collisions(run: Run, stamp: str) -> Picture:
    figure = stamped_figure(stamp, 3.0, below_in=0.75)
    left, right = figure.subplots(1, 2)
    collided = np.flatnonzero(run.outcomes == "collision")
    ends, shown = run.last_rows(collided)[:, [X, Y]], collided[:_MOST_POINTS]
    for ax in (left, right):
        draw_world(ax, run.task)
        include(ax, ends)
    for label, (colour, marker) in _HITS.items():
        points = ends[: len(shown)][run.failures[shown] == label]
        if len(points):
            left.plot(*points.T, marker, color=colour, markersize=5, alpha=0.8, label=FAILURE_TITLES[label])
    if left.lines:
        spacing: dict[str, Any] = {"ncol": 3, "columnspacing": 0.6, "handletextpad": 0, "fontsize": 8}
        left.legend(loc="upper center", bbox_to_anchor=(0.5, -0.15), frameon=False, **spacing)
    left.set_title(f"Collisions: {_part(len(shown), run.counts['collision'])}")
    extent = (*right.get_xlim(), *right.get_ylim())
    cells = right.hexbin(*ends.T, gridsize=24, extent=extent, mincnt=1, vmin=0, cmap="YlOrRd", linewidths=0, zorder=0.9)
    figure.colorbar(cells, ax=right, label="Collisions in the cell", ticks=MaxNLocator(integer=True))
    right.set_title("How often")
    return Picture("collisions", "Where the robot stood when it collided.", figure)


def _worst(run: Run, worst: Sequence[Mapping[str, Any]], stamp: str) -> Picture:
    task, rows = run.task, -(-len(worst) // 3)
    figure = stamped_figure(stamp, 3.1 * rows - 0.75)
    for place, each in enumerate(worst, start=1):
        ax = figure.add_subplot(rows, min(len(worst), 3), place)
        scenario, trace = run.scenario(each["episode"]), run.trace(each["episode"])
        colour = _COLOURS[each["outcome"]]
        draw_world(ax, task, task.box_poses([scenario])[0])
        ax.add_artist(Circle(scenario.goal, task.profile.goal_distance_m, color=GOAL_COLOUR, alpha=0.6, linewidth=0))
        _show_paths(ax, [trace[:, [X, Y]]], color=colour, linewidth=1.4)
        include(ax, np.array([scenario.goal]))
        ax.plot(*scenario.start[:2], "o", color="black", markerfacecolor="none", markersize=6)
        ax.plot(*trace[-1, [X, Y]], "o", color=colour, markersize=4)
        heading = np.cos(trace[-1, YAW]), np.sin(trace[-1, YAW])
        ax.quiver(*trace[-1, [X, Y]], *heading, color=colour, scale=14, width=0.008, zorder=3)
        ax.set_title(f"Episode {each['episode']}: {FAILURE_TITLES.get(each['failure'], 'failed').lower()}", fontsize=9)
    caption = "The worst episodes: a ring at the start, a green disc at the goal, a dot and an arrow for the last pose."
    return Picture("worst_episodes", caption, figure)
