"""Start the user's Gazebo launch file, and make sure that it ends with the run.

It is a child process, not an <include>, so that it starts only for a run that owns the master and has a checkpoint.
"""

from __future__ import annotations

import os
import re
import signal
import subprocess
from pathlib import Path

import rospkg

from velodyne_eval.config.settings import Settings
from velodyne_eval.errors import Blocked
from velodyne_eval.interpreter import signal_when_parent_ends
from velodyne_eval.text import printable

_END_WALL_S = 12.0  # Longer than the time-outs that roslaunch is given.


def find_launch_file(settings: Settings) -> Path | None:
    """Return the scenario launch file, if the settings name one. Raises `Blocked` if it is not there."""
    if not settings.scenario_launch:
        return None
    path = Path(settings.scenario_launch)
    if not path.is_absolute():
        if not settings.assets_dir:
            raise Blocked(f"{path} is a bare name, which is looked up in assets_dir, and there is no assets_dir")
        path = settings.assets_dir / path
    if not path.is_file():
        raise Blocked(f"{path} does not exist")
    return path


class ScenarioLaunch:
    """A running `roslaunch` with these words, whose output goes to the file `log`."""

    def __init__(self, *words: str) -> None:
        self.log = Path(rospkg.get_log_dir()) / f"scenario_launch-{os.getpid()}.log"
        try:
            self.log.parent.mkdir(parents=True, exist_ok=True)
            with self.log.open("wb") as log:
                self._process = subprocess.Popen(
                    ["roslaunch", "--sigint-timeout=6", "--sigterm-timeout=2", *words],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=subprocess.STDOUT,
                    env={**os.environ, "PYTHONUNBUFFERED": "1"},
                    start_new_session=True,
                    preexec_fn=lambda: signal_when_parent_ends(signal.SIGTERM),
                )
        except OSError as error:
            raise Blocked(f"Cannot start roslaunch {' '.join(words)}: {error}. Source your ROS workspace.") from error

    def failure(self) -> str | None:
        """Say why roslaunch has ended, or return None while it runs."""
        if self._process.poll() is None:
            return None
        text = re.sub(r"\x1b\[\d*m", "", self.log.read_text(errors="replace"))  # roslaunch colours even a file.
        lines = [printable(line) for line in text.splitlines() if line.strip()]
        telling = [line for line in lines if "Exception" in line or "not found" in line] or lines[-1:]
        return f"roslaunch ended early ({' '.join(telling[:1])[:300]}); see {self.log}"

    def close(self) -> None:
        self._process.terminate()
        try:
            self._process.wait(_END_WALL_S)
        except subprocess.TimeoutExpired:
            self._process.kill()
