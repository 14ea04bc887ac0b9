"""`velodyne-eval watch`."""

import argparse
import math
import sys

from velodyne_eval.cli import rank
from velodyne_eval.cli.common import show
from velodyne_eval.errors import InputError
from velodyne_eval.jobs.rank import checkpoint_files
from velodyne_eval.jobs.watch import WatchStop, watch
from velodyne_eval.text import printable


def configure(parser: argparse.ArgumentParser) -> None:
    rank.add_ranking_flags(parser)
    parser.epilog = "Ctrl-C ends the watching, and the best is then tested. A second Ctrl-C stops at once."
    parser.add_argument("--poll", type=float, default=0.5, metavar="S", help="Seconds between looks (default: 0.5)")
    parser.add_argument("--idle-timeout", type=float, metavar="S", help="End when no file has changed for so long")
    parser.add_argument("--versions", type=int, metavar="N", help="End once there are so many snapshots")


def execute(arguments: argparse.Namespace) -> int:
    limits = {"--poll": arguments.poll, "--idle-timeout": arguments.idle_timeout, "--versions": arguments.versions}
    for flag, value in limits.items():
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"{flag} is {value}, expected a number above 0.")
    there, stop = checkpoint_files(arguments.folder, recursive=False), WatchStop()
    with stop.catching_signals():
        ranking = rank.open_ranking(arguments, stop)
        opening = f"Watching {arguments.folder} (actors there now: {len(there)}). Results go to {ranking.folder}."
        print(printable(f"{opening} Ctrl-C ends it."), file=sys.stderr, flush=True)
        document = watch(arguments.folder, ranking, stop, *limits.values())
    show(document, arguments, ranking.folder)
    return int(ranking.result.exit_code)
