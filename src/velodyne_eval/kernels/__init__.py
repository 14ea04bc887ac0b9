"""The decorators that compile a kernel with numba.

| Decorator      | For                                                                     |
|----------------|-------------------------------------------------------------------------|
| `kernel`       | A function that Python calls, or that makes arrays                      |
| `inner_kernel` | A large function that kernels call                                      |
| `inline`       | A small function that kernels call, which is copied into each of them   |

`dispatch` has what they make, `linking` how it is compiled, `cache` where it is kept, and `ahead` how several cores
share the work.
"""

from typing import Callable, TypeVar

import numpy as np

from velodyne_eval.kernels.dispatch import Kernel, Part

Array = np.ndarray
Result = TypeVar("Result")

CACHE_LINE_BYTES = 64
_FLOAT_BYTES = 4


def kernel(function: Callable[..., Result]) -> Callable[..., Result]:
    """Compile on first use, and cache beside the source or, if that is read-only, in the user's cache folder."""
    return Kernel(function, _nrt=True)


def inner_kernel(function: Callable[..., Result]) -> Callable[..., Result]:
    """Compile a kernel that makes no array, and so can do without counting references to those that it is given."""
    return Kernel(function, _nrt=False)


def inline(function: Callable[..., Result]) -> Callable[..., Result]:
    """Let kernels call a function that makes no array. For Python it stays as it is."""
    # LLVM does the inlining. numba's own inliner gives no faster code, and takes over a minute on Python 3.8.
    part = Part(function, _nrt=False, forceinline=True)
    vars(function).update(_numba_type_=part._numba_type_, _part=part)  # The type refers to the part only weakly.
    return function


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
