"""`velodyne-eval rank`."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from velodyne_eval.cli.common import add_live_flags, add_setting_flags, given_settings, show
from velodyne_eval.config.merge import Layer
from velodyne_eval.jobs.rank import rank
from velodyne_eval.rollout.stop import Stop

_TASK = "max_steps", "seed", "scenarios", "world", "profile", "config_dir", "accept_unmodelled"
_RUNNING = "vec_normalize", "device", "workers", "scheduler", "deadline"


def configure(parser: argparse.ArgumentParser) -> None:
    add_ranking_flags(parser)


def execute(arguments: argparse.Namespace) -> int:
    stop = Stop()
    with stop.catching_signals():
        result = rank(arguments.folder, given_settings(arguments), test_settings(arguments), stop)
    show(result.document, arguments, result.folder)
    return result.exit_code


def add_ranking_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that `rank` and `watch` share."""
    parser.add_argument("folder", type=lambda text: Path(os.path.abspath(text)), metavar="FOLDER", help="Of actors")
    parser.add_argument("--policy", metavar="FILE.py:NAME", help="Your own code, which is given each file")
    parser.add_argument("--episodes", metavar="N", help="Validation episodes: 500, or all of a scenario file")
    parser.add_argument("--test-episodes", metavar="N", help="For the winner: as many, or all of --test-scenarios")
    parser.add_argument("--test-scenarios", metavar="FILE", help="For the winner; else sampled with the next seed")
    add_live_flags(parser)
    add_setting_flags(parser, (*_TASK, *_RUNNING))
    parser.add_argument("--output", metavar="DIR", help="For the runs and the results; else a new one under runs/")
    parser.add_argument("--resume", nargs="?", const=True, metavar="DIR", help="Continue DIR, or that in --output")


def test_settings(arguments: argparse.Namespace) -> Layer:
    """Collect the settings in which the winner's test differs from the validation."""
    return {"episodes": arguments.test_episodes, "scenarios": arguments.test_scenarios}
