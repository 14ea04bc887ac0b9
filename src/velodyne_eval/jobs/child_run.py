"""A run in a process of its own. A process can be a ROS node only once, so each of several live runs needs one."""

from __future__ import annotations

import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from velodyne_eval.errors import Blocked
from velodyne_eval.planning.plan import Plan
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.store.files import RECORD
from velodyne_eval.store.reader import read_record
from velodyne_eval.store.record import RunRecord


def run_apart(plan: Plan, stop: Stop) -> tuple[RunRecord, Path]:
    """The final record and the run folder, which the plan must name."""
    folder, words = Path(str(plan.settings.output)), shlex.split(plan.settings.command(launch=False))[1:]
    command = [sys.executable, "-m", "velodyne_eval", *words, f"--{'resume' if plan.resumed else 'output'}={folder}"]
    # In its own session it does not see the terminal's Ctrl-C, so `stop` alone decides when it ends.
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, start_new_session=True) as child:
        while child.poll() is None and not stop.reason:
            with suppress(subprocess.TimeoutExpired):
                child.wait(0.1)
        child.terminate()
    if not (folder / RECORD).is_file():
        stop.check()
        raise Blocked(f"The run into {folder} did not start (exit code {child.returncode}); its message is above.")
    return read_record(folder), folder
