"""A panel's geometry for the page. Only numbers are made here; the template writes the elements and the text."""

from __future__ import annotations

import math
from typing import Sequence

import numpy as np

from velodyne_eval.report.document import Mark, Panel

PER_POINT = 4  # Units of the drawing, which are whole numbers.
_WIDTH = 880
_RATES_HEIGHT = 560
_MOST_LEVEL_LETTERS = 40  # If the labels of an axis have more, they are slanted.
_TICKS = 6  # About this many to an axis.
_ROUNDING = 1e-9
_DASHES = "none", "24 12", "5 10", "24 10 5 10"
# The corners of each symbol. A dot is a round end of a line of no length.
_SYMBOLS = (
    (),
    ((-1, -1), (1, -1), (1, 1), (-1, 1)),
    ((0, -1.3), (1.2, 1), (-1.2, 1)),
    ((0, -1.3), (1.3, 0), (0, 1.3), (-1.3, 0)),
)


class Drawing:
    """A panel's size, ticks and marks in the units of its SVG, where y points down."""

    def __init__(self, panel: Panel) -> None:
        left, bottom, right, top = panel.limits
        if not panel.is_map:
            self.width = _WIDTH
            self.height = _RATES_HEIGHT
        else:  # A map keeps its proportions.
            self.width = round(_WIDTH * min(1, (right - left) / (top - bottom)))
            self.height = round(_WIDTH * min(1, (top - bottom) / (right - left)))
        x_scale = self.width / (right - left)
        y_scale = -self.height / (top - bottom)
        self._origin = np.array([left, top])
        self._scale = np.array([x_scale, y_scale])
        x_ticks = panel.x_ticks or [(x, f"{x:g}") for x in _round_numbers(left, right)]
        y_style = ".0%" if panel.of_rates else "g"
        self.x_ticks = [(round((x - left) * x_scale), text) for x, text in x_ticks]
        self.y_ticks = [(round((y - top) * y_scale), format(y, y_style)) for y in _round_numbers(bottom, top)]
        self.slanted = sum(len(text) + 1 for _, text in x_ticks) > _MOST_LEVEL_LETTERS

    def attributes(self, mark: Mark) -> dict[str, object]:
        """Return the attributes of the path that draws a mark."""
        parts = [np.rint((part - self._origin) * self._scale) for part in mark.parts if len(part)]
        return _path_attributes(mark, parts)


def key_attributes(mark: Mark) -> dict[str, object]:
    """Return the attributes of the path that shows a mark in a legend, in a box 72 by 40."""
    shapes = {"area": [(16, 0), (56, 0), (56, 40), (16, 40)], "line": [(0, 20), (72, 20)], "points": [(36, 20)]}
    return _path_attributes(mark, [np.array(shapes[mark.kind])])


def _path_attributes(mark: Mark, parts: Sequence[np.ndarray]) -> dict[str, object]:
    size = mark.size * PER_POINT
    filled = mark.kind == "area"
    stroke_width = size
    if mark.kind == "points":
        symbol = _SYMBOLS[mark.style % len(_SYMBOLS)]
        corners = size * np.array(symbol or [(0, 0), (0, 0)])
        parts = [point + corners for part in parts for point in part]
        filled = bool(symbol)
        stroke_width = 2 * size
    attributes = {
        "class": f"{mark.colour} {'filled' if filled else 'stroked'}",
        "opacity": mark.opacity,
        "d": "".join(_path_data(part, closed=filled) for part in parts),
    }
    if not filled:
        attributes["stroke-width"] = round(stroke_width, 1)
    if mark.kind == "line":
        attributes["stroke-dasharray"] = _DASHES[mark.style % len(_DASHES)]
    return attributes


def _path_data(points: np.ndarray, closed: bool) -> str:
    numbers = " ".join(map(str, points.astype(int).ravel().tolist()))
    return f"M{numbers}z" if closed else f"M{numbers}"


def _round_numbers(low: float, high: float) -> list[float]:
    """The ticks of an axis: the multiples within it of 1, 2 or 5 times a power of ten."""
    power = 10 ** math.floor(math.log10((high - low) / _TICKS))
    step = next(power * factor for factor in (1, 2, 5, 10) if (high - low) / (power * factor) <= _TICKS + 0.5)
    first = math.ceil(low / step - _ROUNDING)
    last = math.floor(high / step + _ROUNDING)
    return [round(multiple * step, 9) for multiple in range(first, last + 1)]
