"""Every instruction set gives the same results, and the cache never serves an edited kernel."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from llvmlite import binding

from velodyne_eval.policy.loader import DEMO_PATH

HOST = binding.get_host_cpu_features()
PLAY = """
import sys, numpy as np
from velodyne_eval import load_demo
from velodyne_eval.policy.builtin import make_builtin_policy
from velodyne_eval.sim.backend import BuiltinBackend
from velodyne_eval.task.contract import Scenario
from velodyne_eval.task.task import Task

task, rng, slots = Task.load(), np.random.default_rng(0), np.arange(200)
backend = BuiltinBackend(task, 0, len(slots))
backend.reset(slots, [Scenario((*rng.uniform(-4, 4, 2), rng.uniform(-3, 3)), (0, 0)) for _ in slots])
readings = [backend.step(slots, np.tile([1.0, 0.3], (len(slots), 1))) for _ in range(20)]
dense, sparse = make_builtin_policy("untrained", task.profile.changed(activation="tanh"), 0), load_demo()
actions = [each.act(rng.uniform(-1, 6, (300, 24)).astype("f4")) for each in (dense, sparse)]
np.savez(sys.argv[1], bins=[each.bins_m for each in readings], poses=readings[-1].pose, actions=actions)
"""


def play(folder, name, **environment):
    subprocess.run([sys.executable, "-c", PLAY, folder / name], env={**os.environ, **environment}, check=True)
    return np.load(folder / f"{name}.npz")


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    """With AVX-512, if the processor has it."""
    return play(tmp_path_factory.mktemp("native"), "native")


def test_avx2_gives_the_same_bits_as_avx_512(native, tmp_path):
    if not HOST.get("avx512f"):
        pytest.skip("This processor has no AVX-512")
    other = play(tmp_path, "avx2", NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES="+avx,+avx2,+fma")
    assert all(np.array_equal(other[key], native[key]) for key in native)


def test_portable_code_differs_only_by_the_lack_of_fused_multiply_add(native, tmp_path):
    other = play(tmp_path, "portable", NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="")
    assert np.array_equal(other["bins"], native["bins"]) and np.array_equal(other["poses"], native["poses"])
    assert other["actions"] == pytest.approx(native["actions"], abs=1e-5)


@pytest.fixture
def package(tmp_path):
    """A copy of the package, with a kernel that takes a constant and a compiled function from other files."""
    ignored = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(DEMO_PATH.parents[2], tmp_path / "site" / "velodyne_eval", ignore=ignored)
    (package / "sim" / "constant.py").write_text("SCALE = 2\n")
    (package / "sim" / "part.py").write_text("from velodyne_eval.kernels import inline\n@inline\ndef part(): return 1")
    (package / "sim" / "whole.py").write_text(
        "from velodyne_eval.kernels import kernel\nfrom .constant import SCALE\nfrom .part import part\n"
        "@kernel\ndef whole(): return SCALE * part()"
    )
    return package


def call(package, **environment):
    """The kernel's result, whether it came from the cache, and where that is."""
    code = "from velodyne_eval.sim.whole import whole as k; print(k(), len(k.stats.cache_hits), k.stats.cache_path)"
    environment = {**os.environ, "PYTHONPATH": str(package.parent), **environment}
    environment.pop("NUMBA_CACHE_DIR", None)
    return subprocess.check_output([sys.executable, "-B", "-c", code], env=environment, text=True).split(maxsplit=2)


def test_an_edit_in_another_file_renews_the_cache(package):
    assert [call(package)[:2] for _ in range(2)] == [["2", "0"], ["2", "1"]]
    for name, old, new, result in (("part.py", "return 1", "return 5", "10"), ("constant.py", "2", "3", "15")):
        (package / "sim" / name).write_text((package / "sim" / name).read_text().replace(old, new))
        assert call(package)[:2] == [result, "0"]


def test_a_read_only_install_caches_its_kernels_for_the_user(package, tmp_path):
    (package / "sim" / "__pycache__").touch()  # Unlike permissions, this stops root too.
    answers = [call(package, XDG_CACHE_HOME=str(tmp_path / "cache")) for _ in range(2)]
    assert [answer[1] for answer in answers] == ["0", "1"] and str(tmp_path / "cache") in answers[1][2]
