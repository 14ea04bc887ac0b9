"""The cache of compiled kernels, which any number of processes may fill at once.

numba chooses the folder and says what to store. Its own files would not do: they are stamped with the kernel's file
alone, and an index that is written apart from the code can name the wrong code. Here each compiled kernel is one file,
which begins with a stamp of all the sources and is replaced in one step.
"""

from __future__ import annotations

import fcntl
import hashlib
import pickle
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, Callable, Iterator

import numba
from numba.core.base import BaseContext
from numba.core.caching import FunctionCache
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

Signature = tuple  # Of numba's types, one for each argument.

_PATIENCE_WALL_S = 120.0  # A process that takes longer over one kernel may have been suspended.
_POLL_WALL_S = 0.02

spare_work: list[Callable[[], None]] = []  # Instead of waiting for its turn, this process does these, the last first.


class KernelCache(FunctionCache):
    """The files of one kernel. Raises `RuntimeError` if there is no folder that can be written."""

    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        self._folder = Path(self.cache_path)
        self._stem = self._impl.filename_base
        # numba freezes the numbers that a kernel names into its code, and they may come from a file with no kernel.
        constants = {name: value for name, value in function.__globals__.items() if isinstance(value, (int, float))}
        self._stamp = _digest((numba.__version__, _source_digest(), constants)).encode()

    def holds(self, signature: Signature) -> bool:
        """Return whether the kernel is stored for these types of argument."""
        return self._is_fresh(self._path(signature))

    def holds_any(self) -> bool:
        """Return whether the kernel is stored for any types of argument."""
        return any(map(self._is_fresh, self._folder.glob(f"{self._stem}.{_processor_digest()}.*.nbc")))

    def load_overload(self, signature: Signature, context: BaseContext) -> CompileResult | None:
        """Return the stored kernel, or None if it is missing, stale or cut short."""
        rtsys.initialize(context)  # numba would also import its whole compiler, which stored code does not need.
        with suppress(OSError, EOFError, pickle.UnpicklingError), self._path(signature).open("rb") as file:
            # The stamp comes first, because what follows names classes that an edit can remove.
            if file.read(len(self._stamp)) == self._stamp:
                stored_signature, stored = pickle.load(file)
                if stored_signature == signature:
                    return self._impl.rebuild(context, stored)
        return None

    def save_overload(self, signature: Signature, compiled: CompileResult) -> None:
        """Store a kernel. A full disk only slows the next process."""
        if not self._impl.check_cachable(compiled):
            return
        draft = self._folder / f"{uuid.uuid4().hex}.nbc"
        try:
            draft.write_bytes(self._stamp + dumps((signature, self._impl.reduce(compiled))))
            draft.replace(self._path(signature))
        except OSError:
            with suppress(OSError):
                draft.unlink()

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Wait until no other process is compiling this kernel, and keep the others waiting within a block.

        The lock only saves work, so a folder that cannot lock does without.
        """
        with ExitStack() as stack:
            with suppress(OSError):
                self._folder.mkdir(parents=True, exist_ok=True)
                lock = stack.enter_context((self._folder / f"{self._stem}.nbl").open("ab"))
                give_up_at = time.monotonic() + _PATIENCE_WALL_S
                while not _try_to_lock(lock) and time.monotonic() < give_up_at:
                    _pass_time()
            yield

    def _path(self, signature: Signature) -> Path:
        return self._folder / f"{self._stem}.{_processor_digest()}.{_digest(list(map(str, signature)))}.nbc"

    def _is_fresh(self, path: Path) -> bool:
        with suppress(OSError), path.open("rb") as file:
            return file.read(len(self._stamp)) == self._stamp
        return False


def _pass_time() -> None:
    if spare_work:
        spare_work.pop()()
    else:
        time.sleep(_POLL_WALL_S)


def _try_to_lock(file: BinaryIO) -> bool:
    """Take a lock that ends with this process, and that its forks do not inherit."""
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def _processor_digest() -> str:
    return _digest(cpu_target.target_context.codegen().magic_tuple())


@lru_cache(maxsize=None)
def _source_digest() -> str:
    """Digest every file that can hold compiled code: those of this package, and those that import it."""
    package = Path(__file__).parent
    package_name = __name__.rpartition(".")[0].encode()
    digest = hashlib.sha256()
    for path in sorted(package.parent.rglob("*.py")):
        source = path.read_bytes()
        if path.parent == package or package_name in source:
            digest.update(source)
    return digest.hexdigest()
