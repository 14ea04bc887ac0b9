"""Questions to the master and calls to services, every one bounded by the wall clock. rospy bounds neither."""

from __future__ import annotations

import errno
import logging
import queue
import socket
import threading
import time
from concurrent.futures import Future, wait
from functools import lru_cache, partial
from typing import Any, Callable, Literal, NamedTuple, TypeVar
from urllib.parse import urlsplit
from xmlrpc.client import ServerProxy

import rosgraph

from velodyne_eval.errors import Blocked, SimulatorFault
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.task.profile import RosNames

IDENTITY_SERVICE = "/velodyne_eval/builtin_simulator"
REPEAT_PARAMETER = "/velodyne_eval/repeat"
ABORT_SERVICE = "/eval/abort"
POLL_WALL_S = 0.05
_ASK_WALL_S = 5.0

Answer = TypeVar("Answer")


class LateAnswer(SimulatorFault):
    """A call was not answered in time. Unlike a call that failed, it may have a living node at its other end."""


class Caller:
    """Makes calls on a thread of its own, which is left behind if one of them never returns."""

    def __init__(self) -> None:
        self._idle_thread: _CallThread | None = None

    def call(
        self, what: str, function: Callable[[], Answer], timeout_wall_s: float, stop: Stop | None = None
    ) -> Answer:
        """Return what the function returns. Raise `SimulatorFault`, naming `what`, if it fails or is late."""
        thread = self._idle_thread or _CallThread()
        self._idle_thread = None
        answer = thread.submit(function)
        ends_at = time.monotonic() + timeout_wall_s
        try:
            while not wait([answer], POLL_WALL_S).done:
                if stop:
                    stop.check()
                if time.monotonic() > ends_at:
                    raise LateAnswer(f"{what} did not answer within {timeout_wall_s:.3g} s.")
        except BaseException:
            thread.end()
            raise
        self._idle_thread = thread
        error = answer.exception()
        if error:
            raise SimulatorFault(f"{what} failed: {error}.") from error
        return answer.result()

    def close(self) -> None:
        if self._idle_thread:
            self._idle_thread.end()
            self._idle_thread = None


class _CallThread:
    """A daemon thread that makes one call after another. An executor's thread would keep the process from ending."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        threading.Thread(target=self._serve, daemon=True).start()

    def submit(self, function: Callable[[], Answer]) -> Future[Answer]:
        answer: Future[Answer] = Future()
        self._calls.put(partial(_fill_in, answer, function))
        return answer

    def end(self) -> None:
        """Let the thread end once its present call returns, if that ever does."""
        self._calls.put(None)

    def _serve(self) -> None:
        for call in iter(self._calls.get, None):
            call()


def _fill_in(answer: Future[Answer], function: Callable[[], Answer]) -> None:
    try:
        answer.set_result(function())
    except Exception as error:
        answer.set_exception(error)


def call_once(what: str, function: Callable[[], Answer], timeout_wall_s: float = _ASK_WALL_S) -> Answer:
    """Make one call that is bounded by the wall clock, as `Caller.call` does."""
    caller = Caller()
    try:
        return caller.call(what, function, timeout_wall_s)
    finally:
        caller.close()


def ask_master(method: str, *arguments: object) -> Any:  # Any: each XML-RPC method has its own type of answer.
    """Call a method of the ROS master, and return None if it does not know the name. This works before `init_node`."""

    def ask() -> object:
        try:
            return getattr(rosgraph.Master("/velodyne_eval"), method)(*arguments)
        except rosgraph.MasterError:
            return None

    return call_once(f"The ROS master at {rosgraph.get_master_uri()}", ask)


def master_is_up() -> bool:
    try:
        return ask_master("getPid") is not None
    except SimulatorFault:
        return False


def _listens(uri: str | None) -> bool:
    """Whether a process accepts connections at this address.

    The master goes on listing what was killed, so a name proves nothing. What is frozen still listens. A host
    that cannot be found or reached from here says nothing about its node, which may well be running.
    """
    if not uri:
        return False
    address = urlsplit(uri)
    try:
        socket.create_connection((address.hostname, address.port or 0), _ASK_WALL_S).close()
    except OSError as error:
        if isinstance(error, socket.gaierror) or error.errno in (errno.EHOSTUNREACH, errno.ENETUNREACH):
            _warn_once_of(address.hostname, error.strerror)
            return True
        return isinstance(error, socket.timeout)
    return True


@lru_cache(maxsize=None)
def _warn_once_of(host: str, cause: str) -> None:
    logging.getLogger(__name__).warning(
        "A node is on the host %s, which cannot be reached (%s), so it counts as running. Make that name resolve "
        "here, or set ROS_IP there. If the node is gone, run `rosnode cleanup`.",
        host,
        cause,
    )


class _NodesByName(NamedTuple):
    """The nodes that the master lists under each topic or service, whether or not they still run."""

    publishers: dict[str, list[str]]
    services: dict[str, list[str]]


def _listed_nodes() -> _NodesByName:
    topics_published, _, services = ask_master("getSystemState")
    return _NodesByName(dict(topics_published), dict(services))


def node_is_up(name: str) -> bool:
    """Whether the node of this name is running, and not only listed by the master."""
    return _listens(ask_master("lookupNode", name))


def node_is_frozen(name: str, timeout_wall_s: float) -> bool:
    """Whether a node's process leaves a ping unanswered for this long. One that is only busy or idle answers."""
    uri = ask_master("lookupNode", name)
    try:
        if uri:
            call_once(f"The node {name}", lambda: ServerProxy(uri).getPid("/velodyne_eval"), timeout_wall_s)
    except SimulatorFault as error:
        return isinstance(error, LateAnswer)
    return False


def provider(service: str) -> str | None:
    """Return the running node that serves this service, if there is one."""
    nodes = _listed_nodes().services.get(absolute(service), [])
    return next(filter(node_is_up, nodes), None)


def publishers(topic: str) -> list[str]:
    """Return the running nodes that publish this topic."""
    nodes = _listed_nodes().publishers.get(absolute(topic), [])
    return [node for node in nodes if node_is_up(node)]


def topic_type(topic: str) -> str | None:
    """Return the type of a published topic, such as `nav_msgs/Odometry`."""
    type_by_topic = dict(ask_master("getPublishedTopics", ""))
    return type_by_topic.get(absolute(topic))


def absolute(name: str) -> str:
    """Return a topic's or a service's name with a leading slash, which no node's namespace changes."""
    return "/" + name.lstrip("/")


def services_of(names: RosNames) -> list[str]:
    """Return the services that a simulator must have."""
    return [absolute(value) for key, value in names if key.endswith("_service")]


def simulator_node(names: RosNames) -> str | None:
    """Return a running node that has any of the simulator's names. Gazebo counts even while it is still loading."""
    for service in services_of(names):
        node = provider(service)
        if node:
            return node
    for topic in (names.scan_topic, names.odom_topic):
        nodes = publishers(topic)
        if nodes:
            return nodes[0]
    return "/gazebo" if node_is_up("/gazebo") else None


def identify(names: RosNames) -> Literal["builtin", "gazebo"]:
    """Return `builtin` if the node that moves the world says that it is, and otherwise `gazebo`."""
    node = provider(IDENTITY_SERVICE)
    return "builtin" if node and node == provider(names.unpause_service) else "gazebo"


def claim_master(node_names: tuple[str, ...] = ()) -> socket.socket:
    """Become this master's one evaluation, for as long as the returned socket is kept, or raise `Blocked`.

    A node that registers shuts down any other of its name, so this comes before `init_node`. The socket settles a
    tie between two launches on one machine, and the system frees it however its owner ends.
    """
    try:
        busy = provider(ABORT_SERVICE) or next(filter(node_is_up, node_names), None)
        lock = socket.socket(socket.AF_UNIX)
        lock.bind(f"\0velodyne_eval {ask_master('getUri')} {ask_master('getPid')}")
    except SimulatorFault as error:
        raise Blocked(f"{error} Start roscore, or set ROS_MASTER_URI.") from error
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        busy = "another launch"
    if busy:
        raise Blocked(
            f"An evaluation ({busy}) is already running on the master at {rosgraph.get_master_uri()}. "
            "Wait for it, or set ROS_MASTER_URI to another port."
        )
    return lock
