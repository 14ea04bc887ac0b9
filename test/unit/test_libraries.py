"""A library that is missing, or has the wrong version, is named with its remedy. The manifests name them all."""

import ast
import json
import os
import runpy
import subprocess
import sys
from importlib import metadata
from xml.etree import ElementTree

import pytest
from support import ROOT, free_port

from velodyne_eval.cli.main import COMMANDS
from velodyne_eval.libraries import installed_versions
from velodyne_eval.requirements import LIBRARIES, Library

MAIN = "runpy.run_module('velodyne_eval', run_name='__main__')"
ALL_MODULES = [library.module for library in LIBRARIES]
ALL_NAMES = " ".join(library.name for library in LIBRARIES)
# From rosdistro's rosdep/python.yaml. Any other library's key is python3-NAME.
ROSDEP_KEYS = {
    "gymnasium": "python3-gymnasium-pip",
    "pillow": "python3-pil",
    "pyyaml": "python3-yaml",
    "squaternion": "python3-squaternion-pip",
    "trimesh": "python3-trimesh-pip",
}


def without(modules, code, *words, folder):
    """Run code in a new Python that lacks these modules."""
    script = f"import runpy, sys; sys.modules.update(dict.fromkeys({modules!r})); {code}"
    return subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True, cwd=folder)


def assert_named(result, names):
    assert result.returncode == 4, result.stderr
    assert f"-m pip install {names}" in result.stdout + result.stderr
    assert "Traceback" not in result.stderr


@pytest.fixture(autouse=True)
def no_master(monkeypatch):
    monkeypatch.setenv("ROS_MASTER_URI", f"http://127.0.0.1:{free_port()}")


@pytest.fixture
def pretend(tmp_path_factory, monkeypatch):
    """Put the metadata of another version first on the path."""
    site = tmp_path_factory.mktemp("site")
    monkeypatch.syspath_prepend(site)
    return lambda entry: (site / entry).mkdir()


@pytest.fixture
def setup_arguments(monkeypatch):
    setuptools = pytest.importorskip("setuptools")
    pytest.importorskip("catkin_pkg", reason="setup.py needs catkin_pkg")
    arguments = {}
    monkeypatch.setattr(setuptools, "setup", arguments.update)
    runpy.run_path(str(ROOT / "setup.py"))
    return arguments


def test_pip_gets_the_same_bounds_and_no_upper_one_on_python(setup_arguments):
    assert setup_arguments["install_requires"] == [library.requirement for library in LIBRARIES]
    assert {"matplotlib>=3.6", "numba>=0.58,<0.69"} <= set(setup_arguments["install_requires"])
    assert setup_arguments["python_requires"] == ">=3.8"


def imported_modules():
    for path in (ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module:
                yield node.module.partition(".")[0]


@pytest.mark.slow
def test_the_manifest_names_every_library_and_every_ros_package_that_is_imported():
    declared = {entry.text for entry in ElementTree.parse(ROOT / "package.xml").iter("exec_depend")}
    libraries = {ROSDEP_KEYS.get(library.name, f"python3-{library.name}") for library in LIBRARIES}
    libraries |= {"python3-pytorch-pip", "python3-rospkg"}  # The first stands for python3-torch on Noetic.
    assert {key for key in declared if key.startswith("python3-")} == libraries
    ros_packages = {name for name in imported_modules() if name.startswith("ros") or name.endswith(("_msgs", "_srvs"))}
    assert ros_packages - declared == {"rospkg", "rosbags"}  # These two are Python libraries.


@pytest.mark.parametrize(
    ("version", "accepted"),
    [("0.9", False), ("0.57.1", False), ("0.58", True), ("0.58.0rc1", True), ("0.68.10+cpu", True), ("0.69.0", False)],
)
def test_versions_are_compared_as_numbers(version, accepted):
    assert Library("numba", "numba", "0.58.0", below="0.69").accepts(version) == accepted


def test_versions_are_those_that_importlib_finds():
    versions = installed_versions()
    assert [versions[library.name] for library in LIBRARIES] == [metadata.version(each.name) for each in LIBRARIES]


@pytest.mark.parametrize(
    ("entry", "complaint", "requirement"),
    [
        ("matplotlib-3.1.2.egg-info", "matplotlib 3.1.2, but needs 3.6 or later", "matplotlib>=3.6"),
        ("Jinja2-2.10.1-py3.8.egg-info", "jinja2 2.10.1, but needs 3.0 or later", "jinja2>=3.0"),
        ("numba-0.70.0.dist-info", "numba 0.70.0, but needs 0.58 or later, below 0.69", "numba>=0.58,<0.69"),
    ],
)
def test_a_run_names_a_wrong_version_before_it_begins(cli, pretend, entry, complaint, requirement):
    pretend(entry)
    result = cli("run", "--episodes=1")
    assert (result.code, os.listdir()) == (4, [])
    assert f"{complaint}. Run: {sys.executable} -m pip install '{requirement}'" in result.err


def test_metadata_that_an_upgrade_left_behind_blocks_nothing(cli, pretend):
    pretend("matplotlib-3.1.2.dist-info")
    pretend("matplotlib-3.7.0.dist-info")
    assert cli("contract", "validate-action", "0,0").code == 0


@pytest.mark.slow
@pytest.mark.parametrize("told_by", ["metadata", "module"])
def test_doctor_names_the_version_that_is_needed(cli, pretend, monkeypatch, told_by):
    if told_by == "metadata":
        pretend("matplotlib-3.1.2.egg-info")
    else:
        monkeypatch.setattr("matplotlib.__version__", "3.1.2")
    result = cli("doctor", "--json")
    (check,) = [check for check in json.loads(result.out)["checks"] if check["name"] == "matplotlib"]
    assert (result.code, check["passed"], check["observed"]) == (4, False, "3.1.2, but 3.6 or later is needed")
    assert check["remedy"].endswith("-m pip install 'matplotlib>=3.6'")


@pytest.mark.parametrize("library", LIBRARIES, ids=lambda library: library.name)
def test_a_run_names_any_missing_library_before_it_begins(cli, monkeypatch, library):
    monkeypatch.setitem(sys.modules, library.module, None)
    result = cli("run")
    assert (result.code, os.listdir()) == (4, [])
    assert f"lacks {library.name}. Run: {sys.executable} -m pip install {library.name}\n" in result.err


@pytest.mark.slow
@pytest.mark.parametrize("command", [name for name in COMMANDS if name != "doctor"])
def test_every_command_starts_without_any_library_and_names_them(command, tmp_path):
    result = without(ALL_MODULES, MAIN, command, "--json", folder=tmp_path)
    assert_named(result, ALL_NAMES)
    assert json.loads(result.stdout)["exit_code"] == 4


@pytest.mark.slow
@pytest.mark.parametrize(("module", "name"), [("numpy", "-U numpy"), ("yaml", "-U pyyaml"), ("torch", "torch")])
def test_doctor_names_a_missing_library(module, name, tmp_path):
    assert_named(without([module], MAIN, "doctor", folder=tmp_path), name)


@pytest.mark.slow
@pytest.mark.parametrize("node", sorted(path.name for path in (ROOT / "nodes").iterdir()))
def test_every_node_names_them(node, tmp_path):
    assert_named(without(ALL_MODULES, f"runpy.run_path({str(ROOT / 'nodes' / node)!r})", folder=tmp_path), ALL_NAMES)


@pytest.mark.slow
def test_the_launcher_names_them(tmp_path):
    code = MAIN.replace("velodyne_eval", "velodyne_eval.ros.launcher")
    assert_named(without(ALL_MODULES, code, folder=tmp_path), ALL_NAMES)


@pytest.mark.slow
def test_a_library_that_lacks_what_we_import_is_named(tmp_path):
    (tmp_path / "pydantic.py").write_text("VERSION = '1.10'")
    assert_named(without([], MAIN, "run", folder=tmp_path), "-U pydantic")
