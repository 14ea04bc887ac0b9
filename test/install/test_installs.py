"""The package as users install it: with pip, away from ROS and the checkout, and in a catkin install space."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from support import ONLY_PYTHON_MESSAGES, ROOT, free_port, read_run

WITHOUT_ROS = {key: value for key, value in os.environ.items() if not key.startswith(("PYTHONPATH", "ROS", "CMAKE"))}


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **{"env": WITHOUT_ROS, **options})
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def lend_compiled_kernels(package):
    """To save minutes. They serve only the same source."""
    source = ROOT / "src" / "velodyne_eval"
    for path in source.rglob("*.nb[ic]"):
        (package / path.parent.relative_to(source)).mkdir(exist_ok=True)
        shutil.copy(path, package / path.relative_to(source))


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a repository of its own, so that what is tested need not be committed yet."""
    folder = tmp_path_factory.mktemp("source") / "velodyne_eval"
    shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "runs"))
    call("git", "init", cwd=folder)
    call("git", "add", ".", cwd=folder)
    call("git", "-c", "user.name=test", "-c", "user.email=test@invalid", "commit", "-m", "test", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """An environment without the system's packages, and so without ROS. To save minutes it borrows the libraries
    that set-up installed, with their pip, which adds whatever they lack."""
    folder = tmp_path_factory.mktemp("clean")
    venv.create(folder)
    (site,) = folder.glob("lib/python*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "bin" / "python"


def test_a_wheel_from_a_git_url_installs_the_whole_product(repository, python, tmp_path):
    (site,) = python.parents[1].glob("lib/python*/site-packages")
    package = site / "velodyne_eval"

    def installed():
        return {path.relative_to(package): path.read_bytes() for path in files(package)}

    def files(folder):
        return [path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts]

    source = repository / "src" / "velodyne_eval"
    whole = {path.relative_to(source): path.read_bytes() for path in files(source)}
    # `pip install URL` takes the same two steps.
    call(python, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, f"git+{repository.as_uri()}")
    call(python, "-m", "pip", "install", *tmp_path.glob("*.whl"))
    assert installed() == whole

    assert call(python, "-c", "import importlib.util as u; print(u.find_spec('rospy'))").strip() == "None"
    lend_compiled_kernels(package)
    command = python.with_name("velodyne-eval")
    call(command, "run", "--episodes", 100, "--workers", 2, "--output", "run", cwd=tmp_path)
    same_run = "--episodes=100", "--no-report", "--output=from_source"
    call(sys.executable, "-m", "velodyne_eval", "run", *same_run, cwd=tmp_path, env=os.environ)
    record, episodes = read_run(tmp_path / "run")
    assert episodes == read_run(tmp_path / "from_source")[1]
    assert f"{record['summary']['goal']} of 100" in (tmp_path / "run" / "report.html").read_text()
    blocked = subprocess.run(
        [command, "run", "--simulator", "gazebo"], cwd=tmp_path, env=WITHOUT_ROS, capture_output=True
    )
    assert (blocked.returncode, b"Gazebo needs ROS" in blocked.stdout) == (4, True)


def test_it_runs_from_the_install_space_of_a_users_workspace(repository, tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src" / "velodyne_eval").symlink_to(repository)
    (tmp_path / "src" / "gazebo_msgs").symlink_to(repository / "scripts" / "gazebo_msgs")
    noetic = Path("/opt/ros/noetic/env.sh")
    underlay = [noetic] if noetic.exists() else []
    build = "catkin_make", "-C", tmp_path, "install", f"-DPYTHON_EXECUTABLE={sys.executable}"
    call(*underlay, *build, env={**WITHOUT_ROS, **ONLY_PYTHON_MESSAGES})
    for scaffolding in ("src", "build", "devel"):
        shutil.rmtree(tmp_path / scaffolding)
    lend_compiled_kernels(next(tmp_path.glob("install/lib/python*/*-packages/velodyne_eval")))
    environment = {**WITHOUT_ROS, "ROS_IP": "127.0.0.1", "ROS_HOME": str(tmp_path / "ros")}
    launch = "roslaunch", "-p", free_port(), "velodyne_eval", "evaluate.launch", "episodes:=2", "no_report:=true"
    output = call(tmp_path / "install" / "env.sh", *launch, "output:=run", cwd=tmp_path, env=environment)
    record, episodes = read_run(tmp_path / "run")
    assert (record["status"], record["through"], len(episodes)) == ("complete", "ros", 2), output
