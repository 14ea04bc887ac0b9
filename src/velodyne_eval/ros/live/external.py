"""An external ROS controller as the policy. The simulator stays paused while a step waits for its command."""

from __future__ import annotations

import math
import statistics
import threading
import time

import numpy as np
import rospy
from geometry_msgs.msg import Twist
from std_srvs.srv import Empty

from velodyne_eval.errors import Interrupted, PolicyFailed, SimulatorFault
from velodyne_eval.policy.base import Policy
from velodyne_eval.rollout.trace import ControllerAnswers
from velodyne_eval.ros.live.backend import LiveBackend
from velodyne_eval.ros.live.controller_feed import ControllerFeed
from velodyne_eval.ros.live.pacing import StepMessages
from velodyne_eval.ros.transport import graph
from velodyne_eval.ros.transport.connection import Connection
from velodyne_eval.task.actions import to_actions, to_commands
from velodyne_eval.task.contract import Reading, Scenario
from velodyne_eval.task.profile import REFERENCE
from velodyne_eval.task.task import Task

_DELIVERY_WALL_S = 0.05  # For a goal to arrive before the next scan does, which goes by another socket.
_PATIENT_STEPS = 10  # A controller that is silent for longer waits for the simulated clock, or has given up.
_SILENT_WALL_S = 0.01  # A step then waits only this long for it, unless the profile says that it is slow.
# After this many goals in a row without a command, a controller has hung. move_base sends a zero when it gives a goal
# up, which takes it less than one goal's wait. The other two allow for a recovery that runs on into the next goal.
_SILENT_GOALS = 3
_PING_EVERY_STEPS = 50  # How often a silent controller must show that it is alive.
_LONGEST_HOLD_S = 0.5  # Simulated. An older command is dropped and the robot brakes, as a real base's driver has it.
_PLANNING_S = 10.0  # Simulated. When move_base finds no plan, it says nothing for 5 s.
_RESENDING_STEPS = (10, 20, 40)  # When the goal is sent again to a controller that has never answered.
_LEAST_CLIPPING = 1e-3  # A command that is changed by less is only rounded.
_LEAST_SIDEWAYS_M_S = 1e-3


class ControlledBackend(LiveBackend, Policy):
    """A live backend that feeds an external controller. It is the policy too, and acts by the newest command."""

    def __init__(self, task: Task, sim: Connection) -> None:
        super().__init__(task, sim)
        self.state_size = task.profile.state_size
        self._profile = task.profile
        self._feed = ControllerFeed(task.profile)
        self._command = Twist()
        self._answered = threading.Event()  # Set once a command has come since this step began.
        self._fed_at = 0.0  # By the wall clock, when the controller last got its senses,
        self._heard_at = 0.0  # and when its last command came. Zero if none has.
        self._silent_goals = 0  # Since that command.
        self._reset_counts()
        topic = graph.absolute(task.profile.controller_topic)
        self._commands = rospy.Subscriber(topic, Twist, self._take_command, tcp_nodelay=True)

    def act(self, states: np.ndarray) -> np.ndarray:
        """Wait for the controller's command, and return it as a normalised action."""
        self._await_this_steps_command()
        has_expired = (self._silent_steps - 1) * self._profile.step_s >= _LONGEST_HOLD_S
        twist = Twist() if has_expired else self._command
        if abs(twist.linear.y) > _LEAST_SIDEWAYS_M_S:
            self._sideways_steps += 1
        commands = np.array([[twist.linear.x, twist.angular.z * self._profile.steering_sign]])
        if not np.isfinite(commands).all():
            return commands  # The episode is invalid.
        actions = to_actions(self._profile, commands)
        if np.abs(to_commands(self._profile, actions) - commands).max() > _LEAST_CLIPPING:
            self._clipped_steps += 1
        return actions

    def answers(self) -> ControllerAnswers:
        """Return how the controller answered in this episode."""
        latency_s = round(statistics.median(self._latencies_s), 5) if self._latencies_s else None
        return ControllerAnswers(latency_s, self._unanswered_steps, self._clipped_steps, self._sideways_steps)

    def close(self, anyones_movers: bool = False) -> None:
        super().close(anyones_movers)
        self._commands.unregister()
        self._feed.close()

    def _reset_counts(self) -> None:
        self._latencies_s: list[float] = []
        self._unanswered_steps = 0
        self._clipped_steps = 0
        self._sideways_steps = 0
        self._silent_steps = 0  # Unanswered in a row.

    def _await_this_steps_command(self) -> None:
        """Wait for a command, but only briefly once the controller has fallen silent.

        move_base is silent while it plans, also after a recovery that left the robot turning. It waits for the
        simulated clock then, so only steps can end its silence. A controller for which `controller_wait_s` was
        raised may be slow at any step, so it always gets the whole wait.
        """
        wait_wall_s = self._profile.controller_wait_s
        if self._silent_steps >= _PATIENT_STEPS and wait_wall_s <= REFERENCE.controller_wait_s:
            wait_wall_s = _SILENT_WALL_S
        if self._await_command(wait_wall_s):
            self._latencies_s.append(max(self._heard_at - self._fed_at, 0.0))
            self._silent_steps = 0
            return
        if self._silent_steps % _PING_EVERY_STEPS == _PATIENT_STEPS:
            self._require_alive()
        self._unanswered_steps += 1
        self._silent_steps += 1

    def _require_alive(self) -> None:
        """Raise an error if a silent controller has ended, even behind a relay that lives on, or is frozen."""
        if not self._feed.goals.get_num_connections():
            raise self._failure(f"The controller has left {self._profile.goal_topic}.")
        for node in graph.publishers(self._profile.controller_topic):
            if graph.node_is_frozen(node, self.connection.stall_wall_s):
                raise self._timed_out(f"has stopped answering, and its node {node} is frozen")

    def _begin(self, scenario: Scenario, senses: StepMessages) -> Reading:
        """Rest until the controller first answers for the new goal, and only then begin the episode."""
        self._await_controller()
        self._reset_controller()
        senses = self._await_first_command(scenario)
        if not senses.ends_on_scan:
            senses = self._settle()
        self._reset_counts()
        return super()._begin(scenario, senses)

    def _advance(self, linear_m_s: float, angular_rad_s: float, stop_at_scan: bool = False) -> StepMessages:
        self._answered.clear()
        senses = super()._advance(linear_m_s, angular_rad_s, stop_at_scan)
        self._feed.send_senses(senses.scan, senses.odometry)
        self._fed_at = time.monotonic()
        return senses

    def _await_controller(self) -> None:
        """Rest until a controller listens to our goals, and is connected to send commands."""
        began_at = time.monotonic()
        while not (self._feed.goals.get_num_connections() and self._commands.get_num_connections()):
            if time.monotonic() - began_at > self.connection.stall_wall_s:
                raise self._timed_out(f"does not listen to {self._profile.goal_topic}, or has left")
            self.step_at_rest()
            time.sleep(graph.POLL_WALL_S)

    def _reset_controller(self) -> None:
        """Make the controller forget the last episode's boxes, which would stand in its way."""
        name = graph.absolute(self._profile.controller_reset)
        if graph.provider(name):
            time.sleep(_DELIVERY_WALL_S)  # Scans from before the teleport may still be on their way to it.
            graph.call_once(f"The service {name}", rospy.ServiceProxy(name, Empty), self.connection.stall_wall_s)

    def _await_first_command(self, scenario: Scenario) -> StepMessages:
        """Send the goal, rest until the controller answers it, and return the senses of the last step.

        A living controller that has answered before may find no plan. That costs it this episode, and not the run.
        """
        self._command = Twist()
        began_at = time.monotonic()
        already_there = math.dist(scenario.start[:2], scenario.goal) < self._profile.goal_distance_m
        step = 0
        while True:
            # A controller that is still starting up, as move_base is until it has had tf, may have dropped the goal.
            if step == 0 or (not self._heard_at and step in _RESENDING_STEPS):
                self._send_goal(scenario)
            senses = self.step_at_rest()
            wait_wall_s = self._profile.controller_wait_s if step == 0 else graph.POLL_WALL_S
            if self._await_command(wait_wall_s) or already_there:
                return senses
            is_late = time.monotonic() - began_at > self.connection.stall_wall_s
            if is_late and step * self._profile.step_s >= _PLANNING_S:
                if not self._heard_at:
                    raise self._timed_out("never answered this goal")
                self._require_alive()
                self._count_silent_goal()
                return senses
            step += 1

    def _count_silent_goal(self) -> None:
        """Raise an error if the controller has ignored so many goals that it must have hung, though its node lives."""
        self._silent_goals += 1
        if self._silent_goals >= _SILENT_GOALS:
            raise self._timed_out(
                f"has sent no command for {_SILENT_GOALS} goals in a row, so it seems to have hung. The episodes since "
                "its last command were scored without it, so begin a new run and do not resume this one"
            )

    def _send_goal(self, scenario: Scenario) -> None:
        start_x, start_y, _ = scenario.start
        x, y = scenario.goal
        self._feed.send_goal(x, y, math.atan2(y - start_y, x - start_x), self.connection.odometry[-1])
        time.sleep(_DELIVERY_WALL_S)

    def _await_command(self, wait_wall_s: float) -> bool:
        """Wait at most this long, and return whether a command has come since this step began."""
        ends_at = time.monotonic() + wait_wall_s
        while not self._answered.wait(min(graph.POLL_WALL_S, wait_wall_s)):
            self.connection.stop.check()
            if not self._commands.get_num_connections():
                raise self._failure(f"The controller has left {self._profile.controller_topic}.")
            if time.monotonic() >= ends_at:
                return False
        return True

    def _timed_out(self, trouble: str) -> Interrupted:
        return self._failure(
            f"The controller on {self._profile.controller_topic} {trouble}. Check its log and its topics. "
            f"If it only needs more than {self.connection.stall_wall_s:g} s, raise stall_timeout."
        )

    def _failure(self, complaint: str) -> Interrupted:
        """Return the error for a silent controller, which is not to blame if the simulator has died meanwhile."""
        if self.connection.simulator_is_gone():
            return SimulatorFault("The simulator is gone. It ended while a step waited for the controller.")
        return PolicyFailed(complaint)

    def _take_command(self, twist: Twist) -> None:
        self._command = twist
        self._heard_at = time.monotonic()
        self._silent_goals = 0
        self._answered.set()
