"""What a navigation stack needs beside the clock: the goal, odometry, tf and a LaserScan."""

from __future__ import annotations

import numpy as np
import rospy
from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Odometry
from sensor_msgs.msg import LaserScan
from tf2_msgs.msg import TFMessage

from velodyne_eval.ros.transport.graph import absolute
from velodyne_eval.ros.transport.messages import Scan, beam_sweep, lidar_mount, make_pose, make_transform, read_bins
from velodyne_eval.task.beams import lidar_period_s
from velodyne_eval.task.profile import Profile

MAP_FRAME = "map"
SCAN_FRAME = "eval_laser"
_BEAMS_PER_RAY = 2  # So that no ray falls between the beams and reads as empty.
_FEWEST_RAYS = 2
_MOST_RAYS = 1440


class ControllerFeed:
    """Publishes a controller's inputs, except for those that the simulator or the user's own nodes already do."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        rays = min(max(profile.lidar_beams // _BEAMS_PER_RAY, _FEWEST_RAYS), _MOST_RAYS)
        self._ray_profile = profile.model_copy(update={"bins": rays})  # Its bins are the rays through a cloud.
        self._last_scan: Scan | None = None
        self._their_frames: set[str] = set()
        self.goals = _publisher(profile.goal_topic, PoseStamped)
        self._frames = _publisher("/tf", TFMessage)
        self._scans: rospy.Publisher | None = None
        if absolute(profile.controller_scan_topic) != absolute(profile.scan_topic):
            self._scans = _publisher(profile.controller_scan_topic, LaserScan)
        self._odometry: rospy.Publisher | None = None
        if absolute(profile.controller_odom_topic) != absolute(profile.odom_topic):
            self._odometry = _publisher(profile.controller_odom_topic, Odometry)
        self._listeners = [rospy.Subscriber(topic, TFMessage, self._note_frames) for topic in ("/tf", "/tf_static")]

    def send_goal(self, x: float, y: float, yaw: float, odometry: Odometry) -> None:
        """Publish a goal, with the frame and the stamp of this odometry."""
        self.goals.publish(PoseStamped(odometry.header, make_pose(x, y, yaw)))

    def send_senses(self, scan: Scan | None, odometry: Odometry) -> None:
        """Publish the tf and the odometry of one step, and its LaserScan unless an earlier step had the same."""
        stamp = odometry.header.stamp
        self._send_frames(max(scan.header.stamp, stamp) if scan else stamp, odometry)
        if self._odometry:
            self._odometry.publish(odometry)
        if self._scans and scan and scan is not self._last_scan:
            self._scans.publish(self.level_scan(scan))
        self._last_scan = scan

    def level_scan(self, scan: Scan) -> LaserScan:
        """Return the controller's LaserScan, whose frame faces ahead: a laser's own beams, or rays through a cloud."""
        level_scan = self._own_beams(scan) if self._profile.scan_type == "LaserScan" else self._rays_through(scan)
        level_scan.angle_max = level_scan.angle_min + (len(level_scan.ranges) - 1) * level_scan.angle_increment
        level_scan.scan_time = lidar_period_s(self._profile)
        level_scan.header.stamp = scan.header.stamp
        level_scan.header.frame_id = SCAN_FRAME
        return level_scan

    def close(self) -> None:
        for topic in (*self._listeners, self.goals, self._frames, self._scans, self._odometry):
            if topic is not None:
                topic.unregister()

    def _send_frames(self, stamp: rospy.Time, odometry: Odometry) -> None:
        odometry_frame = odometry.header.frame_id.lstrip("/") or "odom"
        base_frame = odometry.child_frame_id.lstrip("/") or "base_link"
        links = [
            make_transform(stamp, MAP_FRAME, odometry_frame, make_pose(0, 0, 0)),
            make_transform(stamp, odometry_frame, base_frame, odometry.pose.pose),
            make_transform(stamp, base_frame, SCAN_FRAME, lidar_mount(self._profile)),
        ]
        not_ours = self._their_frames | {MAP_FRAME}  # Odometry may be in the map's frame, which has no parent.
        self._frames.publish(TFMessage([link for link in links if link.child_frame_id not in not_ours]))

    def _own_beams(self, scan: LaserScan) -> LaserScan:
        first_rad, increment_rad = beam_sweep(self._profile, scan)
        ranges = scan.ranges
        if increment_rad < 0:  # Many readers take the angles to rise.
            first_rad += increment_rad * (len(ranges) - 1)
            ranges = ranges[::-1]
        return LaserScan(
            angle_min=first_rad,
            angle_increment=abs(increment_rad),
            range_min=scan.range_min,
            range_max=scan.range_max,
            ranges=ranges,
        )

    def _rays_through(self, cloud: Scan) -> LaserScan:
        rays = self._ray_profile
        ranges_m = read_bins(rays, cloud)
        return LaserScan(
            angle_min=rays.begin_rad + rays.bin_rad / 2,
            angle_increment=rays.bin_rad,
            range_max=rays.max_range_m,
            ranges=np.where(ranges_m < rays.max_range_m, ranges_m, np.inf).tolist(),
        )

    def _note_frames(self, message: TFMessage) -> None:
        """Remember which frames another node gives a parent. The set is replaced, because another thread reads it."""
        if message._connection_header["callerid"] != rospy.get_name():
            frames = {link.child_frame_id.lstrip("/") for link in message.transforms}
            self._their_frames = self._their_frames | frames


def _publisher(topic: str, kind: type) -> rospy.Publisher:
    return rospy.Publisher(absolute(topic), kind, queue_size=10, tcp_nodelay=True)
