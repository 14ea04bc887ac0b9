"""Pictures of running episodes, as arrays or in a window. matplotlib is loaded with the first picture."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

import numpy as np
from gymnasium.error import ResetNeeded

from velodyne_eval.api.episode_stream import EpisodeStream
from velodyne_eval.errors import InputError

if TYPE_CHECKING:
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

RENDER_MODES = ["human", "rgb_array"]
_SIZE_INCHES = (6, 6)
_DOTS_PER_INCH = 96
_AXES_IN_FIGURE = (0.11, 0.09, 0.85, 0.85)  # Left, bottom, width and height, as fractions.


class Viewer:
    """Draws the episodes of a stream in one of Gymnasium's render modes."""

    def __init__(self, stream: EpisodeStream, mode: str | None) -> None:
        if mode not in (None, *RENDER_MODES):
            raise InputError(f"render_mode is {mode!r}, expected {', '.join(RENDER_MODES)} or None.")
        self._stream = stream
        self._mode = mode
        self._paths: list[list[np.ndarray]] = [[] for _ in stream.all]
        self._window: Figure | None = None
        self._canvas: FigureCanvasAgg | None = None

    def follow(self, moved: np.ndarray) -> None:
        """Take note of a reset or a step in these slots. A window shows the first slot."""
        if self._mode is None:
            return
        steps = self._stream.info()["true_length"]
        for slot in moved.tolist():
            path = self._paths[slot]
            if steps[slot] == 0:
                path.clear()
            path.append(self._stream.poses[slot, :2].copy())
        if self._mode == "human":
            self._update_window()

    def frames(self) -> tuple[np.ndarray, ...] | None:
        """Return a picture of each slot in the `rgb_array` mode, and otherwise None. A window is always up to date."""
        if self._mode is None:
            warnings.warn("Nothing is rendered: make the environment with a render_mode.", stacklevel=3)
            return None
        if not self._stream.started:
            raise ResetNeeded("No episode has begun. Call reset before render.")
        if self._mode == "human":
            return None
        return tuple(self._frame(slot) for slot in range(len(self._paths)))

    def close(self) -> None:
        if self._window is not None:
            from matplotlib import pyplot

            pyplot.close(self._window)
        self._window = None
        self._canvas = None

    def _frame(self, slot: int) -> np.ndarray:
        if self._canvas is None:
            from matplotlib.backends.backend_agg import FigureCanvasAgg
            from matplotlib.figure import Figure

            self._canvas = FigureCanvasAgg(Figure(_SIZE_INCHES, _DOTS_PER_INCH))
        self._draw(self._canvas.figure, slot)
        rgba = np.array(self._canvas.buffer_rgba())
        return rgba[..., :3].copy()

    def _update_window(self) -> None:
        from matplotlib import pyplot

        if self._window is None:
            self._window = _open_window()
        canvas = self._window.canvas
        if canvas.required_interactive_framework and pyplot.fignum_exists(self._window.number):
            self._draw(self._window, 0)
            canvas.start_event_loop(self._stream.profile.step_s / 2)  # Drawing takes the other half of the step.

    def _draw(self, figure: Figure, slot: int) -> None:
        from velodyne_eval.report.drawing import draw_frame

        if not figure.axes:
            figure.add_axes(_AXES_IN_FIGURE)
        ax = figure.axes[0]
        ax.clear()
        stream = self._stream
        path = np.array(self._paths[slot])
        draw_frame(
            ax, stream.task, stream.scenarios[slot], path, stream.poses[slot], stream.bins_m[slot], stream.time_s(slot)
        )
        info = stream.info()
        outcome = info["outcome"][slot].replace("_", " ")
        ax.set_title(f"Built-in simulator, step {info['true_length'][slot]}: {outcome}")
        figure.canvas.draw()


def _open_window() -> Figure:
    """Return a new figure, shown in a window, or with a warning if matplotlib cannot open one."""
    from matplotlib import pyplot

    figure = pyplot.figure(figsize=_SIZE_INCHES, dpi=_DOTS_PER_INCH)
    if figure.canvas.required_interactive_framework:
        figure.show()
    else:
        warnings.warn(
            f"matplotlib's {pyplot.get_backend()} backend opens no window. That needs a display and a toolkit "
            "such as python3-tk; without them, use render_mode='rgb_array'.",
            stacklevel=5,
        )
    return figure
