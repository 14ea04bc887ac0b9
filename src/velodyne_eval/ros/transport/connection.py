"""The connection to a live simulator: its newest messages, its services, and waits bounded by the wall clock."""

from __future__ import annotations

import itertools
import statistics
import threading
import time
from collections import deque
from typing import Any, Callable

import rospy
from gazebo_msgs.msg import ModelState
from gazebo_msgs.srv import DeleteModel, GetWorldProperties, SetModelState, SpawnModel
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
from velodyne_eval.ros.transport.messages import SCAN_TYPES, make_pose
from velodyne_eval.task.profile import Profile

_BUFFER_BYTES = 1 << 24  # rospy hands over stale messages if one is larger than its buffer.


def stamp_s(message: Any) -> float:
    return float(message.header.stamp.to_sec())


class Connection:
    def __init__(self, profile: Profile, stall_wall_s: float, stop: Stop) -> None:
        self.profile, self.stall_wall_s, self.stop = profile, stall_wall_s, stop
        self.scans: deque[Any] = deque(maxlen=16)
        self.odometry: deque[Any] = deque(maxlen=256)
        self.clock_s = 0.0
        self._fault: str | None = None
        self._repeat: int | None = None
        self._news = threading.Condition()
        self._caller = Caller()
        self._proxies: dict[str, Any] = {}
        self._commands = rospy.Publisher(absolute(profile.cmd_vel_topic), Twist, queue_size=10, tcp_nodelay=True)
        streams = (
            (profile.scan_topic, SCAN_TYPES[profile.scan_type], lambda scan: self._store(self.scans, scan)),
            (profile.odom_topic, Odometry, lambda odometry: self._store(self.odometry, odometry)),
            ("/clock", Clock, self._tick),
        )
        self._subscribers = [
            rospy.Subscriber(absolute(topic), kind, store, buff_size=_BUFFER_BYTES, tcp_nodelay=True)
            for topic, kind, store in streams
        ]

    @property
    def is_heard(self) -> bool:
        return bool(self._commands.get_num_connections())

    @property
    def scan_period_s(self) -> float:
        with self._news:
            stamps = [stamp_s(scan) for scan in self.scans]
        gaps = [later - earlier for earlier, later in zip(stamps, stamps[1:]) if later > earlier]
        return statistics.median_low(gaps) if gaps else self.profile.step_s

    @property
    def now_s(self) -> float:
        """The newest time that anything has come with. While the simulator is paused, that is its time."""
        with self._news:
            return max([self.clock_s, *(stamp_s(stream[-1]) for stream in (self.scans, self.odometry) if stream)])

    def simulator_is_gone(self) -> bool:
        """Whether the simulator's node has ended, with or without its master. A frozen one is not gone."""
        try:
            return provider(self.profile.unpause_service) is None
        except LateAnswer:
            return False
        except SimulatorFault:
            return True

    def odometry_after(self, time_s: float) -> list[Any]:
        with self._news:
            return list(itertools.takewhile(lambda each: stamp_s(each) > time_s, reversed(self.odometry)))[::-1]

    def command(self, linear_m_s: float, angular_rad_s: float) -> None:
        twist = Twist()
        twist.linear.x, twist.angular.z = linear_m_s, angular_rad_s
        self._commands.publish(twist)

    def pause(self) -> None:
        self._call(self.profile.pause_service, Empty)

    def unpause(self) -> None:
        self._call(self.profile.unpause_service, Empty)

    def reset_world(self) -> None:
        self._call(self.profile.reset_service, Empty)

    def announce_repeat(self, repeat: int) -> None:
        """The built-in simulator seeds its noise by the start, and must be told when that is a repeat."""
        if repeat != self._repeat:
            ask_master("setParam", REPEAT_PARAMETER, repeat)
            self._repeat = repeat

    def world_properties(self) -> Any:
        return self._call(self.profile.models_service, GetWorldProperties)

    def place(self, model: str, x: float, y: float, yaw: float, z: float) -> None:
        state = ModelState(model_name=model, pose=make_pose(x, y, yaw, z), reference_frame="world")
        answer = self._call(self.profile.placement_service, SetModelState, state)
        if not answer.success:
            raise SimulatorFault(f"The simulator cannot place the model {model}: {answer.status_message}.")

    def spawn(self, model: str, sdf: str, x: float, y: float, z: float) -> None:
        answer = self._call(self.profile.spawn_model, SpawnModel, model, sdf, "", make_pose(x, y, 0, z), "world")
        if not answer.success:
            raise SimulatorFault(f"The simulator cannot add the model {model}: {answer.status_message}.")

    def delete(self, model: str) -> None:
        """It is no fault if the model has gone already."""
        self._call(self.profile.delete_model, DeleteModel, model)

    def wait(self, find: Callable[[], Any], timeout_wall_s: float) -> Any:
        """The first thing that `find` returns, looking whenever a message arrives; None if time runs out."""
        ends_at = time.monotonic() + timeout_wall_s
        with self._news:
            while True:
                self.stop.check()
                if self._fault:
                    raise SimulatorFault(self._fault)
                found = find()
                if found or time.monotonic() > ends_at:
                    return found or None
                self._news.wait(POLL_WALL_S)

    def forget(self) -> None:
        """Start afresh, as after a simulator has been restarted."""
        with self._news:
            self.scans.clear()
            self.odometry.clear()
            self._fault, self.clock_s = None, 0.0

    def close(self) -> None:
        for connection in (*self._subscribers, self._commands):
            connection.unregister()
        for proxy in self._proxies.values():
            proxy.close()
        self._caller.close()

    def _call(self, service: str, kind: Any, *request: Any) -> Any:
        """A connection is kept only while it works: a persistent proxy never reconnects."""
        proxy = self._proxies.pop(service, None) or rospy.ServiceProxy(absolute(service), kind, persistent=True)
        try:
            answer = self._caller.call(f"The service {service}", lambda: proxy(*request), self.stall_wall_s, self.stop)
        except SimulatorFault as error:
            if isinstance(error, LateAnswer) or not self.simulator_is_gone():
                raise
            raise SimulatorFault(f"The simulator is gone. {error}") from error
        self._proxies[service] = proxy
        return answer

    def _store(self, stream: deque[Any], message: Any) -> None:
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
