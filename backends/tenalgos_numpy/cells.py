"""Passes over cells: their range, which other kernels note on their way, and category codes."""

import weakref
from functools import reduce
from typing import Any

import numpy as np

from tenalgos.core.backend import Backend, HostArray
from tenalgos.core.block import Block, Entries, cells_of
from tenalgos_numpy import threads
from tenalgos_numpy.jit import compiled, frozen, inline, unsigned
from tenalgos_numpy.simd import (
    convert,
    floor,
    lanes_of,
    load,
    load_part,
    maximum,
    minimum,
    panel_lanes,
    panel_zeros,
    register_zeros,
    store,
    store_part,
    where,
)

_RUN = 256  # rows that stay in the first-level cache while their columns take turns


def new_seen(values: HostArray) -> HostArray:
    """For each lane, the lowest and highest cell so far, and 1 once it has met NaN."""
    return np.zeros((3, panel_lanes(values.dtype)), values.dtype)


@inline
def look_over(cells: HostArray, seen: HostArray) -> None:
    like = panel_zeros(cells)
    lowest = load(seen, (0, 0), like)
    highest = load(seen, (1, 0), like)
    missing = load(seen, (2, 0), like)
    for at in range(0, len(cells), lanes_of(like)):
        x = load_part(cells, at, like)
        lowest = minimum(x, lowest)
        highest = maximum(x, highest)
        missing = where(x == x, missing, 1)
    store(seen, (0, 0), lowest)
    store(seen, (1, 0), highest)
    store(seen, (2, 0), missing)


def remember(block: Block, seen: list[HostArray]) -> None:
    """Keep what tasks that covered the whole block have seen, for `cell_range`."""
    block.scratch.keep("seen", (weakref.ref(block.values), seen), 0)  # which may be a copy


@compiled
def _look_over(cells: HostArray, seen: HostArray) -> None:
    look_over(cells, seen)


def cell_range(ops: Backend, block: Block) -> HostArray:
    values, seen = block.scratch.pop("seen") or (None, [])
    if values is None or values() is not block.values:
        cells = frozen(cells_of(block).reshape(-1))

        def task(some: slice) -> HostArray:
            _look_over(cells[some], by_lane := new_seen(cells))
            return by_lane

        seen = threads.run(task, threads.ranges(len(cells), 8))
    lowest, highest, missing = np.concatenate(seen, axis=1).tolist()
    return np.array([min(lowest), max(highest), max(missing)], seen[0].dtype)


@compiled
def _code_limits(codes: HostArray, limits: HostArray) -> None:
    like = register_zeros(codes)
    for first in range(0, len(codes), _RUN):
        for column in range(0, codes.shape[1], lanes_of(like)):
            highest = negated = fraction = like
            for row in range(first, min(first + _RUN, len(codes))):
                x = load_part(codes, (row, column), like)
                highest, negated = maximum(x, highest), maximum(0 - x, negated)
                fraction = maximum(x - floor(x), fraction)
            for i, found in enumerate((highest, negated, fraction)):
                store_part(
                    limits, (i, column), maximum(found, load_part(limits, (i, column), like))
                )


def code_limits(ops: Backend, block: Block) -> Any:
    codes = frozen(block.values)

    def task(some: slice) -> HostArray:
        _code_limits(codes[some], limits := np.zeros((3, codes.shape[1]), codes.dtype))
        return limits

    parts = threads.run(task, threads.ranges(len(codes), 16 * codes.shape[1] + 64))
    return reduce(np.maximum, parts)


@compiled
def _one_hot(codes: HostArray, starts: HostArray, data: HostArray, columns: HostArray) -> None:
    like, firsts, ends = register_zeros(codes), starts[:-1], starts[1:]
    for row in range(unsigned(0), unsigned(len(codes))):
        for f in range(0, codes.shape[1], lanes_of(like)):
            x, first = load_part(codes, (row, f), like), load_part(firsts, f, like)
            known = (x < convert(load_part(ends, f, like) - first, codes)) & (floor(x) > -1)
            store_part(data, (row, f), where(known, like + 1, 0))
            store_part(columns, (row, f), where(known, convert(x, np.int32) + first, 0))


def one_hot(ops: Backend, block: Block, starts: HostArray) -> Entries:
    codes, starts = frozen(block.values), frozen(starts)
    data, columns = np.empty(codes.shape, np.float32), np.empty(codes.shape, np.int32)
    threads.run(
        lambda some: _one_hot(codes[some], starts, data[some], columns[some]),
        threads.ranges(len(codes), 32 * codes.shape[1] + 64),
    )
    return Entries(
        data.reshape(-1), columns.reshape(-1), np.arange(0, codes.size + 1, codes.shape[1])
    )
