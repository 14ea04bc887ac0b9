"""`velodyne-eval study`."""

import argparse
import os
from pathlib import Path

from velodyne_eval.cli.common import add_live_flags, add_setting_flags, given_settings, show
from velodyne_eval.jobs.study import study
from velodyne_eval.rollout.stop import Stop


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The same command resumes a study, and after an edit plays only what is new."
    parser.add_argument("file", type=Path, metavar="FILE", help="The study, in YAML")
    parser.add_argument("--output", metavar="DIR", required=True, help="For its runs, its page and its tables")
    parser.add_argument("--resume", action="store_true", help=argparse.SUPPRESS)  # It always does.
    parser.add_argument(
        "--workers", metavar="N", help="Processes, or Gazebos (default: one process per core, one Gazebo)"
    )
    add_setting_flags(parser, ["scheduler", "deadline", "vec_normalize"])
    add_live_flags(parser)


def execute(arguments: argparse.Namespace) -> int:
    folder = Path(os.path.abspath(os.path.expanduser(arguments.output)))
    flags = {**given_settings(arguments), "resume": None, "output": None}
    stop = Stop()
    with stop.catching_signals():
        result = study(arguments.file, folder, flags, stop)
    show(result.document, arguments, result.folder)
    return result.exit_code
