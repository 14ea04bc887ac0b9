"""The decorators that compile a kernel with numba, and the cache that they share.

| Decorator      | For                                                                     |
|----------------|-------------------------------------------------------------------------|
| `kernel`       | A function that Python calls, or that makes arrays                      |
| `inner_kernel` | A large function that kernels call                                      |
| `inline`       | A small function that kernels call, which is copied into each of them   |

numba compiles a function anew for each literal argument, such as `0` or `True`. So kernels pass `np.int64(0)` or
`np.bool_(True)` to a large function.
"""

import hashlib
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, Callable, TypeVar

import numba
import numpy as np
from numba.extending import register_jitable

Array = np.ndarray
Result = TypeVar("Result")

CACHE_LINE_BYTES = 64
_FLOAT_BYTES = 4


def kernel(function: Callable[..., Result]) -> Callable[..., Result]:
    """Compile on first use, and cache beside the source or, if that is read-only, in the user's cache folder."""
    return _compile(function, counts_references=True)


def inner_kernel(function: Callable[..., Result]) -> Callable[..., Result]:
    """Compile a kernel that makes no array, and so can do without counting references to those that it is given."""
    return _compile(function, counts_references=False)


# LLVM does the inlining. numba's own inliner gives no faster code, and takes over a minute on Python 3.8.
inline = register_jitable(error_model="numpy", forceinline=True, no_cfunc_wrapper=True, _nrt=False)


def _compile(function: Callable[..., Result], counts_references: bool) -> Callable[..., Result]:
    njit: Any = numba.njit  # Any: numba's type hints leave out the last two options, and the cache's attributes.
    # There is no fast-math: a result must not depend on how the compiler orders a sum.
    # No kernel is passed as a C function pointer, so the wrapper for that would only take time to compile.
    compiled = njit(function, error_model="numpy", nogil=True, no_cfunc_wrapper=True, _nrt=counts_references)
    with suppress(RuntimeError):  # Nowhere is writable, so each process compiles for itself.
        compiled.enable_caching()
        # numba stamps a cache with the kernel's own file, and so misses an edit to code or a constant from another.
        constants = {name: value for name, value in function.__globals__.items() if isinstance(value, (int, float))}
        compiled._cache._cache_file._source_stamp = constants
        # numba reads the version first. The stamp is read with the argument types, whose classes an edit can remove.
        compiled._cache._cache_file._version = (numba.__version__, _source_digest())
        compiled._cache._guard_against_spurious_io_errors = lambda: suppress(OSError)  # A full disk only slows it.
    return compiled


@lru_cache(maxsize=None)
def _source_digest() -> str:
    """Digest every file that can hold compiled code: those of this package, and those that import it."""
    package = Path(__file__).parent
    digest = hashlib.sha256()
    for path in sorted(package.parent.rglob("*.py")):
        source = path.read_bytes()
        if path.parent == package or __name__.encode() in source:
            digest.update(source)
    return digest.hexdigest()


@inline
def first_aligned_index(memory: Array) -> int:
    """Return the first index of a float32 array that starts a cache line. It is less than 16."""
    bytes_into_line = np.int64(memory.ctypes.data) % CACHE_LINE_BYTES
    return int((CACHE_LINE_BYTES - bytes_into_line) % CACHE_LINE_BYTES // _FLOAT_BYTES)


def aligned(array: Array) -> Array:
    """Return a float32 copy that starts on a cache line."""
    memory = np.empty(array.size + CACHE_LINE_BYTES // _FLOAT_BYTES, np.float32)
    start = first_aligned_index(memory)
    copy = memory[start : start + array.size].reshape(array.shape)
    copy[:] = array
    return copy


def rounded_up(count: int, multiple: int) -> int:
    """Return the least multiple of `multiple` that is at least `count`."""
    return count + -count % multiple
