"""`velodyne-eval replay`."""

from __future__ import annotations

import argparse
from pathlib import Path

from velodyne_eval.cli.common import add_json_flag, print_json
from velodyne_eval.results.table import SIMULATOR_LABELS, printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="A run folder")
    parser.add_argument("--episode", type=int, required=True, metavar="I", help="Counted from 0")
    parser.add_argument("--output", type=Path, required=True, metavar="FILE", help="A .gif file")
    add_json_flag(parser)


def execute(arguments: argparse.Namespace) -> int:
    from velodyne_eval.results.replay import replay

    made = replay(arguments.run, arguments.episode, arguments.output)
    if arguments.json:
        print_json(made)
    else:
        source = f"{made['outcome']}; simulator: {SIMULATOR_LABELS[made['simulator']]}"
        print(printable(f"Episode {made['episode']} ({source}), {made['frames']} frames: {made['output']}"))
    return 0
