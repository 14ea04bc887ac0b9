"""`velodyne-eval skills`."""

from __future__ import annotations

import argparse
from dataclasses import replace

from velodyne_eval.cli.common import absolute_path, add_episode_flag, add_setting_flags, given_settings, show
from velodyne_eval.config.settings import POLICY_SETTINGS
from velodyne_eval.config.skills_specs import USUAL_PER_LEVEL
from velodyne_eval.execution.junit_file import refusal_in_junit
from velodyne_eval.jobs.skills import SkillsRequest, skills
from velodyne_eval.rollout.stop import Stop

_OF_THE_RUN = "label", "profile", "steps", "require_critic", "device", "seed", "scheduler", "deadline"
_OF_THE_JOB = "output", "baseline", "junit"  # These flags have the names of settings, but mean more here.


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The same command goes on after an interruption, and plays again if the policy has changed."
    parser.add_argument(
        "--output", type=absolute_path, metavar="DIR", required=True, help="For the page, tables and runs"
    )
    add_setting_flags(parser, (*POLICY_SETTINGS, *_OF_THE_RUN))
    parser.add_argument("--episodes", metavar="N", help=f"For each level (default: {USUAL_PER_LEVEL})")
    parser.add_argument("--workers", metavar="N", help="Processes (default: one per core)")
    meaning = "Show these earlier outputs of skills beside it"
    parser.add_argument(
        "--beside", type=absolute_path, nargs="+", action="extend", default=[], metavar="DIR", help=meaning
    )
    meaning = "Gate: limits to reach, such as door=0.9"
    parser.add_argument("--require", nargs="+", action="extend", default=[], metavar="SKILL=VALUE", help=meaning)
    parser.add_argument(
        "--baseline",
        type=absolute_path,
        metavar="DIR",
        help="Gate: an earlier output not to fall behind; it is shown too",
    )
    parser.add_argument("--junit", type=absolute_path, metavar="FILE", help="Write the gates to this JUnit XML file")
    parser.add_argument("--figures", action="store_true", help="Also write the figures as PNG and PDF")
    add_episode_flag(parser)


def execute(arguments: argparse.Namespace) -> int:
    request = SkillsRequest(
        flags={name: value for name, value in given_settings(arguments).items() if name not in _OF_THE_JOB},
        folder=arguments.output,
        beside=arguments.beside,
        baseline=arguments.baseline,
        requirements=arguments.require,
        junit=arguments.junit,
        figures=arguments.figures,
        episodes_to_show=arguments.episode,
    )
    stop = Stop()
    with stop.catching_signals(), refusal_in_junit({"junit": arguments.junit, "output": arguments.output}):
        result = skills(request, stop)
    overview = replace(result.document, sections=result.document.sections[:1])  # The rest needs its pictures.
    show(overview, arguments, result.folder)
    return result.exit_code
