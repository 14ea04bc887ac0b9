"""The built-in simulator behind Gazebo's topics and services."""

from __future__ import annotations

import math
import re
import threading
import time
from typing import Any

import numpy as np
import rospy
from gazebo_msgs.msg import ModelState
from gazebo_msgs.srv import DeleteModel, GetWorldProperties, SetModelState, SpawnModel
from geometry_msgs.msg import Twist
from nav_msgs.msg import Odometry
from rosgraph_msgs.msg import Clock
from std_srvs.srv import Empty, Trigger
from tf2_msgs.msg import TFMessage

from velodyne_eval.rollout.stop import Stop
from velodyne_eval.ros.live.live_movers import PREFIX
from velodyne_eval.ros.transport.graph import IDENTITY_SERVICE, POLL_WALL_S, REPEAT_PARAMETER, absolute
from velodyne_eval.ros.transport.messages import SCAN_TYPES, ScanWriter, make_pose, make_transform, planar
from velodyne_eval.sim import drive
from velodyne_eval.sim.lidar import CLOUD_RANGE_M, Lidar
from velodyne_eval.task.contract import ONLY_SLOT, Scenario
from velodyne_eval.task.profile import MAX_MOVERS
from velodyne_eval.task.randomness import noise_keys, scramble
from velodyne_eval.task.task import Task

_COMMAND_WAIT_WALL_S, _PAUSE_WAIT_WALL_S = 1.0, 0.05


class SimulatorServer:
    """With a real-time factor it runs as Gazebo does. With 0 it is in lockstep: each unpause waits for a new command,
    advances one scan and pauses again, so a run is as fast as it can be and repeats exactly."""

    def __init__(self, task: Task, seed: int, real_time_factor: float) -> None:
        self._task, self._seed, self._real_time_factor = task, seed, real_time_factor
        self._drive, self._lidar = drive.Drive(task), Lidar(task)
        self._writer = ScanWriter(task.profile, self._lidar.azimuths_rad, self._lidar.elevations_rad, CLOUD_RANGE_M)
        self._state = threading.Condition()
        self.robot = np.zeros((1, drive.COLUMNS))
        self.ticks = 0
        self._discs: dict[str, list[float]] = {}  # x, y and radius of each mover.
        self._command, self._command_is_new = np.zeros((1, 2)), False
        self._running, self._just_unpaused = threading.Event(), False
        if real_time_factor:
            self._running.set()
        self.reset_world(None)
        # Load the kernels now, so that the first caller does not wait for them.
        self._drive.advance(self.robot, ONLY_SLOT, self._command, self._boxes, 1)
        self._lidar.scan(self.robot[0, :3], self._boxes[0], 0)

    def advertise(self) -> None:
        """Topics first, so that a program that waits for the services finds everything."""
        profile = self._task.profile

        def publisher(topic: str, kind: Any, queue_size: int = 50) -> Any:
            return rospy.Publisher(absolute(topic), kind, queue_size=queue_size, tcp_nodelay=True)

        self._clock, self._frames = publisher("/clock", Clock), publisher("/tf", TFMessage)
        self._odometry = publisher(profile.odom_topic, Odometry)
        self._scans = publisher(profile.scan_topic, SCAN_TYPES[profile.scan_type], queue_size=1)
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

    def _serve(self, name: str, kind: Any, handler: Any) -> None:
        rospy.Service(absolute(name), kind, handler)

    def spin(self, stop: Stop) -> None:
        while not (stop.reason or rospy.is_shutdown()):
            if not self._running.wait(POLL_WALL_S):
                continue
            began = time.monotonic()
            with self._state:
                if self._running.is_set():
                    self._advance(1)
                if self._just_unpaused and self.ticks % self._drive.ticks_per_step == 0:
                    # At a high factor the next scan would be out before a caller who steps by scans could pause.
                    self._just_unpaused = False
                    if self._real_time_factor > 2 and self._state.wait_for(self._was_paused, _PAUSE_WAIT_WALL_S):
                        continue
            # A machine that cannot keep up runs slower. It never sprints to catch up, or shuts callers out.
            time.sleep(max(began + self._drive.tick_s / self._real_time_factor - time.monotonic(), 5e-4))

    def _was_paused(self) -> bool:
        return self._just_unpaused or not self._running.is_set()

    def take_command(self, twist: Twist) -> None:
        with self._state:
            if math.isfinite(twist.linear.x + twist.angular.z):
                self._command, self._command_is_new = np.array([[twist.linear.x, twist.angular.z]]), True
                self._state.notify_all()

    def pause(self, _: Any) -> Any:
        with self._state:
            self._running.clear()
            self._state.notify_all()
        return ()

    def unpause(self, _: Any) -> Any:
        with self._state:
            if self._real_time_factor:
                self._just_unpaused = True
                self._running.set()
            else:
                self._state.wait_for(lambda: self._command_is_new, _COMMAND_WAIT_WALL_S)
                self._command_is_new = False
                self._advance(self._drive.ticks_per_step)
        return ()

    def reset_world(self, _: Any) -> Any:
        with self._state:
            self._boxes = self._task.box_poses([Scenario((0, 0, 0), (0, 0))])
            self._command = np.zeros((1, 2))
            self._put_robot((0.0, 0.0, 0.0))
        return ()

    def place(self, state: ModelState) -> tuple[bool, str]:
        pose, boxes = planar(state.pose), self._task.box_models
        if state.reference_frame.strip("/") not in ("", "world", "map") or not all(map(math.isfinite, pose)):
            return False, "the pose must be finite and in the world's frame"
        is_robot = state.model_name == self._task.profile.robot_model
        repeat = int(rospy.get_param(REPEAT_PARAMETER, 0)) if is_robot else 0
        with self._state:
            if is_robot:
                self._put_robot(pose, repeat)
            elif state.model_name in self._discs:
                self._discs[state.model_name][:2] = pose[:2]
            elif state.model_name in boxes:
                self._boxes[0, boxes.index(state.model_name)] = pose
                self.robot[0, drive.ROOM] = 0
            else:
                return False, "it is fixed" if state.model_name in self._task.world.models else "it does not exist"
        return True, "placed"

    def spawn(self, request: Any) -> tuple[bool, str]:
        radius = re.search(r"<cylinder><radius>(\d+\.\d+)</radius>", request.model_xml)
        with self._state:
            if not (radius and request.model_name.startswith(PREFIX)) or len(self._discs) >= MAX_MOVERS:
                return False, f"only the evaluator's movers can be added, and at most {MAX_MOVERS}"
            self._discs[request.model_name] = [*planar(request.initial_pose)[:2], float(radius[1])]
        return True, "added"

    def delete(self, request: Any) -> tuple[bool, str]:
        with self._state:
            return (True, "removed") if self._discs.pop(request.model_name, None) else (False, "it is no mover")

    def world_properties(self, _: Any) -> Any:
        names = list(dict.fromkeys([*self._task.world.models, self._task.profile.robot_model, *self._discs]))
        return self._now().to_sec(), names, False, True, ""

    def publish_odometry(self, odometry: Odometry) -> None:
        self._odometry.publish(odometry)

    def publish_scan(self, scan: Any) -> None:
        self._scans.publish(scan)

    def _put_robot(self, pose: tuple[float, float, float], repeat: int = 0) -> None:
        """As in Gazebo, wheels that are turning go on turning. A robot at rest keeps nothing of its past."""
        if np.abs(self.robot[0, [drive.LEFT, drive.RIGHT]]).max() < 0.05:
            self.robot[:] = 0
        self.robot[0, [drive.X, drive.Y, drive.YAW, drive.SPEED, drive.YAW_RATE, drive.ROOM]] = *pose, 0, 0, 0
        self._noise_key, self._scans_since_placed = noise_keys(self._seed, np.array([pose]), np.array([repeat])), 0

    def _now(self) -> Any:
        return rospy.Time(nsecs=self.ticks * round(self._drive.tick_s * 1e9))

    def _advance(self, ticks: int) -> None:
        (pose,) = self._drive.advance(self.robot, ONLY_SLOT, self._command, self._boxes, ticks)
        self.ticks += ticks
        now, (x, y, yaw) = self._now(), pose.tolist()
        self._clock.publish(Clock(now))
        odometry = Odometry(child_frame_id="base_link")
        odometry.header.stamp, odometry.header.frame_id, odometry.pose.pose = now, "odom", make_pose(x, y, yaw)
        twist = odometry.twist.twist
        twist.linear.x, twist.angular.z = self.robot[0, [drive.SPEED, drive.YAW_RATE]].tolist()
        self.publish_odometry(odometry)
        if self._frames.get_num_connections():
            profile = self._task.profile
            mount = make_pose(profile.lidar_forward_m, 0, 0, profile.lidar_height_m)
            links = ("odom", "base_link", odometry.pose.pose), ("base_link", "velodyne", mount)
            self._frames.publish(TFMessage([make_transform(now, *link) for link in links]))
        if self.ticks % self._drive.ticks_per_step == 0:
            self._scans_since_placed += 1
            key = int(scramble(self._noise_key, self._scans_since_placed)[0])
            discs = np.reshape(list(self._discs.values()), (-1, 3))
            scan = self._writer.write(self._lidar.scan(pose, self._boxes[0], key, discs))
            scan.header.stamp, scan.header.frame_id = now, "velodyne"
            self.publish_scan(scan)
