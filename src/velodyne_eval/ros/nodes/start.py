"""How a node starts and ends, and how it learns its launch's arguments."""

from __future__ import annotations

import importlib
import logging
import os
import signal
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import NoReturn

import rospy

from velodyne_eval.errors import EvalError, ExitCode
from velodyne_eval.interpreter import show_log, tune_process
from velodyne_eval.libraries import explaining_imports
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.ros.transport import graph

NODE_NAMES = ("/readiness_checker", "/evaluator", "/recorder")
OWNER_PARAMETER = "/eval/owner"
LAUNCH_FAILURE_PARAMETER = "/eval/launch_failure"
START_WALL_S = 60.0  # Allowed to another node, beyond its own bounds, for imports and compilation.
_log = logging.getLogger(__name__)
_ROSLAUNCH = os.getppid()
# Arguments come through the environment. Parameters would have their types guessed, outlive the launch on a shared
# master, and be overwritten by a second launch.
_PREFIX = "VELODYNE_EVAL_ARG_"


def start(name: str) -> NoReturn:
    """Run `main(stop)` of a node's module. Signals only set a flag, from before the slow imports."""
    code = int(ExitCode.INCOMPLETE)
    stop = Stop()
    stop.catch_signals()
    tune_process()
    show_log(verbose=arguments().get("verbose", "").lower() in ("true", "1", "yes", "on"))
    threading.Thread(target=_stop_with_parent, args=(stop,), daemon=True).start()
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # One state at a time gains nothing from threads that spin.
    try:
        with explaining_imports():
            code = importlib.import_module(f"velodyne_eval.ros.nodes.{name}").main(stop)
    except EvalError as error:
        _log.error("%s: %s", name, error, exc_info=_log.isEnabledFor(logging.DEBUG))
        code = int(error.exit_code)
    except Exception:
        traceback.print_exc()
    leaving = threading.Thread(target=rospy.signal_shutdown, args=("The run has ended.",), daemon=True)
    leaving.start()
    leaving.join(3)  # A frozen peer must not keep this process alive.
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)


def _stop_with_parent(stop: Stop) -> None:
    while os.getppid() == _ROSLAUNCH:
        time.sleep(0.2)
    stop.request("roslaunch was killed.")


def arguments() -> dict[str, str]:
    """Return the launch's arguments as they were typed. One that was not given is empty."""
    return {key[len(_PREFIX) :]: value for key, value in os.environ.items() if key.startswith(_PREFIX)}


def run_token() -> str:
    """Return the word that tells this launch's messages from any other's."""
    return os.environ.get("VELODYNE_EVAL_RUN", "")


def callers_folder() -> Path:
    """Return the folder in which the user typed the command. Nodes run in ROS_HOME, but roslaunch stays there."""
    return Path(os.readlink(f"/proc/{os.getppid()}/cwd"))


def register(name: str) -> None:
    """Make this process a node, with rospy's own signal handlers and clock left out."""
    rospy.init_node(name, disable_signals=True, disable_rostime=True)


def end_launch(reason: str) -> None:
    """Tell roslaunch to end. It does so by itself when the recorder ends, but not if that is frozen."""
    _log.warning("Ending the launch. %s", reason)
    if os.getppid() == _ROSLAUNCH:
        os.kill(_ROSLAUNCH, signal.SIGINT)


def await_ownership(stop: Stop, ready_wall_s: float) -> bool:
    """Wait until this launch's recorder owns the master. If it never does, it ends the launch, and this node too."""
    ends_at = time.monotonic() + ready_wall_s + START_WALL_S
    while graph.ask_master("getParam", OWNER_PARAMETER) != run_token():
        if time.monotonic() > ends_at:
            end_launch("The recorder did not start.")
            return False
        if not linger(stop):
            return False
    return True


def linger(stop: Stop) -> bool:
    """Sleep a moment, and say whether the node is still wanted."""
    time.sleep(graph.POLL_WALL_S)
    return not (stop.reason or rospy.is_shutdown())
