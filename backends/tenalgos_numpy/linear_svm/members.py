"""Products with the rows of a run that matter to one problem, dense or sparse; and who does which.

Most rows lie beyond the margin and add nothing. The rest are listed first, without a branch.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import types

from tenalgos.core.backend import HostArray
from tenalgos.core.block import Block, Entries
from tenalgos_numpy import threads
from tenalgos_numpy.entries import prefetch_entries
from tenalgos_numpy.jit import by_type, frozen, inline, stored_cells, unsigned
from tenalgos_numpy.rowwise import prefetch_row
from tenalgos_numpy.simd import (
    Vector,
    compress,
    convert,
    count_true,
    fma,
    lane_numbers,
    lane_sum,
    lanes_of,
    load_part,
    register_zeros,
    row_zeros,
    store,
    store_part,
)

RUN = 256  # rows that stay in the cache between their products and their sums
_AHEAD = 6  # rows; the hardware cannot foresee which are listed
_NEAR_CELLS = 2**11
_LEAST_WORK = 2**18  # sparse entries or so; fewer are done before another thread wakes
_SAMPLED_ROWS = 256
_MOST_TASKS, _CACHED_CELLS = 64, 2**14


class Listed(NamedTuple):
    """Room for some rows of a run, and a number for each."""

    rows: HostArray
    factors: HostArray


class Task(NamedTuple):
    start: int  # row
    stop: int
    first: int  # problem
    end: int


def new_listed() -> Listed:
    return Listed(np.empty(RUN + 16, np.int32), np.empty(RUN + 16))


def values_of(block: Block) -> Any:
    values = block.values
    return Entries(*map(frozen, values)) if isinstance(values, Entries) else frozen(values)


def summed(
    work: Callable[[Task, HostArray], None],
    block: Block,
    shape: tuple[int, ...],
    cost: float = 1,
    only: HostArray | None = None,
) -> HostArray:
    """The sum of the (k, ...) tables to which `work(task, table)` adds each part of the rows.

    Args:
        cost: Of a cell in one problem, where that of a product with a vector is 1.
        only: (k, rows), if the work reads only the rows for which this is positive. It then
            takes each twice.
    """
    n_rows, k, table_cells = block.length, shape[0], math.prod(shape[1:])
    n_cells = stored_cells(block).size
    each = cost * (n_cells if isinstance(block.values, Entries) else n_cells / 8) + 4 * n_rows
    n_tasks = min(int(k * each / _LEAST_WORK), _MOST_TASKS)
    if n_tasks < 2:
        work(Task(0, n_rows, 0, k), table := np.zeros(shape))
        return table
    # Problems share a run of rows while it is in the cache, unless their tables would push it out.
    together = max(min(_CACHED_CELLS // table_cells, k), 1)
    if only is not None and table_cells > _CACHED_CELLS:
        each *= 2 * np.mean(only[:, :: n_rows // _SAMPLED_ROWS | 1] > 0)
    # A table costs as much as adding a few entries for each of its cells.
    worth_a_table = max(int(each / (8 * table_cells)), 2 * (k == 1 and each > table_cells))
    n_parts = min(n_tasks * together // k, worth_a_table)
    if n_parts < 4:
        together = min(together, max(k // n_tasks, 1))
    size, n_parts = threads.parts(n_rows, n_rows // max(n_parts, 1) or 1, 8 * k * table_cells)
    tables = np.zeros((n_parts, *shape))
    tasks = [
        Task(start, min(start + size, n_rows), first, min(first + together, k))
        for first in range(0, k, together)
        for start in range(0, n_rows, size)
    ]
    threads.run(lambda task: work(task, tables[task.start // size]), tasks)
    return tables[0] if n_parts == 1 else tables.sum(axis=0)


@inline
def enlist(listed: Listed, count: int, at: int, factors: Vector, flags: Vector) -> int:
    """Add the flagged ones of a register of rows from `at` on. Returns the new count."""
    store(listed.rows, count, compress(lane_numbers(factors) + at, flags))
    store(listed.factors, count, compress(factors, flags))
    return count + count_true(flags)  # type: ignore[no-any-return]


@inline
def list_positive(listed: Listed, factors: HostArray, start: int, stop: int) -> int:
    like, count = register_zeros(listed.factors), 0
    for at in range(start, stop, lanes_of(like)):
        some = load_part(factors, at, like)
        count = enlist(listed, count, at, some, some > 0)
    return count


def _by_layout(dense: Callable[..., Any], sparse: Callable[..., Any]) -> Callable[..., Any]:
    return by_type(lambda values: dense if isinstance(values, types.Array) else sparse)


@inline
def _cells(values: HostArray, row: int, column: int) -> Vector:
    return convert(load_part(values, (row, column), row_zeros()), np.float64)


def _dense_dot(values: HostArray, row: int, vector: HostArray) -> Any:
    total = row_zeros()
    for column in range(0, values.shape[1], lanes_of(total)):
        total = fma(_cells(values, row, column), load_part(vector, column, total), total)
    return lane_sum(total)


def _sparse_dot(entries: Entries, row: int, vector: HostArray) -> Any:
    (data, columns, bounds), total = entries, 0.0
    for at in range(unsigned(bounds[unsigned(row)]), unsigned(bounds[unsigned(row + 1)])):
        total += data[at] * vector[unsigned(np.uint32(columns[at]))]
    return total


# dot(values, row, vector), without the constant feature
dot = _by_layout(_dense_dot, _sparse_dot)


_prefetch = _by_layout(
    lambda values, row: prefetch_row(values, row),
    lambda entries, row: prefetch_entries(entries, row),
)


def _add_dense(values: HostArray, listed: Listed, some: Any, squared: bool, sums: Any) -> None:
    like, width = row_zeros(), lanes_of(row_zeros())
    for column in range(0, values.shape[1], 2 * width):
        left = right = like
        for i in range(unsigned(some[0]), unsigned(some[1])):
            x = _cells(values, listed.rows[i], column)
            left = fma(x * x if squared else x, listed.factors[i], left)
            if column + width < values.shape[1]:
                x = _cells(values, listed.rows[i], column + width)
                right = fma(x * x if squared else x, listed.factors[i], right)
        store_part(sums, column, left + load_part(sums, column, like))
        if column + width < values.shape[1]:
            store_part(sums, column + width, right + load_part(sums, column + width, like))


def _add_sparse(entries: Entries, listed: Listed, some: Any, squared: bool, sums: Any) -> None:
    data, columns, bounds = entries
    for i in range(unsigned(some[0]), unsigned(some[1])):
        row, factor = listed.rows[i], listed.factors[i]
        for at in range(unsigned(bounds[unsigned(row)]), unsigned(bounds[unsigned(row + 1)])):
            x = np.float64(data[at])
            sums[unsigned(np.uint32(columns[at]))] += factor * (x * x if squared else x)


_add = _by_layout(_add_dense, _add_sparse)


# How many rows stay in the nearest cache. After one sparse row, its loop's end is also foreseen.
_at_once = _by_layout(lambda values: max(_NEAR_CELLS // values.shape[1], 2), lambda entries: 1)


@inline
def _sum_of(factors: HostArray) -> float:
    total = row_zeros()
    for at in range(0, len(factors), lanes_of(total)):
        total = total + load_part(factors, at, total)
    return lane_sum(total)  # type: ignore[no-any-return]


@inline
def add_rows(
    values: Any, listed: Listed, count: int, constant: float, squared: bool, sums: HostArray
) -> None:
    """Add factor x row, or factor x its squared cells, to the (d + 1,) sums."""
    _add(values, listed, (0, count), squared, sums)
    sums[-1] += _sum_of(listed.factors[:count]) * (constant * constant if squared else constant)


@inline
def add_products(
    values: Any, listed: Listed, count: int, vector: HostArray, constant: float, sums: HostArray
) -> None:
    """Add factor x (row · vector) x row to the (d + 1,) sums."""
    rows, offset, at_once = listed.rows, constant * vector[-1], _at_once(values)
    for i in range(min(_AHEAD, count)):
        _prefetch(values, rows[unsigned(i)])
    for first in range(0, count, at_once):
        end = min(first + at_once, count)
        for i in range(first, end):
            if i + _AHEAD < count:
                _prefetch(values, rows[unsigned(i + _AHEAD)])
            listed.factors[unsigned(i)] *= dot(values, rows[unsigned(i)], vector) + offset
        _add(values, listed, (first, end), False, sums)
    sums[-1] += _sum_of(listed.factors[:count]) * constant
