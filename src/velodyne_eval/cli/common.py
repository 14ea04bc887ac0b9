"""What the commands share: flags made from the settings, and their output."""

from __future__ import annotations

import argparse
import json
from typing import Any, Iterable, Literal, get_args, get_origin

from velodyne_eval.config.settings import Settings, flag
from velodyne_eval.text import printable


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def show(document: Any, arguments: argparse.Namespace, written_to: object = None) -> None:
    from velodyne_eval.report.exports import terminal_text

    if arguments.json:
        print_json(document.data)
    else:
        print(terminal_text(document) + (f"\nFiles are in {printable(str(written_to))}" if written_to else ""))


def add_output_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="Print the result as JSON")
    add_setting_flags(parser, ["verbose"])


def add_episode_flag(parser: argparse.ArgumentParser) -> None:
    meaning = "Also put this episode in the page's player; repeat it for more"
    parser.add_argument("--episode", type=int, action="append", default=[], metavar="N", help=meaning)


def add_live_flags(parser: argparse.ArgumentParser) -> None:
    meaning = "Gazebo must be up, unless --scenario-launch starts it (default: builtin)"
    parser.add_argument("--simulator", choices=("builtin", "gazebo"), help=meaning)
    add_setting_flags(parser, ("scenario_launch", "assets_dir", "ready_timeout", "stall_timeout"))


def add_setting_flags(parser: argparse.ArgumentParser, names: Iterable[str]) -> None:
    """Values stay text here; `given_settings` collects them for `parse_settings` to check."""
    for name in names:
        field = Settings.model_fields[name]
        meaning = str(field.description)
        if field.annotation is bool:
            parser.add_argument(flag(name), dest=name, action="store_true", default=None, help=meaning)
            continue
        kinds = (field.annotation, *get_args(field.annotation))
        choices = "|".join(choice for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind))
        if field.default is not None and "default" not in meaning:
            meaning += f" (default: {field.default})"
        metavar = choices or ("N" if int in kinds else "X" if float in kinds else name.split("_")[-1].upper())
        parser.add_argument(flag(name), dest=name, metavar=metavar, help=meaning, type=_not_empty)


def _not_empty(text: str) -> str:
    """An unset shell variable must not quietly select the default, least of all the demo actor."""
    if not text:
        raise argparse.ArgumentTypeError("the value is empty")
    return text


def given_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    given = {name: value for name, value in vars(arguments).items() if name in Settings.model_fields}
    if isinstance(given.get("resume"), str):
        given.update(resume=True, output=given["resume"])
    return given
