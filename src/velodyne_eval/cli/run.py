"""`velodyne-eval run`. What needs numba is imported late, so that `--help` is quick."""

from __future__ import annotations

import argparse
from contextlib import closing
from typing import Sequence

from velodyne_eval.cli.common import add_setting_flags, given_settings, print_json
from velodyne_eval.config.merge import Layer
from velodyne_eval.config.settings import Settings
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.task.profile import load_profile


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With no flags: the demo actor on the built-in simulator, in process."
    add_setting_flags(parser, (name for name in Settings.model_fields if name not in ("resume", "verbose")))
    parser.add_argument("--resume", nargs="?", const=True, metavar="RUN", help="Continue RUN, or the run in --output")


def execute(arguments: argparse.Namespace) -> int:
    from velodyne_eval.config.plan import load_plan
    from velodyne_eval.config.spec import RunSpec, needs_ros
    from velodyne_eval.execution.executor import Executor
    from velodyne_eval.execution.gazebo_pool import GazeboPool
    from velodyne_eval.report.closing_table import closing_table

    stop = Stop()
    with stop.catching_signals(), closing(Executor(stop, GazeboPool(callers_master_if_single=True))) as executor:
        settings = _settings(given_settings(arguments))
        record, folder = executor.execute(RunSpec(settings, load_plan(settings, stop), needs_ros(settings)))
    if arguments.json:
        print_json({**record.model_dump(), "output": str(folder)})
    else:
        print(closing_table(record, folder))
    return record.exit_code


def refused(words: Sequence[str], reason: str) -> None:
    """Mark the JUnit file after any error, even one in the flags, because an earlier run's pass must not stand."""
    from velodyne_eval.execution.junit_file import mark_refused

    lenient = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in ("--junit", "--output", "--resume"):
        lenient.add_argument(name, nargs="?")
    given, _ = lenient.parse_known_args(words)
    mark_refused({"junit": given.junit, "output": given.resume or given.output}, reason)


def _settings(given: Layer) -> Settings:
    """Check the settings. The default is the built-in simulator; only an explicit `auto` looks for Gazebo."""
    from velodyne_eval.config.spec import run_settings

    settings = run_settings(given, usual_simulator="builtin")
    if settings.simulator != "auto" or settings.scenario_launch:
        return settings
    return settings.model_copy(update={"simulator": "gazebo" if _gazebo_is_up(settings) else "builtin"})


def _gazebo_is_up(settings: Settings) -> bool:
    try:
        from velodyne_eval.ros.live.joining import gazebo_is_up
    except ImportError:  # There is no ROS.
        return False
    return gazebo_is_up(load_profile(settings.profile))
