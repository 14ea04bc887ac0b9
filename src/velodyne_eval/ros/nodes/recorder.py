"""The recorder node: it executes the run, with the other nodes as its pool. The launch ends when it does."""

from __future__ import annotations

import os
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from velodyne_eval.config.settings import LAUNCH_ARGUMENTS
from velodyne_eval.config.spec import launch_spec
from velodyne_eval.execution.executor import Executor
from velodyne_eval.execution.junit_file import refusal_in_junit
from velodyne_eval.report.closing_table import closing_table
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.ros.nodes import start
from velodyne_eval.ros.nodes.node_pool import NodePool
from velodyne_eval.store.record import Status


def main(stop: Stop) -> int:
    """Write the run folder, and print the closing table."""
    with refusal_in_junit(start.arguments(), start.callers_folder()):
        spec = launch_spec(start.arguments(), start.callers_folder(), stop)
        ignored = tuple(f"{name} is not an argument, and was ignored." for name in _mistyped_arguments())
        nodes = NodePool(spec)
        with closing(Executor(stop, live_pool=nodes)) as executor:
            result = executor.execute(replace(spec, notices=ignored))
            if spec.over_ros and result.record.status is Status.REJECTED:
                nodes.publish_rejection(stop)
    print(closing_table(result.record, result.folder), flush=True)
    return 0  # The run's own code is in run.json. roslaunch would report any other as a crash, and still exit 0.


def _mistyped_arguments() -> list[str]:
    """List the arguments that the launch file does not declare, which roslaunch ignores without a word."""
    words = os.fsdecode(Path(f"/proc/{os.getppid()}/cmdline").read_bytes()).split("\0")
    if "velodyne_eval" not in words or "evaluate.launch" not in words:
        return []
    names = [word.partition(":=")[0] for word in words if ":=" in word]
    return [name for name in names if name not in LAUNCH_ARGUMENTS and not name.startswith("_")]
