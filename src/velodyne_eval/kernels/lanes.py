"""Sixteen float32 values as one numba value, which LLVM maps to the processor's vector registers.

numba's own vectoriser neither keeps sums in registers nor helps loops as short as ours. `+`, `-`, `*`, `/` and `<=`
work lane by lane, and a plain number stands for sixteen copies of itself. `<=` gives a mask, and `&` joins two masks.
Nothing checks bounds: callers pad their arrays.

A kernel calls each function here without its first argument, as in `lanes.lesser(left, right)`. See `codegen`.
"""

from __future__ import annotations

import operator

import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils

from velodyne_eval.kernels.codegen import (
    FLOAT_VECTOR,
    HAS_AVX_512,
    INT32,
    INT64,
    INT_VECTOR,
    WIDTH,
    Argument,
    Emitter,
    Lanes,
    Mask,
    call_llvm,
    define_operator,
    lanewise,
    load_vector,
    operation,
    store_vector,
)

_HALF = WIDTH // 2
_BYTE = ir.IntType(8)
_MASK_BITS = ir.IntType(WIDTH)
# Newer LLVM turns a store that keeps some old values into a masked one. AVX2's are many times slower on AMD's Zen.
_AVOIDS_MASKED_STORES = not HAS_AVX_512 and binding.llvm_version_info >= (21,)


def _at_most(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    return builder.fcmp_ordered("<=", left, right)


define_operator(operator.add, Lanes, ir.IRBuilder.fadd)
define_operator(operator.sub, Lanes, ir.IRBuilder.fsub)
define_operator(operator.mul, Lanes, ir.IRBuilder.fmul)
define_operator(operator.truediv, Lanes, ir.IRBuilder.fdiv)
define_operator(operator.le, Mask, _at_most)
define_operator(operator.and_, Mask, ir.IRBuilder.and_)


@lanewise(Lanes)
def full(builder: ir.IRBuilder, number: ir.Value) -> ir.Value:
    """Put a number in every lane."""
    return number


@lanewise(Lanes)
def count_from(builder: ir.IRBuilder, first: ir.Value) -> ir.Value:
    """Return first, first + 1, ... first + 15."""
    return builder.fadd(first, FLOAT_VECTOR([float(lane) for lane in range(WIDTH)]))


@lanewise(Lanes)
def lesser(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    """Return the lesser value in each lane, or `right` if either is NaN."""
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


@lanewise(Lanes)
def greater(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    """Return the greater value in each lane, or `right` if either is NaN."""
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


@lanewise(Mask)
def exceeds(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    """Test `left > right`. It is true for NaN too, so that an overflow is passed on and not silently dropped."""
    return builder.fcmp_unordered(">", left, right)


@lanewise(Lanes)
def where(builder: ir.IRBuilder, mask: ir.Value, chosen: ir.Value, otherwise: ir.Value) -> ir.Value:
    """Take `chosen` in the lanes where the mask is true, and `otherwise` in the rest."""
    return builder.select(mask, chosen, otherwise)


@lanewise(Lanes)
def multiply_add(builder: ir.IRBuilder, left: ir.Value, right: ir.Value, addend: ir.Value) -> ir.Value:
    """Return left * right + addend, rounded only once if the processor has fused multiply-add."""
    return call_llvm(builder, "llvm.fmuladd.v16f32", left, right, addend)


@lanewise(Lanes)
def sqrt(builder: ir.IRBuilder, values: ir.Value) -> ir.Value:
    return call_llvm(builder, "llvm.sqrt.v16f32", values)


@lanewise(Lanes)
def magnitude(builder: ir.IRBuilder, values: ir.Value) -> ir.Value:
    """Return the absolute value of each lane."""
    return call_llvm(builder, "llvm.fabs.v16f32", values)


@lanewise(Lanes)
def integer_bits(builder: ir.IRBuilder, values: ir.Value, multiplier: ir.Value) -> ir.Value:
    """Return the bits of int32(values) * int32(multiplier), to be stored and read back through an integer view."""
    product = builder.mul(builder.fptosi(values, INT_VECTOR), builder.fptosi(multiplier, INT_VECTOR))
    return builder.bitcast(product, FLOAT_VECTOR)


@lanewise(bool)
def any_of(builder: ir.IRBuilder, mask: ir.Value) -> ir.Value:
    """Return whether the mask is true in any lane."""
    return builder.icmp_unsigned("!=", builder.bitcast(mask, _MASK_BITS), _MASK_BITS(0))


@lanewise(np.float32)
def least(builder: ir.IRBuilder, values: ir.Value) -> ir.Value:
    """Return the least of the sixteen values."""
    return _reduce(builder, values, lesser)


@lanewise(np.float32)
def total(builder: ir.IRBuilder, values: ir.Value) -> ir.Value:
    """Return the sum of the sixteen values, added in the same order on every processor."""
    return _reduce(builder, values, ir.IRBuilder.fadd)


def _reduce(builder: ir.IRBuilder, values: ir.Value, combine: Emitter) -> ir.Value:
    """Combine each lane with the one 8 lanes away, then 4, 2 and 1. Every lane then holds the result."""
    for distance in (8, 4, 2, 1):
        partners = builder.shuffle_vector(values, values, INT_VECTOR([lane ^ distance for lane in range(WIDTH)]))
        values = combine(builder, values, partners)
    return builder.extract_element(values, INT32(0))


@operation(Lanes)
def load(builder: ir.IRBuilder, array: Argument, index: Argument) -> ir.Value:
    """Read sixteen values from a flat index of a contiguous float32 array."""
    return load_vector(builder, array.as_address(), index.as_index(), FLOAT_VECTOR)


@operation(type(None))
def store(builder: ir.IRBuilder, array: Argument, index: Argument, values: Argument) -> None:
    """Write sixteen values at a flat index of a contiguous float32 array."""
    vector = values.as_vector()
    if _AVOIDS_MASKED_STORES:
        vector = call_llvm(builder, "llvm.arithmetic.fence.v16f32", vector)  # It makes no instruction.
    store_vector(builder, array.as_address(), index.as_index(), vector)


@operation(type(None))
def prefetch(builder: ir.IRBuilder, address: Argument) -> None:
    """Ask the processor to bring the memory at an address into its cache. No address is an error."""
    pointer = builder.inttoptr(address.as_index(), _BYTE.as_pointer())
    function_type = ir.FunctionType(ir.VoidType(), [pointer.type, INT32, INT32, INT32])
    function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0i8")
    builder.call(function, [pointer, INT32(0), INT32(3), INT32(1)])  # To be read, in every level of cache, as data.


@operation(int)
def store_chosen(builder: ir.IRBuilder, array: Argument, index: Argument, values: Argument, mask: Argument) -> ir.Value:
    """Store the chosen lanes side by side, and return how many there were. The rest of 16 places may be overwritten."""
    address = builder.gep(array.as_address(), [index.as_index()])
    emit = _store_compressed if HAS_AVX_512 else _store_shuffled
    return emit(builder, address, values.as_vector(), mask.as_vector())


def _store_compressed(builder: ir.IRBuilder, address: ir.Value, values: ir.Value, mask: ir.Value) -> ir.Value:
    """Gather the chosen lanes in a register. To compress straight to memory is many times slower on AMD's Zen 4."""
    gathered = call_llvm(builder, "llvm.x86.avx512.mask.compress.v16f32", values, values, mask)
    store_vector(builder, address, INT64(0), gathered)
    return builder.zext(builder.ctpop(builder.bitcast(mask, _MASK_BITS)), INT64)


def _store_shuffled(builder: ir.IRBuilder, address: ir.Value, values: ir.Value, mask: ir.Value) -> ir.Value:
    """Shuffle each half of the lanes into the order that a table gives for its half of the mask."""
    table = _lane_orders(builder)
    half_indices = ir.VectorType(INT32, _HALF)
    count = INT64(0)
    for first_lane in (0, _HALF):
        half = half_indices(list(range(first_lane, first_lane + _HALF)))
        mask_bits = builder.zext(builder.bitcast(builder.shuffle_vector(mask, mask, half), _BYTE), INT64)
        order = builder.zext(builder.load(builder.gep(table, [INT64(0), mask_bits])), half_indices)
        unshuffled = builder.shuffle_vector(values, values, half)
        shuffled = unshuffled
        for lane in range(_HALF):
            source_lane = builder.extract_element(order, INT32(lane))
            shuffled = builder.insert_element(shuffled, builder.extract_element(unshuffled, source_lane), INT32(lane))
        store_vector(builder, address, count, shuffled)
        count = builder.add(count, builder.ctpop(mask_bits))
    return count


def _lane_orders(builder: ir.IRBuilder) -> ir.GlobalVariable:
    """Return the table that lists, for each mask of eight bits, its chosen lanes and then zeros."""
    name = "lane_orders"
    if name in builder.module.globals:
        return builder.module.globals[name]
    order_type = ir.VectorType(_BYTE, _HALF)
    orders = []
    for mask_bits in range(2**_HALF):
        chosen = [lane for lane in range(_HALF) if mask_bits >> lane & 1]
        orders.append(order_type(chosen + [0] * (_HALF - len(chosen))))
    return cgutils.global_constant(builder, name, ir.ArrayType(order_type, len(orders))(orders))
