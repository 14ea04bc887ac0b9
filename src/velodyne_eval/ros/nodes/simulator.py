"""The simulator node.

In evaluate.launch it provides what the master lacks: the built-in simulator in lockstep, or the user's Gazebo
launch. In simulator.launch it is the built-in simulator alone.
"""

import logging
import math
from contextlib import closing, suppress

import rospy

from velodyne_eval import msg
from velodyne_eval.config.plan import Plan
from velodyne_eval.config.settings import parse_settings
from velodyne_eval.errors import Blocked, InputError
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.ros.live.scenario_launch import ScenarioLaunch, find_launch_file
from velodyne_eval.ros.nodes import launch, start
from velodyne_eval.ros.nodes.server import SimulatorServer
from velodyne_eval.ros.transport import graph
from velodyne_eval.task.task import Task

_log = logging.getLogger(__name__)
_FACTORS = 0.01, 1000


def main(stop: Stop) -> int:
    if "real_time_factor" in start.arguments():
        _serve_alone(stop)
        return 0
    plan = launch.plan_once_owned(stop)
    if plan is None or graph.simulator_node(plan.task.profile):
        return 0
    if plan.settings.scenario_launch:
        _start_gazebo(plan, stop)
    elif plan.settings.simulator != "gazebo":
        _serve(SimulatorServer(plan.task, plan.settings.seed, 0.0), stop)
    return 0


def _serve(server: SimulatorServer, stop: Stop) -> None:
    start.register("simulator")
    server.advertise()
    server.spin(stop)


def _serve_alone(stop: Stop) -> None:
    given = start.arguments()
    typed, factor = given.pop("real_time_factor"), math.nan
    with suppress(ValueError):
        factor = float(typed)
    if factor != 0 and not _FACTORS[0] <= factor <= _FACTORS[1]:
        raise InputError(f"real_time_factor is {typed!r}, expected {_FACTORS[0]} to {_FACTORS[1]}, or 0 for lockstep.")
    settings = parse_settings(given, start.callers_folder())
    task = Task.load(settings.world, settings.profile)
    task.require_modelled(settings.accept_unmodelled)
    server = SimulatorServer(task, settings.seed, factor)
    rival = graph.simulator_node(task.profile) or (graph.node_is_up("/simulator") and "/simulator")
    if rival:
        raise Blocked(f"{rival} already serves the simulator's names. Stop it, or use another ROS_MASTER_URI.")
    pace = f"at {factor:g} times real time" if factor else "in lockstep"
    _log.info("The built-in simulator (not Gazebo) serves %s %s.", task.world.name, pace)
    _serve(server, stop)


def _start_gazebo(plan: Plan, stop: Stop) -> None:
    start.register("simulator")
    readiness = launch.Latest(launch.READINESS_TOPIC, msg.Readiness)
    while not (readiness.message and readiness.message.checks and readiness.message.checks[0].passed):
        if not start.linger(stop):
            return
    failure = None
    try:
        path = find_launch_file(plan.settings)
        with closing(ScenarioLaunch(str(path))) as gazebo:
            _log.info("Started %s; its output is in %s", path, gazebo.log)
            while not failure and start.linger(stop):
                failure = gazebo.failure()
    except Blocked as error:
        failure = str(error)
    if failure:
        rospy.set_param(start.LAUNCH_FAILURE_PARAMETER, failure)
