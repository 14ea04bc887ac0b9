"""A policy file has modules of its own, and the files that it uses are known."""

import hashlib
import importlib
import json
import os
import pickle
import py_compile
import re
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from velodyne_eval.errors import CheckpointRejected, Interrupted, PolicyFailed
from velodyne_eval.policy import user_calls, user_code
from velodyne_eval.policy.loader import DEMO_PATH, Checkpoint, admit, admit_code
from velodyne_eval.report.wording import on_one_line
from velodyne_eval.task.profile import REFERENCE

STATES = np.zeros((1, REFERENCE.state_size), np.float32)
POLICY = """\
import importlib, os, pickle, sys
HERE = os.path.dirname(__file__)
{start}
class Policy:
    def __init__(self, load_path=None):
        self.calls = 0
    def predict(self, observation, state, episode_start, deterministic):
        {step}
        return [[SPEED, 0]] * len(observation), None
"""
BY_PATH = """
import importlib.util
spec = importlib.util.spec_from_file_location("net", HERE + "/net.py")
sys.modules["net"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["net"])
from net import SPEED
"""
# Where the speed is written, what the policy file does at its top, and what it does in `predict`.
LAYOUTS = {
    "module": ("net.py", "from net import SPEED", ""),
    "lazy": ("net.py", "", "from net import SPEED"),
    "importlib": ("net.py", "", "SPEED = importlib.import_module('net').SPEED"),
    "package": ("net/__init__.py", "from net import SPEED", ""),
    "namespace": ("net/deep/speed.py", "import net", "from net.deep.speed import SPEED"),
    "added folder": ("../common/net.py", "sys.path.append(HERE + '/../common')", "from net import SPEED"),
    "by path": ("net.py", BY_PATH, ""),
}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, text):
    path = Path(os.path.normpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def load(folder, load_path=None):
    return admit_code(f"{folder}/policy.py:Policy", REFERENCE, load_path)


def project(folder, start="from net import SPEED", step="", load_path=None):
    write(f"{folder}/policy.py", POLICY.format(start=start, step=step))
    return load(folder, load_path)


def fork(folder, value, layout="module"):
    file, start, step = LAYOUTS[layout]
    write(f"{folder}/{file}", f"SPEED = {value}\n")
    return project(folder, start, step)


def speed(policy):
    return policy.act(STATES)[0, 0]


def digest(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def as_stored(checkpoint):
    """The checkpoint as a run's folder gives it back, after the policy has acted."""
    speed(checkpoint.policy)
    merged = checkpoint.model_copy(update={"own_files": checkpoint.policy.own_files()})
    return Checkpoint.model_validate_json(merged.model_dump_json())


def changes(stored, now):
    from velodyne_eval.policy.checkpoint import policy_changes

    return policy_changes(stored, now)


@pytest.mark.parametrize("host_has_one", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_two_files_each_get_their_own_module(layout, host_has_one, monkeypatch):
    hosts = None
    if host_has_one:
        monkeypatch.syspath_prepend(write("host/net.py", "SPEED = 0.9").parent.absolute())
        importlib.import_module("net")
        hosts = sys.modules.pop("net")
        monkeypatch.setitem(sys.modules, "net", hosts)
    search_path = list(sys.path)
    finders = list(sys.meta_path)
    first = fork("a/code", 0.25, layout).policy
    second = fork("b/code", 0.75, layout).policy
    assert [speed(policy) for policy in (second, first, second, first.fresh())] == [0.75, 0.25, 0.75, 0.25]
    file = LAYOUTS[layout][0]
    assert first.own_files() == {file: digest(f"a/code/{file}")}
    assert sys.modules.get("net") is hosts
    assert not [name for name in sys.modules if name.startswith(("net.", "velodyne_eval_policy"))]
    assert (sys.path, sys.meta_path) == (search_path, finders)


def test_threads_do_not_see_each_others_modules():
    policies = []
    for value in (0.25, 0.75):
        write(f"{value}/net.py", f"SPEED = {value}")
        policies.append(project(value, "import time", "time.sleep(1e-4); from net import SPEED").policy.fresh())
    stdout = sys.stdout
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(speed, policies * 50)) == [0.25, 0.75] * 50
    assert sys.stdout is stdout


def test_libraries_are_shared_and_a_file_beside_the_policy_hides_none(monkeypatch):
    library = write("a/venv/site-packages/counter.py", "open('settings.ini').close()\nloads = []")
    write("settings.ini", "")
    write("a/counter.py", "raise SystemExit")
    monkeypatch.syspath_prepend(library.parent.absolute())
    checkpoint = project("a", "import counter; counter.loads.append(1); SPEED = 0")
    speed(checkpoint.policy.fresh())
    assert sys.modules.pop("counter").loads == [1, 1]
    assert checkpoint.own_files == {}


def test_a_folder_that_a_library_adds_serves_later_loads_too(monkeypatch):
    library = write("site-packages/bundler.py", "import sys\nsys.path.append(__file__[:-3] + '_parts')")
    write("site-packages/bundler_parts/bundled.py", "SPEED = 0.5")
    monkeypatch.syspath_prepend(library.parent.absolute())
    policy = project("a", "import bundler", "from bundled import SPEED").policy
    assert speed(policy.fresh()) == 0.5
    del sys.modules["bundler"], sys.modules["bundled"]


def test_a_compiled_extension_beside_the_policy_is_loaded_once():
    extension = Path(importlib.import_module("markupsafe._speedups").__file__)
    Path("a").mkdir()
    shutil.copy(extension, "a")
    checkpoint = project("a", "import _speedups; SPEED = id(_speedups)")
    assert speed(checkpoint.policy.fresh()) == speed(checkpoint.policy)
    assert checkpoint.own_files == {extension.name: digest(extension)}


def test_a_module_on_the_hosts_path_is_known_too(monkeypatch):
    monkeypatch.syspath_prepend(write("lab/net.py", "SPEED = 0.5").parent.absolute())
    Path("a/net").mkdir(parents=True)
    assert project("a").own_files == {"../lab/net.py": digest("lab/net.py")}


def test_a_failed_load_leaves_nothing_behind():
    write("a/net.py", "")
    search_path = list(sys.path)
    with pytest.raises(CheckpointRejected, match="ZeroDivisionError"):
        project("a", "import net; sys.path.append('more'); 1 / 0")
    assert "net" not in sys.modules and sys.path == search_path


@pytest.mark.parametrize("layout", ["module", "by path"])
def test_stale_bytecode_never_runs(layout):
    fork("a", 0.25, layout)
    py_compile.compile("a/net.py", invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    before = os.stat("a/net.py")
    write("a/net.py", "SPEED = 0.75\n")
    os.utime("a/net.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    checkpoint = load("a")
    assert speed(checkpoint.policy) == 0.75
    assert checkpoint.own_files == {"net.py": digest("a/net.py")}


def test_pickles_and_dataclasses_find_the_users_classes():
    source = (
        "from __future__ import annotations\nimport dataclasses\n@dataclasses.dataclass\nclass Net:\n  speed: float = "
    )
    policies = []
    for value in (0.25, 0.75):
        write(f"{value}/net.py", f"{source}{value}")
        write(f"{value}/model.pkl", "cnet\nNet\n(tR.")
        start = "model = pickle.load(open(HERE + '/model.pkl', 'rb'))"
        policies.append(project(value, start, "SPEED = pickle.loads(pickle.dumps(model)).speed").policy)
    assert list(map(speed, policies)) == [0.25, 0.75]
    assert list(policies[0].own_files()) == ["model.pkl", "net.py"]


def test_only_files_that_are_read_while_loading_count_as_data():
    for name in ("weights.txt", "given.txt", "a/log.txt", "a/.cache/table", "a/later.txt"):
        write(name, "0.5")
    start = """
SPEED = float(open("weights.txt").read())
for name in ("given.txt", "a/log.txt", "a/.cache/table", "/proc/self/status", os.devnull, os.__file__):
    open(name).close()
open("a/log.txt", "a").close()
"""
    checkpoint = project("a", start, "open('a/later.txt').close()", Path("given.txt"))
    assert speed(checkpoint.policy) == 0.5
    assert checkpoint.own_files == checkpoint.policy.own_files() == {"../weights.txt": digest("weights.txt")}


def test_a_fresh_copy_has_a_new_object_and_new_modules_and_loads_at_its_first_action():
    write("a/net.py", "calls = []\nopen('loads', 'a').write('x')")
    policy = project(
        "a", "import net", "self.calls += 1; net.calls.append(1); SPEED = self.calls + len(net.calls)"
    ).policy
    assert [speed(policy), speed(policy)] == [2, 4]
    copy = policy.with_rows(3).fresh()
    assert copy.most_at_once == 3 and Path("loads").read_text() == "x"
    assert [speed(copy), speed(policy), speed(copy)] == [2, 6, 4]
    assert Path("loads").read_text() == "xx"


@pytest.mark.parametrize("name", ["policy.py", "net.py", "weights.txt", "given.txt"])
def test_a_fresh_copy_refuses_a_changed_file(name):
    write("a/net.py", "SPEED = 0.5\nopen('a/weights.txt').close()")
    write("a/weights.txt", "1")
    policy = project("a", load_path=write("a/given.txt", "1")).policy
    write(f"a/{name}", Path("a", name).read_text() + "\n")
    with pytest.raises(PolicyFailed, match=f"admitted: {name} has changed\\."):
        speed(policy.fresh())


@pytest.mark.parametrize("layout", ["module", "package", "namespace", "added folder"])
def test_it_pickles_with_its_modules_for_a_machine_without_them(layout):
    policy = fork("a/code", 0.25, layout).policy
    speed(policy)
    packed = pickle.dumps(policy.fresh())
    shutil.rmtree("a")
    copy = pickle.loads(packed)
    assert speed(copy) == 0.25
    assert copy.own_files() == policy.own_files()


@pytest.mark.parametrize("layout", ["module", "lazy"])
def test_changes_name_the_file_also_in_a_moved_project(layout):
    stored = as_stored(fork("a", 0.25, layout))
    shutil.move("a", "moved")
    assert changes(stored, load("moved")) == []
    edited = fork("moved", 0.75, layout)
    assert edited.identity == stored.identity
    assert changes(stored, edited) == ["net.py has changed"]
    assert changes(stored.model_copy(update={"own_files": None}), edited) == []


def test_changes_cover_the_policy_file_and_files_that_come_and_go():
    weights = write("weights.txt", "1").absolute()
    write("a/net.py", "SPEED = 0")
    start = f"open('{weights}').close()\nif os.path.exists(HERE + '/extra'): open(HERE + '/extra').close()"
    stored = as_stored(project("a", start, "from net import SPEED", write("given.txt", "1")))
    shutil.copytree("a", "deeper/a")
    assert changes(stored, load("deeper/a", Path("given.txt"))) == []
    Path("a/net.py").unlink()
    write("a/extra", "")
    assert changes(stored, load("a", Path("given.txt"))) == ["net.py is missing", "extra was not used before"]
    other = load("deeper/a", write("given.txt", "2"))
    assert changes(stored, other) == [f"checkpoint (SHA-256) was {stored.identity[:16]}, now {other.identity[:16]}"]


def test_the_identity_is_that_of_release_2():
    checkpoint = fork("a", 0.25)
    code = digest("a/policy.py")
    assert checkpoint.identity == hashlib.sha256(repr((code, [("code of Policy", code)])).encode()).hexdigest()
    assert checkpoint.weights_identity == checkpoint.identity
    assert json.loads(admit(DEMO_PATH).model_dump_json())["own_files"] is None


HANG = """\
import os, signal, threading
def hang():
    for attempt in range(3):
        try:
            os.kill(os.getpid(), signal.SIGUSR1) or threading.Event().wait(10)
        except Exception:
            pass
"""


@pytest.fixture
def abandoning():
    previous = signal.signal(signal.SIGUSR1, lambda *_: user_calls.abandon_call("Time is up."))
    yield
    signal.signal(signal.SIGUSR1, previous)


def test_a_call_that_hangs_is_abandoned_where_it_is_stuck(abandoning):
    stuck = write("a/stuck.py", HANG).resolve()
    stdout = sys.stdout
    with pytest.raises(Interrupted, match=f"^Time is up. Loading .*:Policy was abandoned at {stuck}, line 5.$"):
        project("a", "import stuck; stuck.hang()")
    policy = project("a", "import stuck", "stuck.hang()").policy
    with pytest.raises(Interrupted, match=f"predict was abandoned at {stuck}, line 5.$") as raised:
        speed(policy)
    assert raised.type is Interrupted
    assert "stuck" not in sys.modules and sys.stdout is stdout
    signal.raise_signal(signal.SIGUSR1)  # Outside the user's code it does nothing.


def test_an_object_is_abandoned_too(abandoning):
    class Stuck:
        def predict(self, *arguments):
            signal.raise_signal(signal.SIGUSR1)

    line = Stuck.predict.__code__.co_firstlineno + 1
    with pytest.raises(Interrupted, match=f"test_own_code.py, line {line}"):
        speed(user_code.Predictor(Stuck(), REFERENCE.state_size))


def test_two_networks_behind_one_wrapper_are_shown_with_different_digests(cli):
    shown = []
    for folder, value in (("a", 0.25), ("b", 0.75), ("c", 0.25)):
        fork(folder, value)
        out = cli("run", f"--policy={folder}/policy.py:Policy", "--episodes=1", "--max-steps=1", "--no-report").out
        shown += re.findall(r"SHA-256 (\w+) \(together with net.py\)", out)
    assert shown[0] != shown[1] and shown[0] == shown[2]


def test_a_fault_in_an_imported_module_is_shown_without_the_import_system():
    write("a/net.py", "SPEED = = 1")
    with pytest.raises(CheckpointRejected) as rejection:
        project("a")
    assert [Path(file).name for file in re.findall(r'File "(.*?)"', str(rejection.value))] == ["policy.py", "net.py"]
    assert on_one_line(str(rejection.value)).endswith("Policy raised an exception; SyntaxError: invalid syntax")


@pytest.mark.slow
def test_a_whole_torch_model_of_the_users_own_class_loads():
    network = "import torch\nclass Net(torch.nn.Linear):\n    speed = "
    write("a/net.py", f"{network}0.25")
    write("b/net.py", f"{network}0.75")
    project("a", "import net, torch; torch.save(net.Net(1, 1), 'whole.pt')")
    start = "import pickle, torch; SPEED = torch.load('whole.pt', pickle_module=pickle).speed"
    checkpoints = [project(folder, start) for folder in "ab"]
    assert [speed(checkpoint.policy.fresh()) for checkpoint in checkpoints] == [0.25, 0.75]
    assert list(checkpoints[1].own_files) == ["../whole.pt", "net.py"]


@pytest.mark.slow
def test_weights_that_were_saved_again_are_the_same_weights():
    import torch

    weights = torch.load(DEMO_PATH)
    torch.save(weights, "again.pth")
    weights["layer_3.bias"][0] += 1e-3
    torch.save(weights, "other.pth")
    demo = admit(DEMO_PATH)
    again = admit(Path("again.pth"))
    assert again.identity != demo.identity
    assert again.weights_identity == demo.weights_identity
    assert admit(Path("other.pth")).weights_identity != demo.weights_identity
    assert admit(DEMO_PATH, REFERENCE.changed(activation="tanh")).weights_identity != demo.weights_identity
