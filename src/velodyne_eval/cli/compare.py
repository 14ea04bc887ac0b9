"""`velodyne-eval compare`."""

from __future__ import annotations

import argparse
from pathlib import Path

from velodyne_eval.cli.common import add_json_flag
from velodyne_eval.cli.showing import show
from velodyne_eval.results.exports import export


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", type=Path, metavar="RUN", help="A run folder")
    parser.add_argument("others", type=Path, nargs="+", metavar="RUN", help="More runs of the same scenarios")
    parser.add_argument("--across-simulators", action="store_true", help="Show how two simulators agree")
    parser.add_argument("--output", type=Path, metavar="DIR", help="Also write a page and tables there")
    add_json_flag(parser)


def execute(arguments: argparse.Namespace) -> int:
    from velodyne_eval.results.comparison_report import comparison_report

    document = comparison_report([arguments.first, *arguments.others], arguments.across_simulators)
    if arguments.output:
        export(document, arguments.output, "comparison")
    show(document, arguments, arguments.output)
    return 0
