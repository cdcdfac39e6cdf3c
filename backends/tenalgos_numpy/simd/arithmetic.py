"""Making vectors, and computing with them."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from tenalgos_numpy.simd.emitter import (
    INT32,
    Emitter,
    VectorType,
    operation,
    register,
    type_suffix,
    vector_among,
)
from tenalgos_numpy.simd.host import REGISTER_BITS, ROW_LANES, panel_lanes, register_lanes


def _same(a: Any, b: Any) -> Any:
    return vector_among(a, b)


def _flags(a: Any, b: Any) -> Any:
    return (vector := vector_among(a, b)) and VectorType(types.boolean, vector.lanes)


def _arithmetic(on_floats: str, on_integers: str) -> Callable[[Emitter], Any]:
    def emit(e: Emitter) -> Any:
        name = on_floats if isinstance(e.result.dtype, types.Float) else on_integers
        return getattr(e.builder, name)(*e.operands())

    return emit


def _comparer(e: Emitter) -> Any:
    floats = isinstance(vector_among(*e.types).dtype, types.Float)
    return e.builder.fcmp_ordered if floats else e.builder.icmp_signed


def _comparison(symbol: str) -> Callable[[Emitter], Any]:
    return lambda e: _comparer(e)(symbol, *e.operands())


for _operator, _result, _emit in [
    (operator.add, _same, _arithmetic("fadd", "add")),
    (operator.sub, _same, _arithmetic("fsub", "sub")),
    (operator.mul, _same, _arithmetic("fmul", "mul")),
    (operator.truediv, _same, _arithmetic("fdiv", "sdiv")),
    (operator.and_, _same, _arithmetic("", "and_")),
    (operator.or_, _same, _arithmetic("", "or_")),
    (operator.lt, _flags, _comparison("<")),
    (operator.gt, _flags, _comparison(">")),
    (operator.eq, _flags, _comparison("==")),
]:
    _PAIRS = [(VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)]
    register(_operator, _result, _emit, _PAIRS)


def _zeros(lanes: Callable[[str], int]) -> Callable[..., Any]:
    """A function of an array that gives a vector of zeros in the array's type."""

    @operation(lambda array: VectorType(array.dtype, lanes(str(array.dtype))))
    def zeros(e: Emitter) -> Any:
        return ir.Constant(e.context.get_value_type(e.result), None)

    return zeros


panel_zeros, register_zeros = _zeros(panel_lanes), _zeros(register_lanes)
pair_zeros = _zeros(lambda dtype: 2 * register_lanes(dtype))


def wide_zeros(lanes: int) -> Callable[..., Any]:
    """A function that gives a vector of so many float64 zeros."""

    @operation(lambda: VectorType(types.float64, lanes))
    def zeros(e: Emitter) -> Any:
        return ir.Constant(e.context.get_value_type(e.result), None)

    return zeros


row_zeros = wide_zeros(ROW_LANES)


@operation(lambda like: types.intp)
def lanes_of(e: Emitter) -> Any:
    return e.context.get_constant(types.intp, e.types[0].lanes)


@operation(lambda scalar, like: VectorType(types.unliteral(scalar), like.lanes))
def fill(e: Emitter) -> Any:
    """fill(scalar, like): a vector of the scalar's type."""
    return e.operand(0, e.result)


@operation(lambda vector, scalar: vector)
def shift_in(e: Emitter) -> Any:
    """The vector without its first lane, followed by the scalar."""
    return e.shuffle(e.values[0], e.operand(1, e.result), range(1, e.result.lanes + 1))


@operation(lambda vector, dtype: VectorType(dtype.dtype, vector.lanes))
def convert(e: Emitter) -> Any:
    """convert(vector, dtype), where dtype is such as `np.float64`, an array or a vector."""
    return e.convert(e.values[0], e.types[0].dtype, e.result.dtype)


@operation(lambda vector, dtype: VectorType(dtype.dtype, vector.lanes))
def reinterpret(e: Emitter) -> Any:
    return e.builder.bitcast(e.values[0], e.context.get_value_type(e.result))


@operation(lambda a, b, c: vector_among(a, b, c))
def fma(e: Emitter) -> Any:
    """a x b + c, rounded once where the host can."""
    return e.math("fmuladd", *e.operands())


@operation(lambda vector: vector)
def absolute(e: Emitter) -> Any:
    return e.math("fabs", *e.values)


@operation(lambda vector: vector)
def sqrt(e: Emitter) -> Any:
    return e.math("sqrt", *e.values)


@operation(lambda vector: vector)
def rint(e: Emitter) -> Any:
    return e.math("rint", *e.values)


@operation(lambda vector: vector)
def floor(e: Emitter) -> Any:
    return e.math("floor", *e.values)


@operation(_same)
def minimum(e: Emitter) -> Any:
    """The second argument if either is NaN."""
    return e.builder.select(_comparison("<")(e), *e.operands())


@operation(_same)
def maximum(e: Emitter) -> Any:
    """The second argument if either is NaN."""
    return e.builder.select(_comparison(">")(e), *e.operands())


@operation(lambda flags, then, otherwise: vector_among(then, otherwise))
def where(e: Emitter) -> Any:
    return e.builder.select(e.values[0], e.operand(1, e.result), e.operand(2, e.result))


@operation(lambda flags: types.uint64)
def unset_bits(e: Emitter) -> Any:
    """A word with bit i set if lane i is false; so a comparison with NaN sets it."""
    word = e.builder.bitcast(e.builder.not_(e.values[0]), ir.IntType(e.types[0].lanes))
    return word if e.types[0].lanes == 64 else e.builder.zext(word, ir.IntType(64))


@operation(lambda a, b: VectorType(types.boolean, register_lanes(str(vector_among(a, b).dtype))))
def all_above(e: Emitter) -> Any:
    """`a > b` in that lane of every register. LLVM would first pack a wide vector's flags."""
    (a, b), size = e.operands(), e.result.lanes
    parts = (range(at, at + size) for at in range(0, a.type.count, size))
    pairs = ((e.shuffle(a, None, part), e.shuffle(b, None, part)) for part in parts)
    return reduce(e.builder.and_, (_comparer(e)(">", *pair) for pair in pairs))


@operation(lambda word, like: VectorType(types.boolean, like.lanes))
def flags_of(e: Emitter) -> Any:
    """Lane i is true if bit i of the word is set."""
    word = e.builder.trunc(e.values[0], ir.IntType(e.result.lanes))
    return e.builder.bitcast(word, e.context.get_value_type(e.result))


@operation(lambda like: VectorType(types.int32, like.lanes))
def lane_numbers(e: Emitter) -> Any:
    return e.context.get_value_type(e.result)(list(range(e.result.lanes)))


@operation(lambda flags: types.intp)
def count_true(e: Emitter) -> Any:
    word = e.builder.bitcast(e.values[0], ir.IntType(e.types[0].lanes))
    return e.builder.zext(e.builder.ctpop(word), ir.IntType(64))


@operation(lambda vector, flags: vector)
def compress(e: Emitter) -> Any:
    """The flagged lanes of one register, moved to the front. The rest is undefined."""
    vector, flags = e.values
    if e.result.lanes * e.result.dtype.bitwidth == REGISTER_BITS == 256 and e.result.lanes <= 8:
        return _compress_by_table(e, vector, flags)  # LLVM would store the lanes one by one
    name = f"llvm.experimental.vector.compress.{type_suffix(vector.type)}"
    return e.call(name, vector.type, vector, flags, ir.Constant(vector.type, ir.Undefined))


def _compress_by_table(e: Emitter, vector: Any, flags: Any) -> Any:
    """AVX2 permutes eight words by the table's row for the flags."""
    builder, lanes, words = e.builder, vector.type.count, ir.VectorType(INT32, 8)
    rows = [
        words(sorted(range(8), key=lambda word: ~pattern >> word * lanes // 8 & 1))
        for pattern in range(1 << lanes)
    ]
    table = cgutils.global_constant(builder, "orders", ir.ArrayType(words, len(rows))(rows))
    pattern = builder.zext(builder.bitcast(flags, ir.IntType(lanes)), INT32)
    order = builder.load(builder.gep(table, [INT32(0), pattern]))
    moved = e.call("llvm.x86.avx2.permd", words, builder.bitcast(vector, words), order)
    return builder.bitcast(moved, vector.type)


@operation(lambda words: words)
def upper_half(e: Emitter) -> Any:
    """The upper 16 bits of each int32."""
    return e.builder.lshr(e.values[0], e.spread(INT32(16), e.result.lanes))


@operation(lambda words: words)
def count_ones(e: Emitter) -> Any:
    """The bits that are set in an integer, or in each lane."""
    is_vector = isinstance(e.result, VectorType)
    return e.math("ctpop", *e.values) if is_vector else e.builder.ctpop(e.values[0])


@operation(lambda word: types.intp)
def lowest_bit(e: Emitter) -> Any:
    return e.builder.cttz(e.values[0], cgutils.true_bit)


def _fold(e: Emitter, combine: Callable[[Any, Any], Any]) -> Any:
    value = e.values[0]
    while (half := value.type.count // 2) > 0:
        value = combine(*(e.shuffle(value, None, range(at, at + half)) for at in (0, half)))
    return e.builder.extract_element(value, INT32(0))


@operation(lambda vector: vector.dtype)
def lane_sum(e: Emitter) -> Any:
    """The sum of the lanes, pairwise."""
    return _fold(e, e.builder.fadd if isinstance(e.result, types.Float) else e.builder.add)


@operation(lambda vector: vector.dtype)
def lane_min(e: Emitter) -> Any:
    return _fold(e, lambda a, b: e.builder.select(e.builder.fcmp_ordered("<", a, b), a, b))
