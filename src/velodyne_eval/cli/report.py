"""`velodyne-eval report`."""

import argparse
from pathlib import Path

from velodyne_eval.cli.common import show
from velodyne_eval.report.exports import FORMATS, export
from velodyne_eval.report.run_report import run_report, write_episode_table
from velodyne_eval.store.files import REPORT
from velodyne_eval.store.reader import Run


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="A run folder")
    parser.add_argument("--output", type=Path, metavar="DIR", help="Where the files go (default: the run folder)")
    parser.add_argument("--format", action="append", choices=FORMATS, help="Only this; repeat it for more")


def execute(arguments: argparse.Namespace) -> int:
    run, formats = Run(arguments.run), arguments.format or FORMATS
    document = run_report(run, with_figures=bool({"html", "png", "pdf"} & set(formats)))
    folder = (arguments.output or arguments.run).absolute()
    export(document, folder, Path(REPORT).stem, formats)
    if "csv" in formats:
        write_episode_table(run, folder / "episodes.csv")
    show(document, arguments, folder)
    return 0
