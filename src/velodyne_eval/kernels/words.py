"""Operations that read the 512 bits of `Lanes` as 32 signed 16-bit words, two to a lane.

A kernel calls each function here without its first argument. See `codegen`.
"""

from llvmlite import ir

from velodyne_eval.kernels.codegen import FLOAT_VECTOR, INT32, INT_VECTOR, WIDTH, Lanes, lanewise

_WORD_COUNT = 2 * WIDTH
_WORD_BITS = 16
_WORDS = ir.VectorType(ir.IntType(_WORD_BITS), _WORD_COUNT)
_PRODUCTS = ir.VectorType(INT32, _WORD_COUNT)
_ONE_WORD = INT_VECTOR([_WORD_BITS] * WIDTH)  # A shift from one word of a lane to the other.


@lanewise(Lanes)
def raise_low_bytes(builder: ir.IRBuilder, words: ir.Value) -> ir.Value:
    """Shift each word left by 8 bits."""
    shifted = builder.shl(builder.bitcast(words, _WORDS), _WORDS([8] * _WORD_COUNT))
    return builder.bitcast(shifted, FLOAT_VECTOR)


@lanewise(Lanes)
def add_products(builder: ir.IRBuilder, sums: ir.Value, words: ir.Value, factors: ir.Value) -> ir.Value:
    """Return sums + floor(words * factors / 65536), word by word."""
    wide_words = builder.sext(builder.bitcast(words, _WORDS), _PRODUCTS)
    wide_factors = builder.sext(builder.bitcast(factors, _WORDS), _PRODUCTS)
    products = builder.mul(wide_words, wide_factors)
    high_halves = builder.trunc(builder.lshr(products, _PRODUCTS([_WORD_BITS] * _WORD_COUNT)), _WORDS)
    return builder.bitcast(builder.add(builder.bitcast(sums, _WORDS), high_halves), FLOAT_VECTOR)


@lanewise(Lanes)
def low_words(builder: ir.IRBuilder, words: ir.Value) -> ir.Value:
    """Return each lane's low word as a number."""
    raised = builder.shl(builder.bitcast(words, INT_VECTOR), _ONE_WORD)
    return builder.sitofp(builder.ashr(raised, _ONE_WORD), FLOAT_VECTOR)


@lanewise(Lanes)
def high_words(builder: ir.IRBuilder, words: ir.Value) -> ir.Value:
    """Return each lane's high word as a number."""
    return builder.sitofp(builder.ashr(builder.bitcast(words, INT_VECTOR), _ONE_WORD), FLOAT_VECTOR)
