"""Sixteen float32 values as one numba value, which LLVM maps to the processor's vector registers.

numba's own vectoriser neither keeps sums in registers nor helps loops as short as ours. Arithmetic and
comparisons work lane by lane, and a plain number stands for sixteen copies of itself. Nothing checks
bounds: callers pad their arrays.
"""

import operator
from typing import Any, Callable

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import models, overload, register_model

intrinsic: Any = extending.intrinsic  # Its type hints leave the typing context among the callers' arguments.

WIDTH = 16
_HAS_AVX_512 = "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2]
PANEL_ROWS, PANEL_WIDTH = 6, 4 * WIDTH if _HAS_AVX_512 else WIDTH  # Their sums fill three quarters of the registers.
_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_BITS = ir.VectorType(ir.IntType(1), WIDTH)
_WORDS = ir.VectorType(ir.IntType(16), 2 * WIDTH)
_INDICES = ir.VectorType(ir.IntType(32), WIDTH)


class _Vector(types.Type):
    pass


LANES = _Vector("lanes")
MASK = _Vector("mask")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS if kind == LANES else _BITS)


def _widen(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, _Vector):
        return value
    return _copies(builder, context.cast(builder, value, kind, types.float32), WIDTH)


def _copies(builder: Any, scalar: Any, count: int) -> Any:
    first = builder.insert_element(ir.VectorType(ir.FloatType(), count)(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), count)([0] * count))


def _lanewise(result: Any, emit: Callable[..., Any], *kinds: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *(_widen(context, builder, *pair) for pair in zip(signature.args, values)))

    return result(*kinds), generate


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


def _binary(result: Any, emit: Callable[..., Any], operation: Any = None) -> Any:
    compiled = intrinsic(lambda _, left, right: _lanewise(result, emit, left, right))

    def choose(left: Any, right: Any) -> Any:
        def apply(left: Any, right: Any) -> Any:
            return compiled(left, right)

        return apply if isinstance(left, _Vector) or isinstance(right, _Vector) else None

    if operation:
        overload(operation)(choose)
    return compiled


def _lesser(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


_binary(LANES, ir.IRBuilder.fadd, operator.add)
_binary(LANES, ir.IRBuilder.fsub, operator.sub)
_binary(LANES, ir.IRBuilder.fmul, operator.mul)
_binary(LANES, ir.IRBuilder.fdiv, operator.truediv)
_binary(MASK, ir.IRBuilder.and_, operator.and_)
_binary(MASK, lambda builder, left, right: builder.fcmp_ordered("<=", left, right), operator.le)
lesser = _binary(LANES, _lesser)
greater = _binary(LANES, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
# True for NaN too, so that an overflow is passed on and not silently dropped.
exceeds = _binary(MASK, lambda builder, left, right: builder.fcmp_unordered(">", left, right))


@intrinsic
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    return _lanewise(LANES, ir.IRBuilder.select, mask, chosen, otherwise)


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    return _lanewise(LANES, lambda b, *values: _call(b, "llvm.fmuladd.v16f32", _FLOATS, *values), left, right, addend)


@intrinsic
def sqrt(_: Any, values: Any) -> Any:
    return _lanewise(LANES, lambda builder, value: _call(builder, "llvm.sqrt.v16f32", _FLOATS, value), values)


@intrinsic
def magnitude(_: Any, values: Any) -> Any:
    return _lanewise(LANES, lambda builder, value: _call(builder, "llvm.fabs.v16f32", _FLOATS, value), values)


@intrinsic
def count_from(_: Any, first: Any) -> Any:
    """first, first + 1, ... first + 15."""
    return _lanewise(LANES, lambda builder, value: builder.fadd(value, _FLOATS(list(map(float, range(WIDTH))))), first)


@intrinsic
def any_of(_: Any, mask: Any) -> Any:
    def emit(builder: Any, value: Any) -> Any:
        return builder.icmp_unsigned("!=", builder.bitcast(value, ir.IntType(WIDTH)), ir.IntType(WIDTH)(0))

    return _lanewise(types.boolean, emit, mask)


def _reduction(combine: Callable[..., Any]) -> Any:
    def emit(builder: Any, value: Any) -> Any:
        for distance in (8, 4, 2, 1):
            swapped = builder.shuffle_vector(value, value, _INDICES([lane ^ distance for lane in range(WIDTH)]))
            value = combine(builder, value, swapped)
        return builder.extract_element(value, ir.IntType(32)(0))

    return intrinsic(lambda _, values: _lanewise(types.float32, emit, values))


least, total = _reduction(_lesser), _reduction(ir.IRBuilder.fadd)


@intrinsic
def integer_bits(_: Any, values: Any, multiplier: Any) -> Any:
    """The bits of int32(values) * int32(multiplier), to be stored and read back through an integer view."""

    def emit(builder: Any, *values: Any) -> Any:
        return builder.bitcast(builder.mul(*(builder.fptosi(value, _INDICES) for value in values)), _FLOATS)

    return _lanewise(LANES, emit, values, multiplier)


# The next three read the same 512 bits as 32 signed 16-bit words, two to a lane.


@intrinsic
def raise_low_bytes(_: Any, words: Any) -> Any:
    """Each word shifted left by 8 bits."""

    def emit(builder: Any, value: Any) -> Any:
        return builder.bitcast(builder.shl(builder.bitcast(value, _WORDS), _WORDS([8] * 2 * WIDTH)), _FLOATS)

    return _lanewise(LANES, emit, words)


@intrinsic
def add_word_products(_: Any, sums: Any, words: Any, factors: Any) -> Any:
    """sums + floor(words * factors / 65536), word by word."""

    def emit(builder: Any, *values: Any) -> Any:
        wide = ir.VectorType(ir.IntType(32), 2 * WIDTH)
        sums, words, factors = (builder.bitcast(value, _WORDS) for value in values)
        high = builder.lshr(builder.mul(builder.sext(words, wide), builder.sext(factors, wide)), wide([16] * 2 * WIDTH))
        return builder.bitcast(builder.add(sums, builder.trunc(high, _WORDS)), _FLOATS)

    return _lanewise(LANES, emit, sums, words, factors)


@intrinsic
def split_words(_: Any, words: Any) -> Any:
    """Each lane's low word and its high word, as numbers."""
    pair = types.UniTuple(LANES, 2)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        high, half = builder.bitcast(values[0], _INDICES), _INDICES([16] * WIDTH)
        halves = [builder.sitofp(builder.ashr(each, half), _FLOATS) for each in (builder.shl(high, half), high)]
        return context.make_tuple(builder, pair, halves)

    return pair(words), generate


def _at(array: Any, result: Any, emit: Callable[..., Any], *kinds: Any) -> Any:
    """An operation on the memory at a flat index of a contiguous float32 array."""
    if array.dtype != types.float32 or array.layout != "C":
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.gep(context.make_array(array)(context, builder, values[0]).data, [values[1]])
        return emit(builder, address, *values[2:])

    return result(array, types.intp, *kinds), generate


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    def emit(builder: Any, address: Any) -> Any:
        return builder.load(builder.bitcast(address, _FLOATS.as_pointer()), align=4)

    return _at(array, LANES, emit)


@intrinsic
def store(_: Any, array: Any, index: Any, values: Any) -> Any:
    def emit(builder: Any, address: Any, value: Any) -> Any:
        builder.store(value, builder.bitcast(address, _FLOATS.as_pointer()), align=4)
        return value

    return _at(array, LANES, emit, values)


@intrinsic
def store_chosen(_: Any, array: Any, index: Any, values: Any, mask: Any) -> Any:
    """Store the chosen lanes side by side, and return how many there were. The rest of 16 places may be overwritten.

    AVX-512 gathers them in a register: straight to memory is many times slower on AMD's Zen 4. Without it, each half is
    shuffled into an order that a table gives for its mask.
    """
    half, byte = WIDTH // 2, ir.IntType(8)
    order = ir.VectorType(byte, half)
    orders = [order([*(i for i in range(half) if bits >> i & 1), *[0] * half][:half]) for bits in range(2**half)]

    def compress(builder: Any, address: Any, value: Any, chosen: Any) -> Any:
        gathered = _call(builder, "llvm.x86.avx512.mask.compress.v16f32", _FLOATS, value, value, chosen)
        builder.store(gathered, builder.bitcast(address, _FLOATS.as_pointer()), align=4)
        return builder.zext(builder.ctpop(builder.bitcast(chosen, ir.IntType(WIDTH))), ir.IntType(64))

    def shuffle(builder: Any, address: Any, value: Any, chosen: Any) -> Any:
        table = builder.module.globals.get("lane_orders") or cgutils.global_constant(
            builder, "lane_orders", ir.ArrayType(order, len(orders))(orders)
        )
        count = ir.IntType(64)(0)
        for first in (0, half):
            part = ir.VectorType(ir.IntType(32), half)(list(range(first, first + half)))
            bits = builder.zext(builder.bitcast(builder.shuffle_vector(chosen, chosen, part), byte), count.type)
            sources = builder.zext(builder.load(builder.gep(table, [count.type(0), bits])), part.type)
            shuffled = unshuffled = builder.shuffle_vector(value, value, part)
            for lane in map(ir.IntType(32), range(half)):
                moved = builder.extract_element(unshuffled, builder.extract_element(sources, lane))
                shuffled = builder.insert_element(shuffled, moved, lane)
            builder.store(shuffled, builder.bitcast(builder.gep(address, [count]), shuffled.type.as_pointer()), align=4)
            count = builder.add(count, builder.ctpop(bits))
        return count

    return _at(array, types.int64, compress if _HAS_AVX_512 else shuffle, values, mask)


@intrinsic
def multiply_panel(_: Any, inputs: Any, strides: Any, count: Any, weights: Any, outputs: Any) -> Any:
    """A block of a matrix product, summed in registers: `PANEL_ROWS` rows by `PANEL_WIDTH` units.

    The rows of `inputs` and of `outputs` are `strides` apart. `weights` has a row of biases, then one for each of the
    `count` inputs. Each sum runs in the order of the inputs, so the block's size changes no result.
    """
    wide = ir.VectorType(ir.FloatType(), PANEL_WIDTH)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source, panel, target = (context.make_array(signature.args[i])(context, builder, values[i]) for i in (0, 3, 4))
        offsets, places = (
            [builder.mul(stride, stride.type(row)) for row in range(PANEL_ROWS)]
            for stride in cgutils.unpack_tuple(builder, values[1])
        )
        panel_rows = builder.bitcast(panel.data, wide.as_pointer())
        sums = [cgutils.alloca_once_value(builder, builder.load(panel_rows, align=4)) for _ in offsets]
        with cgutils.for_range(builder, values[2]) as loop:
            row = builder.load(builder.gep(panel_rows, [builder.add(loop.index, loop.index.type(1))]), align=4)
            for offset, total in zip(offsets, sums):
                factor = builder.load(builder.gep(source.data, [builder.add(offset, loop.index)]))
                terms = _copies(builder, factor, PANEL_WIDTH), row, builder.load(total)
                builder.store(_call(builder, f"llvm.fmuladd.v{PANEL_WIDTH}f32", wide, *terms), total)
        for place, total in zip(places, sums):
            address = builder.bitcast(builder.gep(target.data, [place]), wide.as_pointer())
            builder.store(builder.load(total), address, align=4)
        return context.get_dummy_value()

    return types.none(inputs, strides, types.intp, weights, outputs), generate
