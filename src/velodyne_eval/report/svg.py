"""A panel's geometry for the page. Only numbers are made here; the template writes the elements and the text."""

from __future__ import annotations

import math
from typing import Sequence

import numpy as np

from velodyne_eval.report.document import Mark, Panel

PER_POINT = 4  # Units of the drawing, which are whole numbers.
_WIDTH, _RATES_HEIGHT = 880, 560
_DASHES = "none", "24 12", "5 10", "24 10 5 10"
# The corners of each symbol. A dot is a round end of a line of no length.
_SYMBOLS = (
    (),
    ((-1, -1), (1, -1), (1, 1), (-1, 1)),
    ((0, -1.3), (1.2, 1), (-1.2, 1)),
    ((0, -1.3), (1.3, 0), (0, 1.3), (-1.3, 0)),
)


class Drawing:
    def __init__(self, panel: Panel) -> None:
        x0, y0, x1, y1 = panel.limits
        self.width = _WIDTH if panel.of_rates else round(_WIDTH * min(1, (x1 - x0) / (y1 - y0)))
        self.height = _RATES_HEIGHT if panel.of_rates else round(_WIDTH * min(1, (y1 - y0) / (x1 - x0)))
        self._origin, self._scale = np.array([x0, y1]), np.array([self.width / (x1 - x0), -self.height / (y1 - y0)])
        x_ticks = panel.x_ticks or [(x, f"{x:g}") for x in round_numbers(x0, x1)]
        self.x_ticks = [(round((x - x0) * self._scale[0]), text) for x, text in x_ticks]
        style = ".0%" if panel.of_rates else "g"
        self.y_ticks = [(round((y - y1) * self._scale[1]), format(y, style)) for y in round_numbers(y0, y1)]
        self.slanted = sum(len(text) + 1 for _, text in x_ticks) > 40

    def attributes(self, mark: Mark) -> dict[str, object]:
        return path_attributes(mark, [np.rint((part - self._origin) * self._scale) for part in mark.parts if len(part)])


def key_attributes(mark: Mark) -> dict[str, object]:
    """The mark as a legend shows it, in a box 72 by 40."""
    shapes = {"area": [(16, 0), (56, 0), (56, 40), (16, 40)], "line": [(0, 20), (72, 20)], "points": [(36, 20)]}
    return path_attributes(mark, [np.array(shapes[mark.kind])])


def path_attributes(mark: Mark, parts: Sequence[np.ndarray]) -> dict[str, object]:
    size, filled, symbol = mark.size * PER_POINT, mark.kind == "area", _SYMBOLS[mark.style % len(_SYMBOLS)]
    if mark.kind == "points":
        parts = [point + size * np.array(symbol or [(0, 0)] * 2) for part in parts for point in part]
        size, filled = 2 * size, bool(symbol)
    end = "z" if filled else ""
    data = "".join(f"M{' '.join(map(str, part.astype(int).ravel().tolist()))}{end}" for part in parts)
    attributes = {"class": f"{mark.colour} {'filled' if filled else 'stroked'}", "opacity": mark.opacity, "d": data}
    if not filled:
        attributes["stroke-width"] = round(size, 1)
    if mark.kind == "line":
        attributes["stroke-dasharray"] = _DASHES[mark.style % len(_DASHES)]
    return attributes


def round_numbers(low: float, high: float) -> list[float]:
    power = 10 ** math.floor(math.log10((high - low) / 6))
    step = next(power * factor for factor in (1, 2, 5, 10) if (high - low) / (power * factor) <= 6.5)
    return [round(i * step, 9) for i in range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)]
