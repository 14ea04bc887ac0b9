"""Python imports this file as it starts, if the fork server has put its folder on PYTHONPATH.

A process that is about to run one of the product's programs has the server run it instead, and stays as its proxy: it
passes on signals, and ends as the program does. Any other process starts as usual.
"""

import os
import signal

ADDRESS = "VELODYNE_EVAL_FORK_SERVER"
SCRIPTS = (
    "/velodyne_eval/drive",
    "/velodyne_eval/evaluator",
    "/velodyne_eval/readiness_checker",
    "/velodyne_eval/recorder",
    "/velodyne_eval/simulator",
    "/velodyne-eval",
    "/faulty_simulator.py",
)


def is_ours(words):
    if words[:1] == ["-m"]:
        return words[1].startswith("velodyne_eval")
    return bool(words) and words[0].endswith(SCRIPTS)


def open_descriptors():
    listed = [int(name) for name in os.listdir("/proc/self/fd")]
    return [number for number in listed if os.path.exists(f"/proc/self/fd/{number}")]  # The listing's own has gone.


def pass_on_signals(pid):
    def pass_on(number, _):
        try:  # noqa: SIM105
            os.kill(pid, number)
        except ProcessLookupError:
            pass

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, pass_on)


def be_proxy(words):
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Until there is a program to pass it to, it ends the proxy quietly.
    import json
    import socket
    from multiprocessing.reduction import sendfds

    descriptors = open_descriptors()
    server = socket.socket(socket.AF_UNIX)
    server.connect(os.environ[ADDRESS])
    sendfds(server, descriptors)
    request = {
        "words": words,
        "descriptors": descriptors,
        "folder": os.getcwd(),
        "environment": dict(os.environ),
        "proxy": os.getpid(),
    }
    server.sendall(json.dumps(request).encode() + b"\n")
    answers = server.makefile()
    pass_on_signals(int(answers.readline()))
    status = int(answers.readline())
    if os.WIFSIGNALED(status):
        if os.WTERMSIG(status) != signal.SIGKILL:
            signal.signal(os.WTERMSIG(status), signal.SIG_DFL)
        os.kill(os.getpid(), os.WTERMSIG(status))
    os._exit(os.WEXITSTATUS(status))


if os.environ.get(ADDRESS):
    with open("/proc/self/cmdline", errors="surrogateescape") as command_line:
        given = command_line.read().split("\0")[1:-1]
    if is_ours(given):
        be_proxy(given)
