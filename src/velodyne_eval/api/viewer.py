"""Pictures of running episodes, as arrays or in a window. matplotlib is loaded with the first picture."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded

from velodyne_eval.api.episode_stream import EpisodeStream
from velodyne_eval.errors import InputError

RENDER_MODES = ["human", "rgb_array"]
_INCHES, _DOTS_PER_INCH = 6, 96


class Viewer:
    def __init__(self, stream: EpisodeStream, mode: str | None) -> None:
        if mode not in (None, *RENDER_MODES):
            raise InputError(f"render_mode is {mode!r}, expected {', '.join(RENDER_MODES)} or None.")
        self._stream, self._mode = stream, mode
        self._paths: list[list[np.ndarray]] = [[] for _ in stream.all]
        self._figure: Any = None

    def follow(self, moved: np.ndarray) -> None:
        """Take note of a reset or a step in these slots. A window shows the first slot."""
        if self._mode is None:
            return
        lengths = self._stream.info()["true_length"]
        for slot in moved.tolist():
            self._paths[slot][lengths[slot] :] = [self._stream.poses[slot, :2].copy()]
        if self._mode == "human":
            self._show()

    def frames(self) -> tuple[np.ndarray, ...] | None:
        """A picture of each slot in the `rgb_array` mode. A window is always up to date."""
        if self._mode is None:
            warnings.warn("Nothing is rendered: make the environment with a render_mode.", stacklevel=3)
        elif not self._stream.started:
            raise ResetNeeded("No episode has begun. Call reset before render.")
        return tuple(map(self._frame, range(len(self._paths)))) if self._mode == "rgb_array" else None

    def close(self) -> None:
        if self._mode == "human" and self._figure is not None:
            from matplotlib import pyplot

            pyplot.close(self._figure)
        self._figure = None

    def _frame(self, slot: int) -> np.ndarray:
        if self._figure is None:
            from matplotlib.backends.backend_agg import FigureCanvasAgg
            from matplotlib.figure import Figure

            self._figure = Figure((_INCHES, _INCHES), _DOTS_PER_INCH)
            FigureCanvasAgg(self._figure)
        self._draw(slot)
        self._figure.canvas.draw()
        return np.array(self._figure.canvas.buffer_rgba())[..., :3].copy()

    def _show(self) -> None:
        from matplotlib import pyplot

        if self._figure is None:
            self._figure = pyplot.figure(figsize=(_INCHES, _INCHES), dpi=_DOTS_PER_INCH)
            if self._figure.canvas.required_interactive_framework:
                self._figure.show()
            else:
                warnings.warn(
                    f"matplotlib's {pyplot.get_backend()} backend opens no window. That needs a display and a toolkit "
                    "such as python3-tk; without them, use render_mode='rgb_array'.",
                    stacklevel=4,
                )
        if self._figure.canvas.required_interactive_framework and pyplot.fignum_exists(self._figure.number):
            self._draw(0)
            self._figure.canvas.draw()
            self._figure.canvas.start_event_loop(self._stream.profile.step_s / 2)  # Drawing takes the other half.

    def _draw(self, slot: int) -> None:
        from velodyne_eval.report.drawing import draw_frame

        stream, info = self._stream, self._stream.info()
        if not self._figure.axes:
            self._figure.add_axes((0.11, 0.09, 0.85, 0.85))
        ax = self._figure.axes[0]
        ax.clear()
        path = np.array(self._paths[slot])
        draw_frame(
            ax, stream.task, stream.scenarios[slot], path, stream.poses[slot], stream.bins_m[slot], stream.time_s(slot)
        )
        ax.set_title(f"Built-in simulator, step {info['true_length'][slot]}: {info['outcome'][slot].replace('_', ' ')}")
