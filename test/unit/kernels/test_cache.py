"""The cache serves a kernel again, but never after an edit, and processes share the work of filling it."""

import importlib
import logging
import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple

import numba
import pytest

from velodyne_eval import compiling, kernels

NAME = "cache_trial"
SOURCES = {
    "__init__.py": "",
    "constant.py": "SCALE = 2\n",
    "part.py": f"from {NAME}.kernels import inline\n@inline\ndef part(): return 1\n",
    "whole.py": (
        f"from {NAME}.kernels import kernel\n"
        "from .constant import SCALE\n"
        "from .part import part\n"
        "@kernel\n"
        "def whole(): return SCALE * part()\n"
    ),
}


class Call(NamedTuple):
    result: int
    was_cached: bool
    cache: Path


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A package with our decorators, and a kernel that takes a constant and a compiled function from other files."""
    package = tmp_path / "site" / NAME
    (package / "kernels").mkdir(parents=True)
    for path in Path(kernels.__file__).parent.glob("*.py"):
        (package / "kernels" / path.name).write_text(path.read_text().replace(kernels.__name__, f"{NAME}.kernels"))
    for name, source in SOURCES.items():
        (package / name).write_text(source)
    monkeypatch.syspath_prepend(package.parent)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # Python's own cache can miss an edit within one second.
    with monkeypatch.context() as environment:
        environment.delenv("NUMBA_CACHE_DIR", raising=False)
        numba.config.reload_config()
        yield package
    numba.config.reload_config()


def import_and_call():
    """Import the package afresh, as a new process would, and call its kernel."""
    try:
        whole = importlib.import_module(f"{NAME}.whole").whole
        return Call(whole(), bool(whole.stats.cache_hits), whole.cache and Path(whole.stats.cache_path))
    finally:
        for module in [module for module in sys.modules if module.partition(".")[0] == NAME]:
            del sys.modules[module]


@pytest.mark.parametrize(
    ("file", "old", "new", "result"), [("part.py", "return 1", "return 5", 10), ("constant.py", "2", "3", 3)]
)
def test_an_edit_in_another_file_renews_the_cache(package, file, old, new, result):
    cache = package / "__pycache__"
    assert import_and_call() == Call(2, False, cache)
    assert import_and_call() == Call(2, True, cache)
    (package / file).write_text(SOURCES[file].replace(old, new))
    assert import_and_call() == Call(result, False, cache)


def test_a_read_only_install_caches_its_kernels_for_the_user(package, tmp_path, monkeypatch):
    (package / "__pycache__").touch()  # Unlike permissions, this stops root too.
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    first = import_and_call()
    assert not first.was_cached
    assert tmp_path / "cache" in first.cache.parents
    assert import_and_call() == Call(2, True, first.cache)


def test_with_nowhere_to_write_a_kernel_still_runs_and_the_remedy_is_named(package, tmp_path, monkeypatch):
    (package / "__pycache__").touch()
    (tmp_path / "cache").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    said = []
    monkeypatch.setattr(logging.getLogger(compiling.__name__), "info", lambda text, *words: said.append(text % words))
    compiling.announce_compiling.cache_clear()
    assert import_and_call() == import_and_call() == Call(2, False, None)
    (notice,) = said
    assert notice.startswith("Compiling the simulator") and "NUMBA_CACHE_DIR" in notice


def test_a_file_that_is_cut_short_is_renewed(package):
    import_and_call()
    (file,) = (package / "__pycache__").glob("*.nbc")
    file.write_bytes(file.read_bytes()[:-100])
    assert [import_and_call().was_cached for _ in range(2)] == [False, True]


def run_script(package, code):
    """Run code in a process of its own, which has one thread, and return the words that it prints."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(package.parent), *sys.path])}
    code = f"import multiprocessing, os, threading\nfrom {NAME}.whole import whole\n{dedent(code)}"
    return subprocess.check_output([sys.executable, "-B", "-c", code], env=environment, text=True, timeout=100).split()


@pytest.mark.slow
def test_of_several_processes_that_start_at_once_only_one_compiles(package):
    code = """
        import numba
        numba.core.registry.cpu_target.target_context.refresh()
        forks = multiprocessing.get_context("fork")
        start = forks.Barrier(3)
        def call():
            start.wait()
            os.write(1, f"{whole()}:{len(whole.stats.cache_misses)} ".encode())
        for _ in range(3):
            forks.Process(target=call).start()
    """
    assert sorted(run_script(package, code)) == ["2:0", "2:0", "2:1"]
    assert import_and_call().was_cached


@pytest.mark.slow
def test_a_helper_compiles_for_its_parent_unless_that_has_threads(package):
    code = f"""
        import {NAME}.whole as module
        from {NAME}.kernels.ahead import awaits_compiling, rehearse
        os.sched_getaffinity = lambda process: {{0, 1}}
        timer = threading.Timer(100, print)
        timer.start()
        rehearse([whole])
        print(len(multiprocessing.active_children()), awaits_compiling(module))
        timer.cancel()
        timer.join()
        rehearse([lambda: 1 / 0, whole])
        for helper in multiprocessing.active_children():
            helper.join()
        print(awaits_compiling(module), whole(), len(whole.stats.cache_misses))
    """
    assert run_script(package, code) == ["0", "True", "False", "2", "0"]


@pytest.mark.slow
def test_a_parent_makes_the_last_rehearsal_instead_of_waiting(package):
    code = f"""
        from {NAME}.kernels.ahead import rehearse
        os.sched_getaffinity = lambda process: {{0, 1}}
        forks = multiprocessing.get_context("fork")
        begun, overtaken = forks.Event(), forks.Event()
        def hold_up():
            with whole.cache.turn():
                begun.set()
                overtaken.wait(20)
        def last():
            if not overtaken.is_set():
                print(multiprocessing.parent_process() is None, flush=True)
            overtaken.set()
        rehearse([hold_up, last])
        begun.wait()
        print(whole())
    """
    assert run_script(package, code) == ["True", "2"]


def test_a_part_is_compiled_once_whatever_constants_it_is_given(package):
    (package / "whole.py").write_text(
        f"from {NAME}.kernels import inner_kernel, kernel\n"
        "@inner_kernel\n"
        "def double(number): return 2 * number\n"
        "@kernel\n"
        "def whole(): return double(1) + double(2)\n"
    )
    module = importlib.import_module(f"{NAME}.whole")
    assert import_and_call().result == 6
    assert module.double._part.signatures == [(numba.int64,)]
    assert module.double(4) == 8  # Python can still call it.


def test_a_cache_that_names_a_class_which_is_gone_is_renewed(package):
    source = (
        f"from {NAME}.kernels import kernel\n"
        "from collections import namedtuple\n"
        "Old = namedtuple('Old', 'value')\n"
        "@kernel\n"
        "def value_of(pair): return pair.value\n"
        "@kernel\n"
        "def whole(): return value_of(Old(7))\n"
    )
    (package / "whole.py").write_text(source)
    import_and_call()
    (package / "whole.py").write_text(source.replace("Old", "New"))
    assert import_and_call() == Call(7, False, package / "__pycache__")
