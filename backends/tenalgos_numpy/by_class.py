"""Sums over the dense rows of each class."""

import math

import numpy as np

from tenalgos.core.backend import Backend, HostArray
from tenalgos.core.block import Block
from tenalgos.kernels.classes import ClassMoments
from tenalgos_numpy import cells, threads
from tenalgos_numpy.jit import compiled, frozen, inline, unsigned
from tenalgos_numpy.rowwise import factor_at, optional, prefetch_row, wide
from tenalgos_numpy.simd import (
    Vector,
    aligned_zeros,
    convert,
    fill,
    lanes_of,
    load,
    load_part,
    register_lanes,
    register_zeros,
    store,
    where,
)

_RUN, _AHEAD = 32, 16  # rows


def class_moments(
    ops: Backend, block: Block, weights: HostArray | None, labels: HostArray, origins: HostArray
) -> ClassMoments:
    first, second, weight = _summed(block, weights, labels, wide(origins), len(origins), 3)
    return ClassMoments(weight, first, second)


def class_sums(
    ops: Backend, block: Block, weights: HostArray | None, labels: HostArray, *, k: int
) -> HostArray:
    return _summed(block, weights, labels, wide(np.empty((0, 0))), k, 1)[0]  # type: ignore[no-any-return]


def _summed(
    block: Block,
    weights: HostArray | None,
    labels: HostArray,
    origins: HostArray,
    k: int,
    n_tables: int,
) -> HostArray:
    """(n_tables, k, d) sums."""
    values, labels, n_features = frozen(block.values), frozen(labels), block.values.shape[1]
    shape = k, n_tables, n_features + -n_features % register_lanes(np.float64)
    size, n_parts = threads.parts(len(values), 16 * k + 2**19 // n_features, 8 * math.prod(shape))
    tables = aligned_zeros((n_parts, *shape), np.float64)

    def task(parts: slice) -> HostArray:
        seen, some = cells.new_seen(values), slice(parts.start * size, parts.stop * size)
        rows, given = values[some], optional(None if weights is None else weights[some])
        _add_rows(rows, rows.reshape(-1), given, labels[some], origins, size, tables[parts], seen)
        return seen

    cells.remember(block, threads.run(task, threads.ranges(n_parts, 16 * size * n_features, 1)))
    return tables.sum(axis=0)[:, :, :n_features].swapaxes(0, 1)


@inline
def _add_to(table: HostArray, which: int, column: int, terms: Vector) -> None:
    store(table, (which, column), load(table, (which, column), terms) + terms)


@compiled
def _add_rows(
    values: HostArray,
    flat: HostArray,
    weights: HostArray,
    labels: HostArray,
    origins: HostArray,
    part_size: int,
    tables: HostArray,
    seen: HostArray,
) -> None:
    """With no origins, plain sums."""
    like, (n_rows, n_features) = register_zeros(origins), values.shape
    for first in range(0, n_rows, _RUN):
        end, part = min(first + _RUN, n_rows), tables[first // part_size]
        for row in range(first, end):
            prefetch_row(values, min(row + _AHEAD, n_rows - 1))
            label, weight = unsigned(labels[row]), factor_at(weights, row)
            table = part[label]
            for column in range(0, n_features, lanes_of(like)):
                x = convert(load_part(values, (row, column), like), np.float64)
                if len(origins):
                    apart = where(x == x, x - load_part(origins, (label, column), like), 0)
                    _add_to(table, 0, column, apart * weight)
                    _add_to(table, 1, column, apart * weight * apart)
                    _add_to(table, 2, column, where(x == x, fill(weight, like), 0))
                else:
                    _add_to(table, 0, column, x * weight)
        cells.look_over(flat[first * n_features : end * n_features], seen)
