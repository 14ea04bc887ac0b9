"""`velodyne-eval run`."""

from __future__ import annotations

import argparse
from dataclasses import replace
from typing import TYPE_CHECKING

from velodyne_eval.cli.common import add_json_flag, add_setting_flags, given_settings, print_json
from velodyne_eval.errors import Blocked
from velodyne_eval.workflow.settings import Settings

if TYPE_CHECKING:
    from velodyne_eval.policy.gate import Checkpoint
    from velodyne_eval.rollout.stop import Stop
    from velodyne_eval.workflow.plan import Plan
    from velodyne_eval.workflow.recording import Recording


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With no flags: the demo actor on the built-in simulator, in process."
    add_setting_flags(parser, (name for name in Settings.model_fields if name != "resume"))
    parser.add_argument("--resume", nargs="?", const=True, metavar="RUN", help="Continue RUN, or the run in --output")
    add_json_flag(parser)


def execute(arguments: argparse.Namespace) -> int:
    from velodyne_eval.results.table import closing_table
    from velodyne_eval.rollout.stop import Stop
    from velodyne_eval.workflow.fast import run_builtin, run_with
    from velodyne_eval.workflow.plan import make_plan, with_stored_settings

    given = given_settings(arguments)
    if isinstance(arguments.resume, str):
        given.update(resume=True, output=arguments.resume)
    plan, stop = make_plan(with_stored_settings(given)), Stop()
    simulator = _choose_simulator(plan)
    plan = replace(plan, settings=plan.settings.model_copy(update={"simulator": simulator}))
    with stop.catching_signals():
        header, folder = run_builtin(plan, stop) if simulator == "builtin" else run_with(_drive_live, plan, stop, True)
    if arguments.json:
        print_json({**header, "output": str(folder)})
    else:
        print(closing_table(header, folder))
    return int(header["exit_code"])


def _choose_simulator(plan: Plan) -> str:
    """Here the default is the built-in simulator; only an explicit `auto` looks for Gazebo."""
    settings = plan.settings
    if settings.simulator != "auto":
        return settings.simulator
    if settings.scenario_launch:
        return "gazebo"
    if "simulator" not in settings.model_fields_set:
        return "builtin"
    try:
        from velodyne_eval.ros.direct import gazebo_is_up
    except ImportError:
        return "builtin"
    return "gazebo" if gazebo_is_up(plan) else "builtin"


def _drive_live(recording: Recording, checkpoint: Checkpoint | None, stop: Stop) -> None:
    try:
        from velodyne_eval.ros.direct import drive
    except ImportError as error:
        raise Blocked(f"Gazebo needs ROS: {error}. Source your workspace; `velodyne-eval doctor` says more.") from error
    drive(recording, checkpoint, stop)
