"""`velodyne-eval run`."""

import argparse

from velodyne_eval.cli.common import add_setting_flags, given_settings, print_json
from velodyne_eval.planning.settings import Settings


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With no flags: the demo actor on the built-in simulator, in process."
    add_setting_flags(parser, (name for name in Settings.model_fields if name not in ("resume", "verbose")))
    parser.add_argument("--resume", nargs="?", const=True, metavar="RUN", help="Continue RUN, or the run in --output")


def execute(arguments: argparse.Namespace) -> int:
    from velodyne_eval.cli.simulators import run_on_chosen_simulator
    from velodyne_eval.report.closing_table import closing_table

    given = given_settings(arguments)
    if isinstance(arguments.resume, str):
        given.update(resume=True, output=arguments.resume)
    record, folder = run_on_chosen_simulator(given)
    if arguments.json:
        print_json({**record.model_dump(), "output": str(folder)})
    else:
        print(closing_table(record, folder))
    return record.exit_code
