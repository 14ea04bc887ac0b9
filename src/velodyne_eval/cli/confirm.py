"""`velodyne-eval confirm`."""

import argparse
from pathlib import Path

from velodyne_eval.analysis.confirmation import DEFAULT_EPISODES
from velodyne_eval.cli.common import add_setting_flags, given_settings, show
from velodyne_eval.config.merge import merge_settings
from velodyne_eval.errors import InputError
from velodyne_eval.jobs.confirm import ConfirmationRequest, confirm
from velodyne_eval.rollout.stop import Stop

_OF_THE_SAMPLE = "episodes", "seed", "output"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Gazebo must be up, unless --scenario-launch starts it. The same command resumes."
    parser.add_argument("run", type=Path, metavar="RUN", help="A complete run on the built-in simulator")
    parser.add_argument("other", type=Path, nargs="?", metavar="OTHER", help="Another, to confirm the difference")
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--episodes", metavar="N", help=f"Scenarios to play on Gazebo (default: {DEFAULT_EPISODES})")
    size.add_argument("--precision", type=float, metavar="X", help="Play enough for this half-width, such as 0.05")
    parser.add_argument("--dry-run", action="store_true", help="Only say what each precision would cost")
    parser.add_argument("--seed", metavar="N", help="Decides which scenarios are drawn (default: 0)")
    parser.add_argument("--policy", action="append", metavar="FILE.py:NAME", help="Your own code, if it drove the run")
    parser.add_argument("--output", metavar="DIR", help="For the real episodes and the results (default: within RUN)")
    parser.add_argument("--resume", nargs="?", const=True, help=argparse.SUPPRESS)  # It always does.
    parser.add_argument("--simulator", choices=["gazebo"], help="Refuse any other, whatever the launch file starts")
    add_setting_flags(
        parser, ("scenario_launch", "assets_dir", "workers", "deadline", "ready_timeout", "stall_timeout")
    )


def execute(arguments: argparse.Namespace) -> int:
    if arguments.precision is not None and not 0 < arguments.precision < 0.5:
        raise InputError(f"--precision is {arguments.precision}, expected a fraction, such as 0.05 for 5 points.")
    given = given_settings(arguments)
    request = ConfirmationRequest(
        folders=[folder for folder in (arguments.run, arguments.other) if folder],
        sample=merge_settings({name: given[name] for name in _OF_THE_SAMPLE}),
        precision=arguments.precision,
        code=arguments.policy or (),
        flags={name: value for name, value in given.items() if name not in (*_OF_THE_SAMPLE, "policy", "resume")},
        dry_run=arguments.dry_run,
    )
    stop = Stop()
    with stop.catching_signals():
        result = confirm(request, stop)
    show(result.document, arguments, result.folder)
    return result.exit_code
