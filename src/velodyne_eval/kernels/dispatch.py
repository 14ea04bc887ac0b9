"""The two forms of a compiled function: a `Kernel`, which Python calls, and a `Part`, which a kernel calls."""

# numba's type hints allow more kinds of argument than it passes to these methods.
# mypy: disable-error-code="override"

from __future__ import annotations

from contextlib import nullcontext, suppress
from typing import Callable, Mapping, Sequence

from numba.core import types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from velodyne_eval.compiling import compiling
from velodyne_eval.kernels.cache import KernelCache, Signature
from velodyne_eval.kernels.linking import linking_parts

# There is no fast-math: a result must not depend on how the compiler orders a sum.
# No kernel is passed as a C function pointer, so the wrapper for that would only take time to compile.
_OPTIONS = {"nopython": True, "error_model": "numpy", "no_cfunc_wrapper": True}


class Part(CPUDispatcher):
    """A function as kernels call it. It is compiled once for each list of argument types, whatever their values."""

    def __init__(self, function: Callable[..., object], **options: bool) -> None:
        super().__init__(function, targetoptions={**_OPTIONS, "no_cpython_wrapper": True, **options})

    def get_call_template(self, arguments: Sequence[types.Type], keywords: Mapping[str, types.Type]) -> object:
        """Compile for a call. numba would do so anew for each constant argument, such as `0` or `True`."""
        plain_keywords = {name: types.unliteral(kind) for name, kind in keywords.items()}
        return super().get_call_template(tuple(map(types.unliteral, arguments)), plain_keywords)


class Kernel(CPUDispatcher):
    """A function as Python calls it. It is read from the cache, or else compiled by one process while others wait."""

    def __init__(self, function: Callable[..., object], **options: bool) -> None:
        super().__init__(function, targetoptions={**_OPTIONS, "nogil": True, **options})
        self._part = Part(function, **options)
        self.cache: KernelCache | None = None
        with suppress(RuntimeError):  # Nowhere is writable, so each process compiles for itself.
            self.cache = KernelCache(function)
            self._cache = self.cache

    @property
    def _numba_type_(self) -> types.Dispatcher:
        """What another kernel finds under this one's name."""
        return types.Dispatcher(self._part)

    def compile(self, signature: Signature) -> object:
        """Make the kernel ready for these types of argument. numba calls this at the first call with them."""
        with global_compiler_lock:
            if self.cache and self.cache.holds(signature):
                return super().compile(signature)
            turn = self.cache.turn() if self.cache else nullcontext()
            with compiling(can_keep=bool(self.cache)), turn, linking_parts():
                return _on_a_roomy_stack(super().compile, signature)


def _on_a_roomy_stack(compile_for: Callable[[Signature], object], signature: Signature) -> object:
    """Compile from a frame that is so large that Python takes one piece of memory for all the calls within it.

    From 3.11 on, Python maps 16 KB of stack at a time, and unmaps it as soon as it is left. The compiler's deep calls
    cross such an edge so often that this took a tenth of its time.
    """
    return compile_for(signature)


_STACK_WORDS = 2**16  # Python rounds a frame's memory up to a power of two, which leaves nearly as much again free.
_on_a_roomy_stack.__code__ = _on_a_roomy_stack.__code__.replace(co_stacksize=_STACK_WORDS)
