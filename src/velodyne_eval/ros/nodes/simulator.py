"""The simulator node.

In evaluate.launch it provides what the master lacks: the built-in simulator in lockstep, or the user's Gazebo
launch. In simulator.launch it is the built-in simulator alone.
"""

import logging
import math
from contextlib import closing, suppress

import rospy

import velodyne_eval.msg as msg
from velodyne_eval.config.merge import merge_settings
from velodyne_eval.config.settings import Settings
from velodyne_eval.errors import Blocked, InputError
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.ros.live.scenario_launch import ScenarioLaunch, find_launch_file
from velodyne_eval.ros.nodes import launch, start
from velodyne_eval.ros.nodes.server import SimulatorServer
from velodyne_eval.ros.transport import graph
from velodyne_eval.task.task import Task

_log = logging.getLogger(__name__)
_LEAST_FACTOR = 0.01
_MOST_FACTOR = 1000


def main(stop: Stop) -> int:
    """Provide the simulator that is wanted, if the master has none, until the launch ends."""
    if "real_time_factor" in start.arguments():
        _serve_alone(stop)
        return 0
    spec = launch.spec_once_owned(stop)
    if spec is None or graph.simulator_node(spec.profile):
        return 0
    if spec.settings.scenario_launch:
        _start_gazebo(spec.settings, stop)
    elif spec.settings.simulator != "gazebo":
        _serve(SimulatorServer(spec.plan.task, spec.settings.seed, 0.0), stop)
    return 0


def _serve(server: SimulatorServer, stop: Stop) -> None:
    start.register("simulator")
    server.advertise()
    server.spin(stop)


def _serve_alone(stop: Stop) -> None:
    given = start.arguments()
    typed = given.pop("real_time_factor")
    factor = math.nan
    with suppress(ValueError):
        factor = float(typed)
    if factor != 0 and not _LEAST_FACTOR <= factor <= _MOST_FACTOR:
        expected = f"{_LEAST_FACTOR} to {_MOST_FACTOR}, or 0 for lockstep"
        raise InputError(f"real_time_factor is {typed!r}, expected {expected}.")
    settings = merge_settings(given, cwd=start.callers_folder())
    task = Task.load(settings.world, settings.profile)
    task.require_modelled(settings.accept_unmodelled)
    server = SimulatorServer(task, settings.seed, factor)
    rival = graph.simulator_node(task.profile)
    if not rival and graph.node_is_up("/simulator"):
        rival = "/simulator"
    if rival:
        raise Blocked(f"{rival} already serves the simulator's names. Stop it, or use another ROS_MASTER_URI.")
    pace = f"at {factor:g} times real time" if factor else "in lockstep"
    _log.info("The built-in simulator (not Gazebo) serves %s %s.", task.world.name, pace)
    _serve(server, stop)


def _start_gazebo(settings: Settings, stop: Stop) -> None:
    """Run the user's launch file once the policy has been admitted, and tell the checker if it ends."""
    start.register("simulator")
    readiness = launch.Latest(launch.READINESS_TOPIC, msg.Readiness)
    while not (readiness.message and readiness.message.checks and readiness.message.checks[0].passed):
        if not start.linger(stop):
            return
    failure = None
    try:
        path = find_launch_file(settings)
        with closing(ScenarioLaunch(str(path))) as gazebo:
            _log.info("Started %s; its output is in %s", path, gazebo.log)
            while not failure and start.linger(stop):
                failure = gazebo.failure()
    except Blocked as error:
        failure = str(error)
    if failure:
        rospy.set_param(start.LAUNCH_FAILURE_PARAMETER, failure)
