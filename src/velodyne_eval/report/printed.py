"""Pictures as PNG and PDF, by matplotlib. Each carries its stamp, to say where it came from wherever it is pasted."""

from __future__ import annotations

import io
import textwrap
import warnings
from contextlib import contextmanager
from typing import Any, Iterator

import numpy as np
from matplotlib import rc_context, rcParamsDefault
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from velodyne_eval.report.document import COLOURS, Mark, Panel, Picture
from velodyne_eval.report.drawing import fill, path_of
from velodyne_eval.text import printable

_WIDTH_IN, _DPI, _MOST_COLUMNS = 9.0, 200, 3
_DASHES, _SYMBOLS = ("-", "--", ":", "-."), "os^D"


@contextmanager
def plain_figures() -> Iterator[None]:
    """While figures are made or saved: matplotlib's defaults, whatever the user's are, and no `$` read as maths."""
    defaults: dict[Any, Any] = {key: value for key, value in rcParamsDefault.items() if key != "backend"}
    defaults.update({"text.parse_math": False, "font.size": 9, "axes.titlesize": 10, "pdf.fonttype": 42})
    with rc_context(defaults), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def stamped_figure(
    stamp: str, height_in: float, width_in: float, below_in: float = 0.5, above_in: float = 0.3
) -> Figure:
    """Room for axes of this height, with margins for their labels. A layout engine would double the drawing time."""
    lines = textwrap.wrap(printable(stamp), int(width_in * 15))
    below_in += 0.05 + 0.14 * len(lines)
    total_in = below_in + height_in + above_in
    figure = Figure((width_in, total_in))
    margins = {"left": 0.75 / width_in, "right": 0.98, "bottom": below_in / total_in, "top": 1 - above_in / total_in}
    figure.subplots_adjust(**margins, wspace=0.28, hspace=0.5)
    figure.text(0.5, 0.04 / total_in, "\n".join(lines), ha="center", va="bottom", fontsize=8, color="#566072")
    return figure


def image(picture: Picture, stamp: str, kind: str) -> bytes:
    out = io.BytesIO()
    with plain_figures():
        undated = {"CreationDate": None} if kind == "pdf" else None
        figure_of(picture, stamp).savefig(out, format=kind, dpi=_DPI, metadata=undated)
    return out.getvalue()


def figure_of(picture: Picture, stamp: str) -> Figure:
    count = len(picture.panels)
    columns = 2 if count == 4 else min(count, _MOST_COLUMNS)
    rows = -(-count // columns)
    figure = stamped_figure(stamp, 3.4 * rows - 0.9, _WIDTH_IN if columns > 1 else 6.0, below_in=0.9)
    for place, panel in enumerate(picture.panels, start=1):
        _draw_panel(figure.add_subplot(rows, columns, place), panel)
        if (place - 1) % columns and panel.y_label == picture.panels[0].y_label:
            figure.axes[-1].set_ylabel("")
    return figure


def _draw_panel(ax: Axes, panel: Panel) -> None:
    x0, y0, x1, y1 = panel.limits
    keys = [(_draw_mark(ax, mark), printable(mark.label)) for mark in panel.marks]
    ax.set(xlabel=printable(panel.x_label), ylabel=panel.y_label, xlim=(x0, x1), ylim=(y0, y1))
    ax.set_title(printable(panel.title), fontsize=9)
    if panel.of_rates:
        ax.set_ylim(-0.03, 1.03)
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        ax.grid(True, axis="y", alpha=0.3)
    else:
        ax.set_aspect("equal")
    if panel.x_ticks:
        places, names = zip(*panel.x_ticks)
        slant: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor", "fontsize": 7}
        ax.set_xticks(places, list(map(printable, names)), **(slant if len("".join(names)) > 30 else {}))
    if keys := [key for key in keys if key[1]]:
        below: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.18), "ncol": 2, "frameon": False}
        ax.legend(*zip(*keys), fontsize=7, **({} if panel.of_rates else below))


def _draw_mark(ax: Axes, mark: Mark) -> Any:
    style: dict[str, Any] = {"color": COLOURS[mark.colour], "alpha": mark.opacity}
    if mark.kind == "area":
        return fill(ax, path_of(mark.parts), linewidth=0.3, **style)
    gap = np.full((1, 2), np.nan)
    x, y = np.vstack([gap, *(piece for part in mark.parts for piece in (part, gap))]).T
    if mark.kind == "line":
        return ax.plot(x, y, linewidth=mark.size, linestyle=_DASHES[mark.style % len(_DASHES)], **style)[0]
    return ax.plot(x, y, _SYMBOLS[mark.style % len(_SYMBOLS)], markersize=2 * mark.size, markeredgewidth=0, **style)[0]
