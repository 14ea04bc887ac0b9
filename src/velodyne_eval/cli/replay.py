"""`velodyne-eval replay`."""

import argparse
from pathlib import Path

from velodyne_eval.cli.common import print_json
from velodyne_eval.errors import ExitCode
from velodyne_eval.report.replay import replay
from velodyne_eval.report.wording import SIMULATOR_LABELS
from velodyne_eval.text import printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="A run folder")
    parser.add_argument("--episode", type=int, required=True, metavar="I", help="Counted from 0")
    parser.add_argument("--output", type=Path, required=True, metavar="FILE", help="A .gif file")


def execute(arguments: argparse.Namespace) -> int:
    animation = replay(arguments.run, arguments.episode, arguments.output)
    if arguments.json:
        print_json(animation._asdict())
    else:
        source = f"{animation.outcome}; simulator: {SIMULATOR_LABELS[animation.simulator]}"
        print(printable(f"Episode {animation.episode} ({source}), {animation.frames} frames: {animation.output}"))
    return ExitCode.OK
