"""Read the numbers that calibration needs from a bag, in one pass."""

from __future__ import annotations

import math
from array import array
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from velodyne_eval.calibration.bag_file import Bag, Message, open_bag
from velodyne_eval.calibration.frames import Frames
from velodyne_eval.calibration.scans import Clouds, LaserScans
from velodyne_eval.calibration.topics import TopicNames, Topics, choose_topics
from velodyne_eval.errors import InputError
from velodyne_eval.task.tf_tree import frame_name

MAX_DURATION_S = 7200
MAX_MESSAGES = 5_000_000  # On the topics that are read.

# `time_s` is the bag's own clock, and `stamp_s` the clock of the message's sender.
COMMAND = np.dtype([(name, float) for name in ("time_s", "linear", "angular", "sideways")])
ODOMETRY = np.dtype([(name, float) for name in ("time_s", "stamp_s", "x", "y", "yaw", "linear", "angular")])
SCAN_TIME = np.dtype([(name, float) for name in ("time_s", "stamp_s")])


@dataclass(frozen=True)
class Recording:
    """A bag's commands and odometry, in order of time, with a summary of its scans and transforms."""

    path: Path
    duration_s: float
    topics: Topics
    commands: np.ndarray  # Of `COMMAND`.
    odometry: np.ndarray  # Of `ODOMETRY`.
    scan_times: np.ndarray  # Of `SCAN_TIME`.
    scans: LaserScans | Clouds
    frames: Frames
    base_frame: str  # Odometry's child frame.
    scan_frame: str


def read_recording(path: Path, names: TopicNames) -> Recording:
    """Read a bag, or raise `InputError` if it is unsound, too long, or lacks commands or odometry."""
    with open_bag(path) as bag:
        topics = choose_topics(bag.topics, names)
        count = sum(topic.messages for topic in topics.all)
        if bag.duration_s > MAX_DURATION_S or count > MAX_MESSAGES:
            raise InputError(
                f"{bag.path} lasts {bag.duration_s:,.0f} s and has {count:,} messages to read, but the limits are "
                f"{MAX_DURATION_S:,} s and {MAX_MESSAGES:,}. A few minutes are enough: cut them out with "
                "`rosbag filter` or `ros2 bag convert`."
            )
        return _read(bag, topics)


def _read(bag: Bag, topics: Topics) -> Recording:
    commands = array("d")
    odometry = array("d")
    scan_times = array("d")
    scans = Clouds(topics.scan.messages) if topics.scan and topics.scan.kind == "PointCloud2" else LaserScans()
    frames = Frames()
    base_frame = ""
    scan_frame = ""
    for topic, time_s, message in bag.messages(topics.all):
        if topic == topics.cmd_vel:
            twist = message.twist if topic.kind == "TwistStamped" else message
            commands.extend((time_s, twist.linear.x, twist.angular.z, twist.linear.y))
        elif topic == topics.odom:
            odometry.extend((time_s, _stamp_s(message), *_pose_and_speeds(message)))
            base_frame = message.child_frame_id
        elif topic == topics.scan:
            scan_times.extend((time_s, _stamp_s(message)))
            scans.add(message)
            scan_frame = message.header.frame_id
        else:
            frames.add(message, is_static=topic.name.endswith("tf_static"))
    return Recording(
        path=bag.path,
        duration_s=bag.duration_s,
        topics=topics,
        commands=_sound_rows(commands, COMMAND, ("linear", "angular"), topics.cmd_vel.name),
        odometry=_sound_rows(odometry, ODOMETRY, ("x", "y", "yaw"), topics.odom.name),
        scan_times=np.array(scan_times).view(SCAN_TIME),
        scans=scans,
        frames=frames,
        base_frame=frame_name(base_frame),
        scan_frame=frame_name(scan_frame),
    )


def _stamp_s(message: Message) -> float:
    return float(message.header.stamp.sec + message.header.stamp.nanosec / 1e9)


def _pose_and_speeds(message: Message) -> tuple[float, ...]:
    position = message.pose.pose.position
    q = message.pose.pose.orientation
    yaw = math.atan2(2 * (q.w * q.z + q.x * q.y), q.w * q.w + q.x * q.x - q.y * q.y - q.z * q.z)
    return position.x, position.y, yaw, message.twist.twist.linear.x, message.twist.twist.angular.z


def _sound_rows(values: array[float], kind: np.dtype, needed: tuple[str, ...], topic: str) -> np.ndarray:
    """Return the rows whose needed values are finite, in order of time."""
    rows = np.array(values).view(kind)
    rows = rows[np.all([np.isfinite(rows[name]) for name in needed], axis=0)]
    if not len(rows):
        raise InputError(f"No message on {topic} is sound: each has a NaN or an infinite value. Choose another topic.")
    return rows[np.argsort(rows["time_s"], kind="stable")]
