"""What the commands share: flags made from the settings, and their output."""

from __future__ import annotations

import argparse
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Iterable, Literal, get_args, get_origin

from velodyne_eval.config.settings import Settings, flag
from velodyne_eval.text import printable

if TYPE_CHECKING:
    from velodyne_eval.report.document import Document


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def show(document: Document, arguments: argparse.Namespace, written_to: Path | None = None) -> None:
    """Print a result as text or, with --json, as JSON."""
    from velodyne_eval.report.exports import terminal_text

    if arguments.json:
        print_json(document.data)
        return
    print(terminal_text(document))
    if written_to:
        print(f"Files are in {printable(str(written_to))}")


def add_output_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that every command has."""
    parser.add_argument("--json", action="store_true", help="Print the result as JSON")
    add_setting_flags(parser, ["verbose"])


def add_episode_flag(parser: argparse.ArgumentParser) -> None:
    """Add --episode, for a command that writes a page with a player."""
    meaning = "Also put this episode in the page's player; repeat it for more"
    parser.add_argument("--episode", type=int, action="append", default=[], metavar="N", help=meaning)


def add_live_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags with which a job of several runs chooses and reaches its simulator."""
    meaning = "Gazebo must be up, unless --scenario-launch starts it (default: builtin)"
    parser.add_argument("--simulator", choices=("builtin", "gazebo"), help=meaning)
    add_setting_flags(parser, ("scenario_launch", "assets_dir", "ready_timeout", "stall_timeout"))


def add_setting_flags(parser: argparse.ArgumentParser, names: Iterable[str]) -> None:
    """Add a flag for each of these settings. Values stay text until `merge_settings` checks them."""
    for name in names:
        field = Settings.model_fields[name]
        meaning = str(field.description)
        if field.annotation is bool:
            parser.add_argument(flag(name), dest=name, action="store_true", default=None, help=meaning)
            continue
        if field.default is not None and "default" not in meaning:
            meaning += f" (default: {field.default})"
        action = "append" if name == "profile" else "store"
        parser.add_argument(flag(name), action=action, dest=name, metavar=_metavar(name), help=meaning, type=_not_empty)


def given_settings(arguments: argparse.Namespace) -> dict[str, object]:
    """Collect the flags that are settings, as a layer for `merge_settings`. `--resume RUN` gives the output too."""
    given = {name: value for name, value in vars(arguments).items() if name in Settings.model_fields}
    if isinstance(given.get("resume"), str):
        given.update(resume=True, output=given["resume"])
    return given


def _metavar(name: str) -> str:
    """Return the word that stands for a setting's value in the help."""
    annotation = Settings.model_fields[name].annotation
    if get_origin(annotation) is Literal:
        return "|".join(get_args(annotation))
    kinds = annotation, *get_args(annotation)
    if int in kinds:
        return "N"
    if float in kinds:
        return "X"
    return name.split("_")[-1].upper()


def _not_empty(text: str) -> str:
    """An unset shell variable must not quietly select the default, least of all the demo actor."""
    if not text:
        raise argparse.ArgumentTypeError("the value is empty")
    return text


def absolute_path(text: str) -> Path:
    """Read a flag's path, which may begin with a tilde."""
    if not text:
        raise argparse.ArgumentTypeError("the value is empty")
    return Path(os.path.abspath(os.path.expanduser(text)))
