"""`velodyne-eval run`."""

import argparse
from typing import Sequence

from velodyne_eval.cli.common import add_setting_flags, given_settings, print_json
from velodyne_eval.config.settings import Settings


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With no flags: the demo actor on the built-in simulator, in process."
    add_setting_flags(parser, (name for name in Settings.model_fields if name not in ("resume", "verbose")))
    parser.add_argument("--resume", nargs="?", const=True, metavar="RUN", help="Continue RUN, or the run in --output")


def refused(words: Sequence[str], reason: str) -> None:
    """Called for any error, even in the flags, because an earlier run's pass must not stand."""
    from velodyne_eval.execution.junit_file import mark_refused

    lenient = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in ("--junit", "--output", "--resume"):
        lenient.add_argument(name, nargs="?")
    given = lenient.parse_known_args(words)[0]
    mark_refused({"junit": given.junit, "output": given.resume or given.output}, reason)


def execute(arguments: argparse.Namespace) -> int:
    from velodyne_eval.cli.simulators import run_on_chosen_simulator
    from velodyne_eval.report.closing_table import closing_table

    record, folder = run_on_chosen_simulator(given_settings(arguments))
    if arguments.json:
        print_json({**record.model_dump(), "output": str(folder)})
    else:
        print(closing_table(record, folder))
    return record.exit_code
