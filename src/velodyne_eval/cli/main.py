"""`velodyne-eval`: one line for an expected error, and a traceback only for a bug or with --verbose."""

from __future__ import annotations

import argparse
import importlib
import logging
import sys
import traceback
from typing import Callable, Sequence

from velodyne_eval import __version__
from velodyne_eval.cli.common import add_output_flags, print_json
from velodyne_eval.errors import EvalError, ExitCode
from velodyne_eval.interpreter import show_log, tune_process

# Each is a module of this package with `configure(parser)` and `execute(arguments)`.
COMMANDS = {
    "run": "Evaluate a policy",
    "check": "Check a checkpoint without running it",
    "contract": "Check a state, an action, a cloud or a transition offline",
    "doctor": "Say what is installed, what is running and how to mend the rest",
    "report": "Make a run's page, tables and figures",
    "replay": "Animate one episode",
    "compare": "Compare runs, episode by episode",
    "rank": "Find the best checkpoint in a folder",
    "watch": "Evaluate each new checkpoint while training runs",
    "scenarios": "Write a scenario set and draw it on the map",
}


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        tune_process()
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser("velodyne-eval", description="Evaluate TD3 lidar-navigation policies.")
    parser.add_argument("--version", action="version", version=f"velodyne-eval {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    refused: Callable[[Sequence[str], str], None] = lambda words, reason: None  # noqa: E731
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary}.", allow_abbrev=False)
        if words[:1] == [name]:
            module = importlib.import_module(f"velodyne_eval.cli.{name}")
            module.configure(command)
            add_output_flags(command)
            command.set_defaults(execute=module.execute)
            refused = getattr(module, "refused", refused)
    try:
        arguments = parser.parse_args(words)
    except SystemExit as leaving:
        if leaving.code:
            refused(words, "Its flags are wrong.")
        raise
    show_log(arguments.verbose)
    try:
        return int(arguments.execute(arguments))
    except EvalError as error:
        logging.getLogger(__name__).error("velodyne-eval: %s", error, exc_info=arguments.verbose)
        refused(words, str(error))
        if getattr(arguments, "json", False):
            print_json({"ok": False, "error": str(error), "exit_code": int(error.exit_code)})
        return int(error.exit_code)
    except KeyboardInterrupt:
        print("velodyne-eval: interrupted.", file=sys.stderr)
    except Exception:  # Python's own exit code, 1, would read as a finished run that missed a threshold.
        traceback.print_exc()
    return int(ExitCode.INCOMPLETE)
