"""`velodyne-eval scenarios`: write the scenarios that a run would draw, and a map of them."""

from __future__ import annotations

import argparse
import io
import os
from pathlib import Path
from typing import Sequence

from matplotlib.figure import Figure

from velodyne_eval.cli.common import add_setting_flags, given_settings, print_json
from velodyne_eval.config.merge import merge_settings
from velodyne_eval.errors import InputError
from velodyne_eval.execution.notices import about_plan
from velodyne_eval.report.drawing import draw_scenarios
from velodyne_eval.report.exports import replacing
from velodyne_eval.task.contract import Scenario
from velodyne_eval.task.sampling import sample_scenarios
from velodyne_eval.task.scenario_file import MAX_FILE_BYTES, MAX_SCENARIOS, ScenarioSource, scenario_text
from velodyne_eval.task.task import Task
from velodyne_eval.text import printable

DEFAULT_COUNT = 100
_MAP_SUFFIXES = (".png", ".svg", ".pdf")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Entry i is the scenario of episode i in a run with the same world, profile and seed."
    parser.add_argument("--episodes", "--count", metavar="N", help=f"How many (default: {DEFAULT_COUNT})")
    add_setting_flags(parser, ("seed", "world", "profile", "accept_unmodelled"))
    parser.add_argument("--output", default="scenarios.yaml", metavar="FILE", help="YAML, or .json (%(default)s)")
    parser.add_argument("--map", metavar="FILE", help=f"{', '.join(_MAP_SUFFIXES)} (default: the output's name, .png)")
    parser.add_argument("--force", action="store_true", help="Replace files that exist")


def execute(arguments: argparse.Namespace) -> int:
    settings = merge_settings(given_settings(arguments))
    count = settings.episodes or DEFAULT_COUNT
    if count > MAX_SCENARIOS:
        raise InputError(f"{count:,} scenarios were asked for; a file holds at most {MAX_SCENARIOS:,}.")
    output = _output_path(settings.output)
    map_path = _map_path(arguments.map, output)
    if not arguments.force:
        _require_absent(output)
        _require_absent(map_path)
    task = Task.load(settings.world, settings.profile)
    task.require_modelled(settings.accept_unmodelled)
    scenarios = sample_scenarios(task, settings.seed, range(count))
    title = printable(f"{count:,} scenarios in {task.world.name}, seed {settings.seed}")
    content = _file_content(scenarios, title, output)
    picture = _draw_map(task, scenarios, title, map_path.suffix[1:])
    with replacing(output) as file:
        file.write(content)
    with replacing(map_path) as file:
        file.write(picture)

    notices = about_plan(task, ScenarioSource(settings.seed), live=False)
    if arguments.json:
        print_json(
            {
                "ok": True,
                "exit_code": 0,
                "output": str(output),
                "map": str(map_path),
                "scenarios": count,
                "seed": settings.seed,
                "sha256": ScenarioSource(settings.seed, tuple(scenarios)).digest(),
                "world": task.world.name,
                "free_area_m2": round(task.sampling_area.area, 2),
                "missing_boxes": task.missing_boxes,
                "unmodelled": task.world.unmodelled,
                "notices": notices,
            }
        )
    else:
        heading = f"{title}, on {task.sampling_area.area:.1f} m2 of free floor"
        for line in (heading, *notices, f"File  {output}", f"Map   {map_path}"):
            print(printable(line))
    return 0


def _output_path(given: str | None) -> Path:
    if given is None or os.path.isdir(given):
        raise InputError(f"--output is {given or 'empty'}, expected a file such as scenarios.yaml.")
    return Path(given)


def _map_path(given: str | None, output: Path) -> Path:
    path = Path(os.path.abspath(os.path.expanduser(given or output.with_suffix(".png"))))
    if path.suffix.lower() not in _MAP_SUFFIXES or path == output:
        raise InputError(f"The map would be {path}. Give --map a file of its own: {', '.join(_MAP_SUFFIXES)}.")
    return path


def _require_absent(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"{path} exists. Choose another name, or replace it with --force.")


def _file_content(scenarios: Sequence[Scenario], title: str, output: Path) -> bytes:
    comment = "" if output.suffix.lower() == ".json" else f"{title}. Metres and radians."
    content = scenario_text(scenarios, comment).encode()
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{title} need more than the {MAX_FILE_BYTES:,} bytes that a file may have. Ask for fewer.")
    return content


def _draw_map(task: Task, scenarios: Sequence[Scenario], title: str, file_format: str) -> bytes:
    figure = Figure(figsize=(8, 8), dpi=130)
    ax = figure.subplots()
    draw_scenarios(ax, task, scenarios)
    ax.set_title(title.replace("$", r"\$"))
    picture = io.BytesIO()
    figure.savefig(picture, format=file_format.lower(), bbox_inches="tight")
    return picture.getvalue()
