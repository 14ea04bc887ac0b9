"""Questions to the master and calls to services, every one bounded by the wall clock. rospy bounds neither."""

from __future__ import annotations

import errno
import logging
import queue
import socket
import threading
import time
from concurrent.futures import Future, wait
from functools import lru_cache
from typing import Any, Callable, Literal
from urllib.parse import urlsplit

import rosgraph

from velodyne_eval.errors import Blocked, SimulatorFault
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.task.profile import RosNames

IDENTITY_SERVICE = "/velodyne_eval/builtin_simulator"
REPEAT_PARAMETER = "/velodyne_eval/repeat"
ABORT_SERVICE = "/eval/abort"
POLL_WALL_S = 0.05
_ASK_WALL_S = 5.0


class LateAnswer(SimulatorFault):
    """A call was not answered in time. Unlike a call that failed, it may have a living node at its other end."""


class Caller:
    """Makes calls on a thread of its own, which is left behind if one of them never returns."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[Any] | None = None

    def call(self, what: str, function: Callable[[], Any], timeout_wall_s: float, stop: Stop | None = None) -> Any:
        """Raises `SimulatorFault`, naming `what`, if the call fails or is late."""
        calls = self._calls or queue.SimpleQueue()
        if self._calls is None:
            threading.Thread(target=self._serve, args=(calls,), daemon=True).start()
        self._calls = None
        answer: Future[Any] = Future()
        calls.put((function, answer))
        ends_at = time.monotonic() + timeout_wall_s
        try:
            while not wait([answer], POLL_WALL_S).done:
                if stop:
                    stop.check()
                if time.monotonic() > ends_at:
                    raise LateAnswer(f"{what} did not answer within {timeout_wall_s:.3g} s.")
        except BaseException:
            calls.put(None)
            raise
        self._calls = calls
        if answer.exception():
            raise SimulatorFault(f"{what} failed: {answer.exception()}.") from answer.exception()
        return answer.result()

    def close(self) -> None:
        if self._calls:
            self._calls.put(None)
            self._calls = None

    @staticmethod
    def _serve(calls: queue.SimpleQueue[Any]) -> None:
        for function, answer in iter(calls.get, None):
            try:
                answer.set_result(function())
            except Exception as error:
                answer.set_exception(error)


def call_once(what: str, function: Callable[[], Any], timeout_wall_s: float = _ASK_WALL_S) -> Any:
    caller = Caller()
    try:
        return caller.call(what, function, timeout_wall_s)
    finally:
        caller.close()


def ask_master(method: str, *arguments: Any) -> Any:
    """The master's answer, or None if it does not know the name. This works before `init_node`."""

    def ask() -> Any:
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
    """The master goes on listing what was killed, so a name proves nothing. What is frozen still listens.

    A host that cannot be found or reached from here says nothing about its node, which may well be running.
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


def node_is_up(name: str) -> bool:
    return _listens(ask_master("lookupNode", name))


def provider(service: str) -> str | None:
    """The running node that serves this service."""
    nodes = dict(ask_master("getSystemState")[2]).get(absolute(service), [])
    return next(filter(node_is_up, nodes), None)


def publishers(topic: str) -> list[str]:
    return list(filter(node_is_up, dict(ask_master("getSystemState")[0]).get(absolute(topic), [])))


def topic_type(topic: str) -> str | None:
    return dict(ask_master("getPublishedTopics", "")).get(absolute(topic))


def absolute(name: str) -> str:
    return "/" + name.lstrip("/")


def services_of(names: RosNames) -> list[str]:
    return [absolute(value) for key, value in names if key.endswith("_service")]


def simulator_node(names: RosNames) -> str | None:
    """A running node that has any of the simulator's names. Gazebo counts even while it is still loading."""
    found = [*map(provider, services_of(names)), *publishers(names.scan_topic), *publishers(names.odom_topic)]
    return next(filter(None, found), "/gazebo" if node_is_up("/gazebo") else None)


def identify(names: RosNames) -> Literal["builtin", "gazebo"]:
    """`builtin` if the node that moves the world says so, and otherwise `gazebo`."""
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
