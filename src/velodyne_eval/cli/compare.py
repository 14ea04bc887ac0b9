"""`velodyne-eval compare`."""

import argparse
from pathlib import Path

from velodyne_eval.cli.common import add_episode_flag, show
from velodyne_eval.errors import InputError
from velodyne_eval.report.comparison_report import comparison_report
from velodyne_eval.report.exports import export


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", type=Path, metavar="RUN", help="A run folder")
    parser.add_argument("others", type=Path, nargs="+", metavar="RUN", help="More runs of the same scenarios")
    parser.add_argument("--across-simulators", action="store_true", help="Show how two simulators agree")
    parser.add_argument("--output", type=Path, metavar="DIR", help="Also write a page and tables there")
    add_episode_flag(parser)


def execute(arguments: argparse.Namespace) -> int:
    if arguments.episode and not arguments.output:
        raise InputError("--episode adds to the page, which needs --output.")
    folders = [arguments.first, *arguments.others]
    document = comparison_report(folders, arguments.across_simulators, bool(arguments.output), arguments.episode)
    if arguments.output:
        export(document, arguments.output, "comparison")
    show(document, arguments, arguments.output)
    return 0
