"""Teach numba a vector of sixteen float32 values, and give the decorators that define operations on it.

An operation is written as a function that emits LLVM instructions through a `builder`. A kernel calls it without that
first argument, and numba runs the function once, while it compiles the call. Python itself cannot call an operation.
"""

# The methods of `Mask` and `Lanes` are never run, so they have no bodies.
# mypy: disable-error-code="empty-body"

from __future__ import annotations

from typing import Callable, Mapping, Sequence, TypeVar, Union

import numpy as np
from llvmlite import ir
from numba.core import cgutils, errors, types
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, Signature, infer, infer_global
from numba.extending import lower_builtin, models, register_model

WIDTH = 16
HAS_AVX_512 = "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2]

INT32 = ir.IntType(32)
INT64 = ir.IntType(64)
FLOAT_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)
INT_VECTOR = ir.VectorType(INT32, WIDTH)
_BIT_VECTOR = ir.VectorType(ir.IntType(1), WIDTH)

Number = Union[float, np.float32]


class Mask:
    """Sixteen truth values, one for each lane. This class only serves annotations."""

    def __and__(self, other: Mask) -> Mask: ...


class Lanes:
    """Sixteen float32 values. This class only serves annotations, and lists the operators that they have."""

    def __add__(self, other: Lanes | Number) -> Lanes: ...
    def __radd__(self, other: Number) -> Lanes: ...
    def __sub__(self, other: Lanes | Number) -> Lanes: ...
    def __rsub__(self, other: Number) -> Lanes: ...
    def __mul__(self, other: Lanes | Number) -> Lanes: ...
    def __rmul__(self, other: Number) -> Lanes: ...
    def __truediv__(self, other: Lanes | Number) -> Lanes: ...
    def __rtruediv__(self, other: Number) -> Lanes: ...
    def __le__(self, other: Lanes | Number) -> Mask: ...
    def __ge__(self, other: Number) -> Mask: ...  # For `number <= lanes`. A kernel cannot write `>=`.


class _VectorType(types.Type):
    """numba's type for `Lanes` or for a `Mask`."""


_LANES = _VectorType("lanes")
_MASK = _VectorType("mask")
_NUMBA_TYPES: Mapping[type, types.Type] = {
    Lanes: _LANES,
    Mask: _MASK,
    bool: types.boolean,
    int: types.int64,
    np.float32: types.float32,
    type(None): types.none,
}


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, kind: _VectorType) -> None:
        super().__init__(manager, kind, FLOAT_VECTOR if kind == _LANES else _BIT_VECTOR)


class Argument:
    """One argument of a call that is being compiled."""

    def __init__(self, context: BaseContext, builder: ir.IRBuilder, kind: types.Type, value: ir.Value) -> None:
        self._context = context
        self._builder = builder
        self._kind = kind
        self._value = value

    def as_vector(self) -> ir.Value:
        """Return lanes or a mask as they are, and a plain number as sixteen float32 copies."""
        if isinstance(self._kind, _VectorType):
            return self._value
        number = self._context.cast(self._builder, self._value, self._kind, types.float32)
        return copies(self._builder, number, WIDTH)

    def as_index(self) -> ir.Value:
        return self._context.cast(self._builder, self._value, self._kind, types.intp)

    def as_address(self) -> ir.Value:
        """Return the address of an array's first value."""
        kind = self._kind
        if not isinstance(kind, types.Array) or kind.dtype != types.float32 or kind.layout != "C":
            raise errors.TypingError(f"Lanes need a contiguous float32 array, not {kind}.")
        return self._context.make_array(kind)(self._context, self._builder, self._value).data


Result = TypeVar("Result")
Emitter = Callable[..., ir.Value]


def operation(result: type[Result]) -> Callable[[Emitter], Callable[..., Result]]:
    """Define an operation whose emitter is given the builder, and an `Argument` for each argument."""

    def define(emit: Emitter) -> Callable[..., Result]:
        _declare(emit, result, needs_vector=False)
        _implement(emit, [types.VarArg(types.Any)], emit)
        return emit

    return define


def lanewise(result: type[Result]) -> Callable[[Emitter], Callable[..., Result]]:
    """Define an operation whose emitter is given the builder, and a vector for each argument."""

    def define(emit: Emitter) -> Callable[..., Result]:
        _declare(emit, result, needs_vector=False)
        _implement(emit, [types.VarArg(types.Any)], _on_vectors(emit))
        return emit

    return define


def define_operator(operator: Callable[..., object], result: type, emit: Emitter) -> None:
    """Make a binary operator work lane by lane, if either of its operands is a vector."""
    _declare(operator, result, needs_vector=True)
    for operands in ([_VectorType, _VectorType], [_VectorType, types.Number], [types.Number, _VectorType]):
        _implement(operator, operands, _on_vectors(emit))


def _on_vectors(emit: Emitter) -> Emitter:
    def emit_from_arguments(builder: ir.IRBuilder, *arguments: Argument) -> ir.Value:
        return emit(builder, *(argument.as_vector() for argument in arguments))

    return emit_from_arguments


def _declare(function: Callable[..., object], result: type, needs_vector: bool) -> None:
    """Tell numba's type inference what a call of `function` returns."""

    class Template(AbstractTemplate):
        key = function

        def generic(self, kinds: Sequence[types.Type], keywords: Mapping[str, types.Type]) -> Signature | None:
            if needs_vector and not any(isinstance(kind, _VectorType) for kind in kinds):
                return None
            return _NUMBA_TYPES[result](*kinds)

    infer(Template)
    infer_global(function, types.Function(Template))


def _implement(function: Callable[..., object], pattern: Sequence[object], emit: Emitter) -> None:
    """Tell numba which instructions stand for a call of `function` whose argument types match the pattern."""

    @lower_builtin(function, *pattern)
    def lower(context: BaseContext, builder: ir.IRBuilder, call: Signature, values: Sequence[ir.Value]) -> ir.Value:
        arguments = [Argument(context, builder, kind, value) for kind, value in zip(call.args, values)]
        result = emit(builder, *arguments)
        return context.get_dummy_value() if result is None else result


def copies(builder: ir.IRBuilder, number: ir.Value, count: int) -> ir.Value:
    """Emit a vector of `count` copies of a float32."""
    undefined = ir.VectorType(ir.FloatType(), count)(ir.Undefined)
    in_first_lane = builder.insert_element(undefined, number, INT32(0))
    return builder.shuffle_vector(in_first_lane, in_first_lane, ir.VectorType(INT32, count)([0] * count))


def call_llvm(builder: ir.IRBuilder, name: str, *values: ir.Value) -> ir.Value:
    """Emit a call of one of LLVM's own functions, whose result has the type of its first argument."""
    function_type = ir.FunctionType(values[0].type, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), values)


def load_vector(builder: ir.IRBuilder, address: ir.Value, offset: ir.Value, vector_type: ir.VectorType) -> ir.Value:
    """Emit a load of the vector that starts `offset` floats after `address`. It need not be aligned."""
    return builder.load(builder.bitcast(builder.gep(address, [offset]), vector_type.as_pointer()), align=4)


def store_vector(builder: ir.IRBuilder, address: ir.Value, offset: ir.Value, vector: ir.Value) -> None:
    """Emit a store of a vector, starting `offset` floats after `address`. It need not be aligned."""
    builder.store(vector, builder.bitcast(builder.gep(address, [offset]), vector.type.as_pointer()), align=4)
