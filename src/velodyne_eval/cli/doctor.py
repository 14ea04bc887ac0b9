"""`velodyne-eval doctor`: say what is installed, what is running and how to mend the rest."""

from __future__ import annotations

import argparse

from velodyne_eval.checks import Check
from velodyne_eval.cli.common import add_setting_flags, print_json
from velodyne_eval.errors import ExitCode, SimulatorFault
from velodyne_eval.jobs.doctor import builtin_checks, gazebo_checks, ros_checks
from velodyne_eval.task.profile import Profile, load_profile
from velodyne_eval.text import printable

_TITLES = {
    "builtin": "The built-in simulator",
    "ros": "ROS, for roslaunch and for Gazebo",
    "gazebo": "Starting Gazebo here",
    "running": "Attaching to a running Gazebo",
}


def configure(parser: argparse.ArgumentParser) -> None:
    meaning = "Exit with 4 unless a run on this one can start (default: builtin)"
    parser.add_argument("--simulator", choices=("builtin", "gazebo"), default="builtin", help=meaning)
    add_setting_flags(parser, ["profile"])


def execute(arguments: argparse.Namespace) -> int:
    groups = {
        "builtin": list(builtin_checks()),
        "ros": list(ros_checks()),
        "gazebo": list(gazebo_checks()),
        "running": _running_checks(load_profile(arguments.profile)),
    }
    ready = {name: all(check.passed for check in checks) for name, checks in groups.items()}
    gazebo_ready = ready["ros"] and (ready["gazebo"] or ready["running"])
    ok = ready["builtin"] and (arguments.simulator == "builtin" or gazebo_ready)
    code = ExitCode.OK if ok else ExitCode.BLOCKED
    if arguments.json:
        checks = [{"group": name, **vars(check)} for name, group in groups.items() for check in group]
        print_json({"ok": ok, "exit_code": int(code), "ready": ready, "checks": checks})
    else:
        for name, group in groups.items():
            _print_group(_TITLES[name], ready[name], group)
    return code


def _print_group(title: str, ready: bool, checks: list[Check]) -> None:
    print(f"{title}: {'ready' if ready else 'NOT READY'}")
    for check in checks:
        print(f"  {'ok' if check.passed else 'MISSING':<8}{check.name:<30}{printable(check.observed)}")
    for remedy in dict.fromkeys(check.remedy for check in checks if not check.passed):
        print(f"  To mend: {remedy}")


def _running_checks(profile: Profile) -> list[Check]:
    try:
        from velodyne_eval.ros.live.doctor import running_checks

        return list(running_checks(profile))
    except ImportError:
        return [Check("master", False, "cannot be asked without ROS", "a master", "Mend ROS first.")]
    except SimulatorFault as error:
        return [Check("master", False, str(error), "answers", "Restart what does not answer.")]
