"""Have LLVM optimise and translate a kernel once, as a whole.

Left alone, numba optimises every function that a kernel calls, its own included, and makes machine code of it. It then
does both again for the copy within each caller, at every level of calls. Only the last copy is ever run. Here a
function that Python cannot call, a *part*, is merely kept, to be linked into the kernels that use it.
"""

from __future__ import annotations

from contextlib import contextmanager
from typing import Iterator

from llvmlite.binding import Linkage, ModuleRef
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Flags
from numba.core.environment import Environment
from numba.core.registry import cpu_target

_COMPILED_PREFIX = "_ZN"  # Of every function that numba has made from Python.
_WRAPPER_PREFIX = "_ZN7cpython"  # Of those through which Python calls a kernel.
_DEFAULT_FLAGS = Flags().values()


class _Library(JITCodeLibrary):
    """The code of one function, which becomes machine code only if Python can call it."""

    def _is_part(self) -> bool:
        return not any(function.name.startswith(_WRAPPER_PREFIX) for function in self._final_module.functions)

    def _optimize_functions(self, module: ModuleRef) -> None:
        module.data_layout = self._codegen._data_layout  # The passes over the whole kernel do the rest.

    def _optimize_final_module(self) -> None:
        if self._is_part():
            return
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr and function.name.startswith(_COMPILED_PREFIX):
                function.linkage = Linkage.internal  # LLVM may then drop the arguments that a part does not use.
        super()._optimize_final_module()

    def _finalize_final_module(self) -> None:
        was_compiled_here = self._shared_module is None  # Otherwise it is a whole kernel, from the cache.
        if was_compiled_here and self._is_part():
            self._finalized = True
        else:
            super()._finalize_final_module()


def _flag_values(flags: Flags) -> dict[str, object]:
    """Return what numba's `Flags.values` does, many times faster. It is called for every operator in a kernel."""
    return {**_DEFAULT_FLAGS, **flags._values}


@contextmanager
def linking_parts() -> Iterator[None]:
    """Compile in this way within a block. The caller holds numba's lock, so the user's own functions are untouched."""
    context = cpu_target.target_context
    context.refresh()  # This builds numba's runtime, which Python cannot call but which must be machine code.
    codegen = context.codegen()
    environments: dict[str, Environment] = {}  # numba stores each in its function's machine code, so that must wait.
    codegen._library_class = _Library
    codegen.set_env = environments.__setitem__
    Flags.values = _flag_values  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        del codegen._library_class
        del codegen.set_env
        del Flags.values
        for name, environment in environments.items():
            if codegen._engine.is_symbol_defined(name):
                codegen.set_env(name, environment)
