"""`velodyne-eval report`."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Sequence

from velodyne_eval.cli.common import add_episode_flag, show
from velodyne_eval.errors import ExitCode, InputError
from velodyne_eval.report.episode_table import write_episode_table
from velodyne_eval.report.exports import FIGURE_FORMATS, FORMATS, export
from velodyne_eval.report.run_report import run_report
from velodyne_eval.store.files import REPORT
from velodyne_eval.store.reader import Run


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, nargs="?", metavar="RUN", help="A run folder")
    parser.add_argument("--output", type=Path, metavar="DIR", help="Where the files go (default: the run folder)")
    meaning = f"Only these of {', '.join(FORMATS)}"
    parser.add_argument("--format", nargs="+", action="extend", default=[], metavar="FORMAT", help=meaning)
    add_episode_flag(parser)


def execute(arguments: argparse.Namespace) -> int:
    source, formats = _run_and_formats(arguments.run, arguments.format)
    run = Run(source)
    with_figures = any(kind == "html" or kind in FIGURE_FORMATS for kind in formats)
    document = run_report(run, with_figures, asked=arguments.episode)
    folder = (arguments.output or source).absolute()
    export(document, folder, Path(REPORT).stem, formats)
    if "csv" in formats:
        write_episode_table(run, folder / "episodes.csv")
    show(document, arguments, folder)
    return ExitCode.OK


def _run_and_formats(run: Path | None, words: list[str]) -> tuple[Path, Sequence[str]]:
    """Tell the run folder from the formats. In `--format tex RUN`, the flag has taken the folder too."""
    if run is None:
        if len(words) < 2:
            raise InputError("report needs RUN, a run folder.")
        folder = next((word for word in words if word not in FORMATS), words[-1])
        words.remove(folder)
        run = Path(folder)
    for word in words:
        if word not in FORMATS:
            raise InputError(f"There is no format {word}, expected some of {', '.join(FORMATS)}.")
    return run, words or FORMATS
