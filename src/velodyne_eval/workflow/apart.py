"""A run in a process of its own. A process can be a ROS node only once, so each of several live runs needs one."""

from __future__ import annotations

import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from velodyne_eval.errors import Blocked
from velodyne_eval.results.run_folder import HEADER, read_header
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.workflow.plan import Plan


def run_apart(plan: Plan, stop: Stop) -> tuple[dict[str, Any], Path]:
    """The final header and the run folder, which the plan must name."""
    folder, words = Path(str(plan.settings.output)), shlex.split(plan.settings.command(launch=False))[1:]
    command = [sys.executable, "-m", "velodyne_eval", *words, f"--output={folder}"]
    # In its own session it does not see the terminal's Ctrl-C, so `stop` alone decides when it ends.
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, start_new_session=True) as child:
        while child.poll() is None and not stop.reason:
            with suppress(subprocess.TimeoutExpired):
                child.wait(0.1)
        child.terminate()
    if not (folder / HEADER).is_file():
        stop.check()
        raise Blocked(f"The run into {folder} did not start (exit code {child.returncode}); its message is above.")
    return read_header(folder), folder
