"""Animate one stored episode, with the bins that the policy saw."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Iterator, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.patches import StepPatch
from PIL import Image

from velodyne_eval.analysis.replay_scans import bins_seen
from velodyne_eval.errors import InputError
from velodyne_eval.report.drawing import LIDAR_COLOUR, draw_frame
from velodyne_eval.report.exports import replacing
from velodyne_eval.report.printed import plain_figures, stamped_figure
from velodyne_eval.report.wording import OUTCOME_TITLES, failure_titles, policy_name, setting_stamp
from velodyne_eval.rollout.trace import ANGULAR, LINEAR, TIME, X, Y
from velodyne_eval.store.reader import Run
from velodyne_eval.store.record import Simulator, Status
from velodyne_eval.task.profile import Profile

_MOST_FRAMES = 100
_LAST_FRAME_MS = 1500
_LEAST_FRAME_MS = 20  # Browsers slow a shorter frame down.
_FAST_OCTREE = 2  # Its name differs between versions of Pillow.
_COLLISION_COLOUR = "#b3261e"


class Animation(NamedTuple):
    """An animation that was written. The fields are the keys of `replay --json`."""

    output: str
    episode: int
    outcome: str
    frames: int
    simulator: Simulator | None
    status: Status


def replay(folder: Path, index: int, path: Path) -> Animation:
    """Write a GIF of one episode of the run in `folder`. It plays in simulated time."""
    if path.suffix.lower() != ".gif":
        raise InputError(f"The animation is a GIF, but {path} is not named as one. End its name in .gif.")
    run = Run(folder)
    if not 0 <= index < len(run):
        held = f"episodes 0 to {len(run) - 1}" if len(run) else "no episode"
        raise InputError(f"There is no episode {index}: {folder} holds {held}.")
    trace = run.trace(index)
    if not np.isfinite(trace[:, :LINEAR]).all():
        raise InputError(f"{folder} holds no trajectory for episode {index}, which is {run.outcomes[index]}.")
    last_step = len(trace) - 1
    steps = [*range(0, last_step, math.ceil(len(trace) / _MOST_FRAMES)), last_step]
    durations_ms = [max(_LEAST_FRAME_MS, round(1000 * gap_s)) for gap_s in np.diff(trace[steps, TIME]).tolist()]
    with plain_figures(), replacing(path) as file:
        first, *rest = _frames(run, index, steps)
        first.save(file, "GIF", save_all=True, append_images=rest, duration=[*durations_ms, _LAST_FRAME_MS], loop=0)
    return Animation(
        output=str(path.absolute()),
        episode=index,
        outcome=run.outcomes[index],
        frames=len(steps),
        simulator=run.record.simulator,
        status=run.record.status,
    )


def _frames(run: Run, index: int, steps: list[int]) -> Iterator[Image.Image]:
    record = run.record
    task = run.task
    trace = run.trace(index)
    scenario = run.scenario(index)
    bins_m = bins_seen(run, index)
    stamp = f"{policy_name(record)}. {setting_stamp(record)}; the run is {record.status.value}"
    figure = stamped_figure(stamp, 3.5, width_in=8.0, above_in=0.8)
    canvas = FigureCanvasAgg(figure)
    plan, chart = figure.subplots(1, 2, gridspec_kw={"width_ratios": (4, 3)})
    ending = failure_titles(record.collision_rule).get(run.failures[index]) or OUTCOME_TITLES[run.outcomes[index]]
    heading = f"Episode {index}, which ends: {ending.lower()}\n"
    title = figure.suptitle(heading)
    # The last moment shows the whole path, so its view suits every frame.
    draw_frame(plan, task, scenario, trace[:, [X, Y]], trace[-1, X:LINEAR], bins_m[-1])
    x_limits = plan.get_xlim()
    y_limits = plan.get_ylim()
    bars = _draw_bin_chart(chart, task.profile, bins_m[0])
    limit = chart.axhline(task.profile.collision_distance_m, color=_COLLISION_COLOUR, linewidth=1, linestyle="--")

    # Axes and their labels take most of the drawing time, so they are drawn once, without the parts that move.
    for artist in (*_scenery(plan), bars, limit, title):
        artist.set_visible(False)
    canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)
    for step in steps:
        row = trace[step]
        for artist in _scenery(plan):
            artist.remove()
        draw_frame(plan, task, scenario, trace[: step + 1, [X, Y]], row[X:LINEAR], bins_m[step], row[TIME])
        plan.set(xlim=x_limits, ylim=y_limits)
        bars.set_data(bins_m[step])
        command = f"command {row[LINEAR]:.2f} m/s, {row[ANGULAR]:+.2f} rad/s"
        title.set_text(f"{heading}Step {step} of {len(trace) - 1}, {row[TIME]:.1f} s, {command}")
        canvas.restore_region(background)
        for artist in (*_scenery(plan), bars, limit, title):
            artist.set_visible(True)
            figure.draw_artist(artist)
        yield Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB").quantize(method=_FAST_OCTREE)


def _draw_bin_chart(chart: Axes, profile: Profile, bins_m: np.ndarray) -> StepPatch:
    bars = chart.stairs(bins_m, np.arange(profile.bins + 1) - 0.5, fill=True, color=LIDAR_COLOUR)
    chart.set(xlim=(profile.bins - 0.5, -0.5), ylim=(0, profile.max_range_m), ylabel="Range (m)")
    chart.set(xlabel="Bin, clockwise from left to right", title="Lidar bins; dashed: collision")
    chart.locator_params(axis="x", integer=True)
    return bars


def _scenery(plan: Axes) -> list[Artist]:
    """What is drawn on the map, from the bottom up."""
    return sorted([*plan.patches, *plan.lines], key=lambda artist: artist.get_zorder())
