"""What a navigation stack needs beside the clock: the goal, odometry, tf and a LaserScan."""

from __future__ import annotations

from typing import Any

import numpy as np
import rospy
from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Odometry
from sensor_msgs.msg import LaserScan
from tf2_msgs.msg import TFMessage

from velodyne_eval.ros.transport.graph import absolute
from velodyne_eval.ros.transport.messages import make_pose, make_transform, read_bins
from velodyne_eval.task.profile import Profile

MAP_FRAME, SCAN_FRAME = "map", "eval_laser"


class ControllerFeed:
    """Whatever the simulator or the user's own nodes already publish is left to them."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._their_frames: set[str] = set()
        # Two beams to a ray, so that none falls between the beams and reads as empty.
        self._rays = profile.changed(bins=min(max(profile.lidar_beams // 2, 2), 1440))
        self.goals = _publisher(profile.goal_topic, PoseStamped)
        self._frames = _publisher("/tf", TFMessage)
        self._scans = self._odometry = None
        if absolute(profile.controller_scan_topic) != absolute(profile.scan_topic):
            self._scans = _publisher(profile.controller_scan_topic, LaserScan)
        if absolute(profile.controller_odom_topic) != absolute(profile.odom_topic):
            self._odometry = _publisher(profile.controller_odom_topic, Odometry)
        self._listeners = [rospy.Subscriber(topic, TFMessage, self._note_frames) for topic in ("/tf", "/tf_static")]

    def send_goal(self, x: float, y: float, yaw: float, odometry: Odometry) -> None:
        self.goals.publish(PoseStamped(odometry.header, make_pose(x, y, yaw)))

    def send_senses(self, scan: Any, odometry: Odometry) -> None:
        profile, stamp = self._profile, max(scan.header.stamp, odometry.header.stamp)
        world, base = odometry.header.frame_id.lstrip("/") or "odom", odometry.child_frame_id.lstrip("/") or "base_link"
        mount = make_pose(profile.lidar_forward_m, 0, 0, profile.lidar_height_m)
        links = (MAP_FRAME, world, make_pose(0, 0, 0)), (world, base, odometry.pose.pose), (base, SCAN_FRAME, mount)
        ours = [link for link in links if link[1] not in (*self._their_frames, MAP_FRAME)]
        self._frames.publish(TFMessage([make_transform(stamp, *link) for link in ours]))
        if self._odometry:
            self._odometry.publish(odometry)
        if self._scans:
            self._scans.publish(self._level(scan))

    def close(self) -> None:
        for connection in filter(None, (*self._listeners, self.goals, self._frames, self._scans, self._odometry)):
            connection.unregister()

    def _level(self, scan: Any) -> LaserScan:
        rays, bins_m = self._rays, read_bins(self._rays, scan)
        first_rad = rays.begin_rad + rays.bin_rad / 2
        level = LaserScan(angle_min=first_rad, angle_max=first_rad + (rays.bins - 1) * rays.bin_rad)
        level.header.stamp, level.header.frame_id = scan.header.stamp, SCAN_FRAME
        level.angle_increment, level.scan_time, level.range_max = rays.bin_rad, rays.step_s, rays.max_range_m
        level.ranges = np.where(bins_m < rays.max_range_m, bins_m, np.inf).tolist()
        return level

    def _note_frames(self, message: TFMessage) -> None:
        if message._connection_header["callerid"] != rospy.get_name():
            self._their_frames = self._their_frames | {each.child_frame_id.lstrip("/") for each in message.transforms}


def _publisher(topic: str, kind: Any) -> Any:
    return rospy.Publisher(absolute(topic), kind, queue_size=10, tcp_nodelay=True)
