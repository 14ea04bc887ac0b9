"""What the compiled kernels have in common.

numba renews a cached kernel only when the kernel's own file changes. So a kernel calls no compiled
function from another file, except `lanes`, whose operations must never change their meaning.
"""

from typing import Any, Callable

import numba


def kernel(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile on first use, and cache beside the source or, if that is read-only, in the user's cache folder.

    There is no fast-math: a result must not depend on how the compiler orders a sum.
    """
    compiled = numba.njit(error_model="numpy", nogil=True, **options)(function)
    try:
        compiled.enable_caching()
    except RuntimeError:  # Nowhere is writable, so each process compiles for itself.
        return compiled
    return compiled


def inner_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel that makes no array, and so can do without counting references to those that it is given."""
    return kernel(function, _nrt=False)


inline = numba.njit(error_model="numpy", inline="always")
