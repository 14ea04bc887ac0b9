"""`velodyne-eval watch`."""

import argparse
import math

from velodyne_eval.cli.common import given_settings, show
from velodyne_eval.cli.rank import add_ranking_flags, test_settings
from velodyne_eval.errors import InputError
from velodyne_eval.jobs.watch import WatchLimits, WatchStop, watch


def configure(parser: argparse.ArgumentParser) -> None:
    add_ranking_flags(parser)
    parser.epilog = "Ctrl-C ends the watching, and the best is then tested. A second Ctrl-C stops at once."
    parser.add_argument("--poll", type=float, default=0.5, metavar="S", help="Seconds between looks (default: 0.5)")
    parser.add_argument("--idle-timeout", type=float, metavar="S", help="End when no file has changed for so long")
    parser.add_argument("--versions", type=int, metavar="N", help="End once there are so many snapshots")


def execute(arguments: argparse.Namespace) -> int:
    numbers = {"--poll": arguments.poll, "--idle-timeout": arguments.idle_timeout, "--versions": arguments.versions}
    for flag, value in numbers.items():
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"{flag} is {value}, expected a number above 0.")
    limits = WatchLimits(arguments.poll, arguments.idle_timeout or math.inf, arguments.versions or math.inf)
    stop = WatchStop()
    with stop.catching_signals():
        result = watch(arguments.folder, given_settings(arguments), test_settings(arguments), limits, stop)
    show(result.document, arguments, result.folder)
    return result.exit_code
