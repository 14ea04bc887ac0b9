"""Pictures as PNG and PDF, by matplotlib. Each carries its stamp, to say where it came from wherever it is pasted."""

from __future__ import annotations

import io
import math
import textwrap
import warnings
from contextlib import contextmanager
from typing import Iterator

import numpy as np
from matplotlib import rc_context, rcParams, rcParamsDefault
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.ticker import PercentFormatter

from velodyne_eval.report.document import COLOURS, Mark, Panel, Picture
from velodyne_eval.report.drawing import path_of
from velodyne_eval.text import printable

_DPI = 200
_MOST_COLUMNS = 3
_WIDE_IN = 9.0  # The width of a figure with several columns.
_NARROW_IN = 6.0
_ROW_IN = 3.4  # The height of a row of panels, with its labels.
_LABELS_IN = 0.9  # Of those, the labels and the legend below it.
_LEFT_IN = 0.75
_STAMP_LETTERS_PER_IN = 15
_STAMP_LINE_IN = 0.14
_MOST_LEVEL_LETTERS = 30  # If the labels of an axis have more, they are slanted.
_DASHES = "-", "--", ":", "-."
_SYMBOLS = "os^D"


@contextmanager
def plain_figures() -> Iterator[None]:
    """Use matplotlib's defaults, whatever the user's are, and read no `$` as maths. Make and save figures within it."""
    with rc_context(), warnings.catch_warnings():
        rcParams.update({key: value for key, value in rcParamsDefault.items() if key != "backend"})
        rcParams.update({"text.parse_math": False, "font.size": 9, "axes.titlesize": 10, "pdf.fonttype": 42})
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def stamped_figure(
    stamp: str, height_in: float, width_in: float, below_in: float = 0.5, above_in: float = 0.3
) -> Figure:
    """Make a figure with the stamp at its foot, room for axes of this height, and margins for their labels.

    The margins are fixed, because a layout engine would double the drawing time.
    """
    lines = textwrap.wrap(printable(stamp), int(width_in * _STAMP_LETTERS_PER_IN))
    below_in += 0.05 + _STAMP_LINE_IN * len(lines)
    total_in = below_in + height_in + above_in
    figure = Figure((width_in, total_in))
    figure.subplots_adjust(
        left=_LEFT_IN / width_in,
        right=0.98,
        bottom=below_in / total_in,
        top=1 - above_in / total_in,
        wspace=0.28,
        hspace=0.5,
    )
    figure.text(0.5, 0.04 / total_in, "\n".join(lines), ha="center", va="bottom", fontsize=8, color="#566072")
    return figure


def image(picture: Picture, stamp: str, kind: str) -> bytes:
    """Return the file of a picture. `kind` is png or pdf."""
    out = io.BytesIO()
    undated = {"CreationDate": None} if kind == "pdf" else None
    with plain_figures():
        figure_of(picture, stamp).savefig(out, format=kind, dpi=_DPI, metadata=undated)
    return out.getvalue()


def figure_of(picture: Picture, stamp: str) -> Figure:
    """Draw a picture's panels in a grid."""
    count = len(picture.panels)
    columns = 2 if count == 4 else min(count, _MOST_COLUMNS)
    rows = math.ceil(count / columns)
    width_in = _WIDE_IN if columns > 1 else _NARROW_IN
    figure = stamped_figure(stamp, _ROW_IN * rows - _LABELS_IN, width_in, below_in=_LABELS_IN)
    for place, panel in enumerate(picture.panels):
        ax = figure.add_subplot(rows, columns, place + 1)
        _draw_panel(ax, panel)
        starts_a_row = place % columns == 0
        if not starts_a_row and panel.y_label == picture.panels[0].y_label:
            ax.set_ylabel("")
    return figure


def _draw_panel(ax: Axes, panel: Panel) -> None:
    handles = []
    labels = []
    for mark in panel.marks:
        artist = _draw_mark(ax, mark)
        if mark.label:
            handles.append(artist)
            labels.append(printable(mark.label))
    left, bottom, right, top = panel.limits
    ax.set(xlabel=printable(panel.x_label), ylabel=panel.y_label, xlim=(left, right), ylim=(bottom, top))
    ax.set_title(printable(panel.title), fontsize=9)
    if panel.of_rates:
        ax.set_ylim(-0.03, 1.03)
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        ax.grid(True, axis="y", alpha=0.3)
    elif panel.is_map:
        ax.set_aspect("equal")
    if panel.x_ticks:
        _draw_ticks(ax, panel)
    if labels and panel.of_rates:
        ax.legend(handles, labels, fontsize=7)
    elif labels:  # Below the map, so that it hides none of it.
        ax.legend(handles, labels, fontsize=7, loc="upper center", bbox_to_anchor=(0.5, -0.18), ncol=2, frameon=False)


def _draw_ticks(ax: Axes, panel: Panel) -> None:
    places = [place for place, _ in panel.x_ticks]
    names = [printable(name) for _, name in panel.x_ticks]
    if len("".join(names)) > _MOST_LEVEL_LETTERS:
        ax.set_xticks(places, names, rotation=35, ha="right", rotation_mode="anchor", fontsize=7)
    else:
        ax.set_xticks(places, names)


def _draw_mark(ax: Axes, mark: Mark) -> Artist:
    colour = COLOURS[mark.colour]
    if mark.kind == "area":
        return ax.add_artist(PathPatch(path_of(mark.parts), linewidth=0.3, color=colour, alpha=mark.opacity))
    gap = np.full((1, 2), np.nan)  # matplotlib lifts the pen at a NaN, so one line draws all the parts.
    pieces = [gap]
    for part in mark.parts:
        pieces += [part, gap]
    x, y = np.vstack(pieces).T
    if mark.kind == "line":
        dashes = _DASHES[mark.style % len(_DASHES)]
        return ax.plot(x, y, linewidth=mark.size, linestyle=dashes, color=colour, alpha=mark.opacity)[0]
    symbol = _SYMBOLS[mark.style % len(_SYMBOLS)]
    return ax.plot(x, y, symbol, markersize=2 * mark.size, markeredgewidth=0, color=colour, alpha=mark.opacity)[0]
