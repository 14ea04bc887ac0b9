"""`velodyne-eval report`."""

from __future__ import annotations

import argparse
from pathlib import Path

from velodyne_eval.cli.common import add_json_flag
from velodyne_eval.cli.showing import show
from velodyne_eval.results.exports import FORMATS, export
from velodyne_eval.results.run_folder import REPORT


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="A run folder")
    parser.add_argument("--output", type=Path, metavar="DIR", help="Where the files go (default: the run folder)")
    parser.add_argument("--format", action="append", choices=FORMATS, help="Only this; repeat it for more")
    add_json_flag(parser)


def execute(arguments: argparse.Namespace) -> int:
    from velodyne_eval.results.episodes import Episodes
    from velodyne_eval.results.report import run_report, write_episode_table

    episodes, formats = Episodes(arguments.run), arguments.format or FORMATS
    document = run_report(episodes, with_figures=bool({"html", "png", "pdf"} & set(formats)))
    folder = (arguments.output or arguments.run).absolute()
    export(document, folder, Path(REPORT).stem, formats)
    if "csv" in formats:
        write_episode_table(episodes, folder / "episodes.csv")
    show(document, arguments, folder)
    return 0
