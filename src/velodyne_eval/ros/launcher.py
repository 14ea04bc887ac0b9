"""What scripts/evaluate runs: roslaunch, with checked arguments and the run's own exit code.

roslaunch ignores a mistyped argument and exits 0 whatever happened, so neither can be left to it.
"""

from __future__ import annotations

import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Sequence

from velodyne_eval.errors import EvalError, ExitCode, InputError, Interrupted
from velodyne_eval.interpreter import tune_process
from velodyne_eval.libraries import explaining_imports, require_libraries
from velodyne_eval.text import suggestion

_COMMAND = ["roslaunch", "velodyne_eval", "evaluate.launch"]


def main(words: Sequence[str]) -> int:
    """Run the launch with these NAME:=VALUE arguments, and return the run's exit code."""
    if "-h" in words or "--help" in words:
        print("usage: scripts/evaluate [NAME:=VALUE ...]", flush=True)
        return subprocess.call([*_COMMAND, "--ros-args"])
    try:
        with explaining_imports():  # This module imports the rest of the package only from here on.
            require_libraries()
            from velodyne_eval.execution.junit_file import refusal_in_junit

            with refusal_in_junit({name: value for name, _, value in (word.partition(":=") for word in words)}):
                return _launch(_arguments(words))
    except EvalError as error:
        print(f"scripts/evaluate: {error}", file=sys.stderr)
        return int(error.exit_code)
    except KeyboardInterrupt:
        return int(ExitCode.INCOMPLETE)


def _arguments(words: Sequence[str]) -> dict[str, str]:
    from velodyne_eval.config.settings import LAUNCH_ARGUMENTS

    given = {}
    for word in words:
        name, separator, value = word.partition(":=")
        if not separator:
            raise InputError(f"Unknown argument {word!r}. Arguments are written as in episodes:=10.")
        if name not in LAUNCH_ARGUMENTS:
            raise InputError(f"Unknown argument {name}. {suggestion(name, LAUNCH_ARGUMENTS)}")
        if not value.strip() or value != value.strip() or ":=" in value:
            raise InputError(f"{name} is {value!r}, which roslaunch would drop or change. Give a plain value.")
        given[name] = value
    return given


def _launch(given: dict[str, str]) -> int:
    from velodyne_eval.config.spec import launch_spec
    from velodyne_eval.execution.executor import preflight
    from velodyne_eval.execution.start import new_output_folder
    from velodyne_eval.rollout.stop import Stop
    from velodyne_eval.store.files import RECORD
    from velodyne_eval.store.reader import read_record

    spec = launch_spec(given, Path.cwd(), Stop())
    preflight(spec)
    folder = spec.output or new_output_folder(Path.cwd())
    before = _content(folder / RECORD)
    words = [f"{name}:={value}" for name, value in {**given, "output": str(folder)}.items()]
    process = subprocess.Popen([*_COMMAND, "--skip-log-check", "--no-summary", *words])
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: process.terminate())
    process.wait()
    if _content(folder / RECORD) == before:
        with suppress(OSError):
            folder.rmdir()
        raise Interrupted("This run wrote no run.json; the messages above say why.")
    return read_record(folder).exit_code


def _content(path: Path) -> bytes | None:
    """Read `run.json` if it is there, so that a resumed folder's old status cannot pass for this run's."""
    return path.read_bytes() if path.is_file() else None


if __name__ == "__main__":
    tune_process()
    raise SystemExit(main(sys.argv[1:]))
