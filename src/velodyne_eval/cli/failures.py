"""`velodyne-eval failures`."""

import argparse
import os
from pathlib import Path

from velodyne_eval.cli.common import print_json
from velodyne_eval.errors import ExitCode, InputError
from velodyne_eval.jobs.failures import LABELS, export_episodes, failed_episodes
from velodyne_eval.report.failures_text import export_json, export_text
from velodyne_eval.store.reader import Run


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "`run --config-dir DIR` and the Gymnasium environments take the folder as it is."
    parser.add_argument("run", type=Path, metavar="RUN", help="A finished run's folder")
    parser.add_argument("--output", required=True, metavar="DIR", help="A new or empty folder")
    parser.add_argument(
        "--failure",
        nargs="+",
        action="extend",
        default=[],
        choices=LABELS,
        metavar="LABEL",
        help=f"Only these kinds: {', '.join(LABELS)}",
    )


def execute(arguments: argparse.Namespace) -> int:
    if not arguments.output:
        raise InputError("--output is empty, expected a folder.")
    run = Run(arguments.run)
    folder = Path(os.path.abspath(os.path.expanduser(arguments.output)))
    exported = export_episodes(run, failed_episodes(run, arguments.failure), folder)
    if arguments.json:
        print_json(export_json(exported))
    else:
        print(export_text(exported))
    return ExitCode.OK
