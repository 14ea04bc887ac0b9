"""A missing library is named, with its remedy."""

import json
import re
import subprocess
import sys

import pytest
from support import ROOT, free_port

from velodyne_eval.cli.main import COMMANDS
from velodyne_eval.libraries import LIBRARIES

MAIN = "runpy.run_module('velodyne_eval', run_name='__main__')"


def without(module, code, *words, folder):
    script = f"import runpy, sys; sys.modules[{module!r}] = None; {code}"
    return subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True, cwd=folder)


def assert_named(result, library):
    assert result.returncode == 4, result.stderr
    assert re.search(rf"pip install (-U )?{library}\b", result.stdout + result.stderr)
    assert "Traceback" not in result.stderr


def test_the_list_is_that_of_setup_py():
    required = (ROOT / "setup.py").read_text().split("install_requires=[")[1].split("]")[0]
    assert sorted(LIBRARIES.values()) == sorted(re.findall(r'"([\w-]+)[>=<]', required))


@pytest.mark.parametrize("module", LIBRARIES)
def test_a_run_names_any_library_before_it_begins(module, tmp_path):
    assert_named(without(module, MAIN, "run", folder=tmp_path), LIBRARIES[module])
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_names_it(command, tmp_path):
    result = without("pydantic", MAIN, command, "--json", folder=tmp_path)
    assert_named(result, "pydantic")
    assert json.loads(result.stdout)["exit_code"] == 4


@pytest.mark.parametrize("module", ["numpy", "yaml", "junitparser"])
def test_doctor_names_it(module, tmp_path, monkeypatch):
    monkeypatch.setenv("ROS_MASTER_URI", f"http://127.0.0.1:{free_port()}")
    assert_named(without(module, MAIN, "doctor", folder=tmp_path), LIBRARIES[module])


@pytest.mark.parametrize("node", sorted(path.name for path in (ROOT / "nodes").iterdir()))
def test_every_node_names_it(node, tmp_path):
    assert_named(without("pydantic", f"runpy.run_path({str(ROOT / 'nodes' / node)!r})", folder=tmp_path), "pydantic")


def test_the_launcher_names_it(tmp_path):
    code = MAIN.replace("velodyne_eval", "velodyne_eval.ros.launcher")
    assert_named(without("numpy", code, folder=tmp_path), "numpy")


def test_a_library_that_is_too_old_is_named(tmp_path):
    (tmp_path / "pydantic.py").write_text("VERSION = '1.10'")
    result = subprocess.run(
        [sys.executable, "-m", "velodyne_eval", "run"], capture_output=True, text=True, cwd=tmp_path
    )
    assert_named(result, "pydantic")
