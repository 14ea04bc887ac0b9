"""One description of a result, from which the page, the exports and the terminal's text are all made."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Mapping, NamedTuple, Sequence, Union
from urllib.parse import quote

import numpy as np

from velodyne_eval.text import printable

Tone = Literal["good", "bad", "plain"]
MISSING = "n/a"
TIE = "≈"  # Stands before a number that is too close to call against the best.
_HALF_PAGE_COLUMNS = 6
_HALF_PAGE_LETTERS = 48
# Okabe and Ito's colours, which colour-blind readers can tell apart. The page has its own `ink` for dark mode.
COLOURS = {
    "blue": "#0072b2",
    "vermilion": "#d55e00",
    "green": "#009e73",
    "purple": "#cc79a7",
    "orange": "#e69f00",
    "sky": "#56b4e9",
    "ink": "#3b4252",
}


def series_colour(number: int) -> str:
    """Return the colour of the series with this number. The colours repeat when they run out."""
    return list(COLOURS)[number % len(COLOURS)]


class Number(NamedTuple):
    """A number in a table. A spreadsheet gets its value, and a reader its text."""

    value: float | None
    text: str
    address: str = ""  # Where it leads, on a page.
    bold: bool = False


class Link(NamedTuple):
    """Text that leads elsewhere on a page, and is plain text in every other format."""

    text: str
    address: str


class Links(NamedTuple):
    """Several links in one cell. `text` is the whole cell, for formats that have no links."""

    text: str
    links: Sequence[Link]
    rest: str = ""  # What follows the last link.


Cell = Union[str, Number, Link, Links]


def page_link(text: str, page: Path, home: Path) -> str | Link:
    """Link from a page in the folder `home` to another page, or return the bare text if that page does not exist.

    The link is relative, so it survives a move of both.
    """
    if not page.is_file():
        return text
    return Link(text, f"./{quote(os.fsencode(os.path.relpath(page, home)))}")


def episode_link(episode: int) -> Link:
    """Link to an episode in the page's own player."""
    return Link(str(episode), f"#episode={episode}")


def number(value: float | None, style: str = ",") -> Number:
    """Return the cell of a number in this format, or of a missing one."""
    return Number(value, MISSING if value is None else format(value, style))


def interval_cells(interval: Sequence[float] | None, style: str) -> list[Number]:
    """Return a cell for each end of an interval, which may be missing."""
    return [number(end, style) for end in interval or (None, None)]


def text_of(cell: Cell) -> str:
    """Return what a reader sees in a cell, without control characters."""
    return printable(cell if isinstance(cell, str) else cell.text)


@dataclass(frozen=True)
class Table:
    """A table with a title. The first cell of a row names it."""

    title: str
    columns: Sequence[str]  # Empty for a list of names and values.
    rows: Sequence[Sequence[Cell]]
    note: str = ""
    terms: Mapping[str, str] = field(default_factory=dict)  # What a row's name means. A page says it under the table.
    anchors: Sequence[str] = ()  # For each row, the name by which a page's links lead to it.

    @property
    def numeric(self) -> list[bool]:
        """For each column, whether it holds numbers, which are aligned to the right."""
        if not self.rows:
            return [False] * len(self.columns)
        return [any(isinstance(cell, Number) for cell in column) for column in zip(*self.rows)]

    @property
    def shown_terms(self) -> dict[str, str]:
        """The terms that name one of the rows, in the rows' order."""
        names = [text_of(row[0]) for row in self.rows]
        return {name: self.terms[name] for name in names if self.terms.get(name)}

    @property
    def fits_half_a_page(self) -> bool:
        widths = [max(len(text_of(cell)) for cell in column) for column in zip(*self.rows)]
        return 0 < len(self.columns) <= _HALF_PAGE_COLUMNS and sum(widths) <= _HALF_PAGE_LETTERS


@dataclass(frozen=True)
class Mark:
    """Something drawn. Each part is (n, 2): an area's boundary, a line, or points."""

    kind: Literal["area", "line", "points"]
    parts: Sequence[np.ndarray]
    colour: str  # A key of `COLOURS`.
    opacity: float = 1.0
    size: float = 1.0  # A line's width or a point's radius, in points.
    style: int = 0  # Of dashes or symbols, so that colour is never the only difference.
    label: str = ""


class Limits(NamedTuple):
    """The rectangle that a panel shows."""

    left: float
    bottom: float
    right: float
    top: float


@dataclass(frozen=True)
class Panel:
    """One map or chart of a picture."""

    title: str
    marks: Sequence[Mark]
    limits: Limits
    x_label: str = "x (m)"
    y_label: str = "y (m)"
    of_rates: bool = False
    x_ticks: Sequence[tuple[float, str]] = ()  # Otherwise round numbers.
    of_time: bool = False

    @property
    def is_map(self) -> bool:
        """Whether both axes have one scale."""
        return not (self.of_rates or self.of_time)


@dataclass(frozen=True)
class Picture:
    """A figure of one or more panels. A page draws it as SVG, and matplotlib draws it for print."""

    name: str  # Its files' stem.
    caption: str
    panels: Sequence[Panel]


@dataclass(frozen=True)
class Player:
    """The episode player, which only a page shows."""

    note: str  # Which episodes it holds.
    others: str  # How to see any other, with N for its number.
    data: Mapping[str, object]  # As templates/player.js reads it.
    episodes: frozenset[int]  # The numbers of those that it holds.


@dataclass(frozen=True)
class Section:
    """A part of a document under its own heading."""

    title: str
    tables: Sequence[Table] = ()
    pictures: Sequence[Picture] = ()
    player: Player | None = None


@dataclass(frozen=True)
class Document:
    """A result as it is shown, from which every format is made."""

    title: str
    # The simulator and the status. A page keeps it in view, and each exported table and figure has it too.
    stamp: str
    headline: Sequence[str]  # The result in a few lines.
    tone: Tone = "plain"
    notices: Sequence[str] = ()
    sections: Sequence[Section] = ()
    data: Mapping[str, object] = field(default_factory=dict)  # What the JSON export holds.
    # Pages that its own leads to, by their stems. They are written beside it, so that its folder can move alone.
    pages: Mapping[str, Document] = field(default_factory=dict)

    @property
    def tables(self) -> list[Table]:
        return [table for section in self.sections for table in section.tables]

    @property
    def pictures(self) -> list[Picture]:
        return [picture for section in self.sections for picture in section.pictures]
