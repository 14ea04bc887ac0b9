"""The drive node: an evaluated policy on a robot, with the evaluator's own state code. It is no safety system."""

from __future__ import annotations

import logging
import time
from contextlib import suppress

import numpy as np
import rospy
from geometry_msgs.msg import PoseStamped
from pydantic import TypeAdapter, ValidationError

from velodyne_eval.config.merge import merge_settings
from velodyne_eval.config.plan import profile_for
from velodyne_eval.config.spec import PolicySpec
from velodyne_eval.errors import InputError, Interrupted, SimulatorFault
from velodyne_eval.execution.admission import admit_policy
from velodyne_eval.policy.base import Policy
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.ros.nodes import start
from velodyne_eval.ros.nodes.robot_lidar import RobotLidar, Sensed
from velodyne_eval.ros.nodes.robot_steps import RobotSteps
from velodyne_eval.ros.transport.connection import Connection
from velodyne_eval.ros.transport.graph import POLL_WALL_S, absolute
from velodyne_eval.task import contract
from velodyne_eval.task.actions import ActionCheck, to_commands
from velodyne_eval.task.contract import ONLY_SLOT, Reading, Scenario
from velodyne_eval.task.local_goals import LocalGoals
from velodyne_eval.task.profile import Profile, load_profile
from velodyne_eval.task.state import Situation, StateMaker, situation
from velodyne_eval.task.task import Task
from velodyne_eval.text import printable
from velodyne_eval.world.suite import load_world

_log = logging.getLogger(__name__)
_FAREWELL_WALL_S = 0.2  # For the last command to leave before the node does.


def main(stop: Stop) -> int:
    """Load the policy that the launch names, and drive to each goal that comes until the node is stopped."""
    given = start.arguments()
    given["stall_timeout"] = given.pop("stale_timeout", "") or "0.5"
    open_floor = _read_open_floor(given.pop("open_floor", ""))
    settings = merge_settings(given, cwd=start.callers_folder())
    spec = PolicySpec.of(settings)
    profile = profile_for(settings.policy, load_profile(settings.profile))
    local_goals = None
    if "local_goal" in profile.parts:
        if not settings.world:
            raise InputError("The profile's state has local_goal. Give the world to find the path in, as world:=.")
        local_goals = LocalGoals(Task(profile, load_world(settings.world)), slots=1)
        local_goals.reset(ONLY_SLOT, [Scenario((0, 0, 0), (0, 0))])  # The first search may be slow.
    policy = None if spec.kind == "demo" else admit_policy(spec, profile, stop).for_one_robot(profile)
    if policy is None:
        raise InputError("Name the policy that is to drive: model_dir, load_path or policy.")
    policy.act(np.ones((1, policy.state_size), np.float32))  # The first call may be slow.
    start.register("drive")
    Driver(profile, policy, local_goals, settings.stall_timeout, stop, open_floor).run()
    return 0


def _read_open_floor(typed: str) -> bool:
    try:
        return TypeAdapter(bool).validate_python(typed or False)
    except ValidationError as error:
        raise InputError(f"open_floor is {typed!r}, expected true or false.") from error


def _turn_factor(profile: Profile) -> int:
    """Return what converts the policy's turn for `controller_topic`, and warn if that may not suit the robot.

    A positive turn there is anticlockwise, unless it is the robot's own topic and the profile gives that one's sign.
    """
    if profile.cmd_vel_turn_sign and absolute(profile.controller_topic) == absolute(profile.cmd_vel_topic):
        return profile.turn_factor
    if profile.cmd_vel_turn_sign == -1:
        _log.warning(
            f"A positive turn is anticlockwise on {profile.controller_topic}, where this node publishes, but clockwise "
            f"on the robot's {profile.cmd_vel_topic}. Commands that are passed on unchanged turn it the WRONG WAY. "
            f"To drive the robot itself, set `controller_topic: {profile.cmd_vel_topic}`."
        )
    return profile.steering_sign


class Driver:
    """Drives a robot by a policy to each goal that it is sent, and commands zero whenever it cannot."""

    def __init__(
        self,
        profile: Profile,
        policy: Policy,
        local_goals: LocalGoals | None,
        stale_wall_s: float,
        stop: Stop,
        open_floor: bool,
    ) -> None:
        self._profile = profile
        self._policy = policy
        self._local_goals = local_goals
        self._state_maker = StateMaker(profile, slots=1)
        self._action_check = ActionCheck(profile)
        self._stop = stop
        self._robot = Connection(profile.changed(cmd_vel_topic=profile.controller_topic), stale_wall_s, stop)
        self._steps = RobotSteps(self._robot)
        self._lidar = RobotLidar(profile, open_floor)
        self._turn_factor = _turn_factor(profile)
        self._newest_goal: PoseStamped | None = None  # Set by the subscriber's thread.
        self._accepted_goal: PoseStamped | None = None  # The last one for which a trip was begun.
        self._trip: _Trip | None = None  # None once that goal is reached or given up.
        self._last_logged = ""
        rospy.Subscriber(absolute(profile.goal_topic), PoseStamped, self._take_goal, tcp_nodelay=True)
        rospy.on_shutdown(self._halt)

    def run(self) -> None:
        """Drive until the node is stopped. However this ends, the last command is zero."""
        try:
            while not (self._stop.reason or rospy.is_shutdown()):
                self.step()
        except Interrupted:
            if not self._stop.reason:
                raise
        finally:
            self._halt()

    def step(self) -> None:
        """Wait for the next step's senses and act on them, or stop the robot if they are late or unsound."""
        try:
            scan, odometry = self._steps.await_next()
            self._accept_newest_goal()
            sensed = self._lidar.read(scan, odometry)
        except SimulatorFault as error:
            self._robot.forget()
            self._stand(f"Stopped until the sensors are sound. {error}")
            time.sleep(POLL_WALL_S)
            return
        if self._trip is None:
            return
        if sensed is None:
            self._stand("Waiting for tf to say how the lidar is mounted.")
            return
        self._drive(self._trip, sensed, odometry.header.frame_id.lstrip("/"))

    def _drive(self, trip: _Trip, sensed: Sensed, frame: str) -> None:
        """Send the policy's next command, or end the trip. `frame` is that of the reading's pose."""
        if trip.goal.header.frame_id.lstrip("/") not in ("", frame):
            self._end_trip(f"The goal is in {trip.goal.header.frame_id}. Make {frame} RViz's fixed frame.")
            return

        profile = self._profile
        seen = self._observe(trip, sensed.reading)
        ending = contract.judge(profile, seen.reading.bins_m, seen.distance_m, trip.commands)
        if ending.goal[0] or ending.collision[0]:
            self._end_trip("At the goal." if ending.goal[0] else "Stopped: an obstacle is too near.")
            return
        if sensed.intruder_m is not None:
            self._end_trip(
                f"Stopped: an obstacle is too near, {sensed.intruder_m.real:.2f} m ahead of the base and "
                f"{sensed.intruder_m.imag:.2f} m to its left. If that is a part of the robot, filter it out of "
                f"{profile.scan_topic}."
            )
            return

        make_states = self._state_maker.next_states if trip.has_begun else self._state_maker.first_states
        states = make_states(ONLY_SLOT, seen)
        trip.has_begun = True
        trip.actions, trip.memory = self._policy.act_with_memory(states, ONLY_SLOT, trip.memory)
        violation = contract.state_violation(profile, states[0]) or self._action_check.violation(trip.actions[0])
        if violation:
            self._end_trip(f"Stopped: {violation}.")
            return

        trip.commands = to_commands(profile, trip.actions)
        linear_m_s, angular_rad_s = trip.commands[0]
        self._robot.command(linear_m_s, angular_rad_s * self._turn_factor)
        self._last_logged = ""

    def _observe(self, trip: _Trip, reading: Reading) -> Situation:
        goal = trip.goal.pose.position
        local_goals = None
        if self._local_goals:
            if not trip.has_begun:
                x, y, yaw = reading.pose[0].tolist()
                self._local_goals.reset(ONLY_SLOT, [Scenario((x, y, yaw), (goal.x, goal.y))])
            local_goals = self._local_goals.find(ONLY_SLOT, reading.pose[:, :2])
        return situation(reading, np.array([[goal.x, goal.y]]), trip.commands, trip.actions, local_goals)

    def _accept_newest_goal(self) -> None:
        goal = self._newest_goal
        if goal is not self._accepted_goal:
            self._accepted_goal = goal
            self._trip = _Trip(goal, self._profile.action_size)
            self._last_logged = ""

    def _end_trip(self, reason: str) -> None:
        self._stand(reason)
        self._trip = None

    def _stand(self, reason: str) -> None:
        """Command zero, and log a new reason. Without a goal nothing is sent, so a joystick can have the robot."""
        if self._trip is not None:
            self._robot.command(0.0, 0.0)
        if reason != self._last_logged:
            _log.info(printable(reason))
        self._last_logged = reason

    def _halt(self) -> None:
        self._stop.request("The node was shut down.")
        time.sleep(POLL_WALL_S)  # A step that is under way sends its command first.
        with suppress(rospy.ROSException):  # The topic closes at shutdown.
            self._robot.command(0.0, 0.0)
            time.sleep(_FAREWELL_WALL_S)

    def _take_goal(self, goal: PoseStamped) -> None:
        self._newest_goal = goal


class _Trip:
    """The drive to one goal, with what the policy's next state and call need of the last step."""

    def __init__(self, goal: PoseStamped, action_size: int) -> None:
        self.goal = goal
        self.has_begun = False
        self.actions = np.zeros((1, action_size))
        self.commands = np.zeros((1, 2))
        self.memory: object = None
