"""`velodyne-eval scenarios`: write the scenarios that a run would draw, and their picture; or the world, as SDF."""

from __future__ import annotations

import argparse
import io
import os
from pathlib import Path
from typing import NamedTuple, Sequence

from matplotlib.figure import Figure

from velodyne_eval.cli.common import add_setting_flags, given_settings, print_json
from velodyne_eval.config.merge import merge_settings
from velodyne_eval.config.settings import Settings
from velodyne_eval.errors import InputError
from velodyne_eval.execution.notices import about_plan
from velodyne_eval.report.drawing import draw_scenarios
from velodyne_eval.report.exports import replacing
from velodyne_eval.task.contract import Scenario
from velodyne_eval.task.sampling import sample_scenarios
from velodyne_eval.task.scenario_file import MAX_FILE_BYTES, MAX_SCENARIOS, ScenarioSource, scenario_text
from velodyne_eval.task.task import Task
from velodyne_eval.text import printable
from velodyne_eval.world.sdf.models import MAX_PARTS
from velodyne_eval.world.sdf.writer import write_world

DEFAULT_COUNT = 100
DEFAULT_OUTPUT = "scenarios.yaml"
_PICTURE_SUFFIXES = (".png", ".svg", ".pdf")


class _Product(NamedTuple):
    """Files that are still to be written, and what is said of them."""

    files: dict[Path, bytes]
    heading: str
    notices: list[str]
    places: list[str]
    answer: dict[str, object]  # Its keys of the JSON answer.


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Entry i is the scenario of episode i in a run with the same world, profile and seed."
    parser.add_argument("--episodes", "--count", metavar="N", help=f"How many (default: {DEFAULT_COUNT})")
    add_setting_flags(parser, ("seed", "world", "profile", "accept_unmodelled"))
    parser.add_argument("--output", metavar="FILE", help=f"YAML, or .json (default: {DEFAULT_OUTPUT})")
    parser.add_argument(
        "--map",
        metavar="FILE",
        help=f"A picture of the scenarios: {', '.join(_PICTURE_SUFFIXES)} (default: the output's name, .png)",
    )
    parser.add_argument(
        "--sdf",
        metavar="FILE",
        help="Write the world for Gazebo; scenarios only with --output, --map or --episodes",
    )
    parser.add_argument("--force", action="store_true", help="Replace files that exist")


def execute(arguments: argparse.Namespace) -> int:
    settings = merge_settings(given_settings(arguments))
    count = settings.episodes or DEFAULT_COUNT
    if count > MAX_SCENARIOS:
        raise InputError(f"{count:,} scenarios were asked for; a file holds at most {MAX_SCENARIOS:,}.")
    output = _file_path("--output", DEFAULT_OUTPUT if arguments.output is None else arguments.output, DEFAULT_OUTPUT)
    picture_path = _picture_path(arguments.map, output)
    sdf_path = None if arguments.sdf is None else _file_path("--sdf", arguments.sdf, "my.world")
    wants_scenarios = bool(sdf_path is None or arguments.output or arguments.map or settings.episodes)
    targets = [output, picture_path] if wants_scenarios else []
    if sdf_path:
        targets.append(sdf_path)
    _require_writable(targets, settings, arguments.force)

    task = Task.load(settings.world, settings.profile)
    task.require_modelled(settings.accept_unmodelled)
    products = []
    if wants_scenarios:
        products.append(_scenarios(task, settings.seed, count, output, picture_path))
    if sdf_path:
        products.append(_gazebo_world(task, sdf_path))
    files = {path: content for product in products for path, content in product.files.items()}
    _require_writable(list(files), settings, arguments.force)  # Only now are the files of meshes known.
    for path, content in files.items():
        with replacing(path) as file:
            file.write(content)
    _tell(task, products, arguments.json)
    return 0


def _scenarios(task: Task, seed: int, count: int, output: Path, picture_path: Path) -> _Product:
    scenarios = sample_scenarios(task, seed, range(count))
    title = printable(f"{count:,} scenarios in {task.world.name}, seed {seed}")
    content = _file_content(scenarios, title, output)
    return _Product(
        files={output: content, picture_path: _draw_picture(task, scenarios, title, picture_path.suffix[1:])},
        heading=f"{title}, on {task.sampling_area.area:.1f} m2 of free floor",
        notices=about_plan(task, ScenarioSource(seed), live=False),
        places=[f"File    {output}", f"Picture {picture_path}"],
        answer={
            "output": str(output),
            "map": str(picture_path),
            "scenarios": count,
            "seed": seed,
            "sha256": ScenarioSource(seed, tuple(scenarios)).digest(),
            "free_area_m2": round(task.sampling_area.area, 2),
        },
    )


def _gazebo_world(task: Task, path: Path) -> _Product:
    written = write_world(task.world, path, movable=task.box_models, left_out=[task.profile.robot_model])
    notices = [*(f"Not modelled: {part}" for part in task.world.unmodelled), *task.world.notices]
    if written.collisions > MAX_PARTS:
        notices.append(
            f"Gazebo will be very slow with so many shapes, and --world reads no SDF file of more than {MAX_PARTS:,}. "
            "Crop the map to the part that you need, or clean it of specks."
        )
    mesh_folders = {file.parent for file in written.files if file != path}
    return _Product(
        files=written.files,
        heading=f"{task.world.name} for Gazebo, as {written.collisions:,} shapes",
        notices=notices,
        places=[f"World   {path}", *(f"Meshes  {folder}" for folder in mesh_folders)],
        answer={"sdf": str(path)},
    )


def _tell(task: Task, products: Sequence[_Product], as_json: bool) -> None:
    notices = list(dict.fromkeys(notice for product in products for notice in product.notices))
    if as_json:
        print_json(
            {
                "ok": True,
                "exit_code": 0,
                **{key: value for product in products for key, value in product.answer.items()},
                "world": task.world.name,
                "missing_boxes": task.missing_boxes,
                "unmodelled": task.world.unmodelled,
                "notices": notices,
            }
        )
        return
    headings = [product.heading for product in products]
    places = [place for product in products for place in product.places]
    for line in (*headings, *notices, *places):
        print(printable(line))


def _file_path(flag: str, given: str, example: str) -> Path:
    path = Path(os.path.abspath(os.path.expanduser(given)))
    if not given or os.path.isdir(path):
        raise InputError(f"{flag} is {path if given else 'empty'}, expected a file such as {example}.")
    return path


def _picture_path(given: str | None, output: Path) -> Path:
    path = Path(os.path.abspath(os.path.expanduser(given or output.with_suffix(".png"))))
    if path.suffix.lower() not in _PICTURE_SUFFIXES or path == output:
        raise InputError(f"The picture would be {path}. Give --map a file of its own: {', '.join(_PICTURE_SUFFIXES)}.")
    return path


def _require_writable(paths: Sequence[Path], settings: Settings, force: bool) -> None:
    for number, path in enumerate(paths):
        if path in paths[:number]:
            raise InputError(f"{path} is named twice. Give --sdf a file of its own.")
        if str(path) == settings.world:
            raise InputError(f"{path} is the world that is being read. Choose another name.")
        if os.path.lexists(path) and not force:
            raise InputError(f"{path} exists. Choose another name, or replace it with --force.")


def _file_content(scenarios: Sequence[Scenario], title: str, output: Path) -> bytes:
    comment = "" if output.suffix.lower() == ".json" else f"{title}. Metres and radians."
    content = scenario_text(scenarios, comment).encode()
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{title} need more than the {MAX_FILE_BYTES:,} bytes that a file may have. Ask for fewer.")
    return content


def _draw_picture(task: Task, scenarios: Sequence[Scenario], title: str, file_format: str) -> bytes:
    figure = Figure(figsize=(8, 8), dpi=130)
    ax = figure.subplots()
    draw_scenarios(ax, task, scenarios)
    ax.set_title(title.replace("$", r"\$"))
    picture = io.BytesIO()
    figure.savefig(picture, format=file_format.lower(), bbox_inches="tight")
    return picture.getvalue()
