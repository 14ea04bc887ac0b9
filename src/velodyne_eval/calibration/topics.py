"""Choose a bag's topics of commands, odometry and scans."""

from __future__ import annotations

from typing import NamedTuple, Sequence

from velodyne_eval.calibration.bag_file import Topic
from velodyne_eval.errors import InputError
from velodyne_eval.text import listing, printable

NO_TOPIC = "none"
_MOST_LISTED = 12


class TopicNames(NamedTuple):
    """The topics that the user has named. Any other is the bag's only one of its type."""

    cmd_vel: str | None = None
    odom: str | None = None
    scan: str | None = None


class Topics(NamedTuple):
    """The topics that are read."""

    cmd_vel: Topic
    odom: Topic
    scan: Topic | None
    tf: Sequence[Topic]

    @property
    def all(self) -> list[Topic]:
        """Every one of them. Without a scan, tf is of no use."""
        return [self.cmd_vel, self.odom, *([self.scan, *self.tf] if self.scan else [])]


class _Role(NamedTuple):
    content: str
    kinds: tuple[str, ...]
    flag: str


_COMMANDS = _Role("velocity commands", ("Twist", "TwistStamped"), "--cmd-vel-topic")
_ODOMETRY = _Role("odometry", ("Odometry",), "--odom-topic")
_SCANS = _Role("scans", ("LaserScan", "PointCloud2"), "--scan-topic")


def choose_topics(topics: Sequence[Topic], names: TopicNames) -> Topics:
    """Return the topics to read. Raises `InputError` if any has two candidates, or any but the scan has none."""
    has_scans = any(topic.kind in _SCANS.kinds for topic in topics)
    reads_scans = names.scan.lower() != NO_TOPIC if names.scan else has_scans
    return Topics(
        cmd_vel=_choose(topics, _COMMANDS, names.cmd_vel),
        odom=_choose(topics, _ODOMETRY, names.odom),
        scan=_choose(topics, _SCANS, names.scan) if reads_scans else None,
        tf=[topic for topic in topics if topic.kind == "TFMessage"],
    )


def _choose(topics: Sequence[Topic], role: _Role, name: str | None) -> Topic:
    kinds = " or ".join(role.kinds)
    candidates = [topic for topic in topics if topic.kind in role.kinds]
    if name:
        candidates = [topic for topic in candidates if topic.name == "/" + name.strip("/")]
    if len(candidates) == 1:
        return candidates[0]
    if candidates:
        raise InputError(
            f"The bag has {len(candidates)} topics that could be the robot's {role.content}: {_listed(candidates)}. "
            f"Choose one with {role.flag}."
        )
    if name:
        raise InputError(f"{role.flag} is {name}, but the bag has no {kinds} there. It has: {_listed(topics)}.")
    raise InputError(
        f"The bag has no {role.content}: no topic has a message of type {kinds}. It has: {_listed(topics)}. "
        "Record again, with the robot's cmd_vel, odom, scan, tf and tf_static topics."
    )


def _listed(topics: Sequence[Topic]) -> str:
    described = (f"{topic.name} ({topic.messages:,} {topic.kind})" for topic in topics)
    return printable(listing(described, _MOST_LISTED)) or "no messages"
