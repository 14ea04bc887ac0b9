"""Give each load of a policy file its own modules, while libraries stay shared.

pickle, dataclasses and importlib all look a module up in `sys.modules` by its plain name. So, for the length of each
call, the policy's modules take the place of the host program's there, and its search path that of `sys.path`.
"""

from __future__ import annotations

import importlib
import os
import sys
import threading
from contextlib import contextmanager
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import ClassVar, Iterable, Iterator, NamedTuple, Sequence

from velodyne_eval.errors import PolicyFailed
from velodyne_eval.policy.library_paths import is_library, real_path
from velodyne_eval.policy.own_files import OwnFiles
from velodyne_eval.policy.user_calls import call_user_code

_ALWAYS_SHARED = ("__main__", "__mp_main__", "velodyne_eval")


class ModuleSource(NamedTuple):
    """All that is needed to import one of the user's modules on a machine that lacks its file."""

    path: str | None  # None for a namespace package.
    source: bytes
    package_folders: list[str] | None  # None unless it is a package.


class OwnModules:
    """The modules of one load of a policy file. While they are in place, this is also the first finder of imports."""

    _turn: ClassVar[threading.RLock] = threading.RLock()  # Threads share `sys.modules`, so they take turns.
    # A library extends `sys.path` only when it is first imported, but needs that in every later load too.
    _added_library_folders: ClassVar[list[str]] = []

    def __init__(self, files: OwnFiles, carried: dict[str, ModuleSource]) -> None:
        """Start with no module. Those in `carried` will be imported from there, not from disk."""
        self.sources: dict[str, ModuleSource] = {}  # Of what has been imported, by name.
        self._files = files
        self._folder = files.folder
        self._carried = carried
        self._modules: dict[str, ModuleType] = {}
        self._host_names: list[str] = []
        self._libraries_mark: tuple[int, str] | None = None
        with self._taking_turn():
            self._host_path = list(sys.path)
            self._host_path += [folder for folder in self._added_library_folders if folder not in sys.path]
            importlib.invalidate_caches()
        self._path = [*self._host_path, str(self._folder)]  # Last, so that no file there can hide a library.

    @classmethod
    def forget_other_threads(cls) -> None:
        """Free the turn in a forked child, where the thread that held it does not exist."""
        cls._turn = threading.RLock()

    def new_module(self, name: str, path: str) -> ModuleType:
        """Add an empty module, for the policy file itself."""
        module = ModuleType(name)
        module.__file__ = path
        self._modules[name] = module
        return module

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """Put these modules in the place of the host program's own, and afterwards put everything back."""
        with self._taking_turn():
            host_path = sys.path
            host_finders = sys.meta_path
            host_modules = self._take_out([*self._host_names, *self._modules])
            self._host_names = list(host_modules)
            try:
                sys.modules.update(self._modules)
                sys.path = self._path
                sys.meta_path = [self, *host_finders]  # A new list, because another thread may be going through theirs.
                with self._files:
                    yield
            finally:
                host_finders[:] = [finder for finder in sys.meta_path if finder is not self]  # A library may add one.
                sys.meta_path = host_finders
                self._path = sys.path
                sys.path = host_path
                self._modules = self._take_out(self._modules)
                sys.modules.update(host_modules)

    @contextmanager
    def _taking_turn(self) -> Iterator[None]:
        """Hold the turn for a block. The thread that has it may hang, so the wait can be abandoned as its call can."""
        turn = self._turn
        if not turn.acquire(blocking=False):
            call_user_code(turn.acquire, "Waiting for another call of the policy's code", PolicyFailed)
        try:
            yield
        finally:
            turn.release()

    def _take_out(self, known_names: Iterable[str]) -> dict[str, ModuleType]:
        """Remove all but the libraries from `sys.modules`, and return what was removed."""
        taken = {name: sys.modules.pop(name) for name in known_names if name in sys.modules}
        if _modules_mark() == self._libraries_mark:  # Nothing was imported, so the slow search is not needed.
            return taken
        remaining = sys.modules.copy()
        own_names = set(taken)
        own_names.update(name for name, module in remaining.items() if self._is_own_top_level(name, module))
        for name in remaining:
            if _top_level(name) in own_names:
                taken[name] = sys.modules.pop(name)
        self._libraries_mark = _modules_mark()
        self._note_library_folders()
        return taken

    def _note_library_folders(self) -> None:
        for folder in self._path:
            is_new = folder not in self._host_path and folder not in self._added_library_folders
            if is_new and is_library(real_path(os.path.join(folder, "module.py")), self._folder):
                self._added_library_folders.append(folder)

    def _is_own_top_level(self, name: str, module: object) -> bool:
        if "." in name or name in _ALWAYS_SHARED:
            return False
        try:
            attributes = object.__getattribute__(module, "__dict__")  # Plain access would wake a lazy module.
        except AttributeError:
            return False
        return self._is_own(attributes.get("__file__"), attributes.get("__path__"))

    def _is_own(self, file: str | None, package_folders: Iterable[str] | None) -> bool:
        """Say whether a top-level module is the user's, from its file or else the folders of a namespace package."""
        if not isinstance(file, str):
            folders = [real_path(folder) for folder in package_folders or ()]
            return bool(folders) and not any(is_library(folder, self._folder) for folder in folders)
        path = real_path(file)
        if is_library(path, self._folder):
            return False
        return self._folder in path.parents or not _is_library_elsewhere(path)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        """Find a module for Python's import system, and see that one of the user's is compiled from its source."""
        if name in self._carried:
            return self._carried_spec(name)
        if path is None:
            spec = _usual_spec(name)
            if spec is None or name in _ALWAYS_SHARED:
                return spec
            if not self._is_own(spec.origin if spec.has_location else None, spec.submodule_search_locations):
                return spec
            return self._with_own_loader(self._nearest_spec(spec))
        package = _top_level(name)
        if not self._is_own_top_level(package, sys.modules.get(package)):
            return None
        spec = PathFinder.find_spec(name, path)
        return None if spec is None else self._with_own_loader(spec)

    def _nearest_spec(self, usual: ModuleSpec) -> ModuleSpec:
        """Prefer a module in the policy's own folders to one of the same name on the host program's path."""
        own_folders = sys.path[::-1]
        for folder in self._host_path:
            if folder in own_folders:
                own_folders.remove(folder)
        nearest = PathFinder.find_spec(usual.name, own_folders[::-1])
        if nearest is None:
            return usual
        if nearest.has_location:
            return nearest
        portions = list(nearest.submodule_search_locations or ())
        if not usual.has_location:
            portions += [folder for folder in usual.submodule_search_locations or () if folder not in portions]
        elif not any(any(Path(folder).rglob("*.py")) for folder in portions):
            return usual  # A folder of data only happens to have the module's name.
        nearest.submodule_search_locations = portions
        return nearest

    def _with_own_loader(self, spec: ModuleSpec) -> ModuleSpec:
        if spec.submodule_search_locations is not None:
            # Python would work out a namespace package's folders anew, from whichever path is in place by then.
            spec.submodule_search_locations = list(spec.submodule_search_locations)
        if spec.origin is None:
            self.sources[spec.name] = ModuleSource(None, b"", spec.submodule_search_locations)
        elif spec.origin.endswith(".py") and os.path.isfile(spec.origin):
            source = ModuleSource(spec.origin, Path(spec.origin).read_bytes(), spec.submodule_search_locations)
            spec.loader = _SourceLoader(spec.name, source, self)
        else:
            self._files.add_file(real_path(spec.origin))
            if isinstance(spec.loader, ExtensionFileLoader):
                spec.loader = _ExtensionLoader(spec.name, spec.origin)
        return spec

    def _carried_spec(self, name: str) -> ModuleSpec | None:
        carried = self._carried[name]
        folders = None if carried.package_folders is None else list(carried.package_folders)
        if carried.path is None:
            spec = ModuleSpec(name, None)
            spec.submodule_search_locations = folders
            return spec
        loader = _SourceLoader(name, carried, self)
        return spec_from_file_location(name, carried.path, loader=loader, submodule_search_locations=folders)

    def compile(self, path: str, source: bytes) -> CodeType:
        """Compile one of the user's files, and note the digest of those very bytes."""
        self._files.add_source(path, source)
        return compile(source, path, "exec", dont_inherit=True)


os.register_at_fork(after_in_child=OwnModules.forget_other_threads)


class _SourceLoader(SourceFileLoader):
    """Loads a module without its cached bytecode, which misses an edit that keeps the file's size and second."""

    def __init__(self, name: str, source: ModuleSource, modules: OwnModules) -> None:
        super().__init__(name, str(source.path))
        self._source = source
        self._modules = modules

    def get_code(self, fullname: str) -> CodeType:
        self._modules.sources[fullname] = self._source
        return self._modules.compile(self.path, self._source.source)


class _ExtensionLoader(ExtensionFileLoader):
    """Loads each of the user's compiled extensions once in a process, because many cannot be initialised twice."""

    _loaded: ClassVar[dict[Path, ModuleType]] = {}

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return self._loaded.get(real_path(self.path)) or super().create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        if real_path(self.path) not in self._loaded:
            super().exec_module(module)
            self._loaded[real_path(self.path)] = module


def _usual_spec(name: str) -> ModuleSpec | None:
    """Find a top-level module as Python would without us."""
    for finder in sys.meta_path:
        if isinstance(finder, OwnModules) or not hasattr(finder, "find_spec"):
            continue
        spec = finder.find_spec(name, None)
        if spec is not None:
            return spec
    return None


def _is_library_elsewhere(file: Path) -> bool:
    """Recognise a top-level module that `pip install --target` put there, or a package that was built in place."""
    if file.stem != "__init__":
        return any(file.parent.glob("*.dist-info"))
    package = file.parent
    return any(package.parent.glob("*.dist-info")) or any(package.glob("*.so"))


def _top_level(name: str) -> str:
    return name.partition(".")[0]


def _modules_mark() -> tuple[int, str]:
    """Return a value that is quick to take, and changes with any import: the count of modules, and the last name."""
    while True:
        try:
            return len(sys.modules), next(reversed(sys.modules))
        except RuntimeError:  # Another thread imported something just then.
            continue
