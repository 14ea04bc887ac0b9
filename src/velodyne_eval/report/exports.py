"""Write a document as a page, Markdown, LaTeX, CSV, JSON, figures or terminal text. In each, text stays text."""

from __future__ import annotations

import csv
import io
import json
import os
import re
import unicodedata
from base64 import b64encode
from contextlib import contextmanager, suppress
from functools import lru_cache
from hashlib import sha256
from pathlib import Path
from typing import IO, TYPE_CHECKING, Callable, Iterable, Iterator, Mapping, Sequence

from velodyne_eval.errors import InputError
from velodyne_eval.report import svg
from velodyne_eval.report.document import COLOURS, TIE, Cell, Document, Link, Links, Number, text_of
from velodyne_eval.report.navigation import Navigation, link_back, link_to_job, navigation_to
from velodyne_eval.text import printable

if TYPE_CHECKING:
    import jinja2

TEXT_FORMATS = "html", "md", "tex", "csv", "json"
FIGURE_FORMATS = "png", "pdf"
FORMATS = *TEXT_FORMATS, *FIGURE_FORMATS
FIGURES = "figures"
_TEMPLATES = Path(__file__).parent / "templates"
_TERMINAL_WIDTH = 10_000  # So that only a column's own limit wraps it.
_MOST_COLUMN_LETTERS = 70
_FORMULA_STARTS = "=", "+", "-", "@"
_LATEX_NAMES = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater", "|": "bar"}
_LATEX = {
    **{mark: "\\" + mark for mark in "&%$#_{}"},
    **{mark: f"{{{mark}}}" for mark in "[]*`"},  # These could be read as an argument of `\\`, or as a ligature.
    **{mark: f"\\text{name}{{}}" for mark, name in _LATEX_NAMES.items()},
    "/": r"/\allowbreak{}",
    TIE: r"$\approx$",
}


def export(document: Document, folder: Path, stem: str, formats: Iterable[str] = FORMATS) -> None:
    """Write `stem.html` and so on, and the figures under figures/. The page links to the other files of this call."""
    formats = list(dict.fromkeys(formats))
    written: list[Path] = []
    for kind in formats:
        if kind != "html":
            files = _figure_files(document, kind) if kind in FIGURE_FORMATS else _text_file(document, stem, kind)
            _write(files, folder)
            written += files
    if "html" in formats:
        for name, page in document.pages.items():
            _write(_page_file(page, name, Navigation(link_back(stem))), folder)
        _write(_page_file(document, stem, navigation_to(written, link_to_job(folder))), folder)


def _write(files: Mapping[Path, bytes], folder: Path) -> None:
    for name, content in files.items():
        with replacing(folder / name) as file:
            file.write(content)


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that takes the place of `path` only when it is whole. Raises `InputError` if it cannot be written."""
    draft = path.with_name(f".{os.getpid()}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            yield file
        draft.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place, or make room.") from error
    finally:
        with suppress(OSError):
            draft.unlink()


def terminal_text(document: Document) -> str:
    """Return the document's tables as plain text, with its headline and notices last, where the eye is."""
    from rich import box
    from rich.console import Console
    from rich.table import Table as Grid
    from rich.text import Text

    out = io.StringIO()
    console = Console(file=out, width=_TERMINAL_WIDTH, color_system=None)
    for table in document.tables:
        grid = Grid(box=box.ASCII2, show_header=bool(table.columns), show_edge=False, pad_edge=False)
        for column, numeric in enumerate(table.numeric):
            heading = Text(printable(table.columns[column]) if table.columns else "")
            grid.add_column(
                heading, justify="right" if numeric else "left", max_width=_MOST_COLUMN_LETTERS, overflow="fold"
            )
        for row in table.rows:
            grid.add_row(*(Text(text_of(cell)) for cell in row))
        console.print(Text(f"\n{table.title}"), grid)
    lines = [document.title, document.stamp, *out.getvalue().splitlines(), ""]
    lines += [*document.headline, *(f"Note: {notice}" for notice in document.notices)]
    return "\n".join(printable(line).rstrip() for line in lines)


def csv_cell(cell: Cell) -> str | float | None:
    """Return a cell's value for CSV. Text that starts like a formula gets a quote, or a spreadsheet would run it."""
    if isinstance(cell, Number):
        return cell.value
    text = cell if isinstance(cell, str) else cell.text
    return f"'{printable(text)}" if text.lstrip().startswith(_FORMULA_STARTS) else printable(text)


def latex(cell: Cell) -> str:
    """Escape a cell for LaTeX."""
    if isinstance(cell, Number):
        text = cell.text.replace("%", r"\%").replace("-", "$-$").replace(TIE, _LATEX[TIE])
        return f"\\textbf{{{text}}}" if cell.bold else text
    escaped = "".join(_LATEX.get(mark) or _typeset(mark) for mark in text_of(cell))
    return re.sub("-(?=-)|(?<=-)-", r"\\mbox{-}", escaped)  # Neighbouring hyphens would be joined into a dash.


def markdown(cell: Cell) -> str:
    """Escape a cell for Markdown."""
    text = re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", text_of(cell))
    return f"**{text}**" if isinstance(cell, Number) and cell.bold else text


def _figure_files(document: Document, kind: str) -> dict[Path, bytes]:
    from velodyne_eval.report.printed import image

    stamp = f"{document.title}. {document.stamp}"
    return {Path(FIGURES, f"{picture.name}.{kind}"): image(picture, stamp, kind) for picture in document.pictures}


def _text_file(document: Document, stem: str, kind: str) -> dict[Path, bytes]:
    return {Path(f"{stem}.{kind}"): _text(document, kind).encode()}


def _page_file(document: Document, stem: str, navigation: Navigation) -> dict[Path, bytes]:
    return {Path(f"{stem}.html"): _template("html").render(document=document, navigation=navigation).encode()}


def _typeset(mark: str) -> str:
    """pdflatex stops at a character that it has no glyph for, so all but common accented letters go by number."""
    parts = unicodedata.normalize("NFD", mark)
    is_accented_letter = mark <= "ÿ" and len(parts) == 2 and parts[0].isalpha()
    if mark.isascii() or mark == "ß" or is_accented_letter:
        return mark
    return f"(U+{ord(mark):04X})"


def _html(value: object) -> object:
    """Turn a cell into its text, which jinja escapes next. Markup that a macro has made passes as it is."""
    if isinstance(value, (str, Number, Link, Links)) and not hasattr(value, "__html__"):
        return text_of(value)
    return value


def _css_text(text: str) -> str:
    return "".join(f"\\{ord(mark):06x}" for mark in printable(text))


def _text(document: Document, kind: str) -> str:
    if kind == "json":
        return json.dumps(document.data, indent=2, allow_nan=False) + "\n"
    if kind == "csv":
        return _csv(document)
    return _template(kind).render(document=document)


@lru_cache(maxsize=None)
def _template(kind: str) -> jinja2.Template:
    import jinja2

    # Every value passes through the format's escape, so a template cannot forget it.
    escapes: dict[str, Callable[[Cell], object]] = {"html": _html, "md": markdown, "tex": latex}
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=kind == "html",
        finalize=jinja2.pass_context(lambda _, value: escapes[kind](value)),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals.update(Drawing=svg.Drawing, key_attributes=svg.key_attributes, colours=COLOURS)
    # A page may run the player's script and no other.
    script = (_TEMPLATES / "player.js").read_text(encoding="utf-8")
    environment.globals.update(script=script, script_digest=b64encode(sha256(script.encode()).digest()).decode())
    environment.filters["css_text"] = _css_text
    environment.filters["text"] = text_of
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template(f"document.{kind}")


def _csv(document: Document) -> str:
    """One value a line, so that tables of different shapes share a file and any line can stand alone."""
    # Scripts find the headline under its released name.
    lines: list[Sequence[Cell]] = [("Verdict", "", "", line) for line in (document.title, *document.headline)]
    lines += [("Notes", "", "", notice) for notice in document.notices]
    for table in document.tables:
        columns = table.columns[1:] or [""]
        for row_name, *cells in table.rows:
            lines += [(table.title, text_of(row_name), column, cell) for column, cell in zip(columns, cells)]
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(("table", "row", "column", "value", "source"))
    for line in lines:
        writer.writerow([csv_cell(cell) for cell in (*line, document.stamp)])
    return out.getvalue()
