"""The cache serves a kernel again, but never after an edit."""

import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numba
import pytest

from velodyne_eval import kernels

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
    shutil.copy(kernels.__file__, package / "kernels")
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
        return Call(whole(), bool(whole.stats.cache_hits), Path(whole.stats.cache_path))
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


@pytest.mark.slow
def test_another_process_is_served_from_the_cache(package):
    import_and_call()
    code = f"from {NAME}.whole import whole; print(whole(), len(whole.stats.cache_hits))"
    environment = {**os.environ, "PYTHONPATH": str(package.parent)}
    assert subprocess.check_output([sys.executable, "-B", "-c", code], env=environment, text=True) == "2 1\n"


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
