"""`velodyne-eval`: one line for an expected error, and a traceback only for a bug or with --verbose."""

from __future__ import annotations

import argparse
import atexit
import importlib
import json
import logging
import signal
import sys
import traceback
from contextlib import suppress
from typing import Sequence

from velodyne_eval import __version__
from velodyne_eval.errors import EvalError, ExitCode
from velodyne_eval.interpreter import show_log, tune_process
from velodyne_eval.libraries import explaining_imports, require_libraries

# Each is a module of this package with `configure(parser)` and `execute(arguments)`.
COMMANDS = {
    "run": "Evaluate a policy",
    "check": "Check a checkpoint without running it",
    "contract": "Check a state, an action, a cloud or a transition offline",
    "doctor": "Say what is installed, what is running and how to mend the rest",
    "report": "Make a run's page, tables and figures",
    "replay": "Animate one episode",
    "failures": "Export a run's failed scenarios, to run, confirm and train on",
    "compare": "Compare runs, episode by episode",
    "rank": "Find the best checkpoint in a folder",
    "watch": "Evaluate each new checkpoint while training runs",
    "skills": "Give a policy a driving test: what it can and cannot do",
    "study": "Make a paper's table: methods by worlds by conditions",
    "confirm": "Estimate a built-in run's success on Gazebo from a sample of its scenarios",
    "scenarios": "Write a scenario set and draw it on the map",
    "calibrate": "Write a robot's profile from a bag of its driving",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit code. Without `argv`, the process is the command's own, and is tuned for it."""
    if argv is not None:
        return _execute(list(argv))
    tune_process()
    code = _execute(sys.argv[1:])
    # This runs before the libraries' own exit handlers, so that one more Ctrl-C cannot replace the exit code.
    atexit.register(signal.signal, signal.SIGINT, signal.SIG_IGN)
    return code


def _execute(words: list[str]) -> int:
    show_log(verbose=False)
    try:
        with explaining_imports():
            arguments = _parse(words)
            show_log(arguments.verbose)
            return int(arguments.execute(arguments))
    except SystemExit as leaving:
        if leaving.code:
            _note_refusal(words, "Its flags are wrong.")
        raise
    except EvalError as error:
        _note_refusal(words, str(error))
        logging.getLogger(__name__).error("velodyne-eval: %s", error, exc_info="--verbose" in words)
        if "--json" in words:
            print(json.dumps({"ok": False, "error": str(error), "exit_code": int(error.exit_code)}, indent=2))
        return int(error.exit_code)
    except KeyboardInterrupt:
        print("velodyne-eval: interrupted.", file=sys.stderr)
    except Exception:  # Python's own exit code, 1, would read as a finished run that missed a threshold.
        traceback.print_exc()
    return int(ExitCode.INCOMPLETE)


def _note_refusal(words: list[str], reason: str) -> None:
    """Mark the JUnit file of a refused `run`, so that an earlier run's pass does not stand."""
    if words[:1] == ["run"]:
        with suppress(ImportError):  # The error that is on its way names the library.
            importlib.import_module("velodyne_eval.cli.run").refused(words, reason)


def _parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("velodyne-eval", description="Evaluate TD3 lidar-navigation policies.")
    parser.add_argument("--version", action="version", version=f"velodyne-eval {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary}.", allow_abbrev=False)
        if words[:1] == [name]:
            _configure(command, name)
    return parser.parse_args(words)


def _configure(parser: argparse.ArgumentParser, name: str) -> None:
    """Import a command and add its flags. Only the chosen one is imported, because that takes time."""
    if name != "doctor":  # It lists the libraries itself.
        require_libraries()
    from velodyne_eval.cli.common import add_output_flags

    module = importlib.import_module(f"velodyne_eval.cli.{name}")
    module.configure(parser)
    add_output_flags(parser)
    parser.set_defaults(execute=module.execute)
