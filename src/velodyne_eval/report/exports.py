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
from typing import IO, Any, Iterable, Iterator, Sequence

from velodyne_eval.errors import InputError
from velodyne_eval.report import svg
from velodyne_eval.report.document import COLOURS, Cell, Document, Link, Links, Number, text_of
from velodyne_eval.text import printable

TEXT_FORMATS = "html", "md", "tex", "csv", "json"
FORMATS = *TEXT_FORMATS, "png", "pdf"
FIGURES = "figures"
_TEMPLATES = Path(__file__).parent / "templates"
_LATEX_NAMES = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater", "|": "bar"}
_LATEX = {
    **{mark: "\\" + mark for mark in "&%$#_{}"},
    **{mark: f"{{{mark}}}" for mark in "[]*`"},  # These could be read as an argument of `\\`, or as a ligature.
    **{mark: f"\\text{name}{{}}" for mark, name in _LATEX_NAMES.items()},
    "/": r"/\allowbreak{}",
}


def export(document: Document, folder: Path, stem: str, formats: Iterable[str] = FORMATS) -> None:
    """Write `stem.html` and so on, and the figures under figures/."""
    for kind in formats:
        if kind in ("png", "pdf"):
            from velodyne_eval.report.printed import image

            stamp = f"{document.title}. {document.stamp}"
            files = {Path(FIGURES, f"{each.name}.{kind}"): image(each, stamp, kind) for each in document.pictures}
        else:
            documents = {**(document.pages if kind == "html" else {}), stem: document}
            files = {Path(f"{name}.{kind}"): _text(each, kind).encode() for name, each in documents.items()}
        for name, data in files.items():
            with replacing(folder / name) as file:
                file.write(data)


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only when it is whole."""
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
    from rich import box
    from rich.console import Console
    from rich.table import Table as Grid
    from rich.text import Text

    out = io.StringIO()
    console = Console(file=out, width=10_000, color_system=None)
    for table in document.tables:
        grid = Grid(box=box.ASCII2, show_header=bool(table.columns), show_edge=False, pad_edge=False)
        for i, numeric in enumerate(table.numeric):
            heading = Text(printable(table.columns[i]) if table.columns else "")
            grid.add_column(heading, justify="right" if numeric else "left", max_width=70, overflow="fold")
        for row in table.rows:
            grid.add_row(*(Text(text_of(cell)) for cell in row))
        console.print(Text(f"\n{table.title}"), grid)
    lines = [document.title, document.stamp, *out.getvalue().splitlines(), ""]
    lines += [*document.headline, *(f"Note: {notice}" for notice in document.notices)]
    return "\n".join(printable(line).rstrip() for line in lines)


def csv_cell(cell: Cell) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(cell, Number):
        return cell.value
    text = cell if isinstance(cell, str) else cell.text
    return f"'{printable(text)}" if text.lstrip().startswith(("=", "+", "-", "@")) else printable(text)


def latex(cell: Cell) -> str:
    if isinstance(cell, Number):
        return cell.text.replace("%", r"\%").replace("-", "$-$")
    return re.sub("-(?=-)|(?<=-)-", r"\\mbox{-}", "".join(_LATEX.get(mark) or _typeset(mark) for mark in text_of(cell)))


def markdown(cell: Cell) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", text_of(cell))


def _typeset(mark: str) -> str:
    """pdflatex stops at a character that it has no glyph for, so all but common accented letters go by number."""
    parts = unicodedata.normalize("NFD", mark)
    if mark.isascii() or mark == "ß" or (mark <= "ÿ" and len(parts) == 2 and parts[0].isalpha()):
        return mark
    return f"(U+{ord(mark):04X})"


def _html(value: Any) -> Any:
    """jinja escapes it next, unless it is markup that a macro has made."""
    return text_of(value) if isinstance(value, (str, Number, Link, Links)) and not hasattr(value, "__html__") else value


def _text(document: Document, kind: str) -> str:
    if kind == "json":
        return json.dumps(document.data, indent=2, allow_nan=False) + "\n"
    if kind == "csv":
        return _csv(document)
    return str(_template(kind).render(document=document))


@lru_cache(maxsize=None)
def _template(kind: str) -> Any:
    import jinja2

    # Every value passes through the format's escape, so a template cannot forget it.
    escapes = {"html": _html, "md": markdown, "tex": latex}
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
    environment.filters["css_text"] = lambda text: "".join(f"\\{ord(mark):06x}" for mark in printable(text))
    environment.filters["text"] = text_of
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template(f"document.{kind}")


def _csv(document: Document) -> str:
    """One value a line, so that tables of different shapes share a file and any line can stand alone."""
    lines: list[Sequence[Cell]] = [("Verdict", "", "", line) for line in (document.title, *document.headline)]
    lines += [("Notes", "", "", notice) for notice in document.notices]
    for table in document.tables:
        for row in table.rows:
            names = table.columns[1:] or [""]
            lines += [(table.title, text_of(row[0]), name, cell) for name, cell in zip(names, row[1:])]
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(("table", "row", "column", "value", "source"))
    writer.writerows(map(csv_cell, (*line, document.stamp)) for line in lines)
    return out.getvalue()
