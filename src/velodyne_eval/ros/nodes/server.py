"""The built-in simulator behind Gazebo's topics and services."""

from __future__ import annotations

import math
import re
import threading
import time
from typing import Callable, NamedTuple

import numpy as np
import rospy
from gazebo_msgs.msg import ModelState
from gazebo_msgs.srv import (
    DeleteModel,
    DeleteModelRequest,
    GetWorldProperties,
    GetWorldPropertiesResponse,
    SetModelState,
    SpawnModel,
    SpawnModelRequest,
)
from geometry_msgs.msg import Twist
from nav_msgs.msg import Odometry
from rosgraph_msgs.msg import Clock
from std_srvs.srv import Empty, EmptyResponse, Trigger
from tf2_msgs.msg import TFMessage

from velodyne_eval.rollout.stop import Stop
from velodyne_eval.ros.live.live_movers import PREFIX
from velodyne_eval.ros.transport.graph import IDENTITY_SERVICE, POLL_WALL_S, REPEAT_PARAMETER, absolute
from velodyne_eval.ros.transport.messages import SCAN_TYPES, Scan, make_pose, make_transform, planar
from velodyne_eval.ros.transport.scan_writer import ScanWriter
from velodyne_eval.sim import drive, robot_row
from velodyne_eval.sim.lidar import CLOUD_RANGE_M, Lidar
from velodyne_eval.task.beams import lidar_period_s
from velodyne_eval.task.contract import ONLY_SLOT, Scenario, wrap_angle
from velodyne_eval.task.profile import MAX_MOVERS
from velodyne_eval.task.randomness import noise_keys, scramble
from velodyne_eval.task.task import Task

_COMMAND_WAIT_WALL_S = 1.0  # In lockstep, how long an unpause waits for a new command.
_PAUSE_WAIT_WALL_S = 0.05  # At a high real-time factor, how long the first scan after an unpause waits for a pause.
_HIGH_FACTOR = 2
_SHORTEST_SLEEP_WALL_S = 5e-4  # Between two ticks, so that callers get the lock.
_RESTING_WHEEL_M_S = 0.05
_ROUNDING_S = 1e-4  # More than ticks of whole nanoseconds lose in an episode. A scan must not miss its tick by that.
_RADIUS_IN_SDF = re.compile(r"<cylinder><radius>(\d+\.\d+)</radius>")
_WORLD_FRAMES = ("", "world", "map")
_ODOMETRY_FRAME = "odom"
_BASE_FRAME = "base_link"
_LIDAR_FRAME = "velodyne"


class _Disc(NamedTuple):
    """A mover, as the lidar sees it."""

    x: float
    y: float
    radius_m: float


class SimulatorServer:
    """The built-in simulator, with the topics and services by which Gazebo is driven.

    With a real-time factor it runs as Gazebo does. With 0 it is in lockstep: each unpause waits for a new command,
    advances one step and pauses again, so a run is as fast as it can be and repeats exactly.

    A service that can fail answers with whether it succeeded, and a status message.
    """

    def __init__(self, task: Task, seed: int, real_time_factor: float) -> None:
        self._task = task
        self._seed = seed
        self._real_time_factor = real_time_factor
        self._drive = drive.Drive(task)
        self._lidar = Lidar(task)
        profile = task.profile
        self._period_s = lidar_period_s(profile)
        range_m = profile.lidar_range_m or max(CLOUD_RANGE_M, profile.max_range_m)
        self._writer = ScanWriter(
            profile, self._lidar.azimuths_rad, self._lidar.elevations_rad, range_m, self._period_s
        )
        self._state = threading.Condition()  # It guards everything below.
        self.robot = self._drive.robots_at_rest(1)
        self.ticks = 0
        self._discs: dict[str, _Disc] = {}
        self._command = np.zeros((1, 2))
        self._command_is_new = False
        self._running = threading.Event()
        self._just_unpaused = False
        if real_time_factor:
            self._running.set()
        self.reset_world(None)
        # Load the kernels now, so that the first caller does not wait for them.
        self._drive.advance(self.robot, ONLY_SLOT, self._command, self._boxes, 1)
        self._lidar.scan(self.robot[0, :3], self._boxes[0], 0)

    def advertise(self) -> None:
        """Offer the topics and then the services, so that a program that waits for the services finds everything."""
        profile = self._task.profile
        self._clock = _publisher("/clock", Clock)
        self._frames = _publisher("/tf", TFMessage)
        self._odometry = _publisher(profile.odom_topic, Odometry)
        scans_at_once = 1 if self._real_time_factor else math.ceil(profile.step_s / self._period_s)
        self._scans = _publisher(profile.scan_topic, SCAN_TYPES[profile.scan_type], queue_size=2 * scans_at_once - 1)
        rospy.Subscriber(absolute(profile.cmd_vel_topic), Twist, self.take_command, tcp_nodelay=True)
        rospy.Subscriber(absolute(profile.placement_service), ModelState, self.place)
        self._serve(IDENTITY_SERVICE, Trigger, lambda _: (True, "builtin"))
        self._serve(profile.models_service, GetWorldProperties, self.world_properties)
        self._serve(profile.placement_service, SetModelState, lambda request: self.place(request.model_state))
        self._serve(profile.spawn_model, SpawnModel, self.spawn)
        self._serve(profile.delete_model, DeleteModel, self.delete)
        self._serve(profile.pause_service, Empty, self.pause)
        self._serve(profile.unpause_service, Empty, self.unpause)
        self._serve(profile.reset_service, Empty, self.reset_world)

    def spin(self, stop: Stop) -> None:
        """Advance at the real-time factor while unpaused, until stopped. In lockstep this only waits."""
        while not (stop.reason or rospy.is_shutdown()):
            if not self._running.wait(POLL_WALL_S):
                continue
            began_at = time.monotonic()
            with self._state:
                if self._running.is_set():
                    self._advance(1)
                if self._caller_pauses_after_step():
                    continue
            # A machine that cannot keep up runs slower. It never sprints to catch up, or shuts callers out.
            next_tick_at = began_at + self._drive.tick_s / self._real_time_factor
            time.sleep(max(next_tick_at - time.monotonic(), _SHORTEST_SLEEP_WALL_S))

    def take_command(self, twist: Twist) -> None:
        """Drive by this command from now on, unless it is not finite."""
        with self._state:
            if math.isfinite(twist.linear.x + twist.angular.z):
                turn_factor = self._task.profile.turn_factor  # The drive takes the policy's sign.
                self._command = np.array([[twist.linear.x, twist.angular.z * turn_factor]])
                self._command_is_new = True
                self._state.notify_all()

    def pause(self, _request: object) -> EmptyResponse:
        with self._state:
            self._running.clear()
            self._state.notify_all()
        return EmptyResponse()

    def unpause(self, _request: object) -> EmptyResponse:
        """Let the simulator run or, in lockstep, advance it by one step."""
        with self._state:
            if self._real_time_factor:
                self._just_unpaused = True
                self._running.set()
            else:
                self._state.wait_for(lambda: self._command_is_new, _COMMAND_WAIT_WALL_S)
                self._command_is_new = False
                try:
                    self._advance(self._drive.ticks_per_step)
                except rospy.ROSException:
                    if not rospy.core.is_shutdown_requested():  # A shutdown closes the topics under this call.
                        raise
        return EmptyResponse()

    def reset_world(self, _request: object) -> EmptyResponse:
        """Put the boxes where the world declares them, and the robot at the origin. The clock goes on."""
        with self._state:
            self._boxes = self._task.box_poses([Scenario((0, 0, 0), (0, 0))])
            self._command = np.zeros((1, 2))
            self._put_robot((0.0, 0.0, 0.0))
        return EmptyResponse()

    def place(self, state: ModelState) -> tuple[bool, str]:
        """Teleport the robot, a mover or a box."""
        name = state.model_name
        pose = planar(state.pose)
        if state.reference_frame.strip("/") not in _WORLD_FRAMES or not all(map(math.isfinite, pose)):
            return False, "the pose must be finite and in the world's frame"
        is_robot = name == self._task.profile.robot_model
        repeat = (
            int(rospy.get_param(REPEAT_PARAMETER, 0)) if is_robot else 0
        )  # Before the lock: the master may be slow.
        with self._state:
            if is_robot:
                self._put_robot(pose, repeat)
            elif name in self._discs:
                x, y, _ = pose
                self._discs[name] = _Disc(x, y, self._discs[name].radius_m)
            elif name in self._task.box_models:
                self._boxes[0, self._task.box_models.index(name)] = pose
                self.robot[0, robot_row.ROOM] = 0  # The box may now stand in what the drive knew to be free.
            elif name in self._task.world.models:
                return False, "it is fixed"
            else:
                return False, "it does not exist"
        return True, "placed"

    def spawn(self, request: SpawnModelRequest) -> tuple[bool, str]:
        """Add one of the evaluator's movers. No other model can be added."""
        radius = _RADIUS_IN_SDF.search(request.model_xml)
        with self._state:
            if radius is None or not request.model_name.startswith(PREFIX) or len(self._discs) >= MAX_MOVERS:
                return False, f"only the evaluator's movers can be added, and at most {MAX_MOVERS}"
            x, y, _ = planar(request.initial_pose)
            self._discs[request.model_name] = _Disc(x, y, float(radius[1]))
        return True, "added"

    def delete(self, request: DeleteModelRequest) -> tuple[bool, str]:
        """Remove a mover. No other model can be removed."""
        with self._state:
            if request.model_name not in self._discs:
                return False, "it is no mover"
            del self._discs[request.model_name]
        return True, "removed"

    def world_properties(self, _request: object) -> GetWorldPropertiesResponse:
        """Return the simulated time and the name of every model."""
        names = [*self._task.world.models, self._task.profile.robot_model, *self._discs]
        distinct_names = list(dict.fromkeys(names))  # The world may declare the robot too.
        return GetWorldPropertiesResponse(sim_time=self._now().to_sec(), model_names=distinct_names, success=True)

    def publish_odometry(self, odometry: Odometry) -> None:
        self._odometry.publish(odometry)

    def publish_scan(self, scan: Scan) -> None:
        self._scans.publish(scan)

    def _serve(self, name: str, kind: type, handler: Callable[[rospy.Message], object]) -> None:
        rospy.Service(absolute(name), kind, handler)

    def _caller_pauses_after_step(self) -> bool:
        """At the first step's end since an unpause, give the caller a moment to pause, and return whether it did.

        At a high factor the next step would otherwise be over before a caller who goes step by step could pause.
        """
        if not (self._just_unpaused and self._step_has_ended()):
            return False
        self._just_unpaused = False
        return self._real_time_factor > _HIGH_FACTOR and self._state.wait_for(self._was_paused, _PAUSE_WAIT_WALL_S)

    def _was_paused(self) -> bool:
        """Whether a pause has come, even if an unpause has already followed it."""
        return self._just_unpaused or not self._running.is_set()

    def _step_has_ended(self) -> bool:
        first_tick = self._placed_tick if self._task.profile.lidar_rate_hz else 0
        return (self.ticks - first_tick) % self._drive.ticks_per_step == 0

    def _due_scan_age_s(self) -> float | None:
        """Return how long ago a scan fell due, if one did within the last tick.

        A lidar with a rate of its own starts afresh at a teleport, so that no episode depends on the one before. It
        is timed to scan at the end of the first step that is two periods later, where an episode can begin.
        """
        profile = self._task.profile
        if not profile.lidar_rate_hz:
            return 0.0 if self._step_has_ended() else None
        settling_steps = math.ceil(round(2 * self._period_s / profile.step_s, 6))
        since_s = (self.ticks - self._placed_tick) * self._drive.tick_s - settling_steps * profile.step_s
        latest = math.floor((since_s + _ROUNDING_S) / self._period_s)
        before = math.floor((since_s - self._drive.tick_s + _ROUNDING_S) / self._period_s)
        return since_s - latest * self._period_s if latest > before else None

    def _put_robot(self, pose: tuple[float, float, float], repeat: int = 0) -> None:
        """Teleport the robot. As in Gazebo, wheels that are turning go on; one at rest keeps nothing of its past."""
        robot = self.robot[0]
        if np.abs(robot[[robot_row.LEFT, robot_row.RIGHT]]).max() < _RESTING_WHEEL_M_S:
            robot[:] = 0
        robot[[robot_row.X, robot_row.Y, robot_row.YAW]] = pose
        robot[[robot_row.SPEED, robot_row.YAW_RATE, robot_row.ROOM]] = 0
        self._noise_key = noise_keys(self._seed, np.array([pose]), np.array([repeat]))
        self._placed_tick = self.ticks
        self._scans_since_placed = 0

    def _now(self) -> rospy.Time:
        tick_ns = round(self._drive.tick_s * 1e9)
        return rospy.Time(nsecs=self.ticks * tick_ns)

    def _advance(self, ticks: int) -> None:
        """Drive for this many ticks, and publish the clock, odometry, tf and the scans that fell due."""
        stride = 1 if self._task.profile.lidar_rate_hz else ticks
        scans = []
        for _ in range(ticks // stride):
            before = self.robot[0, :3].copy()
            (pose,) = self._drive.advance(self.robot, ONLY_SLOT, self._command, self._boxes, stride)
            self.ticks += stride
            age_s = self._due_scan_age_s()
            if age_s is not None:
                moved = pose - before
                moved[2:] = wrap_angle(moved[2:])
                stamp = self._now() - rospy.Duration(nsecs=round(age_s * 1e9))
                self._scans_since_placed += 1
                scans.append(self._make_scan(pose - moved * (age_s / self._drive.tick_s), stamp))
        now = self._now()
        self._clock.publish(Clock(now))
        odometry = self._make_odometry(pose, now)
        self.publish_odometry(odometry)
        if self._frames.get_num_connections():
            base = make_transform(now, _ODOMETRY_FRAME, _BASE_FRAME, odometry.pose.pose)
            lidar = make_transform(now, _BASE_FRAME, _LIDAR_FRAME, self._writer.frame_pose)
            self._frames.publish(TFMessage([base, lidar]))
        for scan in scans:
            self.publish_scan(scan)

    def _make_odometry(self, pose: np.ndarray, now: rospy.Time) -> Odometry:
        x, y, yaw = pose.tolist()
        odometry = Odometry(child_frame_id=_BASE_FRAME)
        odometry.header.stamp = now
        odometry.header.frame_id = _ODOMETRY_FRAME
        odometry.pose.pose = make_pose(x, y, yaw)
        odometry.twist.twist.linear.x = self.robot.item(0, robot_row.SPEED)
        odometry.twist.twist.angular.z = self.robot.item(0, robot_row.YAW_RATE)
        return odometry

    def _make_scan(self, pose: np.ndarray, stamp: rospy.Time) -> Scan:
        noise_key = int(scramble(self._noise_key, self._scans_since_placed)[0])
        discs = np.reshape(list(self._discs.values()), (-1, len(_Disc._fields)))
        scan = self._writer.write(self._lidar.scan(pose, self._boxes[0], noise_key, discs))
        scan.header.stamp = stamp
        scan.header.frame_id = _LIDAR_FRAME
        return scan


def _publisher(topic: str, kind: type, queue_size: int = 50) -> rospy.Publisher:
    return rospy.Publisher(absolute(topic), kind, queue_size=queue_size, tcp_nodelay=True)
