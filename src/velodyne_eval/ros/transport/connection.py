"""The connection to a live simulator: its newest messages, its services, and waits bounded by the wall clock."""

from __future__ import annotations

import math
import statistics
import threading
import time
from collections import deque
from functools import partial
from typing import Callable, TypeVar

import rospy
from gazebo_msgs.msg import ModelState
from gazebo_msgs.srv import DeleteModel, GetWorldProperties, GetWorldPropertiesResponse, SetModelState, SpawnModel
from geometry_msgs.msg import Twist
from nav_msgs.msg import Odometry
from rosgraph_msgs.msg import Clock
from std_srvs.srv import Empty

from velodyne_eval.errors import SimulatorFault
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.ros.transport.graph import (
    POLL_WALL_S,
    REPEAT_PARAMETER,
    Caller,
    LateAnswer,
    absolute,
    ask_master,
    provider,
)
from velodyne_eval.ros.transport.messages import SCAN_TYPES, Scan, make_pose
from velodyne_eval.task.profile import Profile

ODOMETRY_LAG_S = 0.025  # Odometry comes every 0.02 s, so some reading this near to the scan is already on its way.
INSTANT_S = 1e-6  # Less than lies between any two stamps, so adding it turns "from" into "after".
_BUFFER_BYTES = 1 << 24  # rospy hands over stale messages if one is larger than its buffer.
_SCANS_KEPT = 16
_ODOMETRY_KEPT = 256

Found = TypeVar("Found")


def stamp_s(message: Scan | Odometry) -> float:
    """Return the simulated time that a message is stamped with."""
    return float(message.header.stamp.to_sec())


class Connection:
    """The topics and services of a simulator or a robot, under a profile's names.

    A service that fails, or takes longer than `stall_wall_s`, raises `SimulatorFault`. Every wait heeds `stop`.
    """

    def __init__(self, profile: Profile, stall_wall_s: float, stop: Stop) -> None:
        self.profile = profile
        self.stall_wall_s = stall_wall_s
        self.stop = stop
        self.scans: deque[Scan] = deque(maxlen=_SCANS_KEPT)
        self.odometry: deque[Odometry] = deque(maxlen=_ODOMETRY_KEPT)
        self.clock_s = 0.0
        self._fault: str | None = None
        self._announced_repeat: int | None = None
        self._news = threading.Condition()
        self._caller = Caller()
        self._proxies: dict[str, rospy.ServiceProxy] = {}
        self._commands = rospy.Publisher(absolute(profile.cmd_vel_topic), Twist, queue_size=10, tcp_nodelay=True)
        self._subscribers = [
            _subscribe(profile.scan_topic, SCAN_TYPES[profile.scan_type], partial(self._store, self.scans)),
            _subscribe(profile.odom_topic, Odometry, partial(self._store, self.odometry)),
            _subscribe("/clock", Clock, self._tick),
        ]

    @property
    def is_heard(self) -> bool:
        """Whether anything subscribes to our commands."""
        return bool(self._commands.get_num_connections())

    @property
    def scan_period_s(self) -> float:
        """The usual simulated time between the latest scans, or the profile's step until two have come."""
        with self._news:
            stamps = [stamp_s(scan) for scan in self.scans]
        gaps = [later - earlier for earlier, later in zip(stamps, stamps[1:]) if later > earlier]
        return statistics.median_low(gaps) if gaps else self.profile.step_s

    @property
    def newest_scan_s(self) -> float:
        """The stamp of the newest scan, or minus infinity if none has come."""
        return stamp_s(self.scans[-1]) if self.scans else -math.inf

    @property
    def newest_odometry_s(self) -> float:
        """The stamp of the newest odometry, or minus infinity if none has come."""
        return stamp_s(self.odometry[-1]) if self.odometry else -math.inf

    @property
    def now_s(self) -> float:
        """The newest time that anything has come with. While the simulator is paused, that is its time."""
        with self._news:
            return max(self.clock_s, self.newest_scan_s, self.newest_odometry_s)

    def simulator_is_gone(self) -> bool:
        """Whether the simulator's node has ended, with or without its master. A frozen one is not gone."""
        try:
            return provider(self.profile.unpause_service) is None
        except LateAnswer:
            return False
        except SimulatorFault:
            return True

    def odometry_after(self, time_s: float) -> list[Odometry]:
        """Return the odometry that is stamped later than this time, the oldest first."""
        newest_first = []
        with self._news:
            for odometry in reversed(self.odometry):
                if stamp_s(odometry) <= time_s:
                    break
                newest_first.append(odometry)
        return newest_first[::-1]

    def odometry_at(self, scan_s: float) -> Odometry:
        """Return the newest odometry that still belongs with a scan, however far the simulator has run on since.

        If none is that near to the scan, return the newest of all.
        """
        with self._news:
            self._check()
            for odometry in reversed(self.odometry):
                if scan_s - ODOMETRY_LAG_S <= stamp_s(odometry) <= scan_s + ODOMETRY_LAG_S:
                    return odometry
            return self.odometry[-1]

    def command(self, linear_m_s: float, angular_rad_s: float) -> None:
        """Publish a velocity command, which holds until the next."""
        twist = Twist()
        twist.linear.x = linear_m_s
        twist.angular.z = angular_rad_s
        self._commands.publish(twist)

    def pause(self) -> None:
        self._call(self.profile.pause_service, Empty)

    def unpause(self) -> None:
        self._call(self.profile.unpause_service, Empty)

    def reset_world(self) -> None:
        self._call(self.profile.reset_service, Empty)

    def announce_repeat(self, repeat: int) -> None:
        """Tell the built-in simulator which repeat of a start comes next, because it seeds its noise by the two."""
        if repeat != self._announced_repeat:
            ask_master("setParam", REPEAT_PARAMETER, repeat)
            self._announced_repeat = repeat

    def world_properties(self) -> GetWorldPropertiesResponse:
        """Ask the simulator for its time and the names of its models."""
        return self._call(self.profile.models_service, GetWorldProperties)

    def place(self, model: str, x: float, y: float, yaw: float, z: float) -> None:
        """Teleport a model to a pose in the world's frame."""
        state = ModelState(model_name=model, pose=make_pose(x, y, yaw, z), reference_frame="world")
        answer = self._call(self.profile.placement_service, SetModelState, state)
        if not answer.success:
            raise SimulatorFault(f"The simulator cannot place the model {model}: {answer.status_message}.")

    def spawn(self, model: str, sdf: str, x: float, y: float, z: float) -> None:
        """Add a model to the world, from its SDF text."""
        answer = self._call(self.profile.spawn_model, SpawnModel, model, sdf, "", make_pose(x, y, 0, z), "world")
        if not answer.success:
            raise SimulatorFault(f"The simulator cannot add the model {model}: {answer.status_message}.")

    def delete(self, model: str) -> None:
        """Remove a model from the world. It is no fault if the model has gone already."""
        self._call(self.profile.delete_model, DeleteModel, model)

    def wait(self, find: Callable[[], Found | None], timeout_wall_s: float) -> Found | None:
        """Call `find` whenever a message arrives, and return its first true result, or None if time runs out."""
        ends_at = time.monotonic() + timeout_wall_s
        with self._news:
            while True:
                self._check()
                result = find()
                if result:
                    return result
                if time.monotonic() > ends_at:
                    return None
                self._news.wait(POLL_WALL_S)

    def forget(self) -> None:
        """Drop every message that has come, as is needed after a simulator has been restarted."""
        with self._news:
            self.scans.clear()
            self.odometry.clear()
            self._fault = None
            self.clock_s = 0.0

    def close(self) -> None:
        for connection in (*self._subscribers, self._commands):
            connection.unregister()
        for proxy in self._proxies.values():
            proxy.close()
        self._caller.close()

    def _check(self) -> None:
        """Raise if the run must stop, or if a callback has noted a fault."""
        self.stop.check()
        if self._fault:
            raise SimulatorFault(self._fault)

    def _call(self, service: str, kind: type, *request: object) -> rospy.Message:
        """Call a service. Its proxy is kept only while it works, because a persistent one never reconnects."""
        proxy = self._proxies.pop(service, None) or rospy.ServiceProxy(absolute(service), kind, persistent=True)
        try:
            answer = self._caller.call(f"The service {service}", lambda: proxy(*request), self.stall_wall_s, self.stop)
        except SimulatorFault as error:
            if isinstance(error, LateAnswer) or not self.simulator_is_gone():
                raise
            raise SimulatorFault(f"The simulator is gone. {error}") from error
        self._proxies[service] = proxy
        return answer

    def _store(self, stream: deque[Scan | Odometry], message: Scan | Odometry) -> None:
        with self._news:
            if stream:
                self._note_time(stamp_s(stream[-1]), stamp_s(message))
            stream.append(message)
            self._news.notify_all()

    def _tick(self, message: Clock) -> None:
        self._note_time(self.clock_s, message.clock.to_sec())
        self.clock_s = message.clock.to_sec()

    def _note_time(self, before_s: float, now_s: float) -> None:
        if now_s < before_s:  # rospy swallows an exception in a callback, so the next wait raises it.
            self._fault = f"The simulator's clock ran backwards, from {before_s:.3f} s to {now_s:.3f} s."


def _subscribe(topic: str, kind: type, callback: Callable[[rospy.Message], None]) -> rospy.Subscriber:
    return rospy.Subscriber(absolute(topic), kind, callback, buff_size=_BUFFER_BYTES, tcp_nodelay=True)
