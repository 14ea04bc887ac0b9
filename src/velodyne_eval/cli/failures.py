"""`velodyne-eval failures`."""

import argparse
from pathlib import Path

from velodyne_eval.analysis.skill_scores import is_of_skills
from velodyne_eval.cli.common import absolute_path, print_json
from velodyne_eval.config.skills_specs import POLICY_RUN
from velodyne_eval.errors import ExitCode, InputError
from velodyne_eval.jobs.failures import LABELS, episodes_of_skills, export_episodes, failed_episodes
from velodyne_eval.report.failures_text import export_json, export_text
from velodyne_eval.store.reader import Run
from velodyne_eval.task.skills import SKILLS


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "`run --config-dir DIR` and the Gymnasium environments take the folder as it is."
    parser.add_argument("run", type=Path, metavar="RUN", help="A finished run's folder, or the output folder of skills")
    parser.add_argument("--output", required=True, metavar="DIR", help="A new or empty folder")
    parser.add_argument(
        "--failure",
        nargs="+",
        action="extend",
        default=[],
        choices=LABELS,
        metavar="LABEL",
        help=f"Only these kinds: {', '.join(LABELS)}",
    )
    names = [skill.name for skill in SKILLS]
    meaning = f"Of the skills, only these: {', '.join(names)}"
    parser.add_argument("--skill", nargs="+", action="extend", default=[], choices=names, metavar="SKILL", help=meaning)


def execute(arguments: argparse.Namespace) -> int:
    if not arguments.output:
        raise InputError("--output is empty, expected a folder.")
    within_skills = arguments.run / POLICY_RUN
    run = Run(within_skills if within_skills.is_dir() else arguments.run)
    episodes = failed_episodes(run, arguments.failure)
    if is_of_skills(run) or arguments.skill:
        episodes = episodes_of_skills(run, episodes, arguments.skill)
    folder = absolute_path(arguments.output)
    exported = export_episodes(run, episodes, folder)
    if arguments.json:
        print_json(export_json(exported))
    else:
        print(export_text(exported))
    return ExitCode.OK
