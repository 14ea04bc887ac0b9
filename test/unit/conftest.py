import signal
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings
from support import MATERIAL, NO_MATERIAL

from velodyne_eval.cli.main import main
from velodyne_eval.task.task import Task

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=50, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the tests of outside checkpoints and worlds as slow, because those are large."""
    for item in items:
        if "material" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_interrupts():
    """A shell starts its background jobs, such as the stages of scripts/test, with Ctrl-C ignored."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def material():
    if MATERIAL is None:
        pytest.skip(NO_MATERIAL)
    return MATERIAL


@pytest.fixture(scope="session")
def task():
    return Task.load()


@pytest.fixture
def no_hints(monkeypatch):
    """Seek no hint after a poor score. That plays hundreds of episodes, and has tests of its own."""
    monkeypatch.setattr("velodyne_eval.execution.hints.HintFinder.find", lambda *_: {})


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run `velodyne-eval` in this process, from an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        capsys.readouterr()
        try:
            code = main([str(word) for word in words])
        except SystemExit as stop:
            code = stop.code
        out, err = capsys.readouterr()
        return SimpleNamespace(code=code, out=out, err=err)

    return run
