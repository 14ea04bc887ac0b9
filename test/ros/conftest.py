"""Real launches on the master that rostest provides."""

import json
import os
import signal
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import rosgraph
import rospy
from std_srvs.srv import Trigger
from support import read_run

from velodyne_eval.ros.transport import graph

PATIENCE_S = 90
LAUNCHER = [sys.executable, "-m", "velodyne_eval.ros.launcher"]
FORK_SERVER = "VELODYNE_EVAL_FORK_SERVER"  # See fork_server/serve.py.


def until(condition, what):
    """Wait until the condition gives a true value, and return that."""
    ends_at = time.monotonic() + PATIENCE_S
    while time.monotonic() < ends_at:
        found = condition()
        if found:
            return found
        time.sleep(0.05)
    pytest.fail(f"Gave up waiting for {what}")


def forked_for(name):
    """Return the pids that the fork server has noted for a proxy's pid, or for a command's mark."""
    with suppress(KeyError, FileNotFoundError):
        return [int(pid) for pid in Path(os.environ[FORK_SERVER]).with_name(str(name)).read_text().split()]
    return []


def program_behind(process):
    """Return the process that does the work: this one or, if it is a proxy, its fork. None until that has started."""
    if FORK_SERVER not in os.environ:
        return process
    forks = [psutil.Process(pid) for pid in forked_for(process.pid)[-1:]]
    return next((fork for fork in forks if fork.create_time() >= process.create_time()), None)


def is_alive(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Process:
    """A command in a session of its own. A mark in its environment finds all that it starts, orphans included."""

    def __init__(self, command, folder, **environment):
        self.mark = uuid.uuid4().hex
        self.log = folder / f"{self.mark}.log"
        with self.log.open("w") as log:
            environment = {**os.environ, "TEST_MARK": self.mark, "PYTHONUNBUFFERED": "1", **environment}
            self.process = subprocess.Popen(
                list(map(str, command)), cwd=folder, env=environment, stdout=log, stderr=log, start_new_session=True
            )

    @property
    def text(self):
        return self.log.read_text()

    def family(self):
        """Return the running processes that the command has started. Each forked program has a session of its own."""
        sessions = forked_for(self.mark)
        members = []
        for process in psutil.process_iter():
            with suppress(psutil.Error, ProcessLookupError):
                is_forked = os.getsid(process.pid) in sessions and is_alive(process)
                if is_forked or process.environ().get("TEST_MARK") == self.mark:
                    members.append(process)
        return members

    def node(self, name):
        def find():
            with suppress(psutil.Error):
                for process in self.family():
                    if f"__name:={name}" in process.cmdline():
                        return program_behind(process)
            return None

        return until(find, f"the {name} node")

    def send(self, number):
        """To the whole group, as a terminal does."""
        os.killpg(self.process.pid, number)

    def wait(self):
        """The exit code, once the command has ended by itself and left nothing running."""
        until(lambda: self.process.poll() is not None, f"{self.process.args} to end")
        assert self.family() == []
        return self.process.returncode

    def kill(self):
        """Kill the command and all that it started, and wait until none of them listens any more."""
        while members := self.family():
            for process in members:
                with suppress(psutil.Error):
                    process.kill()
            time.sleep(0.02)
        self.process.wait()


class Evaluation(Process):
    def __init__(self, command, folder, output, **environment):
        super().__init__(command, folder, **environment)
        self.folder = folder / output

    def recorded(self):
        path = self.folder / "episodes.jsonl"
        return path.read_bytes().count(b"\n") if path.exists() else 0

    def wait_for_episodes(self, count=2):
        until(lambda: self.recorded() >= count or self.process.poll() is not None, f"{count} episodes")
        assert self.recorded() >= count, self.text

    def expect(self, status, code, reason=""):
        assert self.wait() == code, self.text
        header, episodes = read_run(self.folder)
        assert (header["status"], header["exit_code"]) == (status, code), self.text
        assert reason in header["reason"], header["reason"]
        assert "Traceback" not in self.text, self.text
        assert [episode["episode"] for episode in episodes] == list(range(len(episodes)))
        if status in ("blocked", "rejected"):
            assert header["summary"] is None
            assert episodes == []
        return header, episodes

    def expect_cut_short(self, reason, kept=2):
        """Finished episodes are kept, and the one in hand is charged to no one."""
        header, episodes = self.expect("incomplete", 5, reason)
        finished = [episode for episode in episodes if episode["outcome"] != "interrupted"]
        assert len(finished) >= kept
        assert len(episodes) - len(finished) <= 1
        assert {episode["outcome"] for episode in finished} <= {"goal"}
        assert header["summary"]["scored"] == header["summary"]["goal"] == len(finished)
        return header, episodes


class Simulator(Process):
    def state(self):
        return json.loads(rospy.ServiceProxy("/test/state", Trigger)().message)

    def begin_fault(self, fault):
        rospy.set_param("/test/fault", fault)
        rospy.ServiceProxy("/test/arm", Trigger)()

    def assert_at_rest(self):
        state = self.state()
        assert state["command"] == [0, 0]
        assert state["speed"] < 0.03


class Rig:
    def __init__(self, folder):
        self.folder, self.started = folder, []

    def keep(self, process):
        self.started.append(process)
        return process

    def run(self, *command, **environment):
        return self.keep(Process(command, self.folder, **environment))

    def evaluate(self, output="run", command=LAUNCHER, **arguments):
        words = [f"{name}:={value}" for name, value in {"output": output, **arguments}.items()]
        return self.keep(Evaluation([*command, *words], self.folder, output))

    def drive(self, output="run", episodes=300, **arguments):
        """A long run of short drives down a clear lane. All end at the goal, unless a fault is charged to them."""
        lane = {"start": [0.3, -2.0, 1.5708], "goal": [0.3, -0.2], "boxes": [[4, 4.5], [-4, -4.5], [-4.5, 3], [4.5, 1]]}
        (self.folder / "lane.json").write_text(json.dumps({"scenarios": [lane] * 300}))
        defaults = {"policy": "reactive", "scenarios": "lane.json", "no_report": "true", "stall_timeout": 3}
        return self.evaluate(output, episodes=episodes, **{**defaults, **arguments})

    def cli(self, *words, output="run"):
        command = [sys.executable, "-m", "velodyne_eval", "run", "--output", output, *words]
        return self.keep(Evaluation(command, self.folder, output))

    def simulator(self, *faults, factor=0):
        command = [sys.executable, Path(__file__).with_name("faulty_simulator.py"), factor, *faults]
        simulator = self.keep(Simulator(command, self.folder))
        until(lambda: "Serving." in simulator.text, "the simulator")  # The master may still list an earlier one.
        return simulator


@pytest.fixture(scope="session", autouse=True)
def node():
    if not graph.master_is_up():
        pytest.exit("These tests need a master. Run them with rostest, as scripts/test does.", 2)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background shell passes it on as ignored.
    rospy.init_node("tester", argv=[], anonymous=True, disable_signals=True, disable_rostime=True)
    yield
    rospy.signal_shutdown("done")


def forget_dead_nodes():
    """Another suite's process may come to listen on a dead node's port, and the node would then pass for running."""
    publishers, subscribers, services = graph.ask_master("getSystemState")
    names = {name for _, nodes in publishers + subscribers + services for name in nodes}
    for name in [name for name in names if not graph.node_is_up(name)]:
        master, uri = rosgraph.Master(name), graph.ask_master("lookupNode", name)
        for topic in [topic for topic, nodes in publishers if name in nodes]:
            master.unregisterPublisher(topic, uri)
        for topic in [topic for topic, nodes in subscribers if name in nodes]:
            master.unregisterSubscriber(topic, uri)
        for service in [service for service, nodes in services if name in nodes]:
            master.unregisterService(service, master.lookupService(service))


@pytest.fixture
def rig(tmp_path, request, monkeypatch):
    if request.node.get_closest_marker("cold"):
        monkeypatch.delenv(FORK_SERVER, raising=False)
    rig = Rig(tmp_path)
    yield rig
    for process in rig.started:
        process.kill()
        print(process.text[-3000:])
    with suppress(rosgraph.MasterError, TypeError):  # A name that went meanwhile has no address.
        forget_dead_nodes()


def await_heartbeats(statuses, count=3):
    """Wait for more of the evaluator's statuses. It has then had the time to do whatever it must not."""
    wanted = len(statuses) + count
    until(lambda: len(statuses) >= wanted, "the evaluator's heartbeat")


@pytest.fixture
def listen():
    subscribers = []

    def to(topic, kind):
        heard = []
        subscribers.append(rospy.Subscriber(topic, kind, heard.append))
        return heard

    yield to
    for subscriber in subscribers:
        subscriber.unregister()
