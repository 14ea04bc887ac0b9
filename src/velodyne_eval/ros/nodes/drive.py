"""The drive node: an evaluated policy on a robot, with the evaluator's own state code. It is no safety system."""

from __future__ import annotations

import logging
import math
import time
from contextlib import suppress
from typing import Any

import numpy as np
import rospy
from geometry_msgs.msg import PoseStamped

from velodyne_eval.config.plan import Plan
from velodyne_eval.config.settings import EXTERNAL, parse_settings
from velodyne_eval.errors import InputError, Interrupted, SimulatorFault
from velodyne_eval.policy.base import Policy
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.ros.live.backend import ODOMETRY_LAG_S, odometry_at
from velodyne_eval.ros.nodes import start
from velodyne_eval.ros.transport.connection import Connection, stamp_s
from velodyne_eval.ros.transport.graph import POLL_WALL_S, absolute
from velodyne_eval.ros.transport.messages import read_bins, read_odometry
from velodyne_eval.task import contract
from velodyne_eval.task.profile import Profile, load_profile
from velodyne_eval.task.scenario_file import ScenarioSource
from velodyne_eval.task.state import make_states, situation
from velodyne_eval.task.task import Task
from velodyne_eval.text import printable
from velodyne_eval.world.geometry import World

_log = logging.getLogger(__name__)
_FAREWELL_WALL_S = 0.2  # For the last command to leave before the node does.


def main(stop: Stop) -> int:
    given = start.arguments()
    given["stall_timeout"] = given.pop("stale_timeout", "") or "0.5"
    settings = parse_settings(given, start.callers_folder())
    if settings.policy == EXTERNAL or not (settings.policy or settings.model_dir or settings.load_path):
        raise InputError("Name the policy that is to drive: model_dir, load_path or policy.")
    no_boxes = load_profile(settings.profile).changed(box_models=())
    plan = Plan(settings, Task(no_boxes, World("unknown", (), {})), ScenarioSource(0), 1, 1)
    policy = plan.make_policy(plan.admit_checkpoint(), live=True)
    policy.act(np.ones((1, policy.state_size), np.float32))  # The first call may be slow.
    start.register("drive")
    Driver(plan.task.profile, policy, settings.stall_timeout, stop).run()
    return 0


class Driver:
    def __init__(self, profile: Profile, policy: Policy, stale_wall_s: float, stop: Stop) -> None:
        self._profile, self._policy, self._stop = profile, policy, stop
        self._robot = Connection(profile.changed(cmd_vel_topic=profile.controller_topic), stale_wall_s, stop)
        self._asked: Any = None  # The newest goal,
        self._goal: Any = None  # the one in hand,
        self._finished: Any = None  # and the last that was reached or given up.
        self._scan_s, self._news = -math.inf, ""
        rospy.Subscriber(absolute(profile.goal_topic), PoseStamped, self._take_goal, tcp_nodelay=True)
        rospy.on_shutdown(self._halt)

    def run(self) -> None:
        try:
            while not (self._stop.reason or rospy.is_shutdown()):
                try:
                    self._step(*self._senses())
                except SimulatorFault as error:
                    self._robot.forget()
                    self._stand(f"Stopped until the sensors are sound. {error}")
                    time.sleep(POLL_WALL_S)
        except Interrupted:
            if not self._stop.reason:
                raise
        finally:
            self._halt()

    def _senses(self) -> tuple[Any, Any]:
        """The next step's scan, and its odometry."""
        robot, ends_at = self._robot, time.monotonic() + self._robot.stall_wall_s + self._profile.step_s
        due_s = self._scan_s + max(self._profile.step_s - robot.scan_period_s / 2, 1e-6)

        def due() -> Any:
            """An earlier stamp than the last is from a clock that has restarted."""
            return robot.scans and not self._scan_s <= stamp_s(robot.scans[-1]) < due_s and robot.scans[-1]

        scan = robot.wait(due, ends_at - time.monotonic())
        if scan is None:
            raise SimulatorFault(f"No new scan comes on {self._profile.scan_topic}.")
        self._scan_s = stamp_s(scan)

        def recent() -> bool:
            return bool(robot.odometry) and stamp_s(robot.odometry[-1]) >= self._scan_s - ODOMETRY_LAG_S

        if not robot.wait(recent, ends_at - time.monotonic()):
            raise SimulatorFault(f"No odometry as new as the scan comes on {self._profile.odom_topic}.")
        return scan, robot.wait(lambda: odometry_at(robot, self._scan_s), 0)

    def _step(self, scan: Any, odometry: Any) -> None:
        profile = self._profile
        if self._asked is not self._goal:
            self._goal, self._memory, self._news = self._asked, None, ""
            self._sent = self._action = np.zeros((1, 2))
        if self._goal is self._finished:
            return
        frame, goal = odometry.header.frame_id.lstrip("/"), self._goal.pose.position
        if self._goal.header.frame_id.lstrip("/") not in ("", frame):
            return self._finish(f"The goal is in {self._goal.header.frame_id}. Make {frame} RViz's fixed frame.")
        reading = contract.Reading(
            read_bins(profile, scan)[None], np.array([read_odometry(odometry).pose]), np.zeros(1)
        )
        seen = situation(reading, np.array([[goal.x, goal.y]]), self._sent)
        ending = contract.judge(profile, seen.bins_m, seen.distance_m, self._sent)
        if ending.goal[0] or ending.collision[0]:
            return self._finish("At the goal." if ending.goal[0] else "Stopped: an obstacle is too near.")
        states = make_states(profile, seen, self._action)
        self._action, self._memory = self._policy.act_with_memory(states, contract.ONLY_SLOT, self._memory)
        if violation := contract.state_violation(profile, states[0]) or contract.action_violation(self._action[0]):
            return self._finish(f"Stopped: {violation}.")
        self._sent, self._news = contract.to_commands(profile, self._action), ""
        self._robot.command(self._sent[0, 0], self._sent[0, 1] * profile.steering_sign)

    def _finish(self, news: str) -> None:
        self._stand(news)
        self._finished = self._goal

    def _stand(self, news: str) -> None:
        """Without a goal nothing is sent, so that a joystick can have the robot."""
        if self._goal is not self._finished:
            self._robot.command(0.0, 0.0)
        if news != self._news:
            _log.info(printable(news))
        self._news = news

    def _halt(self) -> None:
        self._stop.request("The node was shut down.")
        time.sleep(POLL_WALL_S)  # A step that is under way sends its command first.
        with suppress(rospy.ROSException):  # The topic closes at shutdown.
            self._robot.command(0.0, 0.0)
            time.sleep(_FAREWELL_WALL_S)

    def _take_goal(self, goal: PoseStamped) -> None:
        self._asked = goal
