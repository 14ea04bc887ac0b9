"""Open a ROS 1 or ROS 2 bag with the rosbags library, and read the messages of some of its topics."""

from __future__ import annotations

import os
from contextlib import closing, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Collection, Iterator, NamedTuple

from velodyne_eval.errors import Blocked, InputError
from velodyne_eval.libraries import pip_install
from velodyne_eval.text import printable

Message = Any  # Any: rosbags makes its message classes as it runs.
_Reader = Any  # Any: rosbags is an extra, and its readers' types differ between its versions.

METADATA = "metadata.yaml"
_ROS_1_MAGIC = b"#ROSBAG V"
_ROS_2_MAGICS = b"SQLite format 3", b"\x89MCAP", b"\x28\xb5\x2f\xfd"  # The last is zstd's.
_TF = "tf2_msgs/msg/TFMessage"
_OLD_TF = "tf/msg/tfMessage"
_MOST_CAUSE_LETTERS = 200


class Topic(NamedTuple):
    """A topic that has messages."""

    name: str
    kind: str  # Its type without the package, such as Twist.
    messages: int


class Bag:
    """An open bag. Only the standard types are read, so the definitions of the user's own cannot get in the way."""

    def __init__(self, path: Path, reader: _Reader, is_ros_1: bool) -> None:
        from rosbags.typesys import Stores, get_types_from_msg, get_typestore

        self.path = path
        self._reader = reader
        self._is_ros_1 = is_ros_1
        types = get_typestore(Stores.ROS1_NOETIC if is_ros_1 else Stores.ROS2_HUMBLE)
        if is_ros_1:
            for name in (_TF, _OLD_TF):
                types.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", name))
        self._deserialise = types.deserialize_ros1 if is_ros_1 else types.deserialize_cdr
        self._connections = [connection for connection in reader.connections if connection.msgcount]
        self._standard_types = set(types.types)

    @property
    def duration_s(self) -> float:
        """The time from the first message to the last."""
        return float(self._reader.duration) / 1e9 if self._connections else 0.0

    @property
    def topics(self) -> list[Topic]:
        """The topics in order of name. A ROS 1 bag has a connection for each publisher, and these are joined."""
        counts: dict[tuple[str, str], int] = {}
        for connection in self._connections:
            key = self._name_and_kind(connection)
            counts[key] = counts.get(key, 0) + connection.msgcount
        return [Topic(name, kind, count) for (name, kind), count in sorted(counts.items())]

    def messages(self, topics: Collection[Topic]) -> Iterator[tuple[Topic, float, Message]]:
        """Yield these topics' messages one at a time, each with the bag's own time, in seconds from its start."""
        by_key = {(topic.name, topic.kind): topic for topic in topics}
        wanted = [connection for connection in self._connections if self._name_and_kind(connection) in by_key]
        topic_of = {connection.id: by_key[self._name_and_kind(connection)] for connection in wanted}
        start_ns = self._reader.start_time
        with _explaining_damage(self.path, self._is_ros_1):
            for connection, time_ns, data in self._reader.messages(wanted):
                yield topic_of[connection.id], (time_ns - start_ns) / 1e9, self._deserialise(data, connection.msgtype)

    def _name_and_kind(self, connection: Message) -> tuple[str, str]:
        """A type that is not a standard one keeps its package, so that it is never taken for one."""
        full_type = _TF if connection.msgtype == _OLD_TF else connection.msgtype
        kind = full_type.rpartition("/")[2] if full_type in self._standard_types else full_type
        return "/" + connection.topic.lstrip("/"), kind


@contextmanager
def open_bag(given: Path) -> Iterator[Bag]:
    """Open a ROS 1 file, or a ROS 2 folder or any file of it. Raises `InputError` if it is neither, or is damaged."""
    if find_spec("rosbags") is None:
        raise Blocked(f"Reading a bag needs rosbags, which is the extra `bags`. Run: {pip_install('rosbags')}")
    from rosbags import rosbag1, rosbag2

    try:
        path, is_ros_1 = _locate(given)
    except OSError as error:
        raise InputError(f"Cannot read {given}: {error.strerror}.") from error
    if not (is_ros_1 or path.is_dir() or path.suffix in rosbag2.Reader.STORAGE_PLUGINS):
        raise InputError(
            f"{path} has no {METADATA} that lists it, and this rosbags cannot read it alone. Give the bag's whole "
            "folder, or put the file in a folder of its own and run `ros2 bag reindex` on that."
        )
    with _explaining_damage(path, is_ros_1):
        reader: _Reader = rosbag1.Reader(path) if is_ros_1 else rosbag2.Reader(path)
        reader.open()
    with closing(reader):
        yield Bag(path, reader, is_ros_1)


def _locate(path: Path) -> tuple[Path, bool]:
    """Return the file or folder to open, and whether it is ROS 1's. A file is known by its content."""
    if path.is_dir():
        return (path, False) if (path / METADATA).is_file() else _locate(_only_bag_in(path))
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a regular file. Save the bag to disk first.")
    with path.open("rb") as file:
        start = file.read(max(map(len, _ROS_2_MAGICS)))
    if start.startswith(_ROS_1_MAGIC):
        return path, True
    if path.name == METADATA:
        return path.parent, False
    if start.startswith(_ROS_2_MAGICS):
        metadata = path.with_name(METADATA)
        is_listed = metadata.is_file() and os.fsencode(path.name) in metadata.read_bytes()
        return (path.parent if is_listed else path), False
    found = "is not a bag" if start else "is empty"
    if start.startswith(b"version https"):
        found = "is a Git LFS pointer, which `git lfs pull` replaces with the bag"
    raise InputError(f"{path} {found}. Give a ROS 1 .bag file, or a ROS 2 bag's folder. Unpack an archive first.")


def _only_bag_in(folder: Path) -> Path:
    files = [path for path in folder.iterdir() if path.suffix in (".bag", ".db3", ".mcap") and path.is_file()]
    if len(files) != 1:
        raise InputError(
            f"{folder} has no {METADATA}, and {len(files)} bag files. Name one bag or, if this is a ROS 2 recording "
            f"that was cut short, run: ros2 bag reindex {folder}"
        )
    return files[0]


@contextmanager
def _explaining_damage(path: Path, is_ros_1: bool) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # rosbags passes on whatever its decompressors, sqlite3 and struct raise.
        cause = printable(str(error).strip(". ") or type(error).__name__)[:_MOST_CAUSE_LETTERS]
        reindex = "rosbag reindex" if is_ros_1 else "ros2 bag reindex"
        raise InputError(
            f"{path} cannot be read ({cause}). If it is cut short or damaged, copy it again, or mend it with "
            f"`{reindex}`."
        ) from error
