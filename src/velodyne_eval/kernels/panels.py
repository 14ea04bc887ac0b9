"""The innermost block of a matrix product, whose sums stay in the processor's registers.

A panel holds the weights of `PANEL_WIDTH` units: a row of their biases, then a row for each input.
"""

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from velodyne_eval.kernels import Array
from velodyne_eval.kernels.codegen import (
    HAS_AVX_512,
    WIDTH,
    Argument,
    call_llvm,
    copies,
    load_vector,
    operation,
    store_vector,
)

# The sums of a block of this size fill three quarters of the registers.
PANEL_ROWS = 6
PANEL_WIDTH = 4 * WIDTH if HAS_AVX_512 else WIDTH
_PANEL_ROW = ir.VectorType(ir.FloatType(), PANEL_WIDTH)


def as_panels(weight: Array, bias: Array) -> Array:
    """Lay out a layer, given in torch's layout, as one panel after another. Zeros fill the last."""
    by_unit = np.pad(np.column_stack([bias, weight]), ((0, -len(bias) % PANEL_WIDTH), (0, 0)))
    return by_unit.reshape(-1, PANEL_WIDTH, by_unit.shape[1]).transpose(0, 2, 1).ravel()


@operation(type(None))
def multiply_panel(
    builder: ir.IRBuilder,
    inputs: Argument,
    input_stride: Argument,
    input_count: Argument,
    panel: Argument,
    outputs: Argument,
    output_stride: Argument,
) -> None:
    """Write a panel's sums for `PANEL_ROWS` rows of inputs. A kernel calls this without `builder`.

    A stride is the distance from one row to the next. Each sum runs in the order of the inputs, so the block's size
    changes no result.
    """
    index = input_count.as_index().type
    input_address = inputs.as_address()
    panel_address = panel.as_address()
    row_starts = [builder.mul(input_stride.as_index(), index(row)) for row in range(PANEL_ROWS)]
    biases = load_vector(builder, panel_address, index(0), _PANEL_ROW)
    sums = [cgutils.alloca_once_value(builder, biases) for _ in range(PANEL_ROWS)]
    with cgutils.for_range(builder, input_count.as_index()) as loop:
        panel_row = builder.add(loop.index, index(1))
        weights = load_vector(builder, panel_address, builder.mul(panel_row, index(PANEL_WIDTH)), _PANEL_ROW)
        for row_start, row_sums in zip(row_starts, sums):
            value = builder.load(builder.gep(input_address, [builder.add(row_start, loop.index)]))
            values = copies(builder, value, PANEL_WIDTH)
            added = call_llvm(builder, f"llvm.fmuladd.v{PANEL_WIDTH}f32", values, weights, builder.load(row_sums))
            builder.store(added, row_sums)
    for row, row_sums in enumerate(sums):
        row_start = builder.mul(output_stride.as_index(), index(row))
        store_vector(builder, outputs.as_address(), row_start, builder.load(row_sums))
