"""Between arrays and vectors: loads, stores and the transposition that fills a panel."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from tenalgos_numpy.simd.emitter import (
    INT32,
    Emitter,
    VectorType,
    operation,
    type_suffix,
)
from tenalgos_numpy.simd.host import panel_lanes, register_lanes


@operation(lambda array, index, like: VectorType(array.dtype, like.lanes))
def load(e: Emitter) -> Any:
    """load(array, index, like): the cells from `array[index]` on."""
    vector = e.context.get_value_type(e.result)
    address, _ = e.element(0, vector.count)
    return e.builder.load(e.builder.bitcast(address, vector.as_pointer()), align=1)


@operation(lambda array, index, like: VectorType(array.dtype, like.lanes))
def load_part(e: Emitter) -> Any:
    """`load`, with zeros for what lies past the end of the row."""
    address, left = e.element(0)
    vector = e.context.get_value_type(e.result)
    slot = cgutils.alloca_once(e.builder, vector)
    is_whole = e.builder.icmp_signed(">=", left, left.type(vector.count))
    with e.builder.if_else(is_whole, likely=True) as (whole, partial):
        with whole:
            e.builder.store(e.builder.load(e.builder.bitcast(address, slot.type), align=1), slot)
        with partial:
            e.builder.store(e.masked_load(address, e.first_lanes(left, vector.count), vector), slot)
    return e.builder.load(slot)


@operation(lambda array, index, vector: types.none)
def store(e: Emitter) -> None:
    """store(array, index, vector), converting to the array's type."""
    address, _ = e.element(0, e.types[2].lanes)
    e.store(e.convert(e.values[2], e.types[2].dtype, e.types[0].dtype), address)


@operation(lambda array, index, vector: types.none)
def store_part(e: Emitter) -> None:
    """`store`, leaving out what would lie past the end of the row."""
    value, (address, left) = (
        e.convert(e.values[2], e.types[2].dtype, e.types[0].dtype),
        e.element(0),
    )
    is_whole = e.builder.icmp_signed(">=", left, left.type(value.type.count))
    with e.builder.if_else(is_whole, likely=True) as (whole, partial):
        with whole:  # a masked store takes AMD's AVX2 many times as long
            e.store(value, address)
        with partial:
            name = f"llvm.masked.store.{type_suffix(value.type)}.p0"
            mask = e.first_lanes(left, value.type.count)
            e.call(name, ir.VoidType(), value, address, INT32(1), mask)


def _by_ids(e: Emitter, lanes: int, consecutive: Any, scattered: Any) -> None:
    """Emit `consecutive(address)` if the ids have no gaps, else `scattered(address, lane)`s."""
    builder, at = e.builder, e.values[2]

    def id_at(lane: Any) -> Any:
        return builder.sext(builder.load(e.address(1, [builder.add(at, lane)])), at.type)

    first = id_at(at.type(0))
    span = builder.sub(id_at(at.type(lanes - 1)), first)
    with builder.if_else(builder.icmp_signed("==", span, at.type(lanes - 1))) as (then, otherwise):
        with then:
            consecutive(e.address(0, [first], lanes))
        with otherwise, cgutils.for_range(builder, at.type(lanes)) as loop:
            scattered(e.address(0, [id_at(loop.index)]), loop.index)


@operation(lambda array, ids, at, like: VectorType(array.dtype, like.lanes))
def take(e: Emitter) -> Any:
    """take(array, ids, at, like): array[ids[at:]], for ascending ids. See `put` on repeats."""
    builder, vector = e.builder, e.context.get_value_type(e.result)
    slot = cgutils.alloca_once(builder, vector)
    cells = builder.bitcast(slot, vector.element.as_pointer())
    _by_ids(
        e,
        vector.count,
        lambda source: builder.store(
            builder.load(builder.bitcast(source, slot.type), align=1), slot
        ),
        lambda source, lane: builder.store(builder.load(source), builder.gep(cells, [lane])),
    )
    return builder.load(slot)


@operation(lambda array, ids, at, vector: types.none)
def put(e: Emitter) -> None:
    """array[ids[at:]] = vector, for ascending ids. To fill the lanes, repeat the *first* id."""
    builder, value = e.builder, e.values[3]
    cells = builder.bitcast(
        cgutils.alloca_once_value(builder, value), value.type.element.as_pointer()
    )
    _by_ids(
        e,
        value.type.count,
        lambda target: e.store(value, target),
        lambda target, lane: builder.store(builder.load(builder.gep(cells, [lane])), target),
    )


@operation(lambda table, indices: VectorType(table.dtype, indices.lanes))
def look_up(e: Emitter) -> Any:
    """table[indices], for a vector of indices."""
    result = ir.Constant(e.context.get_value_type(e.result), None)
    for lane in map(INT32, range(e.result.lanes)):
        index = e.builder.zext(e.builder.extract_element(e.values[1], lane), ir.IntType(64))
        result = e.builder.insert_element(result, e.builder.load(e.address(0, [index])), lane)
    return result


@operation(lambda array, index: types.none)
def prefetch(e: Emitter) -> None:
    e.prefetch(e.element(0, checked=False)[0])


@operation(lambda array: types.intp)
def cell_bytes(e: Emitter) -> Any:
    """`array.itemsize` as a constant, so that dividing by it costs nothing."""
    return e.context.get_constant(types.intp, e.types[0].dtype.bitwidth // 8)


@operation(lambda values, ids, at, column, panel, lane: types.none)
def transpose_square(e: Emitter) -> None:
    """panel[column + j, lane + i] = values[ids[at + i], column + j], for a register's i and j.

    It also prefetches the same square of the next panel, whose ids need not be valid.
    """
    builder, (source, _, _, _, panel, _) = e.builder, e.types
    _, _, at, column, _, lane = e.values
    size = register_lanes(str(panel.dtype))
    vector = ir.VectorType(e.context.get_value_type(source.dtype), size)
    mask = e.first_lanes(builder.sub(e.width(0), column), size)
    rows, ahead = [], panel_lanes(str(panel.dtype))
    for i in range(size):
        row, coming = (
            builder.sext(builder.load(e.address(1, [builder.add(at, at.type(i + n))])), at.type)
            for n in (0, ahead)
        )
        e.prefetch(e.address(0, [coming, column], checked=False))
        loaded = e.masked_load(e.address(0, [row, column]), mask, vector)
        rows.append(e.convert(loaded, source.dtype, panel.dtype))
    # Interleaving each row with the one half a square below, log2(size) times over, transposes.
    half = size // 2
    orders = [[i // 2 + start + size * (i % 2) for i in range(size)] for start in (0, half)]
    for _ in range(size.bit_length() - 1):
        rows = [e.shuffle(rows[i], rows[i + half], order) for i in range(half) for order in orders]
    for j, row in enumerate(rows):
        e.store(row, e.address(4, [builder.add(column, column.type(j)), lane], size))


@operation(
    lambda values, first, probes, j, ahead: VectorType(
        probes.dtype, register_lanes(str(probes.dtype))
    )
)
def row_squares(e: Emitter) -> Any:
    """Squared distances from `probes[j]` to a register's worth of rows, from `values[first]` on.

    It reads along the rows, and repeats the last. For each register of features, it prefetches one
    more cache line from cell `ahead` on, so that memory is busy while it computes.
    """
    builder, (_, first, _, j, ahead) = e.builder, e.values
    vector, size, number = e.context.get_value_type(e.result), e.result.lanes, first.type
    source = ir.VectorType(e.context.get_value_type(e.types[0].dtype), size)
    shape = e.context.make_array(e.types[0])(e.context, builder, e.values[0]).shape
    last = builder.sub(builder.extract_value(shape, 0), number(1))
    rows = [builder.add(first, number(i)) for i in range(size)]
    rows = [builder.select(builder.icmp_signed("<", row, last), row, last) for row in rows]
    totals = [cgutils.alloca_once_value(builder, ir.Constant(vector, None)) for _ in rows]

    def add_squares(column: Any, lanes: int, read: Any) -> None:
        probe = read(e.address(2, [j, column], lanes), vector)
        for row, total in zip(rows, totals, strict=True):
            cells = read(e.address(0, [row, column], lanes), source)
            offset = builder.fsub(e.convert(cells, e.types[0].dtype, e.result.dtype), probe)
            builder.store(e.math("fmuladd", offset, offset, builder.load(total)), total)

    n_whole = builder.udiv(e.width(0), number(size))
    with cgutils.for_range(builder, n_whole) as loop:
        cell = builder.add(ahead, builder.mul(loop.index, number(512 // e.types[0].dtype.bitwidth)))
        e.prefetch(e.address(0, [number(0), cell], checked=False))
        add_squares(
            builder.mul(loop.index, number(size)),
            size,
            lambda at, kind: builder.load(builder.bitcast(at, kind.as_pointer()), align=1),
        )
    done = builder.mul(n_whole, number(size))
    with builder.if_then(builder.icmp_signed("<", done, e.width(0))):
        mask = e.first_lanes(builder.sub(e.width(0), done), size)
        add_squares(done, 1, lambda at, kind: e.masked_load(at, mask, kind))

    # Adding neighbouring lanes of two vectors, log2(size) times over, leaves a sum in each lane.
    sums = [builder.load(total) for total in totals]
    while len(sums) > 1:
        sums = [
            builder.fadd(*(e.shuffle(a, b, range(odd, 2 * size, 2)) for odd in (0, 1)))
            for a, b in zip(sums[::2], sums[1::2], strict=True)
        ]
    return sums[0]
