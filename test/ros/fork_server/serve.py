"""Run a command, and start the product's programs below it by forking. Usage: COMMAND [WORD ...].

A launch starts six Python processes, and most of a ROS test's time went on their imports and on loading the kernels.
This server does both once. Each program is still a process of its own, with its arguments, folder, environment and
files; sitecustomize.py hands it over. The tests pass without the server too, and those marked `cold` never use it.
"""

import gc
import importlib
import json
import os
import pkgutil
import runpy
import select
import shutil
import signal
import socket
import sys
import tempfile
from contextlib import suppress
from fcntl import F_DUPFD_CLOEXEC, fcntl
from functools import partial
from multiprocessing.reduction import recvfds
from pathlib import Path

import psutil

ADDRESS = "VELODYNE_EVAL_FORK_SERVER"
LIBRARIES = "torch", "matplotlib.figure", "scipy.special", "scipy.stats"
MOST_DESCRIPTORS = 64
POLL_WALL_S = 0.05


def load():
    """Import what the programs need, but no module that notes its process as it is imported, or is run with -m."""
    import velodyne_eval
    from velodyne_eval.ros.warm_up import warm_up

    for module in pkgutil.walk_packages(velodyne_eval.__path__, "velodyne_eval."):
        source = Path(module.module_finder.path, module.name.rpartition(".")[2] + ".py")
        is_program = source.stem == "__main__" or (source.exists() and "if __name__ ==" in source.read_text())
        if not is_program and not module.name.startswith(("velodyne_eval.ros.nodes", "velodyne_eval.api")):
            importlib.import_module(module.name)
    for name in LIBRARIES:
        importlib.import_module(name)
    warm_up()
    gc.freeze()  # A collection would otherwise copy every page into each program.


class Server:
    """Forks a program for each proxy that calls, and tells the proxy its pid and, at the end, its status."""

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="fork-server-"))  # Only this user may enter it.
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(str(self.folder / "socket"))
        self.listener.listen(64)
        self.proxies = {}  # The connection to each program's proxy, by the program's pid.

    def serve(self, command_pid):
        """Serve until the command ends, and exit as it did. Only a forked child returns, with its request."""
        while True:
            readable, _, _ = select.select([self.listener, *self.proxies.values()], [], [], POLL_WALL_S)
            for pid in [pid for pid, connection in self.proxies.items() if connection in readable]:
                os.kill(pid, signal.SIGKILL)  # Its proxy was killed.
                self.proxies.pop(pid).close()
            if self.listener in readable:
                request = self.fork_program()
                if request:
                    return request
            self.report_endings(command_pid)

    def fork_program(self):
        """Return the request in the child, and None in the server."""
        connection, _ = self.listener.accept()
        try:
            request = receive(connection)
        except (OSError, EOFError, ValueError):  # The proxy was killed meanwhile.
            connection.close()
            return None
        pid = os.fork()
        if pid == 0:
            for inherited in (self.listener, connection, *self.proxies.values()):
                inherited.close()
            return request
        for descriptor in request["received"]:
            os.close(descriptor)
        # From these notes a test learns which program is behind a proxy, and which programs a command has started.
        for name in (str(request["proxy"]), request["environment"].get("TEST_MARK", "unmarked")):
            with (self.folder / name).open("a") as note:
                print(pid, file=note)
        self.proxies[pid] = connection
        tell(connection, pid)
        return None

    def report_endings(self, command_pid):
        while True:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if pid == 0:
                return
            if pid == command_pid:
                shutil.rmtree(self.folder)
                os._exit(os.WEXITSTATUS(status) if os.WIFEXITED(status) else 1)
            if pid in self.proxies:
                with self.proxies.pop(pid) as connection:
                    tell(connection, status)


def receive(connection):
    """Read a proxy's request, with copies of its open files."""
    received = recvfds(connection, MOST_DESCRIPTORS)
    with connection.makefile() as lines:
        return {**json.loads(lines.readline()), "received": received}


def tell(connection, number):
    with suppress(OSError):
        connection.sendall(b"%d\n" % number)


def become(request):
    """Take on everything that the program would have had in the proxy's process."""
    spares = [fcntl(descriptor, F_DUPFD_CLOEXEC, 4 * MOST_DESCRIPTORS) for descriptor in request["received"]]
    for descriptor in request["received"]:
        os.close(descriptor)
    for spare, number in zip(spares, request["descriptors"]):
        os.dup2(spare, number)
        os.close(spare)
    sys.stdout = open(1, "w", buffering=1, closefd=False)  # noqa: SIM115
    sys.stderr = open(2, "w", buffering=1, closefd=False, errors="backslashreplace")  # noqa: SIM115
    os.setsid()
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(request["environment"])
    # A node asks for its roslaunch with getppid. A worker that is forked from here asks for its true parent.
    os.register_at_fork(after_in_child=partial(setattr, os, "getppid", os.getppid))
    os.getppid = psutil.Process(request["proxy"]).ppid
    signal.signal(signal.SIGINT, signal.default_int_handler)


def run(words):
    """Do as `python WORDS` does."""
    import rospy

    rospy.names.reload_mappings(words)  # rospy reads them as it is imported.
    if words[0] == "-m":
        sys.argv = words[1:]
        sys.path[0] = os.getcwd()
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = words
        sys.path[0] = os.path.dirname(words[0])
        runpy.run_path(words[0], run_name="__main__")


def main():
    load()
    server = Server()
    path = os.pathsep.join([str(Path(__file__).resolve().parent), os.environ["PYTHONPATH"]])
    environment = {**os.environ, ADDRESS: server.listener.getsockname(), "PYTHONPATH": path}
    request = server.serve(os.posix_spawnp(sys.argv[1], sys.argv[1:], environment))
    become(request)
    run(request["words"])


if __name__ == "__main__":
    main()
