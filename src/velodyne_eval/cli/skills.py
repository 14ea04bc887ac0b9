"""`velodyne-eval skills`."""

from __future__ import annotations

import argparse
import os
from dataclasses import replace
from pathlib import Path

from velodyne_eval.cli.common import add_episode_flag, add_setting_flags, given_settings, show
from velodyne_eval.config.settings import POLICY_SETTINGS
from velodyne_eval.config.skills_specs import USUAL_PER_LEVEL
from velodyne_eval.execution.junit_file import refusal_in_junit
from velodyne_eval.jobs.skills import SkillsRequest, skills
from velodyne_eval.rollout.stop import Stop

_OF_THE_RUN = "label", "profile", "steps", "require_critic", "device", "seed", "scheduler", "deadline"
_OF_THE_JOB = "output", "baseline", "junit"  # These flags have the names of settings, but mean more here.


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The same command goes on after an interruption, and plays again if the policy has changed."
    parser.add_argument("--output", type=_path, metavar="DIR", required=True, help="For the page, tables and runs")
    add_setting_flags(parser, (*POLICY_SETTINGS, *_OF_THE_RUN))
    parser.add_argument("--episodes", metavar="N", help=f"For each level (default: {USUAL_PER_LEVEL})")
    parser.add_argument("--workers", metavar="N", help="Processes (default: one per core)")
    meaning = "Show this earlier output of skills beside it; repeat it for more"
    parser.add_argument("--beside", type=_path, action="append", default=[], metavar="DIR", help=meaning)
    meaning = "Gate: a skill's limit to reach, such as door=0.9; repeat it for more"
    parser.add_argument("--require", action="append", default=[], metavar="SKILL=VALUE", help=meaning)
    parser.add_argument("--baseline", type=_path, metavar="DIR", help="Gate: an earlier output not to fall behind")
    parser.add_argument("--junit", type=_path, metavar="FILE", help="Write the gates to this JUnit XML file")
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


def _path(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("the value is empty")
    return Path(os.path.abspath(os.path.expanduser(text)))
