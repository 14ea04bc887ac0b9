"""Robots with known values, and the bags that they record. Nothing here uses the product's own drives."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any, Iterable, Iterator, NamedTuple, Sequence, Tuple

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from scipy.spatial.transform import Rotation

Fields = Any  # Any: a message, as nested dicts of the fields that are not zero.
Entry = Tuple[float, str, str, Fields]  # The bag's time, a topic, its type and a message.

TICK_S = 0.002
REST_S = 3.0  # Before the first command that moves the robot.
_START_S = 1_700_000_000
_TF = "tf2_msgs/msg/TFMessage"


class Robot(NamedTuple):
    """A robot's true values. Pairs are linear and angular."""

    delay_s: float = 0.0
    lags_s: tuple[float, float] = (0.0, 0.0)
    gains: tuple[float, float] = (1.0, 1.0)
    speed_limits: tuple[float, float] = (math.inf, math.inf)
    joint_limits: tuple[float, float] = (math.inf, math.inf)  # Each, alone, takes a wheel to its limit.
    accelerations: tuple[float, float] = (math.inf, math.inf)
    ramps_first: bool = False  # Otherwise the ramp follows the lag.
    turn_sign: int = 1
    timeout_s: float = math.inf
    noise: float = 0.0  # 1 is 2 mm and 2 mrad on each pose, rounding to 1 of each, and slip of 3%.
    lidar_place_m: tuple[float, float, float] = (0.1, -0.02, 0.25)
    lidar_rpy_rad: tuple[float, float, float] = (0.0, 0.0, 0.0)


def varied_commands(rng: np.random.Generator, duration_s: float, tops: Sequence[float], every_s: float) -> np.ndarray:
    """Return rows of time, speed and turn rate. They come unevenly or, if `every_s` is 0, only when they change."""
    rows = [(0.5, 0.0, 0.0)]
    start_s = REST_S
    while start_s < duration_s:
        end_s = min(start_s + rng.uniform(0.8, 3.5), duration_s)
        linear, angular = rng.uniform(-1, 1, 2) * tops * (rng.random(2) < 0.8)
        time_s = start_s
        while time_s < end_s:
            rows.append((time_s, linear, angular))
            time_s += every_s * rng.uniform(0.5, 1.5) or math.inf
        start_s = end_s
    return np.array(rows)


def true_speeds(robot: Robot, commands: np.ndarray, duration_s: float) -> np.ndarray:
    """Return the speed and the turn rate in each tick, by small plain steps."""
    times_s = (np.arange(round(duration_s / TICK_S)) + 0.5) * TICK_S - robot.delay_s
    latest = np.searchsorted(commands[:, 0], times_s) - 1
    is_held = (latest >= 0) & (times_s - commands[latest, 0] < robot.timeout_s)
    wanted = commands[latest, 1:] * is_held[:, None] * robot.gains
    wanted /= np.maximum(np.abs(wanted / robot.joint_limits).sum(axis=1, keepdims=True), 1)
    speeds = []
    for axis in range(2):
        limit = robot.speed_limits[axis]
        targets = np.clip(wanted[:, axis], -limit, limit).tolist()
        lag = (min(1.0, TICK_S / max(robot.lags_s[axis], TICK_S)), math.inf)
        ramp = (1.0, robot.accelerations[axis] * TICK_S)
        for share, most in (ramp, lag) if robot.ramps_first else (lag, ramp):
            targets = list(_following(targets, share, most))
        speeds.append(targets)
    return np.array(speeds).T * (1, robot.turn_sign)


def _following(targets: Iterable[float], share: float, most: float) -> Iterator[float]:
    value = 0.0
    for target in targets:
        value += max(-most, min(most, (target - value) * share))
        yield value


def drive_entries(robot: Robot, commands: np.ndarray, speeds: np.ndarray, rng: np.random.Generator) -> list[Entry]:
    """Return the commands, and odometry at 20 Hz that arrives a little late and has no twist."""
    knots = np.arange(0, len(speeds), round(0.2 / TICK_S))
    slips = [np.interp(np.arange(len(speeds)), knots, rng.normal(0, 0.03, len(knots))) for _ in range(2)]
    moves = speeds * TICK_S * (1 + robot.noise * np.transpose(slips))
    yaws = np.cumsum(moves[:, 1])
    poses = np.column_stack([np.cumsum(moves[:, 0] * np.cos(yaws)), np.cumsum(moves[:, 0] * np.sin(yaws)), yaws])
    if robot.noise:
        grain = robot.noise / 1000
        poses = np.rint(rng.normal(poses, 2 * grain) / grain) * grain
    entries: list[Entry] = [
        (time_s, "/cmd_vel", "geometry_msgs/msg/Twist", {"linear": {"x": linear}, "angular": {"z": angular}})
        for time_s, linear, angular in commands
    ]
    for tick in range(0, len(poses), round(0.05 / TICK_S)):
        x, y, yaw = poses[tick]
        time_s = (tick + 1) * TICK_S
        pose = {"position": {"x": x, "y": y}, "orientation": {"z": math.sin(yaw / 2), "w": math.cos(yaw / 2)}}
        fields = {"header": header(time_s, "odom"), "child_frame_id": "base_link", "pose": {"pose": pose}}
        entries.append((time_s + rng.exponential(0.003), "/odom", "nav_msgs/msg/Odometry", fields))
    return entries


def lidar_entries(robot: Robot, rng: np.random.Generator) -> list[Entry]:
    """Return transforms, and scans at rest: 100 beams from -1 rad, 0.03 rad apart, at 8 Hz, with 15 mm of noise."""
    forward_m, left_m, height_m = robot.lidar_place_m
    links = [
        link("base_footprint", "base_link", (0, 0, 0.05)),
        link("base_link", "mast", (forward_m, 0, 0.1), (0, 0, robot.lidar_rpy_rad[2])),
    ]
    aside_m = Rotation.from_euler("z", -robot.lidar_rpy_rad[2]).apply([0, left_m, height_m - 0.15])
    on_mast = link("/mast", "/laser", aside_m, (*robot.lidar_rpy_rad[:2], 0))
    entries: list[Entry] = [(0.0, "/tf_static", _TF, {"transforms": links})]
    layout = {"angle_min": -1.0, "angle_max": 2.0, "angle_increment": 0.03, "range_min": 0.15, "range_max": 8.0}
    for time_s in np.arange(0, REST_S, 1 / 8):
        ranges_m = np.round(rng.normal(np.linspace(1, 5, 100), 0.015), 3).astype(np.float32)
        ranges_m[:4] = 0, np.inf, -np.inf, np.nan
        scan = {"header": header(time_s, "laser"), "ranges": ranges_m, **layout}
        entries.append((time_s, "/scan", "sensor_msgs/msg/LaserScan", scan))
        entries.append((time_s, "/tf", _TF, {"transforms": [on_mast]}))
    return entries


def header(time_s: float, frame: str) -> Fields:
    """Return a header whose stamp is by another clock than the bag's."""
    return {"stamp": {"sec": 1000 + int(time_s), "nanosec": int(time_s % 1 * 1e9)}, "frame_id": frame}


def link(parent: str, child: str, place_m: Iterable[float], rpy_rad: Sequence[float] = (0, 0, 0)) -> Fields:
    """Return one transform."""
    turn = dict(zip("xyzw", Rotation.from_euler("xyz", rpy_rad).as_quat()))
    transform = {"translation": dict(zip("xyz", place_m)), "rotation": turn}
    return {"header": header(0, parent), "child_frame_id": child, "transform": transform}


def write_bag(path: Path, entries: Iterable[Entry], storage: str = "ros1") -> Path:
    """Write a bag. `storage` is ros1, bz2, lz4, sqlite3 or mcap."""
    is_ros_1 = storage in ("ros1", "bz2", "lz4")
    types = get_typestore(Stores.ROS1_NOETIC if is_ros_1 else Stores.ROS2_HUMBLE)
    writer: Any  # Any: the two writers share their methods, but no base class.
    if is_ros_1:
        types.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", _TF))
        writer = rosbag1.Writer(path)
        if storage != "ros1":
            writer.set_compression(rosbag1.Writer.CompressionFormat[storage.upper()])
    else:
        writer = rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[storage.upper()])
    serialise = types.serialize_ros1 if is_ros_1 else types.serialize_cdr

    def message(kind: str, fields: Fields) -> object:
        values = {name: value(field, fields.get(name)) for name, field in types.fielddefs[kind][1]}
        return types.types[kind](**values)

    def value(field: Fields, given: Fields) -> Fields:
        node, detail = field
        if node.name == "NAME":
            return message(detail, given or {})
        if node.name == "BASE":
            return given or ("" if detail[0] == "string" else 0)
        item, length = detail
        if item[0].name == "NAME":
            return [message(item[1], fields) for fields in given or ()]
        return np.zeros(length, item[1][0]) if given is None else given

    connections = {}
    with writer:
        for time_s, topic, kind, fields in sorted(entries, key=lambda entry: entry[0]):
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, kind, typestore=types)
            time_ns = _START_S * 10**9 + round(time_s * 1e9)
            writer.write(connections[topic], time_ns, serialise(message(kind, fields), kind))
    return path
