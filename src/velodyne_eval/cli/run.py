"""`velodyne-eval run`."""

from __future__ import annotations

import argparse

from velodyne_eval.cli.common import add_json_flag, add_setting_flags, given_settings, print_json
from velodyne_eval.workflow.settings import Settings


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With no flags: the demo actor on the built-in simulator, in process."
    add_setting_flags(parser, (name for name in Settings.model_fields if name != "resume"))
    parser.add_argument("--resume", nargs="?", const=True, metavar="RUN", help="Continue RUN, or the run in --output")
    add_json_flag(parser)


def execute(arguments: argparse.Namespace) -> int:
    from velodyne_eval.results.table import closing_table
    from velodyne_eval.rollout.stop import Stop
    from velodyne_eval.workflow.fast import run_builtin
    from velodyne_eval.workflow.plan import make_plan, with_stored_settings

    given = given_settings(arguments)
    if isinstance(arguments.resume, str):
        given.update(resume=True, output=arguments.resume)
    settings = with_stored_settings(given)
    if "simulator" not in settings.model_fields_set or (settings.simulator == "auto" and not _gazebo_wanted(settings)):
        settings = settings.model_copy(update={"simulator": "gazebo" if settings.scenario_launch else "builtin"})
    plan, stop = make_plan(settings), Stop()
    with stop.catching_signals():
        if settings.simulator == "builtin":
            header, folder = run_builtin(plan, stop)
        else:
            from velodyne_eval.ros.direct import run_live

            header, folder = run_live(plan, stop)
    if arguments.json:
        print_json({**header, "output": str(folder)})
    else:
        print(closing_table(header, folder))
    return int(header["exit_code"])


def _gazebo_wanted(settings: Settings) -> bool:
    from velodyne_eval.ros.direct import gazebo_is_up

    return bool(settings.scenario_launch) or gazebo_is_up(settings)
