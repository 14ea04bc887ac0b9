"""`velodyne-eval replay`."""

import argparse
from pathlib import Path

from velodyne_eval.cli.common import print_json
from velodyne_eval.report.replay import replay
from velodyne_eval.report.wording import SIMULATOR_LABELS
from velodyne_eval.text import printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="A run folder")
    parser.add_argument("--episode", type=int, required=True, metavar="I", help="Counted from 0")
    parser.add_argument("--output", type=Path, required=True, metavar="FILE", help="A .gif file")


def execute(arguments: argparse.Namespace) -> int:
    made = replay(arguments.run, arguments.episode, arguments.output)
    if arguments.json:
        print_json(made)
    else:
        source = f"{made['outcome']}; simulator: {SIMULATOR_LABELS[made['simulator']]}"
        print(printable(f"Episode {made['episode']} ({source}), {made['frames']} frames: {made['output']}"))
    return 0
