"""`velodyne-eval rank`."""

import argparse
import os
from pathlib import Path

from velodyne_eval.cli.common import add_live_flags, add_setting_flags, given_settings, show
from velodyne_eval.errors import InputError
from velodyne_eval.jobs.rank import SUFFIXES, Ranking, checkpoint_files, rank
from velodyne_eval.rollout.stop import Stop

_TASK = ("max_steps", "seed", "scenarios", "world", "profile", "config_dir", "accept_unmodelled")
_RUNNING = ("device", "workers", "scheduler")


def configure(parser: argparse.ArgumentParser) -> None:
    add_ranking_flags(parser)
    parser.add_argument("--resume", nargs="?", const=True, metavar="DIR", help="Continue DIR, or that in --output")


def add_ranking_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=lambda text: Path(os.path.abspath(text)), metavar="FOLDER", help="Of actors")
    parser.add_argument("--policy", metavar="FILE.py:NAME", help="Your own code, which is given each file")
    parser.add_argument("--episodes", metavar="N", help="Validation episodes: 500, or all of a scenario file")
    parser.add_argument("--test-episodes", metavar="N", help="For the winner: as many, or all of --test-scenarios")
    parser.add_argument("--test-scenarios", metavar="FILE", help="For the winner; else sampled with the next seed")
    add_live_flags(parser)
    add_setting_flags(parser, (*_TASK, *_RUNNING))
    parser.add_argument("--output", metavar="DIR", help="For the runs and the results; else a new one under runs/")


def open_ranking(arguments: argparse.Namespace, stop: Stop) -> Ranking:
    for_test = {"episodes": arguments.test_episodes, "scenarios": arguments.test_scenarios}
    return Ranking(given_settings(arguments), for_test, stop)


def execute(arguments: argparse.Namespace) -> int:
    files, stop = checkpoint_files(arguments.folder), Stop()
    if not files:
        raise InputError(f"{arguments.folder} holds no actor, expected {', '.join(SUFFIXES)}. Critics do not count.")
    with stop.catching_signals():
        ranking = open_ranking(arguments, stop)
        document = rank(arguments.folder, files, ranking)
    show(document, arguments, ranking.folder)
    return int(ranking.result.exit_code)
