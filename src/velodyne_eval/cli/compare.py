"""`velodyne-eval compare`."""

from __future__ import annotations

import argparse
import os
from pathlib import Path
from typing import Sequence

from velodyne_eval.analysis.comparison import compare
from velodyne_eval.cli.common import add_episode_flag, show
from velodyne_eval.errors import ExitCode, InputError
from velodyne_eval.report.comparison_report import comparison_report
from velodyne_eval.report.exports import export
from velodyne_eval.store.reader import Run


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", type=Path, metavar="RUN", help="A run folder")
    parser.add_argument("others", type=Path, nargs="+", metavar="RUN", help="More runs of the same scenarios")
    parser.add_argument("--across-simulators", action="store_true", help="Show how two simulators agree")
    parser.add_argument("--output", type=Path, metavar="DIR", help="Also write a page and tables there")
    add_episode_flag(parser)


def execute(arguments: argparse.Namespace) -> int:
    if arguments.episode and not arguments.output:
        raise InputError("--episode adds to the page, which needs --output.")
    result = compare(_named_runs([arguments.first, *arguments.others]), arguments.across_simulators)
    document = comparison_report(result, with_figures=bool(arguments.output), asked=arguments.episode)
    if arguments.output:
        export(document, arguments.output, "comparison")
    show(document, arguments, arguments.output)
    return ExitCode.OK


def _named_runs(folders: Sequence[Path]) -> dict[str, Run]:
    """Open the runs. Each is named by its label, unless it has none or two names would clash."""
    runs = [Run(folder) for folder in folders]
    folder_names = _folder_names(folders)
    names = [run.record.label or folder_name for run, folder_name in zip(runs, folder_names)]
    if len(set(names)) < len(names):
        names = folder_names
    return dict(zip(names, runs))


def _folder_names(folders: Sequence[Path]) -> list[str]:
    """The folders' own names or, if those clash, their paths. If a folder is given twice, all are numbered."""
    paths = [os.path.abspath(folder) for folder in folders]
    names = [os.path.basename(path) for path in paths]
    if len(set(names)) < len(set(paths)):
        names = [os.path.relpath(path, os.path.commonpath(paths)) for path in paths]
    if len(set(names)) < len(names):
        names = [f"{name} ({number})" for number, name in enumerate(names, start=1)]
    return names
