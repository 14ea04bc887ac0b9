"""What the compiled kernels have in common."""

import hashlib
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, Callable, Tuple

import numba
import numpy as np
from numba.extending import register_jitable

Array = np.ndarray
Numbers = Tuple[float, ...]


@lru_cache(maxsize=None)
def _source_digest() -> str:
    """Of every file that holds compiled code."""
    package = Path(__file__).parent
    sources = {path: path.read_bytes() for path in sorted(package.parent.rglob("*.py"))}
    compiled = (text for path, text in sources.items() if path.parent == package or __name__.encode() in text)
    return hashlib.sha256(b"".join(compiled)).hexdigest()


def kernel(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile on first use, and cache beside the source or, if that is read-only, in the user's cache folder.

    There is no fast-math: a result must not depend on how the compiler orders a sum.
    """
    compiled: Any = numba.njit(error_model="numpy", nogil=True, **options)(function)
    with suppress(RuntimeError):  # Nowhere is writable, so each process compiles for itself.
        compiled.enable_caching()
        # numba stamps a cache with the kernel's own file, and so misses an edit to code or a constant from another.
        constants = {name: value for name, value in function.__globals__.items() if isinstance(value, (int, float))}
        compiled._cache._cache_file._source_stamp = _source_digest(), constants
        compiled._cache._guard_against_spurious_io_errors = lambda: suppress(OSError)  # A full disk only slows it.
    return compiled  # type: ignore[no-any-return]


def inner_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel that makes no array, and so can do without counting references to those that it is given."""
    return kernel(function, _nrt=False)


def aligned(array: Array) -> Array:
    """A float32 copy that starts on a cache line."""
    memory = np.empty(array.size + 16, np.float32)
    copy = memory[-memory.ctypes.data % 64 // 4 :][: array.size].reshape(array.shape)
    copy[:] = array
    return copy


# LLVM does the inlining. numba's own inliner gives no faster code, and takes over a minute on Python 3.8.
inline = register_jitable(error_model="numpy", forceinline=True, _nrt=False)
