"""An external ROS controller as the policy. The simulator stays paused while a step waits for its command."""

from __future__ import annotations

import itertools
import math
import statistics
import threading
import time

import numpy as np
import rospy
from geometry_msgs.msg import Twist
from std_srvs.srv import Empty

from velodyne_eval.errors import PolicyFailed
from velodyne_eval.policy.base import Policy
from velodyne_eval.rollout.trace import ControllerAnswers
from velodyne_eval.ros.live.backend import LiveBackend
from velodyne_eval.ros.live.controller_feed import ControllerFeed
from velodyne_eval.ros.transport import graph
from velodyne_eval.ros.transport.connection import Connection
from velodyne_eval.ros.transport.messages import Motion
from velodyne_eval.task.contract import Reading, Scenario, to_actions, to_commands
from velodyne_eval.task.task import Task

_DELIVERY_WALL_S = 0.05  # For a goal to arrive before the next scan does, which goes by another socket.
_GIVEN_UP_STEPS, _GIVEN_UP_WALL_S = 10, 0.01  # After so many silent steps at a zero command, steps hardly wait.
_LONGEST_HOLD_S = 0.5  # Simulated. A robot that drives on for longer without a command is under no one's control.
_PLANNING_S = 10.0  # Simulated. When move_base finds no plan, it says nothing for 5 s.
_RESENDING_STEPS = 10, 20, 40
_CLIPPED = 1e-3  # A command that is changed by less is only rounded.


class ControlledBackend(LiveBackend, Policy):
    """It is the policy too: its action is the controller's newest command."""

    def __init__(self, task: Task, sim: Connection) -> None:
        super().__init__(task, sim)
        self._profile, self._feed, self.state_size = task.profile, ControllerFeed(task.profile), task.profile.state_size
        self._command, self._heard_at, self._answered = (0.0, 0.0), 0.0, threading.Event()
        self._latencies_s: list[float] = []
        self._unanswered = self._clipped = self._silent_steps = 0
        topic = graph.absolute(task.profile.controller_topic)
        self._commands = rospy.Subscriber(topic, Twist, self._take_command, tcp_nodelay=True)

    def act(self, states: np.ndarray) -> np.ndarray:
        given_up = self._silent_steps >= _GIVEN_UP_STEPS and not any(self._command)
        overdue = self._silent_steps * self._profile.step_s >= _LONGEST_HOLD_S and any(self._command)
        wait_wall_s = self.connection.stall_wall_s if overdue else self._profile.controller_wait_s
        if self._await_command(_GIVEN_UP_WALL_S if given_up else wait_wall_s):
            self._latencies_s.append(max(self._heard_at - self._sent_at, 0.0))
            self._silent_steps = 0
        elif overdue:
            raise self._failure("stopped answering while the robot was moving")
        else:
            self._unanswered, self._silent_steps = self._unanswered + 1, self._silent_steps + 1
        commands = np.array([self._command]) * (1, self._profile.steering_sign)
        if not np.isfinite(commands).all():
            return commands  # The episode is invalid.
        actions = to_actions(self._profile, commands)
        self._clipped += int(np.abs(to_commands(self._profile, actions) - commands).max() > _CLIPPED)
        return actions

    def answers(self) -> ControllerAnswers:
        latency_s = round(statistics.median(self._latencies_s), 5) if self._latencies_s else None
        return ControllerAnswers(latency_s, self._unanswered, self._clipped)

    def close(self, anyones_movers: bool = False) -> None:
        super().close(anyones_movers)
        self._commands.unregister()
        self._feed.close()

    def _begin(self, scenario: Scenario, motion: Motion) -> Reading:
        """The robot rests until the controller first answers for the new goal. Only then does the episode begin."""
        began_at, sim, (x, y) = time.monotonic(), self.connection, scenario.goal
        while not (self._feed.goals.get_num_connections() and self._commands.get_num_connections()):
            self._require_patience(began_at, f"does not listen to {self._profile.goal_topic}, or has left")
            self.step_at_rest()
            time.sleep(graph.POLL_WALL_S)
        self._reset_controller()
        self._command, began_at = (0.0, 0.0), time.monotonic()
        already_there = math.dist(scenario.start[:2], scenario.goal) < self._profile.goal_distance_m
        for step in itertools.count():
            # One that is still starting up, as move_base is until it has had tf, may have dropped the goal.
            if step == 0 or (not self._heard_at and step in _RESENDING_STEPS):
                self._feed.send_goal(x, y, math.atan2(y - scenario.start[1], x - scenario.start[0]), sim.odometry[-1])
                time.sleep(_DELIVERY_WALL_S)
            motion = self.step_at_rest()
            if self._await_command(graph.POLL_WALL_S if step else self._profile.controller_wait_s) or already_there:
                break
            if step * self._profile.step_s >= _PLANNING_S:
                self._require_patience(began_at, "never answered this goal")
        self._latencies_s, self._unanswered, self._clipped, self._silent_steps = [], 0, 0, 0
        return super()._begin(scenario, motion)

    def _advance(self, linear_m_s: float, angular_rad_s: float) -> Motion:
        self._answered.clear()
        motion = super()._advance(linear_m_s, angular_rad_s)
        self._feed.send_senses(self._scan, self._odometry)
        self._sent_at = time.monotonic()
        return motion

    def _reset_controller(self) -> None:
        """What it remembers of the last episode's boxes would stand in its way."""
        name = graph.absolute(self._profile.controller_reset)
        if graph.provider(name):
            time.sleep(_DELIVERY_WALL_S)  # Scans from before the teleport may still be on their way to it.
            graph.call_once(f"The service {name}", rospy.ServiceProxy(name, Empty), self.connection.stall_wall_s)

    def _await_command(self, wait_wall_s: float) -> bool:
        """Whether one has come since this step began."""
        ends_at = time.monotonic() + wait_wall_s
        while not self._answered.wait(min(graph.POLL_WALL_S, wait_wall_s)):
            self.connection.stop.check()
            if not self._commands.get_num_connections():
                raise PolicyFailed(f"The controller has left {self._profile.controller_topic}.")
            if time.monotonic() >= ends_at:
                return False
        return True

    def _require_patience(self, since: float, trouble: str) -> None:
        if time.monotonic() - since > self.connection.stall_wall_s:
            raise self._failure(trouble)

    def _failure(self, trouble: str) -> PolicyFailed:
        return PolicyFailed(
            f"The controller on {self._profile.controller_topic} {trouble}. Check its log and its topics. "
            f"If it only needs more than {self.connection.stall_wall_s:g} s, raise stall_timeout."
        )

    def _take_command(self, twist: Twist) -> None:
        self._command, self._heard_at = (twist.linear.x, twist.angular.z), time.monotonic()
        self._answered.set()
